"""irspack's Mult-VAE, on JAX."""

import numpy as np
from irspack.recommenders.multvae import MultVAERecommender

from peers.exported_split import EpochIterator, ExportedSplit


def train_mult_vae(
    data: ExportedSplit, dropout: float, beta: float, latent: int, hidden: int, learning_rate: float
) -> EpochIterator:
    """Train Mult-VAE with layers of sizes `latent` and `hidden`, and the final KL weight `beta`."""
    np.random.seed(0)  # irspack shuffles with the global generator
    model = MultVAERecommender(
        data.value_matrix.sign(),
        dim_z=latent,
        enc_hidden_dims=hidden,
        dropout_p=dropout,
        kl_anneal_goal=beta,
        anneal_end_epoch=20,
        minibatch_size=128,
        learning_rate=learning_rate,
    )
    model.start_learning()
    while True:
        model.run_epoch()
        yield lambda: data.select_query_scores(model.get_score(np.arange(data.user_count)))
