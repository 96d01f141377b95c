"""Products of dense float32 vectors, for the cases in which memory traffic is the limit."""

import numpy as np

from libc.stdint cimport uint32_t
from libc.string cimport memcpy

from tagrec_cli.kernels.simd cimport (
    LANES, load, load_high_halves, load_low_halves, prefetch_row, splat, store, sum_lanes, vec,
)

cdef enum:
    PANEL_SIZE = 64  # rows of a matrix whose coordinates are interleaved
    PANEL_WORDS = 32  # 32-bit words that hold one coordinate of a panel's rows
    GROUP_SIZE = 4  # SIMD vectors of words that are read together
    LOOKAHEAD = 4  # rows between a prefetch and its use


cdef void multiply_panel(
    const float* vector, const uint32_t* panel, Py_ssize_t width, float* products
) noexcept nogil:
    """Write the PANEL_SIZE `products` of `vector` with the rows of `panel`."""
    cdef vec low_sums[GROUP_SIZE]
    cdef vec high_sums[GROUP_SIZE]
    cdef const uint32_t* words
    cdef Py_ssize_t group, start, d, v
    for group in range(PANEL_WORDS // (GROUP_SIZE * LANES)):
        start = group * GROUP_SIZE * LANES
        for v in range(GROUP_SIZE):
            low_sums[v] = splat(0)
            high_sums[v] = splat(0)
        for d in range(width):
            words = panel + d * PANEL_WORDS + start
            for v in range(GROUP_SIZE):
                low_sums[v] += vector[d] * load_low_halves(words + v * LANES)
                high_sums[v] += vector[d] * load_high_halves(words + v * LANES)
        for v in range(GROUP_SIZE):
            store(products + start + v * LANES, low_sums[v])
            store(products + PANEL_WORDS + start + v * LANES, high_sums[v])


cdef class Bfloat16Matrix:
    """The high 16 bits of each element of a float32 `matrix`, which must not be empty."""

    cdef const uint32_t[:, :, ::1] panels  # shape (panel_count, width, PANEL_WORDS)
    cdef Py_ssize_t row_count

    def __init__(self, matrix):
        self.row_count, width = matrix.shape
        padding = -len(matrix) % <object> PANEL_SIZE
        bits = np.pad(matrix, [(0, padding), (0, 0)]).view(np.uint32)
        halves = bits.reshape(-1, 2, PANEL_WORDS, width)
        words = (halves[:, 0] >> 16) | (halves[:, 1] >> 16 << 16)
        self.panels = np.ascontiguousarray(words.transpose(0, 2, 1))

    def multiply_vectors(self, const float[:, ::1] vectors):
        """Return `vectors @ matrix.T`."""
        cdef Py_ssize_t width = self.panels.shape[1]
        if vectors.shape[1] != width:
            raise ValueError(f"vectors has {vectors.shape[1]} columns, but the matrix has {width}")
        product_array = np.empty((vectors.shape[0], self.row_count), np.float32)
        cdef float[:, ::1] products = product_array
        cdef float panel_products[PANEL_SIZE]
        cdef Py_ssize_t panel, row, length
        with nogil:
            for panel in range(self.panels.shape[0]):
                length = min(<Py_ssize_t> PANEL_SIZE, self.row_count - panel * PANEL_SIZE)
                for row in range(vectors.shape[0]):
                    multiply_panel(
                        &vectors[row, 0], &self.panels[panel, 0, 0], width, panel_products
                    )
                    memcpy(&products[row, panel * PANEL_SIZE], panel_products, 4 * length)
        return product_array


def compute_pair_products(
    const float[:, ::1] left,
    const int[::1] left_rows,
    const float[:, ::1] right,
    const int[::1] right_rows,
):
    """Return `left[left_rows[k]] . right[right_rows[k]]` for each k. No padding is needed."""
    product_array = np.empty(left_rows.shape[0], np.float32)
    cdef float[::1] products = product_array
    cdef Py_ssize_t width = right.shape[1]
    cdef Py_ssize_t k, v, d
    cdef const float* a
    cdef const float* b
    cdef vec sums
    cdef float product
    with nogil:
        for k in range(products.shape[0]):
            if k + LOOKAHEAD < products.shape[0]:
                prefetch_row(&right[right_rows[k + LOOKAHEAD], 0], width)
            a = &left[left_rows[k], 0]
            b = &right[right_rows[k], 0]
            sums = splat(0)
            for v in range(width // LANES):
                sums += load(a + v * LANES) * load(b + v * LANES)
            product = sum_lanes(sums)
            for d in range(width - width % LANES, width):
                product += a[d] * b[d]
            products[k] = product
    return product_array
