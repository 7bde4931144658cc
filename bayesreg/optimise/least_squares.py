"""Non-linear least squares: cheap damped Gauss-Newton steps, and sturdier solvers when those are in doubt."""

import math
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from bayesreg.optimise.objective import differenced_hessian, free_to_move, inverse_root


@dataclass
class Residuals:
    """`values(x)` is the vector r. `slopes(x)` is r and its Jacobian, with one row for each parameter."""

    values: Callable[[np.ndarray], np.ndarray]
    slopes: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    lower: np.ndarray
    upper: np.ndarray

    def __post_init__(self) -> None:
        self.is_bounded = bool(np.isfinite(self.lower).any() or np.isfinite(self.upper).any())

    def inside(self, x: np.ndarray) -> np.ndarray:
        return np.clip(x, self.lower, self.upper) if self.is_bounded else x


class Solution(NamedTuple):
    """`cost` is Σr². `is_regular` means that the Jacobian there has full rank."""

    x: np.ndarray
    cost: float
    converged: bool
    is_regular: bool = False
    was_easy: bool = False


class _Linearised:
    """The normal equations at a point, over the coordinates that are free to move."""

    def __init__(self, problem: Residuals, x: np.ndarray) -> None:
        self.x = x
        self.r, self.jacobian = problem.slopes(x)
        self.cost, self.gradient = float(self.r @ self.r), self.jacobian @ self.r
        self.gram = self.jacobian @ self.jacobian.T
        self.is_finite = math.isfinite(self.cost + self.gram.trace())
        self.free = (
            free_to_move(x, self.gradient, problem.lower, problem.upper) if problem.is_bounded else None
        )
        if self.free is not None:
            self.gradient = self.gradient * self.free
            self.gram = self.gram * np.outer(self.free, self.free) + np.diag(1.0 * ~self.free)

    def damped_step(self, damping: np.ndarray) -> np.ndarray:
        _, step, failed = lapack.dposv(self.gram + np.diag(damping), -self.gradient)
        return step * math.nan if failed else step

    def root(self) -> tuple[np.ndarray, bool]:
        if self.free is None:
            return inverse_gram_root(self.jacobian, self.gram)
        root = np.zeros((len(self.x), self.free.sum()))
        root[self.free], is_regular = inverse_gram_root(self.jacobian[self.free]) if root.size else (0, True)
        return root, is_regular


def inverse_gram_root(jacobian: np.ndarray, gram: np.ndarray | None = None) -> tuple[np.ndarray, bool]:
    """S with SSᵀ = (JᵀJ)⁻¹, leaving out any direction that J lacks; and whether it lacks none."""
    gram = jacobian @ jacobian.T if gram is None else gram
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


def levenberg_marquardt(problem: Residuals, x: np.ndarray, most: int, damping: float = 1e-4) -> Solution:
    """Damped Gauss-Newton steps, until the cost has little left to lose."""
    here, refusals, growth = _Linearised(problem, x), 0, 2.0
    units = here.gram.diagonal() + 1e-300
    for steps in range(most):
        if not here.is_finite:
            return Solution(x, math.inf, False)
        step = here.damped_step(damping * units)
        moved = problem.inside(here.x + step)
        promised = -(2 * here.gradient + here.gram @ step) @ step
        if promised * len(here.r) <= 1e-3 * here.cost and damping < 1e-3:
            return _polish(problem, here)._replace(was_easy=steps < 25 and refusals < 4)
        if promised <= 1e-15 * here.cost or (moved == here.x).all():
            return _polish(problem, here)
        there = _Linearised(problem, moved)
        if there.is_finite and there.cost < here.cost:
            damping *= max(0.1, 1 - (2 * min((here.cost - there.cost) / promised, 1) - 1) ** 3)
            here, growth, units = there, 2.0, np.maximum(units / 4, there.gram.diagonal())
        else:
            damping, growth, refusals = max(damping, 1e-12) * growth, min(growth * 2, 1e6), refusals + 1
    return Solution(here.x, here.cost, False)


def _polish(problem: Residuals, here: _Linearised) -> Solution:
    """Undamped steps to the last digit. Rounding hides progress in the cost, so the gradient is the judge."""
    root, is_regular = here.root()
    previous, exact = math.inf, False
    best, least = here, math.inf
    for _ in range(40):
        along = here.gradient @ root
        distance = math.sqrt(along @ along)
        if distance < least:
            best, least = here, distance
        if distance > 0.3 * previous:
            if exact:
                break
            # Large residuals slow Gauss-Newton, or repel it. Newton's method has their curvature too.
            here, exact, size = best, True, 1e-4 * math.sqrt(best.cost / len(best.r)) + 1e-300
            hessian = differenced_hessian(lambda x: _Linearised(problem, x).gradient, here.x, size * root.T)
            if np.isfinite(hessian).all() and is_regular:
                root = root @ inverse_root(hessian / size**2)[0]
            previous = math.inf
            continue
        step = -root @ along
        if (np.abs(step) <= 1e-11 * np.abs(here.x)).all() or distance**2 * len(here.r) <= 1e-24 * here.cost:
            return Solution(problem.inside(here.x + step), here.cost, True, is_regular)
        there = _Linearised(problem, problem.inside(here.x + step))
        if not there.is_finite or there.cost > 1.01 * here.cost:
            break
        if not exact or (there.free is not None and (there.free != here.free).any()):
            root, is_regular = there.root()
        here, previous = there, distance
    step = np.abs(root @ (best.gradient @ root))
    converged = least**2 * len(best.r) <= 1e-8 * best.cost or (step <= 1e-9 * np.abs(best.x)).all()
    return Solution(best.x, best.cost, bool(converged), is_regular)


def _sturdy_runs(problem: Residuals, start: np.ndarray) -> Iterator[Solution]:
    from scipy.optimize import least_squares

    yield levenberg_marquardt(problem, start, 500, damping=10.0)
    runs = [("trf", 1.0), ("trf", "jac"), ("trf", np.where(start == 0, 1, np.abs(start)))]
    for method, scale in runs + [("lm", "jac")] * (not problem.is_bounded):
        try:
            with warnings.catch_warnings(action="ignore"):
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


def _best(solutions: list[Solution], start: np.ndarray) -> Solution:
    """The lowest. Of equals, such as mirror images, a finished one with the start's signs and nearest to it."""
    lowest = min(solution.cost for solution in solutions)
    units = np.where(start == 0, 1, np.abs(start))
    return min(
        (
            solution
            for solution in solutions
            if solution.cost <= lowest * (1 + 1e-7) + 1e-22 * solutions[0].cost or solution.cost <= lowest
        ),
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
        best = _best(found, start)
        if not (best.converged and best.is_regular):
            found += [levenberg_marquardt(problem, x, 200, 1.0) for x in scattered_starts(problem, start, 24)]
        return _best(found, start)._replace(was_easy=False)
