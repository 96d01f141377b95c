"""The `Dataset`: interactions, tags and attributes with integer indices in place of ids."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from tagrec_cli.data.attributes import Attribute
from tagrec_cli.data.dropped import DroppedInteractions
from tagrec_cli.data.feedback import Feedback, FeedbackPolicy, ValueKind
from tagrec_cli.data.interactions import OPTIONAL, Interactions
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse, Strings, compute_index_mask
from tagrec_cli.support.cache import cache_per_object

Task = Literal["ranking", "rating"]
Target = Literal["item", "tag"]
SplitMethod = Literal[
    "random", "kfold", "temporal", "leave_one_out", "given", "cold_item", "cold_user"
]

COLD_METHODS: tuple[SplitMethod, ...] = ("cold_item", "cold_user")

# Sentinels for the user or item index of a tag assignment.
NOT_GIVEN = -1
NOT_IN_DATA = -2


@storable("tagrec.context feature")
@dataclass(frozen=True)
class ContextFeature:
    """A context column. Its values are indices into `categories`, or numbers if that is None."""

    name: str
    categories: tuple[str, ...] | None
    from_time: bool = False  # derived from a timestamp
    titles: tuple[str, ...] | None = None  # of the categories, where those are items


@storable("tagrec.tag assignments")
@dataclass(frozen=True)
class TagAssignments:
    """Rows that assign a tag to an item, a user or a pair, `count` times."""

    user: Ints
    item: Ints
    tag: Ints
    count: Floats
    time: Floats | None  # NaN for a row without one
    has_users: bool  # False if no source names users; a user's tags are then those of their items

    def take(self, rows: Mask | Ints) -> TagAssignments:
        time = None if self.time is None else self.time[rows]
        return TagAssignments(
            self.user[rows], self.item[rows], self.tag[rows], self.count[rows], time, self.has_users
        )

    def find_untimed(self) -> Mask:
        return np.ones(len(self.tag), bool) if self.time is None else np.isnan(self.time)

    def find_pair_assignments(self) -> Mask:
        """Mark the assignments that name both a user and an item."""
        return (self.user != NOT_GIVEN) & (self.item != NOT_GIVEN)


@storable("tagrec.dataset config")
@dataclass(frozen=True)
class DatasetConfig:
    """The config's `data.filter`, `data.allow_seen` and `data.target`."""

    min_user: int = 1
    min_item: int = 1
    repeat: bool = False
    min_value: float | None = None
    max_tags: int | None = None
    values: ValueKind | None = None
    allow_seen: bool = False
    target: Target = "item"
    has_values: bool = True  # False if the interactions have no value column, so that each counts 1

    @property
    def policy(self) -> FeedbackPolicy:
        return FeedbackPolicy(self.min_value, self.values, self.allow_seen, self.has_values)


@storable("tagrec.dataset")
@dataclass(frozen=True, eq=False)
class Dataset:
    """All the data of a config, or the training part of a split."""

    task: Task
    users: Strings
    items: Strings
    tags: Strings
    item_names: Strings | None
    features: tuple[ContextFeature, ...]
    rows: Interactions
    tag_assignments: TagAssignments
    config: DatasetConfig
    # The method of the split that the model is evaluated on. Its validation split uses it too.
    split_method: SplitMethod
    given_test: Interactions | None = None
    cold_item_count: int = 0  # the number of last items that are added to the model after its fit
    # Cold-start users are queried but not fitted. Their indices follow those of `users`.
    cold_users: Strings = field(default_factory=lambda: np.empty(0, object))
    cold_user_tags: Sparse | None = None  # shape (cold_user_count, len(tags))
    user_attributes: tuple[Attribute, ...] = ()
    item_attributes: tuple[Attribute, ...] = ()
    declared_items: Mask | None = None  # in the catalog even without a training interaction
    # True for built-in data, where an item stays in the catalog if its interactions are held out.
    has_published_catalog: bool = False
    dropped: DroppedInteractions | None = None  # by `min_user` and `min_item`
    # See deduplication.py. None if this dataset is only a part of the input.
    input_hashes: Ints | None = field(default=None, compare=False)
    # Whether the ratings are 1 for the positives of ranking data and 0 for sampled negatives.
    has_sampled_negatives: bool = False
    given_validation: Interactions | None = field(default=None, metadata=OPTIONAL)
    # The given validation rows, once they are merged into `rows`. They resemble the test rows.
    merged_validation: Interactions | None = field(default=None, metadata=OPTIONAL)
    session_ids: Strings | None = field(default=None, metadata=OPTIONAL)  # `rows.session` indexes
    has_session_users: bool = field(default=False, metadata=OPTIONAL)  # each user is one session
    # Whether the times are positions, which order one user's rows but not those of different users.
    has_position_times: bool = field(default=False, metadata=OPTIONAL)
    # Whether the model is to predict each row of a session from the earlier ones.
    predicts_next_item: bool = field(default=False, metadata=OPTIONAL)
    # The epoch seconds from which each item is a candidate, or -inf for always.
    item_available_from: Floats | None = field(default=None, metadata=OPTIONAL)

    @property
    def warm_item_count(self) -> int:
        return len(self.items) - self.cold_item_count

    def binarize(self, rows: Interactions) -> Feedback:
        """Aggregate `rows` into pairs and mark the positives, which for ratings is all pairs."""
        if self.task == "ranking":
            return self.config.policy.binarize(rows)
        pairs = rows.aggregate_runs(rows.find_pair_starts())
        return Feedback(rows, pairs, np.ones(len(pairs), bool))

    @property
    def feedback(self) -> Feedback:
        return _get_feedback(self)

    def get_targets(self) -> Interactions:
        """Return the training targets: the positive pairs, or all ratings."""
        if self.task == "rating":
            return self.rows
        return self.feedback.pairs.filter_rows(self.feedback.is_positive)

    def get_non_positives(self) -> Interactions:
        """Return the non-positive pairs that are excluded from their user's candidates."""
        feedback = self.feedback
        if self.task == "rating":
            return feedback.pairs.take(~feedback.is_positive)
        return feedback.pairs.take(self.config.policy.find_excluded_pairs(feedback))

    def has_additive_repeats(self) -> bool:
        """Return whether a repeated interaction adds to the total of its pair."""
        return self.task == "ranking" and self.config.policy.accumulates_repeats

    def select_entities(self, users: Ints, items: Ints) -> Self:
        """Return the dataset of only `users` and `items`, reindexed in that order.

        A tag assignment is kept if its user or its item is.
        """
        user_map = compute_index_map(users, len(self.users) + len(self.cold_users))
        item_map = compute_index_map(items, len(self.items))
        assignments = replace(
            self.tag_assignments,
            user=user_map[self.tag_assignments.user],
            item=item_map[self.tag_assignments.item],
        )

        def reindex(rows: Interactions | None) -> Interactions | None:
            return None if rows is None else rows.reindex(user_map, item_map)

        available_from = self.item_available_from
        return replace(
            self,
            users=self.users[users],
            items=self.items[items],
            item_names=None if self.item_names is None else self.item_names[items],
            declared_items=None if self.declared_items is None else self.declared_items[items],
            item_available_from=None if available_from is None else available_from[items],
            rows=self.rows.reindex(user_map, item_map),
            given_validation=reindex(self.given_validation),
            merged_validation=reindex(self.merged_validation),
            given_test=reindex(self.given_test),
            tag_assignments=assignments.take((assignments.user >= 0) | (assignments.item >= 0)),
            cold_item_count=0,
            cold_users=self.cold_users[:0],
            cold_user_tags=None,
            user_attributes=tuple(
                attribute.reindex(user_map) for attribute in self.user_attributes
            ),
            item_attributes=tuple(
                attribute.reindex(item_map) for attribute in self.item_attributes
            ),
        )

    def drop_unused_ids(self) -> Self:
        """Drop the users without an interaction, and the items that are outside the catalog."""
        users = np.flatnonzero(np.bincount(self.rows.user))
        return self.select_entities(users, np.flatnonzero(self.compute_catalog_mask()))

    def compute_catalog_mask(self) -> Mask:
        """Mark the items that have an interaction in `rows` or are declared."""
        has_interaction = compute_index_mask(self.rows.item, len(self.items))
        if self.declared_items is None:
            return has_interaction
        return has_interaction | self.declared_items

    def find_duplicates(self, others: Interactions) -> Mask:
        """Mark the interactions of `others` that duplicate one of `rows`."""
        is_unidentified = others.time is None and others.session is None
        if self.task == "ranking" and self.config.allow_seen and is_unidentified:
            return np.zeros(len(others), bool)  # a duplicate looks like a repeat
        return others.find_duplicates(self.rows)

    def add_interactions(self, others: Interactions | None) -> Self:
        """Return the dataset with `others` merged into `rows`, except for their duplicates."""
        if others is None:
            return self
        new_rows = others.filter_rows(~self.find_duplicates(others))
        return replace(self, rows=self.rows.concatenate(new_rows).sort_rows())

    def merge_validation(self) -> Self:
        """Return the dataset with `given_validation` merged into `rows`."""
        merged = self.add_interactions(self.given_validation)
        return replace(merged, given_validation=None, merged_validation=self.given_validation)

    def merge_given_rows(self) -> Self:
        """Return the dataset with `given_validation` and `given_test` merged into `rows`."""
        if self.given_test is None:
            return self
        return replace(self.merge_validation().add_interactions(self.given_test), given_test=None)

    def count_entities(self, positives_only: bool = True) -> dict[str, int]:
        """Count the interactions, given held-out ones included, and the users, items and tags."""

        def count_interactions(feedback: Feedback) -> int:
            if self.task == "rating":
                return len(feedback.interactions)
            return int(feedback.is_positive.sum()) if positives_only else len(feedback.pairs)

        interaction_count = count_interactions(self.feedback)
        for rows in (self.given_validation, self.given_test):
            if rows is not None:
                interaction_count += count_interactions(self.binarize(rows))
        return {
            "interactions": interaction_count,
            "users": len(self.users),
            "items": len(self.items),
            "tags": int(np.count_nonzero(np.bincount(self.tag_assignments.tag))),
            "tag_assignments": len(self.tag_assignments.tag),
        }


@cache_per_object
def _get_feedback(data: Dataset) -> Feedback:
    return data.binarize(data.rows)


def compute_index_map(selected: Ints, total: int) -> Ints:
    """Map each of `total` indices to its index in `selected`, or to NOT_IN_DATA."""
    # The two extra entries map the two negative sentinels to themselves.
    index_map = np.full(total + 2, NOT_IN_DATA, np.int32)
    index_map[NOT_GIVEN] = NOT_GIVEN
    index_map[selected] = np.arange(len(selected))
    return index_map
