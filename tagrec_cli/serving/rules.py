"""A request's filtering rules. They apply before the top-k cutoff, so k items still remain."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.ids import normalize_tag
from tagrec_cli.serving.conditions import Condition
from tagrec_cli.serving.errors import RequestError
from tagrec_cli.serving.lookup import resolve_ids
from tagrec_cli.serving.quotas import Quotas
from tagrec_cli.support.arrays import Mask, get_row_nonzeros
from tagrec_cli.support.messages import warn


@dataclass(frozen=True)
class ItemRules:
    """Allowlists and blocklists of item ids and of tags, and rules on the items' attributes.

    Any one tag of a list is a match. An item must pass every comparison in `where`.
    """

    only: Sequence[str] | None = None
    exclude: Sequence[str] = ()
    with_tags: Sequence[str] = ()
    without_tags: Sequence[str] = ()
    where: Sequence[str] = ()
    max_per: Mapping[str, int] = field(default_factory=dict)  # by attribute name

    def list_fields(self) -> list[str]:
        """Return the names of the rules that are set."""
        return [
            name
            for name, value in vars(self).items()
            if value or (name == "only" and value is not None)
        ]

    def filter_items(self, allowed: Mask | None, catalog: Catalog) -> Mask | None:
        """Return the mask of the `allowed` items that satisfy the rules. None means all items."""
        if self.only is None and not (
            self.exclude or self.with_tags or self.without_tags or self.where
        ):
            return allowed
        allowed = np.ones(len(catalog.items), bool) if allowed is None else allowed.copy()
        if self.only is not None:
            allowed &= _mark_listed_items(self.only, "only", catalog)
        if self.with_tags:
            allowed &= _mark_tagged_items(self.with_tags, "with_tags", catalog)
        allowed &= ~_mark_listed_items(self.exclude, "exclude", catalog)
        allowed &= ~_mark_tagged_items(self.without_tags, "without_tags", catalog)
        for expression in self.where:
            allowed &= Condition.parse(expression).mark_items(catalog)
        return allowed

    def build_quotas(self, catalog: Catalog) -> Quotas | None:
        """Return the quotas of `max_per`, or None if it is empty."""
        is_valid = isinstance(self.max_per, Mapping) and all(
            isinstance(name, str) and isinstance(count, Integral) and int(count) >= 1
            for name, count in self.max_per.items()
        )
        if not is_valid:
            raise RequestError(
                "max_per must map attribute names to integers of at least 1, as in "
                f"{{'brand': 2}}, not {self.max_per!r}.",
                "max_per",
            )
        return Quotas(self.max_per, catalog) if self.max_per else None


NO_RULES = ItemRules()


def _mark_listed_items(ids: Sequence[str], rule_name: str, catalog: Catalog) -> Mask:
    """Mark the catalog's items that are in `ids`, which is the rule "only" or "exclude".

    An inventory may contain items that the model lacks, so unknown ids cause only a warning. If
    all ids of "only" are unknown, they probably follow another id scheme, which is an error.
    """
    indices = resolve_ids("item", ids, catalog, default=-1)
    is_unknown = indices < 0
    if is_unknown.any():
        example_id = ids[int(is_unknown.argmax())]
        if is_unknown.all() and rule_name == "only":
            raise RequestError(
                f"The catalog has none of the items in the rule 'only', such as {example_id!r}. "
                f"Its items include {catalog.items[0]!r}.",
                rule_name,
            )
        warn(
            f"The catalog lacks {is_unknown.sum():,} of the {len(ids):,} items in the rule "
            f"'{rule_name}', such as {example_id!r}."
        )
    is_listed = np.zeros(len(catalog.items), bool)
    is_listed[indices[~is_unknown]] = True
    return is_listed


def _mark_tagged_items(tags: Sequence[str], rule_name: str, catalog: Catalog) -> Mask:
    """Mark the catalog's items that have any of `tags`, which is the rule `rule_name`."""
    if tags and not (catalog.item_tags.nnz and catalog.plain_tag_count):
        raise RequestError(
            "This model's items have no tags. Train one on data with tags, or filter by item id.",
            rule_name,
        )
    has_tag = np.zeros(len(catalog.items), bool)
    normalized_tags = [normalize_tag(tag) for tag in tags]
    for tag in resolve_ids("tag", normalized_tags, catalog, field=rule_name).tolist():
        if catalog.get_tag_kind(tag) != "tag":
            raise RequestError(
                f"{catalog.tags[tag]!r} is a word, and the rule '{rule_name}' needs a tag. An item "
                "keeps only its top words, so the rule would miss some items.",
                rule_name,
            )
        items, _ = get_row_nonzeros(catalog.items_by_tag, tag)
        has_tag[items] = True
    return has_tag
