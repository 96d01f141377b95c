"""A sequential model that counts the transitions between items."""

import numpy as np
from scipy import sparse

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import Queries
from tagrec_cli.kernels import matrices, sparse_products
from tagrec_cli.kernels.matrices import get_scratch_buffer
from tagrec_cli.models import params
from tagrec_cli.models.ranking.item_weights import CollaborativeNeighborModel
from tagrec_cli.models.ranking.recency import (
    MergedSequences,
    define_history,
    define_pause,
    define_reach,
)
from tagrec_cli.models.ranking.recency_neighbors import RecencyNeighborModel
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    build_csr,
    build_fixed_width_csr,
    divide_rows,
    pad_columns,
    replace_values,
    scatter_rows,
)
from tagrec_cli.support.schema import Section

HALF_WEIGHT_STEPS = 2  # the distance at which a transition has half its weight
SHRINKAGE = 5  # added to each item's user count
TRANSITIONS_PER_CHUNK = 500_000


class Transitions(CollaborativeNeighborModel, RecencyNeighborModel):
    """Sequential item-to-item co-occurrence counts, like a Markov chain. It is fast to fit.

    It recommends the items that other users chose soon after the user's latest ones. Steps, and the
    recency weights w of the user's latest interactions, are as in `sequence`. With n_i the user
    count of item i,

        score(j) = sum_i w_i C_ij / sqrt((n_i + 5) (n_j + 5)).

    C_ij sums 1 / (1 + d / 2) over the interactions with j that are at most `window` interactions
    from one of the same user with i, where d is their distance in steps. A term is multiplied by
    `backward` if j came first, and by (1 + `backward`) / 2 if the timestamps are equal. Each item
    keeps its `neighbours` largest weights.
    """

    key = "transitions"
    uses_order = True

    class Params(Section):
        neighbours: int = params.param(
            100, "The number of successors kept per item.", [50, 100, 200], ge=1, le=2000
        )
        window: int = params.param(
            8, "How many interactions apart two items may be to co-occur.", [4, 8, 16], ge=1, le=100
        )
        backward: float = params.param(
            0.4,
            "The weight of a backward transition, from an item to an earlier one.",
            params.define_range(0, 1, log=False),
            ge=0,
            le=1,
        )
        history: int | None = define_history(30)
        reach: float = define_reach(1.5)
        pause: float = define_pause()

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        """Count the transitions in all training sequences."""
        sequences = self.start_sequences(data, self.params.history or self.params.window, rng)
        self.weights = self._count_transitions(sequences)
        super().learn(data, rng)

    def learn_item_weights(self) -> None:
        """Do nothing: `learn` sets the weights, since they need the dataset's interactions."""

    def refresh(self, delta: CatalogDelta, rng: np.random.Generator) -> None:
        """Rescale the weights to the items' new user counts, and add the transitions of `delta`."""
        item_count = len(self.catalog.items)
        old_count = len(delta.before.items)
        old_norms = _compute_item_norms(delta.before.item_counts)
        norm_ratios = _compute_item_norms(self.catalog.item_counts)[:old_count] / old_norms
        weights = self.weights
        weights = replace_values(weights, weights.data / norm_ratios[weights.indices])
        weights = divide_rows(weights, norm_ratios)
        weights = scatter_rows(pad_columns(weights, item_count), np.arange(old_count), item_count)

        sequences = self.update_sequences(delta, rng)
        self.weights = weights + self._count_transitions(sequences)

    def get_history_weights(self, queries: Queries) -> Sparse:
        if self.params.history is None:
            return queries.positives
        return self.get_recency_weights(queries)

    def _count_transitions(self, sequences: MergedSequences) -> Sparse:
        """Return the item-to-item weights of the transitions that involve a new interaction."""
        item_count = len(self.catalog.items)
        items = sequences.merged.items
        positions = self.recency.compute_positions(sequences.merged)
        norms = _compute_item_norms(self.catalog.item_counts)
        neighbor_count = self.resolve_neighbor_count()
        item_order = np.argsort(items, kind="stable")
        item_starts = np.searchsorted(items[item_order], np.arange(item_count + 1)).astype(np.int32)

        def compute_rows(chunk: slice) -> Sparse:
            """Return the rows of the items in `chunk`: the top-k entries of a sparse product.

            Its factors map these items to their interactions, and those to the items nearby.
            """
            sources = item_order[item_starts[chunk.start] : item_starts[chunk.stop]]
            row_starts = item_starts[chunk.start : chunk.stop + 1] - item_starts[chunk.start]
            columns = np.arange(len(sources), dtype=np.int32)
            items_to_sources = build_csr(
                row_starts, columns, 1 / norms[items[sources]], len(sources)
            )
            targets, weights = self._find_transitions(sources, sequences, positions)
            target_items = items[targets]
            sources_to_items = build_fixed_width_csr(
                target_items, weights / norms[target_items], item_count
            )

            top_items = np.empty((chunk.stop - chunk.start, neighbor_count), np.int32)
            top_weights = np.empty(top_items.shape, np.float32)
            scratch = get_scratch_buffer(item_count)
            sparse_products.select_largest_products(
                items_to_sources, sources_to_items, 0, None, scratch, top_items, top_weights
            )
            is_filled = top_items >= 0
            top_starts = np.cumsum([0, *is_filled.sum(axis=1)], dtype=np.int32)
            return build_csr(top_starts, top_items[is_filled], top_weights[is_filled], item_count)

        interactions_per_chunk = TRANSITIONS_PER_CHUNK // (2 * self.params.window)
        chunks = matrices.make_balanced_slices(
            item_starts, interactions_per_chunk, row_cost=1 + neighbor_count // 16
        )
        return sparse.vstack(threads.run_parallel(compute_rows, chunks), format="csr")

    def _find_transitions(
        self, sources: Ints, sequences: MergedSequences, positions: Floats
    ) -> tuple[Ints, Floats]:
        """Return the interactions around each of `sources`, and the weight of each transition.

        Interactions are indices into `sequences.merged`. Both results have shape
        (len(sources), 2 * window). The weight is 0 across users, and between two old interactions.
        """
        window = self.params.window
        backward = self.params.backward
        sources = sources[:, None]
        offsets = np.delete(np.arange(-window, window + 1), window)
        unclipped_targets = sources + offsets
        targets = unclipped_targets.clip(0, len(positions) - 1)
        is_counted = targets == unclipped_targets
        is_counted &= sequences.users[targets] == sequences.users[sources]
        is_counted &= sequences.is_new[targets] | sequences.is_new[sources]

        # A direction is 1 forward, -1 backward, and 0 between equal timestamps.
        timestamps = sequences.merged.times
        directions = np.sign(targets - sources) * (timestamps[targets] != timestamps[sources])
        direction_weights = (1 + backward + (1 - backward) * directions) / 2
        distances = np.abs(positions[targets] - positions[sources])
        return targets, is_counted * direction_weights / (1 + distances / HALF_WEIGHT_STEPS)


def _compute_item_norms(item_counts: Ints) -> Floats:
    """Return sqrt(n_i + `SHRINKAGE`), where `item_counts` holds each item's user count n_i."""
    return np.sqrt(item_counts + SHRINKAGE, dtype=np.float32)
