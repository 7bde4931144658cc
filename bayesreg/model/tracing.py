"""Turns a user's Python function into an expression, by calling it once on symbols."""

from collections.abc import Callable, Iterator
from numbers import Real
from typing import Any

import numpy as np

from bayesreg.errors import InputError
from bayesreg.model import expression
from bayesreg.model.expression import MAX_DEPTH, Node
from bayesreg.model.functions import ALIASES, NUMPY, instead_of

MAX_OPERATIONS = 10_000


class Symbol:
    """Records the NumPy arithmetic done on it."""

    def __init__(self, node: Node, size: int = 1, depth: int = 0) -> None:
        if size > MAX_OPERATIONS or depth > MAX_DEPTH:
            raise TypeError(f"it passes the limit of {MAX_OPERATIONS:,} operations, {MAX_DEPTH} deep")
        self.node, self.operations, self.depth = node, size, depth

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> "Symbol":
        if method != "__call__" or keywords:
            raise TypeError(f"{ufunc.__name__}.{method} works across rows or in place")
        return _apply(ufunc.__name__, *inputs)

    def __array_function__(self, function: Any, types: Any, args: Any, keywords: Any) -> "Symbol":
        if function is np.clip and len(args) == 3 and any(bound is None for bound in args[1:]):
            return _apply("maximum", *args[:2]) if args[2] is None else _apply("minimum", args[0], args[2])
        if function is np.polyval:
            total = _symbol(0)
            for coefficient in args[0]:
                total = _apply("add", _apply("multiply", total, args[1]), coefficient)
            return total
        if function in (np.ones_like, np.zeros_like):
            return _symbol(function is np.ones_like)
        return _apply(function.__name__, *args)

    def __bool__(self) -> bool:
        raise TypeError("it branches on a value, where np.where(condition, a, b) is needed")

    def __float__(self) -> float:
        raise TypeError("it needs a plain float, as math.exp does and np.exp does not")

    def __pos__(self) -> "Symbol":
        return self


def _symbol(value: Any) -> Symbol:
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Real):
        return Symbol(expression.literal(float(value)))
    if not isinstance(value, Symbol):
        raise TypeError(f"it computes with a {type(value).__name__} that is not among its arguments")
    return value


def _apply(op: str, *inputs: Any) -> Symbol:
    op = ALIASES.get(op, op)
    if op not in NUMPY:
        raise TypeError(
            f"it calls {op}, which is not among the functions of an expression. {instead_of(op)}".rstrip(". ")
        )
    symbols = [_symbol(value) for value in inputs]
    # A sum that grows at its front, as in total = term + total, is the same sum.
    if (
        op in ("add", "multiply")
        and expression.continues(symbols[1].node, op)
        and symbols[1].operations > symbols[0].operations
    ):
        symbols.reverse()
    depths = [symbol.depth + 1 for symbol in symbols]
    if expression.continues(symbols[0].node, op):
        depths[0] -= 1
    node = expression.call(op, *(symbol.node for symbol in symbols))
    return Symbol(node, 1 + sum(symbol.operations for symbol in symbols), max(depths))


for _method, _op in {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power"},
    **{"mod": "remainder", "floordiv": "floor_divide", "and": "logical_and", "or": "logical_or"},
    **{"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"},
    **{"eq": "equal", "ne": "not_equal", "neg": "negative", "abs": "abs", "invert": "logical_not"},
}.items():
    setattr(Symbol, f"__{_method}__", lambda *inputs, op=_op: _apply(op, *inputs))
    setattr(Symbol, f"__r{_method}__", lambda *inputs, op=_op: _apply(op, *inputs[::-1]))


class Inputs:
    """Several inputs, reached as `x[0]`, `x[:, 0]`, `x["dose"]` or by unpacking."""

    def __init__(self, names: list[str]) -> None:
        self.symbols = {name: Symbol(expression.name(name)) for name in names}

    def __iter__(self) -> Iterator[Symbol]:
        return iter(self.symbols.values())

    def __getitem__(self, key: Any) -> Symbol:
        key = key[-1] if isinstance(key, tuple) else key
        return self.symbols[key] if isinstance(key, str) else list(self)[key]

    @property
    def T(self) -> "Inputs":
        return self


def trace(function: Callable[..., Any], inputs: list[str], arguments: list[str]) -> Node:
    """The expression that `function(x, **arguments)` computes."""
    x = Symbol(expression.name(inputs[0])) if len(inputs) == 1 else Inputs(inputs)
    try:
        return _symbol(function(x, **{name: Symbol(expression.name(name)) for name in arguments})).node
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        raise InputError(
            f"Cannot follow the function {getattr(function, '__name__', function)}: {error}. For exact "
            "derivatives and a PyMC model it must be row-by-row arithmetic with NumPy's functions."
        ) from error
