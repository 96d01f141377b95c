"""Train irspack's Mult-VAE on exported splits, and write its recommendations for `external`.

This script does not import tagrec.
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from irspack.recommenders.multvae import MultVAERecommender
from scipy import sparse

TOP_K = 10


def compute_recommendations(train: pd.DataFrame) -> pd.DataFrame:
    """Fit Mult-VAE on `train`, and return the `TOP_K` best unseen items of each user."""
    user_indices, user_ids = pd.factorize(train["user"])
    item_indices, item_ids = pd.factorize(train["item"])
    matrix = sparse.csr_matrix((np.ones(len(train)), (user_indices, item_indices)))
    model = MultVAERecommender(
        matrix, dim_z=128, enc_hidden_dims=600, minibatch_size=128, train_epochs=30
    ).learn()
    scores = model.get_score_remove_seen(np.arange(len(user_ids)))
    top_items = np.argsort(-scores, axis=1)[:, :TOP_K]
    ranks = np.tile(np.arange(TOP_K) + 1, len(user_ids))
    return pd.DataFrame(
        {"user": user_ids.repeat(TOP_K), "item": item_ids[top_items.ravel()], "rank": ranks}
    )


@click.command(help=__doc__)
@click.argument("export_directory", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("output_directory", type=click.Path(file_okay=False, path_type=Path))
def main(export_directory: Path, output_directory: Path) -> None:
    np.random.seed(0)  # irspack shuffles with the global generator
    output_directory.mkdir(parents=True, exist_ok=True)
    for split_directory in sorted(export_directory.glob("split_*")):
        train = pd.read_csv(split_directory / "train.csv", dtype=str, keep_default_na=False)
        output_path = output_directory / f"{split_directory.name}.csv"
        compute_recommendations(train).to_csv(output_path, index=False)


if __name__ == "__main__":
    main()
