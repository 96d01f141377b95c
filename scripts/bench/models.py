"""Time every model with its defaults, in CPU time on one thread.

The table has each model's fit, the fit of the most similar baseline, and the `train` and
`recommend` commands. A baseline gets the model's factors and epochs, but no tags or context.
With --requests, the table has the latency of single requests instead.
"""

import os
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import median
from typing import Any

from timing import SINGLE_THREAD_ENVIRONMENT, measure_mean_time, measure_tagrec_time

os.environ.update(SINGLE_THREAD_ENVIRONMENT)

import click
import numpy as np
import pandas as pd
import yaml
from inputs import (
    LARGE_DIMENSIONS,
    MODEL_KEYS,
    REFERENCE_DIMENSIONS,
    generate_tables,
    load_builtin_tables,
)
from scipy import sparse

import tagrec_cli
from tagrec_cli import Data, InputError, Recommender
from tagrec_cli.models import MODELS, Model
from tagrec_cli.support.text_tables import format_markdown_row, format_markdown_table

SendRequest = Callable[[int], Any]
"""A function that requests the recommendations for one user index."""

TABLE_LOADERS = {
    "ml-latest-small": lambda: load_builtin_tables("ml-latest-small"),
    "million": lambda: generate_tables(*REFERENCE_DIMENSIONS),
    "large": lambda: generate_tables(*LARGE_DIMENSIONS),
}
FIT_COLUMNS = ["Model", "`fit`", "Baseline", "Baseline fit", "`train`", "`recommend`"]
REQUEST_COLUMNS = ["Model", "Known user", "Speedup vs implicit", "New user", "Speedup vs implicit"]
REQUEST_USER_COUNT = 200
PASS_COUNT = 5
MAX_SURPRISE_EPOCHS = 40


class BaselineTimer:
    """Times the fits of baseline libraries on one dataset, once for each set of hyperparameters."""

    def __init__(self, interactions: pd.DataFrame) -> None:
        users, _ = pd.factorize(interactions["user"])
        items, _ = pd.factorize(interactions["item"])
        ones = np.ones(len(interactions), np.float32)
        self.interactions = interactions
        self.matrix = sparse.csr_matrix((ones, (users, items))).sign()
        self.measure_fit = cache(self._measure_fit)

    def measure_similar_baseline(self, key: str) -> tuple[str, float]:
        """Return the name and the CPU seconds to fit of the baseline most like the model `key`.

        A model without a baseline of its own family gets the simplest one for the same task.
        """
        params = MODELS[key]().params
        factor_count = getattr(params, "factors", None) or 20  # None depends on the data
        epoch_count = getattr(params, "epochs", None) or 20
        if MODELS[key].task == "rating":
            epoch_count = min(epoch_count, MAX_SURPRISE_EPOCHS)
            return "Surprise SVD", self.measure_fit(self.fit_svd, factor_count, epoch_count)
        if key in ("bpr", "bprt", "lrppm_cf"):
            return "implicit BPR", self.measure_fit(self.fit_bpr, factor_count, epoch_count)
        if hasattr(params, "neighbours") and key not in ("nhpmf", "slim"):
            is_user_based = key == "userknn"
            return "implicit KNN", self.measure_fit(self.fit_knn, params.neighbours, is_user_based)
        if key in ("ease", "slim"):
            return "irspack EASE", self.measure_fit(self.fit_ease)
        return "implicit ALS", self.measure_fit(self.fit_als, factor_count, epoch_count)

    @staticmethod
    def _measure_fit(fit: Callable[..., None], *hyperparameters: Any) -> float:
        seconds, _ = measure_mean_time(partial(fit, *hyperparameters))
        return seconds

    def fit_als(self, factor_count: int, epoch_count: int) -> None:
        from implicit.cpu.als import AlternatingLeastSquares

        model = AlternatingLeastSquares(factor_count, iterations=epoch_count, num_threads=1)
        model.fit(self.matrix, show_progress=False)

    def fit_bpr(self, factor_count: int, epoch_count: int) -> None:
        from implicit.cpu.bpr import BayesianPersonalizedRanking

        model = BayesianPersonalizedRanking(factor_count, iterations=epoch_count, num_threads=1)
        model.fit(self.matrix, show_progress=False)

    def fit_knn(self, neighbor_count: int, is_user_based: bool) -> None:
        from implicit.nearest_neighbours import CosineRecommender

        matrix = self.matrix.T.tocsr() if is_user_based else self.matrix
        model = CosineRecommender(neighbor_count, num_threads=1)
        model.fit(matrix.astype(float), show_progress=False)

    def fit_ease(self) -> None:
        from irspack import DenseSLIMRecommender

        DenseSLIMRecommender(self.matrix, 500).learn()

    def fit_svd(self, factor_count: int, epoch_count: int) -> None:
        from surprise import SVD, Dataset, Reader

        ratings = self.interactions[["user", "item", "value"]]
        trainset = Dataset.load_from_df(ratings, Reader()).build_full_trainset()
        SVD(n_factors=factor_count, n_epochs=epoch_count).fit(trainset)


def write_input_files(interactions: pd.DataFrame, tags: pd.DataFrame, directory: Path) -> None:
    """Write both tables as CSV files in `directory`, and a `run.yaml` that reads them."""
    data_config = {}
    for name, table in {"interactions": interactions, "tags": tags}.items():
        table.to_csv(directory / f"{name}.csv", index=False)
        data_config[name] = {"path": f"{name}.csv"} | {column: column for column in table}
    (directory / "run.yaml").write_text(yaml.safe_dump({"data": data_config, "models": ["pop"]}))


def measure_latency(send_request: SendRequest, users: list[int]) -> float:
    """Return the mean CPU seconds per request, over one pass through `users`."""
    start = time.process_time()
    for user in users:
        send_request(user)
    return (time.process_time() - start) / len(users)


def compare_latency(
    send_tagrec_request: SendRequest, send_baseline_request: SendRequest | None, users: list[int]
) -> list[str]:
    """Return the table cells for the latency and the speedup over the baseline, if there is one.

    The latency is in microseconds, in the fastest pass. The speedup is the median over alternating
    passes. A warm-up pass builds the indexes and is discarded.
    """
    tagrec_times = []
    speedups = []
    for _ in range(1 + PASS_COUNT):
        tagrec_seconds = measure_latency(send_tagrec_request, users)
        tagrec_times.append(tagrec_seconds)
        if send_baseline_request:
            speedups.append(measure_latency(send_baseline_request, users) / tagrec_seconds)
    speedup = f"{median(speedups[1:]):.1f}x" if speedups else ""
    return [f"{min(tagrec_times[1:]) * 1e6:,.0f}", speedup]


def create_implicit_request(
    model: Model, users: list[int], is_new_user: bool
) -> SendRequest | None:
    """Create a request function for implicit's ALS with as many factors as `model` has.

    Return None if `model` has no factors. The factors are random: their values do not affect the
    latency.
    """
    from implicit.cpu.als import AlternatingLeastSquares

    if not getattr(model.params, "factors", None):
        return None
    baseline = AlternatingLeastSquares(model.params.factors, num_threads=1)
    matrix = sparse.csr_matrix(model.catalog.seen).sign()
    user_count, item_count = matrix.shape
    rng = np.random.default_rng(0)
    baseline.user_factors = rng.random((user_count, baseline.factors), np.float32)
    baseline.item_factors = rng.random((item_count, baseline.factors), np.float32)
    histories = {user: matrix[user] for user in users}
    return lambda user: baseline.recommend(user, histories[user], recalculate_user=is_new_user)


def measure_request_cells(recommender: Recommender) -> list[str]:
    """Return the table cells for known and for new users, who send a known user's history."""
    model = recommender.model
    catalog = model.catalog
    active_users = np.flatnonzero(catalog.user_counts)
    users = np.random.default_rng(0).choice(active_users, REQUEST_USER_COUNT).tolist()
    known_user_cells = compare_latency(
        lambda user: recommender.top(catalog.users[user]),
        create_implicit_request(model, users, is_new_user=False),
        users,
    )
    if model.task == "rating":
        return [*known_user_cells, "", ""]
    item_ids = {user: catalog.items[catalog.seen[[user]].indices].tolist() for user in users}
    new_user_cells = compare_latency(
        lambda user: recommender.top(items=item_ids[user]),
        create_implicit_request(model, users, is_new_user=True),
        users,
    )
    return known_user_cells + new_user_cells


def measure_command_cells(key: str, user_id: str, directory: Path) -> list[str]:
    """Return the CPU seconds of `train --full` from CSV files, and of `recommend` for `user_id`."""
    run_tagrec = partial(measure_tagrec_time, directory, directory / f"{key}.data")
    train_seconds, _ = run_tagrec(
        "train", "--full", "--config", "run.yaml", "--set", f"models=[{key}]", "--out", key
    )
    model_path = f"{key}/models/{key}/full.npz"
    recommend_seconds, _ = run_tagrec("recommend", model_path, "--user", user_id)
    return [f"{train_seconds:.2f}", f"{recommend_seconds:.2f}"]


@click.command(help=__doc__)
@click.option(
    "--data", "dataset_name", type=click.Choice(list(TABLE_LOADERS)), default="ml-latest-small"
)
@click.option("--model", "keys", type=click.Choice(MODEL_KEYS), multiple=True, default=MODEL_KEYS)
@click.option("--requests", is_flag=True, help="Measure request latency, in microseconds.")
def main(dataset_name: str, keys: list[str], requests: bool) -> None:
    warnings.simplefilter("ignore")
    interactions, tags = TABLE_LOADERS[dataset_name]()
    baseline_timer = BaselineTimer(interactions)
    user_id = str(interactions["user"].iloc[0])

    def fit_model(key: str) -> Recommender:
        return tagrec_cli.fit(key, Data(interactions, tags), jobs=1)

    print(format_markdown_table(REQUEST_COLUMNS if requests else FIT_COLUMNS, []))
    with tempfile.TemporaryDirectory() as directory:
        write_input_files(interactions, tags, Path(directory))
        for key in keys:
            try:
                fit_seconds, recommender = measure_mean_time(partial(fit_model, key))
            except InputError:
                print(format_markdown_row([f"`{key}`", "unsupported"]), flush=True)
                continue
            if requests:
                cells = measure_request_cells(recommender)
            else:
                baseline_name, baseline_seconds = baseline_timer.measure_similar_baseline(key)
                cells = [f"{fit_seconds:.2f}", baseline_name, f"{baseline_seconds:.2f}"]
                cells += measure_command_cells(key, user_id, Path(directory))
            print(format_markdown_row([f"`{key}`", *cells]), flush=True)


if __name__ == "__main__":
    main()
