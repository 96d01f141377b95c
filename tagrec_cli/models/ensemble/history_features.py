"""Blend's reranker features on the order of a query's history."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.histories import get_query_sequences
from tagrec_cli.data.interactions import Interactions, compute_pair_keys
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.sequences import UserSequences
from tagrec_cli.models.ensemble.features import (
    ZERO_INPUT,
    InputLookup,
    LogFeature,
    RerankerFeature,
    build_cosine_lookup,
    build_query_lookup,
    compute_centered_logs,
    find_queries_without_items,
    pad_cold_items,
)
from tagrec_cli.models.ranking.preprocessing import select_positives
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, build_csr, get_row_lengths
from tagrec_cli.support.cache import cache_per_object

MAX_HISTORY_LENGTH = 1000  # in interactions, for repeat consumption
HALF_LIVES = (1.5, 8)  # in steps
MAX_RECENT_ITEMS = 10  # whose tags are compared with a candidate's
REPEAT_PSEUDOCOUNT = 5


@storable("tagrec.repeat timing feature")
@dataclass(frozen=True, eq=False)
class RepeatTiming(LogFeature):
    """Inputs on when the user will choose an item again. A step is a basket, or a single row.

    For the pair, they are its share of the user's steps at two rates of decay, the reciprocal of
    the steps since its last occurrence, and how overdue it is by its mean interval. For the user,
    they are the step count, the basket size and the share of repeats. For the item, it is the share
    of repeats among all its interactions.
    """

    name = "repeat timing"
    input_count = 8
    repeat_rates: Floats  # for each item, the centered log odds that an interaction is a repeat

    @classmethod
    def from_interactions(cls, catalog: Catalog, interactions: Interactions) -> Self:
        positives = select_positives(catalog, interactions)
        counts = np.bincount(positives.item, minlength=len(catalog.items))
        repeat_counts = np.maximum(counts - catalog.item_counts, 0)
        mean_odds = (repeat_counts.sum() + 1) / catalog.item_counts.sum()
        expected_counts = mean_odds * catalog.item_counts
        smoothing = REPEAT_PSEUDOCOUNT * min(mean_odds, 1)
        rates = np.log((repeat_counts + smoothing) / (expected_counts + smoothing))
        return cls(rates.astype(np.float32))

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        """Return the lookups of the pair's four inputs, the user's three and the item's."""
        sequences = get_query_sequences(queries, MAX_HISTORY_LENGTH)
        query_indices = sequences.get_users()
        ages, step_counts = _compute_ages(sequences)
        row_keys = compute_pair_keys(query_indices, sequences.items)
        keys, pairs = np.unique(row_keys, return_inverse=True)
        pair_queries = keys >> 32

        # The last column is for the pairs that are not in the history.
        pair_inputs = np.zeros((4, len(keys) + 1), np.float32)
        for inputs, half_life in zip(pair_inputs, HALF_LIVES, strict=False):
            decay = 0.5 ** (1 / half_life)
            totals = (1 - decay**step_counts) / (1 - decay)
            shares = np.bincount(pairs, decay**ages) / totals[pair_queries]
            inputs[:-1] = 3 * np.sqrt(shares)
        last_ages = np.empty(len(keys))
        last_ages[pairs] = ages  # the last assignment is the latest
        mean_intervals = step_counts[pair_queries] / np.bincount(pairs)
        pair_inputs[2, :-1] = 2 / (1 + last_ages)
        pair_inputs[3, :-1] = np.log((1 + last_ages) / mean_intervals)

        lengths = np.maximum(sequences.lengths, 1)
        step_counts = np.maximum(step_counts, 1)
        distinct_counts = np.bincount(pair_queries, minlength=len(queries)).clip(min=1)
        query_inputs = np.array(
            [
                np.log(step_counts) - 1,
                np.log(lengths / step_counts),
                3 * (1 - distinct_counts / lengths),
            ],
            np.float32,
        )
        padded_keys = np.append(keys, np.iinfo(np.int64).max)

        def get_pair_inputs(query_indices: Ints, items: Ints) -> Floats:
            pair_keys = compute_pair_keys(query_indices, items)
            columns = padded_keys.searchsorted(pair_keys)
            columns[padded_keys.take(columns) != pair_keys] = -1
            return pair_inputs.take(columns, axis=1)

        return [
            get_pair_inputs,
            *map(build_query_lookup, query_inputs),
            pad_cold_items(self.repeat_rates, queries.catalog),
        ]


@storable("tagrec.recent tags feature")
@dataclass(frozen=True)
class RecentTagSimilarity(RerankerFeature):
    """Two cosines with the item's tags: of the last step's tags, and of the latest items' tags."""

    name = "recent tags"
    input_count = 2

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        sequences = get_query_sequences(queries, MAX_RECENT_ITEMS)
        ages, _ = _compute_ages(sequences)
        item_tags = queries.catalog.item_tag_weights
        indptr = sequences.starts.astype(np.int32)
        lookups = []
        for weights in (ages == 0, 1 / (1 + ages)):
            histories = build_csr(
                indptr, sequences.items, weights.astype(np.float32), item_tags.shape[0]
            )
            lookups.append(build_cosine_lookup(histories, item_tags))
        return lookups


@storable("tagrec.query kind feature")
@dataclass(frozen=True)
class QueryKind(RerankerFeature):
    """Four flags: a new user, an empty history, no item of the user's own, and appended items."""

    name = "query kind"
    input_count = 4

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        histories = queries.histories
        if histories is None and not queries.is_any_history_empty:
            return [ZERO_INPUT] * self.input_count
        flags = np.zeros((self.input_count, len(queries)), np.float32)
        flags[0] = queries.users < 0
        flags[1] = ~queries.has_positives
        flags[2] = find_queries_without_items(queries)
        if histories is not None and histories.appended is not None:
            flags[3] = histories.appended.lengths > 0
        return list(map(build_query_lookup, flags))


@storable("tagrec.open basket feature")
@dataclass(frozen=True)
class OpenBasket(RerankerFeature):
    """Whether the query has a basket, the reciprocal of its size, and popularity if that is 1."""

    name = "basket"
    input_count = 3
    is_required = True

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        if queries.histories is None or queries.histories.basket is None:
            return [ZERO_INPUT] * self.input_count
        sizes = get_row_lengths(queries.histories.basket)
        flags = 3 * np.sign(sizes)
        is_single = sizes == 1
        popularity = _compute_popularity(queries.catalog)
        return [
            build_query_lookup(flags),
            build_query_lookup(flags / np.maximum(sizes, 1)),
            lambda query_indices, items: popularity.take(items) * is_single.take(query_indices),
        ]


@cache_per_object
def _compute_popularity(catalog: Catalog) -> Floats:
    return compute_centered_logs(catalog.item_counts)


def _compute_ages(sequences: UserSequences) -> tuple[Floats, Ints]:
    """Return each row's number of later steps in its sequence, and each sequence's step count."""
    times = sequences.times
    starts_step = np.ones(len(times) + 1, bool)
    starts_step[1:-1] = times[1:] != times[:-1]
    starts_step[:-1] |= sequences.find_session_changes()
    starts_step[sequences.starts] = True
    steps = starts_step.cumsum()
    bounds = steps[sequences.starts]
    return (bounds[1:] - 1.0).repeat(sequences.lengths) - steps[:-1], bounds[1:] - bounds[:-1]
