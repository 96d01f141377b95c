"""The sentences of a caption that state each dataset's protocol and how each model was tuned."""

from collections.abc import Mapping, Sequence

from tagrec_cli.experiment.results.table import VALIDATION
from tagrec_cli.models import MODELS
from tagrec_cli.reporting.collation import ModelSource, ReportDataset
from tagrec_cli.reporting.protocol import describe_protocol
from tagrec_cli.reporting.text import format_metric_name

_SEARCH_METHODS = {"grid": "grid search", "tpe": "TPE"}


def join_phrases(phrase_by_dataset: Mapping[str, str]) -> str:
    """Join the distinct phrases, each with the names of its datasets unless all agree."""
    names_by_phrase: dict[str, list[str]] = {}
    for name, phrase in phrase_by_dataset.items():
        names_by_phrase.setdefault(phrase, []).append(name)
    if len(names_by_phrase) == 1:
        return next(iter(names_by_phrase))
    return "; ".join(f"{phrase} ({', '.join(names)})" for phrase, names in names_by_phrase.items())


def describe_protocols(datasets: Sequence[ReportDataset]) -> str:
    phrases = {dataset.name: describe_protocol(dataset.record) for dataset in datasets}
    return f"Protocol: {join_phrases(phrases)}."


def describe_tuning(sources_by_dataset: Mapping[str, Mapping[str, ModelSource]]) -> list[str]:
    """Return a sentence for each way of choosing hyperparameters, which lists its models.

    `sources_by_dataset` has the models of each dataset, by label. A model that was not treated
    alike on all its datasets is listed with their names.
    """
    names_by_method: dict[str, dict[str, list[str]]] = {}
    for dataset_name, sources in sources_by_dataset.items():
        for label, source in sources.items():
            names_by_label = names_by_method.setdefault(_describe_selection(source), {})
            names_by_label.setdefault(label, []).append(dataset_name)

    sentences = []
    for method, names_by_label in names_by_method.items():
        labels_by_scope: dict[str, list[str]] = {}
        for label, names in names_by_label.items():
            dataset_count = sum(label in sources for sources in sources_by_dataset.values())
            scope = "" if len(names) == dataset_count else f" (on {', '.join(names)})"
            labels_by_scope.setdefault(scope, []).append(label)
        listings = [", ".join(labels) + scope for scope, labels in labels_by_scope.items()]
        sentences.append(f"{method}: {'; '.join(listings)}.")
    return sentences


def _describe_selection(source: ModelSource) -> str:
    """Describe how the hyperparameters of a model were chosen."""
    if source.is_external:
        return "Fitted and tuned outside tagrec"
    sweep = source.run.record.sweep
    trials = source.select_rows().select_per_split(VALIDATION)
    methods = []
    if sweep and source.searched_parameters:
        trial_count = max(row.trial for row in trials) + 1
        count_text = f"{trial_count} trials" if trial_count > 1 else "1 trial"
        if len(source.model_record.splits) > 1:
            count_text += " per split"
        methods.append(f"{_SEARCH_METHODS[sweep.method]} with {count_text}")
    if any(row.stopped_at for row in trials):
        methods.append("early stopping")
    if sweep and methods:
        return f"Tuned on validation {format_metric_name(sweep.metric)} by {' and '.join(methods)}"
    if _has_default_parameters(source):
        return "Default hyperparameters"
    return "Hyperparameters fixed in the config"


def _has_default_parameters(source: ModelSource) -> bool:
    """Return whether a built-in model was fitted with its defaults. A plug-in's are unknown."""
    model = source.model_record
    model_class = MODELS.get(model.model)
    if model_class is None or not model_class.__module__.startswith("tagrec_cli."):
        return False
    defaults = model_class.Params().model_dump(mode="json")
    return all(fit.params.items() <= defaults.items() for fit in model.splits)
