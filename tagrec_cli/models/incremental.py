"""Extending a fitted model by new items or interactions. The original model stays unchanged."""

import numpy as np

from tagrec_cli.data.catalog import Catalog
from tagrec_cli.data.delta import CatalogDelta
from tagrec_cli.models.base import Model
from tagrec_cli.models.protocols import SupportsItemFoldIn, SupportsUpdate
from tagrec_cli.models.state import validate_finite
from tagrec_cli.support import threads
from tagrec_cli.support.errors import InputError


def extend_items[M: Model](model: M, catalog: Catalog) -> M:
    """Return a copy of `model` with the new items, which are last in `catalog`, folded in."""
    extended = model.copy_with_catalog(catalog)
    if not isinstance(extended, SupportsItemFoldIn):
        raise InputError(f"'{model.key}' cannot add new items: it has no method `add_items`.")
    with threads.limit_cores():
        extended.add_items(np.arange(len(model.catalog.items), len(catalog.items)))
    return extended


def validate_updatable(model: Model) -> None:
    """Raise InputError, with the reason, if `apply_delta` cannot update `model`."""
    if model.catalog.target == "tag":
        raise InputError(
            "A model with `target: tag` cannot be updated. "
            "Train it again, on the old and the new tag assignments."
        )
    if not isinstance(model, SupportsUpdate):
        reason = "it has no method `refresh`"
        if model.task == "rating":
            reason = "it needs all training ratings, which its model file does not store"
        raise InputError(
            f"'{model.key}' cannot be updated: {reason}. "
            "Train it again, on the old and the new interactions."
        )


def apply_delta[M: Model](model: M, delta: CatalogDelta, rng: np.random.Generator) -> M:
    """Return a copy of `model` that is trained incrementally on `delta`."""
    validate_updatable(model)
    updated = model.copy_with_catalog(delta.catalog)
    assert isinstance(updated, SupportsUpdate)
    with threads.limit_cores(), np.errstate(over="ignore", invalid="ignore"):
        updated.refresh(delta, rng)
    updated.clear_cached_properties()
    validate_finite(updated)
    return updated
