"""Non-negative elastic nets by cyclic coordinate descent.

The implementation uses the covariance updates of Friedman et al. 2010.
"""

from libc.math cimport fabsf

from tagrec_cli.kernels.simd cimport LANES, load, store


def fit_regressions(
    const float[:, ::1] gram,
    Py_ssize_t first_item,
    const int[:, ::1] candidates,
    float l1,
    float l2,
    float tolerance,
    int max_sweeps,
    float[:, ::1] scratch,
    unsigned char[::1] is_gathered,
    float[:, ::1] weights,
):
    """Regress item `first_item + row` on the items `candidates[row]`, and write `weights[row]`.

    `gram` is the item-item Gram matrix. `candidates` has shape (row_count, max_candidates), and its
    short rows are padded with -1. `weights` has the same shape, and must be zero on entry. A
    regression stops when no weight moves by more than `tolerance` in a sweep.

    `scratch` is a padded matrix of shape (max_candidates + 1, max_candidates), and `is_gathered`
    has a flag for each candidate. A candidate's row of `gram` is gathered into `scratch` only when
    its weight first changes, because many weights stay zero.
    """
    cdef Py_ssize_t row, count, k, j, v, d
    cdef Py_ssize_t max_candidates = candidates.shape[1]
    cdef float* negative_gradient = &scratch[max_candidates, 0]
    cdef const int* items
    cdef float* row_weights
    cdef float* gram_row
    cdef float step, max_step
    with nogil:
        for row in range(candidates.shape[0]):
            items = &candidates[row, 0]
            row_weights = &weights[row, 0]
            count = 0
            while count < max_candidates and items[count] >= 0:
                negative_gradient[count] = gram[first_item + row, items[count]] - l1
                is_gathered[count] = False
                count += 1

            for _ in range(max_sweeps):
                max_step = 0
                for k in range(count):
                    if row_weights[k] == 0 and negative_gradient[k] <= 0:
                        continue
                    gram_row = &scratch[k, 0]
                    if not is_gathered[k]:
                        for j in range(count):
                            gram_row[j] = gram[items[k], items[j]]
                        gram_row[k] += l2
                        is_gathered[k] = True
                    step = max(negative_gradient[k] / gram_row[k], -row_weights[k])
                    row_weights[k] += step
                    for v in range((count + LANES - 1) // LANES):
                        d = v * LANES
                        store(
                            negative_gradient + d,
                            load(negative_gradient + d) - step * load(gram_row + d),
                        )
                    max_step = max(max_step, fabsf(step))
                if max_step <= tolerance:
                    break
