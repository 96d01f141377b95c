"""The ranking models, checked against dense implementations of their objectives."""

from dataclasses import replace

import numpy as np
import pytest
from generated import generate_dataset, generate_plays_and_tags
from scipy import sparse

from tagrec_cli import Data
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.datasets import demo
from tagrec_cli.evaluation.evaluator import evaluate_model
from tagrec_cli.io.encode import encode_dataset
from tagrec_cli.models import MODELS
from tagrec_cli.models.solvers import least_squares, neighbors, sampling
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import normalize_rows

ALS_CASES = [
    ("wrmf", {"weighting": "uniform"}),
    ("wrmf", {"weighting": "user"}),
    ("wrmf", {"weighting": "item"}),
    ("mf", {}),
    ("tagmf", {"mu2": 2}),
    ("wtagmf", {"mu1": 0.2}),
]


def compute_neighbor_similarities(unit_rows, neighbor_count):
    """Return the dense cosine similarities, with 0 for all but each row's nearest neighbors."""
    similarities = (unit_rows @ unit_rows.T).toarray()
    np.fill_diagonal(similarities, 0)
    non_neighbors = np.argsort(-similarities, axis=1, kind="stable")[:, neighbor_count:]
    np.put_along_axis(similarities, non_neighbors, 0, axis=1)
    return similarities


def compute_auc(model, split):
    return evaluate_model(model, split, ["auc"])["auc"].value


def build_dense_terms(model):
    """Return (weights, targets, row factors, column factors) for each loss term of `model`."""
    params = model.params
    counts = model.catalog.seen.toarray().astype(float)
    user_tags = model.catalog.user_tags.toarray().astype(float)
    item_tags = model.catalog.item_tags.toarray().astype(float)
    user_factors = model.user_factors.astype(float)
    item_factors = model.item_factors.astype(float)
    tag_factors = model.tag_factors.astype(float)
    is_positive = counts > 0

    if model.key in ("wrmf", "nhpmf"):
        scales_by_weighting = {
            "uniform": np.ones(1),
            "user": is_positive.sum(axis=1)[:, None],
            "item": (counts == 0).sum(axis=0),
        }
        scales = scales_by_weighting[params.weighting]
        weights = np.where(is_positive, 1, params.missing_weight * scales / scales.mean())
        return [(weights, is_positive, user_factors, item_factors)]

    terms = [(1 + params.alpha * np.log1p(counts), is_positive, user_factors, item_factors)]
    if model.key == "tagmf":
        terms.append((np.full_like(user_tags, params.mu1), user_tags, user_factors, tag_factors))
        terms.append((np.full_like(item_tags, params.mu2), item_tags, item_factors, tag_factors))
    if model.key == "wtagmf":
        user_tag_weights = params.mu1 * (1 + params.beta * np.log1p(user_tags))
        item_tag_weights = params.mu2 * (1 + params.gamma * np.log1p(item_tags))
        terms.append((user_tag_weights, user_tags > 0, user_factors, tag_factors))
        terms.append((item_tag_weights, item_tags > 0, item_factors, tag_factors))
    return terms


def compute_neighbor_loss(tag_weights, factors):
    """Return the squared distance of `factors` from the weighted means of their neighbors."""
    weights = neighbors.normalize_similarities(
        neighbors.find_nearest_neighbors(tag_weights, 10)
    ).toarray()
    return ((factors * weights.sum(axis=1)[:, None] - weights @ factors) ** 2).sum()


def compute_als_objective(model):
    loss = 0
    for weights, targets, row_factors, column_factors in build_dense_terms(model):
        loss += (weights * (targets - row_factors @ column_factors.T) ** 2).sum()
    if model.key == "nhpmf":
        user_loss = compute_neighbor_loss(model.catalog.user_tag_weights, model.user_factors)
        item_loss = compute_neighbor_loss(model.catalog.item_tag_weights, model.item_factors)
        loss += model.params.user_weight * user_loss + model.params.item_weight * item_loss
    factors = np.vstack([model.user_factors, model.item_factors, model.tag_factors]).astype(float)
    return loss + model.params.regularization * (factors**2).sum()


@pytest.mark.parametrize(("key", "params"), [*ALS_CASES, ("nhpmf", {})])
def test_als_objective_decreases_in_every_epoch(key, params):
    losses = []

    def record_loss(epoch_count, get_model):
        losses.append(compute_als_objective(get_model()))

    model = MODELS[key](factors=5, epochs=8, regularization=0.5, **params)
    model.fit(generate_dataset(), callback=record_loss)
    assert len(losses) == 8
    assert (np.diff(losses) < 0).all()


@pytest.mark.parametrize(("key", "params"), ALS_CASES)
def test_als_epoch_matches_dense_solve(key, params):
    params = {"factors": 5, "regularization": 0.5, "cg_steps": 30, **params}
    previous_model = MODELS[key](epochs=2, **params).fit(generate_dataset())
    actual = MODELS[key](epochs=3, **params).fit(generate_dataset()).user_factors

    user_terms = build_dense_terms(previous_model)[:2]
    expected = np.empty((80, 5))
    for user in range(80):
        normal_matrix = 0.5 * np.eye(5)
        right_hand_side = np.zeros(5)
        for weights, targets, _, column_factors in user_terms:
            normal_matrix += column_factors.T * weights[user] @ column_factors
            right_hand_side += (weights[user] * targets[user]) @ column_factors
        expected[user] = np.linalg.solve(normal_matrix, right_hand_side)
    # The solver applies one rotation to all factors, which preserves their dot products.
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=2e-3, rtol=2e-3)


def test_bprt_without_tag_terms_equals_bpr():
    expected = MODELS["bpr"](epochs=25, regularization=0.02).fit(generate_dataset())
    actual = MODELS["bprt"](epochs=25, regularization=0.02, beta=0, gamma=0).fit(generate_dataset())
    np.testing.assert_array_equal(actual.user_factors, expected.user_factors)
    np.testing.assert_array_equal(actual.item_factors, expected.item_factors)


def test_bprt_converges_to_stationary_point_of_its_objective():
    regularization = 0.01  # the default
    beta = 0.05
    gamma = 0.03
    model = MODELS["bprt"](factors=4, epochs=24_000, learning_rate=0.0005, beta=beta, gamma=gamma)
    model.fit(generate_dataset())
    catalog = model.catalog
    user_factors = model.user_factors
    item_factors = model.item_factors
    user_tags = catalog.user_tag_weights.toarray()
    item_tags = catalog.item_tag_weights.toarray()

    tag_gram = user_tags.T @ user_tags + item_tags.T @ item_tags
    expected_mapping = np.linalg.solve(
        beta * tag_gram + regularization * np.eye(len(model.mapping)),
        beta * (user_tags.T @ user_factors + item_tags.T @ item_factors),
    )
    np.testing.assert_allclose(model.mapping, expected_mapping, atol=5e-3)

    similarities = compute_neighbor_similarities(catalog.user_tag_weights, 10)
    neighbor_means = similarities @ user_factors / similarities.sum(axis=1)[:, None]
    penalty_gradients = (
        regularization * user_factors
        + beta * (user_factors - user_tags @ model.mapping)
        + gamma * (user_factors - neighbor_means)
    )
    loss_gradients = np.empty(user_factors.shape)
    for user, is_positive in enumerate(catalog.seen.toarray() > 0):
        differences = item_factors[is_positive][:, None] - item_factors[~is_positive]
        differences = differences.reshape(-1, 4)
        margins = differences @ user_factors[user]
        loss_gradients[user] = -(differences / (1 + np.exp(margins))[:, None]).mean(axis=0)
    assert np.linalg.norm(penalty_gradients + loss_gradients) < 0.1 * np.linalg.norm(loss_gradients)


def test_informative_tags_improve_bprt_and_shuffled_tags_do_not():
    data = encode_dataset(demo.generate_data(), "ranking")
    shuffled_tags = np.random.default_rng(0).permutation(data.tag_assignments.tag)
    shuffled_data = replace(data, tag_assignments=replace(data.tag_assignments, tag=shuffled_tags))

    def measure_auc(data, key, **params):
        split = make_split(data, SplitSpec(), 0)
        return compute_auc(MODELS[key](**params).fit(split.train), split)

    bpr_auc = max(measure_auc(data, "bpr", regularization=value) for value in (0.06, 0.1, 0.15))
    assert measure_auc(data, "bprt", beta=0.1) > bpr_auc + 0.03
    assert measure_auc(shuffled_data, "bprt", beta=0.1) < bpr_auc + 0.005


def test_item_without_positives_has_zero_factors_unless_model_uses_tags():
    plays, tags = generate_plays_and_tags()
    plays.loc[plays["item"] == "i7", "value"] = 0
    data = Data(plays, tags).build_dataset("ranking")
    item_index = data.items.tolist().index("i7")
    for key in ("bpr", "wrmf", "mf", "bprt", "wtagmf", "nhpmf"):
        model = MODELS[key](epochs=20).fit(data)
        assert model.item_factors[item_index].any() == model.uses_tags


def test_blocked_sgd_is_as_accurate_and_independent_of_core_count(monkeypatch):
    split = make_split(generate_dataset(users=600, items=120), SplitSpec(), 0)

    def fit_model(core_count):
        with threads.limit_cores(core_count):
            return MODELS["bprt"](epochs=100, learning_rate=0.05).fit(split.train)

    unblocked = fit_model(1)
    monkeypatch.setattr(sampling, "MIN_CELL_ROWS", 100)
    monkeypatch.setattr(sampling, "MIN_BLOCK_ITEMS", 25)
    blocked = fit_model(1)
    blocked_in_parallel = fit_model(4)
    assert not np.array_equal(blocked.user_factors, unblocked.user_factors)
    np.testing.assert_array_equal(blocked.user_factors, blocked_in_parallel.user_factors)
    assert compute_auc(blocked, split) > compute_auc(unblocked, split) - 0.01


def test_neighbor_search_is_exact_on_small_data_and_approximate_with_clustering(monkeypatch):
    rng = np.random.default_rng(0)
    is_in_topic = np.arange(200) // 10 == rng.integers(20, size=(1500, 1))
    is_nonzero = rng.random((1500, 200)) < 0.01 + 0.4 * is_in_topic
    rows = normalize_rows(sparse.csr_array(is_nonzero * rng.random((1500, 200))))
    expected = compute_neighbor_similarities(rows, 5)

    actual = neighbors.find_nearest_neighbors(rows, 5)
    np.testing.assert_allclose(actual.sum(axis=1), expected.sum(axis=1), rtol=1e-5)
    actual = neighbors.find_neighbors_of_rows(np.array([3, 900]), rows, np.arange(1500), 5)
    np.testing.assert_allclose(actual.toarray(), expected[[3, 900]], rtol=1e-5)

    monkeypatch.setattr(neighbors, "SPARSE_COST", np.inf)
    actual = neighbors.find_nearest_neighbors(rows, 5)
    np.testing.assert_allclose(actual.sum(axis=1), expected.sum(axis=1), rtol=1e-5)

    monkeypatch.setattr(neighbors, "MAX_EXACT_WORK", 0)
    monkeypatch.setattr(neighbors, "MAX_LEAF_SIZE", 200)
    approximate = neighbors.find_nearest_neighbors(rows, 5)
    assert np.diff(approximate.indptr).max() == 5
    assert not approximate.diagonal().any()
    assert 0.98 * expected.sum() < approximate.sum() < expected.sum()

    approximate = neighbors.find_neighbors_of_rows(np.arange(1000, 1500), rows, np.arange(1000), 5)
    exact_sum = np.sort((rows[1000:] @ rows[:1000].T).toarray())[:, -5:].sum()
    assert approximate.indices.max() < 1000
    assert 0.98 * exact_sum < approximate.sum() < exact_sum


def test_als_gives_same_scores_whether_it_rotates_steps_or_embeddings(monkeypatch):
    scores = []
    for rotation_cost in (0, np.inf):
        monkeypatch.setattr(least_squares, "ROTATION_COST", rotation_cost)
        model = MODELS["wtagmf"](epochs=3, factors=6).fit(generate_dataset())
        scores.append(model.score(np.arange(80)))
    np.testing.assert_allclose(*scores, atol=2e-3)
    assert np.ptp(scores[0]) > 0.3
