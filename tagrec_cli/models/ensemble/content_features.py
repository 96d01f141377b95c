"""Blend's reranker features on the items' embeddings."""

from dataclasses import dataclass

import numpy as np

from tagrec_cli.data.histories import get_query_sequences
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices
from tagrec_cli.models.ensemble.features import ZERO_INPUT, InputLookup, RerankerFeature
from tagrec_cli.models.ranking.factors import compute_pair_dot_products
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, Sparse, build_csr

MAX_RECENT_ITEMS = 3


@storable("tagrec.embedding feature")
@dataclass(frozen=True)
class EmbeddingSimilarity(RerankerFeature):
    """The cosine between the item's embedding and the sum of those of the user's items."""

    name = "embedding"

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        vectors = queries.catalog.item_vectors
        if vectors is None:  # this validation fold has no usable embedding
            return [ZERO_INPUT]
        return [_build_dense_cosine_lookup(self.get_histories(queries), vectors)]

    def get_histories(self, queries: Queries) -> Sparse:
        return queries.positives


@storable("tagrec.recent embedding feature")
@dataclass(frozen=True)
class RecentEmbeddingSimilarity(EmbeddingSimilarity):
    """The same cosine for the user's latest items, whose weights halve with each earlier one."""

    name = "recent embedding"

    def get_histories(self, queries: Queries) -> Sparse:
        sequences = get_query_sequences(queries, MAX_RECENT_ITEMS)
        indptr = sequences.starts.astype(np.int32)
        ages = indptr[1:].repeat(sequences.lengths) - np.arange(len(sequences.items))
        weights = (0.5**ages).astype(np.float32)
        return build_csr(indptr, sequences.items, weights, len(queries.catalog.items))


def _build_dense_cosine_lookup(histories: Sparse, vectors: Floats) -> InputLookup:
    """Return a lookup of 4 times the cosine between an item's unit vector and a history's sum."""
    profiles = matrices.multiply_to_dense(histories, vectors)
    profiles *= 4 / np.linalg.norm(profiles, axis=1, keepdims=True).clip(min=1e-6)

    def compute_cosines(query_indices: Ints, items: Ints) -> Floats:
        return compute_pair_dot_products(profiles, query_indices, vectors, items)

    return compute_cosines
