"""Splits of data with context features, repeat consumption or non-positive interactions."""

import numpy as np
import pandas as pd
import pytest
from generated import generate_repeat_interactions

import tagrec_cli
from tagrec_cli import Data, InputError
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.evaluation.evaluator import evaluate_model


def get_pairs(split, interactions):
    return set(zip(split.users[interactions.user], split.items[interactions.item], strict=True))


def get_context_groups(split, interactions):
    """Return the distinct pairs of a user id and a value of the first context feature."""
    return set(zip(split.users[interactions.user], interactions.context[:, 0], strict=True))


def create_distinct_pairs(row_count=900):
    return generate_repeat_interactions(row_count).drop_duplicates(["user", "item"])


@pytest.mark.parametrize("task", ["ranking", "rating"])
@pytest.mark.parametrize(
    "method", ["random", "kfold", "temporal", "leave_one_out", "cold_item", "cold_user"]
)
def test_the_context_features_do_not_change_the_test_pairs(task, method):
    splits = [
        make_split(
            Data(generate_repeat_interactions(), context=context).build_dataset(task),
            SplitSpec(method=method),
            0,
        )
        for context in ([], ["mood"], ["mood", "weekday"])
    ]
    expected = get_pairs(splits[0], splits[0].test)
    assert all(get_pairs(split, split.test) == expected for split in splits[1:])
    assert not expected & get_pairs(splits[1], splits[1].train.rows)


@pytest.mark.parametrize("method", ["random", "kfold", "leave_one_out"])
def test_allow_seen_holds_out_whole_context_groups(method):
    data = Data(
        generate_repeat_interactions().drop(columns="time"), context=["mood"], allow_seen=True
    ).build_dataset("ranking")
    split = make_split(data, SplitSpec(method=method), 0)
    test_groups = get_context_groups(split, split.test)
    assert not test_groups & get_context_groups(split, split.train.rows)
    assert get_pairs(split, split.test) & get_pairs(split, split.train.rows)
    assert split.test.value.sum() + split.train.rows.value.sum() == data.rows.value.sum()
    if method == "leave_one_out":
        assert sorted(user for user, _ in test_groups) == sorted(data.users)


def test_non_positives_are_split_in_the_same_proportion_as_positives():
    rows = create_distinct_pairs(3000)
    data = Data(rows, filter={"min_value": 4}).build_dataset("ranking")
    split = make_split(data, SplitSpec(test=0.4), 0)
    training_fraction = (split.train.rows.value < 4).sum() / (rows["value"] < 4).sum()
    assert training_fraction == pytest.approx(0.6, abs=0.06)
    assert (split.test.value >= 4).all()
    assert len(split.test) == round(0.4 * (rows["value"] >= 4).sum())


def test_a_metric_averages_over_queries_and_weights_each_user_by_their_query_count():
    train = pd.DataFrame({"user": list("abb"), "item": list("xxy"), "mood": "calm"})
    test = pd.DataFrame(
        {"user": list("aaaab"), "item": list("xyyyx"), "mood": ["sad", "sad", "glad", "odd", "sad"]}
    )
    data = Data(train, context=["mood"], allow_seen=True)
    split = make_split(data.build_dataset("ranking", test), SplitSpec(), 0)
    model = tagrec_cli.fit("pop", data).model  # it ranks x first for every query
    result = evaluate_model(model, split, ["recall@1"])["recall@1"]
    assert result.value == (1 / 2 + 0 + 0 + 1) / 4
    assert result.per_user.tolist() == [1 / 6, 1]
    assert result.weights.tolist() == [3, 1]


def test_a_run_logs_which_models_use_the_context(caplog):
    data = Data(generate_repeat_interactions(), context=["mood"])
    with pytest.warns(UserWarning, match=r"No model here uses the context \(mood\).*pop, wrmf"):
        tagrec_cli.evaluate(["pop", "wrmf"], data, split={"repeats": 1})
    with caplog.at_level("INFO", "tagrec_cli"):
        tagrec_cli.evaluate(["fm", "biased_mf"], data, split={"repeats": 1})
    assert "is used by fm, and not by biased_mf" in caplog.text


def test_a_given_test_skips_ratings_that_are_in_the_training_data():
    rows = create_distinct_pairs()
    data = Data(rows, context=["mood"])
    with pytest.raises(InputError, match="All held-out rows are in training too"):
        tagrec_cli.evaluate("fm", data, rows[:50])
    new_ratings = rows[50:60].assign(mood="a new mood")
    with pytest.warns(UserWarning, match="50 held-out pairs are not scored"):
        actual = tagrec_cli.evaluate("fm", data, pd.concat([rows[:50], new_ratings]))
    assert actual.equals(tagrec_cli.evaluate("fm", data, new_ratings))


@pytest.mark.parametrize("key", ["biased_mf", "bias_tf", "bayesian_fm"])
def test_a_large_offset_in_the_ratings_changes_neither_errors_nor_rankings(key):
    original = generate_repeat_interactions()
    shifted = original.assign(value=original["value"] + 1e9)
    expected_rmse = tagrec_cli.evaluate(key, original, split={"repeats": 1})["rmse"].item()
    actual_rmse = tagrec_cli.evaluate(key, shifted, split={"repeats": 1})["rmse"].item()
    assert actual_rmse == pytest.approx(expected_rmse, rel=1e-3)
    assert expected_rmse > 1
    expected_scores = tagrec_cli.fit(key, original).recommend("u1", n=3)["score"]
    actual_scores = tagrec_cli.fit(key, shifted).recommend("u1", n=3)["score"]
    np.testing.assert_allclose(actual_scores - 1e9, expected_scores, atol=1e-3)


def test_min_value_applies_to_a_repeat_together_with_the_earlier_interactions():
    rows = pd.DataFrame(
        {"user": list("aaabbbb"), "item": list("yxxxxyy"), "time": 1.6e9 + np.arange(7)}
    )
    data = Data(rows, filter={"min_value": 2}, allow_seen=True)
    split = make_split(data.build_dataset("ranking"), SplitSpec(method="leave_one_out"), 0)
    assert get_pairs(split, split.test) == {("a", "x"), ("b", "y")}
    assert set(tagrec_cli.fit("pop", data).recommend("a")["item"]) == {"x", "y"}


@pytest.mark.parametrize("columns", [["user", "item", "value"], ["user", "item", "value", "time"]])
def test_duplicate_ratings_do_not_leak_into_the_test_with_allow_seen(columns):
    rows = create_distinct_pairs()[columns]
    data = Data(pd.concat([rows, rows]), allow_seen=True).build_dataset("rating")
    split = make_split(data, SplitSpec(), 0)
    assert not get_pairs(split, split.test) & get_pairs(split, split.train.rows)


def test_a_given_test_may_rate_a_pair_again_later_in_another_context():
    rows = create_distinct_pairs()
    data = Data(rows, context=["mood"]).build_dataset(
        "rating", rows[:9].assign(mood="new", time=1.7e9)
    )
    assert len(make_split(data, SplitSpec(), 0).test) == 9
