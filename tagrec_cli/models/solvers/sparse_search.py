"""Dot products and top-k search among sparse rows, in time proportional to shared nonzeros."""

import numpy as np
from scipy import sparse

from tagrec_cli.kernels import matrices, sparse_products
from tagrec_cli.kernels.matrices import get_scratch_buffer
from tagrec_cli.support import progress, threads
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse, get_row_nonzeros, replace_values

# The budget of a search, in multiply-adds. On common rating and listening data sets, an exact
# search takes under 600 for each nonzero.
WORK_BUDGET_PER_NONZERO = 1000
MIN_WORK_BUDGET = 2e8


def compute_product_entries(left: Sparse, right: Sparse, rows: Ints, columns: Ints) -> Floats:
    """Return `(left @ right)[rows, columns]`, without storing the whole product."""
    order = rows.argsort(kind="stable")
    indptr = rows[order].searchsorted(np.arange(left.shape[0] + 1)).astype(np.int32)
    sorted_columns = columns[order].astype(np.int32)
    sorted_values = np.empty(len(rows), np.float32)
    sparse_products.compute_entries(
        left, right, indptr, sorted_columns, get_scratch_buffer(right.shape[1]), sorted_values
    )
    values = np.empty(len(rows), np.float32)
    values[order] = sorted_values
    return values


def count_search_work(queries: Sparse, candidates: Sparse) -> int:
    """Return the number of multiply-adds in `queries @ candidates.T`."""
    column_lengths = np.bincount(candidates.indices, minlength=candidates.shape[1])
    return int(column_lengths[queries.indices].sum())


def find_top_products(
    queries: Ints, rows: Sparse, count: int, candidates: Sparse | None = None
) -> Sparse:
    """Find the `count` largest positive dot products of each of `rows[queries]` with other rows.

    The result has shape (query_count, row_count). `candidates` is `rows` with the rows emptied that
    must not be returned, and defaults to `rows`.

    The result is exact unless some columns are too long for the work budget, such as that of a user
    who has much of a large catalog. Each such column proposes only its `count` largest nonzeros.
    """
    has_all_rows = np.array_equal(queries, np.arange(rows.shape[0]))
    query_rows = rows if has_all_rows else rows[queries]
    if candidates is None:
        candidates = rows
    index = InvertedIndex(candidates, _find_long_columns(query_rows, candidates), count + 1)
    return index.search(query_rows, count, queries.astype(np.int32))


class InvertedIndex:
    """An index from each column of `rows` to its posting list: the rows with a nonzero there.

    The posting lists of the columns in `is_pruned` keep only their `max_length` largest values. The
    other values propose no rows, but are still added to the products of the rows that are returned.
    """

    def __init__(self, rows: Sparse, is_pruned: Mask, max_length: int) -> None:
        self._postings, self._remainder = _prune_postings(
            sparse.csr_array(rows.T), is_pruned, max_length
        )
        self._lengths = np.diff(self._postings.indptr)

    def search(self, queries: Sparse, count: int, excluded_rows: Ints | None = None) -> Sparse:
        """Return the `count` largest positive products of each query, as a sparse row.

        `excluded_rows` holds one row to skip for each query.
        """
        row_count = self._postings.shape[1]
        count = min(count, row_count)
        work_indptr = np.append(0, np.cumsum(self._lengths[queries.indices], dtype=np.int64))
        work_indptr = work_indptr[queries.indptr]

        # Allocate the most results that each query can have, so the chunks need no concatenation.
        capacities = np.minimum(np.diff(work_indptr), count)
        indptr = np.append(0, np.cumsum(capacities))
        indices = np.zeros(indptr[-1], np.int32)
        data = np.zeros(indptr[-1], np.float32)

        def fill_chunk(chunk: slice) -> None:
            """Write the results of `queries[chunk]` to `indices` and `data`."""
            rows, values = self.search_chunk(chunk, queries, count, excluded_rows)
            nonzeros = slice(indptr[chunk.start], indptr[chunk.stop])
            is_allocated = np.arange(count) < capacities[chunk, None]
            indices[nonzeros] = rows[is_allocated]
            data[nonzeros] = values[is_allocated]
            bar.update(len(rows))

        chunks = matrices.make_balanced_slices(
            work_indptr, matrices.WORK_PER_TASK, row_cost=8 * count
        )
        with progress.create_bar("Neighbors", queries.shape[0], "row") as bar:
            threads.run_parallel(fill_chunk, chunks)
        shape = (queries.shape[0], row_count)
        products = sparse.csr_array((data, indices, indptr.astype(np.int32)), shape)
        products.eliminate_zeros()
        return products

    def search_chunk(
        self, chunk: slice, queries: Sparse, count: int, excluded_rows: Ints | None = None
    ) -> tuple[Ints, Floats]:
        """Return the rows and the products that `search` finds for `queries[chunk]`, as arrays.

        Both have shape (chunk length, `count`), and are padded with -1 and 0.
        """
        column_count, row_count = self._postings.shape
        rows = np.empty((chunk.stop - chunk.start, count), np.int32)
        values = np.empty(rows.shape, np.float32)
        sums = get_scratch_buffer(row_count)
        sparse_products.select_largest_products(
            queries, self._postings, chunk.start, excluded_rows, sums, rows, values
        )
        if self._remainder is not None:
            sums = get_scratch_buffer(column_count)
            sparse_products.add_row_products(
                queries, self._remainder, rows, chunk.start, sums, values
            )
        return rows, values


def _find_long_columns(queries: Sparse, candidates: Sparse) -> Mask:
    """Return a mask of the longest columns, if they put the search over its work budget.

    A column costs one multiply-add for each pair of a query and a candidate with a nonzero in it.
    """
    query_lengths = np.bincount(queries.indices, minlength=queries.shape[1])
    lengths = np.bincount(candidates.indices, minlength=candidates.shape[1])
    shortest_first = np.argsort(lengths, kind="stable")
    cumulative_work = np.cumsum((query_lengths * lengths)[shortest_first])
    budget = max(WORK_BUDGET_PER_NONZERO * candidates.nnz, MIN_WORK_BUDGET)
    lengths_over_budget = lengths[shortest_first][cumulative_work > budget]
    # Halving the limit makes columns of similar length get the same treatment.
    max_length = lengths_over_budget[0] / 2 if len(lengths_over_budget) else np.inf
    return lengths > max_length


def _prune_postings(
    postings: Sparse, is_pruned: Mask, max_length: int
) -> tuple[Sparse, Sparse | None]:
    """Keep the `max_length` largest values in each of the posting lists `postings[is_pruned]`.

    Return the new `postings`, and the transpose of the removed values, or None if no list is
    pruned.
    """
    if not is_pruned.any():
        return postings, None
    is_removed = np.zeros(postings.nnz, bool)
    for column in np.flatnonzero(is_pruned).tolist():
        _, values = get_row_nonzeros(postings, column)
        largest_first = np.argsort(-values, kind="stable")
        is_removed[postings.indptr[column] + largest_first[max_length:]] = True
    kept = replace_values(postings, postings.data * ~is_removed).copy()
    removed = replace_values(postings, postings.data * is_removed).copy()
    kept.eliminate_zeros()
    removed.eliminate_zeros()
    return kept, sparse.csr_array(removed.T)
