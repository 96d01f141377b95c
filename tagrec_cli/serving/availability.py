"""Selecting the rows of an --only or --exclude file by its stock and availability columns."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from tagrec_cli.io.tables.list_columns import has_list_type
from tagrec_cli.io.tables.numbers import FALSE_STRINGS, TRUE_STRINGS
from tagrec_cli.io.tables.strings import encode_strings, is_missing, isin_ignoring_case
from tagrec_cli.io.tables.table import InputColumn, InputTable, normalize_column_name, quote_value
from tagrec_cli.io.tables.tags import FALSE_FLAGS, TRUE_FLAGS
from tagrec_cli.support.arrays import Mask
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import log

type FilterMode = Literal["only", "exclude"]

AVAILABILITY_KEYS = (
    "only.available",
    "only.unavailable",
    "exclude.available",
    "exclude.unavailable",
)
MAX_STATUS_VALUES = 20

# These patterns match normalized column names and values.
_AVAILABLE = (
    "instock|onstock|stocked|lowstock|available|active|enabled|published|visible|listed|sellable"
    "|forsale|purchasable|orderable"
)
_UNAVAILABLE = (
    f"(not|un|in)({_AVAILABLE})|outofstock|oos|nostock|stockout|soldout|discontinued|disabled"
    "|deleted|archived|hidden|delisted|blocked|banned|excluded?|expired|recalled"
)
_QUALIFIER = (
    "(is|has|item|product|variant|current|currently|total|num|units|qty|quantity|count|level|flag"
    "|status)*"
)
_STOCK = "(stock|inventory|onhand|availability|left|remaining)+"
_QUANTITY = "qty|quantity|units"  # also of a cart or an order
_STATUS = "(item|product)?(status|state)"
_AVAILABLE_COLUMN = f"{_QUALIFIER}({_AVAILABLE}|{_STOCK}|{_QUANTITY})({_STOCK})?{_QUALIFIER}"
_UNAVAILABLE_COLUMN = f"{_QUALIFIER}({_UNAVAILABLE}){_QUALIFIER}"

_NUMBER = r"([-+<>]?\d[\d.,' ]*|[.,]\d+)\+?"


class AvailabilityColumn(NamedTuple):
    """A column of flags, quantities or statuses, parsed as each row's availability."""

    name: str
    is_available: Mask  # for each row
    is_negated: bool  # a true value means unavailable, as in `sold_out`


def select_rows_by_availability(
    table: InputTable, id_index: int, mode: FilterMode, keys: Mapping[str, Any]
) -> Mask | slice:
    """Select the rows of available items for "only", or the rows to exclude for "exclude".

    The availability columns are those that `keys` names. By default they are detected among all
    columns other than `id_index`.
    """
    provided_keys = [key for key in AVAILABILITY_KEYS if key in keys and key.startswith(mode)]
    if provided_keys:
        columns = []
        for key in provided_keys:
            if keys[key] not in (None, ""):
                (cells,) = table.load_columns([table.get_column_index(keys[key])])
                columns.append(_parse_availability(cells, mode, key.endswith("unavailable")))
    else:
        columns = _detect_columns(table, id_index, mode)
    if not columns:
        return slice(None)
    is_available = np.logical_and.reduce([column.is_available for column in columns])
    names = ", ".join(quote_value(column.name) for column in columns)
    log.info(
        f"{table.source}: according to column(s) {names}, "
        f"{np.count_nonzero(~is_available):,} of "
        f"{len(is_available):,} rows are unavailable."
    )
    return is_available if mode == "only" else ~is_available


def _detect_columns(table: InputTable, id_index: int, mode: FilterMode) -> list[AvailabilityColumn]:
    """Detect and parse the availability columns.

    Raise `InputError` if there is none, but the table has a boolean column with an unrecognized
    name.
    """
    indices = [index for index in range(len(table.names)) if index != id_index]
    candidates = table.load_columns(indices, indices) if indices else []
    columns = []
    unused = []
    for cells in filter(_has_scalar_type, candidates):
        is_negated = _infer_negation(cells)
        if is_negated is None:
            unused.append(cells)
        else:
            columns.append(_parse_availability(cells, mode, is_negated))
    flag = None if columns else next(filter(_is_mixed_flag, unused), None)
    if flag is not None:
        problem = f"column {quote_value(flag.name)} is a flag that may indicate availability"
        raise InputError(f"{table.source}: {problem}. {_format_advice(flag.name, mode)}")
    if unused:
        names = ", ".join(quote_value(cells.name) for cells in unused)
        log.info(f"{table.source}: unused column(s): {names}.")
    return columns if mode == "only" else _select_exclusion_columns(table, columns)


def _select_exclusion_columns(
    table: InputTable, columns: Sequence[AvailabilityColumn]
) -> list[AvailabilityColumn]:
    """Return the `columns` that select the rows to exclude. An empty list excludes every row.

    A file that has available items is ambiguous: it may be a stock table, or a blocklist that also
    shows their stock.
    """
    if columns and not np.logical_and.reduce([column.is_available for column in columns]).any():
        return []
    if any(column.is_negated and not column.is_available.all() for column in columns):
        return list(columns)
    for column in columns:
        if not (
            re.fullmatch(_QUANTITY, normalize_column_name(column.name))
            and column.is_available.all()
        ):
            problem = (
                f"column {quote_value(column.name)} marks some of the items to exclude as available"
            )
            raise InputError(f"{table.source}: {problem}. {_format_advice(column.name, 'exclude')}")
    return []


def _infer_negation(cells: InputColumn) -> bool | None:
    """Return whether a true value means unavailable, or None for a column of another kind."""
    name = normalize_column_name(cells.name)
    _, text = encode_strings(cells)
    if is_missing(text).all() and re.fullmatch(f"{_STATUS}|{_QUANTITY}", name):
        return None
    if re.fullmatch(_UNAVAILABLE_COLUMN, name):
        return True
    if re.fullmatch(_AVAILABLE_COLUMN, name):
        return False
    if len(text) > MAX_STATUS_VALUES:
        return None
    values = text.filter(~is_missing(text)).to_pylist()
    status_count = sum(_parse_status(value) is not None for value in values)
    is_named_status = re.fullmatch(_STATUS, name) is not None
    if status_count > 0 and (is_named_status or status_count == len(values)):
        return False
    return None


def _parse_availability(
    cells: InputColumn, mode: FilterMode, is_negated: bool
) -> AvailabilityColumn:
    """Parse flags, quantities or statuses. An empty cell is false: not in stock, not sold out."""
    codes, text = encode_strings(cells)
    availability = []
    for value, is_empty in zip(text.to_pylist(), is_missing(text, ["-"]), strict=True):
        is_true = False if is_empty else _parse_boolean(value)
        availability.append(_parse_status(value) if is_true is None else is_true != is_negated)
    if None in availability:
        is_unknown = np.array([is_available is None for is_available in availability])
        problem = (
            "does not say whether the item is available. Write true, false or a quantity or, to "
            f"use every row, give --set {mode}.available=''."
        )
        cells.raise_invalid_value(is_unknown[codes], problem)
    return AvailabilityColumn(cells.name, np.array(availability)[codes], is_negated)


def _parse_boolean(value: str) -> bool | None:
    """Parse a flag or a quantity. A quantity is true if positive, whatever its decimal mark."""
    if re.fullmatch(_NUMBER, value):
        return not value.startswith("-") and re.search("[1-9]", value) is not None
    if value.lower() in (*TRUE_STRINGS, "x"):
        return True
    return False if value.lower() in FALSE_STRINGS else None


def _parse_status(value: str) -> bool | None:
    """Return whether a status such as "In stock" or "sold_out" means available; None if unknown."""
    if re.fullmatch(_AVAILABLE, normalize_column_name(value)):
        return True
    return False if re.fullmatch(_UNAVAILABLE, normalize_column_name(value)) else None


def _has_scalar_type(cells: InputColumn) -> bool:
    return not (
        has_list_type(cells) or pa.types.is_nested(cells.type) or pa.types.is_binary(cells.type)
    )


def _is_mixed_flag(cells: InputColumn) -> bool:
    """Return whether the column is boolean, and has both true and false values."""
    _, text = encode_strings(cells)
    is_true = isin_ignoring_case(text, TRUE_FLAGS)
    is_false = isin_ignoring_case(text, FALSE_FLAGS)
    return bool((is_true | is_false).all() and is_true.any() and is_false.any())


def _format_advice(column_name: str, mode: FilterMode) -> str:
    """Return a sentence with the --set options that declare the meaning of `column_name`."""
    return (
        f"Give --set {mode}.available={quote_value(column_name)} if true means available, "
        f"--set {mode}.unavailable={quote_value(column_name)} if it means the opposite, "
        f"or --set {mode}.available='' to use every row."
    )
