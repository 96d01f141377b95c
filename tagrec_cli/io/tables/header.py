"""Detecting the header, if there is one, among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tagrec_cli.io.file_spec import Column, TableFile
from tagrec_cli.io.tables.column_names import is_known_column_name
from tagrec_cli.io.tables.table import normalize_column_name
from tagrec_cli.support.errors import AmbiguousInputError, InputError
from tagrec_cli.support.messages import warn

HEAD_ROWS = 100  # the layout is inferred from this many rows
_DIGIT = re.compile(r"\d")
_NUMBER_OR_DATE = re.compile(r"[-+.,/: ]*\d[-+.,/:\d TZeE]*")


class TextRow(NamedTuple):
    """The fields of one row, and the line or sheet row at which it starts, from 1."""

    line_number: int
    fields: list[str]

    @property
    def nonempty_count(self) -> int:
        return sum(bool(field.strip()) for field in self.fields)

    @property
    def normalized_fields(self) -> set[str]:
        return set(map(normalize_column_name, self.fields))


def find_modal_width(rows: list[TextRow]) -> tuple[int, int]:
    """Return the most common field count above 1 and how many `rows` have it, or (1, 0)."""
    widths = Counter(len(row.fields) for row in rows if len(row.fields) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def normalize_requested_names(requested_columns: Sequence[Column]) -> set[str]:
    """Return the normalized names in `requested_columns`, omitting indices and `column_N`."""
    return {
        normalize_column_name(name)
        for name in requested_columns
        if isinstance(name, str) and not re.fullmatch(r"(column_)?\d+", name)
    }


def find_header(
    rows: list[TextRow], spec: TableFile, requested_columns: Sequence[Column], source: str
) -> tuple[list[str], bool, int]:
    """Return the column names, whether `rows` has a header, and the first data line's number.

    A column without a name is called `column_N`, where N is its index.
    """
    if not rows:
        raise InputError(f"{source}: has no rows.")
    requested_names = normalize_requested_names(requested_columns)
    header: TextRow | None = None
    is_certain = True
    if spec.header is not False:
        header, is_certain = _detect_header_row(rows, spec, requested_names)
    uncommented_rows = [row for row in rows if not _is_comment(row)] or rows
    skipped_count = rows.index(header or uncommented_rows[0])
    if skipped_count:
        warn(f"{source}: skipped {skipped_count} line(s) above the table.")
    if header is None:
        width, _ = find_modal_width(uncommented_rows)
        return _fill_empty_names([""] * width), False, uncommented_rows[0].line_number

    # Columns that are requested only by index suggest a file without a header.
    if not is_certain and not spec.header and requested_columns and not requested_names:
        raise create_ambiguous_header_error(f"{source}, line {header.line_number}")
    names = _extract_column_names(header, rows[skipped_count + 1 :])
    header_line_count = 1 + sum(name.count("\n") for name in header.fields)
    return _fill_empty_names(names), True, header.line_number + header_line_count


def create_ambiguous_header_error(location: str) -> InputError:
    return AmbiguousInputError(
        f"{location}: this may be a header or data. Set 'header' to true or false.", "header"
    )


def _extract_column_names(header: TextRow, data_rows: list[TextRow]) -> list[str]:
    """Return the fields of `header`, adjusted to the width of `data_rows` if no value is lost."""
    width, _ = find_modal_width(data_rows)
    names = [name.strip() for name in header.fields]
    if names[0] == "#" and len(names) == width + 1:  # as NumPy writes a header
        names = names[1:]
    # Some exports end only the header, or only the data rows, with a separator.
    common_width = min(width, len(names))
    if not any("".join(row.fields[common_width:]).strip() for row in (header, *data_rows)):
        names = (names + [""] * width)[:width]
    return names


def _fill_empty_names(names: list[str]) -> list[str]:
    return [name or f"column_{index}" for index, name in enumerate(names)]


def _detect_header_row(
    rows: list[TextRow], spec: TableFile, requested_names: set[str]
) -> tuple[TextRow | None, bool]:
    """Return the most likely header among `rows`, or None, and whether it is certainly not data.

    In order of preference, it is the row with the most `requested_names`, a row with two known
    column names, or the first complete row if that has no numbers.
    """
    last_row_width = rows[-1].nonempty_count
    complete_rows = [
        row
        for row in rows
        if row.nonempty_count >= max(2, last_row_width - 1) and not _is_comment(row)
    ]
    # A title may look like one data row, but not like two.
    data_rows = [row for row in complete_rows if row.nonempty_count > 2 and _has_numbers(row)]
    candidate_count = rows.index(data_rows[1]) if len(data_rows) > 1 else HEAD_ROWS // 4
    best_row = max(
        rows[:candidate_count], key=lambda row: len(requested_names & row.normalized_fields)
    )
    if requested_names & best_row.normalized_fields:
        return best_row, True

    for row_index, row in enumerate(rows):
        if _count_known_names(row, rows[row_index + 1 :]) >= 2:
            return row, not _has_numbers(row)
        if row.nonempty_count >= last_row_width > 1 and not _is_comment(row):
            break

    first_row = complete_rows[0] if complete_rows else rows[0]
    if spec.header:
        return first_row, False
    if _has_numbers(first_row):
        return None, False
    if requested_names or _is_unlike_data(first_row, rows[rows.index(first_row) + 1 :]):
        return first_row, False
    return None, False


def _is_comment(row: TextRow) -> bool:
    """Return whether `row` is a comment or Excel's `sep=` line."""
    first_field = row.fields[0]
    if first_field in ("#", "%"):
        return True
    return first_field.startswith(("#", "sep=")) and row.nonempty_count == 1


def _has_numbers(row: TextRow) -> bool:
    """Return whether any field of `row` is a number or a date."""
    return any(_NUMBER_OR_DATE.fullmatch(field.strip()) for field in row.fields)


def _get_nonempty_values(rows: list[TextRow], column_index: int) -> list[str]:
    values = (row.fields[column_index] for row in rows if column_index < len(row.fields))
    return list(filter(str.strip, values))


def _count_known_names(row: TextRow, later_rows: list[TextRow]) -> int:
    """Count the fields of `row` that are known column names and do not recur in their column.

    An item called "book" recurs, whereas a column name "book" recurs only in a repeated header.
    """
    later_rows = [later_row for later_row in later_rows if later_row.fields != row.fields]
    return sum(
        is_known_column_name(name) and name not in _get_nonempty_values(later_rows, column_index)
        for column_index, name in enumerate(row.fields)
    )


def _is_unlike_data(row: TextRow, later_rows: list[TextRow]) -> bool:
    """Return whether a field of `row` looks like a column name.

    It does if it is a known name, or if it has no digit and every value below it has one.
    """
    if _count_known_names(row, later_rows):
        return True
    for column_index, name in enumerate(row.fields):
        if name.strip() and not _DIGIT.search(name):
            values = _get_nonempty_values(later_rows, column_index)
            if values and all(map(_DIGIT.search, values)):
                return True
    return False
