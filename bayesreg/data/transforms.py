"""A formula's transforms. Each learns a JSON-ready state by passes over chunks, then applies it."""

import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.errors import InputError

# scan(work, merge) applies `work` to the transform's argument in each chunk, and merges the results.
type Scan = Callable[[Callable[[np.ndarray], Any], Callable[[Any, Any], Any]], Any]
type State = dict[str, Any]

SPLINES = ("bs", "cr", "cs", "cc")
PER_DAY = {"seconds": 86_400.0, "hours": 24.0, "days": 1.0, "years": 1 / 365.25}
_DISTINCT_AT_ONCE = 2_000_000


class Moments(NamedTuple):
    """The count, mean and sum of squared deviations of some values."""

    n: int
    mean: float
    squares: float

    @classmethod
    def of(cls, values: np.ndarray) -> "Moments":
        mean = float(values.mean())
        deviations = values - mean
        return cls(len(values), mean, float(deviations @ deviations))

    def merge(self, other: "Moments") -> "Moments":
        n, gap = self.n + other.n, other.mean - self.mean
        squares = self.squares + other.squares + gap * gap * self.n * other.n / n
        return Moments(n, self.mean + gap * other.n / n, squares)


def _learn_scale(op: str, given: dict[str, Any], scan: Scan) -> State:
    center, sd = given.get("center", True), given.get("scale", given.get("rescale", False))
    if center is True or sd is True:
        moments = scan(Moments.of, Moments.merge)
        center = moments.mean if center is True else center
        if sd is True:
            squares = moments.squares + moments.n * (moments.mean - center) ** 2
            varies = squares > moments.n * (1e-15 * moments.mean) ** 2
            sd = (squares / (moments.n - given["ddof"])) ** 0.5 if varies else 0.0
    if sd is not False and not sd > 0:
        raise ValueError("its sd is zero, so it cannot be scaled")
    return {"center": float(center), "sd": float(sd or 1)}


def _orthonormal(x: np.ndarray, state: State) -> Iterator[np.ndarray]:
    """Polynomials of rising degree by the three-term recurrence. One that has no norm yet is unscaled."""
    norms = [*state["norms"], 1.0]
    previous, current = 0.0, np.full(len(x), 1 / norms[0])
    yield current
    for k, center in enumerate(state["centers"]):
        previous, current = current, ((x - center) * current - norms[k] * previous) / norms[k + 1]  # type: ignore[assignment]
        yield current


def _poly_sums(state: State, x: np.ndarray) -> np.ndarray:
    *_, last = _orthonormal(x, state)
    return np.array([last @ last, (x - state["centers"][0]) @ last**2])


def _learn_poly(degree: int, scan: Scan) -> State:
    moments = scan(Moments.of, Moments.merge)
    state = {"centers": [moments.mean], "norms": [moments.n**0.5]}
    for k in range(degree):
        squares, tilted = scan(partial(_poly_sums, state), operator.add)
        if not squares > (1e-15 * moments.mean) ** 2 + 1e-20 * moments.squares / moments.n:
            raise ValueError(f"degree {degree} needs {degree + 1} distinct values, and there are {k + 1}")
        state["norms"].append(float(squares) ** 0.5)
        state["centers"] += [moments.mean + float(tilted / squares)] * (k + 1 < degree)
    return state


class _Run(NamedTuple):
    """The smallest distinct values with their counts. `cut` says that larger ones were left out."""

    values: np.ndarray
    counts: np.ndarray
    cut: bool

    @classmethod
    def of(cls, above: float, upper: float, x: np.ndarray) -> "_Run":
        ordered = np.sort(x)
        ordered = ordered[slice(*np.searchsorted(ordered, [above, upper], side="right"))]
        is_last = np.ones(len(ordered), bool)
        np.not_equal(ordered[:-1], ordered[1:], out=is_last[:-1])
        if is_last.all():
            return cls(ordered, np.broadcast_to(1, len(ordered)), False)
        return cls(ordered[is_last], np.diff(np.flatnonzero(is_last), prepend=-1), False)

    def merge(self, other: "_Run") -> "_Run":
        values = np.concatenate([self.values, other.values])
        order = np.argsort(values, kind="stable")
        values, counts = values[order], np.concatenate([self.counts, other.counts])[order]
        starts = np.flatnonzero(np.diff(values, prepend=-np.inf))
        cut = self.cut or other.cut or len(starts) > _DISTINCT_AT_ONCE
        totals = np.add.reduceat(counts, starts) if len(starts) else counts
        return _Run(values[starts[:_DISTINCT_AT_ONCE]], totals[:_DISTINCT_AT_ONCE].copy(), cut)


class Distinct:
    """The values between two bounds. Quantiles are exact, in bounded memory: a sweep to count, and one to pick."""

    def __init__(self, scan: Scan, lower: float = -np.inf, upper: float = np.inf) -> None:
        self.scan, self.upper = scan, upper
        self.first = scan(partial(_Run.of, np.nextafter(lower, -np.inf), upper), _Run.merge)
        if not len(self.first.values):
            raise ValueError("no value lies within its bounds")
        self.n, self.n_distinct = map(
            int, np.sum([(run.counts.sum(), len(run.values)) for run in self._runs()], axis=0)
        )

    def _runs(self) -> Iterator[_Run]:
        yield (run := self.first)
        while run.cut:
            yield (run := self.scan(partial(_Run.of, run.values[-1], self.upper), _Run.merge))

    def quantiles(self, probs: np.ndarray, of_distinct: bool) -> list[float]:
        ranks = probs * ((self.n_distinct if of_distinct else self.n) - 1)
        wanted = np.stack([np.floor(ranks), np.ceil(ranks)]).astype(int)
        found = np.empty(wanted.shape)
        for values, counts, _ in self._runs():
            total = len(values) if of_distinct else counts.sum()
            here = (wanted >= 0) & (wanted < total)
            found[here] = values[
                wanted[here] if of_distinct else np.searchsorted(counts.cumsum(), wanted[here], "right")
            ]
            wanted -= total
        return (found[0] + (found[1] - found[0]) * (ranks % 1)).tolist()


def _extent(x: np.ndarray) -> np.ndarray:
    return np.array([-x.min(), x.max()])


def _learn_spline(op: str, given: dict[str, Any], scan: Scan) -> State:
    lower, upper, knots, df = (given[key] for key in ("lower_bound", "upper_bound", "knots", "df"))
    if (df is not None and knots is not None) or (op != "bs" and df is None and knots is None):
        raise ValueError("it takes either df or knots")
    if lower is None or upper is None:
        negated, largest = scan(_extent, np.maximum).tolist()
        lower, upper = -negated if lower is None else lower, largest if upper is None else upper
    if not lower < upper:
        raise ValueError("its values do not vary")
    centred = given.get("constraints") == "center"
    if given.get("constraints") not in (None, "center"):
        raise ValueError('constraints can only be "center"')
    if df is not None:
        inner = df - given["degree"] - given["include_intercept"] if op == "bs" else df - 2 + centred + (op == "cc")
        if inner < 0:
            raise ValueError(f"df must be at least {df - inner}")
        if inner:
            knots = Distinct(scan, lower, upper).quantiles(np.linspace(0, 1, inner + 2)[1:-1], of_distinct=op != "bs")
    knots = sorted(map(float, knots or []))
    if knots and not lower <= knots[0] <= knots[-1] <= upper:
        raise ValueError(f"its knots must lie between {lower:g} and {upper:g}")
    state = {"knots": [float(lower), *knots, float(upper)], "constraints": None}
    if op != "bs" and len(set(state["knots"])) < len(state["knots"]):  # type: ignore[arg-type]
        raise ValueError("its knots are not distinct")
    if centred:
        sums = scan(partial(_spline_sums, op, given, dict(state)), operator.add)
        state["constraints"] = [(sums[1:] / sums[0]).tolist()]
    return state


def _spline_sums(op: str, given: dict[str, Any], state: State, x: np.ndarray) -> np.ndarray:
    return np.array([len(x), *(column.sum() for column in _spline(op, given, state, x).values())])


def _spline(op: str, given: dict[str, Any], state: State, x: np.ndarray) -> dict[Any, np.ndarray]:
    from formulaic.transforms import TRANSFORMS

    knots = state["knots"]
    if given["extrapolation"] == "raise" and ((x < knots[0]) | (x > knots[-1])).any():
        raise ValueError(
            f"the values reach from {x.min():g} to {x.max():g}, past the fitted range {knots[0]:g} to "
            f"{knots[-1]:g}. Fit with extrapolation='extend', or with cr(…), which extends as a line"
        )
    known = {"lower_bound": knots[0], "upper_bound": knots[-1], "knots": knots}
    keywords = {key: given[key] for key in ("degree", "include_intercept", "extrapolation") if key in given}
    if op == "bs":
        known["knots"] = np.pad(knots, given["degree"], mode="edge").tolist()
    else:
        known["constraints"] = state["constraints"] and np.array(state["constraints"])
    return dict(TRANSFORMS[op](x, _state=known, **keywords))


def learn(op: str, given: dict[str, Any], scan: Scan) -> State:
    """The state of a transform with the `given` options."""
    if op in SPLINES:
        return _learn_spline(op, given, scan)
    if op == "poly":
        return {} if given["raw"] else _learn_poly(given["degree"], scan)
    if op in PER_DAY:
        return {"center": pd.Timestamp(str(given["since"])).timestamp() / 86_400}
    return _learn_scale(op, given, scan)


def apply(op: str, given: dict[str, Any], state: State, x: np.ndarray) -> Any:
    """One column, or several under formulaic's names for them."""
    if op in SPLINES:
        return _spline(op, given, state, x)
    if op == "poly" and given["raw"]:
        return {k: np.power(x, k + 1) for k in range(given["degree"])}
    if op == "poly":
        return {k: column for k, column in enumerate(_orthonormal(x, state)) if k}
    if op in PER_DAY:
        return (x - state["center"]) * PER_DAY[op]
    return (x - state["center"]) / state["sd"]


def explained[T](call: str, action: Callable[[], T]) -> T:
    """Run a transform, and turn its complaint about the options or the values into ours."""
    try:
        return action()
    except InputError:
        raise
    except (ValueError, TypeError, ArithmeticError, LookupError) as error:
        raise InputError(f"Cannot compute {call}: {str(error).rstrip('.')}.") from None
