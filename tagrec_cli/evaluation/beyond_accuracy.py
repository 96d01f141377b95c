"""Statistics for the beyond-accuracy metrics: coverage, Gini index, novelty and diversity."""

import threading

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.support.arrays import Floats, Ints, build_csr_from_coo, replace_values


class TopKStatistics:
    """Statistics of the top `k` of all queries, which any thread can add a batch to.

    `allowed_items` are the items that can be recommended.
    """

    def __init__(
        self, catalog: Catalog, query_count: int, allowed_items: Ints, k: int, needs_diversity: bool
    ) -> None:
        self.k = k
        self.allowed_items = allowed_items
        self.item_novelty = -np.log2(np.maximum(catalog.item_counts, 1) / len(catalog.users))
        self.tag_weights = catalog.diversity_weights.astype(float) if needs_diversity else None
        self.recommendation_counts = np.zeros(len(catalog.items), np.int64)
        self._counts_lock = threading.Lock()
        # For each query, the numerators and denominators of novelty and diversity.
        self.novelty_sums = np.zeros(query_count)
        self.list_lengths = np.zeros(query_count)
        self.distance_sums = np.zeros(query_count)
        self.tagged_pair_counts = np.zeros(query_count)

    def add_batch(self, batch: slice, top_items: Ints) -> None:
        """Add `top_items`, which has a row for each query in `batch` and is padded with -1."""
        query_count = len(top_items)
        rows, columns = np.nonzero(top_items[:, : self.k] >= 0)
        items = top_items[rows, columns]
        with self._counts_lock:
            np.add.at(self.recommendation_counts, items, 1)
        self.list_lengths[batch] = np.bincount(rows, minlength=query_count)
        self.novelty_sums[batch] = np.bincount(rows, self.item_novelty[items], query_count)
        if self.tag_weights is None:
            return

        shape = query_count, len(self.item_novelty)
        indicators = build_csr_from_coo(rows, items, np.ones(len(items)), shape)
        has_tags = np.diff(self.tag_weights.indptr) > 0
        tagged_counts = indicators @ has_tags.astype(float)
        vector_sums = indicators @ self.tag_weights
        # The squared norm of a sum of unit vectors is their count plus twice each pair's cosine.
        squared_norms = replace_values(vector_sums, vector_sums.data**2).sum(axis=1)
        cosine_sums = (squared_norms - tagged_counts) / 2
        self.tagged_pair_counts[batch] = tagged_counts * (tagged_counts - 1) / 2
        self.distance_sums[batch] = np.maximum(self.tagged_pair_counts[batch] - cosine_sums, 0)

    def compute_coverage(self) -> float:
        """Return the fraction of `allowed_items` that are recommended at least once."""
        return np.count_nonzero(self.recommendation_counts) / len(self.allowed_items)

    def compute_gini_index(self) -> float:
        """Return the Gini index of how often each of `allowed_items` is recommended."""
        counts: Floats = np.sort(self.recommendation_counts[self.allowed_items]).astype(float)
        if not counts.any():
            return np.nan
        ranks = np.arange(1, len(counts) + 1)
        return float((2 * ranks - len(counts) - 1) @ counts / (len(counts) * counts.sum()))
