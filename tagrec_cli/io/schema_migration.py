"""The conversion of older model files' table descriptions to the stored form of `InputSchema`."""

from collections.abc import Mapping
from typing import Any

_VERSION_2_DIALECT_KEYS = ("encoding", "separator", "header", "skip", "quotes", "lists", "sheet")


def migrate_version_2_columns(columns: Mapping[str, Any] | None) -> dict[str, Any]:
    """Convert `origin["columns"]` of a version 2 model file to a serialized `InputSchema`.

    `columns` has the config keys of each table by section, with a list for `tags`. It is None for
    a built-in dataset and in version 1. Neither version stored resolved formats.
    """
    schema: dict[str, Any] = {}
    for section, keys in (columns or {}).items():
        if section == "tags":
            schema[section] = [_migrate_table(file_keys) for file_keys in keys]
        else:
            schema[section] = _migrate_table(keys)
    return schema


def _migrate_table(keys: Mapping[str, Any]) -> dict[str, Any]:
    dialect = {key: value for key, value in keys.items() if key in _VERSION_2_DIALECT_KEYS}
    columns = {key: value for key, value in keys.items() if key not in dialect}
    return {"columns": columns, "dialect": dialect or None}
