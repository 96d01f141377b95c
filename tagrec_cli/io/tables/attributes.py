"""Parsing the attributes in a table of users or items."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tagrec_cli.data.attributes import PATH_SEPARATOR
from tagrec_cli.io.file_spec import Column, ItemColumns, UserColumns
from tagrec_cli.io.tables.list_columns import (
    BRACKETS,
    create_free_text_error,
    flatten_lists,
    has_free_text,
    has_list_type,
    has_paths,
    infer_list_separator,
    infer_nested_separator,
    split_lists,
    warn_about_split,
)
from tagrec_cli.io.tables.rows import (
    filter_rows,
    find_complete_rows,
    load_roles,
    pop_features,
    pop_ids,
)
from tagrec_cli.io.tables.strings import (
    encode_strings,
    is_missing,
    to_numpy_mask,
)
from tagrec_cli.io.tables.table import InputColumn, InputTable, quote_value
from tagrec_cli.support.arrays import Ints
from tagrec_cli.support.errors import InputError

_NO_LETTERS_PATTERN = r"^\PL*$"
_INTERVAL_PATTERN = r"^\[-?[\d.]+(, ?| ?- ?)-?[\d.]+\]$"
_FLOAT_PATTERN = r"^-?\d*\.\d+(e-?\d+)?$"


def parse_attributes(table: InputTable, spec: UserColumns | ItemColumns) -> pd.DataFrame:
    """Return the ids as `user` or `item`, and a column for each attribute.

    A list in a cell is exploded into several rows.
    """
    entity_type = "user" if isinstance(spec, UserColumns) else "item"
    roles = {f"attributes.{index}": key for index, key in enumerate(spec.attributes)}
    columns = load_roles(table, {entity_type: spec.get_roles()[entity_type], **roles})
    ids = pop_ids(table, columns, spec.whole_ids)
    is_complete = find_complete_rows(table, ids)

    entry_row_indices = []
    separators = []
    for role, key in roles.items():
        separator = _resolve_separator(columns[role], key, spec)
        is_inferred = spec.list_separator is None and key not in spec.categorical
        if is_inferred and has_free_text(columns[role], separator):
            raise create_free_text_error(columns[role], "categories", "list it under 'categorical'")
        lists = split_lists(columns[role], separator, keeps_parents=True)
        row_indices, columns[role] = flatten_lists(lists)
        if separator and key not in spec.categorical:
            _reject_vectors(columns[role])
        entry_row_indices.append(row_indices)
        separators.append(separator)
    list_columns = compress(spec.attributes, separators)
    spec = spec.model_copy(update={"categorical": [*spec.categorical, *list_columns]})
    attributes = pop_features(table, columns, spec.attributes, spec)
    if entity_type in attributes:
        raise InputError(
            f"{table.source}: the name '{entity_type}' is reserved for the ids. "
            "Rename that attribute's column."
        )
    table.formats.record("list_separators", dict(zip(attributes, separators, strict=True)))

    row_indices, arrays = _align_entries(entry_row_indices, list(attributes.values()), len(ids))
    exploded = {entity_type: ids[entity_type].array.take(row_indices)}
    exploded |= dict(zip(attributes, arrays, strict=True))
    return filter_rows(pd.DataFrame(exploded), is_complete[row_indices])


def _resolve_separator(column: InputColumn, key: Column, spec: UserColumns | ItemColumns) -> str:
    """Return the separator between the categories in a cell of `column`, or "" for none.

    The user's separator applies if the column contains it. Otherwise the schema's default takes
    precedence over detection, since a later table may have too few cells to show its lists.
    """
    separator = spec.list_separator
    defaults = column.table.formats.defaults.list_separators
    has_default = separator is None and isinstance(key, str) and key in defaults
    if has_list_type(column):
        if has_default:
            return BRACKETS + PATH_SEPARATOR * defaults[str(key)].endswith(PATH_SEPARATOR)
        return BRACKETS + (infer_nested_separator(column) if separator != "" else "")
    if has_default:
        return defaults[str(key)]
    _, text = encode_strings(column)
    values = text.filter(~is_missing(text, spec.missing))
    if separator is None:
        are_intervals = _compute_match_fraction(values, _INTERVAL_PATTERN) == 1
        separator = "" if are_intervals else infer_list_separator(column.name, text)
    elif not to_numpy_mask(pc.match_substring(values, separator)).any():
        # The separator is that of other columns, and this one may have paths.
        return infer_list_separator(column.name, text) if has_paths(values) else ""
    may_be_numeric = separator in (",", ".") and key not in spec.categorical
    if may_be_numeric and _compute_match_fraction(values, _NO_LETTERS_PATTERN) > 0.5:
        return ""  # it is a decimal mark or a thousands separator
    if separator and spec.list_separator is None:
        warn_about_split(column, separator, "list_separator")
    return separator


def _reject_vectors(entries: InputColumn) -> None:
    _, text = encode_strings(entries)
    if _compute_match_fraction(text, _FLOAT_PATTERN) > 0.5:
        raise InputError(
            f"{entries.table.source}: column {quote_value(entries.name)} "
            "has lists of floats, which are not categories. Set it as the 'embedding' of the "
            "items, or give each component of a vector its own column."
        )


def _compute_match_fraction(text: pa.Array, pattern: str) -> float:
    return int(to_numpy_mask(pc.match_substring_regex(text, pattern)).sum()) / max(len(text), 1)


def _align_entries(
    entry_row_indices: Sequence[Ints], entries: Sequence[Any], row_count: int
) -> tuple[Ints, list[Any]]:
    """Align the list entries of several columns in one exploded table.

    Each of the `row_count` source rows is repeated for the length of its longest list. Return the
    source row index of each output row, and each column's `entries`, padded with nulls.
    """
    lengths = [np.bincount(indices, minlength=row_count) for indices in entry_row_indices]
    repeats = np.max([np.ones(row_count, int), *lengths], axis=0)
    starts = np.cumsum(repeats) - repeats
    columns = []
    for row_indices, values in zip(entry_row_indices, entries, strict=True):
        offsets = np.arange(len(row_indices)) - np.searchsorted(row_indices, row_indices)
        entry_indices = np.full(repeats.sum(), -1)
        entry_indices[starts[row_indices] + offsets] = np.arange(len(row_indices))
        columns.append(pd.api.extensions.take(values, entry_indices, allow_fill=True))
    return np.arange(row_count).repeat(repeats), columns
