"""Exact maximum inner product search.

Compare LEMP (Teflioudi et al., 2015) and FEXIPRO (Li et al., 2017).
"""

from itertools import pairwise

import numpy as np

from tagrec_cli.kernels import matrices, top_products
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse

BLOCK_SIZE = 16  # the number of items that the kernel scores at once
BLOCKS_PER_TASK = 128
BOUND_FACTOR = 1 + 1e-4  # widens each upper bound by more than a product's rounding error
MIN_STAGE_DIMENSION = 16  # the fewest coordinates between two checks of a bound
MAX_AXES_SAMPLE_SIZE = 4000  # the search is exact under any rotation, so a sample may choose it


class VectorIndex:
    """An index of item `vectors`, of shape (item_count, dimension), for top-k by inner product.

    The vectors are rotated to their principal axes, sorted by descending norm, and stored in
    blocks. A tail of a vector is its coordinates from some index on. The kernel skips items by
    Cauchy-Schwarz bounds from the norms of the vectors and of several of their tails.
    """

    def __init__(self, vectors: Floats) -> None:
        item_count, dimension = vectors.shape
        rotation = _compute_principal_axes(vectors)
        tail_starts = _choose_tail_starts(dimension)
        block_count = -(-item_count // BLOCK_SIZE)
        items_by_norm = np.full(block_count * BLOCK_SIZE, -1, np.int32)  # -1 pads the last block
        items_by_norm[:item_count] = np.argsort(-_compute_norms(vectors), kind="stable")
        coordinates = matrices.create_zero_matrix(block_count * dimension, BLOCK_SIZE)
        tail_norms = np.empty((block_count, len(tail_starts), BLOCK_SIZE), np.float32)
        max_norms = np.empty(block_count, np.float32)

        def fill_blocks(block_slice: slice) -> None:
            """Write the rotated vectors and the norm bounds of the blocks in `block_slice`."""
            items = items_by_norm[block_slice.start * BLOCK_SIZE : block_slice.stop * BLOCK_SIZE]
            rotated = vectors[items] @ rotation
            blocks = rotated.reshape(-1, BLOCK_SIZE, dimension).transpose(0, 2, 1)
            for start, stop in pairwise([0, *tail_starts.tolist(), dimension]):
                stage_rows = coordinates[start * block_count : stop * block_count]
                stage_blocks = stage_rows.reshape(block_count, stop - start, BLOCK_SIZE)
                stage_blocks[block_slice] = blocks[:, start:stop]
            for stage, start in enumerate(tail_starts):
                norms = _compute_norms(rotated[:, start:]).reshape(-1, BLOCK_SIZE)
                tail_norms[block_slice, stage] = BOUND_FACTOR * norms
            max_norms[block_slice] = BOUND_FACTOR * _compute_norms(rotated[::BLOCK_SIZE])

        threads.run_parallel(fill_blocks, threads.make_slices(block_count, BLOCKS_PER_TASK))
        self._kernel_index = top_products.InnerProductIndex(
            coordinates, tail_norms, max_norms, items_by_norm, tail_starts, rotation
        )

    def find_top_k(
        self,
        query_vectors: Floats,
        k: int,
        tie_order: Ints,
        excluded: Sparse,
        excluded_rows: Ints,
        allowed: Mask | None = None,
    ) -> tuple[Ints, Floats]:
        """Return each query's top `k` items and their inner products, of shape (query_count, k).

        Query i skips the items in row `excluded_rows[i]` of `excluded`, and those not `allowed`. If
        fewer than `k` remain, its row ends in -1. `tie_order` ranks the items with equal products.
        """
        items = np.empty((len(query_vectors), k), np.int32)
        scores = np.empty((len(query_vectors), k), np.float32)
        flags = None if allowed is None else allowed.view(np.uint8)
        self._kernel_index.search(
            np.ascontiguousarray(query_vectors, np.float32),
            tie_order,
            flags,
            excluded_rows,
            excluded.indptr,
            excluded.indices,
            items,
            scores,
        )
        return items, scores


def _choose_tail_starts(dimension: int) -> Ints:
    """Return the coordinates at which to check a bound: after a quarter, then after each eighth."""
    first = min(max(dimension // 4, MIN_STAGE_DIMENSION), dimension)
    step = max(dimension // 8, MIN_STAGE_DIMENSION)
    return np.arange(first, max(dimension - step, first) + 1, step, dtype=np.int32)


def _compute_principal_axes(vectors: Floats) -> Floats:
    """Return the uncentered principal axes of a sample of `vectors` as columns, largest first."""
    step = len(vectors) // MAX_AXES_SAMPLE_SIZE + 1
    sample = vectors[::step].astype(float)
    _, eigenvectors = np.linalg.eigh(sample.T @ sample)
    return np.ascontiguousarray(eigenvectors[:, ::-1], np.float32)


def _compute_norms(vectors: Floats) -> Floats:
    return np.sqrt(np.vecdot(vectors, vectors))
