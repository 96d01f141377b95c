"""Blend's inner split: one training part for the members, and held-out rows of every kind."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tagrec_cli.data.dataset import (
    COLD_METHODS,
    NOT_GIVEN,
    Dataset,
    SplitMethod,
    TagAssignments,
    compute_index_map,
)
from tagrec_cli.data.interactions import Interactions, isin_sorted
from tagrec_cli.data.partition import Partition, partition_by_mask, partition_dataset
from tagrec_cli.data.split_spec import make_validation_spec
from tagrec_cli.data.splits import Split, select_scored_rows, separate_cold_users
from tagrec_cli.support.arrays import Mask, Sparse, build_csr_from_coo, compute_index_mask
from tagrec_cli.support.errors import InputError

MIN_LEAVE_ONE_OUT_QUERIES = 4000  # with fewer users, several interactions of each are held out
MAX_HELD_OUT_PER_USER = 3
# The shares of the items and of the users that are withheld, unless the split method tests those.
NEW_ITEM_SHARE = 0.05
NEW_USER_SHARE = 0.05
MAX_NEW_USERS = 1500
# The reranker would memorize fewer new items than this, so a small catalog gives up a larger share.
MIN_NEW_ITEMS = 40
MAX_NEW_ITEM_SHARE = 0.25
# A validation file is used within these limits. It must leave the members most of the data.
MIN_GIVEN_ROWS = 3000
MAX_GIVEN_SHARE = 0.3


@dataclass(frozen=True)
class ValidationSplits:
    """Splits that share one training dataset, which lacks the cold-start items and users."""

    warm: Split  # the rows that the data's split method holds out, a few of them of cold items
    cold_items: Split | None  # all the rows of the cold-start items
    cold_users: Split | None
    cold_user_rows: Interactions | None  # their positives, without those that `warm` holds out
    # Shape (len(warm.users), item_count): all pairs of the data, which make no fair negatives.
    known_pairs: Sparse
    held_out_positives: Interactions  # of `warm` and of the cold users, with their sessions
    is_warm_item: Mask  # the items that are not folded in, and may be positives or negatives
    past: Dataset | None  # all the data before the cutoff, if the split is temporal


def get_main_kind(data: Dataset) -> str:
    """Return the kind of query that the split method of `data` tests."""
    is_cold_method = data.split_method in COLD_METHODS and not data.predicts_next_item
    return data.split_method if is_cold_method else "warm"


def make_validation_splits(
    data: Dataset, fraction: float, seed: int, withholds_items: bool
) -> ValidationSplits | None:
    """Hold out `fraction` of `data`, or return None if it has too few rows for that.

    Some users are left out of training, to be folded in as new ones: a member would recognize a
    training user by a single rare item. With `withholds_items`, so are some items. Others stay in
    the catalog without their interactions, like products that have not been sold yet.
    """
    warm_method: SplitMethod = data.split_method
    if get_main_kind(data) != "warm":  # its model serves warm users and items too
        warm_method = "leave_one_out" if data.has_position_times else "temporal"
        assignments = data.tag_assignments
        if (assignments.find_untimed() & assignments.find_pair_assignments()).any():
            warm_method = "random"  # a cutoff would remove the only tags that describe cold ids
    # Every item stays in the catalog, so that the members' scores are standardized as they will be
    # in requests. A list of only used items, without launch times, does not show which existed
    # before a cutoff.
    declared_items = data.declared_items
    is_each_item_used = compute_index_mask(data.rows.item, len(data.items)).all()
    if warm_method == "temporal" and is_each_item_used and data.item_available_from is None:
        declared_items = None
    has_declared_items = data.declared_items is not None
    data = replace(data, declared_items=declared_items, has_published_catalog=True)
    warm = _hold_out_given_validation(data)
    warm = warm or next(_try_partitions(data, [warm_method, "random"], fraction, seed), None)
    if warm is None:
        return None

    train = warm.train
    cold_users = None
    if warm.train.split_method != "cold_user":
        share = min(NEW_USER_SHARE, MAX_NEW_USERS / len(data.users))
        share = fraction if data.split_method == "cold_user" else share
        sequence_data = replace(train, predicts_next_item=False)
        cold_users = next(_try_partitions(sequence_data, ["cold_user"], share, seed), None)
        train = train if cold_users is None else cold_users.train
    cold_items = None
    if withholds_items:
        share = fraction if data.split_method == "cold_item" else NEW_ITEM_SHARE
        share = max(share, min(MIN_NEW_ITEMS / len(data.items), MAX_NEW_ITEM_SHARE))
        cold_items = next(_try_partitions(train, ["cold_item"], share, seed), None)
    if cold_items is not None and data.split_method == "cold_item":
        train = cold_items.train
    elif cold_items is not None:
        train = replace(cold_items.train, tag_assignments=_detach_users(train, cold_items.held_out))
    train = replace(
        train,
        split_method=warm.train.split_method,
        predicts_next_item=warm.train.predicts_next_item,
        declared_items=declared_items,
        merged_validation=None,
    )
    is_unsold = np.zeros(len(data.items), bool)
    if cold_items is not None and has_declared_items and not _has_unsold_examples(data):
        withheld_items = np.unique(cold_items.held_out.item)
        np.random.default_rng(seed).shuffle(withheld_items)
        is_unsold[withheld_items[1::2]] = True
    return _assemble_splits(data, train, warm, cold_items, cold_users, is_unsold)


def _hold_out_given_validation(data: Dataset) -> Partition | None:
    """Hold out the pairs of the validation file, if they can replace a random sample.

    Where no timestamps show how a given test was drawn, only that file does.
    """
    validation = data.merged_validation
    if validation is None or data.split_method != "random" or data.config.allow_seen:
        return None
    is_held_out = isin_sorted(data.rows.compute_pair_keys(), validation.compute_pair_keys())
    is_warm_user = compute_index_mask(data.rows.user[~is_held_out], len(data.users))
    warm_row_count = np.count_nonzero(is_warm_user[data.rows.user[is_held_out]])
    if warm_row_count < MIN_GIVEN_ROWS or is_held_out.mean() > MAX_GIVEN_SHARE:
        return None
    return partition_by_mask(data, is_held_out, "random")


def _detach_users(data: Dataset, withheld: Interactions) -> TagAssignments:
    """Return the tags of `data`, without the users of those on the items of `withheld`.

    A new item comes with tags, and they must not reveal who will choose it.
    """
    assignments = data.tag_assignments
    is_withheld = np.isin(assignments.item, withheld.item)
    return replace(assignments, user=np.where(is_withheld, np.int32(NOT_GIVEN), assignments.user))


def _try_partitions(
    data: Dataset, methods: list[SplitMethod], fraction: float, seed: int
) -> Iterator[Partition]:
    """Yield the partition of each of `methods` for which `data` has the rows and timestamps."""
    max_per_user = MIN_LEAVE_ONE_OUT_QUERIES // len(data.users)
    max_per_user = int(np.clip(max_per_user, 1, MAX_HELD_OUT_PER_USER))
    for method in methods:
        with suppress(InputError):
            spec = make_validation_spec(replace(data, split_method=method), fraction, None, seed)
            partition = partition_dataset(data, spec, 0, max_per_user)
            if partition.train.feedback.is_positive.any() and len(select_scored_rows(partition)[0]):
                yield partition


def _has_unsold_examples(data: Dataset) -> bool:
    """Return whether the split of `data` has real items whose first interaction is held out."""
    has_launches = data.split_method == "temporal" and data.item_available_from is not None
    return has_launches or data.split_method == "cold_item"


def _assemble_splits(
    data: Dataset,
    train: Dataset,
    warm: Partition,
    cold_items: Partition | None,
    cold_users: Partition | None,
    is_unsold: Mask,
) -> ValidationSplits:
    """Reindex `train` and the partitions' rows, so that the cold users and items come last.

    The items of `cold_items` that are `is_unsold` stay among the warm ones.
    """
    is_warm_user = compute_index_mask(train.rows.user, len(data.users))
    is_cold_item = np.zeros(len(data.items), bool)
    if cold_items is not None:
        is_cold_item = compute_index_mask(cold_items.held_out.item, len(data.items)) & ~is_unsold
    users = np.argsort(~is_warm_user, kind="stable")
    items = np.concatenate(
        [np.flatnonzero(warm.is_in_catalog & ~is_cold_item), np.flatnonzero(is_cold_item)]
    )
    user_map = compute_index_map(users, len(data.users))
    item_map = compute_index_map(items, len(data.items))
    train = separate_cold_users(train.select_entities(users, items), int((~is_warm_user).sum()))
    train = replace(train, cold_item_count=int(is_cold_item.sum()))

    def reindex(rows: Interactions) -> Interactions:
        return rows.reindex(user_map, item_map)

    def create_split(partition: Partition) -> Split:
        test, _ = select_scored_rows(partition)
        sessions = reindex(partition.held_out) if partition.train.predicts_next_item else None
        return Split(train, reindex(test), data.items[:0], 0, test_sessions=sessions)

    def select_positives(partition: Partition) -> Interactions:
        rows = data.binarize(partition.held_out).get_effective_interactions()
        return reindex(rows.filter_rows(rows.value > 0))

    held_out_positives = select_positives(warm)
    cold_user_rows = None
    if cold_users is not None:
        cold_user_rows = select_positives(cold_users)
        if train.split_method != "temporal":  # where those rows precede the cutoff
            held_out_positives = held_out_positives.concatenate(cold_user_rows)
    # An undeclared item without a training pair is in the catalog only because a pair of it is
    # held out. To train on it would be leakage.
    is_warm_item = compute_index_mask(train.get_targets().item, len(items))
    is_warm_item |= is_unsold[items]
    if train.declared_items is not None:
        is_warm_item |= train.declared_items & ~is_cold_item[items]
    pairs = reindex(data.feedback.pairs)
    shape = len(users), len(items)
    return ValidationSplits(
        warm=create_split(warm),
        cold_items=None if cold_items is None else create_split(cold_items),
        cold_users=None if cold_users is None else create_split(cold_users),
        cold_user_rows=cold_user_rows,
        known_pairs=build_csr_from_coo(pairs.user, pairs.item, np.ones(len(pairs)), shape),
        held_out_positives=held_out_positives,
        is_warm_item=is_warm_item,
        past=warm.train if data.split_method == warm.train.split_method == "temporal" else None,
    )
