"""Blend's reranker features that count interactions: trends, repeat consumption and context."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.counts import GroupCounts
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.discretization import Discretizer
from tagrec_cli.data.interactions import Interactions, compute_pair_keys
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import context_counts, sparse_products
from tagrec_cli.kernels.matrices import get_scratch_buffer
from tagrec_cli.models.ensemble.features import (
    ZERO_INPUT,
    InputLookup,
    LogFeature,
    RerankerFeature,
    build_query_lookup,
    find_queries_without_items,
    pad_cold_items,
    round_to_bfloat16,
)
from tagrec_cli.models.ranking.preprocessing import (
    compute_level_keys,
    count_query_interactions,
    fit_discretizer,
    select_positives,
)
from tagrec_cli.models.ranking.recent_popularity import RecentPopularity
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, is_any_true, normalize_rows, replace_values
from tagrec_cli.support.cache import cache_per_object

MIN_PERIODS = 4
MAX_PERIODS = 32
MAX_TREND_ENTRIES = 4_000_000  # periods times items
HALF_LIFE = 0.05  # as a fraction of all interactions
MAX_COMPARED_LEVELS = 1000  # of one user's context levels, that a query's level is compared with
FRESHNESS_LEVEL_COUNT = 10
TOP_ITEM_COUNT = 20
MIN_RELATIVE_COUNT = 0.005
PSEUDOCOUNT = 2  # smooths the ratio of an observed count to an expected count


@storable("tagrec.trend feature")
@dataclass(frozen=True, eq=False)
class Trend(LogFeature):
    """Three inputs on time, which is divided into periods with equally many interactions.

    They are the log ratio of the item's recent count to its expected count, the same ratio in the
    period of the user's last interaction, and the time since that period.
    """

    name = "time"
    input_count = 3
    decayed_counts: Floats  # up to the end of each period; shape (period_count, item_count)
    last_periods: Ints  # for each user, the period of their last interaction

    @classmethod
    def from_interactions(cls, catalog: Catalog, interactions: Interactions) -> Self:
        """Build the feature from the positive `interactions`, which must have timestamps."""
        positives = select_positives(catalog, interactions)
        assert positives.time is not None
        item_count = len(catalog.items)
        period_count = int(np.clip(MAX_TREND_ENTRIES // item_count, MIN_PERIODS, MAX_PERIODS))
        start_indices = -(-np.arange(1, period_count) * len(positives) // period_count)  # round up
        start_timestamps = np.sort(positives.time).take(start_indices, mode="clip")
        periods = np.searchsorted(start_timestamps, positives.time, side="right")
        counts = _compute_decayed_counts(periods, positives.item, period_count, item_count)
        last_periods = np.zeros(len(catalog.users), np.int32)
        np.maximum.at(last_periods, positives.user, periods.astype(np.int32))
        return cls(round_to_bfloat16(counts), last_periods)

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        """Return the three lookups. A query with its own history counts as active now."""
        log_ratios = _compute_trend_log_ratios(queries.catalog, self)
        current_period = len(self.decayed_counts) - 1
        if queries.histories is None:
            last_periods = self.last_periods[queries.users]
        else:
            last_periods = np.full(len(queries), current_period)
        row_starts = last_periods * log_ratios.shape[1]
        idle_times = 2 * (current_period - last_periods) / current_period
        return [
            log_ratios[current_period],
            lambda query_indices, items: log_ratios.take(row_starts.take(query_indices) + items),
            build_query_lookup(idle_times),
        ]


@storable("tagrec.freshness feature")
@dataclass(frozen=True, eq=False)
class Freshness(LogFeature):
    """How few interactions have happened since the item became available, on a logarithmic scale.

    It tells a product that has just been launched from one that does not sell.
    """

    name = "freshness"
    is_required = True
    timestamps: Floats  # ascending; each has half as many later interactions as its predecessor

    @classmethod
    def from_interactions(cls, catalog: Catalog, interactions: Interactions) -> Self:
        assert interactions.time is not None
        return cls(np.quantile(interactions.time, 1 - 0.5 ** np.arange(FRESHNESS_LEVEL_COUNT)))

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        return [_compute_freshness(queries.catalog, self)]


@storable("tagrec.recent popularity feature")
@dataclass(frozen=True, eq=False)
class RecentShare(RerankerFeature):
    """The logarithm of the item's score under `recent_pop`, relative to that of a top item.

    The second input repeats it for queries without items. Their large prior weight keeps a tag or a
    context from overriding the trend, unless validation data shows that it should.
    """

    name = "recent popularity"
    is_required = True
    input_count = 2
    prior_weights = (0.5, 2)
    popularity: RecentPopularity

    @classmethod
    def from_interactions(cls, catalog: Catalog, interactions: Interactions) -> Self:
        return cls(RecentPopularity.fit(catalog, interactions))

    def apply_delta(self, delta: CatalogDelta) -> Self:
        return type(self)(self.popularity.apply_delta(delta))

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        log_shares = _compute_log_shares(queries.catalog, self)
        lacks_items = find_queries_without_items(queries)
        if not is_any_true(lacks_items):
            return [log_shares, ZERO_INPUT]
        return [
            log_shares,
            lambda query_indices, items: log_shares[items] * lacks_items[query_indices],
        ]


@storable("tagrec.repeats feature")
@dataclass(frozen=True)
class Repeats(RerankerFeature):
    """Two inputs: whether the user has interacted with the item, and ln(1 + how often)."""

    name = "repeats"
    input_count = 2
    prior_weights = (0, 1)
    counts_by_user: GroupCounts  # item counts by user

    @classmethod
    def from_interactions(cls, catalog: Catalog, interactions: Interactions) -> Self:
        empty_feature = cls(GroupCounts.create_empty())
        return empty_feature._add_interactions(catalog, select_positives(catalog, interactions))

    def apply_delta(self, delta: CatalogDelta) -> Self:
        return self._add_interactions(delta.catalog, *delta.get_signed_interactions())

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        count_matrix = count_query_interactions(self.counts_by_user, queries)

        def compute_inputs(query_indices: Ints, items: Ints) -> Floats:
            counts = sparse_products.get_entries(count_matrix, query_indices, items)
            return np.array([2 * np.sign(counts), np.log1p(counts)])

        return [compute_inputs]

    def _add_interactions(
        self, catalog: Catalog, interactions: Interactions, weights: Floats | None = None
    ) -> Self:
        """Return a copy that also counts `interactions`, each with its weight or with 1."""
        counts = self.counts_by_user.add_interactions(
            interactions.user, interactions.item, len(catalog.items), weights
        )
        return type(self)(counts)


@storable("tagrec.context ratio feature")
@dataclass(frozen=True)
class ContextRatios(RerankerFeature):
    """Three inputs on the query's level (its category or bin) of one context feature.

    The first is the log ratio of the item's count at that level to the count that its overall share
    predicts. The second is the same ratio within the user's interactions. The third is the item's
    share of the user's interactions at similar levels. A level's weight in that share is the cubed
    cosine between the square roots of its item counts and those of the query's level.
    """

    name = "context"
    input_count = 3
    prior_weights = (1, 1, 0)
    column: int  # the index of the context feature in the catalog
    discretizer: Discretizer
    counts_by_level: GroupCounts  # item counts by level
    counts_by_user: GroupCounts  # item counts by user, of the interactions that have a level
    counts_by_user_level: GroupCounts  # item counts by (user, level)

    @classmethod
    def from_interactions(
        cls, catalog: Catalog, interactions: Interactions, column: int = 0
    ) -> Self:
        """Build the feature for the context feature at index `column`."""
        discretizer = fit_discretizer(catalog, interactions, column)
        no_counts = GroupCounts.create_empty()
        empty_feature = cls(column, discretizer, no_counts, no_counts, no_counts)
        return empty_feature._add_interactions(catalog, select_positives(catalog, interactions))

    def apply_delta(self, delta: CatalogDelta) -> Self:
        return self._add_interactions(delta.catalog, *delta.get_signed_interactions())

    def get_label(self, catalog: Catalog) -> str:
        return f"context: {catalog.features[self.column].name}"

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        """Return the lookup of the overall ratio, the user's ratio and the similar-level share."""
        counts = _index_context_counts(self)
        users = np.ascontiguousarray(queries.users, np.int32)
        levels = self._discretize(queries.full_context())

        def compute_inputs(query_indices: Ints, items: Ints) -> Floats:
            scratch = get_scratch_buffer(4 * len(queries.catalog.items))
            ratios = counts.compute_ratios(users, levels, query_indices, items, scratch)
            ratios[:2] = 2 * np.log(ratios[:2])
            ratios[2] = 4 * np.sqrt(ratios[2])
            return ratios

        return [compute_inputs]

    def _discretize(self, context: Floats) -> Ints:
        """Return the level of each row of `context`, or -1 where its value is missing."""
        return compute_level_keys(context[:, self.column, None], [self.discretizer])[:, 0]

    def _add_interactions(
        self, catalog: Catalog, interactions: Interactions, weights: Floats | None = None
    ) -> Self:
        """Return a copy that also counts `interactions`, each with its weight or with 1."""

        def add_to_groups(counts: GroupCounts, keys: Ints) -> GroupCounts:
            return counts.add_interactions(keys, interactions.item, len(catalog.items), weights)

        levels = self._discretize(interactions.context)
        users_with_level = np.where(levels < 0, -1, interactions.user)
        return type(self)(
            self.column,
            self.discretizer,
            add_to_groups(self.counts_by_level, levels),
            add_to_groups(self.counts_by_user, users_with_level),
            add_to_groups(self.counts_by_user_level, compute_pair_keys(interactions.user, levels)),
        )


@cache_per_object
def _compute_trend_log_ratios(catalog: Catalog, feature: Trend) -> Floats:
    """Return the smoothed log ratio of each item's count in each period to its expected count.

    The expected count assumes that items and periods are independent. A cold item gets 0.
    """
    counts = feature.decayed_counts
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0) / counts.sum())
    log_ratios = np.log((counts + PSEUDOCOUNT / 4) / (expected + PSEUDOCOUNT / 4))
    return pad_cold_items(log_ratios.astype(np.float32), catalog)


@cache_per_object
def _compute_freshness(catalog: Catalog, feature: Freshness) -> Floats:
    assert catalog.available_from is not None
    levels = np.linspace(0, 3, FRESHNESS_LEVEL_COUNT)
    return np.interp(catalog.available_from, feature.timestamps, levels).astype(np.float32)


@cache_per_object
def _compute_log_shares(catalog: Catalog, feature: RecentShare) -> Floats:
    """Return the input of `RecentShare` for each item. A cold item gets that of the mean count."""
    counts = feature.popularity.counts
    top_count = np.sort(counts)[-TOP_ITEM_COUNT:].mean()
    counts = np.pad(counts, (0, len(catalog.items) - len(counts)), "mean")
    return (np.log(counts / top_count + MIN_RELATIVE_COUNT) + 2).astype(np.float32)


def _compute_decayed_counts(
    periods: Ints, items: Ints, period_count: int, item_count: int
) -> Floats:
    """Count each item's interactions up to the end of each period, with exponential time decay."""
    flat_counts = np.bincount(periods * item_count + items, minlength=period_count * item_count)
    counts = flat_counts.reshape(period_count, item_count).astype(np.float32)
    decay = 0.5 ** (1 / period_count / HALF_LIFE)
    for period in range(1, period_count):
        counts[period] += decay * counts[period - 1]
    return counts


@cache_per_object
def _index_context_counts(feature: ContextRatios) -> context_counts.ContextCounts:
    """Return the counts of `feature` in the kernel's form."""
    by_level = feature.counts_by_level
    by_user = feature.counts_by_user
    by_user_level = feature.counts_by_user_level
    profiles = normalize_rows(replace_values(by_level.matrix, np.sqrt(by_level.matrix.data)))
    return context_counts.ContextCounts(
        context_counts.Groups(by_level.keys, profiles, by_level.totals),
        context_counts.Groups(by_user.keys, by_user.matrix, by_user.totals),
        context_counts.Groups(by_user_level.keys, by_user_level.matrix, by_user_level.totals),
        by_level.item_shares,
        MAX_COMPARED_LEVELS,
        PSEUDOCOUNT,
    )
