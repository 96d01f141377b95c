"""The popularity baseline."""

from typing import Annotated

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import Queries
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.state import Stored
from tagrec_cli.retrieval.retrievers import Retriever, StaticRetriever
from tagrec_cli.support.arrays import Floats, Ints, select_rows


class Pop(RankingModel):
    """The most popular items: the non-personalized baseline.

    An item's score is the number of users with a positive training interaction with it.
    """

    key = "pop"

    popularity: Annotated[Floats, Stored("items")]

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.popularity = self.catalog.item_counts.astype(np.float32)

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        return np.tile(select_rows(self.popularity, items), (len(queries), 1))

    def build_retriever(self, tie_order: Ints) -> Retriever | None:
        return StaticRetriever(tie_order, self.popularity)

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        self.popularity = self.catalog.item_counts.astype(np.float32)

    def add_items(self, items: Ints) -> None:
        self.popularity = np.pad(self.popularity, (0, len(items)))
