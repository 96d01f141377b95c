"""Blend's first stage: the members' candidates, and a weighted sample of all other items."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.interactions import find_stored_entries
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import candidate_lists
from tagrec_cli.models.ensemble.features import InputLookup
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse, build_csr, is_all_true
from tagrec_cli.support.cache import cache_per_object

SAMPLE_SIZE = 96  # items per pool
# Up to this many items, scoring all of them once is faster than retrieving candidates and then
# scoring those.
MAX_DENSE_ITEM_COUNT = 30_000


@dataclass(frozen=True)
class ItemPool:
    """Items that compete with one another to be candidates: the warm items, or the cold items."""

    item_mask: Mask | None  # None for all items
    sampled_items: Ints  # ascending
    sample_weights: Floats  # the number of the pool's items that each sampled item represents
    popular_items: Ints  # they are candidates for every query


@dataclass(frozen=True)
class CandidateSet:
    """The (query, item) pairs of the candidates and the sampled items, sorted by query and item.

    The items of a query's history are omitted, unless they are proxy items or the catalog has
    `allow_seen`.
    """

    indptr: Ints  # the offset of each query's pairs, as in a CSR matrix
    query_indices: Ints
    items: Ints
    is_candidate: Mask  # False for an item that is only sampled
    sample_weights: Floats  # 1 for a candidate
    is_in_history: Mask | None = None  # the proxy items of a query's tags, if it may have any

    def find_stored_pairs(self, matrix: Sparse) -> Mask:
        """Mark the pairs that are stored in `matrix`, of shape (query_count, item_count)."""
        return find_stored_entries(matrix, self.query_indices, self.items)


class MemberScorer:
    """Scores a batch of queries with each member. A query that a member cannot score gets zeros.

    With `is_dense`, each member scores all items once, and the methods read those scores.
    """

    def __init__(self, rankers: Sequence[Ranker], queries: Queries, is_dense: bool) -> None:
        self.rankers = rankers
        self.queries = queries
        self.scorable_masks = [ranker.model.can_score(queries) for ranker in rankers]
        self.is_all_scorable = all(map(is_all_true, self.scorable_masks))
        self.score_matrices = list(self.score_all_items()) if is_dense else None

    def find_top_items(self, count: int, pool: ItemPool) -> Ints:
        """Return each member's top `count` items of `pool`, in any order and padded with -1.

        The result has shape (query_count, member_count * count). An item that ties with the best
        omitted item is omitted too.
        """
        top_items = np.empty((len(self.queries), len(self.rankers), count), np.int32)
        if self.score_matrices is not None:
            flags = None if pool.item_mask is None else pool.item_mask.view(np.uint8)
            excluded, rows = self.queries.get_exclusions()
            candidate_lists.select_top_unordered(
                self.score_matrices, flags, rows, excluded.indptr, excluded.indices, top_items
            )
        else:
            for member_index, ranker in enumerate(self.rankers):
                is_scorable = self.scorable_masks[member_index]
                pool_ranker = ranker.restrict_items(pool.item_mask)
                items, scores = pool_ranker.find_top_k(self.queries, count + 1, is_scorable)
                is_selected = (scores > scores[:, -1:]) & is_scorable[:, None]
                top_items[:, member_index] = np.where(is_selected, items, -1)[:, :-1]
        return top_items.reshape(len(top_items), -1)

    def build_lookups(self) -> list[InputLookup]:
        """Return a lookup of each member's scores."""
        if self.score_matrices is not None:
            return list(self.score_matrices)
        return [partial(self._score_pairs, index) for index in range(len(self.rankers))]

    def _score_pairs(self, member_index: int, query_indices: Ints, items: Ints) -> Floats:
        scores = self.rankers[member_index].score_pairs(self.queries, query_indices, items)
        if self.is_all_scorable:
            return scores
        return scores * self.scorable_masks[member_index][query_indices]

    def score_all_items(self) -> Iterator[Floats]:
        """Yield each member's scores, of shape (query_count, item_count)."""
        for ranker, is_scorable in zip(self.rankers, self.scorable_masks, strict=True):
            if self.is_all_scorable or is_all_true(is_scorable):
                yield ranker.model.compute_scores(self.queries)
                continue
            scores = np.zeros((len(self.queries), ranker.item_count), np.float32)
            if is_scorable.any():
                scores[is_scorable] = ranker.model.compute_scores(self.queries.take(is_scorable))
            yield scores


def build_item_pools(
    catalog: Catalog, warm_item_count: int, popular_items: Ints, rng: np.random.Generator
) -> list[ItemPool]:
    """Return a pool of the first `warm_item_count` items, and one of the cold items if any exist.

    Cold items have their own pool, because a request for cold items alone needs candidates too.
    """
    items_by_popularity = _sort_by_popularity(catalog)
    if warm_item_count == len(catalog.items):
        return [ItemPool(None, *_sample_items(items_by_popularity, rng), popular_items)]
    is_cold = np.arange(len(catalog.items)) >= warm_item_count
    pools = []
    for item_mask in (~is_cold, is_cold):
        pool_items = items_by_popularity[item_mask[items_by_popularity]]
        popular_pool_items = popular_items[item_mask[popular_items]]
        pools.append(ItemPool(item_mask, *_sample_items(pool_items, rng), popular_pool_items))
    return pools


def build_candidate_set(
    scorer: MemberScorer, pools: Sequence[ItemPool], count: int | None
) -> CandidateSet:
    """Return the union of each member's top `count` items in each pool, and the pools' own items.

    If `count` is None, all items are candidates.
    """
    queries = scorer.queries
    item_count = len(queries.catalog.items)
    top_items: Ints
    if count is None:
        top_items = np.empty((len(queries), 0), np.int32)
        shared_items = np.arange(item_count, dtype=np.int32)
    else:
        top_items = np.concatenate([scorer.find_top_items(count, pool) for pool in pools], axis=1)
        shared_items = np.concatenate([pool.popular_items for pool in pools])
    sampled_items = np.concatenate([pool.sampled_items for pool in pools])
    sample_weights = np.concatenate([pool.sample_weights for pool in pools])
    omitted = queries.seen
    histories = queries.histories
    may_have_proxies = False
    if queries.catalog.allow_seen:
        omitted = build_csr(
            np.zeros(len(queries) + 1, np.int32), omitted.indices[:0], omitted.data[:0], item_count
        )
    elif histories is not None and histories.assigned_tags.nnz:
        may_have_proxies = True
        omitted = omitted.multiply(histories.excluded).tocsr().sorted_indices()
    pairs = CandidateSet(
        *candidate_lists.merge_candidates(
            top_items, shared_items, sampled_items, sample_weights, omitted
        )
    )
    if may_have_proxies:  # they stay candidates, but their high scores would distort the moments
        return replace(pairs, is_in_history=pairs.find_stored_pairs(queries.seen))
    return pairs


@cache_per_object
def _sort_by_popularity(catalog: Catalog) -> Ints:
    return np.argsort(-catalog.item_counts, kind="stable")


def _sample_items(items_by_popularity: Ints, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Return a sample that is stratified by popularity rank, ascending, and its strata's sizes.

    The strata are narrowest among the popular items, whose scores vary most.
    """
    quantiles = np.linspace(0, 1, SAMPLE_SIZE + 1) ** 2
    edges = np.unique(np.rint(quantiles * len(items_by_popularity)).astype(int))
    items = items_by_popularity[rng.integers(edges[:-1], edges[1:])]
    stratum_sizes = np.diff(edges).astype(np.float32)
    order = np.argsort(items)
    return items[order].astype(np.int32), stratum_sizes[order]
