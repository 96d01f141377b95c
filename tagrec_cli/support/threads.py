"""One core budget that jobs, kernels and BLAS share.

Kernels release the GIL, so threads run in parallel and share one copy of the data. `run_parallel`
can be nested: a job that calls it uses the cores that other jobs leave idle. Callers split work
into tasks independently of the core count, and BLAS is limited to one thread, so results do not
depend on the core count.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from importlib import import_module

from threadpoolctl import LibController, ThreadpoolController

from tagrec_cli.support.cpus import count_available_cores
from tagrec_cli.support.errors import validate_integer

type ThreadCounts = list[tuple[LibController, int]]
"""Libraries, each with the thread count to restore."""


class Interrupted(BaseException):
    """Unwinds a thread whose work was canceled."""


class _CoreBudget:
    """The cores, thread pool and cancellation flag of one `limit_cores` block."""

    def __init__(self, core_count: int) -> None:
        self.core_count = core_count
        self.is_canceled = False
        self.reset_pool()

    def reset_pool(self) -> None:
        """Discard the pool, and mark all cores as idle except the calling thread's."""
        self._idle_cores: threading.Semaphore | None = None
        self._pool: ThreadPoolExecutor | None = None

    @property
    def idle_cores(self) -> threading.Semaphore:
        """The count of idle cores. Like `pool`, it is created on first use, by the only thread."""
        if self._idle_cores is None:
            self._idle_cores = threading.Semaphore(self.core_count - 1)
        return self._idle_cores

    @property
    def pool(self) -> ThreadPoolExecutor:
        """The thread pool, created on first use, so that a single request never creates it.

        No lock is needed, because only one thread uses the budget until the pool exists.
        """
        if self._pool is None:
            # More threads than cores, because a thread that waits for its helpers holds no core.
            self._pool = ThreadPoolExecutor(self.core_count * 4, initializer=_limit_current_thread)
        return self._pool

    def close(self) -> None:
        self.is_canceled = True
        if self._pool:
            self._pool.shutdown(wait=False)


_current_budget: ContextVar[_CoreBudget | None] = ContextVar("current_budget", default=None)
_open_budgets: list[_CoreBudget] = []
_open_budgets_lock = threading.Lock()
# Set by the first budget to open, and reset by the last to close.
_process_thread_counts: ThreadCounts = []

POLL_INTERVAL_SECONDS = 0.05
# Set once the command is certain to notice `interrupt_all`, and has results to write after it.
is_interrupt_handled = threading.Event()

_PER_THREAD_APIS = ["mkl", "openmp"]  # other libraries have one setting for the whole process


@cache
def _find_threaded_libraries() -> tuple[list[LibController], list[LibController]]:
    """Return the native libraries with a per-process thread limit, and with a per-thread limit."""
    # A BLAS must be loaded to be limited. SciPy's own BLAS loads slowly, so it is skipped if the
    # environment variable already limits it.
    import_module("numpy" if os.environ.get("OPENBLAS_NUM_THREADS") == "1" else "scipy.linalg")
    libraries = ThreadpoolController().lib_controllers
    per_thread = [library for library in libraries if library.internal_api in _PER_THREAD_APIS]
    per_process = [library for library in libraries if library not in per_thread]
    return per_process, per_thread


def _limit_to_one_thread(libraries: list[LibController]) -> ThreadCounts:
    """Limit `libraries` to one thread each, and return the counts that this replaces.

    `ThreadpoolController.limit` would take longer than most requests.
    """
    previous_counts = []
    for library in libraries:
        previous_count = library.get_num_threads()
        if previous_count not in (1, None):
            library.set_num_threads(1)
            previous_counts.append((library, previous_count))
    return previous_counts


def _restore_thread_counts(previous_counts: ThreadCounts) -> None:
    """Revert `_limit_to_one_thread`, and empty its result `previous_counts`."""
    while previous_counts:
        library, previous_count = previous_counts.pop()
        library.set_num_threads(previous_count)


def _limit_current_thread() -> ThreadCounts:
    """Apply the per-thread limits to this thread, and return the counts that they replace."""
    _, per_thread_libraries = _find_threaded_libraries()
    return _limit_to_one_thread(per_thread_libraries)


@contextmanager
def limit_cores(core_count: int | None = None) -> Iterator[None]:
    """Limit the block to `core_count` cores, by default all. If nested, the outer limit applies."""
    if _current_budget.get():
        yield
        return
    if core_count is None:
        budget = _CoreBudget(count_available_cores())
    else:
        budget = _CoreBudget(validate_integer("jobs", core_count, 1))
    with _open_budgets_lock:
        if not _open_budgets:
            per_process_libraries, _ = _find_threaded_libraries()
            _process_thread_counts.extend(_limit_to_one_thread(per_process_libraries))
        _open_budgets.append(budget)
    token = _current_budget.set(budget)
    previous_counts: ThreadCounts = []
    try:
        previous_counts = _limit_current_thread()
        yield
    finally:
        _restore_thread_counts(previous_counts)
        budget.close()
        _current_budget.reset(token)
        with _open_budgets_lock:
            _open_budgets.remove(budget)
            if not _open_budgets:
                _restore_thread_counts(_process_thread_counts)


def _reset_after_fork() -> None:
    """Discard the other budgets and the pool, because a child has only the forking thread."""
    _open_budgets.clear()
    if budget := _current_budget.get():
        budget.reset_pool()
        _open_budgets.append(budget)
    _open_budgets_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_open_budgets_lock.acquire,
        after_in_parent=_open_budgets_lock.release,
        after_in_child=_reset_after_fork,
    )


def interrupt_all() -> None:
    """Make every thread under a budget raise `Interrupted` at its next `check_interrupt`."""
    for budget in _open_budgets[:]:
        budget.is_canceled = True


def get_core_count() -> int:
    """Return the core count of the enclosing `limit_cores` block, or 1 outside of one."""
    budget = _current_budget.get()
    return budget.core_count if budget else 1


def check_interrupt() -> None:
    """Raise `Interrupted` if the run was interrupted. Long loops call this between iterations."""
    budget = _current_budget.get()
    if budget and budget.is_canceled:
        raise Interrupted


def run_until_interrupted(function: Callable[[], object]) -> None:
    """Call `function`, and raise on an interrupt even if it is blocked in a long library call."""
    if threading.current_thread() is threading.main_thread():  # it gets the KeyboardInterrupt
        function()
        return
    completion: Future[object] = Future()

    def call_function() -> None:
        try:
            _limit_current_thread()  # the limits end with this thread
            completion.set_result(function())
        except BaseException as error:
            completion.set_exception(error)

    is_interrupt_handled.set()
    threading.Thread(target=call_function, daemon=True, context=copy_context()).start()
    while not wait([completion], POLL_INTERVAL_SECONDS).done:
        check_interrupt()
    completion.result()


def run_parallel[T, R](function: Callable[[T], R], tasks: Iterable[T]) -> list[R]:
    """Map `function` over `tasks`, which start in order, on this thread and on idle cores."""
    budget = _current_budget.get()
    task_list = list(tasks)
    if budget is None or len(task_list) == 1:
        check_interrupt()
        return [function(task) for task in task_list]
    group = _TaskGroup(function, task_list, budget)
    try:
        group.run_pending()
    except Exception:
        with suppress(Exception):
            group.join()  # the running tasks still finish, and may store their results
        raise
    group.join()
    return [group.results[index] for index in range(len(task_list))]


class _TaskGroup[T, R]:
    """The tasks of one `run_parallel` call, and the helper threads that share them."""

    def __init__(self, function: Callable[[T], R], tasks: list[T], budget: _CoreBudget) -> None:
        self.function = function
        self.budget = budget
        self.pending = list(enumerate(tasks))[::-1]  # the next task is last
        self.results: dict[int, R] = {}
        self.helpers: list[Future[None]] = []

    def run_pending(self) -> None:
        """Run tasks until none is pending, and start a helper thread whenever a core is idle."""
        while True:
            check_interrupt()
            try:
                index, task = self.pending.pop()
            except IndexError:
                return
            if self.pending and self.budget.idle_cores.acquire(blocking=False):
                self.helpers.append(self.budget.pool.submit(copy_context().run, self._run_helper))
            try:
                self.results[index] = self.function(task)
            except BaseException:
                self.pending.clear()
                raise

    def join(self) -> None:
        """Wait for the helper threads, and release this thread's core meanwhile."""
        if not all(helper.done() for helper in self.helpers):
            self.budget.idle_cores.release()
            while not all(helper.done() for helper in self.helpers):  # helpers may start more
                wait(self.helpers[:])
            self.budget.idle_cores.acquire()
        for helper in self.helpers:
            helper.result()

    def _run_helper(self) -> None:
        try:
            self.run_pending()
        finally:
            self.budget.idle_cores.release()


def make_slices(length: int, max_size: int) -> list[slice]:
    """Split `range(length)` into consecutive slices of at most `max_size` elements."""
    if 0 < length <= max_size:
        return [slice(0, length)]
    return [slice(start, min(start + max_size, length)) for start in range(0, length, max_size)]
