"""Item counts for each group of interactions, such as a user's or a context value's."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    build_csr_from_coo,
    create_empty_csr,
    get_row_indices,
    get_row_lengths,
    pad_columns,
)


@storable("tagrec.counts")
@dataclass(frozen=True)
class GroupCounts:
    """Item counts by group. Each group has an integer key, and a negative key means no group."""

    keys: Ints  # ascending
    matrix: Sparse  # shape (group_count, item_count)

    def __post_init__(self) -> None:
        if len(self.keys) != self.matrix.shape[0]:
            raise ValueError("its counts do not match their groups")

    @classmethod
    def create_empty(cls) -> Self:
        return cls(np.empty(0, np.int64), create_empty_csr(0, 0))

    def add_interactions(
        self, keys: Ints, items: Ints, item_count: int, weights: Floats | None = None
    ) -> Self:
        """Return these counts with `weights`, by default 1, added at each of `keys` and `items`.

        A count that would become negative is 0.
        """
        if weights is None:
            weights = np.ones(len(keys), np.float32)
        has_group = keys >= 0
        entry_keys = np.concatenate([self.keys[get_row_indices(self.matrix)], keys[has_group]])
        all_keys, rows = np.unique(entry_keys, return_inverse=True)
        columns = np.concatenate([self.matrix.indices, items[has_group]])
        values = np.concatenate([self.matrix.data, weights[has_group]])
        matrix = build_csr_from_coo(rows, columns, values, (len(all_keys), item_count))
        if matrix.data.min(initial=1) > 0:
            return type(self)(all_keys, matrix)
        matrix = matrix.maximum(0)
        has_counts = get_row_lengths(matrix) > 0
        return type(self)(all_keys[has_counts], matrix[has_counts])

    def find_groups(self, keys: Ints) -> Ints:
        """Return the int32 index of the group of each of `keys`, or -1 if it has none."""
        starts = self.keys.searchsorted(keys)
        is_known = self.keys.searchsorted(keys, "right") > starts
        return np.where(is_known, starts, -1).astype(np.int32)

    def get_padded_matrix(self, item_count: int) -> Sparse:
        """Return `matrix` padded with empty columns for the items that were added later."""
        return pad_columns(self.matrix, item_count)

    @cached_property
    def totals(self) -> Floats:
        """The sum of the counts in each group."""
        return self.matrix.sum(axis=1)

    @cached_property
    def item_shares(self) -> Floats:
        """Each item's share of the sum of all counts."""
        return self.matrix.sum(axis=0) / max(self.totals.sum(), 1)
