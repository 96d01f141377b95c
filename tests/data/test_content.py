"""Text and embeddings: the tokenizer, the encoders, and their terms in the catalog."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from generated import generate_shop
from scipy import sparse

import tagrec_cli as tagrec
from tagrec_cli.data import text_terms, tokenizer
from tagrec_cli.data.ablation import Ablation
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.data.relevance import compute_term_scales
from tagrec_cli.data.split_spec import SplitSpec
from tagrec_cli.data.splits import make_split
from tagrec_cli.experiment.prepared_data import compute_fingerprint


def count_words(texts: list[str | None]) -> list[dict[str, float]]:
    words, (counts,) = tokenizer.count_words([pa.array(texts, pa.string())])
    return [dict(zip(words[row > 0], row[row > 0], strict=True)) for row in counts.toarray()]


def build_catalog(orders, products, **arguments):
    return get_catalog(tagrec.Data(orders, items=products, **arguments).build_dataset("ranking"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Dry shampoo, DRY hair!", "dry shampoo dry hair"),
        ("<p>Soap &amp; water</p><style>b {color: red}</style>", "soap water"),
        ("L\u2019Ore\u0301al \uff33\uff30\uff26 30, a 1.5oz", "l'oréal spf 30 1.5oz"),
        ("Stays dry.This anti-aging", "stays dry this anti aging"),
        ("Straße\xa0STRASSE", "strasse strasse"),
        ("适合头发", "适合 头发"),
        ("乾燥肌のシャンプー", "乾燥 肌 の シャンプー"),
        ("แชมพูสำหรับผม", "แชมพู สำหรับ ผม"),
        ("... \U0001f600", ""),
        (None, ""),
    ],
)
def test_tokenizer_finds_words(text, expected):
    assert count_words([text]) == [Counter(expected.split())]


def test_word_counts_are_independent_of_batches(monkeypatch):
    rng = np.random.default_rng(0)
    documents = [
        rng.choice(["oak", "elm", "été", "fir"], size) for size in rng.integers(5, size=50)
    ]
    monkeypatch.setattr(tokenizer, "TEXTS_PER_BATCH", 3)
    assert count_words([", ".join(words) for words in documents]) == list(map(Counter, documents))


def test_word_weights_match_manual_computation():
    orders = pd.DataFrame({"user": "u", "item": list("abc"), "time": [1, 2, 3]})
    products = pd.DataFrame(
        {"item": list("abc"), "title": ["oak", "oak elm", None], "body": ["elm elm fir", "", "fir"]}
    )
    catalog = build_catalog(
        orders, products, text=["title", "body"], field_weights={"title": 4, "body": 1}
    )
    assert catalog.tags.tolist() == ["word:elm", "word:fir", "word:oak"]
    # Each word is in two items, so the idf cancels.
    body = np.array([1 + np.log(2), 1, 0])
    expected = 2 * np.array([0, 0, 1]) + body / np.linalg.norm(body)
    actual = catalog.item_tag_weights.toarray()[0]
    np.testing.assert_allclose(actual, expected / np.linalg.norm(expected), rtol=1e-5)


def test_only_largest_weights_are_kept():
    values = np.random.default_rng(0).integers(4, size=(30, 12)).astype(np.float32)
    expected = values * (np.argsort(np.argsort(-values, kind="stable")) < 5)
    actual = text_terms._keep_largest(sparse.csr_array(values), 5)
    np.testing.assert_array_equal(actual.toarray(), expected)


def test_cold_items_affect_neither_vocabulary_nor_weights():
    orders, products = generate_shop()

    def build_split_catalog(products):
        data = tagrec.Data(orders, items=products, text="description", embedding="vector")
        split = make_split(data.build_dataset("ranking"), SplitSpec(method="cold_item"), 0)
        return get_catalog(split.train)

    catalog = build_split_catalog(products)
    warm_count = catalog.item_index.trained_count
    is_cold = products["item"].isin(catalog.items[warm_count:])
    changed = products.assign(
        description=products["description"].mask(is_cold, "unseen topic0word0"),
        vector=[
            -vector if cold else vector
            for vector, cold in zip(products["vector"], is_cold, strict=True)
        ],
    )
    other = build_split_catalog(changed)
    assert other.tags.tolist() == catalog.tags.tolist()
    difference = abs(other.item_tag_weights - catalog.item_tag_weights).sum(axis=1)
    assert not difference[:warm_count].any()
    assert difference[warm_count:].all()


@pytest.mark.parametrize(
    ("hidden", "expected"),
    [
        ("text", {"tag", "embedding"}),
        ("tags", {"word", "embedding"}),
        ("embedding", {"tag", "word"}),
    ],
)
def test_without_removes_only_its_part(hidden, expected):
    orders, products = generate_shop()
    tags = products[["item", "brand"]].rename(columns={"brand": "tag"})
    data = tagrec.Data(orders, tags, products, text="description", embedding="vector")
    catalog = get_catalog(Ablation.parse(hidden).apply_to_dataset(data.build_dataset("ranking")))
    assert set(map(catalog.get_tag_kind, catalog.item_tags.indices)) == expected


def test_unrelated_fields_are_omitted_unless_weighted():
    orders, products = generate_shop(user_count=4000, item_count=800)
    shuffled = products.sample(frac=1, random_state=0).reset_index(drop=True)
    products = products.assign(noise=shuffled["description"] + " filler", vector=shuffled["vector"])
    arguments = {"text": ["description", "noise"], "embedding": "vector"}
    with pytest.warns(tagrec.TagrecWarning, match="'noise' is not used"):
        catalog = build_catalog(orders, products, **arguments)
    expected = build_catalog(orders, products, text="description")
    assert catalog.item_vectors is None
    assert (catalog.item_tag_weights != expected.item_tag_weights).nnz == 0

    weighted = build_catalog(orders, products, **arguments, field_weights={"vector": 0.5})
    assert weighted.content_encoder.embedding_weight == 0.5


@pytest.mark.parametrize("dimension", [8, 200])
def test_embedding_terms_preserve_clusters(dimension):
    orders, products = generate_shop(dimension=dimension)
    products["vector"] = [1e-20 * (vector + 5) for vector in products["vector"]]
    weights = build_catalog(orders, products, embedding="vector").item_tag_weights.toarray()
    cosines = weights @ weights.T - np.eye(len(weights))
    topics = products["topic"].to_numpy()
    assert (topics[cosines.argmax(axis=1)] == topics).mean() > 0.95


def test_fingerprint_covers_text_but_not_row_order():
    orders, products = generate_shop()

    def get_fingerprint(products):
        data = tagrec.Data(orders, items=products, text="description", embedding="vector")
        return compute_fingerprint(data.build_dataset("ranking"))

    assert get_fingerprint(products[::-1]) == get_fingerprint(products)
    swapped = products.copy()
    swapped.loc[[50, 51], "description"] = products["description"][[51, 50]].to_numpy()
    assert get_fingerprint(swapped) != get_fingerprint(products)


def test_predictive_term_outweighs_term_of_equal_frequency():
    rng = np.random.default_rng(0)
    groups = np.arange(200) // 10
    # Terms 0 to 19 mark the groups that users keep to, and the other 20 are random.
    item_terms = np.hstack([np.eye(20)[groups], np.eye(20)[rng.permutation(groups)]])
    histories = np.zeros((500, 200), np.float32)
    for history in histories:
        history[10 * rng.integers(20) + rng.choice(10, 4, replace=False)] = 1
    scales = compute_term_scales(
        sparse.csr_array(histories), sparse.csr_array(item_terms), np.ones(40)
    )
    assert scales[:20].min() > 1 > np.median(scales[20:])
