"""Gibbs sampling for a factorization machine.

Column 0 of the embedding matrix is a bias, and the other columns are factors. A prediction is
linear in any one row, so the conditional posterior of a row is a Bayesian linear regression. Its
columns are drawn in blocks of eight. That mixes faster than drawing them one at a time, and the
cost stays linear in the number of factors.
"""

from libc.math cimport sqrt, sqrtf
from libc.stdint cimport int64_t
from libc.stdlib cimport free, malloc

from tagrec_cli.kernels.simd cimport (
    LANES, MAX_CACHED_FLOATS, PREFETCH_DISTANCE, TILE_VECTORS, dispatch_all_widths, inline_void,
    load, prefetch, prefetch_row, splat, store, sum_lanes, vec,
)

cdef enum:
    BLOCK_SIZE = 8  # columns that are drawn jointly
    BLOCK_VECTORS = 8 // LANES
    CHUNK_SIZE = 256  # ratings summed in float32 before the sums are added in float64


cdef struct Rating:
    const float* terms[3]  # the embeddings of the user and the item, and the context's sum
    float error


cdef struct ColumnBlock:
    Py_ssize_t first_column
    float is_factor[BLOCK_SIZE]
    # Subtracts the drawn row's own factors from the sum of the terms. For the bias it is 1.
    float shift[BLOCK_SIZE]


cdef inline vec compute_regressors(
    const Rating* rating, const ColumnBlock* block, Py_ssize_t d
) noexcept nogil:
    """Return the derivatives of the prediction for LANES columns of `block`, from offset `d`."""
    cdef Py_ssize_t column = block.first_column + d
    cdef vec term_sum = (
        load(rating.terms[0] + column)
        + load(rating.terms[1] + column)
        + load(rating.terms[2] + column)
    )
    return load(block.is_factor + d) * term_sum + load(block.shift + d)


cdef inline void add_normal_equations(
    const Rating* ratings, Py_ssize_t count, ColumnBlock block, double* system
) noexcept nogil:
    """Add the normal equations of `count` ratings, at most CHUNK_SIZE, to `system`.

    `system` has shape (BLOCK_SIZE + 1, BLOCK_SIZE). It holds the Gram matrix of the regressors,
    followed by their products with the errors.
    """
    cdef float regressors[CHUNK_SIZE * BLOCK_SIZE]
    cdef float chunk_system[(BLOCK_SIZE + 1) * BLOCK_SIZE]
    cdef vec products[BLOCK_SIZE + 1]
    cdef vec values
    cdef Py_ssize_t k, j, v
    for k in range(count):
        for v in range(BLOCK_VECTORS):
            store(
                regressors + k * BLOCK_SIZE + v * LANES,
                compute_regressors(ratings + k, &block, v * LANES),
            )
    for v in range(BLOCK_VECTORS):
        for j in range(BLOCK_SIZE + 1):
            products[j] = splat(0)
        for k in range(count):
            values = load(regressors + k * BLOCK_SIZE + v * LANES)
            for j in range(BLOCK_SIZE):
                products[j] += values * regressors[k * BLOCK_SIZE + j]
            products[BLOCK_SIZE] += values * ratings[k].error
        for j in range(BLOCK_SIZE + 1):
            store(chunk_system + j * BLOCK_SIZE + v * LANES, products[j])
    for j in range((BLOCK_SIZE + 1) * BLOCK_SIZE):
        system[j] += chunk_system[j]


cdef inline void draw_normal(
    double* system, const float* normals, Py_ssize_t size, float* out
) noexcept nogil:
    """Draw `size` values from N(A^-1 b, A^-1) into `out`, given standard normal `normals`.

    A is the first BLOCK_SIZE rows of `system`, and b is its last row. `system` is overwritten.
    """
    cdef double inverse_diagonal[BLOCK_SIZE]
    cdef double pivot_row[BLOCK_SIZE]
    cdef double* b = system + BLOCK_SIZE * BLOCK_SIZE
    cdef double multiplier, solution
    cdef Py_ssize_t i, j, k
    for i in range(size):  # Gaussian elimination, which leaves D L' of A = L D L'
        for k in range(BLOCK_SIZE):
            pivot_row[k] = system[i * BLOCK_SIZE + k]
        inverse_diagonal[i] = 1 / pivot_row[i]
        for j in range(i + 1, size):
            multiplier = pivot_row[j] * inverse_diagonal[i]
            b[j] -= multiplier * b[i]
            for k in range(BLOCK_SIZE):
                system[j * BLOCK_SIZE + k] -= multiplier * pivot_row[k]
        b[i] += sqrt(pivot_row[i]) * normals[i]
    for i in range(size - 1, -1, -1):  # back substitution
        solution = b[i] * inverse_diagonal[i]
        out[i] = solution
        for j in range(i):
            b[j] -= system[j * BLOCK_SIZE + i] * solution


cdef void draw_block(
    Rating* ratings,
    Py_ssize_t count,
    float* row,
    Py_ssize_t first_column,
    Py_ssize_t size,
    double noise_precision,
    const double* means,
    const double* precisions,
    const float* normals,
) noexcept nogil:
    """Draw `size` columns of one row in place, and update the errors of its `count` ratings.

    `row`, `means`, `precisions` and `normals` already point at `first_column`.
    """
    cdef double system[(BLOCK_SIZE + 1) * BLOCK_SIZE]
    cdef float delta[BLOCK_SIZE]
    cdef ColumnBlock block
    cdef vec prediction_delta
    cdef Py_ssize_t j, k
    block.first_column = first_column
    for j in range(BLOCK_SIZE):
        block.is_factor[j] = 1
        block.shift[j] = -row[j]
        delta[j] = 0
    if first_column == 0:
        block.is_factor[0] = 0
        block.shift[0] = 1
    for j in range((BLOCK_SIZE + 1) * BLOCK_SIZE):
        system[j] = 0
    for k in range(0, count, 256):  # the step is CHUNK_SIZE
        add_normal_equations(ratings + k, min(count - k, <Py_ssize_t> CHUNK_SIZE), block, system)
    for j in range((BLOCK_SIZE + 1) * BLOCK_SIZE):
        system[j] *= noise_precision
    for j in range(size):
        system[j * BLOCK_SIZE + j] += precisions[j]
        system[BLOCK_SIZE * BLOCK_SIZE + j] += precisions[j] * (means[j] - row[j])
    draw_normal(system, normals, size, delta)
    for k in range(count):
        prediction_delta = compute_regressors(ratings + k, &block, 0) * load(delta)
        for j in range(1, BLOCK_VECTORS):
            prediction_delta += (
                compute_regressors(ratings + k, &block, j * LANES) * load(delta + j * LANES)
            )
        ratings[k].error -= sum_lanes(prediction_delta)
    for j in range(BLOCK_SIZE):
        row[j] += delta[j]


def draw_rows(
    float[:, ::1] embeddings,
    Py_ssize_t first_row,
    const int64_t[::1] indptr,
    const int[::1] rating_indices,
    const int[:, ::1] terms,
    float[::1] errors,
    double noise_precision,
    const double[::1] means,
    const double[::1] precisions,
    const float[:, ::1] offsets,
    const float[:, ::1] normals,
    double[:, ::1] moments,
):
    """Draw consecutive rows of `embeddings` in place, and update the `errors` of their ratings.

    Row `first_row + n` has the ratings `rating_indices[indptr[n]:indptr[n + 1]]`, and no two rows
    share a rating. `terms` has shape (rating_count, 3). It names three rows of `embeddings` whose
    sum is the sum of the embeddings of all the rating's features.

    `means` and `precisions` define the prior of each column. `offsets[n]` is added to the means,
    unless `offsets` is None. `normals[n]` holds standard normal values. The two rows of `moments`
    gain the column sums of the drawn rows, and their sums of squares.
    """
    cdef Py_ssize_t n, k, j, column, size, count, start
    cdef Py_ssize_t max_count = 1
    cdef Py_ssize_t width = embeddings.shape[1]
    cdef Py_ssize_t column_count = means.shape[0]
    cdef Py_ssize_t row_count = indptr.shape[0] - 1
    cdef Py_ssize_t end = indptr[row_count]
    cdef bint should_prefetch = embeddings.shape[0] * width + errors.shape[0] > MAX_CACHED_FLOATS
    cdef float* row
    for n in range(row_count):
        max_count = max(max_count, indptr[n + 1] - indptr[n])
    cdef double block_means[BLOCK_SIZE]
    cdef Rating* ratings = <Rating*> malloc(max_count * sizeof(Rating))
    if not ratings:
        raise MemoryError
    with nogil:
        for n in range(row_count):
            row = &embeddings[first_row + n, 0]
            start = indptr[n]
            count = indptr[n + 1] - indptr[n]
            for k in range(count):
                if should_prefetch and start + k + PREFETCH_DISTANCE < end:
                    prefetch(&terms[rating_indices[start + k + PREFETCH_DISTANCE], 0])
                    prefetch(&errors[rating_indices[start + k + PREFETCH_DISTANCE]])
                for j in range(3):
                    ratings[k].terms[j] = &embeddings[terms[rating_indices[start + k], j], 0]
                ratings[k].error = errors[rating_indices[start + k]]
                if should_prefetch:
                    # Prefetch the item's row when a user is drawn, and otherwise the user's.
                    prefetch_row(ratings[k].terms[ratings[k].terms[0] == row], width)
                    prefetch_row(ratings[k].terms[2], width)
            for column in range(0, column_count, 8):  # the step is BLOCK_SIZE
                size = min(column_count - column, <Py_ssize_t> BLOCK_SIZE)
                for j in range(size):
                    block_means[j] = means[column + j] + (
                        0 if offsets is None else offsets[n, column + j]
                    )
                draw_block(
                    ratings, count, row + column, column, size, noise_precision,
                    block_means, &precisions[column], &normals[n, column],
                )
            for k in range(count):
                errors[rating_indices[start + k]] = ratings[k].error
            for j in range(column_count):
                moments[0, j] += row[j]
                moments[1, j] += <double> row[j] * row[j]
    free(ratings)


cdef struct SideFeature:
    const int* entities  # the users or items that have the feature
    const float* values
    Py_ssize_t count
    const float* ridges
    const float* noise  # may be NULL
    float* weights


cdef inline_void draw_feature_weights(
    Py_ssize_t width, SideFeature feature, float* residuals
) noexcept nogil:
    """Draw the weights of `feature` in place, and update `residuals`.

    The columns are independent regressions, so a tile of them is drawn at once, in registers.
    """
    cdef vec sums[TILE_VECTORS]
    cdef float deltas[TILE_VECTORS * LANES]
    cdef float squared_norm, precision, value
    cdef float* residual
    cdef Py_ssize_t tile, start, vector_count, k, v, d
    for tile in range((width // LANES + TILE_VECTORS - 1) // TILE_VECTORS):
        start = tile * TILE_VECTORS * LANES
        squared_norm = 0
        vector_count = min(<Py_ssize_t> TILE_VECTORS, (width - start) // LANES)
        for v in range(vector_count):
            sums[v] = splat(0)
        for k in range(feature.count):
            residual = residuals + feature.entities[k] * width + start
            value = feature.values[k]
            squared_norm += value * value
            for v in range(vector_count):
                sums[v] += value * load(residual + v * LANES)
        for v in range(vector_count):
            store(deltas + v * LANES, sums[v])
        for d in range(vector_count * LANES):
            precision = squared_norm + feature.ridges[start + d]
            deltas[d] -= feature.ridges[start + d] * feature.weights[start + d]
            if feature.noise:
                deltas[d] += sqrtf(precision) * feature.noise[start + d]
            deltas[d] /= precision
            feature.weights[start + d] += deltas[d]
        for v in range(vector_count):
            sums[v] = load(deltas + v * LANES)
        for k in range(feature.count):
            residual = residuals + feature.entities[k] * width + start
            value = feature.values[k]
            for v in range(vector_count):
                store(residual + v * LANES, load(residual + v * LANES) - value * sums[v])


def draw_weights(
    const int[::1] indptr,
    const int[::1] entities,
    const float[::1] values,
    const int[::1] groups,
    const float[:, ::1] ridges,
    const float[:, ::1] noise,
    float[:, ::1] weights,
    float[:, ::1] residuals,
):
    """Run one sweep of a regression of embeddings on sparse features, one feature at a time.

    `indptr`, `entities` and `values` are a CSR matrix of shape (feature_count, entity_count).
    `weights`, of shape (feature_count, width), and `residuals`, of shape (entity_count, width), are
    updated in place.

    Let x be a feature's values and r the residuals without that feature. Its weights become
    (x . r + sqrt(p) noise) / p, where p = x . x + ridges[groups[feature]]. `ridges` must be
    positive. `noise` has the shape of `weights`, or is None for a coordinate descent step.
    """
    cdef Py_ssize_t j
    cdef Py_ssize_t width = weights.shape[1]
    cdef SideFeature feature
    feature.entities = NULL
    feature.values = NULL
    feature.noise = NULL
    with nogil:
        for j in range(weights.shape[0]):
            feature.count = indptr[j + 1] - indptr[j]
            if feature.count:
                feature.entities = &entities[indptr[j]]
                feature.values = &values[indptr[j]]
            feature.ridges = &ridges[groups[j], 0]
            feature.weights = &weights[j, 0]
            if noise is not None:
                feature.noise = &noise[j, 0]
            dispatch_all_widths(draw_feature_weights, width, feature, &residuals[0, 0])
