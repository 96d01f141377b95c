"""Incremental updates of a model, and the growth of its data since the last full fit."""

from dataclasses import replace
from typing import Any

import numpy as np

from tagrec_cli.data.attribute_values import has_same_values, update_attribute_values
from tagrec_cli.data.attributes import replace_attribute_values
from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.deduplication import concatenate_hashes
from tagrec_cli.data.delta import compute_catalog_delta
from tagrec_cli.data.ids import encode_column
from tagrec_cli.data.item_names import update_item_names
from tagrec_cli.data.launch_times import align_launch_times
from tagrec_cli.models.base import Model
from tagrec_cli.models.incremental import apply_delta
from tagrec_cli.models.metadata import FitSize, ModelMetadata
from tagrec_cli.serving.item_content import replace_item_content
from tagrec_cli.support.arrays import Ints
from tagrec_cli.support.messages import log, warn
lazy from tagrec_cli.io.raw import compute_list_hashes
lazy from tagrec_cli.serving.update_tables import UpdateTables

MAX_GROWTH = 0.25  # relative, in pairs or in items; beyond it, the model needs a full fit


def measure_size(catalog: Catalog) -> FitSize:
    pair_count = catalog.seen.nnz + catalog.non_positives.nnz
    return FitSize(pair_count=pair_count, item_count=len(catalog.items))


def compute_growth(catalog: Catalog, metadata: ModelMetadata) -> tuple[float, float]:
    """Return the relative growth in pairs and in items since the last full fit."""
    size = measure_size(catalog)
    full_fit_size = metadata.full_fit_size or size
    new_pair_count = max(size.pair_count - full_fit_size.pair_count, 0)
    new_item_count = size.item_count - full_fit_size.item_count
    return new_pair_count / full_fit_size.pair_count, new_item_count / full_fit_size.item_count


def is_full_fit_due(catalog: Catalog, metadata: ModelMetadata) -> bool:
    return max(compute_growth(catalog, metadata)) > MAX_GROWTH


def update_model(
    model: Model, metadata: ModelMetadata, new_rows: UpdateTables
) -> tuple[Model, ModelMetadata]:
    """Return a copy of `model` that is updated with `new_rows`, and its metadata.

    The metadata omits the split and the data fingerprint, which the updated model does not match.
    """
    id_tables = [table[[entity_type]] for entity_type, table in new_rows.attributes.items()]
    if new_rows.items is not None:
        id_tables.append(new_rows.items[["item"]])
    new_rows, hashes = _append_positions(new_rows, model.catalog)
    delta = compute_catalog_delta(
        model.catalog, new_rows.interactions, new_rows.context, new_rows.tags, id_tables
    )
    input_hashes = concatenate_hashes([delta.catalog.input_hashes, hashes])
    catalog = replace(delta.catalog, input_hashes=input_hashes)
    catalog = _update_attributes_and_names(catalog, new_rows)
    if new_rows.items is not None:
        item_ids = new_rows.items["item"].to_numpy(object)
        catalog = replace_item_content(catalog, item_ids, new_rows.content)
    delta = delta.replace_catalog(catalog)
    if delta.is_empty and _has_same_attributes_and_names(delta.catalog, model.catalog):
        log.info("The update contains no new data, so the model is unchanged.")
        return model, metadata  # further training would change its parameters

    size = measure_size(model.catalog)
    full_fit_size = metadata.full_fit_size or size
    seed = [model.tie_seed, max(size.pair_count - full_fit_size.pair_count, 0)]
    updated_model = apply_delta(model, delta, np.random.default_rng(seed))
    new_user_count = len(delta.catalog.users) - len(delta.before.all_users)
    log.info(
        f"Added {delta.interaction_count:,} interactions, with {new_user_count:,} new users and "
        f"{len(delta.new_items):,} new items."
    )

    metadata = ModelMetadata(
        serialized_schema=metadata.serialized_schema,
        full_fit_size=full_fit_size,
        update_count=(metadata.update_count or 0) + 1,
    )
    if is_full_fit_due(updated_model.catalog, metadata):
        pair_growth, item_growth = compute_growth(updated_model.catalog, metadata)
        warn(
            f"A full fit is due: since the last one, updates have added {pair_growth:.0%} more "
            f"pairs and {item_growth:.0%} more items. Retrain the model on all interactions."
        )
    return updated_model, metadata


def _append_positions(new_rows: UpdateTables, catalog: Catalog) -> tuple[UpdateTables, Ints]:
    """Shift positions that were derived from item lists to follow those of `catalog`.

    Shifted rows never equal stored ones, so a repeated table is recognized by its hash, which is
    returned too.
    """
    if not new_rows.has_derived_positions:
        return new_rows, concatenate_hashes([])
    rows = new_rows.interactions
    hashes = compute_list_hashes(rows, new_rows.context)
    if np.isin(hashes, catalog.input_hashes).all():
        warn(f"Skipped {len(rows):,} interactions, since an earlier file had the same lists.")
        return replace(new_rows, interactions=rows[:0], context=new_rows.context[:0]), hashes[:0]
    rows = rows.assign(time=rows["time"] + catalog.latest_timestamp + 1)
    return replace(new_rows, interactions=rows), hashes


def _has_same_attributes_and_names(catalog: Catalog, other: Catalog) -> bool:
    """Return whether both catalogs have the same user attributes, item attributes and names."""
    if not has_same_values(catalog.item_attribute_values, other.item_attribute_values):
        return False
    matrix_pairs = [
        (catalog.user_attributes, other.user_attributes),
        (catalog.item_attributes, other.item_attributes),
    ]
    if any(left.shape != right.shape or (left != right).nnz for left, right in matrix_pairs):
        return False
    return all(
        np.array_equal(getattr(catalog, name), getattr(other, name))
        for name in ("item_names", "available_from")
    )


def _update_attributes_and_names(catalog: Catalog, new_rows: UpdateTables) -> Catalog:
    """Return `catalog` with the attribute values and item names that `new_rows` provides."""
    changes: dict[str, Any] = {}
    for entity_type, table in new_rows.attributes.items():
        field_name = f"{entity_type}_attributes"
        entities = encode_column(table[entity_type], catalog.get_id_index(entity_type).ids)
        changes[field_name] = replace_attribute_values(
            table, entities, catalog.get_encoders(entity_type), getattr(catalog, field_name)
        )
        if entity_type == "item":
            changes["item_attribute_values"] = update_attribute_values(
                catalog.item_attribute_values, table, entities
            )
    changes["item_names"] = update_item_names(catalog.item_names, catalog.items, new_rows.items)
    available_from = align_launch_times(new_rows.items, catalog.items, catalog.available_from)
    return replace(catalog, **changes, available_from=available_from)
