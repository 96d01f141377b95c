"""Exact maximum inner product search, with bounds that prune most of the products.

The items are sorted by descending norm, rotated onto their principal axes, and stored in blocks of
BLOCK_SIZE. By the Cauchy-Schwarz inequality, a query is complete once its norm times the next
item's norm is below its k-th best score.

The coordinates are divided into stages, and a vector's tail is what follows a stage. Within a
block, the product so far plus the product of the tail norms is another upper bound, which usually
makes the later stages unnecessary.
"""

from libc.math cimport INFINITY, isfinite, sqrtf
from libc.stdlib cimport free, malloc

from tagrec_cli.kernels.simd cimport (
    LANES, has_entry, has_nonnegative_lane, inline_void, load, maximum, splat, store, vec,
)

cdef enum:
    BLOCK_SIZE = 16  # items whose coordinates are interleaved
    GROUP_SIZE = 4  # queries that share each load of a block
    TILE_SIZE = 8  # blocks that all queries read while they are in the cache


cdef struct SearchState:
    const float* queries  # rotated, of shape (query_count, width)
    const float* query_tail_norms  # shape (query_count, bound_count)
    Py_ssize_t width
    const int* tail_starts  # the coordinates at which a bound is checked
    Py_ssize_t bound_count
    const float* coordinates
    const float* tail_norms
    Py_ssize_t block_count
    const int* items
    const int* tie_order
    const unsigned char* allowed  # may be NULL
    const int* excluded_rows
    const int* indptr
    const int* indices
    Py_ssize_t count  # results for each query
    int* top_items
    float* top_scores


cdef inline float get_threshold(const SearchState* state, int query) noexcept nogil:
    """Return the lowest score among the current results of `query`."""
    return state.top_scores[(query + 1) * state.count - 1]


cdef inline bint is_excluded(const SearchState* state, int query, int item) noexcept nogil:
    return has_entry(state.indptr, state.indices, state.excluded_rows[query], item)


cdef inline bint is_ranked_higher(
    const SearchState* state, float score, int item, float other_score, int other_item
) noexcept nogil:
    return score > other_score or (
        score == other_score and state.tie_order[item] < state.tie_order[other_item]
    )


cdef void insert_results(
    const SearchState* state, int query, const float* products, const int* items
) noexcept nogil:
    """Insert into the sorted results of `query` those `items` of one block that belong there."""
    cdef int* top_items = state.top_items + query * state.count
    cdef float* top_scores = state.top_scores + query * state.count
    cdef Py_ssize_t k, rank
    cdef int item
    for k in range(BLOCK_SIZE):
        item = items[k]
        rank = state.count - 1
        if products[k] < top_scores[rank] or item < 0:
            continue
        if not is_ranked_higher(state, products[k], item, top_scores[rank], top_items[rank]):
            continue
        if (state.allowed and not state.allowed[item]) or is_excluded(state, query, item):
            continue
        while rank and is_ranked_higher(
            state, products[k], item, top_scores[rank - 1], top_items[rank - 1]
        ):
            top_items[rank] = top_items[rank - 1]
            top_scores[rank] = top_scores[rank - 1]
            rank -= 1
        top_items[rank] = item
        top_scores[rank] = products[k]


cdef inline inline_void add_products(
    int query_count,
    const float** queries,
    const SearchState* state,
    Py_ssize_t block,
    Py_ssize_t start,
    Py_ssize_t stop,
    vec* sums,
) noexcept nogil:
    """Add the products of `queries` with `block`, over the stage `start:stop`, to `sums`."""
    cdef const float* rows = (
        state.coordinates + (start * state.block_count + block * (stop - start)) * BLOCK_SIZE
    )
    cdef Py_ssize_t d, q, v
    for d in range(start, stop):
        for q in range(query_count):
            for v in range(BLOCK_SIZE // LANES):
                sums[q * (BLOCK_SIZE // LANES) + v] += (
                    queries[q][d] * load(rows + (d - start) * BLOCK_SIZE + v * LANES)
                )


cdef inline inline_void scan_block(
    int query_count,
    const SearchState* state,
    const int* group,
    Py_ssize_t block,
) noexcept nogil:
    """Score one block for the `query_count` queries in `group`, and update their results.

    The tails are skipped once no upper bound reaches its query's threshold.
    """
    cdef const float* tail_norms = state.tail_norms + block * state.bound_count * BLOCK_SIZE
    cdef const int* items = state.items + block * BLOCK_SIZE
    cdef vec sums[GROUP_SIZE * BLOCK_SIZE]
    cdef vec bound, margin
    cdef const float* queries[GROUP_SIZE]
    cdef float products[BLOCK_SIZE]
    cdef float query_tail_norm, threshold
    cdef Py_ssize_t q, v, stage
    cdef Py_ssize_t start = 0
    cdef Py_ssize_t vector_count = BLOCK_SIZE // LANES
    for q in range(query_count):
        queries[q] = state.queries + group[q] * state.width
        for v in range(vector_count):
            sums[q * vector_count + v] = splat(0)

    for stage in range(state.bound_count):
        add_products(query_count, queries, state, block, start, state.tail_starts[stage], sums)
        start = state.tail_starts[stage]
        margin = splat(-INFINITY)
        for q in range(query_count):
            query_tail_norm = state.query_tail_norms[group[q] * state.bound_count + stage]
            threshold = get_threshold(state, group[q])
            for v in range(vector_count):
                bound = (
                    sums[q * vector_count + v]
                    + query_tail_norm * load(tail_norms + stage * BLOCK_SIZE + v * LANES)
                )
                margin = maximum(margin, bound - threshold)
        if not has_nonnegative_lane(margin):
            return

    add_products(query_count, queries, state, block, start, state.width, sums)
    for q in range(query_count):
        margin = splat(-INFINITY)
        for v in range(vector_count):
            store(products + v * LANES, sums[q * vector_count + v])
            margin = maximum(margin, sums[q * vector_count + v] - get_threshold(state, group[q]))
        if has_nonnegative_lane(margin):
            insert_results(state, group[q], products, items)


cdef float compute_norms(
    const SearchState* state, const float* vector, float* tail_norms
) noexcept nogil:
    """Return the Euclidean norm of `vector`, and write those of its tails to `tail_norms`."""
    cdef float squares = 0
    cdef Py_ssize_t stage
    cdef Py_ssize_t d = state.width
    for stage in range(state.bound_count - 1, -2, -1):  # stage -1 is the whole vector
        while d > (state.tail_starts[stage] if stage >= 0 else 0):
            d -= 1
            squares += vector[d] * vector[d]
        if stage >= 0:
            tail_norms[stage] = sqrtf(squares)
    return sqrtf(squares)


cdef void rotate_vector(
    const float* vector, const float* rotation, Py_ssize_t width, float* out
) noexcept nogil:
    """Set `out` to `vector @ rotation`."""
    cdef Py_ssize_t k, d
    cdef float coordinate
    for d in range(width):
        out[d] = 0
    for k in range(width):
        coordinate = vector[k]
        for d in range(width):
            out[d] += coordinate * rotation[k * width + d]


cdef class InnerProductIndex:
    """The item embeddings, laid out for the search.

    `coordinates` holds the embeddings times `rotation`: for each stage in turn, an array of shape
    (block_count, stage_width, BLOCK_SIZE). The first stage is thus read sequentially. `items` holds
    the items' indices in the same order, padded with -1. `tail_starts` ascends, and must not be
    empty. `tail_norms` has shape (block_count, len(tail_starts), BLOCK_SIZE), and `max_norms` holds
    the largest item norm of each block.
    """

    cdef const float[:, :, ::1] tail_norms
    cdef const float[:, ::1] coordinates, rotation
    cdef const float[::1] max_norms
    cdef const int[::1] items, tail_starts

    def __init__(self, coordinates, tail_norms, max_norms, items, tail_starts, rotation):
        self.coordinates = coordinates
        self.tail_norms = tail_norms
        self.max_norms = max_norms
        self.items = items
        self.tail_starts = tail_starts
        self.rotation = rotation

    def search(
        self,
        const float[:, ::1] queries,
        const int[::1] tie_order,
        const unsigned char[::1] allowed,
        const int[::1] excluded_rows,
        const int[::1] indptr,
        const int[::1] indices,
        int[:, ::1] top_items,
        float[:, ::1] top_scores,
    ):
        """Fill `top_items` and `top_scores` with the k largest inner products of each query.

        Both have shape (query_count, k), are in rank order, and are padded with -1 and -inf. Ties
        go to the lower `tie_order`. `allowed` is a mask of the candidate items, or None. A query
        skips the items in row `excluded_rows[query]` of the CSR structure (`indptr`, `indices`),
        whose indices are sorted.

        Raise FloatingPointError if a query is not finite.
        """
        cdef Py_ssize_t query, k
        cdef Py_ssize_t query_count = queries.shape[0]
        cdef Py_ssize_t width = self.rotation.shape[0]
        if queries.shape[1] != width:
            raise ValueError(f"queries has {queries.shape[1]} columns, but the items have {width}")
        cdef Py_ssize_t bound_count = self.tail_starts.shape[0]
        cdef float* rotated = <float*> malloc(query_count * (width + bound_count + 2) * 4)
        if not rotated:
            raise MemoryError
        cdef float* query_norms = rotated + query_count * width
        cdef float* query_tail_norms = query_norms + query_count
        cdef int* active_queries = <int*> (query_tail_norms + query_count * bound_count)
        cdef float* vector
        cdef bint is_finite = True
        cdef SearchState state = SearchState(
            queries=rotated,
            query_tail_norms=query_tail_norms,
            width=width,
            tail_starts=&self.tail_starts[0],
            bound_count=bound_count,
            coordinates=&self.coordinates[0, 0],
            tail_norms=&self.tail_norms[0, 0, 0],
            block_count=self.max_norms.shape[0],
            items=&self.items[0],
            tie_order=&tie_order[0],
            allowed=NULL,
            excluded_rows=&excluded_rows[0],
            indptr=&indptr[0],
            indices=NULL,
            count=top_items.shape[1],
            top_items=&top_items[0, 0],
            top_scores=&top_scores[0, 0],
        )
        if allowed is not None:
            state.allowed = &allowed[0]
        if indices.shape[0]:
            state.indices = &indices[0]
        with nogil:
            for query in range(query_count):
                vector = rotated + query * width
                rotate_vector(&queries[query, 0], &self.rotation[0, 0], width, vector)
                query_norms[query] = compute_norms(
                    &state, vector, query_tail_norms + query * bound_count
                )
                is_finite &= isfinite(query_norms[query]) != 0
                active_queries[query] = query
            for k in range(query_count * state.count):
                state.top_items[k] = -1
                state.top_scores[k] = -INFINITY
            if is_finite:
                self.scan_blocks(&state, query_norms, active_queries, query_count)
        free(rotated)
        if not is_finite:
            raise FloatingPointError

    cdef void scan_blocks(
        self,
        const SearchState* state,
        const float* query_norms,
        int* active_queries,
        Py_ssize_t active_count,
    ) noexcept nogil:
        """Scan the blocks a tile at a time, dropping complete queries from `active_queries`."""
        cdef Py_ssize_t tile_start = 0
        cdef Py_ssize_t block, k, kept_count
        cdef Py_ssize_t block_count = state.block_count
        cdef int query
        while active_count and tile_start < block_count:
            kept_count = 0
            for k in range(active_count):
                query = active_queries[k]
                active_queries[kept_count] = query
                kept_count += (
                    query_norms[query] * self.max_norms[tile_start] >= get_threshold(state, query)
                )
            active_count = kept_count
            k = 0
            while k < active_count:
                for block in range(tile_start, min(tile_start + TILE_SIZE, block_count)):
                    if k + GROUP_SIZE <= active_count:
                        scan_block(GROUP_SIZE, state, &active_queries[k], block)
                    else:
                        scan_block(1, state, &active_queries[k], block)
                k += GROUP_SIZE if k + GROUP_SIZE <= active_count else 1
            tile_start += TILE_SIZE
