"""Compare Blend with tuned baselines, on the same exported splits and with one evaluator.

Requires tagrec and the libraries in peers.txt; --ours requires only tagrec. A complete run takes
about five hours on one core. Finished fits are cached in `jobs/` under the output directory, so an
interrupted run resumes. The results of the cases and methods that a run omits are preserved.
"""

from pathlib import Path

import click
import pandas as pd
from peers.cases import CASES
from peers.methods import BASELINES, TAGREC_MODELS
from peers.results import write_method_results, write_summary
from peers.runner import Result, SplitRunner

from tagrec_cli.support import threads

ALL_METHODS = [*TAGREC_MODELS, *BASELINES]


def run_method(method: str, runner: SplitRunner, first_runner: SplitRunner) -> Result:
    """Evaluate `method` with `runner`. A baseline is tuned first, by `first_runner` if slow."""
    if method in TAGREC_MODELS:
        return runner.evaluate_tagrec_model(TAGREC_MODELS[method])
    baseline = BASELINES[method]
    tuning_runner = first_runner if baseline.tune_once else runner
    search_result = tuning_runner.tune_baseline(baseline)
    return runner.evaluate_baseline(baseline, search_result["point"]) | search_result


def run_case(case_name: str, methods: list[str], output_directory: Path) -> None:
    """Run `methods` on every split of the case, and write their results."""
    runners = list(CASES[case_name].create_runners(output_directory / "jobs"))
    for method in methods:
        rows = []
        for runner in runners:
            message = f"{case_name}: {method}, seed {runner.seed}, split {runner.split_index}"
            click.echo(message, err=True)
            split_columns = {
                "seed": runner.seed,
                "split": runner.split_index,
                "data": runner.exported_split.digest,
            }
            rows.append(split_columns | run_method(method, runner, runners[0]))
        write_method_results(output_directory, case_name, method, pd.DataFrame(rows))


@click.command(help=__doc__)
@click.option(
    "--out", "output_directory", type=Path, default=Path("results/peers"), show_default=True
)
@click.option(
    "--case",
    "case_names",
    multiple=True,
    type=click.Choice(list(CASES)),
    help="Run only these cases. Default: all.",
)
@click.option(
    "--method",
    "methods",
    multiple=True,
    type=click.Choice(ALL_METHODS),
    help="Run only these methods. Default: all.",
)
@click.option(
    "--ours",
    "select_tagrec_models",
    is_flag=True,
    help="Run only tagrec's models, against the baseline results in the output directory.",
)
def main(
    output_directory: Path,
    case_names: tuple[str, ...],
    methods: tuple[str, ...],
    select_tagrec_models: bool,
) -> None:
    requested_methods = list(methods)
    if select_tagrec_models:
        requested_methods += TAGREC_MODELS
    requested_methods = requested_methods or ALL_METHODS
    methods_by_case = {
        case_name: [method for method in CASES[case_name].methods if method in requested_methods]
        for case_name in case_names or CASES
    }
    if not any(methods_by_case.values()):
        raise click.UsageError(
            f"The cases {', '.join(methods_by_case)} have none of the methods "
            f"{', '.join(requested_methods)}."
        )
    with threads.limit_cores(1):
        for case_name, case_methods in methods_by_case.items():
            if case_methods:
                run_case(case_name, case_methods, output_directory)
    summary = write_summary(output_directory)
    click.echo(summary.to_string(float_format="{:.4g}".format, na_rep=""))


if __name__ == "__main__":
    main()
