"""The `split` section of a config."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from tagrec_cli.data.dataset import Dataset, SplitMethod
from tagrec_cli.data.holdout import compute_window_edges
from tagrec_cli.support.arrays import Floats
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.schema import ConfigPath, Section
lazy from tagrec_cli.io.tables import parse_time

NEXT_ITEM_METHODS: tuple[SplitMethod, ...] = ("temporal", "given", "cold_user", "leave_one_out")
MAX_WINDOWS = 1000
SECONDS_PER_DAY = 86_400


@dataclass(frozen=True)
class ValidationSpec:
    """How validation rows are held out from a split's training data, unless they are given."""

    share: float = 0.15
    folds: int | None = None


DEFAULT_VALIDATION = ValidationSpec()


class SplitSpec(Section):
    """The split method and its settings."""

    method: SplitMethod = Field("random", description="How interactions are held out.")
    test: float = Field(
        0.2,
        gt=0,
        lt=1,
        description="The fraction of interactions, items or users to hold out.",
    )
    cutoff: str | None = Field(
        None,
        description="`temporal`: the date, time or timestamp to test from, instead of `test`.",
    )
    windows: int = Field(
        1,
        ge=1,
        le=MAX_WINDOWS,
        description="`temporal`: the number of consecutive test windows, "
        "each trained on all earlier data.",
    )
    window_days: float | None = Field(
        None,
        ge=1 / SECONDS_PER_DAY,
        le=36_500,
        description="`temporal`: the length of each test window in days, instead of `windows`.",
    )
    update: bool = Field(
        False,
        description="`temporal` with windows: a backtest, which fits each model once and updates "
        "it before each later window.",
    )
    repeats: int = Field(
        5, ge=1, le=1000, description="The number of splits, for a randomized method."
    )
    folds: int | None = Field(
        None, ge=2, le=1000, description="`kfold`: the number of folds. Default: `repeats`."
    )
    seed: int = Field(
        0, ge=0, description="The random seed for the splits, the models and the order of ties."
    )
    test_path: ConfigPath | None = Field(
        None, description="`given`: a file with the columns of `interactions`."
    )
    validation_path: ConfigPath | None = Field(
        None, description="`given`: a file of validation rows, with the same columns."
    )
    refit: bool = Field(
        True,
        description="Whether the tested model trains on the validation rows. With `false` they are "
        "only history at test time.",
    )
    seeds: int = Field(
        1, ge=1, le=100, description="The number of fits of each model on each split."
    )
    next_item: bool = Field(
        False, description="Predict each test row from the earlier rows of its session."
    )

    @field_validator("cutoff", mode="before")
    @classmethod
    def _convert_to_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, date | int | float) else value

    @model_validator(mode="after")
    def _validate_keys_for_method(self) -> Self:
        if self.given_paths and self.method != "given":
            raise ValueError(
                f"'{min(self.given_paths)}_path' requires the method 'given', not '{self.method}'"
            )
        if self.next_item and self.method not in NEXT_ITEM_METHODS:
            raise ValueError(
                f"'next_item' requires one of the methods {', '.join(NEXT_ITEM_METHODS)}, "
                f"not '{self.method}'"
            )
        if self.folds and self.method != "kfold":
            raise ValueError(f"'folds' requires the method 'kfold', not '{self.method}'")
        if self.method == "kfold" and (self.folds or self.repeats) < 2:
            raise ValueError("'kfold' needs at least 2 folds")
        if (self.cutoff is not None or self.windows > 1) and self.method != "temporal":
            raise ValueError(
                f"'cutoff' and 'windows' require the method 'temporal', not '{self.method}'"
            )
        self.parse_cutoff()
        return self

    @model_validator(mode="after")
    def _validate_windows(self) -> Self:
        for key in ("window_days", "update"):
            if getattr(self, key) and self.method != "temporal":
                raise ValueError(f"'{key}' requires the method 'temporal', not '{self.method}'")
        if self.window_days and self.windows > 1:
            raise ValueError(
                f"'windows' is {self.windows} and 'window_days' is {self.window_days:g}; "
                "set only one of them"
            )
        if self.update and self.windows == 1 and not self.window_days:
            raise ValueError(
                "'update' runs between test windows, so it requires 'windows' above 1 "
                "or 'window_days'"
            )
        if self.update and not self.refit:
            raise ValueError(
                "'update' cannot be combined with 'refit: false': the updates would train on rows "
                "that follow the withheld validation rows"
            )
        return self

    @property
    def given_paths(self) -> dict[str, Path]:
        """The files of a `given` split, under the keys "validation" and "test"."""
        paths = {"validation": self.validation_path, "test": self.test_path}
        return {name: path for name, path in paths.items() if path}

    def parse_cutoff(self) -> float | None:
        if self.cutoff is None:
            return None
        try:
            return parse_time(self.cutoff)
        except InputError:
            raise ValueError(
                f"the cutoff '{self.cutoff:.40}' is invalid or ambiguous. "
                "Write it as 2018-01-31 or 2018-01-31T12:00+01:00"
            ) from None

    def compute_window_edges(self, timestamps: Floats) -> Floats:
        """Return the start of each test window of a temporal split, followed by infinity."""
        edges = compute_window_edges(timestamps, self.test, self.parse_cutoff(), self.windows)
        if self.window_days is None:
            return edges
        start = edges[0]
        midnight = start - start % SECONDS_PER_DAY
        if self.cutoff is None and self.window_days >= 1 and midnight > timestamps.min():
            start = midnight
        window_seconds = self.window_days * SECONDS_PER_DAY
        positions = (timestamps[timestamps >= start] - start) / window_seconds
        indices, row_counts = np.unique(np.floor(positions), return_counts=True)
        if len(indices) > MAX_WINDOWS:
            raise InputError(
                f"split.window_days={self.window_days:g} gives {len(indices):,} windows, and the "
                f"limit is {MAX_WINDOWS:,}. Raise it, or set a later split.cutoff."
            )
        # Windows count equally, so a short last one joins its predecessor, rather than add noise.
        if (
            len(indices) > 2
            and positions.max() % 1 < 0.5
            and row_counts[-1] < row_counts.mean() / 2
        ):
            indices = indices[:-1]
        # A period without interactions joins the window before it, or else the first one.
        return np.array([start, *(start + indices[1:] * window_seconds), np.inf])

    def count_splits(self, data: Dataset) -> int:
        if self.window_days and data.rows.time is not None:
            return len(self.compute_window_edges(data.rows.time)) - 1
        is_last_item = self.method == "leave_one_out" and data.rows.time is not None
        if data.given_test is not None or is_last_item:
            return 1
        return self.windows if self.method == "temporal" else self.folds or self.repeats


def make_validation_spec(data: Dataset, share: float, folds: int | None, seed: int) -> SplitSpec:
    """Return the spec of a validation split of `data` that uses the method of its test split."""
    method = "kfold" if folds and data.split_method == "random" else data.split_method
    next_item = data.predicts_next_item and method in NEXT_ITEM_METHODS
    counts: dict[str, Any] = {"windows" if method == "temporal" else "repeats": folds or 1}
    return SplitSpec(method=method, test=share, seed=seed, next_item=next_item, **counts)
