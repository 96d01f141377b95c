from tagrec_cli.support.arrays import Floats, Ints, Sparse

class Groups:
    def __init__(self, keys: Ints, matrix: Sparse, totals: Floats) -> None: ...

class ContextCounts:
    def __init__(
        self,
        levels: Groups,
        users: Groups,
        user_levels: Groups,
        item_shares: Floats,
        max_compared_levels: int,
        pseudocount: float,
    ) -> None: ...
    def compute_ratios(
        self, users: Ints, levels: Ints, query_indices: Ints, items: Ints, scratch: Floats
    ) -> Floats: ...
