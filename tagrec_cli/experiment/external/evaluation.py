"""Computing a job's result from the scores in another tool's file."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np

from tagrec_cli.data.interactions import compute_pair_keys, find_stored_entries, isin_sorted
from tagrec_cli.data.launch_times import fill_launch_times
from tagrec_cli.data.splits import Split
from tagrec_cli.evaluation.evaluator import compute_rating_errors, compute_test_ranks
from tagrec_cli.evaluation.metrics import get_metric_depth
from tagrec_cli.evaluation.recommendations import ExternalRecommendations
from tagrec_cli.experiment.external.reading import (
    SPLIT_MISMATCH_ADVICE,
    ExternalScores,
    read_scores,
)
from tagrec_cli.experiment.external.spec import ExternalFile
from tagrec_cli.experiment.jobs.job import Experiment, Job
from tagrec_cli.experiment.jobs.result import JobResult, combine_windows
from tagrec_cli.models.ranking.pop import Pop
from tagrec_cli.support.arrays import (
    Ints,
    Mask,
    Sparse,
    build_csr_from_coo,
    get_row_indices,
    pad_rows,
)
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import warn

QUERIES_PER_BATCH = 4096


def evaluate_external_file(job: Job, experiment: Experiment) -> JobResult:
    """Evaluate the file that the parameters of `job` name, or in a backtest one for each window."""
    assert job.split_index is not None
    spec = ExternalFile(**job.params)
    timeline = experiment.timeline
    split_count = len(timeline.windows) if timeline else experiment.split_count
    if split_count > 1 and spec.get_split_path(0) == spec.get_split_path(1):
        raise InputError(
            f"{job.label}: there are {split_count} splits, and each needs its own file. "
            "Put {split} in the path, as a placeholder for the split's index."
        )
    if timeline is None:
        return _evaluate_split(spec, job.split_index, experiment)
    result = combine_windows(
        _evaluate_split(spec, window.split_index, experiment) for window in timeline.windows
    )
    counts: Counter[str] = Counter()
    for window in result.windows:
        counts.update(window.details["external"])
    return replace(result, details={"external": dict(counts)})


def _evaluate_split(spec: ExternalFile, split_index: int, experiment: Experiment) -> JobResult:
    split = experiment.get_split(split_index)
    if split.train.task == "rating":
        file_scores = read_scores(spec, split_index, split, split.test.user, split.test.context)
        return _evaluate_ratings(file_scores, split, experiment)
    queries = split.test_queries
    file_scores = read_scores(spec, split_index, split, queries.user, queries.context)
    return _evaluate_recommendations(file_scores, spec.cutoff, split, experiment)


def _evaluate_ratings(
    file_scores: ExternalScores, split: Split, experiment: Experiment
) -> JobResult:
    """Evaluate predicted ratings, clipped to the training range as those of every model are."""
    path = file_scores.path
    file_keys = compute_pair_keys(file_scores.context_group, file_scores.item)
    test_keys = compute_pair_keys(file_scores.query_groups, split.test.item)
    is_missing = ~isin_sorted(test_keys, file_keys)
    if is_missing.any():
        user = split.users[split.test.user[is_missing][0]]
        item = split.items[split.test.item[is_missing][0]]
        raise InputError(
            f"{path} does not match the split: it lacks {is_missing.sum():,} of the "
            f"{len(test_keys):,} test rows, such as that of user {user!r} and item {item!r}. "
            f"{SPLIT_MISMATCH_ADVICE}"
        )
    predictions = file_scores.score[np.searchsorted(file_keys, test_keys)]
    if np.isinf(predictions).any():  # clipping would hide a fit that diverged
        raise InputError(f"{path} predicts an infinite rating.")
    training_ratings = split.train.rows.value
    predictions = predictions.clip(training_ratings.min(), training_ratings.max())
    errors = compute_rating_errors(predictions, split)
    return experiment.build_test_result(errors, split, experiment.metrics)


def _evaluate_recommendations(
    file_scores: ExternalScores, cutoff: int | None, split: Split, experiment: Experiment
) -> JobResult:
    """Evaluate recommendation lists without their non-candidates, to the depth that they cover.

    `cutoff` is the list length that the tool was asked for, if the config states it.
    """
    path = file_scores.path
    pop_model = Pop().fit(split.train, experiment.split_spec.seed)
    recommendations = ExternalRecommendations(pop_model, split)
    scores = _build_score_matrix(file_scores, len(split.items))
    if not scores.nnz:
        raise InputError(
            f"{path} does not match the split: it has none of its test queries. "
            f"{SPLIT_MISMATCH_ADVICE}"
        )
    query_indices = get_row_indices(scores)
    is_seen, is_available, candidate_counts = _match_candidates(recommendations, scores)
    is_allowed = np.isin(scores.indices, recommendations.get_allowed_items())
    is_candidate = ~is_seen & is_available & is_allowed
    shape = scores.shape[0], recommendations.ranker.item_count
    recommendations.candidate_scores = build_csr_from_coo(
        query_indices[is_candidate], scores.indices[is_candidate], scores.data[is_candidate], shape
    )

    lengths = np.diff(scores.indptr)
    filtered_lengths = np.diff(recommendations.candidate_scores.indptr)
    is_complete = filtered_lengths == candidate_counts
    is_missing = (lengths == 0) & ~is_complete
    counts = {
        "missing_queries": int(is_missing.sum()),
        "seen_items": int(is_seen.sum()),
        "other_non_candidates": int((~is_candidate & ~is_seen).sum()),
    }
    _warn_about_mismatches(path, counts, len(lengths))

    depth = _compute_known_depth(lengths, filtered_lengths, is_complete, cutoff)
    metric_names = [name for name in experiment.metrics if get_metric_depth(name) <= depth]
    skipped_names = [name for name in experiment.metrics if name not in metric_names]
    if skipped_names:
        message = (
            f"{path} determines only the top {depth:,} of every list, which is too few for "
            f"{', '.join(skipped_names)}."
        )
        if cutoff is None and lengths[lengths > 0].min() < lengths.max():
            message += (
                " If the tool had no more items for its shorter lists, set 'cutoff' to the "
                "requested length."
            )
        if not metric_names:
            raise InputError(f"{message} Write longer lists, or add a metric with a smaller n.")
        warn(message)
    ranks = compute_test_ranks(recommendations, split, metric_names, is_truncated=depth < np.inf)
    result = experiment.build_test_result(ranks, split, metric_names)
    return replace(result, details={"external": counts})


def _build_score_matrix(file_scores: ExternalScores, item_count: int) -> Sparse:
    """Return a matrix of shape (query_count, item_count) that orders items as the file does.

    Each score becomes its ascending dense rank in its list, which float32 holds without new ties.
    """
    order = np.lexsort([file_scores.score, file_scores.context_group])
    context_groups = file_scores.context_group[order]
    scores = file_scores.score[order]
    distinct_score_counts = np.cumsum(np.append(True, scores[1:] != scores[:-1]))
    group_starts = np.searchsorted(context_groups, context_groups)
    dense_ranks = 1 + distinct_score_counts - distinct_score_counts[group_starts]
    group_count = max(context_groups.max(), file_scores.query_groups.max()) + 1
    shape = group_count, item_count
    matrix = build_csr_from_coo(context_groups, file_scores.item[order], dense_ranks, shape)
    return matrix[file_scores.query_groups]


def _match_candidates(
    recommendations: ExternalRecommendations, scores: Sparse
) -> tuple[Mask, Mask, Ints]:
    """Mark the entries of `scores` that their query excludes, and those available at its time.

    Return each query's number of candidates too.
    """
    masks = []
    availability_times = []
    candidate_counts = []
    catalog = recommendations.ranker.model.catalog
    for batch in recommendations.split.test_queries.make_batches(catalog, QUERIES_PER_BATCH):
        queries = recommendations.build_queries(batch)
        excluded, rows = queries.get_exclusions()
        batch_scores = scores[batch]
        query_indices = get_row_indices(batch_scores)
        masks.append(find_stored_entries(excluded[rows], query_indices, batch_scores.indices))
        candidate_counts.append(recommendations.ranker.count_candidates(queries))
        availability_times.append(queries.resolve_availability_times()[query_indices])
    launch_times = fill_launch_times(catalog.available_from, len(catalog.items))
    launch_times = pad_rows(launch_times, scores.shape[1])  # for the items outside the catalog
    is_available = launch_times[scores.indices] <= np.concatenate(availability_times)
    return np.concatenate(masks), is_available, np.concatenate(candidate_counts)


def _compute_known_depth(
    lengths: Ints, filtered_lengths: Ints, is_complete: Mask, cutoff: int | None
) -> float:
    """Return how many top ranks the file determines for every query.

    `filtered_lengths` counts only candidates, and `is_complete` marks the lists that have them all.
    """
    if is_complete.all():
        return np.inf
    is_truncated = ~is_complete & (lengths >= (cutoff or 1))
    return int(filtered_lengths[is_truncated].min(initial=cutoff or filtered_lengths.max()))


def _warn_about_mismatches(path: Path, counts: dict[str, int], query_count: int) -> None:
    """Warn about the queries that the file lacks, and about the items that were removed."""
    if missing_count := counts["missing_queries"]:
        warn(
            f"{path} has no list for {missing_count:,} of the {query_count:,} test queries. "
            "They count as having no hit."
        )
    if seen_count := counts["seen_items"]:
        warn(
            f"{path} lists {seen_count:,} items that their users have in training, which are "
            "removed. If the tool excludes such items itself, it was trained on another split, "
            "and test data has leaked into it."
        )
    if other_count := counts["other_non_candidates"]:
        warn(
            f"{path} lists {other_count:,} items that are not candidates in this split, which are "
            "removed."
        )
