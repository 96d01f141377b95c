"""Tests of `ease` against its closed form and against one ridge regression per item."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from generated import explain_user, generate_dataset
from scipy import sparse

from tagrec_cli import Data, InputError
from tagrec_cli.data.catalog import Entities
from tagrec_cli.models import MODELS
from tagrec_cli.models.incremental import extend_items
from tagrec_cli.models.ranking.history import compute_confidence_weights
from tagrec_cli.models.solvers.ridge_inverse import compute_ridge_inverse
from tagrec_cli.support import threads

# With 20 users, the inverse is taken over users and tags (the dual form) instead of items.
PRIMAL_AND_DUAL = pytest.mark.parametrize("user_count", [80, 20])


@pytest.mark.parametrize("size", [1, 256, 1100])
def test_ridge_inverse_matches_numpy_for_any_core_count(size):
    rows = sparse.random_array(
        (size, 300), density=0.05, format="csr", dtype=np.float32, random_state=size
    )
    expected = np.linalg.inv((rows @ rows.T).toarray() + np.eye(size))
    with threads.limit_cores(1):
        actual = compute_ridge_inverse(rows)
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    np.testing.assert_array_equal(actual.view("u4"), actual.T.view("u4"))
    with threads.limit_cores(3):
        np.testing.assert_array_equal(compute_ridge_inverse(rows), actual)


@PRIMAL_AND_DUAL
def test_plain_ease_matches_the_closed_form(user_count):
    model = MODELS["ease"](regularization=2, tag_weight=0, popularity=0, damping=0, value_power=0)
    X = model.fit(generate_dataset(users=user_count)).catalog.seen.sign().toarray()
    P = np.linalg.inv(X.T @ X + 2 * 9 * np.eye(X.shape[1]))
    expected = X @ (np.eye(len(P)) - P / P.diagonal())
    assert (model.design_matrix is None) == (user_count == 80)
    np.testing.assert_allclose(model.score(np.arange(user_count)), expected, atol=1e-5)


def test_fast_path_for_training_users_matches_scoring_their_histories():
    data = generate_dataset(users=20)
    is_kept = np.arange(len(data.rows)) % 7 > 0
    model = MODELS["ease"]().fit(replace(data, rows=data.rows.take(is_kept)))
    assert np.ptp(model.user_divisors) > 0
    expected = model.score_histories(compute_confidence_weights(model.catalog.seen, 0.2), None)
    np.testing.assert_allclose(model.score(np.arange(20)), expected, atol=1e-5)


@PRIMAL_AND_DUAL
def test_columns_of_trained_and_new_items_are_ridge_regressions(user_count):
    data = generate_dataset(users=user_count)
    is_kept = np.random.default_rng(0).random(len(data.rows)) < 0.8
    data = replace(data, rows=data.rows.take(is_kept))
    model = MODELS["ease"](regularization=1, tag_weight=2).fit(data)
    new_item = Entities(np.array(["new"], object), model.catalog.item_tags[[3]])
    extended = extend_items(model, model.catalog.extend(items=new_item))

    X = compute_confidence_weights(extended.catalog.seen, 0.2).toarray()
    T = extended.catalog.item_tag_weights.toarray()
    user_counts = 1 + (X > 0).sum(1)
    item_counts = 1 + (X[:, :-1] > 0).sum(0)
    mean_history_length = (X > 0).sum() / user_count
    user_rows = X * (user_counts / user_counts.mean())[:, None] ** -0.25
    tag_rows = np.sqrt(2 * mean_history_length) * T.T
    Z = np.vstack([user_rows, tag_rows])
    penalties = mean_history_length * (item_counts / item_counts.mean()) ** 0.4

    scores = extended.score(np.arange(user_count))
    for item in range(X.shape[1]):
        predictors = np.setdiff1d(np.arange(len(item_counts)), [item])
        gram = Z[:, predictors].T @ Z[:, predictors] + np.diag(penalties[predictors])
        projection = np.linalg.solve(gram, Z[:, predictors].T)
        expected_scores = X[:, predictors] @ projection @ Z[:, item]
        np.testing.assert_allclose(scores[:, item], expected_scores, atol=1e-5)

        actual_contributions = np.zeros(T.shape[1])
        for tag, contribution in explain_user(extended, 0, np.array([item]))[0].tags.items():
            actual_contributions[tag] = contribution
        expected_contributions = (X[0, predictors] @ projection * Z[:, item])[user_count:]
        np.testing.assert_allclose(actual_contributions, expected_contributions, atol=1e-5)


def test_max_tags_keeps_the_most_frequent_tags():
    rows = pd.DataFrame({"user": list("aabb"), "item": list("wxyz")})
    tags = pd.DataFrame(
        {"item": list("wywxz"), "tag": ["rare", "rare", "common", "common", "common"]}
    )
    actual = MODELS["ease"](max_tags=1).fit(Data(rows, tags).build_dataset("ranking"))
    expected = MODELS["ease"]().fit(Data(rows, tags[2:]).build_dataset("ranking"))
    np.testing.assert_allclose(actual.score(np.arange(2)), expected.score(np.arange(2)), atol=1e-6)
    explanation = explain_user(actual, 0, np.array([3]))[0]
    assert [actual.catalog.tags[tag] for tag in explanation.tags] == ["common"]


def test_large_catalog_is_rejected_before_the_allocation():
    ids = np.arange(50_000).astype(str)
    data = Data(pd.DataFrame({"user": ids, "item": ids})).build_dataset("ranking")
    tracemalloc.start()
    with pytest.raises(InputError, match=r"50,000 items .* 10\.0 GB .* 'itemknn'"):
        MODELS["ease"]().fit(data)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1e8
