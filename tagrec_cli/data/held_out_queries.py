"""The test interactions of a split as queries, with the rows that extend their histories."""

from dataclasses import dataclass

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.histories import append_interactions
from tagrec_cli.data.interactions import Interactions, compute_pair_keys
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.sequences import UserSequences
from tagrec_cli.kernels.matrices import make_balanced_slices
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Sparse, concatenate_ranges, get_row_lengths

MAX_HISTORY_ROWS_PER_BATCH = 250_000


@dataclass(frozen=True)
class HistoryRanges:
    """For each query, a range of `rows` that is part of its history. Ranges may overlap."""

    rows: Interactions  # in time order within each range
    starts: Ints
    stops: Ints

    @classmethod
    def from_users(cls, rows: Interactions, query_users: Ints) -> HistoryRanges:
        """Give each query all the `rows` of its user."""
        if rows.time is not None:
            rows = rows.take(np.lexsort([rows.time, rows.user]))
        starts = rows.user.searchsorted(query_users)
        return cls(rows, starts, rows.user.searchsorted(query_users, side="right"))

    @classmethod
    def from_prefixes(cls, rows: Interactions, targets: Interactions) -> HistoryRanges:
        """Give each of `targets` the `rows` of its session that have an earlier time."""
        combined = rows.concatenate(targets)
        assert combined.time is not None
        sessions = combined.compute_session_indices()
        time_ranks = np.unique(combined.time, return_inverse=True)[1]
        row_keys, target_keys = np.split(compute_pair_keys(sessions, time_ranks), [len(rows)])
        order = row_keys.argsort(kind="stable")
        row_keys = row_keys[order]
        starts = row_keys.searchsorted(target_keys - time_ranks[len(rows) :])
        return cls(rows.take(order), starts, row_keys.searchsorted(target_keys))


@dataclass(frozen=True)
class HeldOutQueries:
    """One query for each distinct user and context or, under `next_item`, for each test row."""

    user: Ints
    context: Floats
    time: Floats | None  # of each query's earliest interaction
    ground_truth: Sparse  # shape (query_count, len(Split.items)): the test values
    histories: tuple[HistoryRanges, ...] = ()  # they follow the training history, in this order
    availability_time: Floats | None = None  # as in `Queries`

    def __len__(self) -> int:
        return len(self.user)

    def make_batches(self, catalog: Catalog, max_size: int) -> list[slice]:
        """Split the queries into batches of at most `max_size`, or fewer with long histories."""
        batches = threads.make_slices(len(self), max_size)
        if not self.histories:
            return batches
        training_lengths = np.maximum(catalog.user_counts, get_row_lengths(catalog.excluded))
        lengths = np.pad(training_lengths, (0, 1)).take(self.user, mode="clip")  # 0 for a cold user
        for ranges in self.histories:
            lengths = lengths + (ranges.stops - ranges.starts)
        offsets = np.pad(np.cumsum(lengths), (1, 0))
        return [
            slice(batch.start + part.start, batch.start + part.stop)
            for batch in batches
            for part in make_balanced_slices(
                offsets[batch.start : batch.stop + 1], MAX_HISTORY_ROWS_PER_BATCH
            )
        ]

    def build_queries(self, catalog: Catalog, indices: Ints | None = None) -> Queries:
        """Build the queries at `indices`, or all. Each holds a copy of its user's history."""
        if indices is None:
            indices = np.arange(len(self))
        timestamps = None if self.time is None else self.time[indices]
        availability_times = self.availability_time
        queries = Queries.from_users(
            catalog,
            self.user[indices],
            self.context[indices],
            timestamps,
            None if availability_times is None else availability_times[indices],
        )
        if not self.histories:
            return queries
        appended, values = self._collect_histories(indices)
        if not len(values):
            return queries
        is_implied = catalog.policy.implies_unit_value and (values == 1).all()
        return append_interactions(queries, appended, None if is_implied else values)

    def _collect_histories(self, indices: Ints) -> tuple[UserSequences, Floats]:
        """Return the sequence that extends each query at `indices`, and its values."""
        columns = []
        for ranges in self.histories:
            starts = ranges.starts[indices]
            stops = ranges.stops[indices]
            rows = ranges.rows.take(concatenate_ranges(starts, stops))
            query_indices = np.arange(len(indices)).repeat(stops - starts)
            timestamps = np.zeros(len(rows)) if rows.time is None else rows.time
            columns.append((query_indices, rows.item, timestamps, rows.value))
        query_indices, items, timestamps, values = map(np.concatenate, zip(*columns, strict=True))
        order = query_indices.argsort(kind="stable")
        query_indices = query_indices[order]
        starts = query_indices.searchsorted(np.arange(len(indices) + 1))

        # A request has an order but no timestamps, so only their ranks are passed on.
        timestamps = timestamps[order]
        change_counts = np.cumsum(np.diff(timestamps, prepend=timestamps[:1]) != 0)
        ranks = 1.0 + change_counts - change_counts[starts[query_indices]]
        return UserSequences(starts, items[order], ranks), values[order]
