"""Reading the tables of a request: pairs to score, new items, and items to keep or exclude.

`keys` are a file's config keys, as `--set` provides them.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.dataset import ContextFeature
from tagrec_cli.io.file_spec import CONTENT_ROLES, Column, Keys
from tagrec_cli.io.inference.interactions import infer_interaction_columns
from tagrec_cli.io.input_schema import InputSchema
from tagrec_cli.io.tables import column_names, open_input_file
from tagrec_cli.io.tables.dataframes import FrameTable
from tagrec_cli.io.tables.reader import read_table
from tagrec_cli.io.tables.strings import parse_ids
from tagrec_cli.io.tables.table import InputTable
from tagrec_cli.serving.availability import (
    AVAILABILITY_KEYS,
    FilterMode,
    select_rows_by_availability,
)
from tagrec_cli.serving.new_items import NewItems
from tagrec_cli.serving.schema_matching import (
    find_tag_schema,
    get_defaults,
    get_id_format,
    has_attributes,
    has_columns,
    match_context,
    match_id_columns,
    match_item_content,
    match_tags,
    read_later_entities,
)
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn

type Pairs = tuple[pd.DataFrame, pd.DataFrame]
"""User-item pairs and their context, like `interactions` and `context` of `RawData`."""

_IGNORED_PAIR_ROLES = ("session", "value", "event", "tag", "count", "name")


def read_pairs(
    path: Path, schema: InputSchema, features: Sequence[ContextFeature], keys: Keys
) -> Pairs:
    """Read a file of user-item pairs. `keys` are those of `data.interactions`."""
    keys = {"path": path} | keys
    return read_pair_table(open_input_file(keys), schema, features, keys)


def read_pair_frame(
    frame: pd.DataFrame,
    schema: InputSchema,
    features: Sequence[ContextFeature],
    columns: Mapping[str, str],
) -> Pairs:
    """Read a DataFrame of user-item pairs. `columns` maps roles to column names."""
    keys = {role: column for role, column in columns.items() if role not in _IGNORED_PAIR_ROLES}
    table = FrameTable(frame, "pairs")
    id_keys = table.match_roles_by_name(["user", "item"], list(keys.values()))
    return read_pair_table(table, schema, features, id_keys | keys)


def read_pair_table(
    table: InputTable, schema: InputSchema, features: Sequence[ContextFeature], provided_keys: Keys
) -> Pairs:
    """Read every row of `table` as a user-item pair, with those of `features` that it has.

    Timestamps that cannot be parsed are dropped, unless the user or a time feature requires them.
    """
    stored_keys, formats = get_defaults(schema.interactions)
    context_keys = match_context(table, features)
    requires_time = "time" in provided_keys or any(
        feature.from_time and feature.name not in context_keys["context"] for feature in features
    )
    keys: Keys = {"value": None, "event": None, "missing": stored_keys.get("missing", [])}
    keys |= {"session": None, "anonymous_users": [], "item_separator": None}
    keys |= get_id_format(schema) | context_keys | match_id_columns(table, schema, "user", "item")
    time_column = stored_keys.get("time")
    if not requires_time and not table.has_header:
        keys["time"] = None
    elif isinstance(time_column, str | list) and has_columns(table, time_column):
        keys["time"] = time_column
        if "date_format" in stored_keys:
            keys["date_format"] = stored_keys["date_format"]
    keys |= provided_keys
    # As overrides, the keys keep the model's feature names instead of the table's spelling.
    pair_schema = infer_interaction_columns(table, keys).build_schema(formats, **keys)
    try:
        pairs = read_table(table, pair_schema, skip_incomplete=False)
    except InputError as error:
        if requires_time or pair_schema.columns.time is None:
            raise
        pairs = read_table(table, pair_schema.with_columns(time=None), skip_incomplete=False)
        warn(f"The timestamps are ignored. {error}")
    return pairs.rows, pairs.context


def read_new_items(
    paths: Sequence[Path], schema: InputSchema, catalog: Catalog, keys: Keys
) -> NewItems:
    """Read files of new items' tags and attributes. `keys` apply to all of them."""
    keys = {key: value for key, value in keys.items() if key not in AVAILABILITY_KEYS}
    files = [{"path": path} | keys for path in paths]
    return _read_new_item_tables([(open_input_file(file), file) for file in files], schema, catalog)


def read_new_item_frames(
    frames: pd.DataFrame | Sequence[pd.DataFrame], schema: InputSchema, catalog: Catalog
) -> NewItems:
    """Read one or several DataFrames of new items' tags and attributes."""
    tables = []
    for frame in frames if isinstance(frames, list | tuple) else [frames]:
        table = FrameTable(frame, "new_items")
        tables.append((table, table.match_roles_by_name(["item", "tag", "count"])))
    return _read_new_item_tables(tables, schema, catalog)


def _read_new_item_tables(
    tables: Sequence[tuple[InputTable, Keys]], schema: InputSchema, catalog: Catalog
) -> NewItems:
    """Read each table, with its provided keys, as attributes, as tags or as both.

    A table with attributes has tags only in a column that is named for tags, or as in training. A
    table without a header has only tags, since the training columns' indices do not apply to it.
    """
    new_items = NewItems([], [], [])
    encoders = catalog.item_encoders
    with_names = catalog.item_names is not None
    for table, keys in tables:
        if table.has_header and (
            has_attributes(table, encoders) or match_item_content(table, schema, keys)
        ):
            parsed = read_later_entities(table, "item", schema, encoders, keys, with_names)
            new_items.items.append(parsed.rows)
            if parsed.attributes is not None:
                new_items.attributes.append(parsed.attributes)
            has_tag_column = (
                "tag" in keys or has_columns(table, "tag") or has_columns(table, "tags")
            )
            if not has_tag_column and find_tag_schema(table, schema) is None:
                continue
        inference, formats = match_tags(
            table,
            schema,
            provided_keys={"time": None}
            | {key: keys[key] for key in keys if key not in CONTENT_ROLES},
            fallback_keys=get_id_format(schema),
            match_columns=table.has_header,
        )
        inference.require("item")
        new_items.tags.append(inference.read(formats, user=None).rows)
    return new_items


def read_item_ids(
    path: Path, schema: InputSchema, keys: Keys, mode: FilterMode = "only"
) -> list[str]:
    """Read the item ids that a file selects for `mode`, given its availability columns.

    The file may have no rows.
    """
    table = open_input_file({"path": path} | keys, [keys.get("item", "item")])
    if not has_columns(table, "item"):
        keys = match_id_columns(table, schema, "item") | keys
    id_index = table.get_column_index(
        keys["item"] if "item" in keys else _find_item_column(table, path)
    )
    (column,) = table.load_columns([id_index], [id_index])
    if not len(column.values):
        return []
    ids = parse_ids(column, (get_id_format(schema) | keys)["whole_ids"])
    selected_ids = ids[select_rows_by_availability(table, id_index, mode, keys)]
    return selected_ids.remove_unused_categories().categories.tolist()


def _find_item_column(table: InputTable, path: Path) -> Column:
    """Return the column whose name is the most common one for item ids, or else "item"."""
    ranked_names = []
    for name in table.names:
        rank = column_names.rank_column_name(name, "item")
        if rank is not None:
            ranked_names.append((rank, name))
    if ranked_names:
        return min(ranked_names)[1]
    if not table.has_header:
        raise InputError(
            f"{path}: no column has a name for item ids. Add a header line with the name item."
        )
    return "item"
