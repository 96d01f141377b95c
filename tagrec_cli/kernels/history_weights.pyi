from tagrec_cli.support.arrays import Floats, Ints, Sparse

def compute_confidence_weights(matrix: Sparse, exponent: float, max_log: float) -> Floats: ...
def compute_recency_windows(
    items: Ints,
    positions: Floats,
    times: Floats | None,
    starts: Ints,
    ends: Ints,
    width: int,
    reach: float,
) -> tuple[Ints, Floats]: ...
