"""Answering a recommendation `Request`: as batches of output rows, or as one user's two lists."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from tagrec_cli.data.attribute_values import (
    AttributeValues,
    copy_attribute_values,
    update_attribute_values,
)
from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.ids import encode_column
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import Model, RankingModel
from tagrec_cli.models.rating.base import RatingModel
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.serving.explanations import explain_recommendations
from tagrec_cli.serving.new_items import NewItems, add_new_items, compute_candidate_mask
from tagrec_cli.serving.quotas import Quotas
from tagrec_cli.serving.request import Request, ResolvedRequest, resolve_request
from tagrec_cli.serving.rules import NO_RULES
from tagrec_cli.serving.top_k import Columns, TopKBatch, find_top_k_within_quotas, iter_top_k
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Mask, is_all_true
from tagrec_cli.support.messages import warn


def iter_recommendations(ranker: Ranker, request: Request) -> Iterator[Columns]:
    """Yield the rows of `Recommender.recommend` for `request`, in batches."""
    ranker, quotas, resolved, is_scorable = _prepare_request(ranker, request)
    model = ranker.model
    catalog = model.catalog
    queries = resolved.queries
    user_ids = np.asarray(resolved.user_ids, object)
    for batch in iter_top_k(ranker, queries, request.n, request.diversity, quotas):
        columns: Columns = {
            "user": user_ids[batch.query_index],
            "rank": batch.rank,
            "item": catalog.items[batch.item],
            "score": batch.score,
        }
        if isinstance(model, RatingModel):
            columns["score"] = _convert_to_ratings(
                model, queries, is_scorable, batch.query_index, batch.item, batch.score
            )
        if catalog.item_names is not None and (request.new_items is None or request.among_old):
            columns["name"] = catalog.item_names[batch.item]
        if request.explain and isinstance(model, RankingModel):
            columns["explanation"] = list(_explain_batch(model, resolved, batch))
        yield columns


def find_top_items(ranker: Ranker, request: Request) -> tuple[list[str], list[float]]:
    """Return the item ids and the scores for a `request` with a single user."""
    ranker, quotas, resolved, is_scorable = _prepare_request(ranker, request)
    if quotas is None:
        item_rows, score_rows = ranker.find_top_k(resolved.queries, request.n, is_scorable)
    else:
        item_rows, score_rows = find_top_k_within_quotas(
            ranker, resolved.queries, request.n, quotas
        )
    items = item_rows[0]
    scores = score_rows[0]
    if items.item(-1) < 0:  # there are fewer than n candidates
        is_present = items >= 0
        items = items[is_present]
        scores = scores[is_present]
    model = ranker.model
    if isinstance(model, RatingModel):
        query_indices = np.zeros(len(items), int)
        scores = _convert_to_ratings(
            model, resolved.queries, is_scorable, query_indices, items, scores
        )
    return model.catalog.items.take(items).tolist(), scores.tolist()


def find_top_lists(ranker: Ranker, request: Request) -> list[tuple[list[str], list[float]]]:
    """Return the result of `find_top_items` for each user of `request`, from one search."""
    ranker, quotas, resolved, is_scorable = _prepare_request(ranker, request)
    items, scores = find_top_k_within_quotas(ranker, resolved.queries, request.n, quotas)
    rows, columns = np.nonzero(items >= 0)
    items = items[rows, columns]
    scores = scores[rows, columns]
    model = ranker.model
    if isinstance(model, RatingModel):
        scores = _convert_to_ratings(model, resolved.queries, is_scorable, rows, items, scores)
    id_list = model.catalog.items.take(items).tolist()
    score_list = scores.tolist()
    boundaries = rows.searchsorted(np.arange(len(resolved.queries) + 1)).tolist()
    return [(id_list[start:stop], score_list[start:stop]) for start, stop in pairwise(boundaries)]


def _prepare_request(
    ranker: Ranker, request: Request
) -> tuple[Ranker, Quotas | None, ResolvedRequest, Mask]:
    """Return a ranker for the candidates, the quotas, the queries, and which are scorable."""
    request.validate(ranker.model)
    catalog = ranker.model.catalog
    if request.new_items is not None:
        ranker = _build_extended_ranker(ranker, request.new_items, request.among_old)
    model = ranker.model
    quotas = None
    if request.rules is not NO_RULES:
        if request.new_items is not None:
            catalog = _add_attribute_values(catalog, model.catalog, request.new_items)
        ranker = ranker.restrict_items(request.rules.filter_items(ranker.allowed, catalog))
        quotas = request.rules.build_quotas(catalog)
    resolved = resolve_request(request, model.catalog)
    is_scorable = model.can_score(resolved.queries)
    _warn_about_limitations(model, request, resolved, is_scorable)
    return ranker, quotas, resolved, is_scorable


def _build_extended_ranker(ranker: Ranker, new_items: NewItems, among_old: bool) -> Ranker:
    """Return a ranker for `new_items` and, with `among_old`, for the items of `ranker` too."""
    model = ranker.model
    extended_ranker = Ranker(add_new_items(model, new_items))
    is_candidate = compute_candidate_mask(model.catalog, extended_ranker.model.catalog, among_old)
    return extended_ranker.restrict_items(is_candidate)


def _add_attribute_values(catalog: Catalog, extended: Catalog, new_items: NewItems) -> Catalog:
    """Return `extended`, which adds `new_items` to `catalog`, with their exact attribute values.

    An item that was appended again keeps the values that `new_items` does not replace.
    """
    if not catalog.item_attribute_values:
        return extended
    old_count = len(catalog.items)
    new_ids = extended.items[old_count:]
    old_indices = catalog.item_index.find_indices(new_ids)
    target_by_item = np.full(old_count, -1)
    target_by_item[old_indices[old_indices >= 0]] = old_count + np.flatnonzero(old_indices >= 0)
    values: AttributeValues = copy_attribute_values(catalog.item_attribute_values, target_by_item)
    for table in new_items.attributes:
        rows = encode_column(table["item"], new_ids)
        values = update_attribute_values(values, table, np.where(rows < 0, -1, old_count + rows))
    return replace(extended, item_attribute_values=values)


def _warn_about_limitations(
    model: Model, request: Request, resolved: ResolvedRequest, is_scorable: Mask
) -> None:
    """Warn of users who get the fallback, of a cold_item model, and of unused context."""
    ranks_only_cold_items = model.catalog.ranks_only_cold_items
    if not is_all_true(is_scorable):
        _warn_about_fallback(request, resolved, is_scorable, ranks_only_cold_items)
    if ranks_only_cold_items and request.new_items is None:
        warn(
            "This model was trained on a cold_item split, and recommends only that split's "
            "cold-start items. Use `train --full` to train a model for serving."
        )
    queries = resolved.queries
    if request.context and not model.reads_context(dict(model.params)):
        warn(f"'{model.key}' is not context-aware, so the context has no effect.")
    elif queries.context is not None and len(queries) and isinstance(model, RatingModel):
        model.warn_about_context(queries.context[0])


def _warn_about_fallback(
    request: Request, resolved: ResolvedRequest, is_scorable: Mask, ranks_only_cold_items: bool
) -> None:
    """Warn that some queries get the fallback, unless the request is for popular items."""
    if ranks_only_cold_items or (request.new_items is not None and not request.among_old):
        fallback = "the new items in arbitrary order"
    elif request.anonymous and not request.basket:
        return
    else:
        fallback = "the most popular items"
    fallback_ids = np.asarray(resolved.user_ids, object)[~is_scorable]
    if len(fallback_ids) > 1:
        users = f"{len(fallback_ids):,} users, such as {fallback_ids[0]!r}"
    elif request.fallback:
        users = "a user"  # without the id, Python shows the warning once instead of per user
    else:
        users = repr(fallback_ids[0])
    warn(f"The model has no usable data for {users}, so it falls back to {fallback}.")


def _convert_to_ratings(
    model: RatingModel,
    queries: Queries,
    is_scorable: Mask,
    query_indices: Ints,
    items: Ints,
    scores: Floats,
) -> Floats:
    """Return the predicted ratings of recommended `items`.

    A rating model ranks by internal `scores`, or by popularity, but its output shows ratings.
    """
    if not len(query_indices):
        return scores
    return model.get_recommended_ratings(queries, is_scorable, query_indices, items, scores)


def _explain_batch(
    model: RankingModel, resolved: ResolvedRequest, batch: TopKBatch
) -> Iterator[dict[str, Any]]:
    """Yield an explanation for each row of `batch`."""
    query_boundaries = [*np.flatnonzero(batch.rank == 1), len(batch.rank)]
    for start, stop in pairwise(query_boundaries):
        threads.check_interrupt()
        query = resolved.queries.take(batch.query_index[start : start + 1])
        items = batch.item[start:stop]
        scores = batch.score[start:stop]
        for explanation in explain_recommendations(
            model, query, items, scores, resolved.tag_by_proxy_item
        ):
            yield _separate_basket_items(explanation, query)


def _separate_basket_items(explanation: dict[str, Any], query: Queries) -> dict[str, Any]:
    """Move the basket's items from the section `items` of `explanation` to a section `basket`."""
    if query.histories is None or query.histories.basket is None:
        return explanation
    basket_ids = set(query.catalog.items[query.histories.basket.indices])
    sections: dict[str, Any] = {"basket": [], **explanation, "items": []}
    for entry in explanation["items"]:
        sections["basket" if entry["item"] in basket_ids else "items"].append(entry)
    return sections
