"""Candidate lists of an ensemble: selecting and merging top items, and building their inputs."""

import numpy as np

from cpython.buffer cimport PyBUF_RECORDS_RO, PyBuffer_Release, PyObject_GetBuffer
from libc.math cimport INFINITY, fabsf, sqrt, sqrtf
from libc.stdint cimport uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, strcmp

from tagrec_cli.kernels.csr cimport get_pointer
from tagrec_cli.kernels.selection cimport find_threshold
from tagrec_cli.kernels.simd cimport LANES, compare_lanes, load, maximum, splat, store


cdef extern from * nogil:
    int count_trailing_zeros "__builtin_ctzll"(uint64_t word)


cdef enum:
    WORD_BITS = 64


cdef struct TopSelector:
    # The values are divided into `group_count` interleaved groups. Both that and `length` are
    # multiples of WORD_BITS.
    float* values  # padded with -inf; a selection overwrites the others
    int* indices  # of the values that pass the first threshold
    float* maxima  # of each group
    Py_ssize_t length
    Py_ssize_t group_count


cdef void collect_top_indices(TopSelector selector, int* out, int count) noexcept nogil:
    """Fill `out` with the indices of up to `count` highest values, padded with -1.

    A threshold on the groups' maxima leaves few more than `count` values to select from.
    """
    cdef float* values = selector.values
    cdef Py_ssize_t k, v, start, index
    cdef Py_ssize_t size = 0
    cdef Py_ssize_t out_size = 0
    cdef uint64_t mask
    memcpy(selector.maxima, values, selector.group_count * sizeof(float))
    for k in range(1, selector.length // selector.group_count):
        start = k * selector.group_count
        for v in range(selector.group_count // LANES):
            store(
                selector.maxima + v * LANES,
                maximum(load(selector.maxima + v * LANES), load(values + start + v * LANES)),
            )
    cdef float threshold = find_threshold(selector.maxima, selector.group_count, count, -INFINITY)

    for k in range(selector.length // WORD_BITS):
        mask = 0
        for v in range(WORD_BITS // LANES):
            start = k * WORD_BITS + v * LANES
            mask |= compare_lanes(load(values + start), splat(threshold)) << (v * LANES)
        while mask:
            index = k * WORD_BITS + count_trailing_zeros(mask)
            mask &= mask - 1
            selector.indices[size] = index
            values[size] = values[index]
            size += 1

    threshold = find_threshold(values, size, count, threshold)
    for k in range(size):
        selector.indices[out_size] = selector.indices[k]
        out_size += values[k] > threshold
    for k in range(count):
        out[k] = selector.indices[k] if k < out_size else -1


def select_top_unordered(
    list member_scores,
    const unsigned char[::1] allowed,
    const int[::1] excluded_rows,
    const int[::1] indptr,
    const int[::1] indices,
    int[:, :, ::1] top_items,
):
    """Fill `top_items` with each member's top k items for each query, in index order.

    Each array in `member_scores` is float32, of shape (query_count, item_count). `top_items` has
    shape (query_count, member_count, k), and is padded with -1. An item that ties with the highest
    omitted item is omitted too.

    `allowed` is a mask of the candidate items, or None. A query skips the items in row
    `excluded_rows[query]` of the CSR structure (`indptr`, `indices`).
    """
    cdef Py_ssize_t member, query, k, item
    cdef Py_ssize_t item_count = member_scores[0].shape[1]
    cdef int count = top_items.shape[2]
    cdef TopSelector selector
    selector.group_count = (2 * count // WORD_BITS + 1) * WORD_BITS
    selector.length = (item_count // selector.group_count + 1) * selector.group_count
    cdef float[::1] memory = np.empty(2 * selector.length + selector.group_count, np.float32)
    cdef float* values = &memory[0]
    selector.values = values
    selector.indices = <int*> (values + selector.length)
    selector.maxima = values + 2 * selector.length
    cdef const float* scores
    cdef bint allows_all = allowed is None
    for item in range(item_count, selector.length):
        values[item] = -INFINITY
    for member in range(len(member_scores)):
        scores = <const float*> get_pointer(member_scores[member], b"f")
        with nogil:
            for query in range(top_items.shape[0]):
                memcpy(values, scores + query * item_count, item_count * sizeof(float))
                if not allows_all:
                    for item in range(item_count):
                        values[item] = values[item] if allowed[item] else -INFINITY
                for k in range(indptr[excluded_rows[query]], indptr[excluded_rows[query] + 1]):
                    values[indices[k]] = -INFINITY
                collect_top_indices(selector, &top_items[query, member, 0], count)


cdef inline uint64_t get_bit_mask(int item) noexcept nogil:
    """Return the bit of `item` within word `item >> 6` of a bitset."""
    return <uint64_t> 1 << (item & 63)


cdef inline void add_to_bitset(uint64_t* bitset, const int* items, Py_ssize_t count) noexcept nogil:
    """Set the bits of `count` `items`, in which -1 is padding."""
    cdef Py_ssize_t k
    for k in range(count):
        if items[k] >= 0:
            bitset[items[k] >> 6] |= get_bit_mask(items[k])


def merge_candidates(
    const int[:, ::1] proposed,
    const int[::1] shared,
    const int[::1] sample,
    const float[::1] sample_weights,
    excluded,
):
    """Merge each query's `proposed` items with `shared` and `sample`, without `excluded` items.

    `proposed` has a row for each query, in which -1 is padding. The `shared` items are proposed for
    every query. `sample` holds sorted items, with their `sample_weights`. `excluded` is a CSR
    matrix of shape (query_count, item_count).

    Return (indptr, queries, items, is_proposed, weights). The last four have an entry for each
    distinct query and item, sorted by both. The weight of a proposed item is 1.
    """
    cdef Py_ssize_t query_count = proposed.shape[0]
    cdef Py_ssize_t item_count = excluded.shape[1]
    cdef Py_ssize_t max_length = proposed.shape[1] + shared.shape[0] + sample.shape[0]
    cdef Py_ssize_t capacity = query_count * min(max_length, item_count)
    indptr_array = np.zeros(query_count + 1, np.int32)
    query_array = np.empty(capacity, np.int32)
    item_array = np.empty(capacity, np.int32)
    is_proposed_array = np.empty(capacity, np.bool_)
    weight_array = np.empty(capacity, np.float32)
    cdef int* indptr = <int*> get_pointer(indptr_array, b"i")
    cdef int* queries = <int*> get_pointer(query_array, b"i")
    cdef int* items = <int*> get_pointer(item_array, b"i")
    cdef unsigned char* is_proposed = <unsigned char*> get_pointer(is_proposed_array, b"?")
    cdef float* weights = <float*> get_pointer(weight_array, b"f")
    cdef const int* excluded_indptr = <const int*> get_pointer(excluded.indptr, b"i")
    cdef const int* excluded_items = <const int*> get_pointer(excluded.indices, b"i")
    cdef Py_ssize_t word_count = item_count // WORD_BITS + 1
    cdef uint64_t* listed_bits = <uint64_t*> calloc(2 * word_count, sizeof(uint64_t))
    if not listed_bits:
        raise MemoryError
    cdef uint64_t* proposed_bits = listed_bits + word_count
    cdef Py_ssize_t query, k, word, sample_index
    cdef Py_ssize_t size = 0
    cdef uint64_t mask
    cdef int item
    with nogil:
        for query in range(query_count):
            if proposed.shape[1]:
                add_to_bitset(proposed_bits, &proposed[query, 0], proposed.shape[1])
            if shared.shape[0]:
                add_to_bitset(proposed_bits, &shared[0], shared.shape[0])
            memcpy(listed_bits, proposed_bits, word_count * sizeof(uint64_t))
            if sample.shape[0]:
                add_to_bitset(listed_bits, &sample[0], sample.shape[0])
            for k in range(excluded_indptr[query], excluded_indptr[query + 1]):
                listed_bits[excluded_items[k] >> 6] &= ~get_bit_mask(excluded_items[k])
            sample_index = 0
            for word in range(word_count):
                mask = listed_bits[word]
                while mask:
                    item = WORD_BITS * word + count_trailing_zeros(mask)
                    mask &= mask - 1
                    queries[size] = query
                    items[size] = item
                    weights[size] = 1
                    is_proposed[size] = (proposed_bits[word] & get_bit_mask(item)) != 0
                    if not is_proposed[size]:
                        while sample[sample_index] < item:
                            sample_index += 1
                        weights[size] = sample_weights[sample_index]
                    size += 1
                proposed_bits[word] = 0
            indptr[query + 1] = size
    free(listed_bits)
    return (
        indptr_array,
        query_array[:size],
        item_array[:size],
        is_proposed_array[:size],
        weight_array[:size],
    )


cdef struct Table:
    # A float32 array that broadcasts to (query_count, item_count). The strides are in elements.
    const float* values  # NULL if a function computes the input
    Py_ssize_t query_stride
    Py_ssize_t item_stride


cdef Table create_table(array, Py_ssize_t query_count, Py_ssize_t item_count) except *:
    """Return a view of `array`, which is valid while the caller holds a reference to it."""
    cdef Py_buffer buffer
    PyObject_GetBuffer(array, &buffer, PyBUF_RECORDS_RO)
    cdef Table table = Table(<const float*> buffer.buf, 0, 0)
    cdef bint is_valid = buffer.ndim <= 2 and strcmp(buffer.format, b"f") == 0
    cdef int last_axis = buffer.ndim - 1
    if last_axis >= 0 and buffer.shape[last_axis] != 1:
        is_valid &= buffer.shape[last_axis] == item_count
        table.item_stride = buffer.strides[last_axis] // 4
    if last_axis >= 1 and buffer.shape[0] != 1:
        is_valid &= buffer.shape[0] == query_count
        table.query_stride = buffer.strides[0] // 4
    PyBuffer_Release(&buffer)
    if not is_valid:
        raise ValueError(
            f"an input table must be float32 and broadcast to {(query_count, item_count)}, but is "
            f"{array.dtype} of shape {array.shape}"
        )
    return table


cdef void gather_table(
    Table table, const int* queries, const int* items, Py_ssize_t pair_count, float* out
) noexcept nogil:
    """Write the entries of `table` at `queries` and `items` to `out`."""
    cdef Py_ssize_t k
    cdef float value
    if table.query_stride:
        for k in range(pair_count):
            out[k] = table.values[queries[k] * table.query_stride + items[k] * table.item_stride]
    elif table.item_stride:
        for k in range(pair_count):
            out[k] = table.values[items[k] * table.item_stride]
    else:
        value = table.values[0]
        for k in range(pair_count):
            out[k] = value


def gather_inputs(
    list lookups, Py_ssize_t query_count, Py_ssize_t item_count, query_indices, items, out
):
    """Fill `out`, of shape (input_count, pair_count), with the inputs of `lookups` for the pairs.

    A lookup is either a float32 table that broadcasts to (query_count, item_count), or a function
    of `query_indices` and `items` that returns one row of `out` or a matrix of several.
    """
    cdef const int* query_pointer = <const int*> get_pointer(query_indices, b"i")
    cdef const int* item_pointer = <const int*> get_pointer(items, b"i")
    cdef float* inputs = <float*> get_pointer(out, b"f")
    cdef Py_ssize_t input_count = len(out)
    cdef Py_ssize_t pair_count = len(items)
    cdef Py_ssize_t row = 0
    cdef Py_ssize_t row_count
    cdef Table* tables = <Table*> calloc(input_count, sizeof(Table))
    if not tables:
        raise MemoryError
    try:
        for lookup in lookups:
            row_count = 1
            if callable(lookup):
                values = lookup(query_indices, items)
                if values.ndim == 2:
                    row_count = len(values)
                if row + row_count <= input_count:
                    out[row : row + row_count] = values
            elif row < input_count:
                tables[row] = create_table(lookup, query_count, item_count)
            row += row_count
        if row != input_count:
            raise ValueError(f"the lookups give {row} inputs, but out has {input_count} rows")
        with nogil:
            for row in range(input_count):
                if tables[row].values:
                    gather_table(
                        tables[row], query_pointer, item_pointer, pair_count,
                        inputs + row * pair_count,
                    )
    finally:
        free(tables)


def compute_moments(
    const float[:, ::1] scores,
    const int[::1] indptr,
    const float[::1] weights,
    float[:, ::1] means,
    float[:, ::1] scales,
):
    """Compute the weighted moments of `scores`, separately for each member and query.

    `scores` has a row for each member, and the candidates of a query are the columns
    `indptr[query]:indptr[query + 1]`. `means` and `scales` have shape (member_count, query_count).
    They receive the weighted mean and the inverse standard deviation, which is 0 for scores that
    are constant.
    """
    cdef Py_ssize_t member, query, k
    cdef double weight_sum, mean, weighted_squares, squared_norm, variance, value
    with nogil:
        for member in range(means.shape[0]):
            for query in range(means.shape[1]):
                weight_sum = 0
                mean = 0
                weighted_squares = 0
                squared_norm = 0
                for k in range(indptr[query], indptr[query + 1]):
                    value = scores[member, k]
                    weight_sum += weights[k]
                    mean += weights[k] * value
                    weighted_squares += weights[k] * value * value
                    squared_norm += value * value
                mean /= max(weight_sum, 1)
                variance = weighted_squares / max(weight_sum, 1) - mean * mean
                means[member, query] = mean
                scales[member, query] = 0
                # A smaller variance comes from rounding error or from tie-breaking terms.
                if variance > 1e-4 * mean * mean + 1e-9 * squared_norm + 1e-18:
                    scales[member, query] = 1 / sqrt(variance)


def rescale_scores(
    float[:, ::1] scores,
    const int[::1] indptr,
    const float[:, ::1] means,
    const float[:, ::1] scales,
    float compression,
):
    """Replace each score in place by z / sqrt(1 + `compression` |z|), for its z-score z.

    The other arguments are as in `compute_moments`.
    """
    cdef Py_ssize_t member, query, k, length
    cdef float mean, scale, z_score
    cdef float* values
    with nogil:
        for member in range(means.shape[0]):
            for query in range(means.shape[1]):
                length = indptr[query + 1] - indptr[query]
                if not length:
                    continue
                mean = means[member, query]
                scale = scales[member, query]
                values = &scores[member, indptr[query]]
                for k in range(length):
                    z_score = (values[k] - mean) * scale
                    values[k] = z_score / sqrtf(<float> 1 + compression * fabsf(z_score))


def prune_below_mean(
    const int[::1] indptr, int[::1] items, const unsigned char[::1] is_proposed, float[::1] scores
):
    """Keep the proposed items that score at least the mean of their query's proposed items.

    The kept entries are compacted to the front of `items` and `scores`, in place. Return their
    `indptr`, and the mean of each query.
    """
    indptr_array = np.zeros(indptr.shape[0], np.int32)
    mean_array = np.empty(indptr.shape[0] - 1, np.float32)
    cdef int[::1] kept_indptr = indptr_array
    cdef float[::1] means = mean_array
    cdef Py_ssize_t query, k, proposed_count
    cdef Py_ssize_t kept_count = 0
    cdef double score_sum
    cdef bint is_kept
    with nogil:
        for query in range(means.shape[0]):
            score_sum = 0
            proposed_count = 0
            for k in range(indptr[query], indptr[query + 1]):
                score_sum += is_proposed[k] * scores[k]
                proposed_count += is_proposed[k]
            means[query] = score_sum / max(proposed_count, 1)
            for k in range(indptr[query], indptr[query + 1]):
                is_kept = is_proposed[k] & (scores[k] >= means[query])
                items[kept_count] = items[k]
                scores[kept_count] = scores[k]
                kept_count += is_kept
            kept_indptr[query + 1] = kept_count
    return indptr_array, mean_array
