"""Synthetic listening data in which each user prefers two genres, and tags name the genres."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tagrec_cli.datasets.source import BuiltinDataset
from tagrec_cli.io.raw import RawData, create_id_column

GENRES = [
    "ambient",
    "blues",
    "country",
    "disco",
    "folk",
    "funk",
    "jazz",
    "metal",
    "opera",
    "punk",
    "reggae",
    "soul",
]
TAG_PREFIXES = ["", "classic ", "modern ", "live "]
USER_COUNT = 900
ITEM_COUNT = 720


def generate_data() -> RawData:
    """Generate the play counts, the tag assignments and the item names, from a fixed seed."""
    rng = np.random.default_rng(0)
    item_genres = rng.integers(len(GENRES), size=ITEM_COUNT)
    popularity = rng.lognormal(0, 0.7, ITEM_COUNT)
    plays = []
    tags = []
    for user in range(USER_COUNT):
        preferred_genres = rng.choice(len(GENRES), 2, replace=False)
        affinity = np.where(np.isin(item_genres, preferred_genres), 1, 0.02)
        probabilities = affinity * popularity / (affinity @ popularity)
        # Histories are short, so that tags can improve the recommendations.
        history_length = rng.integers(4, 15)
        for item in rng.choice(ITEM_COUNT, history_length, replace=False, p=probabilities):
            plays.append((user, item, 1 + rng.poisson(20 * affinity[item])))
        for item in rng.choice(ITEM_COUNT, 10, replace=False, p=probabilities):
            tag_genre = item_genres[item] if rng.random() < 0.9 else rng.integers(len(GENRES))
            prefix = TAG_PREFIXES[rng.integers(len(TAG_PREFIXES))]
            tags.append((user, item, prefix + GENRES[tag_genre]))

    names = [f"{GENRES[genre].title()} artist {item}" for item, genre in enumerate(item_genres)]
    items = pd.DataFrame(
        {"item": create_id_column(np.arange(ITEM_COUNT), "a"), "name": pd.Categorical(names)}
    )
    return RawData(
        _build_frame(plays, "value", "float"),
        tags=(_build_frame(tags, "tag", "category"),),
        items=items,
        value_kind="amounts",
    )


def _build_frame(rows: Sequence[tuple[object, ...]], column: str, dtype: str) -> pd.DataFrame:
    """Convert (user index, item index, value) `rows`, naming the value `column`, to a DataFrame."""
    frame = pd.DataFrame(rows, columns=["user", "item", column]).astype({column: dtype})
    return frame.assign(
        user=create_id_column(frame["user"], "u"), item=create_id_column(frame["item"], "a")
    )


DATASET = BuiltinDataset(
    summary="Generated play counts and tags, with planted genres; needs no network",
    tasks=("ranking",),
    terms="Generated data, free to use.",
    citation="",
    get_download_spec=None,
    read=lambda files, spec: generate_data(),
)
