"""The windows of a backtest, which all models share: their periods and their test interactions."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.id_index import IdIndex
from tagrec_cli.data.interactions import (
    Interactions,
    compute_earliest,
    compute_pair_keys,
    isin_sorted,
)
from tagrec_cli.data.partition import apply_next_item, partition_dataset, validate_method
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import select_scored_rows
from tagrec_cli.experiment.backtest.setup import REFIT_ADVICE
from tagrec_cli.support import progress, threads
from tagrec_cli.support.arrays import Floats, Ints, Strings, compute_index_mask
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import log


@dataclass(frozen=True)
class Window:
    """The period and the ground truth of one window. Its indices are those of `Timeline.data`."""

    split_index: int  # of the temporal split with the same test
    start: float
    stop: float  # exclusive, of the rows of the next update; infinite for the last window
    last_timestamp: float  # of its interactions
    test: Interactions
    test_sessions: Interactions | None  # as in `Split`
    unscored_pair_count: int
    launched_items: Ints  # those that join the catalog at `start`, without an interaction


@dataclass(frozen=True)
class Timeline:
    """All the data of a backtest, unfiltered, and its windows."""

    data: Dataset
    windows: list[Window]

    @cached_property
    def user_index(self) -> IdIndex:
        return IdIndex.from_ids(self.data.users)

    @cached_property
    def item_index(self) -> IdIndex:
        return IdIndex.from_ids(self.data.items)

    @cached_property
    def tag_times(self) -> Floats:
        """The time from which each tag assignment is known, by the rules of a temporal split.

        Without a timestamp, a user's tag on an item is known from the first interaction of that
        pair, and any other tag from the start.
        """
        rows = self.data.rows
        assignments = self.data.tag_assignments
        assert rows.time is not None
        is_pair_start = rows.find_pair_starts()
        pair_keys = rows.compute_pair_keys()[is_pair_start]
        pair_times = compute_earliest(rows.time, np.cumsum(is_pair_start) - 1, len(pair_keys))
        tagged_keys = compute_pair_keys(assignments.user, assignments.item)
        times = np.where(assignments.find_pair_assignments(), np.inf, -np.inf)
        has_pair = isin_sorted(tagged_keys, pair_keys)
        times[has_pair] = pair_times[pair_keys.searchsorted(tagged_keys[has_pair])]
        if assignments.time is None:
            return times
        return np.where(assignments.find_untimed(), times, assignments.time)

    def select_rows(self, window: Window) -> Interactions:
        """Return all interactions of `window`, whether they are scored or not."""
        timestamps = self.data.rows.time
        assert timestamps is not None
        return self.data.rows.take((timestamps >= window.start) & (timestamps < window.stop))


def build_timeline(data: Dataset, spec: SplitSpec) -> Timeline:
    """Divide `data` into the windows of `spec`, with the ground truth of its temporal splits."""
    if data.config.target == "tag":
        raise InputError(f"split.update cannot update models with data.target: tag. {REFIT_ADVICE}")
    validate_method(data, spec.method)
    data = apply_next_item(data, spec)
    assert data.rows.time is not None
    edges = spec.compute_window_edges(data.rows.time).tolist()
    timeline = Timeline(data, [])
    has_joined = np.zeros(len(data.items), bool)

    def map_indices(index: IdIndex, ids: Strings) -> Ints:
        is_identity = ids is index.ids
        return np.arange(len(ids), dtype=np.int32) if is_identity else index.find_indices(ids)

    with progress.create_bar("Splitting", len(edges) - 1, "window") as bar:
        for index, (start, stop) in enumerate(pairwise(edges)):
            threads.check_interrupt()
            partition = partition_dataset(data, spec, index)
            test, unscored_pair_count = select_scored_rows(partition)
            if index and not len(test):  # the first window is a split, which has its own checks
                timeline.windows[-1] = replace(timeline.windows[-1], stop=stop)
                continue
            train = partition.train
            user_map = map_indices(timeline.user_index, train.users)
            item_map = map_indices(timeline.item_index, train.items)
            has_interaction = compute_index_mask(train.rows.item, len(train.items))
            unsold_items = item_map[partition.is_in_catalog & ~has_interaction]
            sessions = partition.held_out.reindex(user_map, item_map) if spec.next_item else None
            window = Window(
                split_index=index,
                start=start,
                stop=stop,
                last_timestamp=float(
                    data.rows.time.max(where=data.rows.time < stop, initial=start)
                ),
                test=test.reindex(user_map, item_map),
                test_sessions=sessions,
                unscored_pair_count=unscored_pair_count,
                launched_items=unsold_items[~has_joined[unsold_items]],
            )
            has_joined[unsold_items] = True
            timeline.windows.append(window)
            bar.update()
    if skipped_count := len(edges) - 1 - len(timeline.windows):
        log.info(
            f"{skipped_count:,} window(s) have no test row to score. Their interactions join the "
            "update of the window before."
        )
    return timeline
