"""`init` infers the columns and the task, and writes a config that reads the files correctly."""

import re
import shlex
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import tagrec_cli
from tagrec_cli import cli
from tagrec_cli.cli.init import init
from tagrec_cli.experiment.prepared_data import prepare_dataset
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.init import split_proposal
from tagrec_cli.io.tables import read_interactions
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.schema import validate_section


@pytest.fixture(autouse=True)
def ratings(tmp_path, monkeypatch):
    """Write files to the working directory: ratings.csv, tags.csv and movies.csv."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    user = rng.integers(30, size=400)
    movie = rng.integers(40, size=400)
    stars = rng.choice([1, 2, 3, 4, 4, 5], 400)
    frame = pd.DataFrame(
        {"userId": user, "movieId": movie, "rating": stars, "timestamp": 10**9 + np.arange(400)}
    )
    frame.to_csv("ratings.csv", index=False)
    frame[["userId", "movieId"]].assign(tag=rng.choice(["fun", "dark", "slow"], 400)).to_csv(
        "tags.csv", index=False
    )
    movies = pd.DataFrame(
        {"movieId": range(40), "title": [f"Film {index}" for index in range(40)], "genres": "A|B"}
    )
    movies.to_csv("movies.csv", index=False)
    return frame


def run_init(*arguments, out="tagrec.yaml"):
    output = CliRunner().invoke(init, [*arguments, "--out", out], catch_exceptions=False).output
    return yaml.safe_load(Path(out).read_text(encoding="utf-8")), output


def get_model_keys(config):
    return [entry["model"] for entry in config["models"]]


def test_ratings_with_tags_are_ranked():
    config, output = run_init("ratings.csv", "--tags", "tags.csv")
    columns = {"user": "userId", "item": "movieId"}
    assert config["data"] == {
        "interactions": {"path": "ratings.csv", **columns, "value": "rating", "time": "timestamp"},
        "tags": {"path": "tags.csv", **columns, "tag": "tag"},
        "items": {"path": "movies.csv", "item": "movieId", "name": "title"},
        "filter": {"min_value": 4},
    }
    assert get_model_keys(config) == ["pop", "recent_pop", "wtagmf", "bprt", "blend"]
    assert "tagrec recommend results/ratings/models/blend/full.npz --user " in output
    assert "--task rating" in Path("tagrec.yaml").read_text()
    assert "data.target: tag" not in output


def test_a_tag_file_as_interactions_gets_a_note_on_both_uses():
    assert (
        "give it as --tags too. To suggest tags, set data.target: tag." in run_init("tags.csv")[1]
    )


@pytest.mark.parametrize(
    "arguments",
    [
        ["ratings.csv", "--tags", "tags.csv"],
        ["ratings.csv", "--context", "timestamp"],
        ["tiny.csv"],
        ["tiny.csv", "--task", "rating"],
    ],
)
def test_the_printed_commands_run(arguments, capsys, monkeypatch):
    monkeypatch.setenv("TAGREC_DATA_DIR", "cache")
    Path("tiny.csv").write_text("user,item,rating\na,x,1\na,y,2\nb,x,3\nb,z,1\nc,y,5\n")
    _, output = run_init(*arguments)
    for line in output.splitlines():
        if line.startswith("  tagrec "):
            capsys.readouterr()
            assert cli.run_command(shlex.split(line)[1:]) == 0
    assert ("z" if "tiny.csv" in arguments else "Film") in capsys.readouterr().out


def test_the_tag_separator_is_inferred():
    config, _ = run_init("ratings.csv", "--tags", "movies.csv")
    assert config["data"]["tags"] == {
        "path": "movies.csv",
        "item": "movieId",
        "tag": "genres",
        "tag_separator": "|",
    }


def test_ratings_with_context_are_predicted(ratings):
    rng = np.random.default_rng(1)
    ratings.assign(
        mood=rng.choice(["glad", "sad", "NA"], 400),
        company=rng.integers(1, 4, 400),
        heat=rng.normal(20, 5, 400).round(1),
        useful=rng.poisson(1, 400),
        row=range(400),
        age=ratings["userId"] + 20,
        liked=ratings["rating"] > 3,
        review=[f"text {index} here" for index in range(400)],
    ).to_csv("rich.csv", index=False)
    config, _ = run_init("rich.csv")
    assert config["data"]["interactions"]["context"] == ["mood", "company", "heat"]
    assert config["data"]["interactions"]["categorical"] == ["company"]
    assert get_model_keys(config) == ["mean", "biased_mf", "bias_tf", "bayesian_fm"]
    assert "filter" not in config["data"]
    config, _ = run_init("rich.csv", "--task", "ranking", out="other.yaml")
    assert config["data"]["interactions"]["context"] == ["mood", "company"]


def test_counts_get_no_threshold_and_large_files_one_split(ratings, monkeypatch):
    monkeypatch.setattr(split_proposal, "LARGE_ROW_COUNT", 100)
    ratings.rename(columns={"rating": "plays"}).to_csv("plays.csv", index=False)
    config, _ = run_init("plays.csv")
    assert "filter" not in config["data"]
    assert get_model_keys(config) == ["pop", "recent_pop", "wrmf", "blend"]
    assert config["split"] == {"method": "temporal", "test": 0.2}


@pytest.mark.parametrize(
    ("row_count", "distinct_timestamps", "expected"),
    [
        (3000, 3000, {"method": "temporal", "test": 0.2, "windows": 3}),
        (3000, 2, {"method": "temporal", "test": 0.2}),
        (30, 30, {"method": "temporal", "test": 0.2}),
        (3000, 1, {"method": "random", "test": 0.2, "repeats": 3}),
    ],
)
def test_the_proposed_split_is_temporal_if_possible_and_runs(
    row_count, distinct_timestamps, expected
):
    index = np.arange(row_count)
    timestamps = 1_600_000_000 + 86400 * (index * distinct_timestamps // row_count)
    pd.DataFrame({"user": index % 7, "item": index % 499, "time": timestamps}).to_csv(
        "log.csv", index=False
    )
    config, _ = run_init("log.csv")
    assert config["split"] == expected
    assert ("recent_pop" in get_model_keys(config)) == (expected["method"] == "temporal")
    assert len(tagrec_cli.run("tagrec.yaml", changes={"models": ["pop"]})) == 1


def test_columns_without_a_header_are_inferred_by_index(ratings):
    ratings.to_csv("u.data", sep="\t", header=False, index=False)
    config, output = run_init("u.data")
    columns = {"user": 0, "item": 1, "value": 2, "time": 3}
    assert config["data"]["interactions"] == {"path": "u.data", **columns, "header": False}
    assert "No header found" in output


def test_unknown_column_names_require_options():
    Path("odd.csv").write_text("wer,was,wann\nann,pen,01/02/2024\nbob,cup,03/02/2024\n")
    with pytest.raises(
        InputError, match=r"It has 'wer', 'was', 'wann'. Give it with --user COLUMN"
    ):
        run_init("odd.csv")
    with pytest.raises(InputError, match=r"day_first or month_first.*--set"):
        run_init("odd.csv", "--user", "wer", "--item", "was", "--time", "wann")
    config, _ = run_init(
        "odd.csv",
        "--user",
        "WER",
        "--item",
        "1",
        "--time",
        "wann",
        "--set",
        "date_format=day_first",
    )
    rows = read_interactions(
        validate_section(DataSpec, config["data"], "config").interactions
    ).interactions
    assert rows.to_numpy().tolist() == [["ann", "pen", 1706745600], ["bob", "cup", 1706918400]]


def test_an_inferred_time_column_that_is_ambiguous_is_dropped():
    Path("log.csv").write_text("user,item,date\na,b,01/02/2024\n")
    config, output = run_init("log.csv")
    assert "time" not in config["data"]["interactions"]
    assert "day_first" in output


def test_files_whose_ids_do_not_join_are_rejected():
    Path("floats.csv").write_text("movieId,tag\nm1,fun\n")
    with pytest.raises(
        InputError,
        match=r"0 of its 1 items.*'m1' is only in it, and '0' only in them"
        r".*--set tags.item=",
    ):
        run_init("ratings.csv", "--tags", "floats.csv")
    Path("movies.csv").unlink()
    Path("users.csv").write_text("id,name\n" + "".join(f"{index},Someone\n" for index in range(40)))
    assert "items" not in run_init("ratings.csv")[0]["data"]


@pytest.mark.parametrize(
    "text", ["no", "2024", "1e-4", "a: b # c", "$(id) 'x'", "-x", "~", "é\u2028x", "a\nb: [", "*a"]
)
def test_text_from_input_files_is_quoted_for_yaml_and_the_shell(text):
    name = f"{text}.csv".replace("\n", " ")
    pd.DataFrame({text: [text + "1", "bob"], "item": ["a", "b"], "plays": 1}).to_csv(
        name, index=False
    )
    config, output = run_init(f"./{name}", "--user", text, out="my configs/a.yaml")
    spec = validate_section(DataSpec, config["data"], "config", Path("my configs")).interactions
    assert (spec.path, spec.user) == (Path(name).resolve(), text)
    train, recommend = map(shlex.split, output.splitlines()[-2:])
    assert train == ["tagrec", "train", "--config", "my configs/a.yaml", "--full"]
    assert recommend[2] == f"results/{config['name']}/models/blend/full.npz"
    user = text + "1" if text.isprintable() else "bob"
    assert recommend[3:] in (["--user", user], [f"--user={user}"])


def test_an_existing_file_is_overwritten_only_with_force():
    Path("tagrec.yaml").write_text("mine")
    with pytest.raises(InputError, match="--force"):
        run_init("ratings.csv")
    with pytest.raises(InputError, match="is an input file"):
        run_init("ratings.csv", "--force", out="ratings.csv")
    assert Path("tagrec.yaml").read_text() == "mine"
    assert run_init("ratings.csv", "--force")[0]["name"] == "ratings"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tags.csv", "--task", "rating"], "--value COLUMN"),
        (["ratings.csv", "--tag", "word"], "--tags"),
        (["ratings.csv", "--set", "decimals=,"], "Did you mean 'decimal'"),
        (["ratings.csv", "--set", "split.test=0.1"], "expected interactions.KEY=VALUE"),
    ],
)
def test_invalid_options_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        run_init(*arguments)
    assert not Path("tagrec.yaml").exists()


def test_files_with_the_same_name_get_distinct_run_names(ratings, tmp_path_factory):
    external_files = [tmp_path_factory.mktemp("shop") / "ratings.csv" for _ in range(2)]
    files = [
        Path("shopA/ratings.csv"),
        Path("shopB/ratings.csv"),
        Path("ratings.csv"),
        Path("ratings.txt"),
        *external_files,
    ]
    for file in files:
        file.parent.mkdir(exist_ok=True)
        ratings.to_csv(file, index=False)

    def collect_run_names():
        results = [
            run_init(str(file), "--force", out=f"{index}.yaml") for index, file in enumerate(files)
        ]
        return [config["name"] for config, _ in results]

    names = collect_run_names()
    assert collect_run_names() == names
    assert len(set(names)) == len(files)
    assert names[:3] == ["shopA-ratings", "shopB-ratings", "ratings"]


def test_a_label_is_the_value_and_unused_columns_are_reported(ratings):
    ratings.drop(columns="rating").assign(click=[0, 1] * 200, slot="top").to_csv(
        "log.csv", index=False
    )
    config, output = run_init("log.csv")
    assert config["data"]["interactions"]["value"] == "click" and "filter" not in config["data"]
    assert "log.csv: unused column(s): 'slot'." in output


def test_ranking_context_excludes_columns_that_leak_the_item(ratings):
    rng = np.random.default_rng(1)
    item = ratings["movieId"]
    ratings.drop(columns="rating").assign(
        device=["phone", "tv"] * 200,
        daytime=np.where(rng.random(400) < 0.9, item % 2, 2),  # nearly determined by the item
        aisle=item % 7,
        shelf=np.where(rng.random(400) < 0.85, item % 5, rng.integers(5, size=400)),
        offer=10 * item + rng.integers(3, size=400),
        position=rng.integers(5, size=400),
        watch_time=rng.integers(30, size=400),
        land=ratings["userId"] % 3,
    ).to_csv("log.csv", index=False)
    config, output = run_init("log.csv")
    assert config["data"]["interactions"]["context"] == ["device", "daytime"]
    assert (
        "Inferred 'device', 'daytime' as context" in output
        and "unused column(s): 'aisle', 'shelf'," in output
    )
    assert run_init("log.csv", "--context", "shelf", "--force")[0]["data"]["interactions"][
        "context"
    ] == ["shelf"]
    assert (
        "context" not in run_init("log.csv", "--context", "", "--force")[0]["data"]["interactions"]
    )


def test_ranking_context_needs_evidence_and_must_be_parsable(ratings):
    log = ratings.drop(columns="rating")
    assert "context" not in infer_interaction_keys(
        log.assign(movieId=range(400), aisle=["north", "south"] * 200)
    )
    assert "context" not in infer_interaction_keys(
        log.assign(hour=["late", *np.resize(range(23), 399)])
    )


def test_the_categories_of_an_items_file_without_names_are_attributes():
    columns = {"movieId": range(40), "studio": ["a", "b"] * 20, "country": list("wxyz") * 10}
    pd.DataFrame(columns).assign(mean_rating=3.5).to_csv("films.csv", index=False)
    config, _ = run_init("ratings.csv", "--items", "films.csv")
    expected = {"path": "films.csv", "item": "movieId", "attributes": ["studio", "country"]}
    assert config["data"]["items"] == expected


def test_attributes_are_inferred_for_users_and_explicit_for_items():
    user_table = pd.DataFrame(
        {"id": range(30), "age": range(20, 50), "job": [1, 2, 3] * 10, "zip": range(10_000, 10_030)}
    )
    user_table.assign(mail=user_table["id"].map("{}@example.org".format)).to_csv(
        "people.csv", index=False
    )
    pd.DataFrame({"movieId": range(40), "year": range(1950, 1990), "plot": "?"}).to_csv(
        "years.csv", index=False
    )
    config, output = run_init(
        "ratings.csv", "--users", "people.csv", "--items", "years.csv", "--attribute", "year"
    )
    users = {
        "path": "people.csv",
        "user": "id",
        "attributes": ["age", "job"],
        "categorical": ["job"],
    }
    assert (
        config["data"]["users"] == users
        and "people.csv: unused column(s): 'zip', 'mail'." in output
    )
    assert config["data"]["items"] == {
        "path": "years.csv",
        "item": "movieId",
        "attributes": ["year"],
    }
    data = prepare_dataset(validate_section(DataSpec, config["data"], "config"), "ranking").filtered
    assert [attribute.name for attribute in (*data.user_attributes, *data.item_attributes)] == [
        "age",
        "job",
        "year",
    ]
    with pytest.raises(InputError, match="--users or --items"):
        run_init("ratings.csv", "--attribute", "year", "--force")


def test_event_types_get_default_weights_and_unknown_types_require_one(ratings):
    event_types = ["view", "Purchase", "dislike", "not_clicked"] * 100
    ratings.drop(columns="rating").assign(action=event_types, quantity=1).to_csv(
        "log.csv", index=False
    )
    with pytest.raises(
        InputError, match=r"default weight: 'not_clicked'.*--weight KIND=NUMBER.*--event ''"
    ):
        run_init("log.csv")
    config, _ = run_init("log.csv", "--weight", "not_clicked=0", "--weight", "view=0.5")
    assert config["data"]["interactions"]["weights"] == {
        "Purchase": 5,
        "dislike": -5,
        "not_clicked": 0,
        "view": 0.5,
    }
    assert read_config_rows(config)["value"].tolist()[:4] == [0.5, 5, -5, 0]
    assert (
        run_init("log.csv", "--event", "", "--force")[0]["data"]["interactions"]["value"]
        == "quantity"
    )


def read_config_rows(config):
    return read_interactions(
        validate_section(DataSpec, config["data"], "config").interactions
    ).interactions


@pytest.mark.parametrize(
    ("sentinel", "sentinel_count", "task", "expected_row_count"),
    [
        (0, 250, "rating", 150),
        (-1, 5, "rating", 395),
        (99, 2, "ranking", 398),
        (0, 250, "ranking", 400),
    ],
)
def test_sentinels_for_not_rated_are_detected(
    ratings, sentinel, sentinel_count, task, expected_row_count
):
    ratings.loc[: sentinel_count - 1, "rating"] = sentinel
    ratings.to_csv("marked.csv", index=False)
    config, output = run_init("marked.csv", "--task", task)
    values = read_config_rows(config)["value"]
    assert (len(values), values.min(), values.max()) == (expected_row_count, 1, 5)
    assert config["data"].get("filter") == ({"min_value": 4} if task == "ranking" else None)
    assert f'{sentinel} seems to mean "not rated", so {sentinel_count} such' in output
    config, _ = run_init("marked.csv", "--task", task, "--set", "unrated=", "--force")
    assert (read_config_rows(config)["value"] == sentinel).sum() == sentinel_count


@pytest.mark.parametrize(
    "scale", [[0, 1, 2, 3, 4, 4, 5], [-1, 0, 1, 2, 3], [1, 5, 10, 20, 50, 100]]
)
def test_the_ends_of_a_rating_scale_are_not_sentinels(ratings, scale):
    ratings.assign(rating=np.resize(scale, 400)).to_csv("scale.csv", index=False)
    assert "unrated" not in run_init("scale.csv")[0]["data"]["interactions"]


def test_event_weights_named_rating_get_no_threshold(ratings):
    ratings.assign(rating=np.resize([1] * 17 + [2, 2, 4], 400)).to_csv("buys.csv", index=False)
    assert "filter" not in run_init("buys.csv")[0]["data"]


def test_repeat_consumption_enables_allow_seen(ratings):
    once = ratings.drop(columns="rating").drop_duplicates(["userId", "movieId"])
    later = once.assign(timestamp=once["timestamp"] + 86400)
    pd.concat([once, later]).to_csv("again.csv", index=False)
    pd.concat([once, once]).to_csv("logged_twice.csv", index=False)
    pd.concat([once.assign(event="view"), later.assign(event="buy")]).to_csv(
        "funnel.csv", index=False
    )
    allowed = [
        run_init(f"{name}.csv", "--force")[0]["data"].get("allow_seen")
        for name in ("again", "logged_twice", "funnel")
    ]
    assert allowed == [True, None, None]


def test_tags_from_several_files_and_columns(ratings):
    ratings.assign(tag="fun").drop(columns="rating").to_csv("tags.csv", index=False)
    Path("shop.csv").write_text("movieId,kind,studio,year\n1,Drama,Acme,1990\n2,War,NA,1991\n")
    Path("flags.csv").write_text("movieId,Silent,Short\n1,1,0\n2,0,1\n")
    files = ["--tags", "tags.csv", "--tags", "shop.csv", "--tags", "flags.csv"]
    config, output = run_init("ratings.csv", *files, "--tag", "kind", "--tag", "studio")
    assert (
        config["data"]["tags"][0] | {"time": "timestamp", "user": "userId"}
        == config["data"]["tags"][0]
    )
    assert "shop.csv: unused column(s): 'year'." in output
    tags = prepare_dataset(
        validate_section(DataSpec, config["data"], "config"), "ranking"
    ).filtered.tags
    assert tags.tolist() == ["fun", "kind:drama", "kind:war", "short", "silent", "studio:acme"]
    with pytest.raises(InputError, match="No file of tags has a column 'colour'"):
        run_init("ratings.csv", *files, "--tag", "colour", "--force")


def test_tag_ids_get_their_names_from_a_sibling_file():
    Path("film_tags.csv").write_text("movieId,tag_id,count\n1,10,3\n2,11,-1\n2,12,1\n")
    Path("words.csv").write_text("tag_id,tag_name\n10,fun\n11,dark\n12,slow\n")
    spec = validate_section(
        DataSpec, run_init("ratings.csv", "--tags", "film_tags.csv")[0]["data"], "config"
    )
    assert prepare_dataset(spec, "ranking").filtered.tags.tolist() == ["fun", "slow"]
    Path("words.csv").write_text("tag_id,tag_name\n10,fun\n12,calm\n")
    assert prepare_dataset(spec, "ranking").filtered.tags.tolist() == ["calm", "fun"]


def test_the_tag_column_is_inferred_without_a_header():
    Path("films.dat").write_text(
        "".join(f"{index}::Film {index} (1990)::A|{'BC'[index % 2]}\n" for index in range(40))
    )
    config, output = run_init("ratings.csv", "--tags", "films.dat")
    assert config["data"]["tags"] == {
        "path": "films.dat",
        "item": 0,
        "tag": 2,
        "tag_separator": "|",
        "header": False,
    }
    assert "is ignored" not in output and "are ignored" not in output


@pytest.mark.parametrize(
    ("matches", "outcome"), [(3, "rejected"), (8, "by chance"), (30, "accepted")]
)
def test_the_overlap_of_a_join_is_reported(matches, outcome):
    ids = [*range(matches), *range(1000, 1040 - matches)]
    pd.DataFrame({"movieId": ids, "tag": "fun"}).to_csv("other.csv", index=False)
    report = (
        rf"{matches} of its 40 items \(\d+%\) are among the 40 of the interactions. "
        "For example, '1000' is only in it"
    )
    with pytest.raises(InputError, match=report) if outcome == "rejected" else nullcontext():
        output = run_init("ratings.csv", "--tags", "other.csv")[1]
        assert re.search(report, output) and ("by chance" in output) == (outcome == "by chance")


@pytest.mark.parametrize("float_format", ["%.1f", "%.18e"])
def test_float_ids_join_integer_ids(ratings, float_format):
    ratings.astype({"userId": float, "movieId": float}).to_csv(
        "floats.csv", index=False, float_format=float_format
    )
    config, _ = run_init("floats.csv", "--tags", "tags.csv")
    assert read_config_rows(config)["item"].tolist() == ratings["movieId"].astype(str).tolist()
    del config["data"]["interactions"]["whole_ids"]
    with pytest.raises(InputError, match="Set 'whole_ids: true'"):
        prepare_dataset(validate_section(DataSpec, config["data"], "config"), "ranking")


def test_a_time_column_is_never_inferred_as_items(ratings):
    times = pd.to_datetime(ratings["timestamp"], unit="s")
    visits = pd.concat(
        [ratings["userId"], times, ratings["movieId"] / 7, ratings["movieId"]], axis=1
    )
    visits.to_csv("visits.txt", header=False, index=False)
    with pytest.raises(InputError, match=r"which column holds the items.*--item COLUMN"):
        run_init("visits.txt")
    keys = run_init("visits.txt", "--item", "3")[0]["data"]["interactions"]
    assert keys == {"path": "visits.txt", "user": 0, "item": 3, "time": 1, "header": False}


@pytest.mark.parametrize("header", [True, False])
def test_a_wide_matrix_is_rejected(ratings, header):
    ratings.pivot_table("rating", "userId", "movieId").to_csv("wide.csv", header=header)
    with pytest.raises(InputError, match="looks like a matrix"):
        run_init("wide.csv")


@pytest.mark.parametrize("length", [2, 6])
def test_adjacency_lists_of_equal_length_require_the_lists_key(length):
    Path("lists.txt").write_text(
        "".join(f"{' '.join(map(str, range(user, user + length + 1)))}\n" for user in range(20))
    )
    with pytest.raises(InputError, match=r"'lists: true'.*--set interactions.lists="):
        run_init("lists.txt")
    assert (
        len(read_config_rows(run_init("lists.txt", "--set", "interactions.lists=true")[0]))
        == 20 * length
    )


def infer_interaction_keys(frame):
    frame.to_csv("log.csv", index=False)
    return run_init("log.csv", "--force")[0]["data"]["interactions"]


def test_only_the_interaction_timestamp_is_inferred_as_time(ratings):
    log = ratings.drop(columns="timestamp")
    times = pd.to_datetime(ratings["timestamp"], unit="s")
    log["birth_date"] = pd.to_datetime(log["userId"], unit="D")
    log["release_date"] = pd.to_datetime(log["movieId"], unit="D")
    log["watch_time"] = 100_000 + log.index
    assert infer_interaction_keys(log.assign(review_date=times))["time"] == "review_date"
    assert "time" not in infer_interaction_keys(log.assign(date=times.mask(log.index % 20 == 0)))


def test_an_item_attribute_is_not_inferred_as_value(ratings):
    log = ratings.assign(rating=ratings["movieId"] / 10, weight=ratings["movieId"] + 1)
    assert "value" not in infer_interaction_keys(log)
    assert infer_interaction_keys(log.assign(click=[1] + [0] * 399))["value"] == "click"


def test_a_location_with_few_values_is_context(ratings):
    log = ratings.rename(columns={"movieId": "title"}).assign(location=["home", "work"] * 200)
    assert (infer_interaction_keys(log)["item"], infer_interaction_keys(log)["context"]) == (
        "title",
        ["location"],
    )


def test_textual_ratings_are_event_types(ratings):
    assert infer_interaction_keys(ratings.assign(rating=["like", "dislike"] * 200))["weights"] == {
        "dislike": -5,
        "like": 3,
    }
    with pytest.raises(InputError, match="default weight: '1 star', 'purchase_failed'"):
        infer_interaction_keys(
            ratings.assign(rating=["like", "1 star", "purchase_failed", "delete_from_cart"] * 100)
        )


@pytest.mark.parametrize("scale", [[-1, 1, 2, 3, 3], [1, 2, 3, 5, 20]])
def test_a_negative_rating_or_a_frequent_high_score_is_not_a_sentinel(ratings, scale):
    assert "unrated" not in infer_interaction_keys(ratings.assign(rating=np.resize(scale, 400)))


def test_scores_with_a_long_tail_get_no_threshold():
    pd.DataFrame(
        {"user": range(1000), "item": 1, "score": [*range(1, 100)] * 10 + [250] * 10}
    ).to_csv("long.csv")
    assert "filter" not in run_init("long.csv")[0]["data"]


@pytest.mark.parametrize("separator", [",", " "])
def test_lists_of_equal_length_require_the_item_separator(separator):
    with pytest.raises(InputError, match=r"several items per cell.*--item-separator TEXT"):
        infer_interaction_keys(pd.DataFrame({"user_id": range(5), "item_id": f"1{separator}2"}))
    for value, expected_row_count in ((separator, 10), ("", 5)):
        config, _ = run_init("log.csv", "--force", "--item-separator", value)
        assert len(read_config_rows(config)) == expected_row_count


@pytest.mark.parametrize("other", ["album_id", "artist", "member", "count"])
def test_a_catalog_is_joined_by_its_primary_key(other):
    values = np.arange(40) // 3 if other in ("album_id", "count") else "yes"
    pd.DataFrame({other: values, "id": range(40), "genre": "rock", "year": 1990}).to_csv(
        "shelf.csv", index=False
    )
    config, _ = run_init("ratings.csv", "--tags", "shelf.csv")
    assert config["data"]["tags"] == {"path": "shelf.csv", "item": "id", "tag": "genre"}


def test_a_row_number_is_not_the_item():
    pd.DataFrame({"id": range(40), "film": np.arange(40) // 2, "tag": "fun"}).to_csv(
        "assignments.csv", index=False
    )
    assert run_init("ratings.csv", "--tags", "assignments.csv")[0]["data"]["tags"]["item"] == "film"


def test_only_a_column_that_identifies_items_is_inferred_as_name(ratings):
    Path("movies.csv").unlink()
    titles = {
        "a review's": (ratings.index.map("Great {}".format), False),
        "a series'": ((ratings["movieId"] // 5).map("Saga {}".format), False),
        "the film's": (ratings["movieId"].map("Film {}".format), True),
    }
    for title, is_inferred in titles.values():
        ratings.assign(title=title).to_csv("log.csv", index=False)
        assert ("items" in run_init("log.csv", "--force")[0]["data"]) == is_inferred


def test_a_numeric_column_is_not_inferred_as_tag_names():
    Path("film_tags.csv").write_text("movieId,tag_id\n1,10\n2,11\n")
    Path("tree.csv").write_text("tag_id,parent\n10,1\n11,1\n")
    assert "tag_names" not in run_init("ratings.csv", "--tags", "film_tags.csv")[0]["data"]["tags"]


def test_comments_above_an_edge_list_are_skipped(ratings):
    edges = ratings[["userId", "movieId"]].to_csv(sep=" ", header=False, index=False)
    Path("edges.txt").write_text(f"% bip unweighted\n% 400 30 40\n{edges}")
    assert len(read_config_rows(run_init("edges.txt")[0])) == 400


def test_a_column_that_is_empty_in_the_sample_is_reported_as_unused(ratings):
    log = ratings.sample(25_000, replace=True, random_state=0, ignore_index=True)
    log.assign(rating=log["rating"].where(log.index > 24_000)).to_csv("log.csv", index=False)
    assert "log.csv: unused column(s): 'rating'." in run_init("log.csv")[1]


def test_lines_of_python_dicts_are_rejected():
    Path("dump.txt").write_text("{'user': 1, 'item': 2}\n{'user': 2, 'item': 3}\n")
    with pytest.raises(InputError, match="looks like JSON"):
        run_init("dump.txt")
