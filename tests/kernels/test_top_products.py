"""The pruned maximum inner product search, compared with brute force."""

import numpy as np
import pytest
from scipy import sparse

from tagrec_cli import kernels
from tagrec_cli.retrieval import vector_index


@pytest.mark.parametrize("seed", range(25))
def test_search_matches_brute_force(variant, seed, monkeypatch):
    monkeypatch.setattr(vector_index, "top_products", kernels.load("top_products", variant))
    rng = np.random.default_rng(seed)
    item_count = int(rng.choice([1, 17, 3000]))
    width = int(rng.choice([1, 7, 20, 70]))
    query_count = int(rng.choice([1, 6, 33]))
    count = int(rng.choice([1, 10]))
    spectrum = np.arange(1, width + 1) ** -rng.choice([0.0, 1.0])
    items = rng.normal(size=(item_count, width)) * spectrum
    items = (items * rng.lognormal(0, seed % 3, (item_count, 1))).astype("f")
    queries = (rng.normal(size=(query_count, width)) * spectrum).astype("f")
    is_excluded = rng.random((query_count + 2, item_count)) < rng.choice([0, 0.1, 0.99])
    excluded = sparse.csr_array(is_excluded, dtype="f")
    excluded_rows = rng.permutation(query_count + 2)[:query_count].astype("i")
    allowed = rng.random(item_count) < 0.5 if seed % 2 else None
    tie_order = np.arange(item_count, dtype="i")

    actual_items, actual_scores = vector_index.VectorIndex(items).find_top_k(
        queries, count, tie_order, excluded, excluded_rows, allowed
    )
    scores = queries.astype(float) @ items.T.astype(float)
    scores[is_excluded[excluded_rows]] = -np.inf
    if allowed is not None:
        scores[:, ~allowed] = -np.inf
    scores = np.pad(scores, [(0, 0), (0, count)], constant_values=-np.inf)
    top_items = np.argsort(-scores, axis=1)[:, :count]
    expected_scores = np.take_along_axis(scores, top_items, axis=1)
    np.testing.assert_array_equal(actual_items, np.where(expected_scores > -np.inf, top_items, -1))
    np.testing.assert_allclose(actual_scores, expected_scores, rtol=1e-3, atol=1e-3)


def test_ties_follow_tie_order_when_scores_equal_the_upper_bound():
    rng = np.random.default_rng(0)
    items = rng.integers(3, size=(900, 1)).astype("f")
    tie_order = rng.permutation(900).astype("i")
    queries = np.array([[1], [0]], "f")
    excluded = sparse.csr_array((2, 900), dtype="f")
    actual, _ = vector_index.VectorIndex(items).find_top_k(
        queries, 20, tie_order, excluded, np.arange(2, dtype="i")
    )
    assert actual.tolist() == [
        np.lexsort([tie_order, -items[:, 0]])[:20].tolist(),
        np.argsort(tie_order)[:20].tolist(),
    ]
