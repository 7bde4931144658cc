"""Our own threads, and the settings of the whole process that we borrow and must give back."""

import contextvars
import os
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any


class SharedSetting:
    """A setting that the first user applies and the last one undoes.

    If each saved and restored it for itself, two that overlapped would leave it changed.
    """

    def __init__(self, apply: Callable[[], AbstractContextManager[Any]]) -> None:
        self.apply, self.users, self.undo = apply, 0, ExitStack()
        # Re-entrant, because the garbage collector may close a reader that is a user while the lock is held.
        self.lock = threading.RLock()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.lock:
            if not self.users:
                self.undo.enter_context(self.apply())
            self.users += 1
        try:
            yield
        finally:
            with self.lock:
                self.users -= 1
                if not self.users:
                    self.undo.close()


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


_ONE_BLAS_THREAD = SharedSetting(lambda: _controller().limit(limits=1, user_api="blas"))
_NO_WARNINGS = SharedSetting(lambda: warnings.catch_warnings(action="ignore"))


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[None]:
    """BLAS's threads spin between small products, on the very cores that ours need."""
    return _ONE_BLAS_THREAD.held() if wanted else nullcontext()


def no_warnings() -> AbstractContextManager[None]:
    """For a short call to a library whose warnings would mean nothing to our users."""
    return _NO_WARNINGS.held()


def map_in_threads[T, R](work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """On several cores, if there are several items. NumPy's loops release Python's lock."""
    threads = min(_n_cores(), len(items))
    if threads < 2 or threading.current_thread().name.startswith(__name__):
        return list(map(work, items))
    # A new thread would not have the caller's handling of floating-point errors.
    contexts = [contextvars.copy_context() for _ in items]
    with one_blas_thread(), ThreadPoolExecutor(threads, __name__) as pool:
        return list(pool.map(lambda context, item: context.run(work, item), contexts, items))


@cache
def _n_cores() -> int:
    return min(os.cpu_count() or 1, 8)


def in_threads(work: Callable[[slice], None], n: int, least: int) -> None:
    """Share n rows among the cores, giving each at least `least`."""
    count = max(min(_n_cores(), n // least), 1)
    map_in_threads(work, [slice(n * at // count, n * (at + 1) // count) for at in range(count)])
