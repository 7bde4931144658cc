"""The functions that an expression may use, as NumPy evaluates them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

LOGICAL = ("logical_and", "logical_or", "logical_not")
TESTS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", *LOGICAL)

OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "power", "negative", "remainder", "floor_divide"),
        *TESTS,
    )
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "square", "abs"),
            *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
            *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
            *("minimum", "maximum", "power", "sign", "floor", "ceil", "where"),
        )
    },
    **{name: getattr(special, name) for name in ("erf", "erfc", "expit", "logit", "gammaln", "exp10")},
}

ALIASES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"absolute": "abs", "fabs": "abs", "pow": "power", "ln": "log", "sigmoid": "expit"},
    **{"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"},
}

NUMPY = OPERATORS | FUNCTIONS


def arity(name: str) -> int:
    """How many arguments the function takes."""
    return getattr(NUMPY[name], "nin", 3)
