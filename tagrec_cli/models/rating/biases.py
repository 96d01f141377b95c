"""The user and item bias baseline for rating prediction."""

from typing import Annotated

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import params
from tagrec_cli.models.rating.base import RatingModel
from tagrec_cli.models.solvers.shrinkage import get_variance_ratios
from tagrec_cli.models.state import Stored
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints
from tagrec_cli.support.schema import Section

# The fit has converged when no user bias changes by more than this fraction of the rating range.
RELATIVE_TOLERANCE = 1e-6
MAX_ITERATIONS = 200


class Biases(RatingModel):
    """The global mean rating plus a user bias and an item bias (Koren 2010).

    Alternating least squares minimizes

        sum (r_ui - mean - b_u - b_i)^2
            + user_regularization sum b_u^2 + item_regularization sum b_i^2.

    An unknown user or item has the bias 0.
    """

    key = "biases"
    uses_context = False

    class Params(Section):
        user_regularization: float | None = params.param(
            None,
            "The L2 penalty on the user biases. Default: the rating variance within users divided "
            "by the variance between users.",
            params.define_range(0.5, 50),
            ge=0.01,
            le=1e9,
        )
        item_regularization: float | None = params.param(
            None,
            "The L2 penalty on the item biases. Default: the same ratio for items.",
            params.define_range(0.5, 50),
            ge=0.01,
            le=1e9,
        )

    mean: Annotated[float, Stored()]
    # The last bias of each array is that of an unknown user or item.
    user_biases: Annotated[Floats, Stored("fitted users + 1")]
    item_biases: Annotated[Floats, Stored("fitted items + 1")]
    min_rating: Annotated[float, Stored()]
    max_rating: Annotated[float, Stored()]

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Solve for the item biases and the user biases in turn, until they converge."""
        users = data.rows.user
        items = data.rows.item
        ratings = data.rows.value.astype(float)
        self.mean = float(ratings.mean())
        self.min_rating = float(ratings.min())
        self.max_rating = float(ratings.max())
        residuals = ratings - self.mean
        tolerance = RELATIVE_TOLERANCE * (self.max_rating - self.min_rating)

        user_variance_ratio, item_variance_ratio = get_variance_ratios(data)
        user_penalty = self.params.user_regularization or user_variance_ratio
        item_penalty = self.params.item_regularization or item_variance_ratio
        user_divisors = np.bincount(users, minlength=len(data.users) + 1) + user_penalty
        item_divisors = np.bincount(items, minlength=len(data.items) + 1) + item_penalty

        self.user_biases = np.zeros(len(user_divisors))
        for _ in range(MAX_ITERATIONS):
            threads.check_interrupt()
            previous_biases = self.user_biases
            item_sums = np.bincount(items, residuals - self.user_biases[users], len(item_divisors))
            self.item_biases = item_sums / item_divisors
            user_sums = np.bincount(users, residuals - self.item_biases[items], len(user_divisors))
            self.user_biases = user_sums / user_divisors
            if np.abs(self.user_biases - previous_biases).max() <= tolerance:
                break

    def predict(self, users: Ints, items: Ints, context: Floats) -> Floats:
        ratings = self.mean + self.user_biases[users] + self.item_biases[items]
        return ratings.clip(self.min_rating, self.max_rating)

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        """Return the item biases, since clipped ratings would tie at the maximum rating."""
        if items is None:
            items = np.arange(len(self.catalog.items))
        return np.tile(self.item_biases[self.mask_untrained_items(items)], (len(queries), 1))
