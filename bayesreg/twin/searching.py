"""The twin's own search for a curve's best mode: its own arithmetic and differences, ranked by PyMC's density."""

from collections.abc import Sequence

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.model.layout import CurveLayout
from bayesreg.model.noise import CV, LOG_SIGMA, RHO
from bayesreg.optimise.batch import Separable
from bayesreg.optimise.least_squares import Residuals, solve
from bayesreg.optimise.mirrors import Mirrors
from bayesreg.optimise.scatter import Scatter
from bayesreg.optimise.search import sample_of_rows, search
from bayesreg.twin.description import Description
from bayesreg.twin.draws import fitted_function
from bayesreg.twin.readable import log_densities
from bayesreg.twin.working import ROUGH_NU, Working, first_working, robust_spread, working_at

_RANKED = 8
_REWEIGHTINGS = 8


def _least_squares(model: CurveLayout, rows: Rows, working: Working) -> Separable:
    roots = np.sqrt(working.weights * (1 if rows.weights is None else rows.weights))
    linear = model.linear_among(range(len(model.names)))

    def residuals(points: np.ndarray) -> np.ndarray:
        return (fitted_function(model, rows, points).T - working.y) * roots

    def slopes(points: np.ndarray, wanted: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
        here, jacobian = residuals(points), np.empty((len(points), len(wanted), len(rows)))
        for row, at in enumerate(wanted):
            sizes = np.abs(points[:, at, None])
            steps = 1 + sizes if at in linear else 1e-7 * np.where(sizes == 0, 1, sizes)
            jacobian[:, row] = (residuals(points + steps * np.eye(points.shape[1])[at]) - here) / steps
        return here, jacobian

    rounding = 1e-30 * float(np.sum((working.y * roots) ** 2)) + 1e-300
    lower, upper = np.array(model.bounds).T
    return Separable(slopes, lower, upper, linear, len(rows), rounding)


def _with_rough_noise(model: CurveLayout, rows: Rows, problem: Separable, theta: np.ndarray) -> np.ndarray:
    errors = problem.residuals(theta[None])
    spread = max(robust_spread(errors) if model.family.parameter else float(np.sqrt(np.mean(errors**2))), 1e-100)
    guesses = {"sigma": spread, LOG_SIGMA: np.log(spread), CV: spread / np.sqrt(np.mean(rows.y**2))}
    guesses[RHO] = np.mean(model.serial.bounds) if model.serial else 0.0
    if parameter := model.family.parameter:
        least = model.unknown_scales[parameter].support[0] if parameter in model.unknown_scales else 0.0
        guesses[parameter] = least + (ROUGH_NU if model.family.has_sigma else spread**-2)
    return np.append(theta, [guesses.get(name, 0.0) for name in model.printed_theta_names])


def _solved(problem: Separable, start: np.ndarray) -> np.ndarray:
    residuals = Residuals(
        lambda x: problem.residuals(x[None])[0],
        lambda x: tuple(own[0] for own in problem.slopes(x[None], range(len(start)))),
        problem.lower,
        problem.upper,
    )
    return solve(residuals, start).x


def _reweighted(model: CurveLayout, rows: Rows, problem: Separable, theta: np.ndarray) -> np.ndarray:
    """From a minimum of the least squares `problem`, to near a peak of the family's own likelihood."""
    for _ in range(0 if model.is_gaussian else _REWEIGHTINGS):
        working = working_at(model, rows, _with_rough_noise(model, rows, problem, theta))
        if not np.isfinite(working).all():
            break
        theta = _solved(_least_squares(model, rows, working), theta)
    return theta


@np.errstate(all="ignore")
def own_minima(model: CurveLayout, rows: Rows, starts: np.ndarray) -> np.ndarray:
    """Rows of parameters, from the least sum of squares. Each is the mirror image that is to be reported."""
    some = rows.take(sample_of_rows(rows.y, len(model.names)))
    problem = _least_squares(model, some, first_working(model, some))
    scatter = Scatter(model, rows.X, rows.observed_means, problem.linear)
    found, mirrors = search(problem, scatter, starts, seed=1).values[:_RANKED], Mirrors(problem, scatter)
    preferred = [mirrors.preferred(own, lambda points: np.zeros(len(points))) for own in found]
    return np.reshape([_reweighted(model, some, problem, own) for own in preferred], found.shape)


@np.errstate(all="ignore")
def rough_mode(description: Description, model: CurveLayout, start: np.ndarray, is_local: bool) -> np.ndarray:
    """Every parameter, near enough to the mode for PyMC's optimiser, which alone is easily lost."""
    rows = description.rows
    problem = _least_squares(model, rows, first_working(model, rows))
    if is_local:
        found = _reweighted(model, rows, problem, _solved(problem, start))[None]
    else:
        found = own_minima(model, rows, start[None])
    points = np.array([_with_rough_noise(model, rows, problem, own) for own in [*found, start]])
    return points[np.argmax(np.nan_to_num(log_densities(description, points), nan=-np.inf))]
