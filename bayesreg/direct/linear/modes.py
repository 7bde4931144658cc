"""The joint mode of a linear model. With every prior flat, that is the MLE."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.lattice import maximise
from bayesreg.direct.linear.components import Components
from bayesreg.direct.linear.factors import misfit
from bayesreg.direct.linear.form import Form
from bayesreg.direct.linear.posterior import conjugate_sigma
from bayesreg.direct.linear.propriety import require_mode
from bayesreg.direct.linear.scales import ScaleSpace
from bayesreg.results.route import Mode


def _log_joint(space: ScaleSpace, coordinates: Sequence[Any]) -> Any:
    """The joint log density at its best coefficients for these scales, with no Jacobian."""
    form, point = space.form, space.point(coordinates)
    log_sigma = point["sigma"]
    total = space.log_prior(point, of_logs=False) - misfit(form, point)[0] * np.exp(-2 * log_sigma) / 2
    total = total - form.summary.n * log_sigma
    for block in form.blocks:
        total = total - len(block.columns) * (log_sigma - np.log(block.penalty(point)) / 2)
    if form.model.group_scale:
        total = total - len(form.between) * space.log_scale(form.model.group_scale, point)
    return total


def find_mode(form: Form) -> tuple[Mode, Components]:
    """The mode, and the normal posterior given the scales there. The model has no "evidence" scale."""
    require_mode(form)
    space = ScaleSpace(form, form.model.scales)
    if prior := conjugate_sigma(space):
        # The coefficients do not depend on σ, which may be zero, so they are found at σ = 1.
        point = space.point([0.0])
        exponent = form.summary.n + sum(len(block.columns) for block in form.blocks) + 2 * prior[0] + 1
        scales = [math.sqrt((misfit(form, point)[0] + 2 * prior[1]) / exponent)]
    else:
        unbounded = [False] * len(space.names)
        best: Any = maximise(lambda at: _log_joint(space, at), space.ranges(), unbounded)[0] if space.names else []
        point = space.point(best)
        scales = [math.exp(space.log_scale(name, point)) for name in space.names]
    given = Components(form, point)
    w = np.append(given.means[0], -1)
    values, gaps = [form.origin + form.displacement(w[:-1])], -form.between @ w
    if form.model.group is not None:
        values.append(given.moments(form.effects())[0][:, 0])
        gaps = 0 * gaps if form.model.fixed_effects else gaps - values[-1]
    rss = (
        np.sum((form.within @ w) ** 2) + form.summary.totals @ gaps**2
        if form.model.blocks or form.model.group_scale
        else misfit(form, point)[0]
    )
    return Mode(form.model, np.concatenate([*values, scales]), float(rss)), given


def standard_errors(mode: Mode, given: Components) -> np.ndarray:
    """The classical standard errors of an MLE, on n − p degrees of freedom unless σ is known."""
    form = given.form
    queries = [form.coefficients, *([form.effects()] if form.model.group is not None else [])]
    variance = np.concatenate([given.moments(query)[1][:, 0] for query in queries])
    if form.model.unknown_scales:
        variance = variance * (mode.rss / form.free_rows if form.free_rows else math.nan)
    return np.sqrt(variance)


def fitted_values(given: Components, rows: Rows) -> np.ndarray:
    rows = rows.coded_by(given.form.model.levels)
    parts = (given.form.at_rows(rows.take(part)) for part in given.row_blocks(len(rows)))
    return np.concatenate([np.empty(0), *(given.moments(query)[0][:, 0] for query in parts)])
