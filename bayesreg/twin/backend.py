"""PyTensor as the twin needs it: in double precision, with a cache that it can write to."""

import atexit
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# PyTensor's settings belong to the whole process, and it changes them itself as it compiles.
_LOCK = threading.RLock()


def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _import_with_a_cache() -> None:
    """PyTensor cannot be imported unless it can write to its cache, which by default is under the home folder."""
    flags = os.environ.get("PYTENSOR_FLAGS", "")
    if "base_compiledir" in flags or _is_writable(Path(os.path.expanduser("~/.pytensor"))):
        return
    folder = tempfile.mkdtemp(prefix="bayesreg-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir={Path(folder).as_posix()}"
    try:
        import pytensor  # noqa: F401
    finally:
        if flags:
            os.environ["PYTENSOR_FLAGS"] = flags
        else:
            del os.environ["PYTENSOR_FLAGS"]


@contextmanager
def pytensor_in_double() -> Iterator[None]:
    """Enter this before the twin is imported or used. One thread at a time is inside."""
    with _LOCK:
        if "pytensor" not in sys.modules:
            _import_with_a_cache()
        import pytensor

        with pytensor.config.change_flags(floatX="float64"):
            yield
