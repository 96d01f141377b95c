"""Recognizing input that a model has already learned from, so that an update is idempotent.

Timestamped interactions are compared with the catalog's own. All other input is recorded as hashes:
one for each timestamped tag row, and one for all the rows of a table that have no timestamp.
"""

from collections.abc import Callable, Iterable

import numpy as np
lazy import pandas as pd

from tagrec_cli.data.interactions import Interactions, compute_context_groups, isin_sorted
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Mask

HASHED_COLUMNS = ("user", "item", "value", "tag", "count", "time")
HASH_CHUNK_ROWS = 1 << 15  # fits the processor cache
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2^64 over the golden ratio


def find_known_keys(keys: Ints, known_keys: Ints) -> Mask:
    """Mark the `keys` that are among `known_keys`.

    A key that is known k times matches its first k occurrences.
    """
    order = np.argsort(keys, kind="stable")
    sorted_keys = keys[order]
    occurrence_index = np.arange(len(keys)) - np.searchsorted(sorted_keys, sorted_keys)
    known_keys = np.sort(known_keys)
    range_starts = np.searchsorted(known_keys, sorted_keys)
    known_count = np.searchsorted(known_keys, sorted_keys, side="right") - range_starts
    is_known = np.empty(len(keys), bool)
    is_known[order] = occurrence_index < known_count
    return is_known


def find_known_interactions(interactions: Interactions, known: Interactions) -> Mask:
    """Mark the `interactions` that `known` has with equal user, item, value, timestamp and context.

    An index of -1 matches nothing, and neither does an interaction without a timestamp. A context
    feature that all of `interactions` lack is not compared.
    """
    is_known = np.zeros(len(interactions), bool)
    if interactions.time is None or known.time is None:
        return is_known
    known = known.take(known.time >= interactions.time.min(initial=np.inf))
    comparable = np.flatnonzero(
        isin_sorted(interactions.compute_pair_keys(), np.sort(known.compute_pair_keys()))
    )
    if len(comparable):
        combined = interactions.take(comparable).concatenate(known)
        assert combined.time is not None
        has_column = ~np.isnan(interactions.context).all(axis=0)
        keys = compute_context_groups(
            combined.user,
            combined.context[:, has_column],
            combined.item,
            combined.value,
            combined.time,
        )
        is_known[comparable] = find_known_keys(keys[: len(comparable)], keys[len(comparable) :])
    return is_known


def find_known_rows(
    table: pd.DataFrame, known_hashes: Ints, context: Floats | None = None
) -> tuple[Mask, Ints]:
    """Mark the rows of `table` that are in `known_hashes`, and return the others' hashes too."""
    hashes = compute_input_hashes(table, context)
    is_known_hash = find_known_keys(hashes, known_hashes)
    has_timestamp = _find_timestamped_rows(table)
    hash_index = np.where(has_timestamp, np.cumsum(has_timestamp) - 1, len(hashes) - 1)
    return is_known_hash[hash_index], hashes[~is_known_hash]


def compute_input_hashes(table: pd.DataFrame, context: Floats | None = None) -> Ints:
    """Return a hash for each timestamped row of `table`, then one for all its other rows, if any.

    `table` is as in `RawData`. The hashes are stored in model files, and depend neither on the
    order of the rows nor on the indices of the ids.
    """
    has_timestamp = _find_timestamped_rows(table)
    columns = [_encode_column(table[name]) for name in HASHED_COLUMNS if name in table]
    if context is not None:
        columns += [_encode_column(pd.Series(column, copy=False)) for column in context.T]
    row_hashes = []
    chunk_sums = []
    for chunk in threads.make_slices(len(table), HASH_CHUNK_ROWS):
        hashes = np.zeros(chunk.stop - chunk.start, np.uint64)
        for get_words in columns:
            hashes += get_words(chunk)
            for _ in range(2):  # two rounds spread each bit over the whole hash
                hashes ^= hashes >> np.uint64(32)
                hashes *= HASH_MULTIPLIER
        row_hashes.append(hashes[has_timestamp[chunk]])
        chunk_sums.append(hashes.sum(where=~has_timestamp[chunk]))
    if not has_timestamp.all():
        row_hashes.append(np.sum(chunk_sums, keepdims=True))
    return concatenate_hashes(row_hashes)


def concatenate_hashes(arrays: Iterable[Ints]) -> Ints:
    return np.concatenate([np.empty(0, np.uint64), *arrays])


def _encode_column(column: pd.Series) -> Callable[[slice], Ints]:
    """Return a function that gives one 64-bit word for each cell of a chunk of `column`."""
    if column.dtype == "category":
        text_hashes = pd.util.hash_array(column.cat.categories.to_numpy(object), categorize=False)
        codes = column.cat.codes.to_numpy()
        return lambda chunk: text_hashes.take(codes[chunk])
    numbers = column.to_numpy()

    def get_number_words(chunk: slice) -> Ints:
        # NaN has many bit patterns, so it is replaced.
        values = np.where(np.isnan(numbers[chunk]), np.inf, numbers[chunk].astype(float))
        return values.view(np.uint64)

    return get_number_words


def _find_timestamped_rows(table: pd.DataFrame) -> Mask:
    return table["time"].notna().to_numpy() if "time" in table else np.zeros(len(table), bool)
