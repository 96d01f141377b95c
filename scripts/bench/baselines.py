"""Compare tagrec's standard baseline models with the implementations in irspack and Surprise.

Both implementations get the same hyperparameters, the same split and one thread.
"""

import os
from statistics import median
from typing import Any

from timing import SINGLE_THREAD_ENVIRONMENT, measure_time

os.environ.update(SINGLE_THREAD_ENVIRONMENT)

import click
import irspack
import numpy as np
import pandas as pd
import surprise
from inputs import build_train_matrix
from scipy import sparse
from workloads import compute_metric

from tagrec_cli import RankingModel
from tagrec_cli.data.dataset import Dataset
from tagrec_cli.data.splits import Split, make_split
from tagrec_cli.experiment.config.config import load_config
from tagrec_cli.experiment.prepared_data import prepare_data
from tagrec_cli.models import MODELS
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints
from tagrec_cli.support.text_tables import format_markdown_row, format_markdown_table

COLUMNS = ["Model", "Dataset", "Speedup", "Milliseconds to fit", "Accuracy"]
DATA_CONFIGS = {
    "lastfm": {"dataset": "hetrec-lastfm", "filter": {"min_user": 10, "min_item": 10}},
    "ml-100k": {"dataset": "ml-100k"},
    "ml-latest-small": {"dataset": "ml-latest-small"},
}
RANKING_PARAMS = {
    "userknn": {},
    "rp3beta": {"alpha": 1.0},  # irspack's alpha has no effect on a binary matrix
    "slim": {},
}
# These are Surprise's defaults.
BIAS_USER_REGULARIZATION = 15.0
BIAS_ITEM_REGULARIZATION = 10.0


class IrspackAdapter(RankingModel):
    """A tagrec model that scores with a fitted irspack recommender, for tagrec's evaluator."""

    key = "irspack"
    recommender: Any

    def learn(self, data: Dataset, rng: np.random.Generator) -> None:
        pass

    def score(self, users: Ints) -> Floats:
        return self.recommender.get_score(users)


def create_irspack_recommender(key: str, params: Any, matrix: sparse.csr_matrix) -> Any:
    """Create irspack's equivalent of the tagrec model `key` with `params`.

    irspack's `top_k` counts a user or an item as its own neighbor.
    """
    if key == "userknn":
        return irspack.CosineUserKNNRecommender(matrix, top_k=params.neighbours + 1, n_threads=1)
    if key == "rp3beta":
        return irspack.RP3betaRecommender(
            matrix, beta=params.beta, top_k=params.neighbours + 1, n_threads=1
        )
    penalty = params.l1 + params.l2
    return irspack.SLIMRecommender(
        matrix, alpha=penalty / matrix.shape[0], l1_ratio=params.l1 / penalty, n_threads=1
    )


def load_model_split(dataset_name: str, model_key: str) -> Split:
    """Load the first split of `dataset_name`, for the task of the model `model_key`."""
    config = load_config({"data": DATA_CONFIGS[dataset_name], "models": [model_key]})
    return make_split(prepare_data(config).unfiltered, config.split, 0)


def compare_ranking_model(key: str, split: Split, repeat_count: int) -> list[str]:
    """Return the table cells for the speedup over irspack, the median fit times and NDCG@10."""
    matrix = build_train_matrix(split)
    model = MODELS[key](**RANKING_PARAMS[key])
    baseline = IrspackAdapter().fit(split.train)
    baseline.recommender = create_irspack_recommender(key, model.params, matrix)
    tagrec_times = []
    baseline_times = []
    for _ in range(repeat_count):
        tagrec_times.append(measure_time(model.fit, split.train)[0])
        baseline_times.append(measure_time(baseline.recommender.learn)[0])
    tagrec_seconds = median(tagrec_times)
    baseline_seconds = median(baseline_times)
    tagrec_ndcg = compute_metric(model, split, "ndcg@10")
    baseline_ndcg = compute_metric(baseline, split, "ndcg@10")
    return [
        f"{baseline_seconds / tagrec_seconds:.1f}x",
        f"{tagrec_seconds * 1e3:,.0f} / {baseline_seconds * 1e3:,.0f}",
        f"NDCG@10 {tagrec_ndcg:.4f} / {baseline_ndcg:.4f}",
    ]


def compare_bias_model(split: Split) -> list[str]:
    """Return the table cells for the RMSE of `biases` and of Surprise. Neither fit is timed."""
    model = MODELS["biases"](
        user_regularization=BIAS_USER_REGULARIZATION, item_regularization=BIAS_ITEM_REGULARIZATION
    )
    tagrec_rmse = compute_metric(model.fit(split.train), split, "rmse")

    train = split.train.rows
    table = pd.DataFrame(
        {"user": train.user, "item": train.item, "value": train.value.astype(float)}
    )
    reader = surprise.Reader(rating_scale=(train.value.min(), train.value.max()))
    options = {
        "reg_u": BIAS_USER_REGULARIZATION,
        "reg_i": BIAS_ITEM_REGULARIZATION,
        "n_epochs": 200,
    }
    baseline = surprise.BaselineOnly(options, verbose=False)
    baseline.fit(surprise.Dataset.load_from_df(table, reader).build_full_trainset())
    pairs = zip(split.test.user, split.test.item, strict=True)
    predictions = [baseline.predict(user, item).est for user, item in pairs]
    baseline_rmse = np.sqrt(np.mean((predictions - split.test.value) ** 2))
    return ["", "", f"RMSE {tagrec_rmse:.4f} / {baseline_rmse:.4f}"]


@click.command(help=__doc__)
@click.option(
    "--dataset",
    "dataset_names",
    type=click.Choice(list(DATA_CONFIGS)),
    multiple=True,
    default=list(DATA_CONFIGS),
)
@click.option("--repeats", "repeat_count", default=3)
def main(dataset_names: list[str], repeat_count: int) -> None:
    print(
        f"Pairs of values are tagrec / irspack {irspack.__version__} or, for biases, "
        f"Surprise {surprise.__version__}.\n"
    )
    print(format_markdown_table(COLUMNS, []))
    with threads.limit_cores(1):
        for dataset_name in dataset_names:
            split = load_model_split(dataset_name, "pop")
            for key in RANKING_PARAMS:
                cells = compare_ranking_model(key, split, repeat_count)
                print(format_markdown_row([key, dataset_name, *cells]), flush=True)
            if dataset_name != "lastfm":  # Last.fm has no ratings
                cells = compare_bias_model(load_model_split(dataset_name, "biases"))
                print(format_markdown_row(["biases", dataset_name, *cells]))


if __name__ == "__main__":
    main()
