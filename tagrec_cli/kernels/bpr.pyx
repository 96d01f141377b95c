"""SGD on the BPR loss, with weight decay and an optional Gaussian prior on each embedding."""

from tagrec_cli.kernels.simd cimport (
    LANES, MAX_CACHED_FLOATS, dispatch_width, inline_void, load, maximum, prefetch_row, sigmoid,
    splat, store, sum_lanes, sum_lanes_batch, vec,
)

cdef enum:
    # Triples whose margins are computed before any of their steps. The sigmoids then share SIMD
    # vectors, and no step stalls on its margin.
    BATCH_SIZE = 16


cdef struct TrainingState:
    float* users
    float* items
    const float* user_prior
    const float* item_prior
    const float* user_decay
    float item_decay
    float learning_rate
    bint should_prefetch


cdef inline_void apply_steps(
    Py_ssize_t width,
    bint has_prior,
    TrainingState state,
    const int* triples,
    Py_ssize_t stride,
    int count,
    const float* step_sizes,
) noexcept nogil:
    """Move the three embeddings of each of `count` triples, which are `stride` ints apart."""
    cdef Py_ssize_t k, v, d
    cdef float* user_row
    cdef float* positive_row
    cdef float* negative_row
    cdef vec user, positive, negative, step, user_decay, prior
    cdef vec item_decay = splat(state.item_decay)
    for k in range(count):
        user_row = state.users + triples[k * stride] * width
        positive_row = state.items + triples[k * stride + 1] * width
        negative_row = state.items + triples[k * stride + 2] * width
        if positive_row == negative_row:
            continue
        step = splat(step_sizes[k])
        user_decay = splat(state.user_decay[triples[k * stride]])
        for v in range(width // LANES):
            d = v * LANES
            user = load(user_row + d)
            positive = load(positive_row + d)
            negative = load(negative_row + d)
            if has_prior:
                prior = load(state.user_prior + (user_row - state.users) + d)
                store(user_row + d, user_decay * user + prior + step * (positive - negative))
                prior = load(state.item_prior + (positive_row - state.items) + d)
                store(positive_row + d, item_decay * positive + prior + step * user)
                prior = load(state.item_prior + (negative_row - state.items) + d)
                store(negative_row + d, item_decay * negative + prior - step * user)
            else:
                store(user_row + d, user_decay * user + step * (positive - negative))
                store(positive_row + d, item_decay * positive + step * user)
                store(negative_row + d, item_decay * negative - step * user)


cdef inline_void prefetch_triple(
    Py_ssize_t width, bint has_prior, TrainingState state, const int* triple
) noexcept nogil:
    prefetch_row(state.users + triple[0] * width, width)
    prefetch_row(state.items + triple[1] * width, width)
    prefetch_row(state.items + triple[2] * width, width)
    if has_prior:
        prefetch_row(state.user_prior + triple[0] * width, width)
        prefetch_row(state.item_prior + triple[1] * width, width)
        prefetch_row(state.item_prior + triple[2] * width, width)


cdef inline_void train_batch(
    Py_ssize_t width,
    bint has_prior,
    TrainingState state,
    const int* triples,
    Py_ssize_t stride,
    int count,
    bint should_prefetch,
    vec* loss_bound,
) noexcept nogil:
    """Compute the margins of `count` triples, which are `stride` ints apart, then take their steps.

    The lanes of `loss_bound` gain max(-margin, 0).
    """
    cdef vec products[LANES]
    cdef float step_sizes[BATCH_SIZE]
    cdef vec margin
    cdef const int* triple
    cdef const float* user
    cdef const float* positive
    cdef const float* negative
    cdef Py_ssize_t group, k, v, d
    for group in range(BATCH_SIZE // LANES):
        for k in range(LANES):
            if group * LANES + k >= count:
                products[k] = splat(0)
                continue
            triple = triples + (group * LANES + k) * stride
            if should_prefetch:
                prefetch_triple(width, has_prior, state, triple + 3)
            user = state.users + triple[0] * width
            positive = state.items + triple[1] * width
            negative = state.items + triple[2] * width
            margin = load(user) * (load(positive) - load(negative))
            for v in range(1, width // LANES):
                d = v * LANES
                margin += load(user + d) * (load(positive + d) - load(negative + d))
            products[k] = margin
        margin = sum_lanes_batch(products)
        loss_bound[0] += maximum(-margin, splat(0))
        store(step_sizes + group * LANES, state.learning_rate * sigmoid(-margin))
    apply_steps(width, has_prior, state, triples, stride, count, step_sizes)


cdef inline_void train_batches(
    Py_ssize_t width,
    bint has_prior,
    TrainingState state,
    const int* triples,
    Py_ssize_t count,
    vec* loss_bound,
) noexcept nogil:
    """Train on `count` triples, taking each batch from BATCH_SIZE equal segments of the list.

    The triples of a batch then have different users, whose rows stay cached for the next batch. The
    remainder is trained one triple at a time.
    """
    cdef Py_ssize_t k
    cdef Py_ssize_t batch_count = count // BATCH_SIZE
    cdef Py_ssize_t prefetch_count = max(batch_count - 1, 0) if state.should_prefetch else 0
    for k in range(prefetch_count):
        train_batch(
            width, has_prior, state, triples + 3 * k, 3 * batch_count, BATCH_SIZE, True, loss_bound
        )
    for k in range(prefetch_count, batch_count):
        train_batch(
            width, has_prior, state, triples + 3 * k, 3 * batch_count, BATCH_SIZE, False, loss_bound
        )
    for k in range(batch_count * BATCH_SIZE, count):
        train_batch(width, has_prior, state, triples + 3 * k, 0, 1, False, loss_bound)


def train_triples(
    float[:, ::1] users,
    float[:, ::1] items,
    const int[:, ::1] triples,
    float learning_rate,
    const float[::1] user_decay,
    float item_decay,
    const float[:, ::1] user_prior,
    const float[:, ::1] item_prior,
):
    """Take one SGD step on `users` and `items`, in place, for each row of `triples`.

    A triple is (user, positive item, negative item), and is skipped if its items are equal. A step
    is `row = decay * row + prior - learning_rate * gradient of the logistic loss`. `user_decay` has
    a multiplier for each user. The priors have the shapes of `users` and `items`, or are both None.

    Return the sum of max(-margin, 0) over the triples, which is a lower bound on the loss.
    """
    cdef vec loss_bound = splat(0)
    cdef TrainingState state
    cdef Py_ssize_t width = users.shape[1]
    cdef Py_ssize_t count = triples.shape[0]
    state.users = &users[0, 0]
    state.items = &items[0, 0]
    state.user_prior = NULL
    state.item_prior = NULL
    if user_prior is not None:
        state.user_prior = &user_prior[0, 0]
        state.item_prior = &item_prior[0, 0]
    state.user_decay = &user_decay[0]
    state.item_decay = item_decay
    state.learning_rate = learning_rate
    state.should_prefetch = (users.shape[0] + items.shape[0]) * width > MAX_CACHED_FLOATS
    with nogil:
        # `has_prior` is a literal, so that each case is compiled without the other's branches.
        if state.user_prior:
            dispatch_width(train_batches, width, True, state, &triples[0, 0], count, &loss_bound)
        else:
            dispatch_width(train_batches, width, False, state, &triples[0, 0], count, &loss_bound)
    return sum_lanes(loss_bound)
