"""Formatting tables as aligned plain text for a terminal, or as Markdown."""

from collections.abc import Container, Iterable, Sequence

TextRows = Sequence[Sequence[str]]


def escape_control_characters(text: str) -> str:
    """Replace line breaks and terminal control codes in `text` with backslash escapes."""
    if text.isprintable():
        return text
    return "".join(
        character if character.isprintable() or character == "\xa0" else ascii(character)[1:-1]
        for character in text
    )


def pad_cells(rows: TextRows, right: Container[int] = ()) -> list[list[str]]:
    """Pad each cell to its column's width. `right` has the indices of right-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def pad_cell(cell: str, column: int) -> str:
        return cell.rjust(widths[column]) if column in right else cell.ljust(widths[column])

    return [[pad_cell(cell, column) for column, cell in enumerate(row)] for row in rows]


def format_plain_table(rows: TextRows, right: Container[int] = ()) -> str:
    """Format `rows` in aligned columns. `right` has the indices of right-aligned columns."""
    escaped_rows = [[escape_control_characters(cell) for cell in row] for row in rows]
    return "\n".join("  ".join(row).rstrip() for row in pad_cells(escaped_rows, right))


def format_markdown_table(header: Sequence[str], rows: TextRows, aligned: bool = False) -> str:
    """Format a Markdown table from cells that are already escaped.

    `aligned` pads the columns, which suits short cells that are also read as plain text.
    """
    delimiter_row = "|---" * len(header) + "|"
    if aligned:
        header, *rows = pad_cells([header, *rows])
        delimiter_row = format_markdown_row(["-" * len(name) for name in header])
    return "\n".join([format_markdown_row(header), delimiter_row, *map(format_markdown_row, rows)])


def format_markdown_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"
