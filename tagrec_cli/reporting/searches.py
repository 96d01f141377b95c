"""The hyperparameter search of one model, and its cross sections through the best point."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from tagrec_cli.evaluation.metrics import convert_to_loss
from tagrec_cli.experiment.results.schema import RunRecord
from tagrec_cli.experiment.results.table import VALIDATION, ResultRow, ResultsTable
from tagrec_cli.reporting.text import format_parameter, replace_control_characters


@dataclass(frozen=True)
class ModelSearch:
    """The validation rows of one model. Hyperparameter values stay text, to compare exactly."""

    label: str
    model_key: str
    has_tree: bool
    metric: str  # the selection metric
    is_grid: bool
    summaries: ResultsTable  # a row for each point and metric
    trials: ResultsTable  # a row for each point and split
    best_point: Mapping[str, str]  # empty for a model without a search

    @cached_property
    def varied_parameters(self) -> list[str]:
        return [name for name in self.best_point if len(self.list_values(name)) > 1]

    @property
    def heatmap_parameters(self) -> list[str]:
        """The last two varied hyperparameters, or none if fewer than two vary."""
        return self.varied_parameters[-2:] if len(self.varied_parameters) > 1 else []

    @property
    def varies_leaves(self) -> bool:
        return self.has_tree and "leaves" in self.varied_parameters

    def list_values(self, parameter: str) -> list[str]:
        """Return the distinct values of `parameter`, sorted if they are numbers."""
        values = list(dict.fromkeys(row.point[parameter] for row in self.summaries))
        return sorted(values, key=float) if all(map(_is_number, values)) else values

    def select_cross_section(self, rows: Iterable[ResultRow], *free: str) -> list[ResultRow]:
        """Return the `rows` in which each hyperparameter outside `free` has its best value."""
        fixed_values = self._get_fixed_values(free)
        return [row for row in rows if fixed_values.items() <= row.point.items()]

    def index_cross_section(self, metric: str, *free: str) -> dict[tuple[str, ...], ResultRow]:
        """Return the summaries of `metric` in a cross section, by their values of `free`."""
        rows = self.select_cross_section(self.summaries.select(metric=metric), *free)
        return {tuple(row.point[name] for name in free): row for row in rows}

    def describe_fixed_values(self, *free: str) -> str:
        """Return a caption sentence that lists the hyperparameters other than those in `free`."""
        assignments = ", ".join(
            f"{name} = {format_point_value(value)}"
            for name, value in self._get_fixed_values(free).items()
        )
        return f" Held at their best for {self.label}: {assignments}." if assignments else ""

    def _get_fixed_values(self, free: tuple[str, ...]) -> dict[str, str]:
        return {name: value for name, value in self.best_point.items() if name not in free}


def list_searches(table: ResultsTable, record: RunRecord) -> list[ModelSearch]:
    """Return the search of each model of `record` that has a validation score in `table`."""
    sweep = record.sweep
    if sweep is None:
        return []
    searches = []
    for label, parameters in sweep.searched.items():
        rows = table.select(model=label)
        summaries = rows.select_summaries(VALIDATION)
        scored_rows = [
            row for row in summaries.select(metric=sweep.metric) if not math.isnan(row.value)
        ]
        if not scored_rows:
            continue
        best_row = min(
            scored_rows,
            key=lambda row: (row.status != "ok", convert_to_loss(row.metric, row.value)),
        )
        model = record.models[label]
        search = ModelSearch(
            label=label,
            model_key=model.model,
            has_tree=bool(model.splits[0].details.leaves),
            metric=sweep.metric,
            is_grid=sweep.method == "grid",
            summaries=summaries,
            trials=rows.select_per_split(VALIDATION),
            best_point={name: best_row.point[name] for name in parameters},
        )
        searches.append(search)
    return searches


def format_point_value(value: str) -> str:
    """Format a hyperparameter value, as `grid.csv` stores it, for a figure."""
    if _is_number(value):
        return format_parameter(float(value))
    return replace_control_characters(value) or "null"


def _is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False
