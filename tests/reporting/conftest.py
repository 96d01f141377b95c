import pytest

from tagrec_cli.reporting.figures import drawing


@pytest.fixture
def figures(monkeypatch):
    """Capture the Matplotlib figures of a report by name, instead of rendering them."""
    captured_figures = {}

    def capture_figure(figure, name, caption):
        captured_figures[name] = figure
        return drawing.RenderedFigure(name, caption, b"", b"", (1, 1))

    monkeypatch.setattr(drawing, "render_figure", capture_figure)
    return captured_figures
