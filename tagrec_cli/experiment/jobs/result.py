"""The result of a job, and how a backtest combines those of its windows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tagrec_cli.evaluation.slices import SliceResult
from tagrec_cli.experiment.backtest.samples import Sample
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats


@storable("tagrec.job result")
@dataclass(frozen=True)
class JobResult:
    """The metrics and statistics of a finished job. Metrics are keyed by their names."""

    metric_values: dict[str, float] = field(default_factory=dict)
    # The values and weights of `Experiment.users`.
    per_user: dict[str, tuple[Floats, Floats | None]] = field(default_factory=dict)
    split_counts: dict[str, int] = field(default_factory=dict)  # from `Split.count_interactions`
    parameter_count: int = 0  # the number of the model's learned parameters
    details: dict[str, Any] = field(default_factory=dict)
    best_epoch: int | None = None  # the best epoch, with early stopping
    failure: str | None = None  # the error message of a validation fit that diverged
    fit_seconds: float = 0
    score_seconds: float = 0
    # For a temporal split: the metrics on the users and items that have training data.
    known_metric_values: dict[str, float] = field(default_factory=dict)
    slices: list[SliceResult] = field(default_factory=list)
    # For a backtest: the result of each window, without `per_user`, which this one has for all.
    windows: list[JobResult] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)  # of the last window
    # For a window of a backtest: the update before it.
    update_seconds: float = 0
    is_full_fit_due: bool = False

    @property
    def split_results(self) -> list[JobResult]:
        """The result on each split that the job was tested on."""
        return self.windows or [self]


def combine_windows(results: Iterable[JobResult]) -> JobResult:
    """Combine the `results` of a backtest's windows, keeping one set of per-user arrays.

    The weights of each window sum to 1, so that the weighted mean over the users equals the mean
    over the windows, which the tables show.
    """
    windows = []
    sums: dict[str, Floats] = {}
    total_weights: dict[str, Floats] = {}
    for result in results:
        for metric, (values, weights) in result.per_user.items():
            weights = np.where(np.isnan(values), 0.0, 1.0 if weights is None else weights)
            weights /= weights.sum()
            sums[metric] = sums.get(metric, 0) + weights * np.nan_to_num(values)
            total_weights[metric] = total_weights.get(metric, 0) + weights
        windows.append(replace(result, per_user={}))
    per_user: dict[str, tuple[Floats, Floats | None]] = {}
    for metric, weights in total_weights.items():
        means = np.full(len(weights), np.nan)
        per_user[metric] = np.divide(sums[metric], weights, out=means, where=weights > 0), weights
    return JobResult(
        per_user=per_user,
        score_seconds=sum(window.score_seconds for window in windows),
        windows=windows,
    )
