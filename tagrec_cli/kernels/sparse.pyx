"""The product of a CSR matrix and a padded embedding matrix."""

from tagrec_cli.kernels.simd cimport (
    MAX_CACHED_FLOATS, PREFETCH_DISTANCE, add_weighted_rows, dispatch_width,
)


def multiply_padded(
    const int[::1] indptr,
    const int[::1] indices,
    const float[::1] values,
    const float[:, ::1] embeddings,
    const float[:, ::1] base,
    float[:, ::1] out,
):
    """Set `out` to `base + matrix @ embeddings`, for the CSR matrix of the first three arrays.

    The matrix must have at least one nonzero. `base` has the shape of `out`, and may be `out`
    itself or None.
    """
    cdef Py_ssize_t row, start
    cdef Py_ssize_t width = embeddings.shape[1]
    cdef Py_ssize_t prefetch_limit = 0
    cdef const float* base_row = NULL
    if embeddings.shape[0] * width > MAX_CACHED_FLOATS:
        prefetch_limit = indices.shape[0] - PREFETCH_DISTANCE
    with nogil:
        for row in range(out.shape[0]):
            start = indptr[row]
            if base is not None:
                base_row = &base[row, 0]
            dispatch_width(
                add_weighted_rows, width, &embeddings[0, 0], &indices[0] + start,
                &values[0] + start, indptr[row + 1] - start, prefetch_limit - start, base_row,
                &out[row, 0],
            )
