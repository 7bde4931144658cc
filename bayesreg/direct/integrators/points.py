"""Weighted points: how they are made, what they say, and how fewer can stand for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.integrators.peak import LogDensity, heights
from bayesreg.direct.integrators.proposal import Proposed
from bayesreg.direct.integrators.sobol import run_of

# A stated error is this many standard errors.
STANDARD_ERRORS = 2.5
# Each of so many runs of consecutive points is a rule of its own, and their spread gives the standard error.
_PARTS = 16


class Error(NamedTuple):
    """The largest error in a mean, in sds, and the largest relative error in an sd."""

    of_means: float
    of_sds: float


class Terms(NamedTuple):
    """Rows with a column for each point. Their weighted means are zero, and would move as would an `Error`."""

    of_means: np.ndarray
    of_sds: np.ndarray


@dataclass(frozen=True)
class WeightedPoints:
    """`points` are columns, and `scores` are the same in coordinates that are near standard normal.

    `log_ratios` are the logs of the density over the proposal's.
    """

    points: np.ndarray
    scores: np.ndarray
    log_proposal: np.ndarray
    log_ratios: np.ndarray

    @classmethod
    def of(cls, log_density: LogDensity, proposed: Proposed) -> "WeightedPoints":
        log_ratios = heights(log_density, proposed.points) - proposed.log_density
        return cls(proposed.points, proposed.scores, proposed.log_density, log_ratios)

    def __len__(self) -> int:
        return len(self.log_ratios)

    @cached_property
    def weights(self) -> np.ndarray:
        return special.softmax(self.log_ratios)

    @property
    def effective(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def log_integral(self) -> float:
        return float(self.log_ratios.max() - math.log(len(self) * self.weights.max()))

    def joined(self, more: "WeightedPoints") -> "WeightedPoints":
        return WeightedPoints(*(np.hstack([getattr(self, name), getattr(more, name)]) for name in self.__match_args__))

    def standardised(self, rows: np.ndarray) -> np.ndarray:
        gaps = rows - (rows @ self.weights)[:, None]
        return gaps / np.sqrt(gaps**2 @ self.weights + 1e-300)[:, None]

    def terms(self, values: np.ndarray) -> Terms:
        """For the means of the scores, and for the means and the sds of the rows of `values`."""
        standard = self.standardised(values)
        return Terms(np.vstack([self.standardised(self.scores), standard]), (standard**2 - 1) / 2)

    def error(self, terms: Terms) -> Error:
        """The parts are taken to be independent. In fact each fills the gaps of the others, which only helps."""
        by_part = [(own * self.weights).reshape(len(own), _PARTS, len(self) // _PARTS).sum(axis=2) for own in terms]
        variances = [(own**2).sum(axis=1).max(initial=0) * _PARTS / (_PARTS - 1) for own in by_part]
        return Error(*(STANDARD_ERRORS * math.sqrt(variance) for variance in variances))

    def balanced(self, run: slice, features: np.ndarray) -> np.ndarray:
        """Weights that are zero for most points outside a run, and tilted to keep the means of the `features`.

        This is Hainmueller's (2012) entropy balancing, with a small ridge in case the means cannot all be met.
        """
        used, weights = run_of(self.weights, run)
        gaps, log_ratios = self.standardised(features)[:, used], np.log(weights)
        tilt, ridge, loss = np.zeros(len(gaps)), 2e-3, 0.0
        for _ in range(30):
            means = gaps @ weights
            slope = means + ridge * tilt
            step = np.linalg.solve(
                (gaps * weights) @ gaps.T - np.outer(means, means) + ridge * np.eye(len(gaps)), slope
            )
            if step @ slope < 1e-7:
                break
            # A long tail can make a whole Newton step far too long.
            for trial in (tilt - step / 2**halvings for halvings in range(40)):
                logs = log_ratios + trial @ gaps
                tilted = np.exp(logs - logs.max())
                if (own := logs.max() + math.log(tilted.sum()) + ridge * trial @ trial / 2) < loss:
                    tilt, weights, loss = trial, tilted / tilted.sum(), own
                    break
        return np.bincount(used, weights, len(self))


# Gives the values, at some points, of all whose means and sds must be accurate.
type Watched = Callable[[WeightedPoints], np.ndarray]


def resampled(weights: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """Positions, by systematic resampling, which repeats a point no more often than its weight demands."""
    order = rng.permutation(len(weights))
    chosen = np.searchsorted(np.cumsum(weights[order]), (np.arange(n) + rng.random()) / n)
    return order[rng.permutation(np.minimum(chosen, len(order) - 1))]
