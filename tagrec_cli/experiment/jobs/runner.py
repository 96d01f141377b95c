"""Running the jobs of `train` and `sweep` that have no stored result, locally or on a cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tagrec_cli.experiment.jobs.job import Experiment, Job
from tagrec_cli.experiment.jobs.outcomes import OutcomeCollector
from tagrec_cli.experiment.jobs.result import JobResult
from tagrec_cli.experiment.jobs.store import JobStore
from tagrec_cli.models import Model
from tagrec_cli.support import progress, threads


@dataclass(frozen=True)
class Task:
    """A job to execute, and the receivers of its result or error."""

    job: Job
    labels: list[str]  # the models that need it; equal entries share their validation jobs
    collector: OutcomeCollector
    # Receives the result and the fitted model, which a validation job omits.
    store_result: Callable[[JobResult, Model | None], None]

    @property
    def is_needed(self) -> bool:
        """Whether any model that needs the job has not failed."""
        return any(label not in self.collector.errors for label in self.labels)

    def complete(self, get_result: Callable[[], tuple[JobResult, Model | None]]) -> None:
        """Store what `get_result` returns. An error fails the models of this task alone."""
        with self.collector.capture_error(*self.labels):
            self.store_result(*get_result())


type Executor = Callable[[list[Task]], None]
"""Runs the tasks that are still needed, and completes each as soon as it finishes."""


def create_local_executor(experiment: Experiment) -> Executor:
    """Return an executor that runs the jobs of `experiment` on this process's threads."""

    def execute_task(task: Task) -> None:
        if task.is_needed:
            task.complete(lambda: experiment.execute(task.job))

    def execute_tasks(tasks: list[Task]) -> None:
        threads.run_parallel(execute_task, tasks)

    return execute_tasks


class JobRunner:
    """Runs jobs on an executor, with the job store as a cache of their results."""

    def __init__(self, experiment: Experiment, store: JobStore, executor: Executor) -> None:
        self.experiment = experiment
        self.store = store
        self.executor = executor
        self.collector = OutcomeCollector()
        self.fitted_keys: set[str] = set()  # the keys of the jobs that this run executed
        self.reused_keys: set[str] = set()  # the keys of the jobs that an earlier run stored

    def run(
        self, jobs: Sequence[Job], on_progress: Callable[[int], object]
    ) -> list[JobResult | None]:
        """Return the result of each job, and execute only those that are not stored.

        A job of a model that has failed may have the result None. `on_progress` receives the number
        of jobs finished since its previous call.
        """
        keys = [self.experiment.compute_job_key(job) for job in jobs]
        jobs_by_key: dict[str, list[Job]] = {}
        for key, job in zip(keys, jobs, strict=True):
            jobs_by_key.setdefault(key, []).append(job)
        results: dict[str, JobResult] = {}

        def record_result(key: str, result: JobResult) -> None:
            results[key] = result
            job = jobs_by_key[key][0]
            if job.fold_index is None:
                self.collector.finished_jobs.append((job, result))
            on_progress(len(jobs_by_key[key]))

        def create_task(key: str, job: Job) -> Task:
            def store_result(result: JobResult, model: Model | None) -> None:
                self.store.save_result(key, job, result, model, self.experiment.build_metadata(job))
                self.fitted_keys.add(key)
                record_result(key, result)

            labels = [equal_job.label for equal_job in jobs_by_key[key]]
            return Task(job, labels, self.collector, store_result)

        tasks = []
        for key, (job, *_) in jobs_by_key.items():
            if stored_result := self.store.load_result(key, job):
                record_result(key, stored_result)
                if key not in self.fitted_keys:
                    self.reused_keys.add(key)
            else:
                tasks.append(create_task(key, job))
        if tasks:
            self.executor(self.experiment.schedule(tasks, lambda task: task.job))
        return [results.get(key) for key in keys]

    def run_with_progress_bar(self, jobs: Sequence[Job], description: str) -> None:
        """Call `run` with a progress bar that is labeled `description`."""
        with progress.create_bar(description, len(jobs), "fit") as bar:
            self.run(jobs, bar.update)
