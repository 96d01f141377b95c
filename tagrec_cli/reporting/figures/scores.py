"""The figures of test scores: `comparison` and `top_n`."""

import math
from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure

from tagrec_cli.evaluation.metrics import parse_metric
from tagrec_cli.experiment.results.table import TEST
from tagrec_cli.reporting.collation import ReportData
from tagrec_cli.reporting.figures import drawing
from tagrec_cli.reporting.figures.dots import Dot, draw_dots
from tagrec_cli.reporting.figures.drawing import PlotStyle, RenderedFigure
from tagrec_cli.reporting.protocol import describe_fits
from tagrec_cli.reporting.summaries import DatasetSummary, ModelScore, list_labels
from tagrec_cli.reporting.text import format_heading, format_metric_name, get_direction_arrow

type MetricFamilies = dict[str, dict[int, str]]


def draw_score_figures(
    data: ReportData, summaries: Sequence[DatasetSummary], styles: dict[str, PlotStyle]
) -> Iterator[RenderedFigure]:
    """Draw `comparison` and, for a single run with a metric at several cutoffs, `top_n`."""
    if data.is_overview:
        yield _draw_dataset_comparison(summaries, styles)
        return
    (summary,) = summaries
    yield _draw_metric_comparison(data, summary, styles)
    families = {
        family: metric_by_cutoff
        for family, metric_by_cutoff in _group_metrics(data.metrics).items()
        if len(metric_by_cutoff) > 1
    }
    if families:
        yield _draw_top_n(summary, families, styles)


def select_main_metrics(metrics: list[str], sweep_metric: str | None) -> list[str]:
    """Select one metric of each family: at the cutoff of `sweep_metric`, or else the first."""
    cutoff = parse_metric(sweep_metric)[1] if sweep_metric else 0
    return [
        metric_by_cutoff.get(cutoff) or next(iter(metric_by_cutoff.values()))
        for metric_by_cutoff in _group_metrics(metrics).values()
    ]


def _group_metrics(metrics: list[str]) -> MetricFamilies:
    """Group `metrics` by family, such as "ndcg", and then by cutoff, which is 0 if absent."""
    families: MetricFamilies = {}
    for metric in metrics:
        family = metric.partition("@")[0]
        cutoff = parse_metric(metric)[1]
        families.setdefault(family, {})[cutoff] = metric
    return families


def _draw_dataset_comparison(
    summaries: Sequence[DatasetSummary], styles: dict[str, PlotStyle]
) -> RenderedFigure:
    """Draw a dot plot of each dataset's main metric."""
    dots_by_title = {}
    for summary in summaries:
        metric = summary.dataset.main_metric
        scores = summary.test[metric].scores
        dots = {label: _create_dot(score) for label, score in scores.items()}
        dots_by_title[f"{summary.dataset.name}: {format_heading(metric)}"] = dots
    shown_styles = {label: styles[label] for label in list_labels(summaries)}
    figure = _draw_dot_panels(dots_by_title, shown_styles)
    caption = (
        "Test scores, with the standard deviation over the splits and seeds or, for a single fit, "
        "the 95% bootstrap interval over users."
    )
    return drawing.render_figure(figure, "comparison", caption)


def _draw_metric_comparison(
    data: ReportData, summary: DatasetSummary, styles: dict[str, PlotStyle]
) -> RenderedFigure:
    """Draw a dot plot for each metric family of a single run, with the score of each fit."""
    dataset = summary.dataset
    sweep = dataset.record.sweep
    per_split = data.table.select_per_split(TEST)
    dots_by_title = {}
    for metric in select_main_metrics(data.metrics, sweep.metric if sweep else None):
        dots_by_title[format_heading(metric)] = {
            label: _create_dot(score, per_split.select(model=label, metric=metric).values)
            for label, score in summary.test[metric].scores.items()
        }
    if dataset.fit_count > 1:
        caption = (
            f"Test scores: the mean and standard deviation over {describe_fits(dataset.record)}. "
            f"Each grey tick is one {'window' if dataset.record.backtest else 'fit'}."
        )
    elif dataset.has_user_values:
        caption = "Test scores, with 95% bootstrap intervals over users."
    else:
        caption = "Test scores."
    return drawing.render_figure(_draw_dot_panels(dots_by_title, styles), "comparison", caption)


def _create_dot(score: ModelScore, split_values: Sequence[float] = ()) -> Dot:
    if math.isnan(score.std):
        return Dot(score.mean, score.low, score.high)
    return Dot(score.mean, score.mean - score.std, score.mean + score.std, split_values)


def _draw_dot_panels(
    dots_by_title: dict[str, dict[str, Dot]], styles: dict[str, PlotStyle]
) -> Figure:
    """Draw a panel for each title. If their models differ, each panel has its own row labels."""
    panel_count = len(dots_by_title)
    width = max(2.1, 0.46 + 0.07 * max(map(len, dots_by_title)))
    height = 0.65 + 0.2 * max(map(len, dots_by_title.values()))
    label_width = 0.07 * max(len(style.name) for style in styles.values())
    has_shared_rows = all(len(dots) == len(styles) for dots in dots_by_title.values())
    if has_shared_rows:
        figure, panels = drawing.create_panels(panel_count, width, height, margin=label_width)
    else:
        width += label_width
        figure, panels = drawing.create_panels(panel_count, width, height, max_columns=2)
    for panel, dots in zip(panels, dots_by_title.values(), strict=True):
        draw_dots(panel, dots, {label: style for label, style in styles.items() if label in dots})
        if not has_shared_rows:
            panel.tick_params("y", labelleft=True)
    drawing.set_panel_titles(panels, list(dots_by_title))
    return figure


def _draw_top_n(
    summary: DatasetSummary, families: MetricFamilies, styles: dict[str, PlotStyle]
) -> RenderedFigure:
    """Draw each model's mean score against the cutoff, with a panel for each of `families`."""
    figure, panels = drawing.create_panels(len(families), height=2.5)
    titles = []
    for panel, (family, metric_by_cutoff) in zip(panels, families.items(), strict=True):
        cutoffs = sorted(metric_by_cutoff)
        metrics = [metric_by_cutoff[cutoff] for cutoff in cutoffs]
        for label, style in styles.items():
            means = [summary.test[metric].scores[label].mean for metric in metrics]
            panel.plot(cutoffs, means, **style.line_options)
        if cutoffs[-1] > 10 * cutoffs[0]:
            panel.set_xscale("log")
            panel.minorticks_off()
        panel.set_xticks(cutoffs, map(str, cutoffs))
        panel.set_xlabel("n")
        panel.grid(True, axis="y")
        titles.append(f"{format_metric_name(family)}@n {get_direction_arrow(metrics[0])}")
    drawing.set_panel_titles(panels, titles)
    drawing.add_legend(figure, list(panels[0].lines), [style.name for style in styles.values()])
    caption = "Mean test scores against the length n of the list."
    return drawing.render_figure(figure, "top_n", caption)
