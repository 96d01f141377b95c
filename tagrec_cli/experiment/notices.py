"""Log messages and warnings about a run's data, models and splits."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from tagrec_cli.data.ablation import Ablation
from tagrec_cli.data.availability import find_available_rows
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.filters import apply_core_filter
from tagrec_cli.data.partition import apply_next_item, infer_given_method
from tagrec_cli.experiment.config.config import ComparisonConfig
from tagrec_cli.experiment.prepared_data import PreparedData
from tagrec_cli.models import Model, get_model_class
from tagrec_cli.support.messages import log, warn


def log_data_summary(comparison: ComparisonConfig, prepared: PreparedData) -> None:
    """Log the size of the filtered data, and warn about test data that is not scored."""
    data = apply_core_filter(apply_next_item(prepared.unfiltered, comparison.split))
    counts = data.count_entities()
    log.info(
        f"{counts['interactions']:,} interactions of {counts['users']:,} users "
        f"with {counts['items']:,} items; {_describe_item_signals(data, counts['tags'])}."
    )
    min_value = data.config.min_value or 0
    condition = f"below filter.min_value={min_value:g}" if min_value > 0 else "0 or less"
    non_positive_count = int((~data.feedback.is_positive).sum())
    if non_positive_count:
        log.info(
            f"{non_positive_count:,} more user-item pairs are not used as positives, because their "
            f"value is {condition}. A model never recommends those that are in its training data."
        )
    if early_count := np.count_nonzero(~find_available_rows(data, data.rows)):
        warn(
            f"{early_count:,} interactions precede their item's available_from. Models train on "
            "them, but they are not scored as test rows."
        )
    if data.given_test is not None and prepared.unfiltered.given_test is not None:
        dropped_count = len(prepared.unfiltered.given_test) - len(data.given_test)
        if dropped_count:
            warn(
                f"{dropped_count:,} test rows are not scored, "
                "because the filter removes their user or item."
            )
        non_positive_test_count = int((~data.binarize(data.given_test).is_positive).sum())
        if non_positive_test_count:
            warn(
                f"{non_positive_test_count:,} test pairs are not scored, "
                f"because their value is too low ({condition})."
            )
    log_comparison_notices(comparison, data)


def _describe_item_signals(data: Dataset, tag_count: int) -> str:
    """Describe the tags, words and embeddings of `data`. Beside content, 0 tags are omitted."""
    content = data.item_content
    descriptions = [f"{tag_count:,} tags"] if tag_count or content is None else []
    if content is not None and content.text:
        is_used = sum(field.counts.sum(axis=0) for field in content.text) > 0
        descriptions.append(f"{np.count_nonzero(is_used):,} distinct words")
    if content is not None and content.embedding is not None:
        descriptions.append(f"embeddings of {content.embedding.vectors.shape[1]:,} dimensions")
    return ", ".join(descriptions)


def log_comparison_notices(comparison: ComparisonConfig, data: Dataset) -> None:
    """Log where the models and the split method of `comparison` do not match `data`."""
    entries = comparison.fitted_models
    models = {entry.label: get_model_class(entry.model)(**entry.params) for entry in entries}
    ablations = {entry.label: Ablation(entry.without) for entry in entries}
    log_model_notices(models, ablations, data)
    method = comparison.split.method if data.given_test is None else infer_given_method(data)
    has_timestamps = data.rows.time is not None
    is_split_by_time = method == "temporal" or (method == "leave_one_out" and has_timestamps)
    is_split_by_time &= not data.has_position_times  # no tag can be dated against a position
    if is_split_by_time and any(model.reads_tags() for model in models.values()):
        _warn_about_untimed_tags(data, method)


def log_model_notices(
    models: Mapping[str, Model], ablations: Mapping[str, Ablation], data: Dataset
) -> None:
    """Log the signals that models need and `data` lacks, and which models use the context.

    `models` and `ablations` are keyed by model label. The models need not be fitted.
    """
    for label, ablation in ablations.items():
        if absent_signals := ablation.find_absent_signals(data):
            warn(
                f"The data has no {' or '.join(absent_signals)}, "
                f"so 'without' has no effect on {label}."
            )
    # With the target "tag", the tags are the ranked items and no side information.
    has_tags = len(data.tag_assignments.tag) or data.item_content is not None
    if not has_tags and data.config.target != "tag":
        tag_aware_labels = [label for label, model in models.items() if model.uses_tags]
        if tag_aware_labels:
            log.info(f"The data has no tags for {', '.join(tag_aware_labels)} to use.")
    if data.rows.time is None:
        sequential_labels = [label for label, model in models.items() if model.uses_order]
        if sequential_labels:
            warn(
                f"The data has no timestamps, "
                f"so {', '.join(sequential_labels)} cannot learn any order. "
                "For your own file, set 'time' to its timestamp column."
            )
    if data.features and models:
        _log_context_usage(models, ablations, data)


def log_unseen_counts(split_counts: list[dict[str, int]]) -> None:
    """Log how many test rows are cold-start, outside the catalog or also in the training data.

    `split_counts` has the interaction counts of each split. The messages give their totals.
    """
    totals: Counter[str] = Counter()
    for counts in split_counts:
        totals.update(counts)

    def format_test_rows(row_count: int) -> str:
        return f"{row_count:,} test rows ({row_count / totals['test']:.1%})"

    for entity_type in ("user", "item"):
        if unseen_count := totals[f"test_with_unseen_{entity_type}"]:
            log.info(
                f"{format_test_rows(unseen_count)} are of {entity_type}s without training data. "
                "They are scored like the others."
            )
    if outside_count := totals["test_outside_catalog"]:
        log.info(
            f"{format_test_rows(outside_count)} have an item outside the catalog, "
            "and count as misses."
        )
    if featureless_count := totals["test_with_undescribed_cold"]:
        message = (
            f"{format_test_rows(featureless_count)} are of cold users or items that have no tag or "
            "attribute to score them by. A user's own tag on a test pair would leak the pair, and "
            "is withheld."
        )
        if featureless_count / totals["test"] > 0.5:
            warn(message)
        else:
            log.info(message)
    if repeat_count := totals["repeats_of_training"]:
        warn(
            f"{repeat_count:,} held-out pairs are not scored, because they are already in their "
            "user's history. Set data.allow_seen to score repeat consumption."
        )


def _log_context_usage(
    models: Mapping[str, Model], ablations: Mapping[str, Ablation], data: Dataset
) -> None:
    """Log which models use the context features of `data`, or warn that none does."""
    feature_names = ", ".join(feature.name for feature in data.features)
    context_aware_labels = [
        label
        for label, model in models.items()
        if model.reads_context(dict(model.params)) and "context" not in ablations[label].hidden
    ]
    other_labels = ", ".join(label for label in models if label not in context_aware_labels)
    if not context_aware_labels:
        warn(
            f"No model here uses the context ({feature_names}): it has no effect on {other_labels}."
        )
        return
    suffix = f", and not by {other_labels}" if other_labels else ""
    log.info(f"The context ({feature_names}) is used by {', '.join(context_aware_labels)}{suffix}.")


def _warn_about_untimed_tags(data: Dataset, split_method: str) -> None:
    """Warn that tag assignments without a timestamp may leak across a split by time."""
    is_untimed = data.tag_assignments.find_untimed()
    is_on_pair = data.tag_assignments.find_pair_assignments()
    advice = "If the tags have timestamps, set 'time' to their column."
    pair_tag_count = int((is_untimed & is_on_pair).sum())
    if pair_tag_count:
        if split_method == "temporal":
            condition = "whose pair has an interaction before the cutoff"
        else:
            condition = "that are not on a test pair"
        warn(
            f"{pair_tag_count:,} tags by users have no timestamp. The training data includes those "
            f"{condition}, as if they preceded the test data. {advice}"
        )
    entity_tag_count = int((is_untimed & ~is_on_pair).sum())
    if entity_tag_count:
        warn(
            f"{entity_tag_count:,} tags of items or of users have no timestamp, "
            f"and count as known from the start. {advice}"
        )
