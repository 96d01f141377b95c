# Selection of the largest values of an array, without sorting it.
from libc.stdint cimport int64_t
from libc.string cimport memcpy


cdef inline int convert_float_to_ordinal(float value) noexcept nogil:
    """Return the signed number of representable float32 values between zero and `value`."""
    cdef int bits
    memcpy(&bits, &value, 4)
    return bits if bits >= 0 else -(bits & 0x7FFFFFFF)


cdef inline float convert_ordinal_to_float(int ordinal) noexcept nogil:
    """Return the float32 that is `ordinal` representable values away from zero."""
    cdef int bits = max(ordinal, -ordinal)
    cdef float magnitude
    memcpy(&magnitude, &bits, 4)
    return magnitude if ordinal >= 0 else -magnitude


cdef inline float find_threshold(
    const float* values, Py_ssize_t size, Py_ssize_t count, float min_threshold
) noexcept nogil:
    """Return a threshold of at least `min_threshold` that only the `count` largest `values` exceed.

    Values that tie with the largest omitted one are omitted too. This bisects the floats' ordinals.
    """
    cdef int64_t low = convert_float_to_ordinal(min_threshold) - 1
    cdef int64_t high = 0x7F800000  # the ordinal of inf
    cdef int64_t middle
    cdef Py_ssize_t k
    cdef int hit_count = -1
    cdef float threshold
    if size <= count:
        return min_threshold
    while high - low > 1 and hit_count != count:
        middle = (low + high) >> 1
        threshold = convert_ordinal_to_float(middle)
        hit_count = 0
        for k in range(size):
            hit_count += values[k] > threshold
        if hit_count > count:
            low = middle
        else:
            high = middle
    return convert_ordinal_to_float(high)
