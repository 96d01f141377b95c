"""The rule `max_per`: a top-k list has at most so many items with one value of an attribute."""

from collections.abc import Callable, Mapping

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.retrieval.retrievers import TopK
from tagrec_cli.serving.conditions import resolve_attribute
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Mask

EXTRA_CANDIDATES = 40  # that each retrieval adds to k, to replace those over a quota

type Retrieve = Callable[[Ints, int, Mask | None], TopK]
"""Takes query indices, k and the mask of the allowed items, and returns those queries' top k."""


class Quotas:
    """Selects items in the order of their ranking, and skips each one that would exceed a quota.

    An item with several values counts towards each of them, and one without a value towards none.
    """

    def __init__(self, max_per: Mapping[str, int], catalog: Catalog) -> None:
        self.item_count = len(catalog.items)
        self.limits = list(max_per.values())
        self.matrices = [
            resolve_attribute(name, catalog, "max_per").values_by_item for name in max_per
        ]

    def find_top_k(
        self, retrieve: Retrieve, query_count: int, k: int, allowed: Mask | None
    ) -> TopK:
        """Return the best `k` of each query's `allowed` items within the quotas.

        A query whose candidates run out retrieves more, among the items that can still be selected.
        """
        k = min(k, self.item_count)
        candidate_count = min(k + EXTRA_CANDIDATES, self.item_count)
        items = np.full((query_count, k), -1, np.int32)
        scores = np.full((query_count, k), -np.inf, np.float32)
        first_results = retrieve(np.arange(query_count), candidate_count, allowed)
        for query, (candidates, candidate_scores) in enumerate(zip(*first_results, strict=True)):
            selection = _Selection(self, k)
            selection.add_candidates(candidates, candidate_scores)
            while len(selection.items) < k and candidates[-1] >= 0:
                threads.check_interrupt()
                remaining = selection.mark_remaining_items(allowed)
                if not remaining.any():
                    break
                (candidates,), (candidate_scores,) = retrieve(
                    np.array([query]), candidate_count, remaining
                )
                selection.add_candidates(candidates, candidate_scores)
            items[query, : len(selection.items)] = selection.items
            scores[query, : len(selection.items)] = selection.scores
        return items, scores


class _Selection:
    """Up to `k` selected items of one query, and how many of them have each value."""

    def __init__(self, quotas: Quotas, k: int) -> None:
        self.quotas = quotas
        self.k = k
        self.items: list[int] = []
        self.scores: list[float] = []
        self.counts: dict[tuple[int, int], int] = {}  # by the indices of a quota and of a value
        self.exhausted: set[tuple[int, int]] = set()  # the keys whose count is at its limit

    def add_candidates(self, candidates: Ints, scores: Floats) -> None:
        """Select from `candidates`, which are in descending order and padded with -1."""
        for item, score in zip(candidates.tolist(), scores.tolist(), strict=True):
            if item < 0 or len(self.items) == self.k:
                return
            keys = [
                (quota, value)
                for quota, matrix in enumerate(self.quotas.matrices)
                for value in matrix.indices[matrix.indptr[item] : matrix.indptr[item + 1]].tolist()
            ]
            if not self.exhausted.isdisjoint(keys):
                continue
            self.items.append(item)
            self.scores.append(score)
            for key in keys:
                self.counts[key] = self.counts.get(key, 0) + 1
                if self.counts[key] == self.quotas.limits[key[0]]:
                    self.exhausted.add(key)

    def mark_remaining_items(self, allowed: Mask | None) -> Mask:
        """Mark the `allowed` items that are not selected, and have no exhausted value."""
        remaining = np.ones(self.quotas.item_count, bool) if allowed is None else allowed.copy()
        remaining[self.items] = False
        for quota, matrix in enumerate(self.quotas.matrices):
            is_exhausted = np.zeros(matrix.shape[1], np.float32)
            is_exhausted[[value for index, value in self.exhausted if index == quota]] = 1
            remaining &= matrix @ is_exhausted == 0
        return remaining
