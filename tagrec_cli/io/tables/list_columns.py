"""Detecting and splitting columns whose cells are lists, such as several tags or categories."""

import json
import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tagrec_cli.data.attributes import PATH_SEPARATOR, PATH_STEP_PATTERN
from tagrec_cli.io.tables.strings import encode_strings, is_missing, to_numpy_mask
from tagrec_cli.io.tables.table import SAMPLE_ROWS, InputColumn, normalize_column_name, quote_value
from tagrec_cli.support.arrays import Ints
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn

BRACKETS = "[]"  # the separator value that selects list literals, such as ['a', 'b']
LIST_SEPARATORS = ("|", "\n", ";", ",")  # in order of preference
MIN_PROSE_WORDS = 7
MAX_LABEL_WORDS = 3.5  # on average
_PATH_PATTERN = r"^[^<>]*[\pL\pN)](?: > |>|\s*[»\x{203A}]\s*)\pL[^<]*$"
_UNSPACED_PROSE_PATTERN = r"(?s)([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}].*){25}"
_LIST_LITERAL = r"""(?s)^([\[{].*[]}]|c?\(['"].*\)|<.*>)$"""
_STRING_LITERAL = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""


def has_list_type(column: InputColumn) -> bool:
    return hasattr(column.type, "value_field")  # common to all of Arrow's list types


def infer_list_separator(column_name: str, strings: pa.Array) -> str:
    """Infer the list separator from a column's distinct `strings`.

    Return one of `LIST_SEPARATORS`, `BRACKETS`, a space if `column_name` has RecBole's list type,
    or "" if the cells are not lists. For category paths, `PATH_SEPARATOR` is appended.
    """
    if not has_paths(strings):
        return _infer_entry_separator(column_name, strings)
    if _has_list_literals(strings):
        return BRACKETS + PATH_SEPARATOR
    # A comma is part of a category such as "Bath, Body", unless the path's root follows it again.
    paths = strings[:SAMPLE_ROWS].to_pylist()
    roots = {re.split(PATH_STEP_PATTERN, path)[0].strip() for path in paths}
    for separator in LIST_SEPARATORS:
        later_entries = (entry for path in paths for entry in path.split(separator)[1:])
        if any(
            separator in "|\n" or (">" in entry and entry.partition(">")[0].strip() in roots)
            for entry in later_entries
        ):
            return separator + PATH_SEPARATOR
    return PATH_SEPARATOR


def has_paths(strings: pa.Array) -> bool:
    """Return whether `strings` are category paths, such as "beauty > makeup > face"."""
    is_path = to_numpy_mask(pc.match_substring_regex(strings, _PATH_PATTERN))
    return 4 * int(is_path.sum()) > len(strings)


def is_prose(strings: pa.Array) -> bool:
    """Return whether most of the nonempty `strings` are sentences rather than labels."""
    strings = strings.filter(~is_missing(strings))[:SAMPLE_ROWS]
    word_counts = pc.count_substring_regex(strings, r"\pL\S*").to_numpy(zero_copy_only=False)
    is_unspaced = to_numpy_mask(pc.match_substring_regex(strings, _UNSPACED_PROSE_PATTERN))
    is_sentence = (word_counts >= MIN_PROSE_WORDS) | is_unspaced
    return 2 * int(is_sentence.sum()) > len(strings)


def has_free_text(column: InputColumn, separator: str) -> bool:
    """Return whether `column` has free text, which even `separator` does not split into labels."""
    if has_list_type(column):
        return False
    codes, strings = encode_strings(column)
    is_present = ~is_missing(strings)
    if 2 * is_present.sum() <= is_present[codes].sum() or not is_prose(strings):
        return False  # its values recur, or are short
    if not separator:
        return True
    if separator not in (",", ";", "\n"):
        return False
    # Clauses are longer than the entries of a list.
    entries = pc.split_pattern(strings[:SAMPLE_ROWS], separator).flatten()
    return bool(pc.mean(pc.count_substring_regex(entries, r"\pL\S*")).as_py() > MAX_LABEL_WORDS)


def create_free_text_error(column: InputColumn, noun: str, override: str) -> InputError:
    """Create the error for free text in a column of tags or categories, which `noun` names."""
    return InputError(
        f"{column.table.source}: column {quote_value(column.name)} has free text, not {noun}. "
        "List it under 'text' of the items (`init --items FILE --text COLUMN`, or "
        f"Data(text=...)). To read it as {noun} anyway, {override}."
    )


def _infer_entry_separator(column_name: str, strings: pa.Array) -> str:
    if _has_list_literals(strings):
        return BRACKETS
    for separator in LIST_SEPARATORS:
        match_count = to_numpy_mask(pc.match_substring(strings, separator)).sum()
        if 4 * match_count <= len(strings):
            continue
        if separator == "|" or _is_list_separator(column_name, strings, separator):
            return separator
    return " " if column_name.endswith(":token_seq") else ""


def infer_nested_separator(column: InputColumn) -> str:
    """Return `PATH_SEPARATOR` if the entries of a column of lists are paths, and otherwise ""."""
    _, entries = encode_strings(flatten_lists(column)[1])
    return PATH_SEPARATOR if has_paths(entries) else ""


def warn_about_split(column: InputColumn, separator: str, key: str) -> None:
    """Warn that `column` was split at an inferred `separator`, which the config `key` overrides."""
    method = "into the entries of its lists" if separator == BRACKETS else f"at {separator!r}"
    if separator.endswith(PATH_SEPARATOR):
        method = "into the steps of its category paths"
    warn(
        f"{column.table.source}: split column {quote_value(column.name)} {method}. "
        f"To keep cells whole, set '{key}' to ''."
    )


def split_lists(column: InputColumn, separator: str, keeps_parents: bool = False) -> InputColumn:
    """Split each cell of `column` into a list, unless it is one already or `separator` is empty.

    With `keeps_parents`, each step of a category path is named by its whole path, as "a > b".
    """
    if separator.endswith(PATH_SEPARATOR):
        paths = split_lists(column, separator.removesuffix(PATH_SEPARATOR))
        return _split_paths(paths, keeps_parents)
    if has_list_type(column) or not separator:
        return column
    codes, strings = encode_strings(column)
    # "NA" may be an entry of a list, but as a whole cell it is a missing value.
    strings = pc.if_else(is_missing(strings), "", strings)
    if separator == BRACKETS:
        lists = pa.array(map(parse_list_literal, strings.to_pylist()), pa.list_(pa.string()))
    else:
        lists = pc.split_pattern(strings, separator)
    return replace(column, values=lists.take(codes))


def _split_paths(column: InputColumn, keeps_parents: bool) -> InputColumn:
    """Split the category path or paths in each cell of `column` into one list of their steps."""
    row_indices, paths = flatten_lists(column)
    codes, strings = encode_strings(paths)
    strings = pc.if_else(is_missing(strings), "", strings)
    steps = pc.split_pattern_regex(strings, PATH_STEP_PATTERN)
    if keeps_parents:
        steps = pa.array(map(_list_path_prefixes, steps.to_pylist()), pa.list_(pa.string()))
    steps = steps.take(codes)
    row_starts = row_indices.searchsorted(np.arange(len(column.values) + 1))
    offsets = steps.offsets.to_numpy()[row_starts]
    return replace(column, values=pa.ListArray.from_arrays(offsets, steps.flatten()))


def _list_path_prefixes(steps: list[str]) -> list[str]:
    steps = [step.strip() for step in steps if step.strip()]
    return [PATH_SEPARATOR.join(steps[:count]) for count in range(1, len(steps) + 1)]


def flatten_lists(column: InputColumn) -> tuple[Ints, InputColumn]:
    """Return the row index of each list entry of `column`, and the entries as a column.

    A scalar cell is one entry. A struct entry is replaced by its `name` field.
    """
    row_indices = np.arange(len(column.values))
    if not has_list_type(column):
        return row_indices, column
    entries = pa.table([pc.list_flatten(column.values)], [""])[0]
    if pa.types.is_struct(entries.type) and entries.type.get_field_index("name") >= 0:
        entries = pc.struct_field(entries, "name")
    list_lengths = pc.list_value_length(column.values).fill_null(0).to_numpy()
    return row_indices.repeat(list_lengths), replace(column, values=entries)


def _is_list_separator(column_name: str, strings: pa.Array, separator: str) -> bool:
    """Return whether `separator` delimits list entries in `strings`, and is not punctuation.

    The evidence is a column name that suggests lists, or entries that recur.
    """
    name = normalize_column_name(column_name)
    if re.search("genre|(tag|keyword|topic|label|categorie)(id)?s$", name):
        return True
    lists = [
        [entry.strip() for entry in string.split(separator)]
        for string in strings[:SAMPLE_ROWS].to_pylist()
    ]
    first_entries = {entries[0] for entries in lists}
    later_entries = {entry for entries in lists for entry in entries[1:]}
    has_mostly_pairs = sum(len(entries) > 2 for entries in lists) < 0.1 * len(lists)
    has_fixed_positions = len(first_entries & later_entries) < 0.25 * len(later_entries)
    if separator == "," and has_mostly_pairs and has_fixed_positions:
        return False  # such as "Austen, Jane" or "Paris, Texas"
    is_plural = name.endswith("s") and not name.endswith(("ss", "us"))
    has_recurring_entries = 2 * len(first_entries | later_entries) <= sum(map(len, lists))
    return is_plural or name.endswith("category") or has_recurring_entries


def _has_list_literals(strings: pa.Array) -> bool:
    """Return whether enough of `strings` look like list literals to parse all of them as such."""
    strings = strings.filter(~is_missing(strings))
    # R writes a list of one entry without brackets, so a single c("...") is enough.
    if to_numpy_mask(pc.starts_with(strings, 'c("')).any():
        return True
    bracketed_count = to_numpy_mask(pc.match_substring_regex(strings, _LIST_LITERAL)).sum()
    # A quote after the bracket distinguishes a list from a tag such as [REC].
    quoted_count = to_numpy_mask(pc.match_substring_regex(strings, r"""^\[['"].*\]$""")).sum()
    return bool(bracketed_count > 0.75 * len(strings) or quoted_count > 0.25 * len(strings))


def parse_list_literal(cell: str) -> list[str]:
    """Return the entries of a list as Python, NumPy, R, JSON or PostgreSQL writes it.

    A list of records gives their `name` values, and a mapping gives its keys.
    """
    if not re.match(_LIST_LITERAL, cell):
        return [] if cell == "character(0)" else [cell]  # R's empty list
    if cell.startswith("<"):  # as Stack Exchange writes tags
        return cell[1:-1].split("><")
    # Unwrap NumPy scalars, as in [np.str_('war')].
    cell = re.sub(rf"np\.\w+\(({_STRING_LITERAL}|\d+)\)", r"\1", cell)
    if re.fullmatch(r"\[[\d\s]+\]", cell):  # NumPy arrays have no commas
        return cell[1:-1].split()
    entries = re.findall(rf"""["']name["']: *({_STRING_LITERAL})""", cell)
    if not entries:
        entries = re.findall(rf"{_STRING_LITERAL}|[^\s,][^,]*", cell.removeprefix("c")[1:-1])
    return [_unquote_entry(entry) for entry in entries if not entry.startswith(":")]


def _unquote_entry(entry: str) -> str:
    if entry.startswith('"'):
        with suppress(ValueError):
            return json.loads(entry)
    return entry[1:-1].replace("\\'", "'") if re.fullmatch(_STRING_LITERAL, entry) else entry
