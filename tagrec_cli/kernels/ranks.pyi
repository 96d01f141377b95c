from typing import Any

from tagrec_cli.support.arrays import Floats, Ints, Sparse

def is_all_finite(scores: Floats) -> bool: ...
def mask_excluded(scores: Floats, excluded_rows: Ints, indptr: Ints, indices: Ints) -> None: ...
def count_higher_and_tied(
    scores: Floats, indptr: Ints, targets: Ints, tie_order: Ints, counts: Ints
) -> None: ...
def select_top_columns(scores: Floats, tie_order: Ints, top_columns: Ints) -> None: ...
def select_top_nonzeros(
    matrix: Sparse,
    tie_order: Ints,
    allowed: Any,
    excluded_rows: Ints,
    indptr: Ints,
    indices: Ints,
    top_columns: Ints,
    top_scores: Floats,
) -> None: ...
