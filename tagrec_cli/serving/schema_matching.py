"""Matching a table that arrives after training against the model's `InputSchema`.

The user's `provided_keys` take precedence over the stored schema, and the stored schema over
inference. A stored column that the table lacks is inferred again.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tagrec_cli.data.attributes import AttributeEncoder
from tagrec_cli.data.dataset import ContextFeature
from tagrec_cli.io.file_spec import CONTENT_ROLES, ROLES, Keys
from tagrec_cli.io.inference.column_inference import ColumnInference
from tagrec_cli.io.inference.interactions import infer_interaction_columns
from tagrec_cli.io.inference.side_tables import infer_tag_columns
from tagrec_cli.io.input_schema import (
    InputSchema,
    InteractionSchema,
    ItemSchema,
    ResolvedFormats,
    TableSchema,
    TagSchema,
    UserSchema,
)
from tagrec_cli.io.tables.reader import ParsedTable, read_table
from tagrec_cli.io.tables.table import InputTable
from tagrec_cli.support.messages import warn

_ENTITY_FORMAT_KEYS = ("missing", "decimal", "whole_ids", "list_separator")


def has_columns(table: InputTable, columns: Any) -> bool:
    """Return whether `table` has a column name, a column index or a list of them.

    An index is valid only if `table` has no header. None, a disabled role, is always valid.
    """
    if isinstance(columns, list):
        return all(has_columns(table, column) for column in columns)
    if isinstance(columns, int):
        return not table.has_header
    return columns is None or table.has_column(columns)


def drop_absent_roles(table: InputTable, keys: Mapping[str, Any]) -> Keys:
    """Return `keys` without the roles whose columns `table` lacks."""
    return {
        key: value for key, value in keys.items() if key not in ROLES or has_columns(table, value)
    }


def match_interaction_keys(table: InputTable, stored_keys: Keys) -> Keys:
    """Return those `stored_keys` of the training interactions that apply to `table`."""
    table.add_record_fields(map(stored_keys.get, ROLES))
    keys = drop_absent_roles(table, stored_keys)
    if "session" in stored_keys and "session" not in keys and stored_keys.get("user") is None:
        keys.pop("user", None)  # the sessions were the users, so this table needs a user column
    return keys


def intersect_keys(mappings: Iterable[Mapping[str, Any]]) -> Keys:
    """Return the keys that have the same value, other than None, in all `mappings`."""
    first, *others = list(mappings) or [{}]
    return {
        key: value
        for key, value in first.items()
        if value is not None and all(other.get(key) == value for other in others)
    }


def get_defaults(schema: TableSchema | None) -> tuple[Keys, ResolvedFormats]:
    """Return the column keys and the formats of `schema`, as defaults for a later table."""
    if schema is None:
        return {}, ResolvedFormats()
    relaxed = schema.relax_formats()
    return relaxed.get_column_keys(), relaxed.formats


def get_id_format(schema: InputSchema) -> Keys:
    """Return the `whole_ids` setting of the training interactions."""
    return {"whole_ids": schema.interactions is not None and schema.interactions.columns.whole_ids}


def match_id_columns(table: InputTable, schema: InputSchema, *entity_types: str) -> Keys:
    """Return the id columns of `table` that are named as in the training interactions."""
    roles = schema.interactions.columns.get_roles() if schema.interactions else {}
    if "session" in roles:
        roles.setdefault("user", roles["session"])
    names = {role: roles[role] for role in entity_types if isinstance(roles.get(role), str)}
    return drop_absent_roles(table, names)


def match_context(table: InputTable, features: Sequence[ContextFeature]) -> Keys:
    """Return the keys `context` and `categorical` for those of `features` that `table` has."""
    present = [feature for feature in features if has_columns(table, feature.name)]
    return {
        "context": [feature.name for feature in present],
        "categorical": [feature.name for feature in present if feature.categories is not None],
    }


def read_later_interactions(
    table: InputTable, schema: InputSchema, features: Sequence[ContextFeature], provided_keys: Keys
) -> ParsedTable[InteractionSchema]:
    """Read interactions, which must have a value or an event if the training data had one."""
    stored_keys, formats = get_defaults(schema.interactions)
    if stored_keys:
        stored_keys = {"value": None, "event": None} | stored_keys
    table.add_record_fields(map(provided_keys.get, ROLES))
    keys = match_interaction_keys(table, stored_keys)
    context_keys = match_context(table, features)
    keys |= context_keys | provided_keys
    inference = infer_interaction_columns(table, keys)
    for role in ("value", "event"):
        if stored_keys.get(role) is not None and role not in provided_keys:
            inference.require(role)
    inference.warn_about_inferred_keys()
    return inference.read(formats, **context_keys)


def find_tag_schema(table: InputTable, schema: InputSchema) -> TagSchema | None:
    """Return the first tag schema whose columns `table` has."""
    for tag_schema in schema.tags:
        if has_columns(table, tag_schema.columns.get_columns()):
            return tag_schema
    return None


def match_tags(
    table: InputTable,
    schema: InputSchema,
    provided_keys: Keys,
    fallback_keys: Keys | None = None,
    match_columns: bool = True,
) -> tuple[ColumnInference[TagSchema], ResolvedFormats]:
    """Return the columns of a table of tags, and its default formats.

    `fallback_keys` apply where neither `provided_keys` nor `schema` has the key. Without
    `match_columns`, only the formats in `schema` are used.
    """
    tag_schema = find_tag_schema(table, schema) if match_columns else None
    if tag_schema is not None:
        stored_keys, formats = get_defaults(tag_schema)
    elif not match_columns:
        stored_keys, formats = _intersect_formats(schema.tags)
    else:
        similar = [tags for tags in schema.tags if has_columns(table, tags.columns.tag)]
        stored_keys, formats = _intersect_formats(similar or schema.tags)
        if not similar:  # a column of another name may hold tag names instead of ids
            formats = formats.model_copy(update={"tag_names": {}})
    if stored_keys or formats.model_dump(exclude_defaults=True):
        stored_keys["tag_separator"] = None  # do not infer it from this table's few cells
    if tag_schema is None and match_columns:
        stored_keys |= match_id_columns(table, schema, "user", "item")
    keys = (fallback_keys or {}) | stored_keys | provided_keys
    return infer_tag_columns(table, keys, known_ids={}), formats


def _intersect_formats(schemas: Sequence[TagSchema]) -> tuple[Keys, ResolvedFormats]:
    """Return the id format and the value formats on which all `schemas` agree.

    `whole_ids: false` is omitted, so that it is inferred for a table in another layout.
    """
    formats = intersect_keys(dict(schema.relax_formats().formats) for schema in schemas)
    has_whole_ids = bool(schemas) and all(schema.columns.whole_ids for schema in schemas)
    keys = {"whole_ids": True} if has_whole_ids else {}
    return keys, ResolvedFormats.model_validate(formats)


def has_attributes(table: InputTable, encoders: Sequence[AttributeEncoder]) -> bool:
    """Return whether `table` has any of the attributes of `encoders`."""
    return any(has_columns(table, encoder.name) for encoder in encoders)


def match_item_content(table: InputTable, schema: InputSchema, provided_keys: Keys) -> Keys:
    """Return the keys of `CONTENT_ROLES` that are provided, or whose stored columns `table` has."""
    stored_keys, _ = get_defaults(schema.items)
    keys = drop_absent_roles(table, stored_keys) | provided_keys
    content_keys = {role: keys[role] for role in CONTENT_ROLES if keys.get(role) is not None}
    if "available_from" in content_keys and "date_format" in provided_keys:
        content_keys["date_format"] = provided_keys["date_format"]
    return content_keys


def read_later_entities(
    table: InputTable,
    entity_type: str,
    schema: InputSchema,
    encoders: Sequence[AttributeEncoder],
    provided_keys: Keys,
    with_names: bool = False,
) -> ParsedTable[TableSchema]:
    """Read the ids of users or items, those attributes of `encoders` that `table` has, and names.

    A table of users must have at least one attribute.
    """
    present = [encoder for encoder in encoders if has_columns(table, encoder.name)]
    absent_names = [
        repr(encoder.name) for encoder in encoders if not has_columns(table, encoder.name)
    ]
    if present and absent_names:
        warn(f"{table.source}: no column for the model's attribute(s) {', '.join(absent_names)}.")

    stored_keys, formats = get_defaults(
        schema.get_entity_schema(entity_type) or schema.interactions
    )
    keys = drop_absent_roles(table, stored_keys) | provided_keys
    inference = _infer_id_column(table, entity_type, keys)
    overrides = {key: keys[key] for key in _ENTITY_FORMAT_KEYS if key in keys}
    overrides["attributes"] = [encoder.name for encoder in present]
    overrides["categorical"] = [
        encoder.name for encoder in present if encoder.categories is not None
    ]
    if entity_type == "item":
        overrides |= match_item_content(table, schema, provided_keys)
    if with_names:
        overrides["name"] = provided_keys.get("name", _find_name_column(table, schema))
    # The encoders have the separators also for built-in datasets and version 2 model files.
    list_separators = {encoder.name: encoder.separator for encoder in present}
    formats = formats.model_copy(update={"list_separators": list_separators})
    return read_table(table, inference.build_schema(formats, **overrides))


def _infer_id_column(table: InputTable, entity_type: str, keys: Keys) -> ColumnInference[Any]:
    """Assign the column that `keys` has for `entity_type`, or else one with a common id name."""
    schema_type = UserSchema if entity_type == "user" else ItemSchema
    id_keys = {entity_type: keys[entity_type]} if entity_type in keys else {}
    inference = ColumnInference[Any](schema_type, table, id_keys)
    inference.assign(
        entity_type, inference.find_by_role(entity_type) + inference.find_by_name("id")
    )
    inference.require(entity_type)
    inference.warn_about_inferred_keys()
    return inference


def _find_name_column(table: InputTable, schema: InputSchema) -> int | str | None:
    stored_name = schema.items.columns.name if schema.items else None
    for name in (stored_name, "name", "title"):
        if name is not None and has_columns(table, name):
            return name
    return None
