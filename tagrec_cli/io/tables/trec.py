"""Reading TREC run files: six fields per line, separated by any mix of spaces and tabs."""

import re
from collections.abc import Iterator, Sequence

from tagrec_cli.io.file_spec import Column, TableFile
from tagrec_cli.io.tables.blocks import TextBlock, count_character
from tagrec_cli.io.tables.delimited import DelimitedTable
from tagrec_cli.io.tables.header import HEAD_ROWS

TREC_COLUMNS = ["query", "Q0", "document", "rank", "score", "run"]
_SEPARATOR_COUNT = len(TREC_COLUMNS) - 1
_SPACES_TO_TABS = bytes.maketrans(b" ", b"\t")
_TREC_LINE = re.compile(rb"\s*\S+\s+[Qq]?0\s+\S+\s+\d+\s+\S+\s+\S+\s*")


def is_trec_run(first_block: TextBlock) -> bool:
    """Return whether the first lines of `first_block`, comments aside, have the TREC fields."""
    lines = first_block.text.split(b"\n", HEAD_ROWS)[:HEAD_ROWS]
    lines = [line for line in lines if line.strip() and not line.startswith(b"#")]
    return bool(lines) and all(map(_TREC_LINE.fullmatch, lines))


class TrecRunTable(DelimitedTable):
    """A TREC run. It is parsed as tab-separated, so a comma or "|" in a field is literal."""

    def __init__(
        self, spec: TableFile, requested_columns: Sequence[Column], first_block: TextBlock
    ) -> None:
        spec = spec.model_copy(update={"separator": "\t", "header": False, "lists": False})
        super().__init__(spec, requested_columns, _convert_to_tabs(first_block))

    def iter_blocks(self) -> Iterator[TextBlock]:
        return map(_convert_to_tabs, super().iter_blocks())


def _convert_to_tabs(block: TextBlock) -> TextBlock:
    """Return `block` with exactly one tab between fields. Only irregular text is split by line."""
    text = block.text if b"\t" in block.text else block.text.translate(_SPACES_TO_TABS)
    is_regular = b" " not in text and (
        count_character(text, "\t") == _SEPARATOR_COUNT * count_character(text, "\n")
    )
    if not is_regular:
        text = b"\n".join(b"\t".join(_split_fields(line)) for line in text.split(b"\n"))
    return TextBlock(text, block.first_line_number)


def _split_fields(line: bytes) -> list[bytes]:
    """Split `line` at whitespace or, if ids with spaces give too many fields, at tabs only."""
    fields = line.split()
    return fields if len(fields) <= len(TREC_COLUMNS) else line.split(b"\t")
