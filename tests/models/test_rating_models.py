"""The objectives, predictions and fallbacks of the factorized rating models."""

from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from generated import compute_numerical_gradient, get_fast_params

import tagrec_cli
from tagrec_cli import Data
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.datasets.demo_context import generate_data
from tagrec_cli.evaluation.evaluator import evaluate_model
from tagrec_cli.io.encode import encode_dataset
from tagrec_cli.models import MODELS
from tagrec_cli.models.rating.sgd import RatingTrainer
from tagrec_cli.models.solvers import gibbs, sampling
from tagrec_cli.models.solvers.sampling import GridCell
from tagrec_cli.support import threads

FACTORIZED_KEYS = [
    key for key, model in MODELS.items() if model.task == "rating" and key not in ("mean", "biases")
]
SGD_KEYS = [key for key in FACTORIZED_KEYS if key != "bayesian_fm"]


@cache
def get_demo_split():
    return make_split(encode_dataset(generate_data(), "rating"), SplitSpec(), 0)


def make_ratings(rating_count=600, scale=1, shift=0):
    """Return ratings from 1 to 5 by 20 users of 15 items, higher with friends and when warm."""
    rng = np.random.default_rng(0)
    users, items, companies, temperatures = rng.integers(
        [[20], [15], [3], [30]], size=(4, rating_count)
    )
    values = 1 + users % 2 + items % 2 + (companies == 1) + (temperatures >= 15)
    ratings = pd.DataFrame(
        {
            "user": users,
            "item": items,
            "value": values * scale + shift,
            "temperature": temperatures,
            "company": np.array(["alone", "friends", "kin"])[companies],
        }
    )
    return Data(ratings, context=["company", "temperature"]).build_dataset("rating")


def fit_model(key, data, **params):
    return MODELS[key](**get_fast_params(key) | params).fit(data)


def predict_rows(model, rows):
    return model.predict(rows.user, rows.item, rows.context)


def compute_rmse(predictions, rows):
    return np.sqrt(np.mean((predictions - rows.value) ** 2))


def disable_clipping(model):
    model.min_rating = -np.inf
    model.max_rating = np.inf


@pytest.mark.parametrize(
    ("key", "extra_params"), [*((key, {}) for key in SGD_KEYS), ("biased_mf", {"biases": False})]
)
def test_predictions_and_sgd_step_match_documented_objective(key, extra_params, monkeypatch):
    all_params = {
        "factors": 9,
        "learning_rate": 0.1,
        "regularization": 0.2,
        "bias_regularization": 0.5,
        "context_center": 0.6,
    }
    supported_names = MODELS[key].Params.model_fields
    params = {name: value for name, value in all_params.items() if name in supported_names}
    has_biases = key != "tf" and extra_params.get("biases", True)
    is_tensor_model = "context_center" in params

    captured = []
    original_train = RatingTrainer.train

    def capture_and_train(trainer, set_context_embeddings):
        captured.append((trainer, trainer.examples.copy()))  # training shuffles the examples
        original_train(trainer, set_context_embeddings)

    monkeypatch.setattr(RatingTrainer, "train", capture_and_train)
    data = make_ratings()
    model = fit_model(key, data, epochs=3, **params, **extra_params)
    trainer, examples = captured[0]

    def get_embedding_views(example_index):
        """Return the embeddings of the example's user, item and context, as writable views."""
        user, item, context = examples[example_index, :3]
        context_rows = [context] if is_tensor_model else trainer.level_indices[context]
        return [
            trainer.user_embeddings[user, :10],
            trainer.item_embeddings[item, :10],
            *(trainer.context_embeddings[row, :10] for row in context_rows),
        ]

    def predict_normalized_rating(embeddings):
        factors = embeddings[:, 1:]
        if is_tensor_model:
            products = factors.prod(axis=0)
        else:
            products = sum(left * right for left, right in combinations(factors, 2))
        return has_biases * embeddings[:, 0].sum() + products.sum()

    expected_ratings = []
    for example_index in range(len(examples)):
        normalized_rating = predict_normalized_rating(np.array(get_embedding_views(example_index)))
        expected_ratings.append(model.rating_offset + model.rating_scale * normalized_rating)
    actual_ratings = predict_rows(model, data.rows)
    np.testing.assert_allclose(actual_ratings, np.clip(expected_ratings, 1, 5), atol=1e-4)

    def compute_objective(embeddings):
        """Return the loss of example 7."""
        centers = np.array([[0], [0], [0.6]]) if is_tensor_model else 0
        factor_penalty = 0.2 * ((embeddings[:, 1:] - centers) ** 2).sum()
        bias_penalty = 0.5 * has_biases * (embeddings[:, 0] ** 2).sum()
        target = (data.rows.value[7] - model.rating_offset) / model.rating_scale
        error = target - predict_normalized_rating(embeddings)
        return (error**2 + factor_penalty + bias_penalty) / 2

    rng = np.random.default_rng(0)
    for embedding in get_embedding_views(7):
        embedding[:] = rng.normal(0, 0.5, 10)
    initial = np.array(get_embedding_views(7), float)
    trainer._train_cell(GridCell(examples[7:8], np.empty(0), 0, 0), trainer.context_embeddings)
    actual_gradient = (initial - get_embedding_views(7)) / 0.1
    expected_gradient = compute_numerical_gradient(compute_objective, initial)
    np.testing.assert_allclose(actual_gradient, expected_gradient, atol=1e-4)


def test_bayesian_fm_predicts_mean_of_retained_samples(monkeypatch):
    errors_by_epoch = []
    original_sweep = gibbs.GibbsSampler.sweep

    def sweep_and_record_errors(sampler):
        original_sweep(sampler)
        errors_by_epoch.append(sampler.errors.copy())

    monkeypatch.setattr(gibbs.GibbsSampler, "sweep", sweep_and_record_errors)
    data = make_ratings()
    model = fit_model("bayesian_fm", data, epochs=10, burn_in=0.5, samples=3)
    expected = data.rows.value - model.rating_scale * np.mean(errors_by_epoch[5::2], axis=0)
    np.testing.assert_allclose(predict_rows(model, data.rows), expected.clip(1, 5), atol=1e-3)


def test_every_context_model_benefits_from_informative_context_with_defaults():
    split = get_demo_split()
    rmse = {}
    for key in FACTORIZED_KEYS:
        model = MODELS[key]().fit(split.train)
        rmse[key] = evaluate_model(model, split, ["rmse"])["rmse"].value
    context_free_rmse = rmse.pop("biased_mf")
    assert context_free_rmse > 1.15 * max(rmse.values())
    assert rmse["tree_bias_tf"] < rmse["bias_tf"] < rmse["tf"]


@pytest.mark.parametrize("key", FACTORIZED_KEYS)
def test_cold_start_users_and_items_get_mean_prediction(key):
    data = make_ratings()
    data = replace(data, rows=data.rows.take((data.rows.user > 0) & (data.rows.item > 0)))
    model = fit_model(key, data)
    disable_clipping(model)
    context = np.array([[0, 20]], "f")
    users, items = np.meshgrid(np.arange(-1, 20), np.arange(-1, 15), indexing="ij")
    ratings = model.predict(users.ravel(), items.ravel(), context.repeat(users.size, axis=0))
    ratings = ratings.reshape(21, 16)
    for cold_index in (0, 1):  # an unknown id, and a known id without training ratings
        np.testing.assert_allclose(ratings[cold_index], ratings[2:].mean(axis=0), atol=1e-4)
        np.testing.assert_allclose(ratings[:, cold_index], ratings[:, 2:].mean(axis=1), atol=1e-4)

    queries = Queries.from_users(model.catalog, np.arange(20), context.repeat(20, axis=0))
    scores = model.score_items(queries)
    np.testing.assert_allclose(
        scores * model.rating_scale + model.rating_offset, ratings[1:, 1:], atol=1e-4
    )


@pytest.mark.parametrize("key", sorted(set(FACTORIZED_KEYS) - {"biased_mf"}))
def test_unseen_context_values_use_fallback(key):
    data = make_ratings()
    data = replace(data, rows=data.rows.take(data.rows.context[:, 0] < 2))  # company 2 is unseen
    model = fit_model(key, data)
    disable_clipping(model)

    def predict_in(*contexts):
        indices = np.full(len(contexts), 3)
        return model.predict(indices, indices, np.array(contexts, "f"))

    assert predict_in([2, 20]) == predict_in([np.nan, 20])
    assert predict_in([1, 1e30]) == predict_in([1, 29])
    assert predict_in([1, -1e30]) == predict_in([1, 0])
    assert predict_in([1, 29]) != predict_in([1, 0])
    if key == "tree_bias_tf":  # an unseen category follows the larger branch
        assert predict_in([2, 20]) in predict_in([0, 20], [1, 20])
        return
    if key in ("tf", "bias_tf"):  # these average over entire combinations
        averaged_contexts = data.rows.context
    else:
        averaged_contexts = [[company, 20] for company in data.rows.context[:, 0]]
    expected = predict_in(*averaged_contexts).mean()
    assert predict_in([2, 20])[0] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("key", FACTORIZED_KEYS)
def test_predictions_are_clipped_to_training_range(key):
    data = make_ratings(shift=10)
    model = fit_model(key, data)
    model.user_embeddings[:, 0] += np.where(np.arange(21) % 2, 50, -50)
    assert set(predict_rows(model, data.rows)) == {11, 15}
    assert set(tagrec_cli.Recommender(model).recommend()["score"]) == {11, 15}


@pytest.mark.parametrize("key", FACTORIZED_KEYS)
@pytest.mark.parametrize(("scale", "shift"), [(20, 0), (0.001, 0), (5, -15), (-1, 0), (1, 1000)])
def test_defaults_work_on_any_rating_scale(key, scale, shift):
    data = make_ratings(3000, scale=scale, shift=shift)
    predictions = predict_rows(fit_model(key, data), data.rows)
    assert compute_rmse(predictions, data.rows) < 0.8 * data.rows.value.std()


@pytest.mark.parametrize("key", FACTORIZED_KEYS)
def test_defaults_fit_many_context_features_with_few_parameters(key):
    context_names = [str(index) for index in range(60)]
    codes = np.random.default_rng(0).integers(10, size=(500, 62))
    ratings = pd.DataFrame(codes, columns=["user", "item", *context_names])
    ratings["value"] = 1 + ratings["user"] // 2
    data = Data(ratings, context=context_names).build_dataset("rating")
    model = fit_model(key, data)
    assert model.count_parameters() < 600 * 40 * (30 if key == "bayesian_fm" else 1)
    assert np.abs(predict_rows(model, data.rows) - data.rows.value).mean() < 0.6


@pytest.mark.parametrize("key", FACTORIZED_KEYS)
def test_blocked_training_is_as_accurate_and_independent_of_core_count(key, monkeypatch):
    split = get_demo_split()
    # With many contexts, the grid cells would run sequentially.
    params = {"bins": 2} if key in ("tf", "bias_tf") else {}

    def fit_and_predict(core_count):
        with threads.limit_cores(core_count):
            model = fit_model(key, split.train, factors=7, epochs=100, **params)
            return predict_rows(model, split.test)

    task_counts = []
    original_run_parallel = threads.run_parallel

    def count_and_run_tasks(function, tasks):
        task_counts.append(len(tasks))
        return original_run_parallel(function, tasks)

    unblocked = fit_and_predict(1)
    monkeypatch.setattr(sampling, "MIN_CELL_ROWS", 2000)
    monkeypatch.setattr(sampling, "MIN_BLOCK_ITEMS", 20)
    monkeypatch.setattr(gibbs, "RATINGS_PER_CHUNK", 4000)
    monkeypatch.setattr(threads, "run_parallel", count_and_run_tasks)
    blocked = fit_and_predict(1)
    assert max(task_counts) > 1
    for core_count in (2, 5):
        np.testing.assert_array_equal(fit_and_predict(core_count), blocked)
    expected_rmse = compute_rmse(unblocked, split.test)
    assert compute_rmse(blocked, split.test) == pytest.approx(expected_rmse, rel=0.03)


def test_rmse_and_mae_cover_all_test_ratings():
    train = pd.DataFrame({"user": ["a", "b"], "item": ["x", "y"], "value": 3})
    test = pd.DataFrame(
        {"user": ["a", "a", "a", "new"], "item": ["y", "z", "w", "x"], "value": [3, 3, 4, 0]}
    )
    actual = tagrec_cli.evaluate(FACTORIZED_KEYS, train, test, metrics=["rmse", "mae"])
    np.testing.assert_allclose(actual, [[2.5**0.5, 1]] * len(FACTORIZED_KEYS), rtol=1e-6)
