"""The backtest: parity with real updates, isolation from later data, and the other features."""

import gc
import json
import weakref
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import POPULARITY_PLUGIN_TEMPLATE, generate_plays_and_tags, generate_sessions

import tagrec_cli
from tagrec_cli import Data
from tagrec_cli.data.ablation import NO_ABLATION
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.evaluation.recommendations import Recommendations
from tagrec_cli.experiment import plugins
from tagrec_cli.experiment.backtest.replay import replay_updates
from tagrec_cli.experiment.config.config import ComparisonConfig
from tagrec_cli.experiment.jobs.job import Experiment
from tagrec_cli.experiment.prepared_data import PreparedData
from tagrec_cli.experiment.results.reading import read_run
from tagrec_cli.models import Model, get_model_class
from tagrec_cli.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::tagrec_cli.support.messages.TagrecWarning")

DAY = 86_400
EDGES = [1_600_000_000 + days * DAY for days in (60, 80, 100, 120)]
SPLIT = {"method": "temporal", "cutoff": EDGES[0], "window_days": 20, "update": True}
TIMED_DATA = {
    "interactions": {"path": "plays.csv", "user": "user", "item": "item", "time": "time"},
    "tags": {"path": "tags.csv", "user": "user", "item": "item", "tag": "tag"},
}
OUT = Path("results/small")


def generate_growing_log():
    """Return plays and timed tags, in which every window has new users and new items."""
    plays, tags = generate_plays_and_tags()
    for column, prefix in (("user", "u"), ("item", "i")):
        for index, edge in enumerate(EDGES[:-1]):
            is_late = plays[column].isin([f"{prefix}{index}", f"{prefix}{index + 10}"])
            plays = plays[~is_late | (plays["time"] >= edge)]
    tags = plays[["user", "item", "time"]][::2].copy()
    tags["tag"] = [f"genre {int(item[1:]) % 4}" for item in tags["item"]]
    return plays, tags


def select_period(table, start, stop):
    return table[(table["time"] >= start) & (table["time"] < stop)]


def replay(entry, data, split=SPLIT):
    """Return the steps of the backtest of one model `entry`, and the entry's ablation."""
    config = ComparisonConfig.model_validate({"split": split, "models": [entry]})
    experiment = Experiment(config, PreparedData(data.build_dataset("ranking"), ""), ["ndcg@5"])
    (job,) = experiment.list_test_jobs(config.models[0])
    first_split = experiment.get_split(0)
    training_data = job.ablation.apply_to_dataset(first_split.train)
    model = get_model_class(job.model)(**job.params)
    model.fit(training_data, job.derive_seed(0, 0, None))
    assert experiment.timeline
    return replay_updates(experiment.timeline, first_split, model, job.ablation), job.ablation


def list_tested_items(step, ablation):
    """Return the user and the top 5 item ids of each test query of `step`."""
    recommendations = Recommendations(step.model, step.split, ablation)
    batch = slice(0, len(step.split.test_queries))
    top_items = recommendations.find_top_k(batch, recommendations.build_queries(batch), 5)
    users = step.split.users[step.split.test_queries.user]
    return list(zip(users, step.split.items[top_items].tolist(), strict=True))


@pytest.mark.parametrize(
    ("entry", "data_filter"),
    [
        ({"model": "recent_pop"}, {}),
        ({"model": "itemknn"}, {"min_user": 3, "min_value": 2}),
        ({"model": "itemknn", "without": ["tags"]}, {}),
        ({"model": "bprt", "factors": 4, "epochs": 5}, {}),
        ({"model": "wrmf", "factors": 4, "without": ["time"]}, {}),
        ({"model": "blend", "members": [{"model": "itemknn"}, {"model": "transitions"}]}, {}),
    ],
)
def test_lists_equal_those_of_a_fit_and_real_updates(entry, data_filter):
    plays, tags = generate_growing_log()
    steps, ablation = replay(entry, Data(plays, tags, filter=data_filter))
    past = Data(*(select_period(table, 0, EDGES[0]) for table in (plays, tags)), filter=data_filter)
    params = {key: value for key, value in entry.items() if key != "model"}
    served = tagrec_cli.fit(entry["model"], past, **params)
    hidden = entry.get("without", [])

    for step, (start, stop) in zip(steps, pairwise(EDGES), strict=True):
        users, tested_lists = zip(*list_tested_items(step, ablation), strict=True)
        served_lists = served.recommend(list(users), 5, fallback=True).groupby("user")["item"]
        assert [served_lists.get_group(user).tolist() for user in users] == list(tested_lists)
        new_plays = select_period(plays, start, stop)
        new_tags = None if "tags" in hidden else select_period(tags, start, stop)
        if "time" in hidden:
            new_plays = new_plays.drop(columns="time")
        served = served.update(new_plays, new_tags)


def test_next_item_lists_equal_live_requests_to_the_updated_model():
    clicks = generate_sessions(session_count=150).drop(columns="value")
    edges = [1_600_000_000 + 140_000 + index * DAY // 4 for index in range(3)]
    clicks = select_period(clicks, 0, edges[-1])
    split = SPLIT | {"cutoff": edges[0], "window_days": 0.25, "next_item": True}
    (_, step), ablation = replay({"model": "transitions"}, Data(clicks, allow_seen=True), split)
    past = Data(select_period(clicks, 0, edges[0]), allow_seen=True)
    served = tagrec_cli.fit("transitions", past, split={"method": "temporal", "next_item": True})
    served = served.update(select_period(clicks, *edges[:2]))

    window = select_period(clicks, *edges[1:])
    known_users = set(select_period(clicks, 0, edges[1])["user"])
    tested = zip(list_tested_items(step, ablation), step.split.test.time, strict=True)
    checked_count = 0
    for (user, items), timestamp in tested:
        rows = window[window["user"] == user]
        session = rows["session"][rows["time"] == timestamp].item()
        prefix = rows["item"][(rows["session"] == session) & (rows["time"] < timestamp)].tolist()
        if user in known_users and len(prefix) == len(set(prefix)) > 0:
            assert served.recommend(user, 5, items=prefix)["item"].tolist() == items
            checked_count += 1
    assert checked_count > 10


def test_joining_users_and_items_bring_their_attributes_names_and_earlier_tags():
    plays, _ = generate_growing_log()
    numbers = np.arange(80)
    users = pd.DataFrame({"user": [f"u{n}" for n in numbers], "age": numbers % 3})
    items = pd.DataFrame({"item": [f"i{n}" for n in numbers[:60]]})
    items = items.assign(
        title=items["item"].str.upper(), brand=np.array(["a", "b"])[numbers[:60] % 2]
    )
    tags = [
        pd.DataFrame({"item": items["item"], "tag": items["brand"]}),
        pd.DataFrame({"user": users["user"], "tag": "a"}),
    ]
    data = Data(plays, tags, items, users=users, item_attributes=["brand"], filter={"min_item": 2})
    steps, _ = replay({"model": "pop"}, data)
    first, second, last = (step.model.catalog for step in steps)

    assert len(first.items) < len(last.items) and len(first.users) < len(last.users)
    is_brand_b = np.array([int(item[1:]) % 2 for item in last.items])
    assert np.array_equal(last.item_attributes.toarray(), np.eye(2)[is_brand_b])
    assert np.array_equal(last.item_tags.toarray(), np.eye(2)[is_brand_b])
    assert list(last.item_names) == [item.upper() for item in last.items]
    assert len(second.cold_users.ids)
    for catalog in (second, last):
        ages = np.array([int(user[1:]) % 3 for user in catalog.all_users])
        attributes = catalog.get_user_attributes(np.arange(len(ages)))
        assert np.array_equal(attributes.toarray(), np.eye(3)[ages])
        assert (catalog.assigned_tags.toarray() == [1, 0]).all()
    assert (second.cold_users.tags.toarray() == [1, 0]).all()


@pytest.mark.parametrize("has_tag_times", [True, False])
def test_later_data_does_not_change_earlier_lists(has_tag_times):
    plays, tags = generate_growing_log()
    # The item i2 is tagged in the first window, and its first interaction is in the last.
    early_tag = {"user": "u20", "item": "i2", "time": EDGES[0], "tag": "genre 1"}
    tags = pd.concat([tags, pd.DataFrame([early_tag])])
    is_late = plays["time"] >= EDGES[2]
    other_plays = plays.assign(item=plays["item"].mask(is_late, "new " + plays["item"]))
    late_tags = other_plays[is_late].drop(columns="value").assign(tag="late")
    other_tags = pd.concat([tags[tags["time"] < EDGES[2]], late_tags])

    def list_early_windows(plays, tags):
        tags = tags if has_tag_times else tags.drop(columns="time")
        data = Data(plays, tags, filter={"min_user": 2, "max_tags": 3})
        steps, ablation = replay({"model": "bprt", "factors": 4, "epochs": 5}, data)
        return [list_tested_items(step, ablation) for step in steps][:2]

    assert list_early_windows(plays, tags) == list_early_windows(other_plays, other_tags)


def test_item_is_recommended_only_after_its_launch():
    plays, _ = generate_plays_and_tags()
    old_items = pd.DataFrame({"item": plays["item"].unique(), "launch": plays["time"].min()})
    new_items = pd.DataFrame({"item": [f"new{index}" for index in range(20)], "launch": EDGES[2]})
    items = pd.concat([old_items, new_items])
    data = Data(plays, items=items, available_from="launch")
    steps, ablation = replay({"model": "random"}, data)
    has_new_items = ["new" in str(list_tested_items(step, ablation)) for step in steps]
    assert has_new_items == [False, False, True]


def test_items_join_with_their_text():
    plays, _ = generate_growing_log()
    items = pd.DataFrame({"item": plays["item"].unique()})
    items["about"] = [f"genre{int(item[1:]) % 4}" for item in items["item"]]
    # With `min_item`, an item is in the catalog only once it has interactions.
    data = Data(plays, items=items, text="about", filter={"min_item": 2})
    *_, last_step = replay({"model": "itemknn"}, data)[0]
    catalog = last_step.model.catalog
    assert len(catalog.items) > catalog.item_index.trained_count
    expected = [f"word:genre{int(item[1:]) % 4}" for item in catalog.items]
    assert catalog.tags[catalog.item_tags.indices].tolist() == expected


def test_earlier_models_are_released():
    plays, tags = generate_growing_log()
    steps, _ = replay({"model": "itemknn"}, Data(plays, tags), SPLIT | {"window_days": 5})
    references = []
    gc.disable()  # a reference cycle would hold a model's arrays until a full collection
    try:
        for step in steps:
            list_tested_items(step, NO_ABLATION)
            references.append(weakref.ref(step.model.catalog.seen))
            assert sum(reference() is not None for reference in references) <= 3
    finally:
        gc.enable()
    assert len(references) > 10


def test_window_without_a_test_row_still_updates():
    plays, _ = generate_plays_and_tags()
    plays.loc[plays["time"].between(*EDGES[1:3]), "value"] = 1
    steps, _ = replay({"model": "pop"}, Data(plays, filter={"min_value": 2}))
    _, last = steps
    assert len(last.model.catalog.interactions) == (plays["time"] < EDGES[2]).sum()


def test_window_days_start_at_midnight_and_merge_empty_periods():
    timestamps = np.array([0.5, 1.5, 2.5, 3.25, 3.75, 4.5, 7.5, 8.0]) * DAY
    spec = SplitSpec(method="temporal", test=0.6, window_days=1)
    assert (spec.compute_window_edges(timestamps) / DAY).tolist() == [3, 4, 7, 8, np.inf]


@pytest.mark.parametrize(("last_day", "expected"), [(22, [0, 7, 14]), (26, [0, 7, 14, 21])])
def test_a_short_last_window_joins_its_predecessor(last_day, expected):
    spec = SplitSpec(method="temporal", cutoff="1970-01-01", window_days=7)
    edges = spec.compute_window_edges(np.arange(-5, last_day, 0.25) * DAY)
    assert (edges / DAY).tolist() == [*expected, np.inf]


@pytest.mark.parametrize("keys", [{"seeds": 2}, {"next_item": True}])
def test_popularity_scores_equal_those_of_refitting(config, tagrec, keys):
    """An updated model has the counts of a refitted one, and `auc` ignores the order of ties."""
    generate_growing_log()[0].to_csv("plays.csv", index=False)
    models = [{"model": "pop", "without": ["tags", "time"]}, "recent_pop"]
    path = config(data=TIMED_DATA, split=SPLIT | keys, models=models, metrics=["auc"])
    tagrec("train", "--config", path)
    tagrec("train", "--config", path, "--set", "split.update=false", "--out", "refit")
    for name in ("per_split.csv", "metrics.csv", "known.csv", "slices.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(OUT / name), pd.read_csv(Path("refit", name)))
    assert read_run(OUT).record.splits == read_run(Path("refit")).record.splits


def test_train_resumes_and_evaluate_replays_the_saved_fit(config, tagrec):
    path = config(data=TIMED_DATA, split=SPLIT, models=["itemknn"], metrics=["ndcg@5"])
    trained = tagrec("train", "--config", path)
    assert "Added the model recent_pop" in trained.err and "full fit is due" not in trained.err
    assert "recent_pop: " in trained.out and "in 3 windows" in trained.out
    assert [path.name for path in OUT.glob("models/*/*")] == ["split_0.npz"] * 2
    samples = (OUT / "samples.json").read_bytes()

    resumed = tagrec("train", "--config", path)
    assert "Fitted 0 job(s) and reused 2" in resumed.err and resumed.out == trained.out
    assert tagrec("evaluate", "--config", path).out == trained.out
    assert (OUT / "samples.json").read_bytes() == samples
    assert tagrec("train", "--config", path, "--full").out.count("full.npz") == 1

    tagrec("train", "--config", path, "--set", "split.update=false")
    assert not (OUT / "samples.json").exists() and read_run(OUT).record.backtest is None
    tagrec("train", "--config", path)
    assert "models/itemknn/split_1.npz" in json.loads((OUT / "run.json").read_text())["stale"]


def test_python_gives_the_scores_and_the_verdict_of_the_command(config):
    plays, tags = generate_plays_and_tags()
    path = config(data=TIMED_DATA, split=SPLIT, models=["itemknn"], metrics=["ndcg@5"])
    expected = tagrec_cli.run(path)
    data = Data(plays.drop(columns="value"), tags)
    scores = tagrec_cli.evaluate("itemknn", data, metrics=["ndcg@5"], split=SPLIT)
    pd.testing.assert_frame_equal(scores, expected)
    assert scores.attrs["verdict"] == expected.attrs["verdict"]
    assert scores.attrs["verdict"].startswith("itemknn beats recent_pop")


def test_sweep_tunes_only_on_data_before_the_cutoff(config, tagrec):
    models = [{"model": "itemknn", "search": {"neighbours": [2, 20]}}]
    path = config(data=TIMED_DATA, split=SPLIT, models=models, metrics=["ndcg@5"])
    assert "in 3 windows" in tagrec("sweep", "--config", path, "--out", "first").out
    plays = pd.read_csv("plays.csv")
    plays.loc[plays["time"] >= EDGES[0], "item"] += " new"
    plays.to_csv("plays.csv", index=False)
    tagrec("sweep", "--config", path, "--out", "second")
    assert Path("first/trials.csv").read_bytes() == Path("second/trials.csv").read_bytes()
    assert Path("first/metrics.csv").read_bytes() != Path("second/metrics.csv").read_bytes()


def test_external_files_are_scored_on_the_exported_windows(config, tagrec):
    external = {"model": "external", "label": "oracle", "path": "oracle_{split}.csv", "cutoff": 5}
    path = config(data=TIMED_DATA, split=SPLIT, models=[external], metrics=["hr@5"])
    tagrec("prepare", "--config", path, "--export", "export")
    for index in range(3):
        test = pd.read_csv(f"export/split_{index}/test.csv")
        test[["user", "item"]].assign(score=1).to_csv(f"oracle_{index}.csv", index=False)
    assert "oracle beats recent_pop" in tagrec("train", "--config", path).out
    assert read_run(OUT).table.select(model="oracle").select_per_split("test").values == [1] * 3


@pytest.mark.parametrize(
    ("split", "models", "message"),
    [
        ({"update": True}, "pop", "'update' requires the method 'temporal'"),
        ({"method": "temporal", "update": True}, "pop", "requires 'windows' above 1"),
        (SPLIT | {"refit": False}, "pop", "'update' cannot be combined with 'refit: false'"),
        (SPLIT | {"windows": 2}, "pop", "'windows' is 2 and 'window_days' is 20"),
        (SPLIT, "biases", "split.update needs ranking models"),
    ],
)
def test_invalid_combination_is_rejected(split, models, message):
    with pytest.raises(InputError, match=message):
        tagrec_cli.evaluate(models, generate_plays_and_tags()[0], split=split)


@pytest.mark.parametrize("entry", ["signed", {"model": "blend", "members": [{"model": "signed"}]}])
def test_plugin_without_refresh_is_rejected_before_any_fit(config, tagrec, monkeypatch, entry):
    monkeypatch.setattr(Model, "fit", lambda *_: pytest.fail("a model was fitted"))
    Path("signed.py").write_text(POPULARITY_PLUGIN_TEMPLATE.format(top="SIGN = 1", inside="pass"))
    path = config(data=TIMED_DATA, split=SPLIT, models=["pop", entry])
    try:
        error = tagrec("train", "--config", path, "--plugin", "signed.py", status=2).err
    finally:
        plugins.load_plugins([])
    assert "split.update" in error and "'signed' has no method `refresh`" in error
