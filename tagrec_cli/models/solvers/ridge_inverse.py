"""The inverse of a regularized Gram matrix, computed in place, in parallel and interruptibly."""

import numpy as np
from scipy import sparse

from tagrec_cli.kernels import sparse_products
from tagrec_cli.support import progress, threads
from tagrec_cli.support.arrays import Floats, Sparse

BLOCK_SIZE = 256  # rows in one task
PIVOT_SIZE = 2 * BLOCK_SIZE  # rows that one sweep eliminates, in one pass over the matrix
MAX_LAPACK_SIZE = 64  # up to this size, LAPACK inverts about as fast as block products


def compute_ridge_inverse(rows: Sparse) -> Floats:
    """Return `(rows @ rows.T + I)^-1`, by symmetric Gauss-Jordan sweeps over the lower triangle.

    That takes as much arithmetic as LAPACK's Cholesky inverse, which would run as one
    uninterruptible call on one core.
    """
    size = rows.shape[0]
    transposed = sparse.csr_array(rows.T)
    matrix = np.zeros((size, size), np.float32)
    blocks = threads.make_slices(size, BLOCK_SIZE)

    def fill_block(block: slice) -> None:
        sparse_products.add_lower_triangle(rows, transposed, block.start, matrix[block])

    threads.run_parallel(fill_block, blocks)
    matrix[np.diag_indices(size)] += 1
    pivots = threads.make_slices(size, PIVOT_SIZE)
    with progress.create_bar("Inverting", len(pivots)) as bar:
        for pivot in pivots:
            _sweep_pivot(matrix, pivot, blocks)
            bar.update()
    for block in blocks:  # the sweeps leave the negated inverse in the lower triangle
        matrix[block, : block.stop] *= -1
        matrix[: block.start, block] = matrix[block, : block.start].T
        matrix[block, block] = _make_symmetric(matrix[block, block])
    return matrix


def compute_leverages(rows: Sparse, inverse: Floats) -> Floats:
    """Return the diagonal of `rows @ inverse @ rows.T`, for a symmetric `inverse`."""
    diagonal = np.empty(rows.shape[0], np.float32)

    def fill_chunk(chunk: slice) -> None:
        sparse_products.compute_quadratic_forms(rows, inverse, chunk.start, diagonal[chunk])

    threads.run_parallel(fill_chunk, threads.make_slices(len(diagonal), 4 * BLOCK_SIZE))
    return diagonal


def _sweep_pivot(matrix: Floats, pivot: slice, blocks: list[slice]) -> None:
    """Apply the sweep operator for the rows `pivot` to the lower triangle of `matrix`, in place."""
    before_pivot = slice(0, pivot.start)
    pivot_columns = np.vstack([matrix[pivot, before_pivot].T, matrix[pivot.start :, pivot]])
    pivot_block = _make_symmetric(pivot_columns[pivot]).astype(float)
    pivot_inverse = _make_symmetric(_invert_block(pivot_block).astype(np.float32))

    def eliminate_block(block: slice) -> None:
        """Update the rows `block` of the lower triangle."""
        if pivot.start <= block.start < pivot.stop:
            inverse_rows = pivot_inverse[block.start - pivot.start : block.stop - pivot.start]
            matrix[block, before_pivot] = inverse_rows @ pivot_columns[before_pivot].T
            matrix[block, pivot] = -inverse_rows
            return
        multipliers = pivot_columns[block] @ pivot_inverse
        for columns in (slice(0, min(pivot.start, block.stop)), slice(pivot.stop, block.stop)):
            matrix[block, columns] -= multipliers @ pivot_columns[columns].T
        if block.start > pivot.start:
            matrix[block, pivot] = multipliers

    threads.run_parallel(eliminate_block, blocks[::-1])  # the longest rows start first


def _invert_block(block: Floats) -> Floats:
    """Invert a positive definite `block` recursively, by the Schur complement of its first half."""
    if len(block) <= MAX_LAPACK_SIZE:
        return np.linalg.inv(block)
    half = len(block) // 2
    upper_inverse = _invert_block(block[:half, :half])
    multipliers = block[half:, :half] @ upper_inverse
    schur_inverse = _invert_block(block[half:, half:] - multipliers @ block[:half, half:])
    lower_left = -schur_inverse @ multipliers
    upper_left = upper_inverse - multipliers.T @ lower_left
    return np.block([[upper_left, lower_left.T], [lower_left, schur_inverse]])


def _make_symmetric(block: Floats) -> Floats:
    """Return the symmetric matrix that has the lower triangle of `block`."""
    return np.where(np.tri(len(block), dtype=bool), block, block.T)
