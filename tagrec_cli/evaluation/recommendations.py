"""Recommendations for the test queries of a split, from a model or from an external file."""

import numpy as np

from tagrec_cli.data.ablation import NO_ABLATION, Ablation
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.splits import Split
from tagrec_cli.models.base import Model
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.support.arrays import Floats, Ints, Sparse, get_row_indices


class Recommendations:
    """A model's scores and top-k items for the test queries, computed one batch at a time."""

    def __init__(self, model: Model, split: Split, ablation: Ablation = NO_ABLATION) -> None:
        self.split = split
        self.ablation = ablation
        self.ranker = Ranker(model)
        if split.train.cold_item_count:
            is_cold = np.arange(self.ranker.item_count) >= model.catalog.item_index.trained_count
            self.ranker = self.ranker.restrict_items(is_cold)

    def get_allowed_items(self) -> Ints:
        """Return the items that can be recommended: all of them, or a split's cold items."""
        if self.ranker.allowed is None:
            return np.arange(self.ranker.item_count)
        return np.flatnonzero(self.ranker.allowed)

    def build_queries(self, batch: slice) -> Queries:
        """Build the queries in `batch`. All of them together may not fit in memory."""
        indices = np.arange(batch.start, batch.stop)
        queries = self.split.test_queries.build_queries(self.ranker.model.catalog, indices)
        return self.ablation.apply_to_queries(queries, self.split.train.features)

    def score_all_items(self, batch: slice, queries: Queries) -> Floats:
        """Return the scores of all items for the `queries` of `batch`, -inf for non-candidates."""
        return self.ranker.score_all_items(queries)

    def find_top_k(self, batch: slice, queries: Queries, k: int) -> Ints:
        """Return the top `k` items of each of the `queries` of `batch`, padded with -1."""
        items, _ = self.ranker.find_top_k(queries, k)
        return items


class ExternalRecommendations(Recommendations):
    """Scores from another tool. The model only determines the candidates and the order of ties."""

    candidate_scores: Sparse  # shape (query_count, item_count); must be set before scoring

    def score_all_items(self, batch: slice, queries: Queries) -> Floats:
        batch_scores = self.candidate_scores[batch]
        scores = np.full(batch_scores.shape, -np.inf, np.float32)
        scores[get_row_indices(batch_scores), batch_scores.indices] = batch_scores.data
        return scores

    def find_top_k(self, batch: slice, queries: Queries, k: int) -> Ints:
        items, _ = self.ranker.select_top_k(self.score_all_items(batch, queries), k)
        return items
