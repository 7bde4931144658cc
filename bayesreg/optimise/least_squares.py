"""Non-linear least squares: cheap damped Gauss-Newton steps, and sturdier solvers when those are in doubt."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesreg.optimise.objective import differenced_hessian, free_to_move, inverse_root
from bayesreg.threads import no_warnings

_EASY_STEPS = 20


@dataclass
class Residuals:
    """`values(x)` is the vector r. `slopes(x)` is r and its Jacobian, with one row for each parameter.

    Costs that differ by less than `rounding` are equal.
    """

    values: Callable[[np.ndarray], np.ndarray]
    slopes: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    lower: np.ndarray
    upper: np.ndarray
    rounding: float = 0.0

    def __post_init__(self) -> None:
        self.is_bounded = max(self.lower) > -math.inf or min(self.upper) < math.inf

    def inside(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, self.lower, self.upper) if self.is_bounded else x


class Solution(NamedTuple):
    """`cost` is Σr². `root` has root·rootᵀ ≈ (JᵀJ)⁻¹, and is None unless J has full rank."""

    x: np.ndarray
    cost: float
    converged: bool
    root: np.ndarray | None = None
    was_easy: bool = False

    @property
    def is_regular(self) -> bool:
        return self.root is not None


def _gram(jacobian: np.ndarray) -> np.ndarray:
    # BLAS's matrix product is slow for a few very long rows.
    is_thin = len(jacobian) < 6 and jacobian.shape[1] > 5000
    return np.array([jacobian @ row for row in jacobian]) if is_thin else jacobian @ jacobian.T


class _Linearised:
    """The normal equations at a point, over the coordinates that are free to move."""

    def __init__(self, problem: Residuals, x: np.ndarray) -> None:
        self.x = x
        self.r, self.jacobian = problem.slopes(x)
        self.cost, self.gradient = float(self.r @ self.r), self.jacobian @ self.r
        self.gram = _gram(self.jacobian)
        self.is_finite = math.isfinite(self.cost + self.gram.trace())
        self.free = free_to_move(x, self.gradient, problem.lower, problem.upper) if problem.is_bounded else None
        if self.free is not None:
            self.gradient = self.gradient * self.free
            self.gram = self.gram * np.outer(self.free, self.free) + np.diag(1.0 * ~self.free)

    def damped_step(self, damping: np.ndarray) -> np.ndarray:
        damped = self.gram.copy()
        damped.flat[:: len(damped) + 1] += damping
        _, step, failed = lapack.dposv(damped, -self.gradient)
        return step * math.nan if failed else step

    @cached_property
    def root(self) -> tuple[np.ndarray, bool]:
        if self.free is None:
            return inverse_gram_root(self.jacobian, self.gram)
        root = np.zeros((len(self.x), self.free.sum()))
        root[self.free], is_regular = inverse_gram_root(self.jacobian[self.free]) if root.size else (0, True)
        return root, is_regular


def inverse_gram_root(jacobian: np.ndarray, gram: np.ndarray | None = None) -> tuple[np.ndarray, bool]:
    """S with SSᵀ = (JᵀJ)⁻¹, leaving out any direction that J lacks; and whether it lacks none."""
    gram = _gram(jacobian) if gram is None else gram
    factor, failed = lapack.dpotrf(gram)
    if not failed:
        root = lapack.dtrtri(factor)[0]
        if gram.diagonal() @ (root * root).sum(axis=1) < 1e6:
            return root, True
    axes, singular = scaled_spectrum(jacobian)
    return axes / np.where(singular > 0, singular, np.inf), bool(singular.all())


def scaled_spectrum(jacobian: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Axes and singular values once each parameter's row has unit length. A negligible value is zero."""
    units = np.linalg.norm(jacobian, axis=1)
    units[units < 1e-150] = np.inf
    padded = np.vstack([jacobian.T / units, np.zeros((len(units), len(units)))])
    _, singular, axes = np.linalg.svd(np.linalg.qr(padded, mode="r"))
    return axes.T / np.where(np.isinf(units), 1, units)[:, None], singular * (singular > 1e-11)


def levenberg_marquardt(problem: Residuals, x: np.ndarray, most: int, damping: float = 1e-2) -> Solution:
    """Damped Gauss-Newton steps, until the cost has little left to lose."""
    here, growth = _Linearised(problem, x), 4.0
    units = here.gram.diagonal() + 1e-300
    for steps in range(most):
        if not here.is_finite:
            return Solution(x, math.inf, False)
        step = here.damped_step(damping * units)
        moved = problem.inside(here.x + step)
        promised = -(2 * here.gradient + here.gram @ step) @ step
        is_near = promised * len(here.r) <= 0.1 * here.cost + problem.rounding * 1e12 and damping < 1e-3
        # It is near only if the damping is not what keeps the step short.
        if is_near and (np.sum((here.gradient @ here.root[0]) ** 2) <= 2 * promised or promised <= 1e-15 * here.cost):
            return _polish(problem, here)._replace(was_easy=steps < _EASY_STEPS)
        if promised <= 1e-15 * here.cost or (moved == here.x).all():
            return _polish(problem, here)
        there = _Linearised(problem, moved)
        if there.is_finite and there.cost < here.cost:
            damping *= max(0.1, 1 - (2 * min((here.cost - there.cost) / promised, 1) - 1) ** 3)
            here, growth, units = there, 4.0, np.maximum(units / 4, there.gram.diagonal())
        else:
            damping, growth = max(damping, 1e-12) * growth, min(growth * 2, 1e6)
    return Solution(here.x, here.cost, False)


def _finished(x: np.ndarray, near: _Linearised, converged: bool) -> Solution:
    root, is_regular = near.root
    return Solution(x, near.cost, converged, root if is_regular else None)


def _newton_root(problem: Residuals, here: _Linearised) -> np.ndarray:
    """Large residuals slow Gauss-Newton, or repel it. Newton's method has their curvature too."""
    root, size = here.root[0], 1e-4 * math.sqrt(here.cost / len(here.r)) + 1e-300
    hessian = differenced_hessian(lambda x: _Linearised(problem, x).gradient, here.x, size * root.T)
    return root @ inverse_root(hessian / size**2)[0] if np.isfinite(hessian).all() else root


def _polish(problem: Residuals, here: _Linearised) -> Solution:
    """Undamped steps to the last digit. Rounding hides progress in the cost, so the gradient is the judge."""
    best, least, ceiling = here, math.inf, 1.001 * here.cost + 100 * problem.rounding
    for is_newton in (False, True):
        here, newton_root = best, _newton_root(problem, best) if is_newton else None
        distances = [math.inf] * 3
        while here.is_finite and len(distances) < 50:
            along = here.gradient @ here.root[0]
            distances.append(math.sqrt(along @ along))
            step = -(here.root[0] @ along if newton_root is None else newton_root @ (here.gradient @ newton_root))
            if here.cost <= ceiling:
                best, least = (here, distances[-1]) if distances[-1] < least else (best, least)
                if (np.abs(step) <= 1e-10 * np.abs(here.x)).all() or least**2 * len(here.r) <= 1e-24 * here.cost:
                    last = _finished(problem.inside(here.x + step), here, True)
                    return last._replace(cost=max(here.cost - distances[-1] ** 2, 0.0))
            # In a curved valley one step can look worse, so progress is judged over three.
            if distances[-1] > 0.05 * distances[-4]:
                break
            here = _Linearised(problem, problem.inside(here.x + step))
    step = np.abs(best.root[0] @ (best.gradient @ best.root[0]))
    is_small = least**2 <= max(1e-10 * best.cost / len(best.r), problem.rounding)
    converged = is_small or (step <= 1e-9 * np.abs(best.x)).all()
    return _finished(best.x, best, bool(converged))


def _sturdy_runs(problem: Residuals, start: np.ndarray) -> Iterator[Solution]:
    from scipy.optimize import least_squares

    yield levenberg_marquardt(problem, start, 500, damping=10.0)
    runs = [("trf", 1.0), ("trf", "jac"), ("trf", np.where(start == 0, 1, np.abs(start)))]
    for method, scale in runs + [("lm", "jac")] * (not problem.is_bounded):
        try:
            with no_warnings():
                end = least_squares(
                    problem.values,
                    start,
                    lambda x: problem.slopes(x)[1].T,
                    (problem.lower, problem.upper),
                    method,
                    x_scale=scale,
                    gtol=1e-15,
                    max_nfev=1000,
                ).x
        except (ValueError, np.linalg.LinAlgError):  # A Jacobian that is not finite ends that run alone.
            continue
        yield levenberg_marquardt(problem, end, 200, damping=1e-10)


def scattered_starts(problem: Residuals, start: np.ndarray, n: int) -> np.ndarray:
    """Repeatable starts: uniform between two bounds, and otherwise within a factor of ten or so."""
    rng = np.random.default_rng(0)
    spread = np.linspace(0.2, 2, n)[:, None] * rng.standard_normal((n, len(start)))
    starts = np.where(start == 0, spread, start * np.exp(spread))
    boxed = np.isfinite(problem.upper - problem.lower)
    starts[:, boxed] = rng.uniform(problem.lower[boxed], problem.upper[boxed], (n, boxed.sum()))
    return problem.inside(starts)


def _best(solutions: list[Solution], start: np.ndarray, rounding: float) -> Solution:
    """The lowest. Of equals, such as mirror images, a finished one with the start's signs and nearest to it."""
    lowest = min(solution.cost for solution in solutions)
    units = np.where(start == 0, 1, np.abs(start))
    return min(
        (solution for solution in solutions if solution.cost <= lowest * (1 + 1e-7) + 100 * rounding),
        key=lambda s: (
            not s.converged,
            (s.x * start < 0).sum(),
            np.abs(np.arcsinh(s.x / units * 10) - np.arcsinh(start / units * 10)).sum().round(3),
        ),
    )


def solve(problem: Residuals, start: np.ndarray) -> Solution:
    """The minimum that `start` leads to."""
    with np.errstate(all="ignore"):
        found = [levenberg_marquardt(problem, start, 60)]
        if found[0].converged and found[0].is_regular and found[0].was_easy:
            return found[0]
        found += _sturdy_runs(problem, start)
        best = _best(found, start, problem.rounding)
        if not (best.converged and best.is_regular):
            found += [levenberg_marquardt(problem, x, 200, 1.0) for x in scattered_starts(problem, start, 24)]
        return _best(found, start, problem.rounding)._replace(was_easy=False)
