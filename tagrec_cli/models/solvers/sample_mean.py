"""The mean of many sampled factorization machines (FMs), as one FM of bounded size."""

import numpy as np

from tagrec_cli.kernels import matrices
from tagrec_cli.support.arrays import Floats, Ints


class SampleMean:
    """A running mean of posterior samples that have `factors` factors each.

    The mean of their predictions is the prediction of one FM with their mean biases and all
    their factors. Predictions depend only on the dot products between rows. The samples largely
    agree on those, so a few principal components preserve them.

    When the buffer of about twice `rank` factors is full, it is reduced to `rank` components. The
    reduction minimizes the error in the dot products, with each row weighted by `row_weights`.
    """

    def __init__(self, row_weights: Ints, factors: int, rank: int) -> None:
        self._row_weights = row_weights.astype(np.float32)
        self._rank = rank
        self._bias_sums = np.zeros(len(row_weights))
        self._factors = np.empty((len(row_weights), rank + max(rank, factors)), np.float32)
        self._factor_count = 0
        self._sample_count = 0

    def add_sample(self, embeddings: Floats) -> None:
        """Add one sample. Column 0 of `embeddings` is the bias, and the rest are factors."""
        added_count = embeddings.shape[1] - 1
        if self._factor_count + added_count > self._factors.shape[1]:
            self._factors[:, : self._rank] = self._reduce_factors()
            self._factor_count = self._rank
        self._bias_sums += embeddings[:, 0]
        self._factors[:, self._factor_count : self._factor_count + added_count] = embeddings[:, 1:]
        self._factor_count += added_count
        self._sample_count += 1

    def compute_embeddings(self) -> Floats:
        """Return the mean FM's embeddings as a new matrix: the bias and at most `rank` factors."""
        biases = (self._bias_sums / self._sample_count).astype(np.float32)
        return np.column_stack([biases, self._reduce_factors() / self._sample_count**0.5])

    def _reduce_factors(self) -> Floats:
        """Return the buffered factors, projected onto at most `rank` principal axes."""
        factors = self._factors[:, : self._factor_count]
        if self._factor_count <= self._rank:
            return factors
        gram = matrices.compute_gram(factors, self._row_weights)
        axes = np.linalg.eigh(gram).eigenvectors  # in ascending order of their eigenvalues
        return factors @ np.ascontiguousarray(axes[:, -self._rank :])
