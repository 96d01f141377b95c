"""The reranker's training batches: the positives of sampled queries, and negative sampling."""

from itertools import chain, starmap

import numpy as np

from tagrec_cli.data.interactions import compute_pair_keys, isin_sorted
from tagrec_cli.models.ensemble.candidates import CandidateSet
from tagrec_cli.models.ensemble.reranker import Reranker, TrainingBatch
from tagrec_cli.models.ensemble.second_stage import EnsembleComponents, RerankingBatch
from tagrec_cli.models.ensemble.training_queries import QuerySample
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    get_row_indices,
    take_rows,
)

BATCH_SIZE = 128  # in queries
LIST_LENGTH = 128  # positives and negatives; a multiple of the kernel's block size
MAX_POSITIVES_PER_QUERY = 32


def build_training_batches(
    sample: QuerySample,
    query_indices: Ints,
    known_pairs: Sparse,
    components: EnsembleComponents,
    initial_reranker: Reranker,
    rng: np.random.Generator,
) -> list[TrainingBatch]:
    """Return batches of `query_indices` of `sample`. `components` must not know its positives.

    `known_pairs` is that of `ValidationSplits`. `initial_reranker` orders the negatives for
    sampling.
    """
    ranks_cold_items = sample.is_rankable[components.warm_item_count :].any()

    def build_batches(task: tuple[slice, np.random.Generator]) -> list[TrainingBatch]:
        """Build batches with their own item sample; the network would overfit a shared one."""
        batch_slice, batch_rng = task
        indices = query_indices[batch_slice]
        queries = sample.build_queries(indices)
        pools = components.sample_pools(batch_rng)[: 1 + ranks_cold_items]
        batches = []
        # A model scores a batch in which either all queries have their training history, or none.
        for group in (queries.has_training_history, ~queries.has_training_history):
            if not group.any():
                continue
            query_batch = RerankingBatch(components, queries.take(group), pools)
            positives = sample.positives[indices[group]]
            ignored = positives
            if not components.catalog.allow_seen:
                ignored = known_pairs[sample.users[indices[group]]]
            batch = _build_batch(
                query_batch, positives, ignored, sample.is_rankable, initial_reranker, batch_rng
            )
            batch.positive_weights[:] *= sample.weight
            batches.append(batch)
        return batches

    slices = threads.make_slices(len(query_indices), BATCH_SIZE)
    tasks = zip(slices, rng.spawn(len(slices)), strict=True)
    return list(chain.from_iterable(threads.run_parallel(build_batches, tasks)))


def shuffle_queries(batches: list[TrainingBatch], rng: np.random.Generator) -> list[TrainingBatch]:
    """Move the lists of `batches`, which ends up empty, to new batches in a random order.

    A batch of only one kind of query would give a gradient that harms the other kinds.
    """
    query_count = sum(len(batch.inputs) for batch in batches)
    rows = rng.permutation(query_count)
    arrays = [
        np.empty((query_count, *array.shape[1:]), np.float32) for array in vars(batches[0]).values()
    ]
    while batches:
        batch = batches.pop()
        batch_rows, rows = np.split(rows, [len(batch.inputs)])
        for array, values in zip(arrays, vars(batch).values(), strict=True):
            array[batch_rows] = values
    batch_count = -(-query_count // BATCH_SIZE)
    parts = [np.array_split(array, batch_count) for array in arrays]
    return list(starmap(TrainingBatch, zip(*parts, strict=True)))


def _build_batch(
    query_batch: RerankingBatch,
    positives: Sparse,
    ignored: Sparse,
    is_rankable: Mask,
    initial_reranker: Reranker,
    rng: np.random.Generator,
) -> TrainingBatch:
    """Return a list for each query of `query_batch`, with its positives before its negatives.

    `positives` and `ignored`, which includes them, have shape (query_count, item_count). Negatives
    are the other items that `is_rankable` marks.
    """
    query_indices, list_indices, items, positive_weights = _sample_positives(positives, rng)
    negatives_start = list_indices.max() + 1
    negative_inputs, negative_weights = _sample_negatives(
        query_batch, ignored, is_rankable, initial_reranker, LIST_LENGTH - negatives_start, rng
    )

    query_count = positives.shape[0]
    input_count = initial_reranker.hidden_weights.shape[1]
    batch = TrainingBatch(
        inputs=np.zeros((query_count, input_count, LIST_LENGTH), np.float32),
        negative_weights=np.zeros((query_count, LIST_LENGTH), np.float32),
        positive_weights=np.zeros((query_count, LIST_LENGTH), np.float32),
        min_ranks=np.zeros((query_count, LIST_LENGTH), np.float32),
    )
    batch.inputs[query_indices, :, list_indices] = query_batch.compute_inputs(query_indices, items)
    batch.positive_weights[query_indices, list_indices] = positive_weights
    min_ranks = _compute_min_ranks(query_batch.candidate_set, query_indices, items)
    batch.min_ranks[query_indices, list_indices] = min_ranks
    batch.inputs[:, :, negatives_start:] = negative_inputs.transpose(0, 2, 1)
    batch.negative_weights[:, negatives_start:] = negative_weights
    return batch


def _compute_min_ranks(pairs: CandidateSet, query_indices: Ints, items: Ints) -> Floats:
    """Return 0 for each of `items` that is a candidate, and else half its query's candidate count.

    An item that no member retrieves ranks below the top candidates, whatever its reranker score.
    Its negatives are sampled sparsely, so without this bound the network could lower the loss by
    raising the scores of all such items.
    """
    candidate_keys = compute_pair_keys(pairs.query_indices, pairs.items)[pairs.is_candidate]
    is_candidate = isin_sorted(compute_pair_keys(query_indices, items), candidate_keys)
    candidate_queries = pairs.query_indices[pairs.is_candidate]
    candidate_counts = np.bincount(candidate_queries, minlength=len(pairs.indptr))
    return np.where(is_candidate, 0, candidate_counts[query_indices] / 2)


def _sample_positives(
    positives: Sparse, rng: np.random.Generator
) -> tuple[Ints, Ints, Ints, Floats]:
    """Sample up to MAX_POSITIVES_PER_QUERY items from each row of `positives`.

    Return each one's query index, index in that query's list, item, and weight. The weights of a
    query sum to the square root of its number of positives, times the values of `positives`.
    """
    query_indices = get_row_indices(positives)
    shuffled_order = np.lexsort([rng.random(len(query_indices)), query_indices])
    items = positives.indices[shuffled_order]
    list_indices = np.arange(len(query_indices)) - positives.indptr[query_indices]
    positive_counts = np.diff(positives.indptr)[query_indices]
    weights = np.sqrt(positive_counts) / np.minimum(positive_counts, MAX_POSITIVES_PER_QUERY)
    weights *= positives.data[shuffled_order]
    is_kept = list_indices < MAX_POSITIVES_PER_QUERY
    return query_indices[is_kept], list_indices[is_kept], items[is_kept], weights[is_kept]


def _sample_negatives(
    query_batch: RerankingBatch,
    ignored: Sparse,
    is_rankable: Mask,
    initial_reranker: Reranker,
    count: int,
    rng: np.random.Generator,
) -> tuple[Floats, Ints]:
    """Sample `count` negatives for each query, stratified by their rank under `initial_reranker`.

    All of the hardest negatives are kept, and a falling share of easier ones. Return their inputs,
    of shape (query_count, count, input_count), and the number of items that each represents.
    """
    pairs = query_batch.candidate_set
    is_ignored = pairs.find_stored_pairs(ignored)
    is_excluded = pairs.find_stored_pairs(take_rows(*query_batch.queries.get_exclusions()))
    launch_times = query_batch.queries.catalog.available_from
    if launch_times is not None:
        times = query_batch.queries.resolve_availability_times()
        is_excluded |= launch_times[pairs.items] > times[pairs.query_indices]
    negatives = np.flatnonzero(is_rankable[pairs.items] & ~(is_ignored | is_excluded))
    scores = initial_reranker.compute_scores(query_batch.candidate_inputs)[negatives]
    negatives = negatives[np.lexsort([-scores, pairs.query_indices[negatives]])]

    # Each pair covers as many ranks as its sample weight. The ranks run on across the queries.
    pair_weights = pairs.sample_weights[negatives]
    query_count = ignored.shape[0]
    rank_counts = np.bincount(pairs.query_indices[negatives], pair_weights, query_count).astype(int)
    rank_offsets = np.cumsum(rank_counts) - rank_counts
    edges = rank_offsets[:, None] + _compute_stratum_edges(rank_counts, count)
    stratum_sizes = np.diff(edges)
    sampled_ranks = edges[:, :-1] + rng.random(stratum_sizes.shape) * stratum_sizes
    sampled = np.searchsorted(np.cumsum(pair_weights, dtype=float), sampled_ranks, side="right")

    # An empty stratum at the very end selects this row.
    padding = np.zeros((1, initial_reranker.hidden_weights.shape[1]), np.float32)
    inputs = np.append(query_batch.candidate_inputs[negatives], padding, axis=0)
    return inputs[sampled], stratum_sizes


def _compute_stratum_edges(rank_counts: Ints, stratum_count: int) -> Ints:
    """Return the edges that divide each of `rank_counts` into `stratum_count` strata.

    The first strata have one rank each, and the later ones grow geometrically.
    """
    steps = np.arange(stratum_count + 1)
    geometric_edges = np.rint(rank_counts[:, None] ** (steps / stratum_count)) * (steps > 0)
    edges = np.maximum(steps, geometric_edges)
    return np.minimum(edges, rank_counts[:, None]).astype(int)
