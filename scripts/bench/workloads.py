"""The workloads of `speed.py`, each implemented with tagrec and with the baseline libraries.

A `measure_*` function takes the name of a dataset size, and returns the CPU seconds of one unit of
work and the accuracy of the result. Its inputs are cached, so a process builds them once. Epochs
are timed from the end of the first to the end of the last, which excludes every library's setup.

Baseline libraries are imported inside the functions, so a process's peak memory includes only the
library that it measures.
"""

import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
from inputs import FACTORS_BY_SIZE, build_train_matrix, load_split
from scipy import sparse
from timing import measure_command_time, measure_mean_time, measure_tagrec_time, measure_time

from tagrec_cli import RankingModel, Recommender
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.data.interactions import Interactions
from tagrec_cli.data.queries import Queries
from tagrec_cli.data.splits import Split
from tagrec_cli.datasets import fetch
from tagrec_cli.datasets.lastfm import DOWNLOAD_SPEC
from tagrec_cli.evaluation.evaluator import evaluate_model
from tagrec_cli.evaluation.held_out import MetricResult
from tagrec_cli.models import MODELS, Model
from tagrec_cli.models.ranking.bpr import BPR
from tagrec_cli.models.ranking.wrmf import WRMF
from tagrec_cli.retrieval.ranker import Ranker
from tagrec_cli.serving.lookup import resolve_ids
from tagrec_cli.serving.top_k import TopKBatch, iter_top_k
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Sparse, binarize_matrix, build_csr_from_coo

Measurement = tuple[float, float]
"""CPU seconds and accuracy."""

BPR_EPOCHS = {"small": 600, "large": 11}
BPR_LEARNING_RATES = {"small": 0.01, "large": 0.1}
BPR_REGULARIZATION = 0.01
ALS_EPOCHS = {"small": 30, "lastfm": 15, "large": 10, "wide": 10}
ALS_REGULARIZATION = 20.0
ALS_ALPHA = 9.0
KNN_NEIGHBOR_COUNT = 300
EASE_REGULARIZATION = 200.0
RATING_FACTORS = {"small": 10, "large": 64}
SGD_EPOCHS = {"small": 40, "large": 4}
SGD_LEARNING_RATE = 0.01
SGD_REGULARIZATION = 0.08
GIBBS_SWEEPS = {"small": 200, "large": 3}  # both libraries discard the first half as burn-in
MAX_EVALUATED_USERS = 2000
MAX_BATCH_USERS = 10_000
MAX_REQUEST_USERS = 300
VERIFIED_USER_COUNT = 64
TOP_K = 10

EXPERIMENT_CONFIG = """\
data:
  interactions: {{path: '{path}', user: userID, item: artistID}}
  filter: {{min_user: 10, min_item: 10, repeat: true}}
models: [pop, {{model: bpr, factors: 20, epochs: 600, learning_rate: 0.01, regularization: 0.03}}]
metrics: [precision@5, ndcg@5, mrr, auc]
"""


# Epoch timing


class EpochTimer:
    """An epoch callback that records the CPU time at the end of each epoch."""

    def __init__(self) -> None:
        self.end_times: list[float] = []

    def __call__(self, *_: Any, **__: Any) -> bool:
        """Record the time, and return False so that the fit continues."""
        self.end_times.append(time.process_time())
        return False

    @property
    def mean_seconds(self) -> float:
        return (self.end_times[-1] - self.end_times[0]) / (len(self.end_times) - 1)


def estimate_epoch_time(fit: Callable[[int], Any], epoch_count: int) -> tuple[float, Any]:
    """Return the CPU seconds per epoch and the fitted model, for a library without a callback.

    The time of a one-epoch fit, which includes the setup, is subtracted from that of the full fit.
    """
    first_epoch_seconds, _ = measure_time(fit, 1)
    total_seconds, model = measure_time(fit, epoch_count)
    return (total_seconds - first_epoch_seconds) / (epoch_count - 1), model


# Inputs and accuracy. One evaluator scores the results of all libraries.


def load_ranking_split(size: str) -> Split:
    return load_split(size, "ranking")


def load_rating_split(size: str) -> Split:
    return load_split(size, "rating")


@cache
def load_evaluation_split(size: str) -> Split:
    """Load the ranking split, with the test rows of only the first `MAX_EVALUATED_USERS` users."""
    split = load_ranking_split(size)
    last_user = np.unique(split.test.user)[:MAX_EVALUATED_USERS][-1]
    return replace(split, test=split.test.take(split.test.user <= last_user))


def load_train_matrix(size: str) -> sparse.csr_matrix:
    return build_train_matrix(load_ranking_split(size))


def build_test_matrix(split: Split, shape: tuple[int, int]) -> Sparse:
    """Build the binary user-item matrix of `split.test`."""
    test = split.test
    return binarize_matrix(build_csr_from_coo(test.user, test.item, test.value, shape))


def compute_metric(model: Model, split: Split, metric: str) -> float:
    return evaluate_model(model, split, [metric])[metric].value


def compute_factor_auc(size: str, user_factors: Floats, item_factors: Floats) -> float:
    """Compute the AUC of the dot products of a baseline's factors."""
    split = load_evaluation_split(size)
    model = BPR()
    model.catalog = get_catalog(split.train)
    model.user_factors = user_factors
    model.item_factors = item_factors
    return compute_metric(model, split, "auc")


class ItemWeightsAdapter(RankingModel):
    """A tagrec model that scores with a baseline's item-item weight matrix."""

    key = "item_weights"
    weights: Any  # dense or sparse, of shape (item_count, item_count)

    def score(self, users: Ints) -> Floats:
        scores = binarize_matrix(self.catalog.seen[users]) @ self.weights
        return scores.toarray() if sparse.issparse(scores) else np.asarray(scores)


def compute_item_weights_ndcg(size: str, weights: Any) -> float:
    """Compute the NDCG@10 of a baseline's item-item `weights`."""
    split = load_evaluation_split(size)
    model = ItemWeightsAdapter()
    model.catalog = get_catalog(split.train)
    model.weights = weights
    return compute_metric(model, split, "ndcg@10")


def compute_precision(size: str, users: Ints, top_items: Ints) -> float:
    """Compute the precision of `top_items`, which has shape (len(users), TOP_K)."""
    test_matrix = build_test_matrix(load_ranking_split(size), fit_wrmf(size).catalog.seen.shape)
    return float(test_matrix[users.repeat(TOP_K), top_items.ravel()].mean())


def compute_rmse(size: str, predictions: Any) -> float:
    """Compute the RMSE of `predictions` for the test rows, clipped to the rating scale."""
    errors = np.clip(predictions, 1, 5) - load_rating_split(size).test.value
    return float(np.sqrt(np.mean(errors**2)))


# Training with tagrec


def measure_tagrec_epoch(key: str, size: str, **params: Any) -> Measurement:
    """Time an epoch of the model `key`. The accuracy is AUC for ranking and RMSE for rating."""
    task = MODELS[key].task
    timer = EpochTimer()
    with threads.limit_cores(1):
        split: Split = load_split(size, task)
        model = MODELS[key](**params).fit(split.train, callback=timer)
        if task == "ranking":
            accuracy = compute_metric(model, load_evaluation_split(size), "auc")
        else:
            accuracy = compute_metric(model, split, "rmse")
    return timer.mean_seconds, accuracy


def measure_tagrec_fit(key: str, size: str, **params: Any) -> Measurement:
    """Time a complete fit of the model `key`. The accuracy is NDCG@10."""
    train = load_ranking_split(size).train
    get_catalog(train)  # cached before the timing, since the baselines also get a prebuilt matrix
    with threads.limit_cores(1):
        seconds, model = measure_mean_time(lambda: MODELS[key](**params).fit(train))
        return seconds, compute_metric(model, load_evaluation_split(size), "ndcg@10")


# BPR epoch


def measure_tagrec_bpr(size: str, key: str = "bpr") -> Measurement:
    return measure_tagrec_epoch(
        key,
        size,
        factors=FACTORS_BY_SIZE[size],
        epochs=BPR_EPOCHS[size],
        learning_rate=BPR_LEARNING_RATES[size],
        regularization=BPR_REGULARIZATION,
    )


def measure_implicit_bpr(size: str) -> Measurement:
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    timer = EpochTimer()
    model = BayesianPersonalizedRanking(
        FACTORS_BY_SIZE[size],
        BPR_LEARNING_RATES[size],
        BPR_REGULARIZATION,
        iterations=BPR_EPOCHS[size],
        num_threads=1,
        random_state=0,
    )
    model.fit(load_train_matrix(size), show_progress=False, callback=timer)
    return timer.mean_seconds, compute_factor_auc(size, model.user_factors, model.item_factors)


@cache
def build_cornac_dataset(size: str) -> Any:
    from cornac.data import Dataset

    matrix = load_train_matrix(size).tocoo()
    id_maps = ({index: index for index in range(count)} for count in matrix.shape)
    return Dataset(*matrix.shape, *id_maps, (matrix.row, matrix.col, matrix.data))


def measure_cornac_bpr(size: str) -> Measurement:
    from cornac.models import BPR as CornacBPR

    dataset = build_cornac_dataset(size)
    _ = dataset.matrix  # Cornac builds this on first access, which must precede the timing

    def fit_model(epoch_count: int) -> Any:
        return CornacBPR(
            k=FACTORS_BY_SIZE[size],
            max_iter=epoch_count,
            learning_rate=BPR_LEARNING_RATES[size],
            lambda_reg=BPR_REGULARIZATION,
            use_bias=False,
            seed=0,  # a seed also limits Cornac to one thread
        ).fit(dataset)

    seconds, model = estimate_epoch_time(fit_model, BPR_EPOCHS[size])
    return seconds, compute_factor_auc(size, model.u_factors, model.i_factors)


# ALS sweep


def build_wrmf_params(size: str) -> dict[str, Any]:
    """Build the parameters that give the baselines' objective, divided by a positive's weight."""
    positive_weight = 1 + ALS_ALPHA
    return {
        "factors": FACTORS_BY_SIZE[size],
        "epochs": ALS_EPOCHS[size],
        "missing_weight": 1 / positive_weight,
        "regularization": ALS_REGULARIZATION / positive_weight,
    }


def create_implicit_als(size: str, **options: Any) -> Any:
    """Create implicit's ALS model, with the same objective as `build_wrmf_params`."""
    from implicit.cpu.als import AlternatingLeastSquares

    return AlternatingLeastSquares(
        FACTORS_BY_SIZE[size], ALS_REGULARIZATION, 1 + ALS_ALPHA, num_threads=1, **options
    )


def measure_tagrec_als(size: str) -> Measurement:
    return measure_tagrec_epoch("wrmf", size, **build_wrmf_params(size))


def measure_implicit_als(size: str) -> Measurement:
    timer = EpochTimer()
    model = create_implicit_als(size, iterations=ALS_EPOCHS[size], random_state=0)
    model.fit(load_train_matrix(size), show_progress=False, callback=timer)
    return timer.mean_seconds, compute_factor_auc(size, model.user_factors, model.item_factors)


def measure_irspack_als(size: str) -> Measurement:
    from irspack import IALSRecommender

    timer = EpochTimer()
    model = IALSRecommender(
        load_train_matrix(size),
        FACTORS_BY_SIZE[size],
        solver_type="CG",
        alpha0=1 / ALS_ALPHA,
        reg=ALS_REGULARIZATION / ALS_ALPHA,
        nu=0,
        max_cg_steps=3,
        n_threads=1,
    )
    model.start_learning()
    for _ in range(ALS_EPOCHS[size]):
        model.run_epoch()
        timer()
    auc = compute_factor_auc(size, model.get_user_embedding(), model.get_item_embedding())
    return timer.mean_seconds, auc


# Item KNN fit. The baselines count an item as its own neighbor, so they get one neighbor more.


def measure_tagrec_knn(size: str) -> Measurement:
    return measure_tagrec_fit(
        "itemknn", size, neighbours=KNN_NEIGHBOR_COUNT, tag_share=0, popularity=0, value_power=0
    )


def build_knn_matrix(size: str) -> sparse.csr_matrix:
    """Build the training matrix with the user weights of `itemknn`, for identical cosines."""
    matrix = load_train_matrix(size).astype(float)
    user_weights = (1.0 + matrix.getnnz(axis=1)) ** -0.5
    return sparse.csr_matrix(sparse.diags(user_weights) @ matrix)


def measure_implicit_knn(size: str) -> Measurement:
    from implicit.nearest_neighbours import CosineRecommender

    model = CosineRecommender(KNN_NEIGHBOR_COUNT + 1, num_threads=1)
    matrix = build_knn_matrix(size)
    with warnings.catch_warnings(action="ignore"):
        seconds, _ = measure_mean_time(lambda: model.fit(matrix, show_progress=False))
    return seconds, compute_item_weights_ndcg(size, model.similarity)


def measure_irspack_knn(size: str) -> Measurement:
    from irspack import CosineKNNRecommender

    matrix = build_knn_matrix(size)
    options = {"top_k": KNN_NEIGHBOR_COUNT + 1, "normalize": True, "n_threads": 1}
    seconds, model = measure_mean_time(lambda: CosineKNNRecommender(matrix, **options).learn())
    return seconds, compute_item_weights_ndcg(size, sparse.csr_matrix(model.W))


# EASE fit


def measure_tagrec_ease(size: str) -> Measurement:
    """Time plain EASE. tagrec's `regularization` is relative to the mean history length."""
    history_lengths = load_train_matrix(size).getnnz(axis=1)
    return measure_tagrec_fit(
        "ease",
        size,
        regularization=EASE_REGULARIZATION / history_lengths[history_lengths > 0].mean(),
        tag_weight=0,
        popularity=0,
        damping=0,
        value_power=0,
    )


def measure_irspack_ease(size: str) -> Measurement:
    from irspack import DenseSLIMRecommender

    matrix = load_train_matrix(size)
    seconds, model = measure_mean_time(
        lambda: DenseSLIMRecommender(matrix, EASE_REGULARIZATION).learn()
    )
    return seconds, compute_item_weights_ndcg(size, np.ascontiguousarray(model.W))


# Ranking metrics


@cache
def fit_wrmf(size: str) -> WRMF:
    """Fit the model whose factors all libraries evaluate and recommend from."""
    return WRMF(**build_wrmf_params(size)).fit(load_ranking_split(size).train)


def measure_tagrec_metrics(size: str) -> Measurement:
    model = fit_wrmf(size)
    split = load_evaluation_split(size)
    metrics = ["precision@10", "map@10", "ndcg@10", "auc"]
    results: dict[str, MetricResult]
    with threads.limit_cores(1):
        seconds, results = measure_mean_time(lambda: evaluate_model(model, split, metrics))
    return seconds, results["auc"].value


def measure_recometrics_metrics(size: str) -> Measurement:
    from recometrics import calc_reco_metrics

    model = fit_wrmf(size)
    split = load_evaluation_split(size)
    users = np.unique(split.test.user)
    test_matrix = sparse.csr_matrix(build_test_matrix(split, model.catalog.seen.shape))[users]
    train_matrix = load_train_matrix(size)[users]
    arguments = (train_matrix, test_matrix, model.user_factors[users], model.item_factors)
    metrics = {"precision": True, "average_precision": True, "ndcg": True, "roc_auc": True}
    seconds, results = measure_mean_time(
        lambda: calc_reco_metrics(*arguments, k=10, nthreads=1, **metrics)
    )
    return seconds, results["ROC_AUC"].mean()


# Top-k recommendations for a batch of users


def measure_tagrec_top_k(size: str) -> Measurement:
    model = fit_wrmf(size)
    users = np.arange(len(model.catalog.users))[:MAX_BATCH_USERS]
    batches: list[TopKBatch]
    with threads.limit_cores(1):
        seconds, batches = measure_mean_time(
            lambda: list(iter_top_k(Ranker(model), Queries.from_users(model.catalog, users), TOP_K))
        )
        top_items = np.concatenate([batch.item for batch in batches]).reshape(-1, TOP_K)
        verify_top_items(model, users[:VERIFIED_USER_COUNT], top_items[:VERIFIED_USER_COUNT])
    return seconds, compute_precision(size, users, top_items)


def verify_top_items(model: Model, users: Ints, top_items: Ints) -> None:
    """Assert that `top_items` matches exhaustive scoring, up to the order of nearly tied scores."""
    ranker = Ranker(model)
    scores = ranker.score_all_items(Queries.from_users(model.catalog, users))
    actual_scores = np.take_along_axis(scores, top_items, axis=1)
    _, expected_scores = ranker.select_top_k(scores, TOP_K)
    np.testing.assert_allclose(actual_scores, expected_scores, rtol=1e-4, atol=1e-7)


def create_implicit_recommender(size: str) -> Any:
    """Create implicit's ALS model with the factors of `fit_wrmf`."""
    model = create_implicit_als(size)
    model.user_factors = fit_wrmf(size).user_factors
    model.item_factors = fit_wrmf(size).item_factors
    return model


def measure_implicit_top_k(size: str) -> Measurement:
    model = create_implicit_recommender(size)
    histories = load_train_matrix(size)[:MAX_BATCH_USERS]
    user_count = histories.shape[0]
    seconds, (top_items, _) = measure_mean_time(
        lambda: model.recommend(np.arange(user_count), histories, N=TOP_K)
    )
    return seconds, compute_precision(size, np.arange(user_count), top_items)


# Latency of single requests. A new user sends the history of a known user.


@cache
def load_request_histories(size: str) -> dict[int, sparse.csr_matrix]:
    """Return the training matrix row of each user that sends a request, by user index."""
    matrix = load_train_matrix(size)
    users = np.flatnonzero(matrix.getnnz(axis=1))[:MAX_REQUEST_USERS].tolist()
    return {user: matrix[user] for user in users}


def measure_requests(
    size: str, send_request: Callable[[int], Any], get_item_indices: Callable[[Any], Any]
) -> Measurement:
    """Time `send_request` per user. `get_item_indices` extracts the items of a response."""
    users = list(load_request_histories(size))
    send_request(users[0])  # warm-up: a server builds its indexes only once
    seconds, responses = measure_mean_time(lambda: [send_request(user) for user in users])
    top_items = np.array([get_item_indices(response) for response in responses])
    return seconds / len(users), compute_precision(size, np.array(users), top_items)


@cache
def fit_default_model(key: str, size: str) -> Model:
    """Fit the model `key` with the factor count of `size`, and defaults otherwise."""
    return MODELS[key](factors=FACTORS_BY_SIZE[size]).fit(load_ranking_split(size).train)


@cache
def fit_blend(size: str) -> Model:
    with threads.limit_cores(1):
        return MODELS["blend"]().fit(load_ranking_split(size).train)


def measure_tagrec_request(
    size: str, fit_model: Callable[[str], Model] = fit_wrmf, is_new_user: bool = False
) -> Measurement:
    """Time one request to the model that `fit_model(size)` returns."""
    recommender = Recommender(fit_model(size), jobs=1)
    catalog = recommender.model.catalog
    item_ids = {
        user: catalog.items[history.indices].tolist()
        for user, history in load_request_histories(size).items()
    }

    def send_request(user: int) -> Any:
        if is_new_user:
            return recommender.top(items=item_ids[user])
        return recommender.top(catalog.users[user])

    return measure_requests(
        size, send_request, lambda response: resolve_ids("item", response[0], catalog)
    )


def measure_implicit_request(size: str, is_new_user: bool = False) -> Measurement:
    model = create_implicit_recommender(size)
    histories = load_request_histories(size)

    def send_request(user: int) -> Any:
        return model.recommend(user, histories[user], recalculate_user=is_new_user)

    return measure_requests(size, send_request, itemgetter(0))


# Rating SGD epoch


def measure_tagrec_sgd(size: str) -> Measurement:
    return measure_tagrec_epoch(
        "biased_mf",
        size,
        factors=RATING_FACTORS[size],
        epochs=SGD_EPOCHS[size],
        learning_rate=SGD_LEARNING_RATE,
        regularization=SGD_REGULARIZATION,
        shrinkage=0,
    )


@cache
def build_surprise_trainset(size: str) -> Any:
    from surprise import Dataset, Reader

    train = load_rating_split(size).train.rows
    ratings = zip(
        train.user.tolist(),
        train.item.tolist(),
        train.value.tolist(),
        [None] * len(train),  # the timestamps
        strict=True,
    )
    return Dataset(Reader()).construct_trainset(list(ratings))


def measure_surprise_sgd(size: str) -> Measurement:
    from surprise import SVD

    trainset = build_surprise_trainset(size)

    def fit_model(epoch_count: int) -> Any:
        return SVD(
            n_epochs=epoch_count,
            n_factors=RATING_FACTORS[size],
            lr_all=SGD_LEARNING_RATE,
            reg_all=SGD_REGULARIZATION,
            random_state=0,
        ).fit(trainset)

    seconds, model = estimate_epoch_time(fit_model, SGD_EPOCHS[size])
    test = load_rating_split(size).test
    pairs = zip(test.user.tolist(), test.item.tolist(), strict=True)
    return seconds, compute_rmse(size, [model.predict(user, item).est for user, item in pairs])


# Gibbs sweep


def measure_tagrec_gibbs(size: str) -> Measurement:
    return measure_tagrec_epoch(
        "bayesian_fm",
        size,
        factors=RATING_FACTORS[size],
        epochs=GIBBS_SWEEPS[size],
        burn_in=0.5,
        inputs=[],
    )


def encode_one_hot(interactions: Interactions, group_sizes: list[int]) -> sparse.csr_matrix:
    """One-hot encode the user, the item and each context feature, in `group_sizes` columns each."""
    columns = np.column_stack(
        [interactions.user, interactions.item, interactions.context.astype(int)]
    )
    columns += np.cumsum([0, *group_sizes[:-1]])
    indptr = np.arange(len(interactions) + 1) * len(group_sizes)
    shape = (len(interactions), sum(group_sizes))
    return sparse.csr_matrix((np.ones(columns.size), columns.ravel(), indptr), shape)


def measure_myfm_gibbs(size: str) -> Measurement:
    from myfm import MyFMRegressor

    split = load_rating_split(size)
    train = split.train
    category_counts = [len(feature.categories or ()) for feature in train.features]
    group_sizes = [len(train.users), len(train.items), *category_counts]
    sweep_count = GIBBS_SWEEPS[size]
    timer = EpochTimer()
    model = MyFMRegressor(RATING_FACTORS[size], random_seed=0)
    model.fit(
        encode_one_hot(train.rows, group_sizes),
        train.rows.value.astype(float),
        callback=lambda *_: (timer(), None),  # myFM expects (should_stop, progress_message)
        n_iter=sweep_count,
        n_kept_samples=sweep_count - sweep_count // 2,
        group_shapes=group_sizes,
    )
    predictions = model.predict(encode_one_hot(split.test, group_sizes))
    return timer.mean_seconds, compute_rmse(size, predictions)


# End-to-end experiment on raw Last.fm, whatever `size` is. Each command prints BPR's AUC last.


def extract_lastfm_file(directory: Path) -> Path:
    """Extract Last.fm's raw files into `directory`, and return the path of the interactions."""
    source = fetch.fetch_files("hetrec-lastfm", DOWNLOAD_SPEC)
    return fetch.extract_files(source, DOWNLOAD_SPEC, directory)["user_artists.dat"]


def measure_tagrec_experiment(size: str) -> Measurement:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        config_path = directory / "experiment.yaml"
        config_path.write_text(EXPERIMENT_CONFIG.format(path=extract_lastfm_file(directory)))
        seconds, output = measure_tagrec_time(
            directory, directory, "train", "--config", config_path, "--out", directory
        )
    return seconds, float(output.split()[-1])


def measure_cornac_experiment(size: str) -> Measurement:
    script_path = Path(__file__).with_name("cornac_experiment.py")
    with tempfile.TemporaryDirectory() as directory:
        input_path = extract_lastfm_file(Path(directory))
        seconds, output = measure_command_time(sys.executable, script_path, input_path, directory)
    return seconds, float(output.split()[-1])
