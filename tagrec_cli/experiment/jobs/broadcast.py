"""Broadcasting an experiment and its plug-ins to Dask workers, which need no shared file system.

The scheduler stores the pickled experiment in chunks, and each worker downloads them for its first
job. When the client disconnects, even by a kill, the scheduler frees its copy and the workers'.

Dask's own transports do not suffice. A `WorkerPlugin` is sent as one message, which is limited to
4 GiB, and data from `Client.scatter` is lost when the workers that hold it die.
"""

import pickle
import uuid
from typing import Any

import distributed

from tagrec_cli.experiment import plugins
from tagrec_cli.experiment.jobs.job import Experiment, Job
from tagrec_cli.experiment.jobs.result import JobResult
from tagrec_cli.experiment.plugin_sources import PluginSnapshot
from tagrec_cli.models import Model
from tagrec_cli.support import threads
from tagrec_cli.support.cache import Cache
from tagrec_cli.support.errors import TagrecError
from tagrec_cli.support.versions import get_versions

CHUNK_BYTES = 32 << 20  # far below the 4 GiB limit, because Dask copies each message


class _ChunkStore(distributed.SchedulerPlugin):  # type: ignore[misc]
    """The chunks of one client's experiment, on the scheduler."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name = name
        self.client_id = client_id
        self.chunks: list[bytes] = []

    def remove_client(self, scheduler: Any, client: str) -> None:
        """Free all copies of the experiment. Dask calls this when any client disconnects."""
        if client == self.client_id:
            scheduler.remove_plugin(self.name)
            if self.name in scheduler.worker_plugins:
                scheduler.loop.add_callback(scheduler.unregister_worker_plugin, None, self.name)


class ExperimentBroadcast:
    """A small handle to an experiment on the cluster, which is pickled with each job."""

    def __init__(self, client: distributed.Client, experiment: Experiment) -> None:
        """Upload `experiment` and the active plug-ins to the scheduler."""
        self.name = f"tagrec-{uuid.uuid4().hex}"
        self.versions = get_versions()
        client.register_plugin(_ChunkStore(self.name, client.id), name=self.name)
        # This object only holds a worker's copy of the experiment. It is of Dask's base class, so
        # that a worker without tagrec still starts.
        client.register_plugin(distributed.WorkerPlugin(), name=self.name)
        payload = pickle.dumps((plugins.active_snapshot, experiment), pickle.HIGHEST_PROTOCOL)
        chunk_slices = threads.make_slices(len(payload), CHUNK_BYTES)
        self.chunk_count = len(chunk_slices)
        for chunk_slice in chunk_slices:
            threads.check_interrupt()
            client.run_on_scheduler(_append_chunk, self.name, payload[chunk_slice])

    def execute_job(self, job: Job) -> tuple[JobResult, Model | None]:
        """Execute `job` on the current worker, which downloads the experiment on first use."""
        worker_state = vars(distributed.get_worker().plugins[self.name])
        cache = worker_state.setdefault("cache", Cache())
        snapshot, experiment = cache.get("experiment", self._download_experiment)
        with threads.limit_cores(1):  # Dask runs one job on each of a worker's threads
            result = experiment.execute(job)
        if _needs_activation(snapshot):
            raise TagrecError(
                "Another sweep has loaded different plug-ins on the cluster. "
                "Run this one again after it has finished."
            )
        return result

    def _download_experiment(self) -> tuple[PluginSnapshot, Experiment]:
        """Download the experiment from the scheduler, and load its plug-ins on this worker."""
        worker_description = f"The worker at {distributed.get_worker().address}"
        require_same_versions(self.versions, get_versions(), worker_description)
        client = distributed.get_client()
        payload = bytearray()
        for index in range(self.chunk_count):
            payload += client.run_on_scheduler(_get_chunk, self.name, index)
        snapshot, experiment = pickle.loads(payload)
        if _needs_activation(snapshot):
            try:
                plugins.activate_snapshot(snapshot)
            except Exception as error:
                plugins.activate_snapshot(PluginSnapshot())
                raise TagrecError(
                    f"A worker cannot load the plug-ins: {error}. "
                    "Install the libraries that they import."
                ) from error
        return snapshot, experiment


def require_same_versions(
    expected: dict[str, str], actual: dict[str, str] | BaseException, process_description: str
) -> None:
    """Raise `TagrecError` unless `actual` has every version in `expected`.

    `actual` is the result of `get_versions` in a remote process, or the exception that it raised.
    """
    if isinstance(actual, BaseException):
        raise TagrecError(
            f"{process_description} cannot run tagrec: {actual}. Install the same version there."
        )
    mismatched_names = [name for name in expected if actual.get(name) != expected[name]]
    if not mismatched_names:
        return
    details = [f"{name} {actual.get(name)}, not {expected[name]}" for name in mismatched_names]
    message = f"{process_description} has another version: {'; '.join(details)}."
    if "kernels" in mismatched_names:
        message += " TAGREC_KERNELS=baseline runs on every processor."
    raise TagrecError(message)


def _needs_activation(snapshot: PluginSnapshot) -> bool:
    """Return whether `snapshot` has plug-ins and differs from the one active in this process."""
    return bool(snapshot.plugin_names) and snapshot.sources != plugins.active_snapshot.sources


def _append_chunk(name: str, chunk: bytes, dask_scheduler: Any) -> None:
    dask_scheduler.plugins[name].chunks.append(chunk)


def _get_chunk(name: str, index: int, dask_scheduler: Any) -> bytes:
    return dask_scheduler.plugins[name].chunks[index]
