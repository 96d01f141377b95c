"""The base class of the models that rank items from implicit feedback."""

from typing import ClassVar

import numpy as np

from tagrec_cli.data.dataset import Task
from tagrec_cli.data.queries import Queries
from tagrec_cli.models.base import Model
from tagrec_cli.support.arrays import Mask


class RankingModel(Model):
    """Ranks the items for a query, which may have another history than in training."""

    task: ClassVar[Task] = "ranking"

    def can_score(self, queries: Queries) -> Mask:
        is_scorable = super().can_score(queries)
        if not (queries.is_any_history_empty and self.uses_tags):
            return is_scorable
        has_only_tags = ~is_scorable & (np.diff(queries.assigned_tags.indptr) > 0)
        for has_history in (queries.has_training_history, ~queries.has_training_history):
            group = has_only_tags & has_history
            if group.any():
                is_scorable[group] = self.can_score_by_tags(queries.take(group))
        return is_scorable

    def can_score_by_tags(self, queries: Queries) -> Mask:
        """Mark the `queries`, which all have tags and no positives, that the model can score."""
        return np.ones(len(queries), bool)

    def can_serve_cold_start(self) -> bool:
        """Return whether the fitted model scores new users or items by context or attributes."""
        return False
