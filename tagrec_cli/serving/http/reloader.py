"""Keeping a warmed-up `Recommender` in step with its model file."""

import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tagrec_cli.serving.conditions import get_attribute_indexes
from tagrec_cli.serving.http.schemas import Health
from tagrec_cli.serving.lookup import build_lookup_indexes
from tagrec_cli.serving.recommender import Recommender
from tagrec_cli.support.errors import InputError
from tagrec_cli.support.files import get_file_version
from tagrec_cli.support.messages import log

POLL_INTERVAL_SECONDS = 0.25
RETRY_INTERVAL_SECONDS = 60  # after a failure, which may be transient, such as a lack of memory


class ModelReloader:
    """Holds the `recommender` of the file `path`, and replaces it when that file changes.

    A request reads `recommender` once, so it finishes on the model that it started with.
    """

    def __init__(self, path: Path, jobs: int) -> None:
        self.path = path
        self.jobs = jobs
        self._version = get_file_version(path)
        self._retry_time = float("inf")
        self._has_garbage = False
        self.recommender = self._load()
        self.health = self._describe_model(reload_count=0)

    @contextmanager
    def watch(self) -> Iterator[None]:
        """Poll the file on a background thread while the block runs."""
        is_stopped = threading.Event()

        def poll_until_stopped() -> None:
            while not is_stopped.wait(POLL_INTERVAL_SECONDS):
                self.poll()

        threading.Thread(target=poll_until_stopped, daemon=True).start()
        try:
            yield
        finally:
            is_stopped.set()

    def poll(self) -> None:
        """Load the file if it has changed. If that fails, keep the current model."""
        if self._has_garbage:  # a replaced model has reference cycles, and large arrays
            self._has_garbage = False
            gc.collect()
        version = get_file_version(self.path)
        is_changed = version != self._version
        if not is_changed and time.monotonic() < self._retry_time:
            return
        self._version = version
        self._has_garbage = True
        try:
            self.recommender = self._load()
        except Exception as error:
            self._retry_time = time.monotonic() + RETRY_INTERVAL_SECONDS
            # The exception's message has the path, which only the log may show.
            state = "is missing" if version is None else "is damaged or cannot be loaded"
            message = f"The model file {state}, so the previous model is still being served."
            self.health = {**self.health, "status": "degraded", "reload_error": message}
            if is_changed:
                log.error(f"{message} {error}")
        else:
            self._retry_time = float("inf")
            self.health = self._describe_model(self.health["reload_count"] + 1)
            log.info(f"Reloaded {self.path}.")

    def _load(self) -> Recommender:
        recommender = Recommender.load(self.path, self.jobs)
        warm_up(recommender)
        return recommender

    def _describe_model(self, reload_count: int) -> Health:
        """Return the health of a `recommender` that has just been loaded."""
        model = self.recommender.model
        return {
            "status": "ok",
            "model": model.key,
            "user_count": len(model.catalog.all_users),
            "item_count": len(model.catalog.items),
            "loaded_at": datetime.now(UTC).isoformat(timespec="seconds"),
            "reload_count": reload_count,
            "reload_error": None,
        }


def warm_up(recommender: Recommender) -> None:
    """Run one request of each kind, so that no later request has to build an index."""
    catalog = recommender.model.catalog
    user = catalog.users[catalog.user_counts.argmax()]
    item = catalog.items[catalog.item_counts.argmax()]
    tags = catalog.tags[:1].tolist()
    build_lookup_indexes(catalog)
    for index in get_attribute_indexes(catalog).values():
        index.build_lookups()
    recommender.top(user)
    recommender.similar(item)
    requests: list[dict[str, Any]] = [
        {"anonymous": True},
        {"items": item},
        {"basket": item},
        {"users": user, "basket": item},
        {"users": user, "tags": tags},
        {"users": user, "without_tags": tags},
        {"users": user, "only": item},  # may have all items scored
        {"users": user, "explain": True},
    ]
    for arguments in requests:
        with suppress(InputError):  # not every model supports every kind of request
            recommender.recommend(n=2, **arguments)
