"""The HTTP server: through ASGI calls, and as a process on loopback."""

import asyncio
import json
import logging
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

import pandas as pd
import pytest
from generated import generate_plays_and_tags

import tagrec_cli
from tagrec_cli import Data, Recommender
from tagrec_cli.serving import similar
from tagrec_cli.serving.http import reloader, warning_log
from tagrec_cli.serving.http.schemas import MAX_BODY_BYTES

PLAYS, TAGS = generate_plays_and_tags()
ITEMS = pd.DataFrame({"item": [f"i{index}" for index in range(60)], "price": range(60)})
DATA = Data(
    PLAYS, TAGS, ITEMS.assign(brand=["a", "b", "c"] * 20), item_attributes=["price", "brand"]
)
TIMEOUT_SECONDS = 20


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("http") / "model.npz"
    tagrec_cli.fit("wrmf", DATA, factors=8).save(path)
    return path


@pytest.fixture(scope="module")
def app(model_path):
    return tagrec_cli.create_app(model_path, jobs=2)


async def send_request(app, path, body=None, headers=()):
    """Call `app` with `body` in chunks, or with GET, and return the status and the parsed JSON."""
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    chunks = [content[start : start + 4096] for start in range(0, len(content) + 1, 4096)]
    messages = []

    async def receive():
        return {"type": "http.request", "body": chunks.pop(0), "more_body": bool(chunks)}

    async def send(message):
        messages.append(message)

    scope = {"type": "http", "method": "GET" if body is None else "POST", "path": path}
    await app(scope | {"headers": list(headers), "query_string": b""}, receive, send)
    return messages[0]["status"], json.loads(messages[1]["body"])


def call_app(*arguments):
    return asyncio.run(send_request(*arguments))


@pytest.mark.parametrize(
    ("command", "body", "options"),
    [
        ("recommend", {"user": "u2", "n": 5}, "--user u2 -n 5"),
        ("recommend", {"anonymous": True, "user": None}, "--anonymous"),
        ("recommend", {"user": 7, "fallback": True}, "--user 7 --fallback"),
        ("recommend", {"items": ["i1"], "tags": "genre 2"}, "--item i1 --tag genre_2"),
        ("recommend", {"user": "u2", "basket": ["i1", "i5"]}, "--user u2 --basket i1 i5"),
        ("recommend", {"user": "u2", "diversity": 0.5}, "--user u2 --diversity 0.5"),
        (
            "recommend",
            {"user": "u2", "where": ["price<30"], "max_per": {"brand": 2}},
            "--user u2 --where price<30 --max-per brand=2",
        ),
        ("similar", {"items": ["i1"], "where": "brand=b"}, "--item i1 --where brand=b"),
        ("similar", {"item": "i1", "n": 3}, "--item i1 -n 3"),
        ("similar", {"users": "u1"}, "--user u1"),
    ],
)
def test_lists_equal_those_of_the_command_line(app, model_path, tagrec, command, body, options):
    arguments = [argument.replace("_", " ") for argument in options.split()]
    output = tagrec(command, model_path, *arguments, "--format", "jsonl").out
    rows = list(map(json.loads, output.splitlines()))
    expected = {
        "items": [row["similar" if command == "similar" else "item"] for row in rows],
        "scores": pytest.approx([row["score"] for row in rows], rel=1e-6),
    }
    assert rows
    assert call_app(app, f"/{command}", body) == (200, expected)


def test_explanations_are_returned_on_request(app, model_path):
    expected = tagrec_cli.load(model_path).recommend("u2", 2, explain=True)["explanation"].tolist()
    _, result = call_app(app, "/recommend", {"user": "u2", "n": 2, "explain": True})
    assert result["explanations"] == expected


@pytest.mark.parametrize("key", ["wrmf", "itemknn", "biased_mf"])
def test_concurrent_requests_get_their_own_results(key, monkeypatch):
    tagrec_cli.fit(key, DATA).save("model.npz")
    app = tagrec_cli.create_app("model.npz")
    bodies = [{"user": f"u{index % 7}", "n": 55 if index % 2 else 3} for index in range(12)]
    bodies += [{"user": "u1"}, {"user": "u2"}, {"user": "unknown"}, {"user": "u1", "only": "i3"}]
    expected = [call_app(app, "/recommend", body) for body in bodies]
    separate_users = []
    top = Recommender.top

    def record_top(recommender, **arguments):
        separate_users.append(arguments["user"])
        return top(recommender, **arguments)

    async def send_all():
        return await asyncio.gather(*(send_request(app, "/recommend", body) for body in bodies))

    monkeypatch.setattr(Recommender, "top", record_top)
    assert asyncio.run(send_all()) == expected
    assert separate_users == ["unknown", "u1"]


def test_a_slow_request_blocks_no_other(app, monkeypatch):
    is_released = threading.Event()
    find_similar = Recommender.similar

    def wait_and_find_similar(recommender, **arguments):
        assert is_released.wait(TIMEOUT_SECONDS)
        return find_similar(recommender, **arguments)

    async def send_both():
        slow_request = asyncio.create_task(send_request(app, "/similar", {"items": "i1"}))
        await asyncio.sleep(0)
        status, _ = await send_request(app, "/recommend", {"user": "u1"})
        is_released.set()
        return status, (await slow_request)[0]

    monkeypatch.setattr(Recommender, "similar", wait_and_find_similar)
    assert asyncio.run(send_both()) == (200, 200)


@pytest.mark.parametrize(
    ("path", "body", "status", "field"),
    [
        ("/recommend", b"", 422, "body"),
        ("/recommend", b'{"user": ', 422, "body"),
        ("/recommend", b'{"user": "\xff"}', 422, "body"),
        ("/recommend", b"[" * 9999, 422, "body"),
        ("/recommend", [], 422, "body"),
        ("/recommend", {}, 422, "user"),
        ("/recommend", {"explain": True}, 422, "user"),
        ("/recommend", {"explain": True, "items": []}, 422, "user"),
        ("/recommend", {"user": True}, 422, "user"),
        ("/recommend", {"users": ["u1", "u2"]}, 422, "users"),
        ("/recommend", {"user": "u" * 1001}, 422, "user"),
        ("/recommend", {"user": "u1", "n": 0}, 422, "n"),
        ("/recommend", {"user": "u1", "n": 1001}, 422, "n"),
        ("/recommend", {"user": "u1", "n": "5"}, 422, "n"),
        ("/recommend", {"user": "u1", "new_items": "items.csv"}, 422, "new_items"),
        ("/recommend", {"user": "u1", "only": "model.npz"}, 422, "only"),
        ("/recommend", {"user": "u1", "exclude": [None]}, 422, "exclude"),
        ("/recommend", {"user": "u1", "where": "price<x"}, 422, "where"),
        ("/recommend", {"user": "u1", "max_per": {"size": 1}}, 422, "max_per"),
        ("/recommend", {"user": "u1", "context": {"device": "phone"}}, 422, "context"),
        ("/recommend", {"user": "u1", "anonymous": True}, 422, "anonymous"),
        ("/recommend", {"tags_for": "i1"}, 422, "tags_for"),
        ("/recommend", {"items": ["i1"] * 1001}, 422, "items"),
        ("/recommend", {"items": {"i1": float("nan")}}, 422, "items"),
        ("/recommend", {"items": {"i1": 1e300}}, 422, "items"),
        ("/recommend", {"tags": {"genre 1": 0}}, 422, "tags"),
        ("/recommend", {"user": "unknown"}, 404, "user"),
        ("/recommend", {"items": "unknown"}, 404, "items"),
        ("/recommend", {"basket": ["i1", "unknown"]}, 404, "basket"),
        ("/recommend", {"user": "u1", "with_tags": "unknown"}, 404, "with_tags"),
        ("/recommend", {"user": "u1", "only": ["i1"] * 200_000}, 413, "body"),
        ("/similar", {}, 422, "items"),
        ("/similar", {"item": ["i1", "i2"]}, 422, "item"),
        ("/similar", {"items": "i1", "users": "u1"}, 422, "users"),
        ("/similar", {"users": "u1", "where": "price<3"}, 422, "where"),
        ("/similar", {"items": "unknown"}, 404, "items"),
        ("/similar", {"users": "unknown"}, 404, "users"),
        ("/similar", None, 405, None),
        ("/model.npz", None, 404, None),
    ],
    ids=lambda value: f"{value!s:.50}",
)
def test_an_invalid_request_names_its_field(app, path, body, status, field):
    actual_status, problem = call_app(app, path, body)
    assert (actual_status, problem["field"]) == (status, field)
    assert 0 < len(problem["error"]) < 400
    assert "'u0'" not in problem["error"]  # no other user's id


def test_a_declared_size_is_rejected_before_the_body_arrives(app):
    headers = [(b"content-length", b"%d" % (MAX_BODY_BYTES + 1))]
    assert call_app(app, "/recommend", {"user": "u1"}, headers)[0] == 413


def test_the_openapi_schema_describes_the_bodies(app):
    _, schema = call_app(app, "/openapi.json")
    assert schema["paths"].keys() == {"/recommend", "/similar", "/health"}
    content = schema["paths"]["/recommend"]["post"]["requestBody"]["content"]
    properties = content["application/json"]["schema"]["properties"]
    assert properties["n"]["maximum"] == 1000
    assert {"user", "basket", "where", "max_per"} <= properties.keys()
    assert "$ref" not in json.dumps(schema)  # the document has no components to refer to


def test_a_damaged_or_missing_file_leaves_the_old_model_serving(model_path, caplog, monkeypatch):
    path = Path("served.npz")
    path.write_bytes(model_path.read_bytes())
    holder = reloader.ModelReloader(path, jobs=1)
    original = holder.recommender
    holder.poll()
    assert holder.recommender is original

    monkeypatch.setattr(reloader, "RETRY_INTERVAL_SECONDS", 0)
    path.write_bytes(model_path.read_bytes()[:-100])
    holder.poll()
    holder.poll()
    assert holder.health["status"] == "degraded"
    assert "damaged" in holder.health["reload_error"]
    assert "served.npz" not in json.dumps(holder.health)
    assert caplog.text.count("served.npz is damaged") == 1
    path.unlink()
    holder.poll()
    assert "missing" in holder.health["reload_error"]
    assert holder.recommender is original

    tagrec_cli.fit("itemknn", DATA).save(path)
    holder.poll()
    expected = {"status": "ok", "model": "itemknn", "reload_count": 1, "reload_error": None}
    assert expected.items() <= holder.health.items()


def test_the_first_requests_build_no_index(model_path, monkeypatch):
    app = tagrec_cli.create_app(model_path)
    monkeypatch.delattr(similar.VectorIndex, "__init__")
    for path, body in [
        ("/recommend", {"user": "u1"}),
        ("/recommend", {"anonymous": True}),
        ("/similar", {"items": "i1"}),
    ]:
        assert call_app(app, path, body)[0] == 200


def test_warnings_are_logged_at_a_bounded_rate(app, caplog, monkeypatch):
    def exclude_unknown_item(index):
        call_app(app, "/recommend", {"user": "u1", "exclude": [f"unknown {index}"]})

    with caplog.at_level(logging.WARNING), warning_log.throttle_warnings():
        for index in range(20):
            exclude_unknown_item(index)
        assert len(caplog.messages) == 1
        monkeypatch.setattr(warning_log, "MIN_INTERVAL_SECONDS", 0)
        exclude_unknown_item(20)
    assert len(caplog.messages) == 2
    assert "'unknown 20'. (19 similar warnings were omitted.)" in caplog.messages[1]


def test_the_command_reports_a_port_in_use_and_an_empty_host(model_path, tagrec):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert f"port {port}" in tagrec("serve", model_path, "--port", port, status=2).err
    assert "is empty" in tagrec("serve", model_path, "--host", "", status=2).err


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_the_server_swaps_models_without_dropping_a_request(spawn):
    models = [tagrec_cli.fit(key, DATA) for key in ("pop", "itemknn")]
    expected_lists = [model.top("u1")[0] for model in models]
    models[0].save("model.npz")
    server = spawn("serve", "model.npz", "--port", 0)
    host, port = server.stderr.readline().partition("http://")[2].split(":")
    assert host == "127.0.0.1"
    has_started = threading.Event()

    def request_until_swapped():
        """Send requests on one connection until the second model answers."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        with closing(HTTPConnection(host, int(port), timeout=TIMEOUT_SECONDS)) as connection:
            while time.monotonic() < deadline:
                connection.request("POST", "/recommend", '{"user": "u1"}')
                if expected_lists.index(json.load(connection.getresponse())["items"]):
                    connection.request("GET", "/health")
                    return json.load(connection.getresponse())["status"]
                has_started.set()

    with ThreadPoolExecutor(3) as pool:
        clients = [pool.submit(request_until_swapped) for _ in range(3)]
        assert has_started.wait(TIMEOUT_SECONDS)
        models[1].save("model.npz")
        assert [client.result() for client in clients] == ["ok"] * 3
    server.send_signal(signal.SIGINT)
    assert server.communicate(timeout=TIMEOUT_SECONDS) == ("", "Reloaded model.npz.\n")
    assert server.returncode == 130
