"""The display names of items."""

import numpy as np
lazy import pandas as pd

from tagrec_cli.data.ids import encode_column
from tagrec_cli.support.arrays import Strings


def update_item_names(
    names: Strings | None, items: Strings, table: pd.DataFrame | None
) -> Strings | None:
    """Return the `names` of `items`, replaced by those in `table`. An empty cell keeps a name."""
    if names is None or table is None or "name" not in table:
        return names
    indices = encode_column(table["item"], items)
    new_names = table["name"].to_numpy(object)[indices >= 0]
    indices = indices[indices >= 0]
    # The reader fills an empty cell with the id.
    is_kept = (new_names == items[indices]) & (names[indices] != "")
    updated_names = names.copy()
    updated_names[indices] = np.where(is_kept, names[indices], new_names)
    return updated_names
