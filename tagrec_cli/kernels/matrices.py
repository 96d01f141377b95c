"""Padded embedding matrices, as the kernels require them, and multithreaded operations on them.

A padded matrix is float32 and starts on a cache line. Its width is a multiple of `PADDING`, and
the extra columns are zero.
"""

import threading
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np

from tagrec_cli.kernels import dense_products, ranks, sparse, sparse_products
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Sparse

PADDING = 8  # floats in the widest SIMD vector
CACHE_LINE_BYTES = 64
WORK_PER_TASK = 4_000_000  # multiply-adds that justify a task for another thread
MAX_PACKED_ELEMENTS = 8_000_000  # a larger matrix does not stay in the cache, even as bfloat16
MAX_PACKED_VECTORS = 4  # with more, arithmetic is the limit of a product, and BLAS is faster

_scratch = threading.local()


def get_scratch_buffer(size: int) -> Floats:
    """Return this thread's accumulator of `size` zeros, which each kernel resets after use."""
    if len(getattr(_scratch, "sums", ())) < size:
        _scratch.sums = np.zeros(size, np.float32)
    return _scratch.sums[:size]


def create_zero_matrix(row_count: int, column_count: int) -> Floats:
    """Return a padded matrix of zeros, whose width is `column_count` rounded up."""
    width = -(-column_count // PADDING) * PADDING
    memory = np.zeros(row_count * width + CACHE_LINE_BYTES // 4, np.float32)
    start = -memory.ctypes.data % CACHE_LINE_BYTES // 4
    return memory[start : start + row_count * width].reshape(row_count, width)


def pad_matrix(values: Floats) -> Floats:
    """Return a padded copy of `values`."""
    matrix = create_zero_matrix(*values.shape)
    matrix[:, : values.shape[1]] = values
    return matrix


def create_normal_matrix(
    row_count: int, column_count: int, deviation: float, rng: np.random.Generator
) -> Floats:
    """Return a padded matrix of normal values with mean 0 and standard deviation `deviation`."""
    matrix = create_zero_matrix(row_count, column_count)
    for chunk in threads.make_slices(row_count, 16_384):
        normals = rng.standard_normal((chunk.stop - chunk.start, column_count), np.float32)
        matrix[chunk, :column_count] = normals * deviation
    return matrix


def make_balanced_slices(indptr: Ints, slice_cost: int, row_cost: int = 1) -> list[slice]:
    """Split the rows of a CSR matrix into slices that each cost about `slice_cost`.

    A row costs its number of nonzeros plus `row_cost`.
    """
    row_count = len(indptr) - 1
    if indptr.item(-1) - indptr.item(0) + row_count * row_cost <= slice_cost:
        return [slice(0, row_count)]
    cumulative_cost = indptr - indptr[0] + np.arange(row_count + 1) * row_cost
    starts = np.searchsorted(cumulative_cost, np.arange(0, cumulative_cost[-1], slice_cost))
    boundaries = np.unique([*starts, row_count]).tolist()
    return list(starmap(slice, pairwise(boundaries)))


def multiply_padded(
    matrix: Sparse, embeddings: Floats, base: Floats | None = None, out: Floats | None = None
) -> Floats:
    """Return `base + matrix @ embeddings`, written to `out` if that is provided.

    The dense matrices are padded, and `out` may be `base`.
    """
    result = create_zero_matrix(matrix.shape[0], embeddings.shape[1]) if out is None else out
    if not matrix.nnz:
        result[:] = 0 if base is None else base
        return result

    def multiply_chunk(chunk: slice) -> None:
        indptr = matrix.indptr[chunk.start : chunk.stop + 1]
        chunk_base = None if base is None else base[chunk]
        sparse.multiply_padded(
            indptr, matrix.indices, matrix.data, embeddings, chunk_base, result[chunk]
        )

    chunks = make_balanced_slices(matrix.indptr, 4 * WORK_PER_TASK // embeddings.shape[1])
    threads.run_parallel(multiply_chunk, chunks)
    return result


def multiply_to_dense(left: Sparse, right: Sparse | Floats) -> Floats:
    """Return `left @ right` as a new float32 array. A dense `right` needs no padding."""
    product = np.zeros((left.shape[0], right.shape[1]), np.float32)
    if isinstance(right, np.ndarray):
        sparse_products.add_dense_product(left, np.ascontiguousarray(right, np.float32), product)
    else:
        sparse_products.add_sparse_product(left, right, product)
    return product


class RowMatrix:
    """A matrix whose rows are multiplied by many batches of vectors.

    The time for a few vectors is that of reading the matrix. If its values are rounded to bfloat16,
    a packed copy halves that.
    """

    def __init__(self, matrix: Floats) -> None:
        self.matrix = matrix

    def multiply_vectors(self, vectors: Floats) -> Floats:
        """Return `vectors @ matrix.T`."""
        if len(vectors) > MAX_PACKED_VECTORS or self._packed is None:
            return vectors @ self.matrix.T
        return self._packed.multiply_vectors(np.ascontiguousarray(vectors, np.float32))

    @cached_property
    def _packed(self) -> dense_products.Bfloat16Matrix | None:
        matrix = self.matrix
        if matrix.dtype != np.float32 or not 0 < matrix.size <= MAX_PACKED_ELEMENTS:
            return None
        has_low_bits = np.bitwise_or.reduce(matrix.view(np.uint32), axis=None) & 0xFFFF
        return None if has_low_bits else dense_products.Bfloat16Matrix(matrix)


def compute_gram(matrix: Floats, weights: Floats | None = None) -> Floats:
    """Return `matrix.T @ diag(weights) @ matrix`. The `weights` default to 1."""

    def compute_chunk_gram(chunk: slice) -> Floats:
        rows = matrix[chunk]
        if weights is not None:
            rows = rows * np.sqrt(weights[chunk, None])
        return rows.T @ rows

    grams = threads.run_parallel(compute_chunk_gram, threads.make_slices(len(matrix), 8192))
    return np.sum(grams, axis=0)


def compute_column_moments(matrix: Floats, offsets: Floats | None = None) -> Floats:
    """Return the column sums of `matrix - offsets` and of its squares, with shape (2, width)."""
    moments = np.zeros((2, matrix.shape[1]))
    for chunk in threads.make_slices(len(matrix), 2048):  # a chunk stays in the cache
        rows = matrix[chunk] if offsets is None else matrix[chunk] - offsets[chunk]
        moments += np.ones(len(rows)) @ np.array([rows, np.square(rows)], float)
    return moments


def transform_in_place(matrix: Floats, transform: Floats) -> None:
    """Overwrite `matrix` with `matrix @ transform`, in blocks that stay in the cache."""

    def transform_chunk(chunk: slice) -> None:
        rows = matrix[chunk]
        for block in threads.make_slices(chunk.stop - chunk.start, 512):
            rows[block] = rows[block] @ transform

    threads.run_parallel(transform_chunk, threads.make_slices(len(matrix), 8192))


def find_top_columns(scores: Floats, count: int, tie_order: Ints | None = None) -> Ints:
    """Return the `count` highest-scoring columns of each row, in rank order.

    Columns with a score of -inf are returned as -1. Ties go to the lower `tie_order`, which
    defaults to the column index.
    """
    top_columns = np.empty((len(scores), min(count, scores.shape[1])), np.int32)
    if tie_order is None:
        tie_order = np.arange(scores.shape[1], dtype=np.int32)
    ranks.select_top_columns(scores, tie_order, top_columns)
    return top_columns
