"""The test period of a backtest, and its dates as text."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from tagrec_cli.data.split_spec import SECONDS_PER_DAY
from tagrec_cli.experiment.results.schema import WindowRecord

MIN_CALENDAR_SECONDS = 1e7  # smaller times count from the start of a log, not from 1970


@dataclass(frozen=True)
class Period:
    """The consecutive windows of a backtest."""

    windows: list[WindowRecord]

    @property
    def has_dates(self) -> bool:
        return abs(self.windows[-1].end) >= MIN_CALENDAR_SECONDS

    @cached_property
    def _has_whole_days(self) -> bool:
        return all(window.start % SECONDS_PER_DAY == 0 for window in self.windows)

    def format_time(self, timestamp: float) -> str:
        """Format `timestamp` in UTC, with the time of day unless all windows start at midnight."""
        if not self.has_dates:
            return f"{timestamp:.10g}"
        unit: Literal["D", "m"] = "D" if self._has_whole_days else "m"
        text = np.datetime_as_string(np.datetime64(int(timestamp), "s"), unit)
        return str(text).replace("T", " ")

    def format_start(self, window_index: int) -> str:
        return self.format_time(self.windows[window_index].start)

    def describe_range(self, first_index: int = 0) -> str:
        """Describe the time from the window `first_index` to the last interaction, as a phrase."""
        start = self.format_start(first_index)
        end = self.format_time(self.windows[-1].end)
        if not self.has_dates:
            return f"from time {start} to {end}"
        return f"on {start} (UTC)" if start == end else f"from {start} to {end} (UTC)"
