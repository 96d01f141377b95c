"""Benchmark hyperparameter sweeps: two cores, TPE against grid search, and Dask's overhead."""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import click
import distributed
import pandas as pd
from timing import TAGREC_COMMAND

from tagrec_cli.experiment.config.config import load_config
from tagrec_cli.support.text_tables import format_markdown_table

SHORT_SWEEP_JOB_COUNT = 50
LONG_SWEEP_JOB_COUNT = 1050


def run_sweep(
    config_name: str, output_directory: Path, overrides: dict[str, Any], *options: str
) -> float:
    """Run `tagrec sweep` with the config `overrides`, and return its wall-clock seconds."""
    arguments = ["sweep", "--config", config_name, "--out", str(output_directory), "--quiet"]
    for key, value in overrides.items():
        arguments += ["--set", f"{key}={json.dumps(value)}"]
    start = time.perf_counter()
    subprocess.run([*TAGREC_COMMAND, *arguments, *options], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def compare_core_counts(directory: Path) -> str:
    """Return the table of one grid search on one core, on two, and rerun from cached jobs."""
    runs = {"One core": "1", "Two cores": "2", "Rerun in the same directory": "2"}
    rows = []
    times = []
    for label, core_count in runs.items():
        output_directory = directory / core_count
        seconds = run_sweep("lastfm_bprt.yaml", output_directory, {}, "--jobs", core_count)
        metadata = json.loads((output_directory / "run.json").read_text())
        rows.append([label, metadata["timings"]["fitted"], f"{seconds:.1f}"])
        times.append(round(seconds, 1))
    table = format_markdown_table(["Last.fm grid search", "Fits", "Seconds"], rows)
    speedup = times[0] / times[1]
    one_core_grid = (directory / "1/grid.csv").read_bytes()
    is_identical = one_core_grid == (directory / "2/grid.csv").read_bytes()
    return f"{table}\n\nTwo cores are {speedup:.2f}x as fast. Identical `grid.csv`: {is_identical}."


def compare_search_methods(directory: Path) -> str:
    """Return the table of test scores after grid search and after TPE.

    TPE gets the grid's bounds, on log scales, and as many trials as the grid has points.
    """
    rows = []
    for config_name, label in (("lastfm_bprt", "BPR-T"), ("lastfm_table", "WRMF")):
        config = load_config(config_name)
        entry = next(entry.model_dump() for entry in config.models if entry.label == label)
        grid_directory = directory / f"{config_name}_grid"
        run_sweep(config_name, grid_directory, {"models": [entry]})
        trial_count = pd.read_csv(grid_directory / "trials.csv")["trial"].nunique()

        ranges = {
            name: {"low": min(values), "high": max(values), "log": True}
            for name, values in entry["search"].items()
        }
        overrides = {
            "models": [entry | {"search": ranges}],
            "sweep.method": "tpe",
            "sweep.trials": trial_count,
        }
        tpe_directory = directory / f"{config_name}_tpe"
        run_sweep(config_name, tpe_directory, overrides)

        row = [f"{label}, `{config_name}.yaml`", trial_count, f"`{config.sweep_metric}`"]
        for output_directory in (grid_directory, tpe_directory):
            metrics = pd.read_csv(output_directory / "metrics.csv", index_col=1)
            score = metrics.loc[config.sweep_metric]
            row.append(f"{score['mean']:.4f} ± {score['std']:.4f}")
        rows.append(row)
    return format_markdown_table(["Model", "Fits per split", "Test metric", "Grid", "TPE"], rows)


def measure_job_overhead(directory: Path, label: str, *options: str) -> list[str]:
    """Return the table row for the time per trivial job and the fixed time per sweep.

    The difference between a long and a short sweep separates the two.
    """

    def run_trivial_jobs(job_count: int) -> float:
        entry = {
            "model": "bpr",
            "factors": 1,
            "epochs": 1,
            "search": {"regularization": list(range(job_count))},
            "learning_rate": 1e-6,
        }
        overrides = {"models": [entry], "split.repeats": 1}
        return run_sweep("demo.yaml", directory / f"{label}{job_count}", overrides, *options)

    short_seconds = run_trivial_jobs(SHORT_SWEEP_JOB_COUNT)
    long_seconds = run_trivial_jobs(LONG_SWEEP_JOB_COUNT)
    job_seconds = (long_seconds - short_seconds) / (LONG_SWEEP_JOB_COUNT - SHORT_SWEEP_JOB_COUNT)
    fixed_seconds = short_seconds - SHORT_SWEEP_JOB_COUNT * job_seconds
    return [label, f"{job_seconds * 1000:.1f}", f"{fixed_seconds:.1f}"]


def compare_job_overheads(directory: Path) -> str:
    """Return the table of job overheads on a local core and on a Dask worker on loopback."""
    rows = [measure_job_overhead(directory, "One local core", "--jobs", "1")]
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        options = ("--scheduler", cluster.scheduler_address)
        rows.append(measure_job_overhead(directory, "One Dask worker", *options))
    return format_markdown_table(["Executor", "Milliseconds per job", "Fixed seconds"], rows)


BENCHMARKS = {
    "cores": compare_core_counts,
    "tpe": compare_search_methods,
    "dask": compare_job_overheads,
}


@click.command(help=__doc__)
@click.option("--only", "names", type=click.Choice(list(BENCHMARKS)), multiple=True)
def main(names: tuple[str, ...]) -> None:
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as directory:
            print(BENCHMARKS[name](Path(directory)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
