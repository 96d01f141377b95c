"""The comparison's cases: each is a dataset, a split protocol and the methods that run on it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from peers.runner import SplitRunner
from tagrec_cli.data.splits import make_split
from tagrec_cli.experiment.config.config import load_config
from tagrec_cli.experiment.prepared_data import prepare_dataset


@dataclass(frozen=True)
class Case:
    config_name: str
    methods: tuple[str, ...]
    overrides: dict[str, Any] = field(default_factory=dict)
    split_seeds: tuple[int, ...] = (0,)
    metrics: tuple[str, ...] = ("ndcg@10", "recall@10", "auc")

    def create_runners(self, cache_directory: Path) -> Iterator[SplitRunner]:
        """Yield a runner for each split of each seed."""
        for seed in self.split_seeds:
            config = load_config(self.config_name, self.overrides | {"split.seed": seed})
            dataset = prepare_dataset(config.data, "ranking").unfiltered
            for split_index in range(config.split.count_splits(dataset)):
                split = make_split(dataset, config.split, split_index)
                yield SplitRunner(split, seed, split_index, self.metrics, cache_directory)


CLASSIC_METHODS = ("Blend", "BPR-T", "implicit ALS", "Plain EASE", "SLIM")
NEXT_ITEM_METHODS = ("Blend", "Sequence", "SASRec")
CASES = {
    "lastfm": Case("lastfm_best", (*CLASSIC_METHODS, "LightFM", "LightGCN", "Mult-VAE")),
    "lastfm_other_seeds": Case("lastfm_best", CLASSIC_METHODS, split_seeds=(1, 2)),
    "lastfm_cold_item": Case(
        "lastfm_best", ("Blend", "BPR-T", "LightFM"), {"split.method": "cold_item"}
    ),
    "citeulike": Case("citeulike_best", (*CLASSIC_METHODS, "LightFM")),
    "citeulike_other_seeds": Case("citeulike_best", CLASSIC_METHODS, split_seeds=(1,)),
    "next_item_100k": Case("movielens_next", NEXT_ITEM_METHODS, split_seeds=(0, 1, 2)),
    "next_item_small": Case(
        "movielens_next",
        NEXT_ITEM_METHODS,
        {"data.dataset": "ml-latest-small", "data.filter.min_item": 5},
        split_seeds=(0, 1, 2),
    ),
    "frappe": Case(
        "frappe_context", ("Blend", "RankingFM", "Most used", "Mix of counts", "LightFM in context")
    ),
    "frappe_new_apps": Case(
        "frappe_context",
        ("Blend", "RankingFM", "Pop", "implicit ALS", "Plain EASE", "LightFM for new apps"),
        {"data.allow_seen": False},
    ),
    "tag_suggestion": Case(
        "lastfm_tag_suggestion",
        ("Blend", "RankingFM", "Mix of counts", "PITF"),
        split_seeds=(0, 1, 2),
        metrics=("ndcg@5", "recall@5"),
    ),
}
