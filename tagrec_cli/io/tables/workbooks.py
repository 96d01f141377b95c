"""Reading a sheet of an Excel or OpenDocument workbook, including its merged cells."""

import io
import zipfile
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from tagrec_cli.io.file_spec import Column, TableFile
from tagrec_cli.io.tables import file_content
from tagrec_cli.io.tables.dataframes import FrameTable, format_cell
from tagrec_cli.io.tables.header import HEAD_ROWS, TextRow, find_header, normalize_requested_names
from tagrec_cli.io.tables.table import quote_value
from tagrec_cli.support.errors import AmbiguousInputError, InputError, require_extra, suggest_name
from tagrec_cli.support.messages import warn

type SheetRows = dict[int, list[Any]]  # the cells of each non-blank row, by row number from 1
type CellRange = tuple[tuple[int, int], tuple[int, int]]  # first and last (row, column), from 0

_TABLE_NAMESPACE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


class WorkbookTable(FrameTable):
    """One sheet, loaded as a DataFrame that is indexed by the sheet's row numbers."""

    has_padded_cells = True
    has_decimal_point = False

    def __init__(self, spec: TableFile, requested_columns: Sequence[Column]) -> None:
        sheets, merged_ranges = _read_sheets(spec)
        heads = {name: _format_head_rows(rows) for name, rows in sheets.items()}
        sheet_name = _select_sheet(heads, requested_columns, spec)
        head_rows = heads[sheet_name]
        self.source = f"{spec.path}, sheet {quote_value(sheet_name)}"
        self.names, self.has_header, first_row_number = find_header(
            head_rows, spec, requested_columns, self.source
        )
        rows = {
            row_number: cells
            for row_number, cells in sheets[sheet_name].items()
            if row_number >= first_row_number
        }
        _fill_merged_cells(rows, merged_ranges.get(sheet_name, ()))
        _warn_about_error_cells(rows, self.source)
        values = [list(map(_convert_cell, cells)) for cells in rows.values()]
        column_indices = range(len(head_rows[0].fields))
        self.frame = pd.DataFrame(values or None, list(rows), column_indices, dtype=object)


def _read_sheets(spec: TableFile) -> tuple[dict[str, SheetRows], dict[str, list[CellRange]]]:
    """Return the rows and the merged ranges of `spec.sheet`, or of all sheets, by sheet name."""
    with require_extra("excel", f"{spec.path}: a workbook"):
        from python_calamine import CalamineError, CalamineWorkbook
    # Given a path, calamine would select the format by the extension.
    content = file_content.read_content(spec.path, file_content.MAX_IN_MEMORY_BYTES)
    if content.startswith(file_content.ZIP_MAGIC):
        members = zipfile.ZipFile(io.BytesIO(content)).infolist()
        file_content.validate_size(
            spec.path,
            sum(member.file_size for member in members),
            file_content.MAX_IN_MEMORY_BYTES,
            compressed_bytes=spec.path.stat().st_size,
        )
    try:
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(content))
        if spec.sheet is not None and spec.sheet not in workbook.sheet_names:
            advice = suggest_name(spec.sheet, workbook.sheet_names)
            raise InputError(f"{spec.path}: no sheet {quote_value(spec.sheet)}. {advice}")
        opendocument_ranges = _read_opendocument_ranges(content)
        is_excel = opendocument_ranges is None
        merged_ranges = opendocument_ranges or {}
        sheets = {}
        sheet_names = workbook.sheet_names if spec.sheet is None else [spec.sheet]
        for name in sheet_names:
            sheet: Any = workbook.get_sheet_by_name(name, load_merged_cells=is_excel)
            if is_excel:
                merged_ranges[name] = sheet.merged_cell_ranges
            rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
            sheets[name] = {
                row_number: cells
                for row_number, cells in enumerate(rows, 1)
                if row_number > spec.skip and any(str(cell).strip() for cell in cells)
            }
        return sheets, merged_ranges
    except (CalamineError, ElementTree.ParseError) as error:
        raise InputError(f"{spec.path}: cannot be read as a workbook: {error}.") from None


def _format_head_rows(rows: SheetRows) -> list[TextRow]:
    """Convert the first `rows` to text, without line feeds, which would shift the row numbers."""
    return [
        TextRow(row_number, [format_cell(cell).replace("\n", " ") for cell in cells])
        for row_number, cells in islice(rows.items(), HEAD_ROWS)
    ]


def _select_sheet(
    heads: dict[str, list[TextRow]], requested_columns: Sequence[Column], spec: TableFile
) -> str:
    """Return the name of the only sheet with `requested_columns`, or else with any table.

    `heads` has the first rows of each sheet.
    """
    table_sheets = [
        name for name, rows in heads.items() if sum(row.nonempty_count > 1 for row in rows) > 1
    ]
    requested_names = normalize_requested_names(requested_columns)
    matching_sheets = [
        name
        for name in table_sheets
        if any(requested_names <= row.normalized_fields for row in heads[name])
    ]
    candidates = matching_sheets or table_sheets or list(heads)[:1]
    if len(candidates) != 1:
        options = ", ".join(map(quote_value, candidates))
        raise AmbiguousInputError(f"{spec.path}: set 'sheet' to one of {options}.", "sheet")
    return candidates[0]


def _is_error_cell(cell: object) -> bool:
    """Return whether `cell` is calamine's object for a formula error such as #REF!."""
    return hasattr(cell, "value")


def _warn_about_error_cells(rows: SheetRows, source: str) -> None:
    """Warn with the number of error cells in `rows` and the location of the first."""
    errors = [
        (row_number, cell.value)
        for row_number, cells in rows.items()
        for cell in filter(_is_error_cell, cells)
    ]
    if errors:
        row_number, error = errors[0]
        warn(
            f"{source}, row {row_number}: {error} is treated as empty, "
            f"as are all {len(errors):,} error cell(s)."
        )


def _convert_cell(cell: object) -> object:
    """Return None for an empty or error cell, and otherwise the cell's value."""
    if cell == "" or _is_error_cell(cell):
        return None
    # A spreadsheet keeps 15 digits. Scientific notation marks a longer number as a rounded id.
    return f"{cell:.15E}" if isinstance(cell, float) and abs(cell) >= 1e15 else cell


def _fill_merged_cells(rows: SheetRows, ranges: Iterable[CellRange]) -> None:
    """Copy the value of each merged range from its top-left cell down its first column, in place.

    Values are not copied across columns: such ranges are captions or wide cells, not values of
    the other columns.
    """
    max_row_number = max(rows, default=0)
    for (first_row_index, column_index), (last_row_index, _) in ranges:
        source_row = rows.get(first_row_index + 1, [])
        if column_index >= len(source_row):
            continue
        last_row_number = min(last_row_index + 1, max_row_number)
        for row_number in range(first_row_index + 2, last_row_number + 1):
            if row_number in rows:
                rows[row_number][column_index] = source_row[column_index]


def _read_opendocument_ranges(content: bytes) -> dict[str, list[CellRange]] | None:
    """Return the merged ranges by sheet name, or None if `content` is not OpenDocument.

    Calamine does not report the merged ranges of this format.
    """
    if not content.startswith(file_content.ZIP_MAGIC):
        return None
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if "content.xml" not in archive.namelist():
            return None
        document = archive.read("content.xml")
    if b"number-rows-spanned" not in document:
        return {}
    sheets = ElementTree.fromstring(document).iter(f"{_TABLE_NAMESPACE}table")
    return {
        sheet.get(f"{_TABLE_NAMESPACE}name", ""): _find_merged_ranges(sheet) for sheet in sheets
    }


def _find_merged_ranges(sheet: ElementTree.Element) -> list[CellRange]:
    """Return the ranges of an OpenDocument `sheet` that cover several rows."""
    ranges = []
    row_index = 0
    for row in sheet.iter(f"{_TABLE_NAMESPACE}table-row"):
        column_index = 0
        for cell in row:
            row_count = _get_count_attribute(cell, "number-rows-spanned")
            if row_count > 1:
                last_row_index = row_index + row_count - 1
                ranges.append(((row_index, column_index), (last_row_index, column_index)))
            column_index += _get_count_attribute(cell, "number-columns-repeated")
        row_index += _get_count_attribute(row, "number-rows-repeated")
    return ranges


def _get_count_attribute(element: ElementTree.Element, attribute: str) -> int:
    return int(element.get(f"{_TABLE_NAMESPACE}{attribute}", 1))
