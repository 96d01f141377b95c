"""The `Catalog`: what a fitted model keeps of its training data, as ids and sparse matrices."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
from scipy import sparse

from tagrec_cli.data.attribute_values import AttributeValues
from tagrec_cli.data.attributes import (
    AttributeEncoder,
    build_attribute_matrix,
    count_encoded_columns,
    fit_attribute_encoders,
)
from tagrec_cli.data.content import ItemContent
from tagrec_cli.data.content_encoder import NO_CONTENT_ENCODER, ContentEncoder
from tagrec_cli.data.dataset import ContextFeature, Dataset, Target
from tagrec_cli.data.dropped import DroppedInteractions
from tagrec_cli.data.feedback import FeedbackPolicy
from tagrec_cli.data.id_index import IdIndex
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.launch_times import fill_launch_times
from tagrec_cli.data.tag_weights import compute_idf, compute_tf_idf, sum_item_tags
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    Strings,
    binarize_matrix,
    build_csr_from_coo,
    create_empty_csr,
    normalize_rows,
    pad_columns,
    pad_rows,
)
from tagrec_cli.support.cache import cache_per_object

type TagKind = Literal["tag", "word", "embedding"]

MAX_PROFILE_NONZEROS = 50_000_000  # in all the tag profiles that are derived from users' items
MIN_PROFILE_TAGS = 50
MEDIAN_SAMPLE_SIZE = 100_000


@storable("tagrec.entities")
@dataclass(frozen=True, eq=False)
class Entities:
    """Users or items that are added to a catalog after the fit. Each matrix has a row per id."""

    ids: Strings
    tags: Sparse | None = None  # counts, over the catalog's tags
    attributes: Sparse | None = None  # encoded by the catalog's encoders
    names: Strings | None = None  # of items
    seen: Sparse | None = None  # of users: their positives, over the catalog's items
    available_from: Floats | None = None  # of items
    vectors: Floats | None = None  # of items: their projected embeddings


NO_ENTITIES = Entities(np.empty(0, object))


@storable("tagrec.catalog")
@dataclass(frozen=True, eq=False)
class Catalog:
    """The users, items and tags that a model knows, and the matrices that relate them.

    Derived properties such as tf-idf are not stored, so their formulas are part of the file format.
    """

    user_index: IdIndex  # the users that the matrices have rows for
    item_index: IdIndex
    tag_index: IdIndex  # the vocabulary: the assigned tags, then the terms of `content_encoder`
    item_names: Strings | None
    features: tuple[ContextFeature, ...]
    policy: FeedbackPolicy
    target: Target  # with "tag", the items are tags, and the tagged item is the context

    # Shape (user_count, item_count).
    seen: Sparse  # the values of the positive or rated pairs
    non_positives: Sparse  # 1 for each other pair that is not a candidate
    non_positive_values: Sparse  # the totals of all other pairs, which later interactions add to

    assigned_tags: Sparse  # shape (user_count, tag_count): how often each user assigned each tag
    item_tags: Sparse  # shape (item_count, tag_count): counts of tags, and weights of content terms
    has_user_tags: bool
    user_attributes: Sparse  # a row for each user, with values from 0 to 1
    item_attributes: Sparse
    user_encoders: tuple[AttributeEncoder, ...]  # one for each attribute
    item_encoders: tuple[AttributeEncoder, ...]

    # A split's cold-start users can be queried, but have no rows above and no model parameters.
    cold_users: Entities
    ranks_only_cold_items: bool  # true for the model of a cold_item split

    interactions: Interactions | None  # for ranking with timestamps: all of them, sorted by pair
    dropped: DroppedInteractions | None
    input_hashes: Ints  # of the input that `interactions` does not identify; see deduplication.py
    item_attribute_values: AttributeValues = None  # for filtering rules; no model reads them
    has_position_times: bool = False  # as in `Dataset`
    available_from: Floats | None = None  # of each item, in epoch seconds; -inf means always
    content_encoder: ContentEncoder = NO_CONTENT_ENCODER
    item_vectors: Floats | None = None  # the projected embeddings: of unit length, or zeros

    def __post_init__(self) -> None:
        user_count = len(self.user_index)
        item_count = len(self.item_index)
        tag_count = len(self.tag_index)
        user_column_count = count_encoded_columns(self.user_encoders)
        expected_shapes = [
            (self.seen, (user_count, item_count)),
            (self.non_positives, (user_count, item_count)),
            (self.non_positive_values, (user_count, item_count)),
            (self.assigned_tags, (user_count, tag_count)),
            (self.item_tags, (item_count, tag_count)),
            (self.user_attributes, (user_count, user_column_count)),
            (self.item_attributes, (item_count, count_encoded_columns(self.item_encoders))),
            (self.cold_users.tags, (len(self.cold_users.ids), tag_count)),
            (self.cold_users.attributes, (len(self.cold_users.ids), user_column_count)),
        ]
        if any(matrix is not None and matrix.shape != shape for matrix, shape in expected_shapes):
            raise ValueError("its matrices do not match its ids")
        for array in (self.available_from, self.item_vectors):
            if array is not None and len(array) != item_count:
                raise ValueError("its arrays do not match its items")

    @classmethod
    def restore(cls, **fields: Any) -> Catalog:
        """Build a catalog from a file, with the checks that are too slow to run on every copy."""
        catalog = cls(**fields)
        if catalog.interactions is not None:
            catalog.interactions.validate_indices(len(catalog.users), len(catalog.items))
        return catalog

    def extend(self, users: Entities = NO_ENTITIES, items: Entities = NO_ENTITIES) -> Self:
        """Return a catalog with `users` and `items` appended, and `cold_users` unchanged."""
        user_count = len(users.ids)
        item_count = len(items.ids)
        item_index = self.item_index.extend(items.ids)
        item_names = self.item_names
        if item_names is not None:
            new_names = np.full(item_count, "", object) if items.names is None else items.names
            item_names = np.concatenate([item_names, new_names])
        available_from = self.available_from
        if available_from is not None or items.available_from is not None:
            old_times = fill_launch_times(available_from, len(self.items))
            new_times = fill_launch_times(items.available_from, item_count)
            available_from = np.concatenate([old_times, new_times])
        item_vectors = self.item_vectors
        if item_vectors is not None and item_count:
            item_vectors = pad_rows(item_vectors, len(item_index))
            item_vectors[-item_count:] = 0 if items.vectors is None else items.vectors

        def extend_pairs(matrix: Sparse, rows: Sparse | None = None) -> Sparse:
            return pad_columns(_append_rows(matrix, rows, user_count), len(item_index))

        return replace(
            self,
            user_index=self.user_index.extend(users.ids),
            item_index=item_index,
            item_names=item_names,
            available_from=available_from,
            item_vectors=item_vectors,
            seen=extend_pairs(self.seen, users.seen),
            non_positives=extend_pairs(self.non_positives),
            non_positive_values=extend_pairs(self.non_positive_values),
            assigned_tags=_append_rows(self.assigned_tags, users.tags, user_count),
            item_tags=_append_rows(self.item_tags, items.tags, item_count),
            user_attributes=_append_rows(self.user_attributes, users.attributes, user_count),
            item_attributes=_append_rows(self.item_attributes, items.attributes, item_count),
        )

    # Ids

    @cached_property
    def users(self) -> Strings:
        return self.user_index.ids

    @cached_property
    def items(self) -> Strings:
        return self.item_index.ids

    @cached_property
    def tags(self) -> Strings:
        return self.tag_index.ids

    @cached_property
    def all_users(self) -> Strings:
        """The ids of `users`, followed by those of `cold_users`."""
        return self.get_id_index("user").ids

    def get_id_index(self, entity_type: str) -> IdIndex:
        """Return the index of all users, cold ones included, or of the items, or of the tags."""
        return self._id_indexes[entity_type]

    @cached_property
    def _id_indexes(self) -> dict[str, IdIndex]:
        all_users = self.user_index.extend(self.cold_users.ids)
        return {"user": all_users, "item": self.item_index, "tag": self.tag_index}

    # Interactions

    @cached_property
    def allow_seen(self) -> bool:
        return self.policy.allow_seen

    @cached_property
    def excluded(self) -> Sparse:
        """The pairs that are not candidates, with shape (user_count, item_count)."""
        if self.allow_seen:
            return self.non_positives
        if not self.non_positives.nnz:
            return self.seen
        return binarize_matrix(self.seen) + binarize_matrix(self.non_positives)

    @cached_property
    def user_counts(self) -> Ints:
        """The number of positive items of each user."""
        return np.diff(self.seen.indptr)

    @cached_property
    def item_counts(self) -> Ints:
        """The number of users for whom each item is positive."""
        return np.bincount(self.seen.indices, minlength=len(self.items))

    def count_item_users(self, items: Ints) -> Ints:
        return self.item_counts.take(items)

    @cached_property
    def default_value(self) -> float:
        """The value of an item that a request names without one: the median positive value."""
        if self.policy.implies_unit_value:
            return 1.0
        return float(np.median(self.seen.data[:: self.seen.nnz // MEDIAN_SAMPLE_SIZE + 1]))

    @cached_property
    def latest_timestamp(self) -> float:
        """The timestamp of the latest interaction, or 0 if the catalog keeps no timestamps."""
        logs = [self.interactions, self.dropped and self.dropped.interactions]
        return max(
            (float(log.time.max()) for log in logs if log and log.time is not None), default=0
        )

    # Attributes

    def get_encoders(self, entity_type: str) -> tuple[AttributeEncoder, ...]:
        return self.user_encoders if entity_type == "user" else self.item_encoders

    def get_user_attributes(self, users: Ints) -> Sparse:
        """Return the attribute rows of `users`, which index `all_users`. Row -1 is empty."""
        return self._all_user_attributes[users]

    @cached_property
    def _all_user_attributes(self) -> Sparse:
        cold_users = self.cold_users
        attributes = _append_rows(self.user_attributes, cold_users.attributes, len(cold_users.ids))
        return _append_rows(attributes, None, 1)

    # Tags

    @cached_property
    def plain_tag_count(self) -> int:
        """The number of leading `tags` that are neither words nor embedding terms."""
        return len(self.tag_index) - self.content_encoder.term_count

    @cached_property
    def plain_tags(self) -> Strings:
        return self.tags[: self.plain_tag_count]

    def get_tag_kind(self, tag: int) -> TagKind:
        if tag < self.plain_tag_count:
            return "tag"
        return "word" if tag < self.get_tag_range("word").stop else "embedding"

    def get_tag_range(self, kind: TagKind) -> range:
        """Return the indices of the `tags` of one `kind`."""
        word_stop = self.plain_tag_count + self.content_encoder.word_count
        ranges = {
            "tag": range(self.plain_tag_count),
            "word": range(self.plain_tag_count, word_stop),
            "embedding": range(word_stop, len(self.tag_index)),
        }
        return ranges[kind]

    def encode_content(
        self, content: ItemContent | None, item_count: int
    ) -> tuple[Sparse, Floats | None]:
        """Return the rows of `item_tags` and of `item_vectors` for the `content` of new items."""
        terms, vectors = self.content_encoder.encode(content, item_count)
        no_tags = create_empty_csr(item_count, self.plain_tag_count)
        return sparse.hstack([no_tags, terms], format="csr"), vectors

    @cached_property
    def user_tags(self) -> Sparse:
        return self.compute_tag_profiles(self.seen, self.assigned_tags)

    def compute_tag_profiles(self, seen: Sparse, assigned_tags: Sparse) -> Sparse:
        """Return users' tag counts, plus their items' tags if no tag file has a user column."""
        if self.has_user_tags:
            return assigned_tags
        max_tags = max(MAX_PROFILE_NONZEROS // len(self.users), MIN_PROFILE_TAGS)
        item_tag_sums = sum_item_tags(seen, self.item_tags, max_tags)
        return assigned_tags + item_tag_sums if assigned_tags.nnz else item_tag_sums

    @cached_property
    def user_idf(self) -> Floats:
        return compute_idf(self.user_tags, self.user_index.trained_count)

    @cached_property
    def user_tag_weights(self) -> Sparse:
        return compute_tf_idf(self.user_tags, self.user_idf)

    @cached_property
    def item_tag_weights(self) -> Sparse:
        """The tf-idf weights of the tags and the weights of the content, in rows of unit length."""
        if not self.content_encoder.term_count:
            return self._plain_tag_weights
        terms = self.item_tags[:, self.plain_tag_count :]
        return normalize_rows(sparse.hstack([self._plain_tag_weights, terms], format="csr"))

    @cached_property
    def diversity_weights(self) -> Sparse:
        """The rows whose cosines define diversity: of the tags, or else of the content."""
        return self._plain_tag_weights if self._plain_tag_weights.nnz else self.item_tag_weights

    @cached_property
    def _plain_tag_weights(self) -> Sparse:
        counts = self.item_tags
        if self.content_encoder.term_count:
            counts = counts[:, : self.plain_tag_count]
        return compute_tf_idf(counts, compute_idf(counts, self.item_index.trained_count))

    @cached_property
    def items_by_tag(self) -> Sparse:
        """The transpose of `item_tag_weights`."""
        return sparse.csr_array(self.item_tag_weights.T)


def _append_rows(matrix: Sparse, rows: Sparse | None, row_count: int) -> Sparse:
    """Append `rows` to `matrix`, or `row_count` empty rows if `rows` is None."""
    if not row_count:
        return matrix
    if rows is None:
        rows = create_empty_csr(row_count, matrix.shape[1])
    return sparse.vstack([matrix, rows], format="csr")


@cache_per_object
def get_catalog(data: Dataset) -> Catalog:
    """Return the catalog of `data`. Cold items affect neither vocabulary, idf nor encoders."""
    if not data.cold_item_count:
        return _build_catalog(data)
    warm_data = get_warm_dataset(data)
    catalog = get_catalog(warm_data)
    warm_count = len(warm_data.items)
    vocabulary = select_tag_vocabulary(warm_data)
    attributes = build_attribute_matrix(
        data.item_attributes, catalog.item_encoders, len(data.items)
    )
    available_from = data.item_available_from
    tags = count_tags(
        data, data.tag_assignments.item - warm_count, data.cold_item_count, vocabulary
    )
    vectors = None
    if data.item_content is not None:
        content = data.item_content.take(np.arange(warm_count, len(data.items)))
        terms, vectors = catalog.encode_content(content, data.cold_item_count)
        tags = pad_columns(tags, len(catalog.tags)) + terms
    cold_items = Entities(
        ids=data.items[warm_count:],
        tags=tags,
        vectors=vectors,
        attributes=attributes[warm_count:],
        names=None if data.item_names is None else data.item_names[warm_count:],
        available_from=None if available_from is None else available_from[warm_count:],
    )
    catalog = replace(catalog, item_attribute_values=data.item_attributes)
    return replace(catalog.extend(items=cold_items), ranks_only_cold_items=True)


def get_warm_dataset(data: Dataset) -> Dataset:
    """Return `data` without its cold items, which is what a model is fitted on."""
    return _drop_cold_items(data) if data.cold_item_count else data


@cache_per_object
def _drop_cold_items(data: Dataset) -> Dataset:
    return replace(
        data.select_entities(np.arange(len(data.users)), np.arange(data.warm_item_count)),
        cold_users=data.cold_users,
        cold_user_tags=data.cold_user_tags,
        user_attributes=data.user_attributes,
    )


def _build_catalog(data: Dataset) -> Catalog:
    """Build the matrices of `data`, which has no cold items."""
    user_count = len(data.users)
    item_count = len(data.items)
    all_user_count = user_count + len(data.cold_users)
    vocabulary = select_tag_vocabulary(data)
    feedback = data.feedback
    excluded_pairs = data.get_non_positives()
    user_encoders = fit_attribute_encoders(data.user_attributes, data.rows.user, all_user_count)
    item_encoders = fit_attribute_encoders(data.item_attributes, data.rows.item, item_count)
    user_attributes = build_attribute_matrix(data.user_attributes, user_encoders, all_user_count)
    cold_user_tags = None if data.cold_user_tags is None else data.cold_user_tags[:, vocabulary]
    has_log = data.task == "ranking" and data.rows.time is not None

    def build_pair_matrix(pairs: Interactions) -> Sparse:
        return build_csr_from_coo(pairs.user, pairs.item, pairs.value, (user_count, item_count))

    catalog = Catalog(
        user_index=IdIndex.from_ids(data.users),
        item_index=IdIndex.from_ids(data.items),
        tag_index=IdIndex.from_ids(data.tags[vocabulary]),
        item_names=data.item_names,
        features=data.features,
        policy=data.config.policy,
        target=data.config.target,
        seen=build_pair_matrix(feedback.pairs.filter_rows(feedback.is_positive)),
        non_positives=binarize_matrix(build_pair_matrix(excluded_pairs)),
        non_positive_values=build_pair_matrix(feedback.pairs.take(~feedback.is_positive)),
        assigned_tags=count_tags(data, data.tag_assignments.user, user_count, vocabulary),
        item_tags=count_tags(data, data.tag_assignments.item, item_count, vocabulary),
        has_user_tags=data.tag_assignments.has_users,
        user_attributes=user_attributes[:user_count],
        item_attributes=build_attribute_matrix(data.item_attributes, item_encoders, item_count),
        user_encoders=user_encoders,
        item_encoders=item_encoders,
        item_attribute_values=data.item_attributes,
        cold_users=Entities(data.cold_users, cold_user_tags, user_attributes[user_count:]),
        ranks_only_cold_items=False,
        interactions=data.rows if has_log else None,
        dropped=data.dropped,
        input_hashes=np.empty(0, np.uint64) if data.input_hashes is None else data.input_hashes,
        has_position_times=data.has_position_times,
        available_from=data.item_available_from,
    )
    return catalog if data.item_content is None else _add_content(catalog, data, data.item_content)


def _add_content(catalog: Catalog, data: Dataset, content: ItemContent) -> Catalog:
    """Append the terms of `content` to the tags. Only items with an interaction determine them."""
    training_items = np.flatnonzero(np.bincount(data.rows.item))
    # Which items a user rates says little about which content predicts the ratings.
    seen = catalog.seen if data.task == "ranking" else None
    encoder = ContentEncoder.fit(content, training_items, seen, catalog.item_tag_weights)
    if not encoder.term_count:
        return catalog
    terms, vectors = encoder.encode(content, len(catalog.items))
    tags = np.concatenate([catalog.tags, encoder.build_term_names()])
    cold_users = catalog.cold_users
    if cold_users.tags is not None:
        cold_users = replace(cold_users, tags=pad_columns(cold_users.tags, len(tags)))
    return replace(
        catalog,
        tag_index=IdIndex.from_ids(tags),
        assigned_tags=pad_columns(catalog.assigned_tags, len(tags)),
        item_tags=sparse.hstack([catalog.item_tags, terms], format="csr"),
        has_user_tags=catalog.has_user_tags and catalog.plain_tag_count > 0,
        cold_users=cold_users,
        content_encoder=encoder,
        item_vectors=vectors,
    )


def select_tag_vocabulary(data: Dataset) -> Ints:
    """Return the ascending indices of the `max_tags` most frequent of `data.tags`."""
    frequencies = np.bincount(data.tag_assignments.tag, data.tag_assignments.count)
    most_frequent = np.argsort(-frequencies, kind="stable")[: data.config.max_tags]
    return np.sort(most_frequent[frequencies[most_frequent] > 0])


def count_tags(data: Dataset, entities: Ints, entity_count: int, vocabulary: Ints) -> Sparse:
    """Count the tag assignments of `data` in a matrix of shape (entity_count, len(vocabulary)).

    `entities` has the row of each assignment. An assignment with a negative row is skipped.
    """
    column_by_tag = np.full(len(data.tags), -1, np.int32)
    column_by_tag[vocabulary] = np.arange(len(vocabulary))
    columns = column_by_tag[data.tag_assignments.tag]
    is_kept = (entities >= 0) & (columns >= 0)
    counts = data.tag_assignments.count[is_kept]
    shape = entity_count, len(vocabulary)
    return build_csr_from_coo(entities[is_kept], columns[is_kept], counts, shape)
