"""Blend's default members and features, and the construction and quantization of a member."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from tagrec_cli.data.catalog import Catalog, get_catalog
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.models.ensemble.candidates import MAX_DENSE_ITEM_COUNT
from tagrec_cli.models.ensemble.content_features import (
    EmbeddingSimilarity,
    RecentEmbeddingSimilarity,
)
from tagrec_cli.models.ensemble.features import (
    Activity,
    AttributeSimilarity,
    NewItem,
    Popularity,
    RequestedTags,
    RerankerFeature,
    TagSimilarity,
    UnsoldItem,
    round_to_bfloat16,
)
from tagrec_cli.models.ensemble.history_features import (
    OpenBasket,
    QueryKind,
    RecentTagSimilarity,
    RepeatTiming,
)
from tagrec_cli.models.ensemble.interaction_features import (
    ContextRatios,
    Freshness,
    RecentShare,
    Repeats,
    Trend,
)
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.registry import get_model_class
from tagrec_cli.models.state import get_declared_state
from tagrec_cli.support.arrays import replace_values
from tagrec_cli.support.errors import InputError

MAX_EASE_DIMENSION = 8000  # of its dense square matrix, whose inversion takes cubic time
MAX_EASE_TAGS = 2000  # each tag can add a row to that matrix
MIN_EASE_TAGS = 500  # with fewer, `sparse_ease` is more accurate, since it has all
SEQUENTIAL_EASE_PARAMS = {"history": 30, "regularization": 10, "discount": 0}
SMALL_BASKET_PARAMS = {"damping": 1, "discount": 0, "shrinkage": 0.3}
MAX_USERKNN_USERS = 20_000  # a new user is compared with all of them
MAX_SMALL_DATA_PAIRS = 500_000
FACTOR_COUNTS = (256, 128, 64)
MAX_PAIRS_FOR_FULL_WIDTH = 2_000_000  # to bound the time of ALS
MIN_PARAMETER_BUDGET = 20_000_000  # for a member's embedding matrices, however small the data is
PARAMETER_BUDGET_PER_PAIR = 10
LONG_TAIL_PAIRS_PER_ITEM = 10  # with a lower mean, ALS needs more epochs to converge
SINGLE_EPOCH_INTERACTIONS = 1_600_000  # for softmax models; a quarter as many get two epochs

MemberConfig = dict[str, Any]
"""The key of a model under "model", and its hyperparameters."""

FeatureFactory = Callable[[Catalog, Interactions], RerankerFeature]


def select_default_members(data: Dataset) -> list[MemberConfig]:
    """Return the members that suit `data`, which model it from fine to coarse granularity.

    Large data gets fewer and smaller members, to bound the training time.
    """
    catalog = get_catalog(data)
    factors = _choose_factor_count(catalog)
    is_small = factors == FACTOR_COUNTS[0] and catalog.seen.nnz <= MAX_SMALL_DATA_PAIRS
    has_tags = catalog.item_tags.nnz > 0
    has_long_tail = catalog.seen.nnz < LONG_TAIL_PAIRS_PER_ITEM * len(catalog.items)
    als_epochs = 6 if is_small and has_long_tail else 4
    neighbor_count = min(factors, 100)
    is_sequential = data.split_method == "leave_one_out" and data.rows.time is not None
    is_sequential |= data.predicts_next_item

    members: list[MemberConfig] = [
        {"model": "balanced_mf", "factors": factors, "epochs": als_epochs},
        *_select_ease_members(catalog),
        {"model": "sparse_ease", **(SEQUENTIAL_EASE_PARAMS if is_sequential else {})},
        {"model": "graph_filter"},
    ]
    if is_small:
        members.append(
            {
                "model": "balanced_mf",
                "factors": 96,
                "epochs": als_epochs,
                "value_power": 0.6,
                "alpha": 12,
                "regularization": 0.4,
                "tag_weight": 0.3,
            }
        )
    members.append(
        {
            "model": "bprt",
            "factors": min(factors, 64),
            "epochs": 100 if is_small else 50,
            "learning_rate": 0.04,
            "gamma": 0.005 if is_small else 0,
        }
    )
    if is_small and len(catalog.users) <= MAX_USERKNN_USERS:
        members.append({"model": "userknn"})
    if is_small or has_tags:
        members.append({"model": "itemknn", "neighbours": neighbor_count})
    if is_small and has_tags:
        members.append({"model": "itemknn", "neighbours": 50, "tag_share": 0.9})

    softmax_epochs = round((SINGLE_EPOCH_INTERACTIONS / len(data.rows)) ** 0.5)
    softmax_params = {"factors": min(factors, 64), "epochs": int(np.clip(softmax_epochs, 1, 10))}
    if data.rows.time is not None:
        transitions: MemberConfig = {"model": "transitions", "neighbours": neighbor_count}
        if data.split_method == "random":  # a held-out item may be anywhere in the history
            transitions |= {"history": None, "backward": 1}
        else:
            members.append({"model": "sequence", **softmax_params})
        members.append(transitions)
        if is_sequential:
            members.append({"model": "recurrent"})
            members.append(transitions | {"history": 1, "window": 1})
    if catalog.features or catalog.user_encoders or catalog.item_encoders:
        members.append({"model": "ranking_fm", **softmax_params})
    if catalog.allow_seen or catalog.features:
        members.append({"model": "user_pop"})
    if has_baskets(data):
        members.append({"model": "bought_together"})
        members.append({"model": "bought_together", **SMALL_BASKET_PARAMS})
    return members


def _select_ease_members(catalog: Catalog) -> list[MemberConfig]:
    """Return the EASE members whose dense matrix is small enough: with tags, and without."""
    item_count = len(catalog.items)
    dimension = min(catalog.seen.shape)  # before the tags are appended to the users
    if dimension > MAX_EASE_DIMENSION or item_count > MAX_DENSE_ITEM_COUNT:
        return []
    max_tags = MAX_EASE_TAGS
    if item_count > MAX_EASE_DIMENSION:
        max_tags = min(max_tags, MAX_EASE_DIMENSION - dimension)
    if max_tags < min(MIN_EASE_TAGS, len(catalog.tags)):
        return []
    members: list[MemberConfig] = [{"model": "ease", "max_tags": max_tags}]
    if dimension <= MAX_EASE_DIMENSION / 2 and catalog.item_tags.nnz > 0:
        members.append({"model": "ease", "tag_weight": 0, "regularization": 2})
    return members


def _choose_factor_count(catalog: Catalog) -> int:
    """Return the largest embedding dimension that fits the parameter budget, or else 32.

    An embedding for each user, item and tag costs time and memory, however few the pairs are.
    """
    embedding_count = len(catalog.users) + len(catalog.items) + len(catalog.tags)
    pair_count = catalog.seen.nnz
    parameter_budget = max(MIN_PARAMETER_BUDGET, PARAMETER_BUDGET_PER_PAIR * pair_count)
    max_factors = parameter_budget / embedding_count
    if pair_count > MAX_PAIRS_FOR_FULL_WIDTH:
        max_factors = min(max_factors, FACTOR_COUNTS[1])
    return next((factors for factors in FACTOR_COUNTS if factors <= max_factors), 32)


def select_default_features(data: Dataset) -> list[FeatureFactory]:
    """Return a factory for each reranker feature that `data` has the information for."""
    catalog = get_catalog(data)
    factories: list[FeatureFactory] = [
        Popularity.from_interactions,
        Activity.from_interactions,
        QueryKind.from_interactions,
    ]
    predicts_later_rows = data.rows.time is not None and data.split_method != "random"
    if catalog.item_tags.nnz > 0:
        factories.append(TagSimilarity.from_interactions)
        factories.append(RequestedTags.from_interactions)
        if predicts_later_rows:
            factories.append(RecentTagSimilarity.from_interactions)
    if catalog.item_vectors is not None:
        factories.append(EmbeddingSimilarity.from_interactions)
        if predicts_later_rows:
            factories.append(RecentEmbeddingSimilarity.from_interactions)
    if has_item_content(catalog):
        factories.append(NewItem.from_interactions)
    # Unless it is declared, an item without a training pair is one with a test pair.
    if data.declared_items is not None:
        factories.append(UnsoldItem.from_interactions)
    if catalog.available_from is not None and is_recency_relevant(data):
        factories.append(Freshness.from_interactions)
    if has_baskets(data):
        factories.append(OpenBasket.from_interactions)
    if catalog.item_attributes.nnz > 0:
        factories.append(AttributeSimilarity.from_interactions)
    if _has_timestamps(data):
        factories.append(Trend.from_interactions)
    if is_recency_relevant(data):
        factories.append(RecentShare.from_interactions)
    if catalog.allow_seen:
        factories.append(Repeats.from_interactions)
        if predicts_later_rows:
            factories.append(RepeatTiming.from_interactions)
    for column in range(len(catalog.features)):
        factories.append(partial(ContextRatios.from_interactions, column=column))
    return factories


def has_item_content(catalog: Catalog) -> bool:
    """Return whether a new item can be told from others, by its tags or attributes."""
    return catalog.target != "tag" and catalog.item_tags.nnz + catalog.item_attributes.nnz > 0


def has_baskets(data: Dataset) -> bool:
    """Return whether `data` shows which items are chosen together, in no particular order."""
    has_sessions = data.rows.session is not None or data.has_session_users
    return has_sessions and not data.predicts_next_item and data.config.target != "tag"


def is_recency_relevant(data: Dataset) -> bool:
    """Return whether the queries come after the data, so that recent popularity predicts them."""
    return _has_timestamps(data) and data.split_method not in ("random", "cold_user")


def _has_timestamps(data: Dataset) -> bool:
    return data.rows.time is not None and not data.has_position_times


def build_member(config: MemberConfig) -> RankingModel:
    """Return the unfitted model that `config` describes. Raise InputError if it is invalid."""
    member_params = dict(config)
    key = member_params.pop("model", None)
    if not isinstance(key, str):
        raise InputError(f"each member needs a 'model' with a model name, and {config} has none")
    model_class = get_model_class(key)
    if not issubclass(model_class, RankingModel) or key == "blend":
        raise InputError(f"a member must be a single ranking model, and '{key}' is not")
    return model_class(**member_params)


def quantize_member(member: RankingModel) -> RankingModel:
    """Round the embedding and similarity matrices of `member` to bfloat16, in place.

    Return a copy without the properties that were cached from the exact matrices. A plug-in
    declares no state, so it is not rounded.
    """
    model_class: type = type(member)
    for name in get_declared_state(model_class):
        matrix = getattr(member, name)
        if isinstance(matrix, np.ndarray) and matrix.ndim == 2 and matrix.dtype == np.float32:
            setattr(member, name, round_to_bfloat16(matrix))
        elif sparse.issparse(matrix) and matrix.shape[0] == matrix.shape[1]:  # similarities
            setattr(member, name, replace_values(matrix, round_to_bfloat16(matrix.data)))
    return member.copy_with_catalog(member.catalog)
