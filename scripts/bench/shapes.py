"""Stress-test each model, with its defaults, on datasets of extreme shapes.

Time and peak memory are relative to those on the reference dataset of a million rows. Each
measurement is one process on one thread, which loads the prepared dataset, fits the model, saves
it and recommends for 100 users.
"""

import os
import tempfile
import time
import warnings
from pathlib import Path

os.environ.update(OPENBLAS_NUM_THREADS="1")

import click
from inputs import MODEL_KEYS, REFERENCE_SHAPES, STRESS_SHAPES, load_shape_dataset
from timing import run_in_subprocess

from tagrec_cli import InputError, Recommender, TagrecWarning
from tagrec_cli.data.dataset import Dataset, Task
from tagrec_cli.models import MODELS
from tagrec_cli.support import threads
from tagrec_cli.support.text_tables import format_markdown_row, format_markdown_table

QUERY_USER_COUNT = 100


def write_dataset_cache(shape: str, task: Task) -> None:
    """Fill the disk cache, so that no measured process has to build the dataset."""
    load_shape_dataset(shape, task)


def run_model(key: str, shape: str, epoch_fraction: float) -> float | None:
    """Fit, save and query the model `key`, and return the total CPU seconds of this process.

    Return None if the model rejects the dataset of `shape`.
    """
    warnings.simplefilter("ignore", TagrecWarning)
    fields = MODELS[key].Params.model_fields
    params = {}
    if "epochs" in fields:
        params["epochs"] = max(round(epoch_fraction * fields["epochs"].default), 1)
    with threads.limit_cores(1), tempfile.TemporaryDirectory() as directory:
        dataset: Dataset = load_shape_dataset(shape, MODELS[key].task)
        try:
            recommender = Recommender(MODELS[key](**params).fit(dataset))
        except InputError:
            return None
        recommender.save(Path(directory) / "model.npz")
        recommender.recommend(dataset.users[:QUERY_USER_COUNT])
    return time.process_time()


def measure_row(key: str, shapes: list[str], epoch_fraction: float) -> list[str]:
    """Return the table row of the model `key`: its reference cost, and the ratios for `shapes`."""

    def measure_shape(shape: str) -> tuple[float | None, float]:
        return run_in_subprocess(run_model, key, shape, epoch_fraction)

    note = ""
    reference_seconds, reference_gigabytes = measure_shape("reference")
    if reference_seconds is None:
        reference_seconds, reference_gigabytes = measure_shape("reference-narrow")
        note = " (10,000 items)"
    cells = [f"`{key}`", f"{reference_seconds:.1f} s, {reference_gigabytes:.2f} GB{note}"]
    for shape in shapes:
        seconds, gigabytes = measure_shape(shape)
        if seconds is None:
            cells.append("unsupported")
        else:
            time_ratio = seconds / reference_seconds
            memory_ratio = gigabytes / reference_gigabytes
            cells.append(f"{time_ratio:.1f}x, {memory_ratio:.1f}x")
    return cells


@click.command(help=__doc__)
@click.option("--model", "keys", type=click.Choice(MODEL_KEYS), multiple=True, default=MODEL_KEYS)
@click.option(
    "--shape",
    "shapes",
    type=click.Choice(list(STRESS_SHAPES)),
    multiple=True,
    default=list(STRESS_SHAPES),
)
@click.option(
    "--epochs",
    "epoch_fraction",
    default=1.0,
    help="The fraction of its default epochs that each model runs.",
)
def main(keys: list[str], shapes: list[str], epoch_fraction: float) -> None:
    for task in {MODELS[key].task for key in keys}:
        for shape in [*REFERENCE_SHAPES, *shapes]:
            run_in_subprocess(write_dataset_cache, shape, task)
    print(format_markdown_table(["Model", "Reference", *shapes], []))
    for key in keys:
        print(format_markdown_row(measure_row(key, shapes, epoch_fraction)), flush=True)


if __name__ == "__main__":
    main()
