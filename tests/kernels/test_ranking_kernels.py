"""The kernels of the ranking models, in each SIMD variant, compared with NumPy."""

import numpy as np
import pytest
from generated import compute_numerical_gradient
from scipy import sparse, stats
from scipy.special import expit

from tagrec_cli import kernels
from tagrec_cli.kernels import matrices
from tagrec_cli.support.arrays import get_row_indices

FACTOR_COUNTS = [1, 8, 13, 20, 32, 64, 75]


def create_random_csr(rng, row_count, column_count, max_density):
    """Return a matrix of positive values, whose rows rise in density from 0 to `max_density`."""
    shape = (row_count, column_count)
    is_nonzero = rng.random(shape) < np.linspace(0, max_density, row_count)[:, None]
    return sparse.csr_array((is_nonzero * (rng.random(shape) + 0.1)).astype("f"))


@pytest.mark.parametrize("factor_count", FACTOR_COUNTS)
@pytest.mark.parametrize("has_prior", [False, True])
def test_bpr_steps_match_numpy(variant, factor_count, has_prior):
    bpr = kernels.load("bpr", variant)
    rng = np.random.default_rng(factor_count)
    users = matrices.create_normal_matrix(9, factor_count, 0.6, rng)
    items = matrices.create_normal_matrix(12, factor_count, 0.6, rng)
    user_prior = matrices.create_normal_matrix(9, factor_count, 0.01 * has_prior, rng)
    item_prior = matrices.create_normal_matrix(12, factor_count, 0.01 * has_prior, rng)
    triples = rng.integers([9, 12, 12], size=(41, 3)).astype("i")
    user_decay = rng.uniform(0.9, 1, 9).astype("f")

    expected_users = users.astype(float)
    expected_items = items.astype(float)
    expected_loss = 0
    # The margins of 16 triples are computed together, one from each sixteenth of the list. The
    # remaining triples are trained one at a time.
    for batch in [triples[:32:2], triples[1:32:2], *triples[32:, None]]:
        margins = np.array(
            [expected_users[u] @ (expected_items[i] - expected_items[j]) for u, i, j in batch]
        )
        expected_loss += np.maximum(-margins, 0).sum()
        for (u, i, j), step in zip(batch, 0.1 * expit(-margins), strict=True):
            if i == j:
                continue
            user = expected_users[u].copy()
            difference = expected_items[i] - expected_items[j]
            expected_users[u] = user_decay[u] * user + user_prior[u] + step * difference
            expected_items[i] = 0.95 * expected_items[i] + item_prior[i] + step * user
            expected_items[j] = 0.95 * expected_items[j] + item_prior[j] - step * user

    priors = (user_prior, item_prior) if has_prior else (None, None)
    actual_loss = bpr.train_triples(users, items, triples, 0.1, user_decay, 0.95, *priors)
    np.testing.assert_allclose(users, expected_users, atol=2e-5)
    np.testing.assert_allclose(items, expected_items, atol=2e-5)
    assert actual_loss == pytest.approx(expected_loss, rel=1e-4)


def test_bprt_step_matches_the_numerical_gradient(variant):
    bpr = kernels.load("bpr", variant)
    rng = np.random.default_rng(1)
    learning_rate = 0.01
    penalty = 0.3
    beta = 0.5
    gamma = 0.7
    initial = rng.normal(size=(3, 5))  # the user, the positive item and the negative item
    tag_means = rng.normal(size=(3, 5))
    neighbor_mean = rng.normal(size=5)

    def compute_loss(x):
        squares = (
            penalty * (x**2).sum()
            + beta * ((x - tag_means) ** 2).sum()
            + gamma * ((x[0] - neighbor_mean) ** 2).sum()
        )
        return -np.log(expit(x[0] @ (x[1] - x[2]))) + squares / 2

    embeddings = matrices.pad_matrix(initial)
    weighted_means = beta * tag_means + gamma * np.outer([1, 0, 0], neighbor_mean)
    priors = np.split(matrices.pad_matrix(learning_rate * weighted_means), [1])
    item_decay = 1 - learning_rate * (penalty + beta)
    user_decay = np.array([item_decay - learning_rate * gamma], "f")
    triples = np.array([[0, 0, 1]], "i")
    users, items = np.split(embeddings, [1])
    bpr.train_triples(users, items, triples, learning_rate, user_decay, item_decay, *priors)
    actual = (initial - embeddings[:, :5]) / learning_rate
    np.testing.assert_allclose(actual, compute_numerical_gradient(compute_loss, initial), atol=1e-3)


@pytest.mark.parametrize("factor_count", [5, 16])
def test_lrppm_steps_match_the_numerical_gradients(variant, factor_count):
    lrppm = kernels.load("lrppm", variant)
    initial = np.random.default_rng(2).normal(0, 0.5, (6, factor_count))
    triples = np.array([[0, 0, 1]], "i")
    decay = 1 - 0.01 * 0.3

    def compute_feedback_loss(x):
        return ((1 - x[0] @ x[1]) ** 2 + 2.5 * (x[0] @ x[2]) ** 2 + 0.3 * (x**2).sum()) / 2

    def compute_tag_loss(x):
        return -np.log(expit(x[0] @ (x[2] - x[3]) + x[1] @ (x[4] - x[5]))) + 0.3 * (x**2).sum() / 2

    embeddings = matrices.pad_matrix(initial[:3])
    lrppm.train_feedback(embeddings[:1], embeddings[1:], triples, 0.01, decay, 2.5)
    actual = (initial[:3] - embeddings[:, :factor_count]) / 0.01
    expected = compute_numerical_gradient(compute_feedback_loss, initial[:3])
    np.testing.assert_allclose(actual, expected, atol=1e-3)

    embeddings = matrices.pad_matrix(initial)
    posts = np.zeros((1, 2), "i")
    lrppm.train_tag_ranking(*np.split(embeddings, [1, 2, 4]), posts, triples, 0.01, decay)
    actual = (initial - embeddings[:, :factor_count]) / 0.01
    expected = compute_numerical_gradient(compute_tag_loss, initial)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


@pytest.mark.parametrize("is_rotated", [False, True])
@pytest.mark.parametrize("factor_count", FACTOR_COUNTS)
def test_als_rows_match_a_dense_solve(variant, factor_count, is_rotated):
    als = kernels.load("als", variant)
    rng = np.random.default_rng(factor_count)
    matrix = create_random_csr(rng, 12, 90, max_density=1)
    embeddings = matrices.create_normal_matrix(90, factor_count, 0.3, rng)
    actual = matrices.create_normal_matrix(12, factor_count, 0.3, rng)
    prior = matrices.create_normal_matrix(12, factor_count, 0.3, rng)
    coefficients = rng.random((matrix.nnz, 2), "f")
    scale, ridge = rng.uniform(0.5, 2, (2, 12)).astype("f")
    width = embeddings.shape[1]
    eigenvalues = rng.uniform(0, 8, width).astype("f")
    rotation = None
    unrotated = embeddings
    if is_rotated:
        rotation = np.linalg.qr(rng.normal(size=(width, width))).Q.astype("f")
        unrotated = embeddings @ rotation.T

    als.solve_rows(
        actual,
        unrotated,
        matrix.indptr,
        matrix.indices,
        coefficients,
        eigenvalues,
        scale,
        ridge=0.25,
        precision=ridge - 0.25,
        prior=prior,
        rotation=rotation,
        step_count=200,
        start=0,
        stop=12,
    )
    for row in range(12):
        nonzeros = slice(*matrix.indptr[row : row + 2])
        vectors = embeddings[matrix.indices[nonzeros]].astype(float)
        weights, targets = coefficients[nonzeros].T
        system = np.diag(scale[row] * eigenvalues + ridge[row]) + vectors.T * weights @ vectors
        expected = np.linalg.solve(system, prior[row] + targets @ vectors)
        np.testing.assert_allclose(actual[row], expected, atol=1e-4)


@pytest.mark.parametrize("factor_count", [*FACTOR_COUNTS, 136])
def test_padded_product_matches_scipy(variant, factor_count):
    multiply_padded = kernels.load("sparse", variant).multiply_padded
    rng = np.random.default_rng(factor_count)
    matrix = create_random_csr(rng, 10, 4000, max_density=0.02)
    embeddings = matrices.create_normal_matrix(4000, factor_count, 1, rng)
    random_base = matrices.create_normal_matrix(10, factor_count, 1, rng)
    actual = matrices.create_normal_matrix(10, factor_count, 1, rng)
    for base in (random_base, None):
        multiply_padded(matrix.indptr, matrix.indices, matrix.data, embeddings, base, actual)
        expected = matrix @ embeddings + (0 if base is None else base)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_triples_cover_each_pair_once_with_uniform_negatives(variant):
    sampling = kernels.load("sampling", variant)
    is_positive = np.random.default_rng(0).random((40, 25)) < np.linspace(0, 1, 40)[:, None] ** 2
    matrix = sparse.csr_array(is_positive)
    marks = np.full(25, -1, "i")
    pairs = np.column_stack([get_row_indices(matrix), matrix.indices])
    epochs = np.empty((500, len(pairs), 3), "i")
    for epoch, triples in enumerate(epochs):
        sampling.draw_triples(pairs, np.arange(25, dtype="i"), marks, epoch << 50, triples)
        assert sorted(triples[:, :2].tolist()) == pairs.tolist()
    assert len(set(epochs[:, 0, 0])) > 3  # the rows are shuffled

    users, positives, negatives = epochs.reshape(-1, 3).T
    repeats_positive = positives == negatives
    assert (is_positive[users, negatives] == repeats_positive).all()
    assert (repeats_positive == is_positive.all(axis=1)[users]).all()
    for user in np.flatnonzero(is_positive.any(axis=1) & ((~is_positive).sum(axis=1) > 1)):
        counts = np.bincount(negatives[users == user], minlength=25)
        assert stats.chisquare(counts[~is_positive[user]]).pvalue > 1e-4


def test_group_rows_is_a_stable_sort(variant):
    rng = np.random.default_rng(0)
    rows = rng.integers(30, size=(200, 3), dtype="i")
    item_groups = rng.integers(4, size=30, dtype="i")
    actual = np.empty_like(rows)
    ends = np.zeros(4, "int64")
    kernels.load("sampling", variant).group_rows(rows, item_groups, actual, ends)
    row_groups = item_groups[rows[:, 1]]
    np.testing.assert_array_equal(actual, rows[np.argsort(row_groups, kind="stable")])
    np.testing.assert_array_equal(ends, np.bincount(row_groups).cumsum())


@pytest.mark.parametrize("column_count", [1, 7, 64, 333, 2500])
@pytest.mark.parametrize("max_score", [3, 10_000])
def test_ranks_and_top_columns_match_a_sort(variant, column_count, max_score):
    ranks = kernels.load("ranks", variant)
    rng = np.random.default_rng(column_count)
    scores = rng.integers(-max_score, max_score, (5, column_count)).astype("f")
    tie_order = rng.permutation(column_count).astype("i")
    excluded = create_random_csr(rng, 5, column_count, max_density=1)
    assert ranks.is_all_finite(scores)
    ranks.mask_excluded(scores, np.arange(5, dtype="i"), excluded.indptr, excluded.indices)
    assert not ranks.is_all_finite(scores)
    assert (np.isinf(scores) == (excluded.toarray() > 0)).all()

    ranking = np.array([np.lexsort([tie_order, -row]) for row in scores])
    expected = np.where(np.isinf(np.take_along_axis(scores, ranking, 1)), -1, ranking)
    for count in {1, min(10, column_count), column_count}:
        actual = np.empty((5, count), "i")
        ranks.select_top_columns(scores, tie_order, actual)
        np.testing.assert_array_equal(actual, expected[:, :count])

    targets = rng.integers(column_count, size=15, dtype="i")
    counts = np.empty((15, 3), "i")
    indptr = np.arange(0, 16, 3, dtype="i")
    ranks.count_higher_and_tied(scores, indptr, targets, tie_order, counts)
    for row, target, target_counts in zip(np.arange(5).repeat(3), targets, counts, strict=True):
        higher_count, tied_count, preceding_count = target_counts
        assert higher_count == (scores[row] > scores[row, target]).sum()
        assert tied_count + 1 == (scores[row] == scores[row, target]).sum()
        assert ranking[row, higher_count + preceding_count] == target
