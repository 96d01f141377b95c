"""Dates without separators, two-digit years, and inferred columns with missing values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tagrec_cli import Data, InputError, TagrecWarning
from tagrec_cli.data.split_spec import SplitSpec

TIMES = pd.date_range("2024-01-13 09:10:11", periods=200, freq="31h")


def convert_to_seconds(times):
    return pd.DatetimeIndex(times).as_unit("s").astype("int64").tolist()


def read_times(cells, **keys):
    frame = pd.DataFrame({"user": "a", "item": "b", "time": list(cells)})
    return Data(frame, **keys)._raw.interactions["time"].tolist()


@pytest.mark.parametrize("cell_type", [str, int, float])
@pytest.mark.parametrize("pattern", ["%Y%m", "%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"])
def test_dates_without_separators_are_parsed(pattern, cell_type):
    text = TIMES.strftime(pattern)
    expected = convert_to_seconds(pd.to_datetime(text, format=pattern))
    assert read_times(map(cell_type, text)) == expected
    assert SplitSpec(method="temporal", cutoff=cell_type(text[0])).parse_cutoff() == expected[0]


@pytest.mark.parametrize("cell", ["20,240,131", "20 240 131", "20240131.00"])
def test_dates_without_separators_may_be_formatted_as_numbers(cell):
    assert read_times([cell]) == [1706659200]


def test_dates_without_separators_may_have_milliseconds():
    assert read_times([20240131120000500]) == [1706702400.5]


@pytest.mark.parametrize(
    ("pattern", "invalid"),
    [
        *(("%Y%m%d", value) for value in (20240231, 99999999, 0, 2024011, 1706702400)),
        ("%Y%m", 202413),
        ("%Y%m%d%H", 2024011325),
        ("%Y%m%d%H", 20241124),
        ("%Y%m%d%H%M%S", 20240113256100),
        ("%y/%m/%d", "24/02/30"),
        ("%d/%m/%y", "31/02/24"),
    ],
)
def test_one_invalid_date_is_rejected(pattern, invalid):
    with pytest.raises(InputError, match=f"row 200, column 'time': '{invalid}'.*'date_format'"):
        read_times([*TIMES.strftime(pattern), str(invalid)])


@pytest.mark.parametrize("start", [1, 100_000, 190_000, 900_000_000, 1_700_000_000, 2_024_000_000])
def test_epochs_and_counters_are_seconds(start):
    seconds = (
        start + np.random.default_rng(0).integers(20_000 if start < 10**6 else 10**7, size=300)
    ).tolist()
    assert read_times(seconds) == seconds


@pytest.mark.parametrize("pattern", ["%y%m%d", "%d%m%Y", "%m%d%Y"])
def test_other_digit_orders_need_a_pattern(pattern):
    cells = TIMES.strftime(pattern).astype(int)
    with pytest.raises(InputError, match=f"may be a date without separators.*{pattern}"):
        read_times(cells)
    assert read_times(cells, date_format=pattern) == convert_to_seconds(TIMES.normalize())


@pytest.mark.parametrize(
    "pattern", ["%y/%m/%d", "%y-%m-%d", "%y.%m.%d", "%d/%m/%y", "%d.%m.%y", "%m/%d/%y"]
)
def test_two_digit_years_are_parsed(pattern):
    assert read_times(TIMES.strftime(pattern)) == convert_to_seconds(TIMES.normalize())


def test_a_few_days_show_that_the_year_is_last():
    assert read_times(TIMES[:4].strftime("%d/%m/%y")) == convert_to_seconds(TIMES[:4].normalize())


@pytest.mark.parametrize(
    "cells", [["24/01/15"], [f"{year}/{month}/01" for year in range(21, 25) for month in (1, 7)]]
)
def test_an_ambiguous_two_digit_year_is_rejected(cells):
    with pytest.raises(InputError, match="Set 'date_format' to day_first or year_first"):
        read_times(cells)
    assert read_times(cells, date_format="year_first") == convert_to_seconds(
        [f"20{cell}" for cell in cells]
    )


def test_placeholder_years_are_read():
    assert read_times(["31/12/9999"]) == [253402214400]


@pytest.mark.parametrize("cutoff", ["24/01/15", 20240231])
def test_an_ambiguous_or_invalid_cutoff_is_rejected(cutoff):
    with pytest.raises(ValueError, match=f"the cutoff '{cutoff}' is invalid or ambiguous"):
        SplitSpec(method="temporal", cutoff=cutoff)


def test_init_rejects_an_invalid_date(tagrec):
    pd.DataFrame({"user": "a", "item": "b", "time": [20240101, 20240102, 20240231]}).to_csv(
        "log.csv", index=False
    )
    assert (
        "line 4, column 'time': '20240231' is not a valid date"
        in tagrec("init", "log.csv", status=2).err
    )


def make_log(column, cells):
    """Build 50,000 rows of 500 users. `column` is empty in the last 40%, beyond the sample."""
    index = np.arange(50_000)
    frame = pd.DataFrame({"user": index // 100, "item": index % 997})
    return frame.assign(**{column: pd.Series(np.resize(cells, 30_000))})


@pytest.mark.parametrize("column", ["time", "timestamp"])
def test_an_inferred_time_column_with_missing_values_drops_no_rows(tagrec, column):
    frame = make_log(column, convert_to_seconds(TIMES))
    with pytest.warns(TagrecWarning, match="empty in 20,000 of 50,000 rows, and 200 user"):
        assert Data(frame)._raw.interactions.shape == (50_000, 2)
    assert Data(frame, columns={"time": column})._raw.interactions.shape == (30_000, 3)
    frame.to_csv("log.csv", index=False)
    assert "50,000 rows, 500 users" in tagrec("init", "log.csv").out
    assert f"time: {column}" not in Path("tagrec.yaml").read_text(encoding="utf-8")


def test_a_few_missing_times_drop_the_column_only_if_users_would_be_lost():
    frame = pd.DataFrame({"user": np.arange(1000) % 20, "item": np.arange(1000) % 7, "time": 1.7e9})
    frame.loc[:4, "time"] = np.nan
    assert Data(frame)._raw.interactions.shape == (995, 3)
    frame.loc[:4, "user"] = 99
    assert Data(frame)._raw.interactions.shape == (1000, 2)


@pytest.mark.parametrize(
    ("role", "column", "cells"),
    [
        ("value", "rating", [1, 4, 5]),
        ("value", "value", [1, 4, 5]),
        ("event", "event", ["view", "purchase"]),
    ],
)
def test_an_inferred_value_column_with_missing_values_is_rejected(tagrec, role, column, cells):
    frame = make_log(column, cells)
    with pytest.raises(InputError, match=f"column '{column}' is empty in 20,000 of 50,000 rows"):
        Data(frame)
    assert len(Data(frame, columns={role: None})._raw.interactions) == 50_000
    frame.to_csv("log.csv", index=False)
    assert f"Set '{role}' to that column" in tagrec("init", "log.csv", status=2).err
    assert "30,000 rows" in tagrec("init", "log.csv", f"--{role}", column).out
    assert "50,000 rows" in tagrec("init", "log.csv", f"--{role}", "", "--force").out


def test_the_rating_task_skips_rows_without_a_rating(tagrec):
    make_log("rating", [1, 4, 5]).to_csv("log.csv", index=False)
    assert "30,000 rows" in tagrec("init", "log.csv", "--task", "rating").out
