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
PARTS = 16
# Fewer points than this give rough quantiles, and a need for more shows tails that no polynomial follows.
_CONTROLLED = range(2048, 8193)
_POINTS_FOR_A_CONTROL = 24
_DEGREE = 6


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

    `log_ratios` are the logs of the density over the proposal's. The next two fields are as in `Proposed`.
    `quantities` has a row for each of any that were found along with the density.
    """

    points: np.ndarray
    scores: np.ndarray
    log_proposal: np.ndarray
    log_ratios: np.ndarray
    log_thinning: np.ndarray
    normals: np.ndarray
    quantities: np.ndarray

    @classmethod
    def with_ratios(cls, proposed: Proposed, log_ratios: np.ndarray) -> "WeightedPoints":
        points, scores, log_density, log_thinning, normals = proposed
        return cls(points, scores, log_density, log_ratios, log_thinning, normals, points[:0])

    @classmethod
    def of(cls, log_density: LogDensity, proposed: Proposed) -> "WeightedPoints":
        return cls.with_ratios(proposed, heights(log_density, proposed.points) - proposed.log_density)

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

    def _controls(self) -> np.ndarray:
        """Rows whose exact means under the proposal are zero: thinned Hermite polynomials, and products of pairs."""
        z, thinning = self.normals, np.exp(self.log_thinning)
        count = _DEGREE * len(z) + math.comb(len(z), 2)
        if len(self) not in _CONTROLLED or not 0 < _POINTS_FOR_A_CONTROL * count <= len(self):
            return np.empty((0, len(self)))
        first, second = np.triu_indices(len(z), 1)
        hermite = [np.ones(z.shape), z]
        for degree in range(1, _DEGREE):
            hermite.append((z * hermite[-1] - math.sqrt(degree) * hermite[-2]) / math.sqrt(degree + 1))
        polynomials = np.vstack([*hermite[1:], z[first] * z[second]])
        return np.vstack([thinning - 1, polynomials * thinning])

    def error(self, terms: Terms) -> Error:
        """The parts are taken to be independent. In fact each fills the gaps of the others, which only helps.

        That overstates most the error of a smooth term. So the share of each term that the controls explain has its
        error found exactly, and the parts judge only the rest.
        """
        controls, shares = self._controls(), np.vstack(terms) * self.weights
        slopes = np.linalg.lstsq(controls @ controls.T, controls @ shares.T)[0].T
        by_part = (shares - slopes @ controls).reshape(len(shares), PARTS, len(self) // PARTS).sum(axis=2)
        errors = STANDARD_ERRORS * math.sqrt(PARTS) * by_part.std(axis=1, ddof=1) + np.abs(
            slopes @ controls.sum(axis=1)
        )
        return Error(*(float(own.max(initial=0)) for own in np.split(errors, [len(terms.of_means)])))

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


def tempered_weights(log_weights: np.ndarray) -> np.ndarray:
    """Flattened until a tenth are effective, so that a fit to them does not collapse on to a few lucky points."""
    weights, power = special.softmax(log_weights), 1.0
    while 1 / (weights @ weights) < 0.1 * len(weights) and power > 1e-6:
        power *= 0.7
        weights = special.softmax(power * log_weights)
    return weights
