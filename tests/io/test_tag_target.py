"""`target: tag`: tag recommendation as context-aware ranking."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import generate_plays_and_tags

import tagrec_cli
from tagrec_cli import Data, InputError, TagrecWarning
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.models import MODELS
from tagrec_cli.serving.request import Request
from tagrec_cli.serving.tag_suggestions import recommend_tags


def collect_posts(split, rows):
    items = np.array(split.train.features[0].categories)[rows.context[:, 0].astype(int)]
    return set(zip(split.users[rows.user], items, strict=True))


def test_tags_become_items_and_a_post_has_the_timestamp_of_its_last_tag():
    tags = pd.DataFrame(
        {
            "user": "a",
            "item": ["x", "x", "y"],
            "tag": ["Jazz", "live", "jazz "],
            "time": [1e9, 2e9, 1e9],
        }
    )
    genres = pd.DataFrame({"item": ["x"], "tag": ["by nobody"]})
    data = Data(tags[["user", "item"]], [tags, genres], target="tag").build_dataset("ranking")
    assert data.items[data.rows.item].tolist() == ["jazz", "jazz", "live"]
    assert [data.features[0].categories[int(code)] for code in data.rows.context[:, 0]] == [
        "x",
        "y",
        "x",
    ]
    assert (
        data.rows.time.tolist() == [2e9, 1e9, 2e9] and data.config.allow_seen and not len(data.tags)
    )


@pytest.mark.parametrize("method", ["random", "leave_one_out", "temporal"])
def test_no_split_divides_a_post(method):
    plays, tags = generate_plays_and_tags()
    tags["time"] = 1.6e9 + np.random.default_rng(0).integers(10**7, size=len(tags))
    split = make_split(
        Data(plays, tags, target="tag").build_dataset("ranking"), SplitSpec(method=method), 0
    )
    assert not collect_posts(split, split.test) & collect_posts(split, split.train.rows)
    assert len(split.test_queries.user) == len(collect_posts(split, split.test))


def test_suggestions_depend_on_the_item():
    data = Data(*generate_plays_and_tags(), target="tag").build_dataset("ranking")
    recommender = tagrec_cli.Recommender(MODELS["fm"](epochs=20, factors=8).fit(data))
    request = Request(users=["u0"], n=4)
    catalog = recommender.model.catalog
    with pytest.warns(TagrecWarning, match="No user has tagged the item 'other'"):
        batches = list(
            recommend_tags(recommender.iter_recommendations, catalog, request, ["i4", "other"])
        )
    assert list(batches[0]) == ["user", "item", "rank", "tag", "score"]
    assert [recommendations["item"][0] for recommendations in batches] == ["i4", "other"]
    in_context = recommender.recommend("u0", 4, context={"tagged_item": "i4"})
    assert (
        batches[0]["tag"].tolist() == in_context["item"].tolist()
        and batches[0]["tag"][0] == "genre 0"
    )
    assert batches[0]["score"].tolist() != batches[1]["score"].tolist()


def test_the_commands_need_only_a_tag_file(tagrec):
    generate_plays_and_tags()[1].to_csv("tags.csv", index=False)
    tags = "{path: tags.csv, user: user, item: item, tag: tag}"
    Path("c.yaml").write_text(f"data: {{tags: {tags}, target: tag}}\nmodels: [user_pop]")
    model = tagrec("train", "--config", "c.yaml", "--full").out.strip()
    lines = tagrec(
        "recommend", model, "--tags-for", "i4", "an untagged item", "-n", 1, "--explain"
    ).out.splitlines()
    assert (
        lines[1].index("genre 0") == lines[0].index("tag")
        and lines[2].index("1 ", 20) == lines[0].index("rank") + 3
    )
    assert tagrec("similar", model, "--tag", "Genre 0", "--format", "csv").out.startswith(
        "tag,rank,similar,score\ngenre 0,1,"
    )


def test_invalid_uses_of_the_tag_target_are_rejected(tagrec):
    plays, tags = generate_plays_and_tags()
    with pytest.raises(InputError, match="both a user and an item"):
        Data(plays, tags[["item", "tag"]], target="tag").build_dataset("ranking")
    with pytest.raises(InputError, match="needs ranking models"):
        Data(plays, tags, target="tag").build_dataset("rating")
    with pytest.raises(InputError, match="would hold out tags"):
        tagrec_cli.evaluate(["pop"], Data(plays, tags, target="tag"), split={"method": "cold_item"})
    item_recommender = tagrec_cli.fit("pop", plays)
    with pytest.raises(InputError, match="This model ranks items"):
        next(
            recommend_tags(
                item_recommender.iter_recommendations,
                item_recommender.model.catalog,
                Request(),
                ["i1"],
            )
        )
    Path("c.yaml").write_text(
        "data: {dataset: ml-32m, target: tag, context: [hour]}\nmodels: [pop]"
    )
    assert (
        "the only context is the tagged item" in tagrec("train", "--config", "c.yaml", status=2).err
    )


def test_target_tags_are_not_reported_as_missing(caplog):
    plays, tags = generate_plays_and_tags()
    with caplog.at_level("INFO", "tagrec_cli"):
        tagrec_cli.fit("itemknn", Data(plays, tags, target="tag"))
        assert "no tags" not in caplog.text
        tagrec_cli.fit("itemknn", plays)
        assert "no tags" in caplog.text


def test_items_match_by_exact_id_or_title_and_explanations_list_tags():
    tags = pd.DataFrame(
        {"user": list("aabbcc"), "item": list("xXxXyz"), "tag": ["jazz", "rock"] * 3}
    )
    titles = pd.DataFrame(
        {"item": list("xXyz"), "name": ["The Blue (1959)", "Red", "Twin", "Twin"]}
    )
    model = tagrec_cli.fit(
        "user_pop", Data(tags[["user", "item"]], tags, items=titles, target="tag")
    )
    recommendations = model.recommend("a", 1, tags_for=["x", "X", "blue", "Red"], explain=True)
    assert (
        recommendations[["item", "tag"]].to_numpy().tolist() == [["x", "jazz"], ["X", "rock"]] * 2
    )
    assert [entry["tag"] for entry in recommendations["explanation"][0]["tags"]] == [
        "jazz"
    ] and "name" not in recommendations
    with pytest.raises(InputError, match="Several items have the title 'Twin'"):
        model.recommend("a", tags_for="Twin")
    with pytest.warns(TagrecWarning, match="attributes are not used"):
        item_arguments = {"items": titles.assign(kind=list("ppqq")), "item_attributes": ["kind"]}
        Data(tags[["user", "item"]], tags, target="tag", **item_arguments).build_dataset("ranking")
