"""`tagrec info`: a reference that is generated from the declarations in the code."""

import inspect
import json
from pathlib import Path

import click

from tagrec_cli.cli.options import load_plugins, plugin_option
from tagrec_cli.cli.text import write_line
from tagrec_cli.support.errors import InputError, suggest_name
from tagrec_cli.support.text_tables import format_plain_table
lazy from tagrec_cli import __version__, kernels
lazy from tagrec_cli.datasets import DATASETS
lazy from tagrec_cli.evaluation.metrics import METRICS
lazy from tagrec_cli.experiment.config.config import find_bundled_configs
lazy from tagrec_cli.experiment.external.spec import EXTERNAL, ExternalFile
lazy from tagrec_cli.models import MODELS
lazy from tagrec_cli.models.registry import get_model_tasks
lazy from tagrec_cli.serving.recommender import Recommender
lazy from tagrec_cli.support.schema import describe_keys


@click.command("info")
@click.argument("name", required=False)
@plugin_option
def show_info(name: str | None, plugin_paths: tuple[Path, ...]) -> None:
    """List models, metrics, datasets and configs, or describe one, or a model file."""
    load_plugins(plugin_paths)
    text = _format_overview() if name is None else _describe_name(name)
    write_line(text.rstrip())


def _format_overview() -> str:
    """List every model, metric, dataset and bundled config, with a one-line description."""
    sections = {
        "Ranking models": _get_model_docstrings("ranking"),
        "Rating models": _get_model_docstrings("rating"),
        "External tools": {EXTERNAL: _get_model_docstring(EXTERNAL)},
        "Metrics": {key: metric.description for key, metric in METRICS.items()},
        "Datasets": {key: source.summary for key, source in DATASETS.items()},
        "Bundled configs": {key: text.lstrip("# ") for key, text in _read_configs().items()},
    }
    paragraphs = [f"tagrec {__version__}, with {kernels.VARIANT} kernels"]
    for title, descriptions in sections.items():
        rows = [["", key, text.splitlines()[0]] for key, text in descriptions.items()]
        paragraphs.append(f"{title}\n{format_plain_table(rows)}")
    return "\n\n".join(paragraphs)


def _describe_name(name: str) -> str:
    """Describe the model, dataset, metric or bundled config called `name`."""
    if name in MODELS or name == EXTERNAL:
        return _describe_model(name)
    if name in DATASETS:
        return _describe_dataset(name)
    if metric := METRICS.get(name) or METRICS.get(f"{name.partition('@')[0]}@n"):
        return f"{metric.description} {'Lower' if metric.lower_is_better else 'Higher'} is better."
    configs = _read_configs()
    if text := configs.get(name) or configs.get(f"{name}.yaml"):
        return text
    if name.endswith(".npz") or Path(name).is_file():
        return _describe_model_file(Path(name))
    suggestion = suggest_name(name, [*MODELS, EXTERNAL, *DATASETS, *METRICS, *configs])
    raise InputError(f"There is no model, dataset, metric or config '{name}'. {suggestion}")


def _describe_model(key: str) -> str:
    """Format the docstring and the hyperparameter table of the model `key`."""
    paragraphs = [_get_model_docstring(key)]
    if key in MODELS and len(get_model_tasks(key)) > 1:
        paragraphs.append("In a config with ranking models or metrics, it learns to rank.")
    rows = describe_keys(ExternalFile if key == EXTERNAL else MODELS[key].Params)
    if rows:
        header = ["parameter", "default", "allowed", "TPE search space", "description"]
        paragraphs.append(format_plain_table([header, *rows]))
    else:
        paragraphs.append("It has no hyperparameters.")
    return "\n\n".join(paragraphs)


def _describe_model_file(path: Path) -> str:
    """Format the summary of the model file at `path`, with one JSON value on each line."""
    summary = Recommender.load(path).info()
    rows = [[key, json.dumps(value, ensure_ascii=False)] for key, value in summary.items()]
    return format_plain_table(rows)


def _describe_dataset(key: str) -> str:
    """Format the summary and the metadata of the built-in dataset `key`."""
    source = DATASETS[key]
    metadata = {
        "Tasks": ", ".join(source.tasks),
        "Context": ", ".join(source.context),
        "Further context": ", ".join(source.optional_context),
        "Attributes": ", ".join([*source.user_attributes, *source.item_attributes]),
        "Terms": source.terms,
        "Cite": source.citation,
    }
    lines = [f"{heading}: {value}" for heading, value in metadata.items() if value]
    return "\n".join([f"{source.summary}.", *lines])


def _get_model_docstrings(task: str) -> dict[str, str]:
    return {key: _get_model_docstring(key) for key, model in MODELS.items() if model.task == task}


def _get_model_docstring(key: str) -> str:
    return inspect.getdoc(ExternalFile if key == EXTERNAL else MODELS[key]) or key


def _read_configs() -> dict[str, str]:
    """Return the text of each bundled config, by file name."""
    return {name: path.read_text(encoding="utf-8") for name, path in find_bundled_configs().items()}
