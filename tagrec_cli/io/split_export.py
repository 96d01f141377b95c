"""Exporting a split as CSV files for other tools, with the original ids."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import csv

from tagrec_cli.data.attributes import Attribute
from tagrec_cli.data.catalog import Catalog, get_catalog
from tagrec_cli.data.dataset import ContextFeature, Dataset
from tagrec_cli.data.deduplication import find_known_keys
from tagrec_cli.data.interactions import Interactions, compute_context_groups
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.splits import Split
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse, Strings, get_row_indices
from tagrec_cli.support.files import format_csv, open_atomic

PLACEHOLDER_ID = "(not in this split)"  # for a tag assignment whose user or item the split lacks

type NamedColumns = list[tuple[str, Any]]


def export_split(split: Split, directory: Path, validation: Interactions | None = None) -> None:
    """Write the interactions, `validation` rows, catalog, tags and attributes of `split`."""
    train = split.train
    catalog = get_catalog(train)

    def write_file(name: str, columns: NamedColumns) -> None:
        _write_csv(directory / name, columns)

    training_interactions = train.feedback.get_effective_interactions()
    write_file("train.csv", _build_interaction_columns(split, training_interactions))
    if validation is not None:
        if split.is_refit:
            validation = training_interactions.take(_find_rows(train.rows, validation))
        else:
            validation = train.binarize(validation).get_effective_interactions()
        write_file("validation.csv", _build_interaction_columns(split, validation))
    test_columns = _build_interaction_columns(split, split.test)
    if split.test_sessions is not None:
        test_columns.append(("query", np.arange(len(split.test))))
        write_file("test_sessions.csv", _build_interaction_columns(split, split.test_sessions))
    write_file("test.csv", test_columns)
    write_file("items.csv", _build_item_columns(catalog))

    user_tags = Queries.from_users(catalog, np.arange(len(catalog.all_users))).user_tags
    user_tags = user_tags[:, : catalog.plain_tag_count]  # content terms would dwarf all other files
    columns = _build_tag_count_columns("user", catalog.all_users, catalog.tags, user_tags)
    write_file("user_tags.csv", columns)
    columns = _build_tag_count_columns("item", catalog.items, catalog.tags, catalog.item_tags)
    write_file("item_tags.csv", columns)
    if train.tag_assignments.find_pair_assignments().any():
        write_file("tags.csv", _build_tag_assignment_columns(train))

    if train.user_attributes:
        columns = _build_attribute_columns("user", split.users, train.user_attributes)
        write_file("user_attributes.csv", columns)
    if train.item_attributes:
        columns = _build_attribute_columns("item", split.items, train.item_attributes)
        write_file("item_attributes.csv", columns)


def get_exported_features(data: Dataset) -> list[ContextFeature]:
    """Return the context features, with `_context` appended to a name that another column has."""
    reserved_names = {"user", "item", "value"}
    if data.rows.time is not None:
        reserved_names.add("time")
    if data.rows.session is not None:
        reserved_names.add("session")
    if data.predicts_next_item:
        reserved_names.add("query")
    features = []
    for feature in data.features:
        is_reserved = feature.name.lower() in reserved_names
        features.append(
            replace(feature, name=f"{feature.name}_context") if is_reserved else feature
        )
    return features


def _find_rows(rows: Interactions, selected: Interactions) -> Mask:
    """Mark one of `rows` for each of `selected` that equals it in all columns."""
    combined = rows.concatenate(selected)
    keys = (combined.item, combined.value, combined.time, combined.session)
    groups = compute_context_groups(
        combined.user, combined.context, *(key for key in keys if key is not None)
    )
    return find_known_keys(groups[: len(rows)], groups[len(rows) :])


def _build_interaction_columns(split: Split, interactions: Interactions) -> NamedColumns:
    """Return the users, items, values, context, timestamps and sessions of `interactions`."""
    columns: NamedColumns = [
        ("user", _build_string_column(split.users, interactions.user)),
        ("item", _build_string_column(split.items, interactions.item)),
        ("value", interactions.value),
    ]
    features = get_exported_features(split.train)
    for feature, values in zip(features, interactions.context.T, strict=True):
        column = pa.array(values, mask=np.isnan(values))
        if feature.categories is not None:
            categories = np.array(feature.categories, object)
            column = _build_string_column(categories, column.cast(pa.int32()))
        columns.append((feature.name, column))
    if interactions.time is not None:
        columns.append(("time", _build_timestamp_column(interactions.time)))
    session_ids = split.train.session_ids
    if session_ids is not None and interactions.session is not None:
        columns.append(("session", _build_string_column(session_ids, interactions.session)))
    return columns


def _build_item_columns(catalog: Catalog) -> NamedColumns:
    columns = [("item", pa.array(catalog.items, pa.string()))]
    if catalog.item_names is not None:
        columns.append(("name", pa.array(catalog.item_names, pa.string())))
    if catalog.available_from is not None:
        launch_times = np.where(np.isinf(catalog.available_from), np.nan, catalog.available_from)
        columns.append(("available_from", _build_timestamp_column(launch_times)))
    return columns


def _build_tag_count_columns(
    entity_type: str, ids: Strings, tags: Strings, counts: Sparse
) -> NamedColumns:
    """Return a row for each nonzero of `counts`, which has shape (len(ids), len(tags))."""
    return [
        (entity_type, _build_string_column(ids, get_row_indices(counts))),
        ("tag", _build_string_column(tags, counts.indices)),
        ("count", counts.data),
    ]


def _build_tag_assignment_columns(train: Dataset) -> NamedColumns:
    """Return a row for each tag assignment, so that validation can withhold the tags of a pair."""

    def build_id_column(ids: Strings, indices: Ints) -> pa.DictionaryArray:
        indices = np.where(indices < 0, len(ids), indices)
        return _build_string_column(np.append(ids, PLACEHOLDER_ID), indices)

    assignments = train.tag_assignments
    columns: NamedColumns = [
        ("user", build_id_column(train.users, assignments.user)),
        ("item", build_id_column(train.items, assignments.item)),
        ("tag", _build_string_column(train.tags, assignments.tag)),
        ("count", assignments.count),
    ]
    if assignments.time is not None:
        columns.append(("time", _build_timestamp_column(assignments.time)))
    return columns


def _build_attribute_columns(
    entity_type: str, ids: Strings, attributes: Sequence[Attribute]
) -> NamedColumns:
    """Return `attributes` in long format: a row for each value of each user or item."""

    def format_values(attribute: Attribute) -> pa.Array:
        values = attribute.value
        if attribute.categories is not None:
            values = attribute.categories[values.astype(int)]
        return pa.array(values).cast(pa.string())

    names = np.array([attribute.name for attribute in attributes], object)
    row_counts = [len(attribute.entity) for attribute in attributes]
    entity_indices = np.concatenate([attribute.entity for attribute in attributes])
    return [
        (entity_type, _build_string_column(ids, entity_indices)),
        ("attribute", _build_string_column(names, np.repeat(np.arange(len(names)), row_counts))),
        ("value", pa.concat_arrays([format_values(attribute) for attribute in attributes])),
    ]


def _build_timestamp_column(timestamps: Floats) -> pa.Array:
    """Convert `timestamps` to integers or decimals, since Arrow writes floats with an exponent."""
    is_integral = np.array_equal(timestamps, np.floor(timestamps), equal_nan=True)
    column_type = pa.int64() if is_integral else pa.decimal128(24, 6)
    return pa.array(timestamps, from_pandas=True).cast(column_type, safe=False)


def _build_string_column(strings: Strings, indices: Ints) -> pa.DictionaryArray:
    """Return `strings[indices]` as a dictionary-encoded column."""
    return pa.DictionaryArray.from_arrays(indices, pa.array(strings, pa.string()))


def _write_csv(path: Path, columns: NamedColumns) -> None:
    """Write `columns` to `path` atomically, without quotes unless some string needs them."""
    table = pa.table([values for _, values in columns], names=[name for name, _ in columns])
    header = format_csv([table.column_names]).encode()
    with open_atomic(path) as file:
        file.write(header)
        try:
            csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))
        except pa.ArrowInvalid:  # a string needs quotes, and Arrow quotes all strings or none
            file.seek(len(header))
            file.truncate()
            csv.write_csv(table, file, csv.WriteOptions(include_header=False))
