"""The figures of a sweep's validation scores: heatmaps, curves and the progress of TPE."""

import math
from collections.abc import Iterator, Sequence
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.patches import Rectangle
from matplotlib.ticker import MaxNLocator

from tagrec_cli.evaluation.metrics import convert_to_loss, parse_metric
from tagrec_cli.reporting.figures import drawing
from tagrec_cli.reporting.figures.drawing import PlotStyle, RenderedFigure
from tagrec_cli.reporting.figures.scores import select_main_metrics
from tagrec_cli.reporting.searches import ModelSearch, format_point_value
from tagrec_cli.reporting.text import format_heading, format_metric_name, format_score
from tagrec_cli.support.arrays import Floats
from tagrec_cli.support.files import sanitize_file_name

_MAX_GRID_FIGURES = 2  # With more, all models share one figure.
_MAX_GRID_METRICS = 4
_MAX_TICKS = 10  # per axis; a larger heatmap has a color bar instead of numbers


def draw_search_figures(
    searches: Sequence[ModelSearch], styles: dict[str, PlotStyle]
) -> Iterator[RenderedFigure]:
    """Draw the progress of a TPE sweep, or the heatmaps and curves of a grid search."""
    tpe_searches = [search for search in searches if search.best_point and not search.is_grid]
    if tpe_searches:
        yield _draw_tpe_progress(tpe_searches, styles)
        return

    heatmap_searches = [search for search in searches if search.heatmap_parameters]
    if len(heatmap_searches) > _MAX_GRID_FIGURES:
        heatmaps = [(search, search.metric) for search in heatmap_searches]
        yield _draw_heatmaps(heatmaps, styles, "grids")
    else:
        for search in heatmap_searches:
            heatmaps = [(search, metric) for metric in _select_heatmap_metrics(search)]
            yield _draw_heatmaps(heatmaps, styles, f"grid_{sanitize_file_name(search.label)}")

    curves = []
    for search in searches:
        for parameter in search.varied_parameters:
            has_tree_figure = search.varies_leaves and parameter == "leaves"
            if parameter not in search.heatmap_parameters and not has_tree_figure:
                curves.append((search, parameter))
    if curves:
        yield _draw_curves(curves, styles)


def draw_curve(panel: Axes, search: ModelSearch, parameter: str, style: PlotStyle) -> None:
    """Draw the selection metric against `parameter`, with the others at their best."""
    values = search.list_values(parameter)
    rows_by_value = search.index_cross_section(search.metric, parameter)
    rows = [rows_by_value.get((value,)) for value in values]
    means = np.array([row.value if row else np.nan for row in rows])
    stds = np.array([row.std if row else np.nan for row in rows])
    errors = stds if np.nansum(stds) else None
    panel.errorbar(range(len(values)), means, errors, elinewidth=0.7, **style.line_options)
    best_index = values.index(search.best_point[parameter])
    best_mean = means[best_index]
    panel.plot(
        best_index, best_mean, "o", color="k", fillstyle="none", markersize=9, markeredgewidth=0.8
    )
    for index in np.flatnonzero(np.isnan(means)).tolist():
        transform = panel.get_xaxis_transform()
        panel.text(index, 0.03, "failed", rotation=90, ha="center", size=7, transform=transform)
    set_parameter_axis(panel, parameter, values)
    drawing.set_validation_axis(panel, search.metric)


def set_parameter_axis(panel: Axes, parameter: str, values: list[str]) -> None:
    """Space `values` evenly on the x axis, which suits both categories and powers of ten."""
    positions, labels = _create_ticks(values, max_width=16)
    if len(labels) * (max(map(len, labels)) + 1) > 30:
        panel.set_xticks(positions, labels, rotation=45, ha="right", rotation_mode="anchor")
    else:
        panel.set_xticks(positions, labels)
    panel.set(xlabel=parameter, xlim=(-0.4, len(values) - 0.6))
    panel.margins(y=0.1)


def _select_heatmap_metrics(search: ModelSearch) -> list[str]:
    """Select the selection metric and as many others as fit, in the order of the config."""
    metrics = select_main_metrics(search.summaries.metrics, search.metric)
    other_metrics = [metric for metric in metrics if metric != search.metric]
    selected_metrics = {search.metric, *other_metrics[: _MAX_GRID_METRICS - 1]}
    return [metric for metric in metrics if metric in selected_metrics]


def _draw_heatmaps(
    heatmaps: list[tuple[ModelSearch, str]], styles: dict[str, PlotStyle], name: str
) -> RenderedFigure:
    """Draw the figure `name`, with a panel for each search and metric in `heatmaps`."""
    shapes = [
        [len(search.list_values(parameter)) for parameter in search.heatmap_parameters]
        for search, _ in heatmaps
    ]
    column_count, row_count = np.clip(np.max(shapes, axis=0), 3, _MAX_TICKS)
    width = 0.9 + 0.48 * column_count
    height = 0.85 + 0.27 * row_count
    max_columns = max(int(7.5 / width), 1)
    figure, panels = drawing.create_panels(len(heatmaps), width, height, max_columns)
    titles = []
    for panel, (search, metric) in zip(panels, heatmaps, strict=True):
        style = styles[search.label]
        _draw_heatmap(panel, search, metric, style)
        titles.append(f"{style.name}: validation {format_heading(metric)}")
    drawing.set_panel_titles(panels, titles)

    first_search, _ = heatmaps[0]
    caption = (
        "Validation scores over two parameters: the mean over the splits. Darker is better, and "
        "each panel's best is framed. "
        f"The selection metric is {format_metric_name(first_search.metric)}."
    )
    sentences = dict.fromkeys(
        search.describe_fixed_values(*search.heatmap_parameters) for search, _ in heatmaps
    )
    return drawing.render_figure(figure, name, caption + "".join(sentences))


def _draw_heatmap(panel: Axes, search: ModelSearch, metric: str, style: PlotStyle) -> None:
    """Draw `metric` over the two heatmap parameters of `search`, and frame the best cell."""
    x_parameter, y_parameter = search.heatmap_parameters
    x_values = search.list_values(x_parameter)
    y_values = search.list_values(y_parameter)
    rows = search.index_cross_section(metric, x_parameter, y_parameter)
    means = np.array(
        [[rows[x, y].value if (x, y) in rows else np.nan for x in x_values] for y in y_values]
    )
    colormap = _create_colormap(metric, style.color)
    mesh = panel.pcolormesh(
        range(len(x_values)),
        range(len(y_values)),
        means,
        cmap=colormap,
        edgecolor="white",
        linewidth=0.5,
    )
    if max(means.shape) > _MAX_TICKS:
        panel.figure.colorbar(mesh)
    else:
        for (y, x), mean in np.ndenumerate(means):
            row = rows.get((x_values[x], y_values[y]))
            text = "failed" if row is None or row.status == "failed" else format_score(mean)
            panel.text(x, y, text, ha="center", va="center", size=7, in_layout=False)
    if not np.isnan(means).all():
        best_index = int(np.nanargmin(means * convert_to_loss(metric, 1)))
        y, x = divmod(best_index, len(x_values))
        frame = Rectangle((x - 0.5, y - 0.5), 1, 1, fill=False, linewidth=1.2, clip_on=False)
        panel.add_patch(frame)
    panel.set_xticks(*_create_ticks(x_values, max_width=10))
    panel.set_yticks(*_create_ticks(y_values, max_width=16))
    panel.set(xlabel=x_parameter, ylabel=y_parameter)
    panel.tick_params(length=0)
    panel.spines[:].set_visible(False)


def _create_colormap(metric: str, color: str) -> ListedColormap:
    """Create tints of `color` that darken as `metric` improves, all light enough for black text."""
    opacities = np.linspace(0.14, 0.72, 10)[:, None]
    if parse_metric(metric)[0].lower_is_better:
        opacities = opacities[::-1]
    return ListedColormap(1 - opacities * (1 - np.array(to_rgb(color))))


def _create_ticks(values: list[str], max_width: int) -> tuple[range, list[str]]:
    """Return at most `_MAX_TICKS` positions, and their labels wrapped to `max_width` characters."""
    positions = range(0, len(values), math.ceil(len(values) / _MAX_TICKS))
    labels = [
        fill(format_point_value(values[position]), max_width, max_lines=3, placeholder="…")
        for position in positions
    ]
    return positions, labels


def _draw_curves(
    curves: list[tuple[ModelSearch, str]], styles: dict[str, PlotStyle]
) -> RenderedFigure:
    """Draw a panel for each search and hyperparameter in `curves`."""
    figure, panels = drawing.create_panels(len(curves))
    for panel, (search, parameter) in zip(panels, curves, strict=True):
        draw_curve(panel, search, parameter, styles[search.label])
    drawing.set_panel_titles(panels, [styles[search.label].name for search, _ in curves])
    caption = (
        "Validation scores against one parameter, with any others at their best: the mean and "
        "standard deviation over the splits. The best is circled."
    )
    return drawing.render_figure(figure, "curves", caption)


def _draw_tpe_progress(searches: list[ModelSearch], styles: dict[str, PlotStyle]) -> RenderedFigure:
    """Draw the running best validation score against the trial, with a panel for each search."""
    figure, panels = drawing.create_panels(len(searches))
    for panel, search in zip(panels, searches, strict=True):
        style = styles[search.label]
        running_best = _compute_running_best(search)
        trials = range(1, running_best.shape[1] + 1)
        means = running_best.mean(axis=0)
        panel.step(
            trials, running_best.T, where="post", color=style.color, linewidth=0.6, alpha=0.4
        )
        panel.step(trials, means, where="post", markevery=[-1], linewidth=1.6, **style.line_options)
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        panel.set_xlabel("trial")
        drawing.set_validation_axis(panel, search.metric)
    drawing.set_panel_titles(panels, [styles[search.label].name for search in searches])
    caption = (
        "TPE's best validation score so far. Each thin line is one split's search; the thick line "
        "is their mean."
    )
    return drawing.render_figure(figure, "tpe_progress", caption)


def _compute_running_best(search: ModelSearch) -> Floats:
    """Return the best score up to each trial, with shape (split_count, trial_count).

    It is NaN until the first successful trial of a split.
    """
    splits, rows = np.unique(np.array([row.split for row in search.trials]), return_inverse=True)
    trials, columns = np.unique([row.trial for row in search.trials], return_inverse=True)
    values = np.full((len(splits), len(trials)), np.nan)
    values[rows, columns] = search.trials.values
    sign = convert_to_loss(search.metric, 1)
    return sign * np.fmin.accumulate(sign * values, axis=1)
