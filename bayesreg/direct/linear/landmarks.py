"""Where to look for the posterior of θ: ranges that hold every mode."""

import math
from collections.abc import Sequence

import numpy as np

from bayesreg.direct.integrators.lattice import Range
from bayesreg.direct.linear.space import ThetaSpace
from bayesreg.direct.solvers.form import Form

# tanh of this is 1 − 1e-8.
CORRELATION_LIMIT = 9.55
# Of a slope of log σ, per sd of its column.
_SLOPE_LIMIT = 30.0


def _squared_lengths(form: Form, span: slice) -> np.ndarray:
    """Of some columns of the form, about their means if a flat level takes those."""
    return (form.pooled[1 if form.model.has_flat_level else 0 :, span] ** 2).sum(axis=0)


def least_squares(rows: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients that fit the last column best, and the squares that they leave.

    The `rows` are what is left of the `whole`, and a column of which next to nothing is left is only rounding.
    """
    lengths = np.linalg.norm(whole[:, :-1], axis=0) + 1e-300
    left, singular, right = np.linalg.svd(rows[:, :-1] / lengths, full_matrices=False)
    w = (rows[:, -1] @ left / np.where(singular > 1e-7, singular, np.inf)) @ right / lengths
    return w, float(np.sum((rows[:, -1] - rows[:, :-1] @ w) ** 2))


def typical_log(space: ThetaSpace, name: str) -> list[float]:
    typical = space.densities[name].typical if name in space.densities else None
    return [math.log(typical)] if typical else []


def noise_landmarks(space: ThetaSpace) -> list[float]:
    if "sigma" in space.given_logs:
        return [space.given_logs["sigma"]]
    form, summary = space.solver.form, space.solver.form.summary
    factor, width = summary.factor, len(summary.shift)
    totals = [(factor[:, -1] ** 2).sum(), _squared_lengths(form, slice(-1, None))[0]]
    # A prior that conflicts with the data makes two modes: one near y's own spread, and one near the residuals'.
    if summary.n > width and len(factor) >= width:
        totals.append(factor[width - 1, -1] ** 2)
    if form.model.groupings and summary.n - form.model.n_effects >= width:
        totals.append(least_squares(space.solver.rows_left, form.pooled)[1])
    marks = [math.log(total / summary.n) / 2 for total in totals if total > 0]
    return marks + typical_log(space, "sigma") or [0.0]


def information_about(space: ThetaSpace, name: str) -> np.ndarray:
    """The squared lengths of the columns whose prior sd this is."""
    form = space.solver.form
    for grouping in form.model.pooled:
        if name in grouping.design.sd_names:
            return (space.solver.factors[grouping.name].R[:, grouping.design.sd_names.index(name)] ** 2).sum(axis=0)
    return next(_squared_lengths(form, block.span) for block in form.blocks if block.scale == name)


def _ratio_landmarks(space: ThetaSpace, name: str, noise: list[float]) -> list[float]:
    """Where the prior that the scale sets begins to outweigh the data, and where its own prior lies."""
    if name in space.pinned:
        return typical_log(space, name)
    information = information_about(space, name)
    information = information[information > 1e-28 * information.max(initial=0)]
    marks = [-math.log(information.min()) / 2, -math.log(information.max()) / 2] if len(information) else [0.0]
    offsets = [0.0] if name in space.relative else noise
    return marks + [mark - offset for mark in typical_log(space, name) for offset in offsets]


def spectral_range(space: ThetaSpace, margin: float) -> Range:
    """For the inner block's sd over σ, where one factorisation serves all of θ and so gives exact landmarks."""
    factors = space.solver.solve(space.solver.keys(space.theta([0.0, 0.0]))[None]).factors
    seen, residual = [value for value in factors.singular[0].tolist() if value] or [1.0], float(factors.residual[0])
    # Past the smallest singular value, a wider prior still pays for as long as it lowers the misfit.
    share = max(residual / (residual + factors.signal[0] @ factors.signal[0]), 1e-30) if residual else 1.0
    return -math.log(max(seen)) - margin, -math.log(min(seen) * share**0.5) + margin


def ranges(space: ThetaSpace, margins: Sequence[float] | None = None) -> list[Range]:
    """For each axis, a range that holds every place where the posterior could have a mode."""
    noise, found = noise_landmarks(space), []
    for name, margin in zip(space.names, margins or [7.0] * len(space.names)):
        if name in space.slope_units:
            found.append((-_SLOPE_LIMIT, _SLOPE_LIMIT))
        elif name not in space.model.scales:
            found.append((-CORRELATION_LIMIT, CORRELATION_LIMIT))
        else:
            marks = noise if name == "sigma" else _ratio_landmarks(space, name, noise)
            found.append((min(marks) - margin, max(marks) + margin))
    return found
