"""Aggregation of the interactions of one pair into its value."""

import pandas as pd
import pytest

import tagrec_cli
from tagrec_cli import Data


@pytest.mark.parametrize(
    ("values", "data_filter", "expected"),
    [
        ([1, -1], {}, None),
        ([1, -1], {"min_value": 1}, None),
        ([1, 1, -1], {"min_value": 1}, 1),
        ([1, -1, 1], {"min_value": 1}, 1),
        ([0.1, 0.2, -0.3], {}, None),
        ([-1, 1], {}, 1),  # a downvote, then an upvote
        ([-5, 1], {"values": "amounts"}, None),
        ([5, 1], {"min_value": 4}, None),
        ([1, 5], {"min_value": 4}, 5),
        ([5, 1, 4], {"min_value": 4}, 4),
        ([2, 3], {"min_value": 4}, None),
        ([5, 1], {"min_value": 4, "values": "amounts"}, 6),
        ([2, 3], {"min_value": 4, "values": "amounts"}, 5),
        ([5, -1], {"min_value": 4, "values": "ratings"}, None),
        ([1, 1, -1], {"values": "ratings"}, None),
        ([5, 1], {"values": "ratings"}, 1),
        ([1, 0], {}, 1),  # a click, then an impression without one
    ],
)
def test_a_later_interaction_can_cancel_an_earlier_one(values, data_filter, expected):
    """`expected` is the value of the pair, or None if the pair is not positive."""
    timestamps = [1e9 + index for index in range(len(values))]
    pair_rows = pd.DataFrame({"user": "u", "item": "x", "value": values, "time": timestamps})
    other_row = pd.DataFrame({"user": ["v"], "item": "y", "value": 9, "time": 1e9})
    rows = pd.concat([pair_rows, other_row])
    for ordered_rows in (rows, rows[::-1]):
        recommender = tagrec_cli.fit("pop", Data(ordered_rows, filter=data_filter))
        assert recommender.model.catalog.seen.toarray()[0, 0] == (expected or 0)
        assert recommender.recommend("u")["item"].tolist() == ["y"]


@pytest.mark.parametrize("time_column", [{}, {"time": 1e9}])
def test_row_order_is_ignored_if_timestamps_are_missing_or_equal(time_column):
    rows = pd.DataFrame({"user": "u", "item": list("xxyy"), "value": [5, 1, 4, -4]} | time_column)
    for ordered_rows in (rows, rows[::-1]):
        data = Data(ordered_rows, filter={"min_value": 4}).build_dataset("ranking")
        assert data.get_targets().value.tolist() == [5]


@pytest.mark.parametrize(("name", "expected"), [("rating", [2]), ("plays", [7]), ("value", [7])])
def test_the_column_name_determines_whether_values_are_ratings_or_amounts(name, expected):
    rows = pd.DataFrame({"user": "u", "item": "x", name: [5, 2], "time": [1e9, 1.1e9]})
    data = Data(rows, columns={"value": name}).build_dataset("ranking")
    assert data.get_targets().value.tolist() == expected
