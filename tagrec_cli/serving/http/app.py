"""The ASGI application: JSON bodies become the arguments of `Recommender` methods."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from tagrec_cli.serving.errors import RequestError, UnknownIdError
from tagrec_cli.serving.http.batching import RequestBatcher
from tagrec_cli.serving.http.reloader import ModelReloader
from tagrec_cli.serving.http.schemas import (
    MAX_BODY_BYTES,
    RECOMMEND_PARSER,
    SIMILAR_PARSER,
    Problem,
    TopKResult,
    build_openapi_schema,
)
from tagrec_cli.serving.http.warning_log import throttle_warnings
from tagrec_cli.serving.recommender import NO_USER_MESSAGE, Recommender
from tagrec_cli.support.cpus import count_available_cores
from tagrec_cli.support.errors import TagrecError, validate_integer

# A short request to a fast model runs on the event loop, because handing it to a thread would take
# longer than answering it. Any other request runs on a thread, so that it blocks no one.
MAX_INLINE_BODY_BYTES = 2048
_FRAME_FIELDS = frozenset(["diversity", "explain", "tags_for"])  # which `top` lacks
# For an unknown tag, the error suggests a similar one from the whole vocabulary.
_SLOW_FIELDS = _FRAME_FIELDS | {"max_per", "tags", "with_tags", "without_tags"}

type Arguments = dict[str, Any]


def build_app(path: Path, jobs: int | None = None) -> Starlette:
    """Load the model file at `path`, and return an application that serves it on `jobs` cores."""
    jobs = count_available_cores() if jobs is None else validate_integer("jobs", jobs, 1)
    reloader = ModelReloader(path, jobs)
    batcher = RequestBatcher()
    executor = ThreadPoolExecutor(jobs)
    openapi_schema = build_openapi_schema()

    def recommend(body: bytes) -> Awaitable[TopKResult]:
        """Answer POST /recommend."""
        arguments = RECOMMEND_PARSER.parse(body)
        recommender = reloader.recommender
        is_short = len(body) <= MAX_INLINE_BODY_BYTES and _SLOW_FIELDS.isdisjoint(arguments)
        if is_short and recommender.is_single_threaded:
            return batcher.submit(recommender, arguments)
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(executor, _find_recommendations, recommender, arguments)

    def find_similar(body: bytes) -> Awaitable[TopKResult]:
        arguments = SIMILAR_PARSER.parse(body)
        loop = asyncio.get_running_loop()
        return loop.run_in_executor(executor, _find_similar, reloader.recommender, arguments)

    async def get_health(request: Request) -> Response:
        return _build_response(reloader.health)

    async def get_openapi_schema(request: Request) -> Response:
        return _build_response(openapi_schema)

    @asynccontextmanager
    async def run_background_tasks(app: Starlette) -> AsyncIterator[None]:
        with throttle_warnings(), reloader.watch():
            yield

    routes = [
        Route("/recommend", _JsonEndpoint(recommend), methods=["POST"]),
        Route("/similar", _JsonEndpoint(find_similar), methods=["POST"]),
        Route("/health", get_health),
        Route("/openapi.json", get_openapi_schema),
    ]
    handlers = dict.fromkeys([TagrecError, HTTPException, ClientDisconnect], _report_error)
    return Starlette(routes=routes, exception_handlers=handlers, lifespan=run_background_tasks)


def _find_recommendations(recommender: Recommender, arguments: Arguments) -> TopKResult:
    """Return the top-k items, or with `tags_for` the top-k tags, of one user."""
    if _FRAME_FIELDS.isdisjoint(arguments):
        items, scores = recommender.top(**arguments)
        return {"items": items, "scores": scores}
    has_history = any(
        arguments.get(name) not in (None, [], {})
        for name in ("user", "items", "tags", "basket", "tags_for")
    )
    if not (has_history or arguments.get("anonymous")):  # `recommend` would answer for every user
        raise RequestError(NO_USER_MESSAGE, "user")
    frame = recommender.recommend(arguments.pop("user", None), **arguments)
    result: TopKResult = {
        "items": frame["tag" if "tag" in frame else "item"].tolist(),
        "scores": frame["score"].tolist(),
    }
    if arguments.get("explain"):
        result["explanations"] = list(frame.get("explanation", ()))
    return result


def _find_similar(recommender: Recommender, arguments: Arguments) -> TopKResult:
    """Return the nearest neighbors of one item, user or tag."""
    if all(arguments.get(name) is None for name in ("items", "users", "tags")):
        raise RequestError("Specify one id as items, users or tags.", "items")
    frame = recommender.similar(**arguments)
    return {"items": frame["similar"].tolist(), "scores": frame["score"].tolist()}


class _JsonEndpoint:
    """An ASGI endpoint that responds with the JSON of `answer(body)`.

    It creates none of Starlette's request and response objects, which cost as much as a search.
    """

    def __init__(self, answer: Callable[[bytes], Awaitable[TopKResult]]) -> None:
        self.answer = answer

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        content = to_json(await self.answer(await _read_body(scope, receive)))
        headers = [
            (b"content-length", b"%d" % len(content)),
            (b"content-type", b"application/json"),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": content})


async def _read_body(scope: Scope, receive: Receive) -> bytes:
    """Return a request's body, and stop reading as soon as it is known to be too large."""
    declared_size = int(dict(scope["headers"]).get(b"content-length", 0))
    body = bytearray()
    while max(declared_size, len(body)) <= MAX_BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += message.get("body", b"")
        if not message.get("more_body") and len(body) <= MAX_BODY_BYTES:
            return bytes(body)
    raise HTTPException(413, f"The body must have at most {MAX_BODY_BYTES:,} bytes.")


def _build_response(content: object, status_code: int = 200) -> Response:
    return Response(to_json(content), status_code, media_type="application/json")


async def _report_error(request: Request, error: Exception) -> Response:
    """Convert `error` to a 4xx response that names the field at fault."""
    problem: Problem = {"error": str(error), "field": None}
    if isinstance(error, HTTPException):
        problem = {"error": error.detail, "field": "body" if error.status_code == 413 else None}
        response = _build_response(problem, error.status_code)
        response.headers.update(error.headers or {})
        return response
    if isinstance(error, RequestError):
        problem["field"] = error.field
    if not isinstance(error, UnknownIdError):
        return _build_response(problem, 422)
    if error.field == "users":  # the suggestion would disclose the ids of other users
        problem["error"] = error.problem
        if request.url.path.endswith("/recommend"):
            advice = 'For popular items instead, set "fallback": true.'
            problem = {"error": f"{error.problem} {advice}", "field": "user"}
    return _build_response(problem, 404)
