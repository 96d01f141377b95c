"""Adding cold-start items to a model from their tags, attributes and content, without training."""

from dataclasses import dataclass, field
from itertools import compress

import numpy as np
lazy import pandas as pd

from tagrec_cli.data.attributes import replace_attribute_values
from tagrec_cli.data.catalog import Catalog, Entities
from tagrec_cli.data.content import ItemContent
from tagrec_cli.data.ids import collect_sorted_ids, encode_column, find_indices, normalize_tag
from tagrec_cli.data.item_names import update_item_names
from tagrec_cli.data.launch_times import align_launch_times
from tagrec_cli.models import Model
from tagrec_cli.models.incremental import extend_items
from tagrec_cli.serving.item_content import replace_item_content
from tagrec_cli.support.arrays import (
    Mask,
    Sparse,
    Strings,
    build_csr_from_coo,
    compute_index_mask,
    create_empty_csr,
)
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn

type DataFrames = list[pd.DataFrame]  # as a field annotation, this expression would import pandas


@dataclass(frozen=True)
class NewItems:
    """The tables that describe cold-start items, with the columns of `RawData`."""

    tags: DataFrames
    attributes: DataFrames
    items: DataFrames = field(default_factory=list)


def add_new_items(model: Model, new_items: NewItems) -> Model:
    """Return a copy of `model` with `new_items` appended to its catalog.

    An item that has interactions in the catalog is skipped. One that is in the catalog without any
    is appended again, with the description in `new_items`, and otherwise its name and launch time.
    """
    catalog = model.catalog
    uses_tags = model.uses_tags and catalog.plain_tag_count > 0
    uses_words = model.uses_tags and catalog.content_encoder.text is not None
    uses_embedding = model.uses_tags and catalog.content_encoder.embedding is not None
    uses_attributes = model.uses_attributes and len(catalog.item_encoders) > 0
    feature_types = " or ".join(
        compress(
            ("tag", "attribute", "word", "embedding"),
            (uses_tags, uses_attributes, uses_words, uses_embedding),
        )
    )
    if not feature_types:
        raise InputError(
            f"This '{model.key}' model was not trained on tags or attributes, nor on text or "
            "embeddings, so it cannot score new items. Train a model such as blend on data with "
            "any of them, or bprt or wtagmf on data with tags."
        )

    tables = [*new_items.tags, *new_items.attributes, *new_items.items]
    requested_ids = collect_sorted_ids(table["item"] for table in tables)
    indices = catalog.item_index.find_indices(requested_ids)
    has_non_positives = compute_index_mask(catalog.non_positives.indices, len(catalog.items))
    has_interactions = (catalog.item_counts > 0) | has_non_positives
    new_ids = requested_ids[(indices < 0) | ~has_interactions[indices]]

    tags = create_empty_csr(len(new_ids), len(catalog.tags))
    if uses_tags:
        for table in new_items.tags:
            tags = tags + _count_item_tags(table, new_ids, catalog)
    attributes = create_empty_csr(len(new_ids), catalog.item_attributes.shape[1])
    if uses_attributes:
        for table in new_items.attributes:
            rows = encode_column(table["item"], new_ids)
            attributes = replace_attribute_values(table, rows, catalog.item_encoders, attributes)

    if not len(new_ids):
        raise InputError(f"All {len(requested_ids):,} new items are already in the model.")
    old_indices = catalog.item_index.find_indices(new_ids)
    available_from = None
    if catalog.available_from is not None:
        available_from = np.where(old_indices < 0, -np.inf, catalog.available_from[old_indices])
    names = None
    if catalog.item_names is not None:
        names = np.where(old_indices < 0, "", catalog.item_names[old_indices])
    for table in new_items.items:
        available_from = align_launch_times(table, new_ids, available_from)
        names = update_item_names(names, new_ids, table)
    extended = catalog.extend(
        items=Entities(new_ids, tags, attributes, names, available_from=available_from)
    )
    if uses_words or uses_embedding:
        for table in new_items.items:
            content = ItemContent.from_table(table, new_ids)
            extended = replace_item_content(extended, new_ids, content)

    tag_counts = np.diff(extended.item_tags.indptr[len(catalog.items) :])
    has_features = tag_counts + np.diff(attributes.indptr) > 0
    if not has_features.any():
        raise InputError(
            f"None of the {len(requested_ids):,} new items has any {feature_types} that the "
            "model knows."
        )
    skipped_count = len(requested_ids) - len(new_ids)
    if skipped_count:
        warn(f"{skipped_count:,} of the new items are already in the model, and are skipped.")
    featureless_count = np.count_nonzero(~has_features)
    if featureless_count:
        warn(
            f"{featureless_count:,} of the new items have no {feature_types} that the model "
            "knows, so their scores are uninformative."
        )
    return extend_items(model, extended)


def compute_candidate_mask(catalog: Catalog, extended_catalog: Catalog, among_old: bool) -> Mask:
    """Mark the items that `extended_catalog` adds, and with `among_old` those of `catalog` too.

    An item that was appended again is marked only at its new index, so that no id occurs twice.
    """
    old_count = len(catalog.items)
    is_candidate = np.ones(len(extended_catalog.items), bool)
    is_candidate[:old_count] = among_old
    old_indices = catalog.item_index.find_indices(extended_catalog.items[old_count:])
    is_candidate[old_indices[old_indices >= 0]] = False
    return is_candidate


def _count_item_tags(table: pd.DataFrame, item_ids: Strings, catalog: Catalog) -> Sparse:
    """Count the tag assignments of `table` in a matrix of shape (len(item_ids), tag_count)."""
    normalized_tags = [normalize_tag(tag) for tag in table["tag"].cat.categories]
    rows = encode_column(table["item"], item_ids)
    columns = find_indices(normalized_tags, catalog.plain_tags)[table["tag"].cat.codes]
    is_known = (rows >= 0) & (columns >= 0)
    counts = table["count"].to_numpy() if "count" in table else np.ones(len(table))
    shape = (len(item_ids), len(catalog.tags))
    return build_csr_from_coo(rows[is_known], columns[is_known], counts[is_known], shape)
