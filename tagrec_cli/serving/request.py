"""A recommendation `Request` in external ids, and its conversion to a model's `Queries`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.context import parse_context
from tagrec_cli.data.dataset import ContextFeature
from tagrec_cli.data.histories import append_basket, append_interactions, append_tags
from tagrec_cli.data.ids import create_case_normalizer, format_id, normalize_tag
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import NEW_USER, Histories, Queries
from tagrec_cli.data.sequences import UserSequences
from tagrec_cli.models import Model, RankingModel
from tagrec_cli.serving.errors import RequestError
from tagrec_cli.serving.lookup import resolve_ids
from tagrec_cli.serving.new_items import NewItems
from tagrec_cli.serving.rules import NO_RULES, ItemRules
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Strings,
    build_csr_row,
    create_filled_array,
    get_empty_row,
    is_any_true,
)
from tagrec_cli.support.errors import InputError, validate_integer

NEW_USER_LABEL = "(new user)"  # in the output's `user` column

type WeightedIds = Sequence[str] | Mapping[str, float | None]
"""Ids, or ids with their values or counts, which None omits."""


@dataclass(slots=True)
class Request:
    """A request for the top `n` items of each of `users`. See `Recommender.recommend`.

    `items`, `tags` and `basket` extend the history of one user, or describe a cold-start user if
    `users` is None. A request with none of the four is for all users, unless it is `anonymous`.
    """

    users: Sequence[str] | None = None
    items: WeightedIds = ()  # oldest first
    tags: WeightedIds = ()
    n: int = 10
    context: Mapping[str, object] | None = None
    new_items: NewItems | None = None
    diversity: float = 0
    explain: bool = False
    fallback: bool = False
    rules: ItemRules = NO_RULES
    among_old: bool = False  # whether `new_items` are ranked together with the catalog's items
    basket: Sequence[str] = ()  # in no order
    anonymous: bool = False

    def validate(self, model: Model) -> None:
        """Raise `InputError` if the fields conflict, or if `model` does not support them."""
        if type(self.n) is not int or self.n < 1:  # the full check is slower
            validate_integer("n", self.n, 1)
        if self.items or self.tags or self.basket or self.anonymous:
            self._validate_history(model)
        if self.among_old and self.new_items is None:
            raise RequestError(
                "among_old (--among-old) requires new_items (--new-items).", "among_old"
            )
        if self.diversity != 0:
            self._validate_diversity(model.catalog)
        if self.new_items is not None:
            _require_ranking_model(model, "scoring new items", "new_items")
        if self.explain:
            _require_ranking_model(model, "an explanation", "explain")

    def _validate_history(self, model: Model) -> None:
        """Validate `items`, `tags`, `basket` and `anonymous`."""
        if self.anonymous and (self.users is not None or self.items or self.tags):
            raise RequestError(
                "anonymous (--anonymous) is for a visitor with no history, so it cannot be "
                "combined with a user, items or tags.",
                "anonymous",
            )
        if self.users is not None and len(self.users) != 1:
            subject = "A basket, items and tags" if self.basket else "Items and tags"
            raise RequestError(
                f"{subject} extend one user's history or describe a cold-start user, but the "
                f"request has {len(self.users):,} users. Specify at most one.",
                "users",
            )
        if self.items or self.tags:
            field = "items" if self.items else "tags"
            _require_ranking_model(model, "a request with items or tags", field)
        if self.basket:
            _require_ranking_model(model, "a request with a basket", "basket")
        catalog = model.catalog
        if self.tags and not catalog.item_tags.nnz and not (model.uses_tags and len(catalog.tags)):
            raise RequestError(
                "This model has no tags. Train one on data with tags, or specify items instead.",
                "tags",
            )

    def _validate_diversity(self, catalog: Catalog) -> None:
        """Validate a `diversity` other than 0."""
        if not 0 <= self.diversity <= 1:
            raise RequestError(f"diversity must be from 0 to 1, not {self.diversity}.", "diversity")
        if not catalog.item_tags.nnz:
            raise RequestError(
                f"diversity={self.diversity} requires item tags, but this model's training data "
                "had none.",
                "diversity",
            )


def _require_ranking_model(model: Model, feature: str, field: str) -> None:
    if not isinstance(model, RankingModel):
        raise RequestError(
            f"'{model.key}' predicts the ratings of known users; {feature} needs a ranking model.",
            field,
        )


@dataclass(slots=True)
class ResolvedRequest:
    """The queries of a request, with what is needed to label and explain their results."""

    user_ids: Sequence[str] | Strings  # one for each query
    queries: Queries
    tag_by_proxy_item: dict[int, int]  # the items that represent requested tags in the history


def resolve_request(request: Request, catalog: Catalog) -> ResolvedRequest:
    """Resolve the ids and the context of `request` in `catalog`, and build a query per user."""
    user_ids: Sequence[str] | Strings
    if request.users is not None:
        user_ids = request.users
        users = resolve_ids("user", request.users, catalog, NEW_USER if request.fallback else None)
    elif request.items or request.tags or request.basket or request.anonymous:
        user_ids = [NEW_USER_LABEL]
        users = np.array([NEW_USER])
    else:
        user_ids = catalog.all_users
        users = np.arange(len(catalog.all_users))

    context = None
    if request.context:
        context_row = _parse_request_context(request.context, catalog.features)
        context = np.broadcast_to(context_row, (len(users), len(context_row)))

    if request.items or request.tags:
        queries = _append_request_items(catalog, users, context, request)
    else:
        queries = Queries.from_users(catalog, users, context)
        if request.fallback and queries.histories is not None:
            queries = _restore_dropped_users(queries, user_ids, users, bool(request.basket))
    if request.basket:
        queries = _add_request_basket(queries, request.basket)
    if request.tags:
        return ResolvedRequest(user_ids, *_add_request_tags(queries, request.tags))
    return ResolvedRequest(user_ids, queries, {})


def _restore_dropped_users(
    queries: Queries, user_ids: Sequence[str] | Strings, users: Ints, restores_history: bool
) -> Queries:
    """Exclude the items of those `users` whom `min_user` dropped.

    With `restores_history`, those items become their history too.
    """
    restored = _collect_dropped_interactions(queries.catalog, user_ids, users)
    if restored is None:
        return queries
    no_items = UserSequences.create_empty(len(users))
    extended = append_interactions(queries, no_items, restored=restored)
    if restores_history:
        return extended
    assert queries.histories is not None
    queries.histories.excluded, _ = extended.get_exclusions()
    return queries


def _add_request_basket(query: Queries, basket: Sequence[str]) -> Queries:
    """Return `query` as a request for the items that complete `basket`."""
    catalog = query.catalog
    items = np.unique(resolve_ids("item", basket, catalog, field="basket"))
    values = create_filled_array(len(items), 1)
    return append_basket(query, build_csr_row(items, values, len(catalog.items)))


def _parse_request_context(
    values: Mapping[str, object], features: Sequence[ContextFeature]
) -> Floats:
    """Return one context row from `values`, matching names and categories case-insensitively."""
    categories_by_name = {feature.name: feature.categories or () for feature in features}
    normalize_name = create_case_normalizer(categories_by_name)
    normalized_values = {}
    for requested_name, value in values.items():
        name = normalize_name(requested_name)
        categories = categories_by_name.get(name, ())
        category = format_id(value).strip()
        if category not in categories:  # building a normalizer takes a pass over all categories
            category = create_case_normalizer(categories)(category)
        normalized_values[name] = category
    try:
        return parse_context(normalized_values, features)
    except InputError as error:
        raise RequestError(str(error), "context") from None


def _append_request_items(
    catalog: Catalog, users: Ints, context: Floats | None, request: Request
) -> Queries:
    """Return the query of the one user in `users`, or of NEW_USER, with the request's items."""
    items = resolve_ids("item", list(request.items), catalog).astype(np.int32, copy=False)
    appended = UserSequences(np.array((0, len(items))), items, np.arange(1.0, len(items) + 1))
    values = None
    if isinstance(request.items, Mapping) and set(request.items.values()) - {None}:
        values = np.array(list(request.items.values()), np.float32)  # None becomes NaN
    restored = None
    if request.users is not None:
        restored = _collect_dropped_interactions(catalog, request.users, users)

    if values is None and restored is None and users.item() == NEW_USER:
        # This is the typical cold-start user, whose history needs no merging.
        columns = items.copy()
        columns.sort()
        if not is_any_true(columns[1:] == columns[:-1]):
            item_count = len(catalog.items)
            unit_values = create_filled_array(len(columns), catalog.default_value)
            seen = build_csr_row(columns, unit_values, item_count)
            excluded = get_empty_row(item_count) if catalog.allow_seen else seen
            histories = Histories(seen, get_empty_row(len(catalog.tags)), excluded, appended)
            return Queries.from_histories(catalog, users, histories, context)
    query = Queries.from_users(catalog, users, context)
    return append_interactions(query, appended, values, restored)


def _add_request_tags(
    query: Queries, requested_tags: WeightedIds
) -> tuple[Queries, dict[int, int]]:
    """Add tags to the history of `query`. Return the new query, and the tag of each proxy item."""
    catalog = query.catalog
    count_by_tag: Mapping[str, float | None] = dict.fromkeys(requested_tags)
    if isinstance(requested_tags, Mapping):
        count_by_tag = requested_tags
    tags = resolve_ids("tag", [normalize_tag(tag) for tag in count_by_tag], catalog).tolist()
    requested_counts = {
        tag: 1 if count is None else count
        for tag, count in zip(tags, count_by_tag.values(), strict=True)
    }
    for tag, count in requested_counts.items():
        if count <= 0:
            raise RequestError(
                f"The count of the tag {catalog.tags[tag]!r} must be above 0, not {count:g}.",
                "tags",
            )
    tags = sorted(requested_counts)
    tag_counts = build_csr_row(tags, [requested_counts[tag] for tag in tags], len(catalog.tags))
    query, proxies = append_tags(query, tag_counts)
    proxy_tags = proxies.data.astype(int) - 1
    return query, dict(zip(proxies.indices.tolist(), proxy_tags.tolist(), strict=True))


def _collect_dropped_interactions(
    catalog: Catalog, user_ids: Sequence[str] | Strings, users: Ints
) -> Interactions | None:
    """Return the interactions of those `users` whom `min_user` dropped, by query index."""
    if catalog.dropped is None:
        return None
    query_indices = np.flatnonzero(users == NEW_USER).astype(np.int32)
    new_user_ids = [user_ids[index] for index in query_indices.tolist()]
    rows = catalog.dropped.get_user_interactions(new_user_ids, catalog.item_index)
    return replace(rows, user=query_indices[rows.user]) if len(rows) else None
