"""Encoding context features as numbers: from columns, timestamps and `NAME=VALUE` text."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
lazy import pandas as pd

from tagrec_cli.data.dataset import ContextFeature
from tagrec_cli.data.ids import collect_categories, encode_categories
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints
from tagrec_cli.support.errors import InputError, suggest_name
from tagrec_cli.support.messages import warn

SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86400
TIME_CHUNK_ROWS = 1 << 16
MAX_NUMERIC_VALUE = float(np.finfo(np.float32).max)
TIMES_OF_DAY = ("night", "morning", "afternoon", "evening")
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
TIME_FEATURES = {
    name: ContextFeature(name, categories, from_time=True)
    for name, categories in {
        "time_of_day": TIMES_OF_DAY,
        "weekday": WEEKDAYS,
        "month": MONTHS,
        "hour": None,
    }.items()
}


def build_features(
    tables: Sequence[pd.DataFrame], names: Sequence[str]
) -> tuple[ContextFeature, ...]:
    """Return the feature for each of `names`, which is a column of `tables` or in TIME_FEATURES.

    A column is categorical if it is so in the first table.
    """

    def build_feature(name: str) -> ContextFeature:
        if name not in tables[0]:
            return TIME_FEATURES[name]
        if tables[0][name].dtype != "category":
            return ContextFeature(name, None)
        return ContextFeature(name, tuple(collect_categories(table[name] for table in tables)))

    return tuple(map(build_feature, names))


def encode_context(
    table: pd.DataFrame, features: Sequence[ContextFeature], rows: pd.DataFrame
) -> Floats:
    """Return the context of `rows`, with shape (len(rows), len(features)).

    A feature is read from `table`, or else derived from the local time of `rows`, or else NaN.
    """
    context = np.full((len(rows), len(features)), np.nan, np.float32)
    for column, feature in zip(context.T, features, strict=True):
        if feature.name in table:
            column[:] = _encode_column(table[feature.name], feature)
        elif feature.from_time and "time" in rows:
            local_time = (rows["time"] + rows.get("utc_offset", 0)).to_numpy()
            for chunk in threads.make_slices(len(rows), TIME_CHUNK_ROWS):
                seconds = np.floor(local_time[chunk]).astype(np.int64)
                column[chunk] = _encode_timestamps(seconds, feature.name)
    return context


def parse_context(values: Mapping[str, object], features: Sequence[ContextFeature]) -> Floats:
    """Return one context row from `values` by feature name. An omitted feature is NaN."""
    names = [feature.name for feature in features]
    context = np.full(len(features), np.nan, np.float32)
    for name, value in values.items():
        if name not in names:
            advice = suggest_name(name, names) if names else "It was fitted without context."
            raise InputError(f"The model has no context feature '{name}'. {advice}")
        index = names.index(name)
        context[index] = _parse_value(str(value).strip(), features[index])
    return context


def warn_about_unseen_category(feature: ContextFeature, value: str, advice: str = "") -> None:
    message = f"The model has not seen {feature.name} '{value:.40}', and treats it as missing."
    warn(f"{message} {advice}".strip())


def _encode_timestamps(seconds: Ints, feature_name: str) -> Ints:
    """Return the value of a feature of TIME_FEATURES for local times in epoch `seconds`."""
    if feature_name == "month":
        dates = (seconds // SECONDS_PER_DAY).astype("datetime64[D]")
        return dates.astype("datetime64[M]").astype(np.int64) % 12
    if feature_name == "weekday":
        epoch_weekday = WEEKDAYS.index("thursday")
        return (seconds // SECONDS_PER_DAY + epoch_weekday) % 7
    hours_per_bin = 1 if feature_name == "hour" else 6
    return seconds % SECONDS_PER_DAY // (hours_per_bin * SECONDS_PER_HOUR)


def _encode_column(column: pd.Series, feature: ContextFeature) -> Floats:
    """Return the numbers or category indices of `column`. A missing or unseen value is NaN."""
    if feature.categories is None:
        if column.dtype != "category":
            return column.to_numpy().clip(-MAX_NUMERIC_VALUE, MAX_NUMERIC_VALUE)
        numbers = [_parse_value(text, feature) for text in column.cat.categories]
        return np.array([*numbers, np.nan])[column.cat.codes.to_numpy()]
    indices = encode_categories(column, feature.categories)
    is_unseen = (indices < 0) & column.notna().to_numpy()
    if is_unseen.any():
        advice = f"{is_unseen.sum():,} row(s) have such a value."
        warn_about_unseen_category(feature, column.iloc[is_unseen.argmax()], advice)
    return np.where(indices < 0, np.float32("nan"), indices.astype(np.float32))


def _parse_value(text: str, feature: ContextFeature) -> float:
    """Return the number or category index of `text`, or NaN if it is empty."""
    if not text:
        return np.nan
    if feature.categories is None:
        with suppress(ValueError):
            number = float(text)
            if abs(number) <= MAX_NUMERIC_VALUE:
                return number
        raise InputError(
            f"The context feature '{feature.name}' must be a number, not '{text:.40}'."
        )
    if text in feature.categories:
        return feature.categories.index(text)
    advice = suggest_name(text, feature.categories[:100])
    raise InputError(f"The context feature '{feature.name}' has no category '{text:.40}'. {advice}")
