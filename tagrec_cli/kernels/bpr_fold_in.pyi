from tagrec_cli.support.arrays import Floats, Ints

class FoldInSolver:
    def __init__(
        self, items: Floats, negatives: Ints, negative_embeddings: Floats, sample_weights: Floats
    ) -> None: ...
    def solve_rows(
        self,
        rows: Floats,
        indptr: Ints,
        indices: Ints,
        decays: Floats,
        tolerance: float,
        start: int,
        stop: int,
    ) -> None: ...
