"""Retrievers find a query's top-k items without scoring all items, with the same result."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import propagation, ranks, sparse_products
from tagrec_cli.kernels.matrices import get_scratch_buffer
from tagrec_cli.retrieval.vector_index import VectorIndex
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse, build_csr

MAX_EXTRA_CANDIDATES = 1000  # per query, in place of disallowed items

type TopK = tuple[Ints, Floats]
"""Items and their scores, best first, each of shape (query_count, k). A missing item is -1."""


class Retriever:
    """The base of all retrievers. `tie_order` has each item's rank among equal scores."""

    is_exhaustive: ClassVar[bool] = True  # if not, a row that ends in -1 needs all items scored
    is_single_threaded: ClassVar[bool] = True  # whether one query uses no further thread or BLAS
    batch_size: ClassVar[int] = 1024  # in queries
    max_k: ClassVar[float] = 256  # a larger k leaves little to skip

    def __init__(self, tie_order: Ints) -> None:
        self.tie_order = tie_order

    def can_retrieve(self, queries: Queries) -> bool:
        return True

    def retrieve_top_k(self, queries: Queries, k: int, allowed: Mask | None) -> TopK:
        """Return each query's best `k` candidates among the `allowed` items, or among all."""
        raise NotImplementedError


class VectorRetriever(Retriever):
    """Maximum inner product search, for the score `query_vector . item_vector + query_offset`.

    `encode_queries` returns the query vectors and a column of offsets, or None for no offsets.
    """

    def __init__(
        self,
        tie_order: Ints,
        item_vectors: Floats,
        encode_queries: Callable[[Queries], tuple[Floats, Floats | None]],
        can_encode: Callable[[Queries], bool],
        create_overflow_error: Callable[[], Exception],
    ) -> None:
        super().__init__(tie_order)
        self.index = VectorIndex(item_vectors)
        self.encode_queries = encode_queries
        self.can_retrieve = can_encode  # type: ignore[method-assign, assignment]
        self.create_overflow_error = create_overflow_error

    def retrieve_top_k(self, queries: Queries, k: int, allowed: Mask | None) -> TopK:
        vectors, offsets = self.encode_queries(queries)
        excluded, rows = queries.get_exclusions()
        try:
            items, scores = self.index.find_top_k(
                vectors, k, self.tie_order, excluded, rows, allowed
            )
        except FloatingPointError:
            raise self.create_overflow_error() from None
        return items, scores if offsets is None else scores + offsets


class StaticRetriever(Retriever):
    """Retrieval for item `scores` that are the same for every query."""

    def __init__(self, tie_order: Ints, scores: Floats) -> None:
        super().__init__(tie_order)
        self.index = VectorIndex(scores[:, None])

    def retrieve_top_k(self, queries: Queries, k: int, allowed: Mask | None) -> TopK:
        ones = np.ones((len(queries), 1), np.float32)
        excluded, rows = queries.get_exclusions()
        return self.index.find_top_k(ones, k, self.tie_order, excluded, rows, allowed)


class NeighborRetriever(Retriever):
    """Retrieval for the score `history @ item_weights + prior_scores`, with sparse weights.

    It visits only the neighbors of a history's items. No other item exceeds the largest prior.
    """

    is_exhaustive = False

    def __init__(
        self,
        tie_order: Ints,
        item_weights: Sparse,
        prior_scores: Floats,
        get_histories: Callable[[Queries], Sparse],
    ) -> None:
        super().__init__(tie_order)
        self.item_weights = item_weights
        self.prior_scores = prior_scores
        self.max_prior = prior_scores.max()
        self.get_histories = get_histories
        self.item_by_tie_rank = np.append(np.argsort(tie_order), -1).astype(np.int32)

    def retrieve_top_k(self, queries: Queries, k: int, allowed: Mask | None) -> TopK:
        excluded, rows = queries.get_exclusions()
        tie_ranks, scores = allocate_top_k(len(queries), k)
        sparse_products.rank_largest_products(
            self.get_histories(queries),
            self.item_weights,
            self.prior_scores,
            self.tie_order,
            None if allowed is None else allowed.view(np.uint8),
            rows,
            excluded.indptr,
            excluded.indices,
            get_scratch_buffer(len(self.tie_order)),
            tie_ranks,
            scores,
        )
        tie_ranks[scores <= self.max_prior] = -1
        return self.item_by_tie_rank[tie_ranks], scores


class CandidateRetriever(Retriever):
    """Retrieval among the candidates that a model generates, which outscore all other items.

    `generate_candidates(queries, count)` returns the scores of at least each query's `count` best
    items, as a CSR matrix of shape (query_count, item_count).
    """

    is_exhaustive = False
    is_single_threaded = False
    batch_size = 256
    max_k = np.inf

    def __init__(
        self, tie_order: Ints, generate_candidates: Callable[[Queries, int], Sparse]
    ) -> None:
        super().__init__(tie_order)
        self.generate_candidates = generate_candidates

    def retrieve_top_k(self, queries: Queries, k: int, allowed: Mask | None) -> TopK:
        excluded, rows = queries.get_exclusions()
        get_start = excluded.indptr.item
        max_excluded = max([get_start(row + 1) - get_start(row) for row in rows.tolist()])
        candidates = self.generate_candidates(queries, k + max_excluded + 1)
        return _select_top_candidates(candidates, queries, k, self.tie_order, allowed)


class PropagationRetriever(Retriever):
    """Retrieval for the scores of a `Propagator` plus `prior_scores`.

    It visits only the items that a history reaches. No other item exceeds the largest prior.
    """

    is_exhaustive = False

    def __init__(
        self,
        tie_order: Ints,
        propagator: propagation.Propagator,
        prior_scores: Floats,
        get_histories: Callable[[Queries], Sparse],
    ) -> None:
        super().__init__(tie_order)
        self.propagator = propagator
        self.prior_scores = prior_scores
        self.max_prior = float(prior_scores.max())
        self.get_histories = get_histories

    def retrieve_top_k(self, queries: Queries, k: int, allowed: Mask | None) -> TopK:
        item_count = len(self.tie_order)
        excluded, rows = queries.get_exclusions()
        counts = excluded.indptr[rows + 1] - excluded.indptr[rows] + np.int32(k + 1)
        if allowed is not None:  # any of the best items may be disallowed
            disallowed_count = item_count - np.count_nonzero(allowed)
            counts += min(disallowed_count, MAX_EXTRA_CANDIDATES)
        indptr = np.empty(len(queries) + 1, np.int32)
        items = np.empty(counts.sum(), np.int32)
        scores = np.empty(len(items), np.float32)
        self.propagator.select_candidates(
            self.get_histories(queries),
            counts,
            self.prior_scores,
            self.max_prior,
            get_scratch_buffer(2 * item_count),
            indptr,
            items,
            scores,
        )
        candidates = build_csr(indptr, items[: indptr[-1]], scores[: indptr[-1]], item_count)
        return _select_top_candidates(candidates, queries, k, self.tie_order, allowed)


def allocate_top_k(query_count: int, k: int) -> TopK:
    return np.empty((query_count, k), np.int32), np.empty((query_count, k), np.float32)


def _select_top_candidates(
    candidates: Sparse, queries: Queries, k: int, tie_order: Ints, allowed: Mask | None
) -> TopK:
    """Return the best `k` of each row of `candidates`, which outscore all other items."""
    excluded, rows = queries.get_exclusions()
    items, scores = allocate_top_k(len(queries), k)
    flags = None if allowed is None else allowed.view(np.uint8)
    ranks.select_top_nonzeros(
        candidates, tie_order, flags, rows, excluded.indptr, excluded.indices, items, scores
    )
    return items, scores
