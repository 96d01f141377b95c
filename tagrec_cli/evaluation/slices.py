"""Metrics on slices of the test data, by user activity and by item popularity."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tagrec_cli.data.splits import Split
from tagrec_cli.evaluation.evaluator import compute_defined_metrics
from tagrec_cli.evaluation.held_out import HeldOutResults, MetricResult
from tagrec_cli.evaluation.metrics import parse_metric
from tagrec_cli.evaluation.significance import compute_standard_error
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Ints

# In the order of the numbers that `assign_terciles` returns.
USER_SLICES = ("new users", "light users", "medium users", "heavy users")
ITEM_SLICES = ("new items", "tail items", "middle items", "head items")


@storable("tagrec.slice")
@dataclass(frozen=True)
class SliceResult:
    """The metrics that are defined on one slice of the test data."""

    name: str
    interaction_count: int  # the number of test interactions
    metric_values: dict[str, float]  # by metric name
    standard_errors: dict[str, float]  # the standard errors over users, by metric name


def evaluate_slices(
    held_out: HeldOutResults, split: Split, metric_names: Sequence[str]
) -> Iterator[SliceResult]:
    """Yield the metrics of each user slice and item slice that has a test interaction.

    The slices depend only on the training counts, so they are the same for every model.
    """
    catalog = split.catalog
    user_counts = np.pad(catalog.user_counts, (0, len(split.users) - len(catalog.users)))
    user_terciles = assign_terciles(user_counts, weights=np.sign(user_counts))
    yield from _evaluate_terciles(
        held_out, user_terciles[held_out.users], USER_SLICES, metric_names
    )

    item_counts = np.pad(catalog.item_counts, (0, len(split.items) - len(catalog.items)))
    item_terciles = assign_terciles(item_counts, weights=item_counts)
    accuracy_metrics = [
        name for name in metric_names if not parse_metric(name)[0].is_beyond_accuracy
    ]
    yield from _evaluate_terciles(
        held_out, item_terciles[held_out.items], ITEM_SLICES, accuracy_metrics
    )


def assign_terciles(counts: Ints, weights: Ints) -> Ints:
    """Number `counts` from 1 to 3 in ascending order, so that each has about a third of `weights`.

    A count of 0 gets the number 0. Equal counts get the tercile of the midpoint of their weight.
    """
    weight_by_count = np.bincount(counts, weights)
    midpoints = (np.cumsum(weight_by_count) - weight_by_count / 2) / weight_by_count.sum()
    return np.where(counts > 0, 1 + (3 * midpoints[counts]).astype(int), 0)


def _evaluate_terciles(
    held_out: HeldOutResults,
    terciles: Ints,
    slice_names: Sequence[str],
    metric_names: Sequence[str],
) -> Iterator[SliceResult]:
    """Yield the nonempty slices. `terciles` has each test interaction's index in `slice_names`."""
    for tercile, slice_name in enumerate(slice_names):
        in_slice = terciles == tercile
        if not in_slice.any():
            continue
        results = compute_defined_metrics(held_out.filter_rows(in_slice), metric_names)
        values = {name: result.value for name, result in results.items()}
        errors = {name: _compute_metric_error(name, result) for name, result in results.items()}
        yield SliceResult(slice_name, int(in_slice.sum()), values, errors)


def _compute_metric_error(metric_name: str, result: MetricResult) -> float:
    """Return the standard error of `result` over users, or 0 if it has no per-user values."""
    if result.per_user is None:
        return 0
    error = compute_standard_error(result.per_user, result.weights)
    if metric_name == "rmse" and error:
        return error / (2 * result.value)  # the delta method: per-user values are squared errors
    return error
