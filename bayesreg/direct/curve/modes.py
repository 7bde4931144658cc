"""The MLE and the MAP of a non-linear model."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.curve.determinacy import levels_off, require_noise, runaways, undetermined, unidentified
from bayesreg.errors import ConvergenceError, InputError, locate
from bayesreg.optimise.least_squares import (
    Solution,
    inverse_gram_root,
    levenberg_marquardt,
    scattered_starts,
    solve,
)
from bayesreg.results.route import Mode

# A 95% profile interval holds the values within this much of the peak log likelihood.
_PROFILE_DROP = 1.92
_SAMPLE_ROWS = 2000


class CurveMode(NamedTuple):
    """`unit_sd` is the standard error of each parameter if σ were 1."""

    theta: np.ndarray
    sigma: float
    rss: float
    unit_sd: np.ndarray

    def as_mode(self, fit: CurveFit) -> Mode:
        return Mode(fit.model, np.append(self.theta, [self.sigma] * len(fit.model.theta_names)), self.rss)


def require_start(fit: CurveFit) -> None:
    free = len(fit.start) - sum(prior.proper for prior in fit.model.priors)
    if len(fit.rows) < free:
        raise InputError(f"Too few rows: {len(fit.rows)} cannot determine {free} parameters. Add rows, or priors.")
    with np.errstate(all="ignore"):
        values = fit.curve.values(fit.start)
    if not np.isfinite(values).all():
        bad = np.flatnonzero(~np.isfinite(values))
        raise InputError(
            f"At the start, {dict(zip(fit.model.parameters, fit.start.tolist()))}, the curve is "
            f"{values[bad[0]]} in {locate(fit.rows.labels, bad)}. Choose a start where it is finite."
        )


def alternate(
    fit: CurveFit,
    start: np.ndarray,
    sigma: float,
    minimise: Callable[[float, np.ndarray], np.ndarray],
    tolerance: float,
) -> None:
    """Minimise over θ at a given σ, until that σ is also the best for the result. Priors make them interact."""
    theta = start
    for _ in range(500):
        theta = minimise(sigma, theta)
        if not (fit.penalised and fit.model.unknown_scales):
            return
        previous, sigma = sigma, fit.best_sigma(max(fit.rss(theta), fit.rounding))
        if abs(sigma / previous - 1) < tolerance:
            return
    raise ConvergenceError("The mode of sigma did not settle. Give sigma as a number, or use br.sample.")


def _first_sigma(fit: CurveFit) -> float:
    """Small, to let the data speak. A large σ can hold θ in a poorer mode at the prior's peak."""
    if not (fit.penalised and fit.model.unknown_scales):
        return fit.best_sigma(1.0)
    return 1e-3 * float(np.std(fit.weighted(fit.rows.y)) or 1)


def _head_start(fit: CurveFit, start: np.ndarray) -> Solution | None:
    """On long data, solve a sample of the rows first. That stands only if all the rows then bear it out."""
    if len(fit.rows) < 5 * _SAMPLE_ROWS or fit.penalised:
        return None
    chosen = np.random.default_rng(0).integers(len(fit.rows), size=_SAMPLE_ROWS)
    rough = solve(CurveFit(fit.model, replace(fit.rows, index=None).take(chosen)).residuals(1.0), start)
    if rough.root is None or not rough.converged:
        return None
    sd = np.linalg.norm(rough.root, axis=1) * math.sqrt(rough.cost / _SAMPLE_ROWS)
    if not ((sd < 0.1 * np.abs(rough.x)) | fit.curve.tape.is_linear).all():
        return None
    with np.errstate(all="ignore"):
        full = levenberg_marquardt(fit.residuals(1.0), rough.x, 10, damping=1e-12)
    return full if full.converged and full.is_regular and (np.abs(full.x - rough.x) <= 5 * sd).all() else None


def _descend_from(fit: CurveFit, start: np.ndarray) -> CurveMode:
    solutions = []

    def minimise(sigma: float, theta: np.ndarray) -> np.ndarray:
        solutions.append(_head_start(fit, theta) or solve(fit.residuals(sigma), theta))
        return solutions[-1].x

    alternate(fit, start, _first_sigma(fit), minimise, 1e-11)
    theta, rss, converged, root, was_easy = solutions[-1]
    if converged and was_easy and root is not None and not fit.is_bounded and not fit.penalised:
        return CurveMode(theta, fit.best_sigma(rss), rss, np.sqrt((root * root).sum(axis=1)))
    return examine(fit, theta, converged)


def examine(fit: CurveFit, theta: np.ndarray, converged: bool = True) -> CurveMode:
    """The mode at θ, unless the data leave a parameter free or the search did not finish."""
    with np.errstate(all="ignore"):
        rss = fit.rss(theta)
        sigma = fit.best_sigma(rss)
        jacobian = fit.residuals(max(sigma, 1e-150)).slopes(theta)[1]
    if fit.penalised:
        require_noise(fit, rss)
    if not np.isfinite(jacobian).all():
        raise ConvergenceError(f"The curve's derivatives are not finite at {theta}. Try another start, or bounds.")
    # A parameter between two bounds is proper without the data's help.
    boxed = np.isfinite(fit.upper - fit.lower) & [prior.proper for prior in fit.model.priors]
    if boxed.any():
        jacobian = np.hstack([jacobian, np.diag(max(sigma, 1e-150) / (fit.upper - fit.lower))[:, boxed]])
    root, is_regular = inverse_gram_root(jacobian)
    if runaway := runaways(fit, theta, sigma, is_settled=converged and is_regular):
        raise undetermined(fit, runaway, "the fit is as good or better as it grows without limit")
    if not is_regular:
        raise undetermined(
            fit, unidentified(fit, jacobian), "unidentified, since the curve is the same for other values"
        )
    if not converged:
        raise ConvergenceError(
            f"The fit did not converge, and ended at {dict(zip(fit.model.parameters, theta.tolist()))}. "
            "Try another start, starts=20, or priors."
        )
    return CurveMode(theta, sigma, rss, np.linalg.norm(root, axis=1))


def find_modes(fit: CurveFit, starts: int = 1) -> list[CurveMode]:
    """The distinct modes that the start, and `starts` − 1 scattered others, lead to. The best is first."""
    require_start(fit)
    if starts == 1:
        return [_descend_from(fit, fit.start)]
    others = scattered_starts(fit.residuals(1.0), fit.start, starts - 1)
    origins = [fit.start, *(x for x in others if fit.rss(x) < math.inf)]
    modes: list[CurveMode] = []
    failures = []
    for origin in origins:
        try:
            mode = _descend_from(fit, origin)
        except (InputError, ConvergenceError) as error:
            failures.append(error)
            continue
        near = 1e-3 * mode.sigma * mode.unit_sd + 1e-7 * np.abs(mode.theta)
        if not any((np.abs(mode.theta - other.theta) <= near).all() for other in modes):
            modes.append(mode)
    if not modes:
        raise failures[0]
    return sorted(modes, key=lambda mode: -round(fit.height(mode.theta), 6))


def standard_errors(fit: CurveFit, mode: CurveMode) -> np.ndarray:
    """s·√diag((JᵀJ)⁻¹); but infinite where the 95% profile interval has no end."""
    spare = len(fit.rows) - len(mode.theta)
    sd = mode.sigma if not fit.model.unknown_scales else math.sqrt(mode.rss / spare) if spare else math.nan
    errors = sd * mode.unit_sd
    for at, is_linear in enumerate(fit.curve.tape.is_linear):
        is_vague = not is_linear and errors[at] > 0.2 * abs(mode.theta[at])
        if is_vague and levels_off(fit, mode.theta, sd, at, errors[at], _PROFILE_DROP):
            errors[at] = math.inf
    return errors
