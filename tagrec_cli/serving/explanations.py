"""Explanations of recommendations: the largest contributions to each item's score."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from tagrec_cli.data.catalog import Catalog, TagKind
from tagrec_cli.data.content_encoder import WORD_PREFIX
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import RankingModel
from tagrec_cli.models.protocols import explain_items
from tagrec_cli.support.arrays import Floats, Ints, get_row_nonzeros

MAX_CONTRIBUTIONS = 3  # in each section of an explanation
MIN_RELATIVE_CONTRIBUTION = 0.01  # as a fraction of the largest contribution to the score


def explain_recommendations(
    model: RankingModel,
    query: Queries,
    items: Ints,
    scores: Floats,
    tag_by_proxy_item: dict[int, int],
) -> Iterator[dict[str, Any]]:
    """Yield an explanation for each of the `items` that are recommended for a single `query`.

    Its sections list the history items, the item's tags, words and embedding, the user's tags and
    the context features that contribute most to the score. A tag that neither the item has nor the
    user assigned is never listed. The listed shares and `rest` sum to the score. The contribution
    of a proxy item is attributed to its tag, because the user never interacted with that item.
    """
    catalog = model.catalog
    if not model.can_score(query)[0]:
        for score in scores.tolist():
            yield {"items": [], "tags": [], "rest": score, "popular": True}
        return

    user_tags = set(query.assigned_tags.indices.tolist())
    model_explanations = explain_items(model, query, items)
    for item, score, shares in zip(items, scores.tolist(), model_explanations, strict=True):
        item_shares = dict(shares.items)
        tag_shares = dict(shares.tags)
        for proxy_item, tag in tag_by_proxy_item.items():
            tag_shares[tag] = tag_shares.get(tag, 0) + item_shares.pop(proxy_item, 0)
        max_share = max([0, *item_shares.values(), *tag_shares.values(), *shares.context.values()])
        threshold = MIN_RELATIVE_CONTRIBUTION * max_share

        tag_indices, _ = get_row_nonzeros(catalog.item_tags, item)
        item_tags = set(tag_indices.tolist())
        tags_by_kind: dict[TagKind, set[int]] = defaultdict(set)
        for tag in item_tags:
            tags_by_kind[catalog.get_tag_kind(tag)].add(tag)
        sections = {
            "items": [
                _describe_item(catalog, index) | {"share": item_shares[index]}
                for index in _select_largest(item_shares, threshold)
            ],
            "tags": _describe_tags(catalog, tag_shares, tags_by_kind["tag"], threshold),
        }
        word_entries = _describe_tags(catalog, tag_shares, tags_by_kind["word"], threshold)
        if word_entries:
            sections["words"] = [
                {"word": entry["tag"].removeprefix(WORD_PREFIX), "share": entry["share"]}
                for entry in word_entries
            ]
        embedding_share = sum(tag_shares.get(tag, 0) for tag in tags_by_kind["embedding"])
        if embedding_share > threshold:
            sections["embedding"] = [{"name": "similar vectors", "share": embedding_share}]
        user_tag_entries = _describe_tags(catalog, tag_shares, user_tags - item_tags, threshold)
        if user_tag_entries:
            sections["user_tags"] = user_tag_entries
        feature_indices = _select_largest(shares.context, threshold)
        if feature_indices:
            sections["context"] = [
                _describe_context_feature(query, index) | {"share": shares.context[index]}
                for index in feature_indices
            ]
        listed_total = sum(entry["share"] for entries in sections.values() for entry in entries)
        yield sections | {"rest": score - listed_total}


def _select_largest(shares: dict[int, float], threshold: float) -> list[int]:
    """Return the keys of the largest `shares` above `threshold`, by descending share."""
    indices = [index for index, share in shares.items() if share > threshold]
    indices.sort(key=lambda index: -shares[index])
    return indices[:MAX_CONTRIBUTIONS]


def _describe_tags(
    catalog: Catalog, shares: dict[int, float], allowed_tags: set[int], threshold: float
) -> list[dict[str, Any]]:
    """Return the name and share of the `allowed_tags` with the largest `shares`."""
    allowed_shares = {tag: share for tag, share in shares.items() if tag in allowed_tags}
    return [
        {"tag": catalog.tags[tag], "share": allowed_shares[tag]}
        for tag in _select_largest(allowed_shares, threshold)
    ]


def _describe_context_feature(query: Queries, feature_index: int) -> dict[str, Any]:
    """Return a context feature's name and its value in `query`, which is None if it is missing."""
    feature = query.catalog.features[feature_index]
    value = float(query.full_context()[0, feature_index])
    if math.isnan(value):
        return {"name": feature.name, "value": None}
    if feature.categories:
        return {"name": feature.name, "value": feature.categories[int(value)]}
    return {"name": feature.name, "value": value}


def _describe_item(catalog: Catalog, item: int) -> dict[str, Any]:
    """Return the id of `item`, and its name if the catalog has names."""
    description = {"item": catalog.items[item]}
    if catalog.item_names is not None:
        description["name"] = catalog.item_names[item]
    return description
