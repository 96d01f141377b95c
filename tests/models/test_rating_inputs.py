"""The side features of the rating models, and the shrinkage that makes their defaults robust."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import compute_numerical_gradient
from scipy import sparse

import tagrec_cli
from tagrec_cli import Data
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.kernels import matrices
from tagrec_cli.models import MODELS
from tagrec_cli.models.solvers.sample_mean import SampleMean
from tagrec_cli.models.solvers.shrinkage import Shrinkage, estimate_variance_ratio
from tagrec_cli.models.solvers.side_regression import fit_ridge_weights
from tagrec_cli.support import threads

FM_KEYS = ["fm", "bayesian_fm"]
FACTORIZED_KEYS = ["biased_mf", "tf", "bias_tf", "tree_bias_tf", *FM_KEYS]
USER_COUNT = 1200
ITEM_COUNT = 900
RATING_COUNT = 5000


def compute_rmse(model, split):
    test = split.test
    predictions = model.predict_ratings(test.user, test.item, test.context, test.time)
    return np.sqrt(np.mean((predictions - test.value) ** 2))


def fit_and_compute_rmse(key, split, **params):
    model = MODELS[key](factors=7, epochs=60, **params).fit(split.train)
    return compute_rmse(model, split)


def split_ratings(ratings, **data_options):
    return make_split(Data(ratings, **data_options).build_dataset("rating"), SplitSpec(), 0)


@cache
def make_side_feature_split(input_name, method="random", is_shuffled=False):
    """Return a split of sparse ratings that depend on the user's age and the item's genre.

    Young users prefer one genre and old users the other, and one genre has the higher mean. Age and
    genre are provided as `input_name`: "attributes" or "tags".
    """
    rng = np.random.default_rng(0)
    ages = rng.uniform(15, 75, USER_COUNT)
    genres = rng.integers(2, size=ITEM_COUNT)
    users, items = rng.integers([[USER_COUNT], [ITEM_COUNT]], size=(2, RATING_COUNT))
    preferences = (ages[users] - 45) / 30 * (2 * genres[items] - 0.5)
    values = 3 + preferences + genres[items] + rng.normal(0, 0.5, RATING_COUNT)
    ratings = pd.DataFrame({"user": users, "item": items, "value": values})
    if is_shuffled:
        ages = rng.permutation(ages)
        genres = rng.permutation(genres)

    genre_names = np.array(["war", "love"])[genres]
    item_table = pd.DataFrame({"item": range(ITEM_COUNT), "genre": genre_names})
    if input_name == "attributes":
        user_table = pd.DataFrame({"user": range(USER_COUNT), "age": ages})
        data = Data(ratings, users=user_table, items=item_table, item_attributes=["genre"])
    else:
        decades = [f"in their {age // 10:g}0s" for age in ages]
        user_tags = pd.DataFrame({"user": range(USER_COUNT), "tag": decades})
        data = Data(ratings, [user_tags, item_table.rename(columns={"genre": "tag"})])
    return make_split(data.build_dataset("rating"), SplitSpec(method=method), 0)


@pytest.mark.parametrize("key", FM_KEYS)
@pytest.mark.parametrize("input_name", ["attributes", "tags"])
@pytest.mark.parametrize("method", ["random", "cold_user", "cold_item"])
def test_informative_side_features_reduce_rmse_and_shuffled_ones_do_not(key, input_name, method):
    split = make_side_feature_split(input_name, method)
    baseline_rmse = fit_and_compute_rmse(key, split, inputs=[])
    assert fit_and_compute_rmse(key, split, inputs=[input_name]) < 0.92 * baseline_rmse

    shuffled_split = make_side_feature_split(input_name, method, is_shuffled=True)
    shuffled_rmse = fit_and_compute_rmse(key, shuffled_split, inputs=[input_name])
    assert shuffled_rmse == pytest.approx(baseline_rmse, rel=0.03)


@pytest.mark.parametrize("key", FM_KEYS)
@pytest.mark.parametrize("method", ["cold_user", "cold_item"])
def test_cold_start_ratings_match_scores_and_survive_saving_on_any_core_count(key, method):
    split = make_side_feature_split("attributes", method)
    test = split.test.take(np.arange(50))
    with threads.limit_cores(1):
        model = MODELS[key](factors=3, epochs=10).fit(split.train)
    expected = model.predict_ratings(test.user, test.item, test.context)

    all_scores = model.score_items(Queries.from_users(model.catalog, test.user))
    scores = all_scores[np.arange(50), test.item]
    np.testing.assert_allclose(
        scores * model.rating_scale + model.rating_offset, expected, atol=1e-4
    )

    with threads.limit_cores(3):
        tagrec_cli.Recommender(MODELS[key](factors=3, epochs=10).fit(split.train)).save("model.npz")
    actual = tagrec_cli.load("model.npz").model.predict_ratings(test.user, test.item, test.context)
    np.testing.assert_array_equal(actual, expected)


def test_cold_start_user_gets_predicted_ratings_in_batch_with_unknown_user():
    train = make_side_feature_split("attributes", "cold_user").train
    recommender = tagrec_cli.Recommender(MODELS["fm"](factors=3, epochs=10).fit(train))
    cold_user = recommender.model.catalog.cold_users.ids[0]
    actual = recommender.recommend([cold_user, "unknown"], n=5, fallback=True).head(5)
    expected = recommender.predict(actual[["user", "item"]])
    np.testing.assert_allclose(actual["score"], expected["score"], rtol=1e-5)


@pytest.mark.parametrize("key", FM_KEYS)
def test_rated_items_as_input_reduce_rmse(key):
    rng = np.random.default_rng(0)
    users = np.arange(1000).repeat(4)
    # Users with odd indices give lower ratings, and mostly rate items with odd indices.
    parities = users % 2
    items = 2 * rng.integers(15, size=len(users)) + (parities ^ (rng.random(len(users)) < 0.1))
    values = 4 - parities + rng.normal(0, 0.5, len(users))
    ratings = pd.DataFrame({"user": users, "item": items, "value": values})
    common_item_ratings = pd.DataFrame(
        {"user": range(1000), "item": 99, "value": 4 - 3 * (np.arange(1000) % 2)}
    )
    split = split_ratings(pd.concat([ratings, common_item_ratings]))
    baseline_rmse = fit_and_compute_rmse(key, split, inputs=[])
    assert fit_and_compute_rmse(key, split, inputs=["rated"]) < 0.97 * baseline_rmse


@pytest.mark.parametrize("key", FM_KEYS)
def test_day_as_input_reduces_rmse_and_unseen_day_is_missing(key):
    rng = np.random.default_rng(0)
    users, items, days = rng.integers([[100], [100], [20]], size=(3, 3000))
    timestamps = 86400 * (18_000 + 2 * days) + rng.integers(86400, size=3000)
    values = rng.normal(0, 1, 20)[days] + rng.normal(0, 0.3, 3000)
    ratings = pd.DataFrame({"user": users, "item": items, "value": values, "time": timestamps})
    split = split_ratings(ratings)
    model = MODELS[key](factors=3, epochs=30, inputs=["day"]).fit(split.train)
    assert compute_rmse(model, split) < 0.5 * fit_and_compute_rmse(key, split, inputs=[])

    indices = np.zeros(3, int)
    context = np.empty((3, 0), "f")
    unseen_timestamps = 86400 * np.array([17_000.0, 18_001, 19_000])
    actual = model.predict_ratings(indices, indices, context, unseen_timestamps)
    np.testing.assert_array_equal(actual, model.predict(indices, indices, context))


def test_ridge_weights_solve_normal_equations():
    rng = np.random.default_rng(0)
    features = (rng.random((60, 8)) * (rng.random((60, 8)) < 0.4)).astype("f")
    targets = rng.normal(size=(60, 11)).astype("f")
    expected = np.linalg.solve(features.T @ features + 2 * np.eye(8), features.T @ targets)
    actual = fit_ridge_weights(sparse.csr_array(features), targets, 2)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("has_features", [False, True])
def test_shrinkage_step_follows_gradient_of_documented_objective(has_features):
    rng = np.random.default_rng(0)
    warm_rows = np.array([0, 2, 3, 5])
    precisions = np.array([2.0, 1, 1])
    learning_rate = 1e-3
    features = rng.random((4, 1)).astype("f") * has_features
    initial = rng.normal(size=(4, 3))
    embeddings = matrices.create_zero_matrix(6, 3)
    embeddings[warm_rows, :3] = initial

    mean = initial.mean(axis=0)
    weights = np.linalg.solve(features.T @ features + 3, features.T @ (initial - mean))
    targets = mean + features @ weights
    expected = compute_numerical_gradient(
        lambda rows: (precisions * (rows - targets) ** 2).sum() / 2, initial
    )

    rating_counts = 10**6 * np.bincount(warm_rows)  # large enough to disable momentum
    groups = [sparse.csr_array(features)] if has_features else []
    Shrinkage(embeddings, rating_counts, np.eye(3)[0], (2, 1), learning_rate, groups).step()
    actual = (initial - embeddings[warm_rows, :3]) / learning_rate
    np.testing.assert_allclose(actual, expected, atol=0.01)
    assert not embeddings[[1, 4]].any()


def test_variance_ratio_recovers_that_of_generating_distribution():
    rng = np.random.default_rng(0)
    users = rng.integers(20_000, size=100_000)
    ratings = rng.normal(3, 0.5, 20_000)[users] + rng.normal(size=100_000)
    assert estimate_variance_ratio(users, ratings) == pytest.approx(4, 0.1)
    assert estimate_variance_ratio(users, rng.normal(size=100_000)) > 100


def test_low_rank_sample_mean_preserves_mean_dot_products():
    rng = np.random.default_rng(0)
    true_factors = rng.normal(size=(200, 4))
    sample_mean = SampleMean(rng.integers(1, 4, 200), factors=4, rank=12)
    products = []
    for sample_index in range(50):
        noisy_factors = true_factors + rng.normal(0, 0.2, true_factors.shape)
        rotation = np.linalg.qr(rng.normal(size=(4, 4))).Q
        factors = noisy_factors @ rotation
        biases = np.full(200, sample_index)
        sample_mean.add_sample(np.column_stack([biases, factors]))
        products.append(factors @ factors.T)

    embeddings = sample_mean.compute_embeddings()
    assert embeddings.shape == (200, 13)
    assert (embeddings[:, 0] == 24.5).all()
    expected = np.mean(products, axis=0)
    actual = embeddings[:, 1:] @ embeddings[:, 1:].T
    assert np.linalg.norm(actual - expected) < 0.05 * np.linalg.norm(expected)


def test_bayesian_fm_file_size_does_not_grow_with_epochs():
    train = make_side_feature_split("attributes").train
    for epoch_count in (30, 90):
        model = MODELS["bayesian_fm"](factors=7, epochs=epoch_count).fit(train)
        tagrec_cli.Recommender(model).save(f"{epoch_count}.npz")
    assert Path("90.npz").stat().st_size < 1.01 * Path("30.npz").stat().st_size


@pytest.mark.parametrize("key", FACTORIZED_KEYS)
@pytest.mark.parametrize("distribution", ["five stars", "lognormal"])
def test_defaults_do_not_overfit_random_ratings(key, distribution):
    rng = np.random.default_rng(0)
    users, items, trips = rng.integers([[USER_COUNT], [ITEM_COUNT], [4]], size=(3, RATING_COUNT))
    if distribution == "five stars":
        values = rng.choice(5, RATING_COUNT, p=[0.03, 0.05, 0.14, 0.38, 0.4])
    else:
        values = rng.lognormal(0, 2.5, RATING_COUNT)
    ratings = pd.DataFrame(
        {"user": users, "item": items, "value": 1 + values, "trip": pd.Categorical(trips)}
    )
    split = split_ratings(ratings, context=["trip"])
    global_mean_rmse = np.sqrt(np.mean((split.test.value - split.train.rows.value.mean()) ** 2))
    rmses = [compute_rmse(MODELS[key]().fit(split.train, seed), split) for seed in range(4)]
    assert np.mean(rmses) < 1.03 * global_mean_rmse


@pytest.mark.parametrize("key", ["biased_mf", "tf", "fm"])
def test_shrinkage_preserves_factors_if_ratings_have_no_biases(key):
    rng = np.random.default_rng(0)
    users, items = rng.integers(100, size=(2, 6000))
    user_factors = rng.normal(size=(100, 2))
    item_factors = rng.normal(size=(100, 2))
    values = 3 + np.vecdot(user_factors[users], item_factors[items]) + rng.normal(0, 0.5, 6000)
    split = split_ratings(pd.DataFrame({"user": users, "item": items, "value": values}))
    default_rmse = fit_and_compute_rmse(key, split)
    unshrunk_rmse = fit_and_compute_rmse(key, split, shrinkage=0)
    assert default_rmse < 1.1 * unshrunk_rmse < 0.6 * values.std()
