"""Tag recommendation as context-aware ranking: tags are the items, and the item is the context."""

from dataclasses import replace

lazy import pandas as pd

from tagrec_cli.data.ids import normalize_tag
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn
lazy from tagrec_cli.io.raw import RawData, concatenate_tables

TAGGED_ITEM = "tagged_item"  # the name of the only context feature


def convert_tags_to_interactions(raw: RawData) -> RawData:
    """Replace the interactions by the tag assignments that have both a user and an item.

    A post is one user's tags on one item. All its rows get the timestamp of its last tag, so that
    no split divides it.
    """
    tables = [table for table in raw.tags if "user" in table and "item" in table]
    if not tables:
        raise InputError(
            "target 'tag' needs tags with both a user and an item, and this data has none."
        )
    assignments = concatenate_tables(*tables)
    tags = assignments["tag"].map(normalize_tag).astype("category")
    rows = pd.DataFrame({"user": assignments["user"], "item": tags})
    if "count" in assignments:
        rows["value"] = assignments["count"].fillna(1)
    if "time" in assignments and assignments["time"].notna().all():
        posts = assignments.groupby(["user", "item"], observed=True)
        rows["time"] = posts["time"].transform("max")
    if raw.item_attributes is not None and len(raw.item_attributes.columns) > 1:
        warn("With the target 'tag', the items' attributes are not used.")
    context = pd.DataFrame({TAGGED_ITEM: assignments["item"]})
    return replace(
        raw, interactions=rows, context=context, tags=(), value_kind="amounts", item_attributes=None
    )
