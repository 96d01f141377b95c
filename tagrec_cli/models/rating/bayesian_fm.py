"""The Bayesian factorization machine, which is trained by Gibbs sampling."""

import numpy as np

from tagrec_cli.data.dataset import Dataset
from tagrec_cli.models import params
from tagrec_cli.models.rating.factorized import (
    MAX_NORMALIZED_DEVIATION,
    define_bins,
    define_negatives,
)
from tagrec_cli.models.rating.fm import SideFeatureFM
from tagrec_cli.models.rating.side_features import InputName, define_inputs
from tagrec_cli.models.solvers.gibbs import GibbsSampler
from tagrec_cli.models.solvers.sample_mean import SampleMean
from tagrec_cli.support.arrays import Floats, Ints
from tagrec_cli.support.schema import Section

MAX_STORED_FLOAT_COUNT = 1 << 26  # 256 MB


class BayesianFM(SideFeatureFM):
    """A Bayesian factorization machine, trained by Gibbs sampling (Freudenthaler et al. 2011).

        r ~ Normal(mu + sum_j b_j + sum_{j < l} V_j . V_l, 1/alpha)      mu ~ Normal(0, 1)
        b_j, V_jd ~ Normal(m, 1/p)      m ~ Normal(0, 1/p)
        p ~ Gamma(1/2, s/2)             alpha ~ Gamma(1/2, 1/2)

    The users, the items and each context feature have their own m and p, for the bias and for each
    factor; the factors of a context feature share one p. An epoch is one Gibbs sweep, and a
    prediction is the mean over the retained samples.

    A user's m is shifted by `sum_a x_a W_a` over the user's attributes, tags and rated items, and
    an item's likewise (Rendle, Zhang and Koren 2019). The prior of W has the mean 0, and a separate
    p for each attribute, for the tags and for the rated items.
    """

    key = "bayesian_fm"
    divergence_parameter = "factors"

    class Params(Section):
        factors: int = params.define_factors(20)
        epochs: int = params.define_epochs(200)
        burn_in: float = params.param(
            0.1, "The fraction of the sweeps that is discarded at the start.", ge=0, lt=1
        )
        samples: int = params.param(
            200, "The maximum number of samples to retain, from evenly spaced sweeps.", ge=1
        )
        stored_factors: int = params.param(
            128,
            "The number of principal components to which the factors of all retained samples are "
            "reduced: fewer if they would exceed 256 MB, but at least `factors`.",
            ge=1,
            le=params.MAX_FACTORS,
        )
        prior_scale: float = params.param(
            0.3,
            "The scale (s) of the prior on the variances of users and items.",
            params.define_range(0.03, 10),
            ge=1e-6,
            le=1e6,
        )
        context_prior_scale: float = params.param(
            0.03,
            "The scale (s) of the prior on the variances of context features and `inputs`.",
            params.define_range(0.001, 1),
            ge=1e-6,
            le=1e6,
        )
        bins: int = define_bins(8)
        inputs: list[InputName] = define_inputs("attributes", "tags", "rated", "day")
        negatives: int = define_negatives()

    def learn_ratings(self, data: Dataset, rng: np.random.Generator) -> None:
        """Run the Gibbs sampler, and store a low-rank approximation of the posterior mean."""
        factor_count = self.params.factors
        ratings, contexts = self.fit_preprocessing(data, self.params.bins)
        sampler = GibbsSampler(
            _reindex_consecutively(data.rows.user),
            _reindex_consecutively(data.rows.item),
            contexts,
            _clip_outliers(ratings),
            factor_count,
            (self.params.prior_scale, self.params.context_prior_scale),
            rng,
            self.build_side_features(),
        )
        current_sample = sampler.embeddings[
            : sampler.group_sizes.sum(), : 1 + factor_count
        ]  # a view

        epoch_count = self.params.epochs
        burn_in_count = int(self.params.burn_in * epoch_count)
        sample_count = max(min(self.params.samples, epoch_count - burn_in_count), 1)
        spaced_epochs = np.linspace(epoch_count - 1, burn_in_count, sample_count)
        retained_epochs = set(spaced_epochs.round().astype(int).tolist())

        max_rank = min(sample_count * factor_count, MAX_STORED_FLOAT_COUNT // len(current_sample))
        rank = max(min(self.params.stored_factors, max_rank), factor_count)
        posterior_mean = SampleMean(sampler.count_ratings(), factor_count, rank)
        intercepts: list[float] = []

        def publish_embeddings() -> None:
            """Store the posterior mean in the model, or the current sample during the burn-in."""
            embeddings = posterior_mean.compute_embeddings() if intercepts else current_sample
            user_rows, item_rows, level_rows = np.split(
                embeddings, sampler.group_sizes[:2].cumsum()
            )
            self.set_embeddings(user_rows, item_rows)
            self.set_level_embeddings(level_rows, contexts)
            self.user_embeddings[:, 0] += np.mean(intercepts or sampler.intercept)

        for epoch in self.epochs(publish_embeddings):
            sampler.sweep()
            if epoch in retained_epochs:
                posterior_mean.add_sample(current_sample)
                intercepts.append(sampler.intercept)


def _reindex_consecutively(indices: Ints) -> Ints:
    """Replace each of `indices` by its rank among the distinct indices, starting at 0."""
    is_present = np.bincount(indices) > 0
    ranks = np.cumsum(is_present, dtype=np.int32) - 1
    return ranks[indices]


def _clip_outliers(ratings: Floats) -> Floats:
    """Clip the centered `ratings`, and restore their mean.

    A normal likelihood would otherwise use the factors to fit a few outliers.
    """
    limit = MAX_NORMALIZED_DEVIATION * ratings.std()
    clipped = ratings.clip(-limit, limit)
    return clipped + (ratings - clipped).mean()
