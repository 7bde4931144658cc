"""The values of the "evidence" scales: those that maximise the marginal likelihood."""

import math
from collections.abc import Sequence
from typing import Any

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
    residual, rows, seen = (
        float(factors.residual[0]),
        form.free_rows,
        list(filter(None, squares.tolist())) or [1],
    )
    # Past the smallest singular value, it still pays to lower λ while that lowers the misfit.
    share = max(residual / (residual + sum(signal.tolist())), 1e-30) if residual else 1
    low, high = math.log(min(seen) * share) - 2 * _MARGIN, math.log(max(seen)) + 2 * _MARGIN
    weights = np.array([signal, np.ones(len(signal))]).T

    def kept_shares(penalty: Any) -> np.ndarray:
        return penalty / (penalty + squares)

    kept = kept_shares(np.exp(low + (high - low) * _SCAN)[:, None])
    losses = (rows * np.log(residual + kept @ signal) - np.log(kept) @ weights[:, 1]).tolist()
    best, spacing = losses.index(min(losses)), (high - low) / (len(_SCAN) - 1)
    level = losses[best] + 2e-10 + 2e-15 * abs(losses[best])
    if end := -1 if losses[-1] <= level else 1 if losses[0] <= level else 0:
        quadratic = residual + kept[min(end, 0)] @ signal
        return math.log(quadratic / rows) / 2, -(high if end < 0 else low) / 2, end
    before, after = losses[best - 1] - losses[best], losses[best + 1] - losses[best]
    lower, upper = low + (best - 1) * spacing, low + (best + 1) * spacing
    log_penalty = low + spacing * (best + (before - after) / (before + after) / 2)
    for _ in range(60):
        kept = kept_shares(math.exp(log_penalty))
        bend = kept - kept * kept
        (misfit, n_kept), (rise, bends), (twist, _) = (np.array([kept, bend, bend * kept]) @ weights).tolist()
        quadratic = residual + misfit
        slope = rows * rise / quadratic - (len(signal) - n_kept)
        curvature = rows * ((rise - 2 * twist) / quadratic - (rise / quadratic) ** 2) + bends
        lower, upper = (lower, log_penalty) if slope > 0 else (log_penalty, upper)
        step = -slope / curvature if curvature > 0 else math.inf
        if abs(step) < 1e-6:
            log_penalty, quadratic = log_penalty + step, quadratic + rise * step
            break
        log_penalty = log_penalty + step if lower < log_penalty + step < upper else (lower + upper) / 2
    return math.log(quadratic / rows) / 2, -log_penalty / 2, 0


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
        (log - 2 * _MARGIN * (ends[name] >= 0), log + 2 * _MARGIN * (ends[name] <= 0)) for name, log in logs.items()
    ]
    for _ in range(20):
        space = ScaleSpace(form, form.model.scales | {name: math.exp(log) for name, log in logs.items()})
        axes = integrate(space.log_density, space.ranges()).axes

        def log_evidence(trial: Sequence[np.ndarray], space: ScaleSpace = space, axes: list = axes) -> np.ndarray:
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
