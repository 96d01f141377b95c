"""Propagation of histories over a sparse item graph, which gives the scores of `graph_filter`.

A query costs time in proportion to the edges that it visits, not to the number of items. All
methods run the same code for one query at a time, so a score does not depend on the batch or on the
method that returns it.

`histories` is a csr_array of shape (query_count, item_count), with non-negative float32 values and
int32 indices. `scratch` has 2 * item_count elements. It must be zero on entry, and is zero again on
return.
"""

from libc.math cimport sqrtf
from libc.stdlib cimport free, malloc
from libc.string cimport memset

from tagrec_cli.kernels.csr cimport CsrView, add_scaled_row, clear_columns, create_view
from tagrec_cli.kernels.selection cimport find_threshold
from tagrec_cli.kernels.simd cimport (
    LANES, add_weighted_rows, dot, inline_void, prefetch, prefetch_row,
)

cdef enum:
    LOOKAHEAD = 2  # rows between a prefetch and its use
    FLOATS_PER_LINE = 16  # in one cache line


cdef struct Workspace:
    # The state of one query. Each array but `query_embedding` has an element for each item.
    float* first_order  # the history times the graph; then multiplied by the filter's gains
    float* second_order  # the frontier times the graph
    float second_order_weight  # of `second_order` in a score
    float max_second_order  # set only on request, since tracking it is slow
    bint tracks_maximum
    int* support  # the items at which `first_order` is positive, and one spare element
    float* values  # one for each item of `support`
    Py_ssize_t support_size
    int* frontier  # the items at which `first_order` is largest, and one spare element
    Py_ssize_t frontier_size
    float* query_embedding


cdef inline float get_score(const Workspace* work, Py_ssize_t item) noexcept nogil:
    return work.first_order[item] + work.second_order_weight * work.second_order[item]


cdef inline inline_void prefetch_edges(CsrView graph, int item) noexcept nogil:
    """Prefetch the start of the edges of `item`. The hardware prefetcher continues from there."""
    cdef Py_ssize_t line
    for line in range(6):
        prefetch(graph.indices + graph.indptr[item] + FLOATS_PER_LINE * line)
        prefetch(graph.data + graph.indptr[item] + FLOATS_PER_LINE * line)


cdef void propagate_history(
    CsrView graph, const int* items, const float* weights, Py_ssize_t length, Workspace* work
) noexcept nogil:
    """Set `first_order` and `support` for the history that has `items` with `weights`."""
    cdef float* sums = work.first_order
    cdef int* support = work.support
    cdef Py_ssize_t k, edge
    cdef Py_ssize_t size = 0
    cdef int target
    cdef float weight, previous, total
    for k in range(length):
        if k + LOOKAHEAD < length:
            prefetch_edges(graph, items[k + LOOKAHEAD])
        weight = weights[k]
        for edge in range(graph.indptr[items[k]], graph.indptr[items[k] + 1]):
            target = graph.indices[edge]
            previous = sums[target]
            total = previous + weight * graph.data[edge]
            sums[target] = total
            support[size] = target
            size += (previous == 0) & (total > 0)
    work.support_size = size


cdef void select_frontier(Workspace* work, Py_ssize_t max_size) noexcept nogil:
    """Set `frontier` to the at most `max_size` items with the largest `first_order`."""
    cdef Py_ssize_t k
    cdef Py_ssize_t size = 0
    for k in range(work.support_size):
        work.values[k] = work.first_order[work.support[k]]
    cdef float threshold = find_threshold(work.values, work.support_size, max_size, 0)
    for k in range(work.support_size):
        work.frontier[size] = work.support[k]
        size += work.values[k] > threshold
    work.frontier_size = size


cdef float propagate_frontier(CsrView graph, Workspace* work) noexcept nogil:
    """Set `second_order`, and return the scale that fits it to `first_order` on the frontier."""
    cdef float* sums = work.second_order
    cdef Py_ssize_t k, edge
    cdef int item
    cdef float weight, total
    cdef float max_total = 0
    cdef double product = 0
    cdef double squared_norm = 0
    for k in range(work.frontier_size):
        if k + LOOKAHEAD < work.frontier_size:
            prefetch_edges(graph, work.frontier[k + LOOKAHEAD])
        item = work.frontier[k]
        weight = work.first_order[item]
        if not work.tracks_maximum:
            add_scaled_row(graph, item, weight, sums)
            continue
        for edge in range(graph.indptr[item], graph.indptr[item + 1]):
            total = sums[graph.indices[edge]] + weight * graph.data[edge]
            sums[graph.indices[edge]] = total
            max_total = max(total, max_total)
    work.max_second_order = max_total
    for k in range(work.frontier_size):
        item = work.frontier[k]
        product += <double> sums[item] * work.first_order[item]
        squared_norm += <double> sums[item] * sums[item]
    return product / squared_norm if squared_norm > 0 else 0


cdef void apply_saturation(Workspace* work, float weight) noexcept nogil:
    """Divide `first_order` by 1 + `weight` * `second_order` / `first_order`."""
    cdef Py_ssize_t k
    cdef int item
    cdef float value
    for k in range(work.support_size):
        item = work.support[k]
        value = work.values[k]
        work.first_order[item] = value * (value / (value + weight * work.second_order[item]))


cdef void extend_support(CsrView graph, Workspace* work) noexcept nogil:
    """Append to `support` the items that only `second_order` reaches, and set their `values`.

    This resets `second_order` to zero, so that no item is appended twice.
    """
    cdef Py_ssize_t k, edge
    cdef Py_ssize_t size = work.support_size
    cdef int item, target
    for k in range(size):
        work.second_order[work.support[k]] = 0
    for k in range(work.frontier_size):
        item = work.frontier[k]
        for edge in range(graph.indptr[item], graph.indptr[item + 1]):
            target = graph.indices[edge]
            work.support[size] = target
            work.values[size] = work.second_order_weight * work.second_order[target]
            size += work.second_order[target] > 0
            work.second_order[target] = 0
    work.support_size = size


cdef class Propagator:
    """The graph and the parameters of a filter. `GraphFilter` defines the scores.

    `graph` is a square csr_array with non-negative float32 values and int32 indices. `embeddings`
    is a padded matrix with a row of unit or zero norm for each item, and may have no columns.
    """

    cdef object matrix  # owns the memory of `graph`
    cdef const float[:, ::1] embeddings
    cdef CsrView graph
    cdef Py_ssize_t item_count, frontier_size
    cdef float saturation, smoothing, low_pass_weight

    def __init__(self, graph, embeddings, frontier_size, saturation, smoothing, low_pass_weight):
        self.matrix = graph
        self.graph = create_view(graph)
        self.embeddings = embeddings
        self.item_count = graph.shape[0]
        self.frontier_size = frontier_size
        self.saturation = saturation
        self.smoothing = smoothing
        self.low_pass_weight = low_pass_weight if embeddings.shape[1] >= LANES else 0

    def score_all_items(self, histories, float[::1] scratch, float[:, ::1] out):
        """Fill `out`, of shape (query_count, item_count), with the scores of `histories`."""
        cdef CsrView rows = create_view(histories)
        cdef Workspace work = self.allocate_workspace(scratch)
        cdef Py_ssize_t query, item
        cdef float* scores
        with nogil:
            for query in range(out.shape[0]):
                self.filter_history(rows, query, &work)
                scores = &out[query, 0]
                for item in range(self.item_count):
                    scores[item] = get_score(&work, item)
                self.reset_workspace(&work)
        free(work.support)

    def score_pairs(
        self,
        histories,
        const int[::1] indptr,
        const int[::1] items,
        float[::1] scratch,
        float[::1] out,
    ):
        """Fill `out` with the scores of `histories` in the CSR structure (`indptr`, `items`)."""
        cdef CsrView rows = create_view(histories)
        cdef Workspace work = self.allocate_workspace(scratch)
        cdef Py_ssize_t query, k
        with nogil:
            for query in range(indptr.shape[0] - 1):
                if indptr[query] == indptr[query + 1]:
                    continue
                self.filter_history(rows, query, &work)
                for k in range(indptr[query], indptr[query + 1]):
                    out[k] = get_score(&work, items[k])
                self.reset_workspace(&work)
        free(work.support)

    def select_candidates(
        self,
        histories,
        const int[::1] counts,
        const float[::1] offsets,
        float max_offset,
        float[::1] scratch,
        int[::1] indptr,
        int[::1] items,
        float[::1] scores,
    ):
        """Write the highest scores of `histories`, plus the items' `offsets`, as a CSR matrix.

        A query gets at most `counts[query]` items, in any order, and they outscore all others.
        `offsets` are between 0 and `max_offset`. `items` and `scores` have `sum(counts)` elements.
        """
        cdef CsrView rows = create_view(histories)
        cdef Workspace work = self.allocate_workspace(scratch)
        cdef Py_ssize_t query, k
        cdef Py_ssize_t size = 0
        cdef float threshold
        work.tracks_maximum = True
        with nogil:
            indptr[0] = 0
            for query in range(counts.shape[0]):
                self.filter_history(rows, query, &work)
                threshold = self.find_score_threshold(&work, counts[query], &offsets[0], max_offset)
                for k in range(work.support_size):
                    if work.values[k] > threshold:
                        items[size] = work.support[k]
                        scores[size] = work.values[k]
                        size += 1
                indptr[query + 1] = size
                self.reset_workspace(&work)
        free(work.support)

    cdef Workspace allocate_workspace(self, float[::1] scratch) except *:
        """Return an empty workspace. The caller frees its `support`."""
        cdef Workspace work
        cdef Py_ssize_t length = self.item_count + 1
        work.support = <int*> malloc(4 * (3 * length + self.embeddings.shape[1]))
        if not work.support:
            raise MemoryError
        work.frontier = work.support + length
        work.values = <float*> (work.frontier + length)
        work.query_embedding = work.values + length
        work.tracks_maximum = False
        work.first_order = &scratch[0]
        work.second_order = &scratch[self.item_count]
        return work

    cdef void filter_history(self, CsrView rows, Py_ssize_t query, Workspace* work) noexcept nogil:
        """Prepare `work` for `get_score`, for the history in row `query` of `rows`."""
        cdef const int* items = rows.indices + rows.indptr[query]
        cdef const float* weights = rows.data + rows.indptr[query]
        cdef Py_ssize_t length = rows.indptr[query + 1] - rows.indptr[query]
        cdef float scale = 0
        work.max_second_order = 0
        propagate_history(self.graph, items, weights, length, work)
        select_frontier(work, self.frontier_size + length)
        if self.saturation or self.smoothing:
            scale = propagate_frontier(self.graph, work)
            apply_saturation(work, self.saturation * scale)
        work.second_order_weight = self.smoothing * scale
        if self.low_pass_weight:
            self.apply_low_pass(items, weights, length, work)

    cdef void apply_low_pass(
        self, const int* items, const float* weights, Py_ssize_t length, Workspace* work
    ) noexcept nogil:
        """Raise `first_order` on the frontier by each item's cosine with the history."""
        cdef const float* embeddings = &self.embeddings[0, 0]
        cdef Py_ssize_t width = self.embeddings.shape[1]
        cdef float* query = work.query_embedding
        cdef Py_ssize_t k
        cdef int item
        cdef float product
        add_weighted_rows(width, embeddings, items, weights, length, 0, NULL, query)
        cdef float norm = sqrtf(dot(query, query, width))
        if not norm:
            return
        for k in range(work.frontier_size):
            if k + LOOKAHEAD < work.frontier_size:
                prefetch_row(embeddings + work.frontier[k + LOOKAHEAD] * width, width)
            item = work.frontier[k]
            product = max(dot(query, embeddings + item * width, width), <float> 0)
            work.first_order[item] *= 1 + self.low_pass_weight * product / norm

    cdef float find_score_threshold(
        self, Workspace* work, Py_ssize_t count, const float* offsets, float max_offset
    ) noexcept nogil:
        """Set `values` to scores plus `offsets`, and return what only the `count` highest exceed.

        No item outside `support` exceeds the result. `get_score` is invalid afterwards.
        """
        cdef Py_ssize_t k
        cdef Py_ssize_t first_size = work.support_size
        cdef float max_unlisted_score = work.second_order_weight * work.max_second_order
        cdef float threshold
        for k in range(first_size):
            work.values[k] = get_score(work, work.support[k]) + offsets[work.support[k]]
        threshold = find_threshold(work.values, first_size, count, 0)
        # The margin covers the rounding of a score.
        if work.second_order_weight and threshold < 1.001 * (max_unlisted_score + max_offset):
            extend_support(self.graph, work)
            for k in range(first_size, work.support_size):
                work.values[k] += offsets[work.support[k]]
            threshold = find_threshold(work.values, work.support_size, count, 0)
        return max(threshold, max_offset)

    cdef void reset_workspace(self, Workspace* work) noexcept nogil:
        """Reset `first_order` and `second_order` to zero."""
        cdef Py_ssize_t k
        cdef Py_ssize_t edge_count = 0
        cdef CsrView graph = self.graph
        for k in range(work.support_size):
            work.first_order[work.support[k]] = 0
        if not (self.saturation or self.smoothing):
            return
        for k in range(work.frontier_size):
            edge_count += graph.indptr[work.frontier[k] + 1] - graph.indptr[work.frontier[k]]
        if FLOATS_PER_LINE * edge_count > self.item_count:
            memset(work.second_order, 0, self.item_count * sizeof(float))
            return
        for k in range(work.frontier_size):
            clear_columns(graph, work.frontier[k], work.second_order)
