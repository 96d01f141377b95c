"""Implicit feedback: how the interactions of a pair combine, and which pairs are positive."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from tagrec_cli.data.interactions import Interactions
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Ints, Mask

ValueKind = Literal["amounts", "ratings"]

RELATIVE_TOLERANCE = 1e-6  # a total below this fraction of its terms' magnitudes counts as 0


@dataclass(frozen=True)
class Feedback:
    """Interactions, sorted by pair, and their aggregation into pairs."""

    interactions: Interactions  # a superseded interaction has the value 0
    pairs: Interactions  # each with its total value and its earliest timestamp
    is_positive: Mask  # for each pair

    def get_pair_indices(self) -> Ints:
        """Return for each interaction the index of its pair."""
        return np.cumsum(self.interactions.find_pair_starts(), dtype=np.int32) - 1

    def get_effective_interactions(self) -> Interactions:
        """Return the interactions, with the value 0 for those of non-positive pairs."""
        if self.is_positive.all():
            return self.interactions
        values = np.where(self.is_positive[self.get_pair_indices()], self.interactions.value, 0)
        return replace(self.interactions, value=values)


@storable("tagrec.feedback policy")
@dataclass(frozen=True)
class FeedbackPolicy:
    """The rules that define a positive, for training, evaluation, updates and requests."""

    min_value: float | None = None
    value_kind: ValueKind | None = None  # None if the values may be of either kind
    allow_seen: bool = False
    has_values: bool = True  # False if the interactions have no value column, so that each is 1

    @property
    def accumulates_repeats(self) -> bool:
        """Whether a repeat adds to the total of its pair, which stays a candidate."""
        return self.allow_seen and self.value_kind == "amounts"

    @property
    def requires_values(self) -> bool:
        """Whether an interaction without a value cannot be binarized."""
        if self.value_kind is None:
            return self.min_value is not None
        return self.value_kind == "ratings"

    @property
    def implies_unit_value(self) -> bool:
        """Whether an item that a request names without a value is one positive interaction of 1."""
        return not self.has_values and (self.min_value or 0) <= 1

    def describe_threshold(self) -> str:
        return f"above 0 and at least data.filter.min_value ({self.min_value or 0:g})"

    def binarize(self, interactions: Interactions) -> Feedback:
        """Aggregate `interactions`, which are sorted by pair, and mark the positive pairs.

        A pair is positive if its values total more than 0, and at least `min_value`.
        """
        is_pair_start = interactions.find_pair_starts()
        has_repeats = not is_pair_start.all()
        if has_repeats and self.value_kind != "amounts":
            is_current = self._find_current(interactions, is_pair_start)
            if not is_current.all():
                values = np.where(is_current, interactions.value, 0)
                interactions = replace(interactions, value=values)
        pairs = interactions.aggregate_runs(is_pair_start)
        is_positive = self._reaches_threshold(pairs)
        if has_repeats and interactions.value.min() < 0:
            magnitudes = np.add.reduceat(np.abs(interactions.value), np.flatnonzero(is_pair_start))
            is_positive &= pairs.value > RELATIVE_TOLERANCE * magnitudes
        return Feedback(interactions, pairs, is_positive)

    def merge_pairs(self, interactions: Interactions) -> Interactions:
        """Merge each pair's interactions into one total, preserving which pairs are positive."""
        feedback = self.binarize(interactions)
        pairs = feedback.pairs
        is_rounding_error = ~feedback.is_positive & self._reaches_threshold(pairs)
        return replace(pairs, value=np.where(is_rounding_error, 0, pairs.value))

    def find_excluded_pairs(self, feedback: Feedback) -> Mask:
        """Mark the non-positive pairs of `feedback` that are not candidates for their user.

        With repeat consumption, an amount that is only below `min_value` so far stays a candidate.
        """
        return feedback.pairs.value < 0 if self.accumulates_repeats else ~feedback.is_positive

    @property
    def _threshold(self) -> np.float32:
        return np.float32(self.min_value or 0)

    def _reaches_threshold(self, pairs: Interactions) -> Mask:
        return (pairs.value > 0) & (pairs.value >= self._threshold)

    def _find_current(self, interactions: Interactions, is_pair_start: Mask) -> Mask:
        """Mark the interactions that count towards their pair, where the values may be ratings.

        A low rating adds nothing, so two do not make a high one, and it supersedes all earlier
        interactions. A negative value, such as a refund, is subtracted from earlier interactions
        but not from later ones. If the values are known to be ratings, only the latest counts.
        """
        values = interactions.value
        timestamps = interactions.time
        is_low = (values >= 0) & (values < self._threshold)
        is_current = ~is_low
        has_corrections = is_low.any() or values.min() < 0
        if timestamps is None or not (has_corrections or self.value_kind == "ratings"):
            return is_current

        pair_starts = np.flatnonzero(is_pair_start)
        pair_indices = np.cumsum(is_pair_start) - 1
        if has_corrections:
            last_low = np.maximum.reduceat(np.where(is_low, timestamps, -np.inf), pair_starts)
            is_current &= timestamps >= last_low[pair_indices]
            high_timestamps = np.where(is_current & (values > 0), timestamps, np.inf)
            first_high = np.minimum.reduceat(high_timestamps, pair_starts)
            is_current &= timestamps >= first_high[pair_indices]
        if self.value_kind == "ratings":
            is_current &= timestamps == np.maximum.reduceat(timestamps, pair_starts)[pair_indices]
        return is_current
