"""Atomic file writes, file locks, CSV formatting and safe file names."""

import csv
import hashlib
import os
import re
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import IO, BinaryIO

from tagrec_cli.support.errors import TagrecError

if sys.platform != "win32":
    import fcntl

type FileVersion = tuple[int, int, int]

MAX_LISTED_NAMES = 8

_PARTIAL_FILE_NAME = re.compile(r"\.[0-9a-f]{32}\.partial")
# Without file locks, a partial file counts as abandoned after this many seconds without a write.
_MAX_IDLE_SECONDS = 3600


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block exits without an error."""
    partial_path = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with translate_write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            _remove_abandoned_files_once(path.parent.resolve())
            with _create_locked_file(partial_path) as file:
                yield file
                _flush_to_disk(file)
                if sys.platform == "win32":  # Windows cannot rename an open file.
                    file.close()
                partial_path.replace(path)
    finally:
        with suppress(OSError):
            partial_path.unlink()


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Convert an `OSError` in the block into a `TagrecError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise TagrecError(f"Cannot write {path}: {error.strerror or error}.") from error


def get_file_version(path: Path) -> FileVersion | None:
    """Return a value that changes whenever `path` is modified, or None if it is inaccessible."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def lock_file(path: Path) -> Iterator[None]:
    """Wait for an exclusive lock on `path`, in order to read and then replace it.

    Readers need no lock. Nothing is locked if `path` does not exist, if its file system has no
    locks, or on Windows, which cannot replace an open file.
    """
    with ExitStack() as stack:
        while sys.platform != "win32":
            mode = "r+b" if os.access(path, os.W_OK) else "rb"  # NFS locks need write access.
            try:
                file = stack.enter_context(path.open(mode))
                if not _try_lock(file, blocking=True):
                    break
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    break
            except OSError:
                break
            file.close()  # The previous lock holder replaced the file, so lock the new one.
        yield


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with open_atomic(path) as file:
        file.write(text.encode())


def write_files_atomically(contents: Mapping[Path, bytes]) -> None:
    """Replace the files in the order of `contents`, after all new contents are on disk.

    A full disk therefore leaves every existing file unchanged.
    """
    with ExitStack() as stack:
        # An ExitStack unwinds in reverse order.
        for path, content in reversed(list(contents.items())):
            file = stack.enter_context(open_atomic(path))
            if path.exists():
                # Fail before any rename if `path` is a directory, or locked by a spreadsheet.
                path.open("ab").close()
            file.write(content)
            _flush_to_disk(file)


def format_name_list(names: Sequence[str]) -> str:
    """Join the first `MAX_LISTED_NAMES` names with commas, and count the rest."""
    text = ", ".join(names[:MAX_LISTED_NAMES])
    omitted_count = len(names) - MAX_LISTED_NAMES
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def remove_files(paths: Iterable[Path]) -> None:
    for path in paths:
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise TagrecError(f"Cannot remove the outdated {path}: {error.strerror}.") from error


def remove_abandoned_files(directory: Path) -> None:
    """Remove the partial files of `open_atomic` that killed processes left in `directory`."""
    for path in directory.glob(".*.partial"):
        if not _PARTIAL_FILE_NAME.fullmatch(path.name):
            continue
        with suppress(OSError), path.open("r+b") as file:  # The writer may just have renamed it.
            idle_seconds = time.time() - path.stat().st_mtime
            if _try_lock(file, blocking=False) or idle_seconds > _MAX_IDLE_SECONDS:
                if sys.platform == "win32":
                    file.close()
                path.unlink()


# A job cache has too many files to be listed at every write.
_remove_abandoned_files_once = cache(remove_abandoned_files)


def supports_locks(directory: Path) -> bool:
    """Return whether the file system of `directory` has file locks, as some network ones do not."""
    with tempfile.TemporaryFile(dir=directory) as file:
        return sys.platform == "win32" or _try_lock(file, blocking=False)


def _create_locked_file(path: Path) -> BinaryIO:
    """Create and lock `path`. The lock shows other processes that its writer is still running."""
    while True:
        file = path.open("wb")
        _try_lock(file, blocking=True)
        if path.exists():
            return file
        file.close()  # Another process removed it as abandoned before it was locked.


def _try_lock(file: IO[bytes], blocking: bool) -> bool:
    """Lock `file`. Return False if it is already locked or the file system has no locks."""
    if sys.platform != "win32":
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
    return False


def _flush_to_disk(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def format_csv(rows: Iterable[Sequence[object]]) -> str:
    """Format `rows` as CSV, and also quote each field that contains a semicolon or a tab.

    Spreadsheets split at those characters too, and would evaluate a formula that follows one.
    """
    # The writer quotes any field that contains a character of its line terminator.
    terminator = "\r\n;\t"
    lines: list[str] = []
    csv.writer(SimpleNamespace(write=lines.append), lineterminator=terminator).writerows(rows)
    return "".join(f"{line.removesuffix(terminator)}\n" for line in lines)


def escape_spreadsheet_text(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _is_formula(text.lstrip("'")) else text


def unescape_spreadsheet_text(cell: str) -> str:
    """Invert `escape_spreadsheet_text`."""
    return cell.removeprefix("'") if _is_formula(cell.lstrip("'")) else cell


def _is_formula(text: str) -> bool:
    if re.fullmatch(r"-[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?", text):
        return False
    return text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))


def sanitize_file_name(label: str) -> str:
    """Convert `label` into a file name that is valid on every file system.

    A valid label is unchanged. Any other gets a hash suffix, so distinct labels stay distinct.
    """
    name = re.sub(r"[^\w .+()=,-]", "_", label)[:50].strip(" .")
    is_reserved = re.fullmatch(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", name, re.IGNORECASE)
    if name and name == label and not is_reserved:
        return name
    return f"{name.replace('.', '_')}-{hashlib.sha256(label.encode()).hexdigest()[:8]}"


def compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
