"""The Blend model: its hyperparameters, its stored state, and its scoring and explanations."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from pydantic import field_validator

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import params
from tagrec_cli.models.ensemble.features import RerankerFeature
from tagrec_cli.models.ensemble.interaction_features import ContextRatios
from tagrec_cli.models.ensemble.members import (
    MemberConfig,
    build_member,
    quantize_member,
    select_default_features,
    select_default_members,
)
from tagrec_cli.models.ensemble.reranker import Reranker
from tagrec_cli.models.ensemble.second_stage import (
    EnsembleComponents,
    RerankingBatch,
    compute_fallback_scores,
)
from tagrec_cli.models.ensemble.training import (
    SCORE_COMPRESSION,
    EnsembleConfig,
    compute_input_groups,
    create_prior_reranker,
    select_ensemble,
)
from tagrec_cli.models.incremental import apply_delta, extend_items
from tagrec_cli.models.protocols import Explanation, explain_items
from tagrec_cli.models.ranking.base import RankingModel
from tagrec_cli.models.scoring import score_pairs_in_batches, validate_finite_candidates
from tagrec_cli.models.state import Stored
from tagrec_cli.retrieval.retrievers import CandidateRetriever, Retriever
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Mask, Sparse
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.schema import Section


class Blend(RankingModel):
    """A two-stage ensemble: several models generate candidates, and a small network reranks them.

    The reranker's inputs are each member's score, standardized over the user's unseen items, and
    features of the user and the item. It is trained on a validation split of the training data, to
    minimize the listwise loss

        sum over held-out items of -ln p - 30 / (5 + r),

    where p is the item's softmax probability, and r is a smooth count of the negatives that
    outscore it. The main hyperparameters of the default members are selected on that split too.
    Default members and features that barely lower this loss are pruned, and the others are fitted
    again on all training data.

    The validation split uses the method of the config's `split`, also for `--full`. If a temporal
    window has few distinct items, up to three earlier windows are added. For a `given`
    split without timestamps, the validation file is held out.

    One reranker serves every query, so it is also trained on simulated requests: live sessions,
    partial baskets, new users with a few items, a tag or only a context, and items that the members
    were not trained on. In the rest of a basket, popular items and variants of the given ones count
    less than complements. On data with fewer than 30 validation pairs, the reranker keeps its
    initial weights: the members' mean, plus popularity, context and requested tags.

    The candidates that reach the candidates' mean score rank first. All other items follow, in the
    reranker's order.
    """

    key = "blend"
    uses_tags = uses_attributes = uses_context = True

    class Params(Section):
        members: list[MemberConfig] | None = params.param(
            None,
            "The ensemble members, as in `[{model: ease}, {model: bprt, factors: 64}]`. By default "
            "those that suit the data and lower the loss on the validation split.",
            min_length=1,
            max_length=32,
        )
        candidates: int | None = params.param(
            100,
            "The number of candidates from each member. With `null` all items are candidates.",
            ge=1,
            le=10_000,
        )
        validation: float = params.param(
            0.15, "The fraction of pairs that is held out to train the reranker.", gt=0, le=0.5
        )
        hidden: int = params.param(
            12,
            "The number of hidden units in each of three averaged networks; 0 gives a linear "
            "reranker.",
            ge=0,
            le=256,
        )

        @field_validator("members")
        @classmethod
        def _validate_members(cls, members: list[MemberConfig] | None) -> list[MemberConfig] | None:
            """Build each member once, so that an invalid one fails before any training."""
            try:
                for member in members or ():
                    build_member(member)
            except InputError as error:
                raise ValueError(str(error)) from None
            return members

    members: Annotated[list[RankingModel], Stored()]
    features: Annotated[list[RerankerFeature], Stored()]
    # The number of items at the last fit or update. Later items were folded in as cold items.
    warm_item_count: Annotated[int, Stored()]
    popular_count: Annotated[int, Stored()]  # of the items that are candidates for every query
    score_compression: Annotated[float, Stored()]
    reranker: Annotated[Reranker, Stored()]

    @classmethod
    def get_member_keys(cls, params: Mapping[str, Any]) -> list[str]:
        return [member["model"] for member in params["members"] or ()]

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Train the reranker on a validation split, then fit the kept members on all of `data`."""
        seed = int(rng.integers(2**31))
        config = EnsembleConfig(
            members=self.params.members or select_default_members(data),
            feature_factories=select_default_features(data),
            has_default_members=not self.params.members,
            candidate_count=self.params.candidates,
            hidden_unit_count=self.params.hidden,
            validation_share=self.params.validation,
        )
        selection = select_ensemble(config, data, seed, rng)

        def fit_member(member: RankingModel) -> RankingModel:
            return quantize_member(member.fit(data, seed))

        self.members = threads.run_parallel(fit_member, selection.members)
        interactions = data.feedback.interactions
        self.features = [
            build_feature(self.catalog, interactions)
            for build_feature in selection.feature_factories
        ]
        self.warm_item_count = len(self.catalog.items)
        self.popular_count = config.popular_count
        self.score_compression = SCORE_COMPRESSION
        self.reranker = selection.reranker or create_prior_reranker(self.members, self.features)

    def can_score(self, queries: Queries) -> Mask:
        return self._components.can_score(queries)

    def get_fallback_scores(self) -> Floats:
        return compute_fallback_scores(self.catalog, self.features)

    def build_retriever(self, tie_order: Ints) -> Retriever | None:
        return CandidateRetriever(tie_order, self._generate_valid_candidates)

    def _generate_valid_candidates(self, queries: Queries, count: int) -> Sparse:
        return validate_finite_candidates(self, self.generate_candidates(queries, count))

    def generate_candidates(self, queries: Queries, count: int) -> Sparse:
        """Return the scores of the top candidates, as a matrix of shape (query_count, item_count).

        `count` is ignored: the top candidates are the best items that `queries` do not exclude.
        """
        return RerankingBatch(self._components, queries).select_top_candidates(self.reranker)[0]

    def score_items(self, queries: Queries, items: Ints | None = None) -> Floats:
        """Return the reranked scores of `items`, or of all items, for each of `queries`."""
        query_count = len(queries)
        if items is None:
            return RerankingBatch(self._components, queries).score_all_items(self.reranker)
        query_indices = np.repeat(np.arange(query_count), len(items))
        pair_scores = Blend.score_pairs(self, queries, query_indices, np.tile(items, query_count))
        return pair_scores.reshape(query_count, len(items))

    def score_pairs(self, queries: Queries, query_indices: Ints, items: Ints) -> Floats:
        return score_pairs_in_batches(self._score_batch_pairs, queries, query_indices, items)

    def _score_batch_pairs(self, queries: Queries, query_indices: Ints, items: Ints) -> Floats:
        """Return the score of each pair of `query_indices` and `items`, for one batch."""
        batch = RerankingBatch(self._components, queries)
        return batch.score_pairs(self.reranker, query_indices, items)

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Update the members and the features with `delta`. The reranker stays unchanged."""

        def update_member(task: tuple[RankingModel, np.random.Generator]) -> RankingModel:
            member, member_rng = task
            return apply_delta(member, delta, member_rng)

        tasks = zip(self.members, rng.spawn(len(self.members)), strict=True)
        self.members = threads.run_parallel(update_member, tasks)
        self.features = [feature.apply_delta(delta) for feature in self.features]
        self.warm_item_count = len(self.catalog.items)

    def add_items(self, items: Ints) -> None:
        self.members = [extend_items(member, self.catalog) for member in self.members]

    def explain_query(self, query: Queries, items: Ints) -> list[Explanation]:
        """Return the weighted sum of the members' explanations, and the context contributions.

        The reranker is piecewise linear, so at each item it is a weighted sum of its inputs. A
        member's explanation gets the same weight as its score.
        """
        batch = RerankingBatch(self._components, query)
        inputs = batch.compute_inputs(np.zeros(len(items), int), items)
        gradients = self.reranker.compute_input_gradients(inputs)
        score_weights = batch.compute_score_weights(inputs)
        explanations = [Explanation() for _ in items]

        for member_index, member in enumerate(self.members):
            if not member.can_score(query)[0]:
                continue
            weights = gradients[:, member_index] * score_weights[:, member_index]
            member_explanations = explain_items(member, query, items)
            for total, addend, weight in zip(
                explanations, member_explanations, weights.tolist(), strict=True
            ):
                _add_explanation(total, addend, weight)

        member_count = len(self.members)
        feature_groups = compute_input_groups(member_count, self.features)[member_count:]
        for feature, input_indices in zip(self.features, feature_groups, strict=True):
            if not isinstance(feature, ContextRatios):
                continue
            contributions = np.vecdot(gradients[:, input_indices], inputs[:, input_indices])
            for total, contribution in zip(explanations, contributions.tolist(), strict=True):
                _add_explanation(total, Explanation(context={feature.column: contribution}), 1)
        return explanations

    def get_details(self) -> dict[str, Any]:
        """Return the members and the features that remain after pruning."""
        members = [
            {"model": member.key, **member.params.model_dump(mode="json")}
            for member in self.members
        ]
        features = [feature.get_label(self.catalog) for feature in self.features]
        return {"members": members, "features": features}

    @cached_property
    def _components(self) -> EnsembleComponents:
        return EnsembleComponents(
            self.members,
            self.features,
            self.params.candidates,
            self.warm_item_count,
            self.popular_count,
            self.score_compression,
        )


def _add_explanation(total: Explanation, addend: Explanation, weight: float) -> None:
    """Add `weight` times the contributions of `addend` to those of `total`, in place."""
    for sums, contributions in zip(vars(total).values(), vars(addend).values(), strict=True):
        for index, contribution in contributions.items():
            sums[index] = sums.get(index, 0) + weight * contribution
