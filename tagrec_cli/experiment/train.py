"""`train`: fit, save and score each model on each split."""

from pathlib import Path

from tagrec_cli.experiment.backtest.setup import prepare_backtest
from tagrec_cli.experiment.config.config import Config
from tagrec_cli.experiment.results.schema import FULL_COMMAND
from tagrec_cli.experiment.run import RunResult, get_default_directory, start_run
from tagrec_cli.support.errors import InputError


def train(config: Config, directory: Path | None = None, full: bool = False) -> RunResult:
    """Fit and score the models of `config`. With `full`, fit on all the data and score nothing."""
    if full and not config.fitted_models:
        raise InputError("There is no model to fit: every entry of 'models' is external.")
    if not full:
        config = prepare_backtest(config)
    command = FULL_COMMAND if full else "train"
    metrics = [] if full else config.metric_names
    with start_run(command, config, directory or get_default_directory(config), metrics) as run:
        jobs = [job for entry in config.fitted_models for job in run.list_jobs(entry)]
        return run.complete(lambda: run.runner.run_with_progress_bar(jobs, "Training"))
