"""The opening section of a backtest's report, and its files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tagrec_cli.experiment.backtest.samples import Sample
from tagrec_cli.experiment.results.table import ResultsTable
from tagrec_cli.reporting.collation import ReportData, ReportDataset
from tagrec_cli.reporting.csv_files import CsvRows, format_rows
from tagrec_cli.reporting.latex_text import FALLBACK_DEFINITION, FALLBACK_MACRO, escape_latex
from tagrec_cli.reporting.period import Period
from tagrec_cli.reporting.text import escape_markdown
from tagrec_cli.reporting.verdict import Verdict, compute_verdict, compute_window_means
from tagrec_cli.support.files import sanitize_file_name


@dataclass(frozen=True)
class BacktestSummary:
    """The verdict on one dataset, and the sample recommendations of its model."""

    dataset: ReportDataset
    table: ResultsTable  # of this dataset, with the metrics that all its models have
    verdict: Verdict
    figure_name: str

    @property
    def period(self) -> Period:
        return Period(self.verdict.backtest.windows)

    @property
    def label(self) -> str:
        """The model that the verdict is about, or the first one if there is no comparison."""
        return self.verdict.lift.label if self.verdict.lift else self.dataset.labels[0]

    @property
    def samples(self) -> list[Sample]:
        source = self.dataset.sources[self.label]
        return source.run.samples.get(source.label, [])

    @property
    def samples_note(self) -> str:
        return (
            f"What {self.label} recommended in the last window, "
            f"{self.period.describe_range(-1)}. The users are drawn at random, whatever the "
            "results, and first from those with a history. ✓ marks a recommendation that the user "
            "then chose."
        )


def summarize_backtests(data: ReportData, proposed: str | None) -> list[BacktestSummary]:
    """Summarize each dataset that is a backtest. `proposed` is as in `compute_verdict`."""
    summaries = []
    for dataset in data.datasets:
        if dataset.record.backtest is None:
            continue
        rows = data.table.select(dataset=dataset.name)
        table = ResultsTable(row for row in rows if row.metric in dataset.metrics)
        verdict = compute_verdict(table, dataset.record.backtest, proposed)
        suffix = f"_{sanitize_file_name(dataset.name)}" if data.is_overview else ""
        summaries.append(BacktestSummary(dataset, table, verdict, f"over_time{suffix}"))
    return summaries


def format_backtest_files(data: ReportData, summaries: Sequence[BacktestSummary]) -> dict[str, str]:
    """Return the content of the report's files on `summaries`, by file name."""
    if not summaries:
        return {}
    paragraphs = list(_iter_paragraphs(data, summaries))
    latex = "\n\n".join(map(escape_latex, paragraphs)) + "\n"
    files = {
        "verdict.md": "\n\n".join(map(escape_markdown, paragraphs)) + "\n",
        "verdict.tex": f"{FALLBACK_DEFINITION}\n{latex}" if FALLBACK_MACRO in latex else latex,
    }
    tables = {
        "verdict.csv": _iter_verdict_rows(summaries),
        "windows.csv": _iter_window_rows(summaries),
    }
    if any(summary.samples for summary in summaries):
        tables["samples.csv"] = _iter_sample_rows(summaries)
    first_column = 0 if data.is_overview else 1  # Only an overview has the column `dataset`.
    for name, rows in tables.items():
        files[name] = format_rows(row[first_column:] for row in rows)
    return files


def _iter_paragraphs(data: ReportData, summaries: Sequence[BacktestSummary]) -> Iterator[str]:
    """Yield the paragraphs of the verdicts.

    None starts with a label, which Markdown could read as a heading or a list.
    """
    for summary in summaries:
        prefix = f"Verdict on {summary.dataset.name}" if data.is_overview else "Verdict"
        yield f"{prefix}: {summary.verdict.headline}"
        yield from summary.verdict.paragraphs


def _iter_verdict_rows(summaries: Sequence[BacktestSummary]) -> CsvRows:
    yield ["dataset", "metric", "model", "baseline", "lift", "low", "high", "users", "outcome"]
    for summary in summaries:
        verdict = summary.verdict
        if lift := verdict.lift:
            names = [summary.dataset.name, verdict.metric, lift.label, verdict.backtest.baseline]
            yield [*names, lift.gain, lift.low, lift.high, lift.user_count or "", lift.outcome]


def _iter_window_rows(summaries: Sequence[BacktestSummary]) -> CsvRows:
    yield ["dataset", "metric", "model", "window", "start", "end", "value"]
    for summary in summaries:
        period = summary.period
        dates = [
            (period.format_time(window.start), period.format_time(window.end))
            for window in period.windows
        ]
        for metric in summary.dataset.metrics:
            for label in summary.dataset.labels:
                for index, mean in enumerate(compute_window_means(summary.table, label, metric)):
                    yield [summary.dataset.name, metric, label, index, *dates[index], mean]


def _iter_sample_rows(summaries: Sequence[BacktestSummary]) -> CsvRows:
    yield ["dataset", "model", "user", "list", "position", "item", "name"]
    for summary in summaries:
        for sample in summary.samples:
            key = [summary.dataset.name, summary.label, sample.user]
            item_lists = {
                "history": sample.history,
                "recommended": sample.recommended,
                "ground truth": sample.ground_truth,
            }
            for list_name, items in item_lists.items():
                for position, item in enumerate(items, 1):
                    yield [*key, list_name, position, item, sample.names.get(item, "")]
