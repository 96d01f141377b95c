"""Items without interactions, and items that are not available yet."""

import numpy as np
import pandas as pd
import pytest
from generated import generate_plays_and_tags, get_fast_params

import tagrec_cli
from tagrec_cli import Data
from tagrec_cli.data.queries import Queries
from tagrec_cli.models.ensemble.second_stage import RerankingBatch
from tagrec_cli.retrieval.ranker import Ranker

START = 1_600_000_000


@pytest.mark.parametrize("key", ["pop", "itemknn", "wrmf", "ease", "blend"])
def test_each_query_gets_the_top_items_that_are_available_at_its_time(key):
    plays, tags = generate_plays_and_tags()
    rng = np.random.default_rng(0)
    items = plays[["item"]].drop_duplicates()
    items["launched"] = START + rng.integers(1000, size=len(items))
    data = Data(plays.drop(columns="time"), tags, items=items, available_from="launched")
    params = {"members": [{"model": "ease"}]} if key == "blend" else get_fast_params(key)
    model = tagrec_cli.fit(key, data, **params).model
    catalog = model.catalog
    users = np.arange(len(catalog.users))
    times = START + rng.uniform(0, 1000, len(users))
    ranker = Ranker(model)

    scores = ranker.score_all_items(Queries.from_users(catalog, users))
    scores[catalog.available_from > times[:, None]] = -np.inf
    queries = Queries.from_users(catalog, users, availability_time=times)
    top_items, top_scores = ranker.find_top_k(queries, 3)
    np.testing.assert_allclose(top_scores, -np.sort(-scores)[:, :3], atol=1e-4)
    np.testing.assert_array_equal(top_items < 0, np.isinf(top_scores))
    np.testing.assert_array_equal(ranker.count_candidates(queries), np.isfinite(scores).sum(1))


@pytest.mark.parametrize("without", [[], ["time"]])
def test_a_temporal_test_ranks_only_the_items_that_a_user_could_have_seen(without):
    """`b` is no candidate for `u` yet, and the row of `v` before its launch is not scored."""
    rows = [
        ("u", "a", 1),
        ("v", "a", 2),
        ("w", "a", 3),
        ("x", "b", 4),
        ("y", "b", 5),
        ("x", "c", 6),
    ]
    rows += [("u", "c", 10), ("v", "b", 11), ("w", "c", 12), ("w", "b", 30)]
    orders = pd.DataFrame(rows, columns=["user", "item", "time"])
    orders["time"] += START
    items = pd.DataFrame({"item": ["b"], "launched": [START + 20]})
    data = Data(orders, items=items, available_from="launched")
    models = [{"model": "pop", "without": without}]
    split = {"method": "temporal", "cutoff": START + 10}
    for metrics in (["hr@1"], ["hr@1", "mrr"]):
        scores = tagrec_cli.evaluate(models, data, metrics=metrics, split=split)
        assert scores["hr@1"].item() == 1


def test_a_launched_item_is_a_candidate_of_blend_without_a_similar_item():
    plays, tags = generate_plays_and_tags(users=150, items=400)
    items = plays[["item"]].drop_duplicates().assign(launched="2001-01-01")
    data = Data(plays, tags, items=items, available_from="launched")
    model = tagrec_cli.fit("blend", data, members=[{"model": "graph_filter"}], candidates=10)
    blend = model.update(items=pd.DataFrame({"item": ["new"], "launched": "2021-01-01"})).model
    pairs = RerankingBatch(blend._components, Queries.from_users(blend.catalog, [0])).candidate_set
    assert "new" in blend.catalog.items[pairs.items[pairs.is_candidate]]


def test_a_request_lists_an_item_only_after_its_launch(monkeypatch):
    orders = pd.DataFrame({"user": list("uuvvw"), "item": list("ababc")})
    items = pd.DataFrame({"item": list("abc"), "launched": [None, "2099-01-01", "2020-01-01"]})
    model = tagrec_cli.fit("pop", Data(orders, items=items, available_from="launched"))
    assert model.top("w")[0] == ["a"]
    monkeypatch.setattr("time.time", lambda: pd.Timestamp("2099-01-02").timestamp())
    assert sorted(model.top("w")[0]) == ["a", "b"]


def test_blend_recommends_an_unsold_item_beside_those_of_its_product_line():
    """Each of 60 lines has 5 items, and a user buys from two lines."""
    rng = np.random.default_rng(0)
    rows = [
        (user, 5 * line + offset)
        for user in range(900)
        for line in rng.choice(60, 2, replace=False)
        for offset in rng.choice(5, 3, replace=False)
    ]
    orders = pd.DataFrame(rows, columns=["user", "item"])
    tags = pd.DataFrame({"item": range(300), "tag": [f"line {item // 5}" for item in range(300)]})
    unsold_items = [4, 54, 104]
    data = Data(orders[~orders["item"].isin(unsold_items)], tags)
    members = [{"model": "itemknn"}, {"model": "graph_filter"}]
    model = tagrec_cli.fit("blend", data, members=members)
    for item in unsold_items:
        assert str(item) in model.top(items=[item - 1], n=4)[0]
        assert str(item) not in model.top(items=[200], n=4)[0]


def test_similar_ranks_an_unsold_item_below_a_sold_one_with_the_same_tags():
    orders = pd.DataFrame({"user": list("uuvwxyzz"), "item": list("abaabbac")})
    tags = pd.DataFrame({"item": list("abnc"), "tag": ["pasta"] * 3 + ["sauce"]})
    similar = tagrec_cli.fit("pop", Data(orders, tags)).similar("a").set_index("similar")["score"]
    assert similar["n"] == pytest.approx(0.2)
    assert similar["b"] == pytest.approx(0.2 + 0.8 / 12**0.5)
