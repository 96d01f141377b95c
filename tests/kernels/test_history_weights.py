"""The weights of history items, compared with values that are worked out by hand."""

import numpy as np
import pytest
from scipy import sparse

from tagrec_cli import kernels


def test_confidence_weights_are_relative_to_the_geometric_mean_and_clipped(variant):
    values = sparse.csr_array(np.float32([[1, 0, 7], [0, 0, 0], [5, 5, 5], [1, 1e9, 0]]))
    weights = kernels.load("history_weights", variant).compute_confidence_weights(values, 0.5, 3)
    expected = [0.5**0.5, 2**0.5, 1, 1, 1, np.exp(-3), np.exp(3)]
    np.testing.assert_allclose(weights, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("times", "expected_weights"),
    [(None, [1, 2 / 3, 1 / 3]), (np.array([0.0, 5, 5, 9, 9]), [1, 1 / 2, 1 / 2])],
)
def test_recency_windows_are_padded_and_average_ties(variant, times, expected_weights):
    items = np.int32([10, 11, 12, 13, 14])
    positions = np.array([0.0, 1, 4, 5, 6])
    window_items, weights = kernels.load("history_weights", variant).compute_recency_windows(
        items, positions, times, np.array([0, 4, 5]), np.array([4, 5, 5]), 3, 2
    )
    assert window_items[0].tolist() == [13, 12, 11]
    assert window_items[1, 0] == 14
    expected = [expected_weights / np.linalg.norm(expected_weights), [1, 0, 0], [0, 0, 0]]
    np.testing.assert_allclose(weights, expected, rtol=1e-6)
