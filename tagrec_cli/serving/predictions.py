"""Scores or predicted ratings for a table of user-item pairs."""

import numpy as np
lazy import pandas as pd

from tagrec_cli.data.context import encode_context
from tagrec_cli.data.interactions import compute_context_groups
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import Model
from tagrec_cli.models.rating.base import RatingModel
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.serving.lookup import resolve_ids
from tagrec_cli.support.arrays import Floats, Ints, find_group_representatives
from tagrec_cli.support.messages import warn


def predict_scores(ranker: Ranker, pairs: pd.DataFrame, context_table: pd.DataFrame) -> Floats:
    """Return a score for each row of `pairs`, in the context of that row of `context_table`.

    For an unknown user or item, a rating model predicts from the remaining inputs, and a ranking
    model raises `InputError`.
    """
    model = ranker.model
    catalog = model.catalog
    unknown_index = -1 if isinstance(model, RatingModel) else None

    def resolve_column(entity_type: str) -> Ints:
        column = pairs[entity_type].cat
        return resolve_ids(entity_type, column.categories.tolist(), catalog, unknown_index)[
            column.codes
        ]

    users = resolve_column("user")
    items = resolve_column("item")
    context = _encode_pair_context(model, pairs, context_table)
    if isinstance(model, RatingModel):
        is_unknown_user = (users < 0) | (users >= catalog.user_index.trained_count)
        is_unknown = is_unknown_user | (model.mask_untrained_items(items) < 0)
        if is_unknown.any():
            warn(
                f"{is_unknown.sum():,} row(s) have an unknown user or item, so their ratings are "
                "predicted from the remaining inputs."
            )
        timestamps = pairs["time"].to_numpy() if "time" in pairs else None
        return model.predict_ratings(users, items, context, timestamps)

    # The pairs that have the same user and context share a query.
    query_indices = compute_context_groups(users, context)
    query_rows = find_group_representatives(query_indices)
    queries = Queries.from_users(catalog, users[query_rows], context[query_rows])
    fallback_count = np.count_nonzero(~model.can_score(queries)[query_indices])
    if fallback_count:
        warn(
            f"The model has no usable data for the user of {fallback_count:,} row(s), so the "
            "score falls back to the item's popularity."
        )
    return ranker.score_pairs(queries, query_indices, items)


def _encode_pair_context(model: Model, pairs: pd.DataFrame, context_table: pd.DataFrame) -> Floats:
    """Encode the context of `pairs`, and warn if `model` reads a feature that has no column."""
    features = model.catalog.features
    missing_names = [
        feature.name
        for feature in features
        if feature.name not in context_table and not (feature.from_time and "time" in pairs)
    ]
    if missing_names and model.reads_context(dict(model.params)):
        warn(
            f"The pairs have no column for {', '.join(missing_names)}, so that context is treated "
            "as missing."
        )
    return encode_context(context_table, features, pairs)
