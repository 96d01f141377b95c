from typing import Any

from numpy.typing import NDArray

from tagrec_cli.support.arrays import Floats, Ints, Sparse

def add_sparse_matrix(matrix: Sparse, out: Floats) -> None: ...
def get_entries(matrix: Sparse, rows: Ints, columns: Ints) -> Floats: ...
def add_sparse_product(left: Sparse, right: Sparse, out: Floats) -> None: ...
def add_dense_product(left: Sparse, right: Floats, out: Floats) -> None: ...
def add_lower_triangle(left: Sparse, right: Sparse, first_row: int, out: Floats) -> None: ...
def compute_entries(
    left: Sparse, right: Sparse, indptr: Ints, columns: Ints, sums: Floats, out: Floats
) -> None: ...
def add_row_products(
    left: Sparse, right: Sparse, right_rows: Ints, first_row: int, sums: Floats, out: Floats
) -> None: ...
def compute_cosines(
    left: Sparse, right: Sparse, left_rows: Ints, right_rows: Ints, sums: Floats, out: Floats
) -> None: ...
def compute_quadratic_forms(
    rows: Sparse, symmetric: Floats, first_row: int, out: Floats
) -> None: ...
def select_largest_products(
    left: Sparse,
    right: Sparse,
    first_row: int,
    excluded_columns: Ints | None,
    sums: Floats,
    columns: Ints,
    values: Floats,
) -> None: ...
def rank_largest_products(
    left: Sparse,
    right: Sparse,
    offsets: Floats,
    tie_order: Ints,
    allowed: NDArray[Any] | None,
    excluded_rows: Ints,
    indptr: Ints,
    indices: Ints,
    sums: Floats,
    tie_ranks: Ints,
    scores: Floats,
) -> None: ...
