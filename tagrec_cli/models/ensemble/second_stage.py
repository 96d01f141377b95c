"""Blend's second stage: the reranker's inputs for a batch of queries, and the final scores."""

from collections.abc import Sequence

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.interactions import find_stored_entries
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import candidate_lists
from tagrec_cli.models.ensemble.candidates import (
    MAX_DENSE_ITEM_COUNT,
    ItemPool,
    MemberScorer,
    build_candidate_set,
    build_item_pools,
)
from tagrec_cli.models.ensemble.features import InputLookup, RerankerFeature
from tagrec_cli.models.ensemble.interaction_features import RecentShare
from tagrec_cli.models.ensemble.reranker import Reranker
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    build_csr,
    get_row_indices,
    is_all_true,
)

# Other items than the top candidates score at least this much below their query's threshold.
THRESHOLD_MARGIN = 0.1
PAIRS_PER_CHUNK = 16_384  # whose inputs stay in the CPU cache
BIAS_INPUT = np.ones(1, np.float32)


class EnsembleComponents:
    """The fitted members and features, with the rankers and item pools that all queries share.

    `candidate_count` is per member, or None for all items. Items from index `warm_item_count` on
    are cold. The `popular_count` items with the highest fallback score are candidates for every
    query, and so are as many unsold items whose launch is nearest to the end of the data. A
    member's standardized score z becomes z / sqrt(1 + `score_compression` |z|), because sparse
    models give outliers of 100 and more.
    """

    def __init__(
        self,
        members: Sequence[RankingModel],
        features: Sequence[RerankerFeature],
        candidate_count: int | None,
        warm_item_count: int,
        popular_count: int,
        score_compression: float,
    ) -> None:
        self.catalog = members[0].catalog
        # Scores do not depend on a query's time, so the outer ranker alone applies availability.
        self.rankers = [Ranker(member, ignores_launches=True) for member in members]
        self.features = features
        self.input_count = len(members) + sum(feature.input_count for feature in features) + 1
        self.candidate_count = candidate_count
        self.warm_item_count = warm_item_count
        self.score_compression = score_compression
        fallback_scores = compute_fallback_scores(self.catalog, features)
        self.popular_items = _select_top_items(fallback_scores, popular_count)
        if self.catalog.available_from is not None:
            # No member may retrieve an item that has just been launched.
            distances = np.abs(self.catalog.available_from - self.catalog.latest_timestamp)
            distances[self.catalog.item_counts > 0] = np.inf
            launched_items = _select_top_items(-distances, popular_count)
            self.popular_items = np.union1d(self.popular_items, launched_items)
        self.pools = self.sample_pools(np.random.default_rng(0))

    def sample_pools(self, rng: np.random.Generator) -> list[ItemPool]:
        """Return the pool of the warm items, followed by that of the cold items if any exist."""
        return build_item_pools(self.catalog, self.warm_item_count, self.popular_items, rng)

    def can_score(self, queries: Queries) -> Mask:
        """Mark the queries that at least one member can score."""
        is_scorable = self.rankers[0].model.can_score(queries)
        for ranker in self.rankers[1:]:
            if is_all_true(is_scorable):
                break
            is_scorable = is_scorable | ranker.model.can_score(queries)
        return is_scorable


def _select_top_items(scores: Floats, count: int) -> Ints:
    """Return up to `count` items with the highest `scores`.

    An item that ties with an omitted one is omitted too, since its id would decide.
    """
    items = np.argsort(-scores, kind="stable")[: count + 1]
    return items[scores[items] > scores[items[-1]]].astype(np.int32)


def compute_fallback_scores(catalog: Catalog, features: Sequence[RerankerFeature]) -> Floats:
    """Return each item's recent popularity if `features` has that, and otherwise its user count."""
    for feature in features:
        if isinstance(feature, RecentShare):
            return feature.popularity.compute_scores(catalog)
    return catalog.item_counts.astype(np.float32)


class RerankingBatch:
    """A batch of queries with their candidates, which a reranker can score.

    The inputs of a (query, item) pair are the members' scores, each standardized for the query,
    then the features, and then the constant 1. `pools` replaces the pools of `components`.
    """

    score_means: Floats  # of shape (member_count, query_count)
    score_scales: Floats  # of the same shape; they multiply the centered scores
    candidate_inputs: Floats  # a row of inputs for each pair of `candidate_set`

    def __init__(
        self, components: EnsembleComponents, queries: Queries, pools: Sequence[ItemPool] = ()
    ) -> None:
        self.queries = queries
        self.score_compression = components.score_compression
        self.item_count = len(components.catalog.items)
        self.member_count = len(components.rankers)
        self.input_count = components.input_count
        candidate_count = components.candidate_count
        if candidate_count is not None and candidate_count >= self.item_count:
            candidate_count = None
        self.is_exhaustive = candidate_count is None  # whether all items are candidates
        is_dense = self.is_exhaustive or self.item_count <= MAX_DENSE_ITEM_COUNT
        self.scorer = MemberScorer(components.rankers, queries, is_dense)
        self.feature_lookups: list[InputLookup] = []
        for feature in components.features:
            self.feature_lookups += feature.build_lookups(queries)
        self.member_lookups = self.scorer.build_lookups()
        pairs = build_candidate_set(self.scorer, pools or components.pools, candidate_count)
        inputs = self._gather_inputs(self.member_lookups, pairs.query_indices, pairs.items)

        weights = pairs.sample_weights
        if pairs.is_in_history is not None:
            weights = weights * ~pairs.is_in_history
        if components.warm_item_count < self.item_count:  # standardize over the warm items only
            weights = weights * (pairs.items < components.warm_item_count)
        self.score_means = np.empty((self.member_count, len(queries)), np.float32)
        self.score_scales = np.empty((self.member_count, len(queries)), np.float32)
        candidate_lists.compute_moments(
            inputs, pairs.indptr, weights, self.score_means, self.score_scales
        )
        if not self.scorer.is_all_scorable:
            # Scale up the members that can score a query, to make up for those that cannot.
            scoring_member_counts = np.sum(self.scorer.scorable_masks, axis=0)
            compensation = self.member_count / np.maximum(scoring_member_counts, 1)
            self.score_scales *= compensation
        self._rescale_scores(inputs, pairs.indptr)
        self.candidate_set = pairs
        self.candidate_inputs = inputs.T

    def compute_inputs(self, query_indices: Ints, items: Ints) -> Floats:
        """Return the inputs of pairs that are sorted by query, as (pair_count, input_count)."""
        query_indices = query_indices.astype(np.int32)
        return self._compute_inputs(self.member_lookups, query_indices, items.astype(np.int32))

    def compute_score_weights(self, inputs: Floats) -> Floats:
        """Return the ratio of each member's input to its centered score, for a single query."""
        # This solves x = z / sqrt(1 + c |z|) for x / z.
        half_products = self.score_compression * np.abs(inputs[:, : self.member_count]) / 2
        return self.score_scales[:, 0] / (half_products + np.hypot(half_products, 1))

    def _rescale_scores(self, inputs: Floats, indptr: Ints) -> None:
        candidate_lists.rescale_scores(
            inputs, indptr, self.score_means, self.score_scales, self.score_compression
        )

    def select_top_candidates(self, reranker: Reranker) -> tuple[Sparse, Floats]:
        """Return the scores of the candidates that reach their threshold, and the thresholds.

        A query's threshold is the mean score of its candidates, and all other items rank below it.
        A poor candidate thus has no advantage over a good item that no member retrieved.
        """
        pairs = self.candidate_set
        scores = reranker.compute_scores(self.candidate_inputs)
        if self.is_exhaustive:
            # With infinite thresholds, `_compress_below` changes no score.
            thresholds: Floats = np.full(len(self.queries), np.inf, np.float32)
            return build_csr(pairs.indptr, pairs.items, scores, self.item_count), thresholds
        items = pairs.items.copy()  # the kernel moves the top candidates to the front
        is_candidate = pairs.is_candidate.view(np.uint8)
        indptr, thresholds = candidate_lists.prune_below_mean(
            pairs.indptr, items, is_candidate, scores
        )
        top_count = indptr[-1]
        return build_csr(indptr, items[:top_count], scores[:top_count], self.item_count), thresholds

    def score_pairs(self, reranker: Reranker, query_indices: Ints, items: Ints) -> Floats:
        """Return the final score of each pair of `query_indices` and `items`."""
        top_candidates, thresholds = self.select_top_candidates(reranker)
        scores = reranker.compute_scores(self.compute_inputs(query_indices, items))
        is_top_candidate = find_stored_entries(top_candidates, query_indices, items)
        compressed_scores = _compress_below(thresholds[query_indices], scores)
        return np.where(is_top_candidate, scores, compressed_scores)

    def score_all_items(self, reranker: Reranker) -> Floats:
        """Return the final scores, of shape (query_count, item_count)."""
        top_candidates, thresholds = self.select_top_candidates(reranker)
        scores = _compress_below(thresholds[:, None], self._apply_to_all_items(reranker))
        scores[get_row_indices(top_candidates), top_candidates.indices] = top_candidates.data
        return scores

    def _compute_inputs(
        self, member_lookups: list[InputLookup], query_indices: Ints, items: Ints
    ) -> Floats:
        """Return `compute_inputs` for int32 pairs, with the scores of `member_lookups`."""
        inputs = self._gather_inputs(member_lookups, query_indices, items)
        indptr = query_indices.searchsorted(np.arange(len(self.queries) + 1, dtype=np.int32))
        self._rescale_scores(inputs, indptr.astype(np.int32))
        return inputs.T

    def _gather_inputs(
        self, member_lookups: list[InputLookup], query_indices: Ints, items: Ints
    ) -> Floats:
        """Return the inputs before standardization, of shape (input_count, pair_count)."""
        inputs = np.empty((self.input_count, len(items)), np.float32)
        lookups = [*member_lookups, *self.feature_lookups, BIAS_INPUT]
        candidate_lists.gather_inputs(
            lookups, len(self.queries), self.item_count, query_indices, items, inputs
        )
        return inputs

    def _apply_to_all_items(self, reranker: Reranker) -> Floats:
        """Return the output of `reranker` for all pairs, of shape (query_count, item_count)."""
        query_count = len(self.queries)
        member_lookups: list[InputLookup]
        member_lookups = list(self.scorer.score_matrices or self.scorer.score_all_items())
        scores = np.empty((query_count, self.item_count), np.float32)
        all_queries = np.arange(query_count, dtype=np.int32)
        all_items = np.arange(self.item_count, dtype=np.int32)
        for chunk in threads.make_slices(query_count, max(PAIRS_PER_CHUNK // self.item_count, 1)):
            query_indices = all_queries[chunk].repeat(self.item_count)
            items = np.tile(all_items, chunk.stop - chunk.start)
            inputs = self._compute_inputs(member_lookups, query_indices, items)
            scores[chunk] = reranker.compute_scores(inputs).reshape(-1, self.item_count)
        return scores


def _compress_below(thresholds: Floats, scores: Floats) -> Floats:
    """Map `scores` monotonically to values at least THRESHOLD_MARGIN below `thresholds`.

    A score that is at least twice that margin below its threshold stays unchanged.
    """
    max_unchanged = thresholds - 2 * THRESHOLD_MARGIN
    excess = np.maximum(scores - max_unchanged, 0)
    compressed_excess = THRESHOLD_MARGIN * excess / (THRESHOLD_MARGIN + excess)
    return np.minimum(scores, max_unchanged) + compressed_excess
