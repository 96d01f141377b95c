"""Compare the rating models with a tuned myFM, on the same exported splits.

A second comparison gives myFM its full feature set for MovieLens 100K, and times both libraries.

Requires tagrec and the libraries in peers.txt. Each seed takes about twelve minutes on one core.
Finished fits are cached in `jobs/` under the output directory, so an interrupted run resumes.
"""

import io
import time
from collections.abc import Callable
from contextlib import redirect_stderr
from pathlib import Path
from statistics import fmean
from typing import Any

import click
import myfm
import numpy as np
import pandas as pd
from joblib import Memory
from peers.exported_split import export_tables
from peers.results import write_table
from peers.search import Hyperparameters, SearchSpace, run_coordinate_search
from scipy import sparse

import tagrec_cli
from tagrec_cli.data.context import SECONDS_PER_DAY
from tagrec_cli.data.splits import Split
from tagrec_cli.evaluation.evaluator import evaluate_model
from tagrec_cli.experiment.config.config import Config, load_config
from tagrec_cli.experiment.jobs.job import Experiment, Job
from tagrec_cli.experiment.prepared_data import prepare_dataset
from tagrec_cli.models import get_model_class
from tagrec_cli.support import threads

CONTEXT_CONFIGS = ["depaul_context", "sts_context", "comoda_context"]
SEARCH_SPACE: SearchSpace = {
    "beta_0": [0.0001, 0.001, 0.01, 0.1, 1, 10, 100],  # the scale of the priors on the variances
    "rank": [2, 4, 8, 16, 32, 64, 128],
    "missing_is_category": [True, False],
}
MOVIELENS_CONFIG = "movielens_attributes"
MOVIELENS_MODEL_LABEL = "and the day"  # the config's model that has the same inputs as myFM
ATTRIBUTE_BIN_WIDTHS = {"age": 5, "year": 1}
ALL_CONFIGS = (*CONTEXT_CONFIGS, MOVIELENS_CONFIG)
Result = dict[str, Any]


def load_experiment(config_name: str, seed: int) -> tuple[Config, Experiment]:
    config = load_config(config_name, {"split.seed": seed})
    return config, Experiment(config, prepare_dataset(config.data, "rating"), ["rmse"])


def encode_one_hot(
    values: pd.Series, categories: pd.Index, missing_is_category: bool
) -> sparse.csr_array:
    """One-hot encode `values`, with shape (len(values), len(categories) + 1).

    Values outside `categories` share column 0, whose weights myFM draws from the group's prior.
    An empty string gives an all-zero row unless `missing_is_category` is set.
    """
    rows = np.flatnonzero((values != "") | missing_is_category)
    columns = categories.get_indexer(values.iloc[rows]) + 1
    shape = (len(values), len(categories) + 1)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def fit_myfm(regressor: Any, *inputs: Any, sweep_count: int, group_sizes: list[int]) -> None:
    """Fit `regressor` on `inputs`, and discard the first tenth of the sweeps as burn-in."""
    with redirect_stderr(io.StringIO()):  # myFM has no option to disable its progress bar
        regressor.fit(
            *inputs,
            n_iter=sweep_count,
            n_kept_samples=sweep_count - sweep_count // 10,
            group_shapes=group_sizes,
        )


def compute_rmse(predictions: np.ndarray, train_ratings: np.ndarray, test: pd.DataFrame) -> float:
    """Compute the RMSE on `test`, with `predictions` clipped to the range of `train_ratings`."""
    clipped = predictions.clip(train_ratings.min(), train_ratings.max())
    return float(np.sqrt(np.mean((clipped - test["value"].to_numpy(float)) ** 2)))


def evaluate_myfm(
    train: pd.DataFrame,
    test: pd.DataFrame,
    sweep_count: int,
    rank: int,
    beta_0: float,
    missing_is_category: bool,
) -> float:
    """Fit myFM on the one-hot encoded columns of `train`, and return its RMSE on `test`.

    As in `bayesian_fm`, each column has its own priors, ratings are standardized, and predictions
    are clipped.
    """
    categories = {name: pd.Index(train[name].unique()) for name in train.columns.drop("value")}

    def encode_table(table: pd.DataFrame) -> sparse.csr_matrix:
        groups = [
            encode_one_hot(table[name], categories[name], missing_is_category)
            for name in categories
        ]
        return sparse.csr_matrix(sparse.hstack(groups))

    ratings = train["value"].to_numpy(float)
    regressor = myfm.MyFMRegressor(rank, beta_0=beta_0)
    fit_myfm(
        regressor,
        encode_table(train),
        (ratings - ratings.mean()) / ratings.std(),
        sweep_count=sweep_count,
        group_sizes=[len(values) + 1 for values in categories.values()],
    )
    predictions = regressor.predict(encode_table(test)) * ratings.std() + ratings.mean()
    return compute_rmse(predictions, ratings, test)


def evaluate_tuned_myfm(
    experiment: Experiment, split_index: int, sweep_count: int, evaluate: Callable[..., float]
) -> Result:
    """Tune myFM on the validation folds that `sweep` uses for one split, and return its test RMSE.

    `evaluate` is `evaluate_myfm` with a disk cache.
    """
    folds = [
        export_tables(experiment.get_split(split_index, fold_index), ("train", "test"))
        for fold_index in range(experiment.fold_count)
    ]

    def compute_objective(hyperparameters: Hyperparameters) -> float:
        return -fmean(evaluate(*fold, sweep_count, **hyperparameters) for fold in folds)

    best_point, trial_count = run_coordinate_search(SEARCH_SPACE, compute_objective)
    click.echo(f"myFM, split {split_index}: {best_point}, best of {trial_count} trials", err=True)
    train, test = export_tables(experiment.get_split(split_index), ("train", "test"))
    rmse = evaluate(train, test, sweep_count, **best_point)
    return {"command": "tuned", "model": "myFM", "value": rmse, "split": split_index}


def evaluate_best_tagrec_model(config_name: str, seed: int, cache_directory: Path) -> pd.DataFrame:
    """Return the test RMSE per split of the config's model with the best validation RMSE.

    The model is evaluated with searched hyperparameters (`sweep`) and with fixed ones (`train`).
    """
    directories = {}
    results = []
    for command in ("sweep", "train"):
        directory = cache_directory / f"{config_name}_{command}_{seed}"
        tagrec_cli.run(config_name, command, out=directory, changes={"split.seed": seed})
        results.append(pd.read_csv(directory / "per_split.csv").assign(command=command))
        directories[command] = directory
    grid = pd.read_csv(directories["sweep"] / "grid.csv").query("metric == 'rmse'")
    best_model = grid.loc[grid["mean"].idxmin(), "model"]
    table = pd.concat(results)
    return table[(table["model"] == best_model) & (table["metric"] == "rmse")]


def compare_on_context_data(config_name: str, seed: int, cache_directory: Path) -> pd.DataFrame:
    """Return the test RMSE of tuned myFM and of tagrec's best model, summarized over the splits."""
    config, experiment = load_experiment(config_name, seed)
    entry = next(entry for entry in config.models if entry.model == "bayesian_fm")
    sweep_count = entry.resolve_params()["epochs"]
    evaluate = Memory(cache_directory / f"myfm_{myfm.__version__}", verbose=0).cache(evaluate_myfm)
    myfm_results = pd.DataFrame(
        evaluate_tuned_myfm(experiment, split_index, sweep_count, evaluate)
        for split_index in range(experiment.split_count)
    )
    tagrec_results = evaluate_best_tagrec_model(config_name, seed, cache_directory)
    results = pd.concat([myfm_results, tagrec_results])
    myfm_rmse = myfm_results["value"]
    results["is_below_myfm"] = results["value"] < results["split"].map(myfm_rmse)
    summary = results.groupby(["model", "command"], sort=False).agg(
        rmse=("value", "mean"), std=("value", "std"), splits_below_myfm=("is_below_myfm", "sum")
    )
    return summary.assign(percent_above_myfm=100 * (summary["rmse"] / myfm_rmse.mean() - 1))


def encode_multi_hot(entity_ids: pd.Index, pairs: pd.DataFrame) -> sparse.csr_array:
    """Encode the (entity id, value) rows of `pairs`, with one row of unit L2 norm per entity."""
    rows = entity_ids.get_indexer(pairs.iloc[:, 0])
    columns, _ = pd.factorize(pairs.iloc[:, 1])
    weights = np.bincount(rows)[rows] ** -0.5
    return sparse.csr_array((weights, (rows, columns)), (len(entity_ids), columns.max() + 1))


def build_feature_groups(
    entity_ids: pd.Index, rated_pairs: pd.DataFrame, attributes: pd.DataFrame
) -> list[sparse.csr_array]:
    """Build the feature groups of users or items: the id, each attribute, and implicit feedback."""
    groups = [sparse.eye_array(len(entity_ids), format="csr")]
    for name, rows in attributes.groupby("attribute"):
        pairs = rows.drop(columns="attribute")
        if name in ATTRIBUTE_BIN_WIDTHS:
            pairs["value"] = pairs["value"].astype(float) // ATTRIBUTE_BIN_WIDTHS[name]
        groups.append(encode_multi_hot(entity_ids, pairs))
    return [*groups, encode_multi_hot(entity_ids, rated_pairs)]


def evaluate_myfm_on_movielens(split: Split, rank: int, sweep_count: int) -> Result:
    """Fit myFM with its full feature set, and return its test RMSE and its CPU seconds to fit.

    The features are the day and, in relation blocks, the attributes, each user's rated items and
    each item's raters. Each feature group has its own prior.
    """
    train, test, user_attributes, item_attributes = export_tables(
        split, ("train", "test", "user_attributes", "item_attributes")
    )
    train_days = train["time"].astype(int) // SECONDS_PER_DAY
    test_days = test["time"].astype(int) // SECONDS_PER_DAY
    days = pd.Index(train_days.unique())
    train_features = sparse.csr_matrix(encode_one_hot(train_days, days, missing_is_category=True))
    test_features = sparse.csr_matrix(encode_one_hot(test_days, days, missing_is_category=True))

    train_blocks = []
    test_blocks = []
    group_sizes = [len(days) + 1]
    entity_types = [("user", "item", user_attributes), ("item", "user", item_attributes)]
    for entity_type, other_type, attributes in entity_types:
        entity_ids = pd.Index(pd.concat([train[entity_type], test[entity_type]]).unique())
        groups = build_feature_groups(entity_ids, train[[entity_type, other_type]], attributes)
        block = sparse.csr_matrix(sparse.hstack(groups))
        train_blocks.append(myfm.RelationBlock(entity_ids.get_indexer(train[entity_type]), block))
        test_blocks.append(myfm.RelationBlock(entity_ids.get_indexer(test[entity_type]), block))
        group_sizes += [group.shape[1] for group in groups]

    ratings = train["value"].to_numpy(float)
    inputs = (train_features, ratings, train_blocks)
    start = time.process_time()
    regressor = myfm.MyFMRegressor(rank)
    fit_myfm(regressor, *inputs, sweep_count=sweep_count, group_sizes=group_sizes)
    seconds = time.process_time() - start
    rmse = compute_rmse(regressor.predict(test_features, test_blocks), ratings, test)
    return {"model": "myFM", "rmse": rmse, "fit_seconds": seconds}


def compare_on_movielens(seed: int) -> pd.DataFrame:
    """Return the test RMSE and fit time of both libraries, untuned, at equal factors and sweeps."""
    config, experiment = load_experiment(MOVIELENS_CONFIG, seed)
    (entry,) = (entry for entry in config.models if entry.label == MOVIELENS_MODEL_LABEL)
    params = entry.resolve_params()
    rows = []
    for split_index in range(experiment.split_count):
        split = experiment.get_split(split_index)
        fit_seed = Job.derive_seed(seed, split_index, None)
        start = time.process_time()
        model = get_model_class(entry.model)(**params).fit(split.train, fit_seed)
        seconds = time.process_time() - start
        rmse = evaluate_model(model, split, ["rmse"])["rmse"].value
        rows.append({"model": "tagrec", "rmse": rmse, "fit_seconds": seconds})
        rows.append(evaluate_myfm_on_movielens(split, params["factors"], params["epochs"]))
    results = pd.DataFrame(rows).groupby("model")
    return results.agg(
        rmse=("rmse", "mean"), std=("rmse", "std"), fit_seconds=("fit_seconds", "mean")
    )


def write_and_print_table(path: Path, table: pd.DataFrame) -> None:
    write_table(path, table)
    click.echo(table.to_string(float_format="{:.4f}".format))


@click.command(help=__doc__)
@click.option(
    "--out", "output_directory", type=Path, default=Path("results/peers"), show_default=True
)
@click.option(
    "--seed", "seeds", multiple=True, default=[0, 1], show_default=True, help="A split seed."
)
@click.option(
    "--config",
    "config_names",
    multiple=True,
    type=click.Choice(ALL_CONFIGS),
    help="Run only these configs. Default: all.",
)
def main(output_directory: Path, seeds: tuple[int, ...], config_names: tuple[str, ...]) -> None:
    config_names = config_names or ALL_CONFIGS
    for config_name in config_names:  # report a missing dataset before any fit
        try:
            prepare_dataset(load_config(config_name).data, "rating")
        except tagrec_cli.TagrecError as error:
            raise click.ClickException(f"{error} Use --config to select the datasets.") from error
    context_config_names = [name for name in config_names if name in CONTEXT_CONFIGS]
    context_tables = {}
    with threads.limit_cores(1):
        for config_name in context_config_names:
            for seed in seeds:
                click.echo(f"{config_name}, seed {seed}", err=True)
                table = compare_on_context_data(config_name, seed, output_directory / "jobs")
                context_tables[config_name, seed] = table
        if context_tables:
            table = pd.concat(context_tables, names=["config", "seed"])
            write_and_print_table(output_directory / "myfm.csv", table)
        if MOVIELENS_CONFIG in config_names:
            table = pd.concat({seed: compare_on_movielens(seed) for seed in seeds}, names=["seed"])
            write_and_print_table(output_directory / "myfm_recipe.csv", table)


if __name__ == "__main__":
    main()
