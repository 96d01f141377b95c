"""BPR fold-in: the optimal user embedding for fixed item embeddings, by L-BFGS (Nocedal 1980)."""

from libc.stdlib cimport calloc, free

from tagrec_cli.kernels.simd cimport (
    LANES, add_weighted_rows, approximate_exp, clamp, dot, load, splat, store, sum_lanes,
    sum_lanes_batch, vec,
)

cdef enum:
    HISTORY_SIZE = 6  # previous steps in the L-BFGS approximation of the Hessian
    MAX_STEPS = 200
    MAX_BACKTRACKS = 20  # in one line search

cdef float MAX_SCORE = 40  # keeps a product of two sums of exponentials finite


cdef struct UserLoss:
    # The loss of one user. The odds of an item are the exponential of its score. The error of a
    # (positive, negative) pair is its weight times negative odds / (positive odds + negative odds).
    Py_ssize_t width
    const float* items
    const int* positives
    Py_ssize_t positive_count
    const int* negatives
    const float* negative_embeddings  # shape (width, negative_count)
    Py_ssize_t negative_count  # a multiple of 2 * LANES
    float* weights  # for each negative; they sum to 1 over all pairs
    float decay
    const float* weighted_mean
    float* positive_errors
    float* negative_errors
    float* negative_odds
    float* weighted_odds  # weights * negative_odds


cdef inline vec compute_odds(vec scores) noexcept nogil:
    return approximate_exp(clamp(scores, MAX_SCORE))


cdef inline void score_negatives(UserLoss loss, const float* x) noexcept nogil:
    """Compute the odds of the negatives for the user embedding `x`, and reset their errors."""
    cdef Py_ssize_t group, j, d
    cdef vec first, second
    for group in range(loss.negative_count // (2 * LANES)):
        j = group * 2 * LANES
        first = splat(0)
        second = splat(0)
        for d in range(loss.width):
            first += x[d] * load(loss.negative_embeddings + d * loss.negative_count + j)
            second += x[d] * load(loss.negative_embeddings + d * loss.negative_count + j + LANES)
        store(loss.negative_odds + j, compute_odds(first))
        store(loss.negative_odds + j + LANES, compute_odds(second))
    for j in range(loss.negative_count):
        loss.weighted_odds[j] = loss.weights[j] * loss.negative_odds[j]
        loss.negative_errors[j] = 0


cdef inline float add_pair_errors(UserLoss loss, vec positive_odds) noexcept nogil:
    """Add the errors of one positive's pairs to `loss.negative_errors`, and return their sum.

    Two pairs share one division, because 1 / a = b / (a b).
    """
    cdef Py_ssize_t group, j, k
    cdef vec a, b, inverse, first, second
    cdef vec errors = splat(0)
    for group in range(loss.negative_count // (2 * LANES)):
        j = group * 2 * LANES
        k = group * 2 * LANES + LANES
        a = positive_odds + load(loss.negative_odds + j)
        b = positive_odds + load(loss.negative_odds + k)
        inverse = splat(1) / (a * b)
        first = b * inverse * load(loss.weighted_odds + j)
        second = a * inverse * load(loss.weighted_odds + k)
        store(loss.negative_errors + j, load(loss.negative_errors + j) + first)
        store(loss.negative_errors + k, load(loss.negative_errors + k) + second)
        errors += first + second
    return sum_lanes(errors)


cdef inline void add_negative_gradients(UserLoss loss, float* gradient) noexcept nogil:
    """Add `loss.negative_embeddings @ loss.negative_errors` to `gradient`.

    LANES coordinates are accumulated together, so that no sum stalls on its own previous addition.
    """
    cdef Py_ssize_t j, d
    cdef vec sums[LANES]
    for _ in range(loss.width // LANES):
        for d in range(LANES):
            sums[d] = splat(0)
        for j in range(loss.negative_count // LANES):
            for d in range(LANES):
                sums[d] += (
                    load(loss.negative_errors + j * LANES)
                    * load(loss.negative_embeddings + d * loss.negative_count + j * LANES)
                )
        store(gradient, load(gradient) + sum_lanes_batch(sums))
        gradient += LANES
        loss.negative_embeddings += LANES * loss.negative_count


cdef void compute_gradient(const UserLoss* loss, const float* x, float* gradient) noexcept nogil:
    """Set `gradient` to the gradient of `loss` at the user embedding `x`."""
    cdef Py_ssize_t i, d
    score_negatives(loss[0], x)
    # `positive_errors` holds the scores, then the odds, then the negated errors. The loops are
    # separate, so that no iteration stalls on its dot product.
    for i in range(loss.positive_count):
        loss.positive_errors[i] = dot(loss.items + loss.positives[i] * loss.width, x, loss.width)
    for i in range((loss.positive_count + LANES - 1) // LANES):
        store(
            loss.positive_errors + i * LANES, compute_odds(load(loss.positive_errors + i * LANES))
        )
    for i in range(loss.positive_count):
        loss.positive_errors[i] = -add_pair_errors(loss[0], splat(loss.positive_errors[i]))
    for d in range(loss.width):
        gradient[d] = loss.decay * x[d] - loss.weighted_mean[d]
    add_negative_gradients(loss[0], gradient)
    add_weighted_rows(
        loss.width, loss.items, loss.positives, loss.positive_errors, loss.positive_count, 0,
        gradient, gradient,
    )


cdef inline void add_scaled(
    float* out, const float* a, float scale, const float* b, Py_ssize_t width
) noexcept nogil:
    """Set `out` to `a + scale * b`."""
    cdef Py_ssize_t v
    for v in range(width // LANES):
        store(out + v * LANES, load(a + v * LANES) + scale * load(b + v * LANES))


cdef void apply_inverse_hessian(
    float* vector, const float* x_deltas, const float* gradient_deltas, int step_count, int width
) noexcept nogil:
    """Multiply `vector` in place by the approximate inverse Hessian, with the two-loop recursion.

    `x_deltas` and `gradient_deltas` are ring buffers of shape (HISTORY_SIZE, width), with the
    changes of x and of its gradient in the latest of the `step_count` steps taken.
    """
    cdef float alphas[HISTORY_SIZE]
    cdef float curvatures[HISTORY_SIZE]
    cdef int step, k, d
    cdef int oldest_step = max(step_count - HISTORY_SIZE, 0)
    cdef float scale, beta
    if not step_count:
        return
    for step in range(step_count - 1, oldest_step - 1, -1):
        k = step % HISTORY_SIZE
        curvatures[k] = dot(x_deltas + k * width, gradient_deltas + k * width, width)
        alphas[k] = dot(x_deltas + k * width, vector, width) / curvatures[k]
        add_scaled(vector, vector, -alphas[k], gradient_deltas + k * width, width)
    k = (step_count - 1) % HISTORY_SIZE
    scale = curvatures[k] / dot(gradient_deltas + k * width, gradient_deltas + k * width, width)
    for d in range(width):
        vector[d] *= scale
    for step in range(oldest_step, step_count):
        k = step % HISTORY_SIZE
        beta = dot(gradient_deltas + k * width, vector, width) / curvatures[k]
        add_scaled(vector, vector, alphas[k] - beta, x_deltas + k * width, width)


cdef void minimize_loss(
    const UserLoss* loss, float* x, float tolerance, float* scratch
) noexcept nogil:
    """Run L-BFGS on `x`, in place, until the gradient norm is `tolerance` times the initial one."""
    cdef int step, k, d
    cdef int width = loss.width
    cdef float* gradient = scratch
    cdef float* ascent_direction = scratch + width
    cdef float* trial = scratch + 2 * width
    cdef float* trial_gradient = scratch + 3 * width
    cdef float* x_deltas = scratch + 4 * width
    cdef float* gradient_deltas = x_deltas + HISTORY_SIZE * width
    cdef float step_size, derivative, trial_derivative, min_squared_norm
    compute_gradient(loss, x, gradient)
    min_squared_norm = tolerance * tolerance * dot(gradient, gradient, width)
    for step in range(MAX_STEPS):
        if not dot(gradient, gradient, width) > min_squared_norm:
            return
        for d in range(width):
            ascent_direction[d] = gradient[d]
        apply_inverse_hessian(ascent_direction, x_deltas, gradient_deltas, step, width)
        step_size = 1
        derivative = dot(gradient, ascent_direction, width)
        # The loss is convex, so the directional derivative alone detects a step that overshoots.
        for _ in range(MAX_BACKTRACKS):
            add_scaled(trial, x, -step_size, ascent_direction, width)
            compute_gradient(loss, trial, trial_gradient)
            trial_derivative = dot(trial_gradient, ascent_direction, width)
            if trial_derivative > -0.5 * derivative:
                break
            step_size *= derivative / (derivative - trial_derivative)
        if not trial_derivative < derivative:  # only rounding error remains
            return
        k = step % HISTORY_SIZE
        for d in range(width):
            x_deltas[k * width + d] = trial[d] - x[d]
            gradient_deltas[k * width + d] = trial_gradient[d] - gradient[d]
            x[d] = trial[d]
            gradient[d] = trial_gradient[d]


cdef void set_negative_weights(UserLoss* loss, const float* sample_weights) noexcept nogil:
    """Normalize `sample_weights` into `loss.weights`, with weight 0 for the user's positives."""
    cdef Py_ssize_t j
    cdef Py_ssize_t i = 0
    cdef float weight_sum = 0
    for j in range(loss.negative_count):
        while i + 1 < loss.positive_count and loss.positives[i] < loss.negatives[j]:
            i += 1
        loss.weights[j] = 0 if loss.positives[i] == loss.negatives[j] else sample_weights[j]
        weight_sum += loss.weights[j]
    weight_sum = max(weight_sum, 1e-30) * loss.positive_count
    for j in range(loss.negative_count):
        loss.weights[j] /= weight_sum


cdef class FoldInSolver:
    """The padded embedding matrix `items`, with a weighted sample of negatives for all users.

    `negatives` holds sorted item indices, and its length is a multiple of 16. `negative_embeddings`
    is `items[negatives].T`, and `sample_weights` has a weight for each negative.
    """

    cdef const float[:, ::1] items, negative_embeddings
    cdef const int[::1] negatives
    cdef const float[::1] sample_weights

    def __init__(self, items, negatives, negative_embeddings, sample_weights):
        self.items = items
        self.negatives = negatives
        self.negative_embeddings = negative_embeddings
        self.sample_weights = sample_weights

    def solve_rows(
        self,
        float[:, ::1] rows,
        const int[::1] indptr,
        const int[::1] indices,
        const float[::1] decays,
        float tolerance,
        Py_ssize_t start,
        Py_ssize_t stop,
    ):
        """Overwrite each row of `rows[start:stop]` with that user's optimal embedding.

        On entry a row holds the `weighted_mean` of its prior, and needs no padding. The result x
        minimizes `decay/2 |x|^2 - weighted_mean . x` plus the mean of -ln sigmoid(x . (V_i - V_j))
        over the user's positives i and the negatives j. (`indptr`, `indices`) is the CSR structure
        of the positives, with sorted indices.

        The search starts at 0, and stops when the gradient norm is `tolerance` times the initial.
        """
        cdef Py_ssize_t row, d
        cdef Py_ssize_t max_positives = 0
        cdef Py_ssize_t width = self.items.shape[1]
        cdef Py_ssize_t negative_count = self.negatives.shape[0]
        for row in range(start, stop):
            max_positives = max(max_positives, indptr[row + 1] - indptr[row])
        cdef float* memory = <float*> calloc(
            4 * negative_count + (6 + 2 * HISTORY_SIZE) * width + max_positives + LANES,
            sizeof(float),
        )
        if not memory:
            raise MemoryError
        cdef float* x = memory + 4 * negative_count
        cdef float* weighted_mean = x + width
        cdef float* scratch = weighted_mean + width
        cdef UserLoss loss
        loss.width = width
        loss.items = &self.items[0, 0]
        loss.weighted_mean = weighted_mean
        loss.negatives = &self.negatives[0]
        loss.negative_embeddings = &self.negative_embeddings[0, 0]
        loss.negative_count = negative_count
        loss.weights = memory
        loss.negative_errors = memory + negative_count
        loss.negative_odds = memory + 2 * negative_count
        loss.weighted_odds = memory + 3 * negative_count
        loss.positive_errors = scratch + (4 + 2 * HISTORY_SIZE) * width
        with nogil:
            for row in range(start, stop):
                loss.positive_count = indptr[row + 1] - indptr[row]
                loss.decay = decays[row]
                for d in range(rows.shape[1]):
                    weighted_mean[d] = rows[row, d]
                    x[d] = 0 if loss.positive_count else weighted_mean[d] / max(loss.decay, 1e-12)
                if loss.positive_count:
                    loss.positives = &indices[indptr[row]]
                    set_negative_weights(&loss, &self.sample_weights[0])
                    minimize_loss(&loss, x, tolerance, scratch)
                for d in range(rows.shape[1]):
                    rows[row, d] = x[d]
        free(memory)
