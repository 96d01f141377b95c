"""The time-decayed popularity baseline."""

from typing import Annotated, Any

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.models import params
from tagrec_cli.models.ranking.pop import Pop
from tagrec_cli.models.ranking.preprocessing import get_logged_interactions
from tagrec_cli.models.ranking.recent_popularity import RecentPopularity
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import Floats
from tagrec_cli.support.schema import Section


class RecentPop(Pop):
    """Time-decayed popularity (trending items): the non-personalized baseline for temporal splits.

        score(j) = sum over the users of j of 0.5^(a / half_life),

    where a is the share of the training interactions that came later. With `allow_seen`, the sum is
    over all interactions with j. With no timestamps, or only positions, it equals `pop`.
    """

    key = "recent_pop"
    uses_order = True

    class Params(Section):
        half_life: float | None = params.param(
            None,
            "The half-life of an interaction's weight, as a share of all interactions. By default, "
            "it is the power of two from 1 to 1/1024 whose top 20 items best predict the last 15% "
            "of the training interactions, in five windows.",
            params.define_range(0.001, 1),
            requires="time",
            ge=1e-9,
            le=1e9,
        )

    half_life: Annotated[float | None, Stored()]

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self._count_interactions()

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        self._count_interactions()

    def get_fallback_scores(self) -> Floats:
        return self.popularity

    def get_details(self) -> dict[str, Any]:
        return {"half_life": self.half_life}

    def _count_interactions(self) -> None:
        """Set `popularity` to decayed counts, or to plain ones if the catalog has no timestamps."""
        catalog = self.catalog
        self.half_life = None
        self.popularity = catalog.item_counts.astype(np.float32)
        if catalog.interactions is not None and not catalog.has_position_times:
            interactions = get_logged_interactions(catalog)
            recent = RecentPopularity.fit(catalog, interactions, self.params.half_life)
            self.half_life = recent.half_life
            self.popularity = recent.compute_scores(catalog)
