"""Attributes of users and items: parsing, splitting and encoding."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import generate_plays_and_tags

from tagrec_cli import Data, InputError, fit, load
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.datasets import DATASETS
from tagrec_cli.experiment.prepared_data import compute_fingerprint
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.io.encode import encode_dataset

PLAYS = pd.DataFrame({"user": ["a", "b", "c"], "item": ["x", "y", "y"]})


def decode_attributes(ids, matrix, encoders):
    """Return each entity's nonzeros by column name: `zone=7`, or `age~25` for the knot at 25."""
    names = []
    for encoder in encoders:
        if encoder.categories is None:
            names += [f"{encoder.name}~{knot:g}" for knot in encoder.levels]
        else:
            names += [f"{encoder.name}={category}" for category in encoder.categories]
    return {
        entity_id: {names[index]: round(float(row[index]), 2) for index in np.flatnonzero(row)}
        for entity_id, row in zip(ids, matrix.toarray(), strict=True)
    }


def decode_users(catalog):
    matrix = catalog.get_user_attributes(np.arange(len(catalog.all_users)))
    return decode_attributes(catalog.all_users, matrix, catalog.user_encoders)


def decode_items(catalog):
    return decode_attributes(catalog.items, catalog.item_attributes, catalog.item_encoders)


def test_categories_numbers_codes_and_missing_values():
    user_table = pd.DataFrame(
        {"user": ["c", "a", "b", "other"], "age": [30, 20, -1, 99], "zone": [7, 7, 8, 9]}
    )
    item_table = pd.DataFrame(
        {"item": ["x", "x", "x", "y"], "genre": ["war", "love", "war", None], "price": [1, 3, 3, 5]}
    )
    keys = {"item_attributes": ["genre", "price"], "categorical": ["zone"], "missing": [-1]}
    catalog = get_catalog(
        Data(PLAYS, users=user_table, items=item_table, **keys).build_dataset("ranking")
    )
    assert decode_users(catalog) == {
        "a": {"age~20": 1, "zone=7": 1},
        "b": {"zone=8": 1},
        "c": {"age~30": 1, "zone=7": 1},
    }
    assert decode_items(catalog) == {
        "x": {"genre=love": 0.71, "genre=war": 0.71, "price~2": 1},
        "y": {"price~5": 1},
    }
    assert catalog.item_names is None


@pytest.mark.parametrize(
    "genres",
    [
        ["war|love", "love"],
        ["war, love", "love"],
        ["love; war", "love;"],
        ["['war', 'love']", "['love']"],
        [["war", "love"], ["love"]],
        [[{"name": "war"}, {"name": "love"}], [{"name": "love"}]],
    ],
)
def test_a_list_in_a_cell_gives_each_of_its_categories(genres):
    item_table = pd.DataFrame(
        {"item": ["x", "y"], "price": ["1,5", "2,5"], "genres": genres, "to": ["a", "a|b|c|d"]}
    )
    catalog = get_catalog(
        Data(PLAYS, items=item_table, item_attributes=["price", "genres", "to"]).build_dataset(
            "ranking"
        )
    )
    assert decode_items(catalog) == {
        "x": {"price~1.5": 1, "genres=love": 0.71, "genres=war": 0.71, "to=a": 1},
        "y": {"price~2.5": 1, "genres=love": 1, "to=a": 0.5, "to=b": 0.5, "to=c": 0.5, "to=d": 0.5},
    }


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["a|b", None], "", {"kinds=a|b": 1}),
        (["a/b", "NA"], "/", {"kinds=a": 0.71, "kinds=b": 0.71}),
        (["Austen, Jane", "Eliot, George"], None, {"kinds=Austen, Jane": 1}),
        (["1,5", "2,5"], ",", {"kinds~1.5": 1}),
        (["1 2", "7"], " ", {"kinds=1": 0.71, "kinds=2": 0.71}),
        (["1e-1", "2e-1"], "|", {"kinds~0.1": 1}),
        (["1,000,000+", "1,000+"], None, {"kinds=1,000,000+": 1}),
        (["[0, 18]", "[18, 25]"], None, {"kinds=[0, 18]": 1}),
        ([[7, 8], []], None, {"kinds=7": 0.71, "kinds=8": 0.71}),
    ],
)
def test_only_list_like_cells_are_split(cells, separator, expected):
    item_table = pd.DataFrame({"item": ["x", "y"], "kinds": cells})
    data = Data(PLAYS, items=item_table, item_attributes=["kinds"], list_separator=separator)
    assert decode_items(get_catalog(data.build_dataset("ranking")))["x"] == expected


@pytest.mark.parametrize(
    "vectors", [["[0.1, 0.5, -0.2]", "[1.5, 0.25, 0.3]"], [[0.1, 0.5], [1.5, 0.25]]]
)
def test_float_vectors_are_rejected(vectors):
    with pytest.raises(InputError, match=r"'kinds' has lists of floats.*'embedding'"):
        Data(
            PLAYS,
            items=pd.DataFrame({"item": ["x", "y"], "kinds": vectors}),
            item_attributes=["kinds"],
        )


@pytest.mark.parametrize(
    ("cells", "separator", "later_cells", "expected"),
    [
        (["a|b", "c"], None, ["a|c", "a", "b", "c", "d"], ["a", "c"]),
        (["a/b", "c"], "/", ["a/c"], ["a", "c"]),
        (["a|b", "c"], "", ["a|b"], ["a|b"]),
        (["a, b", "c, a", "b"], None, ["a, c", "d; e"], ["a", "c"]),
        (["['a', 'b']", "['c']"], None, ["['a', 'c']", "a", "b", "c", "d"], ["a", "c"]),
        (["a", "b"], None, [["a", "b"]], ["a", "b"]),
        (["Paris", "London"], None, ["Paris, Texas"], []),
        (["[18-25]", "50+", "<18"], None, ["[18-25]"], ["[18-25]"]),
    ],
)
def test_a_later_table_is_split_by_the_training_separator(cells, separator, later_cells, expected):
    item_table = pd.DataFrame({"item": ["x", "y", "y"][: len(cells)], "kinds": cells})
    fit(
        "ranking_fm",
        Data(PLAYS, items=item_table, item_attributes=["kinds"], list_separator=separator),
    ).save("m.npz")
    updated = load("m.npz").update(
        items=pd.DataFrame({"item": list("pqrst")[: len(later_cells)], "kinds": later_cells})
    )
    assert list(decode_items(updated.model.catalog)["p"]) == [
        f"kinds={category}" for category in expected
    ]


def test_each_column_of_a_later_table_keeps_its_own_separator():
    item_table = pd.DataFrame(
        {"item": ["x", "y"], "kind": ["a|b", "c|d"], "author": ["Austen, Jane", "Eliot, George"]}
    )
    model = fit("ranking_fm", Data(PLAYS, items=item_table, item_attributes=["kind", "author"]))
    updated = model.update(
        items=pd.DataFrame({"item": ["p"], "kind": ["a|d"], "author": ["Austen, Jane"]})
    )
    assert decode_items(updated.model.catalog)["p"] == {
        "kind=a": 0.71,
        "kind=d": 0.71,
        "author=Austen, Jane": 1,
    }


def test_a_number_is_interpolated_between_knots_and_an_outlier_is_clipped():
    ages = np.append(np.random.default_rng(0).uniform(10, 70, 299), 900)
    user_table = pd.DataFrame({"user": np.arange(300), "age": ages})
    catalog = get_catalog(
        Data(user_table[["user"]].assign(item="x"), users=user_table).build_dataset("ranking")
    )
    knots = catalog.user_encoders[0].levels
    assert len(knots) == 8 and knots[-1] < 70
    expected = ages[catalog.users.astype(int)].clip(knots[0], knots[-1])
    assert catalog.user_attributes @ knots == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    "method", ["random", "temporal", "leave_one_out", "cold_user", "cold_item"]
)
def test_attributes_stay_with_their_entities_and_only_training_values_get_columns(method):
    plays, _ = generate_plays_and_tags()
    plays.loc[plays["user"] == "u7", "time"] = 1_700_000_000  # a cold-start user

    def make_table(entity_type):
        ids = plays[entity_type].unique()
        return pd.DataFrame(
            {
                entity_type: ids,
                "own": ids,
                "group": [f"g{int(entity_id[1:]) % 4}" for entity_id in ids],
            }
        )

    keys = {
        "users": make_table("user"),
        "items": make_table("item"),
        "item_attributes": ["own", "group"],
    }
    data = Data(plays, filter={"min_item": 9}, **keys).build_dataset("ranking")
    train = make_split(data, SplitSpec(method=method), 0).train
    catalog = get_catalog(train)
    trained = {*train.users[train.rows.user], *train.items[train.rows.item]}
    actual = decode_users(catalog) | decode_items(catalog)
    assert method in ("random", "leave_one_out") or actual.keys() > trained
    for entity_id, columns in actual.items():
        assert columns == {f"group=g{int(entity_id[1:]) % 4}": 1} | (
            {f"own={entity_id}": 1} if entity_id in trained else {}
        )
    assert not catalog.get_user_attributes(np.array([-1])).nnz


def test_the_fingerprint_depends_on_attribute_values_but_not_on_row_order():
    user_table = pd.DataFrame({"user": ["a", "b"], "age": [20, 30]})
    tables = user_table, user_table[::-1], user_table.assign(age=[20, 31])
    first, reordered, changed = (
        compute_fingerprint(Data(PLAYS, users=table).build_dataset("ranking")) for table in tables
    )
    assert first == reordered != changed


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"users": pd.DataFrame({"user": ["p", "q"], "age": [1, 2]})}, "0 of its 2 users"),
        ({"users": pd.DataFrame({"who": ["a"], "age": [1]})}, "no column 'user'"),
        (
            {"users": pd.DataFrame({"user": ["a"], "age": [1]}), "user_attributes": ["agee"]},
            "Did you mean 'age'",
        ),
        ({"item_attributes": ["price"]}, "needs the table items"),
    ],
)
def test_invalid_tables_are_rejected(keys, message):
    with pytest.raises(InputError, match=message):
        Data(PLAYS, **keys)


def load_built_in_catalog(name, contents, task="rating", **keys):
    for file, content in contents.items():
        Path(file).write_text(content, encoding="utf-8")
    source = DATASETS[name]
    spec = DataSpec(dataset=name, **keys)
    raw = source.read({file: Path(file) for file in contents}, spec)
    raw = raw.select_attributes(source.resolve_attributes(spec))
    return get_catalog(encode_dataset(raw, task, source.resolve_context(spec, task)))


def test_frappe_has_cost_as_an_attribute_and_not_as_context():
    contents = {
        "frappe.csv": "user\titem\tcnt\tdaytime\tweekday\tisweekend"
        "\thomework\tcost\tweather\tcountry\tcity\n"
        "5\t0\t3\tnoon\tmonday\tworkday\tunknown\tpaid\tsunny\tOz\t0\n"
        "5\t0\t4\tnight\tmonday\tworkday\thome\tpaid\tsunny\tOz\t9\n"
        "6\t1\t1\tnoon\tmonday\tworkday\thome\tfree\tsunny\tOz\t9\n",
        "meta.csv": "item\tcategory\tdownloads\tdeveloper\tlanguage\tname\trating\n"
        "0\tToys\t10,000+\tAcme\ten\tYo-yo\t4.5\n1" + "\tunknown" * 6 + "\n",
    }
    catalog = load_built_in_catalog(
        "frappe", contents, "ranking", attributes=["cost", "category", "rating"]
    )
    assert catalog.seen.toarray().tolist() == [[7, 0], [0, 1]]
    assert catalog.item_names.tolist() == ["Yo-yo", ""]
    assert decode_items(catalog) == {
        "0": {"category=Toys": 1, "rating~4.5": 1, "cost=paid": 1},
        "1": {"cost=free": 1},
    }
    categories = {feature.name: feature.categories for feature in catalog.features}
    assert "cost" not in categories and (categories["homework"], categories["city"]) == (
        ("home",),
        ("9",),
    )


def test_tripadvisor_has_attributes_only_if_requested():
    header = (
        "UserID,ItemID,Rating,UserState,UserTimeZone,ItemCity,ItemState,ItemTimeZone,TripType\n"
    )
    contents = {
        "Data_TripAdvisor_v2.csv": header
        + "A,1,5,XX,EAST,OZ,YY,WEST,SOLO\nA,2,3,XX,EAST,UR,YY,WEST,FAMILY\n"
    }
    assert decode_users(load_built_in_catalog("tripadvisor", contents)) == {"A": {}}
    catalog = load_built_in_catalog("tripadvisor", contents, attributes=True)
    assert [feature.name for feature in catalog.features] == ["TripType"]
    assert decode_users(catalog) == {"A": {"UserState=XX": 1, "UserTimeZone=EAST": 1}}
    assert decode_items(catalog)["2"] == {
        "ItemCity=UR": 1,
        "ItemState=YY": 1,
        "ItemTimeZone=WEST": 1,
    }
    with pytest.raises(InputError, match="Did you mean 'ItemCity'"):
        load_built_in_catalog("tripadvisor", contents, attributes=["ItemCty"])


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        (
            "ml-100k",
            {
                "u.data": "2\t7\t5\t9\n",
                "u.item": "7|End (1901)||||0|1|0|1\n",
                "u.user": "2|18|F|7|04002\n",
            },
        ),
        (
            "ml-1m",
            {
                "ratings.dat": "2::7::5::9\n",
                "movies.dat": "7::End (1901)::Action|Animation\n",
                "users.dat": "2::F::18::7::04002\n",
            },
        ),
    ],
)
def test_movielens_has_user_and_item_attributes(name, contents):
    catalog = load_built_in_catalog(name, contents, attributes=True)
    age = "age~18" if name == "ml-100k" else "age=18-24"
    assert decode_users(catalog) == {"2": {age: 1, "gender=F": 1, "occupation=7": 1, "region=0": 1}}
    assert decode_items(catalog) == {
        "7": {"year~1901": 1, "genre=Action": 0.71, "genre=Animation": 0.71}
    }


def test_a_config_reads_attributes_and_exports_them(tagrec):
    generate_plays_and_tags()[0].to_csv("plays.csv", index=False)
    Path("people.csv").write_text("who;age;land\nu1;20,5;de\nu2;?;NA\n")
    Path("things.csv").write_text('id,title,brand\ni1,One,"Smith, Sons"\n')
    Path("c.yaml").write_text(
        "data:\n"
        "  interactions: {path: plays.csv, user: user, item: item, time: time}\n"
        "  users: {path: people.csv, user: who, attributes: [age, land], missing: ['?']}\n"
        "  items: {path: things.csv, item: id, name: title, attributes: [brand]}\n"
        "split: {repeats: 1}\nmodels: [pop]\n"
    )
    assert (
        "people.csv: 2 of its 2 users"
        in tagrec("prepare", "--config", "c.yaml", "--export", "out").err
    )
    (directory,) = {path.parent for path in Path("out").rglob("train.csv")}
    assert pd.read_csv(directory / "user_attributes.csv").values.tolist() == [
        ["u1", "age", "20.5"],
        ["u1", "land", "de"],
    ]
    assert pd.read_csv(directory / "item_attributes.csv").values.tolist() == [
        ["i1", "brand", "Smith, Sons"]
    ]
    assert all(
        pd.read_csv(directory / name).columns[-1] == "time" for name in ("train.csv", "test.csv")
    )


def test_init_accepts_a_list_column_as_an_attribute(tagrec):
    generate_plays_and_tags()[0].to_csv("plays.csv", index=False)
    pd.DataFrame({"item": ["i1", "i2"], "genres": [["war", "love"], []]}).to_parquet(
        "things.parquet"
    )
    tagrec("init", "plays.csv", "--items", "things.parquet", "--attribute", "genres")
    tagrec("prepare", "--config", "tagrec.yaml", "--set", "split.repeats=1", "--export", "out")
    exported = pd.read_csv("out/split_0/item_attributes.csv")
    assert exported.values.tolist() == [["i1", "genres", "love"], ["i1", "genres", "war"]]


def test_a_file_of_new_items_is_split_by_the_training_separator(tagrec):
    generate_plays_and_tags()[0].to_csv("plays.csv", index=False)
    Path("things.csv").write_text("item,genres\ni1,war|love\ni2,love\n")
    Path("new.csv").write_text("item,genres\nn1,love|war\n")
    tagrec("init", "plays.csv", "--items", "things.csv", "--attribute", "genres")
    model = tagrec(
        "train", "--config", "tagrec.yaml", "--full", "--set", "models=[ranking_fm]"
    ).out.strip()
    assert "n1" in tagrec("recommend", model, "--user", "u1", "--new-items", "new.csv").out


def test_a_misspelled_categorical_is_rejected():
    rows = pd.DataFrame({"user": [1, 2], "item": [3, 4]})
    user_table = pd.DataFrame({"user": [1, 2], "job": [7, 9]})
    (job,) = (
        Data(rows, users=user_table, categorical="job").build_dataset("ranking").user_attributes
    )
    assert job.categories.tolist() == ["7", "9"]
    Data(rows.assign(day=1), categorical="day")  # an unused column may be listed
    with pytest.raises(InputError, match=r"categorical has 'jobs'.*mean 'job'"):
        Data(rows, users=user_table, categorical="jobs")
