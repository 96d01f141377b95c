"""The queries that Blend's reranker is trained on: a sample of every kind that it will serve."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from tagrec_cli.data.catalog import Catalog, get_catalog
from tagrec_cli.data.held_out_queries import HeldOutQueries
from tagrec_cli.data.histories import append_tags
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import NEW_USER, Queries
from tagrec_cli.data.splits import Split
from tagrec_cli.models.ensemble.validation import ValidationSplits
from tagrec_cli.models.solvers.sparse_search import compute_product_entries
from tagrec_cli.support.arrays import (
    Ints,
    Mask,
    Sparse,
    binarize_matrix,
    build_csr_from_coo,
    get_row_indices,
    get_row_lengths,
    mask_rows,
    replace_values,
)

type ItemScope = Literal["warm", "cold", "all"]

MAX_MAIN_QUERIES = 12_000  # of the kind that the data's split method tests
# Each other kind gets a quarter as many queries as the first, within these limits.
MIN_OTHER_QUERIES = 500
MAX_OTHER_QUERIES = 1500
MAX_SESSION_QUERIES = 3000  # these are real queries, with positives of their own
SESSION_WEIGHT = 0.3  # a few users can have thousands of rows
INTENT_SHARE = 0.5  # of the simulated tag requests
REQUEST_LENGTHS = (1, 1, 2, 3, 5, 10, 20)  # of the histories of simulated new users


@dataclass(frozen=True)
class QuerySample:
    """Training queries of one kind, with their ground truth."""

    name: str
    users: Ints  # whose held-out rows these are, even where a query is of a new user
    positives: Sparse  # shape (query_count, item_count): the relative weight of each positive
    is_rankable: Mask  # the items that may be positives or negatives
    build_queries: Callable[[Ints], Queries]  # takes indices of these queries
    is_main: bool
    weight: float = 1  # of each query in the loss

    def __len__(self) -> int:
        return len(self.users)


def sample_queries(
    splits: ValidationSplits, main_kind: str, can_extend_histories: bool, rng: np.random.Generator
) -> list[QuerySample]:
    """Sample queries of each kind that the data has, and most of the kind `main_kind`.

    The kinds are "warm", "cold_item" and "cold_user", as split methods test them, and those of
    live requests, which need members that `can_extend_histories`.
    """
    warm_queries = splits.warm.test_queries
    catalog = get_catalog(splits.warm.train)
    other_count = int(np.clip(len(warm_queries) // 4, MIN_OTHER_QUERIES, MAX_OTHER_QUERIES))
    sampler = _Sampler(catalog, splits.is_warm_item, main_kind, other_count, rng)
    # A withheld user is not a natural cold-start user, and its other rows would be missing.
    is_natural = np.ones(len(warm_queries), bool)
    if splits.cold_user_rows is not None:
        is_natural = ~np.isin(warm_queries.user, splits.cold_user_rows.user)
    samples = []
    if not splits.warm.train.predicts_next_item:
        has_history = warm_queries.user < len(sampler.catalog.users)
        samples.append(
            sampler.sample("no_history", warm_queries, is_eligible=is_natural & ~has_history)
        )
        is_natural &= has_history
    samples.append(sampler.sample("warm", warm_queries, is_eligible=is_natural))
    if splits.cold_items is not None:
        samples.append(sampler.sample("cold_item", splits.cold_items.test_queries, "cold"))
        samples.append(sampler.sample("all_items", warm_queries, "all", is_eligible=is_natural))
    if splits.cold_users is not None and (
        main_kind == "cold_user" or sampler.catalog.user_encoders
    ):
        samples.append(sampler.sample("cold_user", splits.cold_users.test_queries))
    if can_extend_histories:
        samples += _sample_requests(splits, sampler)
    return [sample for sample in samples if len(sample)]


@dataclass(frozen=True)
class _Sampler:
    catalog: Catalog
    is_warm_item: Mask
    main_kind: str
    other_count: int  # of the queries of each kind but the main one
    rng: np.random.Generator

    def sample(
        self,
        name: str,
        queries: HeldOutQueries,
        scope: ItemScope = "warm",
        users: Ints | None = None,
        is_eligible: Mask | bool = True,
        max_count: int | None = None,
    ) -> QuerySample:
        """Sample those of `queries` that are eligible, and have a positive within `scope`."""
        catalog = self.catalog
        is_cold = np.arange(len(catalog.items)) >= catalog.item_index.trained_count
        is_warm = self.is_warm_item
        is_rankable = {"warm": is_warm, "cold": is_cold, "all": is_warm | is_cold}[scope]
        positives = queries.ground_truth.multiply(is_rankable).tocsr()
        positives.eliminate_zeros()
        eligible = np.flatnonzero((get_row_lengths(positives) > 0) & is_eligible)
        is_main = name == self.main_kind
        max_count = max_count or (MAX_MAIN_QUERIES if is_main else self.other_count)
        selected = self.rng.permutation(eligible)[:max_count]
        users = (queries.user if users is None else users)[selected]
        positives = binarize_matrix(positives[selected].sorted_indices())
        return QuerySample(
            name=name,
            users=users,
            positives=positives,
            is_rankable=is_rankable,
            build_queries=lambda indices: queries.build_queries(catalog, selected[indices]),
            is_main=is_main,
            weight=self._compute_weight(users, positives),
        )

    def _compute_weight(self, users: Ints, positives: Sparse) -> float:
        """Return the effective number of independent `positives`, as a share of all.

        Without repeat consumption, a pair is held out in all its contexts, whose queries are nearly
        copies, and a few users have most of them. At full weight they would overpower the
        regularization.
        """
        if self.catalog.allow_seen or not self.catalog.features or not positives.nnz:
            return 1
        return compute_effective_count(users[get_row_indices(positives)]) / positives.nnz


def compute_effective_count(groups: Ints) -> float:
    """Return Kish's effective number of distinct `groups`, which a few large groups lower."""
    _, counts = np.unique(groups, return_counts=True)
    return float(len(groups) ** 2 / np.square(counts).sum())


def _sample_requests(splits: ValidationSplits, sampler: _Sampler) -> Iterator[QuerySample]:
    """Yield samples that restate the held-out rows of `splits` as live requests."""
    split = splits.warm
    train = split.train
    catalog = sampler.catalog
    rng = sampler.rng
    queries = split.test_queries
    is_warm_user = queries.user < len(catalog.users)
    anonymous = replace(queries, user=np.full(len(queries), NEW_USER, np.int32), histories=())

    if train.split_method == "temporal" and not train.predicts_next_item:
        # Under `leave_one_out`, the simulated new users below are live sessions already.
        sessions = _build_session_queries(split)
        (prefixes,) = sessions.histories
        has_prefix = prefixes.stops > prefixes.starts
        sample = sampler.sample(
            "session", sessions, is_eligible=has_prefix, max_count=MAX_SESSION_QUERIES
        )
        yield replace(sample, weight=SESSION_WEIGHT * sample.weight)

    if splits.cold_user_rows is not None:
        new_users = _build_new_user_queries(split, splits.cold_user_rows, sampler.other_count, rng)
        requests = replace(new_users, user=np.full(len(new_users), NEW_USER, np.int32))
        yield sampler.sample("new_user", requests, users=new_users.user)

    if catalog.features:
        yield sampler.sample("context_only", anonymous, users=queries.user)
        if catalog.target != "tag":  # whose requests always name the tagged item
            no_context = replace(queries, context=np.full_like(queries.context, np.nan))
            yield sampler.sample("no_context", no_context)

    if catalog.item_tags.nnz and catalog.target != "tag":
        sample = sampler.sample("tag_only", anonymous, users=queries.user, is_eligible=is_warm_user)
        yield _add_requested_tags(sample, catalog, rng)


def _add_requested_tags(
    sample: QuerySample, catalog: Catalog, rng: np.random.Generator
) -> QuerySample:
    """Return `sample` with a tag in each of its empty queries, which states a taste or an intent.

    A taste is a tag of the user's history. An intent is a tag of the held-out items, and only those
    that have it stay positives.
    """
    item_tags = catalog.item_tag_weights
    positives = sample.positives
    intents = mask_rows(positives, rng.random(len(sample)) < INTENT_SHARE) @ item_tags
    has_taste = get_row_lengths(intents) == 0
    histories = Queries.from_users(catalog, sample.users).positives
    tags = _draw_tags(intents + mask_rows(histories, has_taste) @ item_tags, rng)
    rows = get_row_indices(positives)
    has_tag = compute_product_entries(tags, catalog.items_by_tag, rows, positives.indices) > 0
    positives = replace_values(positives, np.float32(has_tag | has_taste[rows])).copy()
    positives.eliminate_zeros()
    build_queries = partial(_build_tag_queries, sample, tags)
    return replace(sample, positives=positives, build_queries=build_queries)


def _build_tag_queries(sample: QuerySample, tags: Sparse, indices: Ints) -> Queries:
    """Give the empty queries of `sample` their `tags`, and every other one its proxy items too.

    A request's tags come with proxy items. Those of a user who has no interactions do not, so that
    only some members can score them.
    """
    queries, _ = append_tags(sample.build_queries(indices), tags[indices])
    assert queries.histories is not None
    seen = mask_rows(queries.seen, indices % 2 == 0)
    return queries.replace_histories(replace(queries.histories, seen=seen))


def _build_session_queries(split: Split) -> HeldOutQueries:
    """Return a query for each test row of `split`, with its session's earlier rows as history."""
    rows = split.test.filter_rows(split.test.item < split.train.warm_item_count)
    return replace(split, test=rows, test_sessions=rows).test_queries


def _build_new_user_queries(
    split: Split, earlier_rows: Interactions, max_count: int, rng: np.random.Generator
) -> HeldOutQueries:
    """Return queries for the latest rows of withheld users, each with a few of the rows before it.

    Those users have `earlier_rows` besides their test rows in `split`.
    """
    method = split.train.split_method
    test_rows = split.test.filter_rows(np.isin(split.test.user, earlier_rows.user))
    rows = replace(earlier_rows.concatenate(test_rows), session=None)
    is_target = np.ones(len(rows), bool)
    if method == "temporal":  # the members know what was popular before the cutoff
        is_target[: len(earlier_rows)] = False
    is_shuffled = rows.time is None or method == "random"
    if is_shuffled:
        rows = replace(rows, time=rng.random(len(rows)))
    assert rows.time is not None
    order = np.lexsort([rng.random(len(rows)), rows.time, rows.user])
    rows = rows.take(order)
    later_row_counts = rows.user.searchsorted(rows.user, side="right") - np.arange(len(rows))
    is_target = is_target[order] & (np.diff(rows.user, prepend=-1) == 0)
    target_indices = np.flatnonzero(is_target)
    latest = np.argsort(later_row_counts[target_indices], kind="stable")[:max_count]
    targets = rows.take(np.sort(target_indices[latest]))

    history_rows = rows.filter_rows(rows.item < split.train.warm_item_count)
    queries = replace(split, test=targets, test_sessions=history_rows).test_queries
    (prefixes,) = queries.histories
    earliest = prefixes.stops - rng.choice(REQUEST_LENGTHS, len(queries))
    prefixes = replace(prefixes, starts=np.maximum(prefixes.starts, earliest))
    availability_times = None if is_shuffled else queries.availability_time
    return replace(queries, histories=(prefixes,), availability_time=availability_times)


def _draw_tags(profiles: Sparse, rng: np.random.Generator) -> Sparse:
    """Draw a tag from each nonempty row of `profiles`, in proportion to its weight."""
    cumulative_weights = np.append(0, np.cumsum(profiles.data, dtype=float))
    rows = np.flatnonzero(get_row_lengths(profiles))
    bounds = cumulative_weights[profiles.indptr]
    draws = rng.uniform(bounds[rows], bounds[rows + 1])
    tags = profiles.indices[np.searchsorted(cumulative_weights, draws, side="right") - 1]
    return build_csr_from_coo(rows, tags, np.ones(len(rows)), profiles.shape)
