"""Blend's one reranker on each kind of query, and the search for its members' hyperparameters."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from generated import generate_dataset, generate_plays_and_tags, generate_sessions

import tagrec_cli
from tagrec_cli import Data
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.kernels import candidate_lists
from tagrec_cli.models import MODELS
from tagrec_cli.models.ensemble import tuning
from tagrec_cli.models.ensemble.folds import generate_folds
from tagrec_cli.models.ensemble.history_features import RepeatTiming
from tagrec_cli.models.ensemble.interaction_features import Trend
from tagrec_cli.models.ensemble.training_queries import sample_queries
from tagrec_cli.models.ensemble.validation import make_validation_splits

MEMBERS = [{"model": "ease"}, {"model": "transitions"}]


def generate_news(day_count=30, articles_per_day=10, clicks_per_day=150, seed=0):
    """Return clicks and topics. Articles are read for three days, mostly by their topic's fans."""
    rng = np.random.default_rng(seed)
    rows = []
    for day in range(day_count):
        articles = np.arange(max(day - 2, 0) * articles_per_day, (day + 1) * articles_per_day)
        for user in rng.integers(200, size=clicks_per_day):
            weights = np.where(articles % 5 == user % 5, 8.0, 1.0)
            article = rng.choice(articles, p=weights / weights.sum())
            rows.append((user, article, 1_600_000_000 + day * 86_400 + rng.integers(86_400)))
    clicks = pd.DataFrame(rows, columns=["user", "item", "time"])
    articles = np.unique(clicks["item"])
    return clicks, pd.DataFrame(
        {"item": articles, "tag": [f"topic {item % 5}" for item in articles]}
    )


def test_every_kind_of_request_gets_current_articles():
    clicks, topics = generate_news()
    clicks["noise"] = np.random.default_rng(0).choice(list("abc"), len(clicks))
    members = [*MEMBERS, {"model": "user_pop"}]
    model = tagrec_cli.fit("blend", Data(clicks, topics, context=["noise"]), members=members)
    old_articles = list(range(101, 151, 5))
    for request in (
        {"user": 1},
        {"items": old_articles},
        {"tags": ["topic 1"]},
        {"user": "visitor", "fallback": True, "context": {"noise": "a"}},
    ):
        articles = np.array(model.top(n=3, **request)[0], int)
        assert (articles >= 250).all(), request
        if "context" not in request:
            assert articles[0] % 5 == 1, request


def test_a_requested_tag_outweighs_a_trend_even_if_tags_predict_nothing():
    clicks, topics = generate_news()
    topics["tag"] = np.random.default_rng(0).permutation(topics["tag"])
    model = tagrec_cli.fit("blend", Data(clicks, topics), members=MEMBERS)
    tag_by_article = dict(zip(topics["item"].astype(str), topics["tag"], strict=True))
    for tag in ("topic 0", "topic 3"):
        assert {tag_by_article[article] for article in model.top(n=2, tags=[tag])[0]} == {tag}


def test_daily_updates_leave_the_trend_of_a_full_fit():
    clicks, _ = generate_news()
    days = (clicks["time"] - 1_600_000_000) // 86_400
    old_clicks = clicks[days < 27]
    members = [{"model": "transitions"}]
    model = tagrec_cli.fit("blend", old_clicks, members=members)
    model.model.features = [build_trend(old_clicks)[0]]
    for day in (27, 28, 29):
        model = model.update(clicks[days == day])
    expected, catalog = build_trend(clicks)
    columns = catalog.item_index.find_indices(model.model.catalog.items)
    actual = model.model.features[0]
    np.testing.assert_array_equal(actual.decayed_counts, expected.decayed_counts[:, columns])


def build_trend(clicks):
    data = Data(clicks).build_dataset("ranking")
    catalog = get_catalog(data)
    return Trend.from_interactions(catalog, data.feedback.interactions), catalog


def list_folds(data):
    return list(generate_folds(data, 0.15, 0, False, False, np.random.default_rng(0)))


def test_earlier_windows_are_added_only_while_few_items_are_held_out():
    folds = list_folds(Data(generate_news()[0]).build_dataset("ranking"))
    row_counts = np.array([len(fold.train.rows) for fold in folds])
    np.testing.assert_allclose(row_counts[1:] / row_counts[:-1], [0.85] * 3, atol=0.04)

    rng = np.random.default_rng(0)
    columns = {"user": 300, "item": 2000, "time": 10**9}
    rows = pd.DataFrame({name: rng.integers(size, size=9000) for name, size in columns.items()})
    assert len(list_folds(Data(rows).build_dataset("ranking"))) == 1


@pytest.mark.parametrize(("validation_count", "is_held_out"), [(4000, True), (200, False)])
def test_a_validation_file_replaces_the_random_holdout(validation_count, is_held_out):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(np.argwhere(rng.random((300, 400)) < 0.2), columns=["user", "item"])
    rows = rows.sample(frac=1, random_state=0)
    validation = rows[100 : 100 + validation_count]
    data = Data(rows[100:]).build_dataset("ranking", rows[:100], validation)
    train = make_split(data, SplitSpec(method="given"), 0).train
    split = make_validation_splits(train, 0.15, 0, withholds_items=False).warm
    actual = zip(split.users[split.test.user], split.items[split.test.item], strict=True)
    expected = zip(validation["user"].astype(str), validation["item"].astype(str), strict=True)
    assert (set(actual) == set(expected)) == is_held_out


def test_live_sessions_are_served_as_well_as_by_the_best_member():
    rows = generate_sessions(session_count=2500, user_count=10**5)[["user", "item", "time"]]
    is_test = rows["user"].str.endswith("0")
    sessions = rows[is_test].sort_values("time").groupby("user")["item"].agg(list)
    prefixes = [(items[:2], items[2]) for items in sessions if len(items) > 2]

    def compute_hit_rate(key, **params):
        model = tagrec_cli.fit(key, rows[~is_test], **params)
        return np.mean([model.top(n=1, items=items)[0] == [target] for items, target in prefixes])

    assert (
        compute_hit_rate("blend", members=MEMBERS) >= compute_hit_rate("transitions") - 0.03 > 0.3
    )


@pytest.mark.parametrize(
    "method", ["random", "temporal", "leave_one_out", "cold_item", "cold_user"]
)
def test_no_training_query_has_a_positive_that_the_members_or_its_history_have(method):
    data = generate_dataset(users=200)
    data = replace(data, split_method=method)
    splits = make_validation_splits(data, 0.15, 0, withholds_items=True)
    catalog = get_catalog(splits.warm.train)
    samples = sample_queries(splits, "warm", True, np.random.default_rng(0))
    assert {"warm", "cold_item", "new_user", "tag_only"} <= {sample.name for sample in samples}
    for sample in samples:
        trained = Queries.from_users(catalog, sample.users).seen
        assert not sample.positives.multiply(trained).nnz
        if sample.name == "new_user":
            assert not trained.nnz
        if sample.name != "tag_only":  # a proxy item may be a positive, as in a request
            history = sample.build_queries(np.arange(len(sample))).seen
            assert not sample.positives.multiply(history).nnz


@pytest.mark.parametrize("context_count", [1, 4])
def test_a_user_has_the_same_total_weight_in_any_number_of_contexts(context_count):
    plays = generate_plays_and_tags()[0][["user", "item"]]
    rows = pd.concat([plays.assign(mood=f"mood {index}") for index in range(context_count)])
    data = Data(rows, context=["mood"]).build_dataset("ranking")
    splits = make_validation_splits(data, 0.15, 0, withholds_items=False)
    samples = sample_queries(splits, "warm", False, np.random.default_rng(0))
    sample = next(sample for sample in samples if sample.is_main)
    pair_counts = np.bincount(sample.users, np.diff(sample.positives.indptr)) / context_count
    effective_user_count = pair_counts.sum() ** 2 / (pair_counts @ pair_counts)
    assert sample.weight * sample.positives.nnz == pytest.approx(effective_user_count)


def test_repeat_timing_matches_values_worked_out_by_hand():
    baskets = ["ab", "a", "bc", "a"]
    rows = pd.DataFrame(
        [(0, item, index) for index, basket in enumerate(baskets) for item in basket]
        + [(1, "d", 0)],
        columns=["user", "item", "time"],
    )
    data = Data(rows, date_format="position", allow_seen=True).build_dataset("ranking")
    catalog = get_catalog(data)
    query = Queries.from_users(catalog, np.array([0]))
    lookups = RepeatTiming.from_interactions(catalog, data.rows).build_lookups(query)
    actual = np.empty((RepeatTiming.input_count, 4), np.float32)
    items = np.arange(4, dtype=np.int32)
    candidate_lists.gather_inputs(lookups, 1, 4, np.zeros_like(items), items, actual)

    weights = 0.5 ** (np.arange(4) / 1.5)  # by the number of later baskets
    shares = np.array([weights[[0, 2, 3]].sum(), weights[[1, 3]].sum(), weights[1], 0])
    np.testing.assert_allclose(actual[0], 3 * np.sqrt(shares / weights.sum()), rtol=1e-5)
    np.testing.assert_allclose(actual[2], [2, 1, 1, 0])
    np.testing.assert_allclose(actual[3], np.log([3 / 4, 1, 1 / 2, 1]), atol=1e-6)
    np.testing.assert_allclose(actual[4:7, 0], [np.log(4) - 1, np.log(6 / 4), 1.5], rtol=1e-5)
    assert actual[7, 0] > actual[7, 1] > actual[7, 2]


@pytest.mark.parametrize(("initial", "expected"), [(0.04, 4), (400, 4), (4, 4)])
def test_search_moves_a_hyperparameter_only_while_validation_improves(
    initial, expected, monkeypatch
):
    """The member is EASE where its penalty is 4, and otherwise a random model."""
    monkeypatch.setitem(
        tuning.SEARCH_STEPS, "ease", [tuning.SearchStep("regularization", (100, 0.01))]
    )
    monkeypatch.setattr(tuning, "MIN_QUERIES", 10)
    splits = make_validation_splits(generate_dataset(users=300), 0.15, 0, withholds_items=False)
    samples = sample_queries(splits, "warm", False, np.random.default_rng(0))

    def fit_member(config):
        key = "ease" if config["regularization"] == 4 else "random"
        return MODELS[key]().fit(splits.warm.train)

    main_sample = next(sample for sample in samples if sample.is_main)
    config = {"model": "ease", "regularization": initial}
    selected, model = tuning.tune_member(config, fit_member, main_sample)
    assert (selected["regularization"], model.key) == (expected, "ease")
