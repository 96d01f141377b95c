"""Resolving a request's ids and titles to catalog indices, with suggestions for unknown ones."""

import difflib
import re
from collections.abc import Sequence

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.content_encoder import EMBEDDING_PREFIX, WORD_PREFIX
from tagrec_cli.serving.errors import UnknownIdError
from tagrec_cli.support.arrays import Ints
from tagrec_cli.support.cache import cache_per_object

MAX_EXAMPLES = 3  # ids in an error message
ARTICLES = "the|a|an|le|la|les|el|il|der|das"
ARTICLE_PATTERN = rf"^({ARTICLES}) |, ({ARTICLES})(?= \(|$)"


def resolve_ids(
    entity_type: str,
    ids: Sequence[str],
    catalog: Catalog,
    default: int | None = None,
    field: str = "",
) -> Ints:
    """Return the catalog index of each of `ids`. `entity_type` is "user", "item" or "tag".

    An unknown id gets the index `default`. Without a `default`, it raises `UnknownIdError`, unless
    it is the title of exactly one item. `field` is the argument that has `ids`, by default the
    plural of `entity_type`.
    """
    index_by_id = catalog.get_id_index(entity_type).index_by_id if len(ids) else {}
    try:
        return np.fromiter(map(index_by_id.__getitem__, ids), np.int32, len(ids))
    except KeyError:
        indices = np.array([index_by_id.get(entity_id, -1) for entity_id in ids], np.int32)

    if entity_type != "tag":
        # pandas may write the id 7 as 7.0, either in the request or in the training data.
        for row in np.flatnonzero(indices < 0).tolist():
            float_id_index = index_by_id.get(f"{ids[row]}.0", -1)
            indices[row] = index_by_id.get(ids[row].removesuffix(".0"), float_id_index)
    if default is not None:
        return np.where(indices < 0, default, indices)

    accepts_titles = entity_type == "item" and catalog.target == "item"
    for row in np.flatnonzero(indices < 0).tolist():
        matches = find_items_by_title(ids[row], catalog) if accepts_titles else []
        if len(matches) != 1:
            suggestion = _suggest_ids(entity_type, ids[row], catalog)
            problem = f"The model has no {entity_type} {ids[row]!r}."
            raise UnknownIdError(f"{problem} {suggestion}", field or f"{entity_type}s", problem)
        indices[row] = matches[0]
    return indices


def find_items_by_title(title: str, catalog: Catalog) -> list[int]:
    """Return the indices of the items, or for `target: tag` the tagged items, that have `title`.

    An integer is treated as an id, and matches no title.
    """
    if title.isdecimal():
        return []
    return _build_title_index(catalog).get(_normalize_title(title), [])


def build_lookup_indexes(catalog: Catalog) -> None:
    """Build the indexes that resolve ids and titles, and that suggest an id for an unknown one."""
    _build_title_index(catalog)
    for entity_type in ("user", "item", "tag"):
        _suggest_ids(entity_type, "?", catalog)


@cache_per_object
def _build_title_index(catalog: Catalog) -> dict[str, list[int]]:
    """Map each normalized title to its items, with and without a suffix such as " (1999)"."""
    names = catalog.item_names
    if names is None:
        titles = [title for feature in catalog.features for title in feature.titles or ()]
        names = np.array(titles, object)
    items_by_title: dict[str, list[int]] = {}
    for item, name in enumerate(names):
        name_without_suffix = name.partition(" (")[0]
        for title in {_normalize_title(name), _normalize_title(name_without_suffix)} - {""}:
            items_by_title.setdefault(title, []).append(item)
    return items_by_title


def _normalize_title(title: str) -> str:
    """Return the lowercase words of `title`, without punctuation and without its article.

    Catalogs write "Matrix, The (1999)" for "The Matrix", and users often omit the article.
    """
    without_article = re.sub(ARTICLE_PATTERN, "", title.strip().casefold())
    return " ".join(re.findall(r"\w+", without_article))


@cache_per_object
def _normalize_item_names(catalog: Catalog) -> list[str]:
    return [] if catalog.item_names is None else list(map(_normalize_title, catalog.item_names))


def _normalize_id(entity_id: str) -> str:
    return entity_id.strip().lstrip("0").lower()


@cache_per_object
def _index_irregular_ids(catalog: Catalog, entity_type: str) -> dict[str, str]:
    """Map each normalized id to the first id with that form, where the two differ."""
    ids = catalog.get_id_index(entity_type).ids[::-1]
    pairs = zip(map(_normalize_id, ids), ids, strict=True)
    return {normalized: original for normalized, original in pairs if normalized != original}


def _suggest_ids(entity_type: str, unknown_id: str, catalog: Catalog) -> str:
    """Return a sentence that suggests a similar id or title, or else gives examples of ids."""
    id_index = catalog.get_id_index(entity_type)
    ids = id_index.ids
    normalized_id = _normalize_id(unknown_id)
    spelling = _index_irregular_ids(catalog, entity_type).get(normalized_id, normalized_id)
    similar_ids = [spelling] if spelling in id_index.index_by_id else []
    if entity_type == "tag":
        ids = ids[: catalog.get_tag_range("word").stop]  # embedding terms cannot be requested
        similar_ids = [tag for tag in similar_ids if not tag.startswith(EMBEDDING_PREFIX)]
        if not len(ids):
            return "It has neither tags nor text."
        if WORD_PREFIX + unknown_id in id_index.index_by_id:
            similar_ids = [WORD_PREFIX + unknown_id]
    if not similar_ids and entity_type == "tag":
        similar_ids = difflib.get_close_matches(unknown_id, ids.tolist(), n=1, cutoff=0.75)
    if similar_ids:
        return f"Did you mean {similar_ids[0]!r}?"

    names = catalog.item_names
    if entity_type == "item" and names is not None and not unknown_id.isdecimal():
        fragment = _normalize_title(unknown_id)
        titles = _normalize_item_names(catalog)
        matches = [item for item, title in enumerate(titles) if fragment in title]
        if matches:
            order = np.argsort(-catalog.item_counts[matches], kind="stable")[:MAX_EXAMPLES]
            examples = [f"{ids[item]!r} is {names[item]!r}" for item in np.take(matches, order)]
            return f"Specify its id or its full title: {', '.join(examples)}."

    if entity_type == "tag":
        frequencies = catalog.item_tags.sum(axis=0)[: len(ids)]
        ids = ids[np.argsort(-frequencies, kind="stable")]
    suggestion = f"Its {entity_type}s include {', '.join(map(repr, ids[:MAX_EXAMPLES]))}."
    if entity_type == "user":
        suggestion += " For a cold-start user, specify items or tags, or enable the fallback."
    return suggestion
