"""Parsing a table of tags: one tag per row, several per cell, or one-hot columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tagrec_cli.data.attributes import PATH_SEPARATOR
from tagrec_cli.io.file_spec import TagColumns
from tagrec_cli.io.input_schema import TagColumnFormat
from tagrec_cli.io.tables.list_columns import (
    BRACKETS,
    LIST_SEPARATORS,
    create_free_text_error,
    flatten_lists,
    has_free_text,
    has_list_type,
    infer_list_separator,
    infer_nested_separator,
    split_lists,
    warn_about_split,
)
from tagrec_cli.io.tables.numbers import FALSE_STRINGS, TRUE_STRINGS, parse_numbers
from tagrec_cli.io.tables.rows import filter_rows, find_complete_rows, load_roles, pop_ids
from tagrec_cli.io.tables.strings import (
    build_categorical,
    encode_strings,
    is_missing,
    isin_ignoring_case,
    to_numpy_mask,
)
from tagrec_cli.io.tables.table import InputColumn, InputTable, normalize_column_name, quote_value
from tagrec_cli.io.tables.timestamps import parse_timestamps
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn

TRUE_FLAGS = ("1", "1.0", *TRUE_STRINGS)
FALSE_FLAGS = ("", "0", "0.0", *FALSE_STRINGS)


def parse_tags(table: InputTable, spec: TagColumns) -> pd.DataFrame:
    """Return a row for each tag assignment, with the columns that `RawData.tags` describes."""
    columns = load_roles(table, spec.get_roles())
    rows = pop_ids(table, columns, spec.whole_ids)
    id_column_count = len(rows.columns)
    is_complete = find_complete_rows(table, rows)
    is_usable = is_complete
    if "count" in columns:
        rows["count"] = parse_numbers(columns.pop("count"), spec.decimal)
        is_usable = is_complete & (rows["count"].to_numpy() > 0)
    if "time" in columns:
        rows["time"] = parse_timestamps(columns.pop("time"), spec.date_format, spec.decimal)[0]

    # Columns such as tag1 and tag2 share a vocabulary. Otherwise the column name is a prefix.
    name_stems = {
        normalize_column_name(column.name).rstrip("0123456789") for column in columns.values()
    }
    parsed = [_parse_tag_column(column, spec, len(name_stems) > 1) for column in columns.values()]
    row_index_arrays, tag_arrays = zip(*parsed, strict=True)
    row_indices = np.concatenate(row_index_arrays)
    assignments = rows.take(row_indices).reset_index(drop=True)
    assignments.insert(id_column_count, "tag", pd.api.types.union_categoricals(tag_arrays))

    is_kept = assignments["tag"].notna().to_numpy() & is_usable[row_indices]
    if not is_kept.any():
        raise InputError(f"{table.source}: column {quote_value(spec.tag)} has no tags.")
    is_untagged = is_complete & (np.bincount(row_indices[is_kept], minlength=len(rows)) == 0)
    if is_untagged.any():
        warn(
            f"{table.locate_row(int(is_untagged.argmax()))} has no tag, or no count above 0. "
            f"Skipped {is_untagged.sum():,} such row(s)."
        )
    assignments = filter_rows(assignments, is_kept)
    if "user" not in rows:  # such a table declares its items, even those without a tag
        declared_items = filter_rows(rows, is_complete)["item"].cat.categories
        assignments["item"] = assignments["item"].cat.set_categories(declared_items)
    return _replace_tag_ids(table, assignments)


def _replace_tag_ids(table: InputTable, assignments: pd.DataFrame) -> pd.DataFrame:
    """Replace tag ids by the schema's `tag_names`. A tag without a name is unchanged."""
    names = table.formats.defaults.tag_names
    if not names:
        return assignments
    table.formats.record("tag_names", names)
    tags = assignments["tag"].map(lambda tag: names.get(tag, tag))
    return assignments.assign(tag=tags.astype("category"))


def _parse_tag_column(
    column: InputColumn, spec: TagColumns, add_prefix: bool
) -> tuple[np.ndarray, pd.Categorical]:
    """Return the row index of each tag in `column`, and the tags."""
    if isinstance(spec.tag, list) and not has_list_type(column):
        codes, text = encode_strings(column)
        text = pc.if_else(is_missing(text), "", text)
        if isin_ignoring_case(text, TRUE_FLAGS + FALSE_FLAGS).all():  # one-hot: the name is the tag
            row_indices: np.ndarray = np.flatnonzero(isin_ignoring_case(text, TRUE_FLAGS)[codes])
            tag_codes = np.zeros(len(row_indices), np.int32)
            return row_indices, build_categorical(
                tag_codes, pa.array([column.name]), np.array([False])
            )
        values = pa.chunked_array([pa.DictionaryArray.from_arrays(codes, text)])
        column = replace(column, values=values)

    separator = _resolve_separator(column, spec)
    row_indices, entries = flatten_lists(split_lists(column, separator))
    codes, text = encode_strings(entries)
    column_formats = column.table.formats.resolved.setdefault("tag_columns", {})
    column_formats[normalize_column_name(column.name)] = TagColumnFormat(
        separator=separator,
        literal_separators=[
            candidate for candidate in LIST_SEPARATORS if _contains(text, candidate)
        ],
    )
    is_empty = to_numpy_mask(pc.equal(text, ""))
    if add_prefix:
        text = pc.binary_join_element_wise(column.name, text, ":")
    return row_indices, build_categorical(codes, text, is_empty)


def _contains(text: pa.Array, substring: str) -> bool:
    return bool(pc.any(pc.match_substring(text, substring)).as_py())


def _resolve_separator(column: InputColumn, spec: TagColumns) -> str:
    """Return the user's separator, or else the schema's default, or else the detected one."""
    if spec.tag_separator is not None:
        return spec.tag_separator
    stored = _get_stored_separator(column)
    if stored is not None and stored.endswith(PATH_SEPARATOR):
        return stored
    if has_list_type(column):
        return infer_nested_separator(column) if stored is None else ""
    _, text = encode_strings(column)
    detected = infer_list_separator(column.name, text)
    if stored is not None:  # the training tags were no paths
        detected = detected.removesuffix(PATH_SEPARATOR)
    default = _select_default_separator(column, text, detected)
    if default is not None:
        return default
    if has_free_text(column, detected):
        raise create_free_text_error(column, "tags", "set 'tag_separator', to '' for whole cells")
    if detected not in ("", BRACKETS):
        warn_about_split(column, detected, "tag_separator")
    return detected


def _get_stored_format(column: InputColumn) -> TagColumnFormat | None:
    """Return the format of the training data's tag column of this name, or of its only one."""
    formats = column.table.formats.defaults.tag_columns
    if len(formats) == 1:
        return next(iter(formats.values()))
    return formats.get(normalize_column_name(column.name))


def _get_stored_separator(column: InputColumn) -> str | None:
    column_format = _get_stored_format(column)
    return column_format.separator if column_format else column.table.formats.defaults.tag_separator


def _select_default_separator(column: InputColumn, text: pa.Array, detected: str) -> str | None:
    """Return the separator of the training data's tags.

    Return None if there is none, or if `column` clearly uses the `detected` one instead.
    """
    defaults = column.table.formats.defaults
    column_format = _get_stored_format(column)
    separator = _get_stored_separator(column)
    if separator is None or detected in ("", separator) or defaults.tag_separator == "":
        return separator
    if detected == BRACKETS:
        return None
    is_in_use = separator not in ("", BRACKETS) and _contains(text, separator)
    literal_separators = column_format.literal_separators if column_format else LIST_SEPARATORS
    if is_in_use or detected in literal_separators:
        return separator
    if detected != "|":  # the other separators are also punctuation
        codes, _ = encode_strings(column)
        problem = (
            f"may be one tag or several: the training tags were not separated by {detected!r}. "
            f"Set 'tag_separator' to {detected!r}, or to '' to keep cells whole."
        )
        column.raise_invalid_value(
            to_numpy_mask(pc.match_substring(text, detected))[codes], problem, "tag_separator"
        )
    return None
