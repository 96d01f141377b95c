from tagrec_cli.support.arrays import Floats, Ints

def train_feedback(
    users: Floats,
    items: Floats,
    triples: Ints,
    learning_rate: float,
    decay: float,
    negative_weight: float,
) -> float: ...
def train_tag_ranking(
    users: Floats,
    items: Floats,
    user_tags: Floats,
    item_tags: Floats,
    posts: Ints,
    triples: Ints,
    learning_rate: float,
    decay: float,
) -> None: ...
