from tagrec_cli.support.arrays import Floats, Ints

def solve_rows(
    rows: Floats,
    embeddings: Floats,
    indptr: Ints,
    indices: Ints,
    coefficients: Floats,
    eigenvalues: Floats,
    scale: Floats | None,
    ridge: float,
    precision: Floats | None,
    prior: Floats | None,
    rotation: Floats | None,
    step_count: int,
    start: int,
    stop: int,
) -> None: ...
