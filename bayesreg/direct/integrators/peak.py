"""Climbs a smooth log density by Newton's method, with all the differences of one step in one evaluation."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from bayesreg.direct.solvers.kernels import eigen, inverse_triangle, triangular
from bayesreg.direct.theta import Values
from bayesreg.errors import ConvergenceError

# It takes an array for each coordinate, and the arrays broadcast together.
type LogDensity = Callable[[Sequence[np.ndarray]], Values]

_LONGEST_STEP = 2.0
_MOST_STEPS = 300


class Peak(NamedTuple):
    """`curvature` is minus the Hessian there, made positive."""

    point: np.ndarray
    height: float
    curvature: np.ndarray

    @property
    def cov(self) -> np.ndarray:
        """Of its normal approximation, with no sd past about 4."""
        return np.linalg.inv(self.curvature + 0.05 * np.eye(len(self.point)))

    @property
    def log_mass(self) -> float:
        """Up to a constant."""
        return self.height + np.linalg.slogdet(self.cov)[1] / 2

    def is_apart_from(self, other: "Peak") -> bool:
        gap = other.point - self.point
        return bool(max(gap @ self.curvature @ gap, gap @ other.curvature @ gap) > 4)


def heights(log_density: LogDensity, points: np.ndarray) -> np.ndarray:
    """At each column of `points`, with −∞ where the density is undefined."""
    with np.errstate(all="ignore"):
        values = log_density(list(points)) + np.zeros(points.shape[1])
    return np.where(np.isfinite(values), values, -np.inf)


@cache
def _stencil(size: int, is_wide: bool) -> tuple[np.ndarray, np.ndarray]:
    """Offsets, as columns; and the map from the values there to the gradient and then the rows of the Hessian.

    A wide stencil has two more points on each axis, for a gradient of the fourth order.
    """
    units, pairs = np.eye(size), list(itertools.combinations(range(size), 2))
    far = [*2 * units, *-2 * units] if is_wide else []
    offsets = np.array([np.zeros(size), *units, *-units, *(units[i] + units[j] for i, j in pairs), *far]).T
    weights = np.zeros((1 + size, size, offsets.shape[1]))
    for i in range(size):
        if is_wide:
            weights[0, i, [1 + i, 1 + size + i, i - 2 * size, i - size]] = 8 / 12, -8 / 12, -1 / 12, 1 / 12
        else:
            weights[0, i, [1 + i, 1 + size + i]] = 0.5, -0.5
        weights[1 + i, i, [0, 1 + i, 1 + size + i]] = -2, 1, 1
    for at, (i, j) in enumerate(pairs, 1 + 2 * size):
        weights[1 + i, j, [0, 1 + i, 1 + j, at]] = weights[1 + j, i, [0, 1 + i, 1 + j, at]] = 1, -1, -1, 1
    return offsets, weights


def climb(log_density: LogDensity, start: np.ndarray, rounding: float, tolerance: float = 1e-9) -> Peak:
    """The peak that lies uphill of `start`, once a step promises to gain less than the `tolerance`.

    The coordinates should be such as logs, in which a step of 1 is long. `rounding` is the error in the density.
    Differences are taken along axes that the last curvature makes alike. The first axis moves only the first
    coordinate, since a change in that one, σ, often costs nothing.
    """
    offsets, weights = _stencil(len(start), is_wide=max(10 * rounding, tolerance) <= 1e-9)
    spacing, tolerance = max(2e-3, 3 * rounding ** (1 / 3)), max(tolerance, 10 * rounding)
    inverse_axes, radius = 10 * np.eye(len(start)), _LONGEST_STEP
    point, trial, height = start, start, -np.inf
    for count in range(_MOST_STEPS):
        if count > _MOST_STEPS / 6:  # Only a ridge that is all but level takes so long.
            tolerance = max(tolerance, min(1.1 * tolerance, 1e-5))
        values = heights(log_density, trial[:, None] + spacing * inverse_triangle(inverse_axes) @ offsets)
        if values[0] >= height - 4 * rounding and values.min() > -np.inf:
            point, height, radius = trial, values[0], min(2 * radius, _LONGEST_STEP)
            slopes = weights @ (values - height) @ inverse_axes
            bends, directions = eigen(-inverse_axes.T @ slopes[1:] / spacing**2)
            gradient, firmness = slopes[0] @ directions / spacing, np.maximum(np.abs(bends), 1e-12)
            inverse_axes = triangular(np.sqrt(firmness + 1)[:, None] * directions.T)
        elif height == -np.inf:
            raise ConvergenceError("The posterior's density is not finite where its search begins. Use br.sample.")
        else:
            radius = np.abs((trial - point) @ directions).max() / 4
        step = np.clip(gradient / firmness, -radius, radius)
        gain = step @ (gradient - bends * step / 2)
        if gain < tolerance < -bends[0] * radius**2 / 2 and bends[0] < -1e-3:
            step[0] = radius  # A saddle, such as an sd of exactly zero, has no slope to follow.
        elif gain < tolerance:
            return Peak(point + directions @ step, height + gain, (directions * firmness) @ directions.T)
        trial = point + directions @ step
    raise ConvergenceError("The search for the most probable sds did not settle. Use br.sample, or firmer priors.")


def climb_from_each(
    log_density: LogDensity, starts: Sequence[np.ndarray], rounding: float, tolerance: float = 1e-9
) -> list[Peak]:
    """The peaks, from the highest. Only the first start, which should be the likeliest, must lead to one."""
    peaks = [climb(log_density, starts[0], rounding, tolerance)]
    for start in starts[1:]:
        with contextlib.suppress(ConvergenceError):
            peaks.append(climb(log_density, start, rounding, tolerance))
    return sorted(peaks, key=lambda peak: -peak.height)
