"""Models with text and embeddings: new items, updates, explanations and requests."""

import numpy as np
import pandas as pd
import pytest
from generated import generate_shop

import tagrec_cli as tagrec
from tagrec_cli.models import MODELS

ORDERS, PRODUCTS = generate_shop()
OLD_PRODUCTS = PRODUCTS[:108]
NEW_PRODUCTS = PRODUCTS[108:]
OLD_ORDERS = ORDERS[ORDERS["item"].isin(OLD_PRODUCTS["item"])]
TOPIC_BY_ITEM = PRODUCTS.set_index("item")["topic"]
BRANDS = OLD_PRODUCTS[["item", "brand"]].rename(columns={"brand": "tag"})
CONTENT = {"text": ["name", "description"], "embedding": "vector"}
TAG_MODELS = [key for key, cls in MODELS.items() if cls.uses_tags and cls.task == "ranking"]


def fit_model(key="itemknn", tags=None, content=CONTENT, **params):
    return tagrec.fit(key, tagrec.Data(OLD_ORDERS, tags, OLD_PRODUCTS, **content), **params)


def compute_topic_precision(recommender, **arguments):
    lists = recommender.recommend(list(range(12)), n=2, **arguments)
    return (lists["user"].astype(int) % 6 == lists["item"].map(TOPIC_BY_ITEM).astype(int)).mean()


@pytest.mark.parametrize("key", TAG_MODELS)
def test_each_tag_model_ranks_new_items_by_content(key):
    orders = OLD_ORDERS.assign(time=1.7e9 + np.arange(len(OLD_ORDERS)))
    data = tagrec.Data(orders, items=OLD_PRODUCTS, **CONTENT)
    recommender = tagrec.fit(key, data, split={"method": "leave_one_out"})
    assert compute_topic_precision(recommender, new_items=NEW_PRODUCTS) > 0.5  # by chance, 1/6


@pytest.mark.parametrize("content", [{"text": "description"}, {"embedding": "vector"}])
def test_saved_model_reads_new_items_and_updates(content):
    fit_model(content=content).save("model.npz")
    recommender = tagrec.load("model.npz")
    assert compute_topic_precision(recommender, new_items=NEW_PRODUCTS) > 0.9
    updated = recommender.update(items=NEW_PRODUCTS)
    assert compute_topic_precision(updated, only=NEW_PRODUCTS["item"].tolist()) > 0.9


def test_blend_finds_planted_vectors():
    data = tagrec.Data(ORDERS, items=PRODUCTS, embedding="vector")
    members = [{"model": "itemknn"}]
    models = [
        {"model": "blend", "members": members},
        {"model": "blend", "members": members, "without": "embedding"},
    ]
    scores = tagrec.evaluate(models, data, metrics=["ndcg@10"], split={"method": "cold_item"})
    with_vectors, without_vectors = scores["ndcg@10"]
    assert with_vectors > 2 * without_vectors


def test_update_replaces_content_and_keeps_tags():
    recommender = fit_model(tags=BRANDS)
    before = recommender.model.catalog
    assert recommender.update(items=OLD_PRODUCTS).model is recommender.model

    after = recommender.update(items=PRODUCTS[1:2].assign(item="p000")).model.catalog
    expected = before.item_tags.toarray()
    expected[0, before.plain_tag_count :] = expected[1, before.plain_tag_count :]
    np.testing.assert_allclose(after.item_tags.toarray(), expected, atol=1e-5)
    np.testing.assert_allclose(after.item_vectors[0], before.item_vectors[1], atol=1e-5)


def test_update_of_names_keeps_words_of_description():
    recommender = fit_model()
    with pytest.warns(tagrec.TagrecWarning, match="no column for the model's text 'description'"):
        updated = recommender.update(items=pd.DataFrame({"item": ["p000"], "name": ["common1"]}))
    assert (updated.model.catalog.item_tags != recommender.model.catalog.item_tags).nnz == 0


def test_new_items_may_lack_vectors():
    assert compute_topic_precision(fit_model(), new_items=NEW_PRODUCTS.assign(vector=None)) > 0.9


def test_new_vectors_need_training_dimension():
    new_items = NEW_PRODUCTS.assign(vector="[1, 2]")
    with pytest.raises(tagrec.InputError, match=r"2 numbers each.* have 8"):
        fit_model().recommend(0, new_items=new_items)


@pytest.mark.parametrize("key", ["itemknn", "wtagmf"])
def test_similar_tags_are_of_same_kind(key):
    recommender = fit_model(key, BRANDS)
    neighbors = recommender.similar(tags="word:topic0word0", n=50)["similar"]
    assert len(neighbors) and neighbors.str.startswith("word:").all()
    assert not recommender.similar(tags="acme")["similar"].str.contains(":").any()


def test_requests_accept_words_but_rules_do_not():
    recommender = fit_model(tags=BRANDS)
    items = recommender.recommend(tags=["word:topic3word0"], n=3)["item"]
    assert items.map(TOPIC_BY_ITEM).tolist() == [3, 3, 3]
    with pytest.raises(tagrec.InputError, match="Did you mean 'word:topic3word0'"):
        recommender.recommend(tags=["topic3word0"])
    with pytest.raises(tagrec.InputError, match="is a word"):
        recommender.recommend(0, without_tags=["word:topic3word0"])


def test_diversity_compares_only_tags():
    expected = fit_model(tags=BRANDS, content={}).model.catalog.item_tag_weights
    assert (fit_model(tags=BRANDS).model.catalog.diversity_weights != expected).nnz == 0


def test_explanation_separates_tags_words_and_embedding():
    (row,) = fit_model(tags=BRANDS, tag_share=0.9).recommend(0, n=1, explain=True).itertuples()
    explanation = row.explanation
    product = PRODUCTS.set_index("item").loc[row.item]
    assert [entry["tag"] for entry in explanation["tags"]] == [product["brand"]]
    assert {entry["word"] for entry in explanation["words"]} <= set(product["description"].split())
    sections = ("items", "tags", "words", "embedding")
    total = sum(entry["share"] for section in sections for entry in explanation[section])
    assert total + explanation["rest"] == pytest.approx(row.score)


def test_update_keeps_a_name_whose_cell_is_empty():
    changes = PRODUCTS.iloc[[0, 1, 108]].assign(name=[None, "Renamed", None])
    names = fit_model().update(items=changes).model.catalog.item_names
    assert names[[0, 1, 108]].tolist() == [PRODUCTS["name"][0], "Renamed", "p108"]


def test_new_items_among_old_have_their_names():
    recommender = fit_model().update(items=NEW_PRODUCTS[:1])
    tables = [NEW_PRODUCTS[:1][["item", "vector"]], NEW_PRODUCTS[1:2]]
    lists = recommender.recommend(0, new_items=tables, among_old=True, only=["p108", "p109"])
    assert lists.sort_values("item")["name"].tolist() == NEW_PRODUCTS["name"][:2].tolist()


def test_embedding_term_is_not_suggested_for_an_unknown_tag():
    with pytest.raises(tagrec.InputError, match="has no tag 'embedding:0'") as error:
        fit_model().top(tags="Embedding:0")
    assert "Embedding:0" not in str(error.value)
