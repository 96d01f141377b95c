"""The benchmarks' inputs: real datasets for the small sizes, and synthetic ones for the large."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tagrec_cli import Data
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.data.dataset import Dataset, Task
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import Split, make_split
from tagrec_cli.datasets.fetch import get_data_directory
from tagrec_cli.experiment.config.config import load_config
from tagrec_cli.experiment.prepared_data import CACHE_FORMAT, prepare_data, prepare_dataset
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.models import MODELS
from tagrec_cli.support import archive
from tagrec_cli.support.arrays import Ints, binarize_matrix
from tagrec_cli.support.errors import InputError

Tables = tuple[pd.DataFrame, pd.DataFrame]
"""The interactions and the tag assignments of one dataset."""


class Dimensions(NamedTuple):
    user_count: int
    item_count: int
    interaction_count: int


MODEL_KEYS = [key for key in MODELS if key != "external"]
FACTORS_BY_SIZE = {"small": 20, "large": 64, "lastfm": 64, "wide": 64}
GENRE_COUNT = 100
TAG_COUNT = 2000
REFERENCE_DIMENSIONS = Dimensions(40_000, 50_000, 1_000_000)
LARGE_DIMENSIONS = Dimensions(200_000, 50_000, 5_400_000)  # about 5.1 million distinct pairs
DIMENSIONS_BY_SIZE = {
    "large": LARGE_DIMENSIONS,
    "wide": Dimensions(200_000, 1_000_000, 10_000_000),
    "dense": Dimensions(6000, 3700, 3_300_000),
}


def generate_tables(user_count: int, item_count: int, interaction_count: int) -> Tables:
    """Generate interactions with ratings and timestamps, and a tag for one in four of them.

    Each user prefers two genres, and item popularity is long-tailed.
    """
    rng = np.random.default_rng(0)
    activity = rng.lognormal(0, 0.9, user_count)
    counts_by_user = rng.multinomial(interaction_count, activity / activity.sum())
    users = rng.permutation(np.repeat(np.arange(user_count, dtype=np.int32), counts_by_user))

    preferred_genres = rng.integers(GENRE_COUNT, size=(user_count, 2), dtype=np.int32)
    genres = preferred_genres[users, rng.integers(2, size=interaction_count, dtype=np.int8)]
    has_random_genre = rng.random(interaction_count, np.float32) < 0.25
    genres[has_random_genre] = GENRE_COUNT * rng.random(has_random_genre.sum()) ** 2
    item_ranks = item_count // GENRE_COUNT * rng.random(interaction_count, np.float32) ** 2.5
    items = item_ranks.astype(np.int32) * GENRE_COUNT + genres

    user_biases = rng.normal(0, 0.5, user_count)
    item_biases = rng.normal(0, 0.5, item_count)
    noise = rng.normal(0, 0.7, interaction_count)
    deviations = user_biases[users] + item_biases[items] - 0.7 * has_random_genre + noise
    ratings = np.clip(np.rint(3.6 + deviations), 1, 5).astype(np.int8)
    timestamps = rng.integers(1_600_000_000, 1_700_000_000, interaction_count, dtype=np.int32)

    tagged_count = interaction_count // 4
    tag_ranks = TAG_COUNT // GENRE_COUNT * rng.random(tagged_count) ** 2
    tag_indices = tag_ranks.astype(np.int32) * GENRE_COUNT + genres[:tagged_count]
    tags = pd.Categorical.from_codes(tag_indices, [f"tag {index}" for index in range(TAG_COUNT)])
    return (
        pd.DataFrame({"user": users, "item": items, "value": ratings, "time": timestamps}),
        pd.DataFrame({"user": users[:tagged_count], "item": items[:tagged_count], "tag": tags}),
    )


def load_builtin_tables(name: str) -> Tables:
    """Load the timestamped interactions and the item tags of the built-in dataset `name`."""
    dataset = prepare_dataset(DataSpec(dataset=name), "ranking").unfiltered
    interactions = {
        "user": dataset.users[dataset.rows.user],
        "item": dataset.items[dataset.rows.item],
        "value": dataset.rows.value,
        "time": dataset.rows.time,
    }
    assignments = dataset.tag_assignments.take(dataset.tag_assignments.item >= 0)
    tags = {"item": dataset.items[assignments.item], "tag": dataset.tags[assignments.tag]}
    return pd.DataFrame(interactions), pd.DataFrame(tags)


def _generate_tables_for_pairs(users: Ints, items: Ints) -> Tables:
    """Generate ratings, timestamps and tags for the pairs (`users[i]`, `items[i]`)."""
    pair_count = len(users)
    interactions, tags = generate_tables(
        pair_count // 25, REFERENCE_DIMENSIONS.item_count, pair_count
    )
    return (
        interactions.assign(user=users, item=items),
        tags.assign(user=users[: len(tags)], item=items[: len(tags)]),
    )


def generate_short_histories() -> Tables:
    """Generate 150,000 users with two interactions each."""
    users = np.random.default_rng(0).permutation(np.arange(150_000).repeat(2))
    interactions, _ = generate_tables(*REFERENCE_DIMENSIONS)
    return _generate_tables_for_pairs(users, interactions["item"].to_numpy()[: len(users)])


def generate_few_users() -> Tables:
    """Generate 50 users, and 500,000 items with one interaction each."""
    rng = np.random.default_rng(0)
    users = rng.integers(50, size=500_000)
    items = rng.permutation(500_000)
    return _generate_tables_for_pairs(users, items)


def generate_crawler_user() -> Tables:
    """Generate 800,000 interactions, plus one user with every item of a catalog of 200,000."""
    interactions, tags = generate_tables(32_000, REFERENCE_DIMENSIONS.item_count, 800_000)
    crawler_interactions = interactions[:200_000].assign(user=32_000, item=np.arange(200_000))
    return pd.concat([interactions, crawler_interactions], ignore_index=True), tags


def generate_many_tags() -> Tables:
    """Generate the reference data, plus 300,000 tags that are each assigned once."""
    interactions, tags = generate_tables(*REFERENCE_DIMENSIONS)
    rare_names = [f"rare {index}" for index in range(300_000)]
    rare_tags = interactions[["user", "item"]].head(len(rare_names)).assign(tag=rare_names)
    return interactions, pd.concat([tags.astype({"tag": str}), rare_tags], ignore_index=True)


def generate_many_contexts() -> Tables:
    """Generate the reference data, plus a context feature with 100,000 categories."""
    interactions, tags = generate_tables(*REFERENCE_DIMENSIONS)
    categories = [f"location {index}" for index in range(100_000)]
    codes = np.random.default_rng(0).integers(len(categories), size=len(interactions))
    return interactions.assign(location=pd.Categorical.from_codes(codes, categories)), tags


REFERENCE_SHAPES: dict[str, Callable[[], Tables]] = {
    "reference": lambda: generate_tables(*REFERENCE_DIMENSIONS),
    # For the models that hold a dense item-item matrix.
    "reference-narrow": lambda: generate_tables(40_000, 10_000, 1_000_000),
}
STRESS_SHAPES: dict[str, Callable[[], Tables]] = {
    "two-rows-each": generate_short_histories,
    "few-users": generate_few_users,
    "one-huge-user": generate_crawler_user,
    "many-tags": generate_many_tags,
    "many-contexts": generate_many_contexts,
}


def load_shape_dataset(shape: str, task: Task) -> Dataset:
    """Load the dataset of `shape`, a key of `REFERENCE_SHAPES` or `STRESS_SHAPES`."""

    def build_dataset() -> Dataset:
        generate = (REFERENCE_SHAPES | STRESS_SHAPES)[shape]
        interactions, tags = generate()
        context = ["location"] if "location" in interactions else []
        return Data(interactions, tags, context=context).build_dataset(task)

    return _load_cached_dataset(f"{shape}_{task}", build_dataset)


@cache
def load_split(size: str, task: Task) -> Split:
    """Load the train/test split of the dataset `size`.

    `small` is filtered Last.fm for ranking and MovieLens 100K for rating, and `lastfm` is all of
    Last.fm. The other sizes are synthetic; of those, the rating benchmarks use only `large`.
    """
    if size == "small":
        config = load_config("lastfm_bprt.yaml" if task == "ranking" else "movielens_context.yaml")
        return make_split(prepare_data(config).filtered, SplitSpec(), 0)
    if size == "lastfm":
        return make_split(
            prepare_dataset(DataSpec(dataset="hetrec-lastfm"), task).filtered, SplitSpec(), 0
        )

    def build_dataset() -> Dataset:
        context = ["time_of_day", "weekday", "month"] if task == "rating" else []
        return Data(*generate_tables(*DIMENSIONS_BY_SIZE[size]), context=context).build_dataset(
            task
        )

    dataset = _load_cached_dataset(f"{size}_{task}", build_dataset)
    return make_split(dataset, SplitSpec(test=0.05), 0)


def _load_cached_dataset(name: str, build_dataset: Callable[[], Dataset]) -> Dataset:
    """Load the dataset `name` from the disk cache, or build and store it on a cache miss."""
    path = get_data_directory() / "prepared" / f"benchmark_{name}.npz"
    try:
        return archive.load(path, CACHE_FORMAT)
    except InputError:
        dataset = build_dataset()
        archive.save(path, CACHE_FORMAT, dataset)
        return dataset


def build_train_matrix(split: Split) -> sparse.csr_matrix:
    """Build the binary user-item matrix of `split.train`, as the baseline libraries take it."""
    return sparse.csr_matrix(binarize_matrix(get_catalog(split.train).seen))
