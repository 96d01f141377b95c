"""Hyperparameter search and early stopping for the baselines, on validation data."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from peers.exported_split import EpochIterator
from tagrec_cli.support.arrays import Floats

Hyperparameters = dict[str, Any]
SearchSpace = dict[str, list[Any]]
"""The ordered candidate values of each hyperparameter."""
LearningCurve = list[tuple[int, float]]
"""The evaluated epochs, each with its validation metric."""


def run_coordinate_search(
    space: SearchSpace, objective: Callable[[Hyperparameters], float], max_trials: float = np.inf
) -> tuple[Hyperparameters, int]:
    """Maximize `objective` by changing one hyperparameter at a time, from the middle of `space`.

    The search stops when no single step improves the objective, or after `max_trials` evaluations.
    Return the best hyperparameters and the number of trials.
    """
    objective_values: dict[tuple[int, ...], float] = {}

    def get_hyperparameters(indices: tuple[int, ...]) -> Hyperparameters:
        return {name: space[name][index] for name, index in zip(space, indices, strict=True)}

    def evaluate_point(indices: tuple[int, ...]) -> float:
        if indices not in objective_values:
            objective_values[indices] = objective(get_hyperparameters(indices))
        return objective_values[indices]

    best = tuple(len(values) // 2 for values in space.values())
    previous_best = None
    while best != previous_best:
        previous_best = best
        for axis, values in enumerate(space.values()):
            for step in (1, -1):
                while 0 <= best[axis] + step < len(values) and len(objective_values) < max_trials:
                    candidate = (*best[:axis], best[axis] + step, *best[axis + 1 :])
                    if evaluate_point(best) >= evaluate_point(candidate):
                        break
                    best = candidate
    return get_hyperparameters(best), len(objective_values)


@dataclass(frozen=True)
class EarlyStopping:
    interval: int  # epochs between evaluations
    max_epochs_without_improvement: int
    max_epochs: int

    def record_curve(
        self, epochs: EpochIterator, evaluate_scores: Callable[[Floats], float]
    ) -> LearningCurve:
        """Run `epochs` until a limit is reached, and return the learning curve."""
        metric_by_epoch: dict[int, float] = {}
        for epoch, compute_scores in enumerate(islice(epochs, self.max_epochs), 1):
            if epoch % self.interval == 0:
                metric_by_epoch[epoch] = evaluate_scores(compute_scores())
                best_epoch = max(metric_by_epoch, key=metric_by_epoch.__getitem__)
                if epoch - best_epoch >= self.max_epochs_without_improvement:
                    break
        return list(metric_by_epoch.items())


def find_best_epoch(curve: LearningCurve, window_size: int) -> tuple[int, float]:
    """Return the central epoch and the mean of the best `window_size` consecutive evaluations."""
    epochs, metric_values = zip(*curve, strict=True)
    means = np.convolve(metric_values, np.ones(window_size) / window_size, "valid")
    return epochs[means.argmax() + window_size // 2], float(means.max())
