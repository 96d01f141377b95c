"""Dividing a dataset's interactions and tags by a split method, without leakage into training."""

from dataclasses import dataclass, replace

import numpy as np

from tagrec_cli.data import holdout
from tagrec_cli.data.dataset import Dataset, SplitMethod
from tagrec_cli.data.filters import apply_core_filter
from tagrec_cli.data.interactions import (
    Interactions,
    compute_earliest,
    compute_pair_keys,
    isin_sorted,
)
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.support.arrays import Mask, compute_index_mask
from tagrec_cli.support.errors import InputError


@dataclass(frozen=True)
class Partition:
    """Training data and held-out interactions, which still share the indices of one dataset."""

    train: Dataset
    held_out: Interactions
    is_in_training: Mask  # the held-out interactions that repeat one of `train`, and are not scored
    is_in_catalog: Mask  # the items that a model may recommend
    # The interactions after the held-out ones of their user, which are neither trained nor scored.
    discarded: Interactions | None = None
    # The training data with a given validation file as its test, instead of among its rows.
    validation_data: Dataset | None = None

    def get_withheld_rows(self) -> Interactions:
        """Return all the interactions that `train` lacks."""
        # `is_in_training` also marks a later interaction of a training pair, which `train` lacks.
        rows = self.held_out.filter_rows(~self.train.find_duplicates(self.held_out))
        return rows if self.discarded is None else rows.concatenate(self.discarded).sort_rows()


def partition_dataset(
    data: Dataset, spec: SplitSpec, index: int, max_per_user: int = 1
) -> Partition:
    """Return the partition number `index` of `spec`.

    A temporal split is cut before the k-core filter, so that later data cannot affect training.
    `leave_one_out` holds out up to `max_per_user` units of a user, within the share `spec.test`.
    """
    data = apply_next_item(data, spec)
    if data.given_test is not None:
        return _partition_given(apply_core_filter(data))
    validate_method(data, spec.method)
    if spec.method == "temporal":
        return _partition_by_time(data, spec, index)

    data = apply_core_filter(data)
    rng = np.random.default_rng([spec.seed, 0 if spec.method == "kfold" else index])
    if spec.method == "cold_item":
        is_cold = compute_index_mask(data.rows.item, len(data.items))
        is_cold[is_cold] = holdout.sample_mask(int(is_cold.sum()), spec.test, rng)
        data = replace(data, declared_items=None)
        return partition_by_mask(data, is_cold[data.rows.item], "cold_item")
    if spec.method == "cold_user":
        is_cold = compute_index_mask(data.rows.user, len(data.users))
        is_cold[is_cold] = holdout.sample_mask(int(is_cold.sum()), spec.test, rng)
        return partition_by_mask(data, is_cold[data.rows.user], "cold_user")
    if spec.method == "leave_one_out":
        units = holdout.group_into_units(data, separate_timestamps=True)
        is_held_out = holdout.select_last_units(units, max_per_user, spec.test, rng)
        return partition_by_mask(data, is_held_out[units.unit_indices], "leave_one_out")
    units = holdout.group_into_units(data)
    if spec.method == "kfold":
        is_held_out = holdout.assign_folds(units, spec.folds or spec.repeats, rng) == index
    else:
        is_held_out = holdout.select_random_units(units, spec.test, rng)
    return partition_by_mask(data, is_held_out[units.unit_indices], "random")


def apply_next_item(data: Dataset, spec: SplitSpec) -> Dataset:
    """Return `data` with `predicts_next_item` as in `spec`. Raise if `data` does not allow that."""
    if spec.next_item == data.predicts_next_item:
        return data
    if spec.next_item and data.task == "rating":
        raise InputError("split.next_item needs ranking models and metrics.")
    if spec.next_item and data.rows.time is None:
        raise InputError(
            "split.next_item needs the order of the rows, and this data has no timestamps. "
            "For your own file, set 'time' to its timestamp column."
        )
    if spec.next_item and data.given_test is not None and data.given_test.time is None:
        raise InputError(
            "split.next_item needs the order of the rows, and `test` has no timestamps."
        )
    return replace(data, predicts_next_item=spec.next_item)


def infer_given_method(data: Dataset) -> SplitMethod:
    """Return the split method that `data.given_test` resembles.

    That is `temporal` if it is later than all training interactions, and `leave_one_out` if it is
    later than those of its own users. Under `next_item`, it is `cold_user` if most test rows are of
    new users, and otherwise `leave_one_out`.
    """
    rows = data.rows
    test = data.given_test
    if test is None or test.time is None or rows.time is None or not len(test):
        return "random"
    if test.time.min() > rows.time.max() and not data.has_position_times:
        return "temporal"
    if data.predicts_next_item:
        is_known = compute_index_mask(rows.user, len(data.users))[test.user]
        return "leave_one_out" if is_known.mean() >= 0.5 else "cold_user"
    test_starts = compute_earliest(test.time, test.user, len(data.users))[rows.user]
    is_of_test_user = test_starts < np.inf
    if (rows.time <= test_starts).all() and (rows.time < test_starts)[is_of_test_user].any():
        return "leave_one_out"
    return "random"


def validate_method(data: Dataset, method: SplitMethod) -> None:
    if method == "temporal" and data.rows.time is None:
        raise InputError(
            "The 'temporal' split needs timestamps, and this data has none. "
            "For your own file, set 'time' to its timestamp column."
        )
    if method == "temporal" and data.has_position_times:
        raise InputError(
            "The 'temporal' split needs timestamps, and this data has only positions, which order "
            "one user's rows. Use 'leave_one_out' or 'cold_user'."
        )
    if method == "cold_item" and data.config.target == "tag":
        raise InputError(
            "With the target 'tag', 'cold_item' would hold out tags, not items. Use another method."
        )


def _partition_given(data: Dataset) -> Partition:
    test = data.given_test
    assert test is not None
    method = infer_given_method(data)
    validation = data.given_validation
    train = data.merge_validation()
    # A pair that the test rates again in another context is a distinct target.
    is_in_training = _find_in_training(train, test, ignore_context=data.task == "ranking")
    if method == "temporal":
        assert test.time is not None
        train = _remove_future_tags(train, float(test.time.min()))
    else:
        train = _remove_leaking_tags(train, test, method)
    train = replace(train, given_test=None)
    validation_data = None
    if validation is not None:
        rows = data.rows
        if data.find_duplicates(validation).all():  # a subset of the training file, as in an export
            rows = rows.filter_rows(~rows.find_duplicates(validation))
        validation_data = replace(train, rows=rows, given_test=validation, merged_validation=None)
    is_in_catalog = train.compute_catalog_mask()
    return Partition(train, test, is_in_training, is_in_catalog, validation_data=validation_data)


def _partition_by_time(data: Dataset, spec: SplitSpec, window_index: int) -> Partition:
    timestamps = data.rows.time
    assert timestamps is not None
    edges = spec.compute_window_edges(timestamps)
    start, stop = edges[window_index : window_index + 2]
    past = data.rows.take(timestamps < start)
    future = data.rows.take((timestamps >= start) & (timestamps < stop))
    if not len(past) or not len(future):
        first = np.datetime64(int(timestamps.min()), "s")
        last = np.datetime64(int(timestamps.max()), "s")
        advice = (
            f"The timestamps range from {first} to {last} UTC. Try another cutoff or fewer windows."
        )
        raise create_empty_split_error(past, future, advice)

    # As `given_test`, the test interactions are filtered, but do not count toward the k-core.
    data = apply_core_filter(replace(data, rows=past, given_test=future))
    assert data.given_test is not None
    is_in_training = _find_in_training(data, data.given_test, ignore_context=True)
    train = replace(_remove_future_tags(data, start), given_test=None)
    return Partition(train, data.given_test, is_in_training, train.compute_catalog_mask())


def partition_by_mask(data: Dataset, is_held_out: Mask, method: SplitMethod) -> Partition:
    """Hold out the interactions of `data` that `is_held_out` marks.

    Under `leave_one_out`, also discard each user's interactions after their test starts.
    """
    held_out = data.rows.take(is_held_out)
    rows = data.rows.take(~is_held_out)
    discarded = None
    if method == "leave_one_out" and held_out.time is not None and rows.time is not None:
        test_starts = compute_earliest(held_out.time, held_out.user, len(data.users))
        is_later = rows.time > test_starts[rows.user]
        discarded = rows.take(is_later)
        rows = rows.filter_rows(~is_later)
    train = _remove_leaking_tags(replace(data, rows=rows), held_out, method)
    is_in_training = np.zeros(len(held_out), bool)
    if rows.session is not None and not data.config.allow_seen:  # a pair may be in two sessions
        is_in_training = _find_in_training(train, held_out, ignore_context=True)
    has_published_items = data.has_published_catalog and method != "cold_item"
    is_in_catalog = (data if has_published_items else train).compute_catalog_mask()
    return Partition(train, held_out, is_in_training, is_in_catalog, discarded)


def _remove_leaking_tags(train: Dataset, held_out: Interactions, method: SplitMethod) -> Dataset:
    """Remove from `train` the tag assignments on held-out pairs, which would reveal those pairs.

    Under `leave_one_out`, also remove each user's tags after their test starts.
    """
    assignments = train.tag_assignments
    tagged_pairs = compute_pair_keys(assignments.user, assignments.item)
    is_removed = isin_sorted(tagged_pairs, held_out.compute_pair_keys())
    if is_removed.any():  # a pair may be in training too
        is_removed &= ~isin_sorted(tagged_pairs, train.rows.compute_pair_keys())
    if method == "leave_one_out" and held_out.time is not None and assignments.time is not None:
        test_starts = compute_earliest(held_out.time, held_out.user, len(train.users))
        is_later = assignments.time > test_starts.take(assignments.user, mode="clip")
        is_removed |= (assignments.user >= 0) & is_later
    return replace(
        train, tag_assignments=assignments.take(~is_removed), split_method=method, input_hashes=None
    )


def _remove_future_tags(past: Dataset, cutoff: float) -> Dataset:
    """Keep only the tag assignments from before `cutoff`.

    A user's tag on an item that has no timestamp counts as past if that pair is in `past.rows`.
    """
    assignments = past.tag_assignments
    tagged_pairs = compute_pair_keys(assignments.user, assignments.item)
    is_past_pair = isin_sorted(tagged_pairs, past.rows.compute_pair_keys())
    is_past = assignments.find_untimed() & (is_past_pair | ~assignments.find_pair_assignments())
    if assignments.time is not None:
        is_past |= assignments.time < cutoff
    return replace(
        past, tag_assignments=assignments.take(is_past), split_method="temporal", input_hashes=None
    )


def _find_in_training(train: Dataset, held_out: Interactions, ignore_context: bool) -> Mask:
    """Mark the interactions of `held_out` that `train` has too, which are not scored."""
    if train.config.allow_seen:
        return train.find_duplicates(held_out)
    if ignore_context:
        return isin_sorted(held_out.compute_pair_keys(), train.rows.compute_pair_keys())
    return replace(held_out, time=None).find_duplicates(train.rows)


def create_empty_split_error(train: Interactions, test: Interactions, advice: str) -> InputError:
    return InputError(
        f"The split leaves {len(train):,} training rows and {len(test):,} test rows. {advice}"
    )
