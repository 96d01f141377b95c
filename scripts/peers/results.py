"""The comparison's result files.

A run replaces only the rows of the methods that it ran, and the summary is built from all rows.
"""

from pathlib import Path

import pandas as pd

from peers.cases import CASES
from tagrec_cli.evaluation.significance import apply_holm_correction, run_paired_test
from tagrec_cli.support.files import write_text

SPLIT_COLUMNS = ["seed", "split", "data"]  # "data" is the digest of the exported split
COST_COLUMNS = ["fit_seconds", "search_seconds", "trials"]


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, table.to_csv(float_format="%.6g"))


def write_method_results(
    output_directory: Path, case_name: str, method: str, results: pd.DataFrame
) -> None:
    """Replace the stored results of `method` with `results`, which has one row per split."""
    _write_split_results(output_directory / f"{case_name}.csv", case_name, method, results)
    _write_user_results(output_directory / "users" / f"{case_name}.csv", method, results)


def _write_split_results(path: Path, case_name: str, method: str, results: pd.DataFrame) -> None:
    """Replace the rows of `method` in `path`, keeping the case's order of methods."""
    new_rows = results.drop(columns="users").assign(method=method).set_index("method")
    other_rows = _read_table(path, "method").drop(method, errors="ignore")
    table = pd.concat([other_rows, new_rows])
    methods = [name for name in CASES[case_name].methods if name in table.index]
    write_table(path, table.loc[methods].rename_axis("method"))


def _write_user_results(path: Path, method: str, results: pd.DataFrame) -> None:
    """Replace the column of `method` in `path` with each user's first metric over all splits."""
    user_results = pd.concat(map(pd.DataFrame, results["users"]))
    query_counts = user_results.groupby("user")["queries"].sum()
    weighted_values = user_results["value"] * user_results["queries"]
    means = weighted_values.groupby(user_results["user"]).sum() / query_counts
    table = _read_table(path, "user").reindex(query_counts.index)
    write_table(path, table.assign(**{"queries": query_counts, method: means}))


def write_summary(output_directory: Path) -> pd.DataFrame:
    """Write and return the summary of all cases that have results in `output_directory`."""
    summaries = {
        case_name: _summarize_case(output_directory, case_name)
        for case_name in CASES
        if (output_directory / f"{case_name}.csv").exists()
    }
    table = pd.concat(summaries, names=["case"])
    write_table(output_directory / "summary.csv", table)
    return table


def _summarize_case(output_directory: Path, case_name: str) -> pd.DataFrame:
    """Return each method's means over the splits, and its comparison with Blend."""
    path = output_directory / f"{case_name}.csv"
    results = _read_table(path, "method")
    metric = CASES[case_name].metrics[0]
    values = results.reset_index().pivot(index=SPLIT_COLUMNS, columns="method", values=metric)
    if values.isna().any(axis=None):
        raise SystemExit(
            f"The methods in {path} were run on different splits. "
            f"Run all methods of --case {case_name} again."
        )
    summary = pd.DataFrame({"metric": metric, "mean": values.mean(), "std": values.std()})
    other_means = results.reindex(columns=["auc", *COST_COLUMNS]).groupby("method").mean()
    summary = summary.loc[results.index.unique()].join(other_means)
    if "Blend" not in summary.index:
        return summary
    other_values = values.drop(columns="Blend")
    return summary.assign(
        blend_gain=values["Blend"].mean() / other_values.mean() - 1,
        splits_won=other_values.lt(values["Blend"], axis=0).sum(),
        splits=len(values),
        p_holm=_compute_p_values(output_directory / "users" / f"{case_name}.csv"),
    )


def _compute_p_values(path: Path) -> pd.Series:
    """Test Blend against each method in the per-user file `path`, with Holm's correction."""
    user_results = _read_table(path, "user")
    if "Blend" not in user_results:
        return pd.Series(dtype=float)
    blend_values = user_results["Blend"].to_numpy()
    weights = user_results["queries"].to_numpy()
    methods = user_results.columns.drop(["queries", "Blend"])
    p_values = [
        run_paired_test(blend_values, user_results[method].to_numpy(), weights).p_value
        for method in methods
    ]
    return pd.Series(apply_holm_correction(p_values), methods, float)


def _read_table(path: Path, index_column: str) -> pd.DataFrame:
    """Read the CSV file `path`, or return an empty table if it does not exist."""
    if not path.exists():
        return pd.DataFrame()
    return pd.read_csv(path, index_col=index_column, dtype={index_column: str, "data": str})
