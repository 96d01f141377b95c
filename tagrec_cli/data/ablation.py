"""Ablation (`without`): hiding a type of signal from a model, on an unchanged split and test."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np

from tagrec_cli.data.dataset import ContextFeature, Dataset
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import Queries
from tagrec_cli.support.arrays import Floats, Mask, create_empty_csr
from tagrec_cli.support.cache import cache_per_object
from tagrec_cli.support.errors import InputError, suggest_name

SignalType = Literal["tags", "context", "time", "attributes", "session", "text", "embedding"]
SIGNAL_TYPES: tuple[SignalType, ...] = get_args(SignalType)


@dataclass(frozen=True)
class Ablation:
    """The signal types that a model entry's `without` hides from the model."""

    hidden: tuple[SignalType, ...] = ()

    @classmethod
    def parse(cls, without: object) -> Ablation:
        """Parse the value of `without`: None, a signal type or a list of them."""
        if without is None:
            return cls()
        names = without if isinstance(without, list | tuple) else [without]
        for name in names:
            if name not in SIGNAL_TYPES:
                advice = suggest_name(str(name), SIGNAL_TYPES)
                raise InputError(f"without: unknown kind '{name}'. {advice}")
        return cls(tuple(signal for signal in SIGNAL_TYPES if signal in names))

    def apply_to_dataset(self, data: Dataset) -> Dataset:
        return _get_ablated_dataset(data, self) if self.hidden else data

    def apply_to_context(self, context: Floats, features: Sequence[ContextFeature]) -> Floats:
        """Return the columns of `context` whose `features` are not hidden."""
        return np.ascontiguousarray(context[:, self._find_visible(features)])

    def apply_to_timestamps(self, time: Floats | None) -> Floats | None:
        return None if "time" in self.hidden else time

    def apply_to_queries(self, queries: Queries, features: Sequence[ContextFeature]) -> Queries:
        """Hide the signals of `queries`. `features` are those of the data before the ablation."""
        context = queries.context
        if context is not None:
            context = self.apply_to_context(context, features)
        histories = queries.histories
        if "time" in self.hidden and histories is not None and histories.appended is not None:
            appended = replace(histories.appended, times=np.ones(len(histories.appended.times)))
            appended = appended.shuffle_ties(np.random.default_rng(0))
            histories = replace(histories, appended=appended)
        timestamps = self.apply_to_timestamps(queries.time)
        return replace(queries, histories=histories, context=context, time=timestamps)

    def find_absent_signals(self, data: Dataset) -> list[SignalType]:
        """Return the hidden signal types that `data` does not have."""
        content = data.item_content
        is_present = {
            "tags": len(data.tag_assignments.tag) > 0,
            "context": bool(data.features),
            "time": data.rows.time is not None,
            "attributes": bool(data.user_attributes or data.item_attributes),
            "session": data.rows.session is not None,
            "text": content is not None and bool(content.text),
            "embedding": content is not None and content.embedding is not None,
        }
        return [signal for signal in self.hidden if not is_present[signal]]

    def _find_visible(self, features: Sequence[ContextFeature]) -> Mask:
        """Mark the visible `features`. One derived from timestamps is hidden with "time" too."""
        is_from_time = np.array([feature.from_time for feature in features], bool)
        return ~(("context" in self.hidden) | (is_from_time & ("time" in self.hidden)))

    def _strip_dataset(self, data: Dataset) -> Dataset:
        if "tags" in self.hidden:
            data = _remove_tags(data)
        if data.item_content is not None:
            content = data.item_content.remove_parts(
                text="text" in self.hidden, embedding="embedding" in self.hidden
            )
            data = replace(data, item_content=content)
        if "attributes" in self.hidden:
            data = replace(data, user_attributes=(), item_attributes=())
        if "time" in self.hidden:
            data = _remove_timestamps(data)
        is_visible = self._find_visible(data.features)
        if {"time", "session"} & set(self.hidden) or not is_visible.all():
            features = tuple(data.features[index] for index in np.flatnonzero(is_visible))
            dropped = data.dropped
            if dropped is not None:
                interactions = self._strip_interactions(dropped.interactions, data)
                dropped = replace(dropped, interactions=interactions)
            data = replace(
                data,
                features=features,
                rows=self._strip_interactions(data.rows, data),
                dropped=dropped,
            )
        return data

    def _strip_interactions(self, interactions: Interactions, data: Dataset) -> Interactions:
        if "time" in self.hidden:
            # Superseded ratings get the value 0 first, so that the same pairs stay positive.
            interactions = replace(data.binarize(interactions).interactions, time=None)
        if "session" in self.hidden:
            interactions = replace(interactions, session=None)
        context = self.apply_to_context(interactions.context, data.features)
        # The previous order would reveal the hidden signal.
        return replace(interactions, context=context).sort_rows()


NO_ABLATION = Ablation()


@cache_per_object
def _get_ablated_dataset(data: Dataset, ablation: Ablation) -> Dataset:
    # The result is copied, since a cached result must not be `data` itself.
    return replace(ablation._strip_dataset(data))


def _remove_tags(data: Dataset) -> Dataset:
    is_kept = np.zeros(len(data.tag_assignments.tag), bool)
    later_user_tags = create_empty_csr(len(data.cold_users), 0)
    return replace(
        data,
        tags=data.tags[:0],
        tag_assignments=data.tag_assignments.take(is_kept),
        cold_user_tags=later_user_tags,
    )


def _remove_timestamps(data: Dataset) -> Dataset:
    return replace(
        data,
        tag_assignments=replace(data.tag_assignments, time=None),
        split_method="random" if data.split_method == "temporal" else data.split_method,
        has_position_times=False,
        predicts_next_item=False,
    )
