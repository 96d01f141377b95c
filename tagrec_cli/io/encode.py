"""Encoding `RawData` as a `Dataset`. Ids get indices in sorted order, independent of row order."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tagrec_cli.data.attributes import Attribute
from tagrec_cli.data.context import build_features, encode_context
from tagrec_cli.data.dataset import (
    NOT_GIVEN,
    NOT_IN_DATA,
    ContextFeature,
    Dataset,
    DatasetConfig,
    SplitMethod,
    TagAssignments,
    Target,
    Task,
)
from tagrec_cli.data.deduplication import compute_input_hashes, concatenate_hashes
from tagrec_cli.data.ids import collect_sorted_ids, encode_column, find_indices, normalize_tag
from tagrec_cli.data.interactions import MAX_VALUE, Interactions
from tagrec_cli.data.launch_times import align_launch_times
from tagrec_cli.io.data_spec import FilterSpec
from tagrec_cli.io.input_schema import TableSchema
from tagrec_cli.io.raw import RawData, compute_list_hashes
from tagrec_cli.io.tag_target import TAGGED_ITEM, convert_tags_to_interactions
from tagrec_cli.support.arrays import Floats, Ints, Strings
from tagrec_cli.support.errors import InputError


def encode_dataset(
    raw: RawData,
    task: Task,
    context: Sequence[str] | None = None,
    filter: FilterSpec | None = None,
    allow_seen: bool = False,
    target: Target = "item",
) -> Dataset:
    """Encode `raw` for `task`, without applying the k-core filter.

    `context` names the context features, by default all columns of `raw.context`.
    """
    if target == "tag":
        if task == "rating" or raw.test is not None:
            raise InputError(
                "target 'tag' needs ranking models or metrics, and a split other than 'given'."
            )
        raw = convert_tags_to_interactions(raw)
        allow_seen = True  # users reuse their tags
    rules = _create_dataset_config(raw, task, filter or FilterSpec(), allow_seen, target)
    sources = [source for source in (raw, raw.validation, raw.test) if source is not None]
    users = collect_sorted_ids(source.interactions["user"] for source in sources)
    items = collect_sorted_ids(source.interactions["item"] for source in sources)
    sessions = None
    if "session" in raw.interactions:
        sessions = collect_sorted_ids(source.interactions["session"] for source in sources)
    declared_ids: set[str] = set()
    if not raw.has_published_catalog and target != "tag":
        declared_ids = _collect_declared_items(raw)
    if declared_ids:
        items = np.array(sorted(declared_ids.union(items)), object)
    if target == "tag":
        features: tuple[ContextFeature, ...] = (_create_tagged_item_feature(raw),)
    else:
        feature_names = list(raw.context) if context is None else context
        features = build_features([source.context for source in sources], feature_names)

    input_hashes = [compute_input_hashes(table) for table in raw.tags]

    def encode_source(source: RawData) -> Interactions:
        """Encode and sort the interactions of `source`, and add to `input_hashes`."""
        rows = _encode_interactions(source, users, items, features, task)
        if sessions is not None:
            rows = replace(rows, session=encode_column(source.interactions["session"], sessions))
        is_untimed_ranking = task == "ranking" and rows.time is None
        if is_untimed_ranking:
            input_hashes.append(compute_input_hashes(source.interactions, rows.context))
        elif source.has_derived_positions:
            input_hashes.append(compute_list_hashes(source.interactions, rows.context))
        rows = rows.sort_rows()
        if is_untimed_ranking and not features and not allow_seen and sessions is None:
            # The interactions of one pair are indistinguishable, so they can be merged.
            return rules.policy.merge_pairs(rows)
        return rows

    rows = encode_source(raw)
    given_validation = None if raw.validation is None else encode_source(raw.validation)
    given_test = None if raw.test is None else encode_source(raw.test)
    tags, tag_assignments = _encode_tags(raw.tags, users, items)
    return Dataset(
        task=task,
        users=users,
        items=items,
        tags=tags,
        item_names=None if target == "tag" else _align_item_names(raw.items, items),
        features=features,
        rows=rows,
        tag_assignments=tag_assignments,
        config=rules,
        split_method=_select_default_method(raw),
        given_validation=given_validation,
        given_test=given_test,
        has_position_times=raw.has_position_times,
        session_ids=sessions,
        has_session_users=_has_session_users(raw),
        user_attributes=_encode_attributes(raw.user_attributes, raw.schema.users, "user", users),
        item_attributes=_encode_attributes(raw.item_attributes, raw.schema.items, "item", items),
        declared_items=np.array([item in declared_ids for item in items]) if declared_ids else None,
        item_available_from=None if target == "tag" else align_launch_times(raw.items, items),
        has_published_catalog=raw.has_published_catalog,
        input_hashes=concatenate_hashes(input_hashes),
    )


def _has_session_users(raw: RawData) -> bool:
    schema = raw.schema.interactions
    return schema is not None and schema.columns.user is None


def _select_default_method(raw: RawData) -> SplitMethod:
    """Return the split method that resembles predicting the future from all of `raw`."""
    if "time" not in raw.interactions:
        return "random"
    return "leave_one_out" if raw.has_position_times else "temporal"


def _collect_declared_items(raw: RawData) -> set[str]:
    """Return the item ids of the tables that describe items without naming users.

    A tag row with a user is feedback, so its item may be there only because of a test interaction.
    """
    tables = [raw.items, raw.item_attributes, *raw.tags]
    item_tables = [table for table in tables if table is not None and "user" not in table]
    return {item for table in item_tables for item in table["item"].cat.categories.tolist()}


def _create_tagged_item_feature(raw: RawData) -> ContextFeature:
    """Create the context feature of the target "tag". Its categories are ids, so case matters."""
    ids = collect_sorted_ids([raw.context[TAGGED_ITEM]])
    titles = _align_item_names(raw.items, ids)
    return ContextFeature(TAGGED_ITEM, tuple(ids), titles=None if titles is None else tuple(titles))


def _create_dataset_config(
    raw: RawData, task: Task, filter: FilterSpec, allow_seen: bool, target: Target
) -> DatasetConfig:
    """Combine `filter` with the kind of values that `raw` has."""
    if task == "rating" and filter.min_value is not None:
        raise InputError("data.filter.min_value applies to ranking models only.")
    has_values = "value" in raw.interactions
    values = (filter.values or raw.value_kind) if has_values else "amounts"
    keys = filter.model_dump(exclude={"values"})
    return DatasetConfig(
        **keys, values=values, allow_seen=allow_seen, target=target, has_values=has_values
    )


def _encode_interactions(
    raw: RawData, users: Strings, items: Strings, features: tuple[ContextFeature, ...], task: Task
) -> Interactions:
    """Encode the interactions and context of `raw`, in their original order."""
    table = raw.interactions
    if not len(table):
        raise InputError("The interactions have no rows.")
    if task == "rating" and "value" not in table:
        raise InputError("Rating models need ratings: name their column as 'value'.")
    values = table["value"].to_numpy() if "value" in table else np.ones(len(table), np.float32)
    if max(values.max(), -values.min()) > MAX_VALUE:
        raise InputError(
            f"The 'value' column has the magnitude {np.abs(values).max():g}; "
            f"the limit is {MAX_VALUE:g}."
        )
    value_dtype = np.float64 if task == "rating" else np.float32  # targets keep their precision
    return Interactions(
        user=encode_column(table["user"], users),
        item=encode_column(table["item"], items),
        value=values.astype(value_dtype, copy=False),
        time=table["time"].to_numpy() if "time" in table else None,
        context=encode_context(raw.context, features, table),
    )


def _encode_tags(
    tables: Sequence[pd.DataFrame], users: Strings, items: Strings
) -> tuple[Strings, TagAssignments]:
    """Return the sorted tag vocabulary, and the assignments that have a known user or item."""
    if not tables:
        no_indices = np.empty(0, np.int32)
        no_counts = np.empty(0, np.float32)
        assignments = TagAssignments(
            no_indices, no_indices, no_indices, no_counts, None, has_users=True
        )
        return np.empty(0, object), assignments
    vocabularies = [[normalize_tag(tag) for tag in table["tag"].cat.categories] for table in tables]
    tags = np.array(sorted(set().union(*vocabularies)), object)
    user_indices = np.concatenate([_encode_tag_entities(table, "user", users) for table in tables])
    item_indices = np.concatenate([_encode_tag_entities(table, "item", items) for table in tables])
    tag_indices = np.concatenate(
        [
            find_indices(vocabulary, tags)[table["tag"].cat.codes]
            for table, vocabulary in zip(tables, vocabularies, strict=True)
        ]
    )
    raw_counts = _concatenate_column(tables, "count", default=1)
    timestamps = _concatenate_column(tables, "time", default=np.nan)
    if raw_counts is None:
        counts = np.ones(len(tag_indices), np.float32)
    else:
        counts = raw_counts.clip(max=MAX_VALUE).astype(np.float32)
    has_users = any("user" in table for table in tables)
    assignments = TagAssignments(
        user_indices, item_indices, tag_indices, counts, timestamps, has_users=has_users
    )

    item_tag_keys = (item_indices - np.int64(NOT_IN_DATA)) * len(tags) + tag_indices
    tie_breakers = [key for key in (raw_counts, timestamps) if key is not None]
    order = np.lexsort([*tie_breakers, item_tag_keys, user_indices])
    has_known_entity = (user_indices[order] >= 0) | (item_indices[order] >= 0)
    return tags, assignments.take(order[has_known_entity])


def _concatenate_column(tables: Sequence[pd.DataFrame], name: str, default: float) -> Floats | None:
    """Concatenate the column `name`, with `default` for tables that lack it. None if all do."""
    if not any(name in table for table in tables):
        return None
    return np.concatenate(
        [table[name] if name in table else np.full(len(table), default) for table in tables]
    )


def _encode_tag_entities(table: pd.DataFrame, entity_type: str, ids: Strings) -> Ints:
    """Return the user or item index of each tag assignment, or `NOT_GIVEN` or `NOT_IN_DATA`."""
    if entity_type not in table:
        return np.full(len(table), NOT_GIVEN, np.int32)
    indices = encode_column(table[entity_type], ids)
    indices[indices < 0] = NOT_IN_DATA
    return indices


def _encode_attributes(
    table: pd.DataFrame | None, schema: TableSchema | None, entity_type: str, ids: Strings
) -> tuple[Attribute, ...]:
    """Convert each column of `table`, other than the ids, to an `Attribute`."""
    if table is None:
        return ()
    entity_indices = encode_column(table[entity_type], ids)
    separators = schema.formats.list_separators if schema else {}
    return tuple(
        Attribute.from_column(table[name], entity_indices, separators.get(name, ""))
        for name in table.columns.drop(entity_type)
    )


def _align_item_names(table: pd.DataFrame | None, items: Strings) -> Strings | None:
    """Return the name of each of `items`, or "" if it has none. None if `table` has no names."""
    if table is None or "name" not in table:
        return None
    names = np.full(len(items) + 1, "", object)  # unknown items have the index -1
    table = table.astype({"name": object}).fillna({"name": ""}).sort_values("name")
    names[encode_column(table["item"], items)] = table["name"].to_numpy()
    return names[:-1]
