"""Running a config from Python, and reporting its results."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from tagrec_cli.experiment.config.config import load_config
from tagrec_cli.experiment.evaluate import evaluate
from tagrec_cli.experiment.results.table_files import SLICES_LAYOUT
from tagrec_cli.experiment.run import RunResult
from tagrec_cli.experiment.sweep import sweep
from tagrec_cli.experiment.train import train
from tagrec_cli.experiment.unfinished import UnfinishedRunError, format_tracebacks
from tagrec_cli.reporting.verdict import compute_verdict
from tagrec_cli.support import threads
from tagrec_cli.support.errors import InputError, suggest_name
lazy from tagrec_cli.reporting.report import write_report  # Matplotlib is slow to import

_COMMANDS: dict[str, Callable[..., RunResult]] = {
    "train": train,
    "evaluate": evaluate,
    "sweep": sweep,
}
_COMMAND_OPTIONS: dict[str, set[str]] = {
    "train": {"full"},
    "evaluate": set(),
    "sweep": {"scheduler"},
}


def run(
    config: str | Path | Mapping[str, Any],
    command: Literal["train", "evaluate", "sweep"] = "train",
    *,
    out: str | Path | None = None,
    changes: Mapping[str, Any] | None = None,
    jobs: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run `command`, and return the mean test scores: a row per model and a column per metric.

    `config` is a path, the name of a bundled config, or the content as a dict. `changes` overrides
    config keys, as --set does. `options` are the options of the command: `full=True` for train, and
    `scheduler=ADDRESS` for sweep. After a backtest (`split.update`), the result's
    `attrs["verdict"]` states the lift over `recent_pop`.

    If a model fails or is interrupted, the exception's `scores` has the result for the others.
    """
    if command not in _COMMANDS:
        raise InputError(f"There is no command '{command}'. {suggest_name(command, _COMMANDS)}")
    unknown_options = options.keys() - _COMMAND_OPTIONS[command]
    if unknown_options:
        raise InputError(f"'{command}' has no option '{min(unknown_options)}'.")
    validated_config = load_config(config, changes)
    directory = None if out is None else Path(out)
    with threads.limit_cores(jobs):
        run_command = partial(_COMMANDS[command], validated_config, directory, **options)
        result = call_with_partial_scores(run_command)
    if options.get("full"):  # Nothing was scored, so the frame has no columns.
        labels = [entry.label for entry in validated_config.fitted_models]
        return pd.DataFrame(index=pd.Index(labels, name="model"))
    return build_scores_frame(result)


def report(
    folders: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    proposed: str | None = None,
) -> Path:
    """Write the report of one or more results directories, and return the path of its page.

    `proposed` is the label of the model whose improvement over the others the table shows.
    """
    directories = [folders] if isinstance(folders, str | Path) else folders
    output_directory = None if out is None else Path(out)
    paths = [Path(directory) for directory in directories]
    return write_report(paths, output_directory, proposed).page_path


def call_with_partial_scores(
    run_models: Callable[[], RunResult], slices: bool = False
) -> RunResult:
    """Call `run_models`. If it does not finish, raise the original exception with `scores` set."""
    try:
        return run_models()
    except UnfinishedRunError as error:
        unfinished = error
    # It is raised outside the handler, which would replace its context.
    first_error, *other_errors = unfinished.errors
    scores = build_scores_frame(unfinished.result, slices)
    vars(first_error)["scores"] = scores
    for note in (*format_tracebacks(other_errors), str(unfinished)):
        first_error.add_note(note)
    if not scores.empty:
        first_error.add_note(f"This exception's `scores` has the finished models:\n{scores}")
    raise first_error


def build_scores_frame(result: RunResult, slices: bool = False) -> pd.DataFrame:
    """Return the mean test scores by model and metric or, with `slices`, those of `slices.csv`."""
    table = result.table
    if slices:
        frame = pd.DataFrame(map(SLICES_LAYOUT.extract_fields, SLICES_LAYOUT.select_rows(table)))
    else:
        frame = pd.DataFrame.from_dict(table.pivot_means(), orient="index").rename_axis("model")
    if result.backtest and table:
        frame.attrs["verdict"] = compute_verdict(table, result.backtest).text
    return frame
