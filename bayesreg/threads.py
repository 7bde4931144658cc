"""Our own threads, and the settings of the whole process that we borrow and must give back."""

import os
import threading
import warnings
from collections.abc import Callable, Iterator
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


def in_threads(work: Callable[[slice], None], n: int, least: int) -> None:
    """Share n rows among the cores, giving each at least `least`. NumPy's loops release Python's lock."""
    threads = min(os.cpu_count() or 1, 8, n // least)
    if threads < 2:
        work(slice(0, n))
        return
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [slice(n * at // threads, n * (at + 1) // threads) for at in range(threads)]))
