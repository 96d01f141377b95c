"""The `CatalogDelta`: how new interactions and tags change the catalog of a fitted model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
lazy import pandas as pd

from tagrec_cli.data.catalog import NO_ENTITIES, Catalog, Entities
from tagrec_cli.data.deduplication import (
    concatenate_hashes,
    find_known_interactions,
    find_known_rows,
)
from tagrec_cli.data.id_index import IdIndex
from tagrec_cli.data.ids import collect_sorted_ids, encode_column, find_indices, normalize_tag
from tagrec_cli.data.interactions import MAX_VALUE, Interactions
from tagrec_cli.data.merging import (
    UNKNOWN_TIMESTAMP,
    MergedInteractions,
    get_stored_interactions,
    merge_interactions,
)
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    Strings,
    build_csr_from_coo,
    create_empty_csr,
)
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn

STALE_ITEM_RATIO = 0.25
STALE_USER_RATIO = 0.5
MIN_WEIGHT_CHANGE = 1e-3  # of a content term; the same embedding may round differently


@dataclass(frozen=True, eq=False)
class CatalogDelta:
    """The changes that an incremental update makes to a catalog.

    `catalog` has the users and items of `before`, then the new ones, and the same tags.
    """

    before: Catalog
    catalog: Catalog
    added: Interactions  # those that count towards a positive pair now, and did not before
    retracted: Interactions  # the reverse, such as a rating that a later one has superseded
    pairs: Interactions  # the pairs of the new interactions, with their current totals
    user_tags: Sparse  # shape (user_count, tag_count): the new tag counts
    item_tags: Sparse  # shape (item_count, tag_count); 1 for a content term that changed
    interaction_count: int  # of the update's rows that were not skipped

    @property
    def new_items(self) -> Ints:
        return np.arange(len(self.before.items), len(self.catalog.items))

    @property
    def is_empty(self) -> bool:
        """Whether there is no new interaction, tag, user or item."""
        previous_shape = len(self.before.all_users), len(self.before.items)
        has_new_ids = self.catalog.seen.shape != previous_shape
        return not (len(self.pairs) or self.user_tags.nnz or self.item_tags.nnz or has_new_ids)

    def replace_catalog(self, catalog: Catalog) -> CatalogDelta:
        """Return the delta that leads to `catalog`, which has other attributes or content."""
        if catalog.item_tags is self.catalog.item_tags:
            return replace(self, catalog=catalog)
        changes = abs(catalog.item_tags - self.catalog.item_tags) > MIN_WEIGHT_CHANGE
        return replace(self, catalog=catalog, item_tags=self.item_tags + changes)

    def get_signed_interactions(self) -> tuple[Interactions, Floats]:
        """Return `added` and `retracted` together, and the weights 1 and -1 to update counts by."""
        weights = np.repeat(np.array([1, -1], np.float32), [len(self.added), len(self.retracted)])
        return self.added.concatenate(self.retracted), weights

    def compute_ages(self, interactions: Interactions) -> Floats:
        """Return for each of `interactions` the share of those of `before` that are later."""
        log = self.before.interactions
        is_dated = interactions.time is not None and not self.before.has_position_times
        if log is None or log.time is None or not is_dated:
            return np.zeros(len(interactions))
        assert interactions.time is not None
        later_timestamps = np.sort(log.time[log.time > interactions.time.min(initial=np.inf)])
        earlier_counts = np.searchsorted(later_timestamps, interactions.time, side="right")
        return (len(later_timestamps) - earlier_counts) / len(log)

    @cached_property
    def user_change_ratios(self) -> Floats:
        """The share of each user's pairs and tags that this delta changes, from 0 to 1."""
        totals = self.catalog.user_counts + np.diff(self.catalog.assigned_tags.indptr)
        previous_count = len(self.before.users)
        return _compute_change_ratios(self.pairs.user, self.user_tags, totals, previous_count)

    @cached_property
    def item_change_ratios(self) -> Floats:
        """The share of each item's pairs and tags that this delta changes, from 0 to 1."""
        totals = self.catalog.item_counts + np.diff(self.catalog.item_tags.indptr)
        previous_count = len(self.before.items)
        return _compute_change_ratios(self.pairs.item, self.item_tags, totals, previous_count)

    @property
    def changed_users(self) -> Ints:
        return np.flatnonzero(self.user_change_ratios)

    @property
    def changed_items(self) -> Ints:
        return np.flatnonzero(self.item_change_ratios)

    @property
    def stale_items(self) -> Ints:
        """The items that changed enough to be refitted. A few more users hardly affect an item."""
        return np.flatnonzero(self.item_change_ratios >= STALE_ITEM_RATIO)

    @property
    def stale_users(self) -> Ints:
        """The users whose data changed so much that their parameters are a poor initialization."""
        return np.flatnonzero(self.user_change_ratios >= STALE_USER_RATIO)


def compute_catalog_delta(
    before: Catalog,
    interactions: pd.DataFrame,
    context: Floats,
    tags: pd.DataFrame | None,
    entity_tables: Sequence[pd.DataFrame] = (),
) -> CatalogDelta:
    """Apply `interactions` and `tags`, which are tables as in `RawData`, to the catalog `before`.

    Rows that the catalog already has are skipped. The users and items of `entity_tables` are added
    too, even without an interaction or a tag.
    """
    _validate_values(interactions, before)
    is_known, hashes = _find_known_interactions(interactions, context, before)
    _warn_about_known_rows(is_known, interactions, "interactions")
    interactions = interactions[~is_known]
    context = context[~is_known]
    if tags is not None:
        is_known, tag_hashes = find_known_rows(tags, before.input_hashes)
        _warn_about_known_rows(is_known, tags, "tag rows")
        tags = tags[~is_known]
        hashes = concatenate_hashes([hashes, tag_hashes])

    tables = [interactions, *entity_tables, *([] if tags is None else [tags])]
    new_users, users = _assign_indices("user", tables, before)
    new_items, items = _assign_indices("item", tables, before)
    catalog = replace(before.extend(users=before.cold_users), cold_users=NO_ENTITIES)
    catalog = catalog.extend(Entities(new_users), Entities(new_items))
    incoming = _encode_interactions(interactions, users[0], items[0], context)
    incoming = replace(incoming, session=_encode_sessions(interactions, before)).sort_rows()
    restored = None
    dropped = catalog.dropped
    if dropped is not None and (len(new_users) or len(new_items)):
        restored, dropped = dropped.extract_interactions(
            catalog.get_id_index("user"), catalog.get_id_index("item")
        )
    merged = merge_interactions(catalog, incoming, restored)
    has_new_timestamps = incoming.time is not None and len(incoming) > 0
    has_timestamps = catalog.interactions is not None or has_new_timestamps
    user_tags, item_tags = _count_new_tags(tags, users[-1], items[-1], catalog)
    catalog = replace(
        _apply_feedback(catalog, merged),
        interactions=_extend_log(catalog, merged.new) if has_timestamps else None,
        dropped=dropped,
        input_hashes=concatenate_hashes([catalog.input_hashes, hashes]),
        assigned_tags=catalog.assigned_tags + user_tags,
        item_tags=catalog.item_tags + item_tags,
        ranks_only_cold_items=False,
    )
    added, retracted = merged.compute_delta()
    added = _resolve_timestamps(
        added, has_timestamps and (incoming.time is not None or bool(restored))
    )
    return CatalogDelta(
        before,
        catalog,
        added,
        retracted,
        merged.feedback.pairs,
        user_tags,
        item_tags,
        len(incoming),
    )


def _compute_change_ratios(
    pair_entities: Ints, new_tags: Sparse, total_counts: Ints, previous_count: int
) -> Floats:
    """Divide each entity's changed pairs and tags by its `total_counts`. A new entity gets 1."""
    change_counts = np.bincount(pair_entities, minlength=len(total_counts))
    change_counts += np.diff(new_tags.indptr)
    ratios = change_counts / np.maximum(np.maximum(total_counts, change_counts), 1)
    ratios[previous_count:] = 1
    return ratios


def _assign_indices(
    entity_type: str, tables: Sequence[pd.DataFrame], catalog: Catalog
) -> tuple[Strings, list[Ints]]:
    """Return the new user or item ids in `tables`, and for each table the index of each row, or -1.

    An id that the k-core filter dropped is added only by `tables[0]`, which has the interactions.
    """
    id_index = catalog.get_id_index(entity_type)
    columns = [_factorize_column(table, entity_type) for table in tables]
    column_indices = [id_index.find_indices(ids) for ids, _ in columns]
    unknown_ids = [
        set(ids[indices < 0]) for (ids, _), indices in zip(columns, column_indices, strict=True)
    ]
    dropped_ids: dict[str, int] = {}
    if catalog.dropped:
        dropped_ids = getattr(catalog.dropped, f"{entity_type}_index").index_by_id
    described_ids = {id_ for ids in unknown_ids[1:] for id_ in ids if id_ not in dropped_ids}
    new_ids = sorted(unknown_ids[0] | described_ids)
    are_all_new = all((indices < 0).all() for indices in column_indices)
    if entity_type == "item" and len(new_ids) > 10 and are_all_new:
        warn(
            f"All {len(new_ids):,} items are new to the model, such as {new_ids[0]!r}. "
            f"The model's item ids look like {catalog.items[0]!r}."
        )

    row_indices = []
    for (ids, codes), indices in zip(columns, column_indices, strict=True):
        is_unknown = indices < 0
        new_indices = find_indices(ids[is_unknown], new_ids)
        indices[is_unknown] = np.where(new_indices < 0, -1, len(id_index) + new_indices)
        row_indices.append(np.append(indices, np.int32(-1))[codes])
    return np.array(new_ids, object), row_indices


def _factorize_column(table: pd.DataFrame, name: str) -> tuple[Strings, Ints]:
    """Return the ids in the categorical column `name`, and each row's index among them, or -1."""
    if name not in table:
        return np.empty(0, object), np.full(len(table), -1)
    ids = table[name].cat.categories.to_numpy(object)
    codes = table[name].cat.codes.to_numpy()
    is_used = np.zeros(len(ids) + 1, bool)  # the last entry is for missing values
    is_used[codes] = True
    new_codes = np.cumsum(is_used) - 1
    new_codes[-1] = -1
    return ids[is_used[:-1]], new_codes[codes]


def _validate_values(table: pd.DataFrame, catalog: Catalog) -> None:
    if "value" not in table and catalog.policy.requires_values:
        raise InputError(
            "This model needs values to determine the positives, and the new interactions have "
            "no value column. Set 'value' to that column."
        )
    largest = table["value"].abs().max() if "value" in table else 0
    if largest > MAX_VALUE:
        raise InputError(
            f"The 'value' column has the magnitude {largest:g}; the limit is {MAX_VALUE:g}."
        )


def _encode_interactions(
    table: pd.DataFrame, users: Ints, items: Ints, context: Floats
) -> Interactions:
    values = np.ones(len(table), np.float32)
    if "value" in table:
        values = table["value"].to_numpy(np.float32)
    timestamps = table["time"].to_numpy() if "time" in table else None
    return Interactions(users, items, values, timestamps, context)


def _encode_sessions(table: pd.DataFrame, catalog: Catalog) -> Ints | None:
    """Number the sessions of `table` after those of `catalog`, which stores no session ids."""
    logs = [catalog.interactions, catalog.dropped and catalog.dropped.interactions]
    stored_sessions = [log.session for log in logs if log and log.session is not None]
    if not stored_sessions:
        return None
    first_index = 1 + max(int(sessions.max()) for sessions in stored_sessions)
    if "session" not in table:
        return np.full(len(table), first_index, np.int32)
    return encode_column(table["session"], collect_sorted_ids([table["session"]])) + first_index


def _find_known_interactions(
    table: pd.DataFrame, context: Floats, catalog: Catalog
) -> tuple[Mask, Ints]:
    """Mark the rows of `table` that `catalog` already has, and return the others' hashes too."""
    if "time" not in table:
        return find_known_rows(table, catalog.input_hashes, context)

    def find_in_log(log: Interactions, user_index: IdIndex, item_index: IdIndex) -> Mask:
        user_column = table["user"].cat
        item_column = table["item"].cat
        users = user_index.find_indices(user_column.categories.tolist())[user_column.codes]
        items = item_index.find_indices(item_column.categories.tolist())[item_column.codes]
        return find_known_interactions(_encode_interactions(table, users, items, context), log)

    is_known = np.zeros(len(table), bool)
    if catalog.interactions is not None:
        is_known |= find_in_log(
            catalog.interactions, catalog.get_id_index("user"), catalog.get_id_index("item")
        )
    if catalog.dropped is not None:
        is_known |= find_in_log(
            catalog.dropped.interactions, catalog.dropped.user_index, catalog.dropped.item_index
        )
    return is_known, concatenate_hashes([])


def _warn_about_known_rows(is_known: Mask, table: pd.DataFrame, row_kind: str) -> None:
    if not is_known.any():
        return
    message = f"Skipped {is_known.sum():,} of {len(table):,} {row_kind}, "
    message += "which the model was already trained on."
    if "time" not in table:
        message += " They have no timestamps, and an earlier file had exactly these rows."
    warn(message)


def _extend_log(catalog: Catalog, new: Interactions) -> Interactions:
    log = catalog.interactions
    if log is None:
        log = get_stored_interactions(catalog, np.arange(len(catalog.users), dtype=np.int32))
    return log.insert_sorted(new)


def _resolve_timestamps(interactions: Interactions, has_timestamps: bool) -> Interactions:
    """Replace UNKNOWN_TIMESTAMP, which would distort time decay, by the earliest real timestamp."""
    assert interactions.time is not None
    real_timestamps = interactions.time[interactions.time > UNKNOWN_TIMESTAMP]
    if not has_timestamps or not len(real_timestamps):
        return replace(interactions, time=None)
    return replace(interactions, time=np.maximum(interactions.time, real_timestamps.min()))


def _apply_feedback(catalog: Catalog, merged: MergedInteractions) -> Catalog:
    """Return `catalog` with the values of the merged pairs replaced in its matrices."""
    pairs = merged.feedback.pairs
    is_positive = merged.feedback.is_positive
    ones = np.ones(len(pairs), np.float32)
    pair_mask = build_csr_from_coo(pairs.user, pairs.item, ones, catalog.seen.shape)

    def replace_pairs(matrix: Sparse, is_stored: Mask, values: Floats) -> Sparse:
        replacement = build_csr_from_coo(
            pairs.user[is_stored], pairs.item[is_stored], values[is_stored], matrix.shape
        )
        return matrix - _mask_entries(matrix, pair_mask) + replacement

    seen = replace_pairs(catalog.seen, is_positive, pairs.value)
    if not seen.nnz:
        threshold = catalog.policy.describe_threshold()
        raise InputError(
            f"After this update no interaction would be {threshold}. The model is unchanged."
        )
    return replace(
        catalog,
        seen=seen,
        non_positives=replace_pairs(catalog.non_positives, merged.is_excluded, ones),
        non_positive_values=replace_pairs(catalog.non_positive_values, ~is_positive, pairs.value),
    )


def _mask_entries(matrix: Sparse, mask: Sparse) -> Sparse:
    """Return the entries of `matrix` where the binary `mask` has one."""
    return sparse.csr_array(matrix.multiply(mask)) if matrix.nnz else matrix


def _count_new_tags(
    table: pd.DataFrame | None, users: Ints, items: Ints, catalog: Catalog
) -> Sequence[Sparse]:
    """Count the tags of `table` by user and by item. `users` and `items` index its rows' ids."""
    if table is None:
        return [
            create_empty_csr(len(ids), len(catalog.tags)) for ids in (catalog.users, catalog.items)
        ]
    if not catalog.plain_tag_count:
        raise InputError(
            "This model was trained without tags, so an update cannot add any. "
            "Train it again, with tags."
        )
    normalized_tags = [normalize_tag(tag) for tag in table["tag"].cat.categories]
    tags = find_indices(normalized_tags, catalog.plain_tags)[table["tag"].cat.codes]
    is_unknown = tags < 0
    if is_unknown.any():
        example = table["tag"].iloc[is_unknown.argmax()]
        warn(
            f"{is_unknown.sum():,} tag rows are skipped: "
            f"a tag that is new, such as {example!r}, needs a full fit."
        )
    counts = np.ones(len(table))
    if "count" in table:
        counts = table["count"].to_numpy().clip(max=MAX_VALUE)

    def count_by_entity(entities: Ints, entity_count: int) -> Sparse:
        is_kept = (entities >= 0) & ~is_unknown
        shape = entity_count, len(catalog.tags)
        return build_csr_from_coo(entities[is_kept], tags[is_kept], counts[is_kept], shape)

    return count_by_entity(users, len(catalog.users)), count_by_entity(items, len(catalog.items))
