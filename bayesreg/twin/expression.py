"""An expression's functions in PyTensor."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt

from bayesreg.model.functions import NUMPY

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
