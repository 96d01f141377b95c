import numpy as np
from numpy.typing import NDArray

from tagrec_cli.support.arrays import Floats, Ints

def fit_regressions(
    gram: Floats,
    first_item: int,
    candidates: Ints,
    l1: float,
    l2: float,
    tolerance: float,
    max_sweeps: int,
    scratch: Floats,
    is_gathered: NDArray[np.uint8],
    weights: Floats,
) -> None: ...
