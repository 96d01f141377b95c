from tagrec_cli.support.arrays import Floats, Ints

def train_triples(
    users: Floats,
    items: Floats,
    triples: Ints,
    learning_rate: float,
    user_decay: Floats,
    item_decay: float,
    user_prior: Floats | None,
    item_prior: Floats | None,
) -> float: ...
