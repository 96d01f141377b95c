"""Inference of the columns of tags, users and items, which are joined to the interactions."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tagrec_cli.io.file_spec import CONTENT_ROLES
from tagrec_cli.io.inference.column_inference import ColumnInference
from tagrec_cli.io.inference.column_sample import ColumnSample
from tagrec_cli.io.inference.item_content import assign_item_content
from tagrec_cli.io.input_schema import ItemSchema, TagSchema, UserSchema
from tagrec_cli.io.tables.checks import KnownIds
from tagrec_cli.io.tables.column_names import is_item_group_column, is_known_column_name
from tagrec_cli.io.tables.list_columns import BRACKETS, infer_list_separator
from tagrec_cli.io.tables.table import InputTable, normalize_column_name


def infer_tag_columns(
    table: InputTable, provided_keys: Mapping[str, Any], known_ids: KnownIds
) -> ColumnInference[TagSchema]:
    """Infer the columns of ids, tags, timestamps and counts, and the tag separator."""
    inference = ColumnInference(TagSchema, table, provided_keys, known_ids)
    _assign_ids(inference, allow_users=True)
    inference.assign("tag", inference.find_by_role("tag"))
    times = inference.find_by_role("time") if table.has_header else inference.get_unassigned()[1:]
    if not inference.get_assigned("user"):
        inference.assign_two_columns("item", "tag")
        inference.require("item")
        times = [
            column for column in times if is_known_column_name(column.name)
        ]  # not a release_date
    inference.assign("time", filter(ColumnSample.is_time, times))

    one_hot_keys = [column.key for column in inference.get_unassigned() if column.is_boolean()]
    if len(one_hot_keys) > 1:
        inference.keys.setdefault("tag", one_hot_keys)
    if not table.has_header:
        unassigned = inference.get_unassigned()
        texts = [column for column in unassigned if len(column.values) and not column.is_numeric]
        texts.sort(key=lambda column: column.text.nunique())  # genres repeat, and titles do not
        inference.assign("tag", texts or unassigned)
    _assign_tag_count(inference)
    inference.assign("tag", inference.get_sole_unassigned())
    inference.require("tag")

    if not isinstance(inference.keys["tag"], list):
        (tags,) = inference.get_assigned("tag")
        separator = infer_list_separator(tags.name, pa.array(tags.values.unique(), pa.string()))
        is_plain_separator = separator not in ("", BRACKETS) and not tags.has_free_text()
        inference.keys.setdefault("tag_separator", separator if is_plain_separator else None)
    return inference


def _assign_tag_count(inference: ColumnInference[TagSchema]) -> None:
    """Assign the role `count`. In a table with one row per item, numbers are usually attributes."""
    if inference.table.has_header:
        candidates = inference.find_by_role("count")
    else:
        candidates = inference.get_sole_unassigned()
    if all(column.text.is_unique for column in inference.get_assigned("user", "item")):
        if len(inference.columns) > 3:
            return
        candidates = [column for column in candidates if column.name.lower() != "weight"]
    inference.assign("count", (column for column in candidates if column.is_numeric))


def infer_item_columns(
    table: InputTable,
    provided_keys: Mapping[str, Any],
    known_ids: KnownIds,
    with_content: bool = False,
) -> ColumnInference[ItemSchema]:
    """Infer the columns of item ids and names, and `with_content` those of `CONTENT_ROLES`.

    Attributes are inferred only `with_content`, and only category paths, or the categories of a
    file without names.
    """
    inference = ColumnInference(ItemSchema, table, provided_keys, known_ids)
    _assign_ids(inference, allow_users=False)
    names = inference.find_by_role("name", shared_role="text")
    if with_content and table.has_header:
        assign_item_content(inference, names)
        if not names and "name" not in provided_keys:
            _assign_categories(inference)
    if inference.get_assigned("attributes", *CONTENT_ROLES):  # names are then optional
        inference.assign("name", (column for column in names if not column.is_description()))
        inference.require("item")
        inference.assign_categorical("attributes")
        return inference
    if table.has_header:
        inference.assign("name", inference.find_by_role("name") + inference.get_sole_unassigned())
    else:
        inference.assign("name", inference.get_unassigned())
    inference.require("item")
    if inference.get_unassigned() and "name" not in provided_keys:  # ids alone declare the catalog
        inference.require("name")
    return inference


def _assign_categories(inference: ColumnInference[ItemSchema]) -> None:
    """Make attributes of the text columns if they all recur, so that none can hold the names."""
    columns = [column for column in inference.get_unassigned() if not column.is_numeric]
    if len(columns) > 1 and all(
        2 * column.values.nunique() <= len(column.values) for column in columns
    ):
        inference.keys.setdefault("attributes", [column.key for column in columns])


def infer_user_columns(
    table: InputTable, provided_keys: Mapping[str, Any], known_ids: KnownIds
) -> ColumnInference[UserSchema]:
    """Infer the columns of user ids and attributes."""
    inference = ColumnInference(UserSchema, table, provided_keys, known_ids)
    if table.has_header:
        candidates = inference.find_by_name(known_ids["user"].name)
        candidates += inference.find_by_role("user") + inference.find_by_name("id")
    else:
        candidates = inference.get_unassigned()
    inference.assign("user", candidates)
    inference.require("user")
    attributes = [column.key for column in inference.get_unassigned() if column.is_attribute()]
    inference.keys.setdefault("attributes", attributes)
    inference.require("attributes")
    inference.assign_categorical("attributes")
    return inference


def _assign_ids(inference: ColumnInference[Any], allow_users: bool) -> None:
    if inference.table.has_header:
        _assign_ids_by_name(inference, allow_users)
    elif not inference.get_assigned("user", "item"):
        _assign_ids_by_index(inference, allow_users)


def _assign_ids_by_name(inference: ColumnInference[Any], allow_users: bool) -> None:
    """Assign the id columns, preferring those that are named as in the interactions."""

    def find_id_columns(role: str) -> list[ColumnSample]:
        name_columns = inference.find_by_role("name")
        return [column for column in inference.find_by_role(role) if column not in name_columns]

    known_ids = inference.known_ids
    user_column_name = known_ids["user"].name if known_ids else ""
    item_column_name = known_ids["item"].name if known_ids else ""
    inference.assign("item", inference.find_by_name(item_column_name))
    if allow_users:
        # Unmatched ids are reported by the join, but a `member` column of yes and no has no ids.
        users = [
            column
            for column in find_id_columns("user")
            if inference.can_join(column, "user")
            or normalize_column_name(column.name).endswith("id")
        ]
        inference.assign("user", inference.find_by_name(user_column_name) + users)
    items = find_id_columns("item")
    if not inference.get_assigned("user"):  # a catalog has its own key, or uses names as ids
        keys = [
            column
            for column in items
            if not is_item_group_column(column.name, str(item_column_name))
        ]
        items = keys + inference.find_by_name("id") + items + inference.find_by_role("name")
    joinable_items = [column for column in items if inference.can_join(column, "item")]
    inference.assign("item", joinable_items + items)


def _assign_ids_by_index(inference: ColumnInference[Any], allow_users: bool) -> None:
    """Assign the first two columns to users and items, or the first column to one of them."""
    first, second, *others = inference.columns
    if allow_users and others:
        if inference.known_ids:
            has_both_ids = inference.can_join(second, "item")
        else:
            has_both_ids = not others[0].is_numeric
        if has_both_ids:
            inference.keys = {"user": first.key, "item": second.key} | inference.keys
            return
    is_user = (
        allow_users and inference.can_join(first, "user") and not inference.can_join(first, "item")
    )
    inference.assign("user" if is_user else "item", [first])
