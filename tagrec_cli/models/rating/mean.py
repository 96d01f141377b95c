"""The global mean baseline for rating prediction."""

from typing import Annotated

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.models.rating.base import RatingModel
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import Floats, Ints


class Mean(RatingModel):
    """The global mean of the training ratings: the baseline that any rating model must beat."""

    key = "mean"
    uses_context = False

    mean: Annotated[float, Stored()]

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.mean = float(data.rows.value.mean(dtype=float))

    def predict(self, users: Ints, items: Ints, context: Floats) -> Floats:
        return np.full(len(users), self.mean)
