"""Ablations: `without` equals a fit on data that lacks the input, and keeps the same test."""

import numpy as np
import pandas as pd
import pytest
from generated import (
    LEARNED_RANKING_MODELS,
    generate_plays_and_tags,
    generate_repeat_interactions,
    get_fast_params,
)

import tagrec_cli
from tagrec_cli import Data, InputError, TagrecWarning
from tagrec_cli.data.ablation import Ablation
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.experiment.config.config import load_config
from tagrec_cli.models import MODELS


@pytest.mark.parametrize("key", [key for key in LEARNED_RANKING_MODELS if MODELS[key].uses_tags])
def test_ablating_tags_equals_fitting_on_data_without_tags(key):
    plays, tags = generate_plays_and_tags()
    actual = tagrec_cli.fit(
        key, Data(plays, tags), without="tags", **get_fast_params(key)
    ).recommend()
    expected = tagrec_cli.fit(key, plays, **get_fast_params(key)).recommend()
    pd.testing.assert_frame_equal(actual, expected)


@pytest.mark.parametrize("method", ["random", "temporal", "cold_item", "cold_user"])
def test_an_ablation_does_not_change_the_split(method):
    plays, tags = generate_plays_and_tags()
    plays.loc[plays["user"] == "u7", "time"] += 10**7  # a cold-start user in a temporal split
    options = {"split": {"method": method, "repeats": 1}, "metrics": ["auc", "ndcg@5"]}
    models = ["itemknn", {"model": "itemknn", "without": ["tags"]}]
    table = tagrec_cli.evaluate(models, Data(plays, tags.assign(time=0)), **options)
    expected = tagrec_cli.evaluate("itemknn", plays, **options).loc["itemknn"].tolist()
    assert table.loc["itemknn without tags"].tolist() == expected
    assert table.iloc[0].tolist() != expected


def test_ablating_context_equals_fitting_ratings_without_context():
    rows = generate_repeat_interactions().drop_duplicates(["user", "item"])
    entry = {"model": "fm", "epochs": 9}
    data = Data(rows, context=["mood", "weekday"])
    table = tagrec_cli.evaluate([entry, entry | {"without": "context"}], data)
    context_rmse, ablated_rmse = table["rmse"]
    assert ablated_rmse == tagrec_cli.evaluate([entry], rows)["rmse"].item()
    assert ablated_rmse != context_rmse


def test_ablating_context_keeps_a_separate_query_for_each_context():
    data = Data(generate_repeat_interactions(), context=["mood"], allow_seen=True)
    with pytest.warns(TagrecWarning, match="No model here uses the context"):
        table = tagrec_cli.evaluate(["pop", {"model": "pop", "without": ["context", "time"]}], data)
    assert table.iloc[0].tolist() == table.iloc[1].tolist()


@pytest.mark.parametrize("values", ["ratings", "amounts", None])
def test_ablating_time_keeps_the_positives_and_removes_time_features_and_order(values):
    ablation = Ablation.parse("time")
    rows = generate_repeat_interactions()
    data_filter = {"min_value": 4, "values": values}
    data = Data(rows, context=["mood", "weekday"], filter=data_filter).build_dataset("ranking")
    ablated = ablation.apply_to_dataset(data)
    assert ablated.rows.time is None
    assert [feature.name for feature in ablated.features] == ["mood"]
    assert (get_catalog(ablated).seen != get_catalog(data).seen).nnz == 0
    assert (get_catalog(ablated).non_positives != get_catalog(data).non_positives).nnz == 0

    reversed_rows = rows.assign(time=4e9 - rows["time"])
    forward = ablation.apply_to_dataset(Data(rows).build_dataset("rating"))
    backward = ablation.apply_to_dataset(Data(reversed_rows).build_dataset("rating"))
    np.testing.assert_array_equal(forward.rows.value, backward.rows.value)


def test_ablating_attributes_keeps_the_tags():
    plays, tags = generate_plays_and_tags()
    users = plays[["user"]].drop_duplicates().assign(size=lambda rows: rows.index)
    items = plays[["item"]].drop_duplicates().assign(size=lambda rows: rows.index)
    data = Data(plays, tags, items, users=users, user_attributes=["size"], item_attributes=["size"])
    full = tagrec_cli.fit("pop", data, without=()).model.catalog
    ablated = tagrec_cli.fit("pop", data, without="attributes").model.catalog
    assert full.user_attributes.nnz
    assert full.item_attributes.nnz
    assert ablated.item_tags.nnz == full.item_tags.nnz
    assert ablated.user_attributes.shape[1] == ablated.item_attributes.shape[1] == 0


def test_internal_validation_works_on_a_temporal_split_with_time_ablated():
    plays, _ = generate_plays_and_tags()
    models = [{"model": "blend", "without": "time"}]
    table = tagrec_cli.evaluate(models, plays, split={"method": "temporal"})
    assert table["known:auc"].iloc[0] > 0.6


def test_a_sweep_keeps_the_ablation_in_its_jobs_model_files_and_best_config(config, tagrec):
    entry = {"model": "itemknn", "search": {"neighbours": [5, 20]}}
    path = config(models=[entry, entry | {"label": "plain", "without": ["tags"]}])
    arguments = ["--config", path, "--out", "out"]
    sweep_output = tagrec("sweep", *arguments).out
    grid = pd.read_csv("out/grid.csv").groupby("model")["mean"].sum()
    assert grid["plain"] != grid["itemknn"]
    assert [best.without for best in load_config("out/best.yaml").models] == [(), ("tags",)]
    assert tagrec("evaluate", *arguments).out == sweep_output
    result = tagrec("evaluate", *arguments, "--set", "models.plain.without=[]", status=2)
    assert "without was ['tags'], and is now []" in result.err

    model_path = "out/models/plain/split_0.npz"
    assert "tags:" not in tagrec("recommend", model_path, "--user", "u1", "--explain").out
    assert "has no tags" in tagrec("recommend", model_path, "--tag", "genre 1", status=2).err


def test_an_unknown_ablation_is_an_error_and_one_without_effect_is_a_warning():
    plays, _ = generate_plays_and_tags()
    with pytest.raises(InputError, match=r"unknown kind 'tag'.*'tags'"):
        tagrec_cli.evaluate([{"model": "pop", "without": ["tag"]}], plays)
    with pytest.warns(TagrecWarning, match="has no tags or context"):
        tagrec_cli.fit("pop", plays, without=["context", "tags"])
