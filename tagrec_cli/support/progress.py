"""Progress bars, which are shown on standard error if it is a terminal."""

import threading

from tqdm import tqdm


class ProgressBar(tqdm):  # type: ignore[type-arg]
    """A tqdm bar with a thread lock. tqdm's multiprocessing lock would start a tracker process."""


ProgressBar.set_lock(threading.RLock())
is_enabled = False  # set by the command line
# Shared, because creating even a disabled bar takes a tenth of a request's latency.
_DISABLED_BAR = ProgressBar(disable=True)


def create_bar(description: str, total: float | None, unit: str = "it") -> ProgressBar:
    """Return a bar that appears after one second. Use it in a `with` block and call `update`."""
    if not is_enabled:
        return _DISABLED_BAR
    return ProgressBar(
        desc=description,
        total=total,
        unit=unit,
        unit_scale=(total or 0) > 10_000,
        delay=1,
        leave=False,
        disable=None,
    )
