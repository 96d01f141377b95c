"""The base class of the models that predict an item from query features with a sampled softmax."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import starmap
from typing import Annotated, Any

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices
from tagrec_cli.kernels.matrices import multiply_to_dense
from tagrec_cli.models import params
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.models.ranking.factors import EmbeddingComponents
from tagrec_cli.models.ranking.item_tower import INITIAL_DEVIATION, ItemTowerModel
from tagrec_cli.models.ranking.preprocessing import select_positives
from tagrec_cli.models.solvers.embeddings import EmbeddingState, ItemTower
from tagrec_cli.models.solvers.feature_towers import FeatureTowerSolver
from tagrec_cli.models.solvers.negatives import BatchShape, NegativeSampler
from tagrec_cli.models.solvers.softmax import SampledSoftmax, SoftmaxBatch, compute_example_weights
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    binarize_matrix,
    concatenate_ranges,
    pad_rows,
)
from tagrec_cli.support.cache import cache_per_object
from tagrec_cli.support.schema import Section

MIN_BATCH_SIZE = 16
MAX_BATCH_SIZE = 2048
MIN_BATCHES_PER_EPOCH = 32  # so that a small dataset gets enough gradient steps
UPDATE_EPOCHS = 2

# The chunks of a batch divide its negatives among them, down to a minimum for each.
EXAMPLES_PER_CHUNK = 256
NEGATIVES_PER_BATCH = 512
MIN_NEGATIVES_PER_CHUNK = 128

# A batch consists of runs of consecutive examples. Those of a run share most of their features, so
# a step reads and updates fewer embeddings.
RUNS_PER_BATCH = 256

# An item's embedding in a history is its id embedding plus a residual. Little data supports the
# residual, so its L2 penalty is multiplied by this.
HISTORY_PENALTY_FACTOR = 3


def define_adagrad_learning_rate(default: float) -> Any:
    """Declare the hyperparameter for Adagrad's learning rate."""
    description = "The learning rate of Adagrad."
    return params.param(default, description, params.define_range(0.03, 0.2), gt=0, le=1)


def define_dropout(default: float) -> Any:
    """Declare the hyperparameter for the dropout rate."""
    description = "The probability that a query feature is dropped in training."
    return params.param(default, description, params.define_range(0, 0.6, log=False), ge=0, lt=1)


@dataclass(frozen=True)
class TrainingExamples:
    """The training examples of one epoch, sorted by user.

    `build_features` takes example indices, and returns their feature matrix for each feature group.
    """

    users: Ints
    target_items: Ints
    build_features: Callable[[Ints], list[Sparse]]


class SoftmaxModel(ItemTowerModel):
    """A two-tower model whose towers are weighted sums of feature embeddings.

    A subclass defines the query's feature groups, of which the first is the history items.
    """

    class Params(Section):
        factors: int = params.define_factors(64)
        epochs: int = params.define_epochs(5)
        learning_rate: float = define_adagrad_learning_rate(0.1)
        regularization: float = params.define_regularization(8.0, params.define_range(1, 30))
        dropout: float = define_dropout(0)

    query_embeddings: Annotated[list[Floats], Stored()]  # a matrix per query feature group

    # What a subclass defines

    @property
    def ranks_own_items(self) -> bool:
        """Whether the model mainly orders a user's own items, which few negatives would miss."""
        return False

    def get_feature_group_sizes(self) -> list[int]:
        """Return the number of features in each query feature group."""
        raise NotImplementedError

    def prepare_examples(
        self, positives: Interactions, rng: np.random.Generator
    ) -> Callable[[], TrainingExamples]:
        """Return a function that samples one epoch's examples from the new `positives`.

        Also store whatever later queries need of them.
        """
        raise NotImplementedError

    def build_query_features(self, queries: Queries) -> list[Sparse]:
        """Return a matrix of shape (query_count, feature_count) for each query feature group."""
        raise NotImplementedError

    # Training

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Initialize the embeddings and biases, and train them on the positives of `data`."""
        positives = select_positives(self.catalog, data.feedback.interactions)
        item_counts = self.catalog.item_counts
        if self.catalog.allow_seen:
            item_counts = np.bincount(positives.item, minlength=len(item_counts))
        query_embeddings = [
            matrices.create_normal_matrix(row_count, self.params.factors, INITIAL_DEVIATION, rng)
            for row_count in self.get_feature_group_sizes()
        ]
        query_states = [EmbeddingState(matrix, self.l2_penalty) for matrix in query_embeddings]
        item_tower = self.create_item_tower(item_counts, self.params.factors, rng)
        solver = self._create_solver(query_states, item_tower)
        sampler = NegativeSampler(self.catalog.seen, item_counts, len(positives), rng)
        sample_examples = self.prepare_examples(positives, rng)
        for epoch in self.epochs(lambda: self._copy_parameters(solver)):
            self._run_epoch(solver, sampler, sample_examples(), epoch, rng)

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Resume training for `UPDATE_EPOCHS` epochs, on the new interactions only."""
        item_tower = self.restore_item_tower()
        groups = zip(
            self.query_embeddings,
            self.adagrad_accumulators[:-2],
            self.get_feature_group_sizes(),
            strict=True,
        )
        query_states = list(starmap(self.restore_state, groups))
        query_states[0].vectors -= item_tower.id_state.vectors  # undo `_copy_parameters`'s sum
        solver = self._create_solver(query_states, item_tower)
        sampler = NegativeSampler(
            self.catalog.seen, self.catalog.item_counts, len(delta.added), rng
        )
        sample_examples = self.prepare_examples(delta.added, rng)

        # The penalty is calibrated for the whole dataset, so scale it to the size of the delta.
        delta_share = min(len(delta.added) / self.catalog.seen.nnz, 1)
        for state in solver.states:
            state.penalty *= delta_share
        for epoch in range(UPDATE_EPOCHS):
            self._run_epoch(solver, sampler, sample_examples(), epoch, rng)
        self._copy_parameters(solver)

    def add_items(self, items: Ints) -> None:
        """Also give `items` zero history embeddings."""
        super().add_items(items)
        self.query_embeddings = [
            pad_rows(matrix, row_count)
            for matrix, row_count in zip(
                self.query_embeddings, self.get_feature_group_sizes(), strict=True
            )
        ]

    def _create_solver(
        self, query_states: list[EmbeddingState], item_tower: ItemTower
    ) -> FeatureTowerSolver:
        """Return a solver for the provided state, after raising the history embeddings' penalty."""
        query_states[0].penalty *= HISTORY_PENALTY_FACTOR
        loss = SampledSoftmax(binarize_matrix(self.catalog.excluded), NEGATIVES_PER_BATCH)
        return FeatureTowerSolver(query_states, item_tower, loss)

    def _run_epoch(
        self,
        solver: FeatureTowerSolver,
        sampler: NegativeSampler,
        examples: TrainingExamples,
        epoch: int,
        rng: np.random.Generator,
    ) -> None:
        """Take one step of `solver` for each shuffled batch of `examples`, with feature dropout."""
        example_count = len(examples.target_items)
        if not example_count:
            return
        weights = compute_example_weights(np.bincount(examples.users)[examples.users])
        shape = _select_batch_shape(example_count)
        run_length = max(shape.chunk_size * shape.chunk_count // RUNS_PER_BATCH, 1)
        if self.ranks_own_items:
            shape = replace(shape, negative_count=NEGATIVES_PER_BATCH)
            run_length = 1
        run_starts = np.arange(0, example_count, run_length)
        run_stops = np.minimum(run_starts + run_length, example_count)
        run_users = examples.users[run_starts]
        for planned in sampler.plan_epoch(run_users, run_stops - run_starts, shape, rng):
            indices = concatenate_ranges(run_starts[planned.runs], run_stops[planned.runs])
            features = examples.build_features(indices)
            if self.params.dropout:
                _apply_dropout(features, self.params.dropout, rng)
            batch = SoftmaxBatch(
                users=examples.users[indices],
                targets=examples.target_items[indices],
                weights=weights[indices],
                steps=np.ones(len(indices), np.float32),  # so that all exclusions apply
            )
            elapsed_epochs = epoch + planned.progress
            learning_rate = self.params.learning_rate
            solver.step(batch, planned.negatives, features, elapsed_epochs, learning_rate)

    def _copy_parameters(self, solver: FeatureTowerSolver) -> None:
        """Copy the parameters from `solver`, adding the id embeddings to the history embeddings."""
        embeddings = [
            np.ascontiguousarray(state.vectors[:, : self.params.factors]) for state in solver.states
        ]
        history_residuals, *other_query_embeddings, id_embeddings, content_embeddings = embeddings
        self.item_id_embeddings = id_embeddings
        self.content_embeddings = content_embeddings
        self.query_embeddings = [history_residuals + id_embeddings, *other_query_embeddings]
        self.adagrad_accumulators = [state.accumulators.copy() for state in solver.states]
        self.item_bias = solver.item_tower.biases.copy()

    # Scoring and explaining

    def compute_query_vectors(self, queries: Queries) -> Floats:
        return _get_query_vectors(queries, self)

    def explain_query(self, query: Queries, items: Ints) -> list[Explanation]:
        """Attribute the tag terms of an item's vector to its tags, and the rest to the history."""
        query_vector = self.compute_query_vectors(query)[0, :-1]
        history = self.build_query_features(query)[0].copy()
        history.sum_duplicates()
        history.eliminate_zeros()
        history_vectors = history.data[:, None] * self.query_embeddings[0][history.indices]
        history_terms = EmbeddingComponents(history.indices, history_vectors)
        return self.explain_vectors(query_vector, history_terms.compute_contributions, items)


@cache_per_object
def _get_query_vectors(queries: Queries, model: SoftmaxModel) -> Floats:
    """Return each query's sum of feature embeddings, followed by a 1 for the item bias."""
    groups = zip(model.build_query_features(queries), model.query_embeddings, strict=True)
    vectors = np.ones((len(queries), model.params.factors + 1), np.float32)
    vectors[:, :-1] = sum(
        multiply_to_dense(features, embeddings) for features, embeddings in groups
    )
    return vectors


def _apply_dropout(features: list[Sparse], rate: float, rng: np.random.Generator) -> None:
    """Zero each nonzero of `features` with probability `rate` and rescale the rest, in place."""
    for matrix in features:
        is_kept = rng.random(matrix.nnz, np.float32) >= rate
        matrix.data *= is_kept / np.float32(1 - rate)


def _select_batch_shape(example_count: int) -> BatchShape:
    """Return the shape of the batches for an epoch of `example_count` examples."""
    batch_size = min(max(example_count // MIN_BATCHES_PER_EPOCH, MIN_BATCH_SIZE), MAX_BATCH_SIZE)
    chunk_count = -(-batch_size // EXAMPLES_PER_CHUNK)
    negative_count = max(NEGATIVES_PER_BATCH // chunk_count, MIN_NEGATIVES_PER_CHUNK)
    return BatchShape(batch_size // chunk_count, chunk_count, negative_count)
