from tagrec_cli.support.arrays import Floats, Ints

class InnerProductIndex:
    def __init__(
        self,
        coordinates: Floats,
        tail_norms: Floats,
        max_norms: Floats,
        items: Ints,
        tail_starts: Ints,
        rotation: Floats,
    ) -> None: ...
    def search(
        self,
        queries: Floats,
        tie_order: Ints,
        allowed: Ints | None,
        excluded_rows: Ints,
        indptr: Ints,
        indices: Ints,
        top_items: Ints,
        top_scores: Floats,
    ) -> None: ...
