"""Reading a directory of part files as one table, following symbolic links."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from tagrec_cli.io.file_spec import TableFile
from tagrec_cli.io.tables.file_content import read_head, translate_read_errors
from tagrec_cli.io.tables.table import InputTable, RowBatch, quote_value
from tagrec_cli.support.errors import InputError, suggest_name
from tagrec_cli.support.messages import warn

type Partition = dict[str, str]  # URL-encoded values by column name

_PARTITION_PATTERN = r"([^/]+)=(?:__HIVE_DEFAULT_PARTITION__)?([^/]*)/"


class DirectoryTable(InputTable):
    """The part files that Spark, Dask and databases write, each opened by `open_part`.

    A Hive-style subdirectory such as `year=2024` adds a constant column to its part files.
    """

    def __init__(self, spec: TableFile, open_part: Callable[[TableFile], InputTable]) -> None:
        self.source = str(spec.path)
        if (spec.path / "_delta_log").exists():
            raise InputError(
                f"{self.source}: a Delta table, whose part files also hold deleted rows. "
                "Export it as Parquet."
            )
        self._partitions: dict[InputTable, Partition] = {}
        for path in filter(_has_content, list_data_files(spec.path)):
            table = open_part(spec.model_copy(update={"path": path}))
            self._partitions[table] = _parse_partition(path, spec.path)
        if not self._partitions:
            raise InputError(f"{self.source}: has no rows.")

        first_table, *other_tables = self._partitions
        self.names = self._list_column_names(first_table)
        self.has_header = first_table.has_header
        self.is_adjacency_list = first_table.is_adjacency_list
        self.has_padded_cells = first_table.has_padded_cells
        self.has_decimal_point = first_table.has_decimal_point
        self.separator = first_table.separator
        for table in other_tables:
            if mismatched_names := set(self._list_column_names(table)) ^ set(self.names):
                raise InputError(
                    f"{table.source} has other columns than {first_table.source}: only one has "
                    f"{quote_value(min(mismatched_names))}. "
                    "Give all part files the same header, or name one file."
                )

    def warn_about_layout(self) -> None:
        for table in self._partitions:
            table.warn_about_layout()

    def iter_batches(self, sample: bool) -> Iterator[RowBatch]:
        for table in self._partitions:
            for batch in table.iter_batches(sample):
                yield RowBatch(partial(self._read_batch, table, batch), batch.format_location)

    def _list_column_names(self, table: InputTable) -> list[str]:
        """Return the names of the stored columns and the partition columns of one part file."""
        # pandas stores an unnamed index in some part files and not in others.
        names = [name for name in table.names if not name.startswith("__index_level_")]
        return names + [name for name in self._partitions[table] if name not in names]

    def _read_batch(
        self, table: InputTable, batch: RowBatch, column_indices: Sequence[int]
    ) -> list[pa.Array]:
        """Read the directory's columns at `column_indices` from a `batch` of the part `table`."""
        names = [self.names[index] for index in column_indices]
        # At least one stored column is needed for the row count.
        stored_names = [name for name in names if name in table.names] or table.names[:1]
        arrays = batch.read_columns(list(map(table.get_column_index, stored_names)))
        stored_columns = dict(zip(stored_names, arrays, strict=True))
        row_count = len(arrays[0])
        partition = self._partitions[table]
        return [
            stored_columns[name]
            if name in stored_columns
            else pa.repeat(unquote(partition[name]), row_count)
            for name in names
        ]


def list_data_files(path: Path) -> list[Path]:
    """Return `[path]` for a file, or the part files of a directory. Raise if there are none."""
    if path.is_file():
        return [path]
    if not path.exists():
        suggestion = suggest_name(path.name, (sibling.name for sibling in path.parent.glob("*")))
        advice = f" {suggestion}" if suggestion.endswith("?") else ""
        raise InputError(f"{path}: no such file.{advice}")
    if not path.is_dir():
        raise InputError(f"{path}: not a regular file. Save it as one.")
    part_files = _list_part_files(path)
    if not part_files:
        raise InputError(f"{path}: an empty directory.")
    return part_files


def _has_content(path: Path) -> bool:
    """Return whether `path` is non-empty after decompression. Spark writes empty part files."""
    with translate_read_errors(path):
        head, _ = read_head(path, 1)
    return bool(head)


def _parse_partition(path: Path, directory: Path) -> Partition:
    """Return the values that subdirectories of `directory`, such as `year=2024`, give to `path`."""
    return dict(re.findall(_PARTITION_PATTERN, path.relative_to(directory).as_posix()))


def _list_part_files(directory: Path) -> list[Path]:
    """Return the sorted files of `_walk_files`, without the links that would duplicate rows."""
    root = directory.resolve()
    targets = dict(_walk_files(directory, (root,)))
    direct_targets = set()
    link_partitions = {}
    for path, target in targets.items():
        if target == root / path.relative_to(directory):
            direct_targets.add(target)
        else:
            link_partitions[path] = _parse_partition(path, directory)

    # A content-addressed store links equal part files of different partitions to one target.
    # Those links are not duplicates.
    partitions_by_target: dict[Path, list[Partition]] = {}
    duplicates = []
    for path in sorted(link_partitions, key=lambda link: -len(link_partitions[link])):
        partition = link_partitions[path]
        seen_partitions = partitions_by_target.setdefault(targets[path], [])
        is_covered = any(partition.items() <= seen.items() for seen in seen_partitions)
        if is_covered or targets[path] in direct_targets:
            duplicates.append(path)
        else:
            seen_partitions.append(partition)
    if duplicates:
        warn(
            f"{directory}: skipped {len(duplicates):,} link(s) to part files that are already "
            f"read, such as {duplicates[0]}."
        )
    return sorted(targets.keys() - duplicates)


def _walk_files(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[tuple[Path, Path]]:
    """Yield each non-empty file under `directory` and its resolved path.

    Hidden files and markers such as _SUCCESS are skipped. `ancestors` has the resolved directories
    from the root down to `directory`, to detect cycles.
    """
    for entry in sorted(directory.iterdir()):
        if entry.name.startswith((".", "_")):
            continue
        target = entry.resolve() if entry.is_symlink() else ancestors[-1] / entry.name
        if entry.is_file():
            if entry.stat().st_size:
                yield entry, target
        elif entry.is_dir():
            is_cycle = any(ancestor.is_relative_to(target) for ancestor in ancestors)
            if not is_cycle:
                yield from _walk_files(entry, (*ancestors, target))
        elif entry.is_symlink() and not entry.exists():
            raise InputError(
                f"{entry}: a broken symbolic link to {entry.readlink()}. "
                "Restore its target or remove it."
            )
