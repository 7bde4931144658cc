"""Exact leave-one-out predictive densities, with no draws."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.direct.lattice import may_hold_mass, survey
from bayesreg.direct.linear.components import Components
from bayesreg.direct.linear.form import Form
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.linear.summary import reduce_rows
from bayesreg.errors import InputError, locate

# Below this, 1 − leverage has lost too many digits to divide by.
_LEAST_ROOM = 1e-6
# Without a row, the scales may move toward the rim of the grid. With more mass than this on it, some lies beyond.
_MOST_DOUBT = 5e-9
# Scales that the grid leaves out have e⁻²⁵ of the mass. They can matter only to a row that lifts their log by this.
_LEAST_LIFT = 6.0


def _log_density(squared_error: np.ndarray, variance: np.ndarray, df: float) -> np.ndarray:
    if df == math.inf:
        return -(squared_error / variance + np.log(2 * math.pi * variance)) / 2
    constant = math.log(special.poch(df / 2, 0.5)) - np.log(df * math.pi * variance) / 2
    return constant - (df + 1) / 2 * np.log1p(squared_error / variance / df)


class _Errors(NamedTuple):
    """Rows by values of the scales: the squared residual, and the variances of the fitted value and of the noise."""

    squared: np.ndarray
    variance: np.ndarray
    noise: np.ndarray

    @classmethod
    def at(cls, components: Components, rows: Rows) -> "_Errors":
        mean, variance = components.moments(components.form.at_rows(rows))
        noise = components.noise_variance
        if rows.weights is not None:
            noise = np.multiply.outer(noise, 1 / rows.weights).T
        return cls((rows.y[:, None] - mean) ** 2, variance, noise)

    @property
    def room(self) -> np.ndarray:
        """1 − leverage."""
        return np.maximum(1 - self.variance / self.noise, _LEAST_ROOM)

    def log_density_without(self) -> np.ndarray:
        """log p(yᵢ | the other rows, the scales)."""
        room = self.room
        return _log_density(self.squared / room**2, self.noise / room, math.inf)


def _by_leverage(posterior: LinearPosterior, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log density under the fit, and without it; the second is NaN where it needs a refit."""
    errors, df = _Errors.at(posterior.components, rows), posterior.df
    squared, noise, room = errors.squared, errors.noise, errors.room
    within = _log_density(squared, errors.variance + noise, df)
    if not posterior.lattice:
        if df <= 1:
            return within[:, 0], np.full(len(rows), np.nan)
        left = 1 - squared / room / noise / df
        shrink = np.maximum(left, _LEAST_ROOM) / (1 - 1 / df)
        without = _log_density(squared / room**2, noise * shrink / room, df - 1)
        return within[:, 0], np.where(np.minimum(left, room) > _LEAST_ROOM, without, np.nan)[:, 0]
    # The posterior of the scales without a row is the full one over that row's density.
    log_weights = np.log(np.maximum(posterior.weights, 1e-300))
    reweighted = log_weights - errors.log_density_without()
    peak = reweighted.max(axis=1, keepdims=True)
    mass = np.exp(reweighted - peak)
    total = mass.sum(axis=1)
    doubt = (mass @ posterior.lattice.rim + np.einsum("ik,ik->i", mass, room <= _LEAST_ROOM)) / total
    within += log_weights
    top = within.max(axis=1, keepdims=True)
    fitted = top[:, 0] + np.log(np.exp(within - top).sum(axis=1))
    return fitted, np.where(doubt < _MOST_DOUBT, -peak[:, 0] - np.log(total), np.nan)


def _suspects(posterior: LinearPosterior, rows: Rows, without: np.ndarray, is_refitted: np.ndarray) -> np.ndarray:
    """The rows whose absence would do most for scales that lie off the grid.

    Where a prior conflicts with the data, removing one row can raise a second mode far from the first. Leaving out
    row i multiplies the posterior at given scales by p(yᵢ | rest)/p(yᵢ | rest, scales). If the row with the largest
    such lift raises no mode there, no other does.
    """
    if not posterior.lattice:
        return np.zeros(0, int)
    nodes, heights = survey(posterior.space.log_density, posterior.space.ranges())
    components = Components(posterior.form, posterior.space.point(nodes), heights.size)
    largest, row_of_largest = np.zeros(heights.size), np.zeros(heights.size, int)
    for part in components.row_blocks(len(rows)):
        with np.errstate(all="ignore"):
            lifts = without[part, None] - _Errors.at(components, rows.take(part)).log_density_without()
        lifts[is_refitted[part]] = 0
        own = lifts.max(axis=0)
        is_larger = own > largest
        largest[is_larger], row_of_largest[is_larger] = own[is_larger], part.start + lifts[:, is_larger].argmax(axis=0)
    could_matter = may_hold_mass(heights + largest.reshape(heights.shape), posterior.lattice.values.max())
    return np.unique(row_of_largest[could_matter.ravel() & (largest > _LEAST_LIFT)])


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
    is_refitted = np.isnan(without)
    without[is_refitted] = [_by_refit(posterior, rows, int(row)) for row in np.flatnonzero(is_refitted)]
    is_confirmed = False
    while not is_confirmed:
        suspects = _suspects(posterior, coded, without, is_refitted)
        refits = [_by_refit(posterior, rows, int(row)) for row in suspects]
        is_confirmed = np.allclose(without[suspects], refits, rtol=1e-12, atol=3e-8)
        without[suspects], is_refitted[suspects] = refits, True
    return within, without
