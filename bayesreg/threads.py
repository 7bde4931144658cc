"""Keeps BLAS out of the way of our own threads."""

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
