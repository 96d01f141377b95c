"""The times from which items are available, in epoch seconds. -inf means always."""

import numpy as np
lazy import pandas as pd

from tagrec_cli.data.ids import encode_column
from tagrec_cli.support.arrays import Floats, Strings


def align_launch_times(
    table: pd.DataFrame | None, items: Strings, previous: Floats | None = None
) -> Floats | None:
    """Return the `available_from` of each of `items` in `table`, or else its `previous` one.

    An empty cell keeps the previous time, so that a partial update releases no item early.
    """
    if table is None or "available_from" not in table:
        return previous
    launch_times = fill_launch_times(previous, len(items)).copy()
    indices = encode_column(table["item"], items)
    new_times = table["available_from"].to_numpy()
    is_provided = (indices >= 0) & np.isfinite(new_times)
    launch_times[indices[is_provided]] = new_times[is_provided]
    return launch_times


def fill_launch_times(launch_times: Floats | None, item_count: int) -> Floats:
    """Return `launch_times`, or if it is None those of items that are always available."""
    return np.full(item_count, -np.inf) if launch_times is None else launch_times
