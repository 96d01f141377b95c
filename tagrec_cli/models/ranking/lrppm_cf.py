"""LRPPM-CF: collaborative filtering that is trained jointly with a pairwise tag ranking loss."""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np

from tagrec_cli.data.catalog import count_tags, get_catalog, select_tag_vocabulary
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.interactions import compute_pair_keys
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import lrppm, matrices
from tagrec_cli.models import params
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.models.ranking.bpr import get_triple_sampler
from tagrec_cli.models.ranking.factors import (
    INITIAL_STANDARD_DEVIATION,
    EmbeddingComponents,
    EmbeddingModel,
    compute_pair_dot_products,
)
from tagrec_cli.models.solvers.sampling import (
    BlockGrid,
    GridCell,
    TripleSampler,
    count_refresh_epochs,
)
from tagrec_cli.models.state import Stored
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    build_csr_from_coo,
    divide_rows,
    get_row_indices,
    get_row_nonzeros,
    pad_columns,
    pad_rows,
    select_rows,
)
from tagrec_cli.support.cache import cache_per_object
from tagrec_cli.support.schema import Section

# Tag assignments that are derived from item tags are subsampled to about this number.
MAX_DERIVED_TAG_ASSIGNMENTS = 20_000_000


class PaddedFactors(NamedTuple):
    """The matrices that the SGD kernels update in place."""

    users: Floats  # U
    items: Floats  # V
    user_tags: Floats  # FU
    item_tags: Floats  # FI


class LRPPMCF(EmbeddingModel):
    """Collaborative filtering trained jointly with tag ranking (Chen et al. 2016).

    This is our reconstruction from secondary sources. The score of tag t for user u and item i is
    T(u, i, t) = U_u . FU_t + V_i . FI_t + U_u . V_i. SGD alternates between two losses, each with
    an L2 penalty:

        (1 - U_u . V_i)^2 / 2 + zero_weight (U_u . V_j)^2 / 2
        -tag_weight ln sigmoid(T(u, i, t) - T(u, i, s))

    The first takes a positive pair (u, i) and a sampled negative item j. The second takes a tag t
    that u assigned to i, and a sampled tag s that u did not.

    An item's score is (1 - mix) U_u . V_i, plus mix times the mean T over its `best_tags` tags with
    the highest V_i . FI_t. If tag assignments have no user, each user of an item counts as having
    assigned all its tags.
    """

    key = "lrppm_cf"
    uses_tags = True

    class Params(Section):
        factors: int = params.define_factors(20)
        epochs: int = params.define_epochs(200)
        learning_rate: float = params.define_learning_rate(0.01)
        regularization: float = params.define_regularization(0.08, params.define_range(0.01, 0.2))
        zero_weight: float = params.define_loss_weight(
            2.0, "The weight of a sampled negative.", params.define_range(0.5, 8)
        )
        tag_weight: float = params.define_loss_weight(
            0.1,
            "The weight of the tag ranking loss.",
            params.define_range(0.01, 1),
            requires="tags",
        )
        mix: float = params.param(
            0.02,
            "The weight of the tag scores in an item's score.",
            params.define_range(0.001, 0.3),
            requires="tags",
            ge=0,
            le=1,
        )
        best_tags: int = params.param(
            10, "The number of an item's tags that enter its score.", requires="tags", ge=1, le=1000
        )

    user_factors: Annotated[Floats, Stored("users", "factors")]
    item_factors: Annotated[Floats, Stored("items", "factors")]
    user_tag_factors: Annotated[Floats, Stored("tags", "factors")]  # FU
    item_tag_factors: Annotated[Floats, Stored("tags", "factors")]  # FI
    best_tags: Annotated[Sparse, Stored("items", "tags")]  # a nonempty row sums to 1
    tagged_item_factors: Annotated[Floats, Stored("items", "factors")]  # V_i + mix mean(FU_t)
    item_offsets: Annotated[Floats, Stored("items")]  # mix mean(V_i . FI_t)

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Follow each epoch on the feedback loss with as many SGD steps on the tag ranking loss."""
        catalog = self.catalog

        def initialize_factors(row_count: int) -> Floats:
            return matrices.create_normal_matrix(
                row_count, self.params.factors, INITIAL_STANDARD_DEVIATION, rng
            )

        factors = PaddedFactors(
            users=initialize_factors(len(catalog.users)),
            items=initialize_factors(len(catalog.items)),
            user_tags=initialize_factors(len(catalog.tags)),
            item_tags=initialize_factors(len(catalog.tags)),
        )
        tagged_pairs, tag_sampler = _get_tag_training_data(data)
        all_tags = np.arange(len(catalog.tags), dtype=np.int32)
        learning_rate = self.params.learning_rate * self.params.tag_weight
        decay_multiplier = self._compute_decay_multiplier(learning_rate)
        for _ in self._iter_feedback_epochs(factors, self.params.epochs, data, rng):
            assignments = tag_sampler.draw_pair_chunk(catalog.seen.nnz, rng)
            seed = int(rng.integers(2**63))
            for triples in tag_sampler.draw_triples(GridCell(assignments, all_tags, 0, seed)):
                lrppm.train_tag_ranking(
                    *factors, tagged_pairs, triples, learning_rate, decay_multiplier
                )

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Fold in the stale users, then train for a few epochs on the feedback loss alone."""
        catalog = self.catalog
        self.user_factors = pad_rows(self.user_factors, len(catalog.users))
        self.item_factors = pad_rows(self.item_factors, len(catalog.items))
        self.user_factors[delta.stale_users] = self._fold_in(catalog.seen[delta.stale_users])
        factors = PaddedFactors(
            users=matrices.pad_matrix(self.user_factors),
            items=matrices.pad_matrix(self.item_factors),
            user_tags=matrices.pad_matrix(self.user_tag_factors),
            item_tags=matrices.pad_matrix(self.item_tag_factors),
        )
        epoch_count = count_refresh_epochs(self.params.epochs)
        for _ in self._iter_feedback_epochs(factors, epoch_count, delta, rng):
            pass

    def _iter_feedback_epochs(
        self,
        factors: PaddedFactors,
        epoch_count: int,
        cache_scope: object,
        rng: np.random.Generator,
    ) -> Iterator[int]:
        """Train `factors` by SGD on the feedback loss, and yield after each epoch."""
        catalog = self.catalog
        factors.users[catalog.user_counts == 0] = 0
        factors.items[catalog.item_counts == 0] = 0
        sampler = get_triple_sampler(cache_scope, catalog)
        grid = BlockGrid(sampler.pairs, rng)
        learning_rate = self.params.learning_rate
        decay_multiplier = self._compute_decay_multiplier(learning_rate)
        zero_weight = self.params.zero_weight
        max_loss = (2 + zero_weight) * catalog.seen.nnz

        def train_triples(triples: Ints) -> float:
            return lrppm.train_feedback(
                factors.users, factors.items, triples, learning_rate, decay_multiplier, zero_weight
            )

        def train_cell(cell: GridCell) -> float:
            return sum(map(train_triples, sampler.draw_triples(cell)))

        for epoch in self.epochs(lambda: self._publish_factors(factors), epoch_count):
            loss = grid.run_epoch(train_cell)
            if np.isnan(loss) or loss > max_loss:
                raise self.create_divergence_error()
            yield epoch

    def _compute_decay_multiplier(self, learning_rate: float) -> float:
        """Return the number by which weight decay multiplies a row in one SGD step."""
        multiplier = 1 - learning_rate * self.params.regularization
        if multiplier <= 0:  # a step would overshoot the penalty's optimum
            raise self.create_divergence_error()
        return multiplier

    def _publish_factors(self, factors: PaddedFactors) -> None:
        """Copy `factors` to the model without their padding columns, and reselect the best tags."""
        factor_count = self.params.factors
        self.user_factors = factors.users[:, :factor_count].copy()
        self.item_factors = factors.items[:, :factor_count].copy()
        self.user_tag_factors = factors.user_tags[:, :factor_count].copy()
        self.item_tag_factors = factors.item_tags[:, :factor_count].copy()
        self._select_best_tags()

    def _select_best_tags(self) -> None:
        """Select each item's best tags, and fold their scores into one vector and one offset."""
        item_tags = self.catalog.item_tags
        items = get_row_indices(item_tags)
        tags = item_tags.indices
        affinities = compute_pair_dot_products(
            self.item_factors, items, self.item_tag_factors, tags
        )
        order = np.lexsort([-item_tags.data, -affinities, items])
        ranks = np.arange(item_tags.nnz) - item_tags.indptr[items]
        best = order[ranks < self.params.best_tags]
        indicators = build_csr_from_coo(
            items[best], tags[best], np.ones(len(best)), item_tags.shape
        )
        self.best_tags = divide_rows(indicators, indicators.sum(axis=1))

        mix = np.float32(self.params.mix)
        mean_user_tag_factors = self.best_tags @ self.user_tag_factors
        mean_item_tag_factors = self.best_tags @ self.item_tag_factors
        self.tagged_item_factors = self.item_factors + mix * mean_user_tag_factors
        self.item_offsets = mix * (mean_item_tag_factors * self.item_factors).sum(axis=1)

    def add_items(self, items: Ints) -> None:
        self.item_factors = pad_rows(self.item_factors, len(self.catalog.items))
        self._select_best_tags()

    def can_score_by_tags(self, queries: Queries) -> Mask:
        """Return an all-false mask: fold-in needs positives, so tags alone give no factors."""
        return np.zeros(len(queries), bool)

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        item_factors = select_rows(self.tagged_item_factors, items)
        item_offsets = select_rows(self.item_offsets, items)
        return self._get_user_factors(queries) @ item_factors.T + item_offsets

    def get_item_vectors(self) -> Floats:
        return np.column_stack([self.tagged_item_factors, self.item_offsets])

    def compute_query_vectors(self, queries: Queries) -> Floats:
        """Return the factors of each query, followed by a 1 that multiplies the item's offset."""
        vectors = np.ones((len(queries), self.params.factors + 1), np.float32)
        vectors[:, :-1] = self._get_user_factors(queries)
        return vectors

    def explain_query(self, query: Queries, items: Ints) -> list[Explanation]:
        """Attribute `U_u . V_i` to the query's history, and the tag scores to the best tags."""
        user_vector = self._get_user_factors(query)[0]
        history_components = self._decompose_user_vector(query.seen.indices)
        explanations = []
        for item in items:
            item_vector = self.item_factors[item]
            tags, tag_weights = get_row_nonzeros(self.best_tags, item)
            user_affinities = self.user_tag_factors[tags] @ user_vector
            item_affinities = self.item_tag_factors[tags] @ item_vector
            tag_scores = self.params.mix * tag_weights * (user_affinities + item_affinities)
            tag_contributions = dict(zip(tags.tolist(), tag_scores.tolist(), strict=True))
            item_contributions = history_components.compute_contributions(item_vector)
            explanations.append(Explanation(item_contributions, tag_contributions))
        return explanations

    def _get_user_factors(self, queries: Queries) -> Floats:
        if queries.histories is None:
            return self.user_factors.take(queries.users, axis=0)
        return self._fold_in(queries.seen)

    def _fold_in(self, histories: Sparse) -> Floats:
        """Return the user factors that minimize the feedback loss of each row of `histories`."""
        vectors = np.empty((histories.shape[0], self.params.factors), np.float32)
        for row in range(len(vectors)):
            positive_items, _ = get_row_nonzeros(histories, row)
            positive_factors = self.item_factors.take(positive_items, axis=0).astype(float)
            normal_matrix = self._build_normal_matrix(positive_factors)
            vectors[row] = np.linalg.solve(normal_matrix, positive_factors.sum(axis=0))
        return vectors

    def _decompose_user_vector(self, positive_items: Ints) -> EmbeddingComponents:
        """Split the folded-in vector of a user into one component for each of `positive_items`."""
        positive_factors = self.item_factors[positive_items].astype(float)
        normal_matrix = self._build_normal_matrix(positive_factors)
        return EmbeddingComponents(
            positive_items, np.linalg.solve(normal_matrix, positive_factors.T).T
        )

    def _build_normal_matrix(self, positive_factors: Floats) -> Floats:
        """Return the matrix of the normal equations for a history with `positive_factors`."""
        warm_item_count, warm_gram = self._warm_item_count_and_gram
        positive_count = len(positive_factors)
        negative_count = max(warm_item_count - positive_count, 1)
        negative_weight = positive_count * self.params.zero_weight / negative_count
        positive_gram = positive_factors.T @ positive_factors
        matrix = (1 - negative_weight) * positive_gram + negative_weight * warm_gram
        diagonal_stride = len(matrix) + 1
        matrix.flat[::diagonal_stride] += positive_count * self.params.regularization + 1e-6
        return matrix

    @cached_property
    def _warm_item_count_and_gram(self) -> tuple[int, Floats]:
        """The number of items that have a positive pair, and the Gram matrix of their factors."""
        warm_factors = self.item_factors[self.catalog.item_counts > 0]
        with threads.limit_cores():
            return len(warm_factors), matrices.compute_gram(warm_factors).astype(float)


@cache_per_object
def _get_tag_training_data(data: Dataset) -> tuple[Ints, TripleSampler]:
    """Return the tagged (user, item) pairs, and a sampler of (pair, its tag, negative tag)."""
    if get_catalog(data).has_user_tags:
        pairs, pair_tags = _group_tags_by_pair(data)
    else:
        pairs, pair_tags = _derive_pair_tags_from_items(data)
    # After shuffling, any contiguous slice of the pairs is an unbiased sample.
    order = np.random.default_rng(0).permutation(len(pairs))
    return pairs[order], TripleSampler(pair_tags[order])


def _group_tags_by_pair(data: Dataset) -> tuple[Ints, Sparse]:
    """Return the (user, item) pairs of the tag assignments, and a row of tag counts for each."""
    assignments = data.tag_assignments
    has_pair = (assignments.user >= 0) & (assignments.item >= 0)
    keys = np.where(has_pair, compute_pair_keys(assignments.user, assignments.item), -1)
    unique_keys, pair_indices = np.unique(keys, return_inverse=True)
    pairs = np.column_stack([unique_keys >> 32, unique_keys & 0xFFFFFFFF]).astype(np.int32)
    pair_indices = np.where(has_pair, pair_indices, -1)
    counts = count_tags(data, pair_indices, len(pairs), select_tag_vocabulary(data))
    return pairs, pad_columns(counts, len(get_catalog(data).tags))


def _derive_pair_tags_from_items(data: Dataset) -> tuple[Ints, Sparse]:
    """Return an evenly spaced sample of the positive pairs, and the item's tag counts for each."""
    catalog = get_catalog(data)
    assignment_count = int(np.diff(catalog.item_tags.indptr) @ catalog.item_counts)
    stride = assignment_count // MAX_DERIVED_TAG_ASSIGNMENTS + 1
    all_pairs = np.column_stack([get_row_indices(catalog.seen), catalog.seen.indices])
    pairs = all_pairs[::stride].copy()
    return pairs, catalog.item_tags[pairs[:, 1]]
