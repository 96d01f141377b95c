"""The figure of validation error and model size against the leaf limit of a context tree."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from tagrec_cli.experiment.results.table import ResultRow
from tagrec_cli.models import MODELS
from tagrec_cli.reporting.figures import drawing
from tagrec_cli.reporting.figures.drawing import PlotStyle, RenderedFigure
from tagrec_cli.reporting.figures.search import draw_curve, set_parameter_axis
from tagrec_cli.reporting.searches import ModelSearch
from tagrec_cli.support.files import sanitize_file_name


def draw_tree_figures(
    searches: Sequence[ModelSearch], styles: dict[str, PlotStyle]
) -> Iterator[RenderedFigure]:
    """Draw a figure for each search that varies `leaves`."""
    for search in searches:
        if search.varies_leaves:
            baseline_key = getattr(MODELS.get(search.model_key), "baseline_key", None)
            baselines = [other for other in searches if other.model_key == baseline_key]
            yield _draw_tree_figure(search, baselines, styles)


def _draw_tree_figure(
    search: ModelSearch, baselines: list[ModelSearch], styles: dict[str, PlotStyle]
) -> RenderedFigure:
    """Draw the error and the size of `search`, with a line for each of the treeless `baselines`."""
    style = styles[search.label]
    figure, (error_panel, size_panel) = drawing.create_panels(2, 3.2, 2.3)
    caption = f"{search.label}: validation error and model size against the limit on leaves. "
    if search.is_grid:
        _draw_grid_means(error_panel, size_panel, search, style)
        caption += "Means over the splits; the best is circled."
        caption += search.describe_fixed_values("leaves")
    else:
        _draw_trials(error_panel, size_panel, search, style)
        caption += (
            "Each point is one trial on one split, so any other searched parameters vary too."
        )

    for baseline in baselines:
        options: dict[str, Any] = {"color": styles[baseline.label].color, "linestyle": "--"}
        best_row = baseline.index_cross_section(baseline.metric)[()]
        best_trials = baseline.select_cross_section(baseline.trials)
        error_panel.axhline(best_row.value, **options)
        size_panel.axhline(_compute_mean_size(best_trials), **options)
    if baselines:
        names = [styles[other.label].name for other in (search, *baselines)]
        drawing.add_legend(figure, list(size_panel.lines), names)
        caption += " Dashed: the same model without a tree, at its best point."

    size_panel.set(ylabel="learned parameters", ylim=(0, 1.08 * size_panel.dataLim.ymax))
    size_panel.grid(True, axis="y")
    size_panel.yaxis.set_major_formatter(EngFormatter(sep=""))
    titles = [f"{style.name}: error", f"{style.name}: size"]
    drawing.set_panel_titles([error_panel, size_panel], titles)
    return drawing.render_figure(figure, f"tree_{sanitize_file_name(search.label)}", caption)


def _draw_grid_means(
    error_panel: Axes, size_panel: Axes, search: ModelSearch, style: PlotStyle
) -> None:
    """Draw the means over the splits, with the other hyperparameters at their best."""
    draw_curve(error_panel, search, "leaves", style)
    values = search.list_values("leaves")
    trials = search.select_cross_section(search.trials, "leaves")
    sizes = [
        _compute_mean_size(trial for trial in trials if trial.point["leaves"] == value)
        for value in values
    ]
    size_panel.plot(sizes, **style.line_options)
    set_parameter_axis(size_panel, "leaves", values)


def _draw_trials(
    error_panel: Axes, size_panel: Axes, search: ModelSearch, style: PlotStyle
) -> None:
    """Draw scatter plots with a point for each trial."""
    leaf_limits = [float(trial.point["leaves"]) for trial in search.trials]
    sizes = [trial.parameter_count or np.nan for trial in search.trials]
    for panel, values in ((error_panel, search.trials.values), (size_panel, sizes)):
        panel.plot(leaf_limits, values, linestyle="", markersize=2.5, **style.line_options)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.set_xlabel("leaves")
    drawing.set_validation_axis(error_panel, search.metric)


def _compute_mean_size(trials: Iterable[ResultRow]) -> float:
    sizes = [trial.parameter_count for trial in trials if trial.parameter_count]
    return fmean(sizes) if sizes else np.nan
