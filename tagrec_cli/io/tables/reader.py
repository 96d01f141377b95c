"""`read_table`, through which every table of interactions, tags, users or items is read."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from tagrec_cli.data.feedback import ValueKind
from tagrec_cli.io.file_spec import (
    POSITION_FORMAT,
    InteractionColumns,
    ItemColumns,
    TableFile,
    TagColumns,
    UserColumns,
)
from tagrec_cli.io.input_schema import (
    InputSchema,
    InteractionSchema,
    ItemSchema,
    ResolvedFormats,
    TableSchema,
    TagSchema,
    UserSchema,
)
from tagrec_cli.io.raw import RawData
from tagrec_cli.io.tables.attributes import parse_attributes
from tagrec_cli.io.tables.dataframes import FrameTable
from tagrec_cli.io.tables.formats import open_table
from tagrec_cli.io.tables.interactions import parse_interactions
from tagrec_cli.io.tables.items import parse_items
from tagrec_cli.io.tables.table import InputTable
from tagrec_cli.io.tables.tags import parse_tags
from tagrec_cli.io.tables.value_formats import ValueFormats


@dataclass(frozen=True)
class ParsedTable[S: TableSchema]:
    """The content of one table. `RawData` describes the columns of these DataFrames."""

    schema: S  # with the formats that reading resolved
    rows: pd.DataFrame  # interactions, tag assignments, or ids with any item names
    context: pd.DataFrame = field(default_factory=pd.DataFrame)  # of interactions
    value_kind: ValueKind | None = None  # of interactions
    attributes: pd.DataFrame | None = None  # of users or items
    has_derived_positions: bool = False  # of interactions

    def to_raw_data(self) -> RawData:
        """Convert a table of interactions to `RawData` that has no other tables."""
        date_format = self.schema.get_column_keys().get("date_format")
        has_position_column = date_format == POSITION_FORMAT and "time" in self.rows
        return RawData(
            self.rows,
            self.context,
            value_kind=self.value_kind,
            has_position_times=has_position_column or self.has_derived_positions,
            has_derived_positions=self.has_derived_positions,
        )


def read_table[S: TableSchema](
    source: Path | pd.DataFrame | InputTable,
    schema: S,
    *,
    skip_incomplete: bool = True,
    inferred_roles: Collection[str] = (),
) -> ParsedTable[S]:
    """Read a file, a DataFrame or an open table as `schema` describes it.

    The keyword arguments apply to interactions. Without `skip_incomplete`, an incomplete row is an
    error, for callers that return a result for every row. A column of `inferred_roles` that is
    empty in too many rows raises `SparseColumnError`.
    """
    table = open_source(source, schema)
    table.use_formats(ValueFormats(schema.formats))
    columns = schema.columns
    context = pd.DataFrame()
    value_kind = None
    attributes = None
    has_derived_positions = False
    if isinstance(columns, InteractionColumns):
        rows, context, value_kind, has_derived_positions = parse_interactions(
            table, columns, skip_incomplete, inferred_roles
        )
    elif isinstance(columns, TagColumns):
        rows = parse_tags(table, columns)
    elif isinstance(columns, ItemColumns):
        rows, attributes = parse_items(table, columns)
    else:
        assert isinstance(columns, UserColumns)
        attributes = parse_attributes(table, columns)
        rows = attributes[["user"]]
    formats = ResolvedFormats.model_validate(table.formats.resolved)
    return ParsedTable(
        schema.with_formats(formats), rows, context, value_kind, attributes, has_derived_positions
    )


def combine_tables(
    interactions: ParsedTable[InteractionSchema],
    tags: Sequence[ParsedTable[TagSchema]],
    users: ParsedTable[UserSchema] | None,
    items: ParsedTable[ItemSchema] | None,
) -> RawData:
    """Combine the tables into `RawData`, and their schemas into its `InputSchema`."""
    schema = InputSchema(
        interactions=interactions.schema,
        tags=tuple(table.schema for table in tags),
        users=users.schema if users else None,
        items=items.schema if items else None,
    )
    return replace(
        interactions.to_raw_data(),
        tags=tuple(table.rows for table in tags),
        items=items.rows if items else None,
        user_attributes=users.attributes if users else None,
        item_attributes=items.attributes if items else None,
        schema=schema,
    )


def open_source(source: Path | pd.DataFrame | InputTable, schema: TableSchema) -> InputTable:
    """Open `source` in the dialect of `schema`, with the record fields that `schema` names."""
    if isinstance(source, Path):
        file = TableFile(path=source, **schema.get_dialect_keys())
        return open_table(file, schema.columns.get_columns())
    table = source if isinstance(source, InputTable) else FrameTable(source, schema.table_name)
    return table.add_record_fields(schema.columns.get_columns())
