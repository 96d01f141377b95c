"""Splitting a text file into UTF-8 blocks of whole rows, which can be parsed in parallel."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from charset_normalizer import from_bytes

from tagrec_cli.io.file_spec import TableFile
from tagrec_cli.io.tables import file_content
from tagrec_cli.support.errors import AmbiguousInputError, InputError
from tagrec_cli.support.messages import warn

_ENCODINGS = ["utf_16", "utf_8", "cp1252"]  # in order of preference; UTF-16 needs a byte-order mark


class TextBlock(NamedTuple):
    """Consecutive lines of a text file."""

    text: bytes  # UTF-8; every line ends with a line feed
    first_line_number: int  # from 1


def read_blocks(spec: TableFile, first_line_number: int) -> Iterator[TextBlock]:
    """Yield the text of `spec.path` from line `first_line_number` on, with normalized line endings.

    Blocks end outside quoted fields, so each can be parsed independently.
    """
    remainder = b""
    line_number = 1
    try:
        for chunk in _iter_utf8_chunks(spec):
            text = remainder + (chunk or b"\n")
            # The line feed of a final carriage return may be in the next chunk.
            carriage_return = b"\r" if text.endswith(b"\r") else b""
            if b"\r" in text:
                text = text.removesuffix(carriage_return)
                text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            if line_number < first_line_number:
                *skipped_lines, text = text.split(b"\n", first_line_number - line_number)
                line_number += len(skipped_lines)
            _validate_last_line_length(spec.path, text, line_number)

            block_end = _find_last_row_end(text) if chunk else len(text)
            # The first block must be large enough to infer the layout from.
            min_block_bytes = file_content.CHUNK_BYTES // 4 if chunk else 0
            if block_end > min_block_bytes:
                block = TextBlock(text[:block_end], line_number)
                yield block
                text = text[block_end:]
                line_number += count_character(block.text, "\n")
            remainder = text + carriage_return
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            line_number += count_character(remainder + error.object[: error.start], "\n")
        encoding = getattr(error, "encoding", "text")
        raise AmbiguousInputError(
            f"{spec.path}, line {line_number}: not valid {encoding}. "
            "Save the file as UTF-8, or set 'encoding'.",
            "encoding",
        ) from None


def count_character(text: bytes, character: str) -> int:
    """Count an ASCII `character` in `text`, much faster than `bytes.count` does."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


def _validate_last_line_length(path: Path, text: bytes, first_line_number: int) -> None:
    """Raise if the unterminated line at the end of `text` exceeds `MAX_LINE_BYTES`."""
    if len(text) - text.rfind(b"\n") > file_content.MAX_LINE_BYTES:
        line_number = first_line_number + count_character(text, "\n")
        raise InputError(
            f"{path}, line {line_number}: longer than the limit of "
            f"{file_content.MAX_LINE_BYTES // 10**6} MB."
        )


def _find_last_row_end(text: bytes) -> int:
    """Return the offset after the last line feed that has an even number of quotes before it.

    A literal quote is never closed. So if that offset is further from the end than the longest
    allowed field, return the offset after the last line feed instead.
    """
    last_line_end = text.rfind(b"\n") + 1
    row_end = last_line_end
    quote_count = text.count(b'"', 0, row_end) if b'"' in text else 0
    while quote_count % 2:
        last_quote = text.rfind(b'"', 0, row_end)
        line_start = text.rfind(b"\n", 0, last_quote) + 1
        quote_count -= text.count(b'"', line_start, row_end)
        row_end = line_start
    max_field_bytes = 4 * file_content.MAX_FIELD_CHARACTERS
    return row_end if last_line_end - row_end <= max_field_bytes else last_line_end


def _iter_utf8_chunks(spec: TableFile) -> Iterator[bytes]:
    """Yield the chunks of `spec.path`, transcoded to UTF-8.

    Without `spec.encoding`, the encoding is detected from the first chunk that is not ASCII.
    """
    decoder = codecs.getincrementaldecoder(spec.encoding)() if spec.encoding else None
    for chunk in file_content.iter_chunks(spec.path):
        if decoder is None and not chunk.isascii():
            decoder = codecs.getincrementaldecoder(_detect_encoding(spec.path, chunk))()
        if decoder is None:
            yield chunk
        else:
            yield decoder.decode(chunk, final=not chunk).removeprefix("\ufeff").encode()


def _detect_encoding(path: Path, chunk: bytes) -> str:
    """Return the first of `_ENCODINGS` that decodes `chunk`."""
    # Ids and tags are not prose, so the threshold disables the library's plausibility test.
    matches = from_bytes(
        chunk, cp_isolation=_ENCODINGS, threshold=1e9, steps=1, preemptive_behaviour=False
    )
    encodings = [
        name for name in _ENCODINGS if any(name in match.could_be_from_charset for match in matches)
    ]
    if not encodings:
        raise AmbiguousInputError(
            f"{path}: not text in UTF-8, UTF-16 or Windows-1252. "
            "For another encoding, set 'encoding'.",
            "encoding",
        )
    if encodings[0] == "cp1252":
        warn(f"{path.name} is not UTF-8: reading it as Windows-1252. For another, set 'encoding'.")
    return encodings[0]
