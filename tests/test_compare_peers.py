"""The baseline comparison: scores align with their queries, and partial runs preserve results.

The modules under scripts/ are imported inside the functions, after a fixture extends `sys.path`.
"""

from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from tagrec_cli.data.queries import Queries
from tagrec_cli.evaluation.evaluator import compute_metrics, compute_test_ranks, evaluate_model
from tagrec_cli.models import get_model_class

CONFIG = "{data: {dataset: demo, target: tag}, split: {repeats: 1}, models: [pop]}"


@pytest.fixture(autouse=True)
def small_case(monkeypatch):
    """Make scripts/ importable, and replace the case `frappe` and Blend with fast substitutes."""
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    from peers.cases import CASES, Case
    from peers.methods import TAGREC_MODELS

    Path("small.yaml").write_text(CONFIG)
    monkeypatch.setitem(CASES, "frappe", Case("small.yaml", ("Blend", "Pop", "Most used")))
    monkeypatch.setitem(TAGREC_MODELS, "Blend", "user_pop")


def run_comparison(*options):
    from compare_peers import main

    arguments = ["--out", "out", "--case", "frappe", *options]
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


def test_scores_for_exported_queries_reproduce_model_metrics():
    from peers.cases import CASES
    from peers.runner import BaselineRecommendations

    runner = next(CASES["frappe"].create_runners(Path("jobs")))
    split = runner.split
    exported_queries = runner.exported_split.queries
    context_column = runner.exported_split.context_columns[0]
    model = get_model_class("user_pop")().fit(split.train)
    categories = pd.Index(split.train.features[0].categories)
    context = categories.get_indexer(exported_queries[context_column])
    queries = Queries.from_users(
        model.catalog, exported_queries["user"].to_numpy(), context[:, None].astype("float32")
    )
    recommendations = BaselineRecommendations(model.score_items(queries), split, 0)
    ranks = compute_test_ranks(recommendations, split, runner.metrics)
    actual = compute_metrics(ranks, runner.metrics)
    for metric, expected in evaluate_model(model, split, runner.metrics).items():
        assert actual[metric].value == pytest.approx(expected.value)


def test_partial_runs_produce_same_summary_as_complete_run():
    run_comparison()
    expected = pd.read_csv("out/summary.csv")
    for path in list(Path("out").rglob("*.csv")):
        path.unlink()
    for options in (["--ours"], ["--method", "Most used"], ["--method", "Pop"], ["--ours"]):
        run_comparison(*options)
    pd.testing.assert_frame_equal(pd.read_csv("out/summary.csv"), expected, rtol=1e-3)
    assert expected["p_holm"].notna().tolist() == [False, True, True]


def test_results_from_different_splits_are_rejected():
    run_comparison("--method", "Pop")
    Path("small.yaml").write_text(CONFIG.replace("repeats: 1", "repeats: 1, test: 0.3"))
    result = run_comparison("--ours")
    assert result.exit_code == 1
    assert "different splits" in result.output


def test_smoothing_selects_plateau_over_outlier_epoch():
    from peers.search import find_best_epoch

    curve = list(zip(range(2, 16, 2), [1, 9, 2, 6, 7, 8, 3], strict=True))
    assert find_best_epoch(curve, window_size=1) == (4, 9)
    assert find_best_epoch(curve, window_size=3) == pytest.approx((10, 7))
