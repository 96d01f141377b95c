"""Statistics and pattern tests on the first rows of one column."""

import re
from collections.abc import Sequence
from functools import cached_property

import pandas as pd
import pyarrow as pa

from tagrec_cli.io.file_spec import Column
from tagrec_cli.io.tables.column_names import matches_column_topic
from tagrec_cli.io.tables.interactions import MAX_NON_DATA_ROWS, MAX_SKIPPED_FRACTION
from tagrec_cli.io.tables.list_columns import (
    flatten_lists,
    has_free_text,
    has_list_type,
    infer_list_separator,
    is_prose,
)
from tagrec_cli.io.tables.strings import MISSING_MARKERS, encode_strings, parse_categories
from tagrec_cli.io.tables.table import SAMPLE_ROWS, InputColumn, normalize_column_name
from tagrec_cli.io.tables.tags import FALSE_FLAGS, TRUE_FLAGS
from tagrec_cli.support.errors import InputError

MAX_CATEGORIES = 50
MAX_CATEGORY_CODES = 12
MAX_NAME_LENGTH = 150  # in characters
MIN_GROUPED_ROWS = 20  # in groups of two or more, as evidence of a dependency between columns

_NUMBER_PATTERN = r"[-+]?[$€£]?[\d.,' ]*\d([eE][-+]?\d+)? ?[$€£]?$"
_MONTH_PATTERN = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_CALENDAR_DATE_PATTERN = (
    r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}($|[ T,])"
    rf"|(\w{{3}},? )?(\d\d?[- ]{_MONTH_PATTERN}|{_MONTH_PATTERN} \d\d?,?)[- ]\d\d"
)
_EPOCH_PATTERN = r"(\d{9,19}(\.\d+)?|\d{3}([,. ]\d{3}){2}|\d([,. ]\d{3}){3,4})$"
_TIMESTAMP_PATTERN = f"{_CALENDAR_DATE_PATTERN}|{_EPOCH_PATTERN}"
_SERIAL_DATE_PATTERN = r"(3[3-9]|[45]\d)\d{3}([.,]\d+)?$"  # spreadsheet days from 1990 to 2064
_SHORT_DATE_PATTERN = r"\d{5,}([.,]\d+)?$|\d{4}(-\d\d|Q\d)$"  # only under a date-like name


class ColumnSample:
    """The first rows of the column at `index`. `key` identifies the column in a config."""

    def __init__(self, cells: InputColumn, index: int) -> None:
        self.cells = cells
        self.index = index
        # The name that indicates a role, which for `events.ts` is that of the field
        self.name = cells.table.record_fields.get(index, (index, cells.name))[1]
        self.has_name = cells.table.has_header
        has_unique_name = self.has_name and cells.table.names.count(cells.name) == 1
        self.key: Column = cells.name if has_unique_name else index

    @cached_property
    def text(self) -> pd.Series:
        """The text of each sampled cell. Lists, records and bytes become placeholders."""
        try:
            codes, distinct_text = encode_strings(self.cells)
        except InputError:
            placeholder = "[?]" if has_list_type(self.cells) else "?"
            return pd.Series([placeholder] * len(self.cells.values[:SAMPLE_ROWS]), dtype=str)
        return distinct_text.take(codes[:SAMPLE_ROWS]).to_pandas()

    @cached_property
    def values(self) -> pd.Series:
        """The entries of `text` that are not missing."""
        return self.text[~self.text.str.lower().isin(MISSING_MARKERS)]

    @cached_property
    def is_numeric(self) -> bool:
        return self.matches_mostly(_NUMBER_PATTERN)

    @cached_property
    def integers(self) -> pd.Series | None:
        """`values` as numbers, or None unless they are all non-negative integers."""
        if self.values.empty or not self.values.str.fullmatch(r"[0-9]{1,15}(\.0)?").all():
            return None
        return self.values.astype(float)

    def load_all_rows(self) -> InputColumn:
        """Load the whole column, which takes a pass over the table. Lists are flattened."""
        (cells,) = self.cells.table.load_columns([self.index], [self.index])
        return flatten_lists(cells)[1]

    def is_complete(self, max_missing_fraction: float = MAX_SKIPPED_FRACTION) -> bool:
        """Return whether nearly every row has a value."""
        return len(self.values) + MAX_NON_DATA_ROWS >= (1 - max_missing_fraction) * len(self.text)

    def matches_name(self, pattern: str) -> bool:
        """Return whether the normalized name, without any `:type`, has a match of `pattern`."""
        name = normalize_column_name(self.name.partition(":")[0])
        return self.has_name and re.search(pattern, name) is not None

    def matches_mostly(self, pattern: str) -> bool:
        """Return whether more than half of `values` start with a match of `pattern`."""
        return bool(self.values.str.match(f"(?:{pattern})").mean() > 0.5)

    def has_calendar_dates(self) -> bool:
        return self.matches_mostly(_CALENDAR_DATE_PATTERN)

    def has_serial_dates(self) -> bool:
        return self.matches_mostly(_SERIAL_DATE_PATTERN)

    def has_timestamps(self) -> bool:
        """Return whether most values are calendar dates or epoch times."""
        return self.matches_mostly(_TIMESTAMP_PATTERN)

    def is_time(self) -> bool:
        """Return whether the name and the values together indicate timestamps."""
        if not self.has_name or matches_column_topic(self.name, "duration"):
            return self.has_timestamps()
        if matches_column_topic(self.name, "timestamp"):
            return True
        return self.matches_mostly(f"{_TIMESTAMP_PATTERN}|{_SHORT_DATE_PATTERN}")

    @cached_property
    def distinct_values(self) -> pa.Array:
        return pa.array(self.values.unique(), pa.string())

    def has_free_text(self) -> bool:
        """Return whether the cells are sentences or long titles, and not labels or their lists."""
        if not is_prose(self.distinct_values):
            return False
        return has_free_text(self.cells, infer_list_separator(self.name, self.distinct_values))

    def is_description(self) -> bool:
        """Return whether the cells are too long for display names."""
        return self.values.str.len().median() > MAX_NAME_LENGTH

    def is_boolean(self) -> bool:
        return bool(self.values.str.lower().isin(TRUE_FLAGS + FALSE_FLAGS).mean() > 0.98)

    def is_attribute(self) -> bool:
        """Return whether the column is a quantity or has few values, unlike a name, date or id."""
        distinct_count = self.values.nunique()
        is_categorical = distinct_count <= min(MAX_CATEGORIES, len(self.values) / 2)
        is_quantity = (
            self.is_numeric
            and not self.has_timestamps()
            and not matches_column_topic(self.name, "code")
        )
        return distinct_count > 1 and (is_quantity or is_categorical)

    def has_category_codes(self, missing: Sequence[str | float]) -> bool:
        """Return whether the column has a few small integers, or a few numbers among words."""
        _, entries = flatten_lists(self.cells)
        categories = parse_categories(entries, missing).categories
        number_count = categories.str.match(_NUMBER_PATTERN).sum()
        word_count = len(categories) - number_count
        is_few = 0 < len(categories) <= MAX_CATEGORY_CODES
        are_small_integers = is_few and categories.str.fullmatch(r"-1|\d\d?").all()
        return bool(are_small_integers or 0 < word_count < number_count <= MAX_CATEGORY_CODES)

    def is_determined_by(
        self, other: ColumnSample, min_rows: int = MIN_GROUPED_ROWS, tolerance: float = 0.05
    ) -> bool:
        """Test for a functional dependency on `other`, such as that of a price on the item.

        At least `min_rows` rows must share their `other` value with another row, and the fraction
        of such groups that have several values must be below `tolerance`.
        """
        groups = self.values.groupby(other.text)
        sizes = groups.size()
        is_repeated = sizes > 1
        if sizes[is_repeated].sum() < min_rows:
            return False
        return bool((groups.nunique()[is_repeated] > 1).mean() < tolerance)

    def partitions(self, other: ColumnSample) -> bool:
        """Return whether no value occurs with two values of `other`, as an order has one user."""
        pairs = pd.concat([self.values, other.values], axis=1, join="inner").drop_duplicates()
        return pairs.iloc[:, 0].is_unique

    def is_independent_of(self, other: ColumnSample) -> bool:
        """Return whether rows that agree in `other` differ at least half as often as any rows."""
        groups = self.values.groupby(other.text)
        sizes = groups.size()
        is_repeated = sizes > 1
        row_count = sizes[is_repeated].sum()
        if row_count < MIN_GROUPED_ROWS:
            return False
        # Each row has the same weight, so that one large group does not dominate.
        counts = groups.value_counts()
        agreement = (counts * (counts - 1)).groupby(level=0).sum() / (sizes - 1)
        impurity_within_groups = 1 - agreement[is_repeated].sum() / row_count
        impurity_overall = 1 - (self.values.value_counts(normalize=True) ** 2).sum()
        return bool(impurity_within_groups >= impurity_overall / 2)
