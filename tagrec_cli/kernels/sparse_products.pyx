"""Sparse matrix products, computed row by row (Gustavson 1978) at a cost that follows the nonzeros.

A sparse argument is a csr_array with float32 values and int32 indices. `sums` is the dense
accumulator, with an element for each column of the product. It must be zero on entry, and is zero
again on return.
"""

import numpy as np

from libc.math cimport sqrtf
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memset

from tagrec_cli.kernels.csr cimport (
    CsrView, add_scaled_row, clear_columns, create_view, multiply_row,
)
from tagrec_cli.kernels.simd cimport inline_void, prefetch

cdef enum:
    LOOKAHEAD = 2  # rows between a prefetch and its use


cdef inline Py_ssize_t count_row_work(CsrView left, Py_ssize_t row, CsrView right) noexcept nogil:
    """Return the number of multiply-adds in `left[row] @ right`."""
    cdef Py_ssize_t k
    cdef Py_ssize_t work = 0
    for k in range(left.indptr[row], left.indptr[row + 1]):
        work += right.indptr[left.indices[k] + 1] - right.indptr[left.indices[k]]
    return work


cdef inline_void prefetch_row_start(CsrView matrix, Py_ssize_t row) noexcept nogil:
    """Prefetch the first four cache lines of the indices and values of `matrix[row]`."""
    cdef Py_ssize_t line
    for line in range(4):
        prefetch(matrix.indices + matrix.indptr[row] + 16 * line)
        prefetch(matrix.data + matrix.indptr[row] + 16 * line)


cdef inline void add_row(CsrView left, Py_ssize_t row, CsrView right, float* sums) noexcept nogil:
    """Add `left[row] @ right` to `sums`."""
    cdef Py_ssize_t k
    for k in range(left.indptr[row], left.indptr[row + 1]):
        if k + LOOKAHEAD < left.indptr[row + 1]:
            prefetch_row_start(right, left.indices[k + LOOKAHEAD])
        if left.data[k]:  # a row of fixed width is padded with zeros
            add_scaled_row(right, left.indices[k], left.data[k], sums)


cdef inline void clear_row(
    CsrView left, Py_ssize_t row, CsrView right, float[::1] sums
) noexcept nogil:
    """Zero the elements of `sums` that `add_row` changes."""
    cdef Py_ssize_t k
    if 16 * count_row_work(left, row, right) > sums.shape[0]:
        memset(&sums[0], 0, sums.shape[0] * sizeof(float))
        return
    for k in range(left.indptr[row], left.indptr[row + 1]):
        clear_columns(right, left.indices[k], &sums[0])


def add_sparse_matrix(matrix, float[:, ::1] out):
    """Add `matrix` to `out`."""
    cdef CsrView a = create_view(matrix)
    cdef Py_ssize_t row
    with nogil:
        for row in range(out.shape[0]):
            add_scaled_row(a, row, 1, &out[row, 0])


def get_entries(matrix, const int[::1] rows, const int[::1] columns):
    """Return `matrix[rows, columns]`, with 0 for the row -1. The indices must be sorted."""
    cdef CsrView a = create_view(matrix)
    entry_array = np.zeros(rows.shape[0], np.float32)
    cdef float[::1] entries = entry_array
    cdef Py_ssize_t k, first, length, half
    with nogil:
        for k in range(rows.shape[0]):
            if rows[k] < 0:
                continue
            first = a.indptr[rows[k]]
            length = a.indptr[rows[k] + 1] - first
            while length > 1:
                half = length // 2
                first += half * (a.indices[first + half] <= columns[k])
                length -= half
            if length and a.indices[first] == columns[k]:
                entries[k] = a.data[first]
    return entry_array


def add_sparse_product(left, right, float[:, ::1] out):
    """Add `left @ right` to `out`."""
    cdef CsrView a = create_view(left)
    cdef CsrView b = create_view(right)
    cdef Py_ssize_t row
    with nogil:
        for row in range(out.shape[0]):
            add_row(a, row, b, &out[row, 0])


def add_dense_product(left, const float[:, ::1] right, float[:, ::1] out):
    """Add `left @ right` to `out`, for a dense `right` that needs no padding.

    Four rows of `right` are read at a time, which keeps more memory loads in flight.
    """
    cdef CsrView a = create_view(left)
    cdef Py_ssize_t row, k, j, d, end
    cdef Py_ssize_t width = out.shape[1]
    cdef const float* right_rows[4]
    cdef float weights[4]
    cdef float* sums
    with nogil:
        for row in range(out.shape[0] if width else 0):
            sums = &out[row, 0]
            end = a.indptr[row + 1]
            for k in range(a.indptr[row], end, 4):
                for j in range(4):
                    right_rows[j] = &right[a.indices[min(k + j, end - 1)], 0]
                    weights[j] = a.data[k + j] if k + j < end else 0
                for d in range(width):
                    sums[d] += (
                        weights[0] * right_rows[0][d] + weights[1] * right_rows[1][d]
                        + weights[2] * right_rows[2][d] + weights[3] * right_rows[3][d]
                    )


def add_lower_triangle(left, right, Py_ssize_t first_row, float[:, ::1] out):
    """Add to `out` the rows of `left @ right` from `first_row` on, up to and with the diagonal.

    `right` must be `left.T`, with sorted indices.
    """
    cdef CsrView a = create_view(left)
    cdef CsrView b = create_view(right)
    cdef Py_ssize_t row, k, entry, column
    cdef float weight
    cdef float* sums
    with nogil:
        for row in range(first_row, first_row + out.shape[0]):
            sums = &out[row - first_row, 0]
            for k in range(a.indptr[row], a.indptr[row + 1]):
                if k + LOOKAHEAD < a.indptr[row + 1]:
                    prefetch_row_start(b, a.indices[k + LOOKAHEAD])
                weight = a.data[k]
                for entry in range(b.indptr[a.indices[k]], b.indptr[a.indices[k] + 1]):
                    column = b.indices[entry]
                    sums[column] += weight * b.data[entry]
                    if column == row:
                        break


def compute_entries(
    left, right, const int[::1] indptr, const int[::1] columns, float[::1] sums, float[::1] out
):
    """Fill `out` with the entries of `left @ right` in the CSR structure (`indptr`, `columns`)."""
    cdef CsrView a = create_view(left)
    cdef CsrView b = create_view(right)
    cdef Py_ssize_t row, k
    with nogil:
        for row in range(indptr.shape[0] - 1):
            if indptr[row] == indptr[row + 1]:
                continue
            add_row(a, row, b, &sums[0])
            for k in range(indptr[row], indptr[row + 1]):
                out[k] = sums[columns[k]]
            clear_row(a, row, b, sums)


def add_row_products(
    left,
    right,
    const int[:, ::1] right_rows,
    Py_ssize_t first_row,
    float[::1] sums,
    float[:, ::1] out,
):
    """Add the dot product of `left[first_row + i]` and `right[right_rows[i, j]]` to `out[i, j]`.

    A row of `right_rows` ends at its first -1. `sums` has an element for each column of `left`.
    """
    cdef CsrView a = create_view(left)
    cdef CsrView b = create_view(right)
    cdef Py_ssize_t i, j, k
    with nogil:
        for i in range(out.shape[0]):
            for k in range(a.indptr[first_row + i], a.indptr[first_row + i + 1]):
                sums[a.indices[k]] = a.data[k]
            for j in range(out.shape[1]):
                if right_rows[i, j] < 0:
                    break
                out[i, j] += multiply_row(b, right_rows[i, j], &sums[0])
            for k in range(a.indptr[first_row + i], a.indptr[first_row + i + 1]):
                sums[a.indices[k]] = 0


def compute_cosines(
    left,
    right,
    const int[::1] left_rows,
    const int[::1] right_rows,
    float[::1] sums,
    float[::1] out,
):
    """Set `out[k]` to the cosine of `left[left_rows[k]] @ right` and `right[right_rows[k]]`.

    The rows of `right` must have unit norm. `left_rows` is sorted, so that each product is computed
    once.
    """
    cdef CsrView a = create_view(left)
    cdef CsrView b = create_view(right)
    cdef Py_ssize_t row, k
    cdef Py_ssize_t pair = 0
    cdef float squared_norm, scale
    with nogil:
        while pair < left_rows.shape[0]:
            row = left_rows[pair]
            squared_norm = 0
            add_row(a, row, b, &sums[0])
            for k in range(a.indptr[row], a.indptr[row + 1]):
                squared_norm += a.data[k] * multiply_row(b, a.indices[k], &sums[0])
            scale = 1 / sqrtf(squared_norm) if squared_norm > 0 else 0
            while pair < left_rows.shape[0] and left_rows[pair] == row:
                if pair + 2 * LOOKAHEAD < left_rows.shape[0]:
                    k = b.indptr[right_rows[pair + 2 * LOOKAHEAD]]
                    prefetch(b.indices + k)
                    prefetch(b.data + k)
                out[pair] = scale * multiply_row(b, right_rows[pair], &sums[0])
                pair += 1
            clear_row(a, row, b, sums)


def compute_quadratic_forms(
    rows, const float[:, ::1] symmetric, Py_ssize_t first_row, float[::1] out
):
    """Set `out[i]` to `x @ symmetric @ x`, where x is the sparse `rows[first_row + i]`."""
    cdef CsrView a = create_view(rows)
    cdef Py_ssize_t row, k, j
    cdef const float* dense_row
    cdef double form, off_diagonal
    with nogil:
        for row in range(first_row, first_row + out.shape[0]):
            form = 0
            for k in range(a.indptr[row], a.indptr[row + 1]):
                dense_row = &symmetric[a.indices[k], 0]
                off_diagonal = 0
                for j in range(a.indptr[row], k):
                    off_diagonal += dense_row[a.indices[j]] * a.data[j]
                form += a.data[k] * (2 * off_diagonal + dense_row[a.indices[k]] * a.data[k])
            out[row - first_row] = form


cdef struct Selection:
    # The largest entries of one row, as 64-bit keys. The high half of a key is the bits of the
    # value, and the low half is the complement of the column's tie rank. Positive floats are
    # ordered like their bits, so the entry that ranks first has the larger key.
    uint64_t* keys  # capacity 4 * count
    uint64_t* scratch  # capacity 4 * count
    Py_ssize_t size  # keys currently held
    Py_ssize_t count  # keys to select
    uint64_t threshold  # no lower key can be selected
    const int* tie_order  # if NULL, the tie rank is the column index
    const float* offsets  # added to the value of each column; may be NULL
    const unsigned char* allowed  # may be NULL


cdef inline uint32_t cast_to_bits(float value) noexcept nogil:
    cdef uint32_t bits
    memcpy(&bits, &value, 4)
    return bits


cdef inline float cast_to_float(uint32_t bits) noexcept nogil:
    cdef float value
    memcpy(&value, &bits, 4)
    return value


cdef void prune_keys(Selection* selection) noexcept nogil:
    """Keep the `selection.count` largest keys, by branchless quickselect. All keys are distinct."""
    cdef uint64_t key, pivot, first, middle, last
    cdef Py_ssize_t k, larger_end, smaller_count
    cdef Py_ssize_t start = 0
    cdef Py_ssize_t stop = selection.size
    while start < selection.count < stop:
        first = selection.keys[start]
        middle = selection.keys[(start + stop) // 2]
        last = selection.keys[stop - 1]
        pivot = max(min(first, middle), min(max(first, middle), last))  # the median of three
        larger_end = start
        smaller_count = 0
        for k in range(start, stop):
            key = selection.keys[k]
            selection.keys[larger_end] = key
            selection.scratch[smaller_count] = key
            larger_end += key > pivot
            smaller_count += key < pivot
        selection.keys[larger_end] = pivot
        if larger_end >= selection.count:
            stop = larger_end
        else:
            memcpy(
                selection.keys + larger_end + 1, selection.scratch, smaller_count * sizeof(uint64_t)
            )
            start = larger_end + 1
    if selection.size > selection.count:
        selection.size = selection.count
        selection.threshold = selection.keys[0]
        for k in range(selection.count):
            selection.threshold = min(selection.threshold, selection.keys[k])


cdef inline void push_column(Selection* selection, int column, float* sums) noexcept nogil:
    """Add `sums[column]` to `selection` if it is positive and allowed, and reset it to zero."""
    cdef float value = sums[column]
    cdef uint32_t is_candidate = value > 0
    sums[column] = 0
    if selection.allowed:
        is_candidate &= selection.allowed[column]
    if selection.offsets:
        value += selection.offsets[column]
    cdef uint64_t key = <uint64_t> (cast_to_bits(value) * is_candidate) << 32
    key |= <uint32_t> ~(selection.tie_order[column] if selection.tie_order else column)
    selection.keys[selection.size] = key
    selection.size += key > selection.threshold
    if selection.size == 4 * selection.count:
        prune_keys(selection)


cdef void select_row(
    CsrView left, Py_ssize_t row, CsrView right, float* sums, int width, Selection* out
) noexcept nogil:
    """Select into `out` the largest entries of `sums`, which holds `left[row] @ right`.

    `sums` is reset to zero.
    """
    cdef Selection selection = out[0]  # a local copy stays in registers
    cdef Py_ssize_t k, entry
    selection.size = 0
    selection.threshold = 0xFFFFFFFFU  # the largest key of a value of zero
    if count_row_work(left, row, right) > width:
        for k in range(width):
            push_column(&selection, k, sums)
    else:
        for k in range(left.indptr[row], left.indptr[row + 1]):
            for entry in range(right.indptr[left.indices[k]], right.indptr[left.indices[k] + 1]):
                push_column(&selection, right.indices[entry], sums)
    prune_keys(&selection)
    out[0] = selection


cdef uint64_t* sort_by_column(
    uint64_t* keys, uint64_t* scratch, Py_ssize_t size, int width
) noexcept nogil:
    """Radix sort `keys` by column, and return whichever of the two arrays holds the result."""
    cdef int bucket_starts[257]
    cdef int k
    cdef int shift = 0
    while shift < 32 and (width - 1) >> shift:
        memset(bucket_starts, 0, sizeof(bucket_starts))
        for k in range(size):
            bucket_starts[((~keys[k] >> shift) & 255) + 1] += 1
        for k in range(256):
            bucket_starts[k + 1] += bucket_starts[k]
        for k in range(size):
            scratch[bucket_starts[(~keys[k] >> shift) & 255]] = keys[k]
            bucket_starts[(~keys[k] >> shift) & 255] += 1
        keys, scratch = scratch, keys
        shift += 8
    return keys


cdef void sort_by_rank(uint64_t* keys, Py_ssize_t size) noexcept nogil:
    """Sort `keys` in place into descending order, by insertion."""
    cdef Py_ssize_t k, index
    cdef uint64_t key
    for k in range(1, size):
        key = keys[k]
        index = k
        while index and keys[index - 1] < key:
            keys[index] = keys[index - 1]
            index -= 1
        keys[index] = key


cdef Selection allocate_selection(Py_ssize_t count) except *:
    """Return an empty selection of `count` keys. The caller frees its `keys`."""
    cdef uint64_t* keys = <uint64_t*> malloc(8 * count * sizeof(uint64_t))
    if not keys:
        raise MemoryError
    return Selection(keys, keys + 4 * count, 0, count, 0, NULL, NULL, NULL)


def select_largest_products(
    left,
    right,
    Py_ssize_t first_row,
    const int[::1] excluded_columns,
    float[::1] sums,
    int[:, ::1] columns,
    float[:, ::1] values,
):
    """Select the k largest positive entries of each row of `left @ right` from `first_row` on.

    `columns` and `values` have shape (row_count, k). They receive the entries sorted by column, and
    padded with -1 and 0. Ties go to the lower column. `excluded_columns` has one column to skip for
    each row of `left`, or is None.
    """
    cdef CsrView a = create_view(left)
    cdef CsrView b = create_view(right)
    cdef Selection selection = allocate_selection(columns.shape[1])
    cdef Py_ssize_t row, k
    cdef uint64_t* keys
    with nogil:
        for row in range(columns.shape[0]):
            add_row(a, first_row + row, b, &sums[0])
            if excluded_columns is not None:
                sums[excluded_columns[first_row + row]] = 0
            select_row(a, first_row + row, b, &sums[0], sums.shape[0], &selection)
            keys = sort_by_column(selection.keys, selection.scratch, selection.size, sums.shape[0])
            for k in range(selection.size):
                columns[row, k] = <int> ~keys[k]
                values[row, k] = cast_to_float(keys[k] >> 32)
            for k in range(selection.size, selection.count):
                columns[row, k] = -1
                values[row, k] = 0
    free(selection.keys)


def rank_largest_products(
    left,
    right,
    const float[::1] offsets,
    const int[::1] tie_order,
    const unsigned char[::1] allowed,
    const int[::1] excluded_rows,
    const int[::1] indptr,
    const int[::1] indices,
    float[::1] sums,
    int[:, ::1] tie_ranks,
    float[:, ::1] scores,
):
    """Rank the positive entries of each row of `left @ right`, after adding the column `offsets`.

    `tie_ranks` and `scores` have shape (row_count, k). They receive `tie_order[column]` and the
    score of the first k entries, padded with -1 and 0.

    `allowed` is a mask of the candidate columns, or None. A row skips the columns in row
    `excluded_rows[row]` of the CSR structure (`indptr`, `indices`).
    """
    cdef CsrView a = create_view(left)
    cdef CsrView b = create_view(right)
    cdef Selection selection = allocate_selection(tie_ranks.shape[1])
    cdef Py_ssize_t row, k
    selection.offsets = &offsets[0]
    selection.tie_order = &tie_order[0]
    if allowed is not None:
        selection.allowed = &allowed[0]
    with nogil:
        for row in range(tie_ranks.shape[0]):
            add_row(a, row, b, &sums[0])
            for k in range(indptr[excluded_rows[row]], indptr[excluded_rows[row] + 1]):
                sums[indices[k]] = 0
            select_row(a, row, b, &sums[0], sums.shape[0], &selection)
            sort_by_rank(selection.keys, selection.size)
            for k in range(selection.size):
                tie_ranks[row, k] = <int> ~selection.keys[k]
                scores[row, k] = cast_to_float(selection.keys[k] >> 32)
            for k in range(selection.size, selection.count):
                tie_ranks[row, k] = -1
                scores[row, k] = 0
    free(selection.keys)
