"""Tag counts as tf-idf weights, and users' tag profiles from the tags of their items."""

import numpy as np
from scipy import sparse

from tagrec_cli.kernels import matrices
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import (
    Floats,
    Sparse,
    binarize_matrix,
    convert_dense_to_csr,
    normalize_rows,
    replace_values,
)

CHUNK_NONZEROS = 100_000


def compute_idf(counts: Sparse, trained_count: int) -> Floats:
    """Return the smoothed idf of each column of `counts`, over its first `trained_count` rows."""
    trained_columns = counts.indices[: counts.indptr[trained_count]]
    document_counts = np.bincount(trained_columns, minlength=counts.shape[1])
    return (1 + np.log((1 + trained_count) / (1 + document_counts))).astype(np.float32)


def compute_tf_idf(counts: Sparse, idf: Floats) -> Sparse:
    """Return the sublinear tf of `counts` times `idf`, in rows of unit length."""
    if not len(counts.data):
        return counts
    # A fractional count below 1 is its own tf.
    tf: Floats = np.minimum(counts.data, 1) + np.log(np.maximum(counts.data, 1))
    return normalize_rows(replace_values(counts, tf * idf.take(counts.indices)))


def sum_item_tags(histories: Sparse, item_tags: Sparse, max_tags: int) -> Sparse:
    """Sum the rows of `item_tags` over each history's items, and keep the `max_tags` largest sums.

    `histories` has shape (user_count, item_count), and the result (user_count, tag_count).
    """
    if histories.shape[0] == 1:  # for one request, SciPy's checks would take longer than the sum
        dense_sums = matrices.multiply_to_dense(binarize_matrix(histories), item_tags)
        sums = convert_dense_to_csr(dense_sums)
        if len(sums.data) <= max_tags:
            return sums

    def sum_chunk(chunk: slice) -> Sparse:
        sums = binarize_matrix(histories[chunk]) @ item_tags
        for row in np.flatnonzero(np.diff(sums.indptr) > max_tags):
            values = sums.data[sums.indptr[row] : sums.indptr[row + 1]]
            values[np.argpartition(values, -max_tags)[:-max_tags]] = 0
        sums.eliminate_zeros()
        return sums.sorted_indices()

    chunks = matrices.make_balanced_slices(histories.indptr, CHUNK_NONZEROS)
    return sparse.vstack(threads.run_parallel(sum_chunk, chunks))
