"""A sequential model that embeds a user's latest interactions to predict the next item."""

from collections.abc import Callable
from typing import Annotated

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import Queries
from tagrec_cli.models import params
from tagrec_cli.models.ranking.recency import (
    RecencyEncoder,
    define_pause,
    define_reach,
)
from tagrec_cli.models.ranking.recent_popularity import RecentPopularity
from tagrec_cli.models.ranking.softmax import SoftmaxModel, TrainingExamples
from tagrec_cli.models.state import Stored
from tagrec_cli.support.arrays import Floats, Ints, Sparse

FALLBACK_HALF_LIFE = 0.2  # as a share of the training interactions


class Sequence(SoftmaxModel):
    """Sequential next-item prediction from the order, time gaps and tags of the latest items.

    Each interaction is predicted from the `history` interactions before it. One that is d steps
    before the last of them has the weight w = 1 / (1 + d / reach). A gap of g seconds counts as
    1 + pause ln(1 + g / G) steps, where G is four times the median gap in the data. Between two
    sessions, g is at least G. With w L2-normalized,

        score(j) = (sum_i w_i (V_i + E_i)) . (V_j + the embeddings of j's tags and attributes)
                   + b_j,

    which is trained with a sampled softmax over the user's candidates. E has three times the L2
    penalty of V, so an item predicts similar items unless the data shows otherwise. Interactions
    with the same timestamp are shuffled in each epoch, and get equal weights in a query. A user
    without a history gets the recently popular items.
    """

    key = "sequence"
    uses_order = True

    class Params(SoftmaxModel.Params):
        history: int = params.param(
            30, "The number of latest interactions used per user.", [10, 30, 60], ge=1, le=1000
        )
        reach: float = define_reach(1.5)
        pause: float = define_pause()

    recency: Annotated[RecencyEncoder, Stored()]
    recent_popularity: Annotated[RecentPopularity, Stored()]

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Count the recent popularity for the fallback, and train the embeddings."""
        self.recency = RecencyEncoder.create_empty(
            self.params.history, self.params.reach, self.params.pause
        )
        self.recent_popularity = RecentPopularity.fit(
            self.catalog, data.feedback.interactions, FALLBACK_HALF_LIFE
        )
        super().learn(data, rng)

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        self.recency = self.recency.remove_interactions(delta.retracted)
        self.recent_popularity = self.recent_popularity.apply_delta(delta)
        super().refresh(delta, rng)

    def get_feature_group_sizes(self) -> list[int]:
        return [len(self.catalog.items)]

    def prepare_examples(
        self, positives: Interactions, rng: np.random.Generator
    ) -> Callable[[], TrainingExamples]:
        """Add `positives` to the users' sequences. Each one with a predecessor is an example."""
        self.recency, sequences = self.recency.add_interactions(positives, self.catalog, rng)
        item_count = len(self.catalog.items)
        users = sequences.users
        user_starts = sequences.merged.starts
        has_predecessor = np.arange(len(users)) > user_starts[users]
        target_indices = np.flatnonzero(sequences.is_new & has_predecessor)
        positions = self.recency.compute_positions(sequences.merged)

        def sample_examples() -> TrainingExamples:
            """Return the examples with a new random order among equal timestamps."""
            shuffled = sequences.new.shuffle_ties(rng)
            items = sequences.stored.merge_sequences(shuffled, sequences.is_new).items

            def build_features(example_indices: Ints) -> list[Sparse]:
                ends = target_indices[example_indices]
                starts = user_starts[users[ends]]
                return [self.recency.encode_windows(items, positions, starts, ends, item_count)]

            return TrainingExamples(users[target_indices], items[target_indices], build_features)

        return sample_examples

    def build_query_features(self, queries: Queries) -> list[Sparse]:
        return [self.recency.encode_histories(queries)]

    def get_fallback_scores(self) -> Floats:
        return self.recent_popularity.compute_scores(self.catalog)
