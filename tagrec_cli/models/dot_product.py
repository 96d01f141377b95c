"""The base of the ranking and rating models whose score is a dot product of two vectors."""

from functools import cached_property

from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels.matrices import RowMatrix
from tagrec_cli.models.base import Model
from tagrec_cli.retrieval.retrievers import Retriever, VectorRetriever
from tagrec_cli.support.arrays import Floats, Ints


class DotProductModel(Model):
    """The score is `query_vector . item_vector + query_offset`, so top-k can skip most items."""

    has_dot_product_scores = True  # False for a plug-in that overrides the scores

    def get_item_vectors(self) -> Floats:
        """Return a matrix with a row for each item of the catalog."""
        raise NotImplementedError

    def encode_queries(self, queries: Queries) -> tuple[Floats, Floats | None]:
        """Return a vector for each query, and a column of their offsets or None."""
        raise NotImplementedError

    def can_encode(self, queries: Queries) -> bool:
        """Return whether `encode_queries` gives the scores of all `queries`."""
        return True

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        vectors, offsets = self.encode_queries(queries)
        if items is None:
            scores = self._item_row_matrix.multiply_vectors(vectors)
        else:
            scores = vectors @ self.get_item_vectors()[items].T
        if offsets is not None:
            scores += offsets
        return scores

    def build_retriever(self, tie_order: Ints) -> Retriever | None:
        return VectorRetriever(
            tie_order,
            self.get_item_vectors(),
            self.encode_queries,
            self.can_encode,
            self.create_divergence_error,
        )

    @cached_property
    def _item_row_matrix(self) -> RowMatrix:
        return RowMatrix(self.get_item_vectors())
