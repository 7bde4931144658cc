"""An expression and its exact derivatives, as a flat list of NumPy calls with nothing computed twice."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from scipy import special

from bayesreg.model import expression
from bayesreg.model.expression import Node
from bayesreg.model.functions import BY_LEVEL, NUMPY, TESTS

# The derivative of out = op(a, b, c) by each argument. An operation that is not here is piecewise constant.
_PARTIALS = {
    **{"add": ("1", "1"), "subtract": ("1", "-1"), "multiply": ("b", "a"), "divide": ("1/b", "-out/b")},
    **{"negative": ("-1",), "power": ("b*a**(b - 1)", "out*log(a)"), "remainder": ("1", "-(a//b)")},
    **{"exp": ("out",), "exp2": ("out*log(2)",), "exp10": ("out*log(10)",), "expm1": ("out + 1",)},
    **{"log": ("1/a",), "log2": ("1/a/log(2)",), "log10": ("1/a/log(10)",), "log1p": ("1/(1 + a)",)},
    **{"sqrt": ("0.5/out",), "cbrt": ("1/(3*out**2)",), "square": ("2*a",), "abs": ("sign(a)",)},
    **{"sin": ("cos(a)",), "cos": ("-sin(a)",), "tan": ("1 + out**2",)},
    **{"arcsin": ("1/sqrt(1 - a**2)",), "arccos": ("-1/sqrt(1 - a**2)",), "arctan": ("1/(1 + a**2)",)},
    **{"sinh": ("cosh(a)",), "cosh": ("sinh(a)",), "tanh": ("1/cosh(a)**2",), "arctanh": ("1/(1 - a**2)",)},
    **{"arcsinh": ("1/sqrt(a**2 + 1)",), "arccosh": ("1/sqrt(a**2 - 1)",)},
    **{"arctan2": ("b/(a**2 + b**2)", "-a/(a**2 + b**2)"), "where": ("0", "a != 0", "a == 0")},
    **{"minimum": ("a <= b", "a > b"), "maximum": ("a >= b", "a < b")},
    **{"erf": ("exp(-a**2)*(2/sqrt(pi))",), "erfc": ("exp(-a**2)*(-2/sqrt(pi))",)},
    **{"expit": ("out*expit(-a)",), "logit": ("1/(a*(1 - a))",), "gammaln": ("digamma(a)",)},
    **{"deg2rad": ("pi/180",), "rad2deg": ("180/pi",), "heaviside": ("0", "a == 0"), "hypot": ("a/out", "b/out")},
    "sinc": ("where(a == 0, 0, (cos(pi*a) - out)/a)",),
    "clip": ("(a >= b)*(a <= c)", "(a < b)*(b <= c)", "maximum(a, b) > c"),
    # With w the Faddeeva function, w′ = −2zw + 2i/√π. The dispersion is its imaginary part, scaled as the profile is.
    "voigt_profile": (
        "(c*dispersion(a, b, c) - a*out)/b**2",
        "((a**2 - c**2 - b**2)*out - 2*a*c*dispersion(a, b, c) + c/pi)/b**3",
        "(a*dispersion(a, b, c) + c*out - 1/pi)/b**2",
    ),
}


# So many rows stay in the processor's cache through all the steps.
_BLOCK_ROWS = 8192
_KINKED = ("abs", "minimum", "maximum", "clip", "where", "sign", "heaviside", "floor", "ceil", *TESTS)


def _as_number(test: Any) -> Any:
    return lambda *args: test(*args) * 1.0


def _dispersion(x: Any, sigma: Any, gamma: Any) -> Any:
    return special.wofz((x + 1j * gamma) / sigma / math.sqrt(2)).imag / sigma / math.sqrt(2 * math.pi)


def _by_level(code: np.ndarray, *values: Any) -> np.ndarray:
    """The values are parameters, so each is one number or a column of them."""
    return np.hstack(values)[..., code.astype(np.intp)]


_OF_DERIVATIVES = {"digamma": special.digamma, "dispersion": _dispersion}
_CALLS = NUMPY | _OF_DERIVATIVES | {BY_LEVEL: _by_level} | {name: _as_number(NUMPY[name]) for name in TESTS}


def _careful_product(a: Any, b: Any) -> Any:
    """Zero times infinity is zero here: that is the limit for a curve at dose zero, or far into a tail."""
    return np.where((a == 0) | (b == 0), 0.0, a * b)


class Tape:
    """Slots hold the parameters, then the inputs, then constants and the result of each step."""

    def __init__(self, tree: Node, parameters: Sequence[str], inputs: Sequence[str]) -> None:
        self.n_parameters = len(parameters)
        self.slots: list[Any] = [None] * (len(parameters) + len(inputs))
        self.depends: list[frozenset[int]] = [frozenset({at}) for at in range(len(parameters))]
        self.depends += [frozenset()] * len(inputs)
        self.steps: list[tuple[int, str, tuple[int, ...]]] = []
        self.known: dict[Any, int] = {}
        self.output = self._add(tree, {name: at for at, name in enumerate([*parameters, *inputs])})
        self.n_forward = len(self.steps)
        self.partials = self._differentiate()
        self.is_linear = [at not in self.depends[slot] for at, slot in enumerate(self.partials)]
        self.has_kinks = any(op in _KINKED for _, op, _ in self.steps[: self.n_forward])
        is_level = [self.slots[slot] is not None and self.slots[slot] == 0 for slot in self.partials]
        # The parameters that move the curve only by steps, so that it has no derivative by them.
        self.stepwise = [at for at in sorted(self.depends[self.output]) if is_level[at] and self.has_kinks]
        self._backward: dict[tuple[int, ...], list[Any]] = {}

    def backward(self, wanted: tuple[int, ...]) -> list[Any]:
        """The steps after the curve's own that the derivatives by these parameters need, at each new θ."""
        if wanted not in self._backward:
            needed, steps = {self.partials[at] for at in wanted}, []
            for slot, op, args in self.steps[self.n_forward :][::-1]:
                if slot in needed and self.depends[slot]:
                    needed.update(args)
                    steps.append((slot, _CALLS[op], args))
            self._backward[wanted] = steps[::-1]
        return self._backward[wanted]

    def _constant(self, value: float) -> int:
        if value not in self.known:
            self.known[value] = len(self.slots)
            self.slots.append(np.float64(value))
            self.depends.append(frozenset())
        return self.known[value]

    def _step(self, op: str, *args: int) -> int:
        values = [self.slots[arg] for arg in args]
        if None not in values:
            with np.errstate(all="ignore"):
                return self._constant(float(_CALLS[op](*values)))
        if op == "multiply" and 1 in values:
            return args[1 - values.index(1)]
        if op == "power" and values[1] in (0, 1, 2):
            return self._step("square", args[0]) if values[1] == 2 else args[0] if values[1] else self._constant(1)
        if (op, args) not in self.known:
            self.known[op, args] = len(self.slots)
            self.steps.append((len(self.slots), op, args))
            self.slots.append(None)
            self.depends.append(frozenset().union(*(self.depends[arg] for arg in args)))
        return self.known[op, args]

    def _add(self, node: Node, names: dict[str, int]) -> int:
        if node.op == "name":
            return names[node.args[0]]
        if node.op in ("literal", "pi"):
            return self._constant(expression.evaluate(node, {}))
        return expression.combine(node, self._step, (self._add(arg, names) for arg in node.args))

    def _differentiate(self) -> list[int]:
        """Reverse mode: one sweep back from the output gives the derivative by every parameter."""
        adjoint = {self.output: self._constant(1)}
        for slot, op, args in self.steps[::-1]:
            rules = ("0", *(f"a == {at}" for at in range(len(args) - 1))) if op == BY_LEVEL else _PARTIALS.get(op, ())
            for arg, rule in zip(args, rules):
                if slot in adjoint and self.depends[arg] and rule != "0":
                    local = self._add(expression.parse(rule, _OF_DERIVATIVES), dict(zip("abc", args), out=slot))
                    term = self._step("multiply", adjoint[slot], local)
                    adjoint[arg] = self._step("add", adjoint[arg], term) if arg in adjoint else term
        return [adjoint.get(at, self._constant(0)) for at in range(self.n_parameters)]


tape_for = lru_cache(maxsize=64)(Tape)


class Curve:
    """A tape with its inputs in place, and whatever depends on them alone worked out."""

    def __init__(self, tape: Tape, X: np.ndarray) -> None:
        self.tape, self.n = tape, len(X)
        self.slots = tape.slots.copy()
        self.slots[tape.n_parameters : tape.n_parameters + X.shape[1]] = X.T
        steps = [(slot, _CALLS[op], args, at < tape.n_forward) for at, (slot, op, args) in enumerate(tape.steps)]
        with np.errstate(all="ignore"):
            self._run(self.slots, [step[:3] for step in steps if not tape.depends[step[0]]])
        self.forward = [step[:3] for step in steps if tape.depends[step[0]] and step[3]]

    @staticmethod
    def _run(slots: list[Any], steps: list[Any]) -> list[Any]:
        for slot, call, args in steps:
            slots[slot] = call(*[slots[arg] for arg in args])
        return slots

    def _forward(self, theta: np.ndarray, rows: slice | None = None) -> list[Any]:
        values, known = theta if theta.ndim == 1 else theta.T[:, :, None], self.slots[theta.shape[-1] :]
        if rows is not None:
            known = [own[rows] if isinstance(own, np.ndarray) and own.ndim else own for own in known]
        return self._run([*values, *known], self.forward)

    def values(self, theta: np.ndarray) -> np.ndarray:
        """The curve at one θ, or at each row of a matrix of them."""
        return self.slopes(theta, ())[0]

    def slopes(self, theta: np.ndarray, wanted: Sequence[int] | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The curve, and its derivative by each parameter, or each one that is `wanted`, in a row of its own."""
        wanted = tuple(range(theta.shape[-1]) if wanted is None else wanted)
        fitted, jacobian = np.empty((*theta.shape[:-1], self.n)), np.empty((*theta.shape[:-1], len(wanted), self.n))
        plain = self.tape.backward(wanted)
        for start in range(0, self.n, _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            slots, own = self._forward(theta, rows if self.n > _BLOCK_ROWS else None), jacobian[..., rows]
            fitted[..., rows] = slots[self.tape.output]
            self._fill(own, self._run(slots, plain), wanted)
            if plain and math.isnan(own.sum()):
                careful = [
                    (slot, _careful_product if call is np.multiply else call, args) for slot, call, args in plain
                ]
                self._fill(own, self._run(slots, careful), wanted)
        return fitted, jacobian

    def _fill(self, jacobian: np.ndarray, slots: list[Any], wanted: Sequence[int]) -> None:
        for row, at in enumerate(wanted):
            jacobian[..., row, :] = slots[self.tape.partials[at]]
