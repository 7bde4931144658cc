"""The columns of a smooth: cubic splines whose second derivatives are orthonormal, so that ∫f″² is a sum of squares.

All is for t, which is x scaled to run from 0 to 1 between the end knots, or over one period. A column is stored as its
second derivative at the knots and a straight line. Integrating that loses no digits, however close the knots are.
"""

import operator
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from bayesreg.data.transforms import Distinct, Scan, State
from bayesreg.errors import InputError, locate
from bayesreg.model.factors import MAX_COLUMNS
from bayesreg.model.groups import require_within_limit
from bayesreg.model.smooths import Smooth, SmoothDesign
from bayesreg.threads import in_threads

DEFAULT_KNOTS = 30
_LEAST_DEFAULT_KNOTS = 4
_BLOCK_CELLS = 1 << 17
_ROUNDING = 1e-9


class Beyond(NamedTuple):
    """For each row: how far t lies below 0 (negative) or above 1, and the value of `by` that multiplies the smooth."""

    distance: np.ndarray
    multiplier: np.ndarray

    def take(self, rows: Any) -> "Beyond":
        return Beyond(self.distance[rows], self.multiplier[rows])


def _phase(period: float, x: np.ndarray) -> np.ndarray:
    """Rounded, so that the same season of two years is one value."""
    return np.round(x / period % 1, 9) * period


def _integrated(t: np.ndarray, bends: np.ndarray, line: np.ndarray) -> Any:
    """The cubic splines with these second derivatives at the knots t, plus a line. Past the knots they are lines."""
    from scipy.interpolate import PPoly

    pieces = np.zeros((2, len(t) + 1, bends.shape[1]))
    pieces[0, 1:-1], pieces[1, 1:-1] = np.diff(bends, axis=0) / np.diff(t)[:, None], bends[:-1]
    cubics = PPoly(pieces, np.concatenate([[-1], t, [2]])).antiderivative(2)
    cubics.c[3] += line[0] + np.outer(cubics.x[:-1], line[1])
    cubics.c[2] += line[1]
    return cubics


def _orthonormal_bends(t: np.ndarray, is_periodic: bool) -> np.ndarray:
    """Second derivatives at the knots. They vanish at the ends or, over a period, join up and integrate to zero."""
    gaps, units = np.diff(t), np.eye(len(t))
    products = np.diag(np.append(gaps, 0) + np.append(0, gaps)) / 3 + np.diag(gaps, 1) / 6 + np.diag(gaps, -1) / 6
    free = np.column_stack([units[0] + units[-1], units[:, 1:-1]]) if is_periodic else units[:, 1:-1]
    bends = linalg.solve_triangular(np.linalg.cholesky(free.T @ products @ free), free.T, lower=True).T
    if is_periodic:
        bends = bends @ linalg.null_space(np.trapezoid(bends, t, axis=0)[None])
    return bends


def _columns_at_knots(t: np.ndarray, is_periodic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Bends and lines. At the knots the columns are orthogonal to each other and to the unpenalised part."""
    bends = _orthonormal_bends(t, is_periodic)
    values = _integrated(t, bends, np.zeros((2, bends.shape[1])))(t)
    if is_periodic:
        slope = values[0] - values[-1]
        line = np.array([-(values + np.outer(t, slope))[:-1].mean(axis=0), slope])
    else:
        line = -np.linalg.lstsq(np.vander(t, 2, increasing=True), values)[0]
    rotation = np.linalg.svd(values + line[0] + np.outer(t, line[1]), full_matrices=False)[2].T
    rotation *= np.sign(np.linspace(1, 2, len(t)) ** 4 @ bends @ rotation + 1e-300)
    return bends @ rotation, line @ rotation


class Spline:
    """A smooth's columns, as functions of x."""

    def __init__(self, smooth: Smooth, state: State) -> None:
        self.period, knots = smooth.period, np.array(state["knots"])
        self.first, self.last = knots[0], knots[-1]
        t = (knots - self.first) / (self.last - self.first)
        self.cubics = _integrated(t, np.array(state["bends"]), np.array(state["line"]))

    def scaled(self, x: np.ndarray) -> np.ndarray:
        return x / self.period % 1 if self.period else (x - self.first) / (self.last - self.first)

    def fill(self, matrix: np.ndarray, t: np.ndarray) -> None:
        """A sparse product does this in half the time that SciPy's own evaluation takes."""
        breaks, step = self.cubics.x, max(_BLOCK_CELLS // matrix.shape[1], 1)
        coefficients = self.cubics.c.swapaxes(0, 1).reshape(-1, matrix.shape[1])

        def fill_share(share: slice) -> None:
            for start in range(share.start, share.stop, step):
                own = t[(part := slice(start, min(start + step, share.stop)))]
                pieces = np.searchsorted(breaks[1:-1], own, side="right").astype(np.int32)
                powers, places = np.ones((len(own), 4)), np.empty((len(own), 4), np.int32)
                offsets = np.subtract(own, breaks[pieces], out=powers[:, 2])
                np.multiply(np.square(offsets, out=powers[:, 1]), offsets, out=powers[:, 0])
                for at in range(4):
                    places[:, at] = 4 * pieces + at
                starts = np.arange(0, powers.size + 1, 4, dtype=np.int32)
                matrix[part] = (
                    sparse.csr_array((powers.ravel(), places.ravel(), starts), (len(own), len(coefficients)))
                    @ coefficients
                )

        in_threads(fill_share, len(t), least=50_000)

    def sums(self, x: np.ndarray) -> np.ndarray:
        """The number of rows and then each column's sum, from the powers of t within each piece."""
        t, breaks = np.sort(self.scaled(x)), self.cubics.x
        sums = np.zeros(self.cubics.c.shape[2])
        for at, piece in enumerate(np.split(t, np.searchsorted(t, breaks[1:-1]))):
            own = piece - breaks[at]
            squares = own * own
            sums += np.array([(squares * own).sum(), squares.sum(), own.sum(), len(own)]) @ self.cubics.c[:, at]
        return np.append(len(x), sums)


def _knots_at_quantiles(smooth: Smooth, scan: Scan, n_curves: int) -> tuple[list[float], bool]:
    """The knots, and whether x has distinct values for more."""
    period = smooth.period

    def scan_phases(work: Any, merge: Any) -> Any:
        return scan(lambda x: work(np.append(_phase(float(period or 1), x), [0, period])), merge)

    values = Distinct(scan_phases if period else scan)
    if values.n_distinct < 3 + bool(period):
        raise ValueError(f"a curve needs three distinct values{' within a period' if period else ''}, and it has fewer")
    # A model with as many columns as rows could follow every one, and leave nothing from which to learn σ.
    rows = scan(len, operator.add) if period else values.n
    default = min(DEFAULT_KNOTS, max(_LEAST_DEFAULT_KNOTS, rows // (2 * n_curves) + 2))
    k = min(smooth.k or default, values.n_distinct)
    return values.quantiles(np.linspace(0, 1, k), of_distinct=True), k < values.n_distinct


def learn_smooth(smooth: Smooth, scan: Scan, n_curves: int) -> State:
    """`n_curves` counts those of all the formula's smooths. Unless knots are given, each column's mean is zero."""
    if smooth.knots is None:
        knots, has_room = _knots_at_quantiles(smooth, scan, n_curves)
    elif len(smooth.knots) == 2:
        knots, has_room = np.linspace(smooth.knots[0], smooth.knots[1], smooth.k or DEFAULT_KNOTS).tolist(), True
    else:
        knots, has_room = list(smooth.knots), True
    t = (np.array(knots) - knots[0]) / (knots[-1] - knots[0])
    if not np.diff(t).all():
        raise ValueError("its values span too many powers of ten to tell its knots apart. Take their log")
    bends, line = _columns_at_knots(t, is_periodic=bool(smooth.period))
    state = {"knots": knots, "bends": bends.tolist(), "line": line.tolist(), "has_room": has_room}
    if smooth.knots is None:
        sums = scan(partial(Spline.sums, Spline(smooth, state)), operator.add)
        line[0] -= sums[1:] / sums[0]
    return state | {"line": line.tolist()}


def smooth_designs(
    smooths: Sequence[Smooth], states: Mapping[str, State], levels: Mapping[str, Sequence[Any]], start: int
) -> tuple[SmoothDesign, ...]:
    """One for each smooth, or for each level of its `by`, with their columns in turn from `start`."""
    designs = []
    for smooth in smooths:
        state, by_levels = states[smooth.label], levels.get(smooth.by.label, []) if smooth.by else []
        size = len(state["line"][0])
        for at, level in enumerate(by_levels or [""]):
            span = slice(start, start + size)
            position = at if by_levels else None
            designs.append(SmoothDesign(smooth, span, position, str(level), state.get("unit", 1.0), state["has_room"]))
            start += size
    require_within_limit(len(designs))
    if start > MAX_COLUMNS:
        raise InputError(f"The formula makes {start:,} columns, and the limit is {MAX_COLUMNS:,}. Lower a smooth's k.")
    return tuple(designs)


def _beyond_the_knots(smooth: Smooth, spline: Spline, x: np.ndarray, where: str) -> InputError:
    return InputError(
        f"{smooth.x.label} lies beyond the knots of {smooth.name} in {where}: it reaches from {x.min():.6g} to "
        f"{x.max():.6g}, and they from {spline.first:.6g} to {spline.last:.6g}. Fit all the rows together, with knots "
        f"that cover them and any rows to come, as in s({smooth.x.label}, knots=[first, last])."
    )


def fill_smooth(
    X: np.ndarray, design: SmoothDesign, spline: Spline, evaluated: Mapping[str, Any], fitted: pd.Index | None
) -> Beyond | None:
    """Write the columns into X. Rows to be `fitted` come with their index, and must lie within the knots."""
    smooth, columns = design.smooth, X[:, design.span]
    x, by = evaluated[smooth.x.label], evaluated[smooth.by.label] if smooth.by else np.broadcast_to(1.0, len(X))
    t = spline.scaled(x)
    if design.level is None:
        spline.fill(columns, t)
        if smooth.by:
            columns *= by[:, None]
    else:
        by = by == design.level
        columns[:], columns[by] = 0, spline.cubics(t[by])
    if t.min(initial=0) >= -_ROUNDING and t.max(initial=1) <= 1 + _ROUNDING:
        return None
    distance = t - np.clip(t, 0, 1)
    if fitted is not None:
        raise _beyond_the_knots(smooth, spline, x, locate(fitted, np.flatnonzero(np.abs(distance) > _ROUNDING)))
    return Beyond(distance, by.astype(float))
