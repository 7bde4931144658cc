"""Where to look for the posterior of θ: ranges that hold every mode, and points from which to climb."""

import math
from collections.abc import Sequence

import numpy as np

from bayesreg.direct.integrators.lattice import Range
from bayesreg.direct.linear.space import ThetaSpace
from bayesreg.direct.solvers.form import Form

# tanh of this is 1 − 1e-6.
CORRELATION_LIMIT = 7.25


def _squared_lengths(form: Form, span: slice) -> np.ndarray:
    """Of some columns of the form, about their means if a flat level takes those."""
    return (form.pooled[1 if form.model.has_flat_level else 0 :, span] ** 2).sum(axis=0)


def _least_squares(rows: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients that fit the last column best, and the squares that they leave."""
    lengths = np.linalg.norm(rows[:, :-1], axis=0)
    lengths[lengths == 0] = 1
    w = np.linalg.lstsq(rows[:, :-1] / lengths, rows[:, -1], rcond=1e-10)[0] / lengths
    return w, float(np.sum((rows[:, -1] - rows[:, :-1] @ w) ** 2))


def _typical_log(space: ThetaSpace, name: str) -> list[float]:
    typical = space.densities[name].typical if name in space.densities else None
    return [math.log(typical)] if typical else []


def _noise_landmarks(space: ThetaSpace) -> list[float]:
    if "sigma" in space.given_logs:
        return [space.given_logs["sigma"]]
    form, summary = space.solver.form, space.solver.form.summary
    factor, width = summary.factor, len(summary.shift)
    totals = [(factor[:, -1] ** 2).sum(), _squared_lengths(form, slice(-1, None))[0]]
    # A prior that conflicts with the data makes two modes: one near y's own spread, and one near the residuals'.
    if summary.n > width and len(factor) >= width:
        totals.append(factor[width - 1, -1] ** 2)
    if form.model.groupings and summary.n - form.model.n_effects >= width:
        totals.append(_least_squares(space.solver.rows_left)[1])
    marks = [math.log(total / summary.n) / 2 for total in totals if total > 0]
    return marks + _typical_log(space, "sigma") or [0.0]


def _information(space: ThetaSpace, name: str) -> np.ndarray:
    """The squared lengths of the columns whose prior sd this is."""
    form = space.solver.form
    for grouping in form.model.pooled:
        if name in grouping.design.sd_names:
            return (space.solver.factors[grouping.name].R[:, grouping.design.sd_names.index(name)] ** 2).sum(axis=0)
    return next(_squared_lengths(form, block.span) for block in form.blocks if block.scale == name)


def _ratio_landmarks(space: ThetaSpace, name: str, noise: list[float]) -> list[float]:
    """Where the prior that the scale sets begins to outweigh the data, and where its own prior lies."""
    if name in space.pinned:
        return _typical_log(space, name)
    information = _information(space, name)
    information = information[information > 1e-28 * information.max(initial=0)]
    marks = [-math.log(information.min()) / 2, -math.log(information.max()) / 2] if len(information) else [0.0]
    offsets = [0.0] if name in space.relative else noise
    return marks + [mark - offset for mark in _typical_log(space, name) for offset in offsets]


def ranges(space: ThetaSpace, margins: Sequence[float] | None = None) -> list[Range]:
    """For each axis, a range that holds every place where the posterior could have a mode."""
    noise, found = _noise_landmarks(space), []
    for name, margin in zip(space.names, margins or [7.0] * len(space.names)):
        if name in space.model.correlations:
            found.append((-CORRELATION_LIMIT, CORRELATION_LIMIT))
        else:
            marks = noise if name == "sigma" else _ratio_landmarks(space, name, noise)
            found.append((min(marks) - margin, max(marks) + margin))
    return found


def _moment_estimates(space: ThetaSpace, w: np.ndarray, noise_variance: float) -> np.ndarray:
    """Each sd from how far the effects that the residuals of w suggest exceed their noise, and no correlations."""
    solver, signed = space.solver, np.append(-w, 1)
    variances = {
        block.scale: w[block.span] @ w[block.span] / max(len(w[block.span]), 1) for block in solver.form.blocks
    }
    for grouping in space.model.pooled:
        factor = solver.factors[grouping.name]
        scores, information = np.einsum("abj,aj->bj", factor.R, signed @ factor.T), (factor.R**2).sum(axis=0) + 1e-300
        excess = (scores**2 / information - noise_variance).sum(axis=1) / information.sum(axis=1)
        variances |= dict(zip(grouping.design.sd_names, excess))
    start = dict.fromkeys(space.names, 0.0) | {"sigma": math.log(noise_variance) / 2}
    for name in space.names:
        if name in space.pinned:
            start[name] = _typical_log(space, name)[0]
        elif name in variances:
            least = 1 / (_information(space, name).sum() or 1)
            start[name] = math.log(max(variances[name] / noise_variance, least)) / 2
    return np.array([start[name] for name in space.names])


def starts(space: ThetaSpace) -> list[np.ndarray]:
    """A point that trusts the data on the coefficients and, if they have priors, one that trusts those."""
    solver, form = space.solver, space.solver.form
    w, pooled_squares = _least_squares(form.pooled)
    n, spare = form.summary.n, form.summary.n - solver.rank_of_effects - form.size
    squares = _least_squares(solver.rows_left)[1] / spare if spare > 1 else pooled_squares / n / 2
    candidates = [(w, squares if squares > 1e-26 * pooled_squares / n else 0.0)]
    if form.blocks:
        flat = _least_squares(form.pooled[:, [*range(len(form.flat)), -1]])[0]
        w = np.pad(flat, (0, form.size - len(flat)))
        candidates.append((w, float(np.sum((solver.rows_left @ np.append(-w, 1)) ** 2)) / max(spare, n / 2)))
    fallback = math.exp(2 * _noise_landmarks(space)[0])
    is_given = "sigma" in space.given_logs
    return [_moment_estimates(space, w, fallback if is_given else variance or fallback) for w, variance in candidates]
