"""The Gibbs sampler of the Bayesian factorization machine."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from tagrec_cli.data.discretization import ContextCombinations
from tagrec_cli.kernels import gibbs, matrices
from tagrec_cli.models.solvers.side_regression import SideRegression
from tagrec_cli.support import threads
from tagrec_cli.support.arrays import Floats, Ints, Sparse, build_csr_from_coo

INITIAL_DEVIATION = 0.1
RATINGS_PER_CHUNK = 100_000  # ratings in one kernel call
ROW_COST = 20  # the fixed cost of drawing a row, relative to the cost of one rating


@dataclass(frozen=True)
class EmbeddingGroup:
    """Embeddings that share a prior: the users, the items, or the levels of one context feature.

    No two of them share a rating, so they can be drawn in parallel.
    """

    rows: slice  # in the sampler's embedding matrix
    indptr: Ints  # the start of each row's ratings in `rating_indices`
    rating_indices: Ints
    chunks: list[tuple[slice, np.random.Generator]]
    context_levels: Ints | None  # for a context feature, its level in each context combination

    @classmethod
    def from_ratings(
        cls,
        rows: slice,
        rating_rows: Ints,
        rng: np.random.Generator,
        context_levels: Ints | None = None,
    ) -> EmbeddingGroup:
        """Index the ratings by row. `rating_rows` holds each rating's row within the group."""
        rating_count = len(rating_rows)
        ratings = build_csr_from_coo(
            rating_rows,
            np.arange(rating_count),
            np.ones(rating_count, np.float32),
            (rows.stop - rows.start, rating_count),
        )
        slices = matrices.make_balanced_slices(ratings.indptr, RATINGS_PER_CHUNK, ROW_COST)
        chunks = list(zip(slices, rng.spawn(len(slices)), strict=True))
        return cls(rows, ratings.indptr.astype(np.int64), ratings.indices, chunks, context_levels)


class SidePrior:
    """The term X W that side information adds to the prior means of the users or of the items.

    X is the `feature_groups`, stacked horizontally. W has a precision for each feature group and
    column.
    """

    def __init__(
        self,
        feature_groups: Sequence[Sparse],
        column_count: int,
        prior_scale: float,
        rng: np.random.Generator,
    ) -> None:
        self.regression = SideRegression(feature_groups, column_count)
        self.column_count = column_count
        self.prior_scale = prior_scale
        self.rng = rng
        self.precisions = np.full((len(feature_groups), column_count), INITIAL_DEVIATION**-2)
        # These buffers are reused, because allocating this much memory costs more than filling it.
        self._noise = np.zeros_like(self.regression.weights)
        self._targets = np.zeros_like(self.regression.predictions)

    def draw_weights(self, embeddings: Floats, means: Floats, precisions: Floats) -> Floats:
        """Draw W and its precisions, and return the column moments of `embeddings` - X W.

        `embeddings` is padded. `means` and `precisions` define the rest of its prior, by column.
        """
        regression = self.regression
        column_count = self.column_count
        deviations = (precisions**-0.5).astype(np.float32)
        for chunk in threads.make_slices(len(self._noise), 2048):  # a chunk stays in the cache
            normals = self.rng.standard_normal((chunk.stop - chunk.start, column_count), np.float32)
            np.multiply(normals, deviations, out=self._noise[chunk, :column_count])
        ridges = np.ones((len(self.precisions), embeddings.shape[1]))
        ridges[:, :column_count] = self.precisions / precisions
        np.subtract(embeddings, matrices.pad_matrix(means[None]), out=self._targets)
        regression.sweep(self._targets, ridges, self._noise)
        squares = regression.sum_squared_weights()[:, :column_count]
        self.precisions = draw_precision(
            self.rng, regression.group_sizes[:, None], squares, self.prior_scale
        )
        moments = matrices.compute_column_moments(embeddings, regression.predictions)
        return moments[:, :column_count]


class GibbsSampler:
    """The state of the Markov chain.

    The embedding matrix stacks the groups: the users, the items and the levels of each context
    feature. It ends with a row for each context combination, which is the sum of its levels' rows.

    `users` and `items` hold each rating's indices, which run from 0 without gaps. `prior_scales` is
    (the scale for users and items, the scale for context features and side information).
    `side_features` holds the feature groups of the users, and those of the items.
    """

    def __init__(
        self,
        users: Ints,
        items: Ints,
        contexts: ContextCombinations,
        ratings: Floats,
        factor_count: int,
        prior_scales: tuple[float, float],
        rng: np.random.Generator,
        side_features: Sequence[Sequence[Sparse]] = (),
    ) -> None:
        self.rng = rng
        self.column_count = 1 + factor_count
        self.prior_scales = np.repeat(prior_scales, [2, len(contexts.discretizers)])[:, None]
        self.group_sizes = np.array(
            [users.max() + 1, items.max() + 1, *map(len, contexts.discretizers)]
        )
        boundaries = np.cumsum([0, *self.group_sizes]).tolist()
        user_rows, item_rows, *feature_rows = starmap(slice, pairwise(boundaries))
        self.groups = [
            EmbeddingGroup.from_ratings(user_rows, users, rng),
            EmbeddingGroup.from_ratings(item_rows, items, rng),
        ]
        for rows, levels in zip(feature_rows, contexts.levels.T, strict=True):
            rating_levels = levels[contexts.row_combinations]
            self.groups.append(EmbeddingGroup.from_ratings(rows, rating_levels, rng, levels))

        first_context = boundaries[-1]
        self.embeddings = matrices.create_zero_matrix(
            first_context + len(contexts.levels), self.column_count
        )
        self.context_sums = self.embeddings[first_context:]
        self.terms = np.column_stack(
            [users, items + item_rows.start, contexts.row_combinations + first_context]
        )
        # All other parameters start at 0, so the initial predictions are 0 for any item factors.
        item_factors = rng.normal(0, INITIAL_DEVIATION, (self.group_sizes[1], factor_count))
        self.get_embeddings(1)[:, 1:] = item_factors
        self.errors = ratings.copy()
        self.intercept = 0.0
        self.means = np.zeros((len(self.groups), self.column_count))
        self.precisions = np.full_like(self.means, INITIAL_DEVIATION**-2)
        self.side_priors = {
            group_index: SidePrior(groups, self.column_count, prior_scales[1], rng.spawn(1)[0])
            for group_index, groups in enumerate(side_features)
            if groups
        }

    def get_embeddings(self, group_index: int) -> Floats:
        """Return a view of the embeddings of one group, without the padding."""
        return self.embeddings[self.groups[group_index].rows, : self.column_count]

    def count_ratings(self) -> Ints:
        """Return the number of ratings of each user, item and level, in the order of their rows."""
        return np.concatenate([np.diff(group.indptr) for group in self.groups])

    def sweep(self) -> None:
        """Draw every parameter once from its conditional posterior."""
        self._draw_noise_precision()
        self._draw_intercept()
        moments = np.array([self._draw_group(index) for index in range(len(self.groups))])
        side_moments = threads.run_parallel(self._draw_side_prior, list(self.side_priors))
        for group_index, residual_moments in zip(self.side_priors, side_moments, strict=True):
            moments[group_index] = residual_moments
        self._draw_priors(moments)

    def _draw_noise_precision(self) -> None:
        chunks = threads.make_slices(len(self.errors), RATINGS_PER_CHUNK)
        squares = sum(float(self.errors[chunk] @ self.errors[chunk]) for chunk in chunks)
        self.noise_precision = draw_precision(self.rng, len(self.errors), squares, 1)

    def _draw_intercept(self) -> None:
        """Draw the intercept, whose prior is the standard normal, and update the errors."""
        precision = 1 + self.noise_precision * len(self.errors)
        gradient = self.noise_precision * float(self.errors.sum()) - self.intercept
        delta = self.rng.normal(gradient / precision, precision**-0.5)
        self.intercept += delta
        self.errors -= delta

    def _draw_side_prior(self, group_index: int) -> Floats:
        embeddings = self.embeddings[self.groups[group_index].rows]
        return self.side_priors[group_index].draw_weights(
            embeddings, self.means[group_index], self.precisions[group_index]
        )

    def _draw_group(self, group_index: int) -> Floats:
        """Draw the embeddings of one group, and return their column sums and sums of squares."""
        group = self.groups[group_index]
        side_prior = self.side_priors.get(group_index)

        def draw_chunk(chunk: tuple[slice, np.random.Generator]) -> Floats:
            """Draw a slice of the group's rows with its own generator, and return its moments."""
            rows, rng = chunk
            normals = rng.standard_normal((rows.stop - rows.start, self.column_count), np.float32)
            offsets = None if side_prior is None else side_prior.regression.predictions[rows]
            moments = np.zeros((2, self.column_count))
            gibbs.draw_rows(
                self.embeddings,
                group.rows.start + rows.start,
                group.indptr[rows.start : rows.stop + 1],
                group.rating_indices,
                self.terms,
                self.errors,
                self.noise_precision,
                self.means[group_index],
                self.precisions[group_index],
                offsets,
                normals,
                moments,
            )
            return moments

        if group.context_levels is None:
            return np.sum(threads.run_parallel(draw_chunk, group.chunks), axis=0)
        previous = self.embeddings[group.rows].copy()
        moments = np.sum(threads.run_parallel(draw_chunk, group.chunks), axis=0)
        self.context_sums += (self.embeddings[group.rows] - previous)[group.context_levels]
        return moments

    def _draw_priors(self, moments: Floats) -> None:
        """Draw the prior means and precisions. `moments` has shape (group_count, 2, column_count).

        The users and the items have a precision for each column. A context feature has too few rows
        for that, so its factors share one.
        """
        sums = moments[:, 0]
        squares = moments[:, 1]
        counts = self.group_sizes[:, None] + 1  # the prior of the mean counts as one more row
        squared_deviations = squares - 2 * self.means * sums + counts * self.means**2
        self.precisions = draw_precision(self.rng, counts, squared_deviations, self.prior_scales)
        self.precisions[2:, 1:] = draw_precision(
            self.rng,
            counts[2:] * (self.column_count - 1),
            squared_deviations[2:, 1:].sum(axis=1, keepdims=True),
            self.prior_scales[2:],
        )
        self.means = self.rng.normal(sums / counts, (counts * self.precisions) ** -0.5)


def draw_precision(rng: np.random.Generator, count: Any, squares: Any, scale: Any) -> Any:
    """Draw the precision of `count` zero-mean normal values whose sum of squares is `squares`.

    The prior is Gamma(shape 1/2, rate `scale`/2). The arguments are scalars or broadcast arrays.
    """
    return rng.gamma((1 + count) / 2, 2 / (scale + squares))
