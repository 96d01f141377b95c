"""The base classes of the models that learn one sparse item-to-item weight matrix."""

from typing import Annotated

import numpy as np

from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices
from tagrec_cli.models.ranking.history import HistoryModel
from tagrec_cli.models.solvers.sparse_search import compute_product_entries
from tagrec_cli.models.state import Stored
from tagrec_cli.retrieval.retrievers import NeighborRetriever, Retriever
from tagrec_cli.support.arrays import Floats, Ints, Sparse
from tagrec_cli.support.messages import warn

# The weight matrix may have as many nonzeros as the larger of these two limits allows.
MIN_WEIGHT_BUDGET = 30_000_000
WEIGHT_BUDGET_PER_PAIR = 10


class NeighborModel(HistoryModel):
    """Scores are `history @ weights`, with sparse weights, so few items score above 0."""

    weights: Annotated[Sparse, Stored("items", "items")]  # from a history item to its neighbors

    def resolve_neighbor_count(self) -> int:
        """Return `params.neighbours`, lowered with a warning if it exceeds the weight budget.

        Without the budget, a huge catalog with few interactions would exhaust the memory.
        """
        item_count = len(self.catalog.items)
        pair_count = self.catalog.seen.nnz
        weight_budget = max(MIN_WEIGHT_BUDGET, WEIGHT_BUDGET_PER_PAIR * pair_count)
        max_neighbor_count = max(weight_budget // item_count, 1)
        if max_neighbor_count < self.params.neighbours:
            warn(
                f"To limit memory with {pair_count:,} pairs and {item_count:,} items, "
                f"'{self.key}' keeps {max_neighbor_count} neighbors per item instead of "
                f"neighbours={self.params.neighbours}."
            )
        return min(max_neighbor_count, self.params.neighbours)

    def build_retriever(self, tie_order: Ints) -> Retriever | None:
        return NeighborRetriever(
            tie_order, self.weights, self.get_prior_scores(), self.get_history_weights
        )

    def score_histories(self, histories: Sparse, items: Ints | None) -> Floats:
        """Return `histories @ weights`, computing only the columns `items` if they are given."""
        if items is None:
            return matrices.multiply_to_dense(histories, self.weights)
        query_count = histories.shape[0]
        rows = np.arange(query_count).repeat(len(items))
        columns = np.tile(items, query_count)
        scores = compute_product_entries(histories, self.weights, rows, columns)
        return scores.reshape(query_count, len(items))

    def score_pairs(self, queries: Queries, query_indices: Ints, items: Ints) -> Floats:
        """Compute only the entries (`query_indices`, `items`) of `score_items`."""
        histories = self.get_history_weights(queries)
        scores = compute_product_entries(histories, self.weights, query_indices, items)
        if queries.is_any_history_empty:
            has_no_history = ~queries.has_positives[query_indices]
            query_tags = queries.user_tag_weights[query_indices[has_no_history]]
            item_tags = self._popularity_weighted_tags[items[has_no_history]]
            scores[has_no_history] = query_tags.multiply(item_tags).sum(axis=1)
        return scores + self.get_prior_scores(items)


class CollaborativeNeighborModel(NeighborModel):
    """A `NeighborModel` that uses no tags. A subclass only has to set `weights`."""

    uses_tags = False

    def add_items(self, items: Ints) -> None:
        """Add an empty row and column to `weights` for each of `items`."""
        item_count = len(self.catalog.items)
        self.weights = self.weights.copy()
        self.weights.resize(item_count, item_count)

    def explain_history(
        self, history_items: Ints, history_weights: Floats, item: int
    ) -> tuple[Floats, Floats]:
        """Attribute the whole score of `item` to `history_items`, and 0 to each of its tags."""
        item_weights = self.weights[history_items][:, [item]].toarray()[:, 0]
        tag_count = self.catalog.item_tags[[item]].nnz
        return history_weights * item_weights, np.zeros(tag_count)
