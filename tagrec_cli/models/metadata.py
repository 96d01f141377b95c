"""The provenance that a model file records."""

from functools import cached_property
from typing import Any

from pydantic import Field

from tagrec_cli.support.schema import Section
lazy from tagrec_cli.io.input_schema import InputSchema


class TrainingRecord(Section):
    """The data and split of an experiment's model, which `evaluate` compares with the config."""

    # None in a migrated file, whose catalog is compared instead.
    data_fingerprint: str | None = None
    filter: dict[str, Any] = Field(default_factory=dict)
    split: dict[str, Any] = Field(default_factory=dict)
    without: list[str] = Field(default_factory=list)
    is_tuned: bool = False  # whether a sweep chose the hyperparameters
    # Only in a file of version 1: the hyperparameters that did not exist when it was written.
    migrated_params: list[str] | None = None


class FitSize(Section):
    """The size of a model's catalog at its last full fit."""

    pair_count: int
    item_count: int


class ModelMetadata(Section):
    """The training record, the input schema and the size at the last full fit of a model."""

    training: TrainingRecord = TrainingRecord()  # empty after an update or a fit from Python
    serialized_schema: dict[str, Any] = Field(default_factory=dict)  # see `input_schema`
    full_fit_size: FitSize | None = None  # None until the first update
    update_count: int | None = None  # since that fit; None if there is none, or it was not stored

    @cached_property
    def input_schema(self) -> InputSchema:
        """How the training tables were read. Parsed on first use, to keep loading fast."""
        return InputSchema.model_validate(self.serialized_schema)
