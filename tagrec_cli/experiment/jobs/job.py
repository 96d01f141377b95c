"""Jobs, and the `Experiment` that executes them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from tagrec_cli.data.ablation import NO_ABLATION, Ablation
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.ids import find_indices
from tagrec_cli.data.splits import (
    Split,
    count_validation_folds,
    make_full_dataset,
    make_split,
    make_validation_fold,
)
from tagrec_cli.evaluation.evaluator import (
    compute_defined_metrics,
    compute_held_out_results,
    compute_metrics,
    evaluate_model,
)
from tagrec_cli.evaluation.held_out import HeldOutResults, MetricResult
from tagrec_cli.evaluation.slices import evaluate_slices
from tagrec_cli.experiment.backtest.replay import replay_updates
from tagrec_cli.experiment.backtest.samples import Sample, draw_samples
from tagrec_cli.experiment.backtest.timeline import Timeline, build_timeline
from tagrec_cli.experiment.config.config import ComparisonConfig, ModelEntry
from tagrec_cli.experiment.config.spaces import SearchPoint
from tagrec_cli.experiment.external.spec import ExternalFile
from tagrec_cli.experiment.jobs.early_stopping import EarlyStopper
from tagrec_cli.experiment.jobs.result import JobResult, combine_windows
from tagrec_cli.experiment.plugins import compute_plugin_digest
from tagrec_cli.experiment.prepared_data import PreparedData
from tagrec_cli.models import Model, get_model_class
from tagrec_cli.models.metadata import ModelMetadata, TrainingRecord
from tagrec_cli.models.restore_check import validate_restorable
from tagrec_cli.support import progress
from tagrec_cli.support.arrays import Floats, Strings
from tagrec_cli.support.cache import Cache
from tagrec_cli.support.errors import DivergedError
from tagrec_cli.support.versions import compute_digest, get_versions

# Splits, and all that is derived from them, stay in memory up to about this many interactions.
MAX_CACHED_INTERACTIONS = 20_000_000
MIN_CACHED_SPLITS = 2  # a split and one of its validation folds


@dataclass(frozen=True)
class Job:
    """The fit and evaluation of one model, with one set of parameters, on one split or fold.

    In a backtest, the job of split 0 goes on to update its model and test it on all later windows.
    """

    label: str
    model: str
    params: SearchPoint
    split_index: int | None  # None fits on all the data, and evaluates nothing
    # A validation fold. None evaluates on the test and keeps the model.
    fold_index: int | None = None
    is_tuned: bool = False  # whether a sweep selected the parameters
    ablation: Ablation = NO_ABLATION
    seed_index: int = 0  # which of the `split.seeds` fits this is; it is added to `split.seed`

    @classmethod
    def from_entry(
        cls,
        entry: ModelEntry,
        split_index: int | None,
        point: SearchPoint | None = None,
        fold_index: int | None = None,
        seed_index: int = 0,
    ) -> Job:
        """Create the job of `entry`. `point` has the values of its searched hyperparameters."""
        return cls(
            label=entry.label,
            model=entry.model,
            params=entry.resolve_params(point),
            split_index=split_index,
            fold_index=fold_index,
            is_tuned=point is not None and fold_index is None,
            ablation=Ablation(entry.without),
            seed_index=seed_index,
        )

    @staticmethod
    def derive_seed(seed: int, split_index: int | None, fold_index: int | None) -> list[int]:
        """Derive the seed of a fit from the experiment's `seed`.

        It is independent of the model and its parameters, so comparisons use common random numbers.
        """
        return [seed, split_index or 0, 1 if fold_index is None else fold_index + 2]


type FinishedJob = tuple[Job, JobResult]


def group_by_label(finished_jobs: Iterable[FinishedJob]) -> dict[str, list[FinishedJob]]:
    groups: dict[str, list[FinishedJob]] = {}
    for job, result in finished_jobs:
        groups.setdefault(job.label, []).append((job, result))
    return groups


class Experiment:
    """The data and settings that all jobs share. Each worker of a cluster gets one copy."""

    def __init__(
        self, config: ComparisonConfig, prepared: PreparedData, metrics: list[str]
    ) -> None:
        self.prepared = prepared
        self.metrics = metrics
        self.split_spec = config.split
        self.validation_spec = config.validation_spec
        self.sweep = config.sweep
        self.sweep_metric = config.sweep_metric
        self.timeline: Timeline | None = None
        if self.split_spec.update and metrics:
            self.timeline = build_timeline(prepared.unfiltered, self.split_spec)
        # The splits that models are fitted and tuned on. A backtest has only its first window.
        self.split_count = 1 if self.timeline else self.split_spec.count_splits(prepared.unfiltered)
        row_count = len(prepared.unfiltered.rows)
        self._split_capacity = max(MAX_CACHED_INTERACTIONS // row_count, MIN_CACHED_SPLITS)
        self._split_cache = Cache(self._split_capacity)
        self._serialized_schema = prepared.input_schema.model_dump(mode="json")

    @property
    def users(self) -> Strings:
        """The ids of all users that any split may test."""
        # These apply the filter to their own training data.
        if self.split_spec.method == "temporal" or self.split_spec.next_item:
            return self.prepared.unfiltered.users
        return self.prepared.filtered.users

    @cached_property
    def fold_count(self) -> int:
        """The number of validation folds of each split."""
        return count_validation_folds(self.get_split(0), self.validation_spec)

    def get_split(self, split_index: int, fold_index: int | None = None) -> Split:
        """Return a split or, with `fold_index`, a validation fold of its training data."""
        arguments = self.prepared.unfiltered, self.split_spec, split_index, self.validation_spec
        if split_index >= self.split_count:  # a later window, which only external files read
            return make_split(*arguments)
        if fold_index is None:
            return self._split_cache.get(split_index, partial(make_split, *arguments))
        build = partial(make_validation_fold, *arguments, fold_index)
        return self._split_cache.get((split_index, fold_index), build)

    def list_test_jobs(
        self, entry: ModelEntry, points: Sequence[SearchPoint] | None = None
    ) -> list[Job]:
        """Return the job of `entry` for each split and seed. `points` has a point per split."""
        seed_count = self.split_spec.seeds
        if entry.is_external and not ExternalFile(**entry.params).has_seed_placeholder:
            seed_count = 1
        return [
            Job.from_entry(entry, split, points[split] if points else None, seed_index=seed_index)
            for split in range(self.split_count)
            for seed_index in range(seed_count)
        ]

    def can_cache_splits(self, split_count: int) -> bool:
        """Return whether so many splits and validation folds stay in memory together."""
        return split_count <= self._split_capacity

    def schedule[T](self, tasks: Sequence[T], get_job: Callable[[T], Job]) -> list[T]:
        """Return `tasks`, which are ordered by model, in the order in which to run them.

        Models finish one after another, so that an interrupted run has complete ones. If the splits
        do not all stay in memory, the order is by split, so that each is computed only once.
        """

        def get_split_key(task: T) -> tuple[int, int]:
            job = get_job(task)
            return job.split_index or 0, job.fold_index or 0

        if self.can_cache_splits(len(set(map(get_split_key, tasks)))):
            return list(tasks)
        return sorted(tasks, key=get_split_key)

    def build_metadata(self, job: Job) -> ModelMetadata:
        """Build the metadata to save with the model of `job`, which `evaluate` later checks."""
        excluded_keys = {"repeats", "seeds", "test_path", "validation_path"}
        split_settings = self.split_spec.model_dump(mode="json", exclude=excluded_keys)
        if not self.split_spec.refit:
            split_settings["validation"] = self.validation_spec.share
        if self.split_spec.method == "kfold":
            split_settings["folds"] = self.split_count
        training = TrainingRecord(
            data_fingerprint=self.prepared.fingerprint,
            filter=asdict(self.prepared.unfiltered.config),
            split=split_settings | {"index": job.split_index, "seed_index": job.seed_index},
            without=list(job.ablation.hidden),
            is_tuned=job.is_tuned,
        )
        return ModelMetadata(training=training, serialized_schema=self._serialized_schema)

    def compute_job_key(self, job: Job) -> str:
        """Compute the cache key of `job`: a digest of everything that determines its result."""
        validation_settings: list[Any] = [self.sweep.validation, self.sweep.folds, job.fold_index]
        if self.sweep.early_stopping:
            validation_settings += [self.sweep.early_stopping.model_dump(), self.sweep_metric]
        purpose = job.label if job.fold_index is None else validation_settings
        metrics = None if job.split_index is None else sorted(self.metrics)
        code_versions = get_versions(), compute_plugin_digest(job.model, job.params)
        metadata = self.build_metadata(job).model_dump(mode="json")
        return compute_digest(metadata, job.model, job.params, purpose, metrics, code_versions)

    def execute(self, job: Job) -> tuple[JobResult, Model | None]:
        """Fit and evaluate the model of `job`. Return the model too, unless it is for a fold."""
        split = None if job.split_index is None else self.get_split(job.split_index, job.fold_index)
        stopper = self._create_early_stopper(job, split) if split else None
        base_seed = self.split_spec.seed + job.seed_index
        seed = Job.derive_seed(base_seed, job.split_index, job.fold_index)
        data = job.ablation.apply_to_dataset(split.train if split else self._get_full_dataset())
        start = time.perf_counter()
        try:
            model = get_model_class(job.model)(**job.params).fit(data, seed, stopper)
            fit_seconds = time.perf_counter() - start
            if job.fold_index is not None:  # so that a sweep fails at its first trial
                validate_restorable(model)
            if stopper and stopper.best_metrics:
                result = JobResult(
                    metric_values=_extract_values(stopper.best_metrics),
                    parameter_count=model.count_parameters(),
                    best_epoch=stopper.best_epoch,
                    fit_seconds=fit_seconds,
                )
            else:
                result = self.evaluate_fitted_model(model, job, split, fit_seconds)
        except DivergedError as error:
            if job.fold_index is None:
                raise
            return JobResult(failure=str(error)), None
        return result, (model if job.fold_index is None else None)

    def evaluate_fitted_model(
        self, model: Model, job: Job, split: Split | None, fit_seconds: float = 0
    ) -> JobResult:
        """Evaluate the fitted `model` of `job` on `split`. Without a split, only describe it."""
        if split is None:
            return JobResult(
                parameter_count=model.count_parameters(),
                details=model.get_details(),
                fit_seconds=fit_seconds,
            )
        if self.timeline and job.fold_index is None:
            return replace(
                self._run_backtest(model, job, split, self.timeline),
                parameter_count=model.count_parameters(),
                details=model.get_details(),
                fit_seconds=fit_seconds,
            )
        start = time.perf_counter()
        held_out = compute_held_out_results(model, split, self.metrics, job.ablation)
        if job.fold_index is not None:
            values = _extract_values(compute_metrics(held_out, self.metrics))
            return JobResult(
                values, parameter_count=model.count_parameters(), fit_seconds=fit_seconds
            )
        return replace(
            self.build_test_result(held_out, split, self.metrics),
            parameter_count=model.count_parameters(),
            details=model.get_details(),
            fit_seconds=fit_seconds,
            score_seconds=time.perf_counter() - start,
        )

    def _run_backtest(self, model: Model, job: Job, split: Split, timeline: Timeline) -> JobResult:
        """Test `model`, which is fitted on `split`, on each window, with an update in between."""
        samples: list[Sample] = []

        def score_windows(bar: progress.ProgressBar) -> Iterator[JobResult]:
            for step in replay_updates(timeline, split, model, job.ablation):
                start = time.perf_counter()
                held_out = compute_held_out_results(
                    step.model, step.split, self.metrics, job.ablation
                )
                yield replace(
                    self.build_test_result(held_out, step.split, self.metrics),
                    score_seconds=time.perf_counter() - start,
                    update_seconds=step.update_seconds,
                    is_full_fit_due=step.is_full_fit_due,
                )
                bar.update()
            if job.seed_index == 0:
                seed = self.split_spec.seed
                samples.extend(
                    draw_samples(step.model, step.split, job.ablation, timeline.data, seed)
                )

        with progress.create_bar(job.label, len(timeline.windows), "window") as bar:
            result = combine_windows(score_windows(bar))
        return replace(result, samples=samples)

    def build_test_result(
        self, held_out: HeldOutResults, split: Split, metric_names: list[str]
    ) -> JobResult:
        """Compute `metric_names` overall, by slice and by user. The other `metrics` are NaN."""
        results = compute_metrics(held_out, metric_names)
        known_results = {}
        if split.train.split_method == "temporal":
            known_subset = held_out.filter_rows(held_out.is_known)
            known_results = compute_defined_metrics(known_subset, metric_names)
        return JobResult(
            metric_values=dict.fromkeys(self.metrics, np.nan) | _extract_values(results),
            known_metric_values=_extract_values(known_results),
            slices=list(evaluate_slices(held_out, split, metric_names)),
            per_user=self._align_per_user_results(results, split),
            split_counts=split.count_interactions(),
        )

    def _align_per_user_results(
        self, results: dict[str, MetricResult], split: Split
    ) -> dict[str, tuple[Floats, Floats | None]]:
        """Reindex each metric's per-user values and weights to `users`, which `split` may lack."""
        has_same_users = np.array_equal(self.users, split.users)
        indices = None if has_same_users else find_indices(self.users, split.users)

        def reindex(values: Floats, fill_value: float) -> Floats:
            return values if indices is None else np.where(indices < 0, fill_value, values[indices])

        aligned_results = {}
        for name, result in results.items():
            if result.per_user is not None:
                weights = None if result.weights is None else reindex(result.weights, 0)
                aligned_results[name] = reindex(result.per_user, np.nan), weights
        return aligned_results

    def _create_early_stopper(self, job: Job, split: Split) -> EarlyStopper | None:
        """Create the epoch callback of a validation job, if early stopping applies to it."""
        early_stopping = self.sweep.early_stopping
        if job.fold_index is None or not early_stopping or "epochs" not in job.params:
            return None
        evaluate = partial(
            evaluate_model, split=split, metric_names=self.metrics, ablation=job.ablation
        )
        return EarlyStopper(early_stopping, job.params["epochs"], self.sweep_metric, evaluate)

    def _get_full_dataset(self) -> Dataset:
        build = partial(make_full_dataset, self.prepared.unfiltered, self.split_spec)
        return self._split_cache.get("full", build)


def _extract_values(results: dict[str, MetricResult]) -> dict[str, float]:
    return {name: result.value for name, result in results.items()}
