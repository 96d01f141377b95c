"""Applying the text and the embeddings of a later table of items to a model's catalog."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.content import ItemContent
from tagrec_cli.support.arrays import (
    Mask,
    Sparse,
    Strings,
    get_row_lengths,
    mask_rows,
    scatter_rows,
)
from tagrec_cli.support.messages import warn


def replace_item_content(catalog: Catalog, ids: Strings, content: ItemContent | None) -> Catalog:
    """Return `catalog` with `content` for the items `ids`. Those that it lacks are skipped.

    An empty cell changes nothing. An item's words derive from all its text fields together, so a
    table that lacks a field gives words only to the items that have none.
    """
    if content is None or not catalog.content_encoder.term_count:
        return catalog
    indices = catalog.item_index.find_indices(ids)
    rows = np.argsort(indices)[np.count_nonzero(indices < 0) :]
    if not len(rows):
        return catalog
    items = indices[rows]
    content = content.take(rows)
    terms, vectors = catalog.encode_content(content, len(items))
    terms = scatter_rows(terms, items, len(catalog.items))

    blocks = [catalog.item_tags[:, : catalog.plain_tag_count]]
    for kind in ("word", "embedding"):
        tags = catalog.get_tag_range(kind)
        old_block = catalog.item_tags[:, tags.start : tags.stop]
        new_block = terms[:, tags.start : tags.stop]
        is_replaced = get_row_lengths(new_block) > 0
        if kind == "word":
            is_replaced &= ~_find_protected_items(catalog, content, old_block, is_replaced)
        blocks.append(mask_rows(old_block, ~is_replaced) + mask_rows(new_block, is_replaced))

    item_vectors = catalog.item_vectors
    if item_vectors is not None and vectors is not None:
        has_vector = vectors.any(axis=1)
        item_vectors = item_vectors.copy()
        item_vectors[items[has_vector]] = vectors[has_vector]
    item_tags = sparse.hstack(blocks, format="csr")
    return replace(catalog, item_tags=item_tags, item_vectors=item_vectors)


def _find_protected_items(
    catalog: Catalog, content: ItemContent, old_words: Sparse, has_new_words: Mask
) -> Mask:
    """Mark the items whose `old_words` stay, because `content` lacks one of the text fields."""
    encoder = catalog.content_encoder.text
    expected_fields = () if encoder is None else encoder.field_weights
    provided_fields = {field.name for field in content.text}
    absent_fields = [repr(name) for name in expected_fields if name not in provided_fields]
    if not (absent_fields and has_new_words.any()):
        return np.zeros(len(has_new_words), bool)
    is_protected = has_new_words & (get_row_lengths(old_words) > 0)
    message = f"The items have no column for the model's text {', '.join(absent_fields)}."
    if is_protected.any():
        message += f" {is_protected.sum():,} item(s) that have words keep them."
    warn(message)
    return is_protected
