"""The kernels that select and merge candidates, compared with NumPy on scores with many ties."""

import numpy as np
import pytest
from scipy import sparse

from tagrec_cli import kernels


def create_binary_csr(rng, shape, density):
    return sparse.csr_array((rng.random(shape) < density).astype(np.float32))


@pytest.mark.parametrize("seed", range(12))
def test_selected_items_outscore_the_highest_omitted_item(variant, seed):
    candidate_lists = kernels.load("candidate_lists", variant)
    rng = np.random.default_rng(seed)
    item_count = rng.integers(1, 70 if seed < 6 else 900)
    count = rng.integers(1, 20 if seed < 9 else 120)
    shape = (5, item_count)
    member_scores = [
        np.float32(rng.integers(-9, 9, shape) * scale) for scale in (0, 1, 1e-30, 1e30)
    ]
    member_scores.append(rng.standard_normal(shape, np.float32))
    excluded = create_binary_csr(rng, shape, 0.2)
    excluded_rows = rng.permutation(5).astype(np.int32)
    is_candidate = excluded.toarray()[excluded_rows] == 0
    allowed = None
    if seed % 2:
        is_allowed = rng.random(item_count) < 0.7
        is_candidate &= is_allowed
        allowed = is_allowed.view(np.uint8)

    actual = np.empty((5, len(member_scores), count), np.int32)
    candidate_lists.select_top_unordered(
        member_scores, allowed, excluded_rows, excluded.indptr, excluded.indices, actual
    )
    for query, member in np.ndindex(actual.shape[:2]):
        scores = np.where(is_candidate[query], member_scores[member][query], -np.inf)
        highest_omitted = -np.sort(-np.append(scores, [-np.inf] * (count + 1)))[count]
        expected = np.flatnonzero(scores > highest_omitted).tolist()
        assert actual[query, member].tolist() == expected + [-1] * (count - len(expected))


@pytest.mark.parametrize("item_count", [1, 64, 200])
def test_merged_candidates_are_distinct_and_sorted(variant, item_count):
    candidate_lists = kernels.load("candidate_lists", variant)
    rng = np.random.default_rng(item_count)
    proposed = rng.integers(-1, item_count, (6, 30), np.int32)
    shared = rng.integers(item_count, size=3, dtype=np.int32)
    proposed[:, :3] = shared
    excluded = create_binary_csr(rng, (6, item_count), 0.2)
    sample = np.unique(rng.integers(item_count, size=20, dtype=np.int32))
    indptr, queries, items, is_proposed, weights = candidate_lists.merge_candidates(
        proposed[:, 3:].copy(), shared, sample, np.float32(sample + 2), excluded
    )

    expected = [
        (query, item, item in proposed[query], 1 if item in proposed[query] else item + 2)
        for query, item in np.ndindex(6, item_count)
        if (item in proposed[query] or item in sample) and not excluded[query, item]
    ]
    assert list(zip(queries, items, is_proposed, weights, strict=True)) == expected
    np.testing.assert_array_equal(indptr, np.searchsorted(queries, np.arange(7)))


def test_gathered_inputs_equal_the_broadcast_tables_and_the_function_results(variant):
    candidate_lists = kernels.load("candidate_lists", variant)
    matrix = np.random.default_rng(0).standard_normal((4, 7), np.float32)
    tables = [matrix, np.asfortranarray(matrix), matrix[2, ::-1], matrix[:, 3:4], matrix[0, :1]]
    queries = np.int32([0, 0, 2, 3, 3])
    items = np.int32([6, 1, 0, 4, 5])
    lookups = [np.add, *tables[:2], lambda *pair: np.array(pair), *tables[2:]]

    actual = np.empty((8, 5), np.float32)
    candidate_lists.gather_inputs(lookups, 4, 7, queries, items, actual)
    entries = [np.broadcast_to(table, (4, 7))[queries, items] for table in tables]
    expected = [queries + items, *entries[:2], queries, items, *entries[2:]]
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("lookups", "message"),
    [
        ([np.zeros(7)], "float64 of shape"),
        ([np.zeros(4, np.float32)], r"broadcast to \(4, 7\)"),
        ([np.zeros((3, 1), np.float32)], r"of shape \(3, 1\)"),
        ([np.zeros(7, np.float32), np.add], "give 2 inputs"),
        ([], "give 0 inputs"),
    ],
)
def test_invalid_lookups_are_rejected(variant, lookups, message):
    candidate_lists = kernels.load("candidate_lists", variant)
    indices = np.zeros(2, np.int32)
    with pytest.raises(ValueError, match=message):
        candidate_lists.gather_inputs(lookups, 4, 7, indices, indices, np.empty((1, 2), np.float32))


@pytest.mark.parametrize("seed", range(6))
def test_top_nonzeros_omit_the_lowest_score_of_each_row(variant, seed):
    ranks = kernels.load("ranks", variant)
    rng = np.random.default_rng(seed)
    matrix = create_binary_csr(rng, (8, 40), seed / 5)
    excluded = create_binary_csr(rng, (8, 40), 0.3)
    matrix.data = np.float32(rng.integers(1, 6, matrix.nnz))
    tie_order = rng.permutation(40).astype(np.int32)
    is_allowed = rng.random(40) < 0.8
    actual = np.empty((8, 7), np.int32)
    actual_scores = np.empty((8, 7), np.float32)
    ranks.select_top_nonzeros(
        matrix,
        tie_order,
        is_allowed.view(np.uint8),
        np.arange(8, dtype=np.int32),
        excluded.indptr,
        excluded.indices,
        actual,
        actual_scores,
    )

    for row, scores in enumerate(matrix.toarray()):
        min_score = scores[scores > 0].min(initial=9)
        is_candidate = (scores > min_score) & is_allowed & (excluded.toarray()[row] == 0)
        candidates = np.flatnonzero(is_candidate)
        expected = sorted(candidates, key=lambda item: (-scores[item], tie_order[item]))[:7]
        assert actual[row].tolist() == expected + [-1] * (7 - len(expected))
        assert actual_scores[row, : len(expected)].tolist() == scores[expected].tolist()
