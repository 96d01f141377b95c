"""The rating kernels, in each SIMD variant, compared with NumPy; and the Gibbs sampler."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse

from tagrec_cli import kernels
from tagrec_cli.data.discretization import Discretizer, find_context_combinations
from tagrec_cli.kernels import matrices
from tagrec_cli.models.solvers.gibbs import GibbsSampler

FACTOR_COUNTS = [1, 7, 8, 10, 15, 20, 31, 32, 64, 75]  # a row has one more column, for the bias


def predict_fm(embeddings):
    """Return a factorization machine's prediction from the `embeddings` of its features.

    The last axis of each embedding is a bias followed by factors.
    """
    biases = sum(embedding[..., 0] for embedding in embeddings)
    products = sum((a * b)[..., 1:].sum(axis=-1) for a, b in combinations(embeddings, 2))
    return biases + products


@pytest.mark.parametrize("factor_count", FACTOR_COUNTS)
@pytest.mark.parametrize("has_biases", [False, True])
@pytest.mark.parametrize("feature_count", [None, 0, 3], ids=["tensor", "matrix", "fm"])
def test_sgd_steps_match_numpy(variant, factor_count, has_biases, feature_count):
    rating_sgd = kernels.load("rating_sgd", variant)
    rng = np.random.default_rng(factor_count)
    learning_rate = 0.03
    decay = 0.99
    bias_decay = 0.95
    context_mean = 0.7
    column_count = 1 + factor_count
    actual = [
        matrices.create_normal_matrix(row_count, column_count, 0.5 / factor_count**0.25, rng)
        for row_count in (5, 7, 6)
    ]
    expected = [matrix[:, :column_count].astype(float) for matrix in actual]
    users, items, contexts = expected
    is_tensor = feature_count is None
    levels = None
    if not is_tensor:
        levels = rng.integers(2, size=(6, feature_count)) + 2 * np.arange(feature_count)
        levels = levels.astype("i")
    indices = rng.integers([5, 7, 6], size=(40, 3)).astype("i")
    ratings = rng.normal(size=40).astype("f")

    def get_embeddings(rating_index):
        user, item, context = indices[rating_index]
        context_rows = [context] if is_tensor else levels[context]
        return [users[user], items[item], *(contexts[row] for row in context_rows)]

    def compute_error(rating_index):
        embeddings = np.array(get_embeddings(rating_index))
        embeddings[:, 0] *= has_biases
        if is_tensor:
            prediction = embeddings[:, 0].sum() + embeddings[:, 1:].prod(axis=0).sum()
        else:
            prediction = predict_fm(embeddings)
        return ratings[rating_index] - prediction

    # Matrix and tensor models compute the next rating's error before they take the current step.
    lookahead = 0 if feature_count else 1
    errors = []
    for rating_index in range(len(ratings)):
        while len(errors) < min(rating_index + 1 + lookahead, len(ratings)):
            errors.append(compute_error(len(errors)))
        step = learning_rate * errors[rating_index]
        previous = np.array(get_embeddings(rating_index))
        for position, embedding in enumerate(get_embeddings(rating_index)):
            other_factors = np.delete(previous, position, axis=0)[:, 1:]
            gradient = other_factors.prod(axis=0) if is_tensor else other_factors.sum(axis=0)
            mean = context_mean if is_tensor and position == 2 else 0
            embedding[0] = bias_decay * embedding[0] + step * has_biases
            embedding[1:] = mean + decay * (embedding[1:] - mean) + step * gradient

    rows = np.column_stack([indices, ratings.view("i")])
    loss = rating_sgd.train_ratings(
        *actual, levels, rows, learning_rate, decay, bias_decay, has_biases, context_mean
    )
    assert loss == pytest.approx(np.square(errors).sum(), rel=1e-4)
    for actual_matrix, expected_matrix in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_matrix[:, :column_count], expected_matrix, atol=2e-5)
    # The padding must stay too small to affect a prediction.
    assert np.abs(actual[0][:, column_count:]).max(initial=0) < 1e-6


def test_shuffle_is_uniform_within_windows_and_independent_of_chunking(variant):
    rating_sgd = kernels.load("rating_sgd", variant)
    frequencies = np.zeros((10, 10))
    for seed in np.random.default_rng(0).integers(2**63, size=2000).tolist():
        whole = np.arange(10, dtype="i").repeat(4).reshape(10, 4)
        chunked = whole.copy()
        rating_sgd.shuffle_ratings(whole, 0, 10, 4, seed)
        rating_sgd.shuffle_ratings(chunked, 0, 5, 4, seed)
        rating_sgd.shuffle_ratings(chunked, 5, 10, 4, seed)
        assert (whole == chunked[:, :1]).all()
        frequencies[np.arange(10), whole[:, 0]] += 1 / 2000
    windows = np.arange(10) // 4
    is_same_window = np.equal.outer(windows, windows)
    expected = is_same_window / is_same_window.sum(axis=0)
    np.testing.assert_allclose(frequencies, expected, rtol=0.15)


@pytest.mark.parametrize("factor_count", FACTOR_COUNTS)
def test_gibbs_row_draws_match_numpy(variant, factor_count):
    rng = np.random.default_rng(factor_count)
    column_count = 1 + factor_count
    noise_precision = 1.7
    embeddings = matrices.create_normal_matrix(12, column_count, 0.4, rng)
    rating_counts = [300, 0, 1, 20]  # of rows 3 to 6; 300 exceeds the kernel's chunk size
    rating_rows = rng.permutation(np.repeat([3, 4, 5, 6], rating_counts))
    terms = np.column_stack(
        [rng.integers(3, size=321), rating_rows, rng.integers(7, 12, size=321)]
    ).astype("i")
    means = rng.normal(0, 0.2, column_count)
    precisions = rng.uniform(1, 5, column_count)
    normals = rng.standard_normal((4, column_count), "f")
    ratings = rng.normal(size=321)
    offsets = matrices.create_normal_matrix(4, column_count, 0.3, rng)
    expected = embeddings[:, :column_count].astype(float)
    errors = (ratings - predict_fm(expected[terms.T])).astype("f")

    for row, row_normals in enumerate(normals, 3):
        is_in_row = rating_rows == row
        row_means = means + offsets[row - 3, :column_count]
        regressors = expected[terms[is_in_row, 0]] + expected[terms[is_in_row, 2]]
        regressors[:, 0] = 1
        for start in range(0, column_count, 8):
            block = slice(start, start + 8)
            expected[row, block] = 0
            design = regressors[:, block]
            targets = ratings[is_in_row] - predict_fm(expected[terms[is_in_row].T])
            precision = noise_precision * design.T @ design + np.diag(precisions[block])
            right_side = noise_precision * design.T @ targets + (precisions * row_means)[block]
            noise = np.linalg.solve(np.linalg.cholesky(precision).T, row_normals[block])
            expected[row, block] = np.linalg.solve(precision, right_side) + noise

    indptr = np.cumsum([0, *rating_counts])
    rating_indices = np.argsort(rating_rows).astype("i")
    moments = np.zeros((2, column_count))
    kernels.load("gibbs", variant).draw_rows(
        embeddings,
        3,
        indptr,
        rating_indices,
        terms,
        errors,
        noise_precision,
        means,
        precisions,
        offsets,
        normals,
        moments,
    )
    np.testing.assert_allclose(embeddings[:, :column_count], expected, atol=1e-3)
    np.testing.assert_allclose(errors, ratings - predict_fm(expected[terms.T]), atol=2e-3)
    expected_moments = [expected[3:7].sum(axis=0), (expected[3:7] ** 2).sum(axis=0)]
    np.testing.assert_allclose(moments, expected_moments, atol=2e-3)
    assert not embeddings[:, column_count:].any()


@pytest.mark.parametrize("factor_count", FACTOR_COUNTS)
@pytest.mark.parametrize("has_noise", [False, True])
def test_gibbs_weight_draws_match_numpy(variant, factor_count, has_noise):
    rng = np.random.default_rng(factor_count)
    groups = np.array([0, 0, 1, 1, 1], "i")
    features = (rng.random((5, 9)) * (rng.random((5, 9)) < 0.6)).astype("f")
    features[2] = 0
    targets = matrices.create_normal_matrix(9, 1 + factor_count, 1, rng)
    weights = matrices.create_normal_matrix(5, 1 + factor_count, 1, rng)
    noise = matrices.create_normal_matrix(5, 1 + factor_count, 1, rng)
    ridges = rng.uniform(0.5, 2, (2, weights.shape[1])).astype("f")
    residuals = targets - features.T @ weights

    expected = weights.astype(float)
    for feature, values in enumerate(features):
        expected[feature] = 0
        precision = values @ values + ridges[groups[feature]]
        mean = values @ (targets - features.T @ expected) / precision
        expected[feature] = mean + has_noise * noise[feature] / precision**0.5

    matrix = sparse.csr_array(features)
    kernels.load("gibbs", variant).draw_weights(
        matrix.indptr,
        matrix.indices,
        matrix.data,
        groups,
        ridges,
        noise if has_noise else None,
        weights,
        residuals,
    )
    np.testing.assert_allclose(weights, expected, atol=1e-4)
    np.testing.assert_allclose(residuals, targets - features.T @ expected, atol=1e-4)


@pytest.mark.parametrize("has_offsets", [False, True])
def test_shrink_rows_matches_numpy(variant, has_offsets):
    rng = np.random.default_rng(0)
    rows = np.array([1, 2, 4], "i")
    embeddings = matrices.create_normal_matrix(6, 16, 1, rng)
    offsets = matrices.create_normal_matrix(3, 16, 1, rng)
    mean, axis = matrices.create_normal_matrix(2, 16, 1, rng)
    axis /= np.linalg.norm(axis)

    residuals = embeddings[rows] - has_offsets * offsets
    parallel = np.outer((residuals - mean) @ axis, axis)
    expected = embeddings.copy()
    expected[rows] -= 0.7 * parallel + 0.2 * (residuals - mean - parallel)

    sums = np.zeros(16)
    kernels.load("rating_sgd", variant).shrink_rows(
        embeddings, rows, mean, offsets if has_offsets else None, axis, 0.7, 0.2, sums
    )
    np.testing.assert_allclose(embeddings, expected, atol=1e-5)
    np.testing.assert_allclose(sums, residuals.sum(axis=0), atol=1e-5)


def encode_contexts(context_columns):
    """Return the combinations of categorical `context_columns`, which has a row for each one."""
    context = np.transpose(context_columns).astype("f")
    discretizers = [Discretizer.fit(column, False, 2) for column in context.T]
    return find_context_combinations(context, discretizers)


def test_sampler_errors_stay_consistent_with_its_embeddings():
    rng = np.random.default_rng(0)
    users, items, *context = rng.integers([[9], [7], [2], [3], [4]], size=(5, 200), dtype="i")
    ratings = rng.normal(size=200).astype("f")
    contexts = encode_contexts(context)
    sampler = GibbsSampler(users, items, contexts, ratings, 10, (1, 1), np.random.default_rng(0))
    for _ in range(50):
        sampler.sweep()
    group_rows = [users, items, *contexts.levels[contexts.row_combinations].T]
    embeddings = [sampler.get_embeddings(group)[rows] for group, rows in enumerate(group_rows)]
    expected = ratings - sampler.intercept - predict_fm(embeddings)
    np.testing.assert_allclose(sampler.errors, expected, atol=1e-3)


@pytest.mark.parametrize("has_side_features", [False, True])
def test_sampler_matches_importance_sampling_of_the_posterior(has_side_features):
    """The reference weights draws from `bayesian_fm`'s documented prior by their likelihood."""
    # The users, the items and the context levels of four ratings.
    indices = np.array([[0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 1]], "i")
    ratings = np.array([1.5, -0.5, -1, 0.5], "f")
    rng = np.random.default_rng(1)
    draw_count = 400_000
    embeddings = []
    for rows, scale in zip(indices, [0.1, 0.1, 0.02], strict=True):
        deviations = rng.gamma(1 / 2, 2 / scale, (draw_count, 3)) ** -0.5
        if len(embeddings) == 2:  # the factors of a context feature share one precision
            deviations[:, 2] = deviations[:, 1]
        means = rng.normal(0, deviations)
        embeddings.append((means + rng.normal(0, deviations, (2, draw_count, 3)))[rows])
    side_features = []
    if has_side_features:
        user_features = np.array([[3, 0], [-2, 3]], "f")
        deviations = rng.gamma(1 / 2, 2 / 0.02, (draw_count, 3)) ** -0.5
        side_weights = rng.normal(0, deviations, (2, draw_count, 3))
        embeddings[0] += np.tensordot(user_features, side_weights, 1)[indices[0]]
        side_features.append([sparse.csr_array(user_features)])
    errors = ratings[:, None] - rng.normal(size=draw_count) - predict_fm(embeddings)
    # The noise precision has the posterior Gamma(5/2, rate squares/2), and is integrated out.
    squares = 1 + (errors**2).sum(axis=0)
    weights = squares**-2.5 / (squares**-2.5).sum()

    users, items, *context = indices
    contexts = encode_contexts(context)
    sampler = GibbsSampler(
        users, items, contexts, ratings, 2, (0.1, 0.02), np.random.default_rng(0), side_features
    )
    sampled_errors = []
    noise_precisions = []
    for _ in range(6000):
        sampler.sweep()
        sampled_errors.append(sampler.errors.copy())
        noise_precisions.append(sampler.noise_precision)
    np.testing.assert_allclose(np.mean(sampled_errors, axis=0), errors @ weights, atol=0.07)
    np.testing.assert_allclose(
        np.abs(sampled_errors).mean(axis=0), np.abs(errors) @ weights, rtol=0.08
    )
    assert np.mean(noise_precisions) == pytest.approx(5 / squares @ weights, rel=0.08)
