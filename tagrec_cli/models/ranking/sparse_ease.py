"""EASE restricted to each item's nearest neighbors, for large catalogs."""

from functools import cached_property

import numpy as np
from scipy import sparse

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import params
from tagrec_cli.models.ranking.ease_objective import (
    build_item_features,
    compute_mean_history_length,
    compute_penalties,
    compute_user_divisors,
)
from tagrec_cli.models.ranking.history import (
    compute_relative_counts,
    define_exponent,
    define_value_power,
)
from tagrec_cli.models.ranking.recency import (
    RecencyEncoder,
    define_history,
    define_pause,
    define_reach,
)
from tagrec_cli.models.ranking.recency_neighbors import RecencyNeighborModel
from tagrec_cli.models.solvers.neighbors import find_neighbors_of_rows
from tagrec_cli.models.solvers.sparse_regression import Predictors, fit_sparse_regressions
from tagrec_cli.models.solvers.sparse_search import find_top_products
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    build_csr_from_coo,
    create_empty_csr,
    create_filled_array,
    divide_rows,
    get_row_nonzeros,
    replace_values,
    sum_rows,
)
from tagrec_cli.support.schema import Section

# The neighbor search adds this many times the mean history length to each squared norm. Otherwise
# rare items with one user or tag in common would fill the neighborhoods.
SHRINKAGE = 2


class SparseEASE(RecencyNeighborModel):
    """A sparse item-to-item autoencoder, whose fit is linear in the number of interactions.

    B minimizes the objective of `ease` plus 2 `l1` sum |B_ij|. Row i of B may be nonzero only at
    the `neighbours` items that are nearest to i, by a shrunk cosine of their users and tags.
    Each column is then a small regression, as in fsSLIM (Ning and Karypis 2011), but its weights
    may be negative. With n_j as in `ease`,

        score(u, j) = sum_i X_ui B_ij / n_j^discount.

    With `allow_seen`, the score also has the term `repeat_weight` X_uj. With `history`, the recency
    weights of `sequence` replace X in the score. The neighbor search and the limit on the number of
    weights are those of `itemknn`. A new item's column regresses its tags on those of the
    `neighbours` items that are nearest to it by tags.
    """

    key = "sparse_ease"

    class Params(Section):
        neighbours: int = params.param(
            100, "The maximum number of nonzero weights in each row.", [50, 100, 300], ge=1, le=2000
        )
        regularization: float = params.param(
            3.0,
            "The L2 penalty (lambda). It is multiplied by the mean number of items per user.",
            params.define_range(1, 30),
            ge=0.01,
            le=1e9,
        )
        l1: float = params.define_loss_weight(
            0.3,
            "The L1 penalty, in units of one average user that two items have in common.",
            params.define_range(0, 1, log=False),
        )
        discount: float = define_exponent(
            0.15, "The exponent with which an item's score falls with its number of users."
        )
        tag_weight: float = params.param(
            0.25,
            "The weight of the tag loss, also multiplied by the mean number of items per user; "
            "0 ignores tags.",
            params.define_range(0.05, 3),
            ge=0,
            le=100,
        )
        popularity: float = define_exponent(
            0.2, "The exponent with which an item's penalty grows with its number of users."
        )
        damping: float = define_exponent(
            0.3, "The exponent with which a user's weight falls with their number of items."
        )
        value_power: float = define_value_power(0.2)
        repeat_weight: float = params.param(
            0.2, "With `allow_seen`, the weight of a history item in its own score.", ge=0, le=100
        )
        history: int | None = define_history(None)
        reach: float = define_reach(1.5)
        pause: float = define_pause()

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        if self.params.history is None:
            self.recency = RecencyEncoder.create_empty(0, self.params.reach, self.params.pause)
        else:
            self.start_sequences(data, self.params.history, rng)
        super().learn(data, rng)

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Fit the weights again, on the updated catalog."""
        if self.params.history is not None:
            self.update_sequences(delta, rng)
        self.learn_item_weights()

    def learn_item_weights(self) -> None:
        """Regress each item on the items whose neighbor it is.

        The neighbors and B are taken from a previous fit on this dataset, if the hyperparameters
        that they depend on are the same.
        """
        settings = self.params
        items = np.arange(len(self.catalog.items))
        neighbor_count = self.resolve_neighbor_count()
        search_key = (neighbor_count, settings.tag_weight, settings.damping, settings.value_power)
        regression_key = (*search_key, settings.regularization, settings.l1, settings.popularity)

        def fit_regressions() -> Sparse:
            features = self._build_item_features()
            predictors = self.compute_shared_part(
                "predictors", search_key, lambda: self._find_predictors(features, neighbor_count)
            )
            penalties = self._compute_penalties(len(items))
            return fit_sparse_regressions(features, items, predictors, settings.l1, penalties)

        weights = self.compute_shared_part("regressions", regression_key, fit_regressions)
        scales = self._compute_discount_scales(len(items))
        self.weights = replace_values(weights, weights.data * scales[weights.indices])
        self._add_repeat_weights(items)

    def add_items(self, items: Ints) -> None:
        """Add a column for each of `items`, with the discount of the least popular item.

        The regressions have only the tag loss: a new item's users are unknown, not absent.
        """
        old_count = self.weights.shape[0]
        neighbor_count = self.params.neighbours if self.params.tag_weight else 0
        neighbors = find_neighbors_of_rows(
            items, self.catalog.item_tag_weights, np.arange(old_count), neighbor_count
        )
        new_columns = fit_sparse_regressions(
            self._build_tag_features(),
            items,
            Predictors(neighbors.indptr, neighbors.indices),
            self.params.l1,
            self._compute_penalties(old_count),
        )
        new_columns *= self._compute_discount_scales(old_count).max()
        old_columns = self.weights.copy()
        old_columns.resize(len(self.catalog.items), old_count)
        self.weights = sparse.hstack([old_columns, new_columns], format="csr")
        self._add_repeat_weights(items)

    def get_history_weights(self, queries: Queries) -> Sparse:
        if self.params.history is None:
            return super().get_history_weights(queries)
        return self.get_recency_weights(queries)

    def explain_history(
        self, history_items: Ints, history_weights: Floats, item: int
    ) -> tuple[Floats, Floats]:
        """Give each tag of `item` the share of a weight that it has in the two items' product."""
        contributions = history_weights * self.weights[history_items][:, [item]].toarray()[:, 0]
        is_predictor = (contributions != 0) & (history_items != item)
        features = self._item_features
        terms = features[history_items[is_predictor]] * features[[item]]
        # Each row now sums to a predictor's contribution. Its columns are users, then tags.
        terms = divide_rows(terms, terms.sum(axis=1) / contributions[is_predictor])
        user_count = self.catalog.seen.shape[0]
        contributions[is_predictor] = terms[:, :user_count].sum(axis=1)
        tags, _ = get_row_nonzeros(self.catalog.item_tag_weights, item)
        return contributions, terms[:, user_count + tags].sum(axis=0)

    def _add_repeat_weights(self, items: Ints) -> None:
        """Set the diagonal of `weights` at `items`, if a history's own items are candidates."""
        if self.catalog.allow_seen and self.params.repeat_weight:
            values = create_filled_array(len(items), self.params.repeat_weight)
            diagonal = build_csr_from_coo(items, items, values, self.weights.shape)
            self.weights = self.weights + diagonal

    def _build_item_features(self) -> Sparse:
        """Return the vectors to regress, with shape (item_count, user_count + tag_count)."""
        catalog = self.catalog
        tag_features = self._build_tag_features()
        user_divisors = compute_user_divisors(catalog, self.params.damping)
        return build_item_features(catalog, self.params.value_power, user_divisors, tag_features)

    def _build_tag_features(self) -> Sparse:
        """Return the items' tag weights, scaled by the square root of the tag loss's weight."""
        tag_weights = self.catalog.item_tag_weights
        if not self.params.tag_weight:
            return create_empty_csr(*tag_weights.shape)
        loss_weight = self.params.tag_weight * compute_mean_history_length(self.catalog)
        return tag_weights * loss_weight**0.5

    def _find_predictors(self, features: Sparse, neighbor_count: int) -> Predictors:
        """Return for each item the items that have it among their `neighbor_count` nearest.

        An item thus predicts at most `neighbor_count` others, however popular it is. That bounds a
        sweep over all regressions by `neighbor_count` passes over `features`.
        """
        shrinkage = SHRINKAGE * compute_mean_history_length(self.catalog)
        squared_norms = sum_rows(features, np.square(features.data))
        vectors = divide_rows(features, np.sqrt(squared_norms + shrinkage, dtype=np.float32))
        neighbors = find_top_products(np.arange(features.shape[0]), vectors, neighbor_count).tocsc()
        return Predictors(neighbors.indptr, neighbors.indices)

    def _compute_penalties(self, item_count: int) -> Floats:
        """Return the L2 penalties of the first `item_count` items."""
        settings = self.params
        return compute_penalties(
            self.catalog, settings.regularization, settings.popularity, item_count
        )

    def _compute_discount_scales(self, item_count: int) -> Floats:
        """Return n_j^-`discount` for the first `item_count` items."""
        relative_counts = compute_relative_counts(self.catalog.item_counts[:item_count])
        return relative_counts**-self.params.discount

    @cached_property
    def _item_features(self) -> Sparse:
        return self._build_item_features()
