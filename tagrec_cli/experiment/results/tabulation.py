"""Building the results table from the results of jobs and the trials of a search."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, stdev
from typing import Any

import numpy as np

from tagrec_cli.experiment.config.config import Config
from tagrec_cli.experiment.jobs.job import FinishedJob, group_by_label
from tagrec_cli.experiment.jobs.result import JobResult
from tagrec_cli.experiment.results.sweep_summary import list_searched_parameters
from tagrec_cli.experiment.results.table import (
    KNOWN,
    SLICES,
    TEST,
    VALIDATION,
    ResultRow,
    ResultsTable,
)
from tagrec_cli.experiment.search.trials import Trial, group_by_point
from tagrec_cli.support.arrays import Floats


def tabulate_job_results(
    metrics: Sequence[str], finished_jobs: Sequence[FinishedJob]
) -> ResultsTable:
    """Build the table of test scores. `finished_jobs` is ordered by model, split and seed."""
    rows: list[ResultRow] = []
    for label, model_jobs in group_by_label(finished_jobs).items():
        tests = [
            ((job.split_index or 0) + window_index, job.seed_index, window_result)
            for job, result in model_jobs
            for window_index, window_result in enumerate(result.split_results)
        ]
        tests.sort(key=lambda test: test[:2])
        split_count = len({split_index for split_index, _, _ in tests})
        rows += [
            ResultRow(
                model=label,
                subset=TEST,
                metric=metric,
                split=split_index,
                seed=seed_index,
                value=float(result.metric_values[metric]),
            )
            for split_index, seed_index, result in tests
            for metric in metrics
        ]
        job_results = [result for _, result in model_jobs]
        rows += [_summarize_test(label, metric, job_results) for metric in metrics]
        results = [result for _, _, result in tests]
        rows += _summarize_known(label, metrics, results)
        rows += _summarize_slices(label, metrics, results, split_count)
    return ResultsTable(rows)


def tabulate_trials(
    config: Config, trials: list[Trial], metrics: Sequence[str], split_count: int
) -> ResultsTable:
    """Build the table of validation scores: a summary for each point and a row for each trial."""
    parameters = list_searched_parameters(config)
    labels = [entry.label for entry in config.models]
    trials = sorted(trials, key=lambda trial: (labels.index(trial.label), trial.split))
    rows: list[ResultRow] = []
    for point_trials in group_by_point(trials):
        rows += _summarize_point(point_trials, parameters, metrics, split_count)
    rows += _create_trial_rows(trials, parameters, config.sweep_metric)
    return ResultsTable(rows)


def _summarize(label: str, subset: str, metric: str, values: Sequence[float]) -> ResultRow:
    """Summarize the `values` of the fits by their mean and sample standard deviation.

    Both are NaN if any value is, as for a metric that external recommendations leave undefined.
    A single value has no deviation.
    """
    mean = math.nan
    std = math.nan
    if not any(map(math.isnan, values)):
        mean = fmean(values)
        std = float(stdev(values)) if len(values) > 1 else math.nan
    return ResultRow(
        model=label, subset=subset, metric=metric, value=mean, std=std, split_count=len(values)
    )


def _summarize_test(label: str, metric: str, results: Sequence[JobResult]) -> ResultRow:
    """Summarize `metric` on the whole test set, with per-user values if every split has them."""
    values = [test.metric_values[metric] for result in results for test in result.split_results]
    row = _summarize(label, TEST, metric, values)
    if not all(metric in result.per_user for result in results):
        return row
    per_split = [result.per_user[metric] for result in results]
    user_values, total_weights = _average_user_values(per_split)
    is_weighted = per_split[0][1] is not None
    user_weights = total_weights if is_weighted else None
    return replace(row, user_values=user_values, user_weights=user_weights)


def _average_user_values(
    per_split: Sequence[tuple[Floats, Floats | None]],
) -> tuple[Floats, Floats]:
    """Return each user's weighted mean and total weight over the splits, ignoring NaN values.

    `per_split` holds each split's values and optional weights, of shape (user_count,).
    """
    values = np.array([split_values for split_values, _ in per_split], float)
    weights = np.ones(values.shape)
    for split, (_, split_weights) in enumerate(per_split):
        if split_weights is not None:
            weights[split] = split_weights
    weights[np.isnan(values)] = 0
    sums = (np.nan_to_num(values) * weights).sum(axis=0)
    total_weights = np.asarray(weights.sum(axis=0))
    means = np.divide(sums, total_weights, out=np.full(len(sums), np.nan), where=total_weights > 0)
    return means, total_weights


def _summarize_known(
    label: str, metrics: Sequence[str], results: Sequence[JobResult]
) -> Iterator[ResultRow]:
    """Summarize each metric on the subset `KNOWN`, over the splits that have that subset."""
    for metric in metrics:
        values = [
            result.known_metric_values[metric]
            for result in results
            if metric in result.known_metric_values
        ]
        if values:
            yield _summarize(label, KNOWN, metric, values)


def _summarize_slices(
    label: str, metrics: Sequence[str], results: Sequence[JobResult], split_count: int
) -> Iterator[ResultRow]:
    """Summarize each metric on each slice, over the splits that have that slice."""
    all_slice_results = [slice_result for result in results for slice_result in result.slices]
    for slice_name in SLICES:
        for metric in metrics:
            slice_results = [
                slice_result
                for slice_result in all_slice_results
                if slice_result.name == slice_name and metric in slice_result.metric_values
            ]
            if not slice_results:
                continue
            values = [slice_result.metric_values[metric] for slice_result in slice_results]
            row = _summarize(label, slice_name, metric, values)
            std = row.std
            if split_count == 1:
                std = fmean(slice_result.standard_errors[metric] for slice_result in slice_results)
            mean_size = fmean(slice_result.interaction_count for slice_result in slice_results)
            yield replace(row, std=std, interaction_count=round(mean_size))


def _summarize_point(
    trials: list[Trial], parameters: Sequence[str], metrics: Sequence[str], split_count: int
) -> Iterator[ResultRow]:
    """Summarize each metric over `trials`, which are those of one point on different splits."""
    point = _format_point(trials[0].point, parameters)
    status = "ok" if len(trials) == split_count else "partial"
    if any(trial.failure for trial in trials):
        status = "failed"
    for metric in metrics:
        values = [math.nan if trial.failure else trial.metric_values[metric] for trial in trials]
        row = _summarize(trials[0].label, VALIDATION, metric, values)
        yield replace(row, point=point, status=status)


def _create_trial_rows(
    trials: list[Trial], parameters: Sequence[str], metric: str
) -> Iterator[ResultRow]:
    """Yield a row for each trial that its own split proposed, numbered by model and split."""
    trial_counts: Counter[tuple[str, int]] = Counter()
    for trial in trials:
        if not trial.is_selectable:
            continue
        yield ResultRow(
            model=trial.label,
            subset=VALIDATION,
            metric=metric,
            split=trial.split,
            value=float(trial.metric_values.get(metric, math.nan)),
            point=_format_point(trial.point, parameters),
            status="failed" if trial.failure else "ok",
            trial=trial_counts[trial.label, trial.split],
            parameter_count=trial.parameter_count or None,
            stopped_at=trial.best_epoch,
        )
        trial_counts[trial.label, trial.split] += 1


def _format_point(point: Mapping[str, Any], parameters: Sequence[str]) -> dict[str, str]:
    return {name: _format_value(point.get(name)) for name in parameters}


def _format_value(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)
