"""Writing and reading `samples.json`, the sample recommendations of a backtest."""

from collections.abc import Iterable

from pydantic import TypeAdapter

from tagrec_cli.experiment.backtest.samples import Sample
from tagrec_cli.experiment.jobs.job import FinishedJob


def format_samples(finished_jobs: Iterable[FinishedJob]) -> bytes:
    """Return the samples of each model that has any, by label, as JSON."""
    samples = {job.label: result.samples for job, result in finished_jobs if result.samples}
    return TypeAdapter(dict[str, list[Sample]]).dump_json(samples, indent=1) + b"\n"


def parse_samples(content: bytes) -> dict[str, list[Sample]]:
    return TypeAdapter(dict[str, list[Sample]]).validate_json(content)
