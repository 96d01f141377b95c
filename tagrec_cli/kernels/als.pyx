"""Weighted least squares for rows of an embedding matrix, by preconditioned conjugate gradients."""

from libc.stdlib cimport free, malloc
from libc.string cimport memset

from tagrec_cli.kernels.simd cimport (
    LANES, add_weighted_rows, dispatch_width, dot, inline_void, load, prefetch_row, splat, store,
    sum_lanes, sum_lanes_batch, vec,
)

cdef enum:
    MIN_PREFETCH_DISTANCE = 16  # nonzeros between a prefetch and its use
    MAX_PREFETCH_DISTANCE = 256
    BLOCK_SIZE = 64  # nonzeros whose embeddings stay in the L1 cache between their two uses
    MIN_PREFETCH_FLOATS = 100000  # less data stays in the cache, where prefetching is overhead

# Relative to the initial squared gradient norm. Anything smaller is rounding error.
cdef float TOLERANCE = 1e-12


cdef struct LinearSystem:
    # The normal equations of one row x: (diagonal + sum of weight * y y') x = sum of target * y,
    # where y is the embedding of a nonzero.
    const float* embeddings
    const float* diagonal
    const int* indices
    const float* coefficients  # (weight, target) for each nonzero
    float* weights  # a contiguous, zero-padded copy of the weights
    Py_ssize_t nonzero_count
    Py_ssize_t prefetched_count  # nonzeros already prefetched, counted from this row's first
    Py_ssize_t prefetch_limit
    const float* rotation  # from the basis of `embeddings` to that of x; NULL for the identity
    float* unrotated  # scratch space for two vectors in the basis of `embeddings`


cdef void add_rotated(
    Py_ssize_t width, const float* rotation, const float* vector, float* out
) noexcept nogil:
    """Add `vector @ rotation` to `out`."""
    cdef Py_ssize_t k, v
    for k in range(width):
        for v in range(width // LANES):
            store(
                out + v * LANES,
                load(out + v * LANES) + vector[k] * load(rotation + k * width + v * LANES),
            )


cdef void rotate_back(
    Py_ssize_t width, const float* rotation, const float* x, float* out
) noexcept nogil:
    """Set `out` to `rotation @ x`."""
    cdef Py_ssize_t k
    for k in range(width):
        out[k] = dot(rotation + k * width, x, width)


cdef inline_void prefetch_nonzeros(
    Py_ssize_t width, LinearSystem* system, Py_ssize_t start
) noexcept nogil:
    """Prefetch the embeddings of a few more nonzeros, while those from `start` are processed.

    Each call advances, so the embeddings of the next rows arrive while this row is being solved.
    """
    cdef Py_ssize_t k
    cdef Py_ssize_t stop = min(
        max(system.prefetched_count + 3 * LANES // 8, start + LANES + MIN_PREFETCH_DISTANCE),
        system.prefetch_limit,
    )
    for k in range(system.prefetched_count, stop):
        prefetch_row(system.embeddings + system.indices[k] * width, width)
    system.prefetched_count = max(system.prefetched_count, stop)


cdef inline_void compute_dot_products(
    Py_ssize_t width, LinearSystem* system, Py_ssize_t start, const float* x, vec* out
) noexcept nogil:
    """Set `out` to the dot products of `x` with the embeddings of LANES nonzeros from `start`.

    If fewer nonzeros remain, the last one is repeated.
    """
    cdef vec products[LANES]
    cdef const float* rows[LANES]
    cdef Py_ssize_t k, v, nonzero
    if start + LANES <= system.nonzero_count:
        for k in range(LANES):
            rows[k] = system.embeddings + system.indices[start + k] * width
    else:
        for k in range(LANES):
            nonzero = min(start + k, system.nonzero_count - 1)
            rows[k] = system.embeddings + system.indices[nonzero] * width
    for k in range(LANES):
        products[k] = load(rows[k]) * load(x)
    for v in range(1, width // LANES):
        for k in range(LANES):
            products[k] += load(rows[k] + v * LANES) * load(x + v * LANES)
    out[0] = sum_lanes_batch(products)


cdef inline_void add_data_term(
    Py_ssize_t width,
    LinearSystem* system,
    const float* x,
    const float* targets,
    float* out,
    vec* squares,
) noexcept nogil:
    """Add the sum over the nonzeros of (weight * x . y - target) y to `out`.

    The lanes of `squares` gain the sum of weight * (x . y)^2. `targets` and `out` may be NULL.
    """
    cdef float multipliers[BLOCK_SIZE]
    cdef vec products, weighted
    cdef Py_ssize_t block, k, start, size
    cdef float* sums = out
    if system.rotation:
        rotate_back(width, system.rotation, x, system.unrotated)
        x = system.unrotated
        sums = system.unrotated + width
        memset(sums, 0, width * sizeof(float))
    for block in range((system.nonzero_count + BLOCK_SIZE - 1) // BLOCK_SIZE):
        start = block * BLOCK_SIZE
        size = min(system.nonzero_count - start, <Py_ssize_t> BLOCK_SIZE)
        for k in range((size + LANES - 1) // LANES):
            if system.prefetch_limit:
                prefetch_nonzeros(width, system, start + k * LANES)
            compute_dot_products(width, system, start + k * LANES, x, &products)
            weighted = load(system.weights + start + k * LANES) * products
            squares[0] += weighted * products
            store(
                multipliers + k * LANES,
                weighted - load(targets + start + k * LANES) if targets else weighted,
            )
        if out:
            add_weighted_rows(
                width, system.embeddings, system.indices + start, multipliers, size, 0, sums, sums
            )
    if system.rotation and out:
        add_rotated(width, system.rotation, sums, out)


cdef inline_void solve_row(
    Py_ssize_t width,
    LinearSystem* system,
    float* x,
    const float* prior,
    int step_count,
    float* scratch,
) noexcept nogil:
    """Take up to `step_count` conjugate gradient steps on `x`, in place. `prior` may be NULL."""
    cdef Py_ssize_t k, d, v
    cdef Py_ssize_t padded_count = (system.nonzero_count + LANES - 1) // LANES * LANES
    cdef float* gradient = scratch
    cdef float* direction = scratch + width
    cdef float* product = scratch + 2 * width  # the system's matrix times `direction`
    cdef float* preconditioner = scratch + 3 * width  # the inverse of the diagonal
    cdef float* targets = scratch + 4 * width + padded_count
    cdef float norm = 0  # the squared norm of the gradient under the preconditioner
    cdef float min_norm = 1e-20
    cdef float weight, target, previous_norm, beta, step_size, curvature
    cdef vec squares = splat(0)
    cdef int step
    system.weights = scratch + 4 * width
    if padded_count:
        store(system.weights + padded_count - LANES, splat(0))
    for k in range(system.nonzero_count):
        weight = system.coefficients[2 * k]
        target = system.coefficients[2 * k + 1]
        system.weights[k] = weight
        targets[k] = target

    for v in range(width // LANES):
        d = v * LANES
        store(
            gradient + d,
            load(system.diagonal + d) * load(x + d) - (load(prior + d) if prior else splat(0)),
        )
        store(preconditioner + d, splat(1) / load(system.diagonal + d))
        store(direction + d, splat(0))
    add_data_term(width, system, x, targets, gradient, &squares)

    for step in range(step_count):
        squares = splat(0)
        for v in range(width // LANES):
            d = v * LANES
            squares += load(preconditioner + d) * load(gradient + d) * load(gradient + d)
        previous_norm = norm
        norm = sum_lanes(squares)
        if norm < min_norm:
            break
        if not step:
            min_norm = max(min_norm, norm * TOLERANCE)
        beta = norm / previous_norm if step else 0
        squares = splat(0)
        for v in range(width // LANES):
            d = v * LANES
            store(
                direction + d,
                beta * load(direction + d) - load(preconditioner + d) * load(gradient + d),
            )
            store(product + d, load(system.diagonal + d) * load(direction + d))
            squares += load(direction + d) * load(product + d)
        if system.nonzero_count * width > MIN_PREFETCH_FLOATS:
            system.prefetched_count = 0
        # The last step needs only the curvature, because its gradient is never read.
        add_data_term(
            width, system, direction, NULL, product if step < step_count - 1 else NULL, &squares
        )
        curvature = sum_lanes(squares)
        if curvature <= 0:
            break
        step_size = norm / curvature
        for v in range(width // LANES):
            d = v * LANES
            store(x + d, load(x + d) + step_size * load(direction + d))
            store(gradient + d, load(gradient + d) + step_size * load(product + d))


def solve_rows(
    float[:, ::1] rows,
    const float[:, ::1] embeddings,
    const int[::1] indptr,
    const int[::1] indices,
    const float[:, ::1] coefficients,
    const float[::1] eigenvalues,
    const float[::1] scale,
    float ridge,
    const float[::1] precision,
    const float[:, ::1] prior,
    const float[:, ::1] rotation,
    int step_count,
    Py_ssize_t start,
    Py_ssize_t stop,
):
    """Take `step_count` conjugate gradient steps, in place, on each row x of `rows[start:stop]`.

    The steps start from the current x and approach the solution of

        (scale * diag(eigenvalues) + (ridge + precision) * I + sum of weight * y y') x
            = prior + sum of target * y.

    The sums run over the row's nonzeros in the CSR structure (`indptr`, `indices`), and y is the
    nonzero's row of `embeddings @ rotation`. `coefficients` has shape (nonzero_count, 2) and holds
    (weight, target). `scale` and `precision` have a value for each row, and `prior` has the shape
    of `rows`. These three and `rotation` may be None.
    """
    cdef Py_ssize_t row, v
    cdef Py_ssize_t max_count = 0
    cdef Py_ssize_t width = rows.shape[1]
    for row in range(start, stop):
        max_count = max(max_count, indptr[row + 1] - indptr[row])
    # One allocation holds the diagonal, `system.unrotated` and the scratch space of `solve_row`.
    cdef float* diagonal = <float*> malloc((7 * width + 2 * (max_count + LANES)) * sizeof(float))
    if not diagonal:
        raise MemoryError
    cdef bint should_prefetch = embeddings.shape[0] * width > MIN_PREFETCH_FLOATS
    cdef const float* row_prior = NULL
    cdef float row_scale, row_ridge
    cdef LinearSystem system = LinearSystem(
        embeddings=&embeddings[0, 0],
        diagonal=diagonal,
        indices=NULL,
        coefficients=NULL,
        weights=NULL,
        nonzero_count=0,
        prefetched_count=0,
        prefetch_limit=0,
        rotation=NULL,
        unrotated=diagonal + width,
    )
    if rotation is not None:
        system.rotation = &rotation[0, 0]
    with nogil:
        for row in range(start, stop):
            row_scale = 1 if scale is None else scale[row]
            row_ridge = ridge if precision is None else ridge + precision[row]
            for v in range(width // LANES):
                store(
                    diagonal + v * LANES,
                    row_scale * load(&eigenvalues[v * LANES]) + splat(row_ridge + 1e-9),
                )
            system.prefetched_count = max(system.prefetched_count - system.nonzero_count, 0)
            system.nonzero_count = indptr[row + 1] - indptr[row]
            if should_prefetch:
                system.prefetch_limit = min(
                    system.nonzero_count + MAX_PREFETCH_DISTANCE, indices.shape[0] - indptr[row]
                )
            else:
                system.prefetch_limit = 0
            if system.nonzero_count:
                system.indices = &indices[indptr[row]]
                system.coefficients = &coefficients[indptr[row], 0]
            if prior is not None:
                row_prior = &prior[row, 0]
            dispatch_width(
                solve_row, width, &system, &rows[row, 0], row_prior, step_count,
                diagonal + 3 * width,
            )
    free(diagonal)
