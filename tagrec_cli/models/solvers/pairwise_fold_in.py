"""Fold-in of users under the BPR loss, at a cost that does not grow with the catalog."""

import numpy as np

from tagrec_cli.kernels import bpr_fold_in, matrices
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Sparse

USERS_PER_TASK = 256
NEGATIVE_BLOCK_SIZE = 16  # the kernel needs the number of negatives to be a multiple of this


class PairwiseFoldIn:
    """A solver of user embeddings, over one fixed sample of at most `max_negatives` negatives.

    The negatives that dominate the loss have high scores, and therefore large norms. Importance
    sampling selects them more often, and gives them proportionally lower weights. Items whose count
    is zero are never negatives.
    """

    def __init__(self, item_factors: Floats, item_counts: Ints, max_negatives: int) -> None:
        self._items = matrices.pad_matrix(item_factors)
        self._factor_count = item_factors.shape[1]
        negatives: Ints = np.flatnonzero(item_counts)
        weights: Floats = np.ones(len(negatives))
        if len(negatives) > max_negatives:
            by_popularity = negatives[np.argsort(item_counts[negatives])]
            negatives, weights = _sample_negatives(by_popularity, item_factors, max_negatives)
        # Padding with the last item keeps the negatives sorted. Its weight is zero.
        padding = -len(negatives) % NEGATIVE_BLOCK_SIZE if len(negatives) else NEGATIVE_BLOCK_SIZE
        last_item = len(item_factors) - 1
        negatives = np.pad(negatives, (0, padding), constant_values=last_item)
        self._negatives = negatives.astype(np.int32)
        self._weights = np.pad(weights, (0, padding)).astype(np.float32)
        negative_embeddings = matrices.pad_matrix(self._items[self._negatives].T)
        self._solver = bpr_fold_in.FoldInSolver(
            self._items, self._negatives, negative_embeddings, self._weights
        )

    def solve_embeddings(
        self, positives: Sparse, decays: Floats, weighted_means: Floats, tolerance: float
    ) -> Floats:
        """Return the optimal embedding x for each row of `positives`, which is a user's items.

        The user's prior is `decay/2 |x|^2 - weighted_mean . x`. The result has the shape of
        `weighted_means`, (user_count, factor_count). `tolerance` is the final gradient norm,
        relative to the initial one.
        """
        embeddings = weighted_means.astype(np.float32)
        decays = decays.astype(np.float32, copy=False)

        def solve_chunk(chunk: slice) -> None:
            self._solver.solve_rows(
                embeddings,
                positives.indptr,
                positives.indices,
                decays,
                tolerance,
                chunk.start,
                chunk.stop,
            )

        threads.run_parallel(solve_chunk, threads.make_slices(len(embeddings), USERS_PER_TASK))
        return embeddings

    def decompose_negative_gradient(self, positives: Ints, embedding: Floats) -> Floats:
        """Split the negative gradient of the loss at a user's `embedding` among their `positives`.

        The result has shape (positive_count, factor_count), and excludes the prior.
        """
        positive_factors = self._items[positives, : self._factor_count].astype(float)
        negative_factors = self._items[self._negatives, : self._factor_count].astype(float)
        weights = np.where(np.isin(self._negatives, positives), 0, self._weights)
        weight_sum = max(float(weights.sum()), 1e-30) * len(positives)
        margins = (positive_factors @ embedding)[:, None] - negative_factors @ embedding
        errors = np.exp(-np.logaddexp(0, margins)) * weights / weight_sum
        return errors.sum(axis=1)[:, None] * positive_factors - errors @ negative_factors


def _sample_negatives(items: Ints, item_factors: Floats, count: int) -> tuple[Ints, Floats]:
    """Draw `count` of `items` by systematic sampling, with probabilities that grow with the norm.

    Return the distinct sampled items in ascending order, and their importance weights.
    """
    squared_norms = np.vecdot(item_factors, item_factors)[items].astype(float) + 1e-12
    masses = squared_norms + squared_norms.mean() / 2
    points = (np.arange(count) + 0.5) / count * masses.sum()
    sampled, draw_counts = np.unique(np.searchsorted(np.cumsum(masses), points), return_counts=True)
    weights = draw_counts / masses[sampled]
    order = np.argsort(items[sampled])
    return items[sampled][order], weights[order]
