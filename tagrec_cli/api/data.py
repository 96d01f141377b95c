"""`Data`, the Python API's input of DataFrames and sparse matrices."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import pandas as pd

from tagrec_cli.api.frames import TableSource, read_frames, read_test_frame
from tagrec_cli.data.dataset import Dataset, Target, Task
from tagrec_cli.io.data_spec import FilterSpec
from tagrec_cli.io.encode import encode_dataset
from tagrec_cli.io.file_spec import ROLES, Keys, validate_roles
from tagrec_cli.io.held_out import attach_held_out
from tagrec_cli.io.input_schema import InputSchema
from tagrec_cli.io.raw import RawData
from tagrec_cli.support.errors import AmbiguousInputError, InputError, suggest_name
from tagrec_cli.support.schema import validate_section


class Data:
    """Interactions with optional tags, item names and attributes, validated like a config's files.

    `interactions` has the columns `user` and `item`, and optionally `value` or `event`, `time` and
    `session`. Without `user`, each session is a user. A cell of `item` may be a list.
    `tags`, one table or a list, has `tag`, `user` or `item` or both, and optionally `count` and
    `time`. `items` has `item` and optionally `name`. Each of its items is in the catalog, as is
    each item of a table of tags without users.

    Columns with other names are inferred as by `tagrec init`. `columns` maps a role to its column,
    or to None to disable it; `time` may be a list of a date and a clock column. A sparse matrix is
    users by items, or for tags items by tags, and its indices are the ids.

    `user_attributes` are columns of `users`, by default all except the ids. `item_attributes` are
    columns of `items`, whose names are then optional. `categorical` and `missing` apply to
    attributes as well as to `context`. `available_from` is a column of `items` too.

    The other arguments are the keys of the same names in a config's `data` section and its files.
    """

    def __init__(
        self,
        interactions: TableSource,
        tags: TableSource | Sequence[TableSource] | None = None,
        items: pd.DataFrame | None = None,
        *,
        users: pd.DataFrame | None = None,
        user_attributes: Sequence[str] | None = None,
        item_attributes: Sequence[str] = (),
        available_from: str | None = None,
        columns: Mapping[str, str | list[str] | None] | None = None,
        context: Sequence[str] = (),
        categorical: Sequence[str] = (),
        filter: Mapping[str, Any] | None = None,
        allow_seen: bool = False,
        target: Target = "item",
        weights: Mapping[str, float] | None = None,
        unrated: Sequence[float] | None = None,
        unrated_as: float | None = None,
        missing: Sequence[str | float] | None = None,
        anonymous_users: Sequence[str | float | None] | None = None,
        item_separator: str | None = None,
        tag_separator: str | None = None,
        list_separator: str | None = None,
        date_format: str | None = None,
        decimal: str | None = None,
        whole_ids: bool | None = None,
    ) -> None:
        provided_keys: Keys = dict(columns or {})
        validate_roles(provided_keys)
        context = _to_list(context)
        categorical = _to_list(categorical)
        if target not in get_args(Target) or (target == "tag" and context):
            raise InputError(
                f"target must be 'item' or 'tag', and 'tag' allows no context; "
                f"got target={target!r} and context={context}."
            )
        options = {
            "available_from": available_from,
            "context": context,
            "categorical": categorical,
            "weights": weights,
            "unrated": unrated,
            "unrated_as": unrated_as,
            "missing": missing,
            "anonymous_users": anonymous_users,
            "item_separator": item_separator,
            "tag_separator": tag_separator,
            "list_separator": list_separator,
            "date_format": date_format,
            "decimal": decimal,
            "whole_ids": whole_ids,
        }
        provided_keys |= {key: value for key, value in options.items() if value is not None}
        if tags is None:
            tags = []
        try:
            self._raw = read_frames(
                interactions,
                tags if isinstance(tags, list | tuple) else [tags],
                users,
                items,
                None if user_attributes is None else _to_list(user_attributes),
                _to_list(item_attributes),
                provided_keys,
            )
        except AmbiguousInputError as error:
            raise InputError(f"{error} {_format_advice(error.key)}") from None
        _validate_categorical(categorical, context, [interactions, users, items])
        self._filter = validate_section(FilterSpec, dict(filter or {}), "filter")
        self._allow_seen = bool(allow_seen)
        self._target = target
        self._feature_names = context
        self._datasets: dict[Task, Dataset] = {}

    @property
    def input_schema(self) -> InputSchema:
        """The schema by which the tables were read."""
        return self._raw.schema

    def build_dataset(
        self,
        task: Task,
        test: Data | TableSource | None = None,
        validation: Data | TableSource | None = None,
    ) -> Dataset:
        """Encode the data for `task`, unfiltered, with the held-out rows of a `given` split."""
        raw = self._raw
        if test is not None:
            raw = attach_held_out(
                raw,
                None if validation is None else self._read_test_data(validation),
                self._read_test_data(test),
            )
        elif validation is not None:
            raise InputError("`validation` requires `test`.")
        elif task in self._datasets:
            return self._datasets[task]
        dataset = encode_dataset(
            raw, task, self._feature_names, self._filter, self._allow_seen, self._target
        )
        return self._datasets.setdefault(task, dataset) if test is None else dataset

    def _read_test_data(self, test: Data | TableSource) -> RawData:
        """Return the tables of `test`, which must have the training data's context features."""
        if not isinstance(test, Data):
            return read_test_frame(test, self._raw, self._feature_names)
        for name in self._feature_names:
            if name not in test._feature_names:
                raise InputError(f"The test data lacks the context feature '{name}'.")
        return test._raw


def _to_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _format_advice(key: str) -> str:
    """Return a sentence that names the argument of `Data` for the config key `key`."""
    if key in ROLES:
        return f"Give it with Data(columns={{'{key}': ...}})."
    if key == "weights":
        return "Give it with Data(weights=...), or omit the column with columns={'event': None}."
    return f"Give it with Data({key}=...)."


def _validate_categorical(
    categorical: Sequence[str], context: Sequence[str], tables: Sequence[TableSource | None]
) -> None:
    """Raise if a name in `categorical` is neither a context feature nor a column of `tables`."""
    valid_names = list(context)
    for table in tables:
        valid_names.extend(getattr(table, "columns", ()))
    for name in categorical:
        if name not in valid_names:
            suggestion = suggest_name(str(name), map(str, valid_names))
            raise InputError(f"categorical has {name!r}, which no table has. {suggestion}")
