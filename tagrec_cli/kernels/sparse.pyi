from tagrec_cli.support.arrays import Floats, Ints

def multiply_padded(
    indptr: Ints,
    indices: Ints,
    values: Floats,
    embeddings: Floats,
    base: Floats | None,
    out: Floats,
) -> None: ...
