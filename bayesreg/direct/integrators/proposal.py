"""Points that follow a posterior closely, and their density.

They begin as *scores*, which are near standard normal one by one. A warp of each score then gives it the skew and the
tails of its own coordinate, such as the long left tail of the log of an sd that may be zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.integrators.mixture import Part, fitted_mixture, mixture_points
from bayesreg.direct.integrators.peak import LogDensity, Peak, heights
from bayesreg.direct.integrators.sobol import run_of
from bayesreg.direct.integrators.triangular import Triangular
from bayesreg.errors import ConvergenceError

# Distances from the peak, in sds of its normal approximation. Each stage is tried only where the last left any mass.
_STAGES = ((1.0, 2.0, 3.3, 5.0), (7.5, 11.0), (18.0, 30.0, 55.0), (110.0, 250.0, 600.0))
_LEAST_FALL = 16.0
_SCORES = np.linspace(-5, 5, 161)
# A mixture's warp, about its centre. It takes in tails as long as that of the log of an sd, in any direction.
_LOGISTIC = special.log_ndtr(_SCORES) - special.log_ndtr(-_SCORES)
# For `own_warps`: where a profile is read, how much of its shape is taken, and the sd and the mean that matter.
_GRID, _OWN_SHAPE = np.sinh(np.linspace(-4, 4, 101)), 0.8
_WIDER, _OFF_CENTRE = 1.15, 0.12
_PARTS = 8
_MOST_FITTED = 8192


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


def warped(warps: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns of scores as points, with the log of the map's Jacobian."""
    step = _SCORES[1] - _SCORES[0]
    cells = np.clip((scores - _SCORES[0]) / step, 0, len(_SCORES) - 2).astype(int)
    slopes = np.take_along_axis(np.diff(warps), cells, axis=1) / step
    return np.take_along_axis(warps, cells, axis=1) + slopes * (scores - _SCORES[cells]), np.log(slopes).sum(axis=0)


def own_warps(log_density: LogDensity, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Of coordinates that are thought to be standard normal: which ones their profiles describe better, and the warps.

    A profile that is off centre and no wider depends on the other coordinates, and is passed over. Those also blur any
    cliff in a profile, so a little of a normal's shape is kept.
    """
    logs = heights(log_density, np.kron(np.eye(size), _GRID)).reshape(size, -1)
    density = np.exp(logs - logs.max(axis=1, keepdims=True))
    masses = np.cumsum(np.diff(_GRID) * (density[:, 1:] + density[:, :-1]), axis=1)
    scores = special.ndtri(np.clip(masses / masses[:, -1:], 1e-12, 1 - 1e-12))
    warps, weights = (
        np.array([np.interp(_SCORES, own, _GRID[1:]) for own in scores]),
        special.softmax(-(_SCORES**2) / 2),
    )
    means = warps @ weights[:, None]
    sds = np.sqrt((warps - means) ** 2 @ weights[:, None])
    is_better = ((sds > _WIDER) | (np.abs(means) < _OFF_CENTRE))[:, 0]
    return is_better, (_OWN_SHAPE * warps + (1 - _OWN_SHAPE) * (means + sds * _SCORES))[is_better]


def _logistic_scores(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of a mixture's warp, and that warp's slope there."""
    cells = np.clip(np.searchsorted(_LOGISTIC, distances) - 1, 0, len(_SCORES) - 2)
    slopes = np.diff(_LOGISTIC)[cells] / np.diff(_SCORES)[cells]
    return _SCORES[cells] + (distances - _LOGISTIC[cells]) / slopes, slopes


class Proposed(NamedTuple):
    """Points and their scores, as columns, with the proposal's log density at each point.

    The weights exp(`log_thinning`) would undo any tails that were made heavier on purpose. Under them, the rows of
    `normals` are independent standard normals. A mixture has no such rows.
    """

    points: np.ndarray
    scores: np.ndarray
    log_density: np.ndarray
    log_thinning: np.ndarray
    normals: np.ndarray


@dataclass(frozen=True)
class Proposal:
    """`warps[i]` is coordinate i at each of `_SCORES`. It is straight between them, and beyond them."""

    warps: np.ndarray
    source: Triangular | list[Part]

    @classmethod
    def around(cls, log_density: LogDensity, peaks: Sequence[Peak]) -> "Proposal":
        """The first peak is the one with the most mass."""
        point, cov = peaks[0].point, peaks[0].cov
        sds = np.sqrt(cov.diagonal())
        if len(peaks) > 1:
            parts = []
            for own in peaks:
                scores, slopes = _logistic_scores(own.point - point)
                parts.append(Part(1 / len(peaks), scores, 1.5 * np.linalg.cholesky(own.cov) / slopes[:, None], 4.0))
            return cls(point[:, None] + _LOGISTIC, parts)
        distances, falls = _profile(log_density, peaks[0], cov)
        warps = point[:, None] + sds[:, None] * np.array([_warp(distances, own) for own in falls])
        return cls(warps, Triangular.normal(cov / np.outer(sds, sds)))

    @property
    def is_mixture(self) -> bool:
        return not isinstance(self.source, Triangular)

    def points(self, start: int, stop: int, seed: int = 0) -> Proposed:
        """The images of a run of one Sobol sequence."""
        if isinstance(self.source, Triangular):
            scores, log_density, log_thinning, normals = self.source.points(start, stop, seed)
        else:
            rows, log_density = mixture_points(self.source, start, stop, seed)
            scores, log_thinning, normals = rows.T, np.zeros(len(rows)), np.empty((0, len(rows)))
        points, log_slopes = warped(self.warps, scores)
        return Proposed(points, scores, log_density - log_slopes, log_thinning, normals)

    def refitted(self, points: np.ndarray, scores: np.ndarray, weights: np.ndarray, as_mixture: bool) -> "Proposal":
        """A mixture stays one, and keeps a little of its old parts, so that it cannot lose a mode."""
        if isinstance(self.source, Triangular) and not as_mixture:
            return Proposal(self.warps, Triangular.fitted(scores, weights))
        centre, (used, shares) = self.warps[:, len(_SCORES) // 2, None], run_of(weights, slice(0, _MOST_FITTED))
        scores = _logistic_scores(points[:, used] - centre)[0]
        parts = fitted_mixture(scores.T, shares, _PARTS, np.full(len(scores), 1.2))
        if isinstance(self.source, Triangular):
            return Proposal(centre + _LOGISTIC, parts)
        old = sorted(self.source, key=lambda part: part.share)[-_PARTS:]
        kept = [part._replace(share=0.15 / len(old)) for part in old]
        return Proposal(self.warps, [*(part._replace(share=0.85 * part.share) for part in parts), *kept])
