"""Parsing a column of embeddings: a list of numbers in each cell, or its text."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagrec_cli.io.tables.list_columns import has_list_type
from tagrec_cli.io.tables.strings import PADDING_CHARACTERS, is_missing, to_numpy_mask
from tagrec_cli.io.tables.table import InputColumn, quote_value
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints
from tagrec_cli.support.errors import InputError

ROWS_PER_BATCH = 4096

_NUMBER_PATTERN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)$"
# What Python, NumPy, PyTorch, R and PostgreSQL write around the numbers.
_WRAPPER_PATTERN = r"""dtype=[\w.]+|[a-z][\w.]*\(|[][(){}'"]"""
_DECIMAL_COMMA_PATTERN = r"^[^.]*\d,\d+(e-?\d+)?[;| ]+-?\d[^.]*$"


def parse_vectors(column: InputColumn) -> pa.FixedSizeListArray:
    """Parse `column` as float32 vectors of one length. An empty cell or list is null."""
    if not len(column.values):
        return pa.nulls(0, pa.list_(pa.float32(), 1))
    batches = threads.make_slices(len(column.values), ROWS_PER_BATCH)
    results = threads.run_parallel(lambda rows: _parse_batch(column, rows), batches)
    lengths, numbers = map(np.concatenate, zip(*results, strict=True))
    is_present = lengths > 0
    if not is_present.any():
        return pa.nulls(len(lengths), pa.list_(pa.float32(), 1))
    dimension = int(np.bincount(lengths[is_present]).argmax())
    is_ragged = is_present & (lengths != dimension)
    if is_ragged.any():
        length = lengths[is_ragged.argmax()]
        column.raise_invalid_value(
            is_ragged, f"has {length} number(s), but most embeddings have {dimension}."
        )
    if dimension < 2:
        column.raise_invalid_value(is_present, "is one number, not a list of numbers.")

    vectors = numbers.reshape(-1, dimension)
    is_null = np.isnan(vectors).all(axis=1)
    is_invalid = np.zeros(len(lengths), bool)
    is_invalid[is_present] = ~(np.isfinite(vectors).all(axis=1) | is_null)
    if is_invalid.any():
        column.raise_invalid_value(is_invalid, "has a number that is missing or infinite.")
    lists = pa.FixedSizeListArray.from_arrays(numbers, dimension, mask=pa.array(is_null))
    if is_present.all():
        return lists
    return lists.take(pa.array(is_present.cumsum() - 1, mask=~is_present))


def _parse_batch(column: InputColumn, rows: slice) -> tuple[Ints, Floats]:
    """Return the list length of each of `rows`, and all their numbers."""
    cells = column.values[rows].cast(column.type).combine_chunks()
    if isinstance(cells, pa.ExtensionArray):  # such as a fixed-shape tensor
        cells = cells.storage
    try:
        is_list = has_list_type(replace(column, values=cells))
        lists = cells if is_list else _split_cells(cells.cast(pa.large_string()))
        lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
        entries = lists.flatten()
        if pa.types.is_string(entries.type) or pa.types.is_large_string(entries.type):
            is_number = to_numpy_mask(
                pc.match_substring_regex(entries, _NUMBER_PATTERN).fill_null(True)
            )
            if not is_number.all():
                is_invalid = np.zeros(len(column.values), bool)
                is_invalid[
                    rows.start + lengths.cumsum().searchsorted(is_number.argmin(), "right")
                ] = True
                entry = quote_value(entries[is_number.argmin()].as_py())
                column.raise_invalid_value(is_invalid, f"has {entry}, which is not a number.")
        return lengths, entries.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        raise InputError(
            f"{column.table.source}: column {quote_value(column.name)} has {column.type}, not "
            "lists of numbers."
        ) from None


def _split_cells(cells: pa.Array) -> pa.Array:
    """Split each text into its numbers, at commas, semicolons, bars or whitespace."""
    cells = pc.utf8_trim(cells.fill_null(""), PADDING_CHARACTERS)
    cells = pc.if_else(is_missing(cells.cast(pa.string())), "", cells)
    cells = pc.replace_substring_regex(cells, _WRAPPER_PATTERN, " ")
    has_decimal_comma = pc.match_substring_regex(cells, _DECIMAL_COMMA_PATTERN)
    cells = pc.if_else(has_decimal_comma, pc.replace_substring(cells, ",", "."), cells)
    for separator in ",;|":
        cells = pc.replace_substring(cells, separator, " ")
    cells = pc.ascii_trim_whitespace(cells)
    return pc.ascii_split_whitespace(pc.if_else(pc.equal(cells, ""), None, cells))
