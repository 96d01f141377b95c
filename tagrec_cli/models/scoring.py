"""Validating the scores that a model returns, and scoring pairs in batches of queries."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import ranks
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    build_csr_from_coo,
    get_row_indices,
    replace_values,
)
from tagrec_cli.support.errors import InputError
lazy from tagrec_cli.models.base import Model

PAIR_BATCH_SIZE = 64  # in queries, of whose scores only a few are needed


def convert_scores(model: Model, result: Any, dtype: type[np.floating]) -> Floats:
    """Convert what a scoring method of `model` returned to a dense, contiguous array."""
    is_sparse = not isinstance(result, np.ndarray) and sparse.issparse(result)  # which is slow
    try:
        return np.ascontiguousarray(result.toarray() if is_sparse else result, dtype)
    except (TypeError, ValueError) as error:
        problem = f"returned a {type(result).__name__}, which is not an array of scores ({error})"
        raise InputError(f"'{model.key}' {problem}.") from error


def validate_scores(model: Model, result: Any, query_count: int) -> Floats:
    """Return `result` as a finite, writable float32 array of shape (query_count, item_count)."""
    scores = convert_scores(model, result, np.float32)
    expected = query_count, len(model.catalog.items)
    if scores.shape != expected:
        raise InputError(f"'{model.key}' returned scores of shape {scores.shape}, not {expected}.")
    if not scores.flags.writeable:
        scores = scores.copy()
    if not ranks.is_all_finite(scores):
        raise model.create_divergence_error()
    return scores


def validate_candidates(model: Model, result: Any, query_count: int) -> Sparse:
    """Return `result` as a finite float32 CSR matrix that has each item at most once in a row."""
    item_count = len(model.catalog.items)
    expected = query_count, item_count
    if not sparse.issparse(result) or result.shape != expected:
        raise InputError(
            f"'{model.key}' must return its candidates as a sparse matrix of shape {expected}."
        )
    candidates = result.tocsr()
    items = candidates.indices
    if items.min(initial=0) < 0 or items.max(initial=0) >= item_count:
        raise InputError(f"'{model.key}' returned a candidate outside its catalog.")
    has_kernel_types = candidates.dtype == np.float32 and items.dtype == np.int32
    if not has_kernel_types or not candidates.has_canonical_format:
        candidates = build_csr_from_coo(
            get_row_indices(candidates), items, candidates.data, expected
        )
    candidates = replace_values(candidates, np.ascontiguousarray(candidates.data))
    return validate_finite_candidates(model, candidates)


def validate_finite_candidates(model: Model, candidates: Sparse) -> Sparse:
    """Return the float32 `candidates` of `model`, unless a score is NaN or infinite."""
    if not ranks.is_all_finite(candidates.data):
        raise model.create_divergence_error()
    return candidates


def score_pairs_in_batches(
    score_batch: Callable[[Queries, Ints, Ints], Floats],
    queries: Queries,
    query_indices: Ints,
    items: Ints,
) -> Floats:
    """Score each pair of `query_indices` and `items`, in parallel over batches of `queries`.

    `score_batch(batch, rows, items)` gets the pairs of one batch, with ascending `rows`.
    """
    order = np.argsort(query_indices, kind="stable")
    offsets = np.searchsorted(query_indices[order], np.arange(len(queries) + 1))
    scores = np.empty(len(items), np.float32)

    def score_slice(batch: slice) -> None:
        pairs = order[offsets[batch.start] : offsets[batch.stop]]
        batch_queries = queries.take(np.arange(batch.start, batch.stop))
        scores[pairs] = score_batch(batch_queries, query_indices[pairs] - batch.start, items[pairs])

    threads.run_parallel(score_slice, threads.make_slices(len(queries), PAIR_BATCH_SIZE))
    return scores
