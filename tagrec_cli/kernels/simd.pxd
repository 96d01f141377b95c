# The declarations of simd.h, and the inline functions that several kernels share.
#
# The rows of an embedding matrix are float32 and zero-padded to a `width` that is a multiple of 8,
# so a loop over a row has no remainder. In such loops `v` indexes the SIMD vectors of the row, and
# `d` its columns.
from libc.stdint cimport uint32_t, uint64_t


cdef extern from "simd.h" nogil:
    enum: LANES
    ctypedef float vec  # LANES floats; Cython passes the arithmetic through to the C compiler
    ctypedef void inline_void  # a return type that forces a function to be inlined

    vec load(const float* address)
    void store(float* address, vec value)
    vec splat(float x)
    vec sum_lanes_batch(const vec* vectors)
    float sum_lanes(vec v)
    vec maximum(vec a, vec b)
    bint has_nonnegative_lane(vec v)
    uint64_t compare_lanes(vec a, vec b)
    vec load_low_halves(const uint32_t* words)
    vec load_high_halves(const uint32_t* words)
    vec approximate_exp(vec x)
    vec clamp(vec x, float limit)
    vec sigmoid(vec x)
    void prefetch(const void* address)
    void dispatch_width(...)
    void dispatch_all_widths(...)
    uint64_t hash_counter(uint64_t counter)


cdef enum:
    PREFETCH_DISTANCE = 16  # rows between a prefetch and its use
    MAX_CACHED_FLOATS = 200000  # smaller matrices stay in the cache, where prefetching is overhead
    TILE_VECTORS = 8  # SIMD vectors of a row that are accumulated together, in registers


cdef inline float dot(const float* a, const float* b, Py_ssize_t width) noexcept nogil:
    """Return the dot product of two padded rows."""
    cdef vec products = load(a) * load(b)
    cdef Py_ssize_t v
    for v in range(1, width // LANES):
        products += load(a + v * LANES) * load(b + v * LANES)
    return sum_lanes(products)


cdef inline inline_void prefetch_row(const float* row, Py_ssize_t width) noexcept nogil:
    """Prefetch `width` floats of `row`.

    Inlining is forced, because GCC treats a function that only prefetches as having no effect, and
    removes the calls to it.
    """
    cdef Py_ssize_t d
    for d in range(0, width, 16):  # 16 floats fill a cache line
        prefetch(row + d)


cdef inline inline_void add_weighted_rows(
    Py_ssize_t width,
    const float* embeddings,
    const int* indices,
    const float* weights,
    Py_ssize_t count,
    Py_ssize_t prefetch_count,
    const float* base,
    float* out,
) noexcept nogil:
    """Set `out` to `base + weights[:count] @ embeddings[indices[:count]]`.

    `base` may be NULL, or the same as `out`. Each of the first `prefetch_count` terms prefetches
    the row that comes PREFETCH_DISTANCE terms later.
    """
    cdef vec sums[TILE_VECTORS]
    cdef Py_ssize_t tile, start, vector_count, k, v
    for tile in range((width // LANES + TILE_VECTORS - 1) // TILE_VECTORS):
        start = tile * TILE_VECTORS * LANES
        vector_count = min(<Py_ssize_t> TILE_VECTORS, (width - start) // LANES)
        for v in range(vector_count):
            sums[v] = load(base + start + v * LANES) if base else splat(0)
        for k in range(count):
            if k < prefetch_count:
                prefetch_row(
                    embeddings + indices[k + PREFETCH_DISTANCE] * width + start,
                    vector_count * LANES,
                )
            for v in range(vector_count):
                sums[v] += weights[k] * load(embeddings + indices[k] * width + start + v * LANES)
        for v in range(vector_count):
            store(out + start + v * LANES, sums[v])


cdef inline bint has_entry(
    const int* indptr, const int* indices, Py_ssize_t row, int column
) noexcept nogil:
    """Return whether a CSR matrix with sorted indices stores (`row`, `column`).

    The binary search is branchless, which avoids mispredictions.
    """
    cdef const int* first = indices + indptr[row]
    cdef Py_ssize_t length = indptr[row + 1] - indptr[row]
    cdef Py_ssize_t half
    while length > 1:
        half = length // 2
        first += half * (first[half] <= column)
        length -= half
    return length and first[0] == column
