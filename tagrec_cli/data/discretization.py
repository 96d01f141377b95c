"""Discretizing context into integer levels, fitted on training data, and their combinations."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.support import threads
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, find_unique_rows
from tagrec_cli.support.cache import cache_per_object

MISSING_LEVEL = 0  # the level of a missing value, and of a category that training did not have


@storable("tagrec.discretizer")
@dataclass(frozen=True)
class Discretizer:
    """Maps one feature to levels from 1: its training categories, or its numeric bins."""

    breakpoints: Floats  # the codes of those categories, or the bin edges; ascending
    is_numeric: bool

    @classmethod
    def fit(cls, values: Floats, numeric: bool, bins: int) -> Self:
        """Fit up to `bins` equal-frequency bins, whose edges are halfway between two values."""
        distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
        if not numeric or not len(distinct):
            return cls(distinct, is_numeric=False)
        bin_ends = np.arange(len(distinct) - 1)
        if len(distinct) > bins:
            quantile_counts = np.arange(1, bins) * counts.sum() / bins
            quantile_indices = np.searchsorted(counts.cumsum(), quantile_counts)
            bin_ends = np.unique(quantile_indices.clip(max=len(distinct) - 2))
        return cls((distinct[bin_ends].astype(float) + distinct[bin_ends + 1]) / 2, is_numeric=True)

    def __len__(self) -> int:
        return 1 + len(self.breakpoints) + self.is_numeric

    def discretize(self, values: Floats) -> Ints:
        if self.is_numeric:
            return np.where(
                np.isnan(values), MISSING_LEVEL, np.searchsorted(self.breakpoints, values) + 1
            )
        level_by_code = self._level_by_code
        codes = np.maximum(np.fmin(values, len(level_by_code) - 1), 0)
        return level_by_code.take(codes.astype(np.int32))

    @cached_property
    def _level_by_code(self) -> Ints:
        """The level of each category code. The last entry is for higher codes and NaN."""
        level_by_code = np.full(int(self.breakpoints.max(initial=0)) + 2, MISSING_LEVEL, np.int32)
        level_by_code[self.breakpoints.astype(int)] = np.arange(1, len(self))
        return level_by_code


@dataclass(frozen=True)
class ContextCombinations:
    """The distinct combinations of levels among some rows."""

    discretizers: list[Discretizer]
    levels: Ints  # shape (combination_count, feature_count), in lexical order
    row_combinations: Ints  # the combination index of each row
    counts: Ints  # of rows, for each combination


@cache_per_object
def get_training_combinations(data: Dataset, bins: int | None) -> ContextCombinations:
    """Return the context combinations of `data`. If `bins` is None, all rows share a single one."""
    return find_context_combinations(data.rows.context, fit_discretizers(data, bins))


def fit_discretizers(data: Dataset, bins: int | None) -> list[Discretizer]:
    if not bins:
        return []
    columns = zip(data.rows.context.T, data.features, strict=True)
    return [
        Discretizer.fit(values, feature.categories is None, bins) for values, feature in columns
    ]


def find_context_combinations(
    context: Floats, discretizers: list[Discretizer]
) -> ContextCombinations:
    levels = np.empty((len(context), len(discretizers)), np.int32, order="F")
    for chunk in threads.make_slices(len(context), 1 << 18):
        threads.check_interrupt()
        for feature, discretizer in enumerate(discretizers):
            levels[chunk, feature] = discretizer.discretize(context[chunk, feature])
    distinct, row_combinations = find_unique_rows(levels)
    return ContextCombinations(
        discretizers, distinct, row_combinations, np.bincount(row_combinations)
    )


def find_rows(rows: Ints, table: Ints) -> Ints:
    """Return the index of each of `rows` in `table`, a result of `find_unique_rows`, or -1."""
    if not rows.size:
        return np.zeros(len(rows), np.int32)
    record = np.dtype([("", np.int32)] * table.shape[1])  # records compare in lexical order
    indices = np.searchsorted(table.view(record)[:, 0], rows.view(record)[:, 0])
    indices = indices.clip(max=len(table) - 1)
    return np.where((table[indices] == rows).all(axis=1), indices, -1)
