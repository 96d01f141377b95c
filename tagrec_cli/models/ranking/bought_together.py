"""Items that are bought together: co-occurrence within sessions, baskets or orders."""

from typing import Annotated

import numpy as np
from scipy import sparse

from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import params
from tagrec_cli.models.ranking.history import compute_relative_counts, define_exponent
from tagrec_cli.models.ranking.item_weights import CollaborativeNeighborModel
from tagrec_cli.models.ranking.preprocessing import get_logged_interactions, select_positives
from tagrec_cli.models.solvers.sparse_search import find_top_products
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import (
    Sparse,
    binarize_matrix,
    build_csr_from_coo,
    divide_rows,
    get_row_lengths,
    mask_rows,
)
from tagrec_cli.support.schema import Section


class BoughtTogether(CollaborativeNeighborModel):
    """Frequently bought together: how often two items share a session, basket or order.

    Without a `session` column, each user is one basket. A basket of m items gives each of its pairs
    the weight (m - 1)^-damping, since a small basket is stronger evidence. With C_ij the summed
    weights, c_i their sum over j, and n_j the basket count of item j,

        score(j) = sum_i C_ij / ((c_i + `shrinkage` mean(c)) n_j^discount),

    over the items i of the request's basket, or else of the history. Each i keeps its `neighbours`
    largest terms. The discount lowers staples, which are in a basket whatever else it holds.

    An update counts the baskets again. For sessions without timestamps it keeps the counts.
    """

    key = "bought_together"

    class Params(Section):
        neighbours: int = params.param(
            200, "The number of weights kept for each item.", [50, 200, 500], ge=1, le=2000
        )
        damping: float = define_exponent(
            0.5, "The exponent with which a basket's weight falls with its number of items."
        )
        discount: float = define_exponent(
            0.2, "The exponent with which an item's score falls with its number of baskets."
        )
        shrinkage: float = params.define_loss_weight(
            0.05, "Lowers the weights of an item with few baskets.", params.define_range(0.01, 1)
        )

    has_sessions: Annotated[bool, Stored()]

    def learn_item_weights(self) -> None:
        assert self._training_data is not None
        interactions = self._training_data.feedback.interactions
        self.has_sessions = interactions.session is not None
        self.weights = self._compute_weights(self._build_baskets(interactions))

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        log = self.catalog.interactions
        if not self.has_sessions:
            self.weights = self._compute_weights(binarize_matrix(self.catalog.seen))
        elif log is not None and log.session is not None:
            interactions = get_logged_interactions(self.catalog)
            self.weights = self._compute_weights(self._build_baskets(interactions))
        else:
            self.add_items(delta.new_items)

    def get_history_weights(self, queries: Queries) -> Sparse:
        basket = None if queries.histories is None else queries.histories.basket
        if basket is None:
            return queries.positives
        return basket + mask_rows(queries.positives, get_row_lengths(basket) == 0)

    def _build_baskets(self, interactions: Interactions) -> Sparse:
        """Return the binary matrix of the positives, with shape (basket_count, item_count)."""
        positives = select_positives(self.catalog, interactions)
        baskets = positives.compute_session_indices()
        shape = baskets.max(initial=0) + 1, len(self.catalog.items)
        ones = np.ones(len(positives))
        return binarize_matrix(build_csr_from_coo(baskets, positives.item, ones, shape))

    def _compute_weights(self, baskets: Sparse) -> Sparse:
        """Return the terms of the score, with shape (item_count, item_count)."""
        settings = self.params
        partner_counts = np.maximum(get_row_lengths(baskets) - 1, 0)
        divisors = np.maximum(partner_counts, 1) ** settings.damping
        totals = (partner_counts / divisors) @ baskets
        basket_counts = np.bincount(baskets.indices, minlength=baskets.shape[1])
        discounts = compute_relative_counts(basket_counts) ** settings.discount
        # The dot products of these rows are C_ij / (n_i n_j)^discount.
        vectors = sparse.csr_array(divide_rows(baskets, np.sqrt(divisors)).T)
        vectors = divide_rows(vectors, discounts)
        all_items = np.arange(baskets.shape[1])
        products = find_top_products(all_items, vectors, self.resolve_neighbor_count())
        return divide_rows(products, (totals + settings.shrinkage * totals.mean()) / discounts)
