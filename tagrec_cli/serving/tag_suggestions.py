"""Tag recommendation: a model with `target: tag` ranks tags, with the item as the context."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.io.tag_target import TAGGED_ITEM
from tagrec_cli.serving.errors import RequestError
from tagrec_cli.serving.lookup import find_items_by_title
from tagrec_cli.serving.request import NEW_USER_LABEL, Request
from tagrec_cli.support.messages import warn

type Batches = Iterator[dict[str, Any]]


def recommend_tags(
    recommend: Callable[[Request], Batches],
    catalog: Catalog,
    request: Request,
    items: Sequence[str],
) -> Batches:
    """Yield batches of recommended tags for each of `items`, which are ids or titles.

    `recommend` answers `request` once for each item. A request without users is for one user with
    an empty history.
    """
    if catalog.target != "tag":
        raise RequestError(
            "This model ranks items. To recommend tags, train one with data.target: tag.",
            "tags_for",
        )
    has_history = request.items or request.tags or request.basket
    if request.context or has_history or request.new_items is not None:
        raise RequestError(
            "tags_for (--tags-for) cannot be combined with context, items, tags or new_items, "
            "nor with a basket.",
            "tags_for",
        )
    if request.users is None:
        request = replace(request, users=[NEW_USER_LABEL], fallback=True, anonymous=False)

    tagged_items = {item for feature in catalog.features for item in feature.categories or ()}
    for id_or_title in items:
        item = id_or_title if id_or_title in tagged_items else _resolve_title(id_or_title, catalog)
        if tagged_items and item not in tagged_items:
            warn(f"No user has tagged the item {item!r}, so its tags depend only on the user.")
        context = {TAGGED_ITEM: item} if item in tagged_items else None
        for batch in recommend(replace(request, context=context)):
            if "explanation" in batch:
                explanations = list(map(_relabel_items_as_tags, batch["explanation"]))
                batch["explanation"] = np.array(explanations, object)
            row_count = len(batch["rank"])
            leading_columns = {
                "user": batch.pop("user"),
                "item": np.full(row_count, item, object),
                "rank": batch.pop("rank"),
                "tag": batch.pop("item"),
            }
            yield leading_columns | batch


def _resolve_title(title: str, catalog: Catalog) -> str:
    """Return the id of the tagged item that has `title`, or `title` itself if there is none."""
    ids = [
        feature.categories[index]
        for feature in catalog.features
        if feature.categories
        for index in find_items_by_title(title, catalog)
    ]
    if len(ids) > 1:
        raise RequestError(
            f"Several items have the title {title!r}. Specify an id, such as {ids[0]!r} or "
            f"{ids[1]!r}.",
            "tags_for",
        )
    return ids[0] if ids else title


def _relabel_items_as_tags(explanation: dict[str, Any]) -> dict[str, Any]:
    """Move the `items` of `explanation` to `tags`, since this model's history items are tags."""
    tags = [{"tag": entry["item"], "share": entry["share"]} for entry in explanation["items"]]
    return explanation | {"items": [], "tags": tags}
