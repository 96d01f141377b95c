"""Reading text, embeddings and category paths, and proposing them in `init`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import yaml
from generated import generate_shop

from tagrec_cli import Data, InputError, TagrecWarning
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.io.file_spec import ItemsFile
from tagrec_cli.io.tables import read_items

ORDERS = pd.DataFrame({"user": list("uuvv"), "item": list("abbc")})
VECTORS = [[0.5, -1.25], None, [2.0, 0.001953125]]


def read_vectors(cells) -> list[list[float]]:
    items = pd.DataFrame({"item": list("abc"), "vector": cells})
    dataset = Data(ORDERS, items=items, embedding="vector").build_dataset("ranking")
    return dataset.item_content.embedding.vectors.tolist()


@pytest.mark.parametrize(
    "cell",
    [
        "[0.5, -1.25]",
        "[ 5.0e-01\n -1.25e+00]",
        "0.5 -1.25",
        "0.5,-1.25",
        "{+.5,-1.25}",
        "0,5;-1,25",
        "[np.float32(0.5), np.float32(-1.25)]",
        "array([0.5, -1.25], dtype=float32)",
        "c(0.5, -1.25)",
        [0.5, -1.25],
        (0.5, -1.25),
        np.array([0.5, -1.25], np.float16),
    ],
)
def test_vector_notations(cell):
    assert read_vectors([cell, None, cell]) == [[0.5, -1.25], [0, 0], [0.5, -1.25]]


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "parquet"])
def test_vectors_in_files(suffix):
    items = pd.DataFrame({"item": list("abc"), "vector": VECTORS})
    path = Path(f"items.{suffix}")
    if suffix.startswith("json"):
        items.to_json(path, orient="records", lines=suffix == "jsonl")
    else:
        getattr(items, f"to_{suffix}")(path, index=False)
    table = read_items(ItemsFile(path=path, item="item", embedding="vector"))
    assert pa.array(table["embedding"]).to_pylist() == VECTORS


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1, 2, 3]", "row 1.*has 3 number.*most embeddings have 2"),
        ("[1 ... 2]", "row 1.*'...', which is not a number"),
        ("[1, nan]", "row 1.*missing or infinite"),
    ],
)
def test_invalid_vector_is_located(cell, message):
    with pytest.raises(InputError, match=message):
        read_vectors(["[1, 2]", cell, "[3, 4]"])


def test_field_weights_need_their_column():
    items = pd.DataFrame({"item": list("abc"), "title": "oak"})
    with pytest.raises(InputError, match="'field_weights' has 'body'"):
        Data(ORDERS, items=items, text="title", field_weights={"body": 1})


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("beauty > bath, body > soap", {"beauty", "bath, body", "soap"}),
        ("beauty>hair", {"beauty", "hair"}),
        ("beauty > hair|sale > new", {"beauty", "hair", "sale", "new"}),
        ("beauty > hair, beauty > face", {"beauty", "hair", "face"}),
        (["beauty > hair", "sale"], {"beauty", "hair", "sale"}),
        ("['beauty > hair', 'sale']", {"beauty", "hair", "sale"}),
        (">50 ml", {">50 ml"}),
    ],
)
def test_category_paths_are_split(cell, expected):
    items = pd.DataFrame({"item": list("abc"), "category": [cell, None, cell]})
    data = Data(
        ORDERS, items.rename(columns={"category": "tag"}), items, item_attributes="category"
    )
    catalog = get_catalog(data.build_dataset("ranking"))
    last_steps = {name.rpartition(" > ")[2] for name in catalog.item_encoders[0].categories}
    assert set(catalog.tags) == last_steps == expected
    assert np.diff(catalog.item_tags.indptr).tolist() == [len(expected), 0, len(expected)]


def test_description_is_neither_tag_nor_category():
    orders, products = generate_shop()
    tags = products[["item", "description"]]
    with pytest.raises(InputError, match="'description' has free text, not tags"):
        Data(orders, tags, columns={"tag": "description"})
    with pytest.raises(InputError, match="'description' has free text, not categories"):
        Data(orders, items=products, item_attributes="description")
    whole = Data(orders, tags, columns={"tag": "description"}, tag_separator="")
    assert len(whole.build_dataset("ranking").tags) == len(products)


@pytest.mark.parametrize("options", [["--items", "products.csv"], []])
def test_init_proposes_content(tagrec, options):
    orders, products = generate_shop()
    orders.to_csv("orders.csv", index=False)
    products["category"] = "shop > " + products["brand"]
    products["size"] = "10 20 30"
    products.to_csv("products.csv", index=False)
    tagrec("init", "orders.csv", *options)
    assert yaml.safe_load(Path("tagrec.yaml").read_text())["data"]["items"] == {
        "path": "products.csv",
        "item": "item",
        "name": "name",
        "text": ["name", "description"],
        "embedding": "vector",
        "attributes": ["category"],
    }


def test_init_options_disable_content(tagrec):
    orders, products = generate_shop()
    orders.to_csv("orders.csv", index=False)
    products.to_csv("products.csv", index=False)
    tagrec("init", "orders.csv", "--items", "products.csv", "--text", "", "--embedding", "")
    items = yaml.safe_load(Path("tagrec.yaml").read_text())["data"]["items"]
    assert items == {"path": "products.csv", "item": "item", "name": "name"}
    options = ["--tags", "products.csv", "--tag", "description", "--force"]
    assert "--text COLUMN" in tagrec("init", "orders.csv", *options, status=2).err


def write_text_config(titles: list[str]) -> None:
    ORDERS.to_csv("orders.csv", index=False)
    items = pd.DataFrame({"item": list("abc")[: len(titles)], "title": titles})
    items.to_csv("items.csv", index=False)
    data = {
        "interactions": {"path": "orders.csv", "user": "user", "item": "item"},
        "items": {"path": "items.csv", "item": "item", "text": ["title"]},
    }
    split = {"method": "random", "test": 0.5, "repeats": 1}
    Path("shop.yaml").write_text(yaml.safe_dump({"data": data, "split": split, "models": ["pop"]}))


def test_export_lists_words_for_items_only(tagrec):
    write_text_config(["soap", "soap", "soap"])
    tagrec("prepare", "--config", "shop.yaml", "--export", "splits")
    assert Path("splits/split_0/user_tags.csv").read_text() == "user,tag,count\n"
    item_tags = pd.read_csv("splits/split_0/item_tags.csv")
    assert item_tags.to_numpy().tolist() == [[item, "word:soap", 1] for item in "abc"]


def test_items_file_with_only_a_header_is_rejected(tagrec):
    write_text_config([])
    assert "items.csv: has no rows" in tagrec("prepare", "--config", "shop.yaml", status=2).err


def test_run_summary_counts_words(tagrec):
    write_text_config(["red soap", "Red comb", "soap"])
    log = tagrec("train", "--config", "shop.yaml", "--full").err
    assert "with 3 items; 3 distinct words." in log


@pytest.mark.parametrize(("role", "cell"), [("text", "soap"), ("embedding", "[0.5, 2]")])
def test_content_of_only_unsold_items_causes_a_warning(role, cell):
    items = pd.DataFrame({"item": list("abcd"), "content": ["", "", "", cell]})
    dataset = Data(ORDERS, items=items, **{role: "content"}).build_dataset("ranking")
    with pytest.warns(TagrecWarning, match=f"The {role} is not used"):
        assert get_catalog(dataset).content_encoder.term_count == 0
