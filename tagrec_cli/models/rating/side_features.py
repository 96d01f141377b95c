"""The side features of users and items in a factorization machine.

A feature group is a sparse matrix with a row for each user or item. It holds the columns of one
attribute, of the tags, or of the implicit feedback (who rated what).
"""

from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from scipy import sparse

from tagrec_cli.data.attributes import AttributeEncoder, get_column_attributes
from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import params
from tagrec_cli.models.solvers.side_regression import fit_ridge_weights
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse, binarize_matrix, normalize_rows

InputName = Literal["attributes", "tags", "rated", "day"]

# A category's effect is estimated as if it had this many more users or items, all at the mean.
COLD_START_RIDGE = 20


def define_inputs(*default: InputName) -> Any:
    """Declare the hyperparameter `inputs`."""
    description = (
        "The side features to use, if the data has them: `attributes`, `tags`, `rated` (implicit "
        "feedback: a user's rated items and an item's raters) and `day` (the date)."
    )
    return params.param(list(default), description)


def build_user_groups(catalog: Catalog, inputs: Collection[str]) -> list[Sparse]:
    """Return the nonempty feature groups of `inputs`, with rows for `catalog.all_users`."""
    all_users = np.arange(len(catalog.all_users))
    groups = []
    if "attributes" in inputs:
        groups += _split_by_attribute(catalog.get_user_attributes(all_users), catalog.user_encoders)
    if "tags" in inputs and len(catalog.tags):
        groups.append(Queries.from_users(catalog, all_users).user_tag_weights)
    if "rated" in inputs:
        rated_items = binarize_matrix(Queries.from_users(catalog, all_users).seen)
        groups.append(normalize_rows(rated_items))
    return [group for group in groups if group.nnz]


def build_item_groups(catalog: Catalog, inputs: Collection[str]) -> list[Sparse]:
    """Return the nonempty feature groups of `inputs`, with a row for each item of `catalog`."""
    groups = []
    if "attributes" in inputs:
        groups += _split_by_attribute(catalog.item_attributes, catalog.item_encoders)
    if "tags" in inputs and len(catalog.tags):
        groups.append(catalog.item_tag_weights)
    if "rated" in inputs:
        raters = sparse.csr_array(binarize_matrix(catalog.seen).T)
        groups.append(normalize_rows(raters))
    return [group for group in groups if group.nnz]


def select_group_rows(groups: list[Sparse], rows: Ints) -> list[Sparse]:
    """Return `rows` of each of `groups`, without the columns and groups that are then empty."""
    selected_groups = []
    for group in groups:
        selected = group[rows]
        if selected.nnz:
            nonempty_columns = np.flatnonzero(np.bincount(selected.indices))
            selected_groups.append(selected[:, nonempty_columns])
    return selected_groups


def impute_cold_embeddings(embeddings: Floats, groups: list[Sparse], has_ratings: Mask) -> Floats:
    """Return `embeddings` with a row for each row of `groups`, and still with the mean row last.

    A user or item without ratings gets the prediction of a ridge regression from the features in
    `groups`, which is fitted to the embeddings of those with ratings.
    """
    if not groups or np.count_nonzero(has_ratings) == groups[0].shape[0]:
        return embeddings
    features = sparse.hstack(groups, format="csr")
    mean = embeddings[-1]
    warm_rows: Ints = np.flatnonzero(has_ratings)
    weights = fit_ridge_weights(features[warm_rows], embeddings[warm_rows] - mean, COLD_START_RIDGE)
    imputed = np.vstack([mean + features @ weights, mean])
    imputed[warm_rows] = embeddings[warm_rows]
    return imputed


def _split_by_attribute(matrix: Sparse, encoders: tuple[AttributeEncoder, ...]) -> list[Sparse]:
    """Split the columns of `matrix` into one group for each of `encoders`."""
    column_attributes = get_column_attributes(encoders)
    return [matrix[:, np.flatnonzero(column_attributes == index)] for index in range(len(encoders))]
