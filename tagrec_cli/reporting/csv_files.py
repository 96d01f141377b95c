"""The CSV files of a report, for spreadsheets and programs."""

import math
from collections.abc import Iterable, Iterator, Sequence

from tagrec_cli.reporting.ablations import AblationEffect
from tagrec_cli.reporting.collation import ReportData
from tagrec_cli.reporting.fit_times import compute_mean_seconds
from tagrec_cli.reporting.improvements import compute_improvement
from tagrec_cli.reporting.leaderboard import rank_models
from tagrec_cli.reporting.summaries import DatasetSummary, compute_metric_ranks
from tagrec_cli.support.files import escape_spreadsheet_text, format_csv

type CsvRows = Iterator[list[object]]  # the header, and then the data rows


def format_csv_files(
    data: ReportData,
    summaries: Sequence[DatasetSummary],
    effects: Sequence[AblationEffect],
    proposed: str | None,
) -> dict[str, str]:
    """Return the content of each CSV file of the report, by file name."""
    if data.is_overview:
        files = {"table.csv": format_rows(_iter_overview_rows(summaries, data.metrics))}
    else:
        files = {"table.csv": format_rows(_iter_score_rows(summaries[0]))}
    if len(summaries) > 1:
        files["leaderboard.csv"] = format_rows(_iter_leaderboard_rows(summaries))

    long_tables = {
        "significance.csv": _iter_significance_rows(summaries),
        "intervals.csv": _iter_interval_rows(summaries),
        "improvement.csv": _iter_improvement_rows(summaries, proposed),
        "times.csv": _iter_time_rows(data),
    }
    if data.benchmarks:
        long_tables["published.csv"] = _iter_published_rows(data)
    if effects:
        long_tables["ablation.csv"] = _iter_ablation_rows(effects)
    first_column = 0 if data.is_overview else 1  # Only an overview has the column `dataset`.
    for name, rows in long_tables.items():
        files[name] = format_rows(row[first_column:] for row in rows)
    return files


def _iter_score_rows(summary: DatasetSummary) -> CsvRows:
    """Yield a row for each model, with the mean and standard deviation of each metric."""
    metric_summaries = [*summary.test.values(), *summary.known]
    header: list[object] = ["model"]
    for metric_summary in metric_summaries:
        name = metric_summary.prefix + metric_summary.metric
        header += [name, f"{name} std"]
    yield header
    for label in summary.labels:
        row: list[object] = [label]
        for metric_summary in metric_summaries:
            score = metric_summary.scores[label]
            row += [score.mean, score.std]
        yield row


def _iter_overview_rows(summaries: Sequence[DatasetSummary], metrics: list[str]) -> CsvRows:
    """Yield a row for each metric and model, with the mean on each dataset and the mean rank."""
    yield ["metric", "model", *(summary.dataset.name for summary in summaries), "mean rank"]
    for metric in metrics:
        for label, rank in compute_metric_ranks(summaries, metric).items():
            means = [
                summary.test[metric].get_mean(label) if metric in summary.test else math.nan
                for summary in summaries
            ]
            yield [metric, label, *means, rank]


def _iter_leaderboard_rows(summaries: Sequence[DatasetSummary]) -> CsvRows:
    """Yield a row for each model, with its mean on each dataset's main metric and its mean rank."""
    columns = {
        summary.dataset.name: summary.test[summary.dataset.main_metric] for summary in summaries
    }
    yield ["model", *(f"{name} {column.metric}" for name, column in columns.items()), "mean rank"]
    for label, rank in rank_models(summaries).items():
        yield [label, *(column.get_mean(label) for column in columns.values()), rank]


def _iter_improvement_rows(summaries: Sequence[DatasetSummary], proposed: str | None) -> CsvRows:
    yield ["dataset", "metric", "model", "baseline", "improvement"]
    for summary in summaries:
        for metric, metric_summary in summary.test.items():
            result = compute_improvement(summary.dataset, metric_summary, proposed)
            if result:
                labels = [result.label, result.baseline_label]
                yield [summary.dataset.name, metric, *labels, result.gain]


def _iter_time_rows(data: ReportData) -> CsvRows:
    yield ["dataset", "model", "fit_seconds", "score_seconds"]
    for dataset in data.datasets:
        for label, source in dataset.sources.items():
            seconds = [compute_mean_seconds(source, stage) for stage in ("fit", "score")]
            yield [dataset.name, label, *seconds]


def _iter_published_rows(data: ReportData) -> CsvRows:
    yield ["dataset", "metric", "model", "value", "source", "note"]
    for name, benchmark in data.benchmarks.items():
        for result in benchmark.results:
            note = f"{result.note} {benchmark.protocol.caveat}".strip()
            for metric, value in result.values.items():
                yield [name, metric, result.model, value, result.source, note]


def _iter_interval_rows(summaries: Sequence[DatasetSummary]) -> CsvRows:
    yield ["dataset", "metric", "model", "mean", "std", "low", "high"]
    for summary in summaries:
        dataset_name = summary.dataset.name
        for metric, metric_summary in summary.test.items():
            for label, score in metric_summary.scores.items():
                yield [dataset_name, metric, label, score.mean, score.std, score.low, score.high]


def _iter_significance_rows(summaries: Sequence[DatasetSummary]) -> CsvRows:
    """Yield a row for each model that was tested against the best one."""
    yield ["dataset", "metric", "model", "best", "users", "difference", "p", "p_holm", "worse"]
    for summary in summaries:
        for metric, metric_summary in summary.test.items():
            for label, score in metric_summary.scores.items():
                if score.comparison is None:
                    continue
                yield [
                    summary.dataset.name,
                    metric,
                    label,
                    metric_summary.best_label,
                    score.comparison.user_count,
                    score.comparison.difference,
                    score.comparison.p_value,
                    score.p_holm,
                    score.is_significantly_worse,
                ]


def _iter_ablation_rows(effects: Sequence[AblationEffect]) -> CsvRows:
    yield [
        *("dataset", "metric", "model", "full", "mean", "full_mean"),
        *("users", "p", "p_holm", "change"),
    ]
    for effect in effects:
        yield [
            effect.dataset,
            effect.metric,
            effect.label,
            effect.full_label,
            effect.mean,
            effect.full_mean,
            effect.comparison.user_count if effect.comparison else "",
            effect.comparison.p_value if effect.comparison else "",
            effect.p_holm,
            effect.change,
        ]


def format_rows(rows: Iterable[list[object]]) -> str:
    """Format `rows` as CSV, with the text that a spreadsheet would evaluate escaped."""
    return format_csv([_format_cell(value) for value in row] for row in rows)


def _format_cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6g}"
    return escape_spreadsheet_text(value) if isinstance(value, str) else value
