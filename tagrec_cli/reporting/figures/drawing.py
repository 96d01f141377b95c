"""The style and layout that all figures share, and rendering to reproducible PNG and PDF."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import fill
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from tagrec_cli.reporting.text import format_metric_name

DPI = 160
MAX_NAME_LENGTH = 48

# Okabe and Ito's colorblind-safe palette without its faint yellow, then some of Paul Tol's colors.
_COLORS = [
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#332288",
    "#999933",
    "#882255",
    "#555",
]
_MARKERS = "osD^vPX<>p*"

_RC_PARAMS = {
    "text.parse_math": False,  # Dollar signs in a label are literal.
    "text.hinting": "no_hinting",  # so that one layout fits both the PNG and the PDF
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "xtick.labelsize": 7.5,
    "ytick.labelsize": 7.5,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.2,
    "lines.markersize": 4,
    "errorbar.capsize": 2,
    "legend.frameon": False,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
    "pdf.fonttype": 42,  # Publishers reject the default, Type 3.
    "pdf.compression": 9,
}


@dataclass(frozen=True)
class PlotStyle:
    """The name, color and marker of one model in every figure."""

    name: str
    color: str
    marker: str

    @property
    def line_options(self) -> dict[str, Any]:
        return {"color": self.color, "marker": self.marker}


@dataclass(frozen=True)
class RenderedFigure:
    """A figure as PNG and PDF, with its caption."""

    name: str  # the stem of its files
    caption: str
    png: bytes
    pdf: bytes
    size_inches: tuple[float, float]


@contextmanager
def use_report_style() -> Iterator[None]:
    """Override the user's Matplotlib settings in the block, so that figures are reproducible."""
    with matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def create_plot_styles(labels: list[str]) -> dict[str, PlotStyle]:
    """Assign a style to each label. One that is too long or has no glyphs is shown as a number."""
    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    styles = {}
    for index, label in enumerate(labels):
        is_drawable = (
            len(label) <= MAX_NAME_LENGTH
            and label.isprintable()
            and all(font.get_char_index(ord(character)) for character in label)
        )
        styles[label] = PlotStyle(
            name=label if is_drawable else f"Model #{index + 1}",
            color=_COLORS[index % len(_COLORS)],
            marker=_MARKERS[index % len(_MARKERS)],
        )
    return styles


def create_panels(
    count: int, width: float = 2.35, height: float = 2.1, max_columns: int = 3, margin: float = 0
) -> tuple[Figure, list[Axes]]:
    """Create a figure with `count` panels of `width` by `height` inches, in rows of similar length.

    `margin` is additional width in inches, for labels at the side.
    """
    row_count = math.ceil(count / max_columns)
    column_count = math.ceil(count / row_count)
    size = (max(column_count * width, 3.3) + margin, row_count * height)
    figure = Figure(size, dpi=DPI, layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, index + 1) for index in range(count)]
    return figure, panels


def set_panel_titles(panels: list[Axes], titles: list[str]) -> None:
    """Set the `titles`, wrapped to the panel width and lettered if there are several."""
    for index, (panel, title) in enumerate(zip(panels, titles, strict=True)):
        letter = f"({chr(ord('a') + index)}) " if 1 < len(panels) <= 26 else ""
        line_length = max(int(15 * panel.bbox.width / DPI), 26)
        wrapped = fill(letter + title, line_length, break_long_words=False, break_on_hyphens=False)
        panel.set_title(re.sub(r"\n(?=[↑↓]$)", " ", wrapped))  # Keep an arrow with its metric.


def set_validation_axis(panel: Axes, metric: str) -> None:
    panel.set_ylabel(fill(f"validation {format_metric_name(metric)}", 24, break_long_words=False))
    panel.grid(True, axis="y")


def add_legend(figure: Figure, handles: list[Any], names: list[str]) -> None:
    """Add a legend below the panels, and enlarge `figure` so that they keep their size."""
    width, height = figure.get_size_inches()
    entry_width = 0.5 + 0.075 * max(map(len, names))
    row_count = math.ceil(len(names) / max(1, int(width / entry_width)))
    column_count = math.ceil(len(names) / row_count)
    figure.set_size_inches(width, height + 0.1 + 0.18 * row_count)
    # Matplotlib hides an entry whose name starts with an underscore, so names are set afterwards.
    placeholders = ["name"] * len(names)
    legend = figure.legend(handles, placeholders, loc="outside lower center", ncols=column_count)
    for entry, name in zip(legend.get_texts(), names, strict=True):
        entry.set_text(name)


def render_figure(figure: Figure, name: str, caption: str) -> RenderedFigure:
    """Render `figure` as PNG and PDF, without metadata that would differ between runs."""
    png = io.BytesIO()
    FigureCanvasAgg(figure).print_png(png, metadata={"Software": None})
    figure.set_layout_engine(None)  # The layout is slow to compute, so the PDF reuses it.
    pdf = io.BytesIO()
    pdf_metadata = {"CreationDate": None, "Creator": None, "Producer": None}
    figure.savefig(pdf, format="pdf", metadata=pdf_metadata)
    width, height = figure.get_size_inches()
    return RenderedFigure(name, caption, png.getvalue(), pdf.getvalue(), (width, height))
