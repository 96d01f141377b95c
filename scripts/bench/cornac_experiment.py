"""Run the end-to-end experiment with Cornac: cornac_experiment.py INPUT_FILE OUTPUT_DIRECTORY.

It reads raw Last.fm, applies the BPR-T paper's 10-core filter, evaluates Pop and BPR on five
splits, writes the table of metrics, and prints BPR's AUC.
"""

import sys

import cornac
import pandas as pd
from cornac.metrics import AUC, MRR, NDCG, Precision

MIN_INTERACTIONS = 10
SPLIT_COUNT = 5


def apply_core_filter(interactions: pd.DataFrame) -> pd.DataFrame:
    """Drop users and items with fewer than `MIN_INTERACTIONS` rows, until none is left to drop."""
    while True:
        user_counts = interactions.groupby("userID").weight.transform("size")
        item_counts = interactions.groupby("artistID").weight.transform("size")
        is_kept = (user_counts >= MIN_INTERACTIONS) & (item_counts >= MIN_INTERACTIONS)
        if is_kept.all():
            return interactions
        interactions = interactions[is_kept]


def main(input_path: str, output_directory: str) -> None:
    interactions = apply_core_filter(pd.read_csv(input_path, sep="\t").assign(weight=1))
    rows = []
    for seed in range(SPLIT_COUNT):
        split = cornac.eval_methods.RatioSplit(
            list(interactions.itertuples(index=False)), test_size=0.2, seed=seed
        )
        bpr = cornac.models.BPR(
            k=20, max_iter=600, learning_rate=0.01, lambda_reg=0.03, use_bias=False, seed=seed
        )
        for model in (cornac.models.MostPop(), bpr):
            metrics = [Precision(5), NDCG(5), MRR(), AUC()]
            result, _ = split.evaluate(model, metrics, user_based=True)
            rows.append({"model": model.name, **result.metric_avg_results})
    table = pd.DataFrame(rows).groupby("model").mean()
    table.to_csv(f"{output_directory}/table.csv")
    print(table.loc["BPR", "AUC"])


if __name__ == "__main__":
    main(*sys.argv[1:])
