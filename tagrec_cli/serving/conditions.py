"""Comparisons of item attributes, such as `price<30`, and the index that evaluates them."""

import math
import operator
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from tagrec_cli.data.attributes import PATH_SEPARATOR, PATH_STEP_PATTERN, Attribute
from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.ids import find_indices, normalize_tag
from tagrec_cli.data.interactions import compute_pair_keys
from tagrec_cli.serving.errors import RequestError
from tagrec_cli.support.arrays import (
    Mask,
    Sparse,
    build_csr_from_coo,
    compute_index_mask,
    create_empty_csr,
    get_row_nonzeros,
)
from tagrec_cli.support.cache import cache_per_object
from tagrec_cli.support.errors import suggest_name
from tagrec_cli.support.messages import warn

ORDER_OPERATORS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
ALTERNATIVE_SEPARATOR = "|"
MAX_EXAMPLES = 5  # categories in an error message

_OPERATOR = re.compile(r"<=|>=|!=|==|[<>=]")


class AttributeIndex:
    """The values of one attribute for `item_count` items, with the lookups that rules need."""

    def __init__(self, attribute: Attribute, item_count: int) -> None:
        self.attribute = attribute
        self.item_count = item_count
        # The reader splits a category path, such as "beauty > makeup", into its prefixes.
        self.has_paths = attribute.separator.endswith(PATH_SEPARATOR)

    @cached_property
    def indices_by_category(self) -> dict[str, list[int]]:
        """The indices in `attribute.categories` of each normalized category.

        A path is also listed under its last steps, so that "face" finds "makeup > face".
        """
        categories = self.attribute.categories
        indices: dict[str, list[int]] = {}
        for index, category in enumerate(() if categories is None else categories):
            steps = self._split_steps(category)
            for start in range(len(steps)):
                indices.setdefault(PATH_SEPARATOR.join(steps[start:]), []).append(index)
        return indices

    @cached_property
    def items_by_category(self) -> Sparse:
        """A matrix with a row for each of `attribute.categories`, and a column for each item."""
        attribute = self.attribute
        if attribute.categories is None:
            return create_empty_csr(0, self.item_count)
        rows = attribute.value.astype(int)
        shape = len(attribute.categories), self.item_count
        return build_csr_from_coo(rows, attribute.entity, np.ones(len(rows)), shape)

    @cached_property
    def values_by_item(self) -> Sparse:
        """A matrix with a row for each item, and a column for each distinct value.

        Only a whole category path is a value, since all items may share its first step.
        """
        items = self.attribute.entity
        values = self.attribute.value
        if self.has_paths:
            categories = self.attribute.categories
            assert categories is not None
            parent_names = [category.rpartition(PATH_SEPARATOR)[0] for category in categories]
            parents = find_indices(parent_names, categories)[values.astype(int)]
            keys = compute_pair_keys(items, values.astype(np.int32))
            is_leaf = ~np.isin(keys, compute_pair_keys(items, parents))
            items = items[is_leaf]
            values = values[is_leaf]
        distinct_values, columns = np.unique(values, return_inverse=True)
        shape = self.item_count, len(distinct_values)
        return build_csr_from_coo(items, columns, np.ones(len(columns)), shape)

    def build_lookups(self) -> None:
        """Compute the cached properties now, instead of in the first request that needs them."""
        _ = self.indices_by_category, self.items_by_category, self.values_by_item

    def mark_category(self, text: str) -> Mask | None:
        """Mark the items with the category `text`, or those consecutive steps. None if unknown."""
        categories = self.indices_by_category.get(PATH_SEPARATOR.join(self._split_steps(text)))
        if categories is None:
            return None
        items = [get_row_nonzeros(self.items_by_category, row)[0] for row in categories]
        return compute_index_mask(np.concatenate(items), self.item_count)

    def _split_steps(self, text: str) -> list[str]:
        steps = re.split(PATH_STEP_PATTERN, text) if self.has_paths else [text]
        return list(map(_normalize_text, steps))

    def mark_items(self, is_match: Mask) -> Mask:
        """Mark the items that have one of the entries `attribute.value[is_match]`."""
        return compute_index_mask(self.attribute.entity[is_match], self.item_count)


@cache_per_object
def get_attribute_indexes(catalog: Catalog) -> dict[str, AttributeIndex]:
    """Return the index of each item attribute of `catalog`, by its name."""
    attributes = catalog.item_attribute_values or ()
    return {
        attribute.name: AttributeIndex(attribute, len(catalog.items)) for attribute in attributes
    }


def resolve_attribute(name: str, catalog: Catalog, field: str) -> AttributeIndex:
    """Return the index of the attribute `name`, in any letter case, for the argument `field`."""
    indexes = get_attribute_indexes(catalog)
    if name in indexes:
        return indexes[name]
    matches = [known for known in indexes if _normalize_text(known) == _normalize_text(name)]
    if len(matches) == 1:
        return indexes[matches[0]]
    if indexes:
        advice = suggest_name(name, indexes)
    elif catalog.item_encoders:
        advice = (
            "Its file is from an earlier release, which did not store the exact attribute "
            "values. Train the model again."
        )
    else:
        advice = (
            "List it under data.items.attributes, and train the model again, with no "
            "'attributes' under 'without'."
        )
    raise RequestError(f"{field}: the model has no item attribute {name!r}. {advice}", field)


@dataclass(frozen=True)
class Condition:
    """A comparison of the attribute `name` with `operand`, which `expression` spells out."""

    expression: str
    name: str
    symbol: str
    operand: str

    @classmethod
    def parse(cls, expression: object) -> Self:
        """Split `expression` at its first comparison operator."""
        if isinstance(expression, str) and (match := _OPERATOR.search(expression)):
            name = expression[: match.start()].strip()
            operand = expression[match.end() :].strip()
            if name and operand:
                return cls(expression, name, match[0], operand)
        raise RequestError(
            f"where: {expression!r} is not a comparison such as 'price<30' or 'brand=acme'. The "
            "operators are =, !=, <, <=, > and >=. In a shell, quote the expression.",
            "where",
        )

    def mark_items(self, catalog: Catalog) -> Mask:
        """Mark the items with a value that passes. `!=` marks the items that `=` does not."""
        index = resolve_attribute(self.name, catalog, "where")
        values = index.attribute.value
        if index.attribute.categories is not None:
            has_match = self._mark_by_category(index)
        elif self.symbol in ORDER_OPERATORS:
            compare = ORDER_OPERATORS[self.symbol]
            has_match = index.mark_items(compare(values, self._parse_number(self.operand)))
        else:
            numbers = list(map(self._parse_number, self.operand.split(ALTERNATIVE_SEPARATOR)))
            has_match = index.mark_items(np.isin(values, numbers))
        return ~has_match if self.symbol == "!=" else has_match

    def _mark_by_category(self, index: AttributeIndex) -> Mask:
        """Mark the items that have any of the categories or paths in `operand`."""
        if self.symbol in ORDER_OPERATORS:
            raise self._create_error(
                f"the attribute {self.name!r} is categorical, so it supports only = and !=."
            )
        if (has_match := index.mark_category(self.operand)) is not None:
            return has_match
        has_match = np.zeros(index.item_count, bool)
        alternatives = dict.fromkeys(map(str.strip, self.operand.split(ALTERNATIVE_SEPARATOR)))
        unknown = []
        for category in alternatives:
            if (has_category := index.mark_category(category)) is None:
                unknown.append(category)
            else:
                has_match |= has_category
        if unknown:
            problem = f"no item has the {self.name} {unknown[0]!r}."
            if len(unknown) == len(alternatives) and self.symbol != "!=":
                examples = ", ".join(map(repr, _list_common_categories(index.attribute)))
                raise self._create_error(f"{problem} Its most common values are {examples}.")
            warn(f"where {self.expression!r}: {problem}")
        return has_match

    def _parse_number(self, text: str) -> float:
        """Return `text` as a finite number."""
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        if not math.isfinite(number):
            raise self._create_error(
                f"the attribute {self.name!r} is numeric, and {text.strip()!r} is not a number "
                "such as 30 or 9.99."
            )
        return number

    def _create_error(self, problem: str) -> RequestError:
        return RequestError(f"where {self.expression!r}: {problem}", "where")


def _list_common_categories(attribute: Attribute) -> list[str]:
    assert attribute.categories is not None
    counts = np.bincount(attribute.value.astype(int))
    return attribute.categories[np.argsort(-counts, kind="stable")[:MAX_EXAMPLES]].tolist()


def _normalize_text(text: str) -> str:
    return normalize_tag(text).casefold()
