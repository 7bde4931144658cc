"""Points from which to climb to the peaks of the posterior of θ."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from bayesreg.direct.integrators.peak import heights
from bayesreg.direct.linear.landmarks import information_about, least_squares, noise_landmarks, typical_log
from bayesreg.direct.linear.space import ThetaSpace
from bayesreg.direct.solvers.effects import OneFactor
from bayesreg.direct.solvers.products import FromRows
from bayesreg.direct.terms.coefficients import Block

_SCATTERED = 5
# How far below a smooth's best peak another may seem to be, and still be worth a climb.
_RIVAL_PEAK = 8.0


class _Guess(NamedTuple):
    """Rough coefficients, variance of the noise and shape of the noise. `orthogonal` is as for `_group_root`."""

    w: np.ndarray
    noise_variance: float
    orthogonal: bool
    shape: Mapping[str, float]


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


def _smooth_peaks(space: ThetaSpace, block: Block, w: np.ndarray, noise_variance: float) -> list[float]:
    """The log ratios at which the evidence for one smooth peaks, from the best, as if its columns were orthogonal."""
    information = information_about(space, str(block.scale))
    ratios = np.arange(-5, 5 - math.log(information.min() / information.max() + 1e-30) / 2, 0.25)
    ratios -= math.log(information.max() + 1e-300) / 2
    spreads = 1 + np.exp(2 * ratios)[:, None] * information
    logs = -(np.log(spreads) + w[block.span] ** 2 * information / noise_variance / spreads).sum(axis=1) / 2
    if block.scale in space.densities:
        log_sds = ratios + math.log(noise_variance) / 2
        logs += log_sds + space.densities[block.scale].log_density_from_log(log_sds)
    padded = np.pad(logs, 1, constant_values=-np.inf)
    peaks = np.flatnonzero((logs > padded[:-2]) & (logs >= padded[2:]) & (logs > logs.max() - _RIVAL_PEAK))
    return ratios[peaks[np.argsort(-logs[peaks])]].tolist()


def _moment_estimates(space: ThetaSpace, guess: _Guess) -> list[np.ndarray]:
    """One point, and one more for each other peak that a smooth may have."""
    solver, (w, noise_variance, orthogonal, shape) = space.solver, guess
    start, rivals = {"sigma": math.log(noise_variance) / 2}, []
    for block in solver.form.blocks:
        if block.scale in space.names and _is_a_smooth(space, block):
            start[block.scale], *others = _smooth_peaks(space, block, w, noise_variance)
            rivals += [{block.scale: ratio} for ratio in others if block.scale not in space.pinned]
        elif block.scale in space.names:
            variance = w[block.span] @ w[block.span] / max(len(w[block.span]), 1)
            least = 1 / (information_about(space, block.scale).sum() or 1)
            start[block.scale] = math.log(max(variance / noise_variance, least)) / 2
    for grouping in space.model.pooled:
        root = _group_root(solver.factors[grouping.name], w, noise_variance, orthogonal)
        for own in grouping.design.covariances:
            start |= space.coordinates_of(own, root[own.span])
    start |= {name: typical_log(space, name)[0] for name in space.pinned} | space.shape_coordinates(shape)
    return [_with_best_sigma(space, np.array([(start | own)[name] for name in space.names])) for own in ({}, *rivals)]


def _with_best_sigma(space: ThetaSpace, point: np.ndarray) -> np.ndarray:
    """The residuals' plain spread says little of σ's axis once the noise has a shape."""
    if space.is_sheared:
        theta = space.theta(list(point))
        point[0] += np.nan_to_num(space.solver.misfit(theta).best_log_sigma - theta.log_sigma, posinf=0, neginf=0)
    return point


def _is_a_smooth(space: ThetaSpace, block: Block) -> bool:
    return any(block.scale == smooth.sd_name for smooth in space.model.smooths)


def starts_of(space: ThetaSpace) -> list[np.ndarray]:
    """Points from which to climb: one that trusts the data, and one for each way in which the priors may prevail.

    Normal priors may hold the coefficients at their means, and the noise's shape may do the work of a smooth. Where
    grouped columns are not centred, the slopes' sds may be held near zero.
    """
    solver, form = space.solver, space.solver.form
    shapes = solver.products.rough_shapes if isinstance(solver.products, FromRows) else [{}]
    w, pooled_squares = least_squares(form.pooled, form.pooled)
    n, spare = form.summary.n, form.summary.n - solver.rank_of_effects - form.size
    squares = least_squares(solver.rows_left, form.pooled)[1] / spare if spare > 1 else pooled_squares / n / 2
    guesses = [_Guess(w, squares if squares > 1e-26 * pooled_squares / n else 0.0, True, shapes[0])]
    if any(own.n_columns > 1 and not own.centres.any() for own in form.model.pooled):
        guesses.append(guesses[0]._replace(orthogonal=False))
    may_conflict = len(guesses) > 1 or not all(_is_a_smooth(space, block) for block in form.blocks)
    if form.blocks and (may_conflict or len(shapes) > 1 or spare < form.size):
        rows = form.pooled[:, [*range(len(form.flat)), -1]]
        w = np.pad(least_squares(rows, rows)[0], (0, form.size - len(form.flat)))
        variance = float(np.sum((solver.rows_left @ np.append(-w, 1)) ** 2)) / max(spare, n / 2)
        guesses.append(_Guess(w, variance, False, shapes[-1]))
    fallback, is_given = math.exp(2 * noise_landmarks(space)[0]), "sigma" in space.given_logs
    guesses = [own._replace(noise_variance=fallback if is_given else own.noise_variance or fallback) for own in guesses]
    found = [point for guess in guesses for point in _moment_estimates(space, guess)]
    return found + _scattered(space, found) if may_conflict else found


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
