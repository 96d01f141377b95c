"""`available_from`, from every input to the catalog."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from click.testing import CliRunner

import tagrec_cli as tagrec
from tagrec_cli.cli.init import init
from tagrec_cli.data.catalog import get_catalog
from tagrec_cli.serving.inputs import read_new_item_frames
from tagrec_cli.serving.new_items import add_new_items

DAY = 86_400
ORDERS = pd.DataFrame({"user": list("uuvvww"), "item": list("abbcca")})
ITEMS = pd.DataFrame(
    {
        "item": list("dcba"),
        "brand": list("xyxy"),
        "launched": ["1970-01-04", None, "1970-01-02", ""],
    }
)


def create_data(**arguments) -> tagrec.Data:
    return tagrec.Data(ORDERS, items=ITEMS, available_from="launched", **arguments)


@pytest.mark.parametrize("attributes", [[], ["brand"]])
def test_catalog_has_unsold_items_and_launch_times(attributes):
    dataset = create_data(item_attributes=attributes).build_dataset("ranking")
    catalog = get_catalog(dataset)
    assert catalog.items.tolist() == list("abcd")
    assert catalog.available_from.tolist() == [-np.inf, DAY, -np.inf, 3 * DAY]
    subset = dataset.select_entities(np.arange(3), np.array([3, 1]))
    assert subset.item_available_from.tolist() == [3 * DAY, DAY]


def test_launch_times_survive_storage_updates_and_new_items(tmp_path):
    data = create_data(item_attributes=["brand"])
    tagrec.fit("ranking_fm", data, epochs=1).save(tmp_path / "model.npz")
    recommender = tagrec.load(tmp_path / "model.npz")
    changes = pd.DataFrame({"item": ["b", "e"], "launched": ["", "1970-01-06"], "brand": "x"})
    updated = recommender.update(items=changes).model.catalog
    assert updated.available_from.tolist() == [-np.inf, DAY, -np.inf, 3 * DAY, 5 * DAY]
    model = recommender.model
    new_items = read_new_item_frames(changes, data.input_schema, model.catalog)
    extended = add_new_items(model, new_items).catalog
    assert extended.available_from.tolist() == [-np.inf, DAY, -np.inf, 3 * DAY, 5 * DAY]


def test_ambiguous_launch_dates_need_date_format():
    items = ITEMS.assign(launched="02/01/1970")
    with pytest.raises(tagrec.InputError, match="date_format"):
        tagrec.Data(ORDERS, items=items, available_from="launched")
    data = tagrec.Data(ORDERS, items=items, available_from="launched", date_format="day_first")
    assert data.build_dataset("ranking").item_available_from.tolist() == [DAY] * 4


@pytest.mark.parametrize("dates", [ITEMS["launched"], 45322])
def test_init_proposes_launch_column(tmp_path, dates):
    ORDERS.to_csv(tmp_path / "orders.csv", index=False)
    ITEMS.assign(launched=dates).to_csv(tmp_path / "items.csv", index=False)
    config_path = tmp_path / "tagrec.yaml"
    arguments = [tmp_path / "orders.csv", "--items", tmp_path / "items.csv", "--out", config_path]
    CliRunner().invoke(init, list(map(str, arguments)), catch_exceptions=False)
    assert yaml.safe_load(config_path.read_text())["data"]["items"]["available_from"] == "launched"


def test_new_items_without_launch_column_keep_stored_launch_times():
    items = ITEMS.assign(launched=["2200-01-01", "", "", ""])
    data = tagrec.Data(ORDERS, items=items, item_attributes=["brand"], available_from="launched")
    recommender = tagrec.fit("ranking_fm", data, epochs=1)
    new_items = pd.DataFrame({"item": ["d", "e"], "brand": "x"})
    assert recommender.recommend("u", new_items=new_items)["item"].tolist() == ["e"]


def test_export_has_launch_times(tagrec):
    ORDERS.to_csv("orders.csv", index=False)
    ITEMS.to_csv("items.csv", index=False)
    data = {
        "interactions": {"path": "orders.csv", "user": "user", "item": "item"},
        "items": {"path": "items.csv", "item": "item", "available_from": "launched"},
    }
    Path("shop.yaml").write_text(yaml.safe_dump({"data": data, "models": ["pop"]}))
    tagrec("prepare", "--config", "shop.yaml", "--export", "splits")
    lines = Path("splits/split_0/items.csv").read_text().split()
    assert lines == ["item,available_from", "a,", f"b,{DAY}", "c,", f"d,{3 * DAY}"]
