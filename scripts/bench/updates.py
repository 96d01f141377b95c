"""Compare an incremental update by the latest tenth of the interactions with a full fit.

The table has the CPU time of both, and their NDCG@10 on the later interactions.
"""

import warnings

import click
import numpy as np
import pandas as pd
from inputs import (
    LARGE_DIMENSIONS,
    REFERENCE_DIMENSIONS,
    Dimensions,
    Tables,
    generate_tables,
    load_builtin_tables,
)
from timing import measure_time

import tagrec_cli
from tagrec_cli import Data, Recommender, TagrecWarning
from tagrec_cli.support.text_tables import format_markdown_row, format_markdown_table

DELTA_FRACTION = 0.1  # of the interactions that the full fit gets
# Each cutoff is the fraction of all interactions that the full fit gets. Large datasets use only
# the first.
CUTOFFS = [0.8, 0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.85]
MIN_LARGE_ROW_COUNT = 500_000
MAX_EVALUATED_USERS = 20_000
COLUMNS = ["Data", "Model", "Seconds", "Time ratio", "Before", "Updated", "Full fit", "Difference"]


def generate_tables_with_cold_start(dimensions: Dimensions) -> Tables:
    """Generate tables in which one user in ten and one item in twenty first appear in the delta."""
    interactions, tags = generate_tables(*dimensions)
    timestamps = interactions["time"]
    start_time = timestamps.min()
    arrival_time = start_time + (timestamps.max() - start_time) * 0.68
    is_late = (interactions["user"] % 10 == 0) | (interactions["item"] // 100 % 20 == 7)
    interactions["time"] = timestamps.mask(is_late, arrival_time + (timestamps - start_time) * 0.32)
    return interactions, tags[["item", "tag"]]


TABLE_LOADERS = {
    "ml-100k": lambda: load_builtin_tables("ml-100k"),
    "ml-latest-small": lambda: load_builtin_tables("ml-latest-small"),
    "million": lambda: generate_tables_with_cold_start(REFERENCE_DIMENSIONS),
    "large": lambda: generate_tables_with_cold_start(LARGE_DIMENSIONS),
}


def compute_dcg(ranks: np.ndarray | pd.Series) -> float:
    """Compute the discounted cumulative gain of hits at `ranks`, which start at 1."""
    return (1 / np.log2(1 + np.asarray(ranks))).sum()


def compute_ndcg(recommender: Recommender, test: pd.DataFrame) -> float:
    """Compute the mean NDCG@10 over the users of the `test` interactions."""
    ground_truth = test[["user", "item"]].astype(str).drop_duplicates()
    recommendations = recommender.recommend(ground_truth["user"].unique(), fallback=True)
    hits = recommendations.merge(ground_truth)
    dcg = hits.groupby("user")["rank"].agg(compute_dcg)
    max_hit_counts = ground_truth.groupby("user").size().clip(upper=10)
    ideal_dcg = max_hit_counts.map(lambda count: compute_dcg(1 + np.arange(count)))
    return float((dcg / ideal_dcg).fillna(0).mean())


def measure_update(
    key: str, interactions: pd.DataFrame, tags: pd.DataFrame, cutoff: float
) -> list[float]:
    """Measure the model `key` at one `cutoff` of `interactions`, which are in time order.

    Return the CPU seconds of the update and of the full fit, both from DataFrames, and then NDCG@10
    before the update, after it and after the full fit. Only users that the full fit knows count.
    """
    delta_end = round(len(interactions) * cutoff)
    delta_start = round(delta_end * (1 - DELTA_FRACTION))
    initial = interactions[:delta_start]
    delta = interactions[delta_start:delta_end]
    test = interactions[delta_end:]
    evaluated_users = interactions["user"][:delta_end].drop_duplicates()[-MAX_EVALUATED_USERS:]
    test = test[test["user"].isin(evaluated_users)]
    delta_tags = tags[tags["item"].isin(delta["item"]) & ~tags["item"].isin(initial["item"])]

    def fit_model(row_count: int) -> Recommender:
        data = Data(interactions[:row_count], tags if len(tags) else None)
        return tagrec_cli.fit(key, data, jobs=1)

    initial_model = fit_model(delta_start)
    fit_seconds, full_model = measure_time(fit_model, delta_end)
    update_seconds, updated_model = measure_time(
        initial_model.update, delta, delta_tags if len(delta_tags) else None
    )
    ndcgs = [compute_ndcg(model, test) for model in (initial_model, updated_model, full_model)]
    return [update_seconds, fit_seconds, *ndcgs]


def measure_cells(key: str, interactions: pd.DataFrame, tags: pd.DataFrame) -> list[str]:
    """Return the table cells of the model `key`.

    In a small dataset few users have interactions both before and after a cutoff, so the values
    are means over several cutoffs.
    """
    interactions = interactions.sort_values("time", kind="stable")
    cutoffs = CUTOFFS if len(interactions) < MIN_LARGE_ROW_COUNT else CUTOFFS[:1]
    results = [measure_update(key, interactions, tags, cutoff) for cutoff in cutoffs]
    update_seconds, fit_seconds, initial_ndcg, updated_ndcg, full_ndcg = np.mean(results, axis=0)
    return [
        f"{update_seconds:.2f} / {fit_seconds:.2f}",
        f"{update_seconds / fit_seconds:.2f}",
        f"{initial_ndcg:.4f}",
        f"{updated_ndcg:.4f}",
        f"{full_ndcg:.4f}",
        f"{updated_ndcg / full_ndcg - 1:+.1%}",
    ]


@click.command(help=__doc__)
@click.option(
    "--data",
    "dataset_names",
    type=click.Choice(list(TABLE_LOADERS)),
    multiple=True,
    default=["ml-100k", "ml-latest-small", "million"],
)
@click.option(
    "--model",
    "keys",
    multiple=True,
    default=["wrmf", "bpr", "bprt", "wtagmf", "balanced_mf", "itemknn"],
)
def main(dataset_names: list[str], keys: list[str]) -> None:
    warnings.simplefilter("ignore", TagrecWarning)
    print(format_markdown_table(COLUMNS, []))
    for dataset_name in dataset_names:
        interactions, tags = TABLE_LOADERS[dataset_name]()
        for key in keys:
            cells = measure_cells(key, interactions, tags)
            print(format_markdown_row([dataset_name, f"`{key}`", *cells]), flush=True)


if __name__ == "__main__":
    main()
