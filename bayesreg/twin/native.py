"""PyTensor's compiled density as the C function that nutpie calls, kept in PyTensor's disk cache.

`nutpie.compile_pymc_model` builds such a function too, but for one size of model, and anew in every process,
which takes seconds. This one reads its sizes from a buffer, so it serves all data and can be cached.
"""

import ctypes
import hashlib
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from nutpie.compile_pymc import CompiledPyMCModel
from pytensor.link.numba.cache import CACHED_SRC_FUNCTIONS, compile_numba_function_src

_DOUBLES = types.CPointer(types.double)

# The buffer holds each input as its shape, then its values. To nutpie, a positive code is a divergence.
_DENSITY = """
def density(size, point, gradient, logp, buffer):
    data, at = carray(buffer, 1 << 40), 0
{unpack}
    try:
        value, slope = graph(carray(point, size).copy(), {names})
        carray(logp, ())[()] = value
        carray(gradient, size)[:] = slope
        return 0 if np.isfinite(logp[0]) and np.isfinite(slope).all() else 3
    except Exception:
        logp[0] = np.nan
        return 1
"""
_UNPACK = (
    "    {0} = data[at : at + 1].reshape(()); at += 1",
    "    n = int(data[at]); {0} = data[at + 1 : at + 1 + n]; at += 1 + n",
    "    n, m = int(data[at]), int(data[at + 1]); {0} = data[at + 2 : at + 2 + n * m].reshape((n, m)); at += 2 + n * m",
)
_COPY = """
def copy(size, expanded, point, out, buffer):
    carray(out, size)[:] = carray(point, size)
    return 0
"""


def _compile(source: str, name: str, signature: Any, graph: Any = None) -> Any:
    inner = "" if graph is None else CACHED_SRC_FUNCTIONS.get(graph.py_func)
    key = None if inner is None else hashlib.sha256((inner + source).encode()).hexdigest()
    scope = {"__name__": __name__, "np": np, "carray": numba.carray, "graph": graph}
    return numba.cfunc(signature, cache=key is not None)(compile_numba_function_src(source, name, scope, cache_key=key))


def c_density(graph: Any, dimensions: Sequence[int]) -> Any:
    """Wrap a jitted `graph(point, *inputs)`, whose inputs have the given numbers of dimensions."""
    names = [f"input{at}" for at in range(len(dimensions))]
    unpack = "\n".join(_UNPACK[ndim].format(name) for ndim, name in zip(dimensions, names))
    source = _DENSITY.format(unpack=unpack, names=", ".join(names))
    return _compile(source, "density", types.int64(types.uint64, *[_DOUBLES] * 4), graph)


@cache
def _c_copy() -> Any:
    return _compile(_COPY, "copy", types.int64(types.uint64, types.uint64, *[_DOUBLES] * 3))


class Native:
    """A C density with its inputs, to call from Python or to hand to nutpie."""

    def __init__(self, function: Any, inputs: Sequence[np.ndarray]) -> None:
        self.function = function
        self.buffer = np.concatenate([part for array in inputs for part in (array.shape, array.ravel())])
        self.call = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)(function.address)

    def __call__(self, t: np.ndarray) -> tuple[float, np.ndarray]:
        point, out = np.ascontiguousarray(t, dtype=float), np.zeros(len(t) + 1)
        self.call(len(t), point.ctypes.data, out[1:].ctypes.data, out.ctypes.data, self.buffer.ctypes.data)
        return float(out[0]), out[1:]

    def for_nutpie(self, size: int, initial_point: Callable[[int], np.ndarray]) -> Any:
        """A model whose one variable, `t`, is the point."""
        return CompiledPyMCModel(
            compiled_logp_func=self.function,
            compiled_expand_func=_c_copy(),
            initial_point_func=initial_point,
            user_data=self.buffer,
            shape_info=(["t"], [slice(0, size)], [(size,)]),
            n_expanded=size,
            _n_dim=size,
            _shapes={"t": (size,)},
            **{name: {} for name in ("dims", "_coords", "shared_data", "shared_var_keys")},
            logp_func=None,
            expand_func=None,
        )
