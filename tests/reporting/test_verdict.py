"""The verdict of a backtest: its statistics, its wording, and its part of the report."""

import html
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from generated import generate_plays_and_tags

from tagrec_cli.evaluation.significance import compute_ratio_interval
from tagrec_cli.experiment.jobs.result import JobResult, combine_windows
from tagrec_cli.experiment.results.schema import BacktestRecord, WindowRecord
from tagrec_cli.experiment.results.table import TEST, ResultRow, ResultsTable
from tagrec_cli.reporting.verdict import compute_verdict

WINDOWS = [
    WindowRecord(start=1_514_764_800, end=1_514_800_000),
    WindowRecord(start=1_514_851_200, end=1_514_900_000),
]
BACKTEST = BacktestRecord(baseline="base", windows=WINDOWS, full_fit_due_window=None)
BASE = np.random.default_rng(0).random(200)
NOISE = np.tile([0.2, -0.2], 100) * BASE


def build_table(values_by_label, metric="ndcg@10"):
    """Return a results table in which each user has the same value in both windows."""
    rows = []
    for label, values in values_by_label.items():
        fields = {"model": label, "subset": TEST, "metric": metric, "value": values.mean()}
        rows.append(ResultRow(**fields, user_values=values, user_weights=np.ones(len(values))))
        rows += [ResultRow(**fields, split=index) for index in range(2)]
    return ResultsTable(rows)


@pytest.mark.parametrize(("comparison_count", "z_score"), [(1, 1.96), (5, 2.576)])
def test_ratio_interval_matches_the_delta_method(comparison_count, z_score):
    rng = np.random.default_rng(1)
    baseline = rng.random(3000) * (rng.random(3000) < 0.2)
    values = baseline + rng.random(3000) * (rng.random(3000) < 0.1)
    weights = rng.integers(1, 5, 3000).astype(float)
    ratio = (values @ weights) / (baseline @ weights)
    error = np.linalg.norm(weights * (values - ratio * baseline)) / (baseline @ weights)
    low, high = compute_ratio_interval(values, baseline, weights, comparison_count)
    assert (high - low) / 2 == pytest.approx(z_score * error, rel=0.06)
    assert (high + low) / 2 == pytest.approx(ratio, abs=0.3 * error)


def test_a_recurring_user_is_one_observation_and_windows_weigh_alike():
    first = JobResult(per_user={"mrr": (np.array([1.0, 0.0, np.nan]), None)})
    second = JobResult(per_user={"mrr": (np.array([0.25, np.nan, np.nan]), None)})
    values, weights = combine_windows([first, second]).per_user["mrr"]
    assert np.array_equal(values, [0.5, 0, np.nan], equal_nan=True)
    assert np.array_equal(weights, [1.5, 0.5, 0])  # their mean is (0.5 + 0.25) / 2


@pytest.mark.parametrize(
    ("values", "baseline", "metric", "expected"),
    [
        (BASE * 1.5, BASE, "ndcg@10", "m beats base: +50.0% on NDCG@10 (95% confidence interval"),
        (BASE * 0.5, BASE, "ndcg@10", "m loses to base: \N{MINUS SIGN}50.0% on NDCG@10"),
        (BASE * 0.5, BASE, "arp", "m beats base: +50.0% on ARP"),
        (BASE + NOISE, BASE, "ndcg@10", "m shows no significant lift over base"),
        (BASE, BASE, "arp", "m shows no significant lift over base: +0.0% on ARP"),
        (BASE[:5] * 2, BASE[:5], "ndcg@10", "+100.0% on NDCG@10, which is not tested"),
        (BASE * 0 + 0.5, BASE * 0, "ndcg@10", "m beats base: NDCG@10 is 0.5000, against 0."),
        (BASE * 0, BASE * 0, "ndcg@10", "+0.0% on NDCG@10, which is not tested"),
    ],
)
def test_wording_follows_the_interval(values, baseline, metric, expected):
    verdict = compute_verdict(build_table({"m": values, "base": baseline}, metric), BACKTEST)
    assert expected in verdict.headline
    assert "from 2018-01-01 to 2018-01-02 (UTC), in 2 windows" in verdict.text


def test_selecting_the_best_model_widens_the_interval():
    models = {"m": BASE * 1.1 + NOISE, "base": BASE}
    alone = compute_verdict(build_table(models), BACKTEST)
    table = build_table({"x": BASE * 0.9, "y": BASE * 0.8} | models)
    selected = compute_verdict(table, BACKTEST)
    assert alone.lift and selected.lift
    assert selected.lift.low < alone.lift.low < alone.lift.high < selected.lift.high
    assert "m is the best of 3 models" in selected.text and "best of" not in alone.text
    assert compute_verdict(table, BACKTEST, proposed="y").headline.startswith("y loses to base")


def test_there_is_no_verdict_without_two_models():
    assert "did not finish" in compute_verdict(build_table({"m": BASE}), BACKTEST).headline
    assert "no model other" in compute_verdict(build_table({"base": BASE}), BACKTEST).headline


def test_report_opens_with_the_verdict_and_keeps_text_literal(config, tagrec):
    label = "=<i>_a_ & 5%"
    plays, _ = generate_plays_and_tags()
    items = pd.DataFrame({"item": plays["item"].unique()})
    items.assign(title="=<script>" + items["item"]).to_csv("items.csv", index=False)
    data = {
        "interactions": {"path": "plays.csv", "user": "user", "item": "item", "time": "time"},
        "items": {"path": "items.csv", "item": "item", "name": "title"},
    }
    split = {"method": "temporal", "cutoff": "2020-12-01", "window_days": 12, "update": True}
    path = config(
        data=data, split=split, models=[{"model": "itemknn", "label": label}], metrics=["hr@10"]
    )
    headline = tagrec("train", "--config", path, "--out", "out").out.split("\n\n")[1].split("\n")[0]
    markdown = tagrec("report", "out").out
    report = Path("out/report")

    page = Path("out/report.html").read_text(encoding="utf-8")
    assert headline.startswith(label)
    assert page.index(html.escape(headline)) < page.index("over_time") < page.index("<h2>Results")
    assert "<script>" not in page and "<i>" not in page and "=&lt;script&gt;i" in page
    assert markdown.startswith(r"Verdict: =\<i\>\_a\_ \& 5%")
    assert r"\_a\_ \& 5\%" in (report / "verdict.tex").read_text(encoding="utf-8")
    verdict = pd.read_csv(report / "verdict.csv").iloc[0]
    means = pd.read_csv("out/metrics.csv")["mean"]
    assert verdict["model"] == f"'{label}"
    assert verdict["lift"] == pytest.approx(means[0] / means[1] - 1, rel=1e-5)
    windows = pd.read_csv(report / "windows.csv")
    assert windows["start"].unique().tolist() == ["2020-12-01", "2020-12-13", "2020-12-25"]

    samples = pd.read_csv(report / "samples.csv")
    assert samples["user"].nunique() == 5
    assert (samples["name"] == "'=<script>" + samples["item"]).all()
    last_start = pd.Timestamp("2020-12-25").timestamp()
    for user, rows in samples.groupby("user"):
        user_plays = plays[plays["user"] == user].sort_values("time", ascending=False)
        is_history = user_plays["time"] < last_start
        lists = rows.groupby("list")["item"].agg(list)
        assert lists["history"] == user_plays["item"][is_history].tolist()
        assert set(lists["ground truth"]) == set(user_plays["item"][~is_history])
        assert not set(lists["recommended"]) & set(lists["history"])
