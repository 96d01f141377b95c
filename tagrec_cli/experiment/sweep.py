"""`sweep`: search hyperparameters on validation data, and test the best ones."""

from collections.abc import Callable
from pathlib import Path

from tagrec_cli.experiment.backtest.setup import prepare_backtest
from tagrec_cli.experiment.config.config import Config, ModelEntry
from tagrec_cli.experiment.jobs.job import Experiment, Job
from tagrec_cli.experiment.jobs.runner import JobRunner
from tagrec_cli.experiment.results.sweep_summary import SweepResult
from tagrec_cli.experiment.run import RunResult, get_default_directory, start_run
from tagrec_cli.experiment.search.signals import remove_unusable_parameters
from tagrec_cli.experiment.search.trials import (
    Trial,
    get_selected_params,
    run_grid_search,
    select_best_on_average,
    select_best_on_split,
)
from tagrec_cli.support import threads
from tagrec_cli.support.errors import InputError, require_extra

type SearchFunction = Callable[[Config, list[ModelEntry], JobRunner], list[Trial]]


def sweep(config: Config, directory: Path | None = None, scheduler: str | None = None) -> RunResult:
    """Search each model's hyperparameters, then test each split's best point with every seed."""
    if not config.fitted_models:
        raise InputError(
            "There is no model to search: every entry of 'models' is external. Use 'tagrec train'."
        )
    config = prepare_backtest(config)
    run_search: SearchFunction = run_grid_search
    if config.sweep.method == "tpe":
        with require_extra("tune", "sweep.method 'tpe'"):
            from tagrec_cli.experiment.search.tpe import run_tpe_search
        run_search = run_tpe_search
    metrics = list(dict.fromkeys([*config.metric_names, config.sweep_metric]))
    directory = directory or get_default_directory(config, "_sweep")

    with start_run("sweep", config, directory, metrics, scheduler) as run:
        if config.sweep.method == "tpe":
            config = remove_unusable_parameters(config, run.experiment.prepared.unfiltered)
        result = SweepResult(config)
        groups = _group_models(config, run.experiment, is_local=not scheduler)

        def tune_group(entries: list[ModelEntry]) -> None:
            with run.runner.collector.capture_error(*(entry.label for entry in entries)):
                trials = run_search(config, entries, run.runner)
                result.trials.extend(trials)
                _refit_best_points(entries, trials, run.runner, result)

        return run.complete(lambda: threads.run_parallel(tune_group, groups), result)


def _group_models(config: Config, experiment: Experiment, is_local: bool) -> list[list[ModelEntry]]:
    """Group the models that are searched together and then refitted together.

    A model in a group of its own finishes without waiting for the others' searches. One group for
    all keeps a cluster busy, and shares the splits of data too large to keep them all in memory.
    """
    split_count = experiment.split_count * (1 + experiment.fold_count)
    if is_local and experiment.can_cache_splits(split_count):
        return [[entry] for entry in config.fitted_models]
    return [config.fitted_models]


def _refit_best_points(
    entries: list[ModelEntry], trials: list[Trial], runner: JobRunner, result: SweepResult
) -> None:
    """Test `entries` at the best point of each split, and add their overall best to `result`."""
    metric = runner.experiment.sweep_metric
    split_count = runner.experiment.split_count
    jobs: list[Job] = []
    for entry in entries:
        label = entry.label
        if label in runner.collector.errors:
            continue
        with runner.collector.capture_error(label):
            points = [
                get_selected_params(select_best_on_split(trials, label, split, metric))
                for split in range(split_count)
            ]
            best_trials = select_best_on_average(trials, label, split_count, metric)
            result.best_points[label] = get_selected_params(best_trials)
            jobs += runner.experiment.list_test_jobs(entry, points)
    runner.run_with_progress_bar(jobs, "Refitting the best points")
