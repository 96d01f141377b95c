"""`evaluate`: score saved models again."""

from pathlib import Path

from tagrec_cli.experiment.backtest.setup import prepare_backtest
from tagrec_cli.experiment.config.config import Config
from tagrec_cli.experiment.jobs.job import FinishedJob, Job
from tagrec_cli.experiment.jobs.store import MODELS_DIRECTORY
from tagrec_cli.experiment.run import RunResult, get_default_directory, start_run
from tagrec_cli.experiment.saved_models import load_saved_model
from tagrec_cli.support.errors import InputError


def evaluate(config: Config, directory: Path | None = None) -> RunResult:
    """Score the models of `config` that are saved in `directory`, and rewrite its tables."""
    config = prepare_backtest(config)
    directory = directory or get_default_directory(config)
    if config.fitted_models and not (directory / MODELS_DIRECTORY).is_dir():
        raise InputError(
            f"There are no saved models in {directory}. Run 'tagrec train' first, or give --out."
        )
    with start_run("evaluate", config, directory, config.metric_names) as run:
        experiment = run.experiment
        entries = {entry.label: entry for entry in config.fitted_models}

        def score_saved_model(job: Job) -> FinishedJob:
            entry = entries[job.label]
            job, model = load_saved_model(config, entry, job, experiment, run.runner.store)
            assert job.split_index is not None
            split = experiment.get_split(job.split_index)
            return job, experiment.evaluate_fitted_model(model, job, split)

        jobs = [job for entry in config.fitted_models for job in run.list_jobs(entry)]
        jobs = experiment.schedule(jobs, lambda job: job)
        return run.complete(lambda: run.runner.collector.run_jobs(score_saved_model, jobs))
