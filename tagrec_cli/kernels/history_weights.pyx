"""The weights of the items in a history: by their values, or by their recency."""

import numpy as np

from libc.math cimport expf, fabs, log1pf, sqrt
from libc.stdint cimport int64_t

from tagrec_cli.kernels.csr cimport CsrView, create_view, get_pointer


cdef void write_confidence_weights(
    const float* values, Py_ssize_t length, float exponent, float max_log, float* weights
) noexcept nogil:
    """Write the `weights` of the `length` `values` of one row."""
    cdef Py_ssize_t k
    cdef bint is_constant = True
    cdef double log_sum = 0
    cdef float log_weight
    for k in range(length):
        is_constant &= values[k] == values[0]
        weights[k] = 1
    if is_constant:
        return
    for k in range(length):
        weights[k] = log1pf(values[k])
        log_sum += weights[k]
    cdef double mean_log = log_sum / length
    for k in range(length):
        log_weight = exponent * (weights[k] - mean_log)
        weights[k] = expf(min(max(log_weight, -max_log), max_log))


def compute_confidence_weights(matrix, float exponent, float max_log):
    """Return ((1 + value) / its row's geometric mean)^`exponent` for each nonzero of `matrix`.

    The logarithm of a weight is clipped to +-`max_log`.
    """
    cdef CsrView rows = create_view(matrix)
    cdef Py_ssize_t row, start
    cdef Py_ssize_t row_count = len(matrix.indptr) - 1
    weight_array = np.empty(len(matrix.data), np.float32)
    cdef float* weights = <float*> get_pointer(weight_array, b"f")
    with nogil:
        for row in range(row_count):
            start = rows.indptr[row]
            write_confidence_weights(
                rows.data + start, rows.indptr[row + 1] - start, exponent, max_log, weights + start
            )
    return weight_array


cdef void average_ties(const double* last_time, Py_ssize_t length, float* weights) noexcept nogil:
    """Average `weights` over each run of equal times. `weights[k]` has the time `last_time[-k]`."""
    cdef Py_ssize_t k, index
    cdef Py_ssize_t run_start = 0
    cdef double run_sum = 0
    for k in range(length):
        run_sum += weights[k]
        if k + 1 == length or last_time[-k - 1] != last_time[-k]:
            for index in range(run_start, k + 1):
                weights[index] = run_sum / (k + 1 - run_start)
            run_start = k + 1
            run_sum = 0


def compute_recency_windows(
    const int[::1] items,
    const double[::1] positions,
    const double[::1] times,
    const int64_t[::1] starts,
    const int64_t[::1] ends,
    Py_ssize_t width,
    double reach,
):
    """Return the last `width` `items` of each range `starts:ends`, latest first, and their weights.

    Both have shape (len(starts), width), and a shorter range is padded with weights of 0. The
    weight at the distance d from the last of `positions` is 1 / (1 + d / `reach`). Unless `times`
    is None, it is then averaged over equal times. Each row is scaled to an L2 norm of 1.
    """
    item_array = np.empty((starts.shape[0], width), np.int32)
    weight_array = np.zeros((starts.shape[0], width), np.float32)
    cdef int* window_items = <int*> get_pointer(item_array, b"i")
    cdef float* weights = <float*> get_pointer(weight_array, b"f")
    cdef Py_ssize_t row, k, last, length
    cdef bint has_times = times is not None
    cdef double squared_norm
    cdef float scale
    with nogil:
        for row in range(starts.shape[0]):
            last = ends[row] - 1
            length = min(ends[row] - starts[row], width)
            for k in range(width):
                window_items[k] = items[max(last - k, 0)]
            for k in range(length):
                weights[k] = reach / (reach + fabs(positions[last] - positions[last - k]))
            if has_times and length > 1:
                average_ties(&times[last], length, weights)
            squared_norm = 1e-30
            for k in range(length):
                squared_norm += weights[k] * weights[k]
            scale = 1 / sqrt(squared_norm)
            for k in range(length):
                weights[k] *= scale
            window_items += width
            weights += width
    return item_array, weight_array
