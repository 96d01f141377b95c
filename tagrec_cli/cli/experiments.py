"""The commands that take a config: `prepare`, `train`, `evaluate` and `sweep`."""

from pathlib import Path

import click

from tagrec_cli.cli.options import PATH_TYPE, add_config_options
from tagrec_cli.cli.text import write_line
from tagrec_cli.support.text_tables import format_plain_table
lazy from tagrec_cli.cli.scores import format_scores
lazy from tagrec_cli.datasets import DATASETS
lazy from tagrec_cli.datasets.published import find_published_results
lazy from tagrec_cli.experiment.config.config import Config
lazy from tagrec_cli.experiment.evaluate import evaluate
lazy from tagrec_cli.experiment.export import export_splits
lazy from tagrec_cli.experiment.prepared_data import prepare_data
lazy from tagrec_cli.experiment.run import RunResult
lazy from tagrec_cli.experiment.sweep import sweep
lazy from tagrec_cli.experiment.train import train
lazy from tagrec_cli.reporting.text import replace_control_characters
lazy from tagrec_cli.reporting.verdict import compute_verdict


@click.command("prepare")
@add_config_options
@click.option(
    "--export",
    type=PATH_TYPE,
    metavar="DIR",
    help="Write each split as CSV files, for other tools.",
)
def prepare_command(config: Config, out: Path | None, export: Path | None) -> None:
    """Load, verify and filter the data, and print its statistics."""
    prepared = prepare_data(config)
    if export:
        export_splits(config, prepared, export)
    counts_after = prepared.filtered.count_entities()
    rows = [
        [name.replace("_", " "), f"{count:,}", f"{counts_after[name]:,}"]
        for name, count in prepared.unfiltered_counts.items()
    ]
    write_line(format_plain_table([["", "before filter", "after"], *rows], right=(1, 2)))
    max_tags = config.data.filter.max_tags
    if max_tags and max_tags < counts_after["tags"]:
        write_line(f"Each fit uses the {max_tags:,} tags that are most used in its training data.")
    source = DATASETS.get(config.data.dataset or "")
    if source:
        write_line(f"\nTerms: {source.terms}")
        if source.citation:
            write_line(f"Cite: {source.citation}")


@click.command("train")
@add_config_options
@click.option("--full", is_flag=True, help="Fit on all the data, for `recommend`; score nothing.")
def train_command(config: Config, out: Path | None, full: bool) -> None:
    """Fit, save and score each model on each split."""
    result = train(config, out, full)
    if full:
        write_line("\n".join(map(str, result.model_paths)))
    else:
        print_scores(result, config)


@click.command("evaluate")
@add_config_options
def evaluate_command(config: Config, out: Path | None) -> None:
    """Score the saved models again, without fitting."""
    print_scores(evaluate(config, out), config)


@click.command("sweep")
@add_config_options
@click.option("--scheduler", metavar="ADDRESS", help="Run the jobs on this Dask cluster.")
def sweep_command(config: Config, out: Path | None, scheduler: str | None) -> None:
    """Tune hyperparameters on validation data, and test the best ones.

    The method is grid search or TPE. Results go to results/<name>_sweep by default. Running the
    command again resumes it: finished jobs are reused.
    """
    print_scores(sweep(config, out, scheduler), config)


def print_scores(result: RunResult, config: Config | None) -> None:
    """Print the mean test scores, any published for `config`, and the verdict of a backtest."""
    benchmark = find_published_results(config.model_dump(mode="json")) if config else None
    write_line(format_scores(result.table, benchmark))
    if result.backtest:
        verdict = compute_verdict(result.table, result.backtest)
        write_line("\n" + "\n".join(map(replace_control_characters, verdict.summary)))


COMMANDS = (prepare_command, train_command, evaluate_command, sweep_command)
