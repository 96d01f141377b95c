"""--only and --exclude respect a file's stock and availability columns."""

import json
from pathlib import Path

import pandas as pd
import pytest

import tagrec_cli


@pytest.fixture
def recommend(tagrec):
    """Return a function that gives the recommended items, or for `status` 2 the error message."""
    rows = pd.DataFrame({"user": [1, 2, 2, 2], "item": ["seen", "a", "b", "c"]})
    tagrec_cli.fit("pop", rows).save("model.npz")

    def run(option, content, *arguments, status=0):
        Path("stock.csv").write_text(content, encoding="utf-8")
        command = ["recommend", "model.npz", "--user", 1, "--format", "jsonl"]
        result = tagrec(*command, option, "stock.csv", *arguments, status=status)
        if status:
            return result.err
        return "".join(sorted(json.loads(line)["item"] for line in result.out.splitlines()))

    return run


@pytest.mark.parametrize(
    "content",
    [
        "item,in_stock\na,1\nb,0\n",
        "item,Is Available\na,TRUE\nb,FALSE\n",
        "item,in_stock\na,x\nb,\n",
        "qty_on_hand;item\n1.200;a\n0,0;b\n-2;c\n",
        "item,quantity\na,0\na,4\nb,0\n",
        "item,sold_out\na,no\nb,yes\n",
        "item,out_of_stock\na,\nb,1\n",
        "item,status\na,In stock\nb,Sold out\n",
        "item,stock,discontinued,featured\na,3,0,0\nb,5,1,1\nc,0,0,1\n",
        '{"item": "a", "in_stock": true, "sizes": [1]}\n'
        '{"item": "b", "in_stock": false, "sizes": []}\n',
        "item,price,stock_code\na,0,0\n",
    ],
)
def test_only_keeps_available_items(recommend, content):
    assert recommend("--only", content) == "a"


def test_nothing_is_recommended_if_nothing_is_in_stock(recommend):
    assert recommend("--only", "item,in_stock\na,0\nb,0\n") == ""


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("item,sold_out\na,0\nb,1\n", "ac"),
        ("item,in_stock\na,0\nb,0\n", "c"),
        ("item,quantity\na,2\nb,1\n", "c"),
    ],
)
def test_exclude_removes_the_selected_items(recommend, content, expected):
    assert recommend("--exclude", content) == expected


@pytest.mark.parametrize(
    ("mode", "column", "expected"),
    [
        ("only", "flag", ["a", "b", "ab"]),
        ("exclude", "flag", ["ac", "bc", "c"]),
        ("exclude", "in_stock", ["ac", "bc", "c"]),
    ],
)
def test_an_ambiguous_column_is_rejected_with_the_keys_that_resolve_it(
    recommend, mode, column, expected
):
    content = f"item,{column}\na,1\nb,0\n"
    assert f"--set {mode}.available='{column}'" in recommend(f"--{mode}", content, status=2)
    keys = [f"{mode}.available={column}", f"{mode}.unavailable={column}", f"{mode}.available="]
    assert [recommend(f"--{mode}", content, "--set", key) for key in keys] == expected


def test_an_unknown_status_is_rejected(recommend):
    message = recommend("--only", "item,availability\na,in stock\nb,preorder\n", status=2)
    assert "line 3, column 'availability': 'preorder'" in message
