"""The base class of the models that are trained by alternating least squares (ALS).

The solver works on one padded embedding matrix that stacks the user, item and tag factors.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices
from tagrec_cli.models import params
from tagrec_cli.models.ranking.factors import (
    INITIAL_STANDARD_DEVIATION,
    EmbeddingComponents,
    MatrixFactorizationModel,
)
from tagrec_cli.models.solvers.least_squares import (
    ENTITY_TYPES,
    EntityType,
    GaussianPrior,
    LossTerm,
    NormalEquations,
    compute_eigenbasis,
)
from tagrec_cli.models.state import Stored
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Sparse
from tagrec_cli.support.cache import Cache
from tagrec_cli.support.schema import Section

# Conjugate gradient steps per factor after which a solve has converged despite rounding errors.
EXACT_STEPS_PER_FACTOR = 3

type PriorFunction = Callable[[Floats], GaussianPrior]
"""Takes the current factors of all users or all items, and returns their next solve's prior."""


@dataclass(frozen=True)
class FoldInBasis:
    """The item and tag factors in the eigenbasis of the Gram matrix of a user's equations."""

    embeddings: Floats  # already rotated
    eigenvalues: Floats
    rotation: Floats


class ALSModel(MatrixFactorizationModel):
    """The objective is the sum of a subclass's loss terms and an L2 penalty on all factors."""

    divergence_parameter = "alpha"
    has_tag_factors = False
    has_priors = False

    class Params(Section):
        factors: int = params.define_factors(20)
        epochs: int = params.define_epochs(20)
        cg_steps: int = params.param(
            2, "Preconditioned conjugate gradient steps per embedding and epoch.", ge=1, le=9999
        )

    tag_factors: Annotated[Floats, Stored("tags, if used", "factors")]

    # The objective, which subclasses define

    def build_user_terms(self, users: Catalog | Queries) -> list[LossTerm]:
        """Return the loss terms whose rows are `users`: all training users, or some queries."""
        raise NotImplementedError

    def build_item_terms(self) -> list[LossTerm]:
        """Return the loss terms between items and tags."""
        return []

    def build_training_priors(self, data: Dataset) -> dict[EntityType, PriorFunction]:
        """Return the prior function of each entity type with a penalty beyond the L2 penalty."""
        return {}

    def compute_prior_precisions(self, entity_type: EntityType, tag_weights: Sparse) -> Floats:
        """Return the fitted prior's precision for each row of `tag_weights`: 0 without tags."""
        return np.zeros(tag_weights.shape[0], np.float32)

    def compute_prior_means(self, entity_type: EntityType, tag_weights: Sparse) -> Floats:
        """Return the fitted prior's mean vector for each row of `tag_weights`."""
        return np.zeros((tag_weights.shape[0], self.params.factors), np.float32)

    # Training

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Solve for the users, the items and the tags in turn, once in each epoch."""
        factor_count = self.params.factors
        slices = self._compute_slices(len(self.catalog.users))
        prior_functions = self.build_training_priors(data)
        entity_types = [name for name in ENTITY_TYPES if slices[name].stop > slices[name].start]
        equations_by_type = self._build_equations(*entity_types)
        embeddings = matrices.create_normal_matrix(
            slices["tag"].stop, factor_count, INITIAL_STANDARD_DEVIATION, rng
        )
        for equations in equations_by_type.values():
            has_no_data = np.diff(equations.matrix.indptr) == 0
            embeddings[equations.entity_slice][has_no_data] = 0  # the optimum of such a row

        gram_cache: dict[int, Floats] = {}
        for _ in self.epochs(lambda: self._publish_factors(embeddings)):
            for entity_type, equations in equations_by_type.items():
                prior = None
                if entity_type in prior_functions:
                    prior = prior_functions[entity_type](embeddings[equations.entity_slice])
                equations.solve(embeddings, gram_cache, factor_count, self.params.cg_steps, prior)

    def add_items(self, items: Ints) -> None:
        self._solve_subsets([("item", items)], EXACT_STEPS_PER_FACTOR * self.params.factors)

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Run one epoch over the changed users and items, then solve for the stale users again."""
        subsets: list[tuple[EntityType, Ints]] = [
            ("user", delta.changed_users),
            ("item", delta.changed_items),
            ("user", delta.stale_users),
        ]
        self._solve_subsets(subsets, self.params.cg_steps)

    def _solve_subsets(self, subsets: list[tuple[EntityType, Ints]], step_count: int) -> None:
        """Run `step_count` conjugate gradient steps on each subset in turn, with other rows fixed.

        A subset is an entity type and indices of that type. New users and items start at zero.
        """
        catalog = self.catalog
        terms = self._build_all_terms()
        slices = self._compute_slices(len(catalog.users))
        embeddings = self._stack_factors()
        gram_cache: dict[int, Floats] = {}
        for entity_type, indices in subsets:
            if not len(indices):
                continue
            prior = None
            if self.has_priors:
                # Each solve may rotate all factors, and the prior means must be in the same basis.
                self._publish_factors(embeddings)
                is_user = entity_type == "user"
                tag_weights = catalog.user_tag_weights if is_user else catalog.item_tag_weights
                prior = self._build_prior(entity_type, tag_weights[indices])
            equations = NormalEquations(
                entity_type, terms, slices, self.params.regularization, indices
            )
            equations.solve(embeddings, gram_cache, self.params.factors, step_count, prior)
        self._publish_factors(embeddings)

    def _build_all_terms(self) -> list[LossTerm]:
        return [*self.build_user_terms(self.catalog), *self.build_item_terms()]

    def _build_equations(self, *entity_types: EntityType) -> dict[EntityType, NormalEquations]:
        """Build the normal equations of each of `entity_types` over the catalog, in parallel."""
        terms = self._build_all_terms()
        slices = self._compute_slices(len(self.catalog.users))

        def build_for_type(entity_type: EntityType) -> NormalEquations:
            return NormalEquations(entity_type, terms, slices, self.params.regularization)

        equations = threads.run_parallel(build_for_type, entity_types)
        return dict(zip(entity_types, equations, strict=True))

    def _build_prior(self, entity_type: EntityType, tag_weights: Sparse) -> GaussianPrior:
        precisions = self.compute_prior_precisions(entity_type, tag_weights)
        means = self.compute_prior_means(entity_type, tag_weights)
        return GaussianPrior(precisions, matrices.pad_matrix(precisions[:, None] * means))

    # Fold-in and explanations

    def fold_in(self, queries: Queries) -> Floats:
        """Solve the normal equations of `queries` in the eigenbasis, and rotate the result back."""
        factor_count = self.params.factors
        equations, basis = self._build_query_equations(queries)
        prior = None
        if self.has_priors and queries.user_tag_weights.nnz:
            prior = self._build_prior("user", queries.user_tag_weights)
            prior = GaussianPrior(prior.precision, prior.weighted_mean.dot(basis.rotation))
        vectors = np.zeros((len(queries), len(basis.eigenvalues)), np.float32)
        step_count = EXACT_STEPS_PER_FACTOR * factor_count
        equations.run_conjugate_gradient(
            vectors, basis.embeddings, basis.eigenvalues, step_count, prior
        )
        return vectors.dot(basis.rotation[:factor_count].T)

    def get_tag_vectors(self) -> Floats:
        return self.tag_factors

    def decompose_query_vector(
        self, query: Queries, vector: Floats
    ) -> tuple[EmbeddingComponents, EmbeddingComponents]:
        """Split the exact solution for `query` into a component for each of its items and tags."""
        equations, basis = self._build_query_equations(query)
        precision = self.compute_prior_precisions("user", query.user_tag_weights)[0]
        gram = np.diag(basis.eigenvalues)
        rows, rotated_components = equations.decompose_solution(
            basis.embeddings, 0, gram, precision
        )
        components = rotated_components @ basis.rotation.T
        item_components = self._select_components(self._fold_in_slices["item"], rows, components)
        tag_components = self._select_components(self._fold_in_slices["tag"], rows, components)
        return item_components, tag_components

    def decompose_item_vector(self, item: int) -> EmbeddingComponents:
        """Return the components of the exact solution for `item` that are due to its tags."""
        if not len(self.tag_factors):
            return self.create_empty_decomposition()
        equations, embeddings, gram = self._item_system
        precision = self.compute_prior_precisions("item", self.catalog.item_tag_weights[[item]])[0]
        rows, components = equations.decompose_solution(embeddings, item, gram, precision)
        tag_slice = self._compute_slices(len(self.catalog.users))["tag"]
        return self._select_components(tag_slice, rows, components)

    def _select_components(
        self, entity_slice: slice, rows: Ints, components: Floats
    ) -> EmbeddingComponents:
        """Return the `components` whose `rows` of the stacked matrix are within `entity_slice`."""
        is_selected = (rows >= entity_slice.start) & (rows < entity_slice.stop)
        indices = rows[is_selected] - entity_slice.start
        return EmbeddingComponents(indices, components[is_selected, : self.params.factors])

    def _build_query_equations(self, queries: Queries) -> tuple[NormalEquations, FoldInBasis]:
        """Return the normal equations of `queries`, and the cached basis to solve them in."""
        terms = self.build_user_terms(queries)
        equations = NormalEquations("user", terms, self._fold_in_slices, self.params.regularization)

        def compute_basis() -> FoldInBasis:
            """Stack the item and tag factors, and rotate them to diagonalize the Gram matrix."""
            embeddings = matrices.pad_matrix(np.vstack([self.item_factors, self.tag_factors]))
            with threads.limit_cores():
                gram = equations.compute_gram(embeddings)
                eigenvalues, rotation = compute_eigenbasis(gram, self.params.factors)
                matrices.transform_in_place(embeddings, rotation)
            return FoldInBasis(embeddings, eigenvalues, rotation)

        return equations, self._bases_by_term_count.get(len(terms), compute_basis)

    @cached_property
    def _bases_by_term_count(self) -> Cache:
        return Cache()

    @cached_property
    def _fold_in_slices(self) -> dict[EntityType, slice]:
        return self._compute_slices(user_count=0)

    @cached_property
    def _item_system(self) -> tuple[NormalEquations, Floats, Floats]:
        """The items' normal equations, the stacked factors, and the equations' Gram matrix."""
        equations = self._build_equations("item")["item"]
        embeddings = self._stack_factors()
        return equations, embeddings, equations.compute_gram(embeddings)

    # The stacked embedding matrix

    def _compute_slices(self, user_count: int) -> dict[EntityType, slice]:
        """Return the rows of each entity type in a stacked matrix with `user_count` users."""
        tag_start = user_count + len(self.catalog.items)
        tag_count = len(self.catalog.tags) if self.has_tag_factors else 0
        return {
            "user": slice(0, user_count),
            "item": slice(user_count, tag_start),
            "tag": slice(tag_start, tag_start + tag_count),
        }

    def _stack_factors(self) -> Floats:
        """Return the stacked matrix, with zeros for users and items that have no factors yet."""
        factor_count = self.params.factors
        slices = self._compute_slices(len(self.catalog.users))
        embeddings = matrices.create_zero_matrix(slices["tag"].stop, factor_count)
        all_factors = [self.user_factors, self.item_factors, self.tag_factors]
        for entity_slice, factors in zip(slices.values(), all_factors, strict=True):
            embeddings[entity_slice][: len(factors), :factor_count] = factors
        return embeddings

    def _publish_factors(self, embeddings: Floats) -> None:
        """Set the user, item and tag factors from the stacked matrix `embeddings`.

        If it has no padding columns the factors are views, which are valid until the next solve.
        """
        slices = self._compute_slices(len(self.catalog.users))
        unpadded = embeddings[:, : self.params.factors]
        self.user_factors = np.ascontiguousarray(unpadded[slices["user"]])
        self.item_factors = np.ascontiguousarray(unpadded[slices["item"]])
        self.tag_factors = np.ascontiguousarray(unpadded[slices["tag"]])
