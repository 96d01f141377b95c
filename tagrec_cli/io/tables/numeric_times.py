"""Parsing numeric timestamps: epoch times, spreadsheet serial dates, and dates such as 20240131."""

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from tagrec_cli.io.file_spec import TIME_UNITS
from tagrec_cli.io.tables.strings import encode_strings
from tagrec_cli.io.tables.table import InputColumn
from tagrec_cli.io.tables.time_values import (
    SECONDS_PER_DAY,
    InvalidDateError,
    compute_distance_to_training_range,
    is_digit_pattern,
    parse_with_pattern,
)
from tagrec_cli.support.arrays import Floats

NUMERIC_FORMATS = (*TIME_UNITS, "excel")
_SAMPLE_SIZE = 1000
_EXCEL_DAY_1970 = 25569
_EXCEL_DAY_2064 = 60000
_EPOCH_SECONDS_1960 = -315619200
_EPOCH_SECONDS_2100 = 4102444800
_MIN_CALENDAR_SECONDS = 1e7  # smaller times count from the start of a log, not from 1970
_MAX_EPOCH_SECONDS = 1e11  # the year 5138; in milliseconds, this number is in 1973
_PATTERNS_BY_DIGIT_COUNT = {
    6: "%Y%m",
    8: "%Y%m%d",
    10: "%Y%m%d%H",
    12: "%Y%m%d%H%M",
    14: "%Y%m%d%H%M%S",
    17: "%Y%m%d%H%M%S%f",
}
_AMBIGUOUS_DIGIT_COUNTS = (6, 10)  # counters and epoch seconds have these lengths too
_AMBIGUOUS_PATTERNS = ("%y%m%d", "%d%m%y", "%m%d%y", "%d%m%Y", "%m%d%Y")


def parse_numeric_times(column: InputColumn, numbers: Floats, date_format: str | None) -> Floats:
    """Convert `numbers`, the parsed values of `column`, to epoch seconds.

    Without `date_format`, the format is inferred and recorded.
    """
    if date_format is None and not np.isnan(numbers).all():
        date_format = _infer_format(column, numbers)
        column.table.formats.record("date_format", date_format)
    if date_format is None or date_format in NUMERIC_FORMATS:
        return _convert_numbers(numbers, date_format or "seconds")
    codes, strings = encode_strings(column)
    # Remove the zero decimals and the thousands separators that a spreadsheet adds.
    digits = pc.replace_substring_regex(strings, r"[.,]0{1,2}$|[.,' \x{202f}]", "")
    seconds = parse_with_pattern(digits.to_pandas(), date_format)[codes]
    is_invalid = np.isnan(seconds) & ~np.isnan(numbers)
    if is_invalid.any():
        problem = (
            f"is not a valid date in the format {date_format}. Correct it or, if the column has "
            "elapsed times, set 'date_format' to their unit, such as seconds."
        )
        column.raise_invalid_value(is_invalid, problem, "date_format", InvalidDateError)
    return seconds


def _infer_format(column: InputColumn, numbers: Floats) -> str:
    """Return the only format that fits `numbers`, or raise if several do.

    The format of the training data wins if no other is closer to the training time range.
    """
    sample = _sample_numbers(numbers)
    candidates = _list_candidate_formats(numbers, sample)
    fitted_format = column.table.formats.defaults.date_format or ""
    if fitted_format in NUMERIC_FORMATS or is_digit_pattern(fitted_format):
        distances = {
            name: compute_distance_to_training_range(column, _convert_numbers(sample, name))
            for name in (fitted_format, *candidates)
        }
        if distances[fitted_format] == min(distances.values()) < np.inf:
            candidates = [fitted_format]
    if len(candidates) > 1:
        meaning = "spreadsheet serial date" if "excel" in candidates else "date without separators"
        problem = f"may be a {meaning}. Set 'date_format' to {' or '.join(candidates)}."
        column.raise_invalid_value(numbers == sample[0], problem, "date_format")
    date_format = candidates[0]
    if TIME_UNITS.get(date_format, 1) > 1:
        _validate_single_unit(column, numbers, TIME_UNITS[date_format])
    return date_format


def _sample_numbers(numbers: Floats) -> Floats:
    """Sample evenly spaced positive `numbers`, if there are any. 0 and -1 are placeholders."""
    for population in (numbers[:: 1 + len(numbers) // _SAMPLE_SIZE], numbers):
        positive_numbers = population[population > 0]
        if len(positive_numbers):
            return positive_numbers[:: 1 + len(positive_numbers) // _SAMPLE_SIZE]
    return numbers[~np.isnan(numbers)][:1]


def _list_candidate_formats(numbers: Floats, sample: Floats) -> list[str]:
    """List the formats that fit `numbers`.

    The majority of `sample` decides, so one invalid date does not turn dates into epoch times.
    """
    for digit_count, pattern in _PATTERNS_BY_DIGIT_COUNT.items():
        years = sample // 10 ** (digit_count - 4)
        is_date = (years >= 1900) & (years < 2100)
        if is_date.any() and digit_count in _AMBIGUOUS_DIGIT_COUNTS:
            is_date &= ~np.isnan(_convert_numbers(sample, pattern))
        if is_date.mean() >= 0.5:
            return [pattern]
    maximum = float(np.fmax.reduce(numbers))
    if maximum < _EXCEL_DAY_2064 and np.fmin.reduce(numbers) >= _EXCEL_DAY_1970:
        return ["excel", "seconds"]
    unit = _infer_epoch_unit(maximum)
    distinct_numbers = np.unique(sample)
    if np.median(distinct_numbers) >= 1e8 or len(distinct_numbers) < 3:
        return [unit]
    patterns = [
        pattern for pattern in _AMBIGUOUS_PATTERNS if _matches_pattern(distinct_numbers, pattern)
    ]
    return [*patterns, unit]


def _infer_epoch_unit(maximum: float) -> str:
    """Return the coarsest unit in which `maximum` is a plausible epoch time."""
    for unit, ticks_per_second in TIME_UNITS.items():
        if maximum < _MAX_EPOCH_SECONDS * ticks_per_second:
            return unit
    return "nanoseconds"


def _matches_pattern(numbers: Floats, pattern: str) -> bool:
    """Return whether `pattern` parses over 90% of `numbers` as dates from 1960 to 2100."""
    seconds = _convert_numbers(numbers, pattern)
    is_plausible = (seconds > _EPOCH_SECONDS_1960) & (seconds < _EPOCH_SECONDS_2100)
    return bool(is_plausible.mean() > 0.9)


def _convert_numbers(numbers: Floats, date_format: str) -> Floats:
    """Convert `numbers` to epoch seconds. A strptime pattern is slow, so pass only a sample."""
    if date_format == "excel":
        return np.round((numbers - _EXCEL_DAY_1970) * SECONDS_PER_DAY, 3)
    if date_format in TIME_UNITS:
        return numbers if date_format == "seconds" else numbers / TIME_UNITS[date_format]
    return parse_with_pattern(pd.Series([f"{number:.17g}" for number in numbers]), date_format)


def _validate_single_unit(column: InputColumn, numbers: Floats, ticks_per_second: float) -> None:
    """Raise if some `numbers` are so small that they must be in a coarser unit than the rest."""
    time_range = column.table.formats.defaults.time_range
    earliest_fitted, _ = time_range or (np.inf, np.inf)
    is_coarser = (numbers > 0) & (numbers < _MIN_CALENDAR_SECONDS * ticks_per_second)
    if earliest_fitted >= _MIN_CALENDAR_SECONDS and is_coarser.any():
        problem = (
            "seems to be in another unit than the largest timestamps. "
            "If it is not, set 'date_format' to their unit, such as milliseconds."
        )
        column.raise_invalid_value(is_coarser, problem, "date_format")
