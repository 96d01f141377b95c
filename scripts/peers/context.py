"""Baselines for context-aware ranking.

In tag suggestion, the tags are the items and the tagged item is the context.
"""

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import OneHotEncoder, normalize

from peers.classic import create_lightfm
from peers.exported_split import EpochIterator, ExportedSplit
from tagrec_cli.support.arrays import Floats

TIE_BREAK_WEIGHT = 1e-5  # multiplies an item's fraction of all interactions


def fit_popularity(data: ExportedSplit, count: str) -> Floats:
    """Score each item by its number of distinct users or of rows, as `count` selects."""
    interactions = data.interactions
    if count == "users":
        interactions = interactions.drop_duplicates(["user", "item"])
    item_counts = np.bincount(interactions["item"], minlength=data.item_count)
    return np.tile(item_counts.astype(np.float32), (len(data.queries), 1))


def fit_user_frequency(data: ExportedSplit, value_power: float) -> Floats:
    """Score each item by its frequency in the history of the query's user."""
    return fit_frequency_mixture(data, mix=0, value_power=value_power, count_power=1, norm="l1")


def fit_frequency_mixture(
    data: ExportedSplit, mix: float, value_power: float, count_power: float, norm: str
) -> Floats:
    """Mix the item frequencies of the query's user with those of its context, of weight `mix`.

    The counts of each user and of each context category are raised to `count_power`, and then
    scaled to unit `norm`.
    """
    weights = data.interactions["value"].to_numpy(np.float32) ** value_power
    row_count = len(weights)
    row_items = sparse.csr_matrix(
        (weights, (np.arange(row_count), data.interactions["item"])), (row_count, data.item_count)
    )

    def compute_frequencies(columns: list[str]) -> sparse.csr_matrix:
        """Compute each query's item frequencies, averaged over its categories in `columns`."""
        row_categories, query_categories = _encode_one_hot(data.interactions, data.queries, columns)
        category_counts = (row_categories.T @ row_items).power(count_power)
        return query_categories @ normalize(category_counts, norm) / len(columns)

    user_frequencies = compute_frequencies(["user"])
    context_frequencies = compute_frequencies(data.context_columns)
    mixture = (1 - mix) * user_frequencies + mix * context_frequencies
    tie_breaks = TIE_BREAK_WEIGHT * np.asarray(row_items.sum(axis=0)) / weights.sum()
    return mixture.toarray() + tie_breaks


def train_context_lightfm(
    data: ExportedSplit,
    factors: int,
    penalty: float,
    context_weight: float,
    learning_rate: float,
    negatives: int,
) -> EpochIterator:
    """Train a factorization machine with WARP loss, which sums the user and context embeddings.

    Terms without the item do not affect the ranking, so with the tagged item as the only context
    feature this is the PITF model.
    """
    columns = ["user", *data.context_columns]
    group_indices = data.interactions.groupby(columns, sort=False).ngroup()
    context_groups = data.interactions.drop_duplicates(columns)
    group_item_counts = sparse.csr_matrix(
        (np.ones(len(group_indices)), (group_indices, data.interactions["item"])),
        (len(context_groups), data.item_count),
    )
    group_users, query_users = _encode_one_hot(context_groups, data.queries, ["user"])
    group_contexts, query_contexts = _encode_one_hot(
        context_groups, data.queries, data.context_columns
    )
    group_features = sparse.hstack([group_users, context_weight * group_contexts], format="csr")
    query_features = sparse.hstack([query_users, context_weight * query_contexts], format="csr")
    model = create_lightfm(factors, penalty, learning_rate=learning_rate, max_sampled=negatives)

    def compute_scores() -> Floats:
        return query_features @ model.user_embeddings @ model.item_embeddings.T + model.item_biases

    while True:
        model.fit_partial(group_item_counts.sign(), user_features=group_features)
        yield compute_scores


def _encode_one_hot(
    train: pd.DataFrame, queries: pd.DataFrame, columns: list[str]
) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
    """One-hot encode `columns` of both tables, ignoring the categories that `train` lacks."""
    encoder = OneHotEncoder(handle_unknown="ignore", dtype=np.float32).fit(train[columns])
    return encoder.transform(train[columns]), encoder.transform(queries[columns])
