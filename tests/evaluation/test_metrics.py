"""The ranking metrics, against worked examples and scikit-learn."""

from math import log2

import numpy as np
import pandas as pd
import pytest
from generated import generate_dataset
from sklearn.metrics import average_precision_score, ndcg_score, roc_auc_score

from tagrec_cli import Data, RankingModel
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.evaluation.evaluator import evaluate_model


class FixedScoreModel(RankingModel):
    """Returns the rows of `scores`, which has shape (user_count, item_count)."""

    key = "fixed_scores"

    def __init__(self, split, scores, tie_seed=0):
        self.catalog = get_catalog(split.train)
        self.scores = np.asarray(scores)
        self.tie_seed = tie_seed

    def score(self, users):
        return self.scores[users]


def evaluate_scores(split, scores, *metric_names, tie_seed=0):
    results = evaluate_model(FixedScoreModel(split, scores, tie_seed), split, metric_names)
    return {name: result.value for name, result in results.items()}


def test_metrics_match_a_worked_example():
    train = pd.DataFrame({"user": list("abcccccc"), "item": [0, 0, 0, 1, 2, 3, 4, 5]})
    test = pd.DataFrame({"user": list("aab"), "item": [1, 3, 5], "value": [3, 1, 4]})
    split = make_split(Data(train).build_dataset("ranking", Data(test)), SplitSpec(), 0)
    # User a gets the items 1 2 3 4 5, with hits at ranks 1 and 3. User b gets 1 5 2 3 4, with a hit
    # at rank 2. User c has no test item.
    scores = [[9, 5, 4, 3, 2, 1], [9, 5, 3, 2, 1, 4], [0] * 6]
    expected = {
        "precision@2": 1 / 2,
        "precision@100": 1.5 / 100,
        "recall@2": (1 / 2 + 1) / 2,
        "hit_rate@1": 1 / 2,
        "map@2": (1 / 2 + 1 / 2) / 2,
        "map_hits@2": (1 + 1 / 2) / 2,
        "map_hits@1": 1 / 2,
        "map@100": ((1 + 2 / 3) / 2 + 1 / 2) / 2,
        "ndcg@3": (1.5 / (1 + 1 / log2(3)) + 1 / log2(3)) / 2,
        "mrr": 3 / 4,
        "auc": (5 / 6 + 3 / 4) / 2,
        "arp": (2 / 5 + 2 / 5) / 2,
        "percentile_rank": (3 * 0 + 1 * 2 / 4 + 4 * 1 / 4) / 8,
        "coverage@2": 3 / 6,
        # The numerator sums the pairwise differences of the counts 2 1 1 0 0 0.
        "gini@2": (2 * 1 + 3 * 2 + 6 * 1) / (6 * 4),
        "coverage@100": 5 / 6,
        "novelty@100": log2(3),
    }
    assert evaluate_scores(split, scores, *expected) == pytest.approx(expected)


@pytest.mark.parametrize("has_ties", [True, False])
def test_metrics_match_scikit_learn(has_ties):
    split = make_split(generate_dataset(), SplitSpec(), 0)
    train = split.train.rows
    rng = np.random.default_rng(0)
    scores = rng.integers(4, size=(80, 60)) if has_ties else rng.permutation(4800).reshape(80, 60)
    per_user = []
    for user in np.unique(split.test.user):
        candidates = np.setdiff1d(range(60), train.item[train.user == user])
        is_relevant = np.isin(candidates, split.test.item[split.test.user == user])
        candidate_scores = scores[user, candidates]
        per_user.append(
            [
                roc_auc_score(is_relevant, candidate_scores),
                ndcg_score([is_relevant], [candidate_scores], k=7),
                average_precision_score(is_relevant, candidate_scores),
            ]
        )
    expected = np.mean(per_user, axis=0)
    actual = list(evaluate_scores(split, scores, "auc", "ndcg@7", "map@1000").values())
    # In top-k metrics, scikit-learn averages over ties and tagrec breaks them.
    compared_count = 1 if has_ties else 3
    assert actual[:compared_count] == pytest.approx(expected[:compared_count])


def test_ties_give_no_advantage():
    # Every user's test item has the lowest id, so breaking ties by id would rank it first.
    train = pd.DataFrame({"user": range(50), "item": [f"z{index}" for index in range(50)]})
    data = Data(train, items=pd.DataFrame({"item": ["a", "z0"], "name": ["A", "Z"]}))
    split = make_split(data.build_dataset("ranking", Data(train.assign(item="a"))), SplitSpec(), 0)
    scores = np.zeros((50, 51))
    expected = {"auc": 0.5, "percentile_rank": 0.5}
    assert evaluate_scores(split, scores, *expected) == expected
    hit_rates = [
        evaluate_scores(split, scores, "hit_rate@10", tie_seed=seed)["hit_rate@10"]
        for seed in range(100)
    ]
    assert np.mean(hit_rates) < 0.35


def test_the_sampled_percentile_rank_estimates_the_exact_one():
    split = make_split(generate_dataset(), SplitSpec(), 0)
    scores = np.random.default_rng(0).random((80, 60))
    scores[split.test.user, split.test.item] += 0.3
    metrics = evaluate_scores(split, scores, "percentile_rank", "sampled_percentile_rank@2000")
    exact, sampled = metrics.values()
    assert sampled != exact
    assert sampled == pytest.approx(exact, abs=0.005)


def test_a_cold_item_split_ranks_only_cold_items():
    split = make_split(generate_dataset(), SplitSpec(method="cold_item"), 0)
    scores = np.full((80, 60), 5.0)
    scores[:, -split.train.cold_item_count :] = 0
    scores[split.test.user, split.test.item] = 1
    expected = {"auc": 1, "mrr": 1, "coverage@60": 1}
    assert evaluate_scores(split, scores, *expected) == expected
