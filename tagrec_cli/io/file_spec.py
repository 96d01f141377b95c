"""The config sections that describe a table: its columns and, for a file, its path and dialect."""

import io
import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from tagrec_cli.support.errors import InputError, suggest_name
from tagrec_cli.support.schema import ConfigPath, Section

CONTENT_ROLES = ("available_from",)
"""The roles in a table of items that only `init` infers."""
ROLES = (
    *("user", "item", "session", "value", "event", "time", "tag", "count", "name", "context"),
    *CONTENT_ROLES,
)
TIME_UNITS = {"seconds": 1, "milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
DATE_FORMATS = ("day_first", "month_first", "year_first", "excel", *TIME_UNITS)
POSITION_FORMAT = "position"  # the `date_format` of numbers that only order one user's interactions
CLOCK_DIRECTIVE = "%[HI]"  # starts the part of a `date_format` pattern that describes a clock time

type Keys = dict[str, Any]
"""Some of a table's config keys, not yet validated.

An absent key is left to inference. A role with the value None is disabled.
"""


def validate_roles(columns: Iterable[str]) -> None:
    """Validate the keys of the Python API's argument `columns`. Context has its own argument."""
    valid_roles = [role for role in ROLES if role != "context"]
    for role in columns:
        if role not in valid_roles:
            suggestion = suggest_name(str(role), valid_roles)
            raise InputError(f"columns: unknown key '{role}'. {suggestion}")


def _validate_column(value: Any) -> Any:
    if isinstance(value, str) or (type(value) is int and value >= 0):
        return value
    raise ValueError(
        f"expected a column's name, quoted if necessary, or its position from 0, not {value!r:.60}"
    )


def _validate_column_or_list(value: Any) -> Any:
    if isinstance(value, list) and value:
        return [_validate_column(column) for column in value]
    return _validate_column(value)


def _validate_time_columns(value: Any) -> Any:
    if not isinstance(value, list):
        return None if value is None else _validate_column(value)
    if len(value) != 2:
        raise ValueError(f"expected one column, or a date and a clock column, not {value!r:.60}")
    return _validate_column_or_list(value)


def _validate_date_format(date_format: str | None, names: Sequence[str]) -> str | None:
    if date_format is None or date_format in names or "%" in date_format:
        return date_format
    raise ValueError(
        f"expected {', '.join(names)} or a pattern such as '%d/%m/%Y', not '{date_format}'"
    )


Column = Annotated[int | str, BeforeValidator(_validate_column)]
"""A column's name, or its index from 0."""

DateFormat = Annotated[
    str | None, AfterValidator(lambda name: _validate_date_format(name, DATE_FORMATS))
]
_DATE_FORMAT_DESCRIPTION = (
    "The format of `time`, if it is ambiguous: "
    f"{', '.join(f'`{name}`' for name in DATE_FORMATS)} or a pattern such as `%d/%m/%Y %H:%M`."
)


class FileDialect(Section):
    """How a file is split into rows and columns. A key that is None is detected from the file."""

    encoding: str | None = Field(
        default=None, description="The text encoding, if it is not detected."
    )
    separator: str | None = Field(
        default=None, description="The column separator (delimiter), if it is not detected."
    )
    header: bool | None = Field(
        default=None, description="Whether the first row is a header, if that is ambiguous."
    )
    skip: int = Field(
        default=0, ge=0, description="The number of leading lines to skip, such as a title."
    )
    quotes: bool | None = Field(
        default=None,
        description="Whether double quotes enclose fields. With `false` they are literal text.",
    )
    lists: bool | None = Field(
        default=None,
        description="Whether each line is an adjacency list: an id (column 0) and then a list of "
        "any length (column 1).",
    )
    sheet: str | None = Field(
        default=None, description="The sheet of a workbook, if several sheets match."
    )

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str | None) -> str | None:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding or "utf-8")
        except LookupError:
            raise ValueError(f"unknown encoding '{encoding}'") from None
        return encoding

    @field_validator("separator")
    @classmethod
    def _validate_separator(cls, separator: str | None) -> str | None:
        if separator is not None and (not separator or set(separator) & set('"\r\n\0')):
            raise ValueError("expected one or more characters other than quotes and line ends")
        return "\t" if separator in ("tab", r"\t") else separator


class _FilePath(Section):
    """A separate base class, so that `path` is the first field of `TableFile`."""

    path: ConfigPath = Field(
        description="The file, or a directory of partitions, relative to the config."
    )


class TableFile(FileDialect, _FilePath):
    """The path and the dialect of a file."""


class TableColumns(Section):
    """The roles of a table's columns, and the formats that the user set for their values."""

    decimal: Literal[".", ","] | None = Field(
        default=None, description="The decimal mark, if the numbers are ambiguous."
    )
    whole_ids: bool = Field(default=False, description="Read an id such as `7.0` as `7`.")

    def get_roles(self) -> dict[str, Column]:
        """Return the column of each role. Columns in a list get roles such as `context.0`."""
        columns: dict[str, Column] = {}
        for role in ROLES:
            value = getattr(self, role, None)
            if isinstance(value, list):
                columns |= {f"{role}.{index}": column for index, column in enumerate(value)}
            elif value is not None:
                columns[role] = value
        return columns

    def get_columns(self) -> list[Column]:
        """Return all the columns to read."""
        return list(self.get_roles().values())


def _validate_categorical(categorical: list[Column], columns: list[Column], key: str) -> None:
    for column in categorical:
        if column not in columns:
            raise ValueError(f"'categorical' has {column!r}, which is not in '{key}'")


class InteractionColumns(TableColumns):
    """The column roles and value formats of a table of interactions."""

    user: Column | None = Field(
        default=None,
        description="The column of user ids. Without it, each `session` is a user.",
    )
    item: Column = Field(
        description="The column of item ids, or a field of a list of records, as in `events.aid`."
    )
    session: Column | None = Field(
        default=None, description="The column of session, basket or order ids."
    )
    anonymous_users: list[str | int | float | None] = Field(
        default=[],
        description="Placeholder user ids, such as 0 for guests. Their rows, and those without a "
        "user id, count by `session`, or else are skipped.",
    )
    item_separator: str | None = Field(
        default=None,
        description="The separator between the items in a cell, which are in order; `'[]'` for "
        "list literals such as `[1, 2]`.",
    )
    value: Column | None = Field(
        default=None,
        description="The column of counts, ratings or 0/1 labels. Without it, each row counts 1.",
    )
    event: Column | None = Field(
        default=None, description="The column of event types, instead of `value`."
    )
    weights: dict[str, float] = Field(
        default={}, description="The value of a row, for every event type in `event`."
    )
    unrated: list[float] | None = Field(
        default=None,
        description='Sentinel values that mean "not rated", such as -1. Their rows are skipped.',
    )
    unrated_as: float | None = Field(
        default=None, description="Keep the `unrated` rows, with this value."
    )
    time: Annotated[Column | list[Column] | None, BeforeValidator(_validate_time_columns)] = Field(
        default=None,
        description="The column of dates or timestamps, or a list of a date and a clock column.",
    )
    date_format: str | None = Field(
        default=None,
        description=f"{_DATE_FORMAT_DESCRIPTION} With `{POSITION_FORMAT}`, its numbers only order "
        "one user's rows.",
    )
    context: list[Column] = Field(default=[], description="The columns of context features.")
    categorical: list[Column] = Field(
        default=[], description="The context columns whose numbers are category codes."
    )
    missing: list[str | int | float] = Field(
        default=[], description="Additional markers of a missing context value, such as -1."
    )

    @field_validator("date_format")
    @classmethod
    def _validate_time_format(cls, date_format: str | None) -> str | None:
        return _validate_date_format(date_format, (*DATE_FORMATS, POSITION_FORMAT))

    @field_validator("anonymous_users", mode="before")
    @classmethod
    def _normalize_placeholders(cls, ids: Any) -> Any:
        """Accept one id without a list, and NaN for an empty cell."""
        ids = [ids] if isinstance(ids, str | int | float) else ids
        if not isinstance(ids, list | tuple):
            return ids
        return [None if isinstance(id_, float) and math.isnan(id_) else id_ for id_ in ids]

    @field_validator("weights", mode="before")
    @classmethod
    def _convert_event_types_to_text(cls, weights: Any) -> Any:
        """Undo YAML's parsing of event types such as 1 and true."""
        if not isinstance(weights, dict):
            return weights
        return {str(event_type): weight for event_type, weight in weights.items()}

    @model_validator(mode="after")
    def _validate_key_combinations(self) -> Self:
        """Reject keys that conflict, or that lack a key they depend on."""
        _validate_categorical(self.categorical, self.context, "context")
        if self.user is None and self.session is None:
            raise ValueError("give 'user', 'session' or both")
        if self.anonymous_users and self.user is None:
            raise ValueError("'anonymous_users' needs a 'user' column")
        if self.date_format == POSITION_FORMAT and isinstance(self.time, list):
            raise ValueError(f"'date_format: {POSITION_FORMAT}' needs one 'time' column, not two")
        if (self.event is not None) != bool(self.weights):
            raise ValueError("'event' and 'weights' must be set together")
        if self.event is not None and self.value is not None:
            raise ValueError("give 'value' or 'event', not both")
        if self.unrated and self.value is None:
            raise ValueError("'unrated' needs a 'value' column")
        if self.unrated_as is not None and not self.unrated:
            raise ValueError("'unrated_as' needs 'unrated'")
        return self


class TagColumns(TableColumns):
    """The column roles and value formats of a table of tag assignments."""

    tag: Annotated[Column | list[Column], BeforeValidator(_validate_column_or_list)] = Field(
        description="The column of tags, or a list of columns. In a list, a one-hot column of 0 "
        "and 1 is itself a tag."
    )
    user: Column | None = Field(default=None, description="The column of user ids.")
    item: Column | None = Field(default=None, description="The column of item ids.")
    count: Column | None = Field(
        default=None, description="The column of counts. Without it, each row counts 1."
    )
    time: Column | None = Field(
        default=None, description="The column of the tag assignments' dates or timestamps."
    )
    date_format: DateFormat = Field(default=None, description=_DATE_FORMAT_DESCRIPTION)
    tag_separator: str | None = Field(
        default=None,
        description="The separator between the tags in a cell, if it is not detected; `''` for "
        "none.",
    )

    @model_validator(mode="after")
    def _require_id_column(self) -> Self:
        if self.user is None and self.item is None:
            raise ValueError("give 'user', 'item' or both")
        return self


class AttributeColumns(TableColumns):
    """The attribute columns of a table of users or items."""

    attributes: list[Column] = Field(
        default=[],
        description="The columns of categorical or numeric attributes (side information), such "
        "as a country or a price.",
    )
    categorical: list[Column] = Field(
        default=[], description="The attributes whose numbers are category codes."
    )
    missing: list[str | int | float] = Field(
        default=[], description="Additional markers of a missing attribute value, such as -1."
    )
    list_separator: str | None = Field(
        default=None,
        description="The separator between the categories in a cell, if it is not detected; `''` "
        "for none.",
    )

    def get_columns(self) -> list[Column]:
        return [*super().get_columns(), *self.attributes]

    @model_validator(mode="after")
    def _validate_attributes(self) -> Self:
        """Require attributes, except of items, whose ids alone declare the catalog."""
        _validate_categorical(self.categorical, self.attributes, "attributes")
        if not self.attributes and "item" not in self.get_roles():
            raise ValueError("give 'attributes'")
        return self


class UserColumns(AttributeColumns):
    user: Column = Field(description="The column of user ids.")


class ItemColumns(AttributeColumns):
    item: Column = Field(description="The column of item ids.")
    name: Column | None = Field(default=None, description="The column of display names.")
    available_from: Column | None = Field(
        default=None,
        description="The column of launch dates. An item is no candidate before its date; one "
        "with an empty cell always is.",
    )
    date_format: DateFormat = Field(
        default=None, description="The format of `available_from`, as for `time`."
    )


class InteractionsFile(TableFile, InteractionColumns):
    pass


class TagsFile(TableFile, TagColumns):
    tag_names: ConfigPath | None = Field(
        default=None,
        description="If the tags are ids: a file whose first two columns are the ids and their "
        "names.",
    )


class UsersFile(TableFile, UserColumns):
    pass


class ItemsFile(TableFile, ItemColumns):
    pass
