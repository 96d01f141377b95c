"""The audience of an item: the users who are most likely to interact with it for the first time.

A model's scores order one user's items, and most do not compare across users. A rank does, so

    propensity(u, i) = activity(u) / (RANK_OFFSET + rank(u, i)).

rank(u, i), from 0 to 1, is the share of the user's unseen items that outscore i, with each item
weighted by its popularity. activity(u) is the sum of 1 / (AGE_OFFSET + age) over the user's
positive items, where age is the share of the interactions that came after the pair's first one.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.interactions import find_stored_entries
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices
from tagrec_cli.models import Model
from tagrec_cli.retrieval.ranker import compute_batch_size
from tagrec_cli.serving.errors import RequestError
from tagrec_cli.serving.lookup import resolve_ids
from tagrec_cli.serving.top_k import Columns
from tagrec_cli.support import progress, threads
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse
from tagrec_cli.support.cache import cache_per_object
from tagrec_cli.support.errors import validate_integer

# The offsets were chosen on the validation periods of scripts/evaluate_audience.py.
RANK_OFFSET = 0.02
AGE_OFFSET = 0.1
REFERENCE_ITEM_COUNT = 256  # the sample of items in which a rank is estimated
MAX_SCORES_PER_PASS = 32_000_000  # users times requested items


def iter_audiences(model: Model, ids: Sequence[str], n: int) -> Iterator[Columns]:
    """Yield the top `n` users for each of the items `ids`, without the users who have that item.

    A score is a lift: the user's propensity, divided by its mean over the item's eligible users.
    """
    catalog = model.catalog
    if catalog.target == "tag":
        raise RequestError(
            "A model with `target: tag` ranks tags, so its items have no audience.", "items"
        )
    user_count = len(catalog.users)
    n = min(validate_integer("n", n, 1), user_count)
    items = resolve_ids("item", ids, catalog)
    passes = threads.make_slices(len(items), max(MAX_SCORES_PER_PASS // user_count, 1))
    with progress.create_bar("Scoring", user_count * len(passes), "user") as bar:
        for chunk in passes:
            propensities = _compute_propensities(model, items[chunk], bar)
            eligible_counts = np.maximum(np.count_nonzero(propensities, axis=1), 1)
            means = propensities.sum(axis=1, dtype=float) / eligible_counts
            users = matrices.find_top_columns(propensities, n)
            top_propensities = np.take_along_axis(propensities, users, axis=1)
            rows, columns = np.nonzero(top_propensities)
            lifts = (top_propensities[rows, columns] / means[rows]).astype(np.float32)
            yield {
                "item": catalog.items[items[chunk][rows]],
                "rank": columns + 1,
                "user": catalog.users[users[rows, columns]],
                "score": lifts,
            }


def _compute_propensities(model: Model, items: Ints, bar: progress.ProgressBar) -> Floats:
    """Return propensities of shape (len(items), user_count), with 0 where a user has the item."""
    catalog = model.catalog
    activities = _compute_activities(catalog)
    scored_items, columns = np.unique(
        np.concatenate([items, _sample_reference_items(catalog)]), return_inverse=True
    )
    item_columns = columns[: len(items)]
    reference_columns = columns[len(items) :]
    has_item = _build_ownership_matrix(catalog, scored_items)
    fallback_scores = model.get_fallback_scores()[scored_items]
    propensities = np.empty((len(items), len(catalog.users)), np.float32)

    def fill_block(block: slice) -> None:
        """Write the propensities of the users in `block`."""
        queries = Queries.from_users(catalog, np.arange(block.start, block.stop))
        is_scorable = model.can_score(queries)
        scores = np.tile(fallback_scores, (len(queries), 1))
        if is_scorable.any():
            scores[is_scorable] = model.score_items(queries.take(is_scorable), scored_items)
        is_unseen = has_item[block].toarray() == 0
        ranks = _estimate_ranks(
            scores[:, item_columns], scores[:, reference_columns], is_unseen[:, reference_columns]
        )
        is_eligible = is_unseen[:, item_columns].T
        propensities[:, block] = is_eligible * activities[block] / (RANK_OFFSET + ranks)
        bar.update(len(queries))

    block_size = compute_batch_size(len(catalog.items))
    threads.run_parallel(fill_block, threads.make_slices(len(catalog.users), block_size))
    return propensities


def _estimate_ranks(scores: Floats, reference_scores: Floats, is_counted: Mask) -> Floats:
    """Return the share of a user's counted `reference_scores` above each of their `scores`.

    The arguments have a row for each user, and the result has a column for each. A tie counts
    half, and a user without a counted score gets the rank 0.5.
    """
    reference_scores = np.where(is_counted, reference_scores, np.nan).T.copy()
    balances = np.empty(scores.shape[::-1], np.float32)
    for balance, item_scores in zip(balances, scores.T.copy(), strict=True):
        higher_counts = (reference_scores > item_scores).sum(axis=0, dtype=np.int16)
        lower_counts = (reference_scores < item_scores).sum(axis=0, dtype=np.int16)
        balance[:] = higher_counts - lower_counts
    return 0.5 + 0.5 * balances / np.maximum(is_counted.sum(axis=1), 1)


def _build_ownership_matrix(catalog: Catalog, items: Ints) -> Sparse:
    """Return a matrix that is nonzero where a user has, or has rejected, one of `items`."""
    seen = catalog.seen[:, items]
    seen.data = np.ones_like(seen.data)  # a rating may be 0
    return seen + catalog.non_positives[:, items]


def _sample_reference_items(catalog: Catalog) -> Ints:
    """Return a systematic sample of the items, in proportion to their numbers of users."""
    order = np.argsort(-catalog.item_counts, kind="stable").astype(np.int32)
    cumulative_counts = np.cumsum(catalog.item_counts[order])
    quantiles = (np.arange(REFERENCE_ITEM_COUNT) + 0.5) / REFERENCE_ITEM_COUNT
    return order[np.searchsorted(cumulative_counts, quantiles * cumulative_counts[-1])]


@cache_per_object
def _compute_activities(catalog: Catalog) -> Floats:
    """Return each user's activity, which is at least that of one item of the greatest age."""
    min_weight = 1 / (AGE_OFFSET + 1)
    log = catalog.interactions
    if log is None or log.time is None or catalog.has_position_times:
        return np.maximum(catalog.user_counts, 1) * min_weight
    pairs = log.aggregate_runs(log.find_pair_starts())
    pairs = pairs.filter_rows(find_stored_entries(catalog.seen, pairs.user, pairs.item))
    assert pairs.time is not None
    ages = 1 - np.searchsorted(np.sort(log.time), pairs.time, side="right") / len(log)
    activities = np.bincount(pairs.user, 1 / (AGE_OFFSET + ages), len(catalog.users))
    return np.maximum(activities, min_weight)
