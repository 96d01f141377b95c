"""The random baseline."""

from typing import Annotated

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import NEW_USER, Queries
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import Floats, Ints, Mask


class Random(RankingModel):
    """A random ranking: the chance level that every model should exceed.

    Each training user has a separate ranking, which the seed determines. All others share one.
    """

    key = "random"

    seed: Annotated[int, Stored()]

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.seed = int(rng.integers(2**32))

    def can_score(self, queries: Queries) -> Mask:
        """Mark all `queries`, since the popularity fallback would perform better than chance."""
        return np.ones(len(queries), bool)

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        scores = np.empty((len(queries), len(self.catalog.items)), np.float32)
        for row, user in zip(scores, queries.users.tolist(), strict=True):
            rng = np.random.default_rng([self.seed, user - NEW_USER])
            rng.random(dtype=np.float32, out=row)
        return scores if items is None else scores[:, items]

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Do nothing: the scores do not depend on interactions."""

    def add_items(self, items: Ints) -> None:
        """Do nothing: `score_items` draws a score for every item of the catalog."""
