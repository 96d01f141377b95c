from tagrec_cli.support.arrays import Floats, Ints

def shuffle_ratings(rows: Ints, start: int, stop: int, window: int, seed: int) -> None: ...
def train_ratings(
    users: Floats,
    items: Floats,
    contexts: Floats,
    levels: Ints | None,
    rows: Ints,
    learning_rate: float,
    decay: float,
    bias_decay: float,
    has_biases: bool,
    context_mean: float,
) -> float: ...
def shrink_rows(
    embeddings: Floats,
    rows: Ints,
    mean: Floats,
    offsets: Floats | None,
    axis: Floats,
    parallel_rate: float,
    orthogonal_rate: float,
    sums: Floats,
) -> None: ...
