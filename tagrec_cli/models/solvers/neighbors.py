"""k-nearest-neighbor search among sparse rows, by dot product: the cosine, for rows of unit norm.

Rows that share few columns are compared through the inverted index of `sparse_search.py`. Rows that
share many are compared by brute force, if that takes no more than a second or two. Otherwise the
search is approximate and costs O(n log n): several k-means trees partition the rows into small
leaves, and each leaf is searched exactly.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from scipy import sparse

from tagrec_cli.kernels import matrices
from tagrec_cli.models.solvers.sparse_search import (
    InvertedIndex,
    count_search_work,
    find_top_products,
)
from tagrec_cli.support import progress, threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    build_csr_from_coo,
    create_empty_csr,
    divide_rows,
    mask_rows,
    sum_rows,
)

# Work and costs are measured in the multiply-adds of a brute-force search.
MAX_EXACT_WORK = 2e10
SELECTION_COST = 12  # of the top-k selection, for each pair of rows
SPARSE_COST = 10  # of one multiply-add in the inverted index

QUERIES_PER_TASK = 64
MAX_LEAF_SIZE = 2048  # rows in one leaf of a k-means tree
MAX_BRANCHES = 16
TREE_COUNT = 3
MAX_ROWS_PER_TAG = 2000  # a request searches only the rows in which a tag has the highest weights


def find_nearest_neighbors(rows: Sparse, count: int) -> Sparse:
    """Return a square matrix with up to `count` positive similarities to other rows in each row."""
    all_indices = np.arange(rows.shape[0])
    return find_neighbors_of_rows(all_indices, rows, all_indices, count)


def find_neighbors_of_rows(queries: Ints, rows: Sparse, candidates: Ints, count: int) -> Sparse:
    """Find up to `count` nearest neighbors of each of `rows[queries]` among `rows[candidates]`.

    Return the positive similarities, with shape (query_count, row_count). No row is its own
    neighbor.
    """
    row_count = rows.shape[0]
    lengths = np.diff(rows.indptr)
    is_query = (np.bincount(queries, minlength=row_count) > 0) & (lengths > 0)
    is_candidate = (np.bincount(candidates, minlength=row_count) > 0) & (lengths > 0)
    members = np.flatnonzero(is_query | is_candidate)
    similarities = create_empty_csr(row_count, row_count)
    exact_work = float(is_query.sum()) * (lengths[is_candidate] + SELECTION_COST).sum()
    if not exact_work or not count:
        return similarities[queries]

    candidate_rows = mask_rows(rows, is_candidate)
    sparse_work = SPARSE_COST * count_search_work(mask_rows(rows, is_query), candidate_rows)
    if sparse_work <= min(exact_work, _estimate_tree_work(lengths[members])):
        return find_top_products(queries, rows, count, candidate_rows)
    if is_query.sum() <= MAX_LEAF_SIZE or exact_work <= MAX_EXACT_WORK:
        return _search_clusters([members], rows, is_query, is_candidate, count)[queries]

    with progress.create_bar("Neighbors", TREE_COUNT) as bar:
        for seed in range(TREE_COUNT):
            leaves = list(_iter_tree_leaves(rows, members, np.random.default_rng(seed)))
            in_leaves = _search_clusters(leaves, rows, is_query, is_candidate, count)
            similarities = _keep_largest(similarities.maximum(in_leaves), count)
            bar.update()
    return similarities[queries]


class Neighborhood:
    """An index of `tag_weights[members]`, in which a query finds its `count` nearest neighbors.

    A query is a row of tag weights. Its cost does not grow with the number of members.
    """

    def __init__(self, tag_weights: Sparse, members: Ints, count: int) -> None:
        is_member = np.isin(np.arange(tag_weights.shape[0]), members)
        self._rows = mask_rows(tag_weights, is_member)
        self._count = count
        self._tag_counts = np.bincount(self._rows.indices, minlength=tag_weights.shape[1])
        self._is_tag_used = (self._tag_counts > 0).astype(np.float32)

    def has_neighbors(self, queries: Sparse) -> Mask:
        """Return which `queries` have at least one neighbor, without running a search."""
        if not len(queries.data) or not self._count:
            return np.zeros(queries.shape[0], bool)
        return sum_rows(queries, queries.data * self._is_tag_used.take(queries.indices)) > 0

    def average_neighbors(self, queries: Sparse, embeddings: Floats) -> Floats:
        """Return the similarity-weighted mean of each query's neighbors' `embeddings`, or zeros."""
        means = np.zeros((queries.shape[0], embeddings.shape[1]), np.float32)

        def average_chunk(chunk: slice) -> None:
            neighbors, similarities = self._index.search_chunk(chunk, queries, self._count)
            weighted_sums = similarities[:, None] @ embeddings.take(neighbors, axis=0)
            weight_sums = np.add.reduce(similarities, 1, keepdims=True)
            means[chunk] = weighted_sums[:, 0] / np.maximum(weight_sums, 1e-30)

        if len(queries.data) and self._count:
            threads.run_parallel(average_chunk, threads.make_slices(len(means), QUERIES_PER_TASK))
        return means

    @cached_property
    def _index(self) -> InvertedIndex:
        return InvertedIndex(self._rows, self._tag_counts > MAX_ROWS_PER_TAG, MAX_ROWS_PER_TAG)


def normalize_similarities(similarities: Sparse) -> Sparse:
    """Scale each nonempty row of `similarities` to sum to 1."""
    return divide_rows(similarities, similarities.sum(axis=1))


def _estimate_tree_work(lengths: Ints) -> float:
    """Estimate the cost of the approximate search among rows with `lengths` nonzeros.

    Clustering and merging take several times as long as the products.
    """
    return max(MAX_EXACT_WORK, 4.0 * TREE_COUNT * MAX_LEAF_SIZE * (lengths + SELECTION_COST).sum())


def _search_clusters(
    clusters: list[Ints], rows: Sparse, is_query: Mask, is_candidate: Mask, count: int
) -> Sparse:
    """Search exactly within each cluster of `rows`, and return a square matrix of similarities."""

    def search_cluster(members: Ints) -> tuple[Ints, Ints, Floats]:
        """Return the neighbors within `rows[members]`, as (query, neighbor, similarity) arrays."""
        cluster_rows = _drop_empty_columns(rows[members])
        query_mask = is_query[members]
        candidate_mask = is_candidate[members]
        self_indices = np.where(candidate_mask, candidate_mask.cumsum() - 1, -1)[query_mask]
        queries, neighbors, similarities = _search_brute_force(
            cluster_rows[query_mask], cluster_rows[candidate_mask], self_indices, count
        )
        return members[query_mask][queries], members[candidate_mask][neighbors], similarities

    searchable = [
        members for members in clusters if is_query[members].any() and is_candidate[members].any()
    ]
    results = threads.run_parallel(search_cluster, searchable)
    shape = (rows.shape[0], rows.shape[0])
    if not results:
        return create_empty_csr(*shape)
    queries, neighbors, similarities = map(np.concatenate, zip(*results, strict=True))
    return build_csr_from_coo(queries, neighbors, similarities, shape)


def _search_brute_force(
    queries: Sparse, candidates: Sparse, self_indices: Ints, count: int
) -> tuple[Ints, Ints, Floats]:
    """Return the `count` nearest `candidates` of each query, as (query, neighbor, similarity).

    `self_indices` holds each query's own index in `candidates`, which is skipped, or -1.
    """

    def search_chunk(chunk: slice) -> tuple[Ints, Ints, Floats]:
        """Compare `queries[chunk]`, as the columns of a dense matrix, with all candidates."""
        query_indices = np.arange(chunk.stop - chunk.start)
        indptr = queries.indptr[chunk.start : chunk.stop + 1]
        nonzeros = slice(indptr[0], indptr[-1])
        nonzero_queries = np.repeat(query_indices, np.diff(indptr))
        dense_queries = matrices.create_zero_matrix(queries.shape[1], len(query_indices))
        dense_queries[queries.indices[nonzeros], nonzero_queries] = queries.data[nonzeros]
        similarities = np.ascontiguousarray(
            matrices.multiply_padded(candidates, dense_queries).T[: len(query_indices)]
        )
        is_candidate = self_indices[chunk] >= 0
        similarities[query_indices[is_candidate], self_indices[chunk][is_candidate]] = 0
        neighbors = matrices.find_top_columns(similarities, count)
        values = np.take_along_axis(similarities, neighbors, axis=1)
        rows, ranks = np.nonzero(values > 0)
        return rows + chunk.start, neighbors[rows, ranks], values[rows, ranks]

    chunks = threads.make_slices(queries.shape[0], QUERIES_PER_TASK)
    results = threads.run_parallel(search_chunk, chunks)
    query_indices, neighbors, similarities = map(np.concatenate, zip(*results, strict=True))
    return query_indices, neighbors, similarities


def _iter_tree_leaves(rows: Sparse, members: Ints, rng: np.random.Generator) -> Iterator[Ints]:
    """Split `rows[members]` recursively by spherical k-means, and yield each leaf's indices."""
    if len(members) <= MAX_LEAF_SIZE:
        yield members
        return
    threads.check_interrupt()
    member_rows = rows[members]
    branch_count = min(MAX_BRANCHES, 2 * len(members) // MAX_LEAF_SIZE + 1)
    sample_size = min(len(members), 1000 * branch_count)
    sample = member_rows[rng.choice(len(members), sample_size, replace=False)]
    labels = rng.integers(branch_count, size=sample_size)
    for _ in range(4):
        centroids = sample.T @ np.eye(branch_count, dtype=np.float32)[labels]
        centroids = matrices.pad_matrix(centroids / (np.linalg.norm(centroids, axis=0) + 1e-9))
        labels = matrices.multiply_padded(sample, centroids)[:, :branch_count].argmax(axis=1)
    labels = matrices.multiply_padded(member_rows, centroids)[:, :branch_count].argmax(axis=1)
    if np.bincount(labels).max() > 0.9 * len(members):  # the rows are too similar to separate
        labels = rng.integers(branch_count, size=len(members))
    for label in np.unique(labels):
        yield from _iter_tree_leaves(rows, members[labels == label], rng)


def _drop_empty_columns(matrix: Sparse) -> Sparse:
    is_used = np.zeros(matrix.shape[1], bool)
    is_used[matrix.indices] = True
    new_indices = np.cumsum(is_used, dtype=np.int32) - np.int32(1)
    shape = (matrix.shape[0], is_used.sum())
    return sparse.csr_array((matrix.data, new_indices[matrix.indices], matrix.indptr), shape)


def _keep_largest(matrix: Sparse, count: int) -> Sparse:
    """Return `matrix` with only the `count` largest nonzeros of each row."""
    lengths = np.diff(matrix.indptr)
    values = np.full((len(lengths), max(lengths.max(), 1)), -np.inf, np.float32)
    values[np.arange(values.shape[1]) < lengths[:, None]] = matrix.data
    offsets = matrices.find_top_columns(values, count)
    rows, ranks = np.nonzero(offsets >= 0)
    nonzeros = matrix.indptr[rows] + offsets[rows, ranks]
    return build_csr_from_coo(rows, matrix.indices[nonzeros], matrix.data[nonzeros], matrix.shape)
