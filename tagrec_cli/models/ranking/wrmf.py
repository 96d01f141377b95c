"""Weighted regularized matrix factorization (WRMF) for one-class implicit feedback."""

from functools import cached_property
from typing import Literal

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import params
from tagrec_cli.models.ranking.als import ALSModel
from tagrec_cli.models.solvers.least_squares import LossTerm
from tagrec_cli.support.arrays import Floats


class WRMF(ALSModel):
    """Weighted matrix factorization for one-class implicit feedback (Pan et al. 2008).

    Let R_ui be 1 for a positive pair and 0 otherwise. Alternating least squares (ALS) minimizes,
    over all entries,

        sum w_ui (R_ui - U_u . V_i)^2 + lambda (|U|^2 + |V|^2).

    Positive pairs have the weight 1. Missing entries have the mean weight `missing_weight`. Their
    weights are uniform, proportional to the user's number of items, or proportional to the number
    of users who do not have the item.
    """

    key = "wrmf"
    divergence_parameter = "missing_weight"

    class Params(ALSModel.Params):
        regularization: float = params.define_regularization(2.0, params.define_range(0.1, 10))
        missing_weight: float = params.param(
            0.03, "The mean weight of a missing entry.", params.define_range(0.003, 0.3), gt=0, le=1
        )
        weighting: Literal["uniform", "user", "item"] = params.param(
            "uniform", "The weighting scheme for missing entries."
        )

    def build_user_terms(self, users: Catalog | Queries) -> list[LossTerm]:
        """Return the user-item term, with its missing entries weighted by `params.weighting`."""
        user_scales = None
        item_scales = None
        if self.params.weighting == "user":
            trained_user_count = self.catalog.user_index.trained_count
            pair_count = self.catalog.seen.indptr[trained_user_count]
            mean_history_length = pair_count / trained_user_count
            user_scales = (users.user_counts / mean_history_length).astype(np.float32)
        if self.params.weighting == "item":
            item_scales = self._item_scales
        term = LossTerm(
            "user",
            "item",
            users.seen,
            weight=1,
            missing_weight=self.params.missing_weight,
            row_scale=user_scales,
            column_scale=item_scales,
        )
        return [term]

    @cached_property
    def _item_scales(self) -> Floats:
        """Each item's number of missing entries, divided by the mean over the training items."""
        catalog = self.catalog
        missing_counts = np.maximum(catalog.user_index.trained_count - catalog.item_counts, 0)
        mean_count = missing_counts[: catalog.item_index.trained_count].mean()
        return (missing_counts / max(mean_count, 1e-9)).astype(np.float32)
