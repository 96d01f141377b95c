"""Reading a results directory, and checking that its files are consistent."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path

from pydantic import ValidationError

from tagrec_cli.evaluation.metrics import parse_metric
from tagrec_cli.experiment.backtest.samples import Sample
from tagrec_cli.experiment.results.sample_file import parse_samples
from tagrec_cli.experiment.results.schema import (
    METRICS_FILE,
    MIN_ESCAPED_VERSION,
    PER_USER_FILE,
    RECORD_FILE,
    RUN_FORMAT,
    SAMPLES_FILE,
    RunRecord,
    SweepRecord,
)
from tagrec_cli.experiment.results.table import TEST, VALIDATION, ResultRow, ResultsTable
from tagrec_cli.experiment.results.table_files import (
    GRID_LAYOUT,
    KNOWN_LAYOUT,
    METRICS_LAYOUT,
    PER_SPLIT_LAYOUT,
    SLICES_LAYOUT,
    TRIALS_LAYOUT,
    CsvLayout,
    attach_user_values,
    read_rows,
)
from tagrec_cli.support.errors import InputError

_RERUN_ADVICE = "Run `tagrec train` or `tagrec sweep` again to write it."


@dataclass(frozen=True)
class SavedRun:
    """The content of a results directory."""

    directory: Path
    record: RunRecord
    table: ResultsTable
    has_user_values: bool  # False if the directory was shared without `per_user.npz`
    samples: dict[str, list[Sample]] = field(default_factory=dict)  # of a backtest, by label

    @property
    def metrics(self) -> list[str]:
        return self.table.select_summaries(TEST).metrics


def read_record(directory: Path) -> RunRecord:
    path = directory / RECORD_FILE
    with _translate_read_errors(path, advice=""):
        content = json.loads(path.read_bytes())
        return RunRecord.model_validate(RUN_FORMAT.migrate(content, content, path))


def read_run(directory: Path) -> SavedRun:
    """Read the results in `directory`. Raise `InputError` naming any missing or damaged file."""
    _validate_results_directory(directory)
    record = read_record(directory)
    table = _read_test_summaries(directory, record)
    expected_keys = _count_keys(table).keys()

    per_user_path = directory / PER_USER_FILE
    has_user_values = per_user_path.exists()
    if has_user_values:
        with _translate_read_errors(per_user_path):
            table = attach_user_values(table, per_user_path, list(record.models))

    with _open_table(directory, record, PER_SPLIT_LAYOUT) as rows:
        expected_counts = {
            (label, metric): len(record.splits) * record.models[label].seeds
            for label, metric in expected_keys
        }
        _check_consistency(_count_keys(rows) == expected_counts, "models, metrics or splits")
        table += rows
    if KNOWN_LAYOUT.file_name in record.files:
        with _open_table(directory, record, KNOWN_LAYOUT) as rows:
            is_valid = bool(rows) and _count_keys(rows).keys() <= expected_keys
            _check_consistency(is_valid, "models or metrics")
            table += rows
    if SLICES_LAYOUT.file_name in record.files:
        with _open_table(directory, record, SLICES_LAYOUT) as rows:
            _check_consistency(_count_keys(rows).keys() <= expected_keys, "models or metrics")
            table += rows
    # Without a sweep in the record, any grid.csv and trials.csv are from an earlier run.
    if record.sweep:
        for layout in (GRID_LAYOUT, TRIALS_LAYOUT):
            table += _read_validation_rows(directory, record, record.sweep, layout)
    if record.backtest:
        with _translate_read_errors(directory / RECORD_FILE):
            window_count = len(record.backtest.windows)
            has_due_window = (record.backtest.full_fit_due_window or 0) < window_count
            _check_consistency(window_count == len(record.splits) and has_due_window, "windows")
    return SavedRun(directory, record, table, has_user_values, _read_samples(directory, record))


def _read_samples(directory: Path, record: RunRecord) -> dict[str, list[Sample]]:
    """Read the samples of a backtest, unless the directory was shared without them."""
    path = directory / SAMPLES_FILE
    if SAMPLES_FILE not in record.files or not path.exists():
        return {}
    with _translate_read_errors(path):
        return parse_samples(path.read_bytes())


def _validate_results_directory(directory: Path) -> None:
    """Raise `InputError` with the likely cause if `directory` does not hold a scored run."""
    if not directory.is_dir():
        problem = "is a file" if directory.exists() else "does not exist"
        raise InputError(
            f"{directory} {problem}. "
            "Give the directory that `tagrec train` or `tagrec sweep` wrote."
        )
    if (directory / METRICS_FILE).exists():
        return
    if any(directory.glob("models/*/full.npz")):
        raise InputError(
            f"{directory} has no scores: `train --full` holds out no test data. "
            "Run `tagrec train` without --full first."
        )
    if (directory / RECORD_FILE).exists():
        return
    if (directory / "jobs").exists():
        raise InputError(
            f"{directory} holds a run that has not finished. "
            "Run the same command again to finish it."
        )
    hint = "`tagrec train` and `tagrec sweep` write one."
    nested_record_path = min(directory.glob(f"*/{RECORD_FILE}"), default=None)
    if nested_record_path:
        hint = f"Did you mean {nested_record_path.parent}?"
    raise InputError(f"{directory} is not a results directory: it has no {RECORD_FILE}. {hint}")


def _read_test_summaries(directory: Path, record: RunRecord) -> ResultsTable:
    """Read `metrics.csv`, which must have a row for each model of `record` and each metric."""
    with _open_table(directory, record, METRICS_LAYOUT) as rows:
        expected_keys = set(product(record.models, rows.metrics))
        _check_consistency(bool(rows) and _count_keys(rows).keys() == expected_keys, "models")
        for metric in rows.metrics:
            parse_metric(metric)
        return rows


def _read_validation_rows(
    directory: Path, record: RunRecord, sweep: SweepRecord, layout: CsvLayout
) -> ResultsTable:
    """Read the rows of `grid.csv` or `trials.csv` that belong to the models of `record`."""
    table = ResultsTable()
    with _open_table(directory, record, layout, sweep.metric) as rows:
        parse_metric(sweep.metric)
        for label, parameters in sweep.searched.items():
            if label not in record.models:  # `evaluate` may have scored only some of the models.
                continue
            model_rows = rows.select(model=label)
            is_valid = bool(model_rows) and model_rows.rows[0].point.keys() >= set(parameters)
            _check_consistency(is_valid, "searches")
            table += model_rows
    return table


@contextmanager
def _open_table(
    directory: Path, record: RunRecord, layout: CsvLayout, metric: str = ""
) -> Iterator[ResultsTable]:
    """Yield the rows of the file of `layout`. An error in the block is attributed to that file."""
    path = directory / layout.file_name
    version = record.files.get(layout.file_name, RUN_FORMAT.version)
    is_escaped = layout.is_escaped and version >= MIN_ESCAPED_VERSION
    with _translate_read_errors(path):
        rows = read_rows(path, layout, is_escaped, metric)
        yield ResultsTable(_clear_single_fit_std(row, record) for row in rows)


def _clear_single_fit_std(row: ResultRow, record: RunRecord) -> ResultRow:
    """Make the deviation of a single fit NaN. Versions 1 and 2 of the format stored it as 0."""
    is_single_trial = row.subset == VALIDATION and len(record.splits) == 1
    return replace(row, std=math.nan) if row.split_count == 1 or is_single_trial else row


def _count_keys(table: ResultsTable) -> Counter[tuple[str, str]]:
    """Count the rows of each combination of model and metric."""
    return Counter((row.model, row.metric) for row in table)


def _check_consistency(is_consistent: bool, subject: str) -> None:
    if not is_consistent:
        raise ValueError(f"its {subject} do not match the directory's other files")


@contextmanager
def _translate_read_errors(path: Path, advice: str = _RERUN_ADVICE) -> Iterator[None]:
    """Convert any error in the block into an `InputError` that names `path`."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{path} is missing. {advice}".strip()) from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # A damaged file can cause almost any exception.
        message = f"{path} is damaged ({_describe_error(error)}). {advice}"
        raise InputError(message.strip()) from error


def _describe_error(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first_error = error.errors()[0]
        return f"{'.'.join(map(str, first_error['loc']))}: {first_error['msg']}"
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)
