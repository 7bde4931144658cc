"""The functions that an expression may use, as NumPy evaluates them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

LOGICAL = ("logical_and", "logical_or", "logical_not")
TESTS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal", *LOGICAL)

# by_level(code, a, b, …) is a where the code is 0, b where it is 1, and so on. Users cannot write it.
BY_LEVEL = "by_level"


def by_level(code: Any, *values: Any) -> Any:
    return sum(np.equal(code, at) * value for at, value in enumerate(values))


def _voigt_profile(x: Any, sigma: Any, gamma: Any) -> Any:
    """SciPy's own gives meaningless numbers for a negative width."""
    return np.where((sigma >= 0) & (gamma >= 0), special.voigt_profile(x, sigma, gamma), np.nan)


OPERATORS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "power", "negative", "remainder", "floor_divide"),
        *TESTS,
    )
} | {BY_LEVEL: by_level}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in (
            *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt", "square", "abs"),
            *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2"),
            *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
            *("minimum", "maximum", "power", "sign", "floor", "ceil", "where"),
            *("deg2rad", "rad2deg", "sinc", "heaviside", "hypot", "clip"),
        )
    },
    **{name: getattr(special, name) for name in ("erf", "erfc", "expit", "logit", "gammaln", "exp10")},
    "voigt_profile": _voigt_profile,
}

ALIASES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{"absolute": "abs", "fabs": "abs", "pow": "power", "ln": "log", "sigmoid": "expit"},
    **{"radians": "deg2rad", "degrees": "rad2deg"},
    **{"bitwise_and": "logical_and", "bitwise_or": "logical_or", "invert": "logical_not"},
}

NUMPY = OPERATORS | FUNCTIONS


def arity(name: str) -> int:
    """How many arguments the function takes."""
    return 1 if name == "sinc" else getattr(NUMPY[name], "nin", 3)


def instead_of(name: str) -> str:
    """What to write for a function that is not allowed, if there is one thing."""
    return "Write np.where(condition, a, b)." if name in ("piecewise", "select", "ifelse") else ""
