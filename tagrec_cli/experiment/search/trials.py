"""Evaluating hyperparameter values on each split's validation data, and selecting the best.

A point assigns one value to each searched hyperparameter. A trial is one point on one split.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import batched
from statistics import fmean
from typing import NamedTuple

from tagrec_cli.evaluation.metrics import convert_to_loss
from tagrec_cli.experiment.config.config import Config, ModelEntry
from tagrec_cli.experiment.config.spaces import SearchPoint, list_grid_points
from tagrec_cli.experiment.jobs.job import Job
from tagrec_cli.experiment.jobs.result import JobResult
from tagrec_cli.experiment.jobs.runner import JobRunner
from tagrec_cli.support import progress
from tagrec_cli.support.errors import DivergedError


class TrialSpec(NamedTuple):
    """The model, split index and point of a trial to run."""

    entry: ModelEntry
    split: int
    point: SearchPoint


@dataclass(frozen=True)
class Trial:
    """The result of one point on one split, averaged over the validation folds."""

    label: str
    split: int
    point: SearchPoint
    metric_values: dict[str, float]  # by metric name
    parameter_count: int  # the number of learned parameters
    best_epoch: int | None  # the epoch that early stopping selected
    failure: str | None  # the error message, if the fit diverged
    is_selectable: bool = (
        True  # False if another split proposed the point, so this one must not select it
    )


def run_trials(
    runner: JobRunner, specs: list[TrialSpec], on_progress: Callable[[int], object]
) -> list[Trial]:
    """Run one job for each of `specs` and each validation fold, and return a trial per spec.

    A model that fails other than by diverging lacks some trials, and has an error in the collector.
    """
    fold_count = runner.experiment.fold_count
    jobs = [
        Job.from_entry(spec.entry, spec.split, spec.point, fold)
        for spec in specs
        for fold in range(fold_count)
    ]
    results = runner.run(jobs, on_progress)
    return [
        _average_folds(spec, list(filter(None, fold_results)))
        for spec, fold_results in zip(specs, batched(results, fold_count, strict=True), strict=True)
        if all(fold_results)
    ]


def run_grid_search(config: Config, entries: list[ModelEntry], runner: JobRunner) -> list[Trial]:
    """Run a trial for every point in the grids of `entries`, on every split."""
    specs = [
        TrialSpec(entry, split, point)
        for entry in entries
        for split in range(runner.experiment.split_count)
        for point in list_grid_points(config.get_search_space(entry))
    ]
    job_count = len(specs) * runner.experiment.fold_count
    with progress.create_bar("Searching", job_count, "fit") as bar:
        return run_trials(runner, specs, bar.update)


def group_by_point(trials: list[Trial]) -> list[list[Trial]]:
    """Group `trials` by model and point, in order of first occurrence.

    Each group has at most one trial per split, and is sorted by split.
    """
    groups: dict[tuple[str, str], dict[int, Trial]] = {}
    for trial in trials:
        trials_by_split = groups.setdefault((trial.label, repr(trial.point)), {})
        trials_by_split[trial.split] = trial
    return [[group[split] for split in sorted(group)] for group in groups.values()]


def select_best_on_split(trials: list[Trial], label: str, split: int, metric: str) -> list[Trial]:
    """Return a list with only the best trial of model `label` on `split`.

    Only the split's own validation data decides, because other splits' includes its test data.
    """
    groups = [
        [trial]
        for trial in trials
        if trial.label == label and trial.split == split and trial.is_selectable
    ]
    return _select_best_group(groups, metric)


def select_best_on_average(
    trials: list[Trial], label: str, split_count: int, metric: str
) -> list[Trial]:
    """Return the trials of the point of model `label` with the best mean over all splits."""
    groups = group_by_point([trial for trial in trials if trial.label == label])
    complete_groups = [group for group in groups if len(group) == split_count]
    return _select_best_group(complete_groups, metric)


def get_selected_params(group: list[Trial]) -> SearchPoint:
    """Return the point of the trials in `group`, with the mean `epochs` from early stopping."""
    params = dict(group[0].point)
    best_epochs = [trial.best_epoch for trial in group if trial.best_epoch]
    if best_epochs:
        params["epochs"] = round(fmean(best_epochs))
    return params


def _select_best_group(groups: list[list[Trial]], metric: str) -> list[Trial]:
    """Return the group with the best mean `metric` among those without a failed trial."""

    def compute_mean_loss(group: list[Trial]) -> float:
        return convert_to_loss(metric, fmean(trial.metric_values[metric] for trial in group))

    successful_groups = [group for group in groups if not any(trial.failure for trial in group)]
    if not successful_groups:
        failed_trial = next(trial for trial in groups[0] if trial.failure)
        raise DivergedError(f"every point of the search failed. {failed_trial.failure}")
    return min(successful_groups, key=compute_mean_loss)


def _average_folds(spec: TrialSpec, fold_results: list[JobResult]) -> Trial:
    """Average `fold_results` into one trial, which fails if any fold failed."""
    label = spec.entry.label
    for result in fold_results:
        if result.failure:
            return Trial(label, spec.split, spec.point, {}, 0, None, failure=result.failure)
    metric_values = {
        name: fmean(result.metric_values[name] for result in fold_results)
        for name in fold_results[0].metric_values
    }
    parameter_count = round(fmean(result.parameter_count for result in fold_results))
    best_epochs = [result.best_epoch for result in fold_results if result.best_epoch]
    best_epoch = round(fmean(best_epochs)) if best_epochs else None
    return Trial(
        label, spec.split, spec.point, metric_values, parameter_count, best_epoch, failure=None
    )
