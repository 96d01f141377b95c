"""Recency weights for each user's latest interactions, which the sequential models share."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.deduplication import find_known_interactions
from tagrec_cli.data.histories import build_query_sequences
from tagrec_cli.data.interactions import Interactions, find_stored_entries
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.sequences import UserSequences
from tagrec_cli.kernels import history_weights
from tagrec_cli.models import params
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    build_fixed_width_csr,
)

MEDIAN_GAPS_PER_PAUSE = 4
REQUESTED_ITEM_GAP = 1e-3  # the time between the items of a request, as a share of `pause_seconds`


def define_history(default: int | None) -> Any:
    """Declare the hyperparameter `history` of a model that can ignore the order."""
    description = (
        "The number of latest interactions used per user. With `null`, all of the user's items "
        "are used, regardless of their order."
    )
    return params.param(default, description, ge=1, le=1000)


def define_reach(default: float) -> Any:
    """Declare the hyperparameter `reach`."""
    description = "The distance, in steps, at which an interaction's recency weight is one half."
    return params.param(default, description, params.define_range(0.5, 10), gt=0)


def define_pause() -> Any:
    """Declare the hyperparameter `pause`."""
    description = "How strongly a time gap adds to the distance in steps; 0 uses only the order."
    return params.define_loss_weight(
        2.0, description, params.define_range(0, 4, log=False), requires="time"
    )


@dataclass(frozen=True)
class MergedSequences:
    """Each user's stored and new interactions, and their union in timestamp order."""

    stored: UserSequences
    new: UserSequences

    @cached_property
    def merged(self) -> UserSequences:
        return self.stored.merge_sequences(self.new, self.is_new)

    @cached_property
    def users(self) -> Ints:
        """The user of each interaction of `merged`."""
        return self.merged.get_users()

    @cached_property
    def is_new(self) -> Mask:
        """Whether each interaction of `merged` is from `new`."""
        return self.stored.find_merge_slots(self.new)


@storable("tagrec.recency")
@dataclass(frozen=True)
class RecencyEncoder:
    """Keeps each user's latest interactions, and encodes a history as recency-weighted items.

    Distances are in steps: two consecutive interactions that are g seconds apart have a distance of
    1 + `pause` ln(1 + g / `pause_seconds`). Between two sessions, g is at least `pause_seconds`. An
    interaction that is d steps before the user's last has the weight 1 / (1 + d / `reach`).
    """

    history_length: int  # how many interactions are kept per user
    reach: float
    pause: float
    pause_seconds: float  # the time scale of a gap; 0 until the first interactions are added
    latest_interactions: UserSequences

    @classmethod
    def create_empty(cls, history_length: int, reach: float, pause: float) -> Self:
        return cls(history_length, reach, pause, 0.0, UserSequences.create_empty(0))

    def add_interactions(
        self, positives: Interactions, catalog: Catalog, rng: np.random.Generator
    ) -> tuple[Self, MergedSequences]:
        """Return a copy that includes `positives`, and the merged sequences before truncation.

        `positives` without timestamps are dated `pause_seconds` after all stored interactions.
        Stored interactions whose pair is no longer positive in `catalog` are dropped.
        """
        latest = self.latest_interactions
        if positives.time is None and len(latest.times):
            timestamp = latest.times.max() + self.pause_seconds
            positives = replace(positives, time=np.full(len(positives), timestamp))
        is_positive = find_stored_entries(catalog.seen, latest.get_users(), latest.items)
        sequences = MergedSequences(
            stored=latest.filter_rows(is_positive),
            new=UserSequences.from_interactions(positives, len(catalog.users), rng),
        )
        pause_seconds = self.pause_seconds
        if not pause_seconds:
            median_gap = _compute_median_gap(sequences.merged.times, sequences.users)
            pause_seconds = MEDIAN_GAPS_PER_PAUSE * median_gap
        latest = sequences.merged.take_latest(self.history_length)
        return replace(self, pause_seconds=pause_seconds, latest_interactions=latest), sequences

    def remove_interactions(self, removed: Interactions) -> Self:
        """Return a copy without the interactions that match `removed` in user, item and time."""
        if not len(removed):
            return self
        latest = self.latest_interactions
        no_context = np.empty((len(latest.items), 0), np.float32)
        stored = Interactions(
            latest.get_users(), latest.items, np.ones(len(latest.items)), latest.times, no_context
        )
        removed = replace(removed, value=np.ones(len(removed)), context=removed.context[:, :0])
        is_removed = find_known_interactions(stored, removed)
        return replace(self, latest_interactions=latest.filter_rows(~is_removed))

    def encode_histories(self, queries: Queries) -> Sparse:
        """Return the recency weights of each query's latest items, as (query_count, item_count).

        Interactions with the same timestamp get the same weight, and each query's weights are
        L2-normalized. A repeated item has one entry per interaction.
        """
        if queries.histories is None:
            sequences = self.latest_interactions
            positions = self._latest_positions
            users = queries.users
        else:
            sequences = self._build_query_sequences(queries)
            positions = self.compute_positions(sequences)
            users = np.arange(len(queries))
        if not len(sequences.items):
            return queries.seen
        starts = sequences.starts
        return self.encode_windows(
            sequences.items,
            positions,
            starts.take(users),
            starts[1:].take(users),
            len(queries.catalog.items),
            sequences.times,
        )

    def compute_positions(self, sequences: UserSequences) -> Floats:
        """Return the cumulative steps along the concatenated `sequences`.

        The difference between two positions of the same user is their distance.
        """
        timestamps = sequences.times
        min_gaps: Floats | float = 0
        if sequences.sessions is not None:
            min_gaps = self.pause_seconds * sequences.find_session_changes()
        gaps = np.zeros(len(timestamps))
        np.subtract(timestamps[1:], timestamps[:-1], out=gaps[1:])
        gaps = np.maximum(gaps, min_gaps)
        return (1 + self.pause * np.log1p(gaps / self.pause_seconds)).cumsum()

    def encode_windows(
        self,
        items: Ints,
        positions: Floats,
        starts: Ints,
        ends: Ints,
        item_count: int,
        timestamps: Floats | None = None,
    ) -> Sparse:
        """Return the L2-normalized weights of the last `items` of each range `starts:ends`.

        Each row has `history` entries, latest first, and is padded with weights of 0. Items with
        equal `timestamps`, if those are given, share their mean weight.
        """
        window_items, weights = history_weights.compute_recency_windows(
            np.asarray(items, np.int32),
            positions,
            None if timestamps is None else np.asarray(timestamps, float),
            np.asarray(starts, np.int64),
            np.asarray(ends, np.int64),
            self.history_length,
            self.reach,
        )
        return build_fixed_width_csr(window_items, weights, item_count)

    def _build_query_sequences(self, queries: Queries) -> UserSequences:
        """Return one sequence for each of `queries`, which have explicit histories.

        A request has no timestamps. Its items follow a pause in quick succession or, where times
        are positions, take the next positions.
        """
        pause = self.pause_seconds
        gap = REQUESTED_ITEM_GAP * pause
        if queries.catalog.has_position_times:
            gap = pause / MEDIAN_GAPS_PER_PAUSE
            pause = 0
        stored = self.latest_interactions
        return build_query_sequences(queries, stored, self.history_length, pause, gap)

    @cached_property
    def _latest_positions(self) -> Floats:
        return self.compute_positions(self.latest_interactions)


def _compute_median_gap(timestamps: Floats, users: Ints) -> float:
    """Return the median nonzero gap between a user's consecutive interactions, or 1 if none."""
    gaps = np.diff(timestamps)[np.diff(users) == 0]
    gaps = gaps[gaps > 0]
    return float(np.median(gaps)) if len(gaps) else 1.0
