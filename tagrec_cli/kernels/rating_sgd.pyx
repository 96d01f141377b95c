"""SGD on the squared error of ratings, for matrix and tensor models and factorization machines.

Embedding matrices are padded. Column 0 of each is a bias, and the other columns are factors.
"""

from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memmove

from tagrec_cli.kernels.simd cimport (
    LANES, MAX_CACHED_FLOATS, dispatch_all_widths, dot, hash_counter, inline_void, load, prefetch,
    prefetch_row, splat, store, sum_lanes, vec,
)

cdef enum:
    LOOKAHEAD = 12  # ratings between a prefetch and its use
    SWAP_BATCH_SIZE = 64  # swaps that are drawn and prefetched together
    MAX_WIDTH = 4104  # the length of the row buffers on the stack


cdef struct Rating:
    int user
    int item
    int context
    float value


cdef struct TrainingState:
    float* users
    float* items
    float* contexts
    const int* levels
    Py_ssize_t feature_count  # context features; -1 for a tensor model
    bint should_prefetch
    bint should_prefetch_contexts
    float learning_rate
    float decay  # weight decay, as the multiplier of a row at each step
    float prior_step  # moves a tensor model's context factors toward their prior mean
    # Lane-wise values for the first SIMD vector of a row, which holds the bias:
    float is_bias[8]
    float is_factor[8]
    float first_decay[8]


cdef inline vec apply_step(
    const TrainingState* state, Py_ssize_t v, vec values, vec step, vec gradient
) noexcept nogil:
    """Return `decay * values + step * gradient` for SIMD vector `v` of a row.

    The gradient of the bias is 1. Adding 1e-10 keeps unused factors from decaying into subnormal
    numbers, which are slow.
    """
    if v:
        return state.decay * values + splat(1e-10) + step * gradient
    return (
        load(state.first_decay) * values
        + splat(1e-10)
        + step * (load(state.is_factor) * gradient + load(state.is_bias))
    )


cdef inline_void prefetch_user_and_item(
    Py_ssize_t width, const TrainingState* state, const Rating* rating, const Rating* end
) noexcept nogil:
    if state.should_prefetch and rating + LOOKAHEAD < end:
        prefetch_row(state.users + rating[LOOKAHEAD].user * width, width)
        prefetch_row(state.items + rating[LOOKAHEAD].item * width, width)


cdef inline_void prefetch_contexts(
    Py_ssize_t width, const TrainingState* state, const Rating* rating, const Rating* end
) noexcept nogil:
    """Prefetch the context embeddings of a later rating, and the levels of one later still."""
    cdef Py_ssize_t feature, level
    if not state.should_prefetch_contexts or rating + 2 * LOOKAHEAD >= end:
        return
    if state.feature_count < 0:
        prefetch_row(state.contexts + rating[LOOKAHEAD].context * width, width)
        return
    prefetch(state.levels + rating[2 * LOOKAHEAD].context * state.feature_count)
    for feature in range(state.feature_count):
        level = state.levels[rating[LOOKAHEAD].context * state.feature_count + feature]
        prefetch_row(state.contexts + level * width, width)


cdef inline_void compute_product_error(
    Py_ssize_t width, bint is_tensor, TrainingState* state, const Rating* rating, float* error
) noexcept nogil:
    """Set `error` to the rating minus the prediction of a matrix or tensor model."""
    cdef const float* user = state.users + rating.user * width
    cdef const float* item = state.items + rating.item * width
    cdef const float* context = state.contexts + rating.context * width
    cdef vec terms = load(state.is_bias) * (
        load(user) + load(item) + (load(context) if is_tensor else splat(-0.0))
    )
    cdef vec product
    cdef Py_ssize_t v, d
    for v in range(width // LANES):
        d = v * LANES
        product = load(user + d) * (load(context + d) if is_tensor else splat(1)) * load(item + d)
        terms += product if v else load(state.is_factor) * product
    error[0] = rating.value - sum_lanes(terms)


cdef inline_void apply_product_step(
    Py_ssize_t width, bint is_tensor, TrainingState* state, const Rating* rating, vec step
) noexcept nogil:
    """Move the embeddings of one rating in a matrix or tensor model, in place."""
    cdef float* user_row = state.users + rating.user * width
    cdef float* item_row = state.items + rating.item * width
    cdef float* context_row = state.contexts + rating.context * width
    cdef vec user, item, context, is_factor
    cdef Py_ssize_t v, d
    for v in range(width // LANES):
        d = v * LANES
        user = load(user_row + d)
        item = load(item_row + d)
        context = load(context_row + d) if is_tensor else splat(1)
        store(user_row + d, apply_step(state, v, user, step, item * context))
        store(item_row + d, apply_step(state, v, item, step, user * context))
        if is_tensor:
            is_factor = splat(1) if v else load(state.is_factor)
            store(
                context_row + d,
                apply_step(state, v, context, step, user * item) + state.prior_step * is_factor,
            )


cdef inline_void train_product_model(
    Py_ssize_t width,
    bint is_tensor,
    bint should_prefetch,
    TrainingState state,
    const Rating* rating,
    const Rating* end,
    double* loss,
) noexcept nogil:
    """Train a matrix or tensor model on the ratings up to `end`, and set the squared error `loss`.

    Each error is computed one step early, so that no step stalls on its horizontal sum.
    """
    cdef float error, next_error
    cdef float squared_error = 0
    compute_product_error(width, is_tensor, &state, rating, &next_error)
    while rating + 1 < end:
        if should_prefetch:
            prefetch_user_and_item(width, &state, rating, end)
        if is_tensor:
            prefetch_contexts(width, &state, rating, end)
        error = next_error
        compute_product_error(width, is_tensor, &state, rating + 1, &next_error)
        apply_product_step(width, is_tensor, &state, rating, splat(state.learning_rate * error))
        squared_error += error * error
        rating += 1
    apply_product_step(width, is_tensor, &state, rating, splat(state.learning_rate * next_error))
    loss[0] = squared_error + next_error * next_error


cdef inline_void train_factorization_machine(
    Py_ssize_t width, TrainingState state, const Rating* rating, const Rating* end, double* loss
) noexcept nogil:
    """Train on the ratings up to `end`, and set the squared error `loss`."""
    cdef float sums[MAX_WIDTH]  # the sum of the embeddings of the rating's features
    cdef vec feature_sum, values, pair_products, terms, step
    cdef float* user
    cdef float* item
    cdef float* level
    cdef const int* levels
    cdef float error
    cdef float squared_error = 0
    cdef Py_ssize_t v, d, feature
    while rating < end:
        prefetch_user_and_item(width, &state, rating, end)
        prefetch_contexts(width, &state, rating, end)
        user = state.users + rating.user * width
        item = state.items + rating.item * width
        levels = state.levels + rating.context * state.feature_count
        terms = splat(0)
        for v in range(width // LANES):
            d = v * LANES
            feature_sum = load(user + d) + load(item + d)
            pair_products = load(user + d) * load(item + d)
            for feature in range(state.feature_count):
                values = load(state.contexts + levels[feature] * width + d)
                pair_products += feature_sum * values
                feature_sum += values
            store(sums + d, feature_sum)
            if v:
                terms = terms + pair_products
            else:
                terms = load(state.is_bias) * feature_sum + load(state.is_factor) * pair_products
        error = rating.value - sum_lanes(terms)
        squared_error += error * error
        step = splat(state.learning_rate * error)
        # The gradient of a feature's factors is the sum of the other features' factors.
        for v in range(width // LANES):
            d = v * LANES
            values = load(user + d)
            store(user + d, apply_step(&state, v, values, step, load(sums + d) - values))
            values = load(item + d)
            store(item + d, apply_step(&state, v, values, step, load(sums + d) - values))
        for feature in range(state.feature_count):
            level = state.contexts + levels[feature] * width
            for v in range(width // LANES):
                d = v * LANES
                values = load(level + d)
                store(level + d, apply_step(&state, v, values, step, load(sums + d) - values))
        rating += 1
    loss[0] = squared_error


cdef inline_void dispatch_model(
    Py_ssize_t width, TrainingState state, const Rating* first, const Rating* end, double* loss
) noexcept nogil:
    """Run the training loop that is specialized for the model type of `state`."""
    if state.feature_count < 0:
        train_product_model(width, True, state.should_prefetch, state, first, end, loss)
    elif state.feature_count == 0 and state.should_prefetch:
        train_product_model(width, False, True, state, first, end, loss)
    elif state.feature_count == 0:
        train_product_model(width, False, False, state, first, end, loss)
    else:
        train_factorization_machine(width, state, first, end, loss)


def shuffle_ratings(
    int[:, ::1] rows, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t window, uint64_t seed
):
    """Run the Fisher-Yates swaps `start` to `stop` in place, within windows of `window` rows.

    `rows` has shape (rating_count, 4). Calls over consecutive ranges with the same `seed` give the
    same uniform permutation of each window as a single call.
    """
    cdef Rating* ratings = <Rating*> &rows[0, 0]
    cdef Rating temporary
    cdef Py_ssize_t swap_indices[SWAP_BATCH_SIZE]
    cdef Py_ssize_t k, size
    cdef Py_ssize_t window_end = 0
    cdef uint64_t random_bits
    with nogil:
        while start < stop:
            if start >= window_end:
                window_end = min((start // window + 1) * window, rows.shape[0])
            size = min(<Py_ssize_t> SWAP_BATCH_SIZE, window_end - start, stop - start)
            for k in range(size):
                random_bits = hash_counter(seed + start + k) >> 32
                swap_indices[k] = start + k + ((random_bits * (window_end - start - k)) >> 32)
                prefetch(ratings + swap_indices[k])
            # Prefetch the next window. Four ratings fill a cache line.
            for k in range(0, min(size, stop - start - window), 4):
                prefetch(ratings + start + k + window)
            for k in range(size):
                memcpy(&temporary, ratings + swap_indices[k], sizeof(Rating))
                memmove(ratings + swap_indices[k], ratings + start + k, sizeof(Rating))
                memcpy(ratings + start + k, &temporary, sizeof(Rating))
            start += size


def train_ratings(
    float[:, ::1] users,
    float[:, ::1] items,
    float[:, ::1] contexts,
    const int[:, ::1] levels,
    const int[:, ::1] rows,
    float learning_rate,
    float decay,
    float bias_decay,
    bint has_biases,
    float context_mean,
):
    """Take one SGD step on `users`, `items` and `contexts`, in place, for each of `rows`.

    A row is (user, item, context, the bits of a float32 rating). A step is
    `embedding = decay * embedding + learning_rate * error * gradient`, with `bias_decay` in column
    0. Return the sum of the squared errors.

    If `levels` is None, the model is the three-way product of the user, item and context
    embeddings, and the context factors decay toward `context_mean`. Otherwise `levels` has shape
    (context_count, feature_count), and the model is a factorization machine: the sum of the
    pairwise products of the user embedding, the item embedding and `contexts[levels[context]]`.
    """
    cdef Py_ssize_t d
    cdef Py_ssize_t width = users.shape[1]
    cdef const Rating* first = <const Rating*> &rows[0, 0]
    cdef const Rating* end = first + rows.shape[0]
    cdef double loss = 0
    cdef TrainingState state
    if width > MAX_WIDTH:
        raise ValueError(f"users has {width} columns, but the maximum is {<int> MAX_WIDTH}")
    state.users = &users[0, 0]
    state.items = &items[0, 0]
    state.learning_rate = learning_rate
    state.decay = decay
    state.prior_step = (1 - decay) * context_mean
    state.contexts = &contexts[0, 0] if contexts.shape[0] else NULL
    state.feature_count = -1 if levels is None else levels.shape[1]
    state.levels = &levels[0, 0] if state.feature_count > 0 else NULL
    state.should_prefetch = (users.shape[0] + items.shape[0]) * width > MAX_CACHED_FLOATS
    state.should_prefetch_contexts = contexts.shape[0] * width > MAX_CACHED_FLOATS
    for d in range(8):
        state.is_bias[d] = has_biases and d == 0
        state.is_factor[d] = d > 0
        state.first_decay[d] = decay if d else bias_decay
    with nogil:
        dispatch_all_widths(dispatch_model, width, state, first, end, &loss)
    return loss


def shrink_rows(
    float[:, ::1] embeddings,
    const int[::1] rows,
    const float[::1] mean,
    const float[:, ::1] offsets,
    const float[::1] axis,
    float parallel_rate,
    float orthogonal_rate,
    double[::1] sums,
):
    """Move each `embeddings[rows[n]]` in place toward `mean + offsets[n]`.

    The component of the difference along the unit vector `axis` shrinks by the fraction
    `parallel_rate`, and the rest by `orthogonal_rate`. `offsets` may be None. `sums`, of shape
    (width,), gains the sum of the rows minus their offsets, as they were on entry.
    """
    cdef Py_ssize_t n, d
    cdef Py_ssize_t width = embeddings.shape[1]
    cdef float difference[MAX_WIDTH]
    cdef float axis_step
    cdef float* row
    if width > MAX_WIDTH:
        raise ValueError(f"embeddings has {width} columns, but the maximum is {<int> MAX_WIDTH}")
    with nogil:
        for n in range(rows.shape[0]):
            row = &embeddings[rows[n], 0]
            for d in range(width):
                difference[d] = row[d] if offsets is None else row[d] - offsets[n, d]
                sums[d] += difference[d]
                difference[d] -= mean[d]
            axis_step = (parallel_rate - orthogonal_rate) * dot(difference, &axis[0], width)
            for d in range(width):
                row[d] -= orthogonal_rate * difference[d] + axis_step * axis[d]
