"""BPR-T's linear map from tags to factors: a ridge regression that is refitted during training."""

import numpy as np
from scipy import sparse

from tagrec_cli.kernels import matrices
from tagrec_cli.support.arrays import Floats, Sparse, replace_values

TOLERANCE = 1e-4  # the residual norm at which to stop, relative to the right-hand side


class TagDesign:
    """The design matrices of the regression, with their transposes.

    `tag_weights` is [A, B], of shapes (user_count, tag_count) and (item_count, tag_count).
    """

    def __init__(self, tag_weights: list[Sparse]) -> None:
        self.tag_weights = tag_weights
        self._transposed = [sparse.csr_array(matrix.T) for matrix in tag_weights]
        squared_norms = [
            replace_values(matrix, matrix.data**2).sum(axis=1) for matrix in self._transposed
        ]
        self.gram_diagonal = np.sum(squared_norms, axis=0)  # of A'A + B'B

    def multiply_transposed(
        self, users: Floats, items: Floats, base: Floats | None = None
    ) -> Floats:
        """Return `base + A' users + B' items`, for padded matrices."""
        result = matrices.multiply_padded(self._transposed[0], users, base)
        return matrices.multiply_padded(self._transposed[1], items, result, out=result)


class TagMapping:
    """A solver of (A'A + B'B + ridge I) W = A'U + B'V, by preconditioned conjugate gradients.

    The tag-by-tag matrix is never formed, so time and memory are proportional to the tag
    assignments, for any vocabulary size.
    """

    def __init__(self, design: TagDesign, initial_weights: Floats, ridge: float) -> None:
        self.weights = matrices.pad_matrix(initial_weights)
        self._design = design
        self._ridge = np.float32(ridge)
        diagonal = np.maximum(design.gram_diagonal[:, None] + ridge, 1e-12)
        self._preconditioner = (1 / diagonal).astype(np.float32)
        self._scratch = [
            matrices.create_zero_matrix(matrix.shape[0], initial_weights.shape[1])
            for matrix in design.tag_weights
        ]

    def solve_weights(self, users: Floats, items: Floats, max_steps: int) -> Floats:
        """Return W for the padded embeddings U = `users` and V = `items`.

        The steps start from `self.weights`, which is not modified.
        """
        right_side = self._design.multiply_transposed(users, items)
        weights = self.weights.copy()
        residual = right_side - self._multiply_system(self.weights)
        direction = self._preconditioner * residual
        squared_norm = _compute_inner_product(residual, direction)
        reference_norm = _compute_inner_product(right_side, self._preconditioner * right_side)
        min_squared_norm = TOLERANCE**2 * reference_norm + 1e-30
        for _ in range(max_steps):
            if not squared_norm > min_squared_norm:
                break
            product = self._multiply_system(direction)
            step_size = squared_norm / max(_compute_inner_product(direction, product), 1e-30)
            weights += step_size * direction
            residual -= step_size * product
            preconditioned = self._preconditioner * residual
            previous_norm = squared_norm
            squared_norm = _compute_inner_product(residual, preconditioned)
            direction = preconditioned + squared_norm / previous_norm * direction
        return weights

    def _multiply_system(self, weights: Floats) -> Floats:
        """Return (A'A + B'B + ridge I) `weights`."""
        users, items = (
            matrices.multiply_padded(matrix, weights, out=out)
            for matrix, out in zip(self._design.tag_weights, self._scratch, strict=True)
        )
        return self._design.multiply_transposed(users, items, self._ridge * weights)


def _compute_inner_product(a: Floats, b: Floats) -> float:
    return float(np.vdot(a, b))
