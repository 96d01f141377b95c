"""Ranks and top-k columns of a block of scores, computed without sorting it.

A score of -inf marks a column that is not a candidate. Of two columns with equal scores, the one
with the lower `tie_order` ranks first.
"""

import numpy as np

from libc.math cimport INFINITY, fabsf

from tagrec_cli.kernels.csr cimport get_pointer
from tagrec_cli.kernels.simd cimport has_entry

cdef enum:
    BLOCK_SIZE = 64  # scores that are compared at once with the lowest of the current top k


def is_all_finite(scores):
    """Return whether the contiguous float32 array `scores` has no NaN and no infinity."""
    cdef const float* values = <const float*> get_pointer(scores, b"f")
    cdef Py_ssize_t size = scores.size
    cdef Py_ssize_t k
    cdef int has_nonfinite = 0
    with nogil:
        for k in range(size):
            has_nonfinite |= not fabsf(values[k]) < <float> INFINITY
    return not has_nonfinite


def mask_excluded(
    float[:, ::1] scores,
    const int[::1] excluded_rows,
    const int[::1] indptr,
    const int[::1] indices,
):
    """Set the excluded columns of each row of `scores` to -inf, in place.

    They are the columns in row `excluded_rows[row]` of the CSR structure (`indptr`, `indices`).
    """
    cdef Py_ssize_t row, k
    with nogil:
        for row in range(scores.shape[0]):
            for k in range(indptr[excluded_rows[row]], indptr[excluded_rows[row] + 1]):
                scores[row, indices[k]] = -INFINITY


def count_higher_and_tied(
    const float[:, ::1] scores,
    const int[::1] indptr,
    const int[::1] targets,
    const int[::1] tie_order,
    int[:, ::1] counts,
):
    """Count the columns that outscore or tie with each target column of each row of `scores`.

    (`indptr`, `targets`) is the CSR structure of the targets. `counts` has shape (target_count, 3).
    It receives the number of other columns with a higher score, with an equal score, and with an
    equal score and a lower `tie_order`.
    """
    cdef Py_ssize_t row, k, column
    cdef int higher_count, equal_count, preceding_count, order
    cdef float score
    cdef const float* values
    with nogil:
        for row in range(scores.shape[0]):
            values = &scores[row, 0]
            for k in range(indptr[row], indptr[row + 1]):
                score = values[targets[k]]
                order = tie_order[targets[k]]
                higher_count = 0
                equal_count = 0
                preceding_count = 0
                for column in range(scores.shape[1]):
                    higher_count += values[column] > score
                    equal_count += values[column] == score
                if equal_count > 1:
                    for column in range(scores.shape[1]):
                        preceding_count += (values[column] == score) & (tie_order[column] < order)
                counts[k, 0] = higher_count
                counts[k, 1] = equal_count - 1
                counts[k, 2] = preceding_count


cdef inline bint is_ranked_lower(
    int a, int b, const float* values, const int* tie_order
) noexcept nogil:
    """Return whether column `a` ranks after column `b`."""
    return values[a] < values[b] or (values[a] == values[b] and tie_order[a] > tie_order[b])


cdef inline void sift_down(
    int* heap, int size, int node, int column, const float* values, const int* tie_order
) noexcept nogil:
    """Insert `column` at or below `node`, in a binary heap whose root ranks lowest."""
    cdef int child = 2 * node + 1
    while child < size:
        child += (
            child + 1 < size and is_ranked_lower(heap[child + 1], heap[child], values, tie_order)
        )
        if not is_ranked_lower(heap[child], column, values, tie_order):
            break
        heap[node] = heap[child]
        node = child
        child = 2 * child + 1
    heap[node] = column


cdef void select_with_heap(
    const float* values, int count, const int* tie_order, int* heap, int size
) noexcept nogil:
    """Fill `heap` with the indices of the `size` highest of `count` values, in rank order."""
    cdef int k, column, lowest, hit_count
    cdef int start = size
    cdef float threshold
    for k in range(size - 1, -1, -1):
        sift_down(heap, size, k, k, values, tie_order)
    while start < count:
        threshold = values[heap[0]]
        while start + BLOCK_SIZE <= count:  # skip the blocks in which no value reaches `threshold`
            hit_count = 0
            for k in range(BLOCK_SIZE):
                hit_count += (values + start)[k] >= threshold
            if hit_count:
                break
            start += BLOCK_SIZE
        for column in range(start, min(start + BLOCK_SIZE, count)):
            if values[column] >= threshold and is_ranked_lower(heap[0], column, values, tie_order):
                sift_down(heap, size, 0, column, values, tie_order)
                threshold = values[heap[0]]
        start += BLOCK_SIZE
    for k in range(size - 1, 0, -1):  # heapsort
        lowest = heap[0]
        sift_down(heap, k, 0, heap[k], values, tie_order)
        heap[k] = lowest


def select_top_columns(
    const float[:, ::1] scores, const int[::1] tie_order, int[:, ::1] top_columns
):
    """Fill `top_columns` with each row's highest-scoring columns, in rank order, padded with -1.

    `top_columns` has shape (row_count, k), with 1 <= k <= `scores.shape[1]`.
    """
    cdef Py_ssize_t row, k
    with nogil:
        for row in range(scores.shape[0]):
            select_with_heap(
                &scores[row, 0], scores.shape[1], &tie_order[0], &top_columns[row, 0],
                top_columns.shape[1],
            )
            for k in range(top_columns.shape[1]):
                if scores[row, top_columns[row, k]] == -INFINITY:
                    top_columns[row, k] = -1


def select_top_nonzeros(
    matrix,
    const int[::1] tie_order,
    const unsigned char[::1] allowed,
    const int[::1] excluded_rows,
    const int[::1] indptr,
    const int[::1] indices,
    int[:, ::1] top_columns,
    float[:, ::1] top_scores,
):
    """Fill `top_columns` and `top_scores` with the highest nonzeros of each row of a CSR `matrix`.

    Both have shape (row_count, k), are in rank order, and are padded with -1 and -inf. `allowed` is
    a mask of the candidate columns, or None. A row skips the columns in row `excluded_rows[row]` of
    the CSR structure (`indptr`, `indices`), whose indices are sorted.

    A row also skips its lowest score. A column that is not stored may tie with that score, so its
    rank is unknown.
    """
    cdef const int[::1] row_starts = matrix.indptr
    cdef const int[::1] columns = matrix.indices
    cdef const float[::1] scores = matrix.data
    cdef Py_ssize_t row, k, count
    cdef Py_ssize_t capacity = min(scores.shape[0], tie_order.shape[0]) + 1
    # Row 0 holds the candidate columns, and row 1 their values in `tie_order`.
    cdef int[:, ::1] candidates = np.empty((2, capacity), np.int32)
    cdef float[::1] values = np.empty(capacity, np.float32)
    cdef const int* excluded = &indices[0] if indices.shape[0] else NULL
    cdef bint allows_all = allowed is None
    cdef float min_score
    cdef int column
    with nogil:
        for row in range(top_columns.shape[0]):
            min_score = INFINITY
            count = 0
            for k in range(row_starts[row], row_starts[row + 1]):
                min_score = min(min_score, scores[k])
            for k in range(row_starts[row], min(row_starts[row + 1], row_starts[row] + capacity)):
                column = columns[k]
                if scores[k] > min_score and (allows_all or allowed[column]):
                    candidates[0, count] = column
                    candidates[1, count] = tie_order[column]
                    values[count] = scores[k]
                    count += not has_entry(&indptr[0], excluded, excluded_rows[row], column)
            if count:
                select_with_heap(
                    &values[0], count, &candidates[1, 0], &top_columns[row, 0],
                    min(count, top_columns.shape[1]),
                )
            for k in range(top_columns.shape[1]):
                top_scores[row, k] = values[top_columns[row, k]] if k < count else -INFINITY
                top_columns[row, k] = candidates[0, top_columns[row, k]] if k < count else -1
