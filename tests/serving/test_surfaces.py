"""Anonymous visitors, baskets and audiences."""

import json

import numpy as np
import pandas as pd
import pytest
from generated import generate_plays_and_tags

import tagrec_cli
from tagrec_cli import Data, InputError
from tagrec_cli.serving import audience

PLAYS, TAGS = generate_plays_and_tags(users=120)


@pytest.fixture(scope="module")
def model():
    return tagrec_cli.fit("itemknn", Data(PLAYS, TAGS, allow_seen=True))


def read_column(result, name):
    return [json.loads(line)[name] for line in result.out.splitlines()]


@pytest.mark.filterwarnings("error")
def test_an_anonymous_visitor_gets_popular_items_without_a_warning(model, tagrec):
    items, scores = model.top(anonymous=True, n=5)
    assert scores == PLAYS["item"].value_counts()[:5].tolist()
    assert model.recommend(anonymous=True, n=5)["item"].tolist() == items
    model.save("model.npz")
    result = tagrec("recommend", "model.npz", "--anonymous", "-n", 5, "--format", "jsonl")
    assert read_column(result, "item") == items
    assert not result.err


@pytest.mark.parametrize("user", [None, "u1", "unknown"])
def test_a_basket_ranks_like_a_history_without_its_own_items(model, user):
    basket = ["i5", "i1", "i9"]
    ranking, _ = model.top(user, 999, items=basket, fallback=True)
    assert set(basket) <= set(ranking)  # the model allows repeats
    expected = [item for item in ranking if item not in basket]
    assert model.top(user, 999, basket=[*basket, "i1"], fallback=True)[0] == expected
    frame = model.recommend(user, 999, basket=basket[::-1], fallback=True)
    assert frame["item"].tolist() == expected


def test_a_basket_reaches_the_model_as_a_basket(model, monkeypatch):
    queries = []
    can_score = model.model.can_score
    monkeypatch.setattr(
        model.model, "can_score", lambda query: queries.append(query) or can_score(query)
    )
    model.top("u1", items="i2", basket=["i5", "i1"], tags="genre 3")
    assert set(model.model.catalog.items[queries[0].histories.basket.indices]) == {"i1", "i5"}


def test_an_explanation_separates_the_basket_from_the_history(model, tagrec):
    frame = model.recommend(items="i2", basket="i5", explain=True, n=30)
    listed = set()
    for explanation, score in zip(frame["explanation"], frame["score"], strict=True):
        sections = {name: explanation[name] for name in explanation.keys() - {"rest"}}
        shares = [entry["share"] for entries in sections.values() for entry in entries]
        assert sum(shares) + explanation["rest"] == pytest.approx(score)
        listed |= {
            (name, entry["item"]) for name in ("basket", "items") for entry in sections[name]
        }
    assert listed == {("basket", "i5"), ("items", "i2")}
    model.save("model.npz")
    assert "basket: i" in tagrec("recommend", "model.npz", "--basket", "i5", "i1", "--explain").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"users": "u1", "anonymous": True}, "visitor with no history"),
        ({"items": "i1", "anonymous": True}, "visitor with no history"),
        ({"users": ["u1", "u2"], "basket": "i1"}, "has 2 users"),
        ({"basket": []}, "pass anonymous=True"),
        ({"basket": ["i1", "unknown"]}, "no item 'unknown'"),
    ],
)
def test_conflicting_requests_are_rejected(model, arguments, message):
    with pytest.raises(InputError, match=message):
        model.recommend(**arguments)


def test_a_rating_model_has_an_audience_but_no_basket():
    ratings = PLAYS.assign(value=PLAYS["value"] - 1)  # a rating of 0 counts too
    model = tagrec_cli.fit("biases", ratings)
    with pytest.raises(InputError, match="a basket needs a ranking model"):
        model.top("u1", basket="i1")
    assert len(model.top(anonymous=True)[0]) == 10
    expected = set(PLAYS["user"]) - set(PLAYS["user"][PLAYS["item"] == "i1"])
    assert set(model.audience("i1", 999)["user"]) == expected


@pytest.mark.parametrize("key", ["wrmf", "itemknn"])
def test_audience_scores_equal_a_dense_reference(key, monkeypatch):
    # With one reference item for each positive pair, the sampled ranks are exact.
    plays = PLAYS.sample(600, random_state=0)
    monkeypatch.setattr(audience, "REFERENCE_ITEM_COUNT", len(plays))
    monkeypatch.setattr(audience, "MAX_SCORES_PER_PASS", 250)
    model = tagrec_cli.fit(key, plays)
    scores = model.recommend(n=999).pivot(index="user", columns="item", values="score")
    popularity = plays["item"].value_counts()[scores.columns]
    ages = 1 - plays["time"].rank(method="max") / len(plays)
    activities = (1 / (0.1 + ages)).groupby(plays["user"]).sum()

    actual = model.audience(["i7", "i2", "i30"], 999)
    assert actual["item"].unique().tolist() == ["i7", "i2", "i30"]
    for item, rows in actual.groupby("item"):
        wins = scores.gt(scores[item], axis=0) + scores.eq(scores[item], axis=0) / 2
        ranks = (wins @ popularity) / (scores.notna() @ popularity)
        propensities = (activities / (0.02 + ranks))[scores[item].notna()]
        expected = (propensities / propensities.mean()).astype(float)
        assert set(rows["user"]) == set(expected.index)
        np.testing.assert_allclose(rows["score"], expected[rows["user"]], rtol=1e-4)
        assert rows["score"].is_monotonic_decreasing
        assert rows["rank"].tolist() == list(range(1, len(rows) + 1))


def test_an_audience_prefers_recent_users_of_the_genre_and_omits_buyers():
    is_lapsed = PLAYS["user"].str[1:].astype(int) >= 60
    plays = PLAYS.assign(time=PLAYS["time"] - is_lapsed * 10**8)
    model = tagrec_cli.fit("wrmf", Data(plays, allow_seen=True, filter={"min_value": 2}), factors=4)
    users = model.audience("i1", 5)["user"].str[1:].astype(int)
    assert (users % 4 == 1).all() and (users < 60).all()
    buyers = plays["user"][(plays["item"] == "i1") & (plays["value"] >= 2)]
    assert not set(buyers) & set(model.audience("i1", 999)["user"])


def test_an_item_that_every_user_has_gets_an_empty_audience():
    plays = pd.DataFrame({"user": ["a", "b", "b"], "item": ["x", "x", "y"]})
    frame = tagrec_cli.fit("pop", plays).audience(["x", "y"])
    assert frame.to_numpy().tolist() == [["y", 1, "a", 1]]


def test_the_audience_command_prints_the_python_result(model, tagrec):
    model.save("model.npz")
    result = tagrec("audience", "model.npz", "--item", "i1", "i2", "-n", 3, "--format", "jsonl")
    assert list(json.loads(result.out.splitlines()[0])) == ["item", "rank", "user", "score"]
    assert read_column(result, "user") == model.audience(["i1", "i2"], 3)["user"].tolist()
    assert "no item 'unknown'" in tagrec("audience", "model.npz", "--item", "unknown", status=2).err
