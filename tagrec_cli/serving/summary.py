"""A summary of a trained model: its data, its updates and its staleness."""

from datetime import UTC, datetime
from typing import Any

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.models.base import Model
from tagrec_cli.models.metadata import ModelMetadata
from tagrec_cli.serving.updates import compute_growth, is_full_fit_due, measure_size


def summarize_model(model: Model, metadata: ModelMetadata) -> dict[str, Any]:
    """Return the facts that `Recommender.info` lists. One that the file lacks is None."""
    catalog = model.catalog
    pair_growth, item_growth = compute_growth(catalog, metadata)
    return {
        "model": model.key,
        "users": len(catalog.all_users),
        "items": len(catalog.items),
        "pairs": measure_size(catalog).pair_count,
        "tags": len(catalog.tags),
        "context": [feature.name for feature in catalog.features],
        "latest_timestamp": _format_latest_timestamp(catalog),
        "updates": metadata.update_count if metadata.full_fit_size else 0,
        "pair_growth": round(pair_growth, 4),
        "item_growth": round(item_growth, 4),
        "needs_full_fit": is_full_fit_due(catalog, metadata),
    }


def _format_latest_timestamp(catalog: Catalog) -> str | None:
    if catalog.interactions is None or catalog.has_position_times:
        return None
    return datetime.fromtimestamp(catalog.latest_timestamp, UTC).isoformat(timespec="seconds")
