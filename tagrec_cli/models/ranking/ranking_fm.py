"""A factorization machine for context-aware top-k recommendation, trained with a softmax loss."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.discretization import Discretizer
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import NEW_USER, Queries
from tagrec_cli.models import params
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.models.ranking.preprocessing import compute_level_keys, fit_context_discretizers
from tagrec_cli.models.ranking.softmax import (
    SoftmaxModel,
    TrainingExamples,
    define_adagrad_learning_rate,
    define_dropout,
)
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Mask,
    Sparse,
    binarize_matrix,
    build_fixed_width_csr,
    divide_rows,
    normalize_rows,
)

HISTORY_SAMPLE_SIZE = 16  # the sampled items that represent a user's history in a training step

# Indices into the query's feature groups: history, user id, context, tags and attributes.
USER_ID_GROUP = 1
CONTEXT_GROUP = 2


class Preset(NamedTuple):
    """The constants that depend on whether seen items may be recommended again."""

    history_weight: float  # multiplies the mean embedding of the user's items
    id_weight: float  # multiplies the embeddings of the user id and of the context
    regularization: float


# Id embeddings memorize the training interactions. That predicts repeat consumption, but only
# overfits if the task is to recommend unseen items.
REPEAT_PRESET = Preset(history_weight=1, id_weight=1, regularization=3)
UNSEEN_PRESET = Preset(history_weight=2, id_weight=1 / 3, regularization=16)


class RankingFM(SoftmaxModel):
    """A factorization machine (Rendle 2010) for top-k ranking with context, tags and attributes.

    Only the interactions between query features and item features change a ranking, so

        score(u, c, j) = ((P_u + the embeddings of c's values) / m
                          + k times the mean embedding of u's items
                          + the embeddings of u's tags and attributes)
                         . (V_j + the embeddings of j's tags and attributes) + b_j.

    The loss is a softmax over the user's candidates. A history item has the embedding V + E, as in
    `sequence`. With `allow_seen`, k and m are 1; otherwise k is 2 and m is 3. In training, the
    target item is part of the history only for repeat consumption: with `allow_seen`, and if the
    user has another interaction with it.
    """

    key = "ranking_fm"
    uses_context = True

    class Params(SoftmaxModel.Params):
        learning_rate: float = define_adagrad_learning_rate(0.08)
        dropout: float = define_dropout(0.15)
        regularization: float | None = params.param(  # type: ignore[assignment]
            None,
            "The weight (lambda) of the L2 penalty. Default: 3 with `allow_seen`, otherwise 16.",
            params.define_range(1, 30),
            ge=0,
            le=1e9,
        )

    discretizers: Annotated[list[Discretizer], Stored()]

    @property
    def l2_penalty(self) -> float:
        if self.params.regularization is None:
            return self._preset.regularization
        return self.params.regularization

    @property
    def _preset(self) -> Preset:
        return REPEAT_PRESET if self.catalog.allow_seen else UNSEEN_PRESET

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        self.discretizers = fit_context_discretizers(self.catalog, data.rows)
        super().learn(data, rng)

    @property
    def ranks_own_items(self) -> bool:
        return self.catalog.allow_seen

    def get_feature_group_sizes(self) -> list[int]:
        """Return the numbers of items, users, context levels, tags and user attribute columns."""
        catalog = self.catalog
        return [
            len(catalog.items),
            len(catalog.users),
            sum(map(len, self.discretizers)),
            len(catalog.tags),
            catalog.user_attributes.shape[1],
        ]

    def prepare_examples(
        self, interactions: Interactions, rng: np.random.Generator
    ) -> Callable[[], TrainingExamples]:
        """Return a function that samples one epoch's examples from the positive `interactions`."""
        catalog = self.catalog
        tag_features = _encode_tags(catalog.assigned_tags)
        pair_starts = np.flatnonzero(interactions.find_pair_starts())
        pair_sizes = np.diff(pair_starts, append=len(interactions))
        is_repeat = np.repeat(pair_sizes > 1, pair_sizes) & catalog.allow_seen

        def sample_histories(rows: Ints, users: Ints) -> Sparse:
            """Sample items of `users`, and hide each row's target item unless it is a repeat.

            Consecutive rows of one user share a sample.
            """
            seen = catalog.seen
            is_run_start = np.append(True, users[1:] != users[:-1])
            run_users = users[is_run_start, None]
            fractions = rng.random((len(run_users), HISTORY_SAMPLE_SIZE))
            offsets = (fractions * catalog.user_counts[run_users]).astype(int)
            samples = seen.indices[seen.indptr[run_users] + offsets]
            items = samples.take(is_run_start.cumsum() - 1, axis=0)
            is_visible = (items != interactions.item[rows, None]) | is_repeat[rows, None]
            weights = is_visible.astype(np.float32)
            visible_counts = np.maximum(np.vecdot(weights, weights), 1)
            weights *= self._preset.history_weight / visible_counts[:, None]
            return build_fixed_width_csr(items, weights, seen.shape[1])

        def build_features(rows: Ints) -> list[Sparse]:
            """Return the feature groups of the queries that `rows` of `interactions` represent."""
            users = interactions.user[rows]
            return [
                sample_histories(rows, users),
                *self._encode_ids(users, interactions.context[rows]),
                tag_features[users],
                catalog.user_attributes[users],
            ]

        def sample_examples() -> TrainingExamples:
            """Take every interaction with `allow_seen`, and otherwise a random one of each pair."""
            starts = np.arange(len(interactions)) if catalog.allow_seen else pair_starts
            rows = starts + rng.integers(np.diff(starts, append=len(interactions)))
            rows = rows[np.argsort(interactions.user[rows] + rng.random(len(rows)))]
            return TrainingExamples(
                interactions.user[rows],
                interactions.item[rows],
                lambda batch: build_features(rows[batch]),
            )

        return sample_examples

    def can_score(self, queries: Queries) -> Mask:
        """Mark the queries with a history, usable tags, a known context value or attributes."""
        is_scorable = super().can_score(queries)
        if not is_scorable.all():
            level_keys = compute_level_keys(queries.full_context(), self.discretizers)
            is_scorable |= (level_keys >= 0).any(axis=1)
            is_scorable |= np.diff(queries.user_attributes.indptr) > 0
        return is_scorable

    def can_serve_cold_start(self) -> bool:
        return bool(self.catalog.user_encoders or self.catalog.item_encoders)

    def can_score_by_tags(self, queries: Queries) -> Mask:
        return np.full(len(queries), self.catalog.assigned_tags.nnz > 0)

    def build_query_features(self, queries: Queries) -> list[Sparse]:
        """Return the history, user id, context, tag and attribute features of `queries`."""
        divisors = queries.user_counts / self._preset.history_weight
        return [
            divide_rows(queries.positives, divisors),
            *self._encode_ids(queries.users, queries.full_context()),
            _encode_tags(queries.assigned_tags),
            queries.user_attributes,
        ]

    def explain_query(self, query: Queries, items: Ints) -> list[Explanation]:
        """Add the contribution of each context feature to those of the history and the tags."""
        levels = self.build_query_features(query)[CONTEXT_GROUP]
        context_vectors = (
            levels.data[:, None] * self.query_embeddings[CONTEXT_GROUP][levels.indices]
        )
        base_explanations = super().explain_query(query, items)
        item_vectors = self.compute_untagged_vectors(items)
        explanations = []
        for explanation, item_vector in zip(base_explanations, item_vectors, strict=True):
            contributions = (context_vectors @ item_vector).tolist()
            explanations.append(replace(explanation, context=dict(enumerate(contributions))))
        return explanations

    def _encode_ids(self, users: Ints, context: Floats) -> list[Sparse]:
        """Return weighted one-hot matrices of `users` and of the levels in `context`.

        A new user and a missing context value have the weight 0.
        """
        group_sizes = self.get_feature_group_sizes()
        id_weight = self._preset.id_weight
        user_weights = id_weight * (users[:, None] != NEW_USER)
        user_features = build_fixed_width_csr(
            np.maximum(users, 0)[:, None], user_weights, group_sizes[USER_ID_GROUP]
        )
        level_keys = compute_level_keys(context, self.discretizers)
        level_weights = id_weight * (level_keys >= 0) / np.sqrt(max(level_keys.shape[1], 1))
        context_features = build_fixed_width_csr(
            np.maximum(level_keys, 0), level_weights, group_sizes[CONTEXT_GROUP]
        )
        return [user_features, context_features]


def _encode_tags(tag_counts: Sparse) -> Sparse:
    """Return the binarized `tag_counts`, with rows of unit length."""
    return normalize_rows(binarize_matrix(tag_counts))
