"""Recommendations, predictions, cold start and explanations, through the commands and the API."""

import csv
import io
import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from generated import LEARNED_RANKING_MODELS, explain_user, generate_plays_and_tags, get_fast_params
from scipy import sparse

import tagrec_cli
from tagrec_cli import Data, InputError
from tagrec_cli.cli import cli
from tagrec_cli.cli.options import parse_overrides
from tagrec_cli.io.input_schema import InputSchema
from tagrec_cli.models import MODELS
from tagrec_cli.models.protocols import Explanation
from tagrec_cli.serving.inputs import read_new_items

PERSONALIZED_MODELS = [
    key for key in LEARNED_RANKING_MODELS if key not in ("pop", "recent_pop", "user_pop")
]
PLAYS, TAGS = generate_plays_and_tags(users=300)
PLAYS_WITH_MOOD = PLAYS.assign(mood=np.where(PLAYS["value"] > 3, "glad", "sad"))
DATA = Data(PLAYS, TAGS)


def get_genres(ids):
    """Return the genre of each generated user or item, which is its number modulo 4."""
    return ids.str[1:].astype(int) % 4


def run_jsonl(tagrec, *arguments):
    """Run a command with `--format jsonl`, and return its parsed rows."""
    output = tagrec(*arguments, "--format", "jsonl").out
    return [json.loads(line) for line in output.splitlines()]


@pytest.fixture(scope="module", params=PERSONALIZED_MODELS)
def recommender(request):
    return tagrec_cli.fit(request.param, DATA)


@pytest.mark.parametrize("key", MODELS)
def test_recommendations_are_the_unseen_items_by_descending_prediction(key):
    model = tagrec_cli.fit(key, DATA, **get_fast_params(key))
    recommendations = model.recommend(["u7", "u2"], n=1000)
    assert recommendations["user"].tolist() == ["u7"] * 51 + ["u2"] * 51
    assert recommendations["rank"].tolist() == [*range(1, 52)] * 2
    assert recommendations.merge(PLAYS).empty
    assert (recommendations.groupby("user")["score"].diff().dropna() <= 0).all()
    predictions = model.predict(recommendations)
    np.testing.assert_allclose(predictions["score"], recommendations["score"], atol=1e-4)


def test_cold_start_user_gets_the_genre_of_their_items_or_tags(recommender):
    history = ["i1", "i5", "i9"]
    items = recommender.recommend(items=history, n=8)["item"]
    assert (get_genres(items) == 1).all()
    assert not items.isin(history).any()
    assert (get_genres(recommender.recommend(tags="Genre 2", n=4)["item"]) == 2).all()
    assert len(recommender.recommend(tags="genre 2", n=100)) == 60


def test_fold_in_agrees_with_retraining(recommender):
    key = recommender.model.key
    history = ["i1", "i5", "i9", "i13", "i17", "i21", "i2"]
    timestamps = 1.6e9 + np.arange(len(history))  # a request's items are in order too
    new_plays = pd.DataFrame({"user": "new", "item": history, "value": 3, "time": timestamps})
    extended_data = Data(pd.concat([PLAYS, new_plays]), TAGS)

    def compute_retrained_scores(seed):
        model = tagrec_cli.fit(key, extended_data, seed=seed)
        return model.recommend("new", n=100).set_index("item")["score"]

    first_scores = compute_retrained_scores(seed=0)
    second_scores = compute_retrained_scores(seed=1)
    fold_in_scores = recommender.recommend(items=history, n=100).set_index("item")["score"]
    assert set(fold_in_scores.index) == set(first_scores.index)
    assert len(fold_in_scores) == 53
    # The retrained models differ only in their seeds, so their correlation is the reference.
    # For a cold-start user, blend uses fixed weights instead of its network.
    tolerance = 0.12 if key == "blend" else 0.08
    min_correlation = max(first_scores.corr(second_scores) - tolerance, 0.75)
    assert fold_in_scores.corr(first_scores + second_scores) > min_correlation


def test_new_items_are_ranked_by_their_tags(recommender):
    tags = [f"genre {index % 4}" for index in range(5)]
    new_items = pd.DataFrame({"item": ["n0", "n1", "n2", "n3", "i0"], "tag": tags})
    if not recommender.model.uses_tags:
        with pytest.raises(InputError, match="was not trained on tags"):
            recommender.recommend(new_items=new_items)
        return
    recommendations = recommender.recommend(new_items=new_items)
    assert len(recommendations) == 300 * 4
    top_rows = recommendations.query("rank == 1")
    assert (get_genres(top_rows["item"]) == get_genres(top_rows["user"])).mean() > 0.7


def test_explanations_list_history_items_and_sum_to_the_score(recommender):
    history = set(PLAYS.query("user == 'u1'")["item"])
    for row in recommender.recommend("u1", n=3, explain=True).itertuples():
        items, tags, rest = row.explanation.values()
        assert items
        assert {entry["item"] for entry in items} <= history
        assert int(items[0]["item"][1:]) % 4 == 1
        total = sum(entry["share"] for entry in items + tags) + rest
        assert total == pytest.approx(row.score, abs=1e-5)


@pytest.mark.parametrize(("key", "tolerance"), [("wrmf", 0.01), ("wtagmf", 0.01), ("bpr", 0.1)])
def test_all_contributions_sum_to_the_model_score(key, tolerance):
    model = tagrec_cli.fit(key, DATA, epochs=1000).model
    scores = model.score(np.array([5]))[0]
    totals = [
        sum(explanation.items.values()) + sum(explanation.tags.values())
        for explanation in explain_user(model, 5, np.arange(60))
    ]
    assert np.linalg.norm(totals - scores) < tolerance * np.linalg.norm(scores)


def test_diversity_trades_score_for_more_genres():
    def count_genres_per_user(recommendations):
        genres = get_genres(recommendations["item"])
        return genres.groupby(recommendations["user"]).nunique().mean()

    model = tagrec_cli.fit("wrmf", DATA)
    baseline = model.recommend(n=4, diversity=0)
    diversified = model.recommend(n=4, diversity=0.8)
    assert count_genres_per_user(diversified) > count_genres_per_user(baseline) + 1
    assert diversified["score"].mean() < baseline["score"].mean()
    assert diversified.query("rank == 1").equals(baseline.query("rank == 1"))
    assert diversified.merge(PLAYS).empty


def test_non_positive_items_are_never_recommended():
    model = tagrec_cli.fit("pop", Data(PLAYS, filter={"min_value": 4}))
    recommendations = model.recommend(n=100)
    assert len(recommendations) == 300 * 51
    assert recommendations.merge(PLAYS).empty


@pytest.mark.parametrize("seed", range(3))
def test_ids_round_trip_exactly(config, tagrec, seed):
    rng = random.Random(seed)
    ids = ["007", "7", "7.0", "1e3", "NA", "null", "nan", "True"]
    ids += ["=1+1", "-5", "@x", "a,b", 'say "hi"', "9" * 25]
    ids += ["".join(rng.choices("aZ0 ,;'\"|é日😀\\%\t\n", k=5)).join("<>") for _ in range(10)]
    with Path("plays.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("user", "item"), *zip(ids, ids, strict=True)])
    data = {"interactions": {"path": "plays.csv", "user": "user", "item": "item"}}
    config_path = config(data=data, models=["pop"])
    model_path = tagrec("train", "--full", "--config", config_path).out.strip()

    rows = run_jsonl(tagrec, "recommend", model_path, "--all", "-n", 100)
    expected_pairs = {(user, item) for user in ids for item in ids if user != item}
    assert {(row["user"], row["item"]) for row in rows} == expected_pairs
    assert [row["user"] for row in run_jsonl(tagrec, "predict", model_path, "plays.csv")] == ids

    output = tagrec("recommend", model_path, "--user", "7", "-n", 100, "--format", "csv").out
    csv_items = {row["item"] for row in csv.DictReader(io.StringIO(output))}
    assert csv_items == set(ids) - {"7", "=1+1", "@x"} | {"'=1+1", "'@x"}


def test_commands_agree_with_the_api_and_describe_invalid_requests(config, tagrec):
    name_rows = "".join(f"i{index},Song {index}\n" for index in range(60))
    Path("names.csv").write_text("item,title\n" + name_rows)
    override = "data.items={path: names.csv, item: item, name: title}"
    result = tagrec("train", "--full", "--config", config(models=["bprt"]), "--set", override)
    model_path = result.out.strip()
    Path("plays.csv").unlink()

    rows = run_jsonl(tagrec, "recommend", model_path, "--user", "u1", "u2", "--user", "u3")
    actual = pd.DataFrame(rows)
    expected = tagrec_cli.fit("bprt", Data(*generate_plays_and_tags())).recommend(
        ["u1", "u2", "u3"]
    )
    pd.testing.assert_frame_equal(actual.drop(columns="name"), expected, check_dtype=False)
    assert (actual["name"] == "Song " + actual["item"].str[1:]).all()
    assert "tags: genre 1" in tagrec("recommend", model_path, "--tag", "genre 1", "--explain").out

    Path("new.csv").write_text("Item;Tag\nx;genre 1\ny;genre 2\n")
    result = tagrec("recommend", model_path, "--user", "u2", "--new-items", "new.csv")
    assert result.out.splitlines()[1].split()[2] == "y"

    expected_errors = {
        ("--user", "U1"): "no user 'U1'. Did you mean 'u1'?",
        ("--item", "i1", "nothing"): "no item 'nothing'",
        ("--item", "ong 59"): "Specify its id or its full title: 'i59' is 'Song 59'.",
        ("--tag", "polka"): "no tag 'polka'. Its tags include 'genre ",
        ("--tag", "gnere 2"): "Did you mean 'genre 2'?",
        ("--all", "--user", "u1"): "Specify one of",
        ("--all", "--context", "mood=sad"): "fitted without context",
    }
    for arguments, message in expected_errors.items():
        assert message in tagrec("recommend", model_path, *arguments, status=2).err
    result = tagrec("recommend", "results/small", "--all", status=2)
    assert f"It contains {model_path}." in result.err


@pytest.mark.parametrize(
    ("content", "overrides"),
    [
        ("x,jazz\ny,rock\ny,genre\n", []),
        ("x,jazz,1\ny,rock,1\ny,genre,1\n", []),
        ("ann,x,jazz\nann,y,rock\nbob,y,genre\n", []),
        ("jazz,x\nrock,y\ngenre,y\n", ["item=1"]),
        ("y,genre\nx,jazz\ny,rock\n", ["header=false"]),
        ("item,mood\nx,jazz\ny,rock\ny,genre\n", []),
        ("tag,item\njazz,x\nrock,y\ngenre,y\n", []),
        ("Art,Ding\njazz,x\nrock,y\ngenre,y\n", ["item=ding"]),
        ("movieId,title,genres\nx,X,jazz\ny,Y,rock|genre\n", []),
    ],
)
def test_new_items_file_accepts_various_layouts(content, overrides):
    Path("new.csv").write_text(content)
    # These column indices must be ignored.
    schema = InputSchema(tags=[{"columns": {"user": 0, "item": 1, "tag": 2}}])
    catalog = tagrec_cli.fit("pop", pd.DataFrame({"user": [1], "item": [1]})).model.catalog
    (table,) = read_new_items([Path("new.csv")], schema, catalog, parse_overrides(overrides)).tags
    actual = sorted(zip(table["item"], table["tag"], strict=True))
    assert actual == [("x", "jazz"), ("y", "genre"), ("y", "rock")]


@pytest.mark.parametrize("first_tag", ["genre", "book"])
def test_ambiguous_header_row_is_rejected(tagrec, first_tag):
    tagrec_cli.fit("wtagmf", DATA, epochs=1).save("model.npz")
    Path("two.csv").write_text(f"x,{first_tag}\ny,jazz\n")
    for command in [("recommend", "model.npz", "--all", "--new-items"), ("predict", "model.npz")]:
        result = tagrec(*command, "two.csv", status=2)
        assert "Set 'header' to true or false. Give it with --set header=" in result.err


def test_contributions_are_rounded_and_negligible_ones_are_omitted(tagrec, monkeypatch):
    explanation = Explanation({0: 163.4, 1: 2.345, 2: 1e-6}, {})
    # A method that is patched onto a model class would stay in the protocol's `isinstance` cache.
    monkeypatch.setattr("tagrec_cli.serving.explanations.explain_items", lambda *_: [explanation])
    tagrec_cli.fit("pop", DATA).save("model.npz")
    output = tagrec("recommend", "model.npz", "--user", "u1", "-n", 1, "--explain").out
    assert output.endswith("items: i0 (+163), i1 (+2.3)\n")


def test_characters_outside_the_terminal_encoding_are_escaped():
    runner = CliRunner(charset="cp1252")
    result = runner.invoke(cli, ["info", "ldos-comoda"], catch_exceptions=False)
    assert r"Košir, Odi\u0107" in result.stdout


def test_rating_model_reads_context_from_options_and_files(tagrec):
    tagrec_cli.fit("bias_tf", Data(PLAYS_WITH_MOOD, context=["mood"])).save("model.npz")
    Path("pairs.csv").write_text("user,item,Mood\nu1,i0,glad\nu1,i0,Sad\nunknown,i0,glad\nu1,i0,\n")
    ratings = [row["score"] for row in run_jsonl(tagrec, "predict", "model.npz", "pairs.csv")]
    glad_rating, sad_rating, unknown_user_rating, missing_mood_rating = ratings
    assert min(glad_rating, unknown_user_rating) > 4 > missing_mood_rating > 2.6 > sad_rating

    rows = run_jsonl(
        tagrec, "recommend", "model.npz", "--user", "u1", "--context", "Mood=SAD", "-n", 60
    )
    rating_by_item = {row["item"]: row["score"] for row in rows}
    assert rating_by_item["i0"] == pytest.approx(sad_rating, abs=1e-4)

    Path("pairs.csv").write_text("user,item,moood\nu1,i0,glad\n")
    assert "no column for mood" in tagrec("predict", "model.npz", "pairs.csv").err


def test_api_accepts_sparse_matrices_and_runs_configs(config, tmp_path):
    users = PLAYS["user"].str[1:].astype(int)
    items = PLAYS["item"].str[1:].astype(int)
    matrix = sparse.csr_matrix((PLAYS["value"], (users, items)))
    tagrec_cli.fit("wrmf", matrix).save("model.npz")
    assert (tagrec_cli.load("model.npz").recommend(6, n=3)["item"].astype(int) % 4 == 2).all()

    models = ["pop", {"model": "wrmf", "label": "ALS"}]
    in_memory_metrics = tagrec_cli.evaluate(
        models, Data(*generate_plays_and_tags()), metrics=["ndcg@5", "auc"], split={"repeats": 2}
    )
    config_metrics = tagrec_cli.run(config(models=models), out=tmp_path / "out")
    pd.testing.assert_frame_equal(in_memory_metrics, config_metrics)

    metrics = tagrec_cli.evaluate("wrmf", PLAYS.drop(PLAYS.index[::9]), PLAYS[::9])
    assert metrics.loc["wrmf", "auc"] > 0.8


def test_api_rejects_an_empty_history_and_an_unknown_column_role():
    with pytest.raises(InputError, match="at least one item or tag"):
        tagrec_cli.fit("pop", DATA).recommend(items=[])
    with pytest.raises(InputError, match="Did you mean 'value'"):
        Data(PLAYS.rename(columns={"value": "plays"}), columns={"values": "plays"})


PLUGIN_SOURCE = """
import numpy as np
import tagrec_cli

open("executed", "w").close()

@tagrec_cli.register
class Cooccurrence(tagrec_cli.RankingModel):
    key = "cooccurrence"

    class Params(tagrec_cli.Params):
        sign: float = tagrec_cli.param(1.0, "The direction of the ranking.")

    def learn(self, data, rng):
        self.counts = (self.catalog.seen.T @ self.catalog.seen).toarray() * self.params.sign

    def score(self, users):
        return self.catalog.seen[users] @ self.counts
"""


def test_plugin_runs_only_with_its_option_and_an_edit_invalidates_its_jobs(config, spawn):
    def run_process(*arguments):
        return "".join(spawn(*arguments).communicate())

    marker_file = Path("executed")
    Path("plugin.py").write_text(PLUGIN_SOURCE)
    models = ["pop", {"model": "cooccurrence", "search": {"sign": [-1, 1]}}]
    sweep = ("sweep", "--config", config(models=models))
    assert "needs --plugin" in run_process(*sweep)
    assert not marker_file.exists()
    assert "best on average is sign = 1" in run_process(*sweep, "--plugin", "plugin.py")
    Path("plugin.py").write_text(PLUGIN_SOURCE + "# edited")
    assert "Fitted 6 job(s) and reused 4" in run_process(*sweep, "--plugin", "plugin.py")

    marker_file.unlink()
    recommend = ("recommend", "results/small_sweep/models/cooccurrence/split_0.npz", "--user", "u1")
    assert "needs --plugin" in run_process(*recommend)
    assert not marker_file.exists()
    assert len(run_process(*recommend, "--plugin", "plugin.py").splitlines()) == 11


def test_plugin_edit_invalidates_an_ensemble_that_contains_it(config, spawn):
    models = [{"model": "blend", "members": [{"model": "cooccurrence"}]}]
    config_path = config(models=models, split={"repeats": 1})
    for suffix in ("", "# edited"):
        Path("plugin.py").write_text(PLUGIN_SOURCE + suffix)
        _, stderr = spawn("train", "--config", config_path, "--plugin", "plugin.py").communicate()
        assert "Fitted 1 job(s)" in stderr


def test_ratings_above_the_scale_keep_their_order_and_are_clipped_in_the_output():
    model = tagrec_cli.fit("biased_mf", DATA)
    before = model.recommend("u1")
    model.model.user_embeddings[:, 0] += 10
    after = model.recommend("u1")
    assert after["item"].equals(before["item"])
    assert (after["score"] == 5).all()


def test_test_dataframe_is_read_with_the_context_of_the_training_data():
    data = Data(PLAYS_WITH_MOOD.drop(PLAYS_WITH_MOOD.index[::9]), context=["mood"])
    test = PLAYS_WITH_MOOD[::9]
    expected = tagrec_cli.evaluate("fm", data, Data(test, context=["mood"]))
    pd.testing.assert_frame_equal(tagrec_cli.evaluate("fm", data, test), expected)
    with pytest.raises(InputError, match="lacks the context feature 'mood'"):
        tagrec_cli.evaluate("fm", data, Data(test))
    with pytest.raises(InputError, match="Did you mean 'glad'"):
        tagrec_cli.fit("fm", data).recommend("u1", context={"mood": "gald"})


@pytest.mark.parametrize(
    ("name", "value"), [("jobs", -1), ("seed", "a"), ("seed", -1), ("self", 1)]
)
def test_error_names_the_invalid_argument(name, value):
    with pytest.raises(InputError, match=name):
        tagrec_cli.fit("pop", DATA, **{name: value})


def test_tag_weights_have_unit_norm_for_tiny_counts():
    model = tagrec_cli.fit("itemknn", Data(PLAYS, TAGS.assign(count=1e-30)))
    weights = model.model.catalog.item_tag_weights
    np.testing.assert_allclose((weights * weights).sum(axis=1), 1, rtol=1e-5)
