"""Creating `run.json`, the provenance of the results in a directory."""

import json
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from statistics import fmean
from typing import Any

from tagrec_cli.datasets import DATASETS
from tagrec_cli.experiment.backtest.setup import find_baseline_label
from tagrec_cli.experiment.backtest.timeline import Timeline
from tagrec_cli.experiment.config.config import ComparisonConfig, Config
from tagrec_cli.experiment.jobs.job import FinishedJob, group_by_label
from tagrec_cli.experiment.jobs.result import JobResult
from tagrec_cli.experiment.prepared_data import PreparedData
from tagrec_cli.experiment.results.plugin_records import create_plugin_records
from tagrec_cli.experiment.results.project import create_inputs_record
from tagrec_cli.experiment.results.schema import (
    FULL_COMMAND,
    RUN_FORMAT,
    BacktestRecord,
    DataRecord,
    FitRecord,
    ModelDetails,
    ModelRecord,
    RunRecord,
    WindowRecord,
)
from tagrec_cli.support import threads
from tagrec_cli.support.versions import get_versions


def create_run_record(
    command: str,
    config: Config,
    prepared: PreparedData,
    directory: Path,
    finished_jobs: list[FinishedJob],
    timings: dict[str, Any],
) -> RunRecord:
    """Create the record of a run. `finished_jobs` is ordered by model, split and seed."""
    models: dict[str, ModelRecord] = {}
    model_timings: dict[str, list[dict[str, float]]] = {}
    for label, model_jobs in group_by_label(finished_jobs).items():
        models[label] = _create_model_record(model_jobs)
        model_timings[label] = [_extract_timings(result) for _, result in model_jobs]
    versions = get_versions() | {"python": platform.python_version()}
    if command == "sweep" and config.sweep.method == "tpe":
        versions["optuna"] = metadata.version("optuna")
    return RunRecord(
        command=command,
        name=config.name,
        task=config.task,
        config=config.model_dump(mode="json") | {"metrics": config.metric_names},
        data=_create_data_record(config, prepared),
        inputs=create_inputs_record(config, directory),
        splits=list_split_counts(finished_jobs),
        seed=config.split.seed,
        versions=versions,
        cpu={
            "name": get_processor_name(),
            "architecture": platform.machine(),
            "jobs": threads.get_core_count(),
        },
        timings=timings | {"models": model_timings},
        models=models,
        files={},
    )


def list_split_counts(finished_jobs: list[FinishedJob]) -> list[dict[str, int]]:
    """Return the interaction counts of each split, which all of its jobs share."""
    counts_by_split = {
        (job.split_index, window_index): window_result.split_counts
        for job, result in finished_jobs
        for window_index, window_result in enumerate(result.split_results)
    }
    return [counts for counts in counts_by_split.values() if counts]


def create_backtest_record(
    config: ComparisonConfig, timeline: Timeline | None, finished_jobs: list[FinishedJob]
) -> BacktestRecord | None:
    """Create the record of the backtest on `timeline`, or return None if the run is no backtest."""
    if timeline is None:
        return None
    baseline = find_baseline_label(config)
    assert baseline is not None
    due_indices = [
        index
        for _, result in finished_jobs
        for index, window_result in enumerate(result.windows)
        if window_result.is_full_fit_due
    ]
    return BacktestRecord(
        baseline=baseline,
        windows=[
            WindowRecord(start=window.start, end=window.last_timestamp)
            for window in timeline.windows
        ],
        full_fit_due_window=min(due_indices, default=None),
    )


def merge_records(run: RunRecord, previous: RunRecord | None) -> RunRecord:
    """Merge `run` into `previous`: a scored run keeps a full fit's record, and vice versa."""
    if previous is None:
        return run
    if run.command == FULL_COMMAND:
        return previous.model_copy(update={"full": run}) if previous.last_scored_run else run
    inherited: dict[str, Any] = {"full": previous.last_full_run, "files": previous.files}
    if run.command == "evaluate" and previous.last_scored_run:
        # `evaluate` fits nothing, so the description of the earlier fits still applies.
        inherited["sweep"] = previous.sweep
        inherited["timings"] = previous.timings
        inherited["versions"] = previous.versions | run.versions
    return run.model_copy(update=inherited)


def format_record(record: RunRecord) -> bytes:
    fields = record.model_dump(exclude_unset=True)
    content = RUN_FORMAT.create_header()
    content |= {name: value for name, value in fields.items() if value is not None}
    return (json.dumps(content, indent=1, ensure_ascii=False, default=str) + "\n").encode()


def get_processor_name() -> str:
    """Return the model name of the CPU, or its architecture where the name is unavailable."""
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.machine()


def _extract_timings(result: JobResult) -> dict[str, float]:
    """Return the seconds of the fit, of all scoring and, in a backtest, of an average update."""
    timings = {"fit": result.fit_seconds, "score": result.score_seconds}
    if len(result.windows) > 1:
        timings["update"] = fmean(window.update_seconds for window in result.windows[1:])
    return timings


def _create_model_record(model_jobs: list[FinishedJob]) -> ModelRecord:
    """Record the jobs of one model, which are ordered by split and seed."""
    fits = [
        FitRecord(
            params=job.params, size=result.parameter_count, details=ModelDetails(**result.details)
        )
        for job, result in model_jobs
        if job.seed_index == 0
    ]
    last_job, _ = model_jobs[-1]
    record = ModelRecord(model=last_job.model, seeds=last_job.seed_index + 1, splits=fits)
    if plugins := create_plugin_records(last_job.model, (fit.params for fit in fits)):
        record.plugins = plugins
    return record


def _create_data_record(config: Config, prepared: PreparedData) -> DataRecord:
    """Record the identity and the size of the data, and the license terms of a built-in dataset."""
    source = DATASETS.get(config.data.dataset or "")
    return DataRecord(
        dataset=config.data.dataset,
        fingerprint=prepared.fingerprint,
        checksums=prepared.checksums,
        before=prepared.unfiltered_counts,
        after=prepared.filtered.count_entities(),
        has_sessions=prepared.unfiltered.rows.session is not None,
        terms=source.terms if source else "",
        citation=source.citation if source else "",
    )
