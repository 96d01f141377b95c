"""How well the content of items predicts that two of them share a user."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tagrec_cli.data.interactions import compute_pair_keys
from tagrec_cli.support.arrays import (
    Floats,
    Ints,
    Sparse,
    binarize_matrix,
    get_row_lengths,
    replace_values,
)

MAX_SAMPLED_PAIRS = 50_000
MIN_SAMPLED_PAIRS = 10_000
MIN_EFFECT_SIZE = 0.05  # unrelated content has 0, with a standard error of at most 0.015
MAX_SAMPLED_INTERACTIONS = 300_000
MIN_SAMPLED_INTERACTIONS = 10_000
MIN_REGRESSION_ITEMS = 4  # of a term
LIFT_PSEUDOCOUNT = 0.5
LIFT_EXPONENT = 0.35


@dataclass(frozen=True)
class ItemPairs:
    """Distinct pairs of items that share a user, and random pairs of equally popular items."""

    items: Ints  # which the arrays below index
    pairs: Ints  # shape (2, pair_count)
    random_pairs: Ints

    @classmethod
    def sample(cls, seen: Sparse) -> Self | None:
        """Sample from the histories `seen`. None if that gives fewer than `MIN_SAMPLED_PAIRS`."""
        rng = np.random.default_rng(0)
        lengths = get_row_lengths(seen)
        weights = np.where(lengths > 1, lengths, 0)
        if not weights.any():
            return None
        users = rng.choice(len(lengths), MAX_SAMPLED_PAIRS, p=weights / weights.sum())
        first = rng.integers(lengths[users])
        second = (first + rng.integers(1, lengths[users])) % lengths[users]
        pairs = seen.indices[seen.indptr[users] + np.array([first, second])]
        _, distinct = np.unique(compute_pair_keys(*np.sort(pairs, axis=0)), return_index=True)
        if len(distinct) < MIN_SAMPLED_PAIRS:
            return None
        items, pairs = np.unique(pairs[:, distinct], return_inverse=True)
        random_pairs = np.array([pairs[0], rng.permutation(pairs[1])])
        return cls(items, pairs, random_pairs[:, random_pairs[0] != random_pairs[1]])

    def compute_relevance(self, rows: Sparse | Floats) -> float:
        """Return the squared excess of the pairs' mean cosine, over the random pairs' variance.

        `rows` has a vector of unit length for each of `items`. An excess that may be noise gives 0.
        """
        cosines, baseline = [
            (rows[left] * rows[right]).sum(axis=1)
            for left, right in (self.pairs, self.random_pairs)
        ]
        excess = cosines.mean() - baseline.mean()
        pooled_variance = (cosines.var() + baseline.var()) / 2 + 1e-9
        if excess < MIN_EFFECT_SIZE * pooled_variance**0.5:
            return 0
        # Random pairs hardly ever share a rare term, so their variance may be underestimated.
        return float(excess**2 / max(baseline.var(), pooled_variance / 16))


def sample_histories(seen: Sparse) -> Sparse | None:
    """Return a sample of the binary histories of several items, or None if they are too few."""
    lengths = get_row_lengths(seen)
    users = np.random.default_rng(0).permutation(np.flatnonzero(lengths > 1))
    offsets = lengths[users].cumsum() - lengths[users]
    histories = binarize_matrix(seen[np.sort(users[offsets < MAX_SAMPLED_INTERACTIONS])])
    return histories if histories.nnz >= MIN_SAMPLED_INTERACTIONS else None


def compute_term_scales(histories: Sparse, item_terms: Sparse, idf: Floats) -> Floats:
    """Return a factor for each term's weight: a power of its lift, relative to the usual lift.

    The lift is how much more often than by chance two items of one history share the term. Rare
    terms have more, so the usual lift is a regression on `idf`. A product line's name exceeds it,
    and a package size does not.
    """
    item_terms = binarize_matrix(item_terms)
    user_terms = histories @ item_terms
    pair_counts = replace_values(user_terms, user_terms.data * (user_terms.data - 1.0))
    observed = (1 / (get_row_lengths(histories) - 1)) @ pair_counts
    item_counts = histories.sum(axis=0, dtype=float)
    expected = ((item_counts @ item_terms) ** 2 - item_counts**2 @ item_terms) / histories.nnz

    is_common = item_terms.sum(axis=0) >= MIN_REGRESSION_ITEMS
    predictors = np.column_stack([np.ones(len(idf)), idf])
    log_lifts = np.log((observed + 0.1) / (expected + 0.01))
    coefficients, *_ = np.linalg.lstsq(predictors[is_common], log_lifts[is_common])
    usual_counts = expected * np.exp(predictors @ coefficients)
    ratios = (observed + LIFT_PSEUDOCOUNT) / (usual_counts + LIFT_PSEUDOCOUNT)
    return (ratios**LIFT_EXPONENT).astype(np.float32)
