"""`Recommender.info`, and `tagrec info` on a model file."""

import pandas as pd

import tagrec_cli


def test_info_counts_the_data_and_the_updates(tagrec):
    orders = pd.DataFrame({"user": list("uuvv"), "item": list("abbc"), "time": "2024-03-01"})
    model = tagrec_cli.fit("pop", orders)
    assert (model.info()["updates"], model.info()["needs_full_fit"]) == (0, False)
    for item, day in (("a", "2024-03-02"), ("b", "2024-03-03")):
        model = model.update(pd.DataFrame({"user": ["w"], "item": item, "time": day}))
    model.save("model.npz")
    lines = tagrec("info", "model.npz").out.splitlines()
    assert dict(line.split(maxsplit=1) for line in lines) == {
        "model": '"pop"',
        "users": "3",
        "items": "3",
        "pairs": "6",
        "tags": "0",
        "context": "[]",
        "latest_timestamp": '"2024-03-03T00:00:00+00:00"',
        "updates": "2",
        "pair_growth": "0.5",
        "item_growth": "0.0",
        "needs_full_fit": "true",
    }
    assert "missing.npz" in tagrec("info", "missing.npz", status=2).err
