"""The emphasis, footers, captions and companion tables of a report."""

import math
from collections import defaultdict
from pathlib import Path

import pandas as pd
import pytest
from saved_runs import add_sweep, edit_record, read_csv, write_run

from tagrec_cli import InputError, run
from tagrec_cli.cli import experiments
from tagrec_cli.datasets import published
from tagrec_cli.experiment.config.config import load_config
from tagrec_cli.experiment.results.reading import read_run
from tagrec_cli.experiment.run import RunResult
from tagrec_cli.reporting.collation import collate_runs
from tagrec_cli.reporting.display_table import DisplayColumn, DisplayTable
from tagrec_cli.reporting.report import write_report
from tagrec_cli.reporting.text import MINUS

BENCHMARK_CONFIG = {
    "data": {"dataset": "amazon-beauty"},
    "split": {"method": "leave_one_out", "refit": False},
    "models": ["pop"],
}


@pytest.fixture(autouse=True)
def omit_figures(monkeypatch):
    """Draw no figures, which take most of a report's time."""
    monkeypatch.setattr("tagrec_cli.reporting.report._draw_figures", lambda *_: defaultdict(list))


@pytest.fixture
def benchmark(monkeypatch):
    """Replace the published results of `amazon-beauty` with two that beat every measured score."""
    results = (
        published.PublishedResult("Old", {"hr@10": 0.8}, "https://example.org/a_b"),
        published.PublishedResult(
            "New", {"hr@10": 0.9, "ndcg@10": 0.7}, "https://example.org/c", "Uses 5% text."
        ),
    )
    replacement = published.Benchmark(published.LEAVE_ONE_OUT, results)
    monkeypatch.setitem(published.BENCHMARKS, "amazon-beauty", replacement)


def create_run(name, means, metrics=("auc",), entries=None, **split):
    """Write a run on its own data. `entries` has further config keys, by label."""

    def update_record(record):
        record["name"] = name
        record["data"] |= {"fingerprint": name[0], "checksums": {"interactions": name[0]}}
        record["config"]["split"] = split
        record["config"]["sweep"] = {"validation": 0.15}
        for entry in record["config"]["models"]:
            entry |= (entries or {}).get(entry["label"], {})

    directory = Path(name)
    directory.mkdir()
    write_run(directory, means, metrics)
    edit_record(directory, update_record)
    return directory


def create_benchmark_run(name, means, changes=None):
    directory = create_run(name, means, ["auc", "hr@10"])
    sections = load_config(BENCHMARK_CONFIG, changes or {}).model_dump(mode="json")
    del sections["models"]
    edit_record(directory, lambda record: record["config"].update(sections))
    return directory


def read_markdown_rows(path):
    """Return the cells of each row of the Markdown tables in `path`, without spreads and marks."""
    lines = Path(path).read_text(encoding="utf-8").splitlines()
    return [
        [cell.split("±")[0].strip() for cell in line.split("|")[1:-1]]
        for line in lines
        if line.startswith("|") and not line.startswith("| -")
    ]


@pytest.mark.parametrize(
    ("metric", "means", "expected"),
    [
        ("auc", [0.2, 0.5, 0.4], ["0.2000", "**0.5000**", "<ins>0.4000</ins>", "*+25.0%*"]),
        ("rmse", [0.2, 0.5, 0.4], ["**0.2000**", "0.5000", "<ins>0.4000</ins>", "*+50.0%*"]),
        ("auc", [0.50001, 0.5, 0.4], ["**0.5000**", "**0.5000**", "0.4000", "*+0.0%*"]),
        ("auc", [0.5, 0.4, 0.4], ["**0.5000**", *["<ins>0.4000</ins>"] * 2, "*+25.0%*"]),
        ("auc", [0.5, 0, math.nan], ["**0.5000**", "<ins>0.0000</ins>", "n/a", "*n/a*"]),
        ("auc", [0.5, math.nan, math.nan], ["0.5000", "n/a", "n/a"]),
    ],
)
def test_best_runner_up_and_improvement(metric, means, expected):
    write_report([create_run("a", dict(zip("ABC", means, strict=True)), [metric])])
    assert [row[1] for row in read_markdown_rows("a/report/table.md")[1:]] == expected


def test_proposed_model_is_compared_with_the_best_model_that_is_not_its_ablation(tagrec):
    entries = {"Base": {"model": "pop"}, "Ablated": {"without": ["tags"]}}
    create_run("a", {"Base": 0.5, "Mine": 0.4, "Ablated": 0.8}, entries=entries)
    markdown = tagrec("report", "a", "--proposed", "Mine").out
    assert f"*{MINUS}20.0%*" in markdown
    assert "gain of Mine over the best other model" in markdown
    assert read_csv(Path("a/report/improvement.csv")) == [
        {"metric": "auc", "model": "Mine", "baseline": "Base", "improvement": "-0.2"}
    ]
    with pytest.raises(InputError, match=r"'Mien'.*Mine"):
        write_report([Path("a")], proposed="Mien")


def test_ablation_may_change_a_few_hyperparameters():
    full = {"a": 1, "b": 0.5, "c": True, "d": None}
    entries = {
        "Full": full,
        "Same": full | {"search": {"a": [1, 2]}},  # `train` ignores the search.
        "Two": full | {"b": 0.50001, "c": False},
        "Four": dict.fromkeys(full, 7),
        "Both": full | {"b": 0.50001, "c": False, "without": ["tags"]},
        "File": {"model": "external", "path": "x"},
        "Other file": {"model": "external", "path": "y"},
    }
    means = dict.fromkeys(entries, 0.5) | {"Two": 0.4, "Both": 0.1}
    write_report([create_run("a", means, entries=entries)])
    assert read_markdown_rows("a/report/ablation.md")[1:] == [
        ["Full", "", "0.5000"],
        ["Two", "b: 0.5 → 0.50001; c: true → false", f"0.4000 ({MINUS}20.0%) †"],
        ["Both", "without tags (against Two)", f"0.1000 ({MINUS}75.0%) †"],
    ]


def test_fit_times_are_means_and_external_models_have_none():
    directory = create_run(
        "a", {"A": 0.3, "B": 0.4, "X": 0.5}, entries={"X": {"model": "external"}}
    )
    fit_seconds = {"A": [1, 2], "B": [1000, 3000], "X": [0, 0]}
    timings = {
        label: [{"fit": seconds, "score": 0.25} for seconds in values]
        for label, values in fit_seconds.items()
    }
    changes = {"timings": {"models": timings}, "cpu": {"name": "Z80", "jobs": 2}}
    edit_record(directory, lambda record: record.update(changes))
    markdown = write_report([directory]).markdown
    assert read_markdown_rows("a/report/times.md")[1:] == [["A", "1.50"], ["B", "2,000"]]
    assert "2 core(s) of Z80. External models have no fit time." in markdown
    assert [row["fit_seconds"] for row in read_csv(Path("a/report/times.csv"))] == [
        "1.5",
        "2000",
        "",
    ]


def test_caption_distinguishes_tuned_default_and_fixed_models(config):
    tuned = {"model": "itemknn", "label": "Tuned", "search": {"neighbours": [3, 5, 9]}}
    models = ["pop", "userknn", tuned, {"model": "itemknn", "label": "Fixed", "neighbours": 3}]
    run(config(models=models, sweep={"metric": "auc"}), "sweep", out="a")
    run(config(models=models, data={"dataset": "demo"}, split={"repeats": 1}), out="b")
    write_report([Path("a"), Path("b")], Path("out"))
    assert (
        Path("out/report/table.md")
        .read_text(encoding="utf-8")
        .endswith(
            "Default hyperparameters: pop, userknn; Tuned (on demo). "
            "Tuned on validation AUC by grid search with 3 trials per split: Tuned (on small). "
            "Hyperparameters fixed in the config: Fixed.\n"
        )
    )


def test_caption_counts_the_trials_of_tpe():
    directory = create_run("a", {"A": 0.5}, ["mrr@20"])
    add_sweep(directory, ["A"], {"alpha": range(1, 6)}, lambda alpha: alpha / 9, ["mrr@20"], "tpe")
    assert "validation MRR@20 by TPE with 5 trials" in write_report([directory]).markdown


@pytest.mark.parametrize(
    ("split", "phrase"),
    [
        ({"refit": False}, "no training on the validation data (ab)"),
        ({"next_item": True}, "next-item prediction within each session (ab)"),
        ({"validation_path": "v.csv"}, "a given validation set (ab)"),
    ],
)
def test_protocol_keys_separate_datasets_and_are_described(split, phrase):
    directories = [
        create_run("aa", {"A": 0.3}, method="given"),
        create_run("ab", {"B": 0.5}, method="given", **split),
    ]
    markdown = write_report(directories, Path("out")).markdown
    assert f"Protocol: a given test set (aa); a given test set, {phrase}." in markdown
    assert "not comparable" in markdown


def test_runs_with_different_seeds_are_separate_datasets():
    directories = [create_run("aa", {"A": 0.3}), create_run("ab", {"B": 0.5}, seeds=2)]
    assert len(collate_runs(list(map(read_run, directories))).datasets) == 2


@pytest.mark.parametrize(
    ("repeats", "phrase"),
    [(1, "3 seeds on one split"), (2, "6 fits (3 seeds on each of 2 splits)")],
)
def test_seeds_give_a_deviation_and_add_no_observations(config, repeats, phrase):
    rows_by_seed_count = {}
    for seeds in (1, 3):
        split = {"repeats": repeats, "seeds": seeds}
        run(config(models=["pop", "itemknn", "random"], split=split), out=f"seeds{seeds}")
        markdown = write_report([Path(f"seeds{seeds}")]).markdown
        rows = pd.read_csv(f"seeds{seeds}/report/significance.csv")
        rows_by_seed_count[seeds] = rows.set_index(["metric", "model"]).loc["auc", "pop"]
    assert f"standard deviation over {phrase}." in markdown
    values = pd.read_csv("seeds3/per_split.csv").query("model == 'random' and metric == 'auc'")
    assert f"{values['value'].mean():.4f} ± {values['value'].std():.4f}" in markdown.replace(
        "</ins>", ""
    )
    # Repeating two deterministic models is no further evidence of a difference.
    for column in ("users", "p"):
        assert rows_by_seed_count[3][column] == pytest.approx(rows_by_seed_count[1][column])


def test_caption_names_a_model_that_has_only_one_seed():
    markdown = write_report([create_run("a", {"A": 0.3}, seeds=3)]).markdown
    assert "With one seed only, so that ± is over the splits or users: A." in markdown


def test_unfinished_models_are_named_unless_another_directory_has_them():
    directory = create_run("aa", {"A": 0.3})
    unfinished = {"B": "Interrupted.", "<C>": "Training diverged."}
    edit_record(directory, lambda record: record.update(unfinished=unfinished))
    assert (
        r"Without scores on aa: B (interrupted), \<C\> (failed)."
        in write_report([directory]).markdown
    )
    assert "Training diverged." in Path("aa/report.html").read_text(encoding="utf-8")
    markdown = write_report([directory, create_run("ab", {"B": 0.5})], Path("out")).markdown
    assert r"Without scores on aa: \<C\> (failed)." in markdown


def test_absent_keys_and_moved_files_do_not_separate_datasets():
    defaults = {"refit": True, "seeds": 1, "next_item": False}
    directories = [
        create_run("aa", {"A": 0.3}, validation_path="here.csv"),
        create_run("ab", {"B": 0.5}, validation_path="there.csv", **defaults),
    ]
    (dataset,) = collate_runs(list(map(read_run, directories))).datasets
    assert dataset.labels == ["A", "B"]


@pytest.mark.usefixtures("benchmark")
def test_published_results_are_apart_from_the_measured_ones():
    write_report([create_benchmark_run("a", {"A": 0.3, "B": 0.5})])
    assert read_markdown_rows("a/report/published.md") == [
        ["a, published", "HR@10 ↑", "NDCG@10 ↑"],
        [r"Old \[1\]", "0.8000", "\N{EN DASH}"],
        [r"New \[2\]", "0.9000", "0.7000"],
    ]
    page = Path("a/report.html").read_text(encoding="utf-8")
    assert "[2] Uses 5% text. Source: https://example.org/c" in page
    assert page.count("<b>") == page.count("<b>0.5000</b>") == page.count("<u>0.3000</u>") == 2
    assert pd.read_csv("a/report/published.csv")["value"].tolist() == [0.8, 0.9, 0.7]
    assert set(pd.read_csv("a/report/significance.csv")["model"]) == {"A"}


@pytest.mark.usefixtures("benchmark")
@pytest.mark.parametrize(
    ("changes", "is_shown"),
    [({}, True), ({"split.refit": True}, False), ({"data.filter.min_user": 9}, False)],
)
def test_published_results_require_the_published_protocol(tagrec, monkeypatch, changes, is_shown):
    directory = create_benchmark_run("a", {"A": 0.3}, changes)
    assert ("0.9000" in write_report([directory]).markdown) == is_shown
    monkeypatch.setattr(experiments, "train", lambda *_: RunResult(read_run(directory).table, []))
    options = [f"--set={key}={value}" for key, value in changes.items()]
    output = tagrec("train", "--config", "amazon_beauty.yaml", *options).out
    rows = [line.split() for line in output.splitlines()]
    assert rows[:2] == [["model", "auc", "hr@10"], ["A", "0.3000", "0.3000"]]
    assert (["New", "0.9000", "0.7000", "[2]"] in rows) == is_shown


@pytest.mark.usefixtures("benchmark")
def test_leaderboard_ranks_models_across_different_metrics(compile_latex):
    ablation = {"Extra": {"factors": 3}}
    directories = [
        create_benchmark_run("a", {"A": 0.1, "B": 0.3, "C": 0.2}),
        create_run("b", {"Extra": 0.1, "A": 0.4, "B": 0.3, "C": 0.5}, ["arp"], ablation),
    ]
    write_report(directories, Path("out"))
    assert read_markdown_rows("out/report/leaderboard.md") == [
        ["Model", "a HR@10 ↑", "b ARP ↓", "Mean rank"],
        ["B", "**0.3000**", "<ins>0.3000</ins>", "**1.0**"],
        ["A", "0.1000", "0.4000", "<ins>2.5</ins>"],
        ["C", "<ins>0.2000</ins>", "0.5000", "<ins>2.5</ins>"],
        ["Extra", "\N{EN DASH}", "**0.1000**", "\N{EN DASH}"],
        ["*Best published*", "*0.9000*", "", ""],
    ]
    assert pd.read_csv("out/report/leaderboard.csv")["mean rank"][:3].tolist() == [1, 2.5, 2.5]
    stems = ("table", "leaderboard", "published", "ablation")
    inputs = "".join(rf"\input{{out/report/{stem}}}" for stem in stems)
    header = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    assert "Overfull" not in compile_latex(header + inputs + r"\end{document}")


@pytest.mark.parametrize(
    ("group_sizes", "expected"), [([2, 3, 1], [6]), ([2] * 5, [6, 4]), ([5, 3, 3, 9], [8, 8, 4])]
)
def test_column_groups_are_packed_into_the_fewest_blocks(group_sizes, expected):
    columns = [
        DisplayColumn("", [], group=str(index))
        for index, size in enumerate(group_sizes)
        for _ in range(size)
    ]
    assert list(map(len, DisplayTable([], [columns], "").split_into_blocks(8))) == expected
