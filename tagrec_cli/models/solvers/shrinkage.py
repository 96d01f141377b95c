"""Shrinkage of user and item embeddings toward their mean, for SGD.

Unlike weight decay at each step, this penalty does not grow with the number of ratings, so it
mostly regularizes the users and items that have few.
"""

from collections.abc import Sequence

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.kernels import matrices, rating_sgd
from tagrec_cli.models.solvers.side_regression import SideRegression
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Sparse
from tagrec_cli.support.cache import cache_per_object

MIN_VARIANCE_RATIO = 0.01
MAX_VARIANCE_RATIO = 1000
SIDE_RIDGE = 3  # the ridge penalty of the regression on side information
ROWS_PER_TASK = 1 << 15


@cache_per_object
def get_variance_ratios(data: Dataset) -> list[float]:
    """Return the cached variance ratios of the users and of the items in `data`.

    Each user-item pair counts once, because its repeated ratings are correlated anyway.
    """
    pairs = data.rows.filter_rows(data.rows.find_pair_starts())
    return [estimate_variance_ratio(entities, pairs.value) for entities in (pairs.user, pairs.item)]


def estimate_variance_ratio(entities: Ints, ratings: Floats) -> float:
    """Estimate the variance of `ratings` within entities, divided by the variance between them.

    `entities` holds the user or the item of each rating. The ratio is the optimal ridge penalty for
    their biases (empirical Bayes). The variance between entities is estimated as the covariance of
    two ratings of the same entity.
    """
    deviations = ratings - ratings.mean(dtype=float)
    counts = np.bincount(entities)
    sums = np.bincount(entities, deviations)
    squares = np.bincount(entities, deviations**2)
    cross_products = (sums**2 - squares)[counts > 0]
    counts = counts[counts > 0]
    between_variance = (cross_products / counts).sum() / max(int((counts - 1).sum()), 1)
    within_variance = max(squares.sum() / len(ratings) - between_variance, 0)
    if between_variance * MAX_VARIANCE_RATIO > within_variance:
        return max(float(within_variance / between_variance), MIN_VARIANCE_RATIO)
    return MAX_VARIANCE_RATIO


class Shrinkage:
    """The penalty `k/2 |row - m - X W|^2` on the rows of `embeddings` that have ratings.

    `strengths` is (k along the unit vector `axis`, k orthogonal to it), and m is the mean row. X is
    the side information in `feature_groups`, which may be empty, and W is its ridge regression.
    """

    def __init__(
        self,
        embeddings: Floats,
        rating_counts: Ints,
        axis: Floats,
        strengths: tuple[float, float],
        learning_rate: float,
        feature_groups: Sequence[Sparse],
    ) -> None:
        self._embeddings = embeddings
        self._rated_rows = np.flatnonzero(rating_counts).astype(np.int32)
        self._axis = matrices.pad_matrix(axis[None])[0]
        # The rates are fractions of the distance to the prior mean, so a step never overshoots it.
        self._parallel_rate, self._orthogonal_rate = -np.expm1(-learning_rate * np.array(strengths))
        self._mean = embeddings.sum(axis=0) / len(self._rated_rows)  # the other rows are 0
        self._regression: SideRegression | None = None
        if feature_groups:
            self._regression = SideRegression(feature_groups, embeddings.shape[1])
        # Rows with few ratings learn slowly, even the component that they share. They therefore
        # also move by this fraction of each change in X W.
        rated_counts = rating_counts[self._rated_rows, None]
        self._momentum = np.exp(-learning_rate * rated_counts).astype(np.float32)

    def step(self) -> None:
        """Take one descent step on the penalty, in place. SGD calls this once in each epoch."""
        rows = self._rated_rows
        if self._regression:
            previous = self._regression.predictions.copy()
            self._regression.sweep(self._embeddings[rows] - self._mean, SIDE_RIDGE)
            self._embeddings[rows] += self._momentum * (self._regression.predictions - previous)
        chunks = threads.make_slices(len(rows), ROWS_PER_TASK)
        sums = threads.run_parallel(self._shrink_chunk, chunks)
        self._mean = (np.sum(sums, axis=0) / len(rows)).astype(np.float32)

    def _shrink_chunk(self, chunk: slice) -> Floats:
        """Shrink a `chunk` of the rated rows, and return their sum minus X W before the step."""
        sums = np.zeros(len(self._mean))
        offsets = self._regression.predictions[chunk] if self._regression else None
        rating_sgd.shrink_rows(
            self._embeddings,
            self._rated_rows[chunk],
            self._mean,
            offsets,
            self._axis,
            self._parallel_rate,
            self._orthogonal_rate,
            sums,
        )
        return sums
