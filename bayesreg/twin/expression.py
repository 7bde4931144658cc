"""An expression's functions in PyTensor."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad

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


def _guarded(call: Callable[..., Any], is_singular_at_zero: bool) -> Callable[..., Any]:
    """The same values, with no gradient where the function is at a limit, such as a power of zero."""

    def guarded(*args: Any) -> Any:
        plain = disconnected_grad(call(*args))
        limits = [pt.isinf(value) | pt.isnan(value) for value in (plain, *args)]
        at_limit = reduce(pt.or_, limits + [pt.eq(args[0], 0)] * is_singular_at_zero)
        return pt.switch(at_limit, plain, call(*(pt.switch(at_limit, 0.5, arg) for arg in args)))

    return guarded


_PLAIN = {name: _RENAMED.get(name) or getattr(pt, name) for name in NUMPY}
FUNCTIONS = {name: _in_double(call) for name, call in _PLAIN.items()}
GUARDED_FUNCTIONS = FUNCTIONS | {
    name: _in_double(_guarded(_PLAIN[name], name in ("power", "sqrt", "cbrt")))
    for name in ("power", "sqrt", "cbrt", "multiply", "divide", "log", "log2", "log10", "exp", "exp10")
}
