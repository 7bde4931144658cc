"""Each model's loss on its parameters as named, for a descent: ½RSS or minus the log likelihood, plus a penalty."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.density import CurveFit, curve_at
from bayesreg.direct.families.likelihood import Likelihood
from bayesreg.direct.generalised.design import coefficient_priors
from bayesreg.direct.generalised.newton import Local
from bayesreg.direct.linear.posterior import linear_values
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.terms.noise import NoiseValues
from bayesreg.errors import InputError
from bayesreg.model.layout import Layout
from bayesreg.optimise.objective import Objective
from bayesreg.results.route import Mode

# From rows and parameters to the predictor, and its Jacobian with a row for each parameter.
type Tangent = Callable[[Rows, np.ndarray], tuple[np.ndarray, np.ndarray]]
# From parameters to the priors' residuals, half of whose squares add up to the penalty, and their Jacobian.
type Penalty = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
type Bounds = tuple[np.ndarray, np.ndarray] | None


def _noise_sd(n: int, sigma: float | None, size: float) -> Callable[[float], float]:
    """The smaller of σ and the rms error, but no less than rounding can resolve in data of this size."""
    return lambda loss: max(min(math.sqrt(2 * loss / n), sigma or math.inf), 1e-8 * size)


def _require_no_groups(model: Layout) -> None:
    if model.groupings:
        raise InputError("A descent cannot fit a grouped term such as (1|g). Leave via out, or write C(g).")


def _require_plain_noise(model: Layout) -> None:
    if model.has_noise_shape:
        raise InputError("A descent cannot fit noise that changes or correlates. Leave via out, or give weights.")


def linear_objective(given: Components, rows: Rows, mode: Mode) -> Objective:
    """The scales, and so each λ, are held where `given` has them."""
    form, n = given.form, len(rows)
    _require_no_groups(form.model)
    _require_plain_noise(form.model)
    data = form.summary.unshifted_rows()[:, 1 - form.first_slope :]
    penalty = np.zeros((0, len(form.baseline.coef) + 1))
    for block in form.blocks:
        inverse = np.diag(1 / block.root) if block.root.ndim == 1 else np.linalg.inv(block.root)
        extra = np.zeros((len(inverse), penalty.shape[1]))
        extra[:, block.columns], extra[:, -1] = inverse, inverse @ form.baseline.coef[block.columns]
        penalty = np.vstack([penalty, extra * math.sqrt(block.penalty(given.theta))])
    every = np.vstack([data, penalty])
    design, target = np.ascontiguousarray(every[:, :-1]), every[:, -1]

    def gradient(coef: np.ndarray, batch: np.ndarray | None) -> np.ndarray:
        if batch is None:
            return (design @ coef - target) @ design
        X = rows.X[batch]
        errors = X @ coef[form.first_slope :] + (coef[0] if form.first_slope else 0) - rows.y[batch]
        errors += 0 if rows.offset is None else rows.offset[batch]
        errors *= 1 if rows.weights is None else rows.weights[batch]
        share = (penalty[:, :-1] @ coef - penalty[:, -1]) @ penalty[:, :-1] * (len(batch) / n)
        return np.concatenate([[errors.sum()] * form.first_slope, errors @ X]) + share

    def loss(coef: np.ndarray) -> float:
        return float(np.sum((design @ coef - target) ** 2) / 2)

    return Objective(loss, gradient, n, lambda _: design, _noise_sd(n, mode.sigma, float(np.linalg.norm(target))))


def family_objective(
    model: Layout, rows: Rows, noise: NoiseValues, tangent: Tangent, penalty: Penalty, bounds: Bounds = None
) -> Objective:
    """Minus the log likelihood, plus the `penalty`. The noise's parameters are held at the values in `noise`."""
    whole = Likelihood(model, rows)

    def loss(x: np.ndarray) -> float:
        residuals = penalty(x)[0]
        total = residuals @ residuals / 2 - whole.total(tangent(rows, x)[0], noise)
        return math.inf if np.isnan(total) else float(total)

    def gradient(x: np.ndarray, batch: np.ndarray | None) -> np.ndarray:
        own = whole if batch is None else Likelihood(model, rows.take(batch))
        (predictor, jacobian), (residuals, slopes) = tangent(own.rows, x), penalty(x)
        return slopes @ residuals * (len(own.rows) / len(rows)) - jacobian @ own.working(predictor, noise).slopes

    def curvature_root(x: np.ndarray) -> np.ndarray:
        predictor, jacobian = tangent(rows, x)
        return np.hstack([jacobian * np.sqrt(whole.scoring_weights(predictor, noise)), penalty(x)[1]]).T

    return Objective(loss, gradient, len(rows), curvature_root, lambda _: 1.0, bounds)


def generalised_objective(mode: Local, rows: Rows) -> Objective:
    """Of a linear model, with θ held where the `mode` has it."""
    model, first = mode.joint.design.model, int(mode.joint.design.model.intercept)
    _require_no_groups(model)
    sets = [
        np.column_stack([own.rows, own.targets]) / np.exp(own.log_sd(mode.theta)) for own in coefficient_priors(model)
    ]
    priors = np.vstack([np.empty((0, len(model.names) + 1)), *sets])

    def tangent(own: Rows, coef: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return linear_values(model, own, coef[None])[0], np.vstack([np.ones((first, len(own))), own.X.T])

    return family_objective(
        model, rows, mode.noise, tangent, lambda coef: (priors[:, :-1] @ coef - priors[:, -1], priors[:, :-1].T)
    )


def family_curve_objective(fit: CurveFit, noise: NoiseValues) -> Objective:
    def tangent(rows: Rows, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (fit.curve if rows is fit.rows else curve_at(fit.model, rows)).slopes(theta)

    bounds = (fit.lower, fit.upper) if fit.is_bounded else None
    return family_objective(fit.model, fit.rows, noise, tangent, partial(fit.prior_rows, sigma=1.0), bounds)


def curve_objective(fit: CurveFit, sigma: float) -> Objective:
    problem, n = fit.residuals(sigma), len(fit.rows)
    _require_plain_noise(fit.model)

    def gradient(theta: np.ndarray, batch: np.ndarray | None) -> np.ndarray:
        if batch is None:
            errors, jacobian = problem.slopes(theta)
            return jacobian @ errors
        # The prior's residuals enter squared, so this σ gives the batch its share of them.
        errors, jacobian = (
            CurveFit(fit.model, fit.rows.take(batch)).residuals(sigma * math.sqrt(len(batch) / n)).slopes(theta)
        )
        return jacobian @ errors

    return Objective(
        lambda theta: float(np.sum(problem.values(theta) ** 2) / 2),
        gradient,
        n,
        lambda theta: problem.slopes(theta)[1].T,
        _noise_sd(
            n,
            sigma if fit.penalised or not fit.model.unknown_scales else None,
            1e15 * math.sqrt(fit.rounding),
        ),
        (fit.lower, fit.upper) if problem.is_bounded else None,
    )
