"""Leave-one-out predictive densities, with no draws. They are as exact as the posterior of θ is.

Under serial errors the other rows include both neighbours in time. Given those, a row is again one observation of a
linear function of the coefficients, with noise of its own, so the same formulas hold.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.data.series import Order, in_steps
from bayesreg.direct.families.normal import log_predictive_density
from bayesreg.direct.integrators.lattice import may_hold_mass, survey
from bayesreg.direct.linear import landmarks
from bayesreg.direct.linear.by_importance import ByImportance
from bayesreg.direct.linear.observations import Neighbour, predicted
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.linear.weighing import OnGrid
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.solvers.summary import reduce_rows
from bayesreg.errors import InputError, locate
from bayesreg.model.layout import LinearLayout

# Below this, 1 − leverage has lost too many digits to divide by.
_LEAST_ROOM = 1e-6
# Without a row, the scales may move toward the rim of the grid. With more mass than this on it, some lies beyond.
_MOST_DOUBT = 5e-9
# Scales that the grid leaves out have e⁻²⁵ of the mass. They can matter only to a row that lifts their log by this.
_LEAST_LIFT = 6.0
# Weighted points stand in for θ without a row while that row leaves them this share of their effective number.
_LEAST_OVERLAP = 0.5
_MOST_CELLS = 10_000_000


class _Fitted(NamedTuple):
    """The rows; and under serial errors, for each side, every row's neighbour there and the steps to it."""

    rows: Rows
    neighbours: list[tuple[np.ndarray, np.ndarray]]

    @classmethod
    def of(cls, model: LinearLayout, rows: Rows) -> "_Fitted":
        if not model.serial or not rows.series:
            return cls(rows.coded_by(model.levels), [])
        order = Order.of(rows.series)
        place, steps = np.argsort(order.rows), in_steps(order.gaps, model.serial.step)
        before, after = (np.roll(order.rows, 1), steps), (np.roll(order.rows, -1), np.roll(steps, -1))
        return cls(rows.coded_by(model.levels), [(at[place], own[place]) for at, own in (before, after)])


class _Errors(NamedTuple):
    """Rows by values of the scales: the squared residual, and the variances of the fitted value and of the noise."""

    squared: np.ndarray
    variance: np.ndarray
    noise: np.ndarray

    @classmethod
    def at(cls, components: Components, fitted: "_Fitted", part: slice) -> "_Errors":
        rows = fitted.rows.take(part)
        neighbours = [Neighbour(fitted.rows.take(at[part]), steps[part]) for at, steps in fitted.neighbours]
        mean, variance, noise = predicted(components, rows, rows.weights, neighbours)
        return cls((rows.y[:, None] - mean) ** 2, variance, noise)

    @property
    def room(self) -> np.ndarray:
        """1 − leverage."""
        return np.maximum(1 - self.variance / self.noise, _LEAST_ROOM)

    def log_density_without(self) -> np.ndarray:
        """log p(yᵢ | the other rows, the scales)."""
        room = self.room
        return log_predictive_density(self.squared / room**2, self.noise / room)


def _in_closed_form(errors: _Errors, df: float) -> tuple[np.ndarray, np.ndarray]:
    """Each row's log density under the fit, and without it; the second is NaN where it needs a refit."""
    squared, noise, room = errors.squared, errors.noise, errors.room
    within = log_predictive_density(squared, errors.variance + noise, df)[:, 0]
    if df <= 1:
        return within, np.full(len(within), np.nan)
    left = 1 - squared / room / noise / df
    shrink = np.maximum(left, _LEAST_ROOM) / (1 - 1 / df)
    without = log_predictive_density(squared / room**2, noise * shrink / room, df - 1)
    return within, np.where(np.minimum(left, room) > _LEAST_ROOM, without, np.nan)[:, 0]


def _by_reweighting(errors: _Errors, weights: np.ndarray, rim: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The same for a mixture, where the posterior of θ without a row is the full one over that row's density."""
    log_weights = np.log(np.maximum(weights, 1e-300))
    reweighted = log_weights - errors.log_density_without()
    peak = reweighted.max(axis=1, keepdims=True)
    mass = np.exp(reweighted - peak)
    total = mass.sum(axis=1)
    doubt = np.einsum("ik,ik->i", mass, errors.room <= _LEAST_ROOM) / total
    if rim is None:
        is_sound = (doubt < 1e-4) & (total**2 * (weights @ weights) > _LEAST_OVERLAP * np.vecdot(mass, mass))
    else:
        is_sound = doubt + mass @ rim / total < _MOST_DOUBT
    within = log_predictive_density(errors.squared, errors.variance + errors.noise) + log_weights
    top = within.max(axis=1, keepdims=True)
    fitted = top[:, 0] + np.log(np.exp(within - top).sum(axis=1))
    return fitted, np.where(is_sound, -peak[:, 0] - np.log(total), np.nan)


def _by_leverage(posterior: LinearPosterior, fitted: _Fitted) -> np.ndarray:
    rows = fitted.rows
    weighing, components, weights = posterior.weighing, posterior.components, posterior.weights
    # Among few rows, one can move θ far enough to need more points than the mixture has.
    if isinstance(weighing, ByImportance) and len(rows) * len(weighing.sample) < _MOST_CELLS:
        components, weights = weighing.components_at(weighing.sample.weights)
    rim, scores = weighing.lattice.rim if isinstance(weighing, OnGrid) else None, np.empty((2, len(rows)))
    for part in components.row_blocks(len(rows)):
        errors = _Errors.at(components, fitted, part)
        scores[:, part] = (
            _by_reweighting(errors, weights, rim) if posterior.is_mixture else _in_closed_form(errors, posterior.df)
        )
    return scores


def _suspects(posterior: LinearPosterior, fitted: _Fitted, without: np.ndarray, is_refitted: np.ndarray) -> np.ndarray:
    """The rows whose absence would do most for scales that lie off the grid.

    Where a prior conflicts with the data, removing one row can raise a second mode far from the first. Leaving out
    row i multiplies the posterior at given scales by p(yᵢ | rest)/p(yᵢ | rest, scales). If the row with the largest
    such lift raises no mode there, no other does.
    """
    if not isinstance(posterior.weighing, OnGrid):
        return np.zeros(0, int)
    nodes, heights = survey(posterior.space.log_density, landmarks.ranges(posterior.space))
    components = Components(posterior.solver, posterior.space.theta(nodes), heights.size)
    largest, row_of_largest = np.zeros(heights.size), np.zeros(heights.size, int)
    for part in components.row_blocks(len(fitted.rows)):
        with np.errstate(all="ignore"):
            lifts = without[part, None] - _Errors.at(components, fitted, part).log_density_without()
        lifts[is_refitted[part]] = 0
        own = lifts.max(axis=0)
        is_larger = own > largest
        largest[is_larger], row_of_largest[is_larger] = own[is_larger], part.start + lifts[:, is_larger].argmax(axis=0)
    could_matter = may_hold_mass(heights + largest.reshape(heights.shape), posterior.weighing.lattice.values.max())
    return np.unique(row_of_largest[could_matter.ravel() & (largest > _LEAST_LIFT)])


def _by_refit(posterior: LinearPosterior, rows: Rows, row: int) -> float:
    """log p(y) − log p(y without the row), with an integral of its own."""
    others = rows.take(np.arange(len(rows)) != row)
    summary, model = reduce_rows(others), posterior.space.model
    if not summary.n and not len(model.flat_columns) and all(p.proper for p in model.unknown_scales.values()):
        return posterior.log_normaliser
    try:
        if not summary.n:
            raise InputError("It has leverage 1.")
        rest = replace(model, groupings=tuple(replace(own, levels=summary.levels[own.name]) for own in model.groupings))
        if model.fixed_effects and rest.n_effects < model.n_effects:
            raise InputError("It has leverage 1.")
        return posterior.log_normaliser - LinearPosterior(Solver(summary, rest, rows=others)).log_normaliser
    except InputError as error:
        raise InputError(
            f"The other rows cannot predict {locate(rows.labels, [row])} at all, so there is no leave-one-out "
            f"score. Without it: {error}"
        ) from None


def leave_one_out(posterior: LinearPosterior, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
    """For each row, log p(yᵢ | all rows) and log p(yᵢ | the other rows)."""
    coded = _Fitted.of(posterior.model, rows)
    within, without = _by_leverage(posterior, coded)
    is_refitted = np.isnan(without)
    without[is_refitted] = [_by_refit(posterior, rows, int(row)) for row in np.flatnonzero(is_refitted)]
    is_confirmed = False
    while not is_confirmed:
        suspects = _suspects(posterior, coded, without, is_refitted)
        refits = [_by_refit(posterior, rows, int(row)) for row in suspects]
        is_confirmed = np.allclose(without[suspects], refits, rtol=1e-12, atol=3e-8)
        without[suspects], is_refitted[suspects] = refits, True
    return within, without
