"""Significance tests, standard errors and confidence intervals, with users as the observations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr

from tagrec_cli.support.arrays import Floats

BOOTSTRAP_SAMPLE_COUNT = 1000
RATIO_SAMPLE_COUNT = 4000  # a corrected interval has its bounds further out in the tails


@dataclass(frozen=True)
class PairedComparison:
    """The result of a paired t-test of two models."""

    difference: float  # the first model's weighted mean minus the second's
    user_count: int  # the number of users in the test
    p_value: float  # two-sided; NaN with fewer than two users


def run_paired_test(
    first: Floats, second: Floats, weights: Floats | None = None
) -> PairedComparison:
    """Run a paired t-test on two models' per-user values, skipping NaNs and weights of 0.

    Two weighted means are equal exactly when the users' weighted differences average zero, so the
    test is on those. Each user remains one observation: a weight is not a count of independent
    samples, and a single very active user must not make a difference significant.
    """
    if weights is None:
        weights = np.ones(len(first))
    differences = first - second
    is_valid = ~np.isnan(differences) & (weights > 0)
    weighted_differences = differences[is_valid] * weights[is_valid]
    user_count = len(weighted_differences)
    if not user_count:
        return PairedComparison(np.nan, user_count, np.nan)
    mean_difference = float(weighted_differences.sum() / weights[is_valid].sum())
    if user_count == 1:
        return PairedComparison(mean_difference, user_count, np.nan)
    if np.allclose(first[is_valid], second[is_valid], rtol=1e-12, atol=0):  # only rounding differs
        return PairedComparison(mean_difference, user_count, 1.0)
    with np.errstate(divide="ignore"):
        effect_size = weighted_differences.mean() / weighted_differences.std(ddof=1)
    t_statistic = effect_size * np.sqrt(user_count)
    p_value = float(2 * stdtr(user_count - 1, -abs(t_statistic)))
    return PairedComparison(mean_difference, user_count, p_value)


def compute_standard_error(values: Floats, weights: Floats | None = None) -> float:
    """Return the standard error of the weighted mean of per-user `values`, skipping NaNs.

    Each user is one observation. Fewer than two users give 0.
    """
    is_valid = ~np.isnan(values)
    values = values[is_valid]
    weights = np.ones(len(values)) if weights is None else weights[is_valid]
    if len(values) < 2:
        return 0.0
    residuals = weights * (values - np.average(values, weights=weights)) / weights.mean()
    return float(residuals.std(ddof=1) / np.sqrt(len(values)))


def apply_holm_correction(p_values: Sequence[float] | Floats) -> Floats:
    """Return Holm-adjusted `p_values` in the same order. A NaN is not a test, and remains NaN."""
    unadjusted = np.asarray(p_values, dtype=float)
    test_count = np.count_nonzero(~np.isnan(unadjusted))
    order = np.argsort(unadjusted)[:test_count]
    scaled = unadjusted[order] * np.arange(test_count, 0, -1)
    adjusted = np.full(len(unadjusted), np.nan)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted


def compare_with_best(
    values: Floats, weights: Floats, best_index: int
) -> dict[int, tuple[PairedComparison, float]]:
    """Map each other model's index to its test against `best_index` and the adjusted p-value.

    `values` has shape (model_count, user_count). The correction covers all pairs of models,
    because the best model was selected on the same data and could have been any of them.
    """
    pairs = [
        (second, first) if first == best_index else (first, second)
        for first in range(len(values))
        for second in range(first)
    ]
    tests = [run_paired_test(values[first], values[second], weights) for first, second in pairs]
    adjusted_p_values = apply_holm_correction([test.p_value for test in tests])
    return {
        first: (test, float(p_value))
        for (first, second), test, p_value in zip(pairs, tests, adjusted_p_values, strict=True)
        if second == best_index
    }


def compute_bootstrap_intervals(values: Floats, weights: Floats) -> Floats:
    """Return the 95% percentile bootstrap interval of each model's weighted mean, skipping NaNs.

    `values` has shape (model_count, user_count), and the result (model_count, 2). All models get
    the same resampled users.
    """
    is_valid = ~np.isnan(values).all(axis=0) & (weights > 0)
    user_count = int(is_valid.sum())
    if user_count < 2:
        return np.full((len(values), 2), np.nan)
    model_weights = np.where(np.isnan(values), 0, weights)[:, is_valid]
    terms = np.vstack([np.nan_to_num(values[:, is_valid]) * model_weights, model_weights])
    rng = np.random.default_rng(0)
    resampled_sums = np.empty((BOOTSTRAP_SAMPLE_COUNT, len(terms)))
    for sample_index in range(BOOTSTRAP_SAMPLE_COUNT):
        users = rng.integers(user_count, size=user_count)
        resampled_sums[sample_index] = terms @ np.bincount(users, minlength=user_count)
    value_sums, weight_sums = np.split(resampled_sums, 2, axis=1)
    means = np.full(value_sums.shape, np.nan)
    np.divide(value_sums, weight_sums, out=means, where=weight_sums > 0)
    return np.quantile(means, [0.025, 0.975], axis=0).T


def compute_ratio_interval(
    values: Floats, baseline_values: Floats, weights: Floats, comparison_count: int = 1
) -> tuple[float, float]:
    """Return the 95% bootstrap interval of the ratio of two non-negative weighted means.

    Users are resampled with both of their values, and NaNs are skipped. With Bonferroni's
    correction, the intervals of `comparison_count` models hold together, and so does that of a
    model that is selected among them on the same data. A bound may be infinite.
    """
    terms = np.array([values, baseline_values]) * weights
    terms = terms[:, ~np.isnan(terms).any(axis=0) & (weights > 0)]
    user_count = terms.shape[1]
    # Most users have no hit and add to neither sum, so only the draws of the others are made.
    terms = terms[:, terms.any(axis=0)]
    scoring_count = terms.shape[1]
    if not scoring_count:
        return np.nan, np.nan
    rng = np.random.default_rng(0)
    draw_counts = rng.binomial(user_count, scoring_count / user_count, RATIO_SAMPLE_COUNT)
    sums = np.empty((RATIO_SAMPLE_COUNT, 2))
    for sample_index, draw_count in enumerate(draw_counts):
        users = rng.integers(scoring_count, size=draw_count)
        sums[sample_index] = terms @ np.bincount(users, minlength=scoring_count)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(sums[:, 0] == sums[:, 1], 1, sums[:, 0] / sums[:, 1])
    ratios.sort()
    tail_count = max(int(RATIO_SAMPLE_COUNT * 0.025 / comparison_count), 1)
    return float(ratios[tail_count - 1]), float(ratios[-tail_count])
