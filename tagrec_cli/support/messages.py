"""Messages to the user.

Status information goes to `logging`. Anything that may make a result differ from what the user
expects goes to `warnings`.
"""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tagrec_cli.support import progress

MAX_WARNING_REGISTRY_SIZE = 256

log = logging.getLogger("tagrec_cli")


class TagrecWarning(UserWarning):
    """An input was skipped or inferred, or a fallback was used."""


_recorded_warnings: ContextVar[list[str] | None] = ContextVar("recorded_warnings", default=None)
_is_muted: ContextVar[bool] = ContextVar("is_muted", default=False)
log.addFilter(lambda _: not _is_muted.get())
# Python records each distinct warning in order to show it only once. A server's warnings contain
# ever new ids, so the default registry would grow without bound.
_warning_registry: dict[Any, Any] = {}


def warn(message: str) -> None:
    """Issue a `TagrecWarning` that is attributed to the caller."""
    if _is_muted.get():
        return
    recorded_messages = _recorded_warnings.get()
    if recorded_messages is not None:
        recorded_messages.append(message)
    if len(_warning_registry) > MAX_WARNING_REGISTRY_SIZE:
        _warning_registry.clear()
    caller = sys._getframe(1)
    location = (caller.f_code.co_filename, caller.f_lineno, caller.f_globals["__name__"])
    warnings.warn_explicit(message, TagrecWarning, *location, registry=_warning_registry)


@contextmanager
def record_warnings() -> Iterator[list[str]]:
    """Yield a list that collects the block's warnings, so that a cache hit can repeat them."""
    recorded_messages: list[str] = []
    token = _recorded_warnings.set(recorded_messages)
    try:
        yield recorded_messages
    finally:
        _recorded_warnings.reset(token)


@contextmanager
def mute_messages() -> Iterator[None]:
    """Discard the log messages and warnings that this thread issues in the block."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


class _StderrHandler(logging.Handler):
    """A log handler that writes to standard error without disturbing the progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        progress.ProgressBar.write(record.getMessage(), file=sys.stderr)


@contextmanager
def log_to_stderr(quiet: bool = False) -> Iterator[None]:
    """Show log messages, warnings and progress bars on standard error, unless `quiet` is true."""
    handler = _StderrHandler()
    previous_level = log.level
    shown_warnings: set[str] = set()

    def show_warning_once(message: Warning | str, *_: Any) -> None:
        if str(message) not in shown_warnings:
            shown_warnings.add(str(message))
            log.warning("%s", message)

    log.addHandler(handler)
    log.setLevel(logging.ERROR if quiet else logging.INFO)
    progress.is_enabled = not quiet
    try:
        with warnings.catch_warnings(action="always", category=TagrecWarning):
            warnings.showwarning = show_warning_once  # type: ignore[assignment]
            yield
    finally:
        progress.is_enabled = False
        log.setLevel(previous_level)
        log.removeHandler(handler)
