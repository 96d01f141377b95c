"""The verdict of a backtest: one model's lift over the baseline, in plain sentences."""

import math
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from tagrec_cli.evaluation.metrics import convert_to_loss, parse_metric
from tagrec_cli.evaluation.significance import compute_ratio_interval
from tagrec_cli.experiment.results.schema import BacktestRecord
from tagrec_cli.experiment.results.table import TEST, ResultRow, ResultsTable
from tagrec_cli.reporting.period import Period
from tagrec_cli.reporting.text import format_change, format_metric_name, format_score

MIN_SCORING_USERS = 20  # with a score above 0; with fewer, a bootstrap interval is too narrow


@dataclass(frozen=True)
class Lift:
    """A model's relative gain over the baseline. It is positive where the model is better."""

    label: str
    mean: float
    baseline_mean: float
    gain: float  # infinite if only the baseline scores 0
    low: float  # the bounds of the 95% interval; NaN if there is none
    high: float
    user_count: int | None  # None without per-user values
    candidate_count: int  # of the models other than the baseline
    is_selected: bool  # whether the model was selected as the best of those
    winning_window_count: int

    @property
    def outcome(self) -> str:
        if math.isnan(self.low):
            return "untested"
        if self.low > 0:
            return "better"
        return "worse" if self.high < 0 else "not significant"


@dataclass(frozen=True)
class Verdict:
    """The conclusion of a backtest on one metric."""

    metric: str
    backtest: BacktestRecord
    has_baseline: bool  # False if the baseline did not finish
    lift: Lift | None  # None if there is nothing to compare

    @property
    def headline(self) -> str:
        """The conclusion, in one sentence."""
        baseline = self.backtest.baseline
        metric = format_metric_name(self.metric)
        lift = self.lift
        if not self.has_baseline:
            return f"There is no verdict, because the baseline {baseline} did not finish."
        if lift is None:
            return f"There is no verdict: no model other than {baseline} has a score on {metric}."
        if math.isfinite(lift.gain):
            change = f"{format_change(lift.gain)} on {metric}"
        else:
            change = f"{metric} is {format_score(lift.mean)}, against {lift.baseline_mean:g}"
        if lift.outcome == "untested":
            return (
                f"{lift.label} against {baseline}: {change}, which is not tested for significance."
            )
        predicate = {
            "better": "beats",
            "worse": "loses to",
            "not significant": "shows no significant lift over",
        }[lift.outcome]
        if math.isfinite(lift.gain):
            change += f" (95% confidence interval: {_format_interval(lift.low, lift.high)})"
        return f"{lift.label} {predicate} {baseline}: {change}."

    @property
    def summary(self) -> list[str]:
        """The headline, and the sentences without which it would mislead."""
        return [self.headline, *self._describe_interval(), self._describe_period()]

    @property
    def paragraphs(self) -> list[str]:
        """All that follows the headline in a report."""
        baseline = self.backtest.baseline
        method = [
            f"The baseline, {baseline}, recommends what is popular at the time, to everyone.",
            self._describe_period(),
            *self._describe_staleness(),
        ]
        if self.lift is None:
            return [" ".join(method)]
        evidence = [
            *self._describe_scores(self.lift),
            *self._describe_interval(),
            "The test measures how well the lists predict what users chose anyway; "
            "only a live experiment measures the effect on sales.",
        ]
        return [" ".join(method), " ".join(evidence)]

    @property
    def text(self) -> str:
        return " ".join(self.summary)

    def _describe_period(self) -> str:
        window_count = len(self.backtest.windows)
        period = Period(self.backtest.windows).describe_range()
        if window_count == 1:
            return f"The test ran {period}, in one window, so no model was updated."
        return (
            f"The test ran {period}, in {window_count:,} windows: each model was trained once on "
            "the earlier data, and updated after each window."
        )

    def _describe_staleness(self) -> list[str]:
        index = self.backtest.full_fit_due_window
        if index is None:
            return []
        start = Period(self.backtest.windows).format_start(index)
        return [f"By {start}, the data had grown so much that retraining was due; none was done."]

    def _describe_scores(self, lift: Lift) -> list[str]:
        metric, _ = parse_metric(self.metric)
        direction = "lower" if metric.lower_is_better else "higher"
        sentences = [
            f"On {format_metric_name(self.metric)}, a score of the lists on which {direction} is "
            f"better, {lift.label} reached {format_score(lift.mean)} and the baseline "
            f"{format_score(lift.baseline_mean)}.",
            f"{lift.label} was ahead in {lift.winning_window_count:,} of "
            f"{len(self.backtest.windows):,} windows.",
        ]
        if lift.outcome != "untested":
            sentences.append(
                f"The interval comes from resampling the {lift.user_count:,} tested users, and "
                "does not cover other periods."
            )
        return sentences

    def _describe_interval(self) -> list[str]:
        """Describe the selection of the model, and why there is no interval if there is none."""
        lift = self.lift
        if lift is None:
            return []
        sentences = []
        is_tested = lift.outcome != "untested"
        if lift.candidate_count > 1 and lift.is_selected:
            correction = "; the interval is widened to allow for that" if is_tested else ""
            sentences.append(
                f"{lift.label} is the best of {lift.candidate_count} models on these same test "
                f"rows, so its lift may be overstated{correction}."
            )
        elif lift.candidate_count > 1 and is_tested:
            sentences.append(
                f"The interval is widened to hold for all {lift.candidate_count} models that were "
                "compared with the baseline."
            )
        if lift.user_count is None:
            sentences.append("An interval needs per_user.npz, and a metric with values per user.")
        elif not is_tested:
            sentences.append(
                f"An interval needs at least {MIN_SCORING_USERS} users with a score above 0."
            )
        return sentences


def compute_verdict(
    table: ResultsTable, backtest: BacktestRecord, proposed: str | None = None
) -> Verdict:
    """Compare the model `proposed`, or else the best one, with the baseline.

    `table` has one dataset. The metric is the first that measures accuracy.
    """
    metrics = table.select_summaries(TEST).metrics
    metric = min(metrics, key=lambda name: parse_metric(name)[0].is_beyond_accuracy)
    rows = table.get_summaries_by_model(TEST, metric)
    baseline_row = rows.pop(backtest.baseline, None)
    candidates = {label: row for label, row in rows.items() if not math.isnan(row.value)}
    if baseline_row is None or not candidates:
        return Verdict(metric, backtest, has_baseline=baseline_row is not None, lift=None)

    row = candidates.get(proposed or "") or min(
        candidates.values(), key=lambda row: convert_to_loss(metric, row.value)
    )
    ratio = 1.0
    if row.value != baseline_row.value:
        ratio = row.value / baseline_row.value if baseline_row.value else math.inf
    ratio_bounds, user_count = _compute_ratio_bounds(row, baseline_row, len(candidates))
    sign = -1 if parse_metric(metric)[0].lower_is_better else 1
    low, high = sorted(sign * (bound - 1) for bound in ratio_bounds)
    window_pairs = zip(
        compute_window_means(table, row.model, metric),
        compute_window_means(table, backtest.baseline, metric),
        strict=True,
    )
    lift = Lift(
        label=row.model,
        mean=row.value,
        baseline_mean=baseline_row.value,
        gain=sign * (ratio - 1) + 0.0,  # the sum turns -0.0 into 0.0
        low=low + 0.0,
        high=high + 0.0,
        user_count=user_count,
        candidate_count=len(candidates),
        is_selected=row.model != proposed,
        winning_window_count=sum(sign * (value - other) > 0 for value, other in window_pairs),
    )
    return Verdict(metric, backtest, has_baseline=True, lift=lift)


def compute_window_means(table: ResultsTable, label: str, metric: str) -> list[float]:
    """Return the score of the model `label` in each window, averaged over the seeds."""
    values_by_window: dict[int, list[float]] = {}
    for row in table.select(model=label, metric=metric).select_per_split(TEST):
        values_by_window.setdefault(row.split or 0, []).append(row.value)
    return [fmean(values) for _, values in sorted(values_by_window.items())]


def _compute_ratio_bounds(
    row: ResultRow, baseline_row: ResultRow, candidate_count: int
) -> tuple[tuple[float, float], int | None]:
    """Return the interval of the ratio of two summaries, or NaNs, and the number of users."""
    values = row.user_values
    baseline_values = baseline_row.user_values
    weights = baseline_row.user_weights
    if values is None or baseline_values is None or weights is None:
        return (math.nan, math.nan), None
    user_count = int(np.count_nonzero(~np.isnan(values + baseline_values)))
    if np.count_nonzero(values + baseline_values > 0) < MIN_SCORING_USERS:
        return (math.nan, math.nan), user_count
    return compute_ratio_interval(values, baseline_values, weights, candidate_count), user_count


def _format_interval(low: float, high: float) -> str:
    if math.isfinite(low) and math.isfinite(high):
        return f"{format_change(low)} to {format_change(high)}"
    if math.isfinite(low):
        return f"{format_change(low)} or more"
    return f"{format_change(high)} or less" if math.isfinite(high) else "unbounded"
