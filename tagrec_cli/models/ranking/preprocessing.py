"""Preprocessing for the ranking models that read individual interactions and their context."""

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.counts import GroupCounts
from tagrec_cli.data.discretization import MISSING_LEVEL, Discretizer
from tagrec_cli.data.interactions import Interactions, compute_pair_keys, find_stored_entries
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import sparse_products
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    get_row_indices,
    pad_columns,
    replace_values,
    take_masked_rows,
)

MAX_BIN_COUNT = 8  # of a numeric context feature


def fit_context_discretizers(catalog: Catalog, interactions: Interactions) -> list[Discretizer]:
    """Fit a discretizer to each context feature of `interactions`."""
    columns = range(len(catalog.features))
    return [fit_discretizer(catalog, interactions, column) for column in columns]


def fit_discretizer(catalog: Catalog, interactions: Interactions, column: int) -> Discretizer:
    """Fit a discretizer to the context feature with the index `column`."""
    is_numeric = catalog.features[column].categories is None
    return Discretizer.fit(interactions.context[:, column], is_numeric, MAX_BIN_COUNT)


def compute_level_keys(context: Floats, discretizers: list[Discretizer]) -> Ints:
    """Return the level of each value of `context`, numbered consecutively across all features.

    The result has the shape (row_count, feature_count), and is -1 where a value is missing.
    """
    keys = np.empty((len(context), len(discretizers)), np.int64)
    offset = 0
    for column, discretizer in enumerate(discretizers):
        levels = discretizer.discretize(context[:, column])
        keys[:, column] = np.where(levels == MISSING_LEVEL, -1, offset + levels)
        offset += len(discretizer)
    return keys


def get_logged_interactions(catalog: Catalog) -> Interactions:
    """Return the log of `catalog`, which must have one, as a dataset's `feedback.interactions`."""
    assert catalog.interactions is not None
    return catalog.policy.binarize(catalog.interactions).interactions


def select_positives(catalog: Catalog, interactions: Interactions) -> Interactions:
    """Return the `interactions` that have a positive value and belong to a positive pair.

    In a dataset's `feedback.interactions`, one that a later interaction revoked has the value 0.
    """
    is_positive_pair = find_stored_entries(catalog.seen, interactions.user, interactions.item)
    return interactions.filter_rows((interactions.value > 0) & is_positive_pair)


def count_query_interactions(user_counts: GroupCounts, queries: Queries) -> Sparse:
    """Return the interaction counts of `queries`, with the shape (query_count, item_count).

    A count is the user's in training, plus 1 for each time that the request lists the item. For
    queries with new histories, it is at least 1 for a positive item and 0 for any other.
    """
    groups = user_counts.find_groups(queries.users)
    if queries.histories is None:
        counts = take_masked_rows(user_counts.matrix, groups, groups >= 0)
        return pad_columns(counts, len(queries.catalog.items))
    seen = queries.seen
    query_indices = get_row_indices(seen)
    values = sparse_products.get_entries(user_counts.matrix, groups[query_indices], seen.indices)
    appended = queries.histories.appended
    if appended is not None:
        keys = compute_pair_keys(query_indices, seen.indices)
        appended_keys = np.sort(compute_pair_keys(appended.get_users(), appended.items))
        values += appended_keys.searchsorted(keys, "right") - appended_keys.searchsorted(keys)
    return replace_values(seen, np.maximum(values, 1))
