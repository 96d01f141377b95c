"""The job cache of a results directory: finished jobs, and their models until the run commits."""

from collections.abc import Iterable
from pathlib import Path

from tagrec_cli.experiment.jobs.job import Job
from tagrec_cli.experiment.jobs.result import JobResult
from tagrec_cli.models import Model
from tagrec_cli.models.metadata import ModelMetadata
from tagrec_cli.models.storage import save_model
from tagrec_cli.support import archive
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.files import (
    compute_sha256,
    remove_abandoned_files,
    remove_files,
    sanitize_file_name,
)
from tagrec_cli.support.formats import FileFormat
from tagrec_cli.support.output_directory import FileGroup, OutputDirectory

JOB_FORMAT = FileFormat("tagrec job", 2)
JOBS_DIRECTORY = "jobs"
MODELS_DIRECTORY = "models"

# This file hides the cache from Git. Owning it also marks the whole directory as the cache.
_IGNORE_FILE = f"{JOBS_DIRECTORY}/.gitignore"


def format_model_name(label: str, split: int | None, seed_index: int = 0) -> str:
    """Return the path of a model file in its results directory. `split` is None for a full fit."""
    stem = "full" if split is None else f"split_{split}"
    if seed_index:
        stem += f"_seed_{seed_index}"
    return f"{MODELS_DIRECTORY}/{sanitize_file_name(label)}/{stem}.npz"


def get_model_name(job: Job) -> str:
    return format_model_name(job.label, job.split_index, job.seed_index)


class JobStore:
    """The cache of job results in `output`, by job key."""

    def __init__(self, output: OutputDirectory) -> None:
        self.output = output
        self.path = output.path / JOBS_DIRECTORY
        # The current path of each model of this run, by the name under which it is committed.
        self.pending_models: dict[str, Path] = {}

    def validate_directory(self) -> None:
        """Raise `InputError` if `jobs/` is the user's, whose files must not be hidden from Git."""
        if not self.output.is_owned(_IGNORE_FILE) and any(self.path.glob("[!.]*")):
            self.output.validate_replaceable([JOBS_DIRECTORY])

    def create_directory(self) -> None:
        """Create `jobs/`, and remove the partial files of killed runs. Needs the output's lock."""
        if not self.output.is_owned(_IGNORE_FILE):
            self.output.commit(FileGroup.JOBS, {_IGNORE_FILE: b"*\n"})
        for pattern in (JOBS_DIRECTORY, "report", f"{MODELS_DIRECTORY}/*"):
            for directory in self.output.path.glob(pattern):
                remove_abandoned_files(directory)

    def get_model_path(self, job: Job) -> Path:
        """Return the path that the model of `job` has after the run commits."""
        return self.output.path / get_model_name(job)

    def load_result(self, key: str, job: Job) -> JobResult | None:
        """Return the cached result of `job`, or None if it or its model is missing or damaged."""
        try:
            result, model_checksum = archive.load(self.path / f"{key}.npz", JOB_FORMAT)
        except InputError:
            return None
        if model_checksum is None:
            return result
        for path in (self.get_model_path(job), self._get_pending_path(key, job)):
            if path.is_file() and compute_sha256(path) == model_checksum:
                self.pending_models[get_model_name(job)] = path
                return result
        return None

    def save_result(
        self, key: str, job: Job, result: JobResult, model: Model | None, metadata: ModelMetadata
    ) -> None:
        """Cache the `result` of `job` under `key`, and any fitted `model` with its `metadata`."""
        model_checksum = None
        if model:
            path = self._get_pending_path(key, job)
            self.pending_models[get_model_name(job)] = path
            save_model(model, path, metadata)
            model_checksum = compute_sha256(path)
        archive.save(self.path / f"{key}.npz", JOB_FORMAT, (result, model_checksum))

    def get_pending_models(self, jobs: Iterable[Job]) -> dict[str, Path]:
        """Return the current path of each model of `jobs` that was fitted or reused, by name."""
        names = map(get_model_name, jobs)
        return {name: self.pending_models[name] for name in names if name in self.pending_models}

    def remove_superseded_models(self, committed_jobs: Iterable[Job]) -> None:
        """Remove the pending models of unfinished runs of the same kind as `committed_jobs`.

        `train` and `train --full` keep each other's pending models, so that both can resume.
        """
        for suffix in {_get_pending_suffix(job) for job in committed_jobs}:
            remove_files(self.path.glob(f"*{suffix}"))

    def _get_pending_path(self, key: str, job: Job) -> Path:
        return self.path / f"{key}{_get_pending_suffix(job)}"


def _get_pending_suffix(job: Job) -> str:
    return ".full.npz" if job.split_index is None else ".model.npz"
