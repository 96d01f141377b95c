"""SLIM, a sparse linear item-to-item model."""

from tagrec_cli.models import params
from tagrec_cli.models.ranking.history import compute_confidence_weights, define_value_power
from tagrec_cli.models.ranking.item_weights import CollaborativeNeighborModel
from tagrec_cli.models.solvers.elastic_net import fit_item_regressions
from tagrec_cli.support.schema import Section


class SLIM(CollaborativeNeighborModel):
    """A sparse linear model: a non-negative elastic net per item (Ning and Karypis 2011).

    With X the user-item matrix, the scores are X W, where W >= 0 has a zero diagonal and minimizes

        |X - X W|^2 / 2 + l1 sum(W) + l2 |W|^2 / 2.

    As in the paper's fsSLIM, feature selection limits each column to the `neighbours` items that
    would each reduce its loss most as the only predictor.
    """

    key = "slim"

    class Params(Section):
        l1: float = params.define_loss_weight(
            1.0,
            "The L1 penalty. Two items with at most this many users in common get no weight.",
            params.define_range(0.1, 10),
        )
        l2: float = params.param(
            200.0, "The L2 penalty.", params.define_range(10, 2000), ge=0.01, le=1e9
        )
        neighbours: int = params.param(
            300, "The maximum number of nonzero weights in each column.", ge=1, le=2000
        )
        value_power: float = define_value_power(0.0)
        max_gigabytes: float = params.param(
            4.0, "The memory limit for the dense matrix, in GB. Larger data is an error.", gt=0
        )

    def learn_item_weights(self) -> None:
        """Regress each item's column of the confidence weights on the other columns."""
        confidence = compute_confidence_weights(self.catalog.seen, self.params.value_power)
        self.weights = fit_item_regressions(
            confidence,
            self.params.l1,
            self.params.l2,
            self.params.neighbours,
            self.params.max_gigabytes,
        )
