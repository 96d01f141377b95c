"""The export of a model's embeddings as CSV files, for a vector database or another program."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from tagrec_cli.support.files import format_csv, open_atomic
from tagrec_cli.support.output_directory import FileGroup, OutputDirectory

FILE_NAMES = {entity_type: f"{entity_type}_vectors.csv" for entity_type in ("user", "item", "tag")}


def write_vectors(vectors: Mapping[str, pd.DataFrame], directory: Path) -> list[Path]:
    """Write one file for each entity type in `vectors`, and return the paths.

    The other files of an earlier export are removed, so that two models' vectors never mix.
    """
    output = OutputDirectory(directory, advice="export to another directory")
    output.validate_replaceable(FILE_NAMES.values())
    with output.lock(), output.stage() as staging_path:
        files = {}
        for entity_type, frame in vectors.items():
            name = FILE_NAMES[entity_type]
            files[name] = staging_path / name
            _write_frame(frame, files[name])
        output.commit(FileGroup.VECTORS, files, obsolete=FILE_NAMES.values())
    return [directory / name for name in files]


def _write_frame(frame: pd.DataFrame, path: Path) -> None:
    table = pa.Table.from_pandas(frame.reset_index(), preserve_index=False, nthreads=1)
    with open_atomic(path) as file:
        file.write(format_csv([table.column_names]).encode())
        csv.write_csv(table, file, csv.WriteOptions(include_header=False))
