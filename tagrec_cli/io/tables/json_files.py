"""Reading JSON Lines and JSON arrays of objects."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.json

from tagrec_cli.io.file_spec import TableFile
from tagrec_cli.io.tables import file_content
from tagrec_cli.io.tables.blocks import TextBlock, read_blocks
from tagrec_cli.io.tables.dataframes import FrameTable, convert_columns, convert_series
from tagrec_cli.io.tables.table import InputTable, RowBatch, quote_value
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn


def is_json_lines(first_block: TextBlock) -> bool:
    """Return whether one of the first two lines of `first_block` looks like a JSON object."""
    first_lines = first_block.text.lstrip().split(b"\n", 2)[:2]
    return any(re.fullmatch(rb'\{ *".*\}', line.strip()) for line in first_lines)


class JsonLinesTable(InputTable):
    """A file with one JSON object per line. The keys in its first block are the columns."""

    def __init__(self, spec: TableFile, first_block: TextBlock) -> None:
        self.spec = spec
        self.source = str(spec.path)
        frame = self._parse_objects(first_block)
        self.names = list(frame)
        # Arrow's own type inference would convert strings to timestamps and drop their time zones.
        self._column_types = [convert_series(frame[name]).type for name in frame]

    def iter_batches(self, sample: bool) -> Iterator[RowBatch]:
        for block in read_blocks(self.spec, self.spec.skip + 1):
            yield RowBatch(partial(self._parse_block, block), partial(self._locate_in_block, block))

    def _locate_in_block(self, block: TextBlock, row_index: int) -> str:
        return f"{self.source}, line {self._parse_objects(block).index[row_index]}"

    def _parse_block(self, block: TextBlock, column_indices: Sequence[int]) -> list[pa.Array]:
        """Parse the columns at `column_indices` with Arrow or, if that fails, with `json`."""
        schema = pa.schema(
            (self.names[index], self._column_types[index]) for index in column_indices
        )
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=len(block.text) + 1)
        try:
            table = pyarrow.json.read_json(
                pa.BufferReader(block.text), options, pyarrow.json.ParseOptions(schema)
            )
            keys = table.column_names
            columns = table.select(schema.names).columns
        except pa.ArrowException:  # a malformed line, or a type that differs from the first block's
            frame = self._parse_objects(block)
            keys = list(frame)
            columns = convert_columns(frame.reindex(columns=self.names), column_indices)
        if new_keys := [key for key in keys if key not in self.names]:
            warn(
                f"{self.source}: keys that the first lines lack are ignored, such as "
                f"{quote_value(new_keys[0])}. To use one, add it to the first line, as null."
            )
        return columns

    def _parse_objects(self, block: TextBlock) -> pd.DataFrame:
        """Parse `block` with `json` into a DataFrame that is indexed by line number."""
        objects = {}
        lines = block.text.decode().split("\n")
        for line_number, line in enumerate(lines, block.first_line_number):
            if not line.strip():
                continue
            try:
                objects[line_number] = {**json.loads(line)}  # TypeError unless it is an object
            except ValueError, TypeError, RecursionError:
                raise InputError(
                    f"{self.source}, line {line_number}: expected one whole JSON object."
                ) from None
        return pd.DataFrame(list(objects.values()), list(objects), dtype=object)


def read_json_array(path: Path) -> FrameTable:
    """Load a JSON array of objects into memory, as a table with rows numbered from 1."""
    try:
        objects = json.loads(file_content.read_content(path, file_content.MAX_IN_MEMORY_BYTES))
        objects = [{**element} for element in objects]  # TypeError unless all are objects
    except (ValueError, TypeError, RecursionError) as error:
        raise InputError(f"{path}: expected a JSON array of objects: {error}.") from None
    return FrameTable(pd.DataFrame(objects, range(1, len(objects) + 1), dtype=object), str(path))
