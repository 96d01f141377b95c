"""The order in which SGD visits the interactions, and negative sampling.

Large data is partitioned into a grid of user blocks by item blocks, as in stratified SGD. Cells
that share neither block update different embeddings, so they can run in parallel, and the result is
the same for any number of threads.
"""

import math
import random
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap

import numpy as np

from tagrec_cli.kernels import sampling
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Ints, Sparse, get_row_indices

MIN_CELL_ROWS = 30_000  # fewer interactions in a cell do not justify a thread
MIN_BLOCK_ITEMS = 200  # fewer items in a block would be a poor sample of negatives
MAX_BLOCKS = 32
REPARTITION_INTERVAL = 5  # epochs between the assignments of items to blocks
ROWS_PER_CHUNK = 1 << 17  # rows in one kernel call; interrupts are handled between calls
REFRESH_FRACTION = 1 / 15  # the epochs of an incremental update, relative to a full fit


def count_refresh_epochs(epochs: int) -> int:
    """Return the number of epochs of an incremental update, for a model fitted with `epochs`."""
    return math.ceil(epochs * REFRESH_FRACTION)


@dataclass(frozen=True)
class GridCell:
    """The interactions of one user block with one item block."""

    rows: Ints
    items: Ints  # the items of the item block that have any interaction
    user_block: int  # differs among the cells that run in parallel
    seed: int


class BlockGrid:
    """The partition of `rows` into cells.

    `rows` is an int32 matrix, sorted by user, whose first two columns are the user and the item.
    """

    def __init__(self, rows: Ints, rng: np.random.Generator) -> None:
        self._rows = rows
        self._rng = rng
        self._epoch_count = 0
        item_counts = np.bincount(rows[:, 1])
        by_popularity = np.argsort(-item_counts, kind="stable")
        self._items_by_popularity = by_popularity[: np.count_nonzero(item_counts)].astype(np.int32)
        max_blocks = min(
            np.sqrt(len(rows) / MIN_CELL_ROWS),
            len(self._items_by_popularity) / MIN_BLOCK_ITEMS,
            MAX_BLOCKS,
        )
        self.block_count = 2 ** int(np.log2(max(max_blocks, 1)))  # of users, and also of items
        if self.block_count > 1:
            first_users = rows[np.arange(self.block_count) * len(rows) // self.block_count, 0]
            boundaries = [*np.searchsorted(rows[:, 0], first_users), len(rows)]
            self._user_blocks = list(starmap(slice, pairwise(boundaries)))
            self._grouped_rows = np.empty_like(rows)

    def iter_rounds(self) -> Iterator[list[GridCell]]:
        """Yield the rounds of one epoch: lists of cells that can run in parallel, largest first."""
        if self.block_count == 1:
            yield [
                GridCell(self._rows, self._items_by_popularity, 0, int(self._rng.integers(2**63)))
            ]
            return
        if self._epoch_count % REPARTITION_INTERVAL == 0:
            self._partition_items()
        self._epoch_count += 1
        for shift in self._rng.permutation(self.block_count):
            seeds = self._rng.integers(2**63, size=self.block_count).tolist()
            cells = []
            for user_block, seed in enumerate(seeds):
                item_block = (user_block + shift) % self.block_count
                rows = self._cell_rows[user_block][item_block]
                if len(rows):
                    cells.append(GridCell(rows, self._item_blocks[item_block], user_block, seed))
            yield sorted(cells, key=lambda cell: -len(cell.rows))

    def run_epoch(self, train: Callable[[GridCell], float]) -> float:
        """Call `train` on every cell of one epoch, and return the sum of its results."""
        return sum(sum(threads.run_parallel(train, cells)) for cells in self.iter_rounds())

    def _partition_items(self) -> None:
        """Assign the items to blocks at random, and group the rows into cells.

        The assignment is stratified by popularity, so all blocks have a similar distribution.
        """
        items = self._items_by_popularity
        stratum_count = math.ceil(len(items) / self.block_count)
        strata = np.tile(np.arange(self.block_count, dtype=np.int32), (stratum_count, 1))
        assignments = self._rng.permuted(strata, axis=1).ravel()[: len(items)]
        item_to_block = np.zeros(items.max() + 1, np.int32)
        item_to_block[items] = assignments
        self._item_blocks = [items[assignments == block] for block in range(self.block_count)]

        def split_user_block(user_block: slice) -> list[Ints]:
            grouped_rows = self._grouped_rows[user_block]
            ends = np.zeros(self.block_count, np.int64)
            sampling.group_rows(self._rows[user_block], item_to_block, grouped_rows, ends)
            return np.split(grouped_rows, ends[:-1])

        self._cell_rows = threads.run_parallel(split_user_block, self._user_blocks)


class TripleSampler:
    """A sampler of (row, positive column, negative column) triples from a sparse `matrix`.

    The triples of a row are consecutive, and the rows are in random order. A fully random order is
    no more accurate, and stalls on memory twice as long.
    """

    def __init__(self, matrix: Sparse) -> None:
        self.pairs = np.column_stack([get_row_indices(matrix), matrix.indices])
        self._column_count = matrix.shape[1]
        self._scratch = threading.local()

    def draw_triples(self, cell: GridCell) -> Iterator[Ints]:
        """Yield one triple for each pair of `cell`, in chunks of shape (triple_count, 3)."""
        if not hasattr(self._scratch, "marks"):
            self._scratch.marks = np.full(self._column_count, -1, np.int32)
        row_indices = cell.rows[:, 0]
        starts = {bisect_left(row_indices, row) for row in row_indices[::ROWS_PER_CHUNK].tolist()}
        chunks = list(pairwise([*sorted(starts), len(row_indices)]))
        if len(chunks) > 1:
            random.Random(cell.seed).shuffle(chunks)
        for start, stop in chunks:
            threads.check_interrupt()
            triples = np.empty((stop - start, 3), np.int32)
            seed = cell.seed + 2 * start
            sampling.draw_triples(
                cell.rows[start:stop], cell.items, self._scratch.marks, seed, triples
            )
            yield triples

    def draw_pair_chunk(self, count: int, rng: np.random.Generator) -> Ints:
        """Return a random contiguous chunk of about `count` pairs, which splits no matrix row."""
        chunk_count = max(round(len(self.pairs) / count), 1)
        if chunk_count == 1:
            return self.pairs
        row_indices = self.pairs[:, 0]
        boundaries = [
            bisect_left(row_indices, row_indices[index * len(row_indices) // chunk_count])
            for index in range(chunk_count)
        ]
        boundaries.append(len(row_indices))
        chunk_index = rng.integers(chunk_count)
        return self.pairs[boundaries[chunk_index] : boundaries[chunk_index + 1]]
