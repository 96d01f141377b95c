"""The table of the time that each model took to fit."""

import math
from statistics import fmean

from tagrec_cli.reporting.collation import ModelSource, ReportData, ReportDataset
from tagrec_cli.reporting.display_table import DisplayCell, DisplayColumn, DisplayTable
from tagrec_cli.reporting.text import ABSENT

_LEGEND = (
    "Fit time: the mean wall-clock seconds of one fit, without the hyperparameter search. "
    "Concurrent fits share the cores."
)


def compute_mean_seconds(source: ModelSource, stage: str) -> float:
    """Return the mean duration of `stage`, "fit", "update" or "score", or NaN if it is untimed."""
    timings = source.run.record.timings.get("models", {}).get(source.label)
    if source.is_external or not timings or stage not in timings[0]:
        return math.nan
    return fmean(seconds[stage] for seconds in timings)


def build_time_table(data: ReportData) -> DisplayTable | None:
    """Build the table of models by datasets, or return None if no model has a fit time."""
    labels = data.table.models
    columns = []
    processors = []
    for dataset in data.datasets:
        cells = dict.fromkeys(labels, DisplayCell(ABSENT))
        for label, source in dataset.sources.items():
            seconds = compute_mean_seconds(source, "fit")
            if not math.isnan(seconds):
                cells[label] = DisplayCell(_format_seconds(seconds))
                cpu = source.run.record.cpu
                processors.append(f"{cpu['jobs']} core(s) of {cpu['name']}")
        if data.is_overview:
            columns.append(DisplayColumn(dataset.name, list(cells.values()), "Fit time (s)"))
        else:
            columns.append(DisplayColumn("Fit time (s)", list(cells.values())))
    if not processors:
        return None

    legend = [_LEGEND, f"Measured on {'; '.join(dict.fromkeys(processors))}."]
    backtests = [dataset for dataset in data.datasets if dataset.record.backtest]
    columns += [_build_update_column(data, dataset) for dataset in backtests]
    if backtests:
        legend.insert(1, "Update time: the mean of one update between two windows.")
    if len(set(processors)) > 1:
        legend.append("Times from different hardware are not comparable.")
    if any(source.is_external for dataset in data.datasets for source in dataset.sources.values()):
        legend.append("External models have no fit time.")
    return DisplayTable(labels, [columns], " ".join(legend))


def _build_update_column(data: ReportData, dataset: ReportDataset) -> DisplayColumn:
    cells = dict.fromkeys(data.table.models, DisplayCell(ABSENT))
    for label, source in dataset.sources.items():
        seconds = compute_mean_seconds(source, "update")
        if not math.isnan(seconds):
            cells[label] = DisplayCell(_format_seconds(seconds))
    if data.is_overview:
        return DisplayColumn(dataset.name, list(cells.values()), "Update time (s)")
    return DisplayColumn("Update time (s)", list(cells.values()))


def _format_seconds(seconds: float) -> str:
    """Format `seconds` with three significant digits, but at most three decimals."""
    if seconds < 0.001:
        return "<0.001"
    decimal_count = min(max(2 - math.floor(math.log10(seconds)), 0), 3)
    return f"{seconds:,.{decimal_count}f}"
