"""The validation folds of a Blend: one, or several windows if one has too few distinct items."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.models.ensemble.basket_queries import sample_basket_queries
from tagrec_cli.models.ensemble.members import has_baskets
from tagrec_cli.models.ensemble.training_queries import (
    QuerySample,
    compute_effective_count,
    sample_queries,
)
from tagrec_cli.models.ensemble.validation import get_main_kind, make_validation_splits
from tagrec_cli.support.arrays import Sparse

MAX_FOLD_COUNT = 4
MIN_EFFECTIVE_ITEMS = 300  # among the held-out rows of all folds
MAX_TOTAL_ROWS = 500_000  # of several folds, since each one takes a fit of all members

# The other kinds of queries repeat the positives of these.
_TEST_KINDS = ("warm", "no_history", "cold_item", "cold_user", "session")


@dataclass(frozen=True)
class Fold:
    """Training data for the members, and held-out queries for the reranker."""

    train: Dataset
    samples: list[QuerySample]
    known_pairs: Sparse  # as in `ValidationSplits`

    @property
    def test_samples(self) -> list[QuerySample]:
        return [sample for sample in self.samples if sample.name in _TEST_KINDS]

    def count_positives(self) -> int:
        return sum(sample.positives.nnz for sample in self.test_samples)

    def count_effective_items(self) -> float:
        """Return the effective number of distinct items among the positives of warm items."""
        samples = [sample for sample in self.test_samples if sample.name != "cold_item"]
        items = [sample.positives.indices for sample in samples]
        return compute_effective_count(np.concatenate(items)) if items else 0


def generate_folds(
    data: Dataset,
    fraction: float,
    seed: int,
    withholds_items: bool,
    can_extend_histories: bool,
    rng: np.random.Generator,
) -> Iterator[Fold]:
    """Yield the fold that holds out `fraction` of `data`, and earlier windows if it needs those.

    A temporal window may have thousands of rows, but of only a few current items, as with news. A
    reranker that is trained on that window alone overfits to those items.
    """
    item_count = 0.0
    row_count = 0
    for _ in range(MAX_FOLD_COUNT):
        splits = make_validation_splits(data, fraction, seed, withholds_items)
        if splits is None:
            return
        samples = sample_queries(splits, get_main_kind(data), can_extend_histories, rng)
        if can_extend_histories and has_baskets(data):
            samples += filter(len, sample_basket_queries(splits, rng))
        fold = Fold(splits.warm.train, samples, splits.known_pairs)
        yield fold
        if splits.past is None:
            return
        item_count += fold.count_effective_items()
        row_count += len(data.rows)
        if item_count >= MIN_EFFECTIVE_ITEMS or row_count + len(splits.past.rows) > MAX_TOTAL_ROWS:
            return
        past = splits.past.drop_unused_ids()
        data = replace(past, has_published_catalog=data.has_published_catalog)
