"""The mode that one start leads to, by repeating weighted least squares until the noise and the curve agree."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.density import CurveFit
from bayesreg.errors import ConvergenceError, InputError, locate
from bayesreg.optimise.batch import Points, descend_together
from bayesreg.optimise.least_squares import Solution, inverse_gram_root, levenberg_marquardt, solve

_SAMPLE_ROWS = 2000

# From a fit, the sd of its whitened errors and a start, to its least squares.
type Minimiser = Callable[[CurveFit, float, np.ndarray], Solution]


@dataclass(frozen=True)
class CurveMode:
    """Parameters, with the best `noise` for them. `fit` has that noise's shape. `known_root` is any that came free."""

    fit: CurveFit
    theta: np.ndarray
    noise: dict[str, float]
    rss: float
    converged: bool = True
    known_root: np.ndarray | None = None

    @classmethod
    def at(cls, fit: CurveFit, theta: np.ndarray, converged: bool = True) -> "CurveMode":
        fitted = fit.curve.values(theta)
        rss = fit.rss(fitted)
        noise = fit.noise.best(fitted, rss)
        return cls(fit.at(noise, fitted), theta, noise, rss, converged)

    @property
    def sigma(self) -> float:
        """Of the whitened errors. It is never so small as to drown the priors in rounding."""
        return max(float(self.fit.noise.scale(self.noise)), math.sqrt(self.fit.rounding / len(self.fit.rows)))

    @property
    def values(self) -> np.ndarray:
        """Every parameter, as printed."""
        return np.hstack([self.theta, *self.fit.noise.printed(self.noise)])

    @cached_property
    def height(self) -> float:
        """The log joint density."""
        floored = self.noise if self.fit.model.is_reweighted else self.noise | {"sigma": self.sigma}
        return float(self.fit.log_joint(np.hstack([self.theta, *self.fit.noise.printed(floored)])[None])[0])

    @cached_property
    def jacobian(self) -> np.ndarray:
        """With a row for each prior. A parameter between two bounds is proper without the data's help."""
        fit = self.fit
        boxed = np.isfinite(fit.upper - fit.lower) & [prior.proper for prior in fit.model.priors]
        return np.hstack(
            [fit.weighted.slopes(self.theta, self.sigma)[1], np.diag(self.sigma / (fit.upper - fit.lower))[:, boxed]]
        )

    @cached_property
    def _root(self) -> tuple[np.ndarray, bool]:
        if self.known_root is not None:
            return self.known_root, True
        if not np.isfinite(self.jacobian).all():
            return np.zeros((len(self.theta), len(self.theta))), False
        return inverse_gram_root(self.jacobian)

    @property
    def root(self) -> np.ndarray:
        """S with SSᵀ = (JᵀJ)⁻¹, which is the covariance if σ were 1."""
        return self._root[0]

    @property
    def is_regular(self) -> bool:
        return self._root[1]

    @property
    def sds(self) -> np.ndarray:
        return self.sigma * np.sqrt(np.vecdot(self.root, self.root))

    @property
    def log_mass(self) -> float:
        """By Laplace's approximation, up to a constant."""
        return self.height + np.linalg.slogdet(self.sigma * self.root)[1]


def require_enough_rows(fit: CurveFit) -> None:
    free = len(fit.lower) - sum(prior.proper for prior in fit.model.priors)
    if len(fit.rows) < free:
        raise InputError(f"Too few rows: {len(fit.rows)} cannot determine {free} parameters. Add rows, or priors.")


def require_start(fit: CurveFit) -> None:
    """For a method that cannot search."""
    require_enough_rows(fit)
    values = fit.curve.values(fit.start)
    if not np.isfinite(values).all():
        bad = np.flatnonzero(~np.isfinite(values))
        raise InputError(
            f"At the start, {dict(zip(fit.model.parameters, fit.start.tolist()))}, the curve is "
            f"{values[bad[0]]} in {locate(fit.rows.labels, bad)}. Choose a start where it is finite."
        )


def some_rows(fit: CurveFit) -> np.ndarray | slice:
    """Of long data, a sample."""
    if len(fit.rows) < 5 * _SAMPLE_ROWS:
        return slice(None)
    return np.random.default_rng(0).choice(len(fit.rows), _SAMPLE_ROWS, replace=False)


def on_rows(fit: CurveFit, chosen: np.ndarray | slice) -> CurveFit:
    """For least squares alone: some rows with the weights that they have now, and no priors or serial errors."""
    rows, roots = fit.rows, fit.whitening.roots
    weights, offset = (
        None if roots is None else roots[chosen] ** 2,
        None if rows.offset is None else rows.offset[chosen],
    )
    return CurveFit(
        fit.model.likelihood_only().as_normal(), Rows(rows.X[chosen], fit.targets[chosen], weights, offset=offset)
    )


def _head_start(fit: CurveFit, start: np.ndarray) -> Solution | None:
    """On long data, solve a sample of the rows first. That stands only if all the rows then bear it out."""
    if isinstance(chosen := some_rows(fit), slice) or fit.penalised or fit.model.has_noise_shape:
        return None
    rough = levenberg_marquardt(on_rows(fit, chosen).residuals(1.0), start, 60)
    if rough.root is None or not rough.converged:
        return None
    sd = np.linalg.norm(rough.root, axis=1) * math.sqrt(rough.cost / _SAMPLE_ROWS)
    if not ((sd < 0.1 * np.abs(rough.x)) | fit.curve.tape.is_linear).all():
        return None
    full = levenberg_marquardt(fit.residuals(1.0), rough.x, 10, damping=1e-12)
    return full if full.converged and full.is_regular and (np.abs(full.x - rough.x) <= 5 * sd).all() else None


def quickly(fit: CurveFit, sigma: float, start: np.ndarray) -> Solution:
    """From a start that may be good. If it is not, a search will follow."""
    return _head_start(fit, start) or levenberg_marquardt(fit.residuals(sigma), start, 60)


def sturdily(fit: CurveFit, sigma: float, start: np.ndarray) -> Solution:
    """From a start that must serve."""
    return _head_start(fit, start) or solve(fit.residuals(sigma), start)


def from_nearby(fit: CurveFit, sigma: float, start: np.ndarray) -> Solution:
    return levenberg_marquardt(fit.residuals(sigma), start, 40, damping=1e-10)


def _onto_a_kink(fit: CurveFit, sigma: float, found: Solution) -> Solution:
    """A breakpoint's best place is often at a row, where no derivative vanishes. A pattern search needs none."""
    problem, here = fit.separable(sigma), Points(found.x[None], np.array([found.cost]))
    moves = np.kron([[1], [-1]], np.eye(len(found.x))[problem.nonlinear])
    size = 1e-3 * (np.abs(found.x) + 1e-3 * np.abs(found.x[problem.nonlinear]).max())
    for _ in range(200):
        tried = descend_together(problem, here.values + size * moves, 4, 1e-12, moves == 0).ranked()
        if tried.costs[:1].sum() and tried.costs[0] < here.costs[0] * (1 - 1e-14):
            here, size = tried.take([0]), 2 * size
        elif (size := size / 8).max() < 1e-11 * np.abs(found.x).max():
            return Solution(here.values[0], float(here.costs[0]), True)
    return found


def _finished(minimise: Minimiser, fit: CurveFit, sigma: float, start: np.ndarray) -> Solution:
    found = minimise(fit, sigma, start)
    is_stuck = not found.converged and found.cost < math.inf and fit.curve.tape.has_kinks
    return _onto_a_kink(fit, sigma, found) if is_stuck and not all(fit.curve.tape.is_linear) else found


def first_sigma(fit: CurveFit) -> float:
    """Small, to let the data speak. A large σ can hold θ in a poorer mode at the prior's peak."""
    if not fit.penalised or not (fit.model.unknown_scales or fit.model.has_noise_shape):
        return fit.noise.given.get("sigma", 1.0)
    return 1e-3 * float(np.std(fit.whitening(fit.targets)) or 1)


def _uphill(mode: CurveMode, found: Solution, length: float) -> CurveMode:
    """A step toward what was found, with the best noise for it. It is halved until the density does not fall."""
    fit = mode.fit
    for _ in range(30):
        theta = np.clip(found.x + (length - 1) * (found.x - mode.theta), fit.lower, fit.upper)
        moved, length = CurveMode.at(fit, theta, found.converged), length / 2
        if not fit.model.is_reweighted or moved.height >= mode.height - 1e-9:
            break
    return moved


def settle(fit: CurveFit, start: np.ndarray, sigma: float, minimise: Minimiser, tolerance: float = 3e-8) -> CurveMode:
    """Minimise over θ at a given noise, until that noise is also the best for the result.

    It ends when a round moves the curve by less than the `tolerance`, in sds.
    """
    found = _finished(minimise, fit, sigma, start)
    if not found.cost < math.inf:
        raise ConvergenceError(f"The curve or its derivatives are not finite at {start}. Try another start, or bounds.")
    if not fit.model.has_noise_shape and not fit.penalised:
        root = None if fit.is_bounded or not found.was_easy else found.root
        return CurveMode(fit, found.x, {"sigma": fit.noise.best_sigma(found.cost)}, found.cost, found.converged, root)
    mode = CurveMode.at(fit, found.x, found.converged)
    if not (fit.model.has_noise_shape or fit.model.unknown_scales):
        return mode
    length, last_change = 1.0, None
    for count in range(200):
        found = _finished(minimise, mode.fit, mode.sigma, mode.theta)
        change = mode.fit.whitening(fit.curve.values(found.x) - fit.curve.values(mode.theta))
        if change @ change <= (tolerance * mode.sigma) ** 2 + 100 * mode.fit.rounding:
            return CurveMode.at(fit, found.x, found.converged)
        if fit.model.is_proportional and last_change is not None:
            # Where the curve sets the noise, whole steps overshoot or creep. This is Aitken's length for them.
            bend = last_change - change
            length = float(np.clip(length * (last_change @ bend) / (bend @ bend + 1e-300), 0.1, 2))
        moved = _uphill(mode, found, length)
        # A curve that runs away never stops moving, and rounding in the noise can keep any from it.
        if moved.height - mode.height < (1e-14 if found.converged else 1e-4) or (count > 8 and not found.converged):
            return moved
        mode, last_change = moved, change
    return replace(mode, converged=False)


def is_convincing(mode: CurveMode) -> bool:
    """Whether it explains most of y, and leaves residuals no larger than the scatter between neighbouring rows."""
    if not (mode.converged and mode.is_regular):
        return False
    fit = mode.fit if isinstance(chosen := some_rows(mode.fit), slice) else on_rows(mode.fit, chosen)
    y, roots = fit.rows.y, 1.0 if fit.whitening.roots is None else fit.whitening.roots
    errors, gaps = fit.whitening(fit.curve.values(mode.theta) - y), (y - np.mean(y)) * roots
    squares, changes = errors @ errors, np.diff(errors[np.lexsort(fit.rows.X.T)] if fit.rows.X.size else errors)
    # Half of Durbin and Watson's statistic is 1 ± 1/√n for independent errors.
    is_white = changes @ changes / 2 >= squares * max(1 - 2.5 / math.sqrt(len(y)), 0.4)
    return bool(squares <= 1e8 * fit.rounding or (is_white and squares < 0.25 * (gaps @ gaps)))
