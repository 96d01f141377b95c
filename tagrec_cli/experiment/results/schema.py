"""The file names of a results directory, and the schema of `run.json`."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from tagrec_cli.support.formats import FileFormat

RECORD_FILE = "run.json"
METRICS_FILE = "metrics.csv"
KNOWN_FILE = "known.csv"
PER_SPLIT_FILE = "per_split.csv"
SLICES_FILE = "slices.csv"
WIDE_TABLE_FILE = "table.csv"
PER_USER_FILE = "per_user.npz"
SAMPLES_FILE = "samples.json"
GRID_FILE = "grid.csv"
TRIALS_FILE = "trials.csv"
BEST_CONFIG_FILE = "best.yaml"

# Every run that scores writes these.
TEST_FILES = (METRICS_FILE, PER_SPLIT_FILE, WIDE_TABLE_FILE, PER_USER_FILE, SLICES_FILE)
OPTIONAL_TEST_FILES = (KNOWN_FILE, SAMPLES_FILE)  # of a temporal split, and of a backtest
SWEEP_FILES = (GRID_FILE, TRIALS_FILE, BEST_CONFIG_FILE)

FULL_COMMAND = "train --full"  # fits on all the data and scores nothing


class RecordModel(BaseModel):
    """The base class of the sections of `run.json`."""

    model_config = ConfigDict(defer_build=True)


class LeafRecord(RecordModel):
    """A leaf of a context tree, with the count and the mean rating of its training interactions."""

    rule: str
    rows: int
    mean: float


class ModelDetails(RecordModel):
    """The result of `Model.get_details`. A model may add keys of its own."""

    model_config = ConfigDict(extra="allow")

    # The structure of a context tree.
    features_kept: list[str] = []
    features_dropped: list[str] = []
    leaves: list[LeafRecord] = []
    # For an external model, the counts of missing and of discarded recommendations.
    external: dict[str, int] = {}


class FitRecord(RecordModel):
    """The hyperparameters, the size and the details of one fitted model."""

    params: dict[str, Any]
    size: int  # the number of learned parameters
    details: ModelDetails


class PluginRecord(RecordModel):
    """The identity of the plug-in that defines the model key `model`."""

    model: str
    module: str | None  # None for a file that `--plugin` names
    file: str | None  # the name without its directory; None for a class from a notebook
    class_name: str
    sha256: str | None  # of the file
    distributions: dict[str, str]  # the versions, by name, if the module is installed


class ModelRecord(RecordModel):
    """The key of one model entry, and the record of its fit on each split."""

    model: str
    plugins: list[PluginRecord] = []  # among the model and its ensemble members
    seeds: int = Field(ge=1)  # the number of fits on each split
    splits: list[FitRecord] = Field(min_length=1)  # the fits with the first seed


class DataRecord(RecordModel):
    """The identity of the data, and its entity counts `before` and `after` filtering."""

    dataset: str | None
    fingerprint: str
    checksums: dict[str, str]
    before: dict[str, int]
    after: dict[str, int]
    has_sessions: bool = False  # whether a split keeps each of a user's sessions whole
    terms: str | None
    citation: str | None


class InputsRecord(RecordModel):
    """Digests of the paths of the data and the config, which identify the project of a run."""

    data: list[str]
    config: list[str]


class SweepRecord(RecordModel):
    """The names of the `searched` hyperparameters and their `best` values, by label."""

    metric: str
    method: str
    searched: dict[str, list[str]]
    best: dict[str, dict[str, Any]]
    notes: list[str]


class WindowRecord(RecordModel):
    """The start of a backtest's window and the time of its last interaction, in epoch seconds."""

    start: float
    end: float


class BacktestRecord(RecordModel):
    """The windows of a backtest, which are the run's splits, and the label of its baseline."""

    baseline: str
    windows: list[WindowRecord] = Field(min_length=1)
    # The first window before which an update advised a full fit, if any did.
    full_fit_due_window: int | None = Field(ge=0)


class RunRecord(RecordModel):
    """The content of `run.json`.

    It describes the run that wrote the tables, and `full` describes the last `train --full`. In a
    directory without tables, it describes the last `train --full` itself.
    """

    command: str
    name: str
    task: str
    config: dict[str, Any]
    data: DataRecord
    inputs: InputsRecord
    splits: list[dict[str, int]]
    seed: int
    versions: dict[str, str]
    cpu: dict[str, Any]
    timings: dict[str, Any]
    models: dict[str, ModelRecord] = Field(min_length=1)
    files: dict[str, int]  # the tables, each with the format version in which it was written
    stale: list[str] = []  # files of earlier runs that do not match this one
    unfinished: dict[str, str] = {}  # by label, why a model of the config is not in `models`
    sweep: SweepRecord | None = None
    backtest: BacktestRecord | None = None
    full: RunRecord | None = None

    @property
    def last_scored_run(self) -> RunRecord | None:
        return None if self.command == FULL_COMMAND else self

    @property
    def last_full_run(self) -> RunRecord | None:
        return self if self.command == FULL_COMMAND else self.full


def _migrate_version_1(record: dict[str, Any]) -> dict[str, Any]:
    """Add the keys `files` and `inputs`, which version 1 lacks."""
    names: list[str] = []
    if record["command"] != FULL_COMMAND:
        names += [METRICS_FILE, PER_SPLIT_FILE, WIDE_TABLE_FILE, PER_USER_FILE]
    if "sweep" in record:
        names += SWEEP_FILES
    migrated = record | {"files": dict.fromkeys(names, 1), "inputs": {"data": [], "config": []}}
    if "full" in record:
        migrated["full"] = _migrate_version_1(record["full"])
    return migrated


def _migrate_version_2(record: dict[str, Any]) -> dict[str, Any]:
    """Add each model's `seeds`: version 2 has one fit on each split."""
    models = {label: model | {"seeds": 1} for label, model in record["models"].items()}
    migrated = record | {"models": models}
    if record.get("full"):
        migrated["full"] = _migrate_version_2(record["full"])
    return migrated


RUN_FORMAT = FileFormat("tagrec run", 3, {1: _migrate_version_1, 2: _migrate_version_2})
MIN_ESCAPED_VERSION = 2  # Version 1 escaped no text in the CSV files that a report reads.
