"""Inference of the column or columns that order the interactions in time."""

import pandas as pd

from tagrec_cli.io.file_spec import POSITION_FORMAT
from tagrec_cli.io.inference.column_inference import InteractionInference
from tagrec_cli.io.inference.column_sample import MIN_GROUPED_ROWS, ColumnSample
from tagrec_cli.io.tables.column_names import is_known_column_name, matches_column_topic
from tagrec_cli.io.tables.time_values import SECONDS_PER_DAY
from tagrec_cli.io.tables.timestamps import parse_timestamps
from tagrec_cli.support.errors import InputError

SECONDS_PER_HOUR = 3600
MAX_UTC_OFFSET = 14 * SECONDS_PER_HOUR

_RECENT_EPOCH_PATTERN = r"1\d{9}(\d{3})?$"
_CLOCK_PATTERN = r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d+)?)?( ?[AaPp][Mm])?$"
_POSITION_NAME_PATTERN = (
    r"(order|basket|session|visit|trip|transaction|event)(no|nr|num|number|idx|index)$"
    r"|^(step|seq|sequence|order|position|pos)(no|nr|num|number|idx|index)?$"
)


def assign_leading_time(inference: InteractionInference) -> None:
    """Assign `time` to one of the first two columns, usually the ids, of a headerless table."""
    inference.assign_first_match("time", [], _is_leading_time)


def assign_time(inference: InteractionInference) -> None:
    inference.assign_first_match("time", ["time"], _is_interaction_time)


def refine_time(inference: InteractionInference) -> None:
    """Infer `time` from the values where no name indicates it, and make it as fine as possible."""
    if "time" in inference.provided_keys:
        return
    dates = find_date_columns(inference)
    if len(dates) == 1:
        inference.assign("time", dates)
    for column in inference.get_assigned("time"):
        if column.matches_name("date|day") and column.has_serial_dates():
            inference.keys.setdefault("date_format", "excel")
        if "date_format" not in inference.keys and (finer := _find_finer_time(inference, column)):
            inference.keys["time"] = finer.key
        elif not column.matches_mostly(r".*\d:\d|\d{9}|\d{5}[.,]\d+$"):
            clocks = [other for other in inference.get_unassigned() if _is_clock(inference, other)]
            if len(clocks) == 1:
                inference.keys["time"] = [column.key, clocks[0].key]


def assign_position(inference: InteractionInference) -> None:
    """Infer `date_format: position` for a column that numbers each user's rows or sessions."""
    if "date_format" in inference.keys:
        return
    candidates = inference.get_assigned("time")
    if "time" not in inference.keys:
        candidates = inference.get_assigned("session") + inference.get_unassigned()
    for column in candidates:
        is_named_position = column.matches_name(_POSITION_NAME_PATTERN)
        is_named_time = column.matches_name("^(time|timestamp|ts|t)$")
        if not (is_named_position or (is_named_time and "time" not in inference.provided_keys)):
            continue
        if _is_position(inference, column) and (
            is_named_position or _is_consecutive(inference, column)
        ):
            inference.keys |= {"time": column.key, "date_format": POSITION_FORMAT}
            return


def find_date_columns(inference: InteractionInference) -> list[ColumnSample]:
    """Return the unassigned columns, of any name, whose dates may be those of the interactions."""
    return [
        column
        for column in inference.get_unassigned()
        if (column.has_calendar_dates() or _has_epoch_times(column))
        and _is_interaction_time(inference, column)
    ]


def parse_sample_times(inference: InteractionInference, column: ColumnSample) -> pd.Series | None:
    """Return the epoch seconds of the sampled rows, or None if `column` cannot be parsed."""
    try:
        seconds, _ = parse_timestamps(column.cells, inference.keys.get("date_format"), None)
    except InputError:
        return None
    return pd.Series(seconds[: len(column.text)])


def _has_epoch_times(column: ColumnSample) -> bool:
    """Return whether `column` has recent epoch times, and a name that rules out ids and phones."""
    is_named_time = column.matches_name("time|date|creat|epoch|unix|(ts|dt|ms|ed|at|on)$")
    return is_named_time and column.matches_mostly(_RECENT_EPOCH_PATTERN)


def _is_leading_time(inference: InteractionInference, column: ColumnSample) -> bool:
    if column.index >= 2 or len(inference.columns) <= 2:
        return False
    if column.matches_mostly(_RECENT_EPOCH_PATTERN) and column.text.duplicated().mean() < 0.05:
        return True
    return column.has_calendar_dates()


def _is_interaction_time(inference: InteractionInference, column: ColumnSample) -> bool:
    """Return whether `column` has a timestamp for nearly every row, as other rows are skipped."""
    if not column.is_complete():
        return False
    has_unusual_name = column.has_name and not is_known_column_name(column.name)
    if has_unusual_name and inference.is_attribute_of(column, "user", "item"):
        return False
    return column.is_time()


def _find_finer_time(inference: InteractionInference, dates: ColumnSample) -> ColumnSample | None:
    """Return a column of timestamps that fall on the days of `dates`, in some time zone."""
    candidates = [
        column
        for column in inference.get_unassigned()
        if column.has_timestamps() and column.is_complete()
    ]
    days = parse_sample_times(inference, dates) if candidates else None
    if days is None or (days.dropna() % SECONDS_PER_HOUR).any():
        return None
    for column in candidates:
        timestamps = parse_sample_times(inference, column)
        if timestamps is None or timestamps.nunique() <= days.nunique():
            continue
        earliest, latest = (timestamps - days).quantile([0.01, 0.99])
        is_near = earliest >= -MAX_UTC_OFFSET and latest < SECONDS_PER_DAY + MAX_UTC_OFFSET
        # Daylight saving time adds an hour.
        if is_near and latest - earliest <= SECONDS_PER_DAY + SECONDS_PER_HOUR:
            return column
    return None


def _is_clock(inference: InteractionInference, column: ColumnSample) -> bool:
    """Return whether `column` has times of day, as opposed to durations such as 03:45."""
    if not (column.matches_mostly(_CLOCK_PATTERN) and column.is_complete()):
        return False
    if is_known_column_name(column.name):
        return True
    if matches_column_topic(column.name, "outcome") or inference.is_attribute_of(column, "item"):
        return False
    return column.matches_mostly(r"(0?[6-9]|[12]\d):|.*[AaPp][Mm]$")


def _is_consecutive(inference: InteractionInference, column: ColumnSample) -> bool:
    """Return whether each user's numbers run from the same start without gaps, unlike days."""
    users, *_ = inference.get_assigned("user", "session")
    numbers = column.values.astype(float)
    groups = numbers.groupby(users.text)
    return bool((groups.max() - numbers.min() + 1 == groups.nunique()).mean() > 0.95)


def _is_position(inference: InteractionInference, column: ColumnSample) -> bool:
    """Return whether `column` counts the sessions or the rows of each user, from 0 or 1."""
    numbers = column.integers
    if numbers is None or not column.is_complete() or numbers.min() > 1 or numbers.max() < 2:
        return False
    users, *_ = inference.get_assigned("user", "session")
    if column is users or column.partitions(users):
        return False
    if column in inference.get_assigned("session"):
        return True
    rows = pd.DataFrame({"user": users.text, "number": numbers}).dropna()
    for sessions in inference.get_assigned("session"):
        if sessions is not users:
            rows = rows.assign(session=sessions.text).drop_duplicates()
            if rows.duplicated(["user", "session"]).any():
                return False
    is_repeated = rows.duplicated(["user", "number"])
    return rows["user"].duplicated().sum() >= MIN_GROUPED_ROWS and is_repeated.mean() < 0.01
