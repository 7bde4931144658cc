"""Profiles: the best fit with one parameter held at each of a ladder of values, out to where the data rule it out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.curve.modes import CurveMode
from bayesreg.optimise.batch import Points, descend_together, with_best_linear

_MOST_RUNGS = 26
_ANOTHER_MODE = 12.0
# A value this many times nearer to zero than the mode's stands for zero. One this many times further off is endless.
_NEAR_ZERO, _FAR = 1000.0, 50.0


def interval_score(mode: CurveMode, prob: float) -> float:
    """The t, or with a known σ the z, at the end of an interval."""
    spare = len(mode.fit.rows) - len(mode.theta) if mode.fit.model.unknown_scales else math.inf
    return float(special.stdtrit(max(spare, 1), (1 + prob) / 2))


def interval_drop(mode: CurveMode, prob: float) -> float:
    """The fall in the log density at the end of a profile interval."""
    n, score = len(mode.fit.rows), interval_score(mode, prob)
    return n / 2 * math.log1p(score**2 / max(n - len(mode.theta), 1)) if mode.fit.model.unknown_scales else score**2 / 2


class Ladder(NamedTuple):
    """The rungs on one side of one parameter, from the mode outward. `is_endless` says that the last is very far."""

    at: int
    side: int
    points: Points
    is_endless: bool

    @property
    def values(self) -> np.ndarray:
        return self.points.values[:, self.at]


class Profiles:
    """Of the parameters at some `positions`, each followed until the log density has fallen by `reach`."""

    def __init__(self, mode: CurveMode, positions: Sequence[int], reach: float) -> None:
        self.mode, self.problem = mode, mode.fit.separable(mode.sigma)
        self.positions, self.sides = np.repeat(positions, 2).astype(int), np.tile([-1, 1], len(positions))
        self.first = with_best_linear(self.problem, mode.theta[None])
        self.lowest = float(self.first.costs[0])
        self.ladders = self._climb_down(reach)

    def drops(self, costs: np.ndarray) -> np.ndarray:
        """In the log density, with any unknown σ at its best."""
        excess = np.maximum(costs - self.lowest, 0)
        if not self.mode.fit.model.unknown_scales:
            return excess / self.mode.sigma**2 / 2
        n_known = max(self.problem.size - int(np.count_nonzero(self.mode.fit.rows.censored_sides)), 1)
        return n_known / 2 * np.log1p(excess / (n_known * self.mode.sigma**2))

    def _units(self) -> np.ndarray:
        """A standard error, unless the curve is so flat there that it is no guide."""
        mode = self.mode
        sizes = np.where(mode.theta == 0, 1, np.abs(mode.theta))
        if not mode.is_regular:
            return sizes / 2
        alone = mode.sigma / np.linalg.norm(mode.jacobian, axis=1)
        is_linear = np.isin(range(len(sizes)), self.problem.linear)
        return np.minimum(mode.sds, np.maximum(2 * sizes, np.where(is_linear | (mode.sds < 1e3 * alone), alone, 0)))

    def _held(self, lanes: np.ndarray, values: np.ndarray, guesses: np.ndarray, tolerance: float) -> Points:
        """The best fits with each lane's parameter at its value, from the best of some guesses at the others."""
        is_held = self.positions[lanes, None] == np.arange(guesses.shape[-1])
        guesses = np.clip(np.where(is_held, values[:, None], guesses), self.problem.lower, self.problem.upper)
        tried = with_best_linear(self.problem, np.vstack(list(guesses)), np.tile(~is_held, (len(guesses), 1)))
        best = tried.costs.reshape(len(guesses), -1).argmin(axis=0) * len(lanes) + np.arange(len(lanes))
        return descend_together(self.problem, tried.values[best], 10, tolerance, ~is_held)

    def _climb_down(self, reach: float) -> list[Ladder]:
        problem, at, sides = self.problem, self.positions, self.sides
        origins, units = self.mode.theta[at], self._units()[at]
        bounds = np.where(sides < 0, problem.lower[at], problem.upper[at])
        endless = _FAR * np.maximum(units, np.abs(origins))
        if self.mode.converged and self.mode.is_regular:
            endless = np.clip(4 * self.mode.sds[at], endless, 1e6 * endless)
        rungs = [[self.first] for _ in at]
        here = np.tile(self.first.values, (len(at), 1))
        before, lanes, is_endless = here.copy(), np.flatnonzero(origins != bounds), np.zeros(len(at), bool)
        for _ in range(_MOST_RUNGS):
            if not len(lanes):
                break
            origin, side, value = origins[lanes], sides[lanes], here[lanes, at[lanes]]
            wanted = origin + side * np.maximum(3 * np.abs(value - origin), 2 * units[lanes])
            # Zero is often an edge, and much can change near it, so it is approached by ratios.
            is_nearing = np.isin(at[lanes], problem.nonlinear) & (side * value < -np.abs(origin) / _NEAR_ZERO)
            wanted = np.where(is_nearing & (side * wanted > side * value / 4), value / 4, wanted)
            wanted = np.clip(wanted, problem.lower[at[lanes]], problem.upper[at[lanes]])
            last, older = here[lanes], before[lanes]
            last_value = np.where(value == origin, np.nan, older[np.arange(len(lanes)), at[lanes]])
            ahead, by_ratio = (
                (wanted - value) / (value - last_value),
                np.log(wanted / value) / np.log(value / last_value),
            )
            guesses = [last, last + ahead[:, None] * (last - older), last * (last / older) ** by_ratio[:, None]]
            found = self._held(lanes, wanted, np.where(np.isfinite(guesses), guesses, last), 0.03)
            # A far better fit belongs to another mode, so this one ends there.
            found.costs[found.costs < self.lowest - _ANOTHER_MODE * self.mode.sigma**2] = np.inf
            for position, lane in enumerate(lanes):
                rungs[lane].append(found.take(slice(position, position + 1)))
            before[lanes], here[lanes] = last, found.values
            is_endless[lanes] = np.abs(wanted - origin) > endless[lanes]
            lanes = lanes[(self.drops(found.costs) < reach) & (wanted != bounds[lanes]) & ~is_endless[lanes]]
        every = [Points(*map(np.concatenate, zip(*own))) for own in rungs]
        return [Ladder(*own) for own in zip(at.tolist(), sides.tolist(), every, is_endless.tolist())]

    def level(self, ladder: Ladder) -> float:
        """The drop at which it levels off on its way to infinity, which is infinite if it does not."""
        drops = self.drops(ladder.points.costs)
        return float(drops.max()) if ladder.is_endless and drops[-1] - drops[-2] < 0.5 else math.inf

    def limit(self, ladder: Ladder, drop: float) -> float:
        """Roughly where it first falls by so much: or else infinity, or the edge of where the curve is defined."""
        roots, values = np.sqrt(self.drops(ladder.points.costs)), ladder.values
        if not (is_past := roots > math.sqrt(drop)).any():
            return ladder.side * math.inf if ladder.is_endless else float(values[-1])
        past = max(int(is_past.argmax()), 1)
        if roots[past] < math.inf:
            return float(np.interp(math.sqrt(drop), roots[past - 1 : past + 1], values[past - 1 : past + 1]))
        return 0.0 if values[past] * values[past - 1] <= 0 else float(values[past])

    def limits(self, drop: float) -> np.ndarray:
        """A row for each parameter, with its lower limit and its upper."""
        return np.reshape([self.limit(own, drop) for own in self.ladders], (-1, 2))

    def exact_limits(self, cost: float) -> np.ndarray:
        """The same for where the sum of squares reaches the `cost`, by regula falsi on the root of its excess."""
        found, wanted = self.limits(float(self.drops(np.array(cost)))).ravel(), math.sqrt(cost - self.lowest)
        pasts = [int(np.argmax(own.points.costs > cost)) for own in self.ladders]
        lanes = np.flatnonzero(np.array(pasts, bool) & (found != 0))
        brackets = [self.ladders[lane].points.take(slice(pasts[lane] - 1, pasts[lane] + 1)) for lane in lanes]
        if not brackets:
            return found.reshape(-1, 2)
        ends, costs = (np.stack(own, axis=1) for own in zip(*brackets))
        gaps, each = np.sqrt(np.maximum(costs - self.lowest, 0)) - wanted, np.arange(len(lanes))
        for _ in range(30):
            share = np.where(gaps[1] < np.inf, gaps[0] / (gaps[0] - gaps[1]), 0.5)
            between = ends[0] + share[:, None] * (ends[1] - ends[0])
            found[lanes] = between[each, self.positions[lanes]]
            new = self._held(lanes, found[lanes], np.array([between, ends[0]]), 1e-8)
            gap = np.sqrt(np.maximum(new.costs - self.lowest, 0)) - wanted
            if (np.abs(gap) < 1e-5 * wanted).all():
                break
            end = (gap > 0).astype(int)
            # Anderson and Björck's scaling keeps the other end from sticking.
            gaps[1 - end, each] *= np.clip(np.nan_to_num(1 - gap / gaps[end, each], nan=1), 0.5, 1)
            ends[end, each], gaps[end, each] = new.values, gap
        return found.reshape(-1, 2)
