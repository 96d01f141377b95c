"""RP3beta, a random walk on the user-item graph."""

import numpy as np
from scipy import sparse

from tagrec_cli.models import params
from tagrec_cli.models.ranking.history import define_value_power
from tagrec_cli.models.ranking.item_weights import CollaborativeNeighborModel
from tagrec_cli.models.solvers.sparse_search import find_top_products
from tagrec_cli.support.arrays import binarize_matrix, divide_rows
from tagrec_cli.support.schema import Section


class RP3beta(CollaborativeNeighborModel):
    """A random walk on the user-item graph, with a popularity penalty (Paudel et al. 2016).

    The walk goes from the user's items to their users, and on to those users' items. With X the
    user-item matrix, n_i the user count of item i and d_v the item count of user v, the scores are
    X W, where

        W_ij = sum over the users v of both i and j of (1 / n_i)^alpha (1 / d_v)^alpha / n_j^beta,

    and each column keeps its `neighbours` largest off-diagonal entries. With `beta` at 0, this is
    P3alpha.
    """

    key = "rp3beta"

    class Params(Section):
        neighbours: int = params.param(
            200, "The number of weights kept in each column.", [50, 100, 200, 500], ge=1, le=2000
        )
        alpha: float = params.param(
            0.7,
            "The exponent of each transition probability.",
            params.define_range(0.2, 1.5, log=False),
            ge=0,
            le=2,
        )
        beta: float = params.param(
            0.3,
            "The exponent of the item popularity that divides a score.",
            params.define_range(0, 0.8, log=False),
            ge=0,
            le=2,
        )
        value_power: float = define_value_power(0.0)

    def learn_item_weights(self) -> None:
        """Find the largest entries of each column of W by a top-k search over dot products."""
        catalog = self.catalog
        alpha = self.params.alpha
        beta = self.params.beta
        item_degrees = np.maximum(catalog.item_counts, 1.0)
        user_vectors = divide_rows(
            binarize_matrix(catalog.seen), catalog.user_counts ** (alpha / 2)
        )
        # The dot products of these rows are W_ij n_j^(beta - alpha). They are symmetric, and have
        # the same order as W within each column.
        item_vectors = divide_rows(sparse.csr_array(user_vectors.T), item_degrees**alpha)
        all_items = np.arange(len(catalog.items))
        products = find_top_products(all_items, item_vectors, self.resolve_neighbor_count())
        columns = divide_rows(products, item_degrees ** (beta - alpha))
        self.weights = sparse.csr_array(columns.T)
