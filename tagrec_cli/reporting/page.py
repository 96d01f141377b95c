"""Rendering `report.html`, a single file that needs no network and runs no script."""

import base64
from collections import Counter
from pathlib import Path
from typing import Any

import jinja2
import yaml

from tagrec_cli.evaluation.metrics import parse_metric
from tagrec_cli.experiment.results.schema import ModelRecord
from tagrec_cli.experiment.results.table import VALIDATION
from tagrec_cli.reporting.backtests import BacktestSummary
from tagrec_cli.reporting.collation import ReportData
from tagrec_cli.reporting.display_table import (
    MAX_INLINE_COLUMNS,
    MAX_STACKED_COLUMNS,
    DisplayTable,
    group_columns,
    list_notes,
)
from tagrec_cli.reporting.figures.drawing import PlotStyle, RenderedFigure
from tagrec_cli.reporting.protocol import describe_fits, describe_protocol
from tagrec_cli.reporting.text import format_metric_name, format_parameter


def render_page(
    data: ReportData,
    title: str,
    backtests: list[BacktestSummary],
    tables: dict[str, DisplayTable],
    figures: dict[str, list[RenderedFigure]],
    styles: dict[str, PlotStyle],
) -> str:
    """Return the HTML page. `tables` is keyed by file stem, and `figures` by page section."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {
        "MAX_INLINE_COLUMNS": MAX_INLINE_COLUMNS,
        "MAX_STACKED_COLUMNS": MAX_STACKED_COLUMNS,
        "VALIDATION": VALIDATION,
    }
    environment.filters |= {
        "group_columns": group_columns,
        "list_notes": list_notes,
        "describe_protocol": describe_protocol,
        "describe_fits": describe_fits,
        "format_metric_name": format_metric_name,
        "format_parameter": format_parameter,
        "format_count": "{:,.0f}".format,
        "format_yaml": _format_yaml,
        "format_fit_parameters": _format_fit_parameters,
        "encode_base64": lambda content: base64.b64encode(content).decode(),
        "describe_metric": lambda metric: parse_metric(metric)[0].description,
        "count_kept_features": _count_kept_features,
    }
    template_name = "overview.html.jinja" if data.is_overview else "run.html.jinja"
    return environment.get_template(template_name).render(
        data=data, title=title, backtests=backtests, tables=tables, figures=figures, styles=styles
    )


def _format_yaml(config: dict[str, Any]) -> str:
    return yaml.safe_dump(config, sort_keys=False, allow_unicode=True, default_flow_style=None)


def _format_fit_parameters(model: ModelRecord) -> dict[str, str]:
    """Format each hyperparameter as one value if all splits agree, and else one for each split."""
    texts = {}
    for name in model.splits[0].params:
        values = [format_parameter(fit.params.get(name)) for fit in model.splits]
        texts[name] = " / ".join(values) if len(set(values)) > 1 else values[0]
    return texts


def _count_kept_features(model: ModelRecord) -> list[tuple[str, int]]:
    """Return each context feature with the number of splits whose tree kept it, largest first."""
    split_counts: Counter[str] = Counter()
    for fit in model.splits:
        split_counts.update(dict.fromkeys(fit.details.features_kept, 1))
        split_counts.update(dict.fromkeys(fit.details.features_dropped, 0))
    return split_counts.most_common()
