"""Reading the tables of an incremental update, from files or from DataFrames."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.context import encode_context
from tagrec_cli.io.file_spec import ROLES, InteractionColumns, Keys, TagColumns, validate_roles
from tagrec_cli.io.input_schema import FORMAT_KEYS, InputSchema, TableSchema
from tagrec_cli.io.raw import RawData
from tagrec_cli.io.tables import open_input_file, open_item_file
from tagrec_cli.io.tables.dataframes import FrameTable
from tagrec_cli.io.tables.reader import ParsedTable
from tagrec_cli.io.tables.table import InputTable
from tagrec_cli.serving.schema_matching import (
    drop_absent_roles,
    has_attributes,
    intersect_keys,
    match_tags,
    read_later_entities,
    read_later_interactions,
)
from tagrec_cli.support.arrays import Floats
from tagrec_cli.support.errors import AmbiguousInputError, InputError, prefix_error_keys

type OpenTables = Mapping[str, tuple[InputTable, Keys]]
"""Any of "interactions", "tags", "users" and "items", each with the user's keys for it."""

_SHARED_DIALECT_KEYS = ("encoding", "separator", "quotes")


@dataclass(frozen=True)
class UpdateTables:
    """The parsed tables of an update, with the columns that `RawData` describes."""

    interactions: pd.DataFrame
    context: Floats  # shape (interaction_count, feature_count)
    tags: pd.DataFrame | None = None
    attributes: Mapping[str, pd.DataFrame] = field(default_factory=dict)  # by entity type
    items: pd.DataFrame | None = None
    has_derived_positions: bool = False


def read_update_files(
    paths: Mapping[str, Path], schema: InputSchema, catalog: Catalog, keys: Keys
) -> UpdateTables:
    """Read the files of an update. `paths` are by table name, such as "interactions" or "tags".

    The `keys` of tables other than the interactions have a prefix, as in `tags.tag`.
    """
    keys_by_table: dict[str, Keys] = {name: {"path": path} for name, path in paths.items()}
    for prefixed_key, value in keys.items():
        prefix, _, key = prefixed_key.rpartition(".")
        table_name = prefix or "interactions"
        if table_name not in keys_by_table:
            raise InputError(f"--set {prefixed_key}: there is no file of {table_name}.")
        keys_by_table[table_name][key] = value
    tables = {}
    for table_name, provided_keys in keys_by_table.items():
        dialect_keys, column_keys = _get_stored_file_keys(schema, table_name)
        file_keys = dialect_keys | provided_keys
        open_file = open_item_file if table_name == "items" else open_input_file
        with prefix_error_keys(table_name):
            tables[table_name] = (open_file(column_keys | file_keys), file_keys)
    return _read_tables(tables, schema, catalog)


def _get_stored_file_keys(schema: InputSchema, table_name: str) -> tuple[Keys, Keys]:
    """Return the stored dialect keys and column keys with which to open a file."""
    if table_name == "tags":  # which tag schema applies is known only once the file is open
        shared = intersect_keys(tags.get_dialect_keys() for tags in schema.tags)
        return {key: shared[key] for key in _SHARED_DIALECT_KEYS if key in shared}, {}
    table_schema: TableSchema | None = getattr(schema, table_name)
    if table_schema is None:
        return {}, {}
    return table_schema.get_dialect_keys(), table_schema.get_column_keys()


def read_update_frames(
    frames: Mapping[str, pd.DataFrame],
    schema: InputSchema,
    catalog: Catalog,
    columns: Mapping[str, str | None],
) -> UpdateTables:
    """Read the DataFrames of an update, by table name. `columns` applies to all of them."""
    validate_roles(columns)
    tables = {}
    for table_name, frame in frames.items():
        table = FrameTable(frame, table_name)
        if table_name == "interactions":
            keys = {
                role: columns[role] for role in columns if role in InteractionColumns.model_fields
            }
        else:
            keys = drop_absent_roles(table, columns)
        if table_name == "tags":
            keys = {role: keys[role] for role in keys if role in TagColumns.model_fields}
        tables[table_name] = (table, keys)
    try:
        return _read_tables(tables, schema, catalog)
    except AmbiguousInputError as error:
        key = error.key.rpartition(".")[2]
        advice = ""
        if key in ROLES:
            advice = f" Give it with columns={{'{key}': ...}}."
        elif key in FORMAT_KEYS:
            advice = " In a DataFrame, convert the column to datetimes, numbers or lists instead."
        raise InputError(f"{error}{advice}") from None


def _read_tables(tables: OpenTables, schema: InputSchema, catalog: Catalog) -> UpdateTables:
    """Read each of `tables` consistently with `schema` and the features of `catalog`."""
    if not tables:
        raise InputError("An update needs new interactions, tags, users or items.")
    if "interactions" in tables:
        table, keys = tables["interactions"]
        raw = read_later_interactions(table, schema, catalog.features, keys).to_raw_data()
    else:
        raw = _create_empty_interactions()
    tags = None
    if "tags" in tables:
        table, keys = tables["tags"]
        with prefix_error_keys("tags"):
            inference, formats = match_tags(table, schema, keys)
            inference.warn_about_inferred_keys()
            tags = inference.read(formats).rows
    entities = {}
    if "users" in tables:
        entities["user"] = _read_users(*tables["users"], schema, catalog)
    if "items" in tables:
        entities["item"] = _read_items(*tables["items"], schema, catalog)
    attributes = {
        entity_type: parsed.attributes
        for entity_type, parsed in entities.items()
        if parsed.attributes is not None
    }
    items = entities["item"].rows if "item" in entities else None
    rows = raw.interactions
    dated_rows = rows.drop(columns="time") if raw.has_position_times else rows
    context = encode_context(raw.context, catalog.features, dated_rows)
    return UpdateTables(rows, context, tags, attributes, items, raw.has_derived_positions)


def _read_users(
    table: InputTable, keys: Keys, schema: InputSchema, catalog: Catalog
) -> ParsedTable[TableSchema]:
    """Read a table of users, which must have some of the model's attributes."""
    if not catalog.user_encoders:
        raise InputError(f"{table.source}: the model's users had no attributes.")
    if not has_attributes(table, catalog.user_encoders):
        raise _create_attribute_error(table, catalog, "user")
    with prefix_error_keys("users"):
        return read_later_entities(table, "user", schema, catalog.user_encoders, keys)


def _read_items(
    table: InputTable, keys: Keys, schema: InputSchema, catalog: Catalog
) -> ParsedTable[TableSchema]:
    """Read a table of items. If it has columns besides the ids, the model must use one of them."""
    encoders = catalog.item_encoders
    with_names = catalog.item_names is not None
    with prefix_error_keys("items"):
        items = read_later_entities(table, "item", schema, encoders, keys, with_names)
    has_only_ids = items.attributes is None and len(items.rows.columns) == 1
    if encoders and has_only_ids and len(table.names) > 1:
        raise _create_attribute_error(table, catalog, "item")
    return items


def _create_attribute_error(table: InputTable, catalog: Catalog, entity_type: str) -> InputError:
    names = ", ".join(repr(encoder.name) for encoder in catalog.get_encoders(entity_type))
    return InputError(f"{table.source}: has none of the model's attributes, {names}.")


def _create_empty_interactions() -> RawData:
    ids = pd.Categorical([])
    numbers = pd.Series(dtype=float)
    return RawData(pd.DataFrame({"user": ids, "item": ids, "value": numbers, "time": numbers}))
