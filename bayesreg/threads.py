"""Our own threads, with BLAS kept out of their way."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def one_blas_thread(wanted: bool = True) -> AbstractContextManager[Any]:
    """BLAS's threads spin between small products, on the very cores that ours need."""
    return _controller().limit(limits=1, user_api="blas") if wanted else nullcontext()


def in_threads(work: Callable[[slice], None], n: int, least: int) -> None:
    """Share n rows among the cores, giving each at least `least`. NumPy's loops release Python's lock."""
    threads = min(os.cpu_count() or 1, 8, n // least)
    if threads < 2:
        work(slice(0, n))
        return
    with one_blas_thread(), ThreadPoolExecutor(threads) as pool:
        list(pool.map(work, [slice(n * at // threads, n * (at + 1) // threads) for at in range(threads)]))
