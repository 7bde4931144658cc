"""The joint mode of a linear model. With every prior flat, that is the MLE."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.integrators.lattice import highest_node
from bayesreg.direct.integrators.peak import climb_from_each
from bayesreg.direct.linear import landmarks
from bayesreg.direct.linear.propriety import require_mode
from bayesreg.direct.linear.space import ThetaSpace
from bayesreg.direct.linear.starts import starts_of
from bayesreg.direct.linear.weighing import conjugate_sigma
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.terms.groups import log_det_of_prior, theta_values
from bayesreg.direct.theta import Values
from bayesreg.results.route import Mode


def _log_joint(space: ThetaSpace, coordinates: Sequence[Values]) -> Values:
    """The joint log density at its best coefficients and effects for this θ, with no Jacobian."""
    form, theta = space.solver.form, space.theta(coordinates)
    log_sigma = theta.log_sigma
    total = space.log_prior(theta) - space.solver.misfit(theta).squares * np.exp(-2 * log_sigma) / 2
    total = total - form.summary.n * log_sigma - space.solver.noise_log_det(theta) / 2
    for block in form.blocks:
        total = total - len(block.columns) * (log_sigma - np.log(block.penalty(theta)) / 2)
    for grouping in form.model.pooled:
        total = total - grouping.n_effects * log_sigma - log_det_of_prior(grouping, theta)
    return total


def _best_coordinates(space: ThetaSpace) -> list[float]:
    if not space.names:
        return []
    log_joint = partial(_log_joint, space)
    starts = [highest_node(log_joint, landmarks.ranges(space))] if space.suits_a_grid else starts_of(space)
    return climb_from_each(log_joint, starts, space.solver.rounding(space.theta(list(starts[0]))))[0].point.tolist()


def find_mode(solver: Solver) -> tuple[Mode, Components]:
    """The mode, and the normal posterior given θ there. The model has no "evidence" member."""
    require_mode(solver)
    form, space = solver.form, ThetaSpace(solver, solver.model)
    if prior := conjugate_sigma(space):
        # The coefficients do not depend on σ, which may be zero, so they are found at σ = 1.
        theta = space.at_log_sigma(0.0)
        exponent = form.summary.n + sum(len(block.columns) for block in form.blocks) + 2 * prior[0] + 1
        scales = [math.sqrt((solver.misfit(theta).squares + 2 * prior[1]) / exponent)]
    else:
        theta = space.theta(_best_coordinates(space))
        printed = theta_values(space.model, theta, printed=True)
        scales = [float(printed[name]) for name in space.model.printed_theta_names]
    given = Components(solver, theta)
    (values,), (rss,) = given.modes()
    values[form.model.held_at_zero] = 0
    # With no penalty the factorisation has the RSS itself, free of the rounding in the coefficients.
    rss = rss if form.blocks or form.model.pooled else solver.misfit(theta).squares
    return Mode(form.model, np.concatenate([values, scales]), float(rss)), given


def standard_errors(mode: Mode, given: Components) -> np.ndarray:
    """The classical standard errors of an MLE, on n − p degrees of freedom unless σ is known."""
    form = given.form
    queries = [form.coefficients, *map(form.effects, form.model.groupings)]
    variance = np.concatenate([given.moments(query)[1][:, 0] for query in queries])
    variance[form.model.held_at_zero] = 0
    if form.model.unknown_scales:
        unbiased = mode.rss / form.free_rows if form.free_rows else math.nan
        variance = variance / given.noise_variance * unbiased
    return np.sqrt(variance)


def fitted_values(given: Components, rows: Rows) -> np.ndarray:
    rows = rows.coded_by(given.form.model.levels)
    parts = (given.form.at_rows(rows.take(part)) for part in given.row_blocks(len(rows)))
    return np.concatenate([np.empty(0), *(given.moments(query)[0][:, 0] for query in parts)])
