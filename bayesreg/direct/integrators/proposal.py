"""A smooth map from the unit cube to points that follow a posterior closely, and the density of its image.

It has three steps. Each coordinate of the cube becomes a variable with slightly heavier tails than a normal's. A
triangular map makes those depend on one another, and gives scores. A warp of each score then gives it the skew and the
tails of its own coordinate, such as the long left tail of the log of an sd that may be zero.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.integrators.peak import LogDensity, Peak, heights
from bayesreg.errors import ConvergenceError

# Distances from the peak, in sds of its normal approximation. Each stage is tried only where the last left any mass.
_STAGES = ((1.0, 2.0, 3.3, 5.0), (7.5, 11.0), (18.0, 30.0, 55.0), (110.0, 250.0, 600.0))
_LEAST_FALL = 16.0
_SCORES = np.linspace(-5, 5, 161)
_STRETCH = 0.5


def sobol_points(n: int, size: int, seed: int) -> np.ndarray:
    """Scrambled Sobol points, which are repeatable and far more even than random ones. None is at 0."""
    from scipy.stats import qmc

    return qmc.Sobol(size, rng=seed).random(n) + 2.0**-31


def _profile(log_density: LogDensity, peak: Peak, cov: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distances; and for each coordinate and side, the fall in the log density there, or NaN if it was not needed."""
    sds, size = np.sqrt(cov.diagonal()), len(cov)
    distances = np.concatenate(_STAGES)
    falls, done = np.full((size, 2, len(distances)), np.nan), 0
    for stage in _STAGES:
        axes, sides = np.nonzero(falls[:, :, done - 1] < _LEAST_FALL if done else np.ones((size, 2), bool))
        if not len(axes):
            break
        signed = np.outer(2 * sides - 1, stage)
        # The others follow as the normal approximation says, but only as far as that can be trusted.
        moves = (cov / sds)[:, axes, None] * (3 * np.tanh(signed / 3))
        moves[axes, np.arange(len(axes))] = sds[axes, None] * signed
        values = heights(log_density, peak.point[:, None] + moves.reshape(size, -1)).reshape(signed.shape)
        falls[axes, sides, done : done + len(stage)] = np.clip(peak.height - values, 0, 1e4)
        done += len(stage)
    if (falls[:, :, -1] < _LEAST_FALL).any():
        raise ConvergenceError(
            "The posterior of an sd or a correlation has a tail too long to integrate. Give it a firmer prior."
        )
    return distances, falls


def _warp(distances: np.ndarray, falls: np.ndarray) -> np.ndarray:
    """The distance at each of the scores. The signed root of twice the fall is nearly straight, so it interpolates."""
    from scipy.interpolate import PchipInterpolator

    sides = []
    for own in falls:
        known = ~np.isnan(own)
        sides.append(
            np.array([distances[known], np.maximum.accumulate(np.sqrt(2 * own[known])) + 1e-9 * distances[known]])
        )
    knots, roots = np.hstack([-sides[0][:, ::-1], np.zeros((2, 1)), sides[1]])
    low, high = np.arcsinh(np.interp([-7, 7], roots, knots))
    x = np.sinh(np.linspace(low, high, 800))
    density = np.exp(-(PchipInterpolator(knots, roots)(x) ** 2) / 2)
    mass = np.cumsum(np.diff(x) * (density[1:] + density[:-1]))
    return np.interp(_SCORES, special.ndtri(np.minimum(mass[:-1] / mass[-1], 1 - 1e-16)), x[1:-1]) + 1e-3 * _SCORES


def _features(scores: np.ndarray, is_curved: bool) -> np.ndarray:
    """What a score's mean may depend on, in an order such that those made of the earlier scores come first."""
    tame, rows = np.clip(scores, -3, 3), [np.ones((1, scores.shape[1]))]
    for at in range(len(scores)):
        rows.append(scores[at : at + 1])
        if is_curved:
            rows.append(tame[at] * tame[: at + 1])
    return np.vstack(rows)


class _Link(NamedTuple):
    """One score given the earlier ones: the weights of the features in its mean, and of the scores in its log sd."""

    mean: np.ndarray
    log_sd: np.ndarray


def _log_sd_features(scores: np.ndarray) -> np.ndarray:
    return np.vstack([np.ones(scores.shape[1]), np.clip(scores, -2.5, 2.5)])


class Proposed(NamedTuple):
    """Points and their scores, as columns, with the proposal's log density at each point.

    The weights exp(`log_thinning`) would undo the heavier tails of the first step.
    """

    points: np.ndarray
    scores: np.ndarray
    log_density: np.ndarray
    log_thinning: np.ndarray


@dataclass(frozen=True)
class Proposal:
    """`warps[i]` is coordinate i at each of `_SCORES`. It is straight between them, and beyond them."""

    warps: np.ndarray
    links: list[_Link]
    is_curved: bool = False

    @classmethod
    def around(cls, log_density: LogDensity, peak: Peak) -> "Proposal":
        cov = np.linalg.inv(peak.curvature + 0.05 * np.eye(len(peak.point)))
        sds, (distances, falls) = np.sqrt(cov.diagonal()), _profile(log_density, peak, cov)
        warps = peak.point[:, None] + sds[:, None] * np.array([_warp(distances, own) for own in falls])
        inverse = np.linalg.inv(np.linalg.cholesky(cov / np.outer(sds, sds)))
        links = [
            _Link(np.append(0, -row[:at] / row[at]), np.append(-math.log(row[at]), np.zeros(at)))
            for at, row in enumerate(inverse)
        ]
        return cls(warps, links)

    def points(self, start: int, stop: int, seed: int = 0) -> Proposed:
        """The images of a run of one Sobol sequence."""
        normal = special.ndtri(sobol_points(stop, len(self.warps), seed)[start:].T.copy())
        base = np.sinh(_STRETCH * normal) / _STRETCH / (1 + _STRETCH**2 / 2)
        log_slopes = np.log(np.cosh(_STRETCH * normal) / (1 + _STRETCH**2 / 2))
        log_density = -(normal**2 / 2 + log_slopes + math.log(2 * math.pi) / 2).sum(axis=0)
        scores, log_thinning = np.empty(base.shape), (log_slopes + (normal**2 - base**2) / 2).sum(axis=0)
        for at, link in enumerate(self.links):
            log_sd = link.log_sd @ _log_sd_features(scores[:at])
            scores[at] = link.mean @ _features(scores[:at], self.is_curved) + np.exp(log_sd) * base[at]
            log_density -= log_sd
        step = _SCORES[1] - _SCORES[0]
        cells = np.clip((scores - _SCORES[0]) / step, 0, len(_SCORES) - 2).astype(int)
        slopes = np.take_along_axis(np.diff(self.warps), cells, axis=1) / step
        points = np.take_along_axis(self.warps, cells, axis=1) + slopes * (scores - _SCORES[cells])
        return Proposed(points, scores, log_density - np.log(slopes).sum(axis=0), log_thinning)

    def refitted(self, scores: np.ndarray, weights: np.ndarray) -> "Proposal":
        """With the triangular map fitted to weighted scores, by regressing each on those before it."""
        size, effective = len(scores), 1 / (weights @ weights)
        is_curved = effective > 8 * size * (size + 1)
        features, links = _features(scores, is_curved), []
        gram = (features * weights) @ features.T + np.eye(len(features)) / effective
        for at in range(size):
            used = 1 + at + (at * (at + 1) // 2 if is_curved else 0)
            mean = np.linalg.solve(gram[:used, :used], features[:used] @ (weights * scores[at]))
            squares, causes = (scores[at] - mean @ features[:used]) ** 2, _log_sd_features(scores[:at])
            log_sd = np.append(math.log(weights @ squares) / 2, np.zeros(at))
            information = 2 * (causes * weights) @ causes.T + 20 * np.eye(at + 1) / effective
            for _ in range(3):
                excess = np.minimum(squares * np.exp(-2 * log_sd @ causes), 30) - 1
                log_sd += np.linalg.solve(
                    information, causes @ (weights * excess) - 20 * np.append(0, log_sd[1:]) / effective
                )
            links.append(_Link(mean, log_sd))
        return Proposal(self.warps, links, is_curved)
