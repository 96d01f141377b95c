"""Incremental updates with new interactions, tags and attributes."""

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
from tagrec_cli import Data, InputError, Recommender, TagrecWarning
from tagrec_cli.models import MODELS
from tagrec_cli.models.protocols import SupportsUpdate

UPDATABLE_MODELS = [
    key for key in LEARNED_RANKING_MODELS if issubclass(MODELS[key], SupportsUpdate)
]


def get_pair_values(catalog, matrix):
    """Return the nonzeros of `matrix` by user id and item id."""
    entries = matrix.tocoo()
    pairs = zip(catalog.users[entries.row], catalog.items[entries.col], strict=True)
    return dict(zip(pairs, entries.data, strict=True))


def create_cold_start_update():
    """Return the interactions and tags of a new user of genre 1 and a new item of genre 2."""
    pairs = [("new user", f"i{item}") for item in range(1, 33, 4)]
    pairs += [(f"u{user}", "new item") for user in range(2, 80, 8)]
    interactions = pd.DataFrame(pairs, columns=["user", "item"]).assign(value=3)
    tags = pd.DataFrame({"item": ["new item"], "tag": ["genre 2"]})
    return interactions, tags


@pytest.mark.parametrize("values", ["amounts", "ratings"])
@pytest.mark.parametrize("min_value", [None, 4])
@pytest.mark.parametrize("allow_seen", [False, True])
def test_updates_binarize_pairs_like_a_full_fit(values, min_value, allow_seen):
    interactions = generate_repeat_interactions().drop(columns="mood").sort_values("time")
    interactions["value"] -= 2 * (values == "amounts")
    options = {"filter": {"values": values, "min_value": min_value}, "allow_seen": allow_seen}
    initial = tagrec_cli.fit("pop", Data(interactions[:60], **options))
    actual = initial.update(interactions[60:500]).update(interactions[500:]).model.catalog
    expected = tagrec_cli.fit("pop", Data(interactions, **options)).model.catalog
    assert len(actual.users) > len(initial.model.catalog.users)
    assert len(actual.items) > len(initial.model.catalog.items)
    assert get_pair_values(actual, actual.seen) == get_pair_values(expected, expected.seen)
    expected_non_positives = get_pair_values(expected, expected.non_positives)
    assert get_pair_values(actual, actual.non_positives) == expected_non_positives


@pytest.mark.parametrize("key", UPDATABLE_MODELS)
def test_update_preserves_the_original_and_round_trips_through_a_file(key, tmp_path):
    model = tagrec_cli.fit(key, Data(*generate_plays_and_tags()), **get_fast_params(key))
    interactions, tags = create_cold_start_update()
    before = model.recommend()
    updated = model.update(interactions, tags)
    pd.testing.assert_frame_equal(Recommender(model.model).recommend(), before)

    updated.save(tmp_path / "updated.npz")
    recommendations = updated.recommend(n=100)
    loaded = tagrec_cli.load(tmp_path / "updated.npz")
    pd.testing.assert_frame_equal(loaded.recommend(n=100), recommendations)
    single_threaded = Recommender(model.model, jobs=1).update(interactions, tags)
    pd.testing.assert_frame_equal(single_threaded.recommend(n=100), recommendations)
    assert recommendations.merge(interactions).empty
    assert len(recommendations) == 81 * 61 - 720 - 18
    assert len(updated.recommend(["new user", "u6"], explain=True)) == 20


@pytest.mark.parametrize(
    "key", sorted(set(UPDATABLE_MODELS) - {"pop", "random", "recent_pop", "user_pop"})
)
def test_update_learns_the_genres_of_a_new_user_and_a_new_item(key):
    model = tagrec_cli.fit(key, Data(*generate_plays_and_tags(users=200)))
    updated = model.update(*create_cold_start_update())
    items, _ = updated.top("new user", 4)
    assert [int(item[1:]) % 4 for item in items] == [1] * 4
    users = [f"u{user}" for user in range(100, 200)]
    predictions = updated.predict(pd.DataFrame({"user": users, "item": "new item"}))
    assert predictions.groupby(np.arange(100) % 4)["score"].mean().idxmax() == 2


def test_growth_accumulates_over_updates_until_a_full_fit_is_needed():
    plays, _ = generate_plays_and_tags()
    model = tagrec_cli.fit("pop", plays[:500]).update(plays[500:600])
    assert not model.needs_full_fit
    with pytest.warns(TagrecWarning, match="A full fit is due: .* 30% more pairs"):
        assert model.update(plays[600:650]).needs_full_fit


def test_update_reports_unusable_input():
    plays, tags = generate_plays_and_tags()
    model = tagrec_cli.fit("wtagmf", Data(plays, tags, filter={"min_value": 3}))
    new_tags = pd.DataFrame({"item": ["i1", "i2"], "tag": ["Genre 1", "unknown tag"]})
    with pytest.warns(TagrecWarning, match="1 tag rows are skipped.*'unknown tag'"):
        model.update(plays[:3], new_tags)
    with pytest.warns(TagrecWarning, match="items are new to the model"):
        model.update(plays.assign(item="x" + plays["item"]))
    with pytest.raises(InputError, match="value"):
        model.update(plays[["user", "item"]])
    with pytest.raises(InputError, match="was trained without tags"):
        tagrec_cli.fit("pop", plays).update(plays, tags)
    with pytest.raises(InputError, match=r"'biased_mf' cannot be updated.*Train it again"):
        tagrec_cli.fit("biased_mf", plays).update(plays)


def test_command_reads_new_interactions_with_the_training_schema(tagrec, config, tmp_path):
    (tmp_path / "log.csv").write_text(
        "a,b,c\nann,x,buy\nann,y,buy\nbob,x,buy\nbob,z,look\ncy,z,buy\n"
    )
    weights = {"buy": 5, "look": 1, "hate": -5}
    schema = {"path": "log.csv", "user": "a", "item": "b", "event": "c", "weights": weights}
    config_path = config(data={"interactions": schema}, models=["itemknn"])
    tagrec("train", "--full", "--config", config_path, "--out", "run")
    model_path = tmp_path / "run/models/itemknn/full.npz"
    (tmp_path / "new.csv").write_text("c,b,a\nbuy,x,dee\nhate,y,dee\nlook,w,ann\n")
    result = tagrec("update", model_path, "new.csv", "--out", model_path)
    assert "1 new users and 1 new items" in result.err
    items, _ = tagrec_cli.load(model_path).top("dee")
    assert sorted(items) == ["w", "z"]

    original_bytes = model_path.read_bytes()
    (tmp_path / "invalid.csv").write_text("c,b,a\nsteal,x,dee\n")
    assert "steal" in tagrec("update", model_path, "invalid.csv", "--out", model_path, status=2).err
    assert model_path.read_bytes() == original_bytes


def test_update_encodes_context_with_the_training_categories(monkeypatch):
    interactions = generate_repeat_interactions()
    deltas = []
    monkeypatch.setattr(MODELS["pop"], "refresh", lambda self, delta, rng: deltas.append(delta))
    model = tagrec_cli.fit("pop", Data(interactions, context=["mood", "weekday"]))
    model.update(interactions[:1].assign(mood="sad", time=1_600_000_000))  # a Sunday
    mood_feature, weekday_feature = model.model.catalog.features
    mood_code, weekday_code = deltas[0].added.context[0]
    assert mood_feature.categories[int(mood_code)] == "sad"
    assert weekday_feature.categories[int(weekday_code)][:3].lower() == "sun"


def create_shop_tables():
    """Return the interactions, users and items of a shop, with nonstandard column names.

    Each user buys items of one `kind`, which their `region` determines. `price` is uninformative.
    """
    rng = np.random.default_rng(0)
    user_ids = rng.integers(400, size=4000)
    item_ids = 4 * rng.integers(40, size=4000) + user_ids % 4
    interactions = pd.DataFrame({"who": user_ids, "sku": item_ids})
    users = pd.DataFrame({"who": range(400), "region": np.resize(list("abcd"), 400)})
    items = pd.DataFrame(
        {"sku": range(160), "kind": np.resize([7, 8, 9, 10], 160), "price": rng.random(160)}
    )
    items["title"] = items["sku"].map("Product {}".format)
    return interactions, users, items


def fit_shop_model(key):
    interactions, users, items = create_shop_tables()
    data = Data(
        interactions,
        items=items,
        users=users,
        columns={"user": "who", "item": "sku"},
        item_attributes=["kind", "price"],
        categorical=["kind"],
    )
    return tagrec_cli.fit(key, data)


def test_cold_start_users_and_items_are_scored_by_their_attributes():
    model = fit_shop_model("ranking_fm")
    new_ids = list("wxyz")
    new_names = list("WXYZ")
    new_items = pd.DataFrame(
        {"sku": new_ids, "kind": [7, 8, 9, 10], "price": 0.5, "title": new_names}
    )
    assert model.recommend([0, 1, 2, 3], n=1, new_items=new_items)["item"].tolist() == new_ids
    new_users = pd.DataFrame({"who": ["new user"], "region": "c"})
    updated = model.update(items=new_items, users=new_users)
    assert updated.recommend([0, 1, 2, 3], n=1, only=new_ids)["name"].tolist() == new_names
    items, _ = updated.top("new user", exclude=new_ids)
    assert {int(item) % 4 for item in items} == {2}


@pytest.mark.parametrize("key", UPDATABLE_MODELS)
def test_update_does_not_require_interactions(key):
    plays, tags = generate_plays_and_tags()
    users = pd.DataFrame({"user": ["u1", "u2"], "age": [20, 30]})
    model = tagrec_cli.fit(key, Data(plays, tags, users=users), **get_fast_params(key))
    updated = model.update(users=pd.DataFrame({"user": ["new user"], "age": 25}))
    assert updated.model.catalog.user_attributes[[-1]].toarray().tolist() == [[0.5, 0.5]]
    assert len(updated.recommend(["new user", "u1"])) == 20


def test_update_replaces_only_the_provided_attribute_values():
    model = fit_shop_model("pop")
    expected = model.model.catalog.item_attributes.toarray()
    expected[:2, :4] = [[1, 0, 0, 0], [0, 0, 0, 0]]  # ids and kinds are sorted as strings
    expected[1, 4:] = np.arange(8) == 7
    items = pd.DataFrame({"sku": [0, 1], "kind": [10, 11], "price": [np.nan, 99]})
    with pytest.warns(TagrecWarning, match="has not seen kind '11'"):
        updated = model.update(items=items)
    np.testing.assert_array_equal(updated.model.catalog.item_attributes.toarray(), expected)
    with pytest.raises(InputError, match="'price' must be numeric, not 'dear'"):
        model.update(items=pd.DataFrame({"sku": [0], "price": "dear"}))
    with pytest.raises(InputError, match="has none of the model's attributes, 'region'"):
        model.update(users=pd.DataFrame({"who": [0], "country": "a"}))


def test_commands_read_attributes_and_tags_with_the_training_schema(tagrec, config, tmp_path):
    interactions, users, items = create_shop_tables()
    items["shade"] = "red"
    items["shape"] = np.resize(["flat", "round"], 160)
    for name, table in {"interactions": interactions, "users": users, "items": items}.items():
        table.to_csv(f"{name}.csv", index=False)
    data = {
        "interactions": {"path": "interactions.csv", "user": "who", "item": "sku"},
        "tags": {"path": "items.csv", "item": "sku", "tag": ["shade", "shape"]},
        "users": {"path": "users.csv", "user": "who", "attributes": ["region"]},
        "items": {
            "path": "items.csv",
            "item": "sku",
            "name": "title",
            "attributes": ["kind"],
            "missing": ["?"],
        },
    }
    tagrec("train", "--full", "--config", config(data=data, models=["ranking_fm"]), "--out", "run")
    model_path = "run/models/ranking_fm/full.npz"

    def run_csv(command, *arguments):
        return tagrec(command, model_path, *arguments, "--format", "csv").out

    (tmp_path / "new.csv").write_text(
        "sku,title,kind,shade,shape\nx,Ex,7,red,flat\ny,Why,?,red,round\n"
    )
    output = run_csv("recommend", "--user", 0, 1, "-n", 1, "--new-items", "new.csv")
    assert [line.split(",")[2] for line in output.splitlines()] == ["item", "x", "y"]

    (tmp_path / "subset.csv").write_text("product name,sku,who\nProduct 5,5,1\n")
    assert run_csv("recommend", "--user", 0, "--only", "subset.csv").count("\n0,1,5,") == 1
    assert run_csv("predict", "subset.csv").count("\n1,5,") == 1

    (tmp_path / "new_users.csv").write_text("wer,region\nzoe,b\n")
    input_options = ["--users", "new_users.csv", "--items", "new.csv", "--tags", "new.csv"]
    command = ["update", model_path, *input_options, "--out", "new.npz"]
    assert "--set users.user=" in tagrec(*command, status=2).err
    assert "1 new users and 2 new items" in tagrec(*command, "--set", "users.user=wer").err
    recommendations = tagrec_cli.load("new.npz").recommend("zoe", only=["x", "y"])
    assert recommendations["name"].tolist() == ["Why", "Ex"]
