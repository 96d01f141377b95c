"""The report pipeline: read and collate the runs, summarize, render, and commit the files."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tagrec_cli.experiment.results.reading import read_run
from tagrec_cli.experiment.results.schema import RECORD_FILE
from tagrec_cli.reporting.ablations import AblationEffect, build_ablation_table, compute_effects
from tagrec_cli.reporting.backtests import (
    BacktestSummary,
    format_backtest_files,
    summarize_backtests,
)
from tagrec_cli.reporting.collation import ReportData, collate_runs
from tagrec_cli.reporting.csv_files import format_csv_files
from tagrec_cli.reporting.display_table import DisplayTable
from tagrec_cli.reporting.figures import drawing
from tagrec_cli.reporting.figures.drawing import PlotStyle, RenderedFigure
from tagrec_cli.reporting.figures.over_time import draw_time_figure
from tagrec_cli.reporting.figures.scores import draw_score_figures
from tagrec_cli.reporting.figures.search import draw_search_figures
from tagrec_cli.reporting.figures.slices import draw_slice_figures
from tagrec_cli.reporting.figures.trees import draw_tree_figures
from tagrec_cli.reporting.fit_times import build_time_table
from tagrec_cli.reporting.leaderboard import build_leaderboard
from tagrec_cli.reporting.page import render_page
from tagrec_cli.reporting.published_table import build_published_table
from tagrec_cli.reporting.score_table import build_score_table
from tagrec_cli.reporting.searches import list_searches
from tagrec_cli.reporting.summaries import DatasetSummary, list_labels, summarize_dataset
from tagrec_cli.reporting.table_formats import format_latex, format_markdown
from tagrec_cli.reporting.variants import find_full_models
from tagrec_cli.support.errors import InputError, suggest_name
from tagrec_cli.support.messages import warn
from tagrec_cli.support.output_directory import FileGroup, OutputDirectory

PAGE_FILE = "report.html"
ASSETS_DIRECTORY = "report"  # holds the tables and the figures


@dataclass(frozen=True)
class Report:
    """The paths, the figure names and the Markdown tables of a written report."""

    page_path: Path
    assets_path: Path
    figure_names: list[str]
    markdown: str  # any verdict, and all tables


def write_report(
    directories: Sequence[Path], output_directory: Path | None = None, proposed: str | None = None
) -> Report:
    """Write the report of the results in `directories` to `output_directory`.

    The report of a single directory goes to that directory by default. `proposed` is the label of
    the model whose improvement the table shows; by default, that is the best one of each column.
    It is also the subject of a backtest's verdict.
    """
    directories = list({directory.resolve(): directory for directory in directories}.values())
    output_directory = _resolve_output_directory(directories, output_directory)
    data = collate_runs([read_run(directory) for directory in directories])
    for note in data.notes:
        warn(note)
    title = output_directory.resolve().name if data.is_overview else data.datasets[0].record.name

    summaries = summarize_datasets(data)
    if proposed is not None and proposed not in list_labels(summaries):
        advice = suggest_name(proposed, list_labels(summaries))
        raise InputError(f"--proposed: the table has no model labelled '{proposed}'. {advice}")
    effects = compute_effects(data)
    backtests = summarize_backtests(data, proposed)
    tables = _build_tables(data, summaries, effects, proposed)
    with drawing.use_report_style():
        labels = list(dict.fromkeys([*list_labels(summaries), *data.table.models]))
        styles = drawing.create_plot_styles(labels)
        figures_by_section = _draw_figures(data, summaries, backtests, styles)
    figures = [figure for section in figures_by_section.values() for figure in section]
    figure_names = [figure.name for figure in figures]

    texts = format_csv_files(data, summaries, effects, proposed)
    texts |= format_backtest_files(data, backtests)
    for stem, table in tables.items():
        latex_key = title if stem == "table" else f"{title} {stem}"
        texts[f"{stem}.md"] = format_markdown(table)
        texts[f"{stem}.tex"] = format_latex(table, title, latex_key)
    texts["figures.txt"] = "".join(f"{name}\n" for name in figure_names)
    page = render_page(data, title, backtests, tables, figures_by_section, styles)
    _commit_report(output_directory, page, texts, figures)
    printed_stems = ["verdict", *tables] if backtests else list(tables)
    return Report(
        page_path=output_directory / PAGE_FILE,
        assets_path=output_directory / ASSETS_DIRECTORY,
        figure_names=figure_names,
        markdown="\n".join(texts[f"{stem}.md"] for stem in printed_stems),
    )


def summarize_datasets(data: ReportData) -> list[DatasetSummary]:
    """Summarize each dataset. An overview leaves models with `without` to the ablation table."""
    summaries = []
    for dataset in data.datasets:
        ablation_labels = find_full_models(dataset) if data.is_overview else {}
        omitted_labels = [
            label for label in ablation_labels if dataset.sources[label].hidden_signals
        ]
        labels = [label for label in dataset.labels if label not in omitted_labels]
        summaries.append(summarize_dataset(data, dataset, labels))
    return summaries


def _build_tables(
    data: ReportData,
    summaries: Sequence[DatasetSummary],
    effects: Sequence[AblationEffect],
    proposed: str | None,
) -> dict[str, DisplayTable]:
    """Build the tables that apply to `data`, by file stem."""
    tables = {"table": build_score_table(data, summaries, proposed)}
    if len(summaries) > 1:
        tables["leaderboard"] = build_leaderboard(data, summaries)
    if data.benchmarks:
        tables["published"] = build_published_table(data.benchmarks)
    if effects:
        tables["ablation"] = build_ablation_table(data, effects)
    if time_table := build_time_table(data):
        tables["times"] = time_table
    return tables


def _resolve_output_directory(directories: Sequence[Path], requested: Path | None) -> Path:
    """Return the output directory, which must not hold a run other than the one reported."""
    if not directories or (requested is None and len(directories) > 1):
        raise InputError(
            "A report needs one results directory, or several and an output directory in --out."
        )
    output_directory = requested or directories[0]
    is_own_report = [output_directory.resolve()] == [
        directory.resolve() for directory in directories
    ]
    if (output_directory / RECORD_FILE).exists() and not is_own_report:
        raise InputError(
            f"{output_directory} holds a run, and can only hold the report of that run. "
            "Choose another --out."
        )
    return output_directory


def _draw_figures(
    data: ReportData,
    summaries: Sequence[DatasetSummary],
    backtests: Sequence[BacktestSummary],
    styles: dict[str, PlotStyle],
) -> dict[str, list[RenderedFigure]]:
    """Draw all figures, by page section. An overview omits the hyperparameter searches."""
    searches = [] if data.is_overview else list_searches(data.table, data.datasets[0].record)
    return {
        **{backtest.figure_name: [draw_time_figure(backtest, styles)] for backtest in backtests},
        "scores": list(draw_score_figures(data, summaries, styles)),
        "slices": list(draw_slice_figures(data, styles)),
        "search": list(draw_search_figures(searches, styles)),
        "trees": list(draw_tree_figures(searches, styles)),
    }


def _commit_report(
    directory: Path, page: str, texts: dict[str, str], figures: Sequence[RenderedFigure]
) -> None:
    """Replace the report in `directory`. `texts` holds the text assets, by file name."""
    assets = {name: text.encode() for name, text in texts.items()}
    for figure in figures:
        assets[f"{figure.name}.png"] = figure.png
        assets[f"{figure.name}.pdf"] = figure.pdf
    files = {f"{ASSETS_DIRECTORY}/{name}": content for name, content in assets.items()}
    files[PAGE_FILE] = page.encode()
    output = OutputDirectory(directory)
    with output.lock():
        output.commit(FileGroup.REPORT, files, obsolete=output.list_files(FileGroup.REPORT))
