"""The description of a fitted context tree as readable rules, for `run.json` and the report."""

from typing import Any

import numpy as np

from tagrec_cli.data.dataset import ContextFeature, Dataset
from tagrec_cli.data.discretization import MISSING_LEVEL, ContextCombinations, Discretizer
from tagrec_cli.models.solvers.context_tree import ContextTree
from tagrec_cli.support.arrays import Mask

MAX_LISTED_CATEGORIES = 10  # in one condition

type LeafConditions = dict[int, Mask]
"""The levels that reach a leaf, by the index of each feature that is split on the path to it."""


def describe_tree(
    tree: ContextTree, contexts: ContextCombinations, data: Dataset
) -> dict[str, Any]:
    """Return the features that `tree` uses, those that it does not, and a rule for each leaf.

    The used features are in the order of their first split, and the leaves by descending mean.
    """
    conditions = _collect_leaf_conditions(tree, contexts.discretizers)
    has_missing = (contexts.levels == MISSING_LEVEL).any(axis=0)
    combination_leaves = tree.find_leaves(contexts.levels)
    combination_sums = np.bincount(contexts.row_combinations, data.rows.value)
    rating_counts = np.bincount(combination_leaves, contexts.counts)
    mean_ratings = np.bincount(combination_leaves, combination_sums) / rating_counts

    def format_rule(leaf_conditions: LeafConditions) -> str:
        """Return the conjunction of `leaf_conditions`, with parentheses around disjunctions."""
        clauses = []
        for index, level_mask in leaf_conditions.items():
            clause = _format_condition(
                data.features[index], contexts.discretizers[index], level_mask, has_missing[index]
            )
            needs_parentheses = " or " in clause and len(leaf_conditions) > 1
            clauses.append(f"({clause})" if needs_parentheses else clause)
        return " and ".join(clauses) or "any context"

    leaves = [
        {
            "rule": format_rule(conditions[leaf]),
            "rows": int(rating_counts[leaf]),
            "mean": float(mean_ratings[leaf]),
        }
        for leaf in np.argsort(-mean_ratings, kind="stable")
    ]
    used_names = [data.features[index].name for index in dict.fromkeys(tree.features.tolist())]
    unused_names = [feature.name for feature in data.features if feature.name not in used_names]
    return {"features_kept": used_names, "features_dropped": unused_names, "leaves": leaves}


def _collect_leaf_conditions(
    tree: ContextTree, discretizers: list[Discretizer]
) -> list[LeafConditions]:
    """Return the conditions of each leaf, by replaying the splits of `tree` in order."""
    conditions: list[LeafConditions] = [{}]
    splits = zip(tree.parents, tree.features.tolist(), tree.moved, strict=True)
    for parent, feature_index, padded_mask in splits:
        goes_to_new_leaf = padded_mask[: len(discretizers[feature_index])]
        parent_conditions = conditions[parent]
        parent_mask = parent_conditions.get(feature_index, True)
        conditions.append(parent_conditions | {feature_index: parent_mask & goes_to_new_leaf})
        conditions[parent] = parent_conditions | {feature_index: parent_mask & ~goes_to_new_leaf}
    return conditions


def _format_condition(
    feature: ContextFeature, discretizer: Discretizer, level_mask: Mask, has_missing: bool
) -> str:
    """Return the condition that `feature` has one of the levels in `level_mask`, as text.

    `has_missing` is whether the training data has missing values of `feature`.
    """
    missing_labels = ["missing"] if has_missing and level_mask[MISSING_LEVEL] else []
    value_indices = np.flatnonzero(level_mask[1:])  # of categories or bins

    if feature.categories is not None or not len(value_indices):
        categories = feature.categories or ()
        codes = discretizer.breakpoints[value_indices[:MAX_LISTED_CATEGORIES]]
        labels = [categories[int(code)] for code in codes]
        if len(value_indices) > MAX_LISTED_CATEGORIES:
            labels.append(f"{len(value_indices) - MAX_LISTED_CATEGORIES:,} more")
        return f"{feature.name} is {' or '.join(labels + missing_labels)}"

    bin_edges = discretizer.breakpoints
    lower_index = value_indices[0] - 1
    upper_index = value_indices[-1]
    has_lower_bound = lower_index >= 0
    has_upper_bound = upper_index < len(bin_edges)
    if has_lower_bound and has_upper_bound:
        interval = f"{bin_edges[lower_index]:.7g} < {feature.name} <= {bin_edges[upper_index]:.7g}"
    elif has_lower_bound:
        interval = f"{feature.name} > {bin_edges[lower_index]:.7g}"
    elif has_upper_bound:
        interval = f"{feature.name} <= {bin_edges[upper_index]:.7g}"
    else:
        return f"{feature.name} is known"
    return " or ".join([interval, *missing_labels])
