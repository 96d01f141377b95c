"""The figure `over_time`: the accuracy of a backtest's models in each window."""

from datetime import UTC

import numpy as np
from matplotlib import dates

from tagrec_cli.reporting.backtests import BacktestSummary
from tagrec_cli.reporting.figures import drawing
from tagrec_cli.reporting.figures.drawing import PlotStyle, RenderedFigure
from tagrec_cli.reporting.text import format_heading, format_metric_name
from tagrec_cli.reporting.verdict import compute_window_means

MAX_MARKED_WINDOWS = 40  # with more, markers would hide the lines
MIN_DAYS_FOR_DATE_TICKS = 3  # a shorter axis has ticks within a day


def draw_time_figure(summary: BacktestSummary, styles: dict[str, PlotStyle]) -> RenderedFigure:
    """Draw each model's score against the start of the window. The baseline is dashed."""
    verdict = summary.verdict
    period = summary.period
    starts = np.array([window.start for window in period.windows])
    figure, (panel,) = drawing.create_panels(1, width=7, height=2.7)
    if period.has_dates:
        starts = starts.astype(np.int64).astype("datetime64[s]")
        locator = dates.AutoDateLocator(tz=UTC, minticks=3, maxticks=8, interval_multiples=False)
        panel.xaxis.set_major_locator(locator)
        is_short = np.ptp(starts) < np.timedelta64(MIN_DAYS_FOR_DATE_TICKS, "D")
        date_format = "%Y-%m-%d\n%H:%M" if is_short else "%Y-%m-%d"
        panel.xaxis.set_major_formatter(dates.DateFormatter(date_format, tz=UTC))

    labels = summary.dataset.labels
    for label in labels:
        is_baseline = label == verdict.backtest.baseline
        is_compared = is_baseline or label == summary.label
        panel.plot(
            starts,
            compute_window_means(summary.table, label, verdict.metric),
            linestyle="--" if is_baseline else "-",
            linewidth=1.6 if is_compared else 0.8,
            markersize=3.5 if is_compared else 2.5,
            markevery=1 if len(starts) <= MAX_MARKED_WINDOWS else len(starts) // 10,
            zorder=3 if is_compared else 2,
            **styles[label].line_options,
        )
    drawing.add_legend(figure, list(panel.lines), [styles[label].name for label in labels])
    caption = (
        f"{format_metric_name(verdict.metric)} in each window, {period.describe_range()}. "
        "The dashed line is the baseline."
    )
    if verdict.backtest.full_fit_due_window is not None:
        panel.axvline(starts[verdict.backtest.full_fit_due_window], color="#888", linestyle=":")
        caption += " From the dotted line on, retraining was due."
    panel.set_ylim(bottom=0)
    panel.set_xlabel("start of the window (UTC)" if period.has_dates else "start of the window")
    panel.grid(True, axis="y")
    drawing.set_panel_titles([panel], [format_heading(verdict.metric)])
    return drawing.render_figure(figure, summary.figure_name, caption)
