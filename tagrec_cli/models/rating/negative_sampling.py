"""The conversion of implicit feedback to ratings of 1 and 0, from which a rating model can rank."""

from dataclasses import replace

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.support.arrays import Floats

PROJECTION_COUNT = 8


def add_sampled_negatives(data: Dataset, negative_count: int, rng: np.random.Generator) -> Dataset:
    """Return a rating dataset with a 1 for each positive, and `negative_count` copies that are 0.

    The item of a copy is sampled uniformly from the items that have a positive interaction. It may
    be a positive of the same user: the expected rating still increases with the probability of a
    positive interaction.
    """
    interactions = data.feedback.get_effective_interactions()
    positives = interactions.filter_rows(interactions.value > 0)
    copies = positives.take(np.repeat(np.arange(len(positives)), negative_count))
    sampled_items = rng.choice(np.unique(positives.item), len(copies))
    ones = replace(positives, value=np.ones(len(positives)))
    zeros = replace(copies, item=sampled_items, value=np.zeros(len(copies)))
    ratings = ones.concatenate(zeros).sort_rows()
    return replace(data, task="rating", has_sampled_negatives=True, rows=ratings)


def project_item_choices(data: Dataset, rng: np.random.Generator) -> Floats:
    """Return random projections of the chosen items, with the shape (PROJECTION_COUNT, row_count).

    They are the regression tree's targets for `data` from `add_sampled_negatives`, whose mean
    rating is the same in every context. A projection gives each item a random sign. The target of a
    positive is its item's sign minus the user's mean sign, and that of a negative is 0. The targets
    thus differ between contexts in which the same users choose different items.
    """
    users = data.rows.user
    is_positive = data.rows.value > 0
    positive_counts = np.bincount(users, is_positive).clip(min=1)
    item_signs = rng.choice(np.array([-1, 1], np.float32), (PROJECTION_COUNT, len(data.items)))
    projections = item_signs[:, data.rows.item]
    for projection in projections:
        user_means = np.bincount(users, projection * is_positive) / positive_counts
        projection -= user_means[users]
        projection *= is_positive
    return projections
