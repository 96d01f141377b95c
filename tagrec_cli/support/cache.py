"""Thread-safe caches that compute each value only once."""

import functools
import threading
from collections.abc import Callable, Hashable
from typing import Any

_MISSING: Any = object()


class Cache:
    """A cache that computes each value once, however many threads request it.

    With a `capacity`, the oldest entry is evicted first.
    """

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = capacity
        self._values: dict[Hashable, Any] = {}
        self._lock = threading.Lock()  # guards the changes to `_values`
        self._locks_by_key: dict[Hashable, threading.Lock] = {}  # held while a value is computed

    def get[T](self, key: Hashable, compute: Callable[..., T], *arguments: Any) -> T:
        """Return the value for `key`, and call `compute(*arguments)` if it is not cached."""
        value = self._values.get(key, _MISSING)
        if value is not _MISSING:
            return value
        with self._locks_by_key.setdefault(key, threading.Lock()):
            value = self._values.get(key, _MISSING)
            if value is _MISSING:
                value = compute(*arguments)
                with self._lock:
                    self._values[key] = value
                    if self.capacity and len(self._values) > self.capacity:
                        oldest_key = next(iter(self._values))
                        del self._values[oldest_key]
                        self._locks_by_key.pop(oldest_key, None)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the cache without its entries."""
        return Cache, (self.capacity,)


def cache_per_object[T, *Ts, R](function: Callable[[T, *Ts], R]) -> Callable[[T, *Ts], R]:
    """Cache the results of `function` on its first argument, as `cached_property` does.

    All arguments must be positional and hashable. Concurrent calls compute a result once. A result
    that refers to the first argument creates a reference cycle, which delays freeing both.
    """
    attribute_name = f"_cache of {function.__module__}.{function.__qualname__}"

    @functools.wraps(function)
    def get_result(owner: T, /, *arguments: *Ts) -> R:
        attributes = owner.__dict__
        cache = attributes.get(attribute_name) or attributes.setdefault(attribute_name, Cache())
        return cache.get(arguments, function, owner, *arguments)

    return get_result
