"""Writing text to standard output."""

import sys

from tagrec_cli.support.errors import TagrecError


def write_stdout(text: str, encoding: str | None = None) -> None:
    """Write `text` to standard output in `encoding`, by default the stream's, and flush it.

    Characters that the encoding lacks are written as backslash escapes.
    """
    if sys.stdout is None:
        raise TagrecError("Cannot write to standard output: it is closed.")
    try:
        sys.stdout.buffer.write(text.encode(encoding or sys.stdout.encoding, "backslashreplace"))
        sys.stdout.buffer.flush()
    except BrokenPipeError:  # a reader such as `head` closed the pipe; Click then exits quietly
        raise
    except OSError as error:
        raise TagrecError(f"Cannot write to standard output: {error.strerror}.") from error


def write_line(text: str) -> None:
    write_stdout(f"{text}\n")
