"""Conversions to epoch seconds that the parsers of text and of numeric timestamps share."""

import re
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa

from tagrec_cli.io.tables.table import InputColumn
from tagrec_cli.support.arrays import Floats
from tagrec_cli.support.errors import AmbiguousInputError

# Epoch seconds and UTC offsets in seconds, each of shape (row_count,). None means no offsets.
type Timestamps = tuple[Floats, Floats | None]

SECONDS_PER_DAY = 86400
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


class InvalidDateError(AmbiguousInputError):
    """A column of dates in a known format has a value that is not a valid date."""


def convert_to_epoch_seconds(values: pa.Array | pa.ChunkedArray) -> Floats:
    """Convert Arrow dates or timestamps to epoch seconds. Nulls become NaN."""
    if pa.types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    ticks = values.cast(pa.int64()).to_numpy(zero_copy_only=False)
    return ticks / _TICKS_PER_SECOND[values.type.unit]


def is_digit_pattern(pattern: str) -> bool:
    """Return whether `pattern` has only fixed-width numeric fields, as %Y%m%d has."""
    return re.fullmatch(r"(%[YymdjHMS]){2,}", pattern) is not None


def parse_with_pattern(strings: pd.Series, pattern: str) -> Floats:
    """Parse `strings` to epoch seconds with the strptime `pattern`. Invalid strings give NaN."""
    strings = strings.mask(strings.isin(["now", "today"]))  # pandas accepts these for any pattern
    if is_digit_pattern(pattern):
        # strptime accepts one-digit fields, so it would parse 20241124 as a %Y%m%d%H.
        width = len(date(2000, 1, 1).strftime(pattern))
        strings = strings.str.removesuffix(".0")
        # Numeric columns drop a leading zero.
        strings = strings.where(strings.str.len() != width - 1, "0" + strings)
        has_short_year = strings.str.startswith("0") & pattern.startswith("%Y")
        strings = strings.where((strings.str.len() == width) & ~has_short_year)
    datetimes = pd.to_datetime(strings, format=pattern, errors="coerce", utc=True, cache=False)
    return convert_to_epoch_seconds(pa.array(datetimes))


def compute_distance_to_training_range(column: InputColumn, seconds: Floats) -> float:
    """Return how many seconds the median of `seconds` is outside the training data's time range.

    The distance is infinite if all `seconds` are NaN.
    """
    valid_seconds = seconds[~np.isnan(seconds)]
    if not len(valid_seconds):
        return np.inf
    time_range = column.table.formats.defaults.time_range
    earliest, latest = time_range or (-np.inf, np.inf)
    median = float(np.median(valid_seconds))
    return max(earliest - median, median - latest, 0)
