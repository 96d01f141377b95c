# The pointers of a csr_array with float32 values and int32 indices, for use without the GIL.
from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBUF_FORMAT, PyBuffer_Release, PyObject_GetBuffer
from libc.string cimport strlen


cdef struct CsrView:
    const int* indptr
    const int* indices
    const float* data


cdef inline const void* get_pointer(array, char type_code) except? NULL:
    """Return the data of a contiguous `array`, whose elements must have the struct `type_code`.

    This takes a fraction of the time of creating a memoryview.
    """
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)
    cdef const void* data = buffer.buf
    cdef char actual_code = buffer.format[strlen(buffer.format) - 1]
    PyBuffer_Release(&buffer)
    if actual_code != type_code:
        raise ValueError(f"expected an array of type '{type_code:c}', but got '{actual_code:c}'")
    return data


cdef inline CsrView create_view(matrix):
    """Return pointers into `matrix`, which are valid while the caller holds a reference to it."""
    cdef CsrView view
    view.indptr = <const int*> get_pointer(matrix.indptr, b"i")
    view.indices = <const int*> get_pointer(matrix.indices, b"i")
    view.data = <const float*> get_pointer(matrix.data, b"f")
    return view


cdef inline void add_scaled_row(
    CsrView matrix, Py_ssize_t row, float scale, float* sums
) noexcept nogil:
    """Add `scale * matrix[row]` to the dense `sums`."""
    cdef const int* columns = matrix.indices + matrix.indptr[row]
    cdef const float* values = matrix.data + matrix.indptr[row]
    cdef Py_ssize_t length = matrix.indptr[row + 1] - matrix.indptr[row]
    cdef Py_ssize_t group, k
    for group in range(length // 4):  # the compiler unrolls the inner loop
        for k in range(4):
            sums[columns[4 * group + k]] += scale * values[4 * group + k]
    for k in range(length - length % 4, length):
        sums[columns[k]] += scale * values[k]


cdef inline void clear_columns(CsrView matrix, Py_ssize_t row, float* sums) noexcept nogil:
    """Zero the elements of `sums` at the columns that `matrix[row]` stores."""
    cdef Py_ssize_t k
    for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
        sums[matrix.indices[k]] = 0


cdef inline float multiply_row(CsrView matrix, Py_ssize_t row, const float* dense) noexcept nogil:
    """Return `matrix[row] @ dense`. Two independent sums hide the latency of the additions."""
    cdef Py_ssize_t k = matrix.indptr[row]
    cdef Py_ssize_t end = matrix.indptr[row + 1]
    cdef float even = 0
    cdef float odd = 0
    while k + 1 < end:
        even += dense[matrix.indices[k]] * matrix.data[k]
        odd += dense[matrix.indices[k + 1]] * matrix.data[k + 1]
        k += 2
    return even + odd + (dense[matrix.indices[k]] * matrix.data[k] if k < end else 0)
