"""`Queries`: the users, histories, tags, timestamps and contexts that a model scores items for."""

import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.sequences import UserSequences
from tagrec_cli.data.tag_weights import compute_tf_idf
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    binarize_matrix,
    get_row_lengths,
    is_all_true,
    take_masked_rows,
    take_rows,
)

NEW_USER = -1


@dataclass(slots=True)
class Histories:
    """The history of each query, as one row of each matrix."""

    seen: Sparse  # shape (query_count, item_count): the values of the positives
    assigned_tags: Sparse  # shape (query_count, tag_count)
    excluded: Sparse  # shape (query_count, item_count): the items that are not candidates
    appended: UserSequences | None = None  # the positives after training; the times are ranks
    basket: Sparse | None = None  # shape (query_count, item_count): 1 for an item of an open basket

    def take(self, rows: Mask | Ints) -> Histories:
        appended = self.appended
        if appended is not None:
            indices = np.arange(self.seen.shape[0])[rows]
            appended = appended.take_sequences(indices, len(appended.items))
        basket = None if self.basket is None else self.basket[rows]
        return Histories(
            self.seen[rows], self.assigned_tags[rows], self.excluded[rows], appended, basket
        )


@dataclass(eq=False)
class Queries:
    """An immutable batch of queries.

    Its user matrices have the same names as a catalog's, so that code can accept either.
    """

    catalog: Catalog
    users: Ints  # indices into `catalog.users`, or NEW_USER
    has_training_history: Mask  # whether the history equals the one in training
    histories: Histories | None = None  # None if all queries have their training history
    context: Floats | None = None  # a column for each of the catalog's features; NaN is missing
    time: Floats | None = None
    _all_user_indices: Ints | None = None  # None if they equal `users`
    # An item is a candidate if its `available_from` is at most this. None stands for now.
    availability_time: Floats | None = None

    @classmethod
    def from_users(
        cls,
        catalog: Catalog,
        users: Ints,
        context: Floats | None = None,
        time: Floats | None = None,
        availability_time: Floats | None = None,
    ) -> Queries:
        """Create queries with the catalog's data on `users`, which index `catalog.all_users`."""
        users = np.asarray(users, np.int32)
        is_warm = users.view(np.uint32) < len(catalog.users)  # unsigned, NEW_USER is the largest
        if is_all_true(is_warm):
            return cls(catalog, users, is_warm, None, context, time, None, availability_time)
        is_cold = users >= len(catalog.users)
        tags = take_masked_rows(catalog.assigned_tags, users, is_warm)
        if is_cold.any() and catalog.cold_users.tags is not None:
            cold_indices = users - len(catalog.users)
            tags = tags + take_masked_rows(catalog.cold_users.tags, cold_indices, is_cold)
        histories = Histories(
            seen=take_masked_rows(catalog.seen, users, is_warm),
            assigned_tags=tags,
            excluded=take_masked_rows(catalog.excluded, users, is_warm),
        )
        warm_users = np.where(is_warm, users, NEW_USER)
        return cls(catalog, warm_users, is_warm, histories, context, time, users, availability_time)

    @classmethod
    def from_histories(
        cls,
        catalog: Catalog,
        users: Ints | list[int],
        histories: Histories,
        context: Floats | None = None,
    ) -> Queries:
        """Create queries for `users`, or NEW_USER, whose `histories` differ from training."""
        return cls(
            catalog, np.asarray(users, np.int32), np.zeros(len(users), bool), histories, context
        )

    def __len__(self) -> int:
        return len(self.users)

    @property
    def all_user_indices(self) -> Ints:
        """The index of each query's user in `catalog.all_users`, or NEW_USER."""
        return self.users if self._all_user_indices is None else self._all_user_indices

    def take(self, rows: Mask | Ints) -> Queries:
        if len(self) == 1 == len(self.users[rows]) or (rows.dtype == bool and rows.all()):
            return self
        has_training_history = self.has_training_history[rows]
        histories = None if has_training_history.all() else self.histories
        return Queries(
            self.catalog,
            self.users[rows],
            has_training_history,
            None if histories is None else histories.take(rows),
            None if self.context is None else self.context[rows],
            None if self.time is None else self.time[rows],
            None if self._all_user_indices is None else self._all_user_indices[rows],
            None if self.availability_time is None else self.availability_time[rows],
        )

    def replace_histories(self, histories: Histories, is_changed: Mask | bool = True) -> Queries:
        """Return the queries with `histories`, which differ from training where `is_changed`."""
        return Queries(
            self.catalog,
            self.users,
            self.has_training_history & np.logical_not(is_changed),
            histories,
            self.context,
            self.time,
            self._all_user_indices,
            self.availability_time,
        )

    def get_exclusions(self) -> tuple[Sparse, Ints]:
        """Return a matrix of the excluded items, and each query's row index in it."""
        if self.histories is None:
            return self.catalog.excluded, self.users
        return self.histories.excluded, np.arange(len(self), dtype=np.int32)

    def resolve_availability_times(self) -> Floats:
        """Return `availability_time`, or the current time if it is None, in epoch seconds."""
        if self.availability_time is None:
            return np.full(len(self), time.time())
        return self.availability_time

    def full_context(self) -> Floats:
        """Return `context`, or an array of NaN if the queries have none."""
        if self.context is None:
            return np.full((len(self), len(self.catalog.features)), np.nan, np.float32)
        return self.context

    @cached_property
    def seen(self) -> Sparse:
        if self.histories is None:
            return take_rows(self.catalog.seen, self.users)
        return self.histories.seen

    @cached_property
    def positives(self) -> Sparse:
        """`seen` with every value replaced by 1."""
        return binarize_matrix(self.seen)

    @cached_property
    def assigned_tags(self) -> Sparse:
        if self.histories is None:
            return take_rows(self.catalog.assigned_tags, self.users)
        return self.histories.assigned_tags

    @cached_property
    def user_attributes(self) -> Sparse:
        return self.catalog.get_user_attributes(self.all_user_indices)

    @cached_property
    def user_tags(self) -> Sparse:
        return self.catalog.compute_tag_profiles(self.seen, self.assigned_tags)

    @cached_property
    def user_tag_weights(self) -> Sparse:
        return compute_tf_idf(self.user_tags, self.catalog.user_idf)

    @cached_property
    def user_counts(self) -> Ints:
        if self.histories is None:
            return self.catalog.user_counts.take(self.users)
        return get_row_lengths(self.histories.seen)

    @cached_property
    def has_positives(self) -> Mask:
        return self.user_counts > 0

    @cached_property
    def is_any_history_empty(self) -> bool:
        return not is_all_true(self.has_positives)

    def count_item_users(self, items: Ints) -> Ints:
        """Return the user counts of history `items`, including the query's own user."""
        counts = self.catalog.count_item_users(items)
        return counts if self.histories is None else counts + 1
