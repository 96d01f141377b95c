"""Formatting the starter config and the summary of `init`.

Text from the user's files appears only as quoted or plain YAML values, never as syntax.
"""

import hashlib
import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

from tagrec_cli.io.file_spec import ROLES, Keys
from tagrec_cli.io.init.proposal import Proposal
from tagrec_cli.io.init.split_proposal import LARGE_ROW_COUNT
from tagrec_cli.io.tables.sessions import ANONYMOUS_PREFIX
from tagrec_cli.support.files import sanitize_file_name

_KEY_COMMENTS = {
    "session": "a session, basket or order",
    "anonymous_users": "placeholder ids, which are not one person",
    "item_separator": "a cell lists several items",
    "available_from": "an item is no candidate before this time",
    "categorical": "columns whose numbers are category codes",
    "weights": "the value of a row, by its event type",
    "unrated": 'values that mean "not rated"',
    "whole_ids": "7.0 is read as 7",
}
_MODEL_COMMENTS = {
    "pop": "the most popular items: the baseline to beat",
    "recent_pop": "the recently popular items: the baseline for a temporal split",
    "user_pop": "the user's most frequent items: the baseline for repeat consumption",
    "transitions": "the items that most often follow the latest ones",
    "wrmf": "matrix factorization",
    "wtagmf": "matrix factorization with tags",
    "bprt": "pairwise ranking with tags",
    "blend": "an ensemble of several models: usually the most accurate",
    "mean": "the mean of all ratings: the baseline to beat",
    "biased_mf": "matrix factorization, without context",
    "bias_tf": "tensor factorization over user, item and context",
    "bayesian_fm": "a factorization machine: usually the most accurate",
}
_SEARCH_SPACES = {
    "user_pop": "mix: [0.01, 0.1, 0.3]",
    "wrmf": "factors: [20, 64], regularization: [0.5, 2, 8]",
    "wtagmf": "factors: [20, 64], regularization: [15, 50, 150]",
    "bprt": "factors: [20, 64], regularization: [0.003, 0.01, 0.03]",
    "biased_mf": "regularization: [0.01, 0.03, 0.1, 0.3]",
    "bias_tf": "regularization: [0.003, 0.01, 0.03, 0.1]",
    "bayesian_fm": "factors: [10, 20]",
}
_METRICS = {"rating": ["rmse", "mae"], "ranking": ["ndcg@10", "precision@10", "recall@10"]}


def format_config(proposal: Proposal, config_path: Path) -> str:
    """Format `proposal` as commented YAML, with paths relative to `config_path`."""
    metrics = _METRICS[proposal.task]
    lines = [
        "# Paths are relative to this file. `tagrec info MODEL` lists a model's parameters.",
        f"name: {_format_yaml(_choose_run_name(proposal, config_path))}",
        "",
        *_format_data_section(proposal, config_path.parent),
        "",
    ]
    if proposal.split.get("next_item"):
        lines.append("# Each row of a test session is predicted from that session's earlier rows.")
    elif proposal.split["method"] == "leave_one_out":
        lines.append("# The times only order each user's rows, so the last ones are the test set.")
    elif proposal.split["method"] == "temporal":
        lines.append(
            "# The test set is the latest interactions. To test each user's next item instead: "
            "{method: leave_one_out}"
        )
    lines += [
        f"split: {_format_yaml(proposal.split)}",
        "",
        *_format_models_section(proposal),
        "",
        f"metrics: [{', '.join(metrics)}]",
        f"sweep: {{metric: {metrics[0]}}}",
    ]
    return "\n".join(lines) + "\n"


def _format_data_section(proposal: Proposal, config_directory: Path) -> list[str]:
    """Return the lines of the `data` section. Several tag files become a YAML list."""
    lines = ["data:"]
    for section, files in _get_files(proposal).items():
        lines.append(f"  {section}:")
        for keys in files:
            for key, value in _order_keys(keys).items():
                indent = "    "
                if len(files) > 1:
                    indent += "- " if key == "path" else "  "
                if isinstance(value, Path):
                    value = _format_relative_path(value, config_directory)
                comment = f"  # {_KEY_COMMENTS[key]}" if key in _KEY_COMMENTS else ""
                lines.append(f"{indent}{key}: {_format_yaml(value)}{comment}")
    if proposal.allow_seen:
        comment = "repeat consumption: seen items are recommended and tested too"
        lines.append(f"  allow_seen: true  # {comment}")
    if proposal.min_value is not None:
        comment = "a lower value is not a positive"
        lines.append(f"  filter: {{min_value: {_format_yaml(proposal.min_value)}}}  # {comment}")
    return lines


def _format_models_section(proposal: Proposal) -> list[str]:
    """Return the lines of the `models` section, with a search space for each tunable model."""
    lines = []
    if proposal.task == "rating":
        lines.append(
            "# These models predict ratings. To rank items instead: tagrec init --task ranking"
        )
    elif proposal.has_ratings:
        lines.append(
            "# These models rank items. To predict the ratings instead: tagrec init --task rating"
        )
    lines.append("models:  # `tagrec sweep` tries the values under `search`")
    for model in _choose_models(proposal):
        lines.append(f"  - model: {model}  # {_MODEL_COMMENTS[model]}")
        if model == "bprt" and len(proposal.rows) > LARGE_ROW_COUNT:
            lines.append("    epochs: 100  # fewer than the default, to be quick on this many rows")
        if model in _SEARCH_SPACES:
            lines.append(f"    search: {{{_SEARCH_SPACES[model]}}}")
    return lines


def format_summary(proposal: Proposal, config_path: Path) -> str:
    """Describe the proposed choices, and the commands to run next."""
    rows = proposal.rows
    user_noun = "users" if "user" in proposal.interactions else "sessions"
    lines = [
        f"Wrote {_format_yaml(str(config_path))}: {len(rows):,} rows, "
        f"{rows['user'].nunique():,} {user_noun}, {rows['item'].nunique():,} items."
    ]
    for section, files in _get_files(proposal).items():
        for keys in files:
            choices = [
                f"{key}: {_format_yaml(value)}"
                for key, value in _order_keys(keys).items()
                if key != "path"
            ]
            lines.append(f"  {section:<13} {_format_yaml(keys['path'])} ({', '.join(choices)})")

    models = _choose_models(proposal)
    task_line = f"  {'task':<13} {proposal.task}, with {', '.join(models)}"
    if proposal.min_value is not None:
        count = len(_select_positives(proposal))
        task_line += f"; the {count:,} rows with {proposal.min_value:g} and above are positives"
    if proposal.allow_seen:
        task_line += "; users repeat items, so seen ones are recommended too (allow_seen)"
    lines.append(task_line)
    lines.append(f"  {'split':<13} {_describe_split(proposal)}")
    lines += [f"Note: {note.removeprefix(f'{Path.cwd()}{os.sep}')}" for note in proposal.notes]

    run_name = _choose_run_name(proposal, config_path)
    model_path = Path("results", run_name, "models", models[-1], "full.npz")
    train_command = f"  tagrec train {_format_option('--config', str(config_path))}"
    lines += [
        "",
        "Compare the models:",
        train_command,
        "Get recommendations:",
        f"{train_command} --full",
        f"  tagrec recommend {shlex.quote(str(model_path))} {_format_example_query(proposal)}",
    ]
    return "\n".join(lines)


def _describe_split(proposal: Proposal) -> str:
    method = proposal.split["method"]
    if proposal.split.get("next_item"):
        return f"{method}; each row is predicted from the earlier ones of its session (next_item)"
    if method == "leave_one_out":
        unit = "session" if "session" in proposal.rows else "item"
        return f"{method}; each user's last {unit} is the test"
    return str(method)


def _get_files(proposal: Proposal) -> dict[str, list[Keys]]:
    """Return the keys of each file by config section, without empty sections."""
    files = {
        "interactions": [proposal.interactions],
        "tags": proposal.tags,
        "users": [proposal.users] if proposal.users else [],
        "items": [proposal.items] if proposal.items else [],
    }
    return {section: keys for section, keys in files.items() if keys}


def _choose_run_name(proposal: Proposal, config_path: Path) -> str:
    """Derive the name of the output directory: shopA/ratings.csv gives shopA-ratings.

    A hash of the path is appended where two input files could otherwise share a name.
    """
    path = Path(os.path.normpath(proposal.interactions["path"]))
    stem = Path(re.sub(r"\.(gz|zip)$", "", path.name)).stem
    path_hash = hashlib.sha256(os.fsencode(path)).hexdigest()[:6]
    try:
        root = os.path.commonpath([Path.cwd(), config_path.resolve().parent])
        name = sanitize_file_name("-".join([*path.parent.relative_to(root).parts, stem]))
    except ValueError:  # the file is outside `root`
        return sanitize_file_name(f"{stem}-{path_hash}")
    name_line = f"\nname: {_format_yaml(name)}\n"
    path_line = f"path: {_format_yaml(_format_relative_path(path, config_path.parent))}\n"
    for other_config in config_path.parent.glob("*.yaml"):
        if other_config.name != config_path.name and other_config.is_file():
            text = other_config.read_text("utf-8", "replace")
            if name_line in text and path_line not in text:
                return f"{name}-{path_hash}"
    return name


def _choose_models(proposal: Proposal) -> list[str]:
    """Return the models to compare: baselines first, and last the one that `init` suggests."""
    if proposal.task == "rating":
        context_models = ["bias_tf"] if "context" in proposal.interactions else []
        return ["mean", "biased_mf", *context_models, "bayesian_fm"]
    baselines = ["pop"]
    if proposal.split["method"] == "temporal":
        baselines.append("recent_pop")
    if proposal.allow_seen:
        baselines.append("user_pop")
    if proposal.split.get("next_item"):
        return [*baselines, "transitions", "blend"]
    factor_models = ["wtagmf", "bprt"] if proposal.tags else ["wrmf"]
    return [*baselines, *factor_models, "blend"]


def _order_keys(keys: Keys) -> Keys:
    """Return `keys` with the path first, then the columns, and then the formats."""
    return {key: keys[key] for key in ("path", *ROLES) if key in keys} | keys


def _format_relative_path(path: Path, directory: Path) -> str:
    """Return `path` relative to `directory` if possible, and otherwise unchanged."""
    with suppress(ValueError):  # on another drive
        relative = Path(os.path.relpath(path, directory.resolve())).as_posix()
        if not relative.startswith("~"):  # which would expand to a home directory
            return relative
    return path.as_posix()


def _format_yaml(value: Any) -> str:
    """Format `value` as one line of YAML, quoting any text that could parse as another type."""
    if isinstance(value, Path):
        return _format_yaml(value.name)
    if isinstance(value, dict):
        entries = [f"{_format_yaml(key)}: {_format_yaml(entry)}" for key, entry in value.items()]
        return "{" + ", ".join(entries) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_format_yaml, value))}]"
    if type(value) is float and value.is_integer():
        value = int(value)
    if not isinstance(value, str):
        return yaml.safe_dump(value).split("\n")[0]
    if re.fullmatch(r"(\.\./|/)*[A-Za-z][\w./-]*", value) and yaml.safe_load(value) == value:
        return value
    quoted = yaml.safe_dump(
        value, default_style='"', allow_unicode=value.isprintable(), width=float("inf")
    )
    return quoted.strip()


def _select_positives(proposal: Proposal) -> pd.DataFrame:
    if proposal.min_value is None:
        return proposal.rows
    return proposal.rows[proposal.rows["value"] >= proposal.min_value]


def _format_example_query(proposal: Proposal) -> str:
    """Return a `--user` option with a printable id that has a positive, or else `--all`.

    A new session is described by its items, so a log of sessions gets `--item`.
    """
    role = "item" if proposal.is_session_log or "user" not in proposal.interactions else "user"
    for id_ in _select_positives(proposal)[role].head(1000):
        if id_.isprintable() and not id_.startswith(ANONYMOUS_PREFIX):
            return _format_option(f"--{role}", id_)
    return "--all"


def _format_option(name: str, value: str) -> str:
    separator = "=" if value.startswith("-") else " "
    return f"{name}{separator}{shlex.quote(value)}"
