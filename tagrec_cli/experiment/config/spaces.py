"""Search spaces: the values that a sweep may try for a model's hyperparameters."""

import itertools
from typing import Any, Self

from pydantic import Field, model_validator

from tagrec_cli.models import Model
from tagrec_cli.support.schema import Section, get_default_search, validate_section


class SearchRange(Section):
    """A closed interval of hyperparameter values."""

    low: float = Field(description="The lower bound.")
    high: float = Field(description="The upper bound.")
    log: bool = Field(False, description="Search on a logarithmic scale.")

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low={self.low:g} must be below high={self.high:g}")
        if self.log and self.low <= 0:
            raise ValueError(f"low={self.low:g} must be above 0 on a log scale")
        return self

    def is_near_bound(self, value: float, bound: float) -> bool:
        """Return whether `value` is within 2% of the width from `bound`, or 10% of a log bound."""
        if self.log:
            return abs(value / bound - 1) < 0.1
        return abs(value - bound) < 0.02 * (self.high - self.low)


SearchSpace = dict[str, list[Any] | SearchRange]
"""The domain of each searched hyperparameter: a list of choices or a range."""

SearchPoint = dict[str, Any]
"""Hyperparameter values by name."""


def parse_search_space(
    model_class: type[Model], fixed_params: SearchPoint, content: Any
) -> SearchSpace:
    """Parse `content`, the `search` section of a model entry.

    Each choice and each bound must be a valid value, in combination with `fixed_params`.
    """
    if not isinstance(content, dict):
        raise ValueError("search: expected hyperparameters, each with a list of values or a range")

    def validate_value(name: str, value: Any) -> Any:
        params = validate_section(model_class.Params, fixed_params | {name: value}, "search")
        return params.model_dump(mode="json")[name]

    space: SearchSpace = {}
    for name, domain in content.items():
        if isinstance(domain, dict):
            value_range = validate_section(SearchRange, domain, f"search: {name}")
            validate_value(name, value_range.low)
            validate_value(name, value_range.high)
            space[name] = value_range
            continue
        values = domain if isinstance(domain, list) else [domain]
        choices = [validate_value(name, value) for value in values]
        if not choices:
            raise ValueError(f"search: '{name}' has no values")
        # Deduplicate by `repr`, because a choice may be a list, which is not hashable.
        unique_choices = {repr(choice): choice for choice in choices}
        space[name] = list(unique_choices.values())
    return space


def get_default_search_space(model_class: type[Model]) -> SearchSpace:
    """Return the search space that the hyperparameters of `model_class` declare for TPE."""
    domains = {}
    for name, field in model_class.Params.model_fields.items():
        if domain := get_default_search(field):
            domains[name] = domain
    return parse_search_space(model_class, {}, domains)


def is_in_domain(domain: list[Any] | SearchRange, value: Any) -> bool:
    """Return whether `value` is in `domain`, a list of choices or a range."""
    if isinstance(domain, SearchRange):
        return value is not None and domain.low <= value <= domain.high
    return value in domain


def list_grid_points(space: SearchSpace) -> list[SearchPoint]:
    """Return the Cartesian product of the lists of choices in `space`. Ranges are ignored."""
    choices = {name: domain for name, domain in space.items() if isinstance(domain, list)}
    combinations = itertools.product(*choices.values())
    return [dict(zip(choices, combination, strict=True)) for combination in combinations]


def describe_boundary_values(space: SearchSpace, point: SearchPoint) -> list[str]:
    """Describe each value of `point` at a bound of `space`, beyond which a better one may lie.

    A value of 0 is not reported, because no valid value lies below it.
    """
    descriptions = []
    for name, domain in space.items():
        value = point[name]
        if isinstance(domain, SearchRange):
            is_at_lower_bound = domain.is_near_bound(value, domain.low)
            is_at_upper_bound = domain.is_near_bound(value, domain.high)
        elif len(domain) > 1 and all(type(choice) in (int, float) for choice in domain):
            is_at_lower_bound = value == min(domain)
            is_at_upper_bound = value == max(domain)
        else:
            continue
        if value != 0 and (is_at_lower_bound or is_at_upper_bound):
            bound_name = "lower" if is_at_lower_bound else "upper"
            descriptions.append(f"{name} = {value:g} is at the {bound_name} edge")
    return descriptions
