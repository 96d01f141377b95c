"""The rules `where` and `max_per`, and the rules of `similar`, against pandas references."""

import json
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from generated import generate_plays_and_tags

import tagrec_cli
from tagrec_cli import Data, InputError, Recommender, TagrecWarning
from tagrec_cli.serving import quotas

PLAYS, TAGS = generate_plays_and_tags(users=120)
ITEM_COUNT = 64  # the last four have no interactions
USERS = ["u1", "u2", "u3"]


def generate_items():
    """Return attributes with outliers, missing values, lists, and a category of one unsold item."""
    rng = np.random.default_rng(0)
    items = pd.DataFrame(
        {
            "item": [f"i{index}" for index in range(ITEM_COUNT)],
            "price": rng.uniform(1, 60, ITEM_COUNT).round(2),
            "brand": rng.choice(["OPI", "opi", "Essie", "A|B", "Größe"], ITEM_COUNT),
            "colors": [
                rng.choice(["red", "green", "blue", "pink"], rng.integers(3), False).tolist()
                for _ in range(ITEM_COUNT)
            ],
        }
    )
    items.loc[:5, "price"] = [29.99, 30, 30.01, 5000, 9000, np.nan]
    items.loc[[6, 63], "brand"] = [None, "Rare"]
    return items


ITEMS = generate_items()
BRANDS = ITEMS["brand"].str.casefold()
ATTRIBUTES = ["price", "brand", "colors"]


def fit_model(key, items=ITEMS, **options):
    return tagrec_cli.fit(key, Data(PLAYS, TAGS, items, item_attributes=ATTRIBUTES), **options)


@pytest.fixture(scope="module", params=["wrmf", "itemknn"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("rules") / "model.npz"
    fit_model(request.param).save(path)
    return tagrec_cli.load(path)


def find_matches(model, where, **options):
    return set(model.recommend(anonymous=True, n=999, where=where, **options)["item"])


def apply_quotas(ranking, max_per, n):
    """Return the first `n` ids of `ranking` that stay within `max_per`."""
    cells = ITEMS.assign(brand=BRANDS).explode("colors").melt("item", list(max_per)).dropna()
    keys_by_item = defaultdict(set)
    for item, name, value in cells.itertuples(index=False):
        keys_by_item[item].add((name, value))
    counts = Counter()
    selected = []
    for item in ranking:
        if all(counts[key] < max_per[key[0]] for key in keys_by_item[item]):
            counts.update(keys_by_item[item])
            selected.append(item)
    return selected[:n]


@pytest.mark.parametrize(
    ("where", "is_expected"),
    [
        ("price<30", ITEMS["price"] < 30),
        (" Price <= 30 ", ITEMS["price"] <= 30),
        ("price>5000", ITEMS["price"] > 5000),
        ("price>=5e3", ITEMS["price"] >= 5000),
        ("price=29.99|30.01", ITEMS["price"].isin([29.99, 30.01])),
        ("price!=30", ITEMS["price"] != 30),
        ("brand=oPi", BRANDS == "opi"),
        ("brand==GRÖSSE", BRANDS == "grösse"),
        ("brand=rare", BRANDS == "rare"),
        ("brand=a|b", BRANDS == "a|b"),
        ("brand=opi | essie", BRANDS.isin(["opi", "essie"])),
        ("brand!=opi", BRANDS != "opi"),
        ("colors=red", ITEMS["colors"].map(lambda colors: "red" in colors)),
        ("colors!=red", ITEMS["colors"].map(lambda colors: "red" not in colors)),
        (["price>10", "price<50", "brand=opi"], ITEMS["price"].between(10, 50) & (BRANDS == "opi")),
    ],
)
def test_where_keeps_the_top_items_that_pass(model, where, is_expected):
    expected_items = set(ITEMS["item"][is_expected])
    assert find_matches(model, where) == expected_items != set()
    ranking, _ = model.top("u1", 999)
    expected = [item for item in ranking if item in expected_items][:5]
    assert model.top("u1", 5, where=where)[0] == expected


def test_float32_prices_compare_as_written():
    model = fit_model("pop", ITEMS.astype({"price": np.float32}))
    assert find_matches(model, "price=29.99") == {"i0"}


@pytest.mark.parametrize("extra_candidates", [0, 40])
@pytest.mark.parametrize("max_per", [{"brand": 1}, {"brand": 2}, {"colors": 2, "brand": 3}])
def test_max_per_equals_a_scan_of_the_full_ranking(model, max_per, extra_candidates, monkeypatch):
    monkeypatch.setattr(quotas, "EXTRA_CANDIDATES", extra_candidates)
    actual = model.recommend(USERS, 8, max_per=max_per, where="price>5")
    for user in USERS:
        expected = apply_quotas(model.top(user, 999, where="price>5")[0], max_per, 8)
        assert actual["item"][actual["user"] == user].tolist() == expected
        assert model.top(user, 8, max_per=max_per, where="price>5")[0] == expected
    expected = apply_quotas(model.similar("i1", 999)["similar"], max_per, 8)
    assert model.similar("i1", 8, max_per=max_per)["similar"].tolist() == expected


def test_diversity_stays_within_the_quotas(model):
    items = model.recommend("u1", 6, max_per={"brand": 2}, diversity=0.8)["item"].tolist()
    assert len(items) == 6
    assert apply_quotas(items, {"brand": 2}, 6) == items


@pytest.mark.parametrize("queries", [["i1"], ITEMS["item"][:30].tolist()])
def test_similar_applies_rules_before_the_cutoff(model, queries):
    full_ranking = model.similar(queries, 999)
    tagged_items = set(TAGS["item"][TAGS["tag"] == "genre 2"])
    subset = set(ITEMS["item"][::3])
    for rules, allowed_items in [
        ({"only": subset}, subset),
        ({"exclude": subset}, set(ITEMS["item"]) - subset),
        ({"with_tags": "genre 2"}, tagged_items),
        ({"without_tags": "genre 2"}, set(ITEMS["item"]) - tagged_items),
        ({"where": "brand=opi"}, set(ITEMS["item"][BRANDS == "opi"])),
    ]:
        expected = full_ranking[full_ranking["similar"].isin(allowed_items)].groupby("item").head(4)
        actual = model.similar(queries, 4, **rules)
        assert actual["similar"].tolist() == expected["similar"].tolist()
        assert actual["rank"].tolist() == [1, 2, 3, 4] * len(queries)


def test_similar_gives_one_item_the_list_of_a_batch(model):
    batch = model.similar(n=5).query("item == 'i1'")
    single = model.similar("i1", 5)
    assert single["similar"].tolist() == batch["similar"].tolist()
    np.testing.assert_allclose(single["score"], batch["score"], rtol=1e-5)


def test_rules_narrow_the_mask_of_the_ranker(model):
    recommender = Recommender(model.model)
    recommender._ranker.allowed = np.isin(model.model.catalog.items, ["i0", "i3", "i5", "i9"])
    assert set(recommender.similar("i1")["similar"]) <= {"i0", "i3", "i5", "i9"}
    assert set(recommender.similar("i1", exclude="i5")["similar"]) <= {"i0", "i3", "i9"}
    assert find_matches(recommender, "price>100") == {"i3"}


def test_similar_lists_an_item_only_from_its_launch_time(monkeypatch):
    launch_time = pd.Timestamp("2100-01-01")
    items = ITEMS[["item"]].assign(launched=pd.Timestamp("2000-01-01"))
    items.loc[5, "launched"] = launch_time
    model = tagrec_cli.fit("wrmf", Data(PLAYS, items=items, available_from="launched"))
    assert model.similar("i1", only=["i5", "i9"])["similar"].tolist() == ["i9"]
    assert len(model.audience("i5")) == 10  # a mailing may precede the launch
    monkeypatch.setattr("time.time", launch_time.timestamp)
    assert "i5" in set(model.similar("i1", 999)["similar"])


def test_an_update_replaces_exact_values(model):
    outlier = model.update(items=pd.DataFrame({"item": ["i4"], "price": [9500]}))
    assert find_matches(outlier, "price>9000") == {"i4"}  # its encoding is unchanged
    assert find_matches(model, "price>9000") == set()
    changes = {
        "item": ["i3", "i63", "new"],
        "price": [None, 0.25, 0.5],
        "brand": ["Fresh", "ESSIE", "fresh"],
        "colors": [["gold", "red"], [], ["gold"]],
    }
    model.update(items=pd.DataFrame(changes)).save("updated.npz")
    updated = tagrec_cli.load("updated.npz")
    assert find_matches(updated, "brand=fresh") == {"i3", "new"}
    assert find_matches(updated, ["price<1", "brand=essie"]) == {"i63"}
    assert find_matches(updated, ["price=5000", "colors=gold", "colors=red"]) == {"i3"}
    assert find_matches(updated, "brand=rare") == set()


def test_new_items_are_filtered_by_their_own_values():
    model = fit_model("itemknn")
    tags = pd.DataFrame({"item": ["a", "b", "c", "i63"], "tag": "genre 1"})
    attributes = pd.DataFrame({"item": ["a", "b"], "price": [0.5, 7000], "brand": "Fresh"})
    options = {"new_items": [tags, attributes], "among_old": True}
    assert find_matches(model, "price>6000", **options) == {"b", "i4"}
    assert find_matches(model, "brand=rare", **options) == {"i63"}
    assert len(find_matches(model, "brand=fresh", max_per={"brand": 1}, **options)) == 1


def test_a_category_path_is_one_value_and_matches_by_its_steps():
    paths = ["Shop > Hair > Care", "Shop > Skin > Care", "Shop > Skin > Masks"]
    items = ITEMS[["item"]].assign(path=np.resize(paths, ITEM_COUNT))
    data = Data(PLAYS, items=items, item_attributes=["path"], list_separator=" > ")
    model = tagrec_cli.fit("pop", data)
    assert find_matches(model, "path=shop > skin > care") == set(items["item"][1::3])
    assert find_matches(model, "path=Shop » Skin » Care") == set(items["item"][1::3])
    assert find_matches(model, "path!=care") == set(items["item"][2::3])
    selected, _ = model.top("u1", max_per={"path": 2})
    assert Counter(items.set_index("item")["path"][selected]) == dict.fromkeys(paths, 2)


def test_the_steps_of_different_paths_do_not_combine():
    paths = ["Men > Shoes|Women > Bags", "Women > Shoes", "Women > Bags"]
    items = ITEMS[["item"]].assign(path=np.resize(paths, ITEM_COUNT))
    model = tagrec_cli.fit("pop", Data(PLAYS, items=items, item_attributes=["path"]))
    assert find_matches(model, "path=Women > Shoes") == set(items["item"][1::3])
    with pytest.raises(tagrec_cli.InputError, match="Shoes > Women"):
        model.top("u1", where="path=Shoes > Women")
    selected, _ = model.top("u1", max_per={"path": 1})
    selected_paths = items.set_index("item")["path"][selected].str.split("|").explode()
    assert selected_paths.is_unique and {"Women > Shoes", "Women > Bags"} <= set(selected_paths)


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": "price"}, "'price' is not a comparison"),
        ({"where": "price<"}, "'price<' is not a comparison"),
        ({"where": "prize<3"}, "no item attribute 'prize'. Did you mean 'price'"),
        ({"where": "price<1+1"}, "'1\\+1' is not a number"),
        ({"where": "price<nan"}, "'nan' is not a number"),
        ({"where": "brand<3"}, "is categorical"),
        ({"where": "brand=opy"}, "no item has the brand 'opy'. Its most common values are '"),
        ({"max_per": {"brand": 0}}, "integers of at least 1"),
        ({"max_per": "brand=2"}, "must map attribute names"),
        ({"max_per": {"size": 1}}, "max_per: the model has no item attribute 'size'"),
    ],
)
def test_invalid_rules_are_rejected(model, rules, message):
    with pytest.raises(InputError, match=message):
        model.top("u1", **rules)


def test_unusable_rules_name_their_cause(model):
    with pytest.warns(TagrecWarning, match="no item has the brand 'opy'"):
        assert len(find_matches(model, "brand!=opy")) == ITEM_COUNT
    with pytest.raises(InputError, match="'only' applies to similar items, not to similar users"):
        model.similar(users="u1", only=[])
    with pytest.raises(InputError, match=r"List it under data\.items\.attributes"):
        tagrec_cli.fit("pop", PLAYS).top("u1", where="price<3")
    with pytest.raises(InputError, match="no 'attributes' under 'without'"):
        fit_model("pop", without=["attributes"]).top("u1", where="price<3")
    released_catalog = replace(model.model.catalog, item_attribute_values=None)
    with pytest.raises(InputError, match="from an earlier release"):
        Recommender(model.model.copy_with_catalog(released_catalog)).top("u1", where="price<3")


def test_the_commands_take_the_rules(model, tagrec):
    model.save("model.npz")
    ITEMS[["item"]][:20].to_csv("sold_out.csv", index=False)
    options = ["--where", "price>5", "colors!=red", "--max-per", "brand=2", "--format", "jsonl"]
    options += ["--exclude", "sold_out.csv", "--without-tag", "genre 0"]
    rules = {"where": ["price>5", "colors!=red"], "max_per": {"brand": 2}}
    rules |= {"exclude": ITEMS["item"][:20], "without_tags": "genre 0"}
    for command, query, column, expected in [
        ("recommend", ["--user", "u1"], "item", model.recommend("u1", **rules)),
        ("similar", ["--item", "i1"], "similar", model.similar("i1", **rules)),
    ]:
        lines = tagrec(command, "model.npz", *query, *options).out.splitlines()
        assert [json.loads(line)[column] for line in lines] == expected[column].tolist() != []
    result = tagrec("similar", "model.npz", "--all", "--max-per", "brand=x", status=2)
    assert "the count of 'brand' must be an integer" in result.err
