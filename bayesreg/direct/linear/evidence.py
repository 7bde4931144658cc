"""The values of the "evidence" scales: those that maximise the marginal likelihood."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import logsumexp

from bayesreg.direct.lattice import integrate, maximise
from bayesreg.direct.linear.factors import factorise, outer_keys
from bayesreg.direct.linear.form import Form
from bayesreg.direct.linear.scales import ScaleSpace

# A scale at the boundary is held this many e-folds past where it has any effect: a factor of 1.2 million.
_MARGIN = 14.0
_SCAN = np.linspace(0, 1, 97)


def _ridge_optimum(form: Form) -> tuple[float, float, int]:
    """log σ, log(α/σ) and the boundary reached, for one ridge penalty: σ is known given λ."""
    factors = factorise(form, outer_keys(form, {})[None])
    squares, signal = factors.singular[0] ** 2, factors.signal[0] ** 2
    residual, rows, seen = factors.residual[0], form.free_rows, squares[squares > 0]
    low, high = (math.log(seen.min()), math.log(seen.max())) if len(seen) else (0.0, 0.0)
    # Past the smallest singular value, it still pays to lower λ while that lowers the misfit.
    low += math.log(max(residual / (residual + signal.sum()), 1e-30)) if residual else 0
    grid = low - 2 * _MARGIN + (high - low + 4 * _MARGIN) * _SCAN
    gain = np.exp(-grid)[:, None] * squares
    losses = rows * np.log(residual + (1 / (1 + gain)) @ signal) + np.log1p(gain).sum(axis=1)
    best = int(losses.argmin())
    level = losses[best] + 2e-10 + 2e-15 * abs(losses[best])
    end = -1 if losses[-1] <= level else 1 if losses[0] <= level else 0
    log_penalty = grid[best] if not end else grid[-1] if end < 0 else grid[0]
    lower, upper = log_penalty - (grid[1] - grid[0]), log_penalty + (grid[1] - grid[0])
    for _ in range(60):
        gain = squares * math.exp(-log_penalty)
        kept = 1 / (1 + gain)
        used = gain * kept
        bend = kept * used
        quadratic, rise = residual + signal @ kept, signal @ bend
        slope = rows * rise / quadratic - used.sum()
        curvature = (
            rows * ((signal @ (bend * (used - kept))) / quadratic - (rise / quadratic) ** 2) + bend.sum()
        )
        if end:
            break
        lower, upper = (lower, log_penalty) if slope > 0 else (log_penalty, upper)
        step = -slope / curvature if curvature > 0 else math.inf
        if abs(step) < 1e-6:
            log_penalty, quadratic = log_penalty + step, quadratic + rise * step
            break
        log_penalty = log_penalty + step if lower < log_penalty + step < upper else (lower + upper) / 2
    return math.log(quadratic / rows) / 2, -log_penalty / 2, end


def _joint_optimum(space: ScaleSpace) -> tuple[dict[str, float], dict[str, int]]:
    chosen = [space.scales[name] == "evidence" for name in space.names]
    margins = [7.0 + hard * (_MARGIN - 7) + 10 * (name == "sigma") for name, hard in zip(space.names, chosen)]
    best, ends = maximise(space.log_density, space.ranges(margins), chosen)
    point = space.point(best)
    names = [name for name, hard in zip(space.names, chosen) if hard]
    return {name: space.log_scale(name, point) for name in names}, dict(zip(space.names, ends))


def _marginal_optimum(form: Form, logs: dict[str, float], ends: dict[str, int]) -> None:
    """Move from the joint optimum to the one with the other scales integrated out, on a grid that follows."""
    ranges = [
        (log - 2 * _MARGIN * (ends[name] >= 0), log + 2 * _MARGIN * (ends[name] <= 0))
        for name, log in logs.items()
    ]
    for _ in range(20):
        space = ScaleSpace(form, form.model.scales | {name: math.exp(log) for name, log in logs.items()})
        axes = integrate(space.log_density, space.ranges()).axes

        def log_evidence(
            trial: Sequence[np.ndarray], space: ScaleSpace = space, axes: list = axes
        ) -> np.ndarray:
            inner = tuple(range(-len(axes), 0))
            fixed = {name: np.expand_dims(values, inner) for name, values in zip(logs, trial)}
            return logsumexp(space.log_density(np.ix_(*axes), fixed), axis=inner)

        best, reached = maximise(log_evidence, ranges, [True] * len(logs))
        moved = np.abs(best - list(logs.values())).max()
        logs.update(zip(list(logs), best))
        ends.update(zip(logs, reached))
        if moved < 0.01:
            return


def choose_scales(form: Form) -> tuple[dict[str, float], list[str]]:
    """The value of each "evidence" scale, and the names of those whose optimum is at zero."""
    scales, inner = form.model.scales, form.inner
    if "evidence" not in scales.values():
        return {}, []
    is_ridge = len(scales) == 2 and inner and inner.scale and all(block.relative for block in form.outer)
    if is_ridge and inner and inner.scale and scales["sigma"] == scales[inner.scale] == "evidence":
        log_sigma, log_ratio, end = _ridge_optimum(form)
        logs = {"sigma": log_sigma, inner.scale: log_ratio + log_sigma * (not inner.relative)}
        ends = {"sigma": 0, inner.scale: end}
    else:
        logs, ends = _joint_optimum(ScaleSpace(form, scales))
        if form.model.unknown_scales:
            _marginal_optimum(form, logs, ends)
    # A ratio to σ that has no limit means that σ has gone to zero.
    at_zero = dict.fromkeys(name if ends[name] < 0 else "sigma" for name in logs if ends[name])
    return {name: math.exp(log) for name, log in logs.items()}, list(at_zero)
