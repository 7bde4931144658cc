"""Exact leave-one-out predictive densities, with no draws."""

import math
from dataclasses import replace

import numpy as np
from scipy import special

from bayesreg.data.cells import locate
from bayesreg.data.rows import Rows
from bayesreg.direct.linear.form import Form
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.linear.summary import reduce_rows
from bayesreg.errors import InputError

# Below this, 1 − leverage has lost too many digits to divide by.
_LEAST_ROOM = 1e-6
# Without a row, the scales may move toward the rim of the grid. With more mass than this on it, some lies beyond.
_MOST_DOUBT = 5e-9


def _log_density(squared_error: np.ndarray, variance: np.ndarray, df: float) -> np.ndarray:
    if df == math.inf:
        return -(squared_error / variance + np.log(2 * math.pi * variance)) / 2
    constant = math.log(special.poch(df / 2, 0.5)) - np.log(df * math.pi * variance) / 2
    return constant - (df + 1) / 2 * np.log1p(squared_error / variance / df)


def _by_leverage(posterior: LinearPosterior, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log density under the fit, and without it; the second is NaN where it needs a refit."""
    mean, variance = posterior.components.moments(posterior.form.at_rows(rows))
    noise = posterior.components.noise_variance
    if rows.weights is not None:
        noise = np.multiply.outer(noise, 1 / rows.weights).T
    squared, weights, df = (rows.y[:, None] - mean) ** 2, posterior.weights, posterior.df
    exact_room = 1 - variance / noise
    room = np.maximum(exact_room, _LEAST_ROOM)
    within = _log_density(squared, variance + noise, df)
    if not posterior.lattice:
        if df <= 1:
            return within[:, 0], np.full(len(rows), np.nan)
        left = 1 - squared / room / noise / df
        shrink = np.maximum(left, _LEAST_ROOM) / (1 - 1 / df)
        without = _log_density(squared / room**2, noise * shrink / room, df - 1)
        return within[:, 0], np.where(np.minimum(left, exact_room) > _LEAST_ROOM, without, np.nan)[:, 0]
    # The posterior of the scales without a row is the full one over that row's density.
    log_weights = np.log(np.maximum(weights, 1e-300))
    reweighted = log_weights - _log_density(squared / room**2, noise / room, df)
    peak = reweighted.max(axis=1, keepdims=True)
    mass = np.exp(reweighted - peak)
    total = mass.sum(axis=1)
    doubt = (mass @ posterior.lattice.rim + np.einsum("ik,ik->i", mass, exact_room < _LEAST_ROOM)) / total
    within += log_weights
    top = within.max(axis=1, keepdims=True)
    fitted = top[:, 0] + np.log(np.exp(within - top).sum(axis=1))
    return fitted, np.where(doubt < _MOST_DOUBT, -peak[:, 0] - np.log(total), np.nan)


def _by_refit(posterior: LinearPosterior, rows: Rows, row: int) -> float:
    """log p(y) − log p(y without the row), with a quadrature of its own."""
    others = rows.take(np.arange(len(rows)) != row)
    others.groups = others.groups and others.groups.in_use()
    summary, model = reduce_rows(others), posterior.model.conditioned(posterior.chosen)
    if not summary.n and not len(model.flat_columns) and all(p.proper for p in model.unknown_scales.values()):
        return posterior.log_normaliser
    try:
        if not summary.n or (model.fixed_effects and len(summary.totals) < len(model.levels)):
            raise InputError("It has leverage 1.")
        rest = LinearPosterior(Form(summary, replace(model, levels=summary.levels or ())))
    except InputError as error:
        raise InputError(
            f"The other rows cannot predict {locate(rows.labels, [row])} at all, so there is no leave-one-out "
            f"score. Without it: {error}"
        ) from None
    return posterior.log_normaliser - rest.log_normaliser


def leave_one_out(posterior: LinearPosterior, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each row, log p(yᵢ | all rows) and log p(yᵢ | the other rows)."""
    (within, without), coded = np.empty((2, len(rows))), rows.coded_by(posterior.model.levels)
    for part in posterior.components.row_blocks(len(rows)):
        within[part], without[part] = _by_leverage(posterior, coded.take(part))
    for row in np.flatnonzero(np.isnan(without)):
        without[row] = _by_refit(posterior, rows, int(row))
    return within, without
