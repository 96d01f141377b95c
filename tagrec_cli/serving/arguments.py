"""Converting the arguments of the Python API to the fields of a request."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from tagrec_cli.data.ids import format_id
from tagrec_cli.data.interactions import MAX_VALUE
from tagrec_cli.serving.errors import RequestError
from tagrec_cli.serving.request import WeightedIds
from tagrec_cli.serving.rules import NO_RULES, ItemRules

type Ids = str | float | Iterable[str | float]
type Expressions = str | Iterable[str]


def format_ids(ids: Ids) -> list[str]:
    """Convert one id, or an iterable of ids, to a list of strings."""
    if isinstance(ids, list) and set(map(type, ids)) == {str}:
        return ids  # type: ignore[return-value]
    if isinstance(ids, Iterable) and not isinstance(ids, str):
        return list(map(format_id, ids))
    return [format_id(ids)]


def parse_weighted_ids(ids: Ids | Mapping[Any, float] | None, field: str) -> WeightedIds:
    """Convert the argument `field` to strings, and validate its values if it is a mapping."""
    if ids is None:
        return ()
    if isinstance(ids, list) or not isinstance(ids, Mapping):  # the test for a list is faster
        return format_ids(ids)
    for entity_id, weight in ids.items():
        if not isinstance(weight, Real) or not abs(float(weight)) <= MAX_VALUE:
            raise RequestError(
                f"The value of {entity_id!r} must be a finite number, not {weight!r}.", field
            )
    return {format_id(entity_id): float(weight) for entity_id, weight in ids.items()}


def build_rules(
    only: Ids | None,
    exclude: Ids,
    with_tags: Ids,
    without_tags: Ids,
    where: Expressions | None,
    max_per: Mapping[str, int] | None,
) -> ItemRules:
    """Convert the filtering arguments of `recommend` and `similar` to `ItemRules`."""
    # This is the fast path for the defaults, which are None or the same empty tuple.
    if (
        only is where is max_per is None
        and exclude is with_tags is without_tags
        and isinstance(exclude, tuple)
        and not exclude
    ):
        return NO_RULES
    return ItemRules(
        None if only is None else format_ids(only),
        format_ids(exclude),
        format_ids(with_tags),
        format_ids(without_tags),
        () if where is None else format_ids(where),
        {} if max_per is None else max_per,
    )


def select_entity_type(
    items: Ids | None, users: Ids | None, tags: Ids | None
) -> tuple[str, list[str] | None]:
    """Return the entity type and the ids of a similarity search. The default is every item."""
    arguments = {"item": items, "user": users, "tag": tags}
    provided = [(name, format_ids(ids)) for name, ids in arguments.items() if ids is not None]
    if len(provided) > 1:
        raise RequestError("Specify only one of items, users and tags.", f"{provided[1][0]}s")
    return provided[0] if provided else ("item", None)
