"""Products of sparse rows, compared with dense NumPy."""

import numpy as np
import pytest
from scipy import sparse

from tagrec_cli import kernels
from tagrec_cli.kernels import matrices
from tagrec_cli.models.solvers import sparse_search


@pytest.fixture(autouse=True)
def use_variant(variant, monkeypatch):
    for module in (sparse_search, matrices):
        monkeypatch.setattr(module, "sparse_products", kernels.load("sparse_products", variant))


def create_integer_matrix(rng, shape, density):
    """Return small integers as float32, so that their products are exact and often tie."""
    return (rng.integers(1, 4, shape) * (rng.random(shape) < density)).astype("f")


def keep_largest(products, count):
    """Zero all but the `count` largest `products` of each row, in place, and return them."""
    dropped = np.argsort(-products, axis=1, kind="stable")[:, count:]
    np.put_along_axis(products, dropped, 0, axis=1)
    return products


@pytest.mark.parametrize("seed", range(12))
def test_top_products_are_exact(seed):
    rng = np.random.default_rng(seed)
    row_count = int(rng.choice([1, 40, 700]))
    count = int(rng.choice([1, 7, 300]))
    rows = create_integer_matrix(rng, (row_count, 50), rng.choice([0, 0.02, 0.4]))
    queries = rng.permutation(row_count)[:60]
    products = rows @ rows.T * (1 - np.eye(row_count))
    actual = sparse_search.find_top_products(queries, sparse.csr_array(rows), count)
    np.testing.assert_array_equal(actual.toarray(), keep_largest(products[queries], count))
    assert actual.has_sorted_indices
    assert actual.data.all()
    assert not sparse_search.get_scratch_buffer(row_count).any()


def test_pruned_column_proposes_only_its_largest_values_but_adds_to_all_products(monkeypatch):
    monkeypatch.setattr(sparse_search, "MIN_WORK_BUDGET", 0)
    monkeypatch.setattr(sparse_search, "WORK_BUDGET_PER_NONZERO", 20)
    rng = np.random.default_rng(0)
    rows = create_integer_matrix(rng, (300, 80), 0.02)
    rows[:, 0] = rng.permutation(300) / 512
    actual = sparse_search.find_top_products(np.arange(300), sparse.csr_array(rows), 5).toarray()
    products = rows @ rows.T * (1 - np.eye(300))
    np.testing.assert_allclose(actual[actual > 0], products[actual > 0], rtol=1e-6)
    is_proposed = (rows[:, 1:] @ rows[:, 1:].T > 0) | (rows[:, 0] >= 294 / 512)
    assert not actual[~is_proposed].any()
    has_only_pruned_column = ~rows[:, 1:].any(axis=1)
    assert has_only_pruned_column.sum() > 20
    expected = keep_largest(products[has_only_pruned_column], 5)
    np.testing.assert_allclose(actual[has_only_pruned_column], expected, rtol=1e-6)


@pytest.mark.parametrize("density", [0, 0.004, 0.5])
def test_full_product_and_selected_entries_match_numpy(density):
    rng = np.random.default_rng(0)
    left = create_integer_matrix(rng, (9, 30), 0.2)
    right = create_integer_matrix(rng, (30, 400), density)
    sparse_left = sparse.csr_array(left)
    sparse_right = sparse.csr_array(right)
    rows = rng.integers(8, size=2000)
    columns = rng.integers(400, size=2000)
    expected = left @ right

    actual = matrices.multiply_to_dense(sparse_left, sparse_right)
    np.testing.assert_array_equal(actual, expected)
    actual = matrices.multiply_to_dense(sparse_left, right[:, 3:])
    np.testing.assert_array_equal(actual, expected[:, 3:])
    actual = sparse_search.compute_product_entries(sparse_left, sparse_right, rows, columns)
    np.testing.assert_array_equal(actual, expected[rows, columns])
    assert not sparse_search.get_scratch_buffer(400).any()


def test_entries_match_the_dense_matrix_and_are_zero_for_a_missing_row(variant):
    rng = np.random.default_rng(0)
    dense = np.float32(rng.random((6, 20)) * (rng.random((6, 20)) < np.linspace(0, 1, 6)[:, None]))
    rows, columns = np.mgrid[-1:6, :20].reshape(2, -1).astype(np.int32)
    sparse_products = kernels.load("sparse_products", variant)
    actual = sparse_products.get_entries(sparse.csr_array(dense), rows, columns)
    np.testing.assert_array_equal(actual, np.append(np.zeros(20), dense))
