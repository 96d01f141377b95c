"""Compare the speed of tagrec with that of baseline libraries, on one thread.

Each library runs in its own process, and their runs are interleaved.
"""

import os
import resource
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from importlib import metadata
from statistics import median
from typing import NamedTuple

from timing import SINGLE_THREAD_ENVIRONMENT, create_worker, run_in_subprocess

os.environ.update(SINGLE_THREAD_ENVIRONMENT)

import click
import workloads
from inputs import FACTORS_BY_SIZE, load_split

from tagrec_cli.data.dataset import Task
from tagrec_cli.experiment.results.record import get_processor_name
from tagrec_cli.kernels import VARIANT
from tagrec_cli.support.text_tables import format_markdown_row, format_markdown_table

Workload = Callable[[str], workloads.Measurement]


class Case(NamedTuple):
    """A dataset size, and optionally a factor count that overrides its default."""

    size: str
    factor_count: int | None = None

    @property
    def label(self) -> str:
        return f"{self.size}, {self.factor_count} factors" if self.factor_count else self.size


class RunResult(NamedTuple):
    seconds: float
    accuracy: float
    peak_megabytes: float


@dataclass(frozen=True)
class Benchmark:
    """One workload, with its implementations and the cases that it runs on."""

    name: str
    tagrec: Workload
    baselines: dict[str, Workload]  # by library name
    metric: str
    cases: Sequence[Case]
    runs_command: bool = False  # if so, the peak memory is that of a child process


BASELINE_PACKAGES = ("implicit", "cornac", "irspack", "recometrics", "scikit-surprise", "myfm")
COLUMNS = ["Workload", "Data", "Baseline", "Speedup", "Milliseconds", "Peak MB", "Accuracy"]
SIZES = ["small", "lastfm", "dense", "large", "wide"]
SMALL_AND_LARGE = (Case("small"), Case("large"))
FOLD_IN_MODELS = ["mf", "tagmf", "wtagmf", "nhpmf", "balanced_mf", "bpr", "bprt", "lrppm_cf"]
KNOWN_USER_BASELINES = {"implicit": workloads.measure_implicit_request}
NEW_USER_BASELINES = {"implicit": partial(workloads.measure_implicit_request, is_new_user=True)}
BENCHMARKS = [
    Benchmark(
        "BPR epoch",
        workloads.measure_tagrec_bpr,
        {"implicit": workloads.measure_implicit_bpr, "cornac": workloads.measure_cornac_bpr},
        "AUC",
        [*SMALL_AND_LARGE, Case("small", 7), Case("small", 100)],
    ),
    Benchmark(
        "BPR-T epoch",
        partial(workloads.measure_tagrec_bpr, key="bprt"),
        {"implicit": workloads.measure_implicit_bpr},
        "AUC",
        SMALL_AND_LARGE,
    ),
    Benchmark(
        "ALS sweep",
        workloads.measure_tagrec_als,
        {"irspack": workloads.measure_irspack_als, "implicit": workloads.measure_implicit_als},
        "AUC",
        [*SMALL_AND_LARGE, Case("small", 7), Case("lastfm", 100)],
    ),
    Benchmark(
        "Item KNN fit",
        workloads.measure_tagrec_knn,
        {"implicit": workloads.measure_implicit_knn, "irspack": workloads.measure_irspack_knn},
        "NDCG",
        [*SMALL_AND_LARGE, Case("dense")],
    ),
    Benchmark(
        "EASE fit",
        workloads.measure_tagrec_ease,
        {"irspack": workloads.measure_irspack_ease},
        "NDCG",
        [Case("small"), Case("dense")],
    ),
    Benchmark(
        "Ranking metrics",
        workloads.measure_tagrec_metrics,
        {"recometrics": workloads.measure_recometrics_metrics},
        "AUC",
        SMALL_AND_LARGE,
    ),
    Benchmark(
        "Top 10",
        workloads.measure_tagrec_top_k,
        {"implicit": workloads.measure_implicit_top_k},
        "precision",
        [*SMALL_AND_LARGE, Case("lastfm"), Case("lastfm", 200), Case("wide")],
    ),
    Benchmark(
        "Request, known user",
        workloads.measure_tagrec_request,
        KNOWN_USER_BASELINES,
        "precision",
        [*SMALL_AND_LARGE, Case("lastfm", 200)],
    ),
    Benchmark(
        "Request, new user",
        partial(workloads.measure_tagrec_request, is_new_user=True),
        NEW_USER_BASELINES,
        "precision",
        [*SMALL_AND_LARGE, Case("lastfm", 200)],
    ),
    *(
        Benchmark(
            f"New user of `{key}`",
            partial(
                workloads.measure_tagrec_request,
                fit_model=partial(workloads.fit_default_model, key),
                is_new_user=True,
            ),
            NEW_USER_BASELINES,
            "precision",
            [Case("small")],
        )
        for key in FOLD_IN_MODELS
    ),
    Benchmark(
        "Blend, known user",
        partial(workloads.measure_tagrec_request, fit_model=workloads.fit_blend),
        KNOWN_USER_BASELINES,
        "precision",
        SMALL_AND_LARGE,
    ),
    Benchmark(
        "Blend, new user",
        partial(workloads.measure_tagrec_request, fit_model=workloads.fit_blend, is_new_user=True),
        NEW_USER_BASELINES,
        "precision",
        SMALL_AND_LARGE,
    ),
    Benchmark(
        "Rating SGD epoch",
        workloads.measure_tagrec_sgd,
        {"surprise": workloads.measure_surprise_sgd},
        "RMSE",
        SMALL_AND_LARGE,
    ),
    Benchmark(
        "Gibbs sweep",
        workloads.measure_tagrec_gibbs,
        {"myfm": workloads.measure_myfm_gibbs},
        "RMSE",
        SMALL_AND_LARGE,
    ),
    Benchmark(
        "Whole experiment",
        workloads.measure_tagrec_experiment,
        {"cornac": workloads.measure_cornac_experiment},
        "AUC",
        [Case("small")],
        runs_command=True,
    ),
]


def run_workload(workload: Workload, case: Case, runs_command: bool) -> RunResult:
    """Run `workload` once, in a worker process that serves only this `case`."""
    if case.factor_count:
        FACTORS_BY_SIZE[case.size] = case.factor_count
    seconds, accuracy = workload(case.size)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN if runs_command else resource.RUSAGE_SELF)
    return RunResult(seconds, accuracy, usage.ru_maxrss / 1024)


def run_interleaved(
    benchmark: Benchmark, case: Case, repeat_count: int
) -> dict[str, list[RunResult]]:
    """Run the libraries in rotation, `repeat_count` times, and return the results by library."""
    implementations = {"tagrec": benchmark.tagrec} | benchmark.baselines
    results: dict[str, list[RunResult]] = {library: [] for library in implementations}
    with ExitStack() as stack:
        workers = {library: stack.enter_context(create_worker()) for library in implementations}
        for _ in range(repeat_count):
            for library, workload in implementations.items():
                worker = workers[library]
                future = worker.submit(run_workload, workload, case, benchmark.runs_command)
                results[library].append(future.result())
    return results


def compute_medians(results: list[RunResult]) -> RunResult:
    return RunResult(*(median(values) for values in zip(*results, strict=True)))


def measure_row(benchmark: Benchmark, case: Case, repeat_count: int) -> list[str]:
    """Return the table row that compares tagrec with the fastest baseline on `case`."""
    results = run_interleaved(benchmark, case, repeat_count)
    medians = {library: compute_medians(runs) for library, runs in results.items()}
    fastest_library = min(benchmark.baselines, key=lambda library: medians[library].seconds)
    run_pairs = zip(results["tagrec"], results[fastest_library], strict=True)
    speedup = median(
        baseline_run.seconds / tagrec_run.seconds for tagrec_run, baseline_run in run_pairs
    )
    tagrec = medians["tagrec"]
    baseline = medians[fastest_library]
    decimals = 3 if min(tagrec.seconds, baseline.seconds) < 1e-3 else 1
    return [
        benchmark.name,
        case.label,
        fastest_library,
        f"{speedup:.1f}x" if speedup >= 1 else f"{speedup:.2f}x",
        f"{tagrec.seconds * 1e3:,.{decimals}f} / {baseline.seconds * 1e3:,.{decimals}f}",
        f"{tagrec.peak_megabytes:,.0f} / {baseline.peak_megabytes:,.0f}",
        f"{benchmark.metric} {tagrec.accuracy:.4f} / {baseline.accuracy:.4f}",
    ]


def write_dataset_cache(size: str, task: Task) -> None:
    """Fill the disk cache, so that no measured process has to build the dataset."""
    load_split(size, task)


@click.command(help=__doc__)
@click.option(
    "--only",
    "name_filters",
    multiple=True,
    default=[""],
    help="Run only the workloads whose name contains this text.",
)
@click.option("--size", "sizes", type=click.Choice(SIZES), multiple=True, default=SIZES)
@click.option("--repeats", "repeat_count", default=3)
def main(name_filters: list[str], sizes: list[str], repeat_count: int) -> None:
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in BASELINE_PACKAGES)
    print(f"{get_processor_name()}, {VARIANT} kernels; {versions}.")
    print("Pairs of values are tagrec / the fastest baseline.\n")
    print(format_markdown_table(COLUMNS, []))
    ensure_dataset_cache = cache(partial(run_in_subprocess, write_dataset_cache))
    for benchmark in BENCHMARKS:
        if not any(text in benchmark.name for text in name_filters):
            continue
        task = "rating" if benchmark.metric == "RMSE" else "ranking"
        for case in benchmark.cases:
            if case.size in sizes:
                ensure_dataset_cache(case.size, task)
                print(format_markdown_row(measure_row(benchmark, case, repeat_count)), flush=True)


if __name__ == "__main__":
    main()
