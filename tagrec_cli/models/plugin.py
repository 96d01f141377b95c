"""The documented plug-in interface, implemented on top of the model interface.

A plug-in may define `score`, `candidates`, `predict`, `add_users` and `explain`, which the core
never calls. When its class is created or registered, `adapt_plugin` implements the core's
methods by those.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tagrec_cli.data.catalog import Entities
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices
from tagrec_cli.models.base import Model
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.models.rating.base import RatingModel
from tagrec_cli.models.scoring import convert_scores, validate_candidates, validate_scores
from tagrec_cli.models.state import get_built_in_keys, is_built_in
from tagrec_cli.retrieval.retrievers import CandidateRetriever, Retriever
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    build_csr_from_coo,
    get_row_indices,
)
from tagrec_cli.support.errors import InputError


def adapt_plugin(cls: type[Model]) -> None:
    """Add the `Model` methods to the plug-in class `cls`, as adapters of its own methods."""
    is_rating_model = issubclass(cls, RatingModel)
    adapters: dict[str, Any] = {}
    if is_rating_model and _is_defined_by_plugin(cls, "predict"):
        adapters["predict_ratings"] = _predict_validated_ratings
    if _is_defined_by_plugin(cls, "explain"):
        adapters["explain_query"] = _explain_as_user

    # The first of these that the plug-in defines decides all its scores.
    scoring_adapters: dict[str, Callable[..., Floats]] = {"score_items": Model.compute_scores}
    scoring_adapters |= (
        {"predict": _score_by_ratings} if is_rating_model else {"score": _score_as_users}
    )
    scoring_adapters["candidates"] = _score_by_candidates
    method_name = next(
        (name for name in scoring_adapters if _is_defined_by_plugin(cls, name)), None
    )
    if method_name:
        adapters["compute_scores"] = scoring_adapters[method_name]
        # The faster paths of a built-in parent class would bypass that method.
        adapters["score_pairs"] = Model.score_pairs
        adapters["build_retriever"] = Model.build_retriever
        adapters["has_dot_product_scores"] = False
    if method_name and cls.score_items is Model.score_items:
        # It is bound to this method, so that a subclass may override another and call `super()`.
        adapters["score_items"] = _create_item_scorer(scoring_adapters[method_name])
    if method_name == "score_items":
        adapters["score"] = _score_by_own_items
    if method_name == "candidates":
        adapters["build_retriever"] = _build_candidate_retriever
    if method_name == "score" and not get_built_in_keys(cls):
        adapters["can_score_by_tags"] = _can_score_as_users

    for name, adapter in adapters.items():
        if not _is_defined_by_plugin(cls, name):
            setattr(cls, name, adapter)


def select_candidates(model: Model, queries: Queries, count: int) -> Sparse:
    """Return the `count` highest of `model.score_items` for each query, as a sparse matrix."""
    scores = validate_scores(model, model.score_items(queries), len(queries))
    top_items = matrices.find_top_columns(scores, count)
    rows = np.repeat(np.arange(len(queries)), top_items.shape[1])
    columns = top_items.ravel()
    return build_csr_from_coo(rows, columns, scores[rows, columns], scores.shape)


def score_as_inherited(model: Model, queries: Queries) -> Floats:
    """Return the scores of the built-in model that `model` derives from, or else its own."""
    if not get_built_in_keys(type(model)):
        return model.score_items(queries)
    return _call_built_in(model, "score_items", queries)


def explain_as_inherited(model: Model, query: Queries, items: Ints) -> list[Explanation]:
    """Return the explanations of the built-in model that `model` derives from, if it has any."""
    return _call_built_in(model, "explain_query", query, items) or [Explanation() for _ in items]


def _call_built_in(model: Model, method_name: str, queries: Queries, *arguments: Any) -> Any:
    """Call the nearest built-in implementation of `method_name`, or return None without one."""
    original = vars(model).get("_original_queries")
    if original:
        model = original.model
        queries = original.resolve_queries(queries)
    for base in type(model).__mro__:
        if is_built_in(base) and method_name in vars(base):
            return vars(base)[method_name](model, queries, *arguments)
    return None


@dataclass(frozen=True)
class _OriginalQueries:
    """The `queries` to `model` that a plug-in's `score` or `explain` receives as `users`.

    If it passes those users to `super()`, the built-in model gets the queries again, with their
    histories, contexts and timestamps.
    """

    model: Model
    queries: Queries
    users: Ints

    def resolve_queries(self, user_queries: Queries) -> Queries:
        if np.array_equal(user_queries.users, self.users):
            return self.queries
        query_indices = user_queries.users - len(self.model.catalog.users)
        if (query_indices < 0).all():
            return Queries.from_users(self.model.catalog, user_queries.users)
        if (query_indices < 0).any():
            raise InputError(f"'{self.model.key}' cannot score new and known users in one call.")
        return self.queries.take(query_indices)


def _create_item_scorer(compute_scores: Callable[..., Floats]) -> Callable[..., Floats]:
    """Return a `score_items` method that selects columns from the result of `compute_scores`."""

    def score_items(model: Model, queries: Queries, items: Ints | None = None) -> Floats:
        scores = compute_scores(model, queries)
        return scores if items is None else scores[:, items]

    return score_items


def _is_defined_by_plugin(cls: type, name: str) -> bool:
    """Return whether a plug-in defines the method `name` of `cls`. An adapter does not count."""
    defining_class = next((base for base in cls.__mro__ if name in vars(base)), Model)
    method = vars(defining_class).get(name)
    is_adapter = getattr(method, "__module__", None) in (__name__, Model.__module__)
    return not is_built_in(defining_class) and not is_adapter


def _convert_to_users(model: Model, queries: Queries) -> tuple[Any, Ints]:
    """Return `model`, or a copy, that has `queries` among its users, and their indices in it."""
    has_add_users = _is_defined_by_plugin(type(model), "add_users")
    converted: Any
    if queries.histories is None and not get_built_in_keys(type(model)):
        return model, queries.users
    if queries.histories is None:
        converted = copy.copy(model)
        vars(converted).update(vars(model))  # with the same catalog, cached properties stay valid
        users = queries.users
    elif has_add_users or get_built_in_keys(type(model)):
        new_users = Entities(
            np.full(len(queries), "", object), queries.assigned_tags, seen=queries.seen
        )
        converted = model.copy_with_catalog(model.catalog.extend(users=new_users))
        users = np.arange(len(model.catalog.users), len(converted.catalog.users))
    else:
        raise _create_add_users_error(model)
    converted._original_queries = _OriginalQueries(model, queries, users)
    if queries.histories is not None:
        converted.add_users(users)
    return converted, users


def _create_add_users_error(model: Model) -> InputError:
    return InputError(f"'{model.key}' cannot add new users: it has no method `add_users`.")


def _score_as_users(model: Model, queries: Queries) -> Floats:
    converted, users = _convert_to_users(model, queries)
    try:
        scores = converted.score(users)
    except IndexError as error:
        if queries.histories is None or _is_defined_by_plugin(type(model), "add_users"):
            raise
        raise _create_add_users_error(model) from error  # it indexes arrays of the known users
    return validate_scores(model, scores, len(queries))


def _score_by_own_items(model: Model, users: Ints) -> Floats:
    return model.score_items(Queries.from_users(model.catalog, users))


def _can_score_as_users(model: Model, queries: Queries) -> Mask:
    return queries.has_training_history | _is_defined_by_plugin(type(model), "add_users")


def _explain_as_user(model: Model, query: Queries, items: Ints) -> list[Explanation]:
    converted, users = _convert_to_users(model, query)
    return converted.explain(int(users[0]), items)


def _generate_candidates(model: Any, queries: Queries, count: int) -> Sparse:
    return validate_candidates(model, model.candidates(queries, count), len(queries))


def _build_candidate_retriever(model: Model, tie_order: Ints) -> Retriever:
    return CandidateRetriever(tie_order, partial(_generate_candidates, model))


def _score_by_candidates(model: Model, queries: Queries) -> Floats:
    """Return the scores of all candidates, and a lower score for every other item."""
    candidates = _generate_candidates(model, queries, len(model.catalog.items))
    lower_score = 2 * min(candidates.data.min(initial=0), 0) - 1
    scores = np.full(candidates.shape, lower_score, np.float32)
    scores[get_row_indices(candidates), candidates.indices] = candidates.data
    return validate_scores(model, scores, len(queries))


def _score_by_ratings(model: RatingModel, queries: Queries) -> Floats:
    return validate_scores(model, RatingModel.score_items(model, queries), len(queries))


def _predict_validated_ratings(
    model: RatingModel, users: Ints, items: Ints, context: Floats, time: Floats | None = None
) -> Floats:
    result = RatingModel.predict_ratings(model, users, items, context)
    ratings = convert_scores(model, result, np.float64)
    if ratings.shape != users.shape:
        raise InputError(
            f"'{model.key}' predicted ratings of shape {ratings.shape}, not {users.shape}."
        )
    if not np.isfinite(ratings).all():
        raise model.create_divergence_error()
    return ratings
