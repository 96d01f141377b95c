"""The input of the update that follows a window, in the form that `tagrec update` reads."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tagrec_cli.data.attributes import Attribute
from tagrec_cli.data.dataset import NOT_GIVEN, Dataset, TagAssignments
from tagrec_cli.experiment.backtest.timeline import Timeline
from tagrec_cli.io.raw import concatenate_tables
from tagrec_cli.serving.update_tables import UpdateTables
from tagrec_cli.support.arrays import Ints, Mask, Strings, compute_index_mask


def select_update_data(timeline: Timeline, index: int, users: Ints, items: Ints) -> Dataset:
    """Return what becomes known during window `index` to a model that has `users` and `items`.

    That is the window's interactions and tags, and all that describes the users and items that
    join the model. The result has no other ids than these need, and declares the joining items.
    """
    data = timeline.data
    window = timeline.windows[index]
    rows = timeline.select_rows(window)
    had_user = compute_index_mask(users, len(data.users))
    had_item = compute_index_mask(items, len(data.items))
    is_new_user = compute_index_mask(rows.user, len(data.users)) & ~had_user
    joining_items = np.append(rows.item, timeline.windows[index + 1].launched_items)
    is_new_item = compute_index_mask(joining_items, len(data.items)) & ~had_item

    is_known = timeline.tag_times < window.stop
    is_recent = is_known & (timeline.tag_times >= window.start)

    def select_tagged(entities: Ints, had_entity: Mask, is_new_entity: Mask) -> Ints:
        """Return `entities`, with NOT_GIVEN where this update does not count the assignment."""
        # As in a fit, a tag adds no id: `data` has only the ids with an interaction at some time,
        # so adding them would reveal the future.
        is_counted = is_recent & had_entity.take(entities, mode="clip")
        is_counted |= is_known & is_new_entity.take(entities, mode="clip")
        return np.where(is_counted & (entities >= 0), entities, NOT_GIVEN)

    assignments = replace(
        data.tag_assignments,
        user=select_tagged(data.tag_assignments.user, had_user, is_new_user),
        item=select_tagged(data.tag_assignments.item, had_item, is_new_item),
        time=timeline.tag_times,
    )
    assignments = assignments.take((assignments.user >= 0) | (assignments.item >= 0))
    update_data = replace(
        data,
        rows=rows,
        tag_assignments=assignments,
        declared_items=is_new_item,
        user_attributes=_filter_attributes(data.user_attributes, is_new_user),
        item_attributes=_filter_attributes(data.item_attributes, is_new_item),
    )
    used_users = np.unique(np.append(rows.user, assignments.user))
    used_items = np.unique(np.append(joining_items, assignments.item))
    return update_data.select_entities(used_users[used_users >= 0], used_items[used_items >= 0])


def build_update_tables(data: Dataset, has_tags: bool) -> UpdateTables:
    """Decode the result of `select_update_data`. `has_tags` is whether the model has any."""
    rows = data.rows
    interactions = pd.DataFrame(
        {"user": _decode_ids(rows.user, data.users), "item": _decode_ids(rows.item, data.items)}
    )
    if data.config.has_values:
        interactions["value"] = rows.value
    if rows.time is not None:
        interactions["time"] = rows.time
    if rows.session is not None and data.session_ids is not None:
        interactions["session"] = _decode_ids(rows.session, data.session_ids)

    attributes = {}
    if any(len(attribute.entity) for attribute in data.user_attributes):
        attributes["user"] = _decode_attributes(data.user_attributes, "user", data.users)
    if any(len(attribute.entity) for attribute in data.item_attributes):
        attributes["item"] = _decode_attributes(data.item_attributes, "item", data.items)
    tags = None
    if has_tags and len(data.tag_assignments.tag):
        tags = _decode_tags(data.tag_assignments, data)
    return UpdateTables(interactions, rows.context, tags, attributes, _decode_new_items(data))


def _filter_attributes(attributes: tuple[Attribute, ...], is_kept: Mask) -> tuple[Attribute, ...]:
    index_map = np.where(is_kept, np.arange(len(is_kept)), -1)
    return tuple(attribute.reindex(index_map) for attribute in attributes)


def _decode_ids(indices: Ints, ids: Strings) -> pd.Categorical:
    """Return the `ids` at `indices` as a text column, in which a negative index is missing."""
    used_indices = np.unique(indices[indices >= 0])
    codes = np.where(indices >= 0, used_indices.searchsorted(indices), -1)
    return pd.Categorical.from_codes(codes, pd.Index(ids[used_indices], dtype=object))


def _decode_tags(assignments: TagAssignments, data: Dataset) -> pd.DataFrame:
    table = pd.DataFrame({"tag": _decode_ids(assignments.tag, data.tags)})
    table["count"] = assignments.count.astype(float)
    if (assignments.user >= 0).any():
        table["user"] = _decode_ids(assignments.user, data.users)
    if (assignments.item >= 0).any():
        table["item"] = _decode_ids(assignments.item, data.items)
    if assignments.time is not None:
        table["time"] = assignments.time
    return table


def _decode_attributes(
    attributes: tuple[Attribute, ...], entity_type: str, ids: Strings
) -> pd.DataFrame:
    """Return a table with a row for each value of `attributes`, and a column for each of them."""
    tables = []
    for attribute in attributes:
        if not len(attribute.entity):
            continue
        values = attribute.value
        if attribute.categories is not None:
            values = attribute.categories[values.astype(int)]
        tables.append(pd.DataFrame({entity_type: ids[attribute.entity], attribute.name: values}))
    return concatenate_tables(*tables)


def _decode_new_items(data: Dataset) -> pd.DataFrame | None:
    """Return the table of the declared items of `data`, or None if it declares none."""
    assert data.declared_items is not None
    items = np.flatnonzero(data.declared_items)
    if not len(items):
        return None
    table = pd.DataFrame({"item": _decode_ids(items, data.items)})
    if data.item_names is not None:
        table["name"] = data.item_names[items]
    if data.item_available_from is not None:
        table["available_from"] = data.item_available_from[items]
    return table
