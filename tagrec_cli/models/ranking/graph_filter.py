"""A second-order filter and a low-pass filter on the degree-normalized item graph."""

from functools import cached_property, partial
from typing import Annotated

import numpy as np
from scipy import sparse

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices, propagation
from tagrec_cli.models import params
from tagrec_cli.models.ranking.history import (
    HistoryModel,
    compute_confidence_weights,
    define_exponent,
    define_value_power,
)
from tagrec_cli.models.ranking.item_weights import CollaborativeNeighborModel
from tagrec_cli.models.solvers.sparse_search import find_top_products
from tagrec_cli.models.solvers.subspace_iteration import compute_dominant_subspace
from tagrec_cli.models.state import Stored
from tagrec_cli.retrieval.retrievers import PropagationRetriever, Retriever
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    build_csr_row,
    divide_rows,
    pad_rows,
    replace_values,
)
from tagrec_cli.support.schema import Section

HUB_EXPONENT = 0.3  # of the weighted degree that divides the edges to an item
ITERATION_COUNT = 4  # of the eigensolver; a more exact basis ranks no better
DEGREE_OFFSET = 10  # keeps small, isolated groups of items out of the top eigenvectors
FACTORS_PER_ROOT = 1.5  # times the square root of the user count or item count, whichever is lower
MAX_DEFAULT_FACTORS = 256
# The default embedding matrices may have as many elements as the larger of these two limits allows.
MIN_EMBEDDING_BUDGET = 20_000_000
EMBEDDING_BUDGET_PER_PAIR = 10
EDGES_PER_CHUNK = 100_000


class GraphFilter(CollaborativeNeighborModel):
    """Degree-normalized graph filters, without training (compare GF-CF, Shen et al. 2021).

    Let X be the confidence weights of the user-item pairs, d_u the item count of user u, and n_i
    the user count of item i. The item graph W keeps the `neighbours` largest off-diagonal entries
    of each row of S. With g_j the sum of row j and column j of those entries' powers,

        S_ij = sum_u X_ui X_uj / (d_u^damping sqrt(n_i n_j)),
        W_ij = S_ij^similarity_power n_j^popularity / (n_i^history_damping g_j^0.3),

    scaled to a mean of 1. A history x has the first-order term y = x W. Its frontier is the items
    with the largest y. The second-order term z is y on the frontier times W, scaled to fit y there
    by least squares. Then

        score_j = y_j (1 + low_pass_weight c_j) / (1 + saturation z_j / y_j) + smoothing z_j.

    On an eigenvector of W, the division is a ridge filter: it limits the gain of the largest
    eigenvalues. The low-pass filter has the top `factors` right singular vectors V of
    X_ui / sqrt((d_u + 10) (n_i + 10)), with each row at unit norm. On the frontier, c_j is the
    cosine of V_j and x V if that is positive. Elsewhere it is 0.

    The neighbor search has the same work and memory limits as that of `itemknn`.
    """

    key = "graph_filter"

    class Params(Section):
        neighbours: int = params.param(
            300, "The number of edges kept for each item.", [100, 300, 600], ge=1, le=2000
        )
        popularity: float = params.param(
            0.4,
            "The exponent with which an edge's weight grows with the user count of its target.",
            params.define_range(0.1, 0.7, log=False),
            ge=-1,
            le=1,
        )
        history_damping: float = params.param(
            0.15,
            "The exponent with which an edge's weight falls with the user count of its source.",
            ge=0,
            le=1,
        )
        similarity_power: float = params.param(
            1.3,
            "The exponent of a similarity. Higher values favor the nearest neighbors.",
            params.define_range(0.8, 2, log=False),
            gt=0,
            le=3,
        )
        saturation: float = params.param(
            2.0,
            "The strength with which the second-order term lowers the scores of items in dense "
            "regions of the graph; 0 leaves a polynomial filter.",
            params.define_range(0.3, 10),
            ge=0,
            le=1000,
        )
        smoothing: float = params.param(
            0.001,
            "The weight with which the second-order term is added. It ranks the items that are no "
            "neighbors of the history.",
            ge=0,
            le=1000,
        )
        low_pass_weight: float = params.param(
            2.0, "The weight of the low-pass filter; 0 omits it.", [0, 2, 5], ge=0, le=1000
        )
        factors: int | None = params.param(
            None,
            "The number of eigenvectors in the low-pass filter. By default it grows with the data, "
            f"up to {MAX_DEFAULT_FACTORS}.",
            ge=1,
            le=params.MAX_FACTORS,
        )
        frontier_size: int = params.param(
            100,
            "The number of items in the frontier, to which the history's length is added.",
            ge=1,
            le=1_000_000,
        )
        damping: float = define_exponent(
            0.5, "The exponent with which a user's weight falls with their number of items."
        )
        value_power: float = define_value_power(0.2)

    # The rows of V at unit norm, as a padded matrix. Without the low-pass filter it has no columns.
    spectral_embeddings: Annotated[Floats, Stored("items", "padded factors")]

    def learn_item_weights(self) -> None:
        """Build the item graph and the embeddings, from parts that fits share."""
        catalog = self.catalog
        value_power = self.params.value_power
        neighbor_count = self.resolve_neighbor_count()
        search_key = (neighbor_count, self.params.damping, value_power)
        similarities = self.compute_shared_part(
            "graph similarities", search_key, partial(_find_similarities, catalog, *search_key)
        )
        self.weights = self._normalize_graph(similarities)
        self.spectral_embeddings = np.zeros((len(catalog.items), 0), np.float32)
        if self.params.low_pass_weight:
            factor_count = self.params.factors or _choose_factor_count(catalog)
            basis_key = (factor_count, value_power)
            self.spectral_embeddings = self.compute_shared_part(
                "graph embeddings", basis_key, partial(_compute_embeddings, catalog, *basis_key)
            )

    def add_items(self, items: Ints) -> None:
        """Give each of `items` no edges and a zero embedding."""
        super().add_items(items)
        self.spectral_embeddings = pad_rows(self.spectral_embeddings, len(self.catalog.items))

    def build_retriever(self, tie_order: Ints) -> Retriever | None:
        return PropagationRetriever(
            tie_order, self._propagator, self.get_prior_scores(), self.get_history_weights
        )

    def score_histories(self, histories: Sparse, items: Ints | None) -> Floats:
        """Return the filtered `histories` in the columns `items`, or in all."""
        query_count, item_count = histories.shape
        if items is None:
            scores = np.empty((query_count, item_count), np.float32)
            self._propagator.score_all_items(
                histories, matrices.get_scratch_buffer(2 * item_count), scores
            )
            return scores
        rows = np.arange(query_count).repeat(len(items))
        scores = self._score_history_pairs(histories, rows, np.tile(items, query_count))
        return scores.reshape(query_count, len(items))

    def score_pairs(self, queries: Queries, query_indices: Ints, items: Ints) -> Floats:
        """Compute only the entries (`query_indices`, `items`) of `score_items`."""
        if queries.is_any_history_empty:  # `score_items` scores those by their tags
            return HistoryModel.score_pairs(self, queries, query_indices, items)
        scores = self._score_history_pairs(self.get_history_weights(queries), query_indices, items)
        return scores + self.get_prior_scores(items)

    def explain_history(
        self, history_items: Ints, history_weights: Floats, item: int
    ) -> tuple[Floats, Floats]:
        """Divide the score of `item` among `history_items` in proportion to their terms of y."""
        terms, tag_contributions = super().explain_history(history_items, history_weights, item)
        if not terms.any():
            return terms, tag_contributions
        history = build_csr_row(history_items, history_weights, len(self.catalog.items))
        score = self.score_histories(history, np.array([item]))[0, 0]
        return terms * (score / terms.sum()), tag_contributions

    def _score_history_pairs(self, histories: Sparse, rows: Ints, items: Ints) -> Floats:
        """Return the entries (`rows`, `items`) of the filtered `histories`."""
        query_count, item_count = histories.shape
        order = rows.argsort(kind="stable")
        indptr = rows[order].searchsorted(np.arange(query_count + 1)).astype(np.int32)
        sorted_scores = np.empty(len(rows), np.float32)
        self._propagator.score_pairs(
            histories,
            indptr,
            items[order].astype(np.int32),
            matrices.get_scratch_buffer(2 * item_count),
            sorted_scores,
        )
        scores = np.empty(len(rows), np.float32)
        scores[order] = sorted_scores
        return scores

    def _normalize_graph(self, similarities: Sparse) -> Sparse:
        """Return W for the `similarities` S, with which it shares its indices."""
        weights = np.log(similarities.data)  # NumPy vectorizes log and exp, but not power
        weights *= self.params.similarity_power
        np.exp(weights, out=weights)
        graph = replace_values(similarities, weights)
        if not graph.nnz:
            return graph
        ones = np.ones(graph.shape[0], np.float32)
        degrees = graph @ ones + ones @ graph
        degrees[degrees == 0] = 1
        counts = np.maximum(self.catalog.item_counts, 1).astype(np.float32)
        source_scales = counts**-self.params.history_damping
        target_scales = counts**self.params.popularity / degrees**HUB_EXPONENT
        # A mean weight of 1 keeps the scores far above the popularity prior.
        source_scales *= graph.nnz / (source_scales @ (graph @ target_scales))

        def scale_chunk(chunk: slice) -> None:
            row_starts = graph.indptr[chunk.start : chunk.stop + 1]
            edges = slice(row_starts[0], row_starts[-1])
            weights[edges] *= source_scales[chunk].repeat(np.diff(row_starts))
            weights[edges] *= target_scales.take(graph.indices[edges])

        chunks = matrices.make_balanced_slices(graph.indptr, EDGES_PER_CHUNK)
        threads.run_parallel(scale_chunk, chunks)
        return graph

    @cached_property
    def _propagator(self) -> propagation.Propagator:
        return propagation.Propagator(
            self.weights,
            self.spectral_embeddings,
            self.params.frontier_size,
            self.params.saturation,
            self.params.smoothing,
            self.params.low_pass_weight,
        )


def _choose_factor_count(catalog: Catalog) -> int:
    """Return the default number of eigenvectors, as a multiple of the kernels' padding."""
    budget = max(MIN_EMBEDDING_BUDGET, EMBEDDING_BUDGET_PER_PAIR * catalog.seen.nnz)
    factor_count = min(
        FACTORS_PER_ROOT * min(catalog.seen.shape) ** 0.5,
        budget / sum(catalog.seen.shape),
        MAX_DEFAULT_FACTORS,
    )
    return max(int(factor_count / matrices.PADDING), 1) * matrices.PADDING


def _find_similarities(
    catalog: Catalog, neighbor_count: int, damping: float, value_power: float
) -> Sparse:
    """Return S, with the `neighbor_count` largest off-diagonal entries of each row."""
    user_degrees = catalog.user_counts**damping
    item_vectors = _normalize_interactions(catalog, value_power, user_degrees, catalog.item_counts)
    return find_top_products(np.arange(len(catalog.items)), item_vectors, neighbor_count)


def _compute_embeddings(catalog: Catalog, factor_count: int, value_power: float) -> Floats:
    """Return the rows of V at unit norm, as a padded matrix. An item without users gets zeros."""
    user_degrees = catalog.user_counts + DEGREE_OFFSET
    item_degrees = catalog.item_counts + DEGREE_OFFSET
    item_vectors = _normalize_interactions(catalog, value_power, user_degrees, item_degrees)
    rng = np.random.default_rng(0)  # the start is arbitrary, and a fixed one lets fits share V
    embeddings = compute_dominant_subspace(item_vectors, factor_count, ITERATION_COUNT, rng)
    norms = np.sqrt(np.vecdot(embeddings, embeddings))
    embeddings /= np.maximum(norms, 1e-12)[:, None]
    return embeddings


def _normalize_interactions(
    catalog: Catalog, value_power: float, user_degrees: Floats | Ints, item_degrees: Floats | Ints
) -> Sparse:
    """Return X_ui / sqrt(user_degrees[u] item_degrees[i]), with shape (item_count, user_count)."""
    confidence = compute_confidence_weights(catalog.seen, value_power)
    confidence = divide_rows(confidence, np.sqrt(user_degrees))
    return divide_rows(sparse.csr_array(confidence.T), np.sqrt(item_degrees))
