"""The benchmarks' loaders, configs and published results, on generated files."""

import functools
import hashlib
import http.server
import json
import os
import pickle
import runpy
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml

from tagrec_cli import InputError
from tagrec_cli.datasets import DATASETS
from tagrec_cli.datasets.published import BENCHMARKS, find_published_results
from tagrec_cli.experiment.config.config import find_config, load_config
from tagrec_cli.experiment.results.reading import read_run
from tagrec_cli.io.data_spec import DataSpec
from tagrec_cli.models import MODELS
from tagrec_cli.reporting.protocol import describe_protocol

SCRIPT_PATH = Path(__file__).parents[2] / "scripts/check_protocols.py"
USER_COUNT = 150
ITEM_COUNT = 120


class DirectoryCreator:
    """An object whose pickle creates the directory `unpickled` when it is loaded."""

    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def get_download_spec(dataset):
    return DATASETS[dataset].get_download_spec(DataSpec(dataset=dataset))


def get_config_name(dataset):
    return f"{dataset.replace('-', '_')}.yaml"


def format_lines(item_lists):
    lines = [" ".join(map(str, [user, *items])) for user, items in enumerate(item_lists)]
    return "\n".join(lines).encode()


def pickle_prefixes(sessions):
    tests = [
        (session[:length], session[length])
        for session in sessions
        for length in range(len(session) - 1, 0, -1)
    ]
    return pickle.dumps(tuple(map(list, zip(*tests, strict=True))))


def format_baskets(baskets_by_user, first_order_number):
    lines = ["user_id,order_number,product_id"]
    for user, baskets in enumerate(baskets_by_user):
        for order_number, basket in enumerate(baskets, first_order_number):
            lines += [f"{user},{order_number},{item}" for item in sorted(set(basket))]
    return "\n".join(lines).encode()


def generate_files(dataset):
    """Generate the files of `dataset`, in which each user prefers a range of item ids."""
    rng = np.random.default_rng(0)
    has_repeats = BENCHMARKS[dataset].protocol.allow_seen
    sequences = []
    for _ in range(USER_COUNT):
        offsets = rng.choice(25, rng.integers(7, 15), replace=has_repeats)
        sequences.append(((rng.integers(ITEM_COUNT) + offsets) % ITEM_COUNT).tolist())
    names = list(get_download_spec(dataset).files)
    if dataset == "diginetica":
        contents = [pickle.dumps(sequences[30:]), pickle_prefixes(sequences[:30])]
    elif dataset == "tafeng":
        train = [[items[:2], items[2:-3]] for items in sequences]
        test = [[items[-3:]] for items in sequences]
        contents = [format_baskets(train, 8), format_baskets(test, 10)]
    elif "train.txt" in names:
        train = [items[:7] for items in sequences]
        test = [items[7:] for items in sequences]  # some are empty
        contents = [format_lines(train), format_lines(test)]
    else:
        attributes = {item: [item // 10] for item in range(ITEM_COUNT)}
        contents = [format_lines(sequences), json.dumps(attributes).encode()]
    return dict(zip(names, contents, strict=False))


def write_files(contents, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        (directory / name).write_bytes(content)
    return {name: directory / name for name in contents}


def read_dataset(dataset, contents):
    return DATASETS[dataset].read(write_files(contents, Path("files")), DataSpec(dataset=dataset))


def list_rows(table):
    return list(table.itertuples(index=False, name=None))


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    """The URL of a loopback server of the directory `served`."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

    handler = functools.partial(Handler, directory=tmp_path / "served")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def publish(server_url, tmp_path, monkeypatch):
    """A function that makes the loopback server the publisher of a generated `dataset`."""

    def publish_dataset(dataset):
        contents = generate_files(dataset)
        checksums = {name: hashlib.sha256(data).hexdigest() for name, data in contents.items()}
        spec = replace(get_download_spec(dataset), url=f"{server_url}/{dataset}", files=checksums)
        source = replace(DATASETS[dataset], get_download_spec=lambda data_spec: spec)
        monkeypatch.setitem(DATASETS, dataset, source)
        return write_files(contents, tmp_path / "served" / dataset)

    return publish_dataset


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(SCRIPT_PATH))


@pytest.mark.parametrize("dataset", BENCHMARKS)
def test_downloaded_benchmark_matches_the_reference(dataset, publish, script, capsys):
    publish(dataset)
    assert script["check_dataset"](dataset, relabel=False), capsys.readouterr().out


@pytest.mark.parametrize(
    ("dataset", "changes"),
    [
        ("amazon-toys", {"split": {"method": "leave_one_out", "refit": True}}),
        ("tafeng", {"data": {"dataset": "tafeng", "allow_seen": False}}),
    ],
)
def test_reference_detects_another_protocol(dataset, changes, publish, script):
    config = yaml.safe_load(find_config(get_config_name(dataset)).read_text()) | changes
    comparisons = script["compare_with_reference"](config, publish(dataset))
    assert any(abs(actual - expected) > limit for *_, actual, expected, limit in comparisons)


@pytest.mark.parametrize("dataset", ["amazon-sports", "diginetica"])
def test_relabeling_items_changes_scores_only_within_noise(dataset, publish, script, capsys):
    publish(dataset)
    assert script["check_dataset"](dataset, relabel=True), capsys.readouterr().out


def test_a_failed_model_does_not_hide_the_published_results(publish, tagrec, monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    publish("amazon-toys")
    monkeypatch.setattr(MODELS["itemknn"], "learn", raise_memory_error)
    arguments = ("--config", "amazon_toys.yaml", "--set", "models=[pop, itemknn]")
    lines = tagrec("train", *arguments, status=1).out.splitlines()
    assert lines[1].startswith("pop ")
    for result in BENCHMARKS["amazon-toys"].results:
        assert any(line.startswith(result.model) for line in lines)


@pytest.mark.parametrize(("dataset", "has_sessions"), [("tafeng", True), ("amazon-toys", False)])
def test_the_protocol_description_names_sessions(dataset, has_sessions, publish, tagrec):
    publish(dataset)
    tagrec("train", "--config", get_config_name(dataset), "--set", "models=[pop]", "--out", "out")
    assert ("with sessions" in describe_protocol(read_run(Path("out")).record)) == has_sessions


def test_given_pairs_have_no_time_and_a_test_line_may_be_empty():
    raw = read_dataset("yelp2018", {"train.txt": b"0 5 3\r\n1 3\r\n", "test.txt": b"0 \n1 5 7\n"})
    assert list_rows(raw.interactions) == [("0", "5"), ("0", "3"), ("1", "3")]
    assert list_rows(raw.test.interactions) == [("1", "5"), ("1", "7")]


def test_the_end_of_each_training_list_validates():
    lists = b"0 9 8 7 6 5 4 3 2 1 0 11 10\n1 3 9\n"
    raw = read_dataset("gowalla", {"train.txt": lists, "test.txt": b"1 5\n"})
    assert list_rows(raw.validation.interactions) == [("0", "11"), ("0", "10")]
    assert len(raw.interactions) == 14


def test_sequences_have_positions_and_attributes_are_tags():
    contents = {
        "Toys_and_Games.txt": b"1 10 2 7\n2 7 10\n",
        "Toys_and_Games_item2attributes.json": b'{"10": [4, 1, 4], "2": [], "7": [1]}',
    }
    raw = read_dataset("amazon-toys", contents)
    assert raw.has_position_times
    assert list_rows(raw.interactions) == [
        ("1", "10", 0),
        ("1", "2", 1),
        ("1", "7", 2),
        ("2", "7", 0),
        ("2", "10", 1),
    ]
    assert list_rows(raw.tags[0][["item", "tag"]]) == [("10", "1"), ("10", "4"), ("7", "1")]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"1 2\n2 x", "line 2: expected a user id"), (b"1 2\n1 3", "line 2: the user 1 has")],
)
def test_invalid_line_is_rejected(content, message):
    with pytest.raises(InputError, match=message):
        read_dataset("ml-1m-sequences", {"ML-1M.txt": content})


def test_order_number_is_the_session_and_the_position():
    contents = {
        "tafeng_history.csv": format_baskets([[[4, 5], [4]]], 9),
        "tafeng_future.csv": format_baskets([[[5]]], 11),
    }
    raw = read_dataset("tafeng", contents)
    assert raw.has_position_times
    expected = [("0", "4", "9", 9), ("0", "5", "9", 9), ("0", "4", "10", 10)]
    assert list_rows(raw.interactions) == expected
    assert list_rows(raw.test.interactions) == [("0", "5", "11", 11)]


def test_test_sessions_are_rebuilt_apart_from_training():
    # The second session equals a prefix of the first, and is still a session of its own.
    prefixes = [[1, 2], [1], [1]], [1, 2, 2]
    contents = {"all_train_seq.txt": pickle.dumps([[2, 1]]), "test.txt": pickle.dumps(prefixes)}
    raw = read_dataset("diginetica", contents)
    assert list_rows(raw.interactions) == [("train-0", "2", 0), ("train-0", "1", 1)]
    assert list_rows(raw.test.interactions) == [
        ("test-0", "1", 0),
        ("test-0", "2", 1),
        ("test-0", "1", 2),
        ("test-1", "1", 0),
        ("test-1", "2", 1),
    ]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("test.txt", pickle.dumps(([[1, 2]], [3])), "index 0 is not followed"),
        ("test.txt", pickle.dumps(([[1], [1, 2], [1]], [2, 3, 4])), "index 1 is not followed"),
        ("test.txt", pickle.dumps(([[1]], [2, 3])), "as many targets"),
        ("test.txt", pickle.dumps(([[]], [2])), "as many targets"),
        ("test.txt", pickle.dumps(DirectoryCreator()), r"references the global \w+.mkdir"),
        ("all_train_seq.txt", pickle.dumps(DirectoryCreator(), 0), "references the global"),
        ("all_train_seq.txt", pickle.dumps([["1"]]), "expected a list of sessions"),
        ("all_train_seq.txt", b"", "not a pickle"),
    ],
    ids=range(8),
)
def test_invalid_pickle_is_rejected(name, content, message):
    with pytest.raises(InputError, match=message):
        read_dataset("diginetica", generate_files("diginetica") | {name: content})
    assert not Path("unpickled").exists()


def test_checksum_is_verified_before_unpickling(tagrec, monkeypatch, tmp_path):
    write_files(generate_files("diginetica"), tmp_path / "mirror/diginetica")
    monkeypatch.setenv("TAGREC_MIRROR", str(tmp_path / "mirror"))
    monkeypatch.delattr("tagrec_cli.datasets.diginetica.DataUnpickler")
    assert "SHA-256" in tagrec("prepare", "--config", "diginetica.yaml", status=2).err


@pytest.mark.parametrize("dataset", BENCHMARKS)
def test_bundled_config_has_the_published_protocol(dataset):
    config = load_config(get_config_name(dataset))
    benchmark = find_published_results(config.model_dump(mode="json"))
    assert benchmark is BENCHMARKS[dataset]
    assert tuple(config.metrics) == benchmark.protocol.metrics
    assert {"Pop", "Blend"} <= {entry.label for entry in config.models}


@pytest.mark.parametrize(
    ("config_name", "changes", "is_comparable"),
    [
        ("amazon_beauty", {"split.seed": 3, "split.seeds": 2, "data.filter.max_tags": 9}, True),
        ("amazon_beauty", {"split.refit": True}, False),
        ("amazon_beauty", {"data.filter.min_user": 10}, False),
        ("amazon_beauty", {"data.allow_seen": True}, False),
        ("gowalla", {"split.method": "random"}, False),
        ("diginetica", {"split.next_item": False}, False),
        ("demo", {}, False),
    ],
)
def test_published_results_require_the_published_protocol(config_name, changes, is_comparable):
    config = load_config(config_name, changes).model_dump(mode="json")
    assert (find_published_results(config) is not None) == is_comparable
