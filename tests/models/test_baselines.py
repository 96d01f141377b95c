"""The standard baselines, checked against dense NumPy implementations and SciPy's solvers."""

import numpy as np
import pandas as pd
import pytest
from generated import build_cold_user_query, explain_user, generate_dataset, generate_plays_and_tags
from scipy import optimize

import tagrec_cli
from tagrec_cli import InputError, kernels
from tagrec_cli.models import MODELS
from tagrec_cli.models.solvers import elastic_net

ALL_USERS = np.arange(200)


@pytest.fixture(scope="module")
def data():
    """A dataset with histories of different lengths, and more items than one solver block."""
    plays, _ = generate_plays_and_tags(users=200, items=90)
    return tagrec_cli.Data(plays.sample(frac=0.8, random_state=0)).build_dataset("ranking")


def get_dense_positives(model):
    return (model.catalog.seen.toarray() > 0).astype(float)


def assert_keeps_top_k(pruned, unpruned, k):
    """Assert that `pruned` has the `k` largest off-diagonal values of each row, with any ties."""
    np.fill_diagonal(unpruned, 0)
    np.testing.assert_allclose(pruned, unpruned * (pruned > 0), rtol=1e-5)
    np.testing.assert_allclose(np.sort(pruned)[:, -k:], np.sort(unpruned)[:, -k:], rtol=1e-5)
    assert (pruned > 0).sum(axis=1).max() == k


def test_rp3beta_matches_three_step_random_walk(data):
    model = MODELS["rp3beta"](neighbours=7, alpha=0.8, beta=0.4).fit(data)
    positives = get_dense_positives(model)
    popularity = positives.sum(axis=0)
    item_to_user = positives.T / popularity[:, None]
    user_to_item = positives / positives.sum(axis=1)[:, None]
    expected = item_to_user**0.8 @ user_to_item**0.8 / popularity**0.4
    weights = model.weights.toarray()
    assert_keeps_top_k(weights.T, expected.T, 7)
    np.testing.assert_allclose(model.score(ALL_USERS), positives @ weights, atol=1e-6)


def test_userknn_sums_items_of_nearest_users(data):
    model = MODELS["userknn"](neighbours=7).fit(data)
    positives = get_dense_positives(model)
    unit_rows = positives / np.linalg.norm(positives, axis=1, keepdims=True)
    similarities = model.similarities.toarray()
    assert_keeps_top_k(similarities, unit_rows @ unit_rows.T, 7)
    np.testing.assert_allclose(model.score(ALL_USERS), similarities @ positives, atol=1e-5)

    unpruned_model = MODELS["userknn"](neighbours=200).fit(data)
    scores = unpruned_model.score_items(
        build_cold_user_query(model.catalog, model.catalog.seen[[3]])
    )
    np.testing.assert_allclose(scores[0], unit_rows[3] @ unit_rows.T @ positives, atol=1e-5)


def test_userknn_pair_scores_after_update_match_recommendations_of_full_fit():
    plays, _ = generate_plays_and_tags()
    is_new = (plays["user"] == "u4") | ((plays["user"] == "u3") & (plays.index % 2 == 0))
    updated = tagrec_cli.fit("userknn", plays[~is_new], neighbours=99).update(plays[is_new])
    expected = tagrec_cli.fit("userknn", plays, neighbours=99).recommend(["u3", "u4"], n=99)
    np.testing.assert_allclose(updated.predict(expected)["score"], expected["score"], atol=1e-5)


@pytest.mark.parametrize(("l1", "l2"), [(0, 5), (1, 50), (2.5, 1)])
def test_slim_converges_to_optimum(data, l1, l2, variant, monkeypatch):
    monkeypatch.setattr(elastic_net, "elastic_net", kernels.load("elastic_net", variant))
    model = MODELS["slim"](l1=l1, l2=l2).fit(data)
    weights = model.weights.toarray()
    assert weights.any()
    assert not weights.diagonal().any()

    positives = get_dense_positives(model)
    gram = positives.T @ positives
    for item in range(0, len(gram), 7):
        is_other = np.arange(len(gram)) != item
        cholesky = np.linalg.cholesky(gram[is_other][:, is_other] + l2 * np.eye(len(gram) - 1))
        target = np.linalg.solve(cholesky, gram[is_other, item] - l1)
        expected, _ = optimize.nnls(cholesky.T, target)
        np.testing.assert_allclose(weights[is_other, item], expected, atol=2e-4)


def test_slim_respects_neighbor_limit_and_memory_limit(data):
    weights = MODELS["slim"](neighbours=3).fit(data).weights
    assert (weights > 0).sum(axis=0).max() == 3
    with pytest.raises(InputError, match="Raise l1"):
        MODELS["slim"](max_gigabytes=1e-5).fit(data)
    MODELS["slim"](max_gigabytes=1e-5, l1=18).fit(data)


@pytest.mark.parametrize("key", ["userknn", "rp3beta", "slim"])
def test_history_contributions_sum_to_score(data, key):
    model = MODELS[key]().fit(data)
    explanations = explain_user(model, 5, np.arange(80))
    totals = [sum(explanation.items.values()) for explanation in explanations]
    np.testing.assert_allclose(totals, model.score(ALL_USERS)[5, :80], atol=1e-5)


@pytest.mark.parametrize("method", ["random", "cold_user", "cold_item"])
def test_random_has_chance_auc_even_if_popularity_is_predictive(method):
    plays, _ = generate_plays_and_tags(users=400)
    item_numbers = plays["item"].str[1:].astype(int)
    user_numbers = plays["user"].str[1:].astype(int)
    plays = plays[item_numbers % 4 < user_numbers % 7]
    auc = tagrec_cli.evaluate(["random", "pop"], plays, split={"method": method})["auc"]
    assert auc["random"] == pytest.approx(0.5, abs=0.03)
    assert auc["pop"] > 0.56 or method == "cold_item"


def test_random_rankings_differ_by_user_and_by_seed():
    scores = [
        MODELS["random"]().fit(generate_dataset(), seed).score(np.arange(80)) for seed in (0, 1)
    ]
    rankings = np.vstack(scores).argsort()
    assert len(np.unique(rankings, axis=0)) == 160


def test_default_biases_do_not_overfit_noise():
    plays, _ = generate_plays_and_tags()  # the values are random
    underregularized = {"model": "biases", "label": "underregularized", "user_regularization": 0.1}
    rmse = tagrec_cli.evaluate(["mean", "biases", underregularized], plays)["rmse"]
    assert rmse["biases"] < 1.02 * rmse["mean"] < rmse["underregularized"]


def test_mean_and_biases_match_least_squares_solution():
    plays, _ = generate_plays_and_tags()
    one_hot = pd.get_dummies(plays[["user", "item"]], dtype=float)
    design = one_hot.to_numpy()
    penalties = np.where(one_hot.columns.str.startswith("user"), 2.0, 7.0)
    mean = plays["value"].mean()
    normal_matrix = design.T @ design + np.diag(penalties)
    biases = np.linalg.solve(normal_matrix, design.T @ (plays["value"] - mean))

    model = tagrec_cli.fit("biases", plays, user_regularization=2, item_regularization=7)
    np.testing.assert_allclose(model.predict(plays)["score"], mean + design @ biases, atol=1e-4)
    np.testing.assert_allclose(tagrec_cli.fit("mean", plays).predict(plays)["score"], mean)

    with pytest.warns(tagrec_cli.TagrecWarning, match="unknown user"):
        prediction = model.predict(pd.DataFrame({"user": ["unknown"], "item": "i3"}))
    expected = mean + biases[one_hot.columns.get_loc("item_i3")]
    assert prediction["score"].item() == pytest.approx(expected, abs=1e-4)
