"""Negative sampling, and the grouping of interactions into blocks for parallel SGD."""

from libc.stdint cimport int64_t, uint32_t, uint64_t
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy

from tagrec_cli.kernels.simd cimport hash_counter, prefetch

cdef enum:
    # Rows that start in the same chunk of this many pairs are shuffled as one, for cache locality.
    CHUNK_SIZE = 96


cdef struct Pair:
    int row
    int column


cdef struct NegativePool:
    const int* columns
    Py_ssize_t size
    int* marks  # marks[column] == row if the column is a positive of the current row
    uint64_t seed
    int* negatives  # scratch space for a quarter of the columns


cdef inline Py_ssize_t scale_to_range(uint32_t random_bits, uint64_t limit) noexcept nogil:
    """Map 32 random bits to an integer in [0, limit)."""
    return (random_bits * limit) >> 32


cdef inline Py_ssize_t find_row_start(
    const Pair* pairs, Py_ssize_t index, Py_ssize_t limit
) noexcept nogil:
    """Return the first index from `index` on at which a row starts, or `limit` if that is lower."""
    while 0 < index < limit and pairs[index].row == pairs[index - 1].row:
        index += 1
    return min(index, limit)


cdef inline int draw_column(NegativePool pool, uint64_t counter) noexcept nogil:
    return pool.columns[scale_to_range(hash_counter(pool.seed + counter), pool.size)]


cdef int redraw_negative(const NegativePool* pool, Pair pair, uint64_t counter) noexcept nogil:
    """Draw columns until one is not a positive of `pair.row`, and return it."""
    cdef uint64_t attempt = 1
    cdef int column = draw_column(pool[0], counter + (attempt << 40))
    while pool.marks[column] == pair.row:
        attempt += 1
        column = draw_column(pool[0], counter + (attempt << 40))
    return column


cdef void draw_dense_row(
    const Pair* pairs, Py_ssize_t start, Py_ssize_t stop, const NegativePool* pool, int* triples
) noexcept nogil:
    """Write the triples of the row `pairs[start:stop]`, drawing from a list of its negatives.

    Rejection sampling would be slow for a row whose positives are most of the pool.
    """
    cdef Py_ssize_t k
    cdef Py_ssize_t count = 0
    for k in range(pool.size):
        if pool.marks[pool.columns[k]] != pairs[start].row:
            pool.negatives[count] = pool.columns[k]
            count += 1
    for k in range(start, stop):
        memcpy(triples, pairs + k, sizeof(Pair))
        if count:
            triples[2] = pool.negatives[scale_to_range(hash_counter(pool.seed + k), count)]
        else:
            triples[2] = pairs[k].column
        triples += 3


cdef inline Py_ssize_t draw_row(
    const Pair* pairs, Py_ssize_t start, Py_ssize_t pair_count, NegativePool pool, int* triples
) noexcept nogil:
    """Write the triples of the row that starts at `pairs[start]`, and return their number."""
    cdef Py_ssize_t k
    cdef Py_ssize_t stop = start
    cdef int column
    cdef int row = pairs[start].row
    while stop < pair_count and pairs[stop].row == row:
        pool.marks[pairs[stop].column] = row
        stop += 1
    if 4 * (stop - start) > 3 * pool.size:
        draw_dense_row(pairs, start, stop, &pool, triples)
        return stop - start
    for k in range(start, stop):
        column = draw_column(pool, k)
        memcpy(triples, pairs + k, sizeof(Pair))
        triples[2] = column if pool.marks[column] != row else redraw_negative(&pool, pairs[k], k)
        triples += 3
    return stop - start


def draw_triples(
    const int[:, ::1] pairs,
    const int[::1] columns,
    int[::1] marks,
    uint64_t seed,
    int[:, ::1] triples,
):
    """Fill `triples` with (row, positive, negative) for each pair, with the rows in random order.

    `pairs` has shape (pair_count, 2) and is sorted by row. It must hold every positive that its
    rows have among `columns`. A negative is drawn uniformly from the other `columns`. If there is
    none, the positive is repeated, and the triple expresses no preference.

    `marks` is scratch space. On entry and on return it holds, for each column, -1 or any row of
    which the column is a positive.
    """
    cdef Py_ssize_t k, swap_index, offset, start, stop, count
    cdef Py_ssize_t pair_count = pairs.shape[0]
    cdef Py_ssize_t chunk_count = (pair_count + CHUNK_SIZE - 1) // CHUNK_SIZE
    cdef const Pair* pair_data = <const Pair*> &pairs[0, 0]
    cdef int* out = &triples[0, 0]
    # One allocation holds the order of the chunks and `pool.negatives`.
    cdef int* order = <int*> malloc((chunk_count + columns.shape[0] // 4 + 1) * sizeof(int))
    if not order:
        raise MemoryError
    cdef NegativePool pool = NegativePool(
        &columns[0], columns.shape[0], &marks[0], seed, order + chunk_count
    )
    with nogil:
        for k in range(chunk_count):  # an inside-out Fisher-Yates shuffle
            swap_index = scale_to_range(hash_counter(seed + pair_count + k), k + 1)
            order[k] = k
            order[k] = order[swap_index]
            order[swap_index] = k
        for k in range(chunk_count):
            if k + 2 < chunk_count:
                for offset in range(0, CHUNK_SIZE + 32, 8):
                    prefetch(pair_data + order[k + 2] * CHUNK_SIZE + offset)
            stop = min((order[k] + 1) * <Py_ssize_t> CHUNK_SIZE, pair_count)
            start = find_row_start(pair_data, order[k] * <Py_ssize_t> CHUNK_SIZE, stop)
            while start < stop:
                count = draw_row(pair_data, start, pair_count, pool, out)
                start += count
                out += 3 * count
    free(order)


def group_rows(
    const int[:, ::1] rows, const int[::1] item_groups, int[:, ::1] out, int64_t[::1] ends
):
    """Copy `rows` to `out`, stably sorted by `item_groups[item]`, with a counting sort.

    A row starts with (user, item). `ends` must be zero on entry, and receives the end index of each
    group in `out`.
    """
    cdef Py_ssize_t k, column
    cdef int64_t group_size
    cdef int64_t position = 0
    cdef int user, item
    with nogil:
        for k in range(rows.shape[0]):
            ends[item_groups[rows[k, 1]]] += 1
        for k in range(ends.shape[0]):
            group_size = ends[k]
            ends[k] = position
            position += group_size
        for k in range(rows.shape[0]):
            user = rows[k, 0]
            item = rows[k, 1]
            position = ends[item_groups[item]]
            ends[item_groups[item]] = position + 1
            out[position, 0] = user
            out[position, 1] = item
            for column in range(2, rows.shape[1]):
                out[position, column] = rows[k, column]
