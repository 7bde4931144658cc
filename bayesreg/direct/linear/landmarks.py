"""Where to look for the posterior of θ: ranges that hold every mode, and points from which to climb."""

import math
from collections.abc import Sequence

import numpy as np

from bayesreg.direct.integrators.lattice import Range
from bayesreg.direct.integrators.peak import heights
from bayesreg.direct.linear.space import ThetaSpace
from bayesreg.direct.solvers.effects import OneFactor
from bayesreg.direct.solvers.form import Form

# tanh of this is 1 − 1e-8.
CORRELATION_LIMIT = 9.55
_SCATTERED = 5


def _squared_lengths(form: Form, span: slice) -> np.ndarray:
    """Of some columns of the form, about their means if a flat level takes those."""
    return (form.pooled[1 if form.model.has_flat_level else 0 :, span] ** 2).sum(axis=0)


def _least_squares(rows: np.ndarray, whole: np.ndarray) -> tuple[np.ndarray, float]:
    """The coefficients that fit the last column best, and the squares that they leave.

    The `rows` are what is left of the `whole`, and a column of which next to nothing is left is only rounding.
    """
    lengths = np.linalg.norm(whole[:, :-1], axis=0) + 1e-300
    left, singular, right = np.linalg.svd(rows[:, :-1] / lengths, full_matrices=False)
    w = (rows[:, -1] @ left / np.where(singular > 1e-7, singular, np.inf)) @ right / lengths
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
        totals.append(_least_squares(space.solver.rows_left, form.pooled)[1])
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


def spectral_range(space: ThetaSpace, margin: float) -> Range:
    """For the inner block's sd over σ, where one factorisation serves all of θ and so gives exact landmarks."""
    factors = space.solver.solve(space.solver.keys(space.theta([0.0, 0.0]))[None]).factors
    seen, residual = [value for value in factors.singular[0].tolist() if value] or [1.0], float(factors.residual[0])
    # Past the smallest singular value, a wider prior still pays for as long as it lowers the misfit.
    share = max(residual / (residual + factors.signal[0] @ factors.signal[0]), 1e-30) if residual else 1.0
    return -math.log(max(seen)) - margin, -math.log(min(seen) * share**0.5) + margin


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


def _excess_variances(R: np.ndarray, targets: np.ndarray, noise_variance: float) -> np.ndarray:
    """For each column of a factor: by how much the effects that the residuals suggest exceed their noise."""
    scores, information = np.einsum("abj,aj->bj", R, targets), (R**2).sum(axis=0) + 1e-300
    excess = (scores**2 / information - noise_variance).sum(axis=1) / information.sum(axis=1)
    return np.maximum(excess, noise_variance / np.maximum(information.sum(axis=1), 1e-200))


def _group_root(factor: OneFactor, w: np.ndarray, noise_variance: float, orthogonal: bool) -> np.ndarray:
    """A root of the covariance over σ², with independent effects: of the columns, or of those made `orthogonal`."""
    basis = factor.orthonormal_basis(slice(0, len(factor.R))) if orthogonal else np.eye(len(factor.R))
    variances = _excess_variances(basis.T @ factor.R, np.append(-w, 1) @ factor.T, noise_variance)
    return basis * np.sqrt(variances / noise_variance)


def _moment_estimates(space: ThetaSpace, w: np.ndarray, noise_variance: float, orthogonal: bool) -> np.ndarray:
    solver, start = space.solver, {"sigma": math.log(noise_variance) / 2}
    for block in solver.form.blocks:
        if block.scale in space.names:
            variance = w[block.span] @ w[block.span] / max(len(w[block.span]), 1)
            start[block.scale] = (
                math.log(max(variance / noise_variance, 1 / (_information(space, block.scale).sum() or 1))) / 2
            )
    for grouping in space.model.pooled:
        root = _group_root(solver.factors[grouping.name], w, noise_variance, orthogonal)
        for own in grouping.design.covariances:
            start |= space.coordinates_of(own, root[own.span])
    start |= {name: _typical_log(space, name)[0] for name in space.pinned}
    return np.array([start[name] for name in space.names])


def starts(space: ThetaSpace) -> list[np.ndarray]:
    """Points from which to climb: one that trusts the data, and one for each way in which the priors may prevail.

    Normal priors may hold the coefficients at their means. Where grouped columns are not centred, the slopes' sds
    may be held near zero.
    """
    solver, form = space.solver, space.solver.form
    w, pooled_squares = _least_squares(form.pooled, form.pooled)
    n, spare = form.summary.n, form.summary.n - solver.rank_of_effects - form.size
    squares = _least_squares(solver.rows_left, form.pooled)[1] / spare if spare > 1 else pooled_squares / n / 2
    candidates = [(w, squares if squares > 1e-26 * pooled_squares / n else 0.0, True)]
    if any(own.n_columns > 1 and not own.centres.any() for own in form.model.pooled):
        candidates.append((w, candidates[0][1], False))
    if form.blocks:
        rows = form.pooled[:, [*range(len(form.flat)), -1]]
        flat = _least_squares(rows, rows)[0]
        w = np.pad(flat, (0, form.size - len(flat)))
        candidates.append((w, float(np.sum((solver.rows_left @ np.append(-w, 1)) ** 2)) / max(spare, n / 2), False))
    fallback, is_given = math.exp(2 * _noise_landmarks(space)[0]), "sigma" in space.given_logs
    found = [
        _moment_estimates(space, w, fallback if is_given else variance or fallback, orthogonal)
        for w, variance, orthogonal in candidates
    ]
    return found + _scattered(space, found) if len(found) > 1 else found


def _scattered(space: ThetaSpace, starts: list[np.ndarray]) -> list[np.ndarray]:
    """Where priors and data may conflict, each sd can side with either. These are the best such blends of starts."""
    rng, count = np.random.default_rng(0), int(min(2e7 / space.solver.cost, 64 * len(space.names)))
    if not count:
        return []
    known, size = np.array(starts).T, len(space.names)
    points = np.take_along_axis(known, rng.integers(len(starts), size=(size, count)), axis=1)
    is_ratio = np.array([name in space.model.scales and name not in space.own_logs for name in space.names])
    # Some sds are made much smaller or larger, and all are moved a little.
    points += is_ratio[:, None] * (
        0.7 * rng.standard_normal(points.shape) + rng.choice([-3, 0, 0, 0, 2.5], points.shape)
    )
    found: list[np.ndarray] = []
    for point in points.T[np.argsort(-heights(space.log_density, points))]:
        if len(found) < _SCATTERED and all(np.abs(point - other).max() > 2.5 for other in [*starts, *found]):
            found.append(point)
    return found
