"""Extending the histories of queries by later interactions, and reading them in time order.

A request's items, a test session's earlier rows and withheld validation rows all take this path.
"""

from dataclasses import replace

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.interactions import (
    Interactions,
    compute_pair_keys,
    find_stored_entries,
    isin_sorted,
    split_pair_keys,
)
from tagrec_cli.data.merging import UNKNOWN_TIMESTAMP, get_stored_interactions
from tagrec_cli.data.queries import Histories, Queries
from tagrec_cli.data.sequences import UserSequences
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    binarize_matrix,
    build_csr,
    build_csr_row,
    compute_index_mask,
    concatenate_ranges,
    create_filled_array,
    get_row_indices,
    get_row_nonzeros,
    is_all_true,
    is_any_true,
    take_rows,
)
from tagrec_cli.support.cache import cache_per_object

MAX_PROXY_ITEMS = 10  # for each tag of a request


def append_interactions(
    queries: Queries,
    appended: UserSequences,
    values: Floats | None = None,
    restored: Interactions | None = None,
) -> Queries:
    """Return `queries` with the interactions `appended`, which has a sequence for each query.

    The times of `appended` are ranks that count from 1. An interaction with one of `values` is
    aggregated with the pair's earlier ones, as in an update. One without a value, or with NaN, is
    positive regardless of them. `restored` has earlier interactions that the catalog lacks, with
    query indices as users.
    """
    catalog = queries.catalog
    seen = queries.seen
    excluded = take_rows(*queries.get_exclusions())
    query_indices = appended.get_users()
    keys = compute_pair_keys(query_indices, appended.items)
    is_extended = compute_index_mask(query_indices, len(queries))

    if values is None and restored is not None:
        values = create_filled_array(len(keys), np.nan)
    if values is not None:
        has_value = ~np.isnan(values)
        new = Interactions(
            user=query_indices[has_value],
            item=appended.items[has_value],
            value=values[has_value],
            time=catalog.latest_timestamp + appended.times[has_value],
            context=np.empty((np.count_nonzero(has_value), 0), np.float32),
        )
        seen, excluded = _aggregate_values(queries, new, restored, excluded)
        is_positive = find_stored_entries(seen, query_indices, appended.items) & (values > 0)
        appended = appended.filter_rows(is_positive | ~has_value)
        keys = keys[~has_value]
    if len(keys):
        seen, excluded = _add_positives(catalog, keys, seen, excluded)

    histories = Histories(seen, queries.assigned_tags, excluded, appended)
    return queries.replace_histories(histories, is_extended | (restored is not None))


def _aggregate_values(
    queries: Queries, new: Interactions, restored: Interactions | None, excluded: Sparse
) -> tuple[Sparse, Sparse]:
    """Return the positives and the exclusions of `queries` after the interactions `new`."""
    catalog = queries.catalog
    if restored is not None:
        timestamps = restored.time
        if timestamps is None:
            timestamps = np.full(len(restored), UNKNOWN_TIMESTAMP)
        new = replace(restored, time=timestamps, context=restored.context[:, :0]).concatenate(new)
    keys = np.unique(new.compute_pair_keys())

    # Several queries may be of one user, so each gets a copy of the stored rows of its pairs.
    query_indices, items = split_pair_keys(keys)
    users = queries.users[query_indices]
    stored = get_stored_interactions(catalog, np.unique(users[users >= 0]))
    stored_keys = stored.compute_pair_keys()
    user_keys = compute_pair_keys(users, items)
    starts = stored_keys.searchsorted(user_keys)
    stops = stored_keys.searchsorted(user_keys, side="right")
    stored = stored.take(concatenate_ranges(starts, stops))
    stored = replace(
        stored, user=query_indices.repeat(stops - starts), context=stored.context[:, :0]
    )

    feedback = catalog.policy.binarize(stored.concatenate(new).sort_pairs())
    is_excluded = catalog.policy.find_excluded_pairs(feedback) | (not catalog.allow_seen)
    return (
        _replace_entries(queries.seen, keys, feedback.pairs.value, feedback.is_positive),
        _replace_entries(excluded, keys, create_filled_array(len(keys), 1), is_excluded),
    )


def _add_positives(
    catalog: Catalog, keys: Ints, seen: Sparse, excluded: Sparse
) -> tuple[Sparse, Sparse]:
    """Return `seen` and `excluded` after an interaction without a value for each of `keys`."""
    is_counted = catalog.policy.implies_unit_value
    new_values = create_filled_array(len(keys), 1 if is_counted else catalog.default_value)
    all_keys = np.concatenate([_compute_entry_keys(seen), keys])
    order = all_keys.argsort(kind="stable")  # a stored entry precedes the new ones of its pair
    all_keys = all_keys[order]
    values = np.concatenate([seen.data, new_values], dtype=np.float32)[order]
    starts = np.concatenate([(True,), all_keys[1:] != all_keys[:-1]]).nonzero()[0]
    values = np.add.reduceat(values, starts) if is_counted else values[starts]
    new_seen = _build_from_keys(all_keys[starts], values, seen.shape)

    if not catalog.allow_seen and excluded.nnz == seen.nnz:  # it has only the positives
        return new_seen, new_seen
    if catalog.allow_seen and not excluded.nnz:
        return new_seen, excluded
    keys = np.unique(keys)
    is_excluded = np.full(len(keys), not catalog.allow_seen)
    return new_seen, _replace_entries(
        excluded, keys, create_filled_array(len(keys), 1), is_excluded
    )


def append_basket(queries: Queries, basket: Sparse) -> Queries:
    """Return `queries` as requests for the rest of `basket`, of shape (query_count, item_count).

    Its items join the history as the last step, in no order, and are not candidates.
    """
    if not basket.nnz:
        return queries
    earlier = queries.histories and queries.histories.appended
    earlier = earlier or UserSequences.create_empty(len(queries))
    query_indices = get_row_indices(basket)
    last_ranks = np.zeros(len(queries))
    last_ranks[earlier.get_users()] = earlier.times  # the last assignment is the latest
    appended = earlier.append_session(query_indices, basket.indices, last_ranks[query_indices] + 1)
    keys = _compute_entry_keys(basket)
    excluded = take_rows(*queries.get_exclusions())
    seen, excluded = _add_positives(queries.catalog, keys, queries.seen, excluded)
    excluded = _replace_entries(excluded, keys, create_filled_array(len(keys), 1))
    histories = Histories(seen, queries.assigned_tags, excluded, appended, binarize_matrix(basket))
    return queries.replace_histories(histories)


def append_tags(queries: Queries, tag_counts: Sparse) -> tuple[Queries, Sparse]:
    """Return `queries` with `tag_counts` added, and their proxy items with 1 + each one's tag.

    A tag alone is a weak signal compared with popularity, so its most representative items join
    the history as proxy items.
    """
    catalog = queries.catalog
    excluded = take_rows(*queries.get_exclusions())
    item_arrays = [_select_proxy_items(catalog, tag) for tag in tag_counts.indices.tolist()]
    item_counts = np.array(list(map(len, item_arrays)), int)
    items = np.concatenate([np.empty(0, np.int32), *item_arrays])
    keys = compute_pair_keys(get_row_indices(tag_counts).repeat(item_counts), items)
    keys, first_indices = np.unique(keys[::-1], return_index=True)
    tags = tag_counts.indices.repeat(item_counts)[::-1][first_indices]
    is_known = isin_sorted(keys, _compute_entry_keys(queries.seen))
    is_known |= isin_sorted(keys, _compute_entry_keys(excluded))
    keys = keys[~is_known]

    seen = _replace_entries(
        queries.seen, keys, create_filled_array(len(keys), catalog.default_value)
    )
    assigned_tags = tag_counts
    if queries.assigned_tags.nnz:
        assigned_tags = queries.assigned_tags + tag_counts
    histories = Histories(seen, assigned_tags, excluded)
    if queries.histories is not None:
        histories.appended = queries.histories.appended
        histories.basket = queries.histories.basket
    proxies = _build_from_keys(keys, (1 + tags[~is_known]).astype(np.float32), seen.shape)
    return queries.replace_histories(histories), proxies


def _select_proxy_items(catalog: Catalog, tag: int) -> Ints:
    """Return the items with the highest tf-idf weight for `tag`, times their log popularity.

    The popularity factor prefers the items that the model has more training data on.
    """
    items, weights = get_row_nonzeros(catalog.items_by_tag, tag)
    weights = weights * np.log1p(catalog.item_counts[items])
    top_indices = np.argsort(-weights, kind="stable")[:MAX_PROXY_ITEMS]
    return items[top_indices[weights[top_indices] > 0]]


def _replace_entries(
    matrix: Sparse, keys: Ints, values: Floats, is_stored: Mask | None = None
) -> Sparse:
    """Set entries at the ascending pair `keys` to `values`, or drop them unless `is_stored`."""
    old_keys = _compute_entry_keys(matrix)
    is_kept = ~isin_sorted(old_keys, keys)
    if is_stored is not None:
        keys = keys[is_stored]
        values = values[is_stored]
    all_keys = np.concatenate([old_keys[is_kept], keys])
    order = all_keys.argsort(kind="stable")
    all_values = np.concatenate([matrix.data[is_kept], values], dtype=np.float32)
    return _build_from_keys(all_keys[order], all_values[order], matrix.shape)


def _build_from_keys(keys: Ints, values: Floats, shape: tuple[int, ...]) -> Sparse:
    """Build a matrix with `values` at the ascending pair `keys`."""
    if shape[0] == 1:  # the keys of row 0 equal their columns
        return build_csr_row(keys, values, shape[1])
    rows, columns = split_pair_keys(keys)
    indptr = rows.searchsorted(np.arange(shape[0] + 1, dtype=np.int32)).astype(np.int32)
    return build_csr(indptr, columns, values, shape[1])


def _compute_entry_keys(matrix: Sparse) -> Ints:
    if matrix.shape[0] == 1:
        return matrix.indices.astype(np.int64)
    return compute_pair_keys(get_row_indices(matrix), matrix.indices)


@cache_per_object
def get_training_sequences(catalog: Catalog) -> UserSequences:
    """Return each user's positive interactions, oldest first. Ties have a fixed random order."""
    rows = catalog.interactions
    if rows is None:
        rows = get_stored_interactions(catalog, np.arange(len(catalog.users), dtype=np.int32))
        rows = replace(rows, time=None)
    rows = catalog.policy.binarize(rows).get_effective_interactions()
    positives = rows.filter_rows(rows.value > 0)
    return UserSequences.from_interactions(positives, len(catalog.users), np.random.default_rng(0))


def get_query_sequences(queries: Queries, max_length: int) -> UserSequences:
    """Return the latest `max_length` positive interactions of each query, oldest first."""
    stored = get_training_sequences(queries.catalog)
    return build_query_sequences(queries, stored, max_length, 1, 1).take_latest(max_length)


def build_query_sequences(
    queries: Queries, stored: UserSequences, max_length: int, pause: float, gap: float
) -> UserSequences:
    """Return a sequence for each of `queries`, from at most `max_length` of the `stored` rows.

    The user's stored interactions come first. The history items of unknown order follow `pause`
    seconds later, with one timestamp. The appended ones come last, `gap` seconds apart.
    """
    histories = queries.histories
    if histories is None:
        return stored.take_sequences(queries.users, max_length)
    appended = histories.appended
    if appended is None:
        appended = UserSequences.create_empty(len(queries))
    seen_keys = _compute_entry_keys(histories.seen)
    appended_keys = compute_pair_keys(appended.get_users(), appended.items)
    appended_keys.sort()
    is_ordered = isin_sorted(seen_keys, appended_keys)
    is_warm = queries.users >= 0
    if is_all_true(is_ordered) and not is_any_true(is_warm):
        return UserSequences(appended.starts, appended.items, pause + appended.times * gap)

    earlier = stored.take_sequences(queries.users, max_length)
    earlier_queries = earlier.get_users()
    start_times = np.zeros(len(queries))
    start_times[earlier_queries] = earlier.times  # the last assignment is the latest
    start_times += pause
    earlier = earlier.filter_rows(
        isin_sorted(compute_pair_keys(earlier_queries, earlier.items), seen_keys)
    )

    trained = take_rows(queries.catalog.seen, queries.users.clip(min=0))
    unordered_queries, unordered_items = split_pair_keys(seen_keys)
    is_ordered |= isin_sorted(seen_keys, _compute_entry_keys(trained)) & is_warm[unordered_queries]
    unordered_queries = unordered_queries[~is_ordered]
    appended_queries = appended.get_users()
    return earlier.append_session(
        np.concatenate([unordered_queries, appended_queries]),
        np.concatenate([unordered_items[~is_ordered], appended.items]),
        np.concatenate(
            [start_times[unordered_queries], start_times[appended_queries] + appended.times * gap]
        ),
    )
