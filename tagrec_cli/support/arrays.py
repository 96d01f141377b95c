"""Array type aliases, and small operations on dense and CSR arrays.

Many functions have a fast path for a single row, because SciPy's overhead would dominate the
latency of a single request.
"""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

type Ints = NDArray[np.integer[Any]]
type Floats = NDArray[np.floating[Any]]
type Mask = NDArray[np.bool_]
type Strings = NDArray[np.object_]
type Sparse = sparse.csr_array
"""A CSR array with float32 values and sorted int32 indices, as the kernels expect."""


def build_csr_from_coo(rows: Ints, columns: Ints, values: Floats, shape: tuple[int, int]) -> Sparse:
    """Build a CSR array from coordinates. The values of duplicate coordinates are summed."""
    coordinates = (rows.astype(np.int32, copy=False), columns.astype(np.int32, copy=False))
    return sparse.csr_array((values.astype(np.float32, copy=False), coordinates), shape=shape)


def build_csr(indptr: Ints, columns: Ints, values: Floats, column_count: int) -> Sparse:
    """Build a CSR array from its row offsets `indptr`, column indices and values."""
    if len(indptr) == 2:
        return build_csr_row(columns, values, column_count)
    return sparse.csr_array((values, columns, indptr), (len(indptr) - 1, column_count))


def create_empty_csr(row_count: int, column_count: int) -> Sparse:
    return sparse.csr_array((row_count, column_count), dtype=np.float32)


def replace_values(matrix: Sparse, values: NDArray[Any]) -> Sparse:
    """Return a CSR array with `values` as its nonzeros, which shares the indices of `matrix`."""
    result = _copy_shallow(matrix)
    result.data = values
    return result


def _copy_shallow(matrix: Sparse) -> Sparse:
    """Copy `matrix` without SciPy's constructor, whose checks would dominate a single request."""
    result = object.__new__(type(matrix))
    result.__dict__ = matrix.__dict__.copy()
    return result


def is_all_true(mask: Mask) -> bool:
    """Return `mask.all()`, five times faster on a short mask."""
    return 0 not in mask.tobytes()


def is_any_true(mask: Mask) -> bool:
    """Return `mask.any()`, faster on a short mask."""
    return 1 in mask.tobytes()


def compute_index_mask(indices: Ints, length: int) -> Mask:
    """Return a mask of `length` that is true at `indices`."""
    mask = np.zeros(length, bool)
    mask[indices] = True
    return mask


def concatenate_ranges(starts: Ints, stops: Ints) -> Ints:
    """Concatenate `range(start, stop)` for each pair from `starts` and `stops`."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + (stops - lengths.cumsum()).repeat(lengths)


def create_filled_array(length: int, value: float) -> Floats:
    """Return `np.full(length, value, np.float32)`, in a third of its time."""
    values = np.empty(length, np.float32)
    values.fill(value)
    return values


def binarize_matrix(matrix: Sparse) -> Sparse:
    """Return `matrix` with every stored value replaced by 1."""
    return replace_values(matrix, create_filled_array(len(matrix.data), 1))


def select_rows[Matrix: (Floats, Sparse)](matrix: Matrix, rows: Ints | None) -> Matrix:
    """Return `matrix[rows]`, or `matrix` itself if `rows` is None."""
    return matrix if rows is None else matrix[rows]


def pad_rows(array: Floats, row_count: int) -> Floats:
    """Return a copy of `array` with rows of zeros appended up to `row_count`."""
    return np.pad(array, [(0, row_count - len(array))] + [(0, 0)] * (array.ndim - 1))


def pad_columns(matrix: Sparse, column_count: int) -> Sparse:
    """Return `matrix` with empty columns appended up to `column_count`. The arrays are shared."""
    if matrix.shape[1] == column_count:
        return matrix
    shape = (matrix.shape[0], column_count)
    return sparse.csr_array((matrix.data, matrix.indices, matrix.indptr), shape)


def scatter_rows(matrix: Sparse, target_rows: Ints, row_count: int) -> Sparse:
    """Return a CSR array of `row_count` rows that has row i of `matrix` at `target_rows[i]`.

    `target_rows` must be increasing. The other rows are empty, and the nonzeros are shared.
    """
    row_lengths = np.zeros(row_count + 1, np.int32)
    row_lengths[target_rows + 1] = get_row_lengths(matrix)
    indptr = row_lengths.cumsum(dtype=np.int32)
    return sparse.csr_array((matrix.data, matrix.indices, indptr), (row_count, matrix.shape[1]))


def get_row_lengths(matrix: Sparse) -> Ints:
    """Return the number of nonzeros in each row."""
    return matrix.indptr[1:] - matrix.indptr[:-1]


def sum_rows(matrix: Sparse, values: Floats) -> Floats:
    """Sum `values`, which has one element per nonzero of `matrix`, within each row."""
    if len(matrix.indptr) == 2:
        return np.add.reduce(values, keepdims=True)
    sums = np.zeros(matrix.shape[0], values.dtype)
    has_nonzeros = get_row_lengths(matrix) > 0
    sums[has_nonzeros] = np.add.reduceat(values, matrix.indptr[:-1][has_nonzeros])
    return sums


def broadcast_to_nonzeros(matrix: Sparse, row_values: NDArray[Any]) -> NDArray[Any]:
    """Expand `row_values`, which has one element per row, to broadcast against `matrix.data`."""
    return row_values if len(row_values) == 1 else row_values.repeat(get_row_lengths(matrix))


def get_row_indices(matrix: Sparse) -> Ints:
    """Return the row index of each nonzero."""
    if len(matrix.indptr) == 2:
        return np.zeros(len(matrix.indices), np.int32)
    return np.arange(matrix.shape[0], dtype=np.int32).repeat(get_row_lengths(matrix))


def get_row_nonzeros(matrix: Sparse, row: int) -> tuple[Ints, Floats]:
    """Return the column indices and the values of `row`, as views."""
    row_slice = slice(matrix.indptr.item(row), matrix.indptr.item(row + 1))
    return matrix.indices[row_slice], matrix.data[row_slice]


def build_csr_row(columns: ArrayLike, values: ArrayLike, column_count: int) -> Sparse:
    """Build a CSR array of shape (1, column_count) from sorted `columns` and their `values`."""
    row = _copy_shallow(get_empty_row(column_count))
    row.data = np.asarray(values, np.float32)
    row.indices = np.asarray(columns, np.int32)
    row.indptr = np.array((0, len(row.indices)), np.int32)
    return row


def build_fixed_width_csr(columns: Ints, values: Floats, column_count: int) -> Sparse:
    """Build a CSR array from `columns` and `values` of shape (row_count, entries_per_row).

    A row may have duplicate columns and explicit zeros.
    """
    indptr = np.arange(len(columns) + 1, dtype=np.int32) * columns.shape[1]
    columns = columns.astype(np.int32, copy=False)
    values = values.astype(np.float32, copy=False)
    return build_csr(indptr, columns.ravel(), values.ravel(), column_count)


@lru_cache(64)
def get_empty_row(column_count: int) -> Sparse:
    """Return an empty CSR row. It is shared between callers, and must not be modified."""
    return create_empty_csr(1, column_count)


def take_rows(matrix: Sparse, rows: Ints) -> Sparse:
    """Return `matrix[rows]`. A single row shares its arrays with `matrix`."""
    if len(rows) == 1:
        columns, values = get_row_nonzeros(matrix, rows.item())
        return build_csr_row(columns, values, matrix.shape[1])
    return matrix[rows]


def take_masked_rows(matrix: Sparse, rows: Ints, mask: Mask) -> Sparse:
    """Return `matrix[rows]`, with an empty row wherever `mask` is false."""
    if len(rows) == 1:
        return take_rows(matrix, rows) if mask[0] else get_empty_row(matrix.shape[1])
    return scatter_rows(matrix[rows[mask]], np.flatnonzero(mask), len(rows))


def mask_rows(matrix: Sparse, row_mask: Mask) -> Sparse:
    """Return `matrix` with the rows emptied where `row_mask` is false."""
    row_lengths = np.diff(matrix.indptr)
    if not row_lengths[~row_mask].any():
        return matrix
    is_kept = row_mask.repeat(row_lengths)
    indptr = np.append(0, np.cumsum(row_lengths * row_mask)).astype(np.int32)
    return sparse.csr_array((matrix.data[is_kept], matrix.indices[is_kept], indptr), matrix.shape)


def divide_rows(matrix: Sparse, divisors: Floats) -> Sparse:
    """Divide each row of `matrix` by its element of `divisors`."""
    quotients = matrix.data / broadcast_to_nonzeros(matrix, divisors)
    return replace_values(matrix, quotients.astype(np.float32, copy=False))


def normalize_rows(matrix: Sparse) -> Sparse:
    """Scale each row of `matrix` to unit L2 norm."""
    squared_norms = sum_rows(matrix, np.square(matrix.data, dtype=float))
    return divide_rows(matrix, np.sqrt(squared_norms).astype(np.float32))


def convert_dense_to_csr(matrix: Floats) -> Sparse:
    """Return `csr_array(matrix)`, with a fast path for a single row."""
    if len(matrix) > 1:
        return sparse.csr_array(matrix)
    (columns,) = (matrix[0] != 0).nonzero()
    return build_csr_row(columns, matrix[0].take(columns), matrix.shape[1])


def find_unique_rows(matrix: Ints) -> tuple[Ints, Ints]:
    """Return `np.unique(matrix, axis=0, return_inverse=True)` for non-negative integers.

    Each row is packed into one integer key, which takes linear time if the values are small.
    """
    keys = np.zeros(len(matrix), np.int64)
    key_limit = 1
    for column in matrix.T:
        radix = int(column.max(initial=0)) + 1
        if key_limit * radix >= 2**63:
            keys = _compute_dense_ranks(keys, key_limit).astype(np.int64)
            key_limit = len(matrix)
        keys *= radix
        keys += column
        key_limit *= radix
    inverse = _compute_dense_ranks(keys, key_limit)
    return np.ascontiguousarray(matrix[find_group_representatives(inverse)]), inverse


def find_group_representatives(groups: Ints) -> Ints:
    """Return the index of one member of each group. `groups` counts from 0 without gaps."""
    representatives = np.empty(groups.max(initial=-1) + 1, np.int32)
    representatives[groups] = np.arange(len(groups), dtype=np.int32)
    return representatives


def _compute_dense_ranks(keys: Ints, key_limit: int) -> Ints:
    """Return the rank of each key among the unique `keys`, which are all below `key_limit`."""
    if key_limit > 4 * len(keys):
        return np.unique(keys, return_inverse=True)[1].astype(np.int32)
    is_present = np.zeros(key_limit, bool)
    is_present[keys] = True
    return (is_present.cumsum(dtype=np.int32) - 1)[keys]
