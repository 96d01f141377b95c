from tagrec_cli.support.arrays import Floats, Ints

def draw_rows(
    embeddings: Floats,
    first_row: int,
    indptr: Ints,
    rating_indices: Ints,
    terms: Ints,
    errors: Floats,
    noise_precision: float,
    means: Floats,
    precisions: Floats,
    offsets: Floats | None,
    normals: Floats,
    moments: Floats,
) -> None: ...
def draw_weights(
    indptr: Ints,
    entities: Ints,
    values: Floats,
    groups: Ints,
    ridges: Floats,
    noise: Floats | None,
    weights: Floats,
    residuals: Floats,
) -> None: ...
