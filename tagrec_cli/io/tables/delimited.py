"""Reading delimited text, such as CSV and TSV.

Arrow parses regular blocks. The slower `csv` module parses the first rows, from which the layout is
inferred, and blocks with irregular lines.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tagrec_cli.io.file_spec import Column, TableFile
from tagrec_cli.io.tables.blocks import TextBlock, read_blocks
from tagrec_cli.io.tables.column_names import is_known_column_name
from tagrec_cli.io.tables.header import HEAD_ROWS, TextRow, find_header, find_modal_width
from tagrec_cli.io.tables.table import InputTable, RowBatch, normalize_column_name
from tagrec_cli.support.errors import AmbiguousInputError, InputError
from tagrec_cli.support.messages import warn

_SEPARATORS = ("\t", "::", ";", ",", "|", " ")  # in order of preference
_HEAD_LINES = 20 * HEAD_ROWS  # allows for blank lines and multiline fields
_BLANK_CHARACTERS = " \t\xa0\x1a"  # old Windows tools end a file with Ctrl-Z


class DelimitedTable(InputTable):
    """A text file whose separator, header and layout are inferred unless `spec` sets them."""

    has_padded_cells = True

    def __init__(
        self, spec: TableFile, requested_columns: Sequence[Column], first_block: TextBlock
    ) -> None:
        csv.field_size_limit(2**31 - 1)  # MAX_FIELD_CHARACTERS applies instead
        self.spec = spec
        self.source = str(spec.path)
        self._short_line_numbers: set[int] = set()
        head_lines = first_block.text.split(b"\n", _HEAD_LINES)[:_HEAD_LINES]
        head = TextBlock(b"\n".join(head_lines), first_block.first_line_number)
        self.separator = spec.separator or self._infer_separator(head, requested_columns)
        self.has_decimal_point = self.separator == ","

        rows = self._parse_head_rows(head, self.separator)
        self._validate_head_rows(rows, requested_columns)
        self.is_adjacency_list = (
            _is_adjacency_list(rows, requested_columns) if spec.lists is None else spec.lists
        )
        self.names, self.has_header, self._first_line_number = find_header(
            rows, spec, () if self.is_adjacency_list else requested_columns, self.source
        )
        data_rows = [row for row in rows if row.line_number >= self._first_line_number]
        if self.is_adjacency_list:
            self.names = ["column_0", "column_1"]
            self.has_header = False
        elif self.separator != "," and _has_row_numbers(data_rows, len(self.names)):
            self.names.insert(0, "column_0")
            warn(
                f"{self.source}: the header has no name for the first column, "
                "which is treated as R's row numbers."
            )

    def warn_about_layout(self) -> None:
        """Warn about the rows that had too few fields."""
        if self._short_line_numbers:
            warn(
                f"{self.source}: {len(self._short_line_numbers):,} row(s), such as line "
                f"{min(self._short_line_numbers)}, have too few fields. "
                "Their last columns are treated as empty."
            )

    def iter_blocks(self) -> Iterator[TextBlock]:
        """Yield the text below the header."""
        return read_blocks(self.spec, self._first_line_number)

    def iter_batches(self, sample: bool) -> Iterator[RowBatch]:
        for block in self.iter_blocks():
            yield RowBatch(partial(self._parse_block, block), partial(self._locate_in_block, block))

    def _infer_separator(self, head: TextBlock, requested_columns: Sequence[Column]) -> str:
        """Return the separator that splits the most rows of `head` into equally many fields.

        Many values contain spaces, so a space is the separator only if no other one fits.
        """
        first_line = head.text.decode().strip().partition("\n")[0]
        has_no_separator = not any(separator in first_line for separator in _SEPARATORS[:-1])
        if has_no_separator and len(requested_columns) == 1:
            requested_name = normalize_column_name(str(requested_columns[0]))
            is_requested = normalize_column_name(first_line) == requested_name
            if is_requested or is_known_column_name(first_line):
                return "\t"  # a single column, whose ids may contain any other separator
        rows_by_separator = {
            separator: self._parse_head_rows(head, separator)
            for separator in _SEPARATORS
            if separator.encode() in head.text
        }
        space_separated_rows = rows_by_separator.pop(" ", [])
        if has_no_separator and _has_known_header(space_separated_rows):
            return " "  # as R writes a table, whose values may contain commas
        split_row_counts = (
            sum(len(row.fields) > 1 for row in rows) for rows in rows_by_separator.values()
        )
        if all(4 * count < len(space_separated_rows) for count in split_row_counts):
            return " "

        def score_separator(separator: str) -> tuple[int, int]:
            width, row_count = find_modal_width(rows_by_separator[separator])
            return row_count, width

        return max(rows_by_separator, key=score_separator)

    def _parse_head_rows(self, head: TextBlock, separator: str) -> list[TextRow]:
        """Parse the first `HEAD_ROWS` rows of `head`.

        Consecutive spaces count as one `separator`, unless single spaces give a regular table.
        """
        rows = list(islice(self._split_rows(head, separator), HEAD_ROWS))
        has_equal_widths = len({len(row.fields) for row in rows}) == 1
        is_regular = has_equal_widths and any(all(row.fields) for row in rows)
        if separator == " " and not is_regular:
            return [TextRow(row.line_number, list(filter(None, row.fields))) for row in rows]
        return rows

    def _validate_head_rows(self, rows: list[TextRow], requested_columns: Sequence[Column]) -> None:
        """Raise if `rows` have a single column unexpectedly, or start with their item count."""
        width, _ = find_modal_width(rows)
        if rows and width == 1 and len(requested_columns) != 1:
            location = self._format_location(rows[0].line_number)
            raise AmbiguousInputError(
                f"{location}: only one column found. Set 'separator'.", "separator"
            )
        starts_with_count = all(row.fields[0] == str(row.nonempty_count - 1) for row in rows)
        if starts_with_count and len({row.fields[0] for row in rows}) > 2:
            raise InputError(
                f"{self.source}: each line starts with the number of its items. "
                "Put the user's id there."
            )

    def _parse_block(self, block: TextBlock, column_indices: Sequence[int]) -> list[pa.Array]:
        """Parse the columns at `column_indices` with Arrow or, if that fails, with `csv`."""
        if not self.is_adjacency_list:
            columns = self._parse_with_arrow(block.text, column_indices)
            if not columns:
                blank_row = rb"\n(?:[ \t]|%b)++(?=\n)" % re.escape(self.separator.encode())
                nonblank_text = re.sub(blank_row, b"", b"\n" + block.text)
                columns = self._parse_with_arrow(nonblank_text, column_indices)
            if columns:
                return columns
        rows = [fields for _, fields in self._iter_padded_rows(block)]
        return [
            _cast_to_integers_if_lossless(pa.array([fields[index] for fields in rows], pa.string()))
            for index in column_indices
        ]

    def _parse_with_arrow(
        self, text: bytes, column_indices: Sequence[int]
    ) -> list[pa.Array] | None:
        """Parse the columns at `column_indices`. Return None unless each line is empty or a row."""
        delimiter = _get_single_byte_delimiter(self.separator)
        if delimiter != self.separator:
            text = text.replace(self.separator.encode(), delimiter.encode())
        has_quotes = self.spec.quotes is not False and b'"' in text
        if has_quotes and not _has_standard_quoting(text, delimiter):
            return None
        all_names = list(map(str, range(len(self.names))))
        included_names = list(map(str, column_indices))
        read_options = pyarrow.csv.ReadOptions(
            column_names=all_names, use_threads=False, block_size=len(text) + 1
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=delimiter, quote_char='"' if has_quotes else False
        )
        convert_options = pyarrow.csv.ConvertOptions(
            include_columns=included_names,
            column_types=dict.fromkeys(included_names, pa.string()),
            check_utf8=False,  # `read_blocks` has validated the encoding
        )
        with suppress(pa.ArrowInvalid):
            table = pyarrow.csv.read_csv(
                pa.BufferReader(text), read_options, parse_options, convert_options
            )
            columns = [
                _cast_to_integers_if_lossless(column.chunk(0))
                for column in table.columns
                if len(column)
            ]
            # If every column may have a blank value, a row may consist of separators only.
            if not all(map(_can_have_blank_values, columns)):
                return columns
        return None

    def _iter_padded_rows(self, block: TextBlock) -> Iterator[TextRow]:
        """Yield the rows of `block`, with short rows padded with empty fields.

        A line of an adjacency list gives one (user, item) row per item.
        """
        width = len(self.names)
        for line_number, fields in self._split_rows(block, self.separator, width):
            if self.is_adjacency_list:
                user, *items = filter(str.strip, fields)
                yield from (TextRow(line_number, [user, item]) for item in items or [""])
                continue
            if self.separator == " " and len(fields) != width:
                fields = list(filter(None, fields))
            if "".join(fields[width:]).strip():
                raise self._create_field_count_error(line_number, len(fields))
            if len(fields) < width:
                self._short_line_numbers.add(line_number)
            yield TextRow(line_number, fields + [""] * (width - len(fields)))

    def _create_field_count_error(self, line_number: int, field_count: int) -> InputError:
        """Describe a row with too many fields, and name the key that may resolve it."""
        message = (
            f"{self._format_location(line_number)}: {field_count} fields where the table has "
            f"{len(self.names)}. A value with {self.separator!r} in it must be in double quotes"
        )
        if self.spec.quotes is False:
            return AmbiguousInputError(f"{message}, which need 'quotes: true'.", "quotes")
        if not self.has_header or self.separator == " ":
            return AmbiguousInputError(
                f"{message}. If lines list a user's items, set 'lists: true'.", "lists"
            )
        return InputError(f"{message}.")

    def _split_rows(
        self, block: TextBlock, separator: str, width: int | None = None
    ) -> Iterator[TextRow]:
        """Yield the non-blank rows of `block`. Given the table's `width`, validate quotes too."""
        text = block.text.decode()
        if self.spec.quotes is not False and '"' in text:
            requote_field = partial(self._requote_field, block.first_line_number, width)
            text = re.sub(_build_quoted_field_pattern(separator), requote_field, text)
        delimiter = _get_single_byte_delimiter(separator)
        quoting: Any = csv.QUOTE_NONE if self.spec.quotes is False else csv.QUOTE_MINIMAL
        reader = csv.reader(
            io.StringIO(text.replace(separator, delimiter)), delimiter=delimiter, quoting=quoting
        )
        line_number = block.first_line_number
        for fields in reader:
            if "".join(fields).strip(_BLANK_CHARACTERS):
                if delimiter != separator:
                    fields = [field.replace(delimiter, separator) for field in fields]
                yield TextRow(line_number, fields)
            line_number = block.first_line_number + reader.line_num

    def _requote_field(
        self, first_line_number: int, width: int | None, field: re.Match[str]
    ) -> str:
        """Rewrite `field`, a match of `_build_quoted_field_pattern`, with standard CSV quoting.

        Otherwise the parser would drop the quotes of `"Weird Al" Yankovic`, and would read the rows
        after an unclosed quote as one field.
        """
        if width:
            self._validate_quotes(first_line_number, width, field)
        if field["standard"] is not None:
            return f'"{field["standard"]}"'
        value = field["literal"] or re.sub(r'\\(["\\])', r"\1", field["escaped"])
        return '"' + value.replace('"', '""') + '"'

    def _validate_quotes(self, first_line_number: int, width: int, field: re.Match[str]) -> None:
        """Raise if `field` has an unclosed quote, or joins lines that each have `width` fields."""
        text = field.string
        is_unclosed = (field["literal"] or "").count('"') % 2
        if not is_unclosed:
            if "\n" not in field[0] or self.spec.quotes:
                return
            if not self._has_one_row_per_line(text, field.start(), field.end(), width):
                return
        location = self._format_location(first_line_number + text.count("\n", 0, field.start()))
        if not is_unclosed:
            raise AmbiguousInputError(
                f"{location}: quotes join this line and the next, though each looks like a row. "
                "Set 'quotes: true' if they are one row, or else 'quotes: false'.",
                "quotes",
            )
        message = f"{location}: a quote is not closed. Close it or remove it"
        has_quoted_fields = f'"{self.separator}"' in text
        if has_quoted_fields or not self._has_one_row_per_line(text, 0, len(text) - 1, width):
            raise InputError(f"{message}.")  # other fields need their quotes
        raise AmbiguousInputError(
            f"{message}; if quotes are plain text here, set 'quotes: false'.", "quotes"
        )

    def _has_one_row_per_line(self, text: str, start: int, end: int, width: int) -> bool:
        """Return whether each line touching `text[start:end]` has `width` fields, quotes aside."""
        first_line_start = text.rfind("\n", 0, start) + 1
        last_line_end = text.index("\n", end)
        lines = text[first_line_start:last_line_end].split("\n")
        return all(line.count(self.separator) + 1 == width for line in lines if line)

    def _locate_in_block(self, block: TextBlock, row_index: int) -> str:
        row = next(islice(self._iter_padded_rows(block), row_index, None))
        return self._format_location(row.line_number)

    def _format_location(self, line_number: int) -> str:
        return f"{self.source}, line {line_number}"


def _get_single_byte_delimiter(separator: str) -> str:
    """Return `separator`, or a control character if it is longer than the parsers allow."""
    return separator if len(separator.encode()) == 1 else "\x1f"


def _build_quoted_field_pattern(separator: str) -> str:
    """Return a regular expression for a field that starts with a quote.

    In the group `standard`, inner quotes are doubled; in `escaped`, they follow a backslash. The
    group `literal` is a field that is not enclosed in quotes, so its quotes are part of the value.
    """
    boundary = re.escape(separator)
    padding = "" if separator == " " else " *"
    standard = rf'"(?P<standard>(?:[^"]++|"")*+)"{padding}'
    escaped = rf'"(?P<escaped>(?:[^"\\]++|\\.)*+)"{padding}'
    literal = r'(?P<literal>".*?)'
    return rf"(?m)(?:^|(?<={boundary})){padding}(?:{standard}|{escaped}|{literal})(?={boundary}|$)"


def _has_standard_quoting(text: bytes, delimiter: str) -> bool:
    """Return whether every field of `text` is unquoted, or is quoted within one line."""
    terminators = rf"\x{ord(delimiter):02x}\n"
    field = rf'(?:"(?:[^"\n\x1f]|"")*"| *(?:[^" {terminators}][^{terminators}]*)?)'
    pattern = rf"\A{field}(?:[{terminators}]{field})*\z"
    return pc.match_substring_regex(pa.scalar(text), pattern).as_py()


def _can_have_blank_values(column: pa.Array) -> bool:
    """Return whether a value of `column` is empty or starts with whitespace."""
    if column.type != pa.string():
        return False
    characters = np.frombuffer(column.buffers()[2], np.uint8)
    has_whitespace = characters.min(initial=255) <= ord(" ")
    if has_whitespace:
        return str(pc.min(column)) < "!"
    return pc.min(pc.binary_length(column)).as_py() == 0


def _cast_to_integers_if_lossless(strings: pa.Array) -> pa.Array:
    """Cast `strings` to integers if they all round-trip, as "7" does and "007" does not.

    Integer ids need no hashing.
    """
    if not len(strings) or not strings[0].as_py().isdigit():
        return strings
    offsets = np.frombuffer(strings.buffers()[1], np.int32, len(strings) + 1)
    digits = np.frombuffer(strings.buffers()[2], np.uint8, offsets[-1]) - ord("0")
    lengths = np.diff(offsets)
    max_length = lengths.max()
    if lengths.min() == 0 or max_length > 18 or digits.max() > 9:
        return strings
    first_digits = digits.take(offsets[:-1])
    if ((first_digits == 0) & (lengths > 1)).any():
        return strings
    # Ten digits below 4e9 include Unix timestamps in seconds.
    fits_32_bits = max_length < 10 or (max_length == 10 and first_digits.max() < 4)
    return strings.cast(pa.uint32() if fits_32_bits else pa.int64())


def _has_known_header(rows: list[TextRow]) -> bool:
    """Return whether the first of `rows` has two known column names and fits the other rows.

    Those must all have as many fields, or all have one more, which is R's row number.
    """
    names = rows[0].fields if rows else []
    extra_field_counts = {len(row.fields) - len(names) for row in rows[1:]}
    return sum(map(is_known_column_name, names)) >= 2 and extra_field_counts in ({0}, {1})


def _has_row_numbers(rows: list[TextRow], name_count: int) -> bool:
    """Return whether `rows` start with an unnamed increasing number, as R's write.table writes."""
    row_numbers = [
        int(row.fields[0])
        for row in rows
        if re.fullmatch(r"\d{1,9}", row.fields[0]) and len(row.fields) == name_count + 1
    ]
    return len(row_numbers) == len(rows) > 1 and row_numbers == sorted(set(row_numbers))


def _is_adjacency_list(rows: list[TextRow], requested_columns: Sequence[Column]) -> bool:
    """Return whether `rows` vary in length, and each has a distinct user id and then item ids."""
    has_only_ids = all(
        re.fullmatch(r"\S*\d\S*|", field.strip()) for row in rows[1:] for field in row.fields
    )
    has_distinct_users = len({row.fields[0] for row in rows}) == len(rows)
    has_varying_widths = len({len(row.fields) for row in rows[1:]}) > 2
    return (
        has_only_ids
        and has_distinct_users
        and has_varying_widths
        and set(requested_columns) <= {0, 1}
    )
