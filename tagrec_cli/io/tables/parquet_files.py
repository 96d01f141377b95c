"""Reading a Parquet file."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
lazy from pyarrow import parquet

from tagrec_cli.io.tables import file_content
from tagrec_cli.io.tables.table import SAMPLE_ROWS, InputTable, RowBatch
from tagrec_cli.support.errors import InputError


class ParquetTable(InputTable):
    """A Parquet file. `content` is its path or, for a compressed file, its decompressed bytes."""

    def __init__(self, path: Path, content: Path | pa.Buffer) -> None:
        # This registers the extension types of pandas, which Arrow would read as integers.
        pa.array(pd.PeriodIndex([], freq="D"))
        self.source = str(path)
        self._content = content
        with parquet.ParquetFile(content) as file:
            self.names = file.schema_arrow.names
            metadata = file.metadata
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        file_content.validate_size(path, sum(group.total_byte_size for group in row_groups))
        if metadata.num_rows > file_content.MAX_ROWS:
            raise InputError(f"{path}: has more than the limit of {file_content.MAX_ROWS:,} rows.")

    def iter_batches(self, sample: bool) -> Iterator[RowBatch]:
        yield RowBatch(
            partial(self._read_columns, sample),
            lambda row_index: f"{self.source}, row {row_index + 1}",
        )

    def _read_columns(self, sample: bool, column_indices: Sequence[int]) -> list[pa.Array]:
        """Read the columns at `column_indices`; with `sample`, only `SAMPLE_ROWS` rows."""
        names = [self.names[index] for index in column_indices]
        for name in names:
            self.get_column_index(name)  # raises if two columns have this name
        with parquet.ParquetFile(self._content) as file:
            rows = None
            if sample:
                rows = next(file.iter_batches(SAMPLE_ROWS, columns=names, use_threads=False), None)
            if not rows:
                rows = file.read(names, use_threads=False)
            return rows.select(names).columns
