from typing import Any

from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse

def select_top_unordered(
    member_scores: list[Floats],
    allowed: Any,
    excluded_rows: Ints,
    indptr: Ints,
    indices: Ints,
    top_items: Ints,
) -> None: ...
def merge_candidates(
    proposed: Ints, shared: Ints, sample: Ints, sample_weights: Floats, excluded: Sparse
) -> tuple[Ints, Ints, Ints, Mask, Floats]: ...
def gather_inputs(
    lookups: list[Any],
    query_count: int,
    item_count: int,
    query_indices: Ints,
    items: Ints,
    out: Floats,
) -> None: ...
def rescale_scores(
    scores: Floats, indptr: Ints, means: Floats, scales: Floats, compression: float
) -> None: ...
def compute_moments(
    scores: Floats, indptr: Ints, weights: Floats, means: Floats, scales: Floats
) -> None: ...
def prune_below_mean(
    indptr: Ints, items: Ints, is_proposed: Any, scores: Floats
) -> tuple[Ints, Floats]: ...
