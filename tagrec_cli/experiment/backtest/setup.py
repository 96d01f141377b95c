"""Checking that the models of a backtest can be updated, and adding its baseline."""

from collections.abc import Iterator
from typing import Any

from tagrec_cli.experiment.config.config import ComparisonConfig, ModelEntry
from tagrec_cli.experiment.config.spaces import SearchRange
from tagrec_cli.models import get_model_class
from tagrec_cli.models.protocols import SupportsUpdate
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.messages import log

BASELINE_MODEL = "recent_pop"
REFIT_ADVICE = "Remove split.update to fit each window's model on all earlier data instead."


def prepare_backtest[C: ComparisonConfig](config: C) -> C:
    """Validate the models of a backtest, and return `config` with the baseline among them.

    A config without `split.update` is returned unchanged.
    """
    if not config.split.update:
        return config
    if config.task == "rating":
        raise InputError(
            f"split.update needs ranking models and metrics: a rating model cannot be updated. "
            f"{REFIT_ADVICE}"
        )
    for entry in config.fitted_models:
        for key in _list_model_keys(entry):
            if not issubclass(get_model_class(key), SupportsUpdate):
                raise InputError(
                    f"split.update cannot update '{entry.label}' of 'models': '{key}' has no "
                    f"method `refresh`. {REFIT_ADVICE}"
                )
    if find_baseline_label(config):
        return config
    labels = {entry.label.casefold() for entry in config.models}
    label = BASELINE_MODEL
    while label in labels:
        label += " (baseline)"
    log.info(f"Added the model {label}, with which a backtest compares the others.")
    # It selects its own half-life, which a short TPE search could only make worse.
    baseline = ModelEntry(model=BASELINE_MODEL, label=label, params={}, search={}, without=())
    return config.model_copy(update={"models": [*config.models, baseline]})


def find_baseline_label(config: ComparisonConfig) -> str | None:
    """Return the label of the first `recent_pop` entry that has no `without`, if there is one."""
    for entry in config.models:
        if entry.model == BASELINE_MODEL and not entry.without:
            return entry.label
    return None


def _list_model_keys(entry: ModelEntry) -> Iterator[str]:
    """Yield the key of `entry` and those of its ensemble members, at any point of its search."""
    yield entry.model
    points: list[dict[str, Any]] = [{}]
    for name, domain in (entry.search or {}).items():
        if not isinstance(domain, SearchRange):
            points += [{name: value} for value in domain]
    for point in points:
        yield from get_model_class(entry.model).get_member_keys(entry.resolve_params(point))
