"""Tests of `recent_pop` against known counts and a synthetic trend."""

import numpy as np
import pandas as pd
import pytest
from generated import generate_plays_and_tags

import tagrec_cli
from tagrec_cli import Data
from tagrec_cli.models.ranking.recent_popularity import _find_top_items

START_TIMESTAMP = 1_600_000_000


@pytest.mark.parametrize(
    ("allow_seen", "expected"),
    [
        (False, {"a": 1 / 8 + 1 / 2, "b": 1 / 2, "c": 1}),
        (True, {"a": 1 + 1 / 4 + 1 / 16, "b": 1 / 4, "c": 1 / 2}),
    ],
)
def test_scores_match_known_decayed_counts(allow_seen, expected):
    timestamps = START_TIMESTAMP + np.array([0, 1, 1, 2, 3])
    rows = pd.DataFrame({"user": list("uvwxu"), "item": list("aabca"), "time": timestamps})
    half_life = 1 / 5 if allow_seen else 1 / 4  # one interaction
    model = tagrec_cli.fit("recent_pop", Data(rows, allow_seen=allow_seen), half_life=half_life)
    items, scores = model.top("unknown", fallback=True)
    assert dict(zip(items, scores, strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("lifetime_days", [2, 30])
def test_default_half_life_adapts_to_the_item_lifetime(lifetime_days):
    rng = np.random.default_rng(0)
    days = np.sort(rng.uniform(0, 200, 20_000))
    items = (20 * days / lifetime_days).astype(int) + rng.integers(20, size=len(days))
    users = rng.integers(5000, size=len(days))
    rows = pd.DataFrame({"user": users, "item": items, "time": START_TIMESTAMP + 86400 * days})
    half_life_days = 200 * tagrec_cli.fit("recent_pop", rows).model.get_details()["half_life"]
    assert half_life_days < lifetime_days
    split = {"method": "temporal", "test": 0.005}
    recall = tagrec_cli.evaluate(["pop", "recent_pop"], rows, split=split)["recall@10"]
    assert recall["recent_pop"] > 0.2 > 4 * recall["pop"]


def test_scores_equal_pop_without_timestamps():
    rows = pd.DataFrame({"user": list("uvw"), "item": list("aab")})
    assert tagrec_cli.fit("recent_pop", rows).top("unknown", fallback=True) == (["a", "b"], [2, 1])


def test_blend_falls_back_to_recent_pop_for_an_unknown_user():
    plays, _ = generate_plays_and_tags()
    actual = tagrec_cli.fit("blend", plays).top("unknown", fallback=True)
    expected = tagrec_cli.fit("recent_pop", plays).top("unknown", fallback=True)
    assert actual == expected


@pytest.mark.parametrize("k", [1, 20, 50])
def test_top_items_equal_a_stable_sort_despite_ties(k):
    counts = np.random.default_rng(0).integers(6, size=50).astype(float)
    assert _find_top_items(counts, k).tolist() == np.argsort(-counts, kind="stable")[:k].tolist()
