"""Replaying the updates of a fitted model, and posing each window's test to the updated model."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tagrec_cli.data.ablation import NO_ABLATION, Ablation
from tagrec_cli.data.attributes import build_attribute_matrix
from tagrec_cli.data.catalog import NO_ENTITIES, Catalog, Entities
from tagrec_cli.data.dataset import Dataset, compute_index_map
from tagrec_cli.data.splits import Split, separate_cold_users
from tagrec_cli.experiment.backtest.timeline import Timeline, Window
from tagrec_cli.models import Model
from tagrec_cli.models.metadata import ModelMetadata
from tagrec_cli.models.ranking.pop import Pop
from tagrec_cli.serving.updates import is_full_fit_due, update_model
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Ints, build_csr_from_coo
from tagrec_cli.support.messages import mute_messages
lazy from tagrec_cli.experiment.backtest.update_data import (  # pandas is slow to import
    build_update_tables,
    select_update_data,
)


@dataclass(frozen=True)
class ReplayStep:
    """A model as it is at the start of a window, and the window's test in the model's indices."""

    model: Model
    split: Split
    update_seconds: float = 0
    is_full_fit_due: bool = False


class _UpdatedModel:
    """A model and its metadata, which advance by the update that `Recommender.update` runs."""

    def __init__(self, model: Model, ablation: Ablation) -> None:
        # The first window's cold-start users are test queries, and no served model has them.
        self.model = _replace_cold_users(model, NO_ENTITIES)
        self.metadata = ModelMetadata()
        self.ablation = ablation

    def apply_update(self, update_data: Dataset) -> None:
        visible_data = self.ablation.apply_to_dataset(update_data)
        tables = build_update_tables(visible_data, has_tags=len(self.model.catalog.tags) > 0)
        with mute_messages():  # they advise on one update, and would repeat for every window
            self.model, self.metadata = update_model(self.model, self.metadata, tables)


def replay_updates(
    timeline: Timeline, first_split: Split, model: Model, ablation: Ablation
) -> Iterator[ReplayStep]:
    """Yield a step for each window. `model` is fitted on `first_split`, and stays unchanged."""
    yield ReplayStep(model, first_split)
    tested = _UpdatedModel(model, ablation)
    # The metrics need the catalog without the ablation, which the cheapest model maintains.
    reference = tested
    if ablation.hidden:
        reference = _UpdatedModel(Pop().fit(first_split.train), NO_ABLATION)
    users = timeline.user_index.find_indices(model.catalog.users)
    items = timeline.item_index.find_indices(model.catalog.items)

    for index, window in enumerate(timeline.windows[1:]):
        threads.check_interrupt()
        update_data = select_update_data(timeline, index, users, items)
        start = time.perf_counter()
        tested.apply_update(update_data)
        update_seconds = time.perf_counter() - start
        if reference is not tested:
            reference.apply_update(update_data)

        catalog = reference.model.catalog
        users = np.append(users, timeline.user_index.find_indices(catalog.users[len(users) :]))
        items = np.append(items, timeline.item_index.find_indices(catalog.items[len(items) :]))
        split = _build_window_split(timeline, window, catalog, users, items)
        cold_users = _describe_cold_users(split.train, tested.model.catalog)
        is_due = is_full_fit_due(tested.model.catalog, tested.metadata)
        queried_model = _replace_cold_users(tested.model, cold_users)
        if reference is tested:
            catalog = queried_model.catalog
        else:
            catalog = replace(catalog, cold_users=_describe_cold_users(split.train, catalog))
        split = replace(split, updated_catalog=catalog)
        yield ReplayStep(queried_model, split, update_seconds, is_due)


def _build_window_split(
    timeline: Timeline, window: Window, catalog: Catalog, users: Ints, items: Ints
) -> Split:
    """Index the test of `window` by `catalog`, whose ids are `users` and `items` of the timeline.

    The training data has only the tags of the cold-start users, because `catalog` has the others.
    """
    data = timeline.data
    held_out = window.test if window.test_sessions is None else window.test_sessions
    cold_users = np.setdiff1d(window.test.user, users)
    unknown_items = np.setdiff1d(held_out.item, items)
    all_users = np.append(users, cold_users)
    user_map = compute_index_map(all_users, len(data.users))
    item_map = compute_index_map(np.append(items, unknown_items), len(data.items))

    is_cold_user_tag = user_map[data.tag_assignments.user] >= len(users)
    assignments = data.tag_assignments.take(is_cold_user_tag & (timeline.tag_times < window.start))
    train = replace(data, rows=data.rows.take(users[:0]), tag_assignments=assignments)
    train = separate_cold_users(train.select_entities(all_users, items), len(cold_users))
    assert catalog.interactions is not None
    sessions = window.test_sessions
    return Split(
        train=replace(train, rows=catalog.interactions, split_method="temporal"),
        test=window.test.reindex(user_map, item_map),
        unknown_items=data.items[unknown_items],
        unscored_pair_count=window.unscored_pair_count,
        test_sessions=None if sessions is None else sessions.reindex(user_map, item_map),
    )


def _describe_cold_users(train: Dataset, catalog: Catalog) -> Entities:
    """Encode the cold-start users of `train` by the vocabulary and the encoders of `catalog`."""
    if train.cold_user_tags is None:
        return NO_ENTITIES
    user_count = len(train.users) + len(train.cold_users)
    counts = train.cold_user_tags.tocoo()
    columns = catalog.tag_index.find_indices(train.tags[counts.col])
    is_known = columns >= 0
    shape = len(train.cold_users), len(catalog.tags)
    tags = build_csr_from_coo(counts.row[is_known], columns[is_known], counts.data[is_known], shape)
    visible_attributes = train.user_attributes if catalog.user_encoders else ()
    attributes = build_attribute_matrix(visible_attributes, catalog.user_encoders, user_count)
    return Entities(train.cold_users, tags, attributes[len(train.users) :])


def _replace_cold_users(model: Model, cold_users: Entities) -> Model:
    """Return `model` with `cold_users`, which can be queried and have no parameters."""
    if not len(cold_users.ids) and not len(model.catalog.cold_users.ids):
        return model
    return model.copy_with_catalog(replace(model.catalog, cold_users=cold_users))
