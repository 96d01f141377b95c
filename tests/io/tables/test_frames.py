"""`Data` infers columns as `init` does, reports its choices, and accepts a config's keys."""

import random
import warnings

import pandas as pd
import pytest

import tagrec_cli
from tagrec_cli import Data, InputError, TagrecWarning
from tagrec_cli.io.input_schema import InputSchema
from tagrec_cli.serving.inputs import read_pair_frame

PAIRS = pd.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 2, 3]})


def list_item_tags(data):
    return sorted((row.item, row.tag) for table in data._raw.tags for row in table.itertuples())


def test_columns_named_after_their_roles_cause_no_warning():
    with warnings.catch_warnings(action="error"):
        Data(
            PAIRS.assign(value=1, time=5),
            PAIRS.assign(tag="a", count=2),
            pd.DataFrame({"item": [1], "name": "A"}),
        )


def test_inferred_and_unused_columns_are_reported():
    with pytest.warns(TagrecWarning) as caught:
        data = Data(PAIRS.assign(click=[1, 0, 0, 1], slot="top"))
    assert data._raw.interactions["value"].tolist() == [1, 0, 0, 1]
    messages = [str(warning.message) for warning in caught]
    assert messages == [
        "interactions: inferred value: 'click'.",
        "interactions: unused column(s): 'slot'.",
    ]
    assert (
        "value"
        not in Data(PAIRS.assign(click=[1, 0, 0, 1]), columns={"value": None})._raw.interactions
    )


def test_sparse_columns_and_non_event_columns_stay_unused():
    frame = PAIRS.assign(rating=[5, None, None, None], type=["Playbill", "Film", "Film", "Book"])
    with pytest.warns(TagrecWarning, match="unused column\\(s\\): 'rating', 'type'"):
        assert Data(frame)._raw.interactions.shape == (4, 2)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("plays", "amounts"),
        ("cnt", "amounts"),
        ("Quantity", "amounts"),
        ("clicked", "amounts"),
        ("rating", "ratings"),
        ("value", None),
    ],
)
def test_the_column_name_determines_the_value_kind(name, expected):
    assert Data(PAIRS.assign(**{name: [1, 0, 1, 1]}))._raw.value_kind == expected


def test_an_item_with_negative_events_is_not_popular():
    log = pd.DataFrame(
        {"user": [1, 2, 3, 1, 4], "item": list("aaabc"), "how": ["ugh", "ugh", "ugh", "yay", "yay"]}
    )
    with pytest.raises(InputError, match=r"default weight: 'ugh'.*Data\(weights="):
        Data(log, columns={"event": "how"}, weights={"yay": 1})
    data = Data(log, columns={"event": "how"}, weights={"yay": 1, "ugh": -5})
    assert tagrec_cli.fit("pop", data).recommend(4, n=1)["item"].tolist() == ["b"]


def test_test_rows_are_read_by_the_training_schema():
    log = PAIRS.assign(action=["view", "buy", "view", "view"], stars=3)
    test = pd.DataFrame({"user": [1], "item": 3, "action": "buy", "stars": 1})
    data = Data(log, columns={"event": "action", "value": None}, weights={"buy": 7})
    assert data.build_dataset("ranking", test).given_test.value.tolist() == [7]


def test_a_sentinel_for_not_rated_causes_a_warning():
    frame = pd.DataFrame({"user": range(6), "item": 1, "rating": [-1, 1, 3, 4, 4, 5]})
    with pytest.warns(TagrecWarning, match=r"-1 is outside the rating scale.*'unrated: \[-1\]'"):
        Data(frame)
    assert Data(frame, unrated=[-1])._raw.interactions["value"].tolist() == [1, 3, 4, 4, 5]
    replaced = Data(frame, unrated=[-1], unrated_as=4)
    assert replaced._raw.interactions["value"].tolist() == [4, 1, 3, 4, 4, 5]


LIST_FORMATTERS = {
    "bars": "|".join,
    "commas": ", ".join,
    "semicolons": ";".join,
    "python": str,
    "tuple": lambda tags: str(tuple(tags)),
    "numpy": lambda tags: f"[{' '.join(map(repr, tags))}]",
    "numpy's scalars": lambda tags: "[" + ", ".join(f"np.str_({tag!r})" for tag in tags) + "]",
    "json": lambda tags: pd.Series(tags).to_json(orient="values"),
    "records": lambda tags: str([{"id": index, "name": tag} for index, tag in enumerate(tags)]),
    "postgres": lambda tags: (
        "{" + ",".join(f'"{tag}"' if " " in tag else tag for tag in tags) + "}"
    ),
    "r": lambda tags: (
        tags[0] if len(tags) == 1 else "c(" + ", ".join(f'"{tag}"' for tag in tags) + ")"
    ),
    "stack exchange": lambda tags: "".join(f"<{tag}>" for tag in tags),
    "list": list,
}


@pytest.mark.parametrize("notation", LIST_FORMATTERS)
def test_tag_lists_are_split_in_every_notation(notation):
    rng = random.Random(notation)
    words = ["war", "film noir", "children's", "café", "sci-fi", "AC/DC"]
    lists = [rng.sample(words, rng.randint(1, 3)) for _ in range(30)]
    tags = pd.DataFrame({"item": range(30), "tag": list(map(LIST_FORMATTERS[notation], lists))})
    assert list_item_tags(Data(PAIRS, tags)) == sorted(
        (str(item), tag) for item, item_tags in enumerate(lists) for tag in item_tags
    )


@pytest.mark.parametrize("cells", [["[ 7 12]", "[3]", "[4]"], [["7", "12"], "3", "4"]])
def test_arrays_of_numbers_and_lists_among_single_tags_are_split(cells):
    tags = pd.DataFrame({"item": range(3), "tag": cells})
    assert list_item_tags(Data(PAIRS, tags)) == [("0", "12"), ("0", "7"), ("1", "3"), ("2", "4")]


def test_commas_within_tags_are_kept():
    tags = pd.DataFrame({"item": [1, 2], "tag": ["Paris, France", "sad, but true"]})
    assert list_item_tags(Data(PAIRS, tags)) == [("1", "Paris, France"), ("2", "sad, but true")]
    assert list_item_tags(Data(PAIRS, tags.assign(tag="a|b"), tag_separator="")) == [
        ("1", "a|b"),
        ("2", "a|b"),
    ]
    assert list_item_tags(Data(PAIRS, tags[:1].assign(tag="a/b"), tag_separator="/")) == [
        ("1", "a"),
        ("1", "b"),
    ]


def test_several_tag_tables_are_combined():
    user_tags = PAIRS[:2].assign(tag="fun", time=["1970-01-02", None])
    shop = pd.DataFrame({"item": [3], "kind": "Drama", "brand": "Acme", "title": "Three"})
    data = Data(PAIRS, [user_tags, shop], shop, columns={"tag": ["kind", "brand"]})
    assert list_item_tags(data) == [
        ("1", "fun"),
        ("2", "fun"),
        ("3", "brand:Acme"),
        ("3", "kind:Drama"),
    ]
    assert data._raw.tags[0]["time"].fillna(-1).tolist() == [86400, -1]
    with pytest.raises(InputError, match="no column 'brnd'"):
        Data(PAIRS, [user_tags, shop], columns={"tag": ["kind", "brnd"]})


def test_an_item_is_found_by_its_title():
    titles = ["Matrix, The (1999)", "Matrix Reloaded, The (2003)", "Heat (1995)", "Heat (1972)"]
    pairs = pd.DataFrame({"user": [1, 1, 2, 2], "item": [1, 2, 3, 4]})
    model = tagrec_cli.fit(
        "itemknn", Data(pairs, items=pd.DataFrame({"item": [1, 2, 3, 4], "name": titles}))
    )
    for title in ("The Matrix", "matrix", "The Matrix (1999)", "Matrix, The"):
        assert model.recommend(items=title, n=1)["item"].tolist() == ["2"]
    by_title, by_id = (
        model.predict(pd.DataFrame({"user": [1], "item": item})) for item in ("The Matrix", 1)
    )
    assert by_title["score"].equals(by_id["score"])
    with pytest.raises(InputError, match=r"'3' is 'Heat \(1995\)', '4' is 'Heat \(1972\)'"):
        model.recommend(items="Heat")
    assert model.recommend(items="Heat (1972)", n=1)["item"].tolist() == ["3"]


def test_predict_scores_every_row_or_raises():
    model = tagrec_cli.fit("pop", PAIRS)
    assert model.predict(PAIRS.astype(float).astype(str))["score"].equals(
        model.predict(PAIRS)["score"]
    )
    with pytest.raises(InputError, match="row 1 has no id"):
        model.predict(pd.DataFrame({"user": [1, None, 2], "item": 2}))


def test_pairs_keep_their_timestamps_only_if_all_parse():
    assert (
        read_pair_frame(PAIRS.assign(timestamp=10**9), InputSchema(), [], {})[0]["time"].tolist()
        == [10**9] * 4
    )
    for times in ("01/02/2024", [10**9] * 3 + [None]):
        with pytest.warns(TagrecWarning, match="The timestamps are ignored"):
            rows, _ = read_pair_frame(PAIRS.assign(timestamp=times), InputSchema(), [], {})
        assert rows.shape == (4, 2)


@pytest.mark.parametrize("column", ["author", "authors", "category"])
def test_names_with_a_comma_are_not_split(column):
    names = [f"Surname{index % 10}, Given{index % 3}" for index in range(30)]
    data = Data(PAIRS, pd.DataFrame({"item": range(30), column: names}), columns={"tag": column})
    assert {tag for _, tag in list_item_tags(data)} == set(names)


def test_a_missing_list_gives_no_tag():
    tags = pd.DataFrame({"item": [1, 2], "tag": ["a|b", r"\N"]})
    assert list_item_tags(Data(PAIRS, tags)) == [("1", "a"), ("1", "b")]


def test_the_name_field_of_a_record_is_the_tag():
    assert list_item_tags(
        Data(PAIRS, pd.DataFrame({"item": [1], "tag": [[{"id": 7, "name": "war"}]]}))
    ) == [("1", "war")]
    with pytest.raises(InputError, match="not strings or numbers"):
        Data(PAIRS, pd.DataFrame({"item": [1], "tag": [{"war": 2}]}))


def test_a_column_named_after_its_role_takes_precedence():
    model = tagrec_cli.fit("pop", PAIRS)
    assert model.predict(PAIRS.assign(user_id=2, item_id=1)).equals(model.predict(PAIRS))
    assert "time" not in Data(PAIRS.assign(time=30), columns={"value": "time"})._raw.interactions


def test_a_named_index_counts_as_columns():
    assert Data(PAIRS.set_index(["user", "item"]))._raw.interactions.equals(
        Data(PAIRS)._raw.interactions
    )


def test_intervals_are_categories():
    data = Data(PAIRS.assign(heat=pd.cut([1, 2, 8, 9], [0, 5, 10])), context="heat")
    assert data._raw.context["heat"].tolist() == ["(0, 5]", "(0, 5]", "(5, 10]", "(5, 10]"]


@pytest.mark.parametrize(
    ("column", "keys"),
    [({"value": [1, 2, 3, 0]}, {"unrated": [0]}), ({"event": "buy"}, {"weights": {"buy": 2}})],
)
def test_test_rows_may_lack_the_value(column, keys):
    assert Data(PAIRS.assign(**column), **keys).build_dataset(
        "ranking", PAIRS[:1]
    ).given_test.value.tolist() == [1]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame(), "which column holds the users"),
        (pd.DataFrame(1, range(20), range(20)), r"looks like a matrix.*Data\(columns="),
        (PAIRS.assign(item=pd.Series(["\udcff"] * 4, dtype=object)), "cannot be read"),
        (PAIRS.assign(event=["view", "rate"] * 2), r"columns=\{'event': None\}"),
    ],
)
def test_invalid_frames_are_rejected(frame, message):
    with pytest.raises(InputError, match=message):
        Data(frame)
