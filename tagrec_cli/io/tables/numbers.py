"""Parsing columns as numbers, with a decimal point or a decimal comma. NaN is a missing value."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tagrec_cli.io.tables.strings import (
    SPREADSHEET_ERRORS,
    Codes,
    encode_strings,
    is_missing,
    isin_ignoring_case,
    parse_categories,
    to_numpy_mask,
)
from tagrec_cli.io.tables.table import SAMPLE_ROWS, InputColumn, quote_value
from tagrec_cli.support.arrays import Floats
from tagrec_cli.support.messages import warn

# A column's distinct values, parsed under each candidate format; NaN where a value is invalid.
type CandidateParses = Mapping[str, Floats]

TRUE_STRINGS = ("true", "yes", "y", "t")
FALSE_STRINGS = ("false", "no", "n", "f")
STRING_TYPES = (pa.string(), pa.large_string())
_DECIMAL_BY_SEPARATOR = {",": ".", ";": ","}  # the usual decimal mark for a column separator
_CURRENCY = r"\s*(?P<symbol>[A-Z]{0,2}\p{Sc}|EUR|USD|GBP|CHF)\s*"
_PRICE = rf"^{_CURRENCY}[\d.,]+$|^[\d.,]+\s*\p{{Sc}}$"


def parse_numbers(column: InputColumn, decimal: str | None) -> Floats:
    """Parse `column` as floats, with the decimal mark `decimal` or, if None, an inferred one.

    Booleans become 1 and 0. Thousands separators and a single currency symbol are ignored.
    """
    numbers = _cast_to_floats(column, decimal)
    if numbers is not None and (column.table.allows_infinity or not np.isinf(numbers).any()):
        return numbers
    codes, strings = encode_strings(column)
    is_null = is_missing(strings, ["-", "none", *SPREADSHEET_ERRORS])
    if (isin_ignoring_case(strings, TRUE_STRINGS + FALSE_STRINGS) | is_null).all():
        return np.where(is_null, np.nan, isin_ignoring_case(strings, TRUE_STRINGS))[codes]
    currencies = pc.extract_regex(strings, _CURRENCY).drop_null().field("symbol").unique()
    if len(currencies) == 1:  # several currencies would need exchange rates
        strings = pc.replace_substring_regex(strings, _CURRENCY, "")
    decimal, numbers = _parse_number_strings(column, codes, strings, decimal)
    _record_decimal(column, decimal)
    if column.table.allows_infinity:
        numbers[isin_ignoring_case(strings, ["inf", "infinity"])] = np.inf
        numbers[isin_ignoring_case(strings, ["-inf", "-infinity"])] = -np.inf
        is_invalid = np.isnan(numbers) & ~is_null
    else:
        is_invalid = ~np.isfinite(numbers) & ~is_null
    if is_invalid.any():
        column.raise_invalid_value(is_invalid[codes], "is not a finite number.")
    return numbers[codes]


def parse_feature_column(
    column: InputColumn, missing: Sequence[object], decimal: str | None
) -> Floats | pd.Categorical:
    """Parse a context feature or an attribute: as floats if all values are numbers, or categories.

    `missing` has additional markers of a missing value.
    """
    codes, strings = encode_strings(column)
    is_null = is_missing(strings, missing)
    decimal, numbers = _parse_number_strings(
        column, codes, pc.if_else(is_null, "", strings), decimal
    )
    missing_numbers = [marker for marker in missing if isinstance(marker, int | float)]
    is_null = is_null | np.isin(numbers, missing_numbers)
    is_text = ~np.isfinite(numbers) & ~is_null
    if not is_text.any():
        _record_decimal(column, decimal)
        return np.where(is_null, np.nan, numbers)[codes]
    # A typo in one cell must not make a numeric column categorical.
    if 2 * is_text.sum() < (~is_null).sum():
        column.raise_invalid_value(
            is_text[codes],
            "is not a number, unlike most of the column. "
            "List it under 'missing', or the column under 'categorical'.",
            "missing",
        )
    price_count = to_numpy_mask(pc.match_substring_regex(strings, _PRICE)).sum()
    if 2 * price_count > len(strings):
        warn(
            f"{column.table.source}: the prices in column {quote_value(column.name)} are treated "
            "as categories. For numbers, remove the currency symbol; for categories, list the "
            "column under 'categorical'."
        )
    return parse_categories(column, missing)


def is_numeric_type(data_type: pa.DataType) -> bool:
    return (
        pa.types.is_integer(data_type)
        or pa.types.is_floating(data_type)
        or pa.types.is_decimal(data_type)
    )


def convert_by_chunk(values: pa.ChunkedArray, convert: Callable[[pa.Array], Any]) -> Floats:
    """Apply `convert` to each chunk of `values`, which avoids two temporary full-size copies."""
    numbers = np.empty(len(values))
    start = 0
    for chunk in values.chunks:
        numbers[start : start + len(chunk)] = convert(chunk)
        start += len(chunk)
    return numbers


def keep_most_valid_parses(parses: CandidateParses, tolerance: int = 0) -> CandidateParses:
    """Keep the `parses` that have at most `tolerance` more invalid values than the best one."""
    invalid_counts = {name: np.isnan(values).sum() for name, values in parses.items()}
    max_invalid_count = min(invalid_counts.values()) + tolerance
    return {
        name: values for name, values in parses.items() if invalid_counts[name] <= max_invalid_count
    }


def select_best_parse(
    column: InputColumn,
    codes: Codes,
    parses: CandidateParses,
    problem: str,
    key: str,
    default: str | None = None,
) -> tuple[str | None, Floats]:
    """Return the name and the values of the parse with the fewest invalid values.

    The format `default` wins a tie. In any other tie, the name is None, and tied parses that give
    different values raise an error with the text `problem` and the config `key` to set.
    """
    parses = keep_most_valid_parses(parses)
    if default is not None and default in parses:
        return default, parses[default]
    best_name, *tied_names = parses
    best_values = parses[best_name]
    is_invalid = np.isnan(best_values)
    for name in tied_names:
        is_different = (best_values != parses[name]) & ~is_invalid
        if is_different.any() and np.array_equal(is_invalid, np.isnan(parses[name])):
            column.raise_invalid_value(is_different[codes], problem, key)
    return None if tied_names else best_name, best_values


def _cast_to_floats(column: InputColumn, decimal: str | None) -> Floats | None:
    """Cast a numeric `column`, or strings in machine format, to floats; otherwise return None.

    This is the fast path of `parse_numbers`.
    """
    is_typed = is_numeric_type(column.type) or pa.types.is_boolean(column.type)
    if not is_typed and (decimal == "," or column.values.type not in STRING_TYPES):
        return None
    with suppress(pa.ArrowInvalid):
        numbers = convert_by_chunk(
            column.values, lambda chunk: chunk.cast(pa.float64(), safe=False)
        )
        if is_typed:
            return numbers
        example = _find_string_with_point(column.values)
        if example is None:
            return numbers
        # If the point of the example may separate thousands, the slow path checks all values.
        if decimal or _is_point_decimal(column) or not re.search(r"\.\d{3}$", example):
            _record_decimal(column, ".")
            return numbers
    return None


def _find_string_with_point(strings: pa.ChunkedArray) -> str | None:
    """Return the first of `strings` that contains ".", searching in slices to stop early."""
    for chunk in strings.chunks:
        for start in range(0, len(chunk), SAMPLE_ROWS):
            chunk_slice = chunk.slice(start, SAMPLE_ROWS)
            matches = chunk_slice.filter(pc.match_substring(chunk_slice, "."))
            if len(matches):
                return matches[0].as_py()
    return None


def _get_fitted_decimal(column: InputColumn) -> str | None:
    """Return the training data's decimal mark, unless the separator indicates another locale."""
    defaults = column.table.formats.defaults
    decimal = defaults.decimal
    separator = column.table.separator
    is_other_separator = separator != (defaults.column_separator or separator)
    if is_other_separator and _DECIMAL_BY_SEPARATOR.get(separator, decimal) != decimal:
        return None
    return decimal


def _is_point_decimal(column: InputColumn) -> bool:
    """Return whether "." is known to be the decimal mark, whatever the values of `column` are."""
    return column.table.has_decimal_point and _get_fitted_decimal(column) != ","


def _record_decimal(column: InputColumn, decimal: str | None) -> None:
    if decimal:
        column.table.formats.record("decimal", decimal)
        column.table.formats.record("column_separator", column.table.separator)


def _parse_number_strings(
    column: InputColumn, codes: Codes, strings: pa.Array, decimal: str | None
) -> tuple[str | None, Floats]:
    """Return the decimal mark if `strings` determine it, and each string's number or NaN."""
    strings = pc.replace_substring(strings, "\N{MINUS SIGN}", "-")
    if is_numeric_type(column.type):
        return None, _parse_with_decimal(strings, ".")
    has_commas = pc.any(pc.match_substring(strings, ",")).as_py()
    if not has_commas and not pc.any(pc.match_substring(strings, ".")).as_py():
        return None, _parse_with_decimal(strings, ".")
    if not decimal and not has_commas and _is_point_decimal(column):
        decimal = "."
    candidates = [decimal] if decimal else [".", ","]
    parses = {candidate: _parse_with_decimal(strings, candidate) for candidate in candidates}
    problem = """may have a decimal mark or a thousands separator. Set 'decimal' to "." or ","."""
    return select_best_parse(
        column, codes, parses, problem, "decimal", default=_get_fitted_decimal(column)
    )


def _parse_with_decimal(strings: pa.Array, decimal: str) -> Floats:
    """Parse `strings` with the decimal mark `decimal`. Invalid strings give NaN."""
    other_mark = "," if decimal == "." else "."
    thousands_separator = rf"[ '\x{{2019}}\x{{202f}}{other_mark}]"
    integer = rf"(\d+|[1-9]\d{{0,2}}({thousands_separator}\d{{3}})+)"
    number = rf"^[-+]?({integer}([{decimal}]\d*)?|[{decimal}]\d+)([eE][-+]?\d+)?$"
    is_valid = pc.match_substring_regex(strings, number)
    normalized = pc.replace_substring_regex(strings.filter(is_valid), thousands_separator, "")
    normalized = pc.replace_substring(normalized, decimal, ".")
    numbers = np.full(len(strings), np.nan)
    numbers[to_numpy_mask(is_valid)] = normalized.cast(pa.float64()).to_numpy()
    return numbers
