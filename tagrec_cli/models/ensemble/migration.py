"""The migrations of a stored Blend, from file version 1 to 2 and from 2 to 3."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.data.queries import Queries
from tagrec_cli.models.ensemble.features import (
    InputLookup,
    RerankerFeature,
    build_query_lookup,
    compute_centered_logs,
)
from tagrec_cli.models.ensemble.interaction_features import Trend
from tagrec_cli.support.archive import Record, storable
from tagrec_cli.support.arrays import Floats, get_row_lengths

MIN_WARM_HISTORY_LENGTH = 3
GATE_WEIGHT = -1e9  # switches a ReLU off, whatever its other inputs


@storable("tagrec.cold-start gate feature")
@dataclass(frozen=True)
class ColdStartGate(RerankerFeature):
    """Two complementary flags: whether version 2 scored a query with its cold-start reranker.

    With them, one network equals the two rerankers of such a file.
    """

    name = "cold start"
    input_count = 2
    warm_item_count: int
    can_rerank_new_users: bool

    def apply_delta(self, delta: CatalogDelta) -> ColdStartGate:
        return ColdStartGate(len(delta.catalog.items), self.can_rerank_new_users)

    def build_lookups(self, queries: Queries) -> list[InputLookup]:
        is_cold = queries.users < 0
        if self.can_rerank_new_users:
            has_tags = get_row_lengths(queries.assigned_tags) > 0
            is_cold &= (queries.user_counts < MIN_WARM_HISTORY_LENGTH) | has_tags
        is_cold |= queries.user_counts == 0
        is_cold |= self.warm_item_count < len(queries.catalog.items)
        return [build_query_lookup(is_cold), build_query_lookup(~is_cold)]


@storable("tagrec.fixed trend feature")
@dataclass(frozen=True, eq=False)
class FixedTrend(Trend):
    """The trend of a version 2 file, which lacks the timestamps that an update would need."""

    def apply_delta(self, delta: CatalogDelta) -> FixedTrend:
        last_periods = np.pad(
            self.last_periods, (0, len(delta.catalog.users) - len(self.last_periods))
        )
        last_periods[delta.added.user] = len(self.decayed_counts) - 1
        return FixedTrend(self.decayed_counts, last_periods)


def migrate_blend_from_version_1(model: dict[str, Any]) -> None:
    """Add the fields of version 2, under their names in that version, to `model` in place.

    In a Blend of version 1, all items are candidates and the only feature is popularity.
    """
    catalog = model["catalog"].fields
    seen = catalog["seen"]
    item_count = catalog["fitted_items"]
    trained_users_items = seen.indices[: seen.indptr[catalog["fitted_users"]]]
    item_counts = np.bincount(trained_users_items, minlength=item_count)[:item_count]
    popularity = Record("popularity feature", {"values": compute_centered_logs(item_counts)})

    model["params"]["candidates"] = None
    model["features"] = [popularity]
    model["known_items"] = item_count
    model["recent"] = None
    model["newcomer_combiner"] = model["combiner"]
    model["suits_new_users"] = True


def migrate_blend_from_version_2(model: dict[str, Any]) -> None:
    """Merge the two rerankers of `model` into one, and make its fallback a feature, in place."""
    warm = model.pop("combiner").fields
    cold = model.pop("newcomer_combiner").fields
    model["warm_item_count"] = model.pop("known_items")
    model["popular_count"] = 0
    model["score_compression"] = 0.0
    gate = {
        "warm_item_count": model["warm_item_count"],
        "can_rerank_new_users": model.pop("suits_new_users"),
    }
    new_features = [Record("tagrec.cold-start gate feature", gate)]
    unused_input_count = 0
    if recent_popularity := model.pop("recent"):
        fields = {"popularity": recent_popularity}
        new_features.append(Record("tagrec.recent popularity feature", fields))
        unused_input_count = 2
    model["features"] = [*model["features"], *new_features]

    def convert_to_gated_units(
        reranker: dict[str, Floats], gate_index: int
    ) -> tuple[Floats, Floats]:
        """Return the weights of ReLUs that equal `reranker` unless the gate's input is 1."""
        # The linear unit h equals max(h, 0) - max(-h, 0).
        hidden_weights = np.vstack([reranker["inner"], -reranker["inner"][:1]])
        output_weights = np.append(reranker["outer"], -reranker["outer"][0])
        new_columns = np.zeros((len(hidden_weights), 2 + unused_input_count), np.float32)
        new_columns[:, gate_index] = GATE_WEIGHT
        columns = [hidden_weights[:, :-1], new_columns, hidden_weights[:, -1:]]
        return np.hstack(columns), output_weights

    warm_hidden, warm_output = convert_to_gated_units(warm, 0)
    cold_hidden, cold_output = convert_to_gated_units(cold, 1)
    weights = {
        "hidden_weights": np.vstack([np.zeros_like(warm_hidden[:1]), warm_hidden, cold_hidden]),
        "output_weights": np.concatenate([[0], warm_output, cold_output], dtype=np.float32),
    }
    model["reranker"] = Record("tagrec.reranker", weights)
