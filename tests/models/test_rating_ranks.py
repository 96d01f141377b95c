"""Rating models that are trained for ranking by negative sampling."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from tagrec_cli import Data, Recommender, evaluate
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.evaluation.evaluator import evaluate_model
from tagrec_cli.models import MODELS
from tagrec_cli.models.rating.negative_sampling import add_sampled_negatives


def make_app_usage(is_shuffled=False):
    """Return a log in which each of three user groups has ten apps for each of two locations.

    The context features `day` and `weather` are uninformative, and so is a shuffled `location`.
    """
    rng = np.random.default_rng(0)
    users, locations, days, weather, apps = rng.integers(
        [[60], [2], [7], [3], [10]], size=(5, 4000)
    )
    items = apps + 10 * locations + 20 * (users % 3)
    log = pd.DataFrame({"user": users, "item": items, "day": days, "weather": weather})
    log["location"] = rng.permutation(locations) if is_shuffled else locations
    context = ["day", "location", "weather"]
    return Data(log, context=context, categorical=context, allow_seen=True).build_dataset("ranking")


def test_negatives_have_user_and_context_of_their_positive():
    log = pd.DataFrame(
        {"user": ["a", "a", "b"], "item": ["x", "y", "z"], "value": [5, 1, 4], "heat": [1, 2, 3]}
    )
    data = Data(log, context=["heat"], filter={"min_value": 4}).build_dataset("ranking")
    ratings = add_sampled_negatives(data, 50, np.random.default_rng(0)).rows
    counts = Counter(
        zip(data.users[ratings.user], ratings.context[:, 0], ratings.value, strict=True)
    )
    assert counts == {("a", 1, 1): 1, ("a", 1, 0): 50, ("b", 3, 1): 1, ("b", 3, 0): 50}
    assert set(data.items[ratings.item]) == {"x", "z"}


@pytest.mark.parametrize("key", ["tf", "bias_tf", "tree_bias_tf", "fm", "bayesian_fm"])
def test_informative_context_improves_recall_and_shuffled_context_does_not(key):
    def compute_recall(model, split):
        return evaluate_model(model.fit(split.train), split, ["recall@10"])["recall@10"].value

    def compute_recall_gain(data):
        split = make_split(data, SplitSpec(), 0)
        recall = compute_recall(MODELS[key](epochs=40), split)
        return recall - compute_recall(MODELS["biased_mf"](), split)

    assert compute_recall_gain(make_app_usage()) > 0.3
    assert abs(compute_recall_gain(make_app_usage(is_shuffled=True))) < 0.08


@pytest.mark.parametrize("key", ["fm", "bayesian_fm"])
def test_unknown_user_gets_items_that_match_context(key):
    recommender = Recommender(MODELS[key](epochs=40).fit(make_app_usage()))
    for location in (0, 1):
        context = {"day": 1, "location": location, "weather": 1}
        items, _ = recommender.top("unknown", 5, context=context, fallback=True)
        assert [int(item) // 10 % 2 for item in items] == [location] * 5


def test_tree_splits_on_feature_that_determines_item_choice():
    model = MODELS["tree_bias_tf"](epochs=1).fit(make_app_usage())
    assert model.get_details()["features_kept"] == ["location"]


def test_ranking_metric_or_ranking_model_selects_ranking_task():
    log = pd.DataFrame({"user": np.arange(300) % 30, "item": np.arange(300) % 47})
    assert evaluate(["bias_tf"], log, metrics=["ndcg@5"], split={"repeats": 1}).shape == (1, 1)
    assert "rmse" not in evaluate(["bias_tf", "pop"], log, split={"repeats": 1})


@pytest.mark.parametrize("key", ["fm", "bayesian_fm"])
def test_cold_start_recommendations_use_user_attributes(key):
    users, apps = np.random.default_rng(0).integers([[90], [10]], size=(2, 900))
    log = pd.DataFrame({"user": users, "item": apps + 10 * (users % 3)})
    user_table = pd.DataFrame({"user": range(90), "kind": list("abc") * 30})
    full_model = {"model": key, "epochs": 30, "factors": 4}
    ablated_model = full_model | {"without": "attributes"}
    results = evaluate(
        ["pop", full_model, ablated_model],
        Data(log, users=user_table),
        metrics=["recall@10"],
        split={"method": "cold_user", "repeats": 1},
    )
    popularity_recall, full_recall, ablated_recall = results["recall@10"]
    assert full_recall > 0.9
    assert ablated_recall == popularity_recall < 0.6
