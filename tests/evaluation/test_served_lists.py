"""The reported metrics are those of the served recommendations, and of the exported split."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import (
    LEARNED_RANKING_MODELS,
    generate_plays_and_tags,
    generate_repeat_interactions,
    get_fast_params,
)
from scipy import sparse

import tagrec_cli
from tagrec_cli.models import MODELS

METHODS = ["random", "kfold", "temporal", "leave_one_out", "cold_item", "cold_user", "given"]
COLUMNS = {"user": "user", "item": "item", "value": "value", "time": "time"}
ENTRIES = [
    *({"model": key} | get_fast_params(key) for key in LEARNED_RANKING_MODELS if key != "blend"),
    {"model": "blend", "members": [{"model": "ease"}, {"model": "bprt", "epochs": 9}]},
]


def write_data_files(method, **data_options):
    """Write data with non-positives, repeats, and late users and items, and return its config."""
    plays, tags = generate_plays_and_tags()
    late_users = plays[::7].assign(time=1_700_000_000, user=plays["user"] + " the younger")
    late_item = plays[::40].assign(time=1_700_000_001, item="fresh")
    repeats = plays[::11].assign(value=4)
    rows = pd.concat([plays, late_users, late_item, repeats]).sample(frac=1, random_state=0)
    split = {"method": method, "seed": 4, "repeats": 2 if method == "kfold" else 1}
    if method == "given":
        rows[:100].to_csv("held_out.csv", index=False)
        rows = rows[100:]
        split["test_path"] = "held_out.csv"
    rows.to_csv("rows.csv", index=False)

    # Items with equal tags would tie, and rounding, which depends on the batch, would order them.
    random_tags = tags.assign(tag=np.random.default_rng(0).integers(40, size=len(tags)))
    pd.concat([tags, random_tags]).to_csv("tags.csv", index=False)
    data = {
        "interactions": {"path": "rows.csv"} | COLUMNS,
        "tags": {"path": "tags.csv", "user": "user", "item": "item", "tag": "tag"},
        "filter": {"min_value": 2},
    }
    return {"data": data | data_options, "split": split}


def export_splits(tagrec, config):
    """Export the splits of `config` to splits/, and return the test table of the first."""
    Path("run.yaml").write_text(str(config).replace("True", "true"))
    tagrec("prepare", "--config", "run.yaml", "--export", "splits")
    return pd.read_csv("splits/split_0/test.csv")


def compute_ndcg_and_recall(recommendations, test, n):
    discounts = 1 / np.log2(np.arange(2, n + 2))
    per_user = []
    for user, test_items in test.groupby("user")["item"].agg(set).items():
        items = recommendations.loc[recommendations["user"] == user, "item"]
        is_hit = items.isin(test_items).to_numpy()
        ndcg = is_hit @ discounts[: len(is_hit)] / discounts[: len(test_items)].sum()
        per_user.append([ndcg, is_hit.sum() / len(test_items)])
    return np.mean(per_user, axis=0)


@pytest.mark.parametrize(
    ("method", "allow_seen"),
    [*((method, False) for method in METHODS), ("random", True), ("temporal", True)],
)
def test_reported_metrics_match_the_saved_models_recommendations(method, allow_seen, tagrec):
    config = write_data_files(method, allow_seen=allow_seen)
    config |= {"models": ENTRIES, "metrics": ["ndcg@5", "recall@5"]}
    test = export_splits(tagrec, config)
    tagrec_cli.run(config, out="out")
    table = pd.read_csv("out/per_split.csv").query("split == 0")
    for key in LEARNED_RANKING_MODELS:
        recommendations = tagrec_cli.load(f"out/models/{key}/split_0.npz").recommend(n=5)
        reported = table.query("model == @key")["value"]
        assert compute_ndcg_and_recall(recommendations, test, 5) == pytest.approx(reported), key


@pytest.mark.parametrize("uses_tag_counts", [False, True])
@pytest.mark.parametrize("method", ["random", "temporal", "leave_one_out"])
def test_an_exported_split_gives_the_same_metrics_when_imported(method, uses_tag_counts, tagrec):
    entries = ENTRIES
    id_columns_by_file = {"tags": ["user", "item"]}
    if uses_tag_counts:
        entries = [entry for entry in ENTRIES if entry["model"] not in ("lrppm_cf", "blend")]
        id_columns_by_file = {"user_tags": ["user"], "item_tags": ["item"]}
    config = write_data_files(method)
    config |= {"models": entries, "metrics": ["ndcg@5", "auc", "coverage@5"]}
    assert list(export_splits(tagrec, config)) == ["user", "item", "value", "time"]

    tag_files = [
        {"path": f"splits/split_0/{name}.csv", "tag": "tag", "count": "count"}
        | {column: column for column in id_columns}
        for name, id_columns in id_columns_by_file.items()
    ]
    data = {"interactions": {"path": "splits/split_0/train.csv"} | COLUMNS, "tags": tag_files}
    split = {"method": "given", "test_path": "splits/split_0/test.csv", "seed": 4}
    actual = tagrec_cli.run(config | {"data": data, "split": split}, out="imported")
    pd.testing.assert_frame_equal(actual, tagrec_cli.run(config, out="out"))


class CandidatesOnlyModel(tagrec_cli.RankingModel):
    """Implements only `candidates`. It reverses the order of the items if the mood is "sad"."""

    key = "candidates_only"
    uses_context = True

    def learn(self, data, rng):
        self.item_scores = rng.permutation(len(self.catalog.items)) + 1.0

    def candidates(self, queries, count):
        is_sad = queries.full_context() == self.catalog.features[0].categories.index("sad")
        scores = np.where(is_sad, 100 - self.item_scores, self.item_scores)
        thresholds = np.sort(scores)[:, -min(count, scores.shape[1]), None]
        return sparse.csr_array(scores * (scores >= thresholds))


def test_a_candidates_only_model_is_evaluated_and_served_in_each_context(monkeypatch, tagrec):
    key = CandidatesOnlyModel.key
    monkeypatch.setitem(MODELS, key, CandidatesOnlyModel)
    generate_repeat_interactions().to_csv("rows.csv", index=False)
    config = {
        "data": {"interactions": {"path": "rows.csv", "context": ["mood"]} | COLUMNS},
        "split": {"repeats": 1},
        "models": [key],
        "metrics": ["ndcg@3", "recall@3"],
    }
    test = export_splits(tagrec, config)
    table = tagrec_cli.run(config, out="out")
    recommender = tagrec_cli.load(f"out/models/{key}/split_0.npz")
    recommendations = pd.concat(
        recommender.recommend(n=3, context={"mood": mood}).assign(mood=mood)
        for mood in ("calm", "glad", "sad")
    )
    assert recommendations.groupby("mood")["item"].agg(tuple).nunique() == 2
    for rows in (recommendations, test):
        rows["user"] += rows["mood"]  # each user and mood is a separate query
    assert compute_ndcg_and_recall(recommendations, test, 3) == pytest.approx(table.loc[key])

    data = tagrec_cli.Data(generate_repeat_interactions(), context=["mood"])
    blend = tagrec_cli.fit("blend", data, members=[{"model": key}])
    assert blend.model.reads_context(dict(blend.model.params))
