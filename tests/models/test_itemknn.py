"""Tests of `itemknn` against its dense formula, and of the scoring that it shares with `ease`."""

import numpy as np
import pytest
from generated import build_cold_user_query, generate_dataset

from tagrec_cli import TagrecWarning
from tagrec_cli.data.catalog import Entities
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import MODELS
from tagrec_cli.models.incremental import extend_items
from tagrec_cli.models.ranking import item_weights
from tagrec_cli.models.ranking.history import compute_confidence_weights
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.support.arrays import build_csr_from_coo, create_empty_csr

USERS = np.arange(80)


def add_new_item(model):
    """Return a copy of `model` with one more item, which has the tags of item 3."""
    new_item = Entities(np.array(["new"], object), model.catalog.item_tags[[3]])
    return extend_items(model, model.catalog.extend(items=new_item))


def build_tag_only_query(catalog):
    """Return the query of a new user who has no items, and the tags of user 2."""
    return build_cold_user_query(
        catalog, create_empty_csr(1, len(catalog.items)), catalog.assigned_tags[[2]]
    )


def test_confidence_weights_match_known_values():
    values = build_csr_from_coo(
        np.array([0, 0, 2, 3, 3]), np.array([0, 1, 1, 0, 1]), np.array([1, 31, 7, 1, 1e15]), (4, 2)
    )
    # For the first user, the geometric mean of 2 and 32 is 8.
    expected = [[0.5, 2], [0, 0], [0, 1], [np.exp(-3), np.exp(3)]]
    actual = compute_confidence_weights(values, 0.5).toarray()
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(("neighbor_count", "tag_share"), [(100, 0), (100, 0.4), (5, 0.4)])
def test_scores_match_the_dense_formula(neighbor_count, tag_share):
    model = MODELS["itemknn"](neighbours=neighbor_count, tag_share=tag_share, popularity=0.3)
    model = model.fit(generate_dataset())
    X = compute_confidence_weights(model.catalog.seen, 0.25).toarray()
    T = model.catalog.item_tag_weights.toarray()
    columns = X / np.sqrt(1 + (X > 0).sum(1, keepdims=True))
    columns /= np.linalg.norm(columns, axis=0)
    similarity = (1 - tag_share) * columns.T @ columns + tag_share * T @ T.T
    np.fill_diagonal(similarity, 0)
    non_neighbors = np.argsort(-similarity, axis=1)[:, neighbor_count:]
    np.put_along_axis(similarity, non_neighbors, 0, axis=1)
    item_counts = 1 + (X > 0).sum(0)
    expected = X @ (similarity * (item_counts / item_counts[:, None]) ** 0.3)
    np.testing.assert_allclose(model.score(USERS), expected, atol=1e-5)


def test_new_item_is_scored_by_its_tags_and_changes_no_other_score():
    model = MODELS["itemknn"](popularity=0, value_power=0).fit(generate_dataset())
    scores = add_new_item(model).score(USERS)
    T = model.catalog.item_tag_weights.toarray()
    expected = 0.2 * model.catalog.seen.sign() @ T @ T[3]
    np.testing.assert_allclose(scores[:, -1], expected, atol=1e-5)
    np.testing.assert_array_equal(scores[:, :-1], model.score(USERS))


@pytest.mark.parametrize("key", ["itemknn", "ease"])
def test_contributions_sum_to_the_score_for_trained_and_new_users_and_items(key):
    model = add_new_item(MODELS[key]().fit(generate_dataset()))
    for query in (Queries.from_users(model.catalog, [0]), build_tag_only_query(model.catalog)):
        explanations = model.explain_query(query, np.arange(61))
        totals = [
            sum(explanation.items.values()) + sum(explanation.tags.values())
            for explanation in explanations
        ]
        np.testing.assert_allclose(totals, model.score_items(query)[0], atol=1e-5)
        assert np.ptp(totals) > 0.05
        assert any(explanation.tags for explanation in explanations)


@pytest.mark.parametrize("key", ["itemknn", "ease"])
def test_new_user_gets_the_scores_of_a_training_user_with_the_same_history(key):
    model = MODELS[key]().fit(generate_dataset())
    catalog = model.catalog
    query = build_cold_user_query(catalog, catalog.seen[[7]], catalog.assigned_tags[[7]])
    np.testing.assert_allclose(model.score_items(query), model.score(np.array([7])), atol=1e-6)


@pytest.mark.parametrize(("key", "user_count"), [("itemknn", 80), ("ease", 80), ("ease", 20)])
@pytest.mark.parametrize("item_indices", [[5, 2, 40], [-1, 7]])
def test_scores_of_item_subsets_and_pairs_match_full_scoring(key, user_count, item_indices):
    trained = MODELS[key]().fit(generate_dataset(users=user_count))
    for model in (trained, add_new_item(trained)):
        catalog = model.catalog
        items = np.array(item_indices) % len(catalog.items)
        for queries in (Queries.from_users(catalog, [4, 0, 9]), build_tag_only_query(catalog)):
            expected = model.score_items(queries)
            subset_scores = model.score_items(queries, items)
            np.testing.assert_allclose(subset_scores, expected[:, items], atol=1e-6)
            query_indices = np.arange(len(items))[::-1] % len(queries)
            pair_scores = model.score_pairs(queries, query_indices, items)
            np.testing.assert_allclose(pair_scores, expected[query_indices, items], atol=1e-6)


@pytest.mark.parametrize("neighbor_count", [1, 4, 100])
def test_top_k_retrieval_matches_full_scoring(neighbor_count):
    model = MODELS["itemknn"](neighbours=neighbor_count, value_power=0, tag_share=0).fit(
        generate_dataset()
    )
    full_ranker = Ranker(model)
    queries = Queries.from_users(model.catalog, USERS)
    for ranker in (full_ranker, full_ranker.restrict_items(np.arange(60) % 3 > 0)):
        actual = ranker.find_top_k(queries, 6)
        expected = ranker.select_top_k(ranker.score_all_items(queries), 6)
        for actual_array, expected_array in zip(actual, expected, strict=True):
            np.testing.assert_array_equal(actual_array, expected_array)


def test_weight_budget_lowers_the_neighbor_count(monkeypatch):
    monkeypatch.setattr(item_weights, "MIN_WEIGHT_BUDGET", 200)
    monkeypatch.setattr(item_weights, "WEIGHT_BUDGET_PER_PAIR", 0)
    with pytest.warns(TagrecWarning, match=r"keeps 3 neighbors .* neighbours=300"):
        assert MODELS["itemknn"]().fit(generate_dataset()).weights.nnz == 180
