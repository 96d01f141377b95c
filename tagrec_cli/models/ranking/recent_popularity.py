"""Item counts with exponential time decay.

Age is measured in interactions, so no unit of time is assumed.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.interactions import Interactions, find_stored_entries
from tagrec_cli.models.ranking.preprocessing import select_positives
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, pad_rows

HALF_LIVES = tuple(0.5**exponent for exponent in range(11))  # as shares of the interactions
VALIDATION_WINDOW_STARTS = (0.85, 0.88, 0.91, 0.94, 0.97)  # as shares of the interactions
VALIDATION_TOP_K = 20
TIE_BREAK_WEIGHT = 1e-9  # times the plain count, which orders items whose decayed count is 0


@storable("tagrec.recent popularity")
@dataclass(frozen=True)
class RecentPopularity:
    """Item counts with exponential time decay. `half_life` is a fraction of all interactions."""

    half_life: float
    counts: Floats  # the decayed count of each item

    @classmethod
    def fit(
        cls, catalog: Catalog, interactions: Interactions, half_life: float | None = None
    ) -> Self:
        """Count the positives among `interactions`, which are a dataset's `feedback.interactions`.

        If `half_life` is None, select it by validation on the latest interactions.
        """
        items, ages = _sort_by_time(catalog, interactions)
        half_life = half_life or _select_half_life(items, ages, len(catalog.items))
        counts = _compute_decayed_counts(items, ages, half_life * len(items), len(catalog.items))
        return cls(half_life, counts.astype(np.float32))

    def apply_delta(self, delta: CatalogDelta) -> Self:
        """Return a copy that also counts the interactions in `delta`, aged by their timestamps."""
        catalog = delta.catalog
        counted = _select_counted(catalog, delta.added)
        total_count = catalog.seen.nnz
        if not catalog.allow_seen:
            is_old_pair = find_stored_entries(delta.before.seen, counted.user, counted.item)
            counted = counted.filter_rows(~is_old_pair)
        elif catalog.interactions is not None:
            total_count = len(catalog.interactions)
        half_life = self.half_life * total_count
        ages_among_stored = delta.compute_ages(counted) * total_count
        ages = ages_among_stored + _count_later(_get_timestamps(catalog, counted))
        # A new interaction ages only the stored ones that precede it, so it is weighted by their
        # share of the stored counts.
        elapsed = np.sum(0.5 ** (ages_among_stored / half_life))
        counts = pad_rows(self.counts, len(catalog.items)) * 0.5 ** (elapsed / half_life)
        counts += _compute_decayed_counts(counted.item, ages, half_life, len(catalog.items))
        return replace(self, counts=counts.astype(np.float32))

    def compute_scores(self, catalog: Catalog) -> Floats:
        """Return a score for each item of `catalog`, which may have grown since the fit."""
        counts = pad_rows(self.counts, len(catalog.items))
        return (counts + TIE_BREAK_WEIGHT * catalog.item_counts).astype(np.float32)


def _select_half_life(items: Ints, ages: Ints, item_count: int) -> float:
    """Return the half-life whose top-k items have the highest DCG over the validation windows.

    Each window is predicted from the interactions before it, and no window splits a timestamp.
    `items` and `ages` are from `_sort_by_time`. On a tie, the longer half-life is selected.
    """
    total_count = len(items)
    last_indices = (np.array(VALIDATION_WINDOW_STARTS) * total_count).astype(int)
    edges = np.unique([0, *(total_count - ages[last_indices]), total_count]).tolist()
    discounts = 1 / np.log2(np.arange(min(VALIDATION_TOP_K, item_count)) + 2)

    windows = list(pairwise(edges))
    test_counts = [
        np.bincount(items[start:stop], minlength=item_count) for start, stop in windows[1:]
    ]

    def compute_gain(half_life: float) -> float:
        """Return the rank-discounted hits of the top-k items, summed over the windows."""
        counts = np.zeros(item_count)
        gain = 0.0
        for (start, stop), next_counts in zip(windows[:-1], test_counts, strict=True):
            counts *= 0.5 ** ((stop - start) / (half_life * total_count))
            window_ages = ages[start:stop] - ages[stop - 1]
            counts += _compute_decayed_counts(
                items[start:stop], window_ages, half_life * total_count, item_count
            )
            gain += next_counts[_find_top_items(counts, len(discounts))] @ discounts
        return gain

    return max(HALF_LIVES, key=compute_gain)


def _find_top_items(counts: Floats, k: int) -> Ints:
    """Return the `k` items with the largest `counts`, in order. Ties go to the lower index."""
    candidates = np.flatnonzero(counts >= np.partition(counts, -k)[-k])
    return candidates[np.argsort(-counts[candidates], kind="stable")[:k]]


def _sort_by_time(catalog: Catalog, interactions: Interactions) -> tuple[Ints, Ints]:
    """Return the items of the counted positives in time order, and their ages in interactions."""
    counted = _select_counted(catalog, select_positives(catalog, interactions))
    timestamps = _get_timestamps(catalog, counted)
    order = np.argsort(timestamps, kind="stable")
    return counted.item[order], _count_later(timestamps[order])


def _select_counted(catalog: Catalog, positives: Interactions) -> Interactions:
    """Return all `positives` under repeat consumption, and otherwise the first of each pair."""
    if catalog.allow_seen:
        return positives
    return positives.aggregate_runs(positives.find_pair_starts())


def _get_timestamps(catalog: Catalog, interactions: Interactions) -> Floats:
    """Return the timestamps, or zeros if there are none that compare across users."""
    if interactions.time is None or catalog.has_position_times:
        return np.zeros(len(interactions))
    return interactions.time


def _count_later(timestamps: Floats) -> Ints:
    """Return for each of `timestamps` how many of them are later."""
    return len(timestamps) - np.searchsorted(np.sort(timestamps), timestamps, side="right")


def _compute_decayed_counts(
    items: Ints, ages: Ints | Floats, half_life: float, item_count: int
) -> Floats:
    """Return the sum of 0.5^(age / `half_life`) for each item. Both are in interactions."""
    return np.bincount(items, np.exp2(-ages / half_life), item_count).astype(float)
