"""Factorization machines, and biased matrix factorization as their special case without context."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np

from tagrec_cli.data.context import SECONDS_PER_DAY
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.discretization import (
    ContextCombinations,
    Discretizer,
    find_context_combinations,
    fit_discretizers,
)
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import params
from tagrec_cli.models.rating.factorized import FactorizedRatingModel, define_bins, fill_with_mean
from tagrec_cli.models.rating.sgd import BiasedParams, RatingTrainer
from tagrec_cli.models.rating.side_features import (
    InputName,
    build_item_groups,
    build_user_groups,
    define_inputs,
    impute_cold_embeddings,
    select_group_rows,
)
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse, is_all_true, select_rows

# Added to both terms of a ratio of predicted probabilities, whose small values are noise.
PROBABILITY_SMOOTHING = 0.2


class FactorizationMachine(FactorizedRatingModel):
    """A second-order model over the user, the item and one level of each context feature."""

    # An embedding for each level of the first feature, then of the second, and so on.
    level_embeddings: Annotated[Floats, Stored("levels", "columns")]

    def compute_level_offsets(self) -> Ints:
        """Return the index of each feature's first level embedding, followed by the level count."""
        return np.cumsum([0, *map(len, self.discretizers)], dtype=np.int32)

    def set_level_embeddings(self, embeddings: Floats, contexts: ContextCombinations) -> None:
        """Store `embeddings`, with the feature's mean for each level that `contexts` lacks.

        Only the level of missing values can be absent from training. Its prediction is then the
        mean of the predictions for the feature's values.
        """
        self.level_embeddings = embeddings.copy()
        offsets = self.compute_level_offsets()
        for feature_index, feature_levels in enumerate(contexts.levels.T):
            rows = self.level_embeddings[offsets[feature_index] : offsets[feature_index + 1]]
            rating_counts = np.bincount(feature_levels, contexts.counts)
            observed = np.flatnonzero(rating_counts)
            rows[:] = fill_with_mean(rows[observed], observed, len(rows), rating_counts[observed])

    def build_side_features(self) -> tuple[list[Sparse], list[Sparse]]:
        """Return the feature groups of the warm users, and those of the warm items."""
        return [], []

    def learn_by_sgd(
        self, data: Dataset, rng: np.random.Generator, max_bin_count: int | None, has_biases: bool
    ) -> None:
        """Fit the ratings of `data` by SGD. With `max_bin_count` None, ignore their context."""
        ratings, contexts = self.fit_preprocessing(data, max_bin_count, has_biases)
        offsets = self.compute_level_offsets()
        trainer = RatingTrainer(
            self,
            data,
            rng,
            ratings=ratings,
            context_indices=contexts.row_combinations,
            context_embeddings=np.zeros((offsets[-1], 1 + self.params.factors), np.float32),
            has_biases=has_biases,
            level_indices=contexts.levels + offsets[:-1],
            side_features=self.build_side_features(),
        )
        trainer.train(lambda embeddings: self.set_level_embeddings(embeddings, contexts))

    def embed_combinations(self, combinations: Ints) -> Floats:
        """Sum each combination's level embeddings, and add their pairwise products to the bias."""
        level_indices = combinations + self.compute_level_offsets()[:-1]
        embeddings: Floats = np.zeros(
            (len(combinations), self.level_embeddings.shape[1]), np.float32
        )
        for feature_level_indices in level_indices.T:
            embeddings = self.combine_embeddings(
                self.level_embeddings[feature_level_indices], embeddings
            )
        return embeddings

    def combine_embeddings(self, user_embeddings: Floats, context_embeddings: Floats) -> Floats:
        combined = user_embeddings + context_embeddings
        combined[:, 0] += np.vecdot(user_embeddings[:, 1:], context_embeddings[:, 1:])
        return combined

    def count_parameters(self) -> int:
        warm_users, warm_items = self.find_warm_indices()
        embedding_count = len(warm_users) + len(warm_items) + len(self.level_embeddings)
        return embedding_count * self.level_embeddings.shape[1]


class SideFeatureFM(FactorizationMachine):
    """A factorization machine that uses `params.inputs`. The day is its last context feature."""

    uses_attributes = True

    # The sorted days of the training ratings since the Unix epoch. Empty if the day is not used.
    days: Annotated[Floats, Stored("days")]
    learned_to_rank: Annotated[bool, Stored()]

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.learned_to_rank = data.task == "ranking"
        super().learn(data, rng)

    def reads_tags(self) -> bool:
        return "tags" in self.params.inputs

    def build_side_features(self) -> tuple[list[Sparse], list[Sparse]]:
        warm_users, warm_items = self.find_warm_indices()
        user_groups = build_user_groups(self.catalog, self.params.inputs)
        item_groups = build_item_groups(self.catalog, self.params.inputs)
        warm_user_groups = select_group_rows(user_groups, warm_users)
        warm_item_groups = select_group_rows(item_groups, warm_items)
        return warm_user_groups, warm_item_groups

    # The day as a context feature

    def discretize_training_context(
        self, data: Dataset, max_bin_count: int | None
    ) -> ContextCombinations:
        """Discretize the context of `data`, with the day as a category if `inputs` has it."""
        time = data.rows.time
        if time is None or "day" not in self.params.inputs:
            self.days = np.empty(0)
            return super().discretize_training_context(data, max_bin_count)
        self.days = np.unique(time // SECONDS_PER_DAY)
        day_discretizer = Discretizer(np.arange(len(self.days), dtype=float), is_numeric=False)
        discretizers = [*fit_discretizers(data, max_bin_count), day_discretizer]
        return find_context_combinations(self._append_day(data.rows.context, time), discretizers)

    def discretize_context(self, context: Floats, time: Floats | None) -> ContextCombinations:
        if len(self.days):
            context = self._append_day(context, time)
        return super().discretize_context(context, time)

    def _append_day(self, context: Floats, time: Floats | None) -> Floats:
        """Return `context` with a column of indices into the training days: NaN for other days."""
        days = np.full(len(context), np.nan) if time is None else time // SECONDS_PER_DAY
        indices = np.searchsorted(self.days, days).clip(max=len(self.days) - 1)
        day_column = np.where(self.days[indices] == days, indices, np.nan).astype(np.float32)
        return np.column_stack([context, day_column])

    # Cold-start users and items

    def can_score(self, queries: Queries) -> Mask:
        is_known = self._is_known_user(queries)
        if self.learned_to_rank and queries.context is not None:
            has_context = ~np.isnan(queries.context).all(axis=1)
            return is_known | has_context
        return is_known

    def can_encode(self, queries: Queries) -> bool:
        return not self.learned_to_rank or is_all_true(self._is_known_user(queries))

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        """Return the normalized ratings, except for unknown users of a model trained for ranking.

        Their score is log(popularity * lift), where the lift is the factor by which the context
        raises the mean user's rating. That rating alone ranks worse than popularity does.
        """
        scores = super().score_items(queries, items)
        if not self.learned_to_rank:
            return scores
        is_unknown = ~self._is_known_user(queries)
        if is_unknown.any():
            context_free_queries = replace(queries.take(is_unknown), context=None)
            context_free_scores = super().score_items(context_free_queries, items)
            ratings = (
                self.rating_scale * np.array([scores[is_unknown], context_free_scores])
                + self.rating_offset
            )
            with_context, without_context = ratings.clip(0, 1) + PROBABILITY_SMOOTHING
            popularity = select_rows(self.catalog.item_counts, items) + 0.5
            scores[is_unknown] = np.log(popularity * with_context / without_context)
        return scores

    def get_user_embeddings(self) -> Floats:
        return self._imputed_user_embeddings

    def get_item_embeddings(self) -> Floats:
        return self._imputed_item_embeddings

    def _is_known_user(self, queries: Queries) -> Mask:
        """Mark the `queries` whose user has ratings or side features."""
        has_ratings = super().can_score(queries)
        if is_all_true(has_ratings):
            return has_ratings
        return has_ratings | self._has_side_features[queries.all_user_indices]

    @property
    def _cold_start_inputs(self) -> set[str]:
        """The `inputs` that a user or item without ratings can have."""
        return set(self.params.inputs) - {"rated"}

    @cached_property
    def _has_side_features(self) -> Mask:
        """A flag for each of `catalog.all_users`, and a last False for an unknown user."""
        has_features = np.zeros(len(self.catalog.all_users) + 1, bool)
        for group in build_user_groups(self.catalog, self._cold_start_inputs):
            has_features[:-1] |= np.diff(group.indptr) > 0
        return has_features

    @cached_property
    def _imputed_user_embeddings(self) -> Floats:
        groups = build_user_groups(self.catalog, self._cold_start_inputs)
        return impute_cold_embeddings(self.user_embeddings, groups, self.catalog.user_counts > 0)

    @cached_property
    def _imputed_item_embeddings(self) -> Floats:
        groups = build_item_groups(self.catalog, self._cold_start_inputs)
        return impute_cold_embeddings(self.item_embeddings, groups, self.catalog.item_counts > 0)


class BiasedMF(FactorizationMachine):
    """Matrix factorization with biases (Koren et al. 2009), the baseline without context.

        r_ui ~ mu + b_u + b_i + U_u . V_i

    Each SGD step takes one rating and minimizes

        1/2 error^2 + lambda/2 (|U_u|^2 + |V_i|^2) + lambda_b/2 (b_u^2 + b_i^2).
    """

    key = "biased_mf"
    uses_context = False

    class Params(BiasedParams):
        biases: bool = params.param(True, "With `false`, the prediction is `U_u . V_i` alone.")

    def learn_ratings(self, data: Dataset, rng: np.random.Generator) -> None:
        self.learn_by_sgd(data, rng, max_bin_count=None, has_biases=self.params.biases)


class FM(SideFeatureFM):
    """A second-order factorization machine (Rendle 2010), trained by SGD.

    The features j of a rating are its user, its item and the value of each context feature. A
    missing value is a category of its own.

        r ~ mu + sum_j b_j + sum_{j < l} V_j . V_l

    Each SGD step takes one rating and minimizes

        1/2 error^2 + sum_j (lambda/2 |V_j|^2 + lambda_b/2 b_j^2).

    The b and V of a user or item are the sum of an individual term and the terms of its side
    features (`inputs`). `shrinkage` penalizes the individual term, so with 0 only cold-start users
    and items use attributes and tags.
    """

    key = "fm"

    class Params(BiasedParams):
        bins: int = define_bins(8)
        inputs: list[InputName] = define_inputs("attributes", "tags")

    def learn_ratings(self, data: Dataset, rng: np.random.Generator) -> None:
        self.learn_by_sgd(data, rng, max_bin_count=self.params.bins, has_biases=True)
