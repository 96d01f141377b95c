"""The base of Blend's reranker features, and the features that need only the catalog.

A feature provides inputs for a (query, item) pair, each of the order of 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import sparse_products
from tagrec_cli.kernels.matrices import get_scratch_buffer, multiply_to_dense
from tagrec_cli.models.ranking.preprocessing import get_logged_interactions
from tagrec_cli.models.solvers.sparse_search import compute_product_entries
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    binarize_matrix,
    divide_rows,
    get_row_lengths,
    is_any_true,
    mask_rows,
    normalize_rows,
)
from tagrec_cli.support.cache import cache_per_object

type InputLookup = Floats | Callable[[Ints, Ints], Floats]
"""The values of reranker inputs for a batch of queries, as a table or as a function.

A table has one input. It is a float32 array that broadcasts to (query_count, item_count), so a
vector has a value for each item and a column has one for each query. It is the faster form.

A function takes the int32 vectors `query_indices`, which ascend, and `items`. It returns one input
of these pairs, or several as an array of shape (input_count, pair_count).
"""

ZERO_INPUT = np.zeros(1, np.float32)


class RerankerFeature:
    """A group of reranker inputs. Items that were added after it was built count as cold items."""

    name: ClassVar[str]
    input_count: ClassVar[int] = 1
    # The weights of the inputs before the reranker is trained. Empty means all 0.
    prior_weights: ClassVar[tuple[float, ...]] = ()
    is_required: ClassVar[bool] = False  # by a kind of query that may be rare in validation

    @classmethod
    def from_interactions(cls, catalog: Catalog, interactions: Interactions) -> Self:
        """Build the feature from the training `interactions` and their `catalog`."""
        return cls()

    def apply_delta(self, delta: CatalogDelta) -> Self:
        """Return the feature updated by `delta`. The default rebuilds it from the catalog."""
        return self.from_interactions(delta.catalog, delta.added)

    def get_label(self, catalog: Catalog) -> str:
        """Return the name of the feature in `run.json` and the report."""
        return self.name

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        """Return the lookups of the feature's `input_count` inputs, for this batch of `queries`."""
        raise NotImplementedError


class LogFeature(RerankerFeature):
    """A feature of data with timestamps, whose catalog keeps all interactions."""

    def apply_delta(self, delta: CatalogDelta) -> Self:
        """Rebuild the feature, so that its inputs are distributed as in the reranker's training."""
        return self.from_interactions(delta.catalog, get_logged_interactions(delta.catalog))


@storable("tagrec.popularity feature")
@dataclass(frozen=True, eq=False)
class Popularity(RerankerFeature):
    """The item's centered ln(1 + user count), which is estimated from its tags for a cold item."""

    name = "popularity"
    is_required = True
    # Tuned on validation data: cold items of Last.fm and CiteULike, and new users of MovieLens.
    prior_weights = (0.3,)
    log_counts: Floats  # of each warm item

    @classmethod
    def from_interactions(cls, catalog: Catalog, interactions: Interactions) -> Self:
        return cls(compute_centered_logs(catalog.item_counts))

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        return [_estimate_popularity(queries.catalog, self)]


@storable("tagrec.activity feature")
@dataclass(frozen=True)
class Activity(RerankerFeature):
    """Three inputs on user activity, which is ln(1 + history length), and popularity bias.

    They are the user's activity, the mean activity of the item's users, and the distance between
    the item's popularity and the mean popularity of the user's items.
    """

    name = "activity"
    input_count = 3
    mean_activity: float  # the mean activity of all users
    audience_activity: Floats  # for each item, the mean activity of its users, centered and scaled
    popularity: Floats  # for each item, the centered ln(1 + user count)

    @classmethod
    def from_interactions(cls, catalog: Catalog, interactions: Interactions) -> Self:
        """Build the feature. An item without users is treated like the least popular items."""
        user_activity = np.log1p(catalog.user_counts)
        item_counts = catalog.item_counts
        min_count = item_counts[item_counts > 0].min()
        activity_sums = user_activity @ binarize_matrix(catalog.seen)
        audience_activity = activity_sums / np.maximum(item_counts, 1)
        audience_activity[item_counts == 0] = audience_activity[item_counts == min_count].mean()
        audience_activity = 2 * (audience_activity - audience_activity.mean())
        return cls(
            float(user_activity.mean()),
            audience_activity.astype(np.float32),
            compute_centered_logs(np.maximum(item_counts, min_count)),
        )

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        """Return the lookups of the user's activity, the item's, and the popularity distance."""
        history_lengths = queries.user_counts.astype(np.float32)
        popularity = pad_cold_items(self.popularity, queries.catalog)
        popularity_sums = multiply_to_dense(queries.positives, popularity[:, None])[:, 0]
        means = popularity_sums / np.maximum(history_lengths, 1)
        return [
            build_query_lookup(np.log1p(history_lengths) - self.mean_activity),
            pad_cold_items(self.audience_activity, queries.catalog),
            lambda query_indices, items: np.abs(popularity.take(items) - means.take(query_indices)),
        ]


@storable("tagrec.new item feature")
@dataclass(frozen=True)
class NewItem(RerankerFeature):
    """Whether the item was added after the last fit or update, and so has only its content."""

    name = "new item"
    is_required = True
    warm_item_count: int

    @classmethod
    def from_interactions(cls, catalog: Catalog, interactions: Interactions) -> Self:
        return cls(len(catalog.items))

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        return [_mark_cold_items(queries.catalog, self.warm_item_count)]


@storable("tagrec.unsold item feature")
@dataclass(frozen=True)
class UnsoldItem(RerankerFeature):
    """Whether the item has no positive. Members underrate it, as if every user had passed it by."""

    name = "unsold item"
    is_required = True

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        return [_mark_unsold_items(queries.catalog)]


@storable("tagrec.tag feature")
@dataclass(frozen=True)
class TagSimilarity(RerankerFeature):
    """The cosine between the tags of the item and of the user's items, and the item's tag count."""

    name = "tags"
    input_count = 2

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        return [
            build_cosine_lookup(queries.positives, queries.catalog.item_tag_weights),
            _compute_log_tag_counts(queries.catalog),
        ]


@storable("tagrec.requested tags feature")
@dataclass(frozen=True)
class RequestedTags(RerankerFeature):
    """The share of a new user's requested tags that the item has."""

    name = "requested tags"
    is_required = True
    prior_weights = (3,)

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        if queries.histories is None or not len(queries.assigned_tags.data):
            return [ZERO_INPUT]
        is_new_user = queries.all_user_indices < 0
        if not is_any_true(is_new_user):
            return [ZERO_INPUT]
        tags = binarize_matrix(mask_rows(queries.assigned_tags, is_new_user))
        tag_shares = divide_rows(tags, get_row_lengths(tags).astype(np.float32))
        return [partial(compute_product_entries, tag_shares, _get_tagged_items(queries.catalog))]


@storable("tagrec.attribute feature")
@dataclass(frozen=True)
class AttributeSimilarity(RerankerFeature):
    """The cosine between the attributes of the item and those of the user's items."""

    name = "attributes"

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        attributes = _normalize_item_attributes(queries.catalog)
        return [build_cosine_lookup(queries.positives, attributes)]


@cache_per_object
def _estimate_popularity(catalog: Catalog, feature: Popularity) -> Floats:
    """Return the popularity of all items: a ridge regression on tag counts gives a cold item's."""
    warm_popularity = feature.log_counts
    warm_item_count = len(warm_popularity)
    if warm_item_count == len(catalog.items):
        return warm_popularity
    log_tag_counts = np.log1p(catalog.item_tags.sum(axis=1))
    predictors = log_tag_counts - log_tag_counts[:warm_item_count].mean()
    warm_predictors, cold_predictors = np.split(predictors, [warm_item_count])
    cross_product = warm_predictors @ warm_popularity
    sum_of_squares = warm_predictors @ warm_predictors
    cold_popularity = cold_predictors * cross_product / (sum_of_squares + 1)
    return np.concatenate([warm_popularity, cold_popularity], dtype=np.float32)


@cache_per_object
def _mark_cold_items(catalog: Catalog, warm_item_count: int) -> Floats:
    return np.float32(2) * (np.arange(len(catalog.items)) >= warm_item_count)


@cache_per_object
def _get_tagged_items(catalog: Catalog) -> Sparse:
    return binarize_matrix(catalog.items_by_tag)


@cache_per_object
def _mark_unsold_items(catalog: Catalog) -> Floats:
    return np.float32(2) * (catalog.item_counts == 0)


@cache_per_object
def _compute_log_tag_counts(catalog: Catalog) -> Floats:
    return compute_centered_logs(np.diff(catalog.item_tags.indptr))


@cache_per_object
def _normalize_item_attributes(catalog: Catalog) -> Sparse:
    return normalize_rows(catalog.item_attributes)


def build_cosine_lookup(histories: Sparse, item_vectors: Sparse) -> InputLookup:
    """Return a lookup of 4 times the cosine between an item's vector and the query's profile.

    The rows of `item_vectors` have unit length. A profile is their sum, weighted by `histories`.
    """

    def compute_cosines(query_indices: Ints, items: Ints) -> Floats:
        cosines = np.empty(len(query_indices), np.float32)
        scratch = get_scratch_buffer(item_vectors.shape[1])
        sparse_products.compute_cosines(
            histories, item_vectors, query_indices, items, scratch, cosines
        )
        return 4 * cosines

    return compute_cosines


def build_query_lookup(values: Floats | Ints | Mask) -> InputLookup:
    """Return a lookup of `values`, which has one entry for each query."""
    return values.astype(np.float32, copy=False)[:, None]


def find_queries_without_items(queries: Queries) -> Mask:
    """Mark the queries whose history is empty, or has only the proxy items of a new user's tags."""
    is_empty = ~queries.has_positives
    histories = queries.histories
    if histories is None or not len(histories.assigned_tags.data):
        return is_empty
    has_only_tags = (queries.users < 0) & (get_row_lengths(histories.assigned_tags) > 0)
    if histories.appended is not None:
        has_only_tags &= histories.appended.lengths == 0
    return is_empty | has_only_tags


def pad_cold_items(values: Floats, catalog: Catalog) -> Floats:
    """Pad the last axis of `values` with zeros, to the number of items in `catalog`."""
    cold_item_count = len(catalog.items) - values.shape[-1]
    if not cold_item_count:
        return values
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, cold_item_count)])


def compute_centered_logs(counts: Ints) -> Floats:
    """Return ln(1 + `counts`) minus its mean."""
    logs = np.log1p(counts, dtype=np.float32)
    return logs - logs.mean()


def round_to_bfloat16(values: Floats) -> Floats:
    """Round float32 `values` to their high 16 bits, so that a file stores them in half the space.

    The result is still a float32 array.
    """
    bits = values.view(np.uint32) + np.uint32(0x8000)
    bits &= np.uint32(0xFFFF0000)
    return bits.view(np.float32)
