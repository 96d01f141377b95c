"""Linear regression from the side information of users or items to their biases and factors."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from tagrec_cli.kernels import gibbs, matrices
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Sparse

NONZEROS_PER_CHUNK = 1 << 20  # in one kernel call; interrupts are handled between calls
RIDGE_SWEEPS = 30  # to solve a ridge regression


class SideRegression:
    """The regression targets ~ X W, fitted by coordinate descent or by Gibbs sampling.

    X is the `feature_groups` stacked horizontally, with a row for each user or item. This is the
    block structure of Rendle (2013): the cost of a sweep is proportional to the nonzeros of X, and
    independent of the number of ratings. All dense matrices are padded from `column_count`.
    """

    def __init__(self, feature_groups: Sequence[Sparse], column_count: int) -> None:
        self._features = sparse.csr_array(sparse.hstack(feature_groups).T)  # X transposed
        feature_count, entity_count = self._features.shape
        self.group_sizes = np.array([group.shape[1] for group in feature_groups])
        group_indices = np.arange(len(feature_groups), dtype=np.int32)
        self._feature_to_group = np.repeat(group_indices, self.group_sizes)
        self.weights = matrices.create_zero_matrix(feature_count, column_count)
        self.predictions = matrices.create_zero_matrix(entity_count, column_count)  # X W
        self._residuals = matrices.create_zero_matrix(entity_count, column_count)

    def sweep(self, targets: Floats, ridges: Floats | float, noise: Floats | None = None) -> None:
        """Update the weights of each feature in turn, and then the predictions.

        `ridges` is broadcast to shape (group_count, width). Without `noise`, each update is a
        least-squares step. With it, each is a draw from the conditional posterior: `noise` then
        holds a normal value for each weight, with the variance of the residuals.
        """
        features = self._features
        residuals = np.subtract(targets, self.predictions, out=self._residuals)
        ridges = np.full((len(self.group_sizes), self.weights.shape[1]), ridges, np.float32)
        for chunk in matrices.make_balanced_slices(features.indptr, NONZEROS_PER_CHUNK):
            threads.check_interrupt()
            gibbs.draw_weights(
                features.indptr[chunk.start : chunk.stop + 1],
                features.indices,
                features.data,
                self._feature_to_group[chunk],
                ridges,
                None if noise is None else noise[chunk],
                self.weights[chunk],
                residuals,
            )
        np.subtract(targets, residuals, out=self.predictions)

    def sum_squared_weights(self) -> Floats:
        """Return the sums of the squared weights, with shape (group_count, width)."""
        groups = np.split(self.weights, np.cumsum(self.group_sizes)[:-1])
        return np.array([matrices.compute_column_moments(group)[1] for group in groups])


def fit_ridge_weights(features: Sparse, targets: Floats, ridge: float) -> Floats:
    """Return the W that minimizes |targets - features @ W|^2 + ridge |W|^2."""
    regression = SideRegression([features], targets.shape[1])
    padded_targets = matrices.pad_matrix(targets)
    for _ in range(RIDGE_SWEEPS):
        regression.sweep(padded_targets, ridge)
    return regression.weights[:, : targets.shape[1]]
