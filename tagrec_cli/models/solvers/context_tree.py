"""A regression tree on the levels of context features.

It can split the categories of a feature into any two sets, which scikit-learn's trees cannot.
"""

from dataclasses import dataclass

import numpy as np

from tagrec_cli.data.discretization import MISSING_LEVEL, ContextCombinations
from tagrec_cli.support import threads
from tagrec_cli.support.archive import storable
from tagrec_cli.support.arrays import Floats, Ints, Mask

GAIN_TOLERANCE = 1e-9  # a smaller difference between gains is rounding error


@storable("tagrec.context tree")
@dataclass(frozen=True)
class ContextTree:
    """A tree stored as its sequence of splits.

    Every context starts in leaf 0. Split s moves a context from leaf `parents[s]` to the new leaf
    s + 1 if `moved[s]` is true at its level of the feature `features[s]`.
    """

    parents: Ints
    features: Ints
    moved: Mask  # shape (split_count, max_level_count)

    def find_leaves(self, levels: Ints) -> Ints:
        """Return the leaf of each row of `levels`, of shape (context_count, feature_count)."""
        leaf_members = [np.arange(len(levels))]
        leaf_indices = np.zeros(len(levels), np.int32)
        for parent, feature, moved in zip(self.parents, self.features, self.moved, strict=True):
            members = leaf_members[parent]
            is_moved = moved[levels[members, feature]]
            leaf_indices[members[is_moved]] = len(leaf_members)
            leaf_members.append(members[is_moved])
            leaf_members[parent] = members[~is_moved]
        return leaf_indices


@dataclass(frozen=True)
class _Leaf:
    """The context combinations in a leaf, and the best split of them."""

    members: Ints
    gain: float
    feature: int
    moved: Mask


def grow_tree(
    contexts: ContextCombinations,
    targets: Floats,
    max_leaves: int,
    min_leaf_size: int,
    min_gain: float,
) -> ContextTree:
    """Grow a tree best-first, until it has `max_leaves` or no split gains more than `min_gain`.

    `targets` has shape (rating_count,) or (target_count, rating_count). The gain of a split is its
    largest reduction in the squared error of any one target. Each leaf keeps at least
    `min_leaf_size` ratings. The search reads only the sums of the distinct contexts, so its cost
    does not grow with their number of ratings.
    """
    target_sums = np.array(
        [np.bincount(contexts.row_combinations, target) for target in np.atleast_2d(targets)]
    )

    def create_leaf(members: Ints) -> _Leaf:
        """Return the leaf of the context combinations `members`, with its best split."""
        threads.check_interrupt()
        best = _Leaf(members, 0, -1, np.empty(0, bool))
        for feature, discretizer in enumerate(contexts.discretizers):
            levels = contexts.levels[members, feature]
            counts = np.bincount(levels, contexts.counts[members], len(discretizer)).astype(float)
            for member_sums in target_sums[:, members]:
                sums = np.bincount(levels, member_sums, len(discretizer)).astype(float)
                gain, moved = _find_best_split(counts, sums, discretizer.is_numeric, min_leaf_size)
                if gain > best.gain + GAIN_TOLERANCE:
                    best = _Leaf(members, gain, feature, moved)
        return best

    leaves = [create_leaf(np.arange(len(contexts.levels)))]
    parents: list[int] = []
    splits: list[_Leaf] = []
    while len(leaves) < max_leaves:
        parent = max(range(len(leaves)), key=lambda index: leaves[index].gain)
        leaf = leaves[parent]
        if leaf.gain <= min_gain:
            break
        parents.append(parent)
        splits.append(leaf)
        is_moved = leaf.moved[contexts.levels[leaf.members, leaf.feature]]
        leaves[parent] = create_leaf(leaf.members[~is_moved])
        leaves.append(create_leaf(leaf.members[is_moved]))

    max_level_count = max((len(split.moved) for split in splits), default=0)
    moved = np.zeros((len(splits), max_level_count), bool)
    for row, split in zip(moved, splits, strict=True):
        row[: len(split.moved)] = split.moved
    features = np.array([split.feature for split in splits], int)
    return ContextTree(np.array(parents, int), features, moved)


def _find_best_split(
    counts: Floats, sums: Floats, is_numeric: bool, min_leaf_size: int
) -> tuple[float, Mask]:
    """Return the largest reduction in squared error, and a mask of the smaller child's levels.

    `counts` and `sums` hold the number of ratings and their target sum at each level of a feature.
    Categories without ratings in this leaf go to the larger child. Once the categories are sorted
    by their means, the best partition is a threshold (Fisher 1958).
    """
    if is_numeric:
        missing_first = np.arange(len(counts))
        missing_last = np.roll(missing_first, -1)
        orders = [missing_first, missing_last]
    else:
        observed = np.flatnonzero(counts)
        orders = [observed[np.argsort(sums[observed] / counts[observed], kind="stable")]]
    best_gain = 0.0
    moved = np.zeros(len(counts), bool)
    total_count = counts.sum()
    centered_sums = sums - counts * (sums.sum() / total_count)
    for order in orders:
        left_counts = counts[order].cumsum()
        right_counts = total_count - left_counts
        left_sums = centered_sums[order].cumsum()
        is_allowed = np.minimum(left_counts, right_counts) >= min_leaf_size
        gains = is_allowed * left_sums**2 * total_count / (left_counts * right_counts).clip(min=1)
        last_left = gains.argmax()
        if gains[last_left] > best_gain + GAIN_TOLERANCE:
            best_gain = float(gains[last_left])
            moved = np.zeros(len(counts), bool)
            if 2 * left_counts[last_left] < total_count:
                moved[order[: last_left + 1]] = True
            else:
                moved[order[last_left + 1 :]] = True
    moved[MISSING_LEVEL] &= counts[MISSING_LEVEL] > 0
    return best_gain, moved
