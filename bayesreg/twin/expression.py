"""An expression's functions in PyTensor."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesreg.model.functions import BY_LEVEL, NUMPY

_VOIGT_TERMS = 40


def _voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    """By Weideman's (1994) rational series for the Faddeeva function w(z), in polar form. It is good to 1e-14.

    w(z) = 2·Σ aₙZⁿ/(L − iz)² + 1/(√π·(L − iz)), where Z = (L + iz)/(L − iz).
    """
    size, L = 2 * _VOIGT_TERMS, math.sqrt(_VOIGT_TERMS / math.sqrt(2))
    angles, powers = np.arange(1 - size, size) * np.pi / size, np.arange(_VOIGT_TERMS, dtype=float)
    t = L * np.tan(angles / 2)
    series = np.cos(np.outer(powers + 1, angles)) @ (np.exp(-(t**2)) * (L**2 + t**2)) / (2 * size)
    real, imaginary = x / sigma / np.sqrt(2), gamma / sigma / np.sqrt(2)
    below, turn = (L + imaginary) ** 2 + real**2, pt.arctan2(real, L + imaginary)
    log_size = pt.log(((L - imaginary) ** 2 + real**2 + 1e-300) / below) / 2
    angle = pt.arctan2(real, L - imaginary) + turn
    terms = pt.exp(powers * log_size[..., None]) * pt.cos(powers * angle[..., None] + 2 * turn[..., None])
    w = (2 * (terms * series).sum(axis=-1) + (L + imaginary) / np.sqrt(np.pi)) / below
    return pt.switch((sigma > 0) & (gamma >= 0), w / sigma / np.sqrt(2 * np.pi), np.nan)


def _sinc(a: Any) -> Any:
    angle = np.float64(np.pi) * pt.switch(pt.eq(a, 0), 1e-20, a)
    return pt.sin(angle) / angle


_RENAMED: dict[str, Callable[..., Any]] = {
    **{"subtract": pt.sub, "multiply": pt.mul, "divide": pt.true_div, "negative": pt.neg, "power": pt.pow},
    **{"remainder": pt.mod, "floor_divide": lambda a, b: pt.floor(a / b), "expit": pt.sigmoid},
    **{"less": pt.lt, "less_equal": pt.le, "greater": pt.gt, "greater_equal": pt.ge},
    **{"equal": pt.eq, "not_equal": pt.neq, "logical_not": lambda a: pt.eq(a, 0)},
    "logical_and": lambda a, b: pt.neq(a, 0) & pt.neq(b, 0),
    "logical_or": lambda a, b: pt.neq(a, 0) | pt.neq(b, 0),
    "exp10": lambda a: pt.exp(a * math.log(10)),
    "cbrt": lambda a: pt.sign(a) * pt.abs(a) ** (1 / 3),
    "logit": lambda a: pt.log(a) - pt.log1p(-a),
    **{"sinc": _sinc, "voigt_profile": _voigt_profile, "hypot": lambda a, b: pt.sqrt(a * a + b * b)},
    **{"deg2rad": lambda a: a * np.float64(np.pi / 180), "rad2deg": lambda a: a * np.float64(180 / np.pi)},
    "heaviside": lambda a, b: pt.switch(pt.eq(a, 0), b, pt.gt(a, 0).astype("float64")),
    "clip": lambda a, b, c: pt.minimum(pt.maximum(a, b), c),
    BY_LEVEL: lambda code, *values: sum(pt.eq(code, at) * value for at, value in enumerate(values)),
}


def _in_double(call: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args: call(*(pt.constant(np.float64(a)) if isinstance(a, float) else a for a in args))


def _stand_in(value: Any) -> Any:
    """A number that gives the same limits, built from tests alone so that it has no gradient.

    PyMC's rewrites remove `disconnected_grad`, which would otherwise serve.
    """
    size = pt.abs(value)
    rough = pt.switch(pt.isinf(size), np.inf, 0.5 * (size > 0) + 0.5 * (size >= 1) + 1.0 * (size > 1))
    return pt.switch(value < 0, -rough, rough).astype("float64")


def _guarded(call: Callable[..., Any], singular_argument: int | None) -> Callable[..., Any]:
    """The same values, with no gradient where the function is at a limit, such as a power of zero."""

    def guarded(*args: Any) -> Any:
        undefined = pt.isnan(call(*args))
        limits = [undefined, *map(pt.isinf, args)]
        limits += [] if singular_argument is None else [pt.eq(args[singular_argument], 0)]
        at_limit = reduce(pt.or_, limits)
        limit = pt.switch(undefined, np.nan, call(*map(_stand_in, args)))
        return pt.switch(at_limit, limit, call(*(pt.switch(at_limit, 0.5, arg) for arg in args)))

    return guarded


_PLAIN = {name: _RENAMED.get(name) or getattr(pt, name) for name in NUMPY}
FUNCTIONS = {name: _in_double(call) for name, call in _PLAIN.items()}
_SINGULAR_AT_ZERO = dict.fromkeys(("power", "sqrt", "cbrt", "log", "log2", "log10"), 0) | {"divide": 1}
GUARDED_FUNCTIONS = FUNCTIONS | {
    name: _in_double(_guarded(_PLAIN[name], _SINGULAR_AT_ZERO.get(name)))
    for name in (*_SINGULAR_AT_ZERO, "multiply", "exp", "exp10")
}
