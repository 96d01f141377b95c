"""The base class of the rating models that learn biases and factors.

An embedding here is a row with a bias in column 0 and factors in the other columns. A level is a
category or a bin of a context feature, and a combination has one level of each feature.
"""

from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np

from tagrec_cli.data.context import warn_about_unseen_category
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.discretization import (
    MISSING_LEVEL,
    ContextCombinations,
    Discretizer,
    find_context_combinations,
    get_training_combinations,
)
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import params
from tagrec_cli.models.dot_product import DotProductModel
from tagrec_cli.models.rating.base import RatingModel
from tagrec_cli.models.rating.negative_sampling import add_sampled_negatives
from tagrec_cli.models.state import Stored
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Mask, is_all_true

CHUNK_FLOAT_COUNT = 1 << 17  # the embeddings of one chunk of predictions fit in the CPU cache
CHUNKS_PER_BATCH = 32  # a batch is the task of one thread

# The limit on the mean of uncentered ratings, in standard deviations from 0. A product of factors
# that must reach a larger mean is unstable or imprecise.
MAX_UNCENTERED_MEAN = 4

# The limit on a normalized rating's distance from the mean. Ratings with a long tail are scaled
# down to meet it, because SGD would diverge on them.
MAX_NORMALIZED_DEVIATION = 8


def define_bins(default: int) -> Any:
    """Declare the hyperparameter `bins`."""
    description = "The maximum number of bins of a numeric context feature."
    return params.param(default, description, ge=2, le=10_000)


def define_negatives() -> Any:
    """Declare the hyperparameter `negatives`."""
    description = (
        "For [ranking](context.md#ranking-with-rating-models): the number of sampled negatives per "
        "positive interaction."
    )
    return params.param(8, description, ge=1, le=1000)


class FactorizedRatingModel(DotProductModel, RatingModel):
    """A rating model with embeddings of users, items and contexts.

    It is trained on normalized ratings, so that its hyperparameters suit any rating scale.
    """

    can_learn_ranking: ClassVar[bool] = True

    # The last row of each is the mean of the trained rows, and represents an unknown user or item.
    user_embeddings: Annotated[Floats, Stored("fitted users + 1", "columns")]
    item_embeddings: Annotated[Floats, Stored("fitted items + 1", "columns")]
    discretizers: Annotated[list[Discretizer], Stored()]
    rating_offset: Annotated[float, Stored()]  # normalization subtracts this from a rating
    rating_scale: Annotated[float, Stored()]  # and then divides by this
    min_rating: Annotated[float, Stored()]
    max_rating: Annotated[float, Stored()]

    # What a subclass implements

    def learn_ratings(self, data: Dataset, rng: np.random.Generator) -> None:
        """Set the model's attributes from `data`, whose values are ratings."""
        raise NotImplementedError

    def embed_combinations(self, combinations: Ints) -> Floats:
        """Return an embedding for each row of `combinations`, which has a level of each feature."""
        raise NotImplementedError

    def combine_embeddings(self, user_embeddings: Floats, context_embeddings: Floats) -> Floats:
        """Return the query embedding for each row of `user_embeddings` and `context_embeddings`.

        Column 0 is the sum of the terms without the item. The others multiply the item's factors.
        """
        raise NotImplementedError

    # What a subclass may override

    def discretize_training_context(
        self, data: Dataset, max_bin_count: int | None
    ) -> ContextCombinations:
        """Fit discretizers to `data` and apply them. With `max_bin_count` None, ignore context."""
        return get_training_combinations(data, max_bin_count)

    def discretize_context(self, context: Floats, time: Floats | None) -> ContextCombinations:
        """Return the distinct combinations of levels among the rows of `context`."""
        return find_context_combinations(context, self.discretizers)

    def get_user_embeddings(self) -> Floats:
        """Return the user embeddings for prediction. A subclass may impute cold-start users."""
        return self.user_embeddings

    def get_item_embeddings(self) -> Floats:
        """Return the item embeddings for prediction. A subclass may impute cold-start items."""
        return self.item_embeddings

    # Training

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        if data.task == "ranking":
            data = add_sampled_negatives(data, self.params.negatives, rng)
        self.learn_ratings(data, rng)

    def fit_preprocessing(
        self, data: Dataset, max_bin_count: int | None, has_biases: bool = True
    ) -> tuple[Floats, ContextCombinations]:
        """Fit normalization and discretizers, and return the transformed ratings and contexts.

        With `has_biases` the ratings are centered. Otherwise their mean is kept within a limit.
        """
        contexts = self.discretize_training_context(data, max_bin_count)
        self.discretizers = contexts.discretizers

        ratings = data.rows.value
        self.min_rating = float(ratings.min())
        self.max_rating = float(ratings.max())
        mean = float(ratings.mean(dtype=float))
        deviation = float(ratings.std(dtype=float))
        min_scale = max(self.max_rating - mean, mean - self.min_rating) / MAX_NORMALIZED_DEVIATION
        # With a long tail, the L2 penalty would remove most of an uncentered mean.
        has_long_tail = min_scale > deviation
        mean_limit = 0 if has_biases or has_long_tail else MAX_UNCENTERED_MEAN * deviation
        retained_mean = min(max(mean, -mean_limit), mean_limit)
        self.rating_offset = mean - retained_mean
        self.rating_scale = max(deviation, min_scale) or 1.0
        normalized_ratings = ((ratings - self.rating_offset) / self.rating_scale).astype(np.float32)
        return normalized_ratings, contexts

    def find_warm_indices(self) -> tuple[Ints, Ints]:
        """Return the users that have a training rating, and the items that have one."""
        return np.flatnonzero(self.catalog.user_counts), np.flatnonzero(self.catalog.item_counts)

    def set_embeddings(self, user_embeddings: Floats, item_embeddings: Floats) -> None:
        """Store the embeddings of the warm users and items, and give all others their mean."""
        warm_users, warm_items = self.find_warm_indices()
        self.user_embeddings = fill_with_mean(
            user_embeddings, warm_users, len(self.catalog.users) + 1
        )
        self.item_embeddings = fill_with_mean(
            item_embeddings, warm_items, len(self.catalog.items) + 1
        )

    # Prediction

    def predict(self, users: Ints, items: Ints, context: Floats) -> Floats:
        # Not `self.predict_ratings`, which calls this method in a plug-in that overrides it.
        return FactorizedRatingModel.predict_ratings(self, users, items, context)

    def predict_ratings(
        self, users: Ints, items: Ints, context: Floats, time: Floats | None = None
    ) -> Floats:
        """Predict in parallel batches, sorted by context so that each has few contexts."""
        contexts = self.discretize_context(context, time)
        user_embeddings = self.get_user_embeddings()
        item_embeddings = self.get_item_embeddings()
        order = np.argsort(contexts.row_combinations, kind="stable")
        chunk_size = max(CHUNK_FLOAT_COUNT // self.user_embeddings.shape[1], 16)
        scores = np.empty(len(users), np.float32)

        def predict_batch(batch: slice) -> None:
            """Write the normalized ratings of the rows `order[batch]` to `scores`."""
            batch_rows = order[batch]
            first, last = contexts.row_combinations[batch_rows[[0, -1]]]
            context_embeddings = self.embed_combinations(contexts.levels[first : last + 1])
            for chunk in threads.make_slices(len(batch_rows), chunk_size):
                rows = batch_rows[chunk]
                query_rows = self.combine_embeddings(
                    _take_embeddings(user_embeddings, users[rows]),
                    context_embeddings[contexts.row_combinations[rows] - first],
                )
                item_rows = _take_embeddings(item_embeddings, items[rows])
                biases = query_rows[:, 0] + item_rows[:, 0]
                scores[rows] = biases + np.vecdot(query_rows[:, 1:], item_rows[:, 1:])

        batches = threads.make_slices(len(users), CHUNKS_PER_BATCH * chunk_size)
        threads.run_parallel(predict_batch, batches)
        if not np.isfinite(scores).all():  # clipping would hide an infinity
            raise self.create_divergence_error()
        return self.convert_to_ratings(scores)

    def convert_to_ratings(self, scores: Floats) -> Floats:
        """Undo the normalization of `scores`, and clip them to the training range."""
        ratings = scores.astype(float) * self.rating_scale + self.rating_offset
        return np.minimum(np.maximum(ratings, self.min_rating), self.max_rating)

    def get_recommended_ratings(
        self,
        queries: Queries,
        is_scorable: Mask,
        query_indices: Ints,
        items: Ints,
        scores: Floats,
    ) -> Floats:
        """Convert `scores` if they are normalized ratings, and otherwise predict the ratings.

        Scores are not clipped, since the items above the rating range would then tie.
        """
        if self.has_dot_product_scores and is_all_true(is_scorable) and self.can_encode(queries):
            return self.convert_to_ratings(scores)
        return super().get_recommended_ratings(queries, is_scorable, query_indices, items, scores)

    def get_item_vectors(self) -> Floats:
        embeddings = self.get_item_embeddings()
        item_count = len(self.catalog.items)
        if item_count == len(embeddings) - 1:
            return embeddings[:-1]
        return _take_embeddings(embeddings, np.arange(item_count))

    def encode_queries(self, queries: Queries) -> tuple[Floats, Floats]:
        """Return the query embeddings with a 1 for the item's bias, and their biases as offsets."""
        if queries.context is None and queries.time is None:
            context_embeddings = self._missing_context_embedding
        else:
            context_embeddings = self._embed_context(queries.full_context(), queries.time)
        user_embeddings = _take_embeddings(self.get_user_embeddings(), queries.all_user_indices)
        vectors = self.combine_embeddings(user_embeddings, context_embeddings)
        offsets = vectors[:, :1].copy()
        vectors[:, 0] = 1
        return vectors, offsets

    def warn_about_context(self, context: Floats) -> None:
        """Warn about each category in `context` that no training rating had."""
        # There may be an extra discretizer for the day, or none if the model ignores context.
        columns = zip(self.catalog.features, self.discretizers, context, strict=False)
        for feature, discretizer, value in columns:
            if not feature.categories or np.isnan(value):
                continue
            if discretizer.discretize(np.array([value]))[0] == MISSING_LEVEL:
                warn_about_unseen_category(feature, feature.categories[int(value)])

    def _embed_context(self, context: Floats, time: Floats | None) -> Floats:
        """Return an embedding for each row of `context`."""
        contexts = self.discretize_context(context, time)
        return self.embed_combinations(contexts.levels)[contexts.row_combinations]

    @cached_property
    def _missing_context_embedding(self) -> Floats:
        missing_context = np.full((1, len(self.catalog.features)), np.nan, np.float32)
        return self._embed_context(missing_context, None)


def _take_embeddings(embeddings: Floats, indices: Ints) -> Floats:
    """Return the rows at `indices`, and the last row for an index that is -1 or out of range."""
    return embeddings.take(np.minimum(indices, len(embeddings) - 1), axis=0)


def fill_with_mean(
    rows: Floats, indices: Ints, row_count: int, weights: Ints | Floats | None = None
) -> Floats:
    """Return a matrix of `row_count` rows, with `rows` at `indices` and their mean elsewhere."""
    matrix = np.empty((row_count, rows.shape[1]), np.float32)
    if weights is None:
        matrix[:] = rows.mean(axis=0, dtype=float)
    else:
        matrix[:] = weights @ rows / weights.sum()
    matrix[indices] = rows
    return matrix
