"""Encoding the embeddings of items as weights on their nearest cluster centroids.

Similar vectors share centroids, so these sparse terms work in every model that uses tags.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from tagrec_cli.support import threads
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    build_csr_from_coo,
    normalize_rows,
)
from tagrec_cli.support.errors import InputError

MAX_DIMENSION = 128  # longer vectors are projected onto their principal components
MIN_CENTROIDS = 64
MAX_CENTROIDS = 2048
ITEMS_PER_CENTROID = 4
CENTROIDS_PER_ITEM = 16
MAX_SAMPLE_SIZE = 30_000  # of the vectors that the encoder is fitted on
KMEANS_ITERATIONS = 3
ITEMS_PER_CHUNK = 4096


@storable("tagrec.embedding encoder")
@dataclass(frozen=True, eq=False)
class EmbeddingEncoder:
    """Normalizes, centers and projects vectors, and finds their nearest centroids by cosine."""

    mean: Floats  # of the training items' unit vectors
    components: Floats  # shape (dimension, projected dimension)
    centroids: Floats  # shape (centroid_count, projected dimension)

    @classmethod
    def fit(cls, vectors: Floats, training_items: Ints) -> Self | None:
        """Fit PCA and spherical k-means on `training_items`. None if none of them has a vector."""
        rng = np.random.default_rng(0)
        items = rng.permutation(training_items[vectors.any(axis=1)[training_items]])
        if not len(items):
            return None
        sample = _normalize_vectors(vectors[items[:MAX_SAMPLE_SIZE]])
        # Many encoders give all their vectors a common component, which distinguishes no items.
        mean = sample.sum(axis=0) / np.float32(len(sample) + 1)
        sample -= mean
        with threads.limit_cores():
            components = np.eye(sample.shape[1], dtype=np.float32)
            if sample.shape[1] > MAX_DIMENSION:
                _, eigenvectors = np.linalg.eigh(sample.T @ sample)
                components = np.ascontiguousarray(eigenvectors[:, -MAX_DIMENSION:])
            sample = _normalize_vectors(sample @ components)
            centroid_count = np.clip(len(items) // ITEMS_PER_CENTROID, MIN_CENTROIDS, MAX_CENTROIDS)
            return cls(mean, components, _run_kmeans(sample, sample[:centroid_count]))

    def project(self, vectors: Floats) -> Floats:
        """Return the centered and projected `vectors` with unit length. Zeros stay zeros."""
        if vectors.shape[1] != len(self.mean):
            raise InputError(
                f"The embeddings have {vectors.shape[1]} numbers each, but those that the model "
                f"was trained on have {len(self.mean)}."
            )

        def project_chunk(chunk: slice) -> Floats:
            centered = _normalize_vectors(vectors[chunk]) - self.mean
            centered[~vectors[chunk].any(axis=1)] = 0
            return _normalize_vectors(centered @ self.components)

        with threads.limit_cores():
            chunks = threads.make_slices(len(vectors), ITEMS_PER_CHUNK)
            return np.concatenate(threads.run_parallel(project_chunk, chunks))

    def encode(self, projected: Floats) -> Sparse:
        """Return a row of unit length for each of the `projected` vectors, over the centroids.

        A centroid's weight is the excess of its cosine over that of the nearest omitted centroid,
        so the weights are continuous in the vector.
        """
        centroid_count = len(self.centroids)
        count = min(CENTROIDS_PER_ITEM, max(centroid_count // 4, 1))

        def encode_chunk(chunk: slice) -> Sparse:
            cosines = projected[chunk] @ self.centroids.T
            padded = np.pad(cosines, [(0, 0), (1, 0)])
            padded.partition(-count - 1, axis=1)
            cutoffs = padded[:, -count - 1].clip(min=0)
            rows, columns = np.nonzero(cosines > cutoffs[:, None])
            weights = cosines[rows, columns] - cutoffs[rows]
            return normalize_rows(build_csr_from_coo(rows, columns, weights, cosines.shape))

        with threads.limit_cores():
            chunks = threads.make_slices(len(projected), ITEMS_PER_CHUNK)
            return sparse.vstack(threads.run_parallel(encode_chunk, chunks), format="csr")


def _run_kmeans(vectors: Floats, centroids: Floats) -> Floats:
    """Return the distinct `centroids` after `KMEANS_ITERATIONS` steps, without empty clusters."""
    indices = np.arange(len(vectors))
    for _ in range(KMEANS_ITERATIONS):
        chunks = threads.make_slices(len(vectors), ITEMS_PER_CHUNK)
        nearest = np.concatenate([(vectors[rows] @ centroids.T).argmax(axis=1) for rows in chunks])
        shape = len(centroids), len(vectors)
        members = build_csr_from_coo(nearest, indices, np.ones(len(vectors)), shape)
        centroids = _normalize_vectors(members @ vectors)[np.unique(nearest)]
    return centroids


def _normalize_vectors(vectors: Floats) -> Floats:
    """Scale each nonzero row of `vectors` to unit length."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=float))
    return (vectors / np.where(norms > 0, norms, 1)[:, None]).astype(np.float32)
