"""Filtering rules, similarity search and exported embeddings."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import LEARNED_RANKING_MODELS, generate_plays_and_tags, get_fast_params

import tagrec_cli
from tagrec_cli import Data, InputError, TagrecWarning
from tagrec_cli.models import MODELS

PLAYS, TAGS = generate_plays_and_tags(users=200)
DATA = Data(PLAYS, TAGS)
ALL_ITEMS = set(PLAYS["item"])
ITEMS_BY_TAG = TAGS.groupby("tag")["item"].agg(set)


def get_genres(ids):
    """Return the genre of each generated user or item, which is its number modulo 4."""
    return ids.str[1:].astype(int) % 4


def compute_top_cosines(vectors, query_id, k):
    """Return the `k` highest cosines between the row `query_id` of `vectors` and the others."""
    unit_vectors = vectors.div(np.linalg.norm(vectors, axis=1), axis=0)
    return (unit_vectors @ unit_vectors.loc[query_id]).drop(query_id).nlargest(k)


def assert_scores_are_dot_products(model, vectors, user):
    recommendations = model.recommend(user)
    dot_products = vectors["item"].loc[recommendations["item"]] @ vectors["user"].loc[user]
    np.testing.assert_allclose(dot_products, recommendations["score"], atol=1e-5)


@pytest.mark.parametrize("key", MODELS)
def test_rules_return_the_top_allowed_items_of_the_full_ranking(key):
    model = tagrec_cli.fit(key, DATA, **get_fast_params(key))
    users = ["u1", "u2", "unknown"]
    subset = {f"i{index}" for index in range(0, 60, 3)}
    full_ranking = model.recommend(users, n=999, fallback=True)
    for rules, allowed_items in [
        ({"only": subset}, subset),
        ({"exclude": subset}, ALL_ITEMS - subset),
        ({"with_tags": ["Genre 0", "genre 3"]}, ITEMS_BY_TAG["genre 0"] | ITEMS_BY_TAG["genre 3"]),
        (
            {"without_tags": "genre 1", "only": subset, "exclude": "i0"},
            subset - ITEMS_BY_TAG["genre 1"] - {"i0"},
        ),
    ]:
        actual = model.recommend(users, n=7, fallback=True, **rules)
        expected = full_ranking[full_ranking["item"].isin(allowed_items)].groupby("user").head(7)
        assert actual["item"].tolist() == expected["item"].tolist()
        assert len(actual) == 21
    assert model.recommend("u1", only=[]).empty
    assert len(model.recommend("u1")) == 10


def test_unknown_rule_items_are_counted_and_unusable_rules_are_rejected():
    model = tagrec_cli.fit("pop", DATA)
    message = "catalog lacks 1 of the 2 items in the rule 'exclude', such as 'unknown'"
    with pytest.warns(TagrecWarning, match=message):
        model.recommend("u1", exclude=["i1", "unknown"])
    with pytest.raises(InputError, match="has none of the items in the rule 'only', such as '7'"):
        model.recommend("u1", only=[7, 8])
    with pytest.raises(InputError, match="have no tags"):
        tagrec_cli.fit("pop", PLAYS).recommend("u1", without_tags="genre 1")


@pytest.mark.parametrize(
    "content",
    [
        "item\ni1\na b, c\ni2\n",
        '\ufeffItem ID\r\n"i1"\r\n\r\ni2\r\n',
        "price;item\n3;i1\n0;i2\n",
        "Stock list\n\nmovieId,title\ni2,B\ni1,A\ni1,A\n",
    ],
)
def test_item_file_accepts_various_layouts(tagrec, content):
    tagrec_cli.fit("pop", DATA).save("model.npz")
    Path("stock.csv").write_text(content, encoding="utf-8", newline="")

    def recommend_with_rule(option):
        command = ("recommend", "model.npz", "--item", "i9", "-n", 99)
        result = tagrec(*command, option, "stock.csv", "--format", "jsonl")
        return {json.loads(line)["item"] for line in result.out.splitlines()}

    assert recommend_with_rule("--only") == {"i1", "i2"}
    assert ALL_ITEMS - recommend_with_rule("--exclude") - {"i9"} == {"i1", "i2"}


def test_item_file_may_be_empty_but_requires_a_header(tagrec):
    tagrec_cli.fit("pop", DATA).save("model.npz")
    Path("empty.csv").write_text("item\n")
    Path("headerless.csv").write_text("17\n18\n")
    command = ("recommend", "model.npz", "--user", "u1")
    assert tagrec(*command, "--exclude", "empty.csv").out == tagrec(*command).out
    result = tagrec(*command, "--exclude", "headerless.csv", status=2)
    assert "Add a header line with the name item" in result.err
    result = tagrec(*command, "--with-tag", "genre 2", "genre 3", "-n", 99)
    assert len(result.out.splitlines()) < 32


@pytest.mark.parametrize("key", ["wtagmf", "bprt", "itemknn", "ease", "blend"])
def test_among_old_ranks_new_items_together_with_the_catalog(key):
    new_items = pd.DataFrame({"item": ["n0", "n1"], "tag": ["genre 0", "genre 1"]})
    model = tagrec_cli.fit(key, DATA)
    recommendations = model.recommend("u0", n=99, new_items=new_items, among_old=True)
    ranks = recommendations.set_index("item")["rank"]
    assert len(ranks) == 53
    assert ranks["n0"] < ranks["n1"]
    assert set(model.recommend("u0", new_items=new_items, with_tags="genre 1")["item"]) == {"n1"}


@pytest.mark.parametrize("key", [*LEARNED_RANKING_MODELS, "biased_mf"])
def test_similar_items_and_users_share_a_genre(key):
    model = tagrec_cli.fit(key, DATA)
    for entity_type, neighbors, query_count in [
        ("item", model.similar(n=3), 60),
        ("user", model.similar(users=["u4", "u1"], n=3), 2),
    ]:
        assert list(neighbors) == [entity_type, "rank", "similar", "score"]
        assert (neighbors[entity_type] != neighbors["similar"]).all()
        assert (get_genres(neighbors[entity_type]) == get_genres(neighbors["similar"])).mean() > 0.8
        assert neighbors["rank"].tolist() == [1, 2, 3] * query_count
        assert (neighbors.groupby(entity_type)["score"].diff().dropna() <= 0).all()


def test_similarity_is_the_cosine_of_the_exported_vectors(tagrec):
    model = tagrec_cli.fit("wtagmf", DATA, regularization=5)
    model.save("model.npz")
    assert len(tagrec("export", "model.npz", "vectors").out.split()) == 3
    vectors = {
        entity_type: pd.read_csv(f"vectors/{entity_type}_vectors.csv", index_col=entity_type)
        for entity_type in ("user", "item", "tag")
    }
    assert_scores_are_dot_products(model, vectors, "u3")
    for entity_type, query_id in {"item": "i7", "user": "u3", "tag": "mood 2"}.items():
        expected = compute_top_cosines(vectors[entity_type], query_id, 4).to_dict()
        result = tagrec(
            "similar", "model.npz", f"--{entity_type}", query_id, "-n", 4, "--format", "jsonl"
        )
        rows = [json.loads(line) for line in result.out.splitlines()]
        assert {row["similar"]: row["score"] for row in rows} == pytest.approx(expected, abs=1e-5)


def test_item_bias_is_exported_but_ignored_by_similarity():
    model = tagrec_cli.fit("ranking_fm", DATA, epochs=2)
    vectors = model.vectors()
    assert_scores_are_dot_products(model, vectors, "u3")
    for entity_type, query_id in {"item": "i7", "tag": "mood 2"}.items():
        factors = vectors[entity_type].iloc[:, :-1]
        actual = model.similar(n=4, **{f"{entity_type}s": query_id})["score"]
        np.testing.assert_allclose(actual, compute_top_cosines(factors, query_id, 4), atol=1e-5)


def test_similarity_without_embeddings_is_the_cosine_of_the_interactions():
    interactions = pd.crosstab(PLAYS["item"], PLAYS["user"]).astype(float)
    actual = tagrec_cli.fit("pop", PLAYS).similar("i7", n=5)["score"]
    np.testing.assert_allclose(actual, compute_top_cosines(interactions, "i7", 5), atol=1e-5)


def test_export_replaces_only_the_files_of_an_earlier_export(tagrec):
    for key in ("wtagmf", "lrppm_cf", "itemknn"):
        tagrec_cli.fit(key, DATA, **get_fast_params(key)).save(f"{key}.npz")
    tagrec("export", "wtagmf.npz", "out")
    tagrec("export", "lrppm_cf.npz", "out")
    file_names = sorted(path.name for path in Path("out").glob("*.csv"))
    assert file_names == ["item_vectors.csv", "user_vectors.csv"]
    assert "has no vectors" in tagrec("export", "itemknn.npz", "out", status=2).err

    Path("out/user_vectors.csv").write_text("unrelated")
    assert "user_vectors.csv" in tagrec("export", "wtagmf.npz", "out", status=2).err
    assert Path("out/user_vectors.csv").read_text() == "unrelated"
