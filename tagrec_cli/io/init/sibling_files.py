"""Discovery of item names and tag names in the directory of an input file."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from tagrec_cli.io.inference.column_inference import ColumnInference
from tagrec_cli.io.inference.side_tables import infer_item_columns
from tagrec_cli.io.input_schema import ItemSchema
from tagrec_cli.io.tables import column_names, open_input_file
from tagrec_cli.io.tables.checks import KnownIds
from tagrec_cli.io.tables.reader import read_table
from tagrec_cli.io.tables.table import normalize_column_name
from tagrec_cli.support.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".gz", ".parquet", ".xlsx", ".jsonl")
MAX_SIBLINGS = 50
MAX_FILE_BYTES = 500 * 10**6
MAX_WORKBOOK_BYTES = 5 * 10**6  # a workbook must be read whole to get its header


def find_item_names(
    interactions_path: Path, known_ids: KnownIds
) -> ColumnInference[ItemSchema] | None:
    """Return the columns of the first file, at or next to `interactions_path`, with item names."""
    return _search_directory(interactions_path, partial(_match_item_names, known_ids))


def find_tag_names(tags_path: Path, tag_column: str) -> Path | None:
    """Return a file next to `tags_path` that maps the ids in `tag_column` to names."""

    def match_tag_names(path: Path) -> Path | None:
        if path == tags_path:
            return None
        columns = ColumnInference(ItemSchema, open_input_file({"path": path}), {}).columns
        has_tag_ids = len(columns) == 2 and normalize_column_name(
            columns[0].name
        ) == normalize_column_name(tag_column)
        return path if has_tag_ids and not columns[1].is_numeric else None

    return _search_directory(tags_path, match_tag_names)


def _match_item_names(known_ids: KnownIds, path: Path) -> ColumnInference[ItemSchema] | None:
    """Return the columns of `path` if it has the names of most known items.

    Names must distinguish the items, unlike a track's artist, and be the same in all rows of an
    item, unlike a review's title.
    """
    keys = {"path": path}
    inference = infer_item_columns(open_input_file(keys), keys, known_ids)
    if not inference.get_assigned("name"):
        return None
    ids, names = inference.get_assigned("item", "name")
    known_items = known_ids["item"]
    is_named_for_items = (
        column_names.rank_column_name(path.stem.removesuffix("s"), "item") is not None
    )
    is_catalog = ids.name.lower() == "id" and is_named_for_items
    if not is_catalog and normalize_column_name(str(ids.key)) != normalize_column_name(
        str(known_items.name)
    ):
        return None
    is_distinctive = 2 * names.values.nunique() > ids.values.nunique()
    if column_names.rank_column_name(names.name, "name") is None or not is_distinctive:
        return None
    has_repeated_ids = 5 * ids.values.duplicated().sum() > len(ids.values)
    is_log = has_repeated_ids or inference.find_by_role("user")
    if is_log and not names.is_determined_by(ids, min_rows=2, tolerance=0.25):
        return None
    named_items = read_table(inference.table, inference.build_schema()).rows["item"].cat.categories
    coverage = (named_items.get_indexer(known_items) >= 0).mean()
    if coverage <= 0.5:
        return None
    if is_log:
        return inference
    with suppress(InputError):
        with_content = infer_item_columns(inference.table, keys, known_ids, with_content=True)
        with_content.read()
        return with_content
    return inference


def _search_directory[T](first_path: Path, match: Callable[[Path], T | None]) -> T | None:
    """Return the first result of `match` on `first_path` or another table in its directory.

    Errors and warnings are suppressed, since the user did not ask for these files.
    """
    paths = [path for path in first_path.parent.glob("*") if path.suffix.lower() in TABLE_SUFFIXES]
    paths.sort(key=lambda path: (path.name != first_path.name, path))
    for path in paths[:MAX_SIBLINGS]:
        max_bytes = MAX_WORKBOOK_BYTES if path.suffix.lower() == ".xlsx" else MAX_FILE_BYTES
        with suppress(InputError, OSError), warnings.catch_warnings(action="ignore"):
            result = match(path) if path.stat().st_size < max_bytes else None
            if result is not None:
                return result
    return None
