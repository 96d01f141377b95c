"""The exact attribute values of a catalog's items, which filtering rules compare.

The encoded attributes cannot serve that purpose: they clip numbers and omit unseen categories.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
lazy import pandas as pd

from tagrec_cli.data.attributes import Attribute
from tagrec_cli.data.ids import create_case_normalizer, find_indices
from tagrec_cli.support.arrays import Floats, Ints

type AttributeValues = tuple[Attribute, ...] | None
"""An `Attribute` for each column of the items' table, or None if a model file predates them."""


def update_attribute_values(
    attributes: AttributeValues, table: pd.DataFrame, items: Ints
) -> AttributeValues:
    """Return `attributes` with the values of `table`, whose rows have the indices `items`.

    An item's new values replace all its old ones. An empty cell keeps them.
    """
    if attributes is None:
        return None
    return tuple(
        _replace_values(attribute, Attribute.from_column(table[attribute.name], items))
        if attribute.name in table
        else attribute
        for attribute in attributes
    )


def copy_attribute_values(
    attributes: Sequence[Attribute], target_by_item: Ints
) -> tuple[Attribute, ...]:
    """Give each item's values to the item `target_by_item[item]` too, unless that is negative."""
    return tuple(
        _replace_values(attribute, attribute.reindex(target_by_item)) for attribute in attributes
    )


def has_same_values(attributes: AttributeValues, others: AttributeValues) -> bool:
    """Return whether an update, which turned `others` into `attributes`, changed no value."""

    def sort_entries(attribute: Attribute) -> Floats:
        order = np.lexsort([attribute.value, attribute.entity])
        return np.stack([attribute.entity[order], attribute.value[order]])

    return all(
        attribute is other or np.array_equal(sort_entries(attribute), sort_entries(other))
        for attribute, other in zip(attributes or (), others or (), strict=True)
    )


def _replace_values(old: Attribute, new: Attribute) -> Attribute:
    """Return `old` with the values of the entities in `new` replaced. New categories come last."""
    if not len(new.entity):
        return old
    categories = old.categories
    new_values = new.value
    if categories is not None and new.categories is not None:
        names = np.array(list(map(create_case_normalizer(categories), new.categories)), object)
        categories = np.concatenate([categories, names[find_indices(names, categories) < 0]])
        new_values = find_indices(names, categories)[new.value.astype(int)]
    is_kept = ~np.isin(old.entity, new.entity)
    return replace(
        old,
        categories=categories,
        entity=np.concatenate([old.entity[is_kept], new.entity]),
        value=np.concatenate([old.value[is_kept], new_values], dtype=float),
    )
