"""The steps that `train`, `evaluate` and `sweep` share: starting a run and committing its files."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from tagrec_cli.experiment.config.config import ComparisonConfig, Config, ModelEntry
from tagrec_cli.experiment.config.repeats import warn_about_ignored_repeats
from tagrec_cli.experiment.external.spec import ExternalFile
from tagrec_cli.experiment.jobs.job import Experiment, FinishedJob, Job
from tagrec_cli.experiment.jobs.outcomes import RunOutcome
from tagrec_cli.experiment.jobs.runner import JobRunner, create_local_executor
from tagrec_cli.experiment.jobs.store import JobStore, format_model_name
from tagrec_cli.experiment.notices import log_data_summary, log_unseen_counts
from tagrec_cli.experiment.prepared_data import prepare_data
from tagrec_cli.experiment.results.commit import commit_run, read_previous_record
from tagrec_cli.experiment.results.partial import (
    commit_partial_run,
    get_partial_directory,
    preserves_previous_results,
    remove_partial_run,
)
from tagrec_cli.experiment.results.project import validate_same_project
from tagrec_cli.experiment.results.record import create_backtest_record, create_run_record
from tagrec_cli.experiment.results.sample_file import format_samples
from tagrec_cli.experiment.results.schema import (
    BEST_CONFIG_FILE,
    FULL_COMMAND,
    RECORD_FILE,
    SAMPLES_FILE,
    SWEEP_FILES,
    TEST_FILES,
    BacktestRecord,
    RunRecord,
)
from tagrec_cli.experiment.results.sweep_summary import (
    SweepResult,
    create_sweep_record,
    format_best_config,
    list_searched_parameters,
)
from tagrec_cli.experiment.results.table import ResultsTable
from tagrec_cli.experiment.results.table_files import format_test_files, format_validation_files
from tagrec_cli.experiment.results.tabulation import tabulate_job_results, tabulate_trials
from tagrec_cli.experiment.unfinished import describe_failure, raise_if_unfinished
from tagrec_cli.support import threads
from tagrec_cli.support.errors import TagrecError, require_extra
from tagrec_cli.support.files import sanitize_file_name
from tagrec_cli.support.messages import log
from tagrec_cli.support.output_directory import OutputDirectory
lazy from tagrec_cli.experiment.external.evaluation import (
    evaluate_external_file,  # pandas is slow to import
)


def get_default_directory(config: Config, suffix: str = "") -> Path:
    return Path("results") / f"{sanitize_file_name(config.name)}{suffix}"


def score_external_models(config: ComparisonConfig, experiment: Experiment) -> list[FinishedJob]:
    """Score the files of the external models in `config`, in this process and without the cache."""

    def score_file(job: Job) -> FinishedJob:
        path = ExternalFile(**job.params).get_seed_path(job.seed_index)
        seed_job = replace(job, params=job.params | {"path": str(path)})
        return job, evaluate_external_file(seed_job, experiment)

    entries = [entry for entry in config.models if entry.is_external]
    jobs = [job for entry in entries for job in experiment.list_test_jobs(entry)]
    jobs.sort(key=lambda job: job.split_index or 0)  # so that each split is computed once
    return [score_file(job) for job in jobs]


def count_test_jobs(config: ComparisonConfig, experiment: Experiment) -> dict[str, int]:
    """Return the number of test jobs of each model, by label."""
    return {entry.label: len(experiment.list_test_jobs(entry)) for entry in config.models}


@dataclass(frozen=True)
class RunResult:
    """The results table of a finished command, and the paths of its model files."""

    table: ResultsTable
    model_paths: list[Path]
    backtest: BacktestRecord | None = None


def tabulate_outcome(
    config: ComparisonConfig, experiment: Experiment, outcome: RunOutcome
) -> RunResult:
    """Return the result of the jobs that finished, without model files."""
    table = tabulate_job_results(experiment.metrics, outcome.finished_jobs)
    backtest = create_backtest_record(config, experiment.timeline, outcome.finished_jobs)
    return RunResult(table, [], backtest)


@dataclass(frozen=True)
class Run:
    """A command in progress, with its data prepared and its results directory locked."""

    command: str
    config: Config
    runner: JobRunner
    start_time: float

    @property
    def experiment(self) -> Experiment:
        return self.runner.experiment

    def list_jobs(self, entry: ModelEntry) -> list[Job]:
        """Return the jobs that fit `entry` with the parameters of the config."""
        if self.command == FULL_COMMAND:
            return [Job.from_entry(entry, None)]
        return self.experiment.list_test_jobs(entry)

    def complete(
        self, run_models: Callable[[], object], sweep: SweepResult | None = None
    ) -> RunResult:
        """Call `run_models`, which also fills `sweep`, and commit the models that finish.

        Raise `UnfinishedRunError` afterwards if any model failed or was interrupted.
        """
        if self.command == FULL_COMMAND:
            job_counts = {entry.label: 1 for entry in self.config.fitted_models}
        else:
            job_counts = count_test_jobs(self.config, self.experiment)
        outcome = self.runner.collector.collect(run_models, job_counts)
        result = tabulate_outcome(self.config, self.experiment, outcome)
        advice = []
        if outcome.finished_jobs:
            try:
                result, directory = self._commit(outcome, result, sweep)
                advice.append(self._describe_partial_location(directory))
            except TagrecError as error:
                if not outcome.errors:
                    raise
                advice.append(str(error))  # a full disk must not hide the models' errors
        if self.command != "evaluate":
            advice.append("Run the same command again to resume: finished jobs are reused.")
        raise_if_unfinished(outcome, result, " ".join(advice), self.config)
        return result

    def _commit(
        self, outcome: RunOutcome, result: RunResult, sweep: SweepResult | None
    ) -> tuple[RunResult, Path | None]:
        """Write the tables, the models and `run.json`. Return the result and its directory."""
        store = self.runner.store
        experiment = self.experiment
        directory = store.output.path
        partial_directory = get_partial_directory(directory, self.command)
        jobs = [job for job, _ in outcome.finished_jobs]
        models = store.get_pending_models(jobs)
        record = self._create_record(outcome)

        table = result.table
        files = format_test_files(table, experiment.users) if experiment.metrics else {}
        if result.backtest:
            record.backtest = result.backtest
            files[SAMPLES_FILE] = format_samples(outcome.finished_jobs)
        if sweep:
            sweep = sweep.select_best_points(record.models)
            record.sweep = create_sweep_record(sweep)
            table += tabulate_trials(
                sweep.config, sweep.trials, experiment.metrics, experiment.split_count
            )
            files |= format_validation_files(table, list_searched_parameters(sweep.config))

        if outcome.errors and not preserves_previous_results(store.output, record, files, models):
            if self.command == "evaluate":  # its scores do not belong with the models in `partial/`
                return replace(result, table=table), None
            directory = partial_directory
        if sweep:
            data = experiment.prepared.unfiltered
            files[BEST_CONFIG_FILE] = format_best_config(
                self.config, sweep.best_points, data, directory
            )
        if directory == partial_directory:
            commit_partial_run(directory, record, files, models)
        else:
            commit_run(store.output, record, files, models)

        log_unseen_counts(record.splits)
        if not outcome.errors:
            self._finish_complete_run(jobs, partial_directory)
        return RunResult(table, [directory / name for name in models], result.backtest), directory

    def _describe_partial_location(self, directory: Path | None) -> str:
        reason = "so that the earlier results stay unchanged"
        if directory is None:
            return f"The other models' scores are not written, {reason}."
        if directory == self.runner.store.output.path:
            return f"The other models' results are written to {directory}."
        return f"The other models' results are written to {directory}, {reason}."

    def _create_record(self, outcome: RunOutcome) -> RunRecord:
        timings = {
            "total": time.perf_counter() - self.start_time,
            "fitted": len(self.runner.fitted_keys),
            "reused": len(self.runner.reused_keys),
        }
        directory = self.runner.store.output.path
        prepared = self.experiment.prepared
        record = create_run_record(
            self.command, self.config, prepared, directory, outcome.finished_jobs, timings
        )
        record.unfinished = {
            label: describe_failure(error) for label, error in outcome.errors.items()
        }
        return record

    def _finish_complete_run(self, jobs: list[Job], partial_directory: Path) -> None:
        """Remove what unfinished runs have left, and log the summary."""
        runner = self.runner
        summary = f"Results are in {runner.store.output.path}."
        if self.command != "evaluate":
            remove_partial_run(partial_directory)
            runner.store.remove_superseded_models(jobs)
            counts = f"Fitted {len(runner.fitted_keys)} job(s) and reused {len(runner.reused_keys)}"
            summary = f"{counts}. {summary}"
        log.info(summary)


@contextmanager
def start_run(
    command: str, config: Config, directory: Path, metrics: list[str], scheduler: str | None = None
) -> Iterator[Run]:
    """Prepare the data and lock `directory`. Jobs run on the Dask cluster at `scheduler`, if given.

    Every ownership conflict is detected before the directory is touched or a model is fitted.
    """
    start_time = time.perf_counter()
    output = OutputDirectory(directory)
    store = JobStore(output)
    read_previous_record(output)  # Fail early if run.json is unreadable.
    output.validate_replaceable(_list_table_files(command, config))
    store.validate_directory()

    with threads.limit_cores(), ExitStack() as stack:
        experiment = Experiment(config, prepare_data(config), metrics)
        log_data_summary(config, experiment.prepared)
        if command != FULL_COMMAND:
            warn_about_ignored_repeats(config.split, experiment.prepared.unfiltered)
        output.validate_replaceable(_list_model_files(command, config, experiment.split_count))
        stack.enter_context(output.lock())
        # Another run may have finished before the lock was acquired.
        previous_record = read_previous_record(output)
        if previous_record:
            validate_same_project(previous_record, config, experiment.prepared, directory)
        store.create_directory()

        # External files are scored first, so that an invalid one fails before any fit.
        external_results = score_external_models(config, experiment) if metrics else []
        executor = create_local_executor(experiment)
        if scheduler:
            with require_extra("cluster", "--scheduler"):
                from tagrec_cli.experiment.jobs.cluster import open_cluster_executor
            executor = stack.enter_context(open_cluster_executor(scheduler, experiment))
        runner = JobRunner(experiment, store, executor)
        runner.collector.finished_jobs += external_results
        yield Run(command, config, runner, start_time)


def _list_table_files(command: str, config: Config) -> list[str]:
    """Return the files that `command` always writes, other than models."""
    names = [RECORD_FILE]
    if command != FULL_COMMAND:
        names += TEST_FILES
        if config.split.update:
            names.append(SAMPLES_FILE)
    if command == "sweep":
        names += SWEEP_FILES
    return names


def _list_model_files(command: str, config: Config, split_count: int) -> list[str]:
    """Return the model files that `command` writes."""
    if command == "evaluate":
        return []
    labels = [entry.label for entry in config.fitted_models]
    if command == FULL_COMMAND:
        return [format_model_name(label, None) for label in labels]
    fits = product(labels, range(split_count), range(config.split.seeds))
    return [format_model_name(*fit) for fit in fits]
