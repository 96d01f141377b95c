"""Parsing a table of items: the ids, and the columns that have one value for each item."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tagrec_cli.io.file_spec import ItemColumns
from tagrec_cli.io.tables.attributes import parse_attributes
from tagrec_cli.io.tables.rows import filter_rows, find_complete_rows, load_roles, pop_ids
from tagrec_cli.io.tables.strings import build_categorical, encode_strings
from tagrec_cli.io.tables.table import InputColumn, InputTable
from tagrec_cli.io.tables.timestamps import parse_timestamps
from tagrec_cli.support.arrays import Mask
from tagrec_cli.support.messages import warn


def parse_items(table: InputTable, spec: ItemColumns) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return the table that `RawData.items` describes, and the attributes if `spec` lists some."""
    if not spec.attributes:
        return _parse_item_rows(table, spec), None
    attributes = parse_attributes(table, spec)
    if len(spec.get_roles()) == 1:
        return attributes[["item"]], attributes
    return _parse_item_rows(table, spec), attributes


def _parse_item_rows(table: InputTable, spec: ItemColumns) -> pd.DataFrame:
    """Return a row for each item. One with several rows gets its first, and its earliest date."""
    columns = load_roles(table, spec.get_roles())
    items = pop_ids(table, columns, spec.whole_ids)
    is_complete = find_complete_rows(table, items)
    is_first = is_complete & ~items.duplicated("item").to_numpy()
    if "name" in columns:
        items["name"] = _parse_names(columns["name"], items["item"], is_complete)
        conflict_count = np.count_nonzero(is_complete & ~is_first & ~items.duplicated().to_numpy())
        if conflict_count:
            warn(
                f"{table.source}: skipped {conflict_count:,} further name(s) of items that have "
                "one."
            )
    if "available_from" in columns:
        seconds, _ = parse_timestamps(columns["available_from"], spec.date_format, spec.decimal)
        launch_times = pd.Series(np.where(np.isnan(seconds), -np.inf, seconds))
        items["available_from"] = launch_times.groupby(items["item"].cat.codes).transform("min")
    return filter_rows(items, is_first)


def _parse_names(column: InputColumn, ids: pd.Series, is_complete: Mask) -> pd.Categorical:
    """Parse `column` as display names. An item with an empty name gets its id."""
    codes, text = encode_strings(column)
    id_strings = pa.array(ids).cast(pa.string())
    names = pc.if_else(pc.equal(text, "").take(codes), id_strings, text.take(codes))
    return build_categorical(np.arange(len(ids), dtype=np.int32), names, ~is_complete)
