"""A merged cell gives its value to each of its rows."""

import zipfile

import pandas as pd
from openpyxl import Workbook

from tagrec_cli.io.file_spec import InteractionsFile
from tagrec_cli.io.tables import read_interactions

ROWS = [["ann", "x", 1], ["ann", "y", 2], ["ann", "z", 2], ["bob", "x", 4], ["bob", "y", 5]]


def read_rows(path):
    spec = InteractionsFile(path=path, user="user", item="item", value="plays")
    return read_interactions(spec).interactions.to_numpy().tolist()


def test_merged_index_cells_from_pandas_are_filled():
    frame = pd.DataFrame(ROWS, columns=["user", "item", "plays"]).set_index(["user", "item"])
    frame.to_excel("plays.xlsx", startrow=2, startcol=1)
    assert read_rows("plays.xlsx") == ROWS


def test_merged_titles_headers_and_captions_are_not_data():
    book = Workbook()
    for row in [
        ["Plays"],
        ["user", "item", "plays"],
        [None, None, None, "note"],
        *ROWS,
        ["Exported on Monday"],
    ]:
        book.active.append(row)
    for cells in ["A1:C1", "A2:A3", "B2:B3", "C2:C3", "A4:A6", "C5:C6", "A7:A8", "A9:C10"]:
        book.active.merge_cells(cells)
    book.save("plays.xlsx")
    assert read_rows("plays.xlsx") == ROWS


def test_merged_opendocument_cells_are_filled():
    def format_cell(text, row_span=1):
        attributes = f'office:value-type="string" table:number-rows-spanned="{row_span}"'
        return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"

    covered = "<table:covered-table-cell/>"
    rows = [
        [format_cell("user"), format_cell("item"), format_cell("plays")],
        [format_cell("ann", 3), format_cell("x"), format_cell(1)],
        [covered, format_cell("y"), format_cell(2, 2)],
        [covered, format_cell("z"), covered],
        [format_cell("bob", 2), format_cell("x"), format_cell(4)],
        [covered, format_cell("y"), format_cell(5)],
    ]
    margin = '<table:table-cell table:number-columns-repeated="2"/>'
    body = f'<table:table-row table:number-rows-repeated="2">{margin}</table:table-row>'
    body += "".join(f"<table:table-row>{margin}{''.join(row)}</table:table-row>" for row in rows)
    prefixes = ("office", "table", "text")
    namespaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in prefixes
    )
    with zipfile.ZipFile("plays.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {namespaces}><office:body><office:spreadsheet>"
            f'<table:table table:name="Plays">{body}</table:table>'
            "</office:spreadsheet></office:body></office:document-content>",
        )
    assert read_rows("plays.ods") == ROWS
