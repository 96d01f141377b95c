"""Evaluating a fitted ranking or rating model on the test data of a split."""

from collections.abc import Sequence

import numpy as np

from tagrec_cli.data.ablation import NO_ABLATION, Ablation
from tagrec_cli.data.splits import Split
from tagrec_cli.evaluation.held_out import HeldOutRanks, HeldOutResults, MetricResult, RatingErrors
from tagrec_cli.evaluation.metrics import get_metric_depth, parse_metric
from tagrec_cli.evaluation.ranking import rank_test_items
from tagrec_cli.evaluation.recommendations import Recommendations
from tagrec_cli.models import Model
from tagrec_cli.models.rating.base import RatingModel
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats
from tagrec_cli.support.errors import InputError

# Beyond this depth, counting the items that outrank each test item is faster than a top-k search.
MAX_TOP_K_DEPTH = 100


def evaluate_model(
    model: Model, split: Split, metric_names: Sequence[str], ablation: Ablation = NO_ABLATION
) -> dict[str, MetricResult]:
    """Compute the metrics of `model` on the test data of `split`."""
    held_out = compute_held_out_results(model, split, metric_names, ablation)
    return compute_metrics(held_out, metric_names)


def compute_held_out_results(
    model: Model, split: Split, metric_names: Sequence[str], ablation: Ablation = NO_ABLATION
) -> HeldOutResults:
    """Run `model` on the test data, and return the ranks or errors that `metric_names` need."""
    with threads.limit_cores():
        if split.train.task == "ranking" or not isinstance(model, RatingModel):
            return compute_test_ranks(Recommendations(model, split, ablation), split, metric_names)
        test = split.test
        context = ablation.apply_to_context(test.context, split.train.features)
        timestamps = ablation.apply_to_timestamps(test.time)
        predictions = model.predict_ratings(test.user, test.item, context, timestamps)
        return compute_rating_errors(predictions, split)


def compute_test_ranks(
    recommendations: Recommendations,
    split: Split,
    metric_names: Sequence[str],
    is_truncated: bool = False,
) -> HeldOutRanks:
    """Rank the test items of `split` to the depth that `metric_names` need.

    `is_truncated` means that `recommendations` lacks the scores of the items below that depth.
    """

    def collect_n_values(prefix: str) -> set[int]:
        return {parse_metric(name)[1] for name in metric_names if name.startswith(prefix)}

    depth = max(map(get_metric_depth, metric_names))
    return rank_test_items(
        recommendations,
        split,
        statistics_cutoffs={
            n for metric, n in map(parse_metric, metric_names) if metric.is_beyond_accuracy
        },
        diversity_cutoffs=collect_n_values("diversity"),
        sample_sizes=collect_n_values("sampled"),
        depth=int(depth) if is_truncated or depth <= MAX_TOP_K_DEPTH else None,
    )


def compute_rating_errors(predictions: Floats, split: Split) -> RatingErrors:
    """Compare `predictions` with the test ratings of `split`, which are in the same order."""
    has_known_user, has_known_item = split.known_masks
    return RatingErrors(
        users=split.test.user,
        items=split.test.item,
        errors=np.asarray(predictions, float) - split.test.value,
        is_known=has_known_user & has_known_item,
        user_count=len(split.users),
    )


def compute_metrics(
    held_out: HeldOutResults, metric_names: Sequence[str]
) -> dict[str, MetricResult]:
    """Compute each of `metric_names`, and raise an InputError if one is undefined."""
    results = compute_defined_metrics(held_out, metric_names)
    for name in metric_names:
        if name in results:
            continue
        cause = "it applies to none of the test interactions"
        if name.startswith("diversity"):
            cause = "no list has two items with tags"
        raise InputError(f"'{name}' is undefined on this split: {cause}. Remove it from 'metrics'.")
    return results


def compute_defined_metrics(
    held_out: HeldOutResults, metric_names: Sequence[str]
) -> dict[str, MetricResult]:
    """Compute `metric_names`, and omit the undefined ones, which a subset of the test may have."""
    results = {}
    for name in metric_names:
        metric, n = parse_metric(name)
        result = metric.compute(held_out, n)
        if not np.isnan(result.value):
            results[name] = result
    return results
