"""Each model's loss, ½RSS plus the prior's penalty, on its parameters as named, for a descent."""

import math
from collections.abc import Callable

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.solvers.summary import Summary
from bayesreg.errors import InputError
from bayesreg.model.layout import Layout
from bayesreg.optimise.objective import Objective
from bayesreg.results.route import Mode


def _noise_sd(n: int, sigma: float | None, size: float) -> Callable[[float], float]:
    """The smaller of σ and the rms error, but no less than rounding can resolve in data of this size."""
    return lambda loss: max(min(math.sqrt(2 * loss / n), sigma or math.inf), 1e-8 * size)


def _compressed(summary: Summary, lead: int) -> np.ndarray:
    """A few rows of [1 X y] with the same weighted cross-products as all of them."""
    rows = summary.pooled_rows()
    rows[0, 1:] += rows[0, 0] * summary.shift
    return rows[:, 1 - lead :]


def _require_plain_noise(model: Layout) -> None:
    if model.has_noise_shape:
        raise InputError("A descent cannot fit noise that changes or correlates. Leave via out, or give weights.")


def linear_objective(given: Components, rows: Rows, mode: Mode) -> Objective:
    """The scales, and so each λ, are held where `given` has them."""
    form, n = given.form, len(rows)
    if form.model.groupings:
        raise InputError("A descent cannot fit a grouped term such as (1|g). Leave via out, or write C(g).")
    _require_plain_noise(form.model)
    data, penalty = _compressed(form.summary, form.first_slope), np.zeros((0, len(form.baseline.coef) + 1))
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
