"""Item popularity per user and per context."""

from functools import cached_property
from typing import Annotated

import numpy as np

from tagrec_cli.data.counts import GroupCounts
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.discretization import Discretizer
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import sparse_products
from tagrec_cli.kernels.matrices import multiply_to_dense
from tagrec_cli.models import params
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.ranking.preprocessing import (
    compute_level_keys,
    count_query_interactions,
    fit_context_discretizers,
    select_positives,
)
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    build_fixed_width_csr,
    divide_rows,
    is_any_true,
    pad_rows,
    replace_values,
    scatter_rows,
    sum_rows,
)
from tagrec_cli.support.schema import Section


class UserPop(RankingModel):
    """The most frequent items of the user and of the context: the baseline for repeat consumption.

        score(u, c, j) = (1 - mix) (j's share of the interactions of user u)
                         + mix (j's share of the interactions in context c),

    where the second share is averaged over the features of c. If no value of c occurs in training,
    it is the share of all interactions.
    """

    key = "user_pop"
    uses_context = True

    class Params(Section):
        mix: float = params.param(
            0.3,
            "The weight of the item's popularity in the context.",
            params.define_range(0, 1, log=False),
            ge=0,
            le=1,
        )

    discretizers: Annotated[list[Discretizer], Stored()]  # one for each context feature
    user_item_counts: Annotated[GroupCounts, Stored()]  # interactions by user and item
    level_item_counts: Annotated[GroupCounts, Stored()]  # interactions by context level and item

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.discretizers = fit_context_discretizers(self.catalog, data.rows)
        self.user_item_counts = GroupCounts.create_empty()
        self.level_item_counts = GroupCounts.create_empty()
        positives = select_positives(self.catalog, data.feedback.interactions)
        self._add_interactions(positives, np.ones(len(positives), np.float32))

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        self._add_interactions(*delta.get_signed_interactions())

    def add_items(self, items: Ints) -> None:
        """Do nothing: `items` have no interactions to count."""

    def can_score(self, queries: Queries) -> Mask:
        if not queries.is_any_history_empty:
            return super().can_score(queries)
        level_keys = compute_level_keys(queries.full_context(), self.discretizers)
        has_context = (level_keys >= 0).any(axis=1)
        return super().can_score(queries) | has_context

    def can_serve_cold_start(self) -> bool:
        return bool(self.catalog.features)

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        item_count = len(self.catalog.items)
        level_weights = self._compute_level_weights(queries)
        scores = multiply_to_dense(level_weights, self._level_matrix)
        lacks_context = sum_rows(level_weights, level_weights.data) == 0
        if is_any_true(lacks_context):
            global_shares = pad_rows(self.user_item_counts.item_shares, item_count)
            scores[lacks_context] = self.params.mix * global_shares
        sparse_products.add_sparse_matrix(self._compute_user_term(queries), scores)
        return scores if items is None else scores[:, items]

    def explain_query(self, query: Queries, items: Ints) -> list[Explanation]:
        """Attribute each score to the user's interactions with the item, and to the context."""
        user_terms = self._compute_user_term(query).toarray()[0]
        level_weights = self._compute_level_weights(query)
        level_counts = self._level_matrix[level_weights.indices].toarray()
        context_terms = level_weights.data[:, None] * level_counts
        return [
            Explanation(
                items={item: float(user_terms[item])},
                context=dict(enumerate(context_terms[:, item].tolist())),
            )
            for item in items.tolist()
        ]

    def _add_interactions(self, interactions: Interactions, weights: Floats) -> None:
        """Add `weights`, one for each of `interactions`, to the user and context counts."""
        item_count = len(self.catalog.items)
        self.user_item_counts = self.user_item_counts.add_interactions(
            interactions.user, interactions.item, item_count, weights
        )
        level_keys = compute_level_keys(interactions.context, self.discretizers)
        feature_count = level_keys.shape[1]
        self.level_item_counts = self.level_item_counts.add_interactions(
            level_keys.ravel(),
            interactions.item.repeat(feature_count),
            item_count,
            weights.repeat(feature_count),
        )

    def _compute_user_term(self, queries: Queries) -> Sparse:
        """Return the first term of the scores, with shape (query_count, item_count)."""
        counts = count_query_interactions(self.user_item_counts, queries)
        shares = divide_rows(counts, sum_rows(counts, counts.data))
        return replace_values(shares, (1 - self.params.mix) * shares.data)

    def _compute_level_weights(self, queries: Queries) -> Sparse:
        """Return the weights of the rows of `_level_matrix`, whose sum is the context's term.

        A query has one entry for each context feature, which is 0 if its level is unknown.
        """
        counts = self.level_item_counts
        level_keys = compute_level_keys(queries.full_context(), self.discretizers)
        groups = counts.find_groups(level_keys)
        is_known = groups >= 0
        divisors = (
            is_known.sum(axis=1, keepdims=True) * np.concatenate([counts.totals, [1]])[groups]
        )
        weights = self.params.mix * is_known / np.maximum(divisors, 1e-30)
        row_count = self._level_matrix.shape[0]
        return build_fixed_width_csr(groups % row_count, weights, row_count)

    @cached_property
    def _level_matrix(self) -> Sparse:
        """The item counts of each context level, followed by an empty row for unknown levels."""
        matrix = self.level_item_counts.get_padded_matrix(len(self.catalog.items))
        level_count = matrix.shape[0]
        return scatter_rows(matrix, np.arange(level_count), level_count + 1)
