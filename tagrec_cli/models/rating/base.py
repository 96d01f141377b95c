"""The base class of the models that predict ratings."""

from typing import ClassVar

import numpy as np

from tagrec_cli.data.dataset import Task
from tagrec_cli.data.queries import Queries
from tagrec_cli.models.base import Model
from tagrec_cli.support.arrays import Floats, Ints, Mask

UNKNOWN_INDEX = -1


class RatingModel(Model):
    """Predicts a rating for a user, an item and a context."""

    task: ClassVar[Task] = "rating"
    uses_context: ClassVar[bool] = True

    def predict(self, users: Ints, items: Ints, context: Floats) -> Floats:
        """Return a finite rating within the training range for each row of the arguments.

        An index of -1 is an unknown user or item, and a NaN in `context` is a missing value.
        """
        raise NotImplementedError

    def predict_ratings(
        self, users: Ints, items: Ints, context: Floats, time: Floats | None = None
    ) -> Floats:
        """Return what `predict` does, but also accept users and items added after the fit.

        By default these count as unknown, and the timestamps in `time` are ignored.
        """
        users = np.where(users < self.catalog.user_index.trained_count, users, UNKNOWN_INDEX)
        return self.predict(users, self.mask_untrained_items(items), context)

    def get_recommended_ratings(
        self,
        queries: Queries,
        is_scorable: Mask,
        query_indices: Ints,
        items: Ints,
        scores: Floats,
    ) -> Floats:
        """Return the ratings of recommended `items`, which have `scores` for `query_indices`."""
        item_queries = queries.take(query_indices)
        return self.predict_ratings(
            item_queries.all_user_indices, items, item_queries.full_context()
        )

    def mask_untrained_items(self, items: Ints) -> Ints:
        """Return `items` with -1 in place of each item that was added after the fit."""
        return np.where(items < self.catalog.item_index.trained_count, items, UNKNOWN_INDEX)

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        """Return each query's ratings minus its first rating, to preserve float32 precision."""
        if items is None:
            items = np.arange(len(self.catalog.items))
        pair_users = np.repeat(queries.users, len(items))
        pair_items = np.tile(items, len(queries))
        pair_context = np.repeat(queries.full_context(), len(items), axis=0)
        ratings = self.predict_ratings(pair_users, pair_items, pair_context)
        ratings = np.asarray(ratings, float).reshape(len(queries), len(items))
        return ratings - ratings[:, :1]

    def add_items(self, items: Ints) -> None:
        """Do nothing, since new `items` are predicted as unknown items."""

    def warn_about_context(self, context: Floats) -> None:
        """Warn about the values in `context`, one row of a request, that the model cannot use."""
