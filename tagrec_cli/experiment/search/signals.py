"""Removing from a search the hyperparameters that need a signal that the data lacks."""

from tagrec_cli.data.ablation import Ablation, SignalType
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.experiment.config.config import Config, ModelEntry
from tagrec_cli.models import get_model_class
from tagrec_cli.models.params import RequiredSignal, get_required_signal
from tagrec_cli.support.messages import log


def remove_unusable_parameters(config: Config, data: Dataset) -> Config:
    """Return `config` with each default search space reduced to what `data` can use."""
    entries = [
        entry if entry.is_external or entry.search else _restrict_search(config, entry, data)
        for entry in config.models
    ]
    return config.model_copy(update={"models": entries})


def _restrict_search(config: Config, entry: ModelEntry, data: Dataset) -> ModelEntry:
    fields = get_model_class(entry.model).Params.model_fields
    space = {}
    skipped = []
    for name, domain in config.get_search_space(entry).items():
        signal = get_required_signal(fields[name])
        if signal is None or _has_signal(data, Ablation(entry.without), signal):
            space[name] = domain
        else:
            skipped.append(f"{name} (no {signal})")
    if skipped:
        log.info(f"{entry.label}: TPE skips {', '.join(skipped)}.")
    return entry.model_copy(update={"search": space})


def _has_signal(data: Dataset, ablation: Ablation, signal: RequiredSignal) -> bool:
    """Return whether a model sees `signal` in `data` under `ablation`."""
    if signal == "values":  # the totals of repeated interactions differ even without a column
        values = data.get_targets().value
        return bool((values != values[:1]).any())
    if signal == "context":  # hiding the time also hides the features that derive from it
        return bool(ablation.apply_to_context(data.rows.context[:1], data.features).size)
    # Words and embeddings reach a model as tags.
    sources: tuple[SignalType, ...] = (
        ("tags", "text", "embedding") if signal == "tags" else (signal,)
    )
    return bool(set(sources) - {*ablation.hidden, *Ablation(sources).find_absent_signals(data)})
