"""External files are evaluated under the same protocol as models, or rejected."""

from math import log2
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import generate_repeat_interactions

import tagrec_cli
from tagrec_cli import Data, InputError, TagrecWarning
from tagrec_cli.experiment.config.config import load_config

TOP_K_METRICS = ["ndcg@5", "map@5", "recall@3", "coverage@5", "gini@5", "novelty@5", "diversity@5"]
FULL_RANKING_METRICS = ["auc", "mrr", "percentile_rank", "sampled_percentile_rank@20", "ndcg@200"]
EXTERNAL_ENTRY = {"model": "external", "label": "OtherTool", "path": "runs/split_{split}.csv"}
TAG_TARGET_DATA = "tags: {path: rows.csv, user: user, item: mood, tag: item}, target: tag"

TRAIN = pd.DataFrame({"user": list("abcccccc"), "item": list("00012345")})
TEST = pd.DataFrame({"user": list("aab"), "item": list("135")})


def evaluate_file(path, metrics, **entry_keys):
    """Return the values of `metrics` for the file at `path`, on `TRAIN` and `TEST`."""
    entry = {"model": "external", "path": path} | entry_keys
    return tagrec_cli.evaluate([entry], TRAIN, TEST, metrics=metrics).iloc[0].tolist()


def evaluate_lists(items_by_user, metrics, **entry_keys):
    """Write each user's items, which are ordered best first, to a file, and evaluate it."""
    rows = [
        (user, item, -index)
        for user, items in items_by_user.items()
        for index, item in enumerate(items)
    ]
    pd.DataFrame(rows, columns=["user", "item", "score"]).to_csv("lists.csv", index=False)
    return evaluate_file("lists.csv", metrics, **entry_keys)


@pytest.mark.parametrize("method", ["random", "temporal", "cold_item", "cold_user"])
@pytest.mark.parametrize(("model", "length"), [("pop", 5), ("pop", 99), ("wtagmf", 99)])
def test_a_models_exported_recommendations_give_its_metrics(method, model, length, config, tagrec):
    plays = pd.read_csv("plays.csv")
    # This user and this item are cold in a temporal split.
    plays.loc[(plays["user"] == "u7") | (plays["item"] == "i7"), "time"] += 10**7
    plays.replace({"user": {"u1": "=1+1"}}).to_csv("plays.csv", index=False)
    all_metrics = TOP_K_METRICS + FULL_RANKING_METRICS
    sections = {"split": {"method": method, "repeats": 2, "seed": 4}, "metrics": all_metrics}
    options = ["--set", "data.interactions.time=time", "--out", "out"]
    tagrec("train", "--config", config(models=[model], **sections), *options)
    Path("runs").mkdir()
    for model_path in Path("out/models", model).iterdir():
        text = tagrec("recommend", model_path, "--all", "-n", length, "--format", "csv").out
        Path("runs", model_path.name).with_suffix(".csv").write_text(text)

    path = config(models=[EXTERNAL_ENTRY, model], **sections)
    log = tagrec("evaluate", "--config", path, *options).err
    assert ("too few for auc, mrr" in log) == (length == 5)
    assert "which are removed" not in log
    computable_metrics = TOP_K_METRICS if length == 5 else all_metrics
    for name in ("per_split.csv", "slices.csv"):
        table = pd.read_csv(f"out/{name}", index_col="model").dropna()
        expected = table[table["metric"].isin(computable_metrics)].loc[model].reset_index(drop=True)
        pd.testing.assert_frame_equal(table.loc["OtherTool"].reset_index(drop=True), expected)


@pytest.mark.parametrize("score_column", [None, "rank", 2])
def test_a_lower_rank_is_better_however_its_column_is_selected(score_column):
    Path("ranks.csv").write_text("user,item,rank\na,1,1\na,2,2\nb,5,1\nb,2,2\n")
    assert evaluate_file("ranks.csv", ["precision@1"], score=score_column) == [1]


@pytest.mark.parametrize(
    ("infinity", "number"), [("-inf", "1.125"), ("-Infinity", "1"), ("-Inf", "0,5")]
)
def test_negative_infinity_is_the_lowest_score(infinity, number):
    scores_by_user = {
        "a": [infinity, number, infinity, -1e300, -2],
        "b": [infinity, infinity, infinity, infinity, 0],
    }
    lines = [
        f"{user};{item};{score}"
        for user, scores in scores_by_user.items()
        for item, score in enumerate(scores, 1)
    ]
    Path("lists.csv").write_text("\n".join(["user;item;score", *lines]))
    assert evaluate_file("lists.csv", ["recall@3", "mrr"]) == [1 / 2, (1 / 4 + 1) / 2]


@pytest.mark.parametrize("score_column", ["score", "rank", 3, 4])
@pytest.mark.parametrize("run_tag", ["mine", "run1"])
def test_a_trec_run_is_ordered_by_the_selected_column(score_column, run_tag):
    lines = ["a Q0 1 1 0", "a Q0 2 2 9", "b Q0 5 1 0", "b Q0 2 2 9"]
    Path("run.trec").write_text("".join(f"{line} {run_tag}\n" for line in lines))
    expected = 1 if score_column in ("rank", 3) else 0
    assert evaluate_file("run.trec", ["precision@1"], score=score_column) == [expected]


@pytest.mark.parametrize("run_tag", ["mine", "bm25,k1=0.9", "a|b|c", "a;b", "a::b"])
@pytest.mark.parametrize(
    "templates",
    [
        ["{} Q0 {} {} {} {}"],
        ["{}\tQ0\t{}\t{}\t{}\t{}"],
        ["{}\tQ0 {} {}\t{} {}"],
        ["  {} \t0   {}\t\t{} {}  {} \r"],
        ["{} Q0 {} {} {} {}", "{}\tQ0\t{}\t{}\t{}\t{}"],
    ],
)
def test_a_trec_run_is_delimited_by_any_whitespace_and_nothing_else(run_tag, templates):
    rows = [("a", 1, 1, 9.5), ("a", 2, 2, 0.5), ("b", 5, 1, 9.5), ("b", 2, 2, 0.5)]
    lines = [
        templates[index % len(templates)].format(*row, run_tag) for index, row in enumerate(rows)
    ]
    Path("run.trec").write_text("\n".join(lines) + "\n")
    assert evaluate_file("run.trec", ["precision@1"]) == [1]


def test_the_metrics_of_a_trec_run_match_a_worked_example():
    # User a has hits at ranks 1 and 3, and b at 2. The scores of a would be equal in float32.
    lines = [
        f"a Q0 {item} {rank} {1 - rank * 1e-12!r} mine" for rank, item in enumerate("12345", 1)
    ]
    lines += [f"b Q0 {item} {rank} {-rank} mine" for rank, item in enumerate("15234", 1)]
    Path("run.trec").write_text("\n".join(reversed(lines)))
    expected = {
        "ndcg@3": (1.5 / (1 + 1 / log2(3)) + 1 / log2(3)) / 2,
        "map@3": (5 / 6 + 1 / 2) / 2,
        "mrr": 3 / 4,
    }
    models = [{"model": "external", "path": "run.trec"}]
    table = tagrec_cli.evaluate(models, TRAIN, TEST, metrics=list(expected))
    assert table.iloc[0].to_dict() == pytest.approx(expected)


def test_a_file_may_have_ranks_and_custom_column_names():
    Path("lists.csv").write_text("who,what,rank\na,2,2\na,1,1\nb,1,1\nb,5,2\n")
    assert evaluate_file("lists.csv", ["recall@1"], user="who", item="what") == [1 / 4]


def test_a_missing_user_has_no_hit():
    with pytest.warns(TagrecWarning, match="no list for 1 of the 2 test queries"):
        assert evaluate_lists({"a": "13"}, ["recall@2"]) == [1 / 2]


def test_removing_seen_items_reduces_the_evaluated_depth():
    with pytest.warns(TagrecWarning) as warnings:
        actual = evaluate_lists({"a": "013", "b": "125"}, ["recall@2", "recall@3"])
    assert actual == pytest.approx([0.5, np.nan], nan_ok=True)
    assert "lists 1 items that their users have" in str(warnings[0].message)
    assert "only the top 2 of every list, which is too few for recall@3" in str(warnings[1].message)


def test_short_lists_count_as_complete_only_with_a_cutoff():
    items_by_user = {"a": "1", "b": "125"}
    with pytest.raises(InputError, match=r"only the top 1 of.*'cutoff'"):
        evaluate_lists(items_by_user, ["recall@3"])
    assert evaluate_lists(items_by_user, ["recall@3"], cutoff=3) == [3 / 4]


@pytest.mark.parametrize(
    ("items_by_user", "message"),
    [
        ({"a": "19"}, "lacks 1 of its 2 items, such as '9'"),
        ({"a": "1", "z": "1"}, "lacks 1 of its 2 users, such as 'z'"),
        ({"c": "1"}, "none of its test queries"),
        ({"a": "11"}, "two scores for user 'a' and item '1'"),
    ],
)
def test_a_file_that_does_not_match_the_split_is_rejected(items_by_user, message):
    with pytest.raises(InputError, match=message):
        evaluate_lists(items_by_user, ["recall@1"])


def test_an_invalid_entry_is_rejected_before_any_fit(config, tagrec):
    def capture_error(*models, command="train"):
        path = config(models=list(models))
        return tagrec(command, "--config", path, "--out", "out", status=2).err

    assert "Put {split} in the path" in capture_error("pop", EXTERNAL_ENTRY | {"path": "one.csv"})
    assert "There is no file" in capture_error("pop", EXTERNAL_ENTRY)
    assert not list(Path("out").rglob("*.npz"))
    assert "takes no 'without'" in capture_error(EXTERNAL_ENTRY | {"without": "tags"})
    assert "no model to search" in capture_error(EXTERNAL_ENTRY, command="sweep")
    Path("0.csv").write_text("user,item,likelihood\nu1,i1,0.5\n")
    assert "no column score" in capture_error(EXTERNAL_ENTRY | {"path": "{split}.csv"})


def test_a_list_with_context_applies_to_one_query_and_one_without_to_all_of_its_user():
    rows = generate_repeat_interactions()
    data = Data(rows[:700], context=["mood"], allow_seen=True)
    test = rows[700:]

    def compute_hit_rate(recommendations):
        recommendations.assign(score=1).to_csv("lists.csv", index=False)
        models = [{"model": "external", "path": "lists.csv"}]
        return tagrec_cli.evaluate(models, data, test, metrics=["hit_rate@1"]).iloc[0].item()

    assert compute_hit_rate(test.drop_duplicates(["user", "mood"])[["user", "item", "mood"]]) == 1
    expected = (test["item"] == "i1").groupby([test["user"], test["mood"]]).any().mean()
    actual = compute_hit_rate(test[["user"]].drop_duplicates().assign(item="i1"))
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    ("data", "context", "renames"),
    [
        (TAG_TARGET_DATA, "tagged_item", {}),
        (TAG_TARGET_DATA, "tagged_item", {"item": "tag", "tagged_item": "item"}),
        (
            "interactions: {path: rows.csv, user: user, item: item, time: at, context: [Time]}",
            "Time_context",
            {},
        ),
    ],
)
def test_a_context_column_does_not_collide_with_an_exported_column(data, context, renames, tagrec):
    rows = generate_repeat_interactions()
    rows = rows[["user", "item", "mood"]].assign(Time=rows["mood"], at=rows["time"])
    rows.to_csv("rows.csv", index=False)
    models = "[{model: external, path: lists.csv}]"
    Path("c.yaml").write_text(
        f"data: {{{data}}}\nsplit: {{repeats: 1}}\nmodels: {models}\nmetrics: [hit_rate@1]"
    )
    tagrec("prepare", "--config", "c.yaml", "--export", "splits")
    test = pd.read_csv("splits/split_0/test.csv")
    assert list(test)[:4] == ["user", "item", "value", context]
    recommendations = test.drop_duplicates(["user", context])[["user", "item", context]]
    recommendations.assign(score=1).rename(columns=renames).to_csv("lists.csv", index=False)
    tagrec("train", "--config", "c.yaml", "--out", "out")
    assert pd.read_csv("out/per_split.csv")["value"].tolist() == [1]


def test_external_ratings_are_included_in_a_sweep_and_its_report(config, tagrec, monkeypatch):
    search_entry = {"model": "biases", "search": {"user_regularization": [1, 9]}}
    path = config(models=[EXTERNAL_ENTRY, search_entry], metrics=["mae"])
    tagrec("prepare", "--config", path, "--export", "splits")
    Path("runs").mkdir()
    expected_errors = []
    for split_index in range(2):
        test = pd.read_csv(f"splits/split_{split_index}/test.csv")
        predictions = test.assign(prediction=test["value"] + 0.5)
        predictions[::-1].to_csv(f"runs/split_{split_index}.csv", index=False)
        expected_errors.append(0.5 * (test["value"] < 5).mean())  # 5.5 is clipped to 5

    monkeypatch.chdir("runs")  # the entry's path is relative to the config
    table = tagrec_cli.run(path, "sweep", out="out")
    assert table.loc["OtherTool", "mae"] == pytest.approx(np.mean(expected_errors))
    assert load_config("out/best.yaml").models[0].is_external
    # The path stays relative, so that the project directory can be moved.
    assert "path: '../split_{split}.csv'" in Path("out/best.yaml").read_text()
    report_lines = tagrec("report", "out").out.splitlines()
    assert "†" in next(line for line in report_lines if "biases" in line)
    assert "OtherTool" not in tagrec("train", "--full", "--config", path).out

    pd.read_csv("split_1.csv")[1:].to_csv("split_1.csv", index=False)
    result = tagrec("sweep", "--config", path, "--out", "out", status=2)
    assert "lacks 1 of the 144 test rows" in result.err


def test_items_before_their_launch_do_not_count_towards_list_length():
    items = pd.DataFrame({"item": list("12345"), "launched": ["", "2200-01-01", "", "", ""]})
    data = Data(TRAIN, items=items, available_from="launched")
    entry = {"model": "external", "path": "lists.csv"}

    def evaluate_items(ranked_items, metrics):
        rows = [(user, item, -rank) for user in "ab" for rank, item in enumerate(ranked_items)]
        pd.DataFrame(rows, columns=["user", "item", "score"]).to_csv("lists.csv", index=False)
        with pytest.warns(TagrecWarning, match="2 items that are not candidates"):
            return tagrec_cli.evaluate([entry], data, TEST, metrics=metrics).iloc[0]

    assert evaluate_items("21345", ["mrr"])["mrr"] == (1 + 1 / 4) / 2
    scores = evaluate_items("21", ["precision@1", "precision@2"])
    assert scores["precision@1"] == 1 / 2
    assert np.isnan(scores.get("precision@2", np.nan))
