"""Train and test splits, their validation folds, and the selection of the test targets."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from tagrec_cli.data.availability import find_available_rows, get_availability_times
from tagrec_cli.data.catalog import Catalog, get_catalog
from tagrec_cli.data.dataset import COLD_METHODS, Dataset, compute_index_map
from tagrec_cli.data.filters import apply_core_filter
from tagrec_cli.data.held_out_queries import HeldOutQueries, HistoryRanges
from tagrec_cli.data.interactions import (
    Interactions,
    compute_context_groups,
    compute_earliest,
    isin_sorted,
)
from tagrec_cli.data.partition import (
    Partition,
    apply_next_item,
    create_empty_split_error,
    infer_given_method,
    partition_dataset,
    validate_method,
)
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.split_spec import (
    DEFAULT_VALIDATION,
    SplitSpec,
    ValidationSpec,
    make_validation_spec,
)
from tagrec_cli.support.arrays import (
    Ints,
    Mask,
    Strings,
    build_csr_from_coo,
    compute_index_mask,
    find_group_representatives,
)
from tagrec_cli.support.errors import InputError


@dataclass(frozen=True)
class Split:
    """A training dataset and the test interactions that are held out from it."""

    train: Dataset
    # The ratings, the rows that `next_item` scores, or else each positive pair once per context.
    test: Interactions
    unknown_items: Strings  # test items outside the catalog, which no model can recommend
    unscored_pair_count: int  # held-out pairs that are in training too
    validation: Interactions | None = None  # those of a given file, or those that `train` lacks
    is_refit: bool = True  # whether `train` has the validation rows. If not, they are history.
    test_sessions: Interactions | None = (
        None  # under `next_item`, with the rows that are not scored
    )
    updated_catalog: Catalog | None = None  # in a backtest, what updates have made of the catalog

    @property
    def catalog(self) -> Catalog:
        """The catalog of the training data, without any ablation."""
        return self.updated_catalog or get_catalog(self.train)

    @cached_property
    def users(self) -> Strings:
        """The ids that `test.user` indexes."""
        return np.concatenate([self.train.users, self.train.cold_users])

    @cached_property
    def items(self) -> Strings:
        """The ids that `test.item` indexes."""
        return np.concatenate([self.train.items, self.unknown_items])

    @cached_property
    def test_queries(self) -> HeldOutQueries:
        """The test interactions as queries."""
        test = self.test
        if self.test_sessions is None:
            query_indices = compute_context_groups(test.user, test.context)
        else:
            query_indices = np.arange(len(test))
        representatives = find_group_representatives(query_indices)
        query_count = len(representatives)
        timestamps = None
        if test.time is not None:
            timestamps = compute_earliest(test.time, query_indices, query_count)
        availability_times = None
        if (row_times := get_availability_times(self.train, test)) is not None:
            # A query covers a period, and may get any item that is available by its end.
            availability_times = -compute_earliest(-row_times, query_indices, query_count)
        shape = query_count, len(self.train.items) + len(self.unknown_items)
        query_users = test.user[representatives]
        histories = []
        if self.validation is not None and not self.is_refit:
            histories.append(HistoryRanges.from_users(self.validation, query_users))
        if self.test_sessions is not None:
            is_in_catalog = self.test_sessions.item < len(self.train.items)
            rows = self.test_sessions.filter_rows(is_in_catalog)
            histories.append(HistoryRanges.from_prefixes(rows, test))
        return HeldOutQueries(
            user=query_users,
            context=test.context[representatives],
            time=timestamps,
            ground_truth=build_csr_from_coo(query_indices, test.item, test.value, shape),
            histories=tuple(histories),
            availability_time=availability_times,
        )

    @cached_property
    def known_masks(self) -> tuple[Mask, Mask]:
        """Masks of the test interactions whose user, and whose item, has a training target."""
        targets = self.train.get_targets()
        is_known_user = compute_index_mask(targets.user, len(self.users))
        is_known_item = compute_index_mask(targets.item, len(self.items))
        return is_known_user[self.test.user], is_known_item[self.test.item]

    def count_interactions(self) -> dict[str, int]:
        """Return the split's counts for `run.json`. An optional count of 0 is omitted."""
        has_known_user, has_known_item = self.known_masks
        counts = {
            "train": len(self.train.get_targets()),
            "test": len(self.test),
            "test_with_unseen_user": int(np.count_nonzero(~has_known_user)),
            "test_with_unseen_item": int(np.count_nonzero(~has_known_item)),
        }
        optional_counts = {
            "repeats_of_training": self.unscored_pair_count,
            "test_with_undescribed_cold": self._count_cold_without_features(),
            "test_outside_catalog": int(np.count_nonzero(self.test.item >= len(self.train.items))),
        }
        return counts | {name: count for name, count in optional_counts.items() if count}

    def _count_cold_without_features(self) -> int:
        """Count the test interactions whose cold item or user has no tag and no attribute."""
        if self.train.split_method not in COLD_METHODS or self.train.predicts_next_item:
            return 0
        catalog = get_catalog(self.train)
        if self.train.split_method == "cold_item":
            entities = self.test.item
            feature_matrices = [catalog.item_tags, catalog.item_attributes]
        else:
            queries = Queries.from_users(catalog, np.arange(len(catalog.all_users)))
            entities = self.test.user
            feature_matrices = [queries.assigned_tags, queries.user_attributes]
        feature_counts = np.sum([np.diff(matrix.indptr) for matrix in feature_matrices], axis=0)
        return int(np.count_nonzero(feature_counts[entities] == 0))


def make_split(
    data: Dataset,
    spec: SplitSpec,
    index: int,
    validation: ValidationSpec = DEFAULT_VALIDATION,
) -> Split:
    """Return the split number `index` of `spec`.

    Unless `spec.refit`, the training data lacks the rows that `validation` holds out.
    """
    partition = partition_dataset(data, spec, index)
    if spec.refit:
        return _assemble_split(partition)
    return _assemble_split(partition, _partition_validation(partition, spec, index, validation))


def make_validation_fold(
    data: Dataset, spec: SplitSpec, index: int, validation: ValidationSpec, fold_index: int
) -> Split:
    """Split the training data of a split again, without the ids that only its test has."""
    partition = partition_dataset(data, spec, index)
    partition = replace(partition, train=partition.train.drop_unused_ids())
    inner = _partition_validation(partition, spec, index, validation, fold_index)
    with _explain_validation_error():
        return _assemble_split(inner)


def select_validation_rows(
    split: Split, spec: SplitSpec, index: int, validation: ValidationSpec
) -> Interactions:
    """Return the interactions that the first validation fold of `split` does not train on."""
    if split.validation is not None:
        return split.validation
    inner_spec = _make_inner_spec(split.train, spec, index, validation)
    return partition_dataset(split.train, inner_spec, 0).get_withheld_rows()


def count_validation_folds(split: Split, validation: ValidationSpec) -> int:
    if split.validation is not None:
        return 1
    spec = make_validation_spec(split.train, validation.share, validation.folds, 0)
    return spec.count_splits(split.train)


def make_full_dataset(data: Dataset, spec: SplitSpec | None) -> Dataset:
    """Return all of `data`, filtered, with the split method of `spec` for internal validation.

    Without `spec`, the method is the one that resembles predicting the future.
    """
    if spec is not None:
        data = apply_next_item(data, spec)
    method = data.split_method
    if data.given_test is not None:
        method = infer_given_method(apply_core_filter(data))
    elif spec is not None:
        validate_method(data, spec.method)
        method = "random" if spec.method == "kfold" else spec.method
    full = apply_core_filter(data.merge_given_rows())
    return full if method == full.split_method else replace(full, split_method=method)


def _partition_validation(
    partition: Partition,
    spec: SplitSpec,
    index: int,
    validation: ValidationSpec,
    fold_index: int = 0,
) -> Partition:
    """Hold out the validation rows from the training data of `partition`."""
    if partition.validation_data is not None:
        return partition_dataset(partition.validation_data, spec, 0)
    inner_spec = _make_inner_spec(partition.train, spec, index, validation)
    with _explain_validation_error():
        return partition_dataset(partition.train, inner_spec, fold_index)


def _make_inner_spec(
    train: Dataset, spec: SplitSpec, index: int, validation: ValidationSpec
) -> SplitSpec:
    seed = (spec.seed + 1) * 1000 + index
    return make_validation_spec(train, validation.share, validation.folds, seed)


@contextmanager
def _explain_validation_error() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"There is too little training data to validate on. {error}") from error


def _assemble_split(partition: Partition, withheld: Partition | None = None) -> Split:
    """Select the test targets, and reindex all interactions so that the training ids come first.

    With `withheld`, which divides the training data again, only its training part is trained on.
    """
    test, unscored_pair_count = select_scored_rows(partition)
    train = partition.train
    validation = None
    if withheld is not None:
        train = replace(
            train,
            rows=withheld.train.rows,
            tag_assignments=withheld.train.tag_assignments,
            merged_validation=None,
        )
        validation = withheld.get_withheld_rows()
    elif partition.validation_data is not None:
        validation = partition.validation_data.given_test
    if not len(test) or not train.feedback.is_positive.any():
        advice = "It needs more data, or another split.method or split.test."
        if len(partition.held_out) and partition.is_in_training.all():
            advice = "All held-out rows are in training too."
            if not train.config.allow_seen:
                advice += " For repeat consumption, set data.allow_seen."
        elif train.predicts_next_item and not len(test):
            advice = "With split.next_item, a test session needs rows at two different times."
        elif unscored_pair_count and not len(test):
            advice = f"{unscored_pair_count:,} held-out pairs are in training too. {advice}"
        raise create_empty_split_error(train.get_targets(), test, advice)

    is_training_user = compute_index_mask(train.rows.user, len(train.users))
    queried_users = test.user if validation is None else np.append(test.user, validation.user)
    if train.split_method not in ("cold_user", "temporal"):
        is_training_user[queried_users] = True
    users, cold_user_count = _order_indices(is_training_user, queried_users)
    test_sessions = partition.held_out if train.predicts_next_item else None
    # An unscored row keeps its item, since it may be the one that starts its session.
    held_out_items = (test if test_sessions is None else test_sessions).item
    items, unknown_item_count = _order_indices(partition.is_in_catalog, held_out_items)
    cold_item_count = unknown_item_count if train.split_method == "cold_item" else 0
    catalog_size = len(items) - unknown_item_count + cold_item_count
    unknown_item_ids = train.items[items[catalog_size:]]

    keeps_all_ids = len(users) == len(train.users) and len(items) == len(train.items)
    if cold_user_count or unknown_item_count or not keeps_all_ids:
        user_map = compute_index_map(users, len(train.users))
        item_map = compute_index_map(items, len(train.items))
        test = test.reindex(user_map, item_map)
        if validation is not None:
            validation = validation.reindex(user_map, item_map)
        if test_sessions is not None:
            test_sessions = test_sessions.reindex(user_map, item_map)
        train = train.select_entities(users, items[:catalog_size])
    if cold_item_count:
        train = replace(train, cold_item_count=cold_item_count)
    train = separate_cold_users(train, cold_user_count)
    is_refit = withheld is None
    return Split(
        train, test, unknown_item_ids, unscored_pair_count, validation, is_refit, test_sessions
    )


def select_scored_rows(partition: Partition) -> tuple[Interactions, int]:
    """Return the test targets, and the number of held-out pairs that are unscored as repeats."""
    train = partition.train
    held_out = partition.held_out
    is_repeat = partition.is_in_training
    if train.predicts_next_item and not train.config.allow_seen:
        is_repeat = is_repeat | _find_later_repeats(held_out)
    unscored_pair_count = int(held_out.take(is_repeat).find_pair_starts().sum())
    is_scored = ~is_repeat & find_available_rows(train, held_out)
    test = _select_test_targets(train, held_out.filter_rows(is_scored))
    if train.predicts_next_item:
        test = test.filter_rows(_find_session_continuations(test, [train.rows, held_out]))
    return test, unscored_pair_count


def _find_later_repeats(rows: Interactions) -> Mask:
    """Mark all but the earliest of each pair's `rows`, which are sorted by pair."""
    assert rows.time is not None
    is_pair_start = rows.find_pair_starts()
    is_later = np.empty(len(rows), bool)
    is_later[np.lexsort([rows.time, np.cumsum(is_pair_start)])] = ~is_pair_start
    return is_later


def _find_session_continuations(targets: Interactions, logs: list[Interactions]) -> Mask:
    """Mark the `targets` whose session has an earlier row in any of `logs`."""
    combined = reduce(Interactions.concatenate, logs, targets)
    assert combined.time is not None and targets.time is not None
    sessions = combined.compute_session_indices()
    session_starts = compute_earliest(combined.time, sessions, sessions.max(initial=0) + 1)
    return targets.time > session_starts[sessions[: len(targets)]]


def _select_test_targets(train: Dataset, held_out: Interactions) -> Interactions:
    """Return the targets in `held_out`, as `Split.test` describes them."""
    if train.task == "rating" or not len(held_out):
        return held_out
    if train.has_additive_repeats():  # a repeat adds to the pair's total in training
        held_out_keys = held_out.compute_pair_keys()
        earlier = train.rows.take(isin_sorted(train.rows.compute_pair_keys(), held_out_keys))
        feedback = train.binarize(earlier.concatenate(held_out).sort_rows())
        positive_keys = feedback.pairs.take(feedback.is_positive).compute_pair_keys()
        test = held_out.filter_rows(isin_sorted(held_out_keys, positive_keys))
    else:
        test = train.binarize(held_out).get_effective_interactions()
    if not train.predicts_next_item:
        test = test.aggregate_runs(test.find_context_starts())
    excluded_keys = train.get_non_positives().compute_pair_keys()
    is_excluded = isin_sorted(test.compute_pair_keys(), excluded_keys)
    return test.filter_rows((test.value > 0) & ~is_excluded)


def _order_indices(is_known: Mask, test_indices: Ints) -> tuple[Ints, int]:
    """Return the known indices followed by the other `test_indices`, and the latter's count."""
    unknown = np.flatnonzero(compute_index_mask(test_indices, len(is_known)) & ~is_known)
    return np.concatenate([np.flatnonzero(is_known), unknown]), len(unknown)


def separate_cold_users(data: Dataset, cold_count: int) -> Dataset:
    """Exclude the last `cold_count` users from the fit, but keep their ids, tags and attributes."""
    if not cold_count:
        return data
    warm_count = len(data.users) - cold_count
    assignments = data.tag_assignments.take(data.tag_assignments.user >= warm_count)
    shape = cold_count, len(data.tags)
    cold_user_tags = build_csr_from_coo(
        assignments.user - warm_count, assignments.tag, assignments.count, shape
    )
    return replace(
        data.select_entities(np.arange(warm_count), np.arange(len(data.items))),
        cold_users=data.users[warm_count:],
        cold_user_tags=cold_user_tags,
        user_attributes=data.user_attributes,
    )
