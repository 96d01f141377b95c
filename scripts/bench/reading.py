"""Measure the CPU time and peak memory of reading a CSV file of interactions.

Each file is read as it is, and with an empty line after each row, in alternating runs.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from tagrec_cli.support.text_tables import format_markdown_row, format_markdown_table

READER_SCRIPT = Path(__file__).with_name("read_once.py")
LINE_ENDINGS = {"clean": b"\n", "empty lines": b"\n\n"}


def write_interactions(path: Path, row_count: int, id_type: str, line_ending: bytes) -> None:
    """Write `row_count` half-star ratings, with one user for every 50 rows.

    If `id_type` is "text", ids are strings and timestamps are in ISO format. Otherwise ids are
    integers and timestamps are epoch seconds.
    """
    rng = np.random.default_rng(0)
    columns = {
        "user": pa.array(rng.integers(row_count // 50, size=row_count)),
        "item": pa.array((row_count // 200 * rng.random(row_count) ** 2.5).astype(int)),
        "rating": pa.array(rng.integers(1, 11, row_count) / 2),
        "time": pa.array(rng.integers(1_600_000_000, 1_700_000_000, row_count)),
    }
    if id_type == "text":
        for name in ("user", "item"):
            columns[name] = pc.binary_join_element_wise(name, columns[name].cast(pa.string()), "-")
        columns["time"] = columns["time"].cast(pa.timestamp("s"))
    buffer = pa.BufferOutputStream()
    options = csv.WriteOptions(include_header=False, quoting_style="none")
    csv.write_csv(pa.table(columns), buffer, options)
    body = buffer.getvalue().to_pybytes().replace(b"\n", line_ending)
    path.write_bytes(b"user,item,rating,time\n" + body)


def measure_read(path: Path) -> list[float]:
    """Read `path` in a new process, and return the CPU seconds and that process's peak MB."""
    output = subprocess.check_output([sys.executable, READER_SCRIPT, path])
    return [float(number) for number in output.split()]


def measure_rows(
    directory: Path, row_count: int, id_type: str, repeat_count: int
) -> list[list[str]]:
    """Return a table row for each line ending, with the minimums over `repeat_count` runs."""
    paths = {name: directory / f"{name}.csv" for name in LINE_ENDINGS}
    for name, path in paths.items():
        write_interactions(path, row_count, id_type, LINE_ENDINGS[name])
    measurements: dict[str, list[list[float]]] = {name: [] for name in paths}
    for _ in range(repeat_count):
        for name, path in paths.items():
            measurements[name].append(measure_read(path))
    rows = []
    for name, runs in measurements.items():
        seconds, peak_megabytes = np.min(runs, axis=0)
        rows.append([f"{row_count:,}", id_type, name, f"{seconds:.2f}", f"{peak_megabytes:.0f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**6, 10**7])
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    print(format_markdown_table(["Rows", "Ids", "File", "Seconds", "Peak MB"], []))
    with tempfile.TemporaryDirectory() as directory:
        for row_count in options.rows:
            for id_type in ("numbers", "text"):
                for row in measure_rows(Path(directory), row_count, id_type, options.repeats):
                    print(format_markdown_row(row), flush=True)


if __name__ == "__main__":
    main()
