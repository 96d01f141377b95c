"""Normalizing ids, tags and categories, and encoding columns of them as indices."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal

import numpy as np
lazy import pandas as pd

from tagrec_cli.data.id_index import IdIndex
from tagrec_cli.support.arrays import Ints, Strings


def format_id(value: object) -> str:
    """Return a Python `value` as the id that a table would hold: 7.0 becomes "7"."""
    if type(value) is str:
        return value
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    is_integer = isinstance(value, float | np.floating | Decimal) and float(value).is_integer()
    return str(int(value) if is_integer else value)  # type: ignore[call-overload]


def normalize_tag(tag: str) -> str:
    """Return `tag` in lower case and NFC, with its whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", tag).lower().split())


def find_indices(requested_ids: Iterable[str], ids: Sequence[str] | Strings) -> Ints:
    """Return the index in `ids` of each of `requested_ids`, or -1."""
    return IdIndex.from_ids(np.asarray(ids, object)).find_indices(requested_ids)


def encode_column(column: pd.Series, ids: Sequence[str] | Strings) -> Ints:
    """Return the index in `ids` of each value of a categorical `column`, or -1."""
    return _expand_to_rows(column, find_indices(column.cat.categories.tolist(), ids))


def collect_sorted_ids(columns: Iterable[pd.Series]) -> Strings:
    """Return the distinct values of the categorical `columns`, sorted."""
    ids: dict[str, None] = {}
    for column in columns:
        is_used = np.zeros(len(column.cat.categories) + 1, bool)
        is_used[column.cat.codes.to_numpy()] = True
        ids |= dict.fromkeys(column.cat.categories[is_used[:-1]].tolist())
    return np.array(sorted(ids), object)


def collect_categories(columns: Iterable[pd.Series]) -> Strings:
    """Return the case-insensitively distinct values of `columns`, in their commonest spelling."""
    counts: Counter[str] = Counter()
    for column in columns:
        counts += column.value_counts().to_dict()
    rarest_first = sorted(counts, key=lambda text: (counts[text], text))
    return np.array(sorted({text.casefold(): text for text in rarest_first}.values()), object)


def encode_categories(column: pd.Series, categories: Sequence[str] | Strings) -> Ints:
    """Return the index in `categories` of each value of `column`, ignoring case, or -1."""
    canonical_names = map(create_case_normalizer(categories), column.cat.categories.tolist())
    return _expand_to_rows(column, find_indices(canonical_names, categories))


def create_case_normalizer(known: Collection[str]) -> Callable[[str], str]:
    """Return a function that maps text to its unique case-insensitive match in `known`, if any."""
    counts = Counter(word.casefold() for word in known)
    canonical_names = {word.casefold(): word for word in known if counts[word.casefold()] == 1}
    return lambda text: canonical_names.get(text.casefold(), text)


def _expand_to_rows(column: pd.Series, category_indices: Ints) -> Ints:
    """Return for each row of `column` the entry of its category, or -1 if its value is missing."""
    return np.append(category_indices, np.int32(-1))[column.cat.codes.to_numpy()]
