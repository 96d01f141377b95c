"""Reading the bytes of an input file: decompression, size limits and I/O errors."""

import gzip
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa

from tagrec_cli.support import progress
from tagrec_cli.support.errors import InputError

# The limits are far above real use, so that only a wrong or malicious file fails, and fails early.
MAX_FILE_BYTES = 64 * 10**9
MAX_IN_MEMORY_BYTES = 4 * 10**9  # a workbook or a JSON array is loaded as one object per cell
MAX_ROWS = 2 * 10**9
MAX_COMPRESSION_RATIO = 200  # gzip compresses real tables 3 to 30 times
MIN_RATIO_CHECK_BYTES = 100 * 10**6  # smaller content may have any compression ratio
MAX_LINE_BYTES = 10**7
MAX_FIELD_CHARACTERS = 10**6
CHUNK_BYTES = 1 << 20

ZIP_MAGIC = b"PK\x03\x04"
_GZIP_MAGIC = b"\x1f\x8b"


@contextmanager
def translate_read_errors(source: object) -> Iterator[None]:
    """Convert I/O, decompression and Arrow errors to an `InputError` that names `source`."""
    try:
        yield
    except EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile:
        raise InputError(f"{source}: the compressed data is corrupt or truncated.") from None
    except (OSError, UnicodeError, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{source}: cannot be read: {reason}") from None


def validate_size(
    path: Path, byte_count: int, max_bytes: int | None = None, compressed_bytes: int | None = None
) -> None:
    """Raise if `byte_count` exceeds `max_bytes`, or is too many times `compressed_bytes`.

    `max_bytes` defaults to `MAX_FILE_BYTES`.
    """
    max_bytes = max_bytes or MAX_FILE_BYTES
    if byte_count > max_bytes:
        raise InputError(f"{path}: holds more than the limit of {max_bytes / 10**9:g} GB.")
    if compressed_bytes is None:
        return
    if byte_count > max(MIN_RATIO_CHECK_BYTES, compressed_bytes * MAX_COMPRESSION_RATIO):
        raise InputError(
            f"{path}: decompresses to more than the limit of "
            f"{MAX_COMPRESSION_RATIO} times its size."
        )


def read_head(path: Path, byte_count: int) -> tuple[bytes, bool]:
    """Return the first `byte_count` decompressed bytes of `path`, and whether it is compressed."""
    with path.open("rb") as file, _open_decompressed(file) as stream:
        return stream.read(byte_count), stream is not file


def read_content(path: Path, max_bytes: int | None = None) -> bytes:
    """Return the whole decompressed content of `path`, which must not exceed `max_bytes`."""
    return b"".join(iter_chunks(path, max_bytes))


def iter_chunks(path: Path, max_bytes: int | None = None) -> Iterator[bytes]:
    """Yield the decompressed content of `path` in chunks of whole lines, then an empty chunk.

    Only a line longer than `CHUNK_BYTES` may be split between chunks.
    """
    with (
        path.open("rb") as file,
        progress.create_bar(f"Reading {path.name}", path.stat().st_size, "B") as bar,
    ):
        stream = _open_decompressed(file)
        byte_count = 0
        while True:
            chunk = stream.read(CHUNK_BYTES) + stream.readline(CHUNK_BYTES)
            if len(chunk) % 2 and b"\0" in chunk:
                chunk += stream.read(1)  # the second byte of a UTF-16 line feed
            byte_count += len(chunk)
            validate_size(path, byte_count, max_bytes, compressed_bytes=file.tell())
            bar.update(file.tell() - bar.n)
            yield chunk
            if not chunk:
                return


def _open_decompressed(file: BinaryIO) -> Any:
    """Return a stream of the content of a gzip file or a single-file zip, or else `file` itself."""
    magic = file.read(len(ZIP_MAGIC))
    if magic == ZIP_MAGIC:
        archive = zipfile.ZipFile(file)
        members = [
            name
            for name in archive.namelist()
            if not name.endswith(("/", ".DS_Store")) and "/._" not in name
        ]
        if len(members) == 1:
            try:
                return archive.open(members[0])
            except RuntimeError as error:  # encrypted, or an unknown compression method
                raise InputError(f"{file.name}: cannot be extracted: {error}.") from None
        is_workbook = any(name.startswith("xl/") or name == "content.xml" for name in members)
        if not is_workbook:
            raise InputError(
                f"{file.name}: a zip of {len(members)} files. Extract it, and name the file inside."
            )
    file.seek(0)
    return gzip.GzipFile(fileobj=file) if magic.startswith(_GZIP_MAGIC) else file
