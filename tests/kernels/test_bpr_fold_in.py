"""BPR fold-in, compared with SciPy's minimum of the loss over all pairs."""

import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import minimize

from tagrec_cli import kernels
from tagrec_cli.models.solvers import pairwise_fold_in


@pytest.mark.parametrize(
    ("item_count", "factor_count", "tolerance"), [(9, 3, 0.01), (60, 20, 0.01), (4000, 9, 0.12)]
)
@pytest.mark.parametrize("scale", [0.3, 3])
def test_fold_in_minimizes_the_bpr_loss(
    variant, item_count, factor_count, tolerance, scale, monkeypatch
):
    monkeypatch.setattr(pairwise_fold_in, "bpr_fold_in", kernels.load("bpr_fold_in", variant))
    rng = np.random.default_rng(item_count)
    item_factors = scale * rng.normal(size=(item_count, factor_count)).astype("f")
    weighted_mean = 0.01 * rng.normal(size=factor_count)
    similar_items = np.argsort(item_factors[:, 0])[: item_count // 3 + 1]
    is_positive = np.isin(np.arange(item_count), rng.choice(similar_items, 4, replace=False))

    def compute_loss(embedding):
        scores = item_factors @ embedding
        pair_losses = np.logaddexp(0, scores[~is_positive] - scores[is_positive, None])
        return pair_losses.mean() + (0.015 * embedding - weighted_mean) @ embedding

    solver = pairwise_fold_in.PairwiseFoldIn(item_factors, np.ones(item_count, int), 512)
    histories = np.array([is_positive, np.zeros(item_count), np.ones(item_count)], "f")
    actual = solver.solve_embeddings(
        sparse.csr_array(histories), np.full(3, 0.03), np.tile(weighted_mean, (3, 1)), 1e-5
    )
    expected = minimize(compute_loss, np.zeros(factor_count)).x
    assert np.linalg.norm(actual[0] - expected) < tolerance * np.linalg.norm(expected)
    # A user without positives, or without negatives, gets the prior mean.
    np.testing.assert_allclose(actual[1:], np.tile(weighted_mean / 0.03, (2, 1)), atol=1e-4)
    contributions = solver.decompose_negative_gradient(np.flatnonzero(is_positive), actual[0])
    np.testing.assert_allclose(
        contributions.sum(axis=0) + weighted_mean, 0.03 * actual[0], atol=1e-3
    )
