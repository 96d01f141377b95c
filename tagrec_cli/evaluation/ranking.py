"""Finding the ranks of the test items, in parallel batches of queries."""

from collections.abc import Collection

import numpy as np

from tagrec_cli.data.interactions import compute_pair_keys
from tagrec_cli.data.splits import Split
from tagrec_cli.evaluation.beyond_accuracy import TopKStatistics
from tagrec_cli.evaluation.held_out import HeldOutRanks
from tagrec_cli.evaluation.recommendations import Recommendations
from tagrec_cli.kernels import ranks
from tagrec_cli.retrieval.ranker import compute_batch_size
from tagrec_cli.support import progress, threads
from tagrec_cli.support.arrays import Floats, Ints, get_row_indices

MAX_SAMPLES_PER_CHUNK = 1_000_000


def rank_test_items(
    recommendations: Recommendations,
    split: Split,
    *,
    statistics_cutoffs: Collection[int],
    diversity_cutoffs: Collection[int],
    sample_sizes: Collection[int],
    depth: int | None,
) -> HeldOutRanks:
    """Rank each test item of `split` among the candidates of its query.

    `TopKStatistics` are collected for each k in `statistics_cutoffs`, with tag distances for those
    in `diversity_cutoffs`. Sampled percentiles are computed for each of `sample_sizes`. With a
    `depth`, only the top `depth` items are retrieved, and the other test items are unranked.
    """
    catalog = split.catalog  # the model's own catalog may lack the tags
    ranker = recommendations.ranker
    query_count = len(split.test_queries)
    allowed_items = recommendations.get_allowed_items()
    ground_truth = split.test_queries.ground_truth
    # The targets are the test items in the catalog. No model can rank the others.
    targets = ground_truth[:, : ranker.item_count] if len(split.unknown_items) else ground_truth

    target_ranks = np.full(targets.nnz, np.inf)
    target_midranks = np.full(targets.nnz, np.nan)
    target_percentiles = {sample_size: np.empty(targets.nnz) for sample_size in sample_sizes}
    candidate_counts = np.empty(query_count, np.int64)
    is_cold_user = np.empty(query_count, bool)
    top_k_statistics = {
        k: TopKStatistics(catalog, query_count, allowed_items, k, k in diversity_cutoffs)
        for k in statistics_cutoffs
    }

    def rank_batch(batch: slice) -> None:
        """Fill in the ranks and statistics of the queries in `batch`."""
        indptr = targets.indptr[batch.start : batch.stop + 1]
        nonzeros = slice(indptr[0], indptr[-1])
        rows = np.repeat(np.arange(len(indptr) - 1), np.diff(indptr))
        items = targets.indices[nonzeros]
        queries = recommendations.build_queries(batch)
        candidate_counts[batch] = ranker.count_candidates(queries)
        is_cold_user[batch] = queries.user_counts == 0
        if depth:
            top_items = recommendations.find_top_k(batch, queries, depth)
            hit_indices, hit_columns = np.nonzero(top_items[rows] == items[:, None])
            target_ranks[nonzeros][hit_indices] = hit_columns + 1
        else:
            scores = recommendations.score_all_items(batch, queries)
            target_ranks[nonzeros], target_midranks[nonzeros] = _compute_ranks(
                scores, indptr - indptr[0], items, ranker.tie_order
            )
            for sample_size, percentiles in target_percentiles.items():
                rng = np.random.default_rng([ranker.model.tie_seed, sample_size, batch.start])
                percentiles[nonzeros] = _sample_percentiles(
                    scores, rows, items, allowed_items, sample_size, rng
                )
            if statistics_cutoffs:
                top_items, _ = ranker.select_top_k(scores, max(statistics_cutoffs))
        for statistics in top_k_statistics.values():
            statistics.add_batch(batch, top_items)
        bar.update(batch.stop - batch.start)

    with progress.create_bar("Scoring", query_count, "query") as bar:
        batch_size = (
            ranker.get_batch_size(depth) if depth else compute_batch_size(ranker.item_count)
        )
        threads.run_parallel(rank_batch, split.test_queries.make_batches(catalog, batch_size))

    is_target = ground_truth.indices < ranker.item_count

    def expand_to_test_items(target_values: Floats, fill_value: Floats | float) -> Floats:
        """Return `target_values`, with `fill_value` for the test items outside the catalog."""
        values = np.full(ground_truth.nnz, fill_value, float)
        values[is_target] = target_values
        return values

    query_indices = get_row_indices(ground_truth)
    # A query's test items outside the catalog tie with each other, below all candidates.
    outside_counts = np.diff(ground_truth.indptr) - np.diff(targets.indptr)
    outside_midranks = candidate_counts + (1 + outside_counts) / 2
    item_ranks = expand_to_test_items(target_ranks, np.inf)
    midranks = expand_to_test_items(target_midranks, outside_midranks[query_indices])

    finite_ranks = item_ranks.clip(max=ranker.item_count + 1).astype(int)
    order = np.argsort(compute_pair_keys(query_indices, finite_ranks), kind="stable")
    test_items = ground_truth.indices[order]
    training_counts = np.pad(catalog.item_counts, (0, len(split.unknown_items)))
    return HeldOutRanks(
        query_indices=query_indices,
        items=test_items,
        values=ground_truth.data[order].astype(float),
        ranks=item_ranks[order],
        midranks=midranks[order],
        is_cold_item=training_counts[test_items] == 0,
        sampled_percentiles={
            sample_size: expand_to_test_items(percentiles, 1)[order]
            for sample_size, percentiles in target_percentiles.items()
        },
        query_users=split.test_queries.user,
        is_cold_user=is_cold_user,
        candidate_counts=candidate_counts,
        user_count=len(catalog.all_users),
        has_repeated_users=bool(split.train.features) or split.train.predicts_next_item,
        top_k_statistics=top_k_statistics,
    )


def _compute_ranks(
    scores: Floats, indptr: Ints, items: Ints, tie_order: Ints
) -> tuple[Ints, Floats]:
    """Return the ranks and midranks of `items`, which `indptr` assigns to the rows of `scores`."""
    counts = np.empty((len(items), 3), np.int32)
    ranks.count_higher_and_tied(scores, indptr, items, tie_order, counts)
    higher_counts, tie_counts, earlier_tie_counts = counts.T
    return 1 + higher_counts + earlier_tie_counts, 1 + higher_counts + tie_counts / 2


def _sample_percentiles(
    scores: Floats,
    rows: Ints,
    items: Ints,
    allowed_items: Ints,
    sample_size: int,
    rng: np.random.Generator,
) -> Floats:
    """For each pair of `rows` and `items`, return the fraction of a sample that scores higher.

    The sample has `sample_size` of `allowed_items`, less non-candidates and the item itself. A tie
    counts as half, and an empty sample gives 0.5.
    """
    percentiles = np.full(len(rows), 0.5)
    for chunk in threads.make_slices(len(rows), max(MAX_SAMPLES_PER_CHUNK // sample_size, 1)):
        chunk_rows = rows[chunk, None]
        chunk_items = items[chunk, None]
        shape = len(chunk_rows), sample_size
        samples = allowed_items[rng.integers(len(allowed_items), size=shape)]
        sample_scores = np.where(samples == chunk_items, -np.inf, scores[chunk_rows, samples])
        item_scores = scores[chunk_rows, chunk_items]
        higher_counts = (sample_scores > item_scores).sum(axis=1)
        tie_counts = (sample_scores == item_scores).sum(axis=1)
        valid_counts = (sample_scores > -np.inf).sum(axis=1)
        np.divide(
            higher_counts + tie_counts / 2,
            valid_counts,
            out=percentiles[chunk],
            where=valid_counts > 0,
        )
    return percentiles
