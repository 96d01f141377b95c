"""The `Ranker`, which converts scores to top-k recommendations for evaluation and serving."""

import copy
from collections.abc import Iterator
from typing import Any, Protocol, Self

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices, ranks
from tagrec_cli.retrieval.retrievers import Retriever, StaticRetriever, TopK, allocate_top_k
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    get_row_indices,
    is_all_true,
    is_any_true,
    take_rows,
)
from tagrec_cli.support.cache import Cache

SCORES_PER_BATCH = 6_000_000
OVERFETCH_FACTOR = 4


class Scorer(Protocol):
    """The methods of a model that a `Ranker` calls. `Model` documents each of them."""

    catalog: Catalog
    tie_seed: int

    def can_score(self, queries: Queries) -> Mask: ...
    def compute_scores(self, queries: Queries) -> Floats: ...
    def score_pairs(self, queries: Queries, query_indices: Ints, items: Ints) -> Floats: ...
    def get_fallback_scores(self) -> Floats: ...
    def build_retriever(self, tie_order: Ints) -> Retriever | None: ...


def compute_batch_size(item_count: int) -> int:
    """Return how many queries to score at once: enough for BLAS, and few enough for the cache."""
    return min(max(SCORES_PER_BATCH // item_count, 16), 256)


class Ranker[M: Scorer = Any]:
    """Removes non-candidates, breaks ties, and falls back to popularity where a model cannot score.

    Only the `allowed` items are candidates. None allows all. An item is no candidate for a query
    before its time in the catalog's `available_from`.
    """

    def __init__(self, model: M, ignores_launches: bool = False) -> None:
        catalog = model.catalog
        self.model = model
        self.item_count = len(catalog.items)
        self.allowed: Mask | None = None
        if catalog.ranks_only_cold_items:
            self.allowed = np.arange(self.item_count) >= catalog.item_index.trained_count
        self.launch_times = None if ignores_launches else catalog.available_from
        # The order is independent of ids and popularity, so that a tie gains nothing.
        rng = np.random.default_rng([model.tie_seed, self.item_count])
        self.tie_order = rng.permutation(self.item_count).astype(np.int32)
        self._cache = Cache()
        self._availability_masks = Cache(capacity=1)

    def restrict_items(self, allowed: Mask | None) -> Self:
        """Return a ranker with these `allowed` items, which shares this one's retriever."""
        if allowed is self.allowed:
            return self
        ranker = copy.copy(self)
        ranker.allowed = allowed
        return ranker

    @property
    def retriever(self) -> Retriever | None:
        """The model's retriever, built at its first use, or None if the model has none."""
        return self._cache.get("retriever", self._build_retriever)

    def get_batch_size(self, k: int) -> int:
        """Return how many queries to pass to `find_top_k` at once."""
        retriever = self.retriever
        if retriever and k <= retriever.max_k:
            return retriever.batch_size
        return compute_batch_size(self.item_count)

    def score_all_items(self, queries: Queries) -> Floats:
        """Return scores of shape (query_count, item_count), with -inf for non-candidates."""
        groups = list(_group_scorable(queries, self.model.can_score(queries)))
        if len(groups) == 1 and is_all_true(groups[0]):
            scores = self.model.compute_scores(queries)
        else:
            scores = np.tile(self._get_fallback_scores(), (len(queries), 1))
            for group in groups:
                scores[group] = self.model.compute_scores(queries.take(group))
        excluded, rows = queries.get_exclusions()
        ranks.mask_excluded(scores, rows, excluded.indptr, excluded.indices)
        self._mask_disallowed(scores, queries)
        return scores

    def _mask_disallowed(self, scores: Floats, queries: Queries) -> None:
        """Set the `scores` of the disallowed and the not yet available items to -inf, in place."""
        if self.allowed is not None:
            np.copyto(scores, -np.inf, where=~self.allowed)
        if self.launch_times is not None:
            times = queries.resolve_availability_times()
            np.copyto(scores, -np.inf, where=self.launch_times > times[:, None])

    def find_available_items(self, timestamp: float) -> Mask | None:
        """Mark the `allowed` items that are available at `timestamp`. None stands for all items."""
        launch_times = self.launch_times
        if launch_times is None:
            return self.allowed
        launch_count = self._count_launches(timestamp)
        if launch_count == self.item_count:
            return self.allowed
        is_available = self._availability_masks.get(launch_count, lambda: launch_times <= timestamp)
        return is_available if self.allowed is None else is_available & self.allowed

    def count_candidates(self, queries: Queries) -> Ints:
        excluded, rows = queries.get_exclusions()
        if self.launch_times is not None:
            return self._count_available_candidates(queries)
        if self.allowed is None:
            excluded_counts = excluded.indptr[rows + 1] - excluded.indptr[rows]
            return self.item_count - excluded_counts.astype(np.int64)
        return self.allowed.sum() - np.diff(excluded[rows][:, self.allowed].indptr)

    def select_top_k(self, scores: Floats, k: int) -> TopK:
        """Return the best `k` items of each row of `scores`. A missing item has the score -inf."""
        items = matrices.find_top_columns(scores, k, self.tie_order)
        top_scores = scores[np.arange(len(items))[:, None], items]
        return items, np.where(items < 0, -np.inf, top_scores)

    def find_top_k(self, queries: Queries, k: int, is_scorable: Mask | None = None) -> TopK:
        """Return each query's best `k` candidates, through the retriever where possible.

        `is_scorable` is the result of the model's `can_score`, if the caller already has it.
        """
        k = min(k, self.item_count)
        if is_scorable is None:
            is_scorable = self.model.can_score(queries)
        if self.launch_times is None:
            return self._find_allowed_top_k(queries, k, is_scorable)

        times = queries.resolve_availability_times()
        latest_time = float(times.max())
        ranker = self.restrict_items(self.find_available_items(latest_time))
        if self._count_launches(float(times.min())) == self._count_launches(latest_time):
            return ranker._find_allowed_top_k(queries, k, is_scorable)
        # Some items are available for only the later queries, so retrieve more and then filter.
        fetch_count = min(OVERFETCH_FACTOR * k, self.item_count)
        items, scores = ranker._find_allowed_top_k(queries, fetch_count, is_scorable)
        items[self.launch_times[items] > times[:, None]] = -1
        columns = np.argsort(items < 0, axis=1, kind="stable")[:, :k]
        items = np.take_along_axis(items, columns, axis=1)
        scores = np.take_along_axis(scores, columns, axis=1)
        return self._complete_rows(queries, items, scores)

    def _find_allowed_top_k(self, queries: Queries, k: int, is_scorable: Mask) -> TopK:
        if _is_one_group(queries, is_scorable):
            return self._retrieve(self.retriever, queries, k)

        items, scores = allocate_top_k(len(queries), k)
        for group in _group_scorable(queries, is_scorable):
            items[group], scores[group] = self._retrieve(self.retriever, queries.take(group), k)
        if not is_scorable.all():
            fallback = self._cache.get("fallback retriever", self._build_fallback_retriever)
            group = ~is_scorable
            items[group], scores[group] = self._retrieve(fallback, queries.take(group), k)
        return items, scores

    def score_pairs(self, queries: Queries, query_indices: Ints, items: Ints) -> Floats:
        """Return the score of each pair of `query_indices` and `items`, candidate or not."""
        is_scorable = self.model.can_score(queries)
        if _is_one_group(queries, is_scorable):
            return np.asarray(self.model.score_pairs(queries, query_indices, items), np.float32)
        scores = self._get_fallback_scores()[items]
        for group in _group_scorable(queries, is_scorable):
            in_group = group[query_indices]
            group_indices = (np.cumsum(group) - 1)[query_indices[in_group]]
            scores[in_group] = self.model.score_pairs(
                queries.take(group), group_indices, items[in_group]
            )
        return scores

    def _count_launches(self, timestamp: float) -> int:
        """Return how many items of the catalog are available at `timestamp`."""
        launch_times = self.launch_times
        assert launch_times is not None
        sorted_times = self._cache.get("launch times", lambda: np.sort(launch_times))
        return int(sorted_times.searchsorted(timestamp, side="right"))

    def _count_available_candidates(self, queries: Queries) -> Ints:
        assert self.launch_times is not None
        launch_times = self.launch_times
        if self.allowed is not None:
            launch_times = np.where(self.allowed, launch_times, np.inf)
        times = queries.resolve_availability_times()
        excluded = take_rows(*queries.get_exclusions())
        rows = get_row_indices(excluded)
        is_available = launch_times[excluded.indices] <= times[rows]
        available_counts = np.sort(launch_times).searchsorted(times, side="right")
        return available_counts - np.bincount(rows[is_available], minlength=len(queries))

    def _build_retriever(self) -> Retriever | None:
        with threads.limit_cores():
            return self.model.build_retriever(self.tie_order)

    def _build_fallback_retriever(self) -> Retriever:
        return StaticRetriever(self.tie_order, self._get_fallback_scores())

    def _retrieve(self, retriever: Retriever | None, queries: Queries, k: int) -> TopK:
        """Return the top `k` from `retriever`, and score all items where it gives fewer."""
        if retriever is None or k > retriever.max_k:
            return self.select_top_k(self.score_all_items(queries), k)
        if retriever.can_retrieve(queries):
            items, scores = retriever.retrieve_top_k(queries, k, self.allowed)
            if retriever.is_exhaustive:
                return items, scores
        else:
            items, scores = allocate_top_k(len(queries), k)
            items.fill(-1)
        return self._complete_rows(queries, items, scores)

    def _complete_rows(self, queries: Queries, items: Ints, scores: Floats) -> TopK:
        """Replace each row of `items` and `scores` that lacks an item, by scoring all items."""
        (incomplete_rows,) = (items[:, -1] < 0).nonzero()
        if not len(incomplete_rows):
            return items, scores
        for batch in threads.make_slices(len(incomplete_rows), compute_batch_size(self.item_count)):
            rows = incomplete_rows[batch]
            all_scores = self.score_all_items(queries.take(rows))
            items[rows], scores[rows] = self.select_top_k(all_scores, items.shape[1])
        return items, scores

    def _get_fallback_scores(self) -> Floats:
        return self._cache.get("fallback scores", self.model.get_fallback_scores)


def _is_one_group(queries: Queries, is_scorable: Mask) -> bool:
    """Return whether the model can score all `queries` in one call."""
    is_uniform = queries.histories is None or not is_any_true(queries.has_training_history)
    return is_uniform and is_all_true(is_scorable)


def _group_scorable(queries: Queries, is_scorable: Mask) -> Iterator[Mask]:
    """Yield the scorable queries with their training history, and then those with another."""
    for has_history in (queries.has_training_history, ~queries.has_training_history):
        group = is_scorable & has_history
        if is_any_true(group):
            yield group
