"""`bought_together`, and Blend's requests with a basket."""

import numpy as np
import pandas as pd
import pytest
from generated import generate_orders

import tagrec_cli
from tagrec_cli import Data
from tagrec_cli.data.histories import append_basket
from tagrec_cli.data.queries import NEW_USER, Queries
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.support.arrays import build_csr_row


def score_basket(model, item_ids, user=NEW_USER):
    """Return the scores of all items by id, for one request."""
    catalog = model.catalog
    items = np.sort(catalog.item_index.find_indices(list(map(str, item_ids))))
    basket = build_csr_row(items, np.ones(len(items)), len(catalog.items))
    query = append_basket(Queries.from_users(catalog, np.array([user])), basket)
    return pd.Series(Ranker(model).score_all_items(query)[0], catalog.items.astype(int))


@pytest.mark.parametrize("has_users", [True, False])
@pytest.mark.parametrize("is_updated", [False, True])
def test_bought_together_matches_a_dense_reference(has_users, is_updated):
    orders = generate_orders(200)
    rows = orders if has_users else orders.drop(columns="user")
    is_initial = (orders["session"] < 150) | (not is_updated)
    recommender = tagrec_cli.fit("bought_together", Data(rows[is_initial], allow_seen=True))
    if is_updated:
        recommender = recommender.update(rows[~is_initial])

    table = pd.crosstab(orders["session"], orders["item"])
    baskets = table.to_numpy(float)
    counts = baskets.T @ (baskets / np.maximum(baskets.sum(1, keepdims=True) - 1, 1) ** 0.5)
    np.fill_diagonal(counts, 0)
    totals = counts.sum(1, keepdims=True)
    popularity = (1 + baskets.sum(0)) / (1 + baskets.sum(0).mean())
    weights = counts / (totals + 0.05 * totals.mean()) / popularity**0.2
    expected = pd.DataFrame(weights, table.columns, table.columns).loc[[2, 7]].sum()
    expected[[2, 7]] = -np.inf

    actual = score_basket(recommender.model, [2, 7], user=0)
    np.testing.assert_allclose(actual[expected.index], expected, rtol=1e-4, atol=1e-8)


@pytest.mark.parametrize("has_users", [True, False])
def test_blend_ranks_a_complement_above_a_staple(has_users):
    orders = generate_orders()
    rows = orders if has_users else orders.drop(columns="user")
    members = [{"model": "user_pop"}, {"model": "bought_together", "discount": 0}]
    model = tagrec_cli.fit("blend", Data(rows, allow_seen=True), members=members).model
    assert "basket" in model.get_details()["features"]
    for item in range(0, 40, 5):
        assert score_basket(model, [item]).idxmax() == item ^ 1


def test_blend_ranks_a_complement_above_a_variant_that_is_bought_together_more_often():
    """Items 3 k and 3 k + 1 are two flavors of one type, and 3 k + 2 is their complement."""
    rng = np.random.default_rng(0)
    rows = []
    for order in range(3000):
        first_item = 3 * rng.integers(40)
        items = first_item + np.flatnonzero(rng.random(3) < [1, 0.6, 0.4])
        rows += [(order % 50, item, order, 1_600_000_000 + 3600 * order) for item in items]
    orders = pd.DataFrame(rows, columns=["user", "item", "session", "time"])
    types = [f"type {item // 3} {item % 3 // 2}" for item in range(120)]
    data = Data(orders, pd.DataFrame({"item": range(120), "tag": types}), allow_seen=True)
    counts = tagrec_cli.fit("bought_together", data).model
    blend = tagrec_cli.fit("blend", data, members=[{"model": "bought_together"}]).model
    for item in range(0, 120, 15):
        assert score_basket(counts, [item]).idxmax() == item + 1
        assert score_basket(blend, [item]).idxmax() == item + 2
