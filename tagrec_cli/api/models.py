"""The Python API for training, loading and comparing models."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tagrec_cli.api.configs import build_scores_frame, call_with_partial_scores
from tagrec_cli.api.data import Data
from tagrec_cli.api.frames import TableSource
from tagrec_cli.data.ablation import Ablation
from tagrec_cli.data.dataset import Task
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_full_dataset
from tagrec_cli.experiment.backtest.setup import prepare_backtest
from tagrec_cli.experiment.config.config import ComparisonConfig
from tagrec_cli.experiment.config.repeats import warn_about_ignored_repeats
from tagrec_cli.experiment.jobs.job import Experiment, FinishedJob, Job
from tagrec_cli.experiment.jobs.outcomes import OutcomeCollector
from tagrec_cli.experiment.notices import (
    log_comparison_notices,
    log_model_notices,
    log_unseen_counts,
)
from tagrec_cli.experiment.prepared_data import PreparedData
from tagrec_cli.experiment.results.record import list_split_counts
from tagrec_cli.experiment.run import (
    RunResult,
    count_test_jobs,
    score_external_models,
    tabulate_outcome,
)
from tagrec_cli.experiment.unfinished import raise_if_unfinished
from tagrec_cli.models import get_model_class
from tagrec_cli.models.metadata import ModelMetadata
from tagrec_cli.models.registry import get_model_tasks
from tagrec_cli.serving.recommender import Recommender
from tagrec_cli.support import threads
from tagrec_cli.support.errors import InputError, validate_integer
from tagrec_cli.support.schema import validate_section


def fit(
    model: str,
    data: Data | TableSource,
    test: Data | TableSource | None = None,
    *,
    split: Mapping[str, Any] | None = None,
    task: Task | None = None,
    without: str | Sequence[str] = (),
    seed: int | None = None,
    jobs: int | None = None,
    **params: Any,
) -> Recommender:
    """Train a model on all of `data`, like `tagrec train --full`, and return a `Recommender`.

    `model` is a model's key, such as "wrmf", and `params` are its hyperparameters.

    `split` and `test` have the same form as in `evaluate`. They specify the setting that the model
    is trained to serve, and `test` is included in the training data. Without them, the setting is
    to predict future interactions, if the data has timestamps. `seed` defaults to that of `split`.

    `without` withholds any of "tags", "context", "time", "attributes" and "session" from the model.
    `task="ranking"` trains a rating model for ranking, if the model supports that. `jobs` limits
    the number of CPU cores.
    """
    if task is not None and task not in get_model_tasks(model):
        supported_tasks = " and ".join(get_model_tasks(model))
        raise InputError(f"'{model}' is for {supported_tasks}, not for {task!r}.")
    ablation = Ablation.parse(without)
    untrained_model = get_model_class(model)(**params)
    split_spec = validate_section(SplitSpec, _resolve_split(split, test), "split")
    seed = split_spec.seed if seed is None else validate_integer("seed", seed, 0)
    with threads.limit_cores(jobs):
        data = _convert_to_data(data)
        dataset = data.build_dataset(task or untrained_model.task, test)
        dataset = make_full_dataset(dataset, None if split is None else split_spec)
        log_model_notices({model: untrained_model}, {model: ablation}, dataset)
        training_data = ablation.apply_to_dataset(dataset)
        trained_model = untrained_model.fit(training_data, Job.derive_seed(seed, None, None))
    metadata = ModelMetadata(serialized_schema=data.input_schema.model_dump(mode="json"))
    return Recommender(trained_model, jobs, metadata)


def load(path: str | Path, jobs: int | None = None) -> Recommender:
    """Load the model file at `path` as a `Recommender` that uses at most `jobs` CPU cores."""
    return Recommender.load(Path(path), jobs)


def evaluate(
    models: str | Sequence[str | Mapping[str, Any]],
    data: Data | TableSource,
    test: Data | TableSource | None = None,
    *,
    validation: Data | TableSource | None = None,
    metrics: Sequence[str] = (),
    split: Mapping[str, Any] | None = None,
    slices: bool = False,
    jobs: int | None = None,
) -> pd.DataFrame:
    """Train and evaluate `models` on splits of `data`, or with `test` as the ground truth.

    `models`, `metrics` and `split` have the same form as in a config. `validation` has the rows of
    `split.validation_path`. `jobs` limits the number of CPU cores. No files are written.

    The result has a row for each model, with the mean of each metric over the splits and seeds.
    For a temporal split, the columns `known:<metric>` cover only the users and items that occur in
    the training data. With `slices`, the result has the rows of `slices.csv` instead. After a
    backtest (`split.update`), its `attrs["verdict"]` states the lift over `recent_pop`.

    If a model fails or is interrupted, the exception's `scores` has the result for the others.
    """
    config_values = {
        "split": _resolve_split(split, test, validation),
        "models": [models] if isinstance(models, str) else list(models),
        "metrics": list(metrics),
    }
    config = prepare_backtest(validate_section(ComparisonConfig, config_values, "evaluate"))
    with threads.limit_cores(jobs):
        dataset = _convert_to_data(data).build_dataset(config.task, test, validation)
        prepared = PreparedData(dataset, fingerprint="")
        log_comparison_notices(config, prepared.filtered)
        warn_about_ignored_repeats(config.split, dataset)
        experiment = Experiment(config, prepared, config.metric_names)
        result = call_with_partial_scores(lambda: _score_models(config, experiment), slices)
    return build_scores_frame(result, slices)


def _score_models(config: ComparisonConfig, experiment: Experiment) -> RunResult:
    """Fit and score the models of `config` in memory."""

    def execute_job(job: Job) -> FinishedJob:
        result, _ = experiment.execute(job)
        return job, result

    collector = OutcomeCollector()
    collector.finished_jobs += score_external_models(config, experiment)
    jobs = [job for entry in config.fitted_models for job in experiment.list_test_jobs(entry)]
    jobs = experiment.schedule(jobs, lambda job: job)
    job_counts = count_test_jobs(config, experiment)
    outcome = collector.collect(lambda: collector.run_jobs(execute_job, jobs), job_counts)
    log_unseen_counts(list_split_counts(outcome.finished_jobs))
    result = tabulate_outcome(config, experiment, outcome)
    raise_if_unfinished(outcome, result)
    return result


def _resolve_split(
    split: Mapping[str, Any] | None,
    test: Data | TableSource | None,
    validation: Data | TableSource | None = None,
) -> dict[str, Any]:
    """Return a copy of `split`, with the method `given` if there is a `test` table."""
    if not isinstance(split, Mapping | None):
        raise InputError(f"split must be a dict such as {{'method': 'temporal'}}, not {split!r}.")
    split_values = dict(split or {})
    if split_values.get("validation_path") and validation is None:
        raise InputError(
            f"split.validation_path={split_values['validation_path']} is read only from a config. "
            "Pass its rows to `evaluate` as `validation`, or to `fit` as a part of `data`."
        )
    if test is not None:
        split_values["method"] = "given"
    elif split_values.get("method") == "given":
        raise InputError("The split method 'given' requires the test interactions as `test`.")
    return split_values


def _convert_to_data(data: Data | TableSource) -> Data:
    return data if isinstance(data, Data) else Data(data)
