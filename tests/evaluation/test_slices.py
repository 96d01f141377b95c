"""Metrics by slice, and the beyond-accuracy metrics."""

import json
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import generate_plays_and_tags

import tagrec_cli
from tagrec_cli import Data, InputError
from tagrec_cli.evaluation.slices import assign_terciles


def test_equal_counts_are_in_the_same_tercile():
    counts = np.array([0, 1, 2, 3, 4, 5, 6])
    assert assign_terciles(counts, np.sign(counts)).tolist() == [0, 1, 1, 2, 2, 3, 3]
    assert assign_terciles(counts, counts).tolist() == [0, 1, 1, 1, 2, 2, 3]
    assert assign_terciles(np.array([0, 9, 9, 9]), np.array([0, 1, 1, 1])).tolist() == [0, 2, 2, 2]


def test_slices_match_a_worked_example():
    # The items w, x, y and z have 3, 2, 1 and 0 users, so pop ranks them in that order.
    train = pd.DataFrame({"user": list("abbccc"), "item": list("wwxwxy")})
    test = pd.DataFrame({"user": list("aabcd"), "item": list("xzyzw")})
    data = Data(train, items=pd.DataFrame({"item": list("wxyz"), "name": list("WXYZ")}))
    metrics = ["recall@1", "novelty@1", "coverage@1"]
    table = tagrec_cli.evaluate("pop", data, test, metrics=metrics, slices=True)
    recall = table.query("metric == 'recall@1'")
    assert list(zip(recall["slice"], recall["mean"], recall["size"], strict=True)) == [
        ("new users", 1, 1),
        ("light users", 1 / 2, 2),
        ("medium users", 1, 1),
        ("heavy users", 1, 1),
        ("new items", 1 / 2, 2),
        ("tail items", 1, 1),
        ("middle items", 1, 1),
        ("head items", 1, 1),
    ]
    assert table.query("metric != 'recall@1'")["slice"].tolist() == recall["slice"][:4].tolist()


@pytest.mark.parametrize(("model", "metric"), [("itemknn", "recall@5"), ("biases", "mae")])
def test_user_slices_and_item_slices_each_partition_the_test(model, metric, config):
    plays = pd.read_csv("plays.csv").sample(frac=0.8, random_state=0)
    plays.to_csv("plays.csv", index=False)
    path = config(models=[model], metrics=[metric], split={"method": "temporal"})
    overall = tagrec_cli.run(path, out="out", changes={"data.interactions.time": "time"})
    test_count = json.loads(Path("out/run.json").read_text())["splits"][0]["test"]
    table = pd.read_csv("out/slices.csv")
    assert list(table) == ["model", "slice", "metric", "mean", "std", "size"]
    for _, slices in table.groupby(table["slice"].str.endswith("users")):
        assert len(slices) >= 3
        assert slices["size"].sum() == test_count
        if metric == "mae":
            weighted_mean = np.average(slices["mean"], weights=slices["size"])
            assert weighted_mean == pytest.approx(overall.loc[model, metric])


def test_diversity_uses_the_tags_of_the_data_even_if_the_model_is_fitted_without_them():
    plays, tags = generate_plays_and_tags()
    tags = tags.loc[tags["item"].str[1:].astype(int) > 9, ["item", "tag"]]
    train = plays.iloc[np.arange(len(plays)) % 9 > 0]
    data = Data(train, tags)
    models = ["itemknn", {"model": "itemknn", "without": "tags"}]
    table = tagrec_cli.evaluate(models, data, plays.drop(train.index), metrics=["diversity@6"])

    counts = pd.crosstab(tags["item"], tags["tag"])
    idf = 1 + np.log((1 + 60) / (1 + (counts > 0).sum()))
    weights = (1 + np.log(counts.where(counts > 0))).fillna(0) * idf
    unit_vectors = weights.div(np.linalg.norm(weights, axis=1), axis=0)

    def compute_diversity(items):
        vectors = unit_vectors.loc[items[items.isin(unit_vectors.index)]].to_numpy()
        return pd.Series([1 - first @ second for first, second in combinations(vectors, 2)]).mean()

    for without, actual in zip([(), "tags"], table["diversity@6"], strict=True):
        recommendations = tagrec_cli.fit("itemknn", data, without=without).recommend(n=6)
        expected = recommendations.groupby("user")["item"].agg(compute_diversity).mean()
        assert actual == pytest.approx(expected, abs=1e-3)
    with pytest.raises(InputError, match="no list has two items with tags"):
        tagrec_cli.evaluate("pop", plays, metrics=["diversity@6"])


@pytest.mark.parametrize(
    ("model", "metric"), [("itemknn", "recall@5"), ("biases", "mae"), ("biases", "rmse")]
)
def test_the_standard_error_of_a_single_split_matches_a_bootstrap_over_users(model, metric):
    # All users have 8 training interactions, so they are in one slice.
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"user": np.arange(300).repeat(12), "value": rng.integers(1, 6, 3600)})
    rows["item"] = np.concatenate([rng.choice(40, 12, replace=False) for _ in range(300)])
    positions = rows.index % 12
    train = rows[positions < 8]
    test = rows[(positions == 8) | ((positions > 8) & (rng.random(3600) < 0.5))]
    data = Data(train, columns={"value": "value"})
    table = tagrec_cli.evaluate(model, data, test, metrics=[metric], slices=True).set_index("slice")

    recommender = tagrec_cli.fit(model, data)
    exponent = 2 if metric == "rmse" else 1
    if metric == "recall@5":
        hits = test.astype(str).merge(recommender.recommend(n=5), on=["user", "item"], how="left")
        sums = hits["rank"].notna().groupby(hits["user"]).mean().to_numpy()
        counts = np.ones(300)
    else:
        losses = abs(recommender.predict(test)["score"].to_numpy() - test["value"]) ** exponent
        sums, counts = losses.groupby(test["user"]).agg(["sum", "size"]).to_numpy().T
    samples = rng.integers(300, size=(2000, 300))
    estimates = (sums[samples].sum(axis=1) / counts[samples].sum(axis=1)) ** (1 / exponent)
    assert table.loc["medium users", "std"] == pytest.approx(estimates.std(), rel=0.1)
