"""Backward compatibility: files from a release load in every later one, and give the same results.

Each archive in `stored/` was written by its release, with `python tests/test_stored.py
tests/stored/NAME`. A later release must never rewrite it. The keys of `RUN_CONFIGS` and the names
in `compute_outputs` are stored in the archives, so they cannot change.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import explain_user, generate_plays_and_tags

import tagrec_cli
from tagrec_cli.models import MODELS

ARCHIVES = sorted((Path(__file__).parent / "stored").glob("*.zip"))
COLUMNS = {"user": "user", "item": "item", "value": "value", "time": "time"}
DATA = {
    "interactions": {"path": "plays.csv"} | COLUMNS,
    "tags": {"path": "tags.csv", "user": "user", "item": "item", "tag": "tag"},
}
SMALL_WTAGMF = {"model": "wtagmf", "factors": 2, "regularization": 1}
ENTRIES = ["itemknn", SMALL_WTAGMF]
SEARCH_ENTRY = {"model": "wrmf", "factors": 2, "search": {"regularization": [1, 2]}}
RUN_CONFIGS = {  # by output directory
    "sweep": {"data": DATA, "split": {"repeats": 2, "seed": 3}, "models": ["pop", SEARCH_ENTRY]},
    "ratings": {"data": DATA, "split": {"repeats": 1}, "models": [{"model": "fm", "factors": 2}]},
    "last": {"data": DATA, "split": {"method": "leave_one_out"}, "models": ENTRIES},
    "cold_item": {"data": DATA, "split": {"method": "cold_item", "repeats": 1}, "models": ENTRIES},
    "cold_user": {"data": DATA, "split": {"method": "cold_user", "repeats": 1}, "models": ENTRIES},
    "liked": {
        "data": DATA | {"filter": {"min_value": 3}},
        "split": {"repeats": 1},
        "models": ["pop"],
    },
}
# Version 1 kept every rating below min_value in the training data.
RUNS_WITH_CHANGED_SPLIT = {("version_1", "liked")}


def compute_outputs(recommender):
    """Return the numbers that each operation of `recommender` gives, by name.

    Near-ties may swap on another processor, so a list is represented by its scores in rank order.
    """
    model = recommender.model
    pairs = pd.DataFrame({"user": ["u0", "u3", "u11"], "item": ["i2", "i0", "i9"], "time": 1.6e9})
    # The archives predate the key "features".
    details = {key: value for key, value in model.get_details().items() if key != "features"}
    outputs = {
        "predict": recommender.predict(pairs)["score"],
        "all": recommender.recommend(n=3)["score"],
        "details": [len(json.dumps(details))],
    }
    if model.task == "rating":
        outputs["in context"] = recommender.recommend(n=3, context={"weekday": "monday"})["score"]
        outputs["unknown"] = recommender.predict(pairs.assign(user="unknown user"))["score"]
    else:
        outputs |= compute_ranking_outputs(recommender)
    return {name: list(numbers) for name, numbers in outputs.items()}


def compute_ranking_outputs(recommender):
    """Return the scores and explanations for each kind of request."""
    requests = {
        "known": {"users": "u3"},
        "by items": {"items": ["i1", "i5"]},
        "by tags": {"tags": "genre 1"},
    }
    if recommender.model.uses_tags:
        new_items = pd.DataFrame({"item": ["x", "y", "y"], "tag": ["genre 3", "genre 1", "mood 2"]})
        requests["new items"] = {"users": "u3", "new_items": new_items}
    outputs = {}
    for name, request in requests.items():
        recommendations = recommender.recommend(n=99, explain=True, **request)
        outputs[name] = recommendations["score"]
        outputs[f"{name}: items' shares"] = sorted(
            sum(contribution["share"] for contribution in explanation["items"])
            for explanation in recommendations["explanation"]
        )
    explanations = explain_user(recommender.model, 3, np.arange(16))
    outputs["tags' shares"] = [sum(explanation.tags.values()) for explanation in explanations]
    outputs["varied"] = recommender.recommend("u3", n=3, diversity=0.7)["score"]
    return outputs


def write_model_files():
    """Save a small fit of every model, and its outputs, in the working directory."""
    plays, tags = generate_plays_and_tags(users=12, items=16)
    for key, model_class in MODELS.items():
        fields = model_class.Params.model_fields
        params = {name: value for name, value in [("factors", 2), ("epochs", 9)] if name in fields}
        if key == "blend":
            params["members"] = [{"model": "ease"}, SMALL_WTAGMF]
        if key in ("mf", "tagmf", "wtagmf"):
            params["regularization"] = 1
        tags_by_file_stem = {key: tags}
        if model_class.uses_tags:
            tags_by_file_stem[f"{key} of items"] = tags[["item", "tag"]]
        for stem, tag_table in tags_by_file_stem.items():
            data = tagrec_cli.Data(plays, tag_table, context=["weekday"])
            recommender = tagrec_cli.fit(key, data, **params)
            recommender.save(f"{stem}.npz")
            Path(f"{stem}.json").write_text(json.dumps(compute_outputs(recommender)))


def write_runs():
    """Run each of `RUN_CONFIGS` in the working directory, and make the recorded paths relative."""
    plays, tags = generate_plays_and_tags(users=40, items=30)
    plays.to_csv("plays.csv", index=False)
    # These tags stay with a cold-start user. Without any, version 1 scored an arbitrary list.
    pd.concat([tags, tags[::10].assign(item="elsewhere")]).to_csv("tags.csv", index=False)
    for directory, config in RUN_CONFIGS.items():
        tagrec_cli.run(config, "sweep" if directory == "sweep" else "train", out=directory)
    for path in [*Path().glob("*/run.json"), *Path().glob("*/best.yaml")]:
        path.write_text(path.read_text().replace(f"{Path.cwd()}/", ""))


def write_archive(base_name):
    """Write the model files and runs of the current code to `base_name`.zip."""
    base_path = Path(base_name).resolve()
    with tempfile.TemporaryDirectory() as directory, pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        write_model_files()
        write_runs()
        shutil.make_archive(str(base_path), "zip", directory)


@pytest.fixture(params=ARCHIVES, ids=lambda path: path.stem)
def unpacked_release(request):
    """The name of a release whose archive is unpacked as if written in the working directory."""
    shutil.unpack_archive(request.param, ".")
    for path in Path().glob("*/run.json"):
        path.write_text(path.read_text().replace('"path": "', f'"path": "{Path.cwd()}/'))
    return request.param.stem


@pytest.mark.usefixtures("unpacked_release")
def test_stored_models_reproduce_their_recorded_outputs():
    paths = sorted(Path().glob("*.npz"))
    assert len(paths) >= 27
    for path in paths:
        expected = json.loads(path.with_suffix(".json").read_text())
        actual = compute_outputs(tagrec_cli.load(path))
        for name, numbers in expected.items():
            # In version 1, a cold-start user (1 of 13 here) affected the items' contributions.
            relative_tolerance = 0.1 if name.startswith("by") and "shares" in name else 2e-3
            tolerance = relative_tolerance * max(map(abs, numbers))
            assert actual[name] == pytest.approx(numbers, abs=tolerance), (path, name)
        tagrec_cli.load(path).save("resaved.npz")
        assert compute_outputs(tagrec_cli.load("resaved.npz")) == actual


@pytest.mark.parametrize("directory", RUN_CONFIGS)
def test_stored_runs_are_reported_and_reevaluated_unless_their_split_changed(
    unpacked_release, directory, tagrec
):
    metrics = pd.read_csv(f"{directory}/metrics.csv")
    expected = metrics.pivot(index="model", columns="metric", values="mean")
    if directory == "sweep":
        assert f"{expected['auc'].max():.4f}" in tagrec("report", directory).out
    config = json.loads(Path(directory, "run.json").read_text())["config"]
    if (unpacked_release, directory) in RUNS_WITH_CHANGED_SPLIT:
        with pytest.raises(tagrec_cli.InputError, match="interactions other than this split's"):
            tagrec_cli.run(config, "evaluate", out=directory)
        return
    actual = tagrec_cli.run(config, "evaluate", out=directory)
    pd.testing.assert_frame_equal(
        actual.loc[expected.index, expected.columns], expected, check_names=False, atol=1e-6
    )


@pytest.mark.usefixtures("unpacked_release")
def test_a_stored_sweep_detects_changed_data_and_can_be_rerun():
    expected = pd.read_csv("sweep/table.csv", index_col=0)
    original_content = Path("plays.csv").read_bytes()
    pd.read_csv("plays.csv")[1:].to_csv("plays.csv", index=False)
    with pytest.raises(tagrec_cli.InputError, match="interactions other than"):
        tagrec_cli.run(RUN_CONFIGS["sweep"], "evaluate", out="sweep")
    Path("plays.csv").write_bytes(original_content)
    actual = tagrec_cli.run(RUN_CONFIGS["sweep"], "sweep", out="sweep")
    pd.testing.assert_frame_equal(actual, expected, atol=1e-4)


def test_a_version_2_plugin_that_stored_its_dataset_is_migrated(monkeypatch):
    """The file has the pairs (1, 1), (1, 2), (2, 2) and (3, 3), a tag and a user attribute."""

    class Plugin(tagrec_cli.RankingModel):
        key = "k"

        def score(self, users):
            return np.tile(np.bincount(self.data.rows.item), (len(users), 1))

    monkeypatch.setitem(MODELS, Plugin.key, Plugin)
    recommender = tagrec_cli.load(Path(__file__).parent / "stored/version_2_plugin.npz")
    assert recommender.top(3) == (["2", "1"], [2, 1])
    assert recommender.model.data.user_attributes[0].entity.tolist() == [0, 1, 2]


def test_at_least_one_archive_exists():
    assert ARCHIVES


if __name__ == "__main__":
    write_archive(sys.argv[1])
