"""Answering the requests that arrive in one iteration of the event loop together."""

import asyncio
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from tagrec_cli.data.ids import format_id
from tagrec_cli.serving.http.schemas import TopKResult
from tagrec_cli.serving.recommender import Recommender

DEFAULT_N = 10  # as in `top`
MIN_BATCH_SIZE = 2
_BATCHABLE_FIELDS = frozenset(["user", "n", "fallback"])


class _PendingRequest(NamedTuple):
    arguments: dict[str, Any]
    future: asyncio.Future[TopKResult]


class RequestBatcher:
    """Runs `Recommender.top` on the event loop. It waits for no request, so it adds no latency.

    Plain requests for known users with the same `n` become one batch, which costs a fraction of
    separate calls. The others at least run back to back, while their code is in the CPU's caches.
    """

    def __init__(self) -> None:
        self._pending: dict[Recommender, list[_PendingRequest]] = {}

    def submit(
        self, recommender: Recommender, arguments: dict[str, Any]
    ) -> asyncio.Future[TopKResult]:
        """Return the future result of `recommender.top(**arguments)`."""
        loop = asyncio.get_running_loop()
        if recommender not in self._pending:
            self._pending[recommender] = []
            loop.call_soon(self._answer_pending, recommender)
        future = loop.create_future()
        self._pending[recommender].append(_PendingRequest(arguments, future))
        return future

    def _answer_pending(self, recommender: Recommender) -> None:
        """Resolve the future of each pending request for `recommender`."""
        requests = self._pending.pop(recommender)
        if len(requests) >= MIN_BATCH_SIZE:
            # After an error, the separate calls report it to only the requests that cause it.
            with suppress(Exception):
                _answer_in_batches(recommender, requests)
        for arguments, future in requests:
            if future.done():
                continue
            try:
                items, scores = recommender.top(**arguments)
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result({"items": items, "scores": scores})


def _answer_in_batches(recommender: Recommender, requests: list[_PendingRequest]) -> None:
    """Resolve the futures of those `requests` that can join a batch."""
    known_users = recommender.model.catalog.get_id_index("user").index_by_id
    batches: dict[int, list[tuple[str, asyncio.Future[TopKResult]]]] = defaultdict(list)
    for arguments, future in requests:
        if arguments.get("user") is not None and _BATCHABLE_FIELDS.issuperset(arguments):
            user = format_id(arguments["user"])
            if user in known_users and not future.done():
                batches[arguments.get("n", DEFAULT_N)].append((user, future))
    for n, batch in batches.items():
        if len(batch) >= MIN_BATCH_SIZE:
            lists = recommender.find_top_lists([user for user, _ in batch], n)
            for (_, future), (items, scores) in zip(batch, lists, strict=True):
                future.set_result({"items": items, "scores": scores})
