"""The base classes of the ranking models whose score is a dot product of two embeddings."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import dense_products
from tagrec_cli.models.dot_product import DotProductModel
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import Floats, Ints, Mask
from tagrec_cli.support.cache import cache_per_object

INITIAL_STANDARD_DEVIATION = 0.1  # the BPR-T paper's N(0, 0.01), read as a variance


@dataclass(frozen=True)
class EmbeddingComponents:
    """Additive components of an embedding. `vectors[k]` is due to the item or tag `indices[k]`."""

    indices: Ints
    vectors: Floats

    def compute_contributions(self, vector: Floats) -> dict[int, float]:
        """Return the dot product of each component with `vector`, by item or tag index."""
        products = self.vectors @ vector
        return dict(zip(self.indices.tolist(), products.tolist(), strict=True))


def compute_pair_dot_products(
    left: Floats, left_rows: Ints, right: Floats, right_rows: Ints
) -> Floats:
    """Return `left[left_rows[k]] . right[right_rows[k]]` for each k."""
    return dense_products.compute_pair_products(
        np.ascontiguousarray(left, np.float32),
        np.ascontiguousarray(left_rows, np.int32),
        np.ascontiguousarray(right, np.float32),
        np.ascontiguousarray(right_rows, np.int32),
    )


class EmbeddingModel(DotProductModel, RankingModel):
    """A ranking model whose score is the dot product of a query's vector and an item's vector."""

    def compute_query_vectors(self, queries: Queries) -> Floats:
        """Return a matrix with a row for each query, in the space of the item vectors."""
        raise NotImplementedError

    def encode_queries(self, queries: Queries) -> tuple[Floats, None]:
        return self.compute_query_vectors(queries), None

    def get_tag_vectors(self) -> Floats:
        """Return the tag embeddings in the space of the item vectors: no rows by default."""
        return self.get_item_vectors()[:0]

    def get_embeddings(self) -> dict[str, Floats]:
        """Return the nonempty embedding matrices of the catalog's users, items and tags."""
        all_users = Queries.from_users(self.catalog, np.arange(len(self.catalog.users)))
        matrices = {
            "user": self.compute_query_vectors(all_users),
            "item": self.get_item_vectors(),
            "tag": self.get_tag_vectors(),
        }
        return {entity_type: matrix for entity_type, matrix in matrices.items() if len(matrix)}

    def get_similarity_embeddings(self) -> dict[str, Floats]:
        return self.get_embeddings()

    def score_pairs(self, queries: Queries, query_indices: Ints, items: Ints) -> Floats:
        query_vectors = self.compute_query_vectors(queries)
        return compute_pair_dot_products(
            query_vectors, query_indices, self.get_item_vectors(), items
        )


class MatrixFactorizationModel(EmbeddingModel):
    """A model with factors for each user and item. A query with a new history is folded in."""

    user_factors: Annotated[Floats, Stored("users", "factors")]
    item_factors: Annotated[Floats, Stored("items", "factors")]

    def fold_in(self, queries: Queries) -> Floats:
        """Return the optimal user vector for each query, with all learned parameters fixed."""
        raise NotImplementedError

    def decompose_query_vector(
        self, query: Queries, vector: Floats
    ) -> tuple[EmbeddingComponents, EmbeddingComponents]:
        """Return the components of a single query's `vector` due to its items, and to its tags.

        The decomposition is the one that holds at the optimum of the objective.
        """
        raise NotImplementedError

    def decompose_item_vector(self, item: int) -> EmbeddingComponents:
        """Return the components of the vector of `item` that are due to its tags."""
        return self.create_empty_decomposition()

    def create_empty_decomposition(self) -> EmbeddingComponents:
        return EmbeddingComponents(np.empty(0, int), self.item_factors[:0])

    def get_item_vectors(self) -> Floats:
        return self.item_factors

    def compute_query_vectors(self, queries: Queries) -> Floats:
        if queries.histories is None:
            return self.user_factors.take(queries.users, axis=0)
        return _fold_in_cached(queries, self, self._cache_token)

    def can_score_by_tags(self, queries: Queries) -> Mask:
        return np.count_nonzero(self.compute_query_vectors(queries), axis=1) > 0

    def explain_query(self, query: Queries, items: Ints) -> list[Explanation]:
        """Attribute the score of each of `items` to tags and to the query's history.

        An item's tags are credited with their components of its vector. The score of the remaining
        vector is divided among the query's items and tags.
        """
        query_vector = self.compute_query_vectors(query)[0]
        history_components, query_tag_components = self.decompose_query_vector(query, query_vector)
        explanations = []
        for item in items:
            item_tag_components = self.decompose_item_vector(item)
            remainder = self.item_factors[item] - item_tag_components.vectors.sum(axis=0)
            tag_contributions = item_tag_components.compute_contributions(query_vector)
            for tag, contribution in query_tag_components.compute_contributions(remainder).items():
                tag_contributions[tag] = tag_contributions.get(tag, 0) + contribution
            item_contributions = history_components.compute_contributions(remainder)
            explanations.append(Explanation(item_contributions, tag_contributions))
        return explanations

    @cached_property
    def _cache_token(self) -> object:
        """A cache key that, like every cached property, is replaced when the parameters change."""
        return object()


@cache_per_object
def _fold_in_cached(
    queries: Queries, model: MatrixFactorizationModel, cache_token: object
) -> Floats:
    return model.fold_in(queries)
