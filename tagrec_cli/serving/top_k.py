"""Top-k recommendations for many queries, in parallel batches, with optional diversification."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from tagrec_cli.data.queries import Queries
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.retrieval.retrievers import TopK
from tagrec_cli.serving.quotas import Quotas
from tagrec_cli.support import progress, threads
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse, get_row_nonzeros

MAX_BATCH_ROWS = 200_000  # output rows that are held in memory at once
MAX_BLOCKS_PER_CORE = 16  # in one batch
EXTRA_DIVERSITY_CANDIDATES = 100  # beyond the k items that are returned

type Columns = dict[str, Any]
"""A batch of output rows, as arrays or lists of equal length by column name."""


@dataclass(frozen=True)
class TopKBatch:
    """A batch of top-k results as columns, with one row for each pair of a query and a result."""

    query_index: Ints
    rank: Ints  # starts at 1 for each query
    item: Ints  # an index into the catalog's items or, in a similarity search, its users or tags
    score: Floats


def iter_top_k(
    ranker: Ranker, queries: Queries, k: int, diversity: float = 0, quotas: Quotas | None = None
) -> Iterator[TopKBatch]:
    """Yield the top `k` items of all `queries`, in batches and in query order.

    A batch consists of blocks of queries, which are ranked in parallel. With `diversity` above 0,
    each query's best candidates are reranked by maximal marginal relevance. Those candidates are
    within the `quotas`, and so is any subset of them.
    """
    block_size = ranker.get_batch_size(k + EXTRA_DIVERSITY_CANDIDATES if diversity else k)
    k = min(k, ranker.item_count)

    def rank_block(block: slice) -> tuple[Ints, Floats]:
        """Return the items and scores of the queries in `block`. A missing item is -1."""
        block_queries = queries.take(np.arange(block.start, block.stop))
        if not diversity:
            return find_top_k_within_quotas(ranker, block_queries, k, quotas)
        candidates, scores = find_top_k_within_quotas(
            ranker, block_queries, k + EXTRA_DIVERSITY_CANDIDATES, quotas
        )
        tag_weights = queries.catalog.diversity_weights
        columns = np.array(
            [
                _select_by_mmr(query_candidates, query_scores, tag_weights, k, diversity)
                for query_candidates, query_scores in zip(candidates, scores, strict=True)
            ]
        )
        items = np.where(columns < 0, -1, np.take_along_axis(candidates, columns, axis=1))
        return items, np.take_along_axis(scores, columns, axis=1)

    blocks = threads.make_slices(len(queries), block_size)
    core_count = threads.get_core_count()
    blocks_per_batch = min(MAX_BATCH_ROWS // (k * block_size), MAX_BLOCKS_PER_CORE * core_count)
    blocks_per_batch = max(blocks_per_batch, core_count)
    with progress.create_bar("Recommending", len(queries), "user") as bar:
        for batch in threads.make_slices(len(blocks), blocks_per_batch):
            block_results = threads.run_parallel(rank_block, blocks[batch])
            items, scores = map(np.concatenate, zip(*block_results, strict=True))
            rows, columns = np.nonzero(items >= 0)
            first_query = blocks[batch.start].start
            yield TopKBatch(
                first_query + rows, columns + 1, items[rows, columns], scores[rows, columns]
            )
            bar.update(len(items))


def find_top_k_within_quotas(
    ranker: Ranker, queries: Queries, k: int, quotas: Quotas | None
) -> TopK:
    """Return each query's best `k` candidates that exceed none of the `quotas`."""
    if quotas is None:
        return ranker.find_top_k(queries, k)

    def retrieve(rows: Ints, count: int, allowed: Mask | None) -> TopK:
        return ranker.restrict_items(allowed).find_top_k(queries.take(rows), count)

    return quotas.find_top_k(retrieve, len(queries), k, ranker.allowed)


def _select_by_mmr(
    candidates: Ints, scores: Floats, tag_weights: Sparse, k: int, diversity: float
) -> Ints:
    """Select `k` of one query's `candidates` by maximal marginal relevance (MMR).

    Each step trades a candidate's score against its highest tag cosine with a selected item.
    `scores` is in descending order. Return indices into `candidates`, padded with -1.
    """
    is_candidate = candidates >= 0
    scores = scores[is_candidate]
    selected = np.full(k, -1, np.int32)
    if not len(scores):
        return selected
    relevance = (scores - scores[-1]) / max(scores[0] - scores[-1], 1e-12)

    # Keep only the columns of the candidates' tags, which are a small part of the vocabulary.
    weights = tag_weights[candidates[is_candidate]]
    used_tags, compact_columns = np.unique(weights.indices, return_inverse=True)
    shape = (len(scores), len(used_tags))
    weights = sparse.csr_array((weights.data, compact_columns, weights.indptr), shape)

    # Missing tags are no evidence of dissimilarity, so an untagged item gets the mean similarity.
    has_tags = np.diff(weights.indptr) > 0
    tagged_count = has_tags.sum()
    mean_similarity = 0.0
    if tagged_count > 1:
        similarity_sum = np.square(weights.sum(axis=0)).sum() - tagged_count
        mean_similarity = similarity_sum / (tagged_count * (tagged_count - 1))

    max_similarity = np.zeros(len(scores))
    for step in range(min(k, len(scores))):
        best = np.argmax((1 - diversity) * relevance - diversity * max_similarity)
        selected[step] = best
        columns, values = get_row_nonzeros(weights, int(best))
        best_weights = np.zeros(len(used_tags), np.float32)
        best_weights[columns] = values
        similarity = np.where(has_tags & has_tags[best], weights @ best_weights, mean_similarity)
        max_similarity = np.maximum(max_similarity, similarity)
        max_similarity[best] = np.inf  # prevents a second selection
    return selected
