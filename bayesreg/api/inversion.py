"""Reading an unknown x off a fitted curve: the values of x under which an observed y is not surprising.

This inverts the band of a new observation, as Fieller's interval does. Every crossing is found, by first laying a
grid between whose points the band only rises or only falls.
"""

import contextlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from bayesreg.api.origin import Origin
from bayesreg.api.prediction import rows_to_predict
from bayesreg.arguments import count, interval_ends, number, percent
from bayesreg.data.arrays import as_floats
from bayesreg.data.columns import NUMBER
from bayesreg.data.rows import Rows, in_order_of
from bayesreg.errors import InputError, brief, listing, require_among
from bayesreg.results.inverted import InvertedFrame, InvertedSeries
from bayesreg.results.route import Marginals, Route, blocks, cdf_of

# The band is costly and is found at few points. One draw of the curve is cheap, and is scanned for its turns.
_GRID, _SCAN = 33, 32_769
_MOST_TURNS = 5_000


@dataclass(frozen=True)
class Band:
    """A new observation's lower quantile, median and upper quantile, as functions of the predictor `name`."""

    origin: Origin
    route: Route
    name: str
    others: Mapping[str, Any]
    weights: float | None
    noise_sd: float | None
    prob: float

    def _rows(self, x: np.ndarray) -> tuple[Rows, np.ndarray]:
        origin, new = self.origin, {**self.others, self.name: x}
        rows, _ = rows_to_predict(origin.model, origin.basis, self.route.model, None, new, self.weights, self.noise_sd)
        if rows.weights is None or rows.kept is not None or np.isnan(rows.weights).any():
            raise InputError("invert needs a value for each other predictor, and the reading's weights or noise_sd.")
        return rows, rows.weights

    @property
    def probs(self) -> list[float]:
        lower, upper = interval_ends(self.prob)
        return [lower, 0.5, upper]

    def observations(self, x: np.ndarray, replicates: int) -> Iterator[Marginals]:
        """The distribution of the mean of some replicates, at each x."""
        rows, weights = self._rows(x)
        return (part for _, part in self.route.predictions(rows, weights * replicates) if part is not None)

    def at(self, x: np.ndarray, replicates: int) -> np.ndarray:
        return np.concatenate([part.quantiles(self.probs) for part in self.observations(x, replicates)])

    def curve(self, draw: np.ndarray, x: np.ndarray) -> np.ndarray:
        pieces = (self._rows(x[part])[0] for part in blocks(len(x), len(self.origin.basis.columns), 1 << 21))
        return np.concatenate([self.route.function_draws(rows, draw, np.random.default_rng(0))[0] for rows in pieces])


def band_to_invert(origin: Origin, route: Route, x: str | None, at: Mapping[str, Any], **options: Any) -> Band:
    predictors = origin.basis.predictors
    if origin.model.likelihood.is_discrete:
        raise InputError(
            f"invert reads x off a measurement, and the {origin.model.family} family has whole numbers. For the x at "
            "which the mean reaches a value, solve the model's equation for x and give that to derive. For example, "
            'a logistic y ~ x has a chance of one half at derive("-Intercept/x").'
        )
    require_among(filter(None, [x]), predictors, "predictor")
    free = [name for name in predictors if name not in at]
    if len(free) != 1 or x not in (None, free[0]):
        raise InputError(f"Name one of {listing(predictors)} as x, and give the rest as at={{name: value}}.")
    if (kind := getattr(origin.basis, "kinds", {}).get(free[0], NUMBER)) != NUMBER:
        raise InputError(f"invert solves for a number, and {free[0]!r} holds {kind} values. Fit a column of numbers.")
    for role in ("weights", "noise_sd"):
        if options[role] is not None:
            number(options[role], role)
    return Band(origin, route, free[0], at, **options)


def _spread_over(low: float, high: float, points: int) -> np.ndarray:
    even = np.linspace(low, high, points)
    return np.union1d(even, np.geomspace(low, high, points)) if low > 0 and high > 100 * low else even


def _turns(values: np.ndarray) -> np.ndarray:
    """The positions at which a sequence turns from rising to falling or back, leaving out the jitter of rounding."""
    steps = np.nan_to_num(np.diff(values))
    moving = np.flatnonzero(np.abs(steps) > 1e-13 * np.abs(values[1:]))
    is_rising = steps[moving] > 0
    return moving[1:][is_rising[1:] != is_rising[:-1]]


def _fitted_values(band: Band) -> np.ndarray:
    """The predictor's distinct values in the fit's rows, in order."""
    frame = band.origin.dataset(None, "invert without within=(lo, hi)").frame
    return np.unique(as_floats(frame[band.name], band.name))


def _first_grid(band: Band, within: tuple[float, float] | None) -> np.ndarray:
    """Even steps over the range, and the points at which the curve turns."""
    fitted = np.empty(0)
    if within is None and (ends := band.origin.saved_ranges.get(band.name)):
        within = ends[0], ends[1]
    elif within is None and band.origin.held is None:
        raise InputError(f"This fit does not hold the range of {band.name!r}. Give within=(low, high), or --within.")
    elif within is None:
        fitted = _fitted_values(band)
        within = (fitted[0], fitted[-1])
    elif band.origin.held is not None:
        with contextlib.suppress(InputError):  # With a range given, the rows only help.
            fitted = _fitted_values(band)
    if np.shape(within) != (2,) or not number(within[0], "within") < number(within[1], "within"):
        raise InputError(f"within must be (low, high), but got {within!r}.")
    low, high = within
    # A mistake in `at` is then reported for one row, and not for all those of the scan.
    band.at(np.array([high], float), 1)
    draw = band.route.draws(1, np.random.default_rng(0))
    # A feature too sharp for the scan was fitted to data near it, and its place is usually a parameter.
    # That place is missed by a hair, in case it is a pole.
    landmarks = np.append(fitted[:: len(fitted) // _SCAN + 1], draw * (1 + 1e-9))
    scan = np.union1d(_spread_over(low, high, _SCAN), landmarks[(low < landmarks) & (landmarks < high)])
    turns = _turns(band.curve(draw, scan))
    if len(turns) > _MOST_TURNS:
        raise InputError(f"The curve turns {len(turns):,} times, and the limit is {_MOST_TURNS:,}. Narrow `within`.")
    # The points on either side give each turn its own scale, however far off the next even step is.
    around = np.clip(turns[:, None] + [-64, -16, -4, -1, 0, 1, 4, 16, 64], 0, len(scan) - 1)
    return np.union1d(_spread_over(low, high, _GRID), scan[around])


def _refined(band: Band, grid: np.ndarray, replicates: int) -> tuple[np.ndarray, np.ndarray]:
    """The grid with more points wherever an edge of the band or its median turns, and the band on it."""
    heights = band.at(grid, replicates)
    for _ in range(5):
        turns = np.concatenate([_turns(column) for column in heights.T])
        # A turn is placed well enough once the band hardly changes across it.
        change = np.abs(heights[turns + 1] - heights[turns]) + np.abs(heights[turns - 1] - heights[turns])
        turns = turns[change.max(axis=1, initial=0) > 1e-4 * (heights[turns, 2] - heights[turns, 0])]
        if not len(turns):
            break
        cells = np.union1d(turns - 1, turns)
        extra = (grid[cells, None] + np.diff(grid)[cells, None] * [0.25, 0.5, 0.75]).ravel()
        grid, order = np.unique(np.append(grid, extra), return_index=True)
        heights = np.vstack([heights, band.at(extra, replicates)])[order]
    return grid, heights


class _Answer(NamedTuple):
    lower: float = math.nan
    median: float = math.nan
    upper: float = math.nan
    flag: str = "no reading"
    solutions: Any = ()
    intervals: Any = ()


def _answer(solutions: list[float], bounds: list[float]) -> _Answer:
    flags = []
    if len(solutions) > 1 or len(bounds) > 2:
        flags.append("several solutions")
    if any(map(math.isinf, bounds)):
        flags.append("unbounded")
    if not solutions:
        flags.append("no solution within the range")
    lower, upper = (bounds[0], bounds[-1]) if bounds else (math.nan, math.nan)
    median = solutions[0] if len(solutions) == 1 else math.nan
    return _Answer(lower, median, upper, "; ".join(flags), solutions, list(zip(bounds[::2], bounds[1::2])))


def _answers(band: Band, grid: np.ndarray, readings: np.ndarray, replicates: int) -> list[_Answer]:
    from scipy.optimize.elementwise import find_root

    grid, heights = _refined(band, grid, replicates)
    is_above = readings[:, None, None] < heights.T
    which, curves, cells = np.nonzero(is_above[:, :, :-1] != is_above[:, :, 1:])
    starts, widths = grid[cells], np.diff(grid)[cells]

    wanted = special.ndtri(band.probs)
    sd = (heights[:, 2] - heights[:, 0]) / (wanted[2] - wanted[0])

    def excess(share: np.ndarray, at: np.ndarray) -> np.ndarray:
        """The quantile less the reading, in sds, for the crossings `at`, this share of the way across their cells.

        The ends keep the signs already found. Inside, the CDF gives the same root for less work than a quantile.
        """
        ends, own = cells[at] + (share == 1), readings[which[at]]
        values = (heights[ends, curves[at]] - own) / sd[ends]
        if (inside := (share > 0) & (share < 1)).any():
            x = (starts[at] + share * widths[at])[inside]
            cdf = cdf_of(band.observations(x, replicates), own[inside, None])[:, 0]
            values[inside] = wanted[curves[at][inside]] - special.ndtri(np.clip(cdf, 1e-16, 1 - 1e-16))
        return values

    roots, is_jump = starts, np.zeros(0, bool)
    if len(cells):
        found = find_root(excess, (0.0, 1.0), args=(np.arange(len(cells)),), tolerances={"xatol": 1e-10, "fatol": 1e-8})
        # At a step the curve passes the reading without ever being near it.
        roots, is_jump = starts + found.x * widths, np.abs(found.f_x) > 0.5
    answers, edges = [], np.searchsorted(which, np.arange(len(readings) + 1))
    for above, first, last in zip(is_above, edges, edges[1:]):
        own = np.arange(first, last)
        is_median = curves[own] == 1
        # A jump over the whole band bounds no interval.
        is_past = np.isin(cells[own], cells[own][is_jump[own] & (curves[own] == 0)]) & is_jump[own]
        is_past &= np.isin(cells[own], cells[own][is_jump[own] & (curves[own] == 2)])
        ends = [side for side, end in ((-math.inf, 0), (math.inf, -1)) if above[2, end] and not above[0, end]]
        bounds = sorted(roots[own[~is_median & ~is_past]].tolist() + ends)
        answers.append(_answer(roots[own[is_median & ~is_jump[own]]].tolist(), bounds))
    return answers


def _by_sample(y: Any, samples: Any, replicates: int) -> pd.DataFrame:
    """The mean `reading` of each unknown, and the number of `replicates` in it."""
    values = as_floats(y, "y")
    if values.ndim > 1 or np.isinf(values).any() or (values.ndim == 0 and np.isnan(values)):
        raise InputError(f"y must be a finite number, or a list, array or Series of them, but got {brief(y, 40)}.")
    index = y.index if isinstance(y, pd.Series) else None
    readings = pd.Series(np.atleast_1d(values), index)
    if samples is None:
        return pd.DataFrame({"reading": readings, "replicates": replicates})
    if np.shape(samples) != readings.shape or pd.isna(np.asarray(samples)).any():
        raise InputError(f"samples needs a label for each of the {len(readings):,} readings.")
    groups = readings.groupby(in_order_of(index, "samples", samples, np.asarray(samples)), sort=False)
    table = pd.DataFrame({"reading": groups.mean(), "replicates": replicates * groups.count()})
    return table.rename_axis(getattr(samples, "name", None))


def invert(
    band: Band, y: Any, within: tuple[float, float] | None, replicates: int, samples: Any
) -> InvertedSeries | InvertedFrame:
    unknowns, grid = _by_sample(y, samples, count(replicates, "replicates")), _first_grid(band, within)
    readings, counts = unknowns["reading"].to_numpy(), unknowns["replicates"].to_numpy()
    answers = [_Answer(solutions=[], intervals=[]) for _ in readings]
    for own in np.unique(counts[~np.isnan(readings)]):
        alike = np.flatnonzero((counts == own) & ~np.isnan(readings))
        for part in blocks(len(alike), len(grid), 1 << 23):
            for at, answer in zip(alike[part], _answers(band, grid, readings[alike[part]], own)):
                answers[at] = answer
    columns = pd.Index(_Answer._fields, name=f"{percent(band.prob)} interval")
    if np.ndim(y) == 0:
        return InvertedSeries(list(answers[0]), columns, name=band.name)
    table = InvertedFrame(answers, unknowns.index, columns)
    table.insert(0, "reading", readings)
    table.insert(1, "replicates", counts)
    return table
