"""Least squares from many points at once. Each step is the closed form for the problem's tangent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesreg.optimise.objective import free_to_move
from bayesreg.results.route import blocks

_RIDGE = 1e-13


@dataclass(frozen=True)
class Separable:
    """A sum of `size` squared residuals, which are linear in the parameters at the positions `linear`.

    `slopes(points, wanted)` takes points as rows. It gives their residuals, and the derivatives of those by the wanted
    parameters, with the shape (point, parameter, residual). Costs that differ by less than `rounding` are equal.
    """

    slopes: Callable[[np.ndarray, Sequence[int]], tuple[np.ndarray, np.ndarray]]
    lower: np.ndarray
    upper: np.ndarray
    linear: list[int]
    size: int
    rounding: float

    @property
    def nonlinear(self) -> list[int]:
        return [at for at in range(len(self.lower)) if at not in self.linear]

    def residuals(self, points: np.ndarray) -> np.ndarray:
        return self.slopes(points, [])[0]

    def solved_at(self, point: np.ndarray) -> "Separable":
        """The same, with the data moved on to the curve of this point."""
        own = self.residuals(point[None])

        def slopes(points: np.ndarray, wanted: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
            residuals, jacobian = self.slopes(points, wanted)
            return residuals - own, jacobian

        return replace(self, slopes=slopes)


class Points(NamedTuple):
    """Rows of parameters, and the sum of squares at each, which is infinite where it is undefined."""

    values: np.ndarray
    costs: np.ndarray

    def take(self, rows: np.ndarray | slice | list[int]) -> "Points":
        return Points(self.values[rows], self.costs[rows])

    def ranked(self) -> "Points":
        """Those that are defined, from the best."""
        return self.take(np.argsort(self.costs, kind="stable")[: np.isfinite(self.costs).sum()])

    def joined(self, other: "Points") -> "Points":
        return Points(np.vstack([self.values, other.values]), np.append(self.costs, other.costs))


def _steps(gram: np.ndarray, gradient: np.ndarray, damping: np.ndarray | float, is_free: np.ndarray) -> np.ndarray:
    """−(gram + damping)⁻¹·gradient in the free coordinates, and zero where that is undefined."""
    diagonal = gram.diagonal(axis1=1, axis2=2)
    is_free = is_free & (diagonal > 0) & np.isfinite(diagonal + gradient + damping).all(axis=1, keepdims=True)
    units = np.where(is_free, (diagonal + damping) ** -0.5, 0)
    scaled = np.where(is_free[:, :, None] & is_free[:, None], gram * units[:, :, None] * units[:, None], 0)
    scaled.reshape(len(scaled), -1)[:, :: scaled.shape[1] + 1] = 1 + _RIDGE
    return -units * np.linalg.solve(scaled, np.where(is_free, units * gradient, 0)[:, :, None])[:, :, 0]


def with_best_linear(problem: Separable, points: np.ndarray, is_free: np.ndarray | None = None) -> Points:
    """The points with their linear parameters solved for exactly: all of them, or those that `is_free` marks."""
    points, costs, linear = points.copy(), np.empty(len(points)), problem.linear
    is_free = np.ones(points.shape, bool) if is_free is None else is_free
    for part in blocks(len(points), problem.size * (1 + len(linear)), 1 << 16):
        residuals, columns = problem.slopes(points[part], linear)
        if linear:
            old = points[part, linear]
            steps = _steps(columns @ columns.mT, np.matvec(columns, residuals), 0.0, is_free[part, linear])
            points[part, linear] = new = np.clip(old + steps, problem.lower[linear], problem.upper[linear])
            residuals = residuals + np.vecmat(new - old, columns)
        costs[part] = np.vecdot(residuals, residuals)
    return Points(points, np.where(costs < np.inf, costs, np.inf))


def normal_equations(problem: Separable, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """JJᵀ and J·r at each point."""
    count, width = points.shape
    gram, gradient = np.empty((count, width, width)), np.empty((count, width))
    for part in blocks(count, problem.size * width, 1 << 16):
        residuals, jacobian = problem.slopes(points[part], range(width))
        gram[part], gradient[part] = jacobian @ jacobian.mT, np.matvec(jacobian, residuals)
    return gram, gradient


def descend_together(
    problem: Separable, starts: np.ndarray, most: int, tolerance: float, is_free: np.ndarray | None = None
) -> Points:
    """Damped Gauss-Newton steps, each followed by the best linear parameters, for `most` steps.

    A point stops once a step promises less than the `tolerance`, in units of its mean squared residual.
    """
    is_free = np.ones(starts.shape, bool) if is_free is None else is_free
    values, costs = with_best_linear(problem, np.clip(starts, problem.lower, problem.upper), is_free)
    damping, units = np.full(len(values), 1e-4), np.zeros(values.shape)
    is_damped = np.isin(np.arange(values.shape[1]), problem.nonlinear)
    active = np.flatnonzero(costs < np.inf)
    for _ in range(most):
        if not len(active):
            break
        here, (gram, gradient) = values[active], normal_equations(problem, values[active])
        # A parameter whose effect has faded keeps some of its old damping, or it would leap away.
        units[active] = np.maximum(units[active] / 2, gram.diagonal(axis1=1, axis2=2) * is_damped)
        can_move = is_free[active] & free_to_move(here, gradient, problem.lower, problem.upper)
        steps = _steps(gram, gradient, damping[active, None] * units[active], can_move)
        trial = with_best_linear(problem, np.clip(here + steps, problem.lower, problem.upper), is_free[active])
        is_better = trial.costs < costs[active]
        is_small = ~(-np.vecdot(gradient, steps) > tolerance * costs[active] / problem.size + problem.rounding)
        # A step may be small only because of its damping.
        is_done = is_small & ((damping[active] < 1e-8) | ~is_better)
        values[active[is_better]], costs[active[is_better]] = trial.take(is_better)
        damping[active] = np.where(
            is_better, damping[active] / np.where(is_small, 1e5, 8), np.maximum(20 * damping[active], 1e-7)
        )
        active = active[~is_done]
    return Points(values, costs)
