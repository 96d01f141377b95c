"""Bayesian personalized ranking (BPR), and the SGD trainer that it shares with BPR-T."""

from functools import cached_property

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import bpr, matrices
from tagrec_cli.models import params
from tagrec_cli.models.ranking.factors import (
    INITIAL_STANDARD_DEVIATION,
    EmbeddingComponents,
    MatrixFactorizationModel,
)
from tagrec_cli.models.solvers.pairwise_fold_in import PairwiseFoldIn
from tagrec_cli.models.solvers.sampling import (
    BlockGrid,
    GridCell,
    TripleSampler,
    count_refresh_epochs,
)
from tagrec_cli.support.arrays import Floats, Ints, create_filled_array, pad_rows
from tagrec_cli.support.cache import cache_per_object
from tagrec_cli.support.schema import Section

# With more factors the initial values are scaled down, because SGD removes their noise slowly.
REFERENCE_FACTOR_COUNT = 20

FOLD_IN_NEGATIVE_COUNT = 512
FOLD_IN_TOLERANCE = 3e-3

# A fold-in that only initializes SGD can be less precise.
WARM_START_NEGATIVE_COUNT = 64
WARM_START_TOLERANCE = 0.05


class BPR(MatrixFactorizationModel):
    """Bayesian personalized ranking (Rendle et al. 2009).

    Each SGD step takes a positive pair (u, i), samples a negative item j for u, and minimizes

        -ln sigmoid(U_u . (V_i - V_j)) + lambda/2 (|U_u|^2 + |V_i|^2 + |V_j|^2).

    An epoch visits every positive pair once.
    """

    key = "bpr"

    class Params(Section):
        factors: int = params.define_factors(20)
        epochs: int = params.define_epochs(600)
        learning_rate: float = params.define_learning_rate(0.01)
        regularization: float = params.define_regularization(0.03, params.define_range(0.003, 0.1))

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Initialize the factors at random, and train them by SGD."""
        factor_count = self.params.factors
        deviation = INITIAL_STANDARD_DEVIATION * min(REFERENCE_FACTOR_COUNT / factor_count, 1)

        def initialize_factors(row_count: int) -> Floats:
            padded = matrices.create_normal_matrix(row_count, factor_count, deviation, rng)
            return padded[:, :factor_count]

        self.user_factors = initialize_factors(len(self.catalog.users))
        self.item_factors = initialize_factors(len(self.catalog.items))
        self.run_sgd(self.params.epochs, data, rng)

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Fold in the stale users, then continue training for a few epochs."""
        catalog = self.catalog
        stale_users = delta.stale_users
        self.user_factors = pad_rows(self.user_factors, len(catalog.users))
        self.add_items(delta.new_items)
        if len(stale_users):
            solver = PairwiseFoldIn(
                self.item_factors, catalog.item_counts, WARM_START_NEGATIVE_COUNT
            )
            queries = Queries.from_users(catalog, stale_users)
            self.user_factors[stale_users] = self._solve_queries(
                solver, queries, WARM_START_TOLERANCE
            )
        self.run_sgd(count_refresh_epochs(self.params.epochs), delta, rng)

    def run_sgd(self, epoch_count: int, cache_scope: object, rng: np.random.Generator) -> None:
        """Train from the current factors. Fits with the same `cache_scope` share their sampler."""
        weight_decay = self.params.regularization
        trainer = BPRTrainer(self, cache_scope, rng, weight_decay, weight_decay)
        for _ in self.epochs(trainer.publish_factors, epoch_count):
            trainer.run_epoch()

    def add_items(self, items: Ints) -> None:
        self.item_factors = pad_rows(self.item_factors, len(self.catalog.items))

    def fold_in(self, queries: Queries) -> Floats:
        return self._solve_queries(self._fold_in_solver, queries, FOLD_IN_TOLERANCE)

    def compute_prior_precisions(self, queries: Queries) -> Floats:
        """Return the precision of the Gaussian prior that each query's penalties amount to.

        As a penalty, that prior is `precision/2 |U_u|^2 - weighted_mean . U_u`.
        """
        return create_filled_array(len(queries), self.params.regularization)

    def compute_weighted_prior_means(self, queries: Queries) -> Floats:
        """Return the mean of each query's prior, times its precision."""
        return np.zeros((len(queries), self.params.factors), np.float32)

    def decompose_query_vector(
        self, query: Queries, vector: Floats
    ) -> tuple[EmbeddingComponents, EmbeddingComponents]:
        """Attribute to each positive item its negative gradient, divided by the prior precision."""
        precision = self.compute_prior_precisions(query)[0]
        positive_items = query.seen.indices
        no_components = self.create_empty_decomposition()
        if not len(positive_items) or not precision:
            return no_components, no_components
        negative_gradients = self._fold_in_solver.decompose_negative_gradient(
            positive_items, vector
        )
        return EmbeddingComponents(positive_items, negative_gradients / precision), no_components

    def _solve_queries(self, solver: PairwiseFoldIn, queries: Queries, tolerance: float) -> Floats:
        precisions = self.compute_prior_precisions(queries)
        weighted_means = self.compute_weighted_prior_means(queries)
        return solver.solve_embeddings(queries.seen, precisions, weighted_means, tolerance)

    @cached_property
    def _fold_in_solver(self) -> PairwiseFoldIn:
        return PairwiseFoldIn(self.item_factors, self.catalog.item_counts, FOLD_IN_NEGATIVE_COUNT)


@cache_per_object
def get_triple_sampler(cache_scope: object, catalog: Catalog) -> TripleSampler:
    """Return the sampler that all fits share for as long as `cache_scope`, their data, is alive."""
    return TripleSampler(catalog.seen)


class BPRTrainer:
    """The SGD state of BPR and BPR-T. A weight decay is the sum of a row's L2 penalties."""

    def __init__(
        self,
        model: BPR,
        cache_scope: object,
        rng: np.random.Generator,
        user_weight_decay: float | Floats,
        item_weight_decay: float,
    ) -> None:
        catalog = model.catalog
        self.model = model
        self.user_factors = matrices.pad_matrix(model.user_factors)
        self.item_factors = matrices.pad_matrix(model.item_factors)
        self.user_factors[catalog.user_counts == 0] = 0
        self.item_factors[catalog.item_counts == 0] = 0

        # Each step that updates a row first multiplies it by its decay multiplier.
        self.learning_rate = model.params.learning_rate
        self.user_decay_multipliers = np.full(
            len(self.user_factors), 1 - self.learning_rate * user_weight_decay, np.float32
        )
        self.item_decay_multiplier = 1 - self.learning_rate * item_weight_decay
        if self.user_decay_multipliers.min() <= 0:  # a step would overshoot the penalty's optimum
            raise model.create_divergence_error()

        self.sampler = get_triple_sampler(cache_scope, catalog)
        self.grid = BlockGrid(self.sampler.pairs, rng)

    def run_epoch(
        self, user_prior_steps: Floats | None = None, item_prior_steps: Floats | None = None
    ) -> None:
        """Take one SGD step per positive pair, and raise DivergedError if the loss is too high.

        A row's prior step is the learning rate times its precision-weighted prior mean. Each SGD
        step that updates the row adds it.
        """

        def train_triples(triples: Ints) -> float:
            return bpr.train_triples(
                self.user_factors,
                self.item_factors,
                triples,
                self.learning_rate,
                self.user_decay_multipliers,
                self.item_decay_multiplier,
                user_prior_steps,
                item_prior_steps,
            )

        def train_cell(cell: GridCell) -> float:
            return sum(map(train_triples, self.sampler.draw_triples(cell)))

        loss = self.grid.run_epoch(train_cell)
        chance_loss = np.log(2) * len(self.sampler.pairs)  # of a model whose scores are all equal
        if np.isnan(loss) or loss > chance_loss:
            raise self.model.create_divergence_error()

    def publish_factors(self) -> None:
        """Copy the factors to the model, without their padding columns."""
        factor_count = self.model.params.factors
        self.model.user_factors = self.user_factors[:, :factor_count].copy()
        self.model.item_factors = self.item_factors[:, :factor_count].copy()
