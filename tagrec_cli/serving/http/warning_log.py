"""Logging the warnings of requests at a bounded rate, in bounded memory."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tagrec_cli.support.messages import TagrecWarning, log

MIN_INTERVAL_SECONDS = 60  # between two warnings from one line of code


@contextmanager
def throttle_warnings() -> Iterator[None]:
    """Log each kind of warning at most once per interval, with the number that were omitted.

    A kind is a line of code, since the messages contain ever new ids.
    """
    last_times: dict[tuple[str, int], float] = {}
    omitted_counts: dict[tuple[str, int], int] = {}

    def log_warning(
        message: Warning | str, category: type[Warning], filename: str, line_number: int, *_: Any
    ) -> None:
        """Replace `warnings.showwarning`."""
        kind = filename, line_number
        now = time.monotonic()
        if kind in last_times and now - last_times[kind] < MIN_INTERVAL_SECONDS:
            omitted_counts[kind] = omitted_counts.get(kind, 0) + 1
            return
        last_times[kind] = now
        omitted_count = omitted_counts.pop(kind, 0)
        suffix = f" ({omitted_count:,} similar warnings were omitted.)" if omitted_count else ""
        log.warning("%s%s", message, suffix)

    with warnings.catch_warnings(action="always", category=TagrecWarning):
        warnings.showwarning = log_warning  # type: ignore[assignment]
        yield
