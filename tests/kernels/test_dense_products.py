"""The products of dense vectors, compared with NumPy."""

import numpy as np
import pytest

from tagrec_cli import kernels
from tagrec_cli.kernels.matrices import RowMatrix
from tagrec_cli.models.ensemble.features import round_to_bfloat16


@pytest.mark.parametrize("shape", [(1, 1), (64, 8), (65, 3), (200, 33)])
def test_packed_product_equals_that_of_the_rounded_matrix(variant, shape):
    rng = np.random.default_rng(0)
    matrix = round_to_bfloat16(rng.standard_normal(shape, np.float32))
    vectors = rng.standard_normal((3, shape[1]), np.float32)
    packed = kernels.load("dense_products", variant).Bfloat16Matrix(matrix)
    np.testing.assert_allclose(packed.multiply_vectors(vectors), vectors @ matrix.T, atol=1e-5)


def test_row_matrix_does_not_round_a_matrix_with_one_exact_element():
    matrix = np.ones((70, 4), np.float32)
    matrix[69, 3] = 1.001
    products = RowMatrix(matrix).multiply_vectors(np.float32([[0, 0, 0, 1]]))
    np.testing.assert_array_equal(products[0], matrix[:, 3])


@pytest.mark.parametrize("width", [1, 8, 21])
def test_pair_products_match_numpy(variant, width):
    rng = np.random.default_rng(width)
    left, right = rng.standard_normal((2, 9, width), np.float32)
    left_rows, right_rows = rng.integers(9, size=(2, 30), dtype=np.int32)
    dense_products = kernels.load("dense_products", variant)
    actual = dense_products.compute_pair_products(left, left_rows, right, right_rows)
    np.testing.assert_allclose(actual, (left @ right.T)[left_rows, right_rows], atol=1e-5)
