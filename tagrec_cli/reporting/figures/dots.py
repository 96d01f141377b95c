"""Dot plots with a row for each model. Bars would mislead, since the axes do not start at zero."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from tagrec_cli.reporting.figures.drawing import PlotStyle


@dataclass(frozen=True)
class Dot:
    """One model's score in a dot plot, with its error bar and its score on each split."""

    value: float
    low: float  # the bounds of the error bar, or NaN
    high: float
    split_values: Sequence[float] = ()


def draw_dots(
    panel: Axes, dots: Mapping[str, Dot], styles: dict[str, PlotStyle], tick_count: int = 4
) -> None:
    """Draw a row for each label of `styles`. The row of a label that `dots` lacks stays empty."""
    for row, (label, style) in enumerate(styles.items()):
        if label not in dots:
            continue
        dot = dots[label]
        if len(dot.split_values) > 1:
            y_values = [row + 0.3] * len(dot.split_values)
            panel.plot(
                dot.split_values, y_values, "|", color="#777", markersize=2.5, markeredgewidth=0.5
            )
        errors = None
        if not math.isnan(dot.low):
            errors = [[max(dot.value - dot.low, 0)], [max(dot.high - dot.value, 0)]]
        panel.errorbar(dot.value, row, xerr=errors, capsize=0, **style.line_options)
    panel.set_yticks(range(len(styles)), [style.name for style in styles.values()])
    is_first_column = panel.get_subplotspec().is_first_col()  # type: ignore[union-attr]
    panel.tick_params("y", length=0, labelleft=is_first_column)
    panel.set_ylim(len(styles) - 0.4, -0.6)
    locator = MaxNLocator(tick_count, steps=[1, 2, 2.5, 4, 5, 10], min_n_ticks=tick_count - 1)
    panel.xaxis.set_major_locator(locator)
    panel.margins(x=0.1)
    left, right = panel.get_xlim()
    panel.set_xlim(max(left, -0.08 * right), right)  # No score is negative, even if all are 0.
    panel.grid(True)
