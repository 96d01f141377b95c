"""Comparing held-out interactions with the times from which their items are available."""

import time

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.support.arrays import Floats, Mask


def get_availability_times(data: Dataset, rows: Interactions) -> Floats | None:
    """Return the timestamps of `rows` if they can be compared with launch times of `data`."""
    return None if data.item_available_from is None or data.has_position_times else rows.time


def find_available_rows(data: Dataset, rows: Interactions) -> Mask:
    """Mark the `rows` whose item was available at their time or, if they have none, is now."""
    if data.item_available_from is None:
        return np.ones(len(rows), bool)
    timestamps = get_availability_times(data, rows)
    launch_times = data.item_available_from[rows.item]
    return launch_times <= (time.time() if timestamps is None else timestamps)
