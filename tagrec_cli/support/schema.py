"""The Pydantic base class of config sections and hyperparameters, and its error messages."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic.fields import FieldInfo

from tagrec_cli.support.errors import InputError, suggest_name

_NUMERIC_TYPES = (int, float, int | None, float | None)
_BOUND_OPERATORS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


class Section(BaseModel):
    """Typed, immutable settings that reject unknown keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, content: Any) -> Any:
        """Reject unknown keys, and booleans where Pydantic would convert them to numbers."""
        if not isinstance(content, Mapping):
            return content
        for key, value in content.items():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggest_name(str(key), cls.model_fields)}")
            if isinstance(value, bool) and cls.model_fields[key].annotation in _NUMERIC_TYPES:
                raise ValueError(f"'{key}' must be a number, not {str(value).lower()}")
        return content


def get_base_directory(info: ValidationInfo) -> Path:
    """Return the directory against which the running validation resolves relative paths."""
    return (info.context or {}).get("base_directory", Path())


def _resolve_config_path(path: Path, info: ValidationInfo) -> Path:
    expanded_path = os.path.expanduser(path)  # noqa: PTH111 - `Path.expanduser` can raise
    return (get_base_directory(info) / expanded_path).resolve()


ConfigPath = Annotated[Path, AfterValidator(_resolve_config_path)]
"""A path in a config, which is resolved against the config file's directory."""


def validate_section[S: Section](
    section_class: type[S], content: Any, source_name: str, base_directory: Path = Path()
) -> S:
    """Validate `content` as `section_class`, and resolve its paths against `base_directory`.

    An invalid value raises an `InputError` that starts with `source_name` and names the key.
    """
    try:
        return section_class.model_validate(content, context={"base_directory": base_directory})
    except ValidationError as error:
        details = error.errors()[0]
        dotted_key = ".".join(str(segment) for segment in details["loc"])
        cause = details["msg"].removeprefix("Value error, ")
        if details["type"] == "model_type":
            cause = "expected keys with values"
        if details["type"] not in ("value_error", "missing"):
            cause += f", not {details['input']!r:.60}"
        raise InputError(": ".join(filter(None, [source_name, dotted_key, cause]))) from None


def get_default_search(field: FieldInfo) -> Any:
    """Return the list of choices or the range that `field` declares for TPE, or None."""
    extra = field.json_schema_extra
    return extra.get("search") if isinstance(extra, dict) else None


def describe_keys(section_class: type[Section]) -> list[list[str]]:
    """Return one row per key: its name, default, allowed values, default search and description."""
    return [
        [
            name,
            _format_default(field),
            _format_allowed_values(field),
            _format_default_search(field),
            field.description or "",
        ]
        for name, field in section_class.model_fields.items()
    ]


def _format_default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    return json.dumps(field.default, default=dict).strip('"')


def _format_allowed_values(field: FieldInfo) -> str:
    """Format the choices of a `Literal` field, or else its numeric bounds."""
    if get_origin(field.annotation) is Literal:
        return ", ".join(get_args(field.annotation))
    bounds = []
    for constraint in field.metadata:
        for attribute, operator in _BOUND_OPERATORS.items():
            if hasattr(constraint, attribute):
                bounds.append(f"{operator} {getattr(constraint, attribute):g}")
    return ", ".join(bounds)


def _format_default_search(field: FieldInfo) -> str:
    search = get_default_search(field)
    if isinstance(search, dict):
        interval = f"{search['low']:g} to {search['high']:g}"
        return f"{interval}, log" if search["log"] else interval
    return ", ".join(map(str, search or []))
