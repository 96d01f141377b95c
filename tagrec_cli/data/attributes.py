"""Attributes of users and items, such as age or brand, and their encoding as a sparse matrix.

An entity is a user or an item.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse
lazy import pandas as pd

from tagrec_cli.data.ids import (
    collect_categories,
    create_case_normalizer,
    encode_categories,
    find_indices,
)
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    Strings,
    build_csr_from_coo,
    create_empty_csr,
    normalize_rows,
)
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn

MAX_KNOTS = 8  # and so the maximum number of columns of a numeric attribute
# It joins the steps in the name of a category. As a list separator, it stands alone or after the
# separator between several paths in a cell.
PATH_SEPARATOR = " > "
PATH_STEP_PATTERN = "\\s*[>»\u203a]\\s*"  # between the steps of a category path


@storable("tagrec.attribute")
@dataclass(frozen=True)
class Attribute:
    """The values of one attribute. An entity may have several categories, but only one number."""

    name: str
    categories: Strings | None  # None if the attribute is numeric
    entity: Ints  # the entity index of each value
    value: Floats  # numbers, or indices into `categories`
    separator: str = ""  # between the categories in a cell of the source table

    @classmethod
    def from_column(cls, column: pd.Series, entity_indices: Ints, separator: str = "") -> Self:
        """Collect the values of `column`, skipping nulls and rows whose entity index is negative.

        An entity with several rows gets all their categories, or the mean of their distinct
        numbers.
        """
        is_valid = column.notna().to_numpy() & (entity_indices >= 0)
        column = column[is_valid]
        categories = collect_categories([column]) if column.dtype == "category" else None
        values = column.to_numpy() if categories is None else encode_categories(column, categories)
        rows = pd.DataFrame({"entity": entity_indices[is_valid], "value": values.astype(float)})
        rows = rows.drop_duplicates().sort_values(["entity", "value"])
        if categories is None:
            rows = rows.groupby("entity", as_index=False).mean()
        entities = rows["entity"].to_numpy()
        return cls(str(column.name), categories, entities, rows["value"].to_numpy(), separator)

    def reindex(self, index_map: Ints) -> Attribute:
        """Map the entity indices through `index_map`, and drop those that become negative."""
        entity_indices = index_map[self.entity]
        is_kept = entity_indices >= 0
        return replace(self, entity=entity_indices[is_kept], value=self.value[is_kept])


@storable("tagrec.attribute encoder")
@dataclass(frozen=True)
class AttributeEncoder:
    """Encodes an attribute with one column per category, or per knot if it is numeric.

    A number is interpolated between its two neighboring knots, so a linear model of the columns is
    piecewise linear in the number. The knots are quantiles, and numbers beyond them are clipped,
    which makes the encoding robust to outliers.
    """

    name: str
    categories: Strings | None
    levels: Floats  # ascending: the categories' indices in the `Attribute`, or the knots
    separator: str = ""  # of the training table, by which later tables are split too

    @classmethod
    def fit(cls, attribute: Attribute, is_training_entity: Mask) -> Self:
        """Choose the categories or knots from the values of the training entities."""
        values = attribute.value[is_training_entity[attribute.entity]]
        levels = np.unique(values)
        if attribute.categories is not None:
            categories = attribute.categories[levels.astype(int)]
            return cls(attribute.name, categories, levels, attribute.separator)
        if len(levels) > MAX_KNOTS:
            probabilities = np.linspace(0.01, 0.99, MAX_KNOTS)
            levels = np.unique(np.quantile(values, probabilities, method="nearest"))
        return cls(attribute.name, None, levels)

    def align_categories(self, attribute: Attribute) -> Attribute:
        """Map the categories of a later table to their training indices, and unseen ones to -1."""
        if attribute.categories is None:
            return attribute
        if self.categories is None:
            raise InputError(
                f"The attribute '{self.name}' must be numeric, not '{attribute.categories[0]:.40}'."
            )
        normalize_case = create_case_normalizer(self.categories)
        indices = find_indices(map(normalize_case, attribute.categories), self.categories)
        unseen = attribute.categories[indices < 0]
        if len(unseen):
            warn(
                f"The model has not seen {self.name} '{unseen[0]:.40}', and treats "
                f"{len(unseen):,} such value(s) as missing."
            )
        training_indices = np.append(self.levels, -1)[indices]
        return replace(attribute, value=training_indices[attribute.value.astype(int)])

    def encode(self, attribute: Attribute, entity_count: int) -> Sparse:
        """Encode `attribute` as a matrix of shape (entity_count, column_count).

        A missing value, or a category that was not in training, leaves its row empty.
        """
        column_count = len(self.levels)
        shape = (entity_count, column_count)
        if not column_count:
            return create_empty_csr(*shape)
        if self.categories is not None:
            is_known = np.isin(attribute.value, self.levels)
            rows = attribute.entity[is_known]
            columns = np.searchsorted(self.levels, attribute.value[is_known])
            return normalize_rows(build_csr_from_coo(rows, columns, np.ones(len(columns)), shape))
        fractional_index = np.interp(attribute.value, self.levels, np.arange(column_count))
        lower = np.floor(fractional_index).astype(int)
        upper = np.ceil(fractional_index).astype(int)
        upper_weights = fractional_index - lower
        weights = np.concatenate([1 - upper_weights, upper_weights])
        rows = np.tile(attribute.entity, 2)
        return build_csr_from_coo(rows, np.concatenate([lower, upper]), weights, shape)


def fit_attribute_encoders(
    attributes: Sequence[Attribute], training_indices: Ints, entity_count: int
) -> tuple[AttributeEncoder, ...]:
    """Fit an encoder for each attribute, on only the entities in `training_indices`."""
    is_training_entity = np.zeros(entity_count, bool)
    if attributes:
        is_training_entity[training_indices] = True
    return tuple(AttributeEncoder.fit(attribute, is_training_entity) for attribute in attributes)


def build_attribute_matrix(
    attributes: Sequence[Attribute], encoders: Sequence[AttributeEncoder], entity_count: int
) -> Sparse:
    """Build a matrix with a row for each entity, and a block of columns for each attribute."""
    blocks = [
        encoder.encode(attribute, entity_count)
        for attribute, encoder in zip(attributes, encoders, strict=True)
    ]
    return sparse.hstack([create_empty_csr(entity_count, 0), *blocks], format="csr")


def replace_attribute_values(
    table: pd.DataFrame, entity_indices: Ints, encoders: Sequence[AttributeEncoder], matrix: Sparse
) -> Sparse:
    """Return the attribute `matrix` with the values in `table` replacing the previous ones.

    `entity_indices` has the matrix row of each row of `table`.
    """
    entity_count = matrix.shape[0]
    column_attributes = get_column_attributes(encoders)
    blocks = [create_empty_csr(entity_count, 0)]
    for index, encoder in enumerate(encoders):
        block = matrix[:, np.flatnonzero(column_attributes == index)]
        if encoder.name in table:
            attribute = Attribute.from_column(table[encoder.name], entity_indices)
            attribute = encoder.align_categories(attribute)
            keep_mask = np.ones(entity_count, np.float32)
            keep_mask[attribute.entity] = 0
            block = sparse.diags_array(keep_mask) @ block + encoder.encode(attribute, entity_count)
        blocks.append(block)
    return sparse.hstack(blocks, format="csr").sorted_indices()


def count_encoded_columns(encoders: Sequence[AttributeEncoder]) -> int:
    return sum(len(encoder.levels) for encoder in encoders)


def get_column_attributes(encoders: Sequence[AttributeEncoder]) -> Ints:
    """Return the attribute index of each column of the attribute matrix."""
    return np.repeat(np.arange(len(encoders)), [len(encoder.levels) for encoder in encoders])
