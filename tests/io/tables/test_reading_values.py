"""Numbers, dates and context from files and DataFrames are parsed correctly or rejected."""

import uuid
from datetime import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from tagrec_cli import Data
from tagrec_cli.io.file_spec import InteractionsFile
from tagrec_cli.io.tables import read_interactions
from tagrec_cli.support.errors import InputError

# Epoch seconds at midnight UTC, in 2021
MARCH_14 = 1615680000
APRIL_2 = 1617321600
AFTERNOON = 15 * 3600 + 9 * 60


@pytest.fixture
def read_column(tmp_path):
    def read_column(role, cells, separator=";", **keys):
        path = tmp_path / "data.csv"
        path.write_text(
            "".join(f'u{separator}i{separator}"{cell}"\n' for cell in ["x", *cells]),
            encoding="utf-8",
        )
        spec = InteractionsFile(
            path=path, user="u", item="i", **{role: ["x"] if role == "context" else "x"}, **keys
        )
        raw = read_interactions(spec)
        column = raw.context["x"] if role == "context" else raw.interactions[role]
        return [None if pd.isna(value) else value for value in column]

    return read_column


@pytest.mark.parametrize(
    ("cells", "keys", "expected"),
    [
        (["1e3", "+2", " -.5 ", "007"], {}, [1000, 2, -0.5, 7]),
        (["1.234", "0.5"], {}, [1.234, 0.5]),
        (["1.234", "0,5"], {}, [1234, 0.5]),
        (["1,234", "0.5"], {}, [1234, 0.5]),
        (["1,234", "0,123"], {}, [1.234, 0.123]),
        (["1.234", "1.000.000"], {}, [1234, 1e6]),
        (["1\xa0234,5", "\N{MINUS SIGN}3"], {}, [1234.5, -3]),
        (["1.234", "5"], {"separator": ","}, [1.234, 5]),
        (["1.234", "5"], {"decimal": ","}, [1234, 5]),
        (["1,234", "5"], {"decimal": ","}, [1.234, 5]),
    ],
)
def test_number_formats_are_parsed(read_column, cells, keys, expected):
    assert read_column("value", cells, **keys) == expected
    assert read_column("context", cells, **keys) == expected


@pytest.mark.parametrize("cell", ["inf", "1e999", "about 4", "0x10", "1_000", "1.2.3", "12,34.5"])
def test_invalid_and_infinite_numbers_are_rejected(read_column, cell):
    with pytest.raises(InputError, match=r"line 3, column 'x'.*not a finite number"):
        read_column("value", ["1.5", cell])


@pytest.mark.parametrize(("cell", "separator"), [("1.234", ";"), ("1,234", ";"), ("1,234", ",")])
def test_an_ambiguous_decimal_mark_is_rejected(read_column, cell, separator):
    with pytest.raises(InputError, match=r"line 3.*Set 'decimal'"):
        read_column("value", ["5", cell], separator)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (f"{MARCH_14 + AFTERNOON}", f"{APRIL_2}"),
        (f"{MARCH_14 + AFTERNOON}000", f"{APRIL_2}000"),
        (f"{MARCH_14 + AFTERNOON}000000", f"{APRIL_2}000000"),
        (f"{MARCH_14 + AFTERNOON:,}", f"{APRIL_2:,}"),
        ("2021-03-14 15:09:00", "2021-04-02"),
        ("2021-03-14T16:09:00+01:00", "2021-04-02T00:00:00Z"),
        ("2021-03-14T16:09:00.000+01:00", "2021-04-02 00:00"),
        ("2021-03-14 15:09:00 UTC", "2021-04-02 00:00:00 UTC"),
        ("2021/03/14 15:09", "2021/4/2"),
        ("14/03/2021 15:09", "02/04/2021 0:00"),
        ("3/14/21 3:09 PM", "4/2/21 12:00 AM"),
        ("14.03.2021, 15:09", "2.4.2021"),
        ("14 Mar 2021 15:09", "April 2, 2021"),
        ("Sun, 14 Mar 2021 15:09:00 GMT", "02-APR-21"),
        ("202103141509", "202104020000"),
    ],
)
def test_date_formats_are_parsed(read_column, first, second):
    assert read_column("time", [first, second]) == [MARCH_14 + AFTERNOON, APRIL_2]
    assert read_column("time", [second, first]) == [APRIL_2, MARCH_14 + AFTERNOON]


@pytest.mark.parametrize(
    ("cell", "date_format"),
    [
        ("02/04/2021", "day_first"),
        ("04/02/2021", "month_first"),
        ("44288", "excel"),
        ("2021|092", "%Y|%j"),
    ],
)
def test_date_format_resolves_an_ambiguous_date(read_column, cell, date_format):
    with pytest.raises(InputError, match=r"line 2.*'date_format'"):
        read_column("time", [cell])
    assert read_column("time", [cell], date_format=date_format) == [APRIL_2]


@pytest.mark.parametrize(
    "cells",
    [
        ["2021-03-14", "2021-02-30"],
        ["2021-03-14", "today"],
        ["2021-03-14", "2021-03-14 25:00"],
        ["14/03/2021", "03/14/2021"],
        [f"{APRIL_2}000", f"{APRIL_2}"],
    ],
)
def test_invalid_dates_are_rejected(read_column, cells):
    with pytest.raises(InputError, match="line 3, column 'x'"):
        read_column("time", cells)


def test_context_is_numeric_or_categorical(read_column):
    assert read_column("context", ["1", "NA", "", "NULL", "n/a", "2.5"]) == [
        1,
        None,
        None,
        None,
        None,
        2.5,
    ]
    assert read_column("context", ["sun", "NA", "None", "1"]) == ["sun", None, "None", "1"]
    assert read_column("context", ["01", "1", "-1"], categorical=["x"], missing=[-1]) == [
        "01",
        "1",
        None,
    ]
    assert read_column("context", ["3", "-1.0", "?"], missing=[-1, "?"]) == [3, None, None]
    assert read_column("context", ["TRUE", "False"]) == ["true", "false"]
    with pytest.raises(InputError, match=r"line 5.*'#REF!' is not a number, unlike most"):
        read_column("context", ["1", "2", "3", "#REF!"])


@pytest.mark.filterwarnings("error")
def test_prices_parsed_as_categories_give_a_warning(read_column):
    with pytest.warns(UserWarning, match="prices in column 'x' are treated as categories"):
        assert read_column("context", ["$1.50", "2 €", "Free"]) == ["$1.50", "2 €", "Free"]
    assert read_column("context", ["$1.50", "$2"], categorical=["x"]) == ["$1.50", "$2"]
    assert read_column("context", ["$", "$$"]) == ["$", "$$"]


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ([7, 0], ["7", "0"]),
        ([7.0, 1e15], ["7", "1000000000000000"]),
        ([2**70, -1], ["1180591620717411303424", "-1"]),
        ([Decimal("70.000000000"), Decimal("0E-9"), Decimal("2.500000000")], ["70", "0", "2.5"]),
        ([7.0, "007"], ["7", "007"]),
        ([" a", "a"], [" a", "a"]),
        (pd.Categorical([3, 1], categories=[1, 2, 3]), ["3", "1"]),
        ([uuid.UUID(int=1), uuid.UUID(int=2)], [str(uuid.UUID(int=1)), str(uuid.UUID(int=2))]),
    ],
)
def test_dataframe_ids_become_exact_strings(ids, expected):
    users = Data(pd.DataFrame({"user": ids, "item": "a"}))._raw.interactions["user"]
    assert users.tolist() == expected
    assert sorted(users.cat.categories) == sorted(expected)


@pytest.mark.parametrize("ids", [[1, None], ["1", None], ["1", " "], pd.array([1, None], "Int64")])
def test_dataframe_rows_without_an_id_are_skipped(ids):
    with pytest.warns(UserWarning, match="interactions, row second has no id"):
        data = Data(pd.DataFrame({"user": ids, "item": "a"}, index=["first", "second"]))
    assert data._raw.interactions["user"].tolist() == ["1"]


@pytest.mark.parametrize("ids", [[1, 2.0**53], np.float32([1, 2**24])])
def test_inexact_float_ids_are_rejected(ids):
    with pytest.raises(InputError, match="interactions, row second, column 'user'"):
        Data(pd.DataFrame({"user": ids, "item": "a"}, index=["first", "second"]))


def test_dataframe_columns_keep_their_types():
    times = pd.to_datetime(["2021-03-14 01:00", "2021-04-02 02:00"]).tz_localize("Europe/Paris")
    frame = pd.DataFrame(
        {1: "a", 0: "b", "when": times, "day": pd.Categorical([6, 5]), "heat": [1.234, None]}
    )
    raw = Data(
        frame[::-1], columns={"user": 0, "item": 1, "time": "when"}, context=["day", "heat"]
    )._raw
    assert raw.interactions.to_numpy().tolist() == [
        ["b", "a", APRIL_2, 7200],
        ["b", "a", MARCH_14, 3600],
    ]
    assert raw.context["day"].tolist() == ["5", "6"]
    np.testing.assert_array_equal(raw.context["heat"], [np.nan, 1.234])


TIMES_WITH_OFFSETS = [
    "2021-04-02T21:00:00-08:00",
    "2021-04-02T21:00:00+05:30",
    "2021-04-02T21:00:00Z",
]


@pytest.mark.parametrize(
    ("times", "date_format"),
    [
        (TIMES_WITH_OFFSETS, None),
        (["2 Apr 2021 21:00 -0800", "2 Apr 2021 21:00 +0530", "2 Apr 2021 21:00"], None),
        (
            ["21:00 -0800 2021-092", "21:00 +0530 2021-092", "21:00 +0000 2021-092"],
            "%H:%M %z %Y-%j",
        ),
        (list(map(datetime.fromisoformat, TIMES_WITH_OFFSETS)), None),
    ],
)
def test_each_timestamp_keeps_its_utc_offset(times, date_format):
    data = Data(
        pd.DataFrame({"user": "a", "item": [1, 2, 3], "time": times}), date_format=date_format
    )
    rows = data._raw.interactions
    assert rows["utc_offset"].tolist() == [-8 * 3600, 5.5 * 3600, 0]
    assert (rows["time"] + rows["utc_offset"]).tolist() == [APRIL_2 + 21 * 3600] * 3


@pytest.mark.parametrize(
    ("time", "expected_local_seconds"),
    [
        (pd.Timestamp("2021-04-02 21:00", tz="America/Los_Angeles"), APRIL_2 + 21 * 3600),
        (pd.Timestamp(TIMES_WITH_OFFSETS[0]), APRIL_2 + 21 * 3600),
        (pd.Period("2021-04-02", "D"), APRIL_2),
        (pd.Period("2021-04", "M"), APRIL_2 - 86400),
    ],
)
def test_time_zones_and_periods_in_dataframes_and_parquet(time, expected_local_seconds):
    frame = pd.DataFrame({"user": ["a"], "item": "b", "time": [time]})
    frame.to_parquet("data")
    for raw in (
        Data(frame)._raw,
        read_interactions(InteractionsFile(path="data", user=0, item=1, time=2)),
    ):
        assert raw.interactions.drop(columns=["user", "item"]).sum(axis=1).tolist() == [
            expected_local_seconds
        ]


def test_booleans_are_parsed_as_one_and_zero(read_column):
    assert read_column("value", ["TRUE", "false", "Yes"]) == [1, 0, 1]
