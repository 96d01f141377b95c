"""Context features, their discretization, and the regression tree that groups contexts."""

import json
from datetime import UTC, datetime
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.tree import DecisionTreeRegressor

from tagrec_cli import Data, InputError
from tagrec_cli.data.context import TIME_FEATURES, encode_context, parse_context
from tagrec_cli.data.dataset import ContextFeature
from tagrec_cli.data.discretization import (
    Discretizer,
    find_context_combinations,
    find_rows,
    find_unique_rows,
)
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.datasets import demo_context
from tagrec_cli.io.encode import encode_dataset
from tagrec_cli.models import MODELS
from tagrec_cli.models.solvers.context_tree import grow_tree


@pytest.mark.parametrize(
    ("iso_time", "expected"),
    [
        ("1970-01-01 00:00:00", ["night", "thursday", "january", 0]),
        ("1969-12-31 23:59:59.5", ["evening", "wednesday", "december", 23]),
        ("2000-02-29 05:59:59", ["night", "tuesday", "february", 5]),
        ("2000-03-01 06:00:00", ["morning", "wednesday", "march", 6]),
        ("2001-09-09 12:00:00", ["afternoon", "sunday", "september", 12]),
        ("2040-12-31 18:00:00", ["evening", "monday", "december", 18]),
    ],
)
def test_time_features_are_derived_from_timestamp(iso_time, expected):
    features = list(TIME_FEATURES.values())
    timestamp = datetime.fromisoformat(iso_time).replace(tzinfo=UTC).timestamp()
    (row,) = encode_context(pd.DataFrame(), features, pd.DataFrame({"time": [timestamp]}))
    actual = [
        feature.categories[int(value)] if feature.categories else value
        for feature, value in zip(features, row, strict=True)
    ]
    assert actual == expected


def test_context_is_parsed_from_strings():
    features = [ContextFeature("mood", ("glad", "sad")), ContextFeature("temperature", None)]
    actual = parse_context({"temperature": " -2.5", "mood": "sad"}, features)
    np.testing.assert_array_equal(actual, [1, -2.5])
    assert np.isnan(parse_context({"mood": ""}, features)).all()
    for values, message in [
        ({"temperature": "warm"}, "a number"),
        ({"temperature": "inf"}, "a number"),
        ({"mod": 1}, "'mood'"),
    ]:
        with pytest.raises(InputError, match=message):
            parse_context(values, features)


def test_discretizer_uses_quantile_bins_and_training_categories():
    numeric = Discretizer.fit(np.array([1, 2, 3, 4, 10, 20, np.nan], "f"), True, 3)
    assert numeric.breakpoints.tolist() == [2.5, 7]
    levels = numeric.discretize(np.array([np.nan, -9, 2.5, 2.6, 7, 99], "f"))
    assert levels.tolist() == [0, 1, 1, 2, 2, 3]

    skewed = Discretizer.fit(np.array([0] * 97 + [1, 2, 3], "f"), True, 3)
    assert skewed.breakpoints.tolist() == [0.5]

    categorical = Discretizer.fit(np.array([3, 1, 3, np.nan], "f"), False, 2)
    levels = categorical.discretize(np.array([np.nan, 0, 1, 2, 3, 4, 9], "f"))
    assert levels.tolist() == [0, 0, 1, 0, 2, 0, 0]


@pytest.mark.filterwarnings("error")
def test_numeric_feature_without_training_values_is_always_missing():
    discretizer = Discretizer.fit(np.full(3, np.nan, "f"), True, 4)
    assert not discretizer.discretize(np.array([np.nan, -1e30, 0, 1, 1e30], "f")).any()


@pytest.mark.parametrize(("feature_count", "level_count"), [(1, 3), (4, 3), (70, 2), (9, 1000)])
def test_unique_rows_match_numpy_even_if_combination_count_overflows(feature_count, level_count):
    rng = np.random.default_rng(0)
    source_rows = rng.integers(level_count, size=(50, feature_count), dtype="i")
    rows = source_rows[rng.integers(50, size=200)]
    unique_rows, inverse = find_unique_rows(rows)
    np.testing.assert_array_equal(unique_rows, np.unique(rows, axis=0))
    np.testing.assert_array_equal(unique_rows[inverse], rows)
    np.testing.assert_array_equal(find_rows(rows, unique_rows[1:]), inverse - 1)


def fit_leaf_indices(context, is_numeric, target, max_leaf_count, min_leaf_size=1):
    """Grow a tree on `context`, and return the leaf of each row."""
    discretizers = [Discretizer.fit(column, is_numeric, 255) for column in context.T]
    contexts = find_context_combinations(context, discretizers)
    tree = grow_tree(contexts, target, max_leaf_count, min_leaf_size, 0)
    return tree.find_leaves(contexts.levels)[contexts.row_combinations]


def compute_squared_error(target, leaf_indices):
    leaf_means = pd.Series(target).groupby(leaf_indices).transform("mean")
    return ((target - leaf_means) ** 2).sum()


@pytest.mark.parametrize("seed", range(5))
def test_tree_on_numeric_features_matches_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    context = rng.integers(30, size=(400, 3)).astype("f")
    target = rng.normal(size=400)
    reference = DecisionTreeRegressor(max_leaf_nodes=9, min_samples_leaf=12).fit(context, target)
    expected = reference.apply(context)
    actual = fit_leaf_indices(context, True, target, 9, 12)
    assert len(set(actual)) == len(set(zip(actual, expected, strict=True))) == 9


@pytest.mark.parametrize("seed", range(5))
def test_categorical_split_is_best_of_all_partitions(seed):
    rng = np.random.default_rng(seed)
    codes = rng.integers(6, size=100)
    target = rng.normal(size=100)
    partitions = np.array(list(product([0, 1], repeat=6)))
    expected = min(compute_squared_error(target, partition[codes]) for partition in partitions)
    context = np.where(codes == 5, np.nan, codes).astype("f")[:, None]
    actual = compute_squared_error(target, fit_leaf_indices(context, False, target, 2))
    assert actual == pytest.approx(expected)


def test_rules_describe_each_leaf():
    combinations = list(product([5, 15, 25, np.nan], ["kin", "alone", "friends"]))
    context = pd.DataFrame(combinations * 30, columns=["heat", "with"])
    values = np.where(context["heat"] < 10, 1, 4 + (context["with"] == "friends"))
    ratings = context.assign(user="u", item="i", constant=1, value=values)
    data = Data(ratings, context=["constant", "with", "heat"]).build_dataset("rating")
    model = MODELS["tree_bias_tf"](epochs=1).fit(data)
    assert model.get_details() == {
        "features_kept": ["heat", "with"],
        "features_dropped": ["constant"],
        "leaves": [
            {"rule": "(heat > 10 or missing) and with is friends", "rows": 90, "mean": 5},
            {"rule": "(heat > 10 or missing) and (with is alone or kin)", "rows": 180, "mean": 4},
            {"rule": "heat <= 10", "rows": 90, "mean": 1},
        ],
    }
    assert model.count_parameters() == (1 + 1 + 3) * (1 + model.params.factors)


@pytest.mark.parametrize("target", ["residual", "rating"])
def test_tree_keeps_informative_features_and_drops_others(target):
    data = encode_dataset(demo_context.generate_data(), "rating")
    for split_index in range(5):
        train = make_split(data, SplitSpec(), split_index).train
        details = MODELS["tree_bias_tf"](epochs=1, target=target).fit(train).get_details()
        assert sorted(details["features_kept"]) == ["company", "temperature"]
        assert details["features_dropped"] == ["weather", "battery"]
        best_rule = details["leaves"][0]["rule"]
        threshold = float(best_rule.split("temperature <= ")[1].split()[0])
        assert threshold == pytest.approx(demo_context.HOT_TEMPERATURE, abs=0.3)


@pytest.mark.parametrize("key", ["tf", "bias_tf", "tree_bias_tf", "fm", "bayesian_fm"])
def test_held_out_data_does_not_leak_into_bins_tree_or_predictions(key):
    raw = demo_context.generate_data()
    context_names = list(raw.context)
    ratings = raw.interactions.join(raw.context).astype({"company": object})
    train_ratings = ratings[:2000]
    test_ratings = ratings[2000:3000]
    altered_ratings = test_ratings.assign(
        temperature=test_ratings["temperature"] * 9,
        company="unseen category",
        value=test_ratings["value"] * 9,
        user="new",
    )

    def fit_and_describe(held_out_ratings):
        held_out = Data(held_out_ratings, context=context_names)
        data = Data(train_ratings, context=context_names).build_dataset("rating", held_out)
        train = make_split(data, SplitSpec(method="given", test_path="."), 0).train
        model = MODELS[key](epochs=5).fit(train)
        bin_edges = [
            discretizer.breakpoints.tolist()
            for discretizer in model.discretizers
            if discretizer.is_numeric
        ]
        predictions = model.predict(train.rows.user, train.rows.item, train.rows.context)
        return bin_edges, model.get_details(), predictions.tolist()

    assert fit_and_describe(test_ratings) == fit_and_describe(altered_ratings)


def test_demo_config_records_and_saves_tree(tagrec):
    tagrec("train", "--config", "demo_context", "--set", "split.repeats=1", "--out", "out")
    run = json.loads(Path("out/run.json").read_text())
    (fit,) = run["models"]["Tree-BiasTF"]["splits"]
    assert fit["details"]["features_dropped"] == ["weather", "battery"]

    def get_top_score(*context_values):
        options = ["--user", "u1", "--format", "jsonl"]
        for value in context_values:
            options += ["--context", value]
        output = tagrec("recommend", "out/models/Tree-BiasTF/split_0.npz", *options).out
        return json.loads(output.splitlines()[0])["score"]

    score = get_top_score("company=alone", "temperature=10")
    assert score == get_top_score("company=alone", "temperature=10", "weather=rainy", "battery=3")
    assert score > get_top_score("company=alone", "temperature=30") + 0.5
