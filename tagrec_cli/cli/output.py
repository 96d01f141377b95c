"""Streaming result rows to standard output as an aligned table, CSV or JSON Lines."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from tagrec_cli.cli.text import write_stdout
from tagrec_cli.serving.top_k import Columns
from tagrec_cli.support.files import escape_spreadsheet_text
from tagrec_cli.support.text_tables import escape_control_characters

MAX_COLUMN_WIDTH = 60

_NEEDS_QUOTES = re.compile(r'[",;\t\r\n]')  # a spreadsheet may split at any of these
_EXPLANATION_HEADINGS = {
    "basket": "basket",
    "items": "items",
    "tags": "tags",
    "words": "words",
    "embedding": "embedding",
    "user_tags": "tags of the user, not of the item",
    "context": "context",
}


class _EscapeCache(dict[str, str]):
    """Maps a string to its escaped form. Ids recur in many rows, so each is escaped only once."""

    def __init__(self, escape: Callable[[str], str]) -> None:
        self.escape = escape

    def __missing__(self, text: str) -> str:
        escaped_text = self.escape(text)
        self[text] = escaped_text
        return escaped_text


def write_rows(batches: Iterable[Columns], output_format: str) -> None:
    """Write `batches` to standard output in `output_format`: "table", "csv" or "jsonl"."""
    formatters = {"table": _format_table, "csv": _format_csv, "jsonl": _format_jsonl}
    encoding = None if output_format == "table" else "utf-8"
    for text in formatters[output_format](batches):
        write_stdout(text, encoding)


def merge_batches(batches: Iterable[Columns]) -> Iterator[Columns]:
    """Yield the concatenation of `batches` as a single batch, or nothing if there are none."""
    batch_list = list(batches)
    if batch_list:
        yield {
            name: np.concatenate([batch[name] for batch in batch_list]) for name in batch_list[0]
        }


def _format_jsonl(batches: Iterable[Columns]) -> Iterator[str]:
    """Yield each batch as JSON Lines."""
    escape_cache = _EscapeCache(json.dumps)
    for batch in batches:
        template = "{" + ", ".join(f'"{name}": %s' for name in batch) + "}\n"
        columns = _format_columns(batch, escape_cache, json.dumps)
        yield "".join(_format_lines(template, columns))


def _format_csv(batches: Iterable[Columns]) -> Iterator[str]:
    """Yield the header and then each batch as CSV."""

    def format_explanation(explanation: dict[str, Any]) -> str:
        return _escape_csv_field(_describe_explanation(explanation))

    escape_cache = _EscapeCache(_escape_csv_field)
    for batch_index, batch in enumerate(batches):
        if batch_index == 0:
            yield ",".join(batch) + "\n"
        template = ",".join(["%s"] * len(batch)) + "\n"
        columns = _format_columns(batch, escape_cache, format_explanation)
        yield "".join(_format_lines(template, columns))


def _escape_csv_field(text: str) -> str:
    text = escape_spreadsheet_text(text)
    if _NEEDS_QUOTES.search(text):
        return '"' + text.replace('"', '""') + '"'
    return text


def _format_table(batches: Iterable[Columns]) -> Iterator[str]:
    """Yield each batch as aligned text. The first batch has the header and sets the widths."""

    def format_explanation(explanation: dict[str, Any]) -> str:
        return escape_control_characters(_describe_explanation(explanation))

    escape_cache = _EscapeCache(escape_control_characters)
    template = ""
    for batch_index, batch in enumerate(batches):
        columns = _format_columns(batch, escape_cache, format_explanation)
        if "score" in columns:
            columns["score"] = list(map("%.4f".__mod__, batch["score"].tolist()))
        if batch_index == 0:
            columns = {name: [name, *cells] for name, cells in columns.items()}
            template = _create_table_template(columns)
        yield "".join(f"{line.rstrip()}\n" for line in _format_lines(template, columns))


def _create_table_template(columns: dict[str, list[str]]) -> str:
    """Return a %-format string for one row, which fits `columns` and right-aligns numbers."""
    specifiers = []
    for name, cells in columns.items():
        width = min(max(map(len, cells)), MAX_COLUMN_WIDTH)
        alignment_flag = "" if name in ("rank", "score") else "-"
        specifiers.append(f"%{alignment_flag}{width}s")
    return "  ".join(specifiers)


def _format_columns(
    batch: Columns, escape_cache: _EscapeCache, format_explanation: Callable[[dict[str, Any]], str]
) -> dict[str, list[str]]:
    """Convert each column of `batch` to a list of strings."""
    columns = {}
    for name, values in batch.items():
        if name == "explanation":
            columns[name] = list(map(format_explanation, values))
        elif name == "rank":
            columns[name] = list(map(str, values.tolist()))
        elif name == "score":
            columns[name] = _format_scores(values)
        else:
            columns[name] = list(map(escape_cache.__getitem__, values.tolist()))
    return columns


def _format_scores(scores: Any) -> list[str]:
    """Format `scores` with 7 digits, or with 15 if large float64 ratings need them to differ."""
    needs_more_digits = not (scores.itemsize == 4 or abs(scores).max(initial=0) < 1000)
    template = "%.15g" if needs_more_digits else "%.7g"
    return list(map(template.__mod__, scores.tolist()))


def _format_lines(template: str, columns: dict[str, list[str]]) -> Iterator[str]:
    """Apply the %-format string `template` to each row of `columns`."""
    return map(template.__mod__, zip(*columns.values(), strict=True))


def _describe_explanation(explanation: dict[str, Any]) -> str:
    """Describe the contributions to one recommendation's score in a line of text."""
    if explanation.get("popular"):
        return "it is popular"
    sections = []
    for key, heading in _EXPLANATION_HEADINGS.items():
        contributions = [_format_contribution(entry) for entry in explanation.get(key, ())]
        if contributions:
            sections.append(f"{heading}: {', '.join(contributions)}")
    return "; ".join(sections) or "no past item or tag adds to it"


def _format_contribution(contribution: dict[str, Any]) -> str:
    """Format an item, a tag or a context value, with its share of the score in parentheses."""
    if "value" in contribution:
        value = "missing" if contribution["value"] is None else contribution["value"]
        label = f"{contribution['name']}={value}"
    else:
        label = next(filter(None, map(contribution.get, ("tag", "word", "name", "item"))))
    share = contribution["share"]
    number_format = "+.0f" if share >= 10 else "+.2g"
    return f"{label} ({share:{number_format}})"
