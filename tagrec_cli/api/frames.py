"""Reading DataFrames and sparse matrices, with the same schema inference as `init`.

`provided_keys` are the arguments of `Data`, as config keys. They apply to all the tables.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from tagrec_cli.data.context import TIME_FEATURES
from tagrec_cli.io.file_spec import (
    CONTENT_ROLES,
    POSITION_FORMAT,
    ROLES,
    InteractionColumns,
    ItemColumns,
    Keys,
    TableColumns,
    TagColumns,
)
from tagrec_cli.io.inference.column_inference import (
    ColumnInference,
    InteractionInference,
    describe_unused_columns,
)
from tagrec_cli.io.inference.interactions import infer_interaction_columns
from tagrec_cli.io.inference.side_tables import infer_item_columns, infer_tag_columns
from tagrec_cli.io.input_schema import (
    InteractionSchema,
    ItemSchema,
    ResolvedFormats,
    TableSchema,
    UserSchema,
)
from tagrec_cli.io.raw import RawData
from tagrec_cli.io.tables.checks import KnownIds, get_known_ids, validate_join
from tagrec_cli.io.tables.dataframes import FrameTable
from tagrec_cli.io.tables.reader import ParsedTable, combine_tables, read_table
from tagrec_cli.io.tables.table import normalize_column_name
from tagrec_cli.serving.schema_matching import match_interaction_keys
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn
from tagrec_cli.support.schema import validate_section

type TableSource = pd.DataFrame | sparse.sparray | sparse.spmatrix

_INTERACTION_MATRIX_ROLES = ("user", "item", "value")
_TAG_MATRIX_ROLES = ("item", "tag", "count")
_ATTRIBUTE_FORMAT_KEYS = ("missing", "decimal", "whole_ids", "list_separator")


def read_frames(
    interactions: TableSource,
    tags: Sequence[TableSource],
    users: pd.DataFrame | None,
    items: pd.DataFrame | None,
    user_attributes: list[str] | None,
    item_attributes: list[str],
    provided_keys: Keys,
) -> RawData:
    """Infer the schema of all the tables and read them. `Data` describes the parameters."""
    # A source that is passed twice is opened once, so that a column in either role counts as used.
    open_tables: dict[int, FrameTable] = {}

    def open_once(source: TableSource, name: str, matrix_roles: Sequence[str]) -> FrameTable:
        if id(source) not in open_tables:
            open_tables[id(source)] = _open_table(source, name, provided_keys, matrix_roles)
        return open_tables[id(source)]

    if sparse.issparse(interactions):  # a row index is never a placeholder
        provided_keys = {"anonymous_users": []} | provided_keys
    table = open_once(interactions, "interactions", _INTERACTION_MATRIX_ROLES)
    parsed_interactions, interaction_inference = _read_interactions(table, provided_keys)
    known_ids = get_known_ids(parsed_interactions.rows, parsed_interactions.schema.columns)
    inferences: list[ColumnInference[Any]] = [interaction_inference]

    tag_tables = [
        open_once(source, "tags" if len(tags) == 1 else f"tags[{index}]", _TAG_MATRIX_ROLES)
        for index, source in enumerate(tags)
    ]
    parsed_tags = []
    for table in tag_tables:
        keys = _select_table_keys(provided_keys, table, tag_tables, TagColumns)
        tag_inference = infer_tag_columns(table, keys, known_ids)
        parsed_tags.append(tag_inference.read())
        inferences.append(tag_inference)

    parsed_names = None
    name_frame = _select_item_columns(items, item_attributes, provided_keys)
    if name_frame is not None:
        table = open_tables.get(id(name_frame)) or FrameTable(name_frame, "items")
        keys = _select_table_keys(provided_keys, table, [table], ItemColumns)
        name_inference = infer_item_columns(table, keys, known_ids)
        parsed_names = name_inference.read()
        inferences.append(name_inference)

    for inference in inferences:
        inference.warn_about_inferred_keys()
    for message in describe_unused_columns(inferences):
        warn(message)

    parsed_users = _read_attributes(UserSchema, users, user_attributes, provided_keys, known_ids)
    parsed_items = _read_attributes(ItemSchema, items, item_attributes, provided_keys, known_ids)
    parsed_items = _merge_item_tables(parsed_names, parsed_items)
    return combine_tables(parsed_interactions, parsed_tags, parsed_users, parsed_items)


def read_test_frame(source: TableSource, training: RawData, feature_names: list[str]) -> RawData:
    """Read test interactions by the schema of `training`. They may lack its value or time."""
    assert training.schema.interactions is not None
    schema = training.schema.interactions.relax_formats()
    stored_keys = schema.get_column_keys()
    table = _open_table(source, "test", stored_keys, _INTERACTION_MATRIX_ROLES)
    keys = match_interaction_keys(table, stored_keys)
    if "value" not in keys:
        keys |= {"unrated": None, "unrated_as": None}
    if "event" not in keys:
        keys.pop("weights", None)
    keys["context"] = feature_names
    keys["categorical"] = list(training.context.select_dtypes("category"))
    parsed, _ = _read_interactions(table, keys, schema.formats)
    return parsed.to_raw_data()


def _open_table(
    source: TableSource, name: str, keys: Keys, matrix_roles: Sequence[str]
) -> FrameTable:
    """Open a DataFrame, or the nonzeros of a sparse matrix as a table of three columns.

    `matrix_roles` are the roles of the row index, the column index and the value.
    """
    if isinstance(source, pd.DataFrame):
        return FrameTable(source, name).add_record_fields(map(keys.get, ROLES))
    if not sparse.issparse(source) or source.ndim != 2:
        raise InputError(f"Expected a DataFrame or a sparse matrix, not {type(source).__name__}.")
    matrix = sparse.coo_array(source, copy=True)
    matrix.eliminate_zeros()
    arrays = (matrix.row, matrix.col, matrix.data.astype(float))
    names = [keys[role] if isinstance(keys.get(role), str) else role for role in matrix_roles]
    return FrameTable(pd.DataFrame(dict(zip(names, arrays, strict=True))), name)


def _select_categorical(table: FrameTable, names: Sequence[str], provided_keys: Keys) -> list[str]:
    """Return the `names` that the user listed as categorical, or that have a category dtype."""
    dtypes = table.frame.dtypes
    return [
        name
        for name in names
        if table.get_column_index(name) in np.flatnonzero(dtypes == "category")
        or name in provided_keys["categorical"]
    ]


def _read_interactions(
    table: FrameTable, provided_keys: Keys, formats: ResolvedFormats | None = None
) -> tuple[ParsedTable[InteractionSchema], InteractionInference]:
    """Infer the remaining columns and read `table`. Time features need no column of their own.

    `formats` are those of the training data, and None for the training data itself.
    """
    feature_names = provided_keys["context"]
    context = [name for name in feature_names if name in table.names or name not in TIME_FEATURES]
    has_time_features = len(context) < len(feature_names)
    context_keys: Keys = {
        "context": context,
        "categorical": _select_categorical(table, context, provided_keys),
    }
    roles = ["user", "item", "session", "time"]
    if not provided_keys.get("event"):
        roles.append("value")
    keys = table.match_roles_by_name(roles, [*context, *map(provided_keys.get, roles)])
    keys |= {
        key: value for key, value in provided_keys.items() if key in InteractionColumns.model_fields
    }
    inference = infer_interaction_columns(table, keys | context_keys, is_training=formats is None)
    # A column that only has its role's name was not chosen explicitly.
    inference.explicit_roles = set(provided_keys)
    if has_time_features:
        inference.explicit_roles.add("time")
    parsed = inference.read(formats, **context_keys)
    has_dates = "time" in parsed.rows and not parsed.to_raw_data().has_position_times
    if has_time_features and not has_dates:
        raise InputError(
            f"Context such as {', '.join(TIME_FEATURES)} needs a 'time' column of dates."
        )
    return parsed, inference


def _select_table_keys(
    provided_keys: Keys,
    table: FrameTable,
    same_type_tables: Sequence[FrameTable],
    spec_type: type[TableColumns],
) -> Keys:
    """Return the `provided_keys` that apply to `table`, whose section has the type `spec_type`.

    A column that `table` lacks is dropped if it belongs to the interactions or to one of
    `same_type_tables`.
    """

    def is_in_other_table(role: str, column: str | None) -> bool:
        if column is None or normalize_column_name(str(column)) in map(
            normalize_column_name, table.names
        ):
            return False
        return role in ("user", "item", "time") or any(
            column in other.names for other in same_type_tables
        )

    roles = [role for role in ROLES if role in spec_type.model_fields]
    keys = table.match_roles_by_name(role for role in roles if role not in CONTENT_ROLES)
    for key, value in provided_keys.items():
        if key not in spec_type.model_fields or key in ("categorical", "list_separator"):
            continue  # attributes are read separately
        if key == "date_format" and value == POSITION_FORMAT:
            continue  # only interactions have positions
        if key == "date_format" and spec_type is ItemColumns and "%" in value:
            continue  # the pattern of the interactions need not match the launch dates
        if key == "tag" and isinstance(value, list):
            columns = [column for column in value if not is_in_other_table(key, column)]
            if columns:
                keys[key] = columns
        elif key not in ROLES or not is_in_other_table(key, value):
            keys[key] = value
    return keys


def _select_item_columns(
    items: pd.DataFrame | None, attributes: Sequence[str], provided_keys: Keys
) -> pd.DataFrame | None:
    """Return `items` without its `attributes`, or None if it has neither names nor content then.

    Next to attributes, names must be in the provided column, `name` or `title`.
    """
    content = {role: provided_keys[role] for role in CONTENT_ROLES if provided_keys.get(role)}
    if items is None and content:
        raise InputError(f"{next(iter(content))} needs the table items.")
    if items is None or not attributes:
        return items
    name_column = provided_keys.get("name")
    has_names = any(
        column == name_column or str(column).lower() in ("name", "title")
        for column in items.columns
    )
    if not (has_names or content):
        return None
    kept = [name_column, *content.values()]
    dropped = [column for column in attributes if column not in kept]
    return items.drop(columns=dropped, errors="ignore")


def _read_attributes[S: TableSchema](
    schema_type: type[S],
    frame: pd.DataFrame | None,
    attributes: list[str] | None,
    provided_keys: Keys,
    known_ids: KnownIds,
) -> ParsedTable[S] | None:
    """Read the `attributes` of users or items; None means all columns except the ids.

    The id column is named as in the interactions, or else `user` or `item`.
    """
    table_name = schema_type.table_name
    entity_type = table_name.removesuffix("s")
    if frame is None and attributes:
        raise InputError(f"{entity_type}_attributes needs the table {table_name}.")
    if frame is None or attributes == []:
        return None
    table = FrameTable(frame, table_name)
    expected_id_column = known_ids[entity_type].name
    id_column = expected_id_column if expected_id_column in table.names else entity_type
    if id_column not in table.names:
        raise InputError(
            f"{table_name}: no column '{expected_id_column}'. "
            "Name its id column as in the interactions."
        )
    if attributes is None:
        attributes = [name for name in table.names if name != id_column]
    keys = {key: provided_keys[key] for key in _ATTRIBUTE_FORMAT_KEYS if key in provided_keys}
    keys[entity_type] = id_column
    keys["attributes"] = attributes
    keys["categorical"] = _select_categorical(table, attributes, provided_keys)
    spec = validate_section(schema_type.columns_type, keys, table_name)
    parsed = read_table(table, schema_type.from_spec(spec, exclude_unset=True))
    validate_join(table_name, parsed.rows, known_ids)
    return parsed


def _merge_item_tables(
    names: ParsedTable[ItemSchema] | None, attributes: ParsedTable[ItemSchema] | None
) -> ParsedTable[ItemSchema] | None:
    """Merge the names and the attributes of items, which are read separately."""
    if names is None or attributes is None:
        return names or attributes
    columns = ItemColumns.model_validate(
        names.schema.get_column_keys() | attributes.schema.get_column_keys()
    )
    formats = names.schema.formats.model_dump(exclude_defaults=True)
    schema = attributes.schema.model_copy(update={"columns": columns})
    schema = schema.with_formats(attributes.schema.formats.model_copy(update=formats))
    return replace(attributes, schema=schema, rows=names.rows)
