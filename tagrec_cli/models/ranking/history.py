"""The base class of the item-to-item models, and the confidence weights of a user's history."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import history_weights as history_kernel
from tagrec_cli.models import params
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    binarize_matrix,
    divide_rows,
    get_row_nonzeros,
    replace_values,
    select_rows,
)
from tagrec_cli.support.cache import Cache, cache_per_object

POPULARITY_PRIOR = 1e-12  # so small that it only breaks ties between items that score 0
MAX_LOG_CONFIDENCE = 3  # a factor of 20, so that one outlier value cannot dominate a fit
PART_CACHE_CAPACITY = 2  # per dataset and part, so that a hyperparameter search does not keep all


def define_exponent(
    default: float, description: str, requires: params.RequiredSignal | None = None
) -> Any:
    """Declare a hyperparameter that is an exponent between 0 and 1."""
    search = params.define_range(0, 0.6, log=False)
    return params.param(default, description, search, requires=requires, ge=0, le=1)


def define_value_power(default: float) -> Any:
    """Declare the hyperparameter that is the `exponent` of `compute_confidence_weights`."""
    return define_exponent(
        default,
        "The exponent of a pair's confidence weight, which grows with its value relative to the "
        "user's other values; 0 ignores values.",
        requires="values",
    )


def compute_confidence_weights(values: Sparse, exponent: float) -> Sparse:
    """Return ((1 + value) / its geometric mean over the user's pairs)^`exponent` for each pair.

    `values` has shape (user_count, item_count). A user whose values are all equal gets weights
    of 1. The logarithm of a weight is clipped to +-`MAX_LOG_CONFIDENCE`.
    """
    if not exponent:
        return binarize_matrix(values)
    weights = history_kernel.compute_confidence_weights(values, exponent, MAX_LOG_CONFIDENCE)
    return replace_values(values, weights)


def compute_relative_counts(counts: Ints) -> Floats:
    """Return 1 + `counts`, divided by its mean."""
    return ((1 + counts) / (1 + counts.mean())).astype(np.float32)


class HistoryModel(RankingModel):
    """Scores items from the query's history. It has no user parameters, so a new user needs no fit.

    For a query with tags but no positive item, the score is the cosine between the query's and the
    item's tag weights, times ln(2 + the item's user count). Items that score 0 are ordered by
    popularity.
    """

    uses_tags = True

    popularity_prior: Annotated[float, Stored()]  # the weight of an item's user count in its score
    _training_data: Dataset | None = None  # set only during `learn`

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.popularity_prior = POPULARITY_PRIOR
        self._training_data = data
        try:
            self.learn_item_weights()
        finally:
            del self._training_data

    def learn_item_weights(self) -> None:
        """Learn the item-to-item weights from `self.catalog`."""
        raise NotImplementedError

    def compute_shared_part[T](self, name: str, key: Hashable, compute: Callable[[], T]) -> T:
        """Return `compute()`, which fits on one dataset share if their `name` and `key` are equal.

        The dataset owns the cache, so that a served model does not keep it alive.
        """
        if self._training_data is None:  # in an update
            return compute()
        return _get_part_cache(self._training_data, name).get(key, compute)

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        self.learn_item_weights()

    def get_history_weights(self, queries: Queries) -> Sparse:
        """Return the weight of each history item, with shape (query_count, item_count)."""
        return _get_confidence_weights(queries, self.params.value_power)

    def score_histories(self, histories: Sparse, items: Ints | None) -> Floats:
        """Return a new array: `histories` times the item-to-item weights of `items`, or of all."""
        raise NotImplementedError

    def score_query_histories(self, queries: Queries, items: Ints | None) -> Floats:
        """Return `score_histories` for the histories of `queries`."""
        return self.score_histories(self.get_history_weights(queries), items)

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        """Score by history, or by tags where the history is empty, and add the popularity prior."""
        scores = self.score_query_histories(queries, items)
        if queries.is_any_history_empty:
            has_no_history = ~queries.has_positives
            query_tags = queries.user_tag_weights[has_no_history]
            item_tags = select_rows(self._popularity_weighted_tags, items)
            scores[has_no_history] = (query_tags @ item_tags.T).toarray()
        scores += self.get_prior_scores(items)
        return scores

    def get_prior_scores(self, items: Ints | None = None) -> Floats:
        """Return the popularity term that breaks ties, for `items` or for all items."""
        return self._prior_scores if items is None else self._prior_scores.take(items)

    def can_score_by_tags(self, queries: Queries) -> Mask:
        return queries.assigned_tags @ self._popularity_weighted_tags.sum(axis=0) > 0

    def explain_history(
        self, history_items: Ints, history_weights: Floats, item: int
    ) -> tuple[Floats, Floats]:
        """Return what each of `history_items`, and each tag of `item`, contributes to its score."""
        raise NotImplementedError

    def explain_query(self, query: Queries, items: Ints) -> list[Explanation]:
        """Attribute the score of each of `items` to the query's history and to the item's tags."""
        history = self.get_history_weights(query).copy()
        history.sum_duplicates()  # an item may recur among the latest interactions
        history_items, history_weights = get_row_nonzeros(history, 0)
        explanations = []
        for item in items:
            tags, tag_weights = get_row_nonzeros(self._popularity_weighted_tags, item)
            if len(history_items):
                item_contributions, tag_contributions = self.explain_history(
                    history_items, history_weights, item
                )
            else:
                item_contributions = np.empty(0, np.float32)
                tag_contributions = tag_weights * query.user_tag_weights.toarray()[0, tags]
            explanation = Explanation(
                items=_collect_nonzeros(history_items, item_contributions),
                tags=_collect_nonzeros(tags, tag_contributions),
            )
            explanations.append(explanation)
        return explanations

    @cached_property
    def _prior_scores(self) -> Floats:
        return np.float32(self.popularity_prior) * self.catalog.item_counts.astype(np.float32)

    @cached_property
    def _popularity_weighted_tags(self) -> Sparse:
        """Each item's tag weights times ln(2 + its user count), as (item_count, tag_count)."""
        return divide_rows(self.catalog.item_tag_weights, 1 / np.log(2 + self.catalog.item_counts))


@cache_per_object
def _get_part_cache(data: Dataset, name: str) -> Cache:
    return Cache(PART_CACHE_CAPACITY)


@cache_per_object
def _get_confidence_weights(queries: Queries, exponent: float) -> Sparse:
    return compute_confidence_weights(queries.seen, exponent)


def _collect_nonzeros(indices: Ints, values: Floats) -> dict[int, float]:
    """Return a dict from `indices` to `values`, without the values that are 0."""
    entries = zip(indices.tolist(), values.tolist(), strict=True)
    return {index: value for index, value in entries if value}
