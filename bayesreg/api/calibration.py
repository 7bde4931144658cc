"""Reading an unknown x off a fitted curve: the values of x under which the observed y is not surprising."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd

from bayesreg.arguments import interval_ends, percent

_GRID = 129


def _crossings(
    level_at: Callable[[np.ndarray], np.ndarray], grid: np.ndarray, levels: np.ndarray, level: float
) -> list[float]:
    from scipy.optimize import brentq

    def excess(x: float) -> float:
        return level_at(np.array([x]))[0] - level

    cells = np.flatnonzero((levels[:-1] > level) != (levels[1:] > level))
    return [brentq(excess, grid[at], grid[at + 1], xtol=1e-10 * (grid[at + 1] - grid[at])) for at in cells]


def invert(
    level_at: Callable[[np.ndarray], np.ndarray], within: tuple[float, float], prob: float, name: str
) -> pd.Series:
    """`level_at(x)` is the predictive CDF of the observation. This inverts the band, as Fieller's interval does."""
    low, high = interval_ends(prob)
    grid = np.linspace(*within, _GRID)
    if within[0] > 0 and within[1] > 100 * within[0]:
        grid = np.union1d(grid, np.geomspace(*within, _GRID))
    levels = level_at(grid)
    solutions, *edges = (_crossings(level_at, grid, levels, level) for level in (0.5, low, high))
    ends = [side for side, level in ((-math.inf, levels[0]), (math.inf, levels[-1])) if low < level <= high]
    bounds = sorted([*edges[0], *edges[1], *ends])
    flags = ["several solutions"] * (len(solutions) > 1 or len(bounds) > 2) + ["unbounded"] * bool(ends)
    flags += ["no solution within the range"] * (not solutions)
    result = {
        "lower": bounds[0] if bounds else math.nan,
        "median": solutions[0] if len(solutions) == 1 else math.nan,
        "upper": bounds[-1] if bounds else math.nan,
        "flag": "; ".join(flags),
        "solutions": solutions,
        "intervals": list(zip(bounds[::2], bounds[1::2])),
    }
    return pd.Series(result, name=name).rename_axis(f"{percent(prob)} interval")
