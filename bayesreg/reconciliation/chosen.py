"""Whether the "evidence" values maximise the evidence, by the twin's marginal likelihood and its draws.

Write s for a chosen scale, and u for the scales that have priors. Over the draws of u,

    ∂ log p(y | s)/∂ log s = E[∂ log p(y | s, u)/∂ log s]
    log p(y | s′) − log p(y | s) ≥ E[log p(y | s′, u) − log p(y | s, u)]

At the maximum the first, the score, is zero, and the second is never positive. Near s = 0 the score vanishes
whether or not that is the maximum, so a scale that is held there is tested by the second.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bayesreg.api.problem import LinearProblem
from bayesreg.model.noise import RHO
from bayesreg.reconciliation.comparison import Comparison
from bayesreg.reconciliation.statistical import allowed_errors
from bayesreg.results.diagnostics import effective_draws
from bayesreg.twin.compression import suits_compression
from bayesreg.twin.draws import Sampled
from bayesreg.twin.marginal import as_points, from_compression, from_rows
from bayesreg.twin.whitened import Whitened

_SMALL_STEP = 3e-4
# Steps in log s. A scale at zero is held some 14 below where it would matter.
_LONG_STEPS = np.array([-16, -8, -4, -2, -1, 1, *range(2, 41, 2)], dtype=float)
_CORRELATION_STEPS = np.array([-14, -8, -6, -4, -2, -1, 1, 2, 4, 6, 8, 14], dtype=float)
_NOISE_STEPS = np.array([-2, -1, -0.5, 0.5, 1, 2])
# In sds of log s, and in log evidence.
_SCORE_TOLERANCE, _GAIN_TOLERANCE = 1e-3, 1e-6


def _points(problem: LinearProblem, sampled: Sampled) -> np.ndarray:
    """θ in some draws of each chain, as `twin/marginal.py` takes it. Each costs a QR, so a large model gets fewer."""
    model, (chains, draws, _) = problem.resolved, sampled.values.shape
    size = len(model.names) + 1
    wanted = int(np.clip(1e8 / (size**2 * (2 * size + model.n_effects)), 32, 400)) if suits_compression(model) else 32
    is_constant = model.theta_names == model.evidence_names
    values = sampled.values[:1, :1] if is_constant else sampled.values[:, :: max(1, chains * draws // wanted)]
    flat = values.reshape(-1, values.shape[2])
    theta = problem.description().at_centres(model.printed_theta(flat))
    theta |= {name: np.full(len(flat), value) for name, value in problem.chosen_scales().items()}
    return as_points(model, theta).reshape(*values.shape[:2], -1)


def _marginal_likelihood(problem: LinearProblem, points: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    if not suits_compression(problem.resolved):
        return partial(from_rows, problem.description(), problem.resolved)
    reference = np.exp(np.median(points, axis=(0, 1)))
    return partial(from_compression, Whitened(problem.for_twin(), problem.compressed, reference))


def _direction(problem: LinearProblem, name: str) -> np.ndarray:
    """The change in a point that moves this member. A chosen sd in units of σ keeps its own size."""
    model = problem.resolved
    direction = {member: float(member == name) for member in model.theta}
    if name == "sigma":
        for block in model.blocks:
            if block.relative and block.scale in problem.chosen_scales():
                direction[block.scale] = -1.0
    return np.array(list(direction.values()))


def _mean_and_noise(series: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each series of shape (chain, draw), and the Monte Carlo error that it is allowed."""
    mean = series.mean(axis=(1, 2))
    if series[0].size == 1:
        return mean, np.zeros(len(series))
    effective = effective_draws(series)
    # Thinned draws are all but independent, so their sd has nearly as many degrees of freedom as there are draws.
    return mean, allowed_errors(4 * effective, count) * series.std(axis=(1, 2), ddof=1) / np.sqrt(effective)


def chosen_scales(problem: LinearProblem, sampled: Sampled, rounding: float) -> Iterator[Comparison]:
    points = _points(problem, sampled)
    log_marginal_likelihood = _marginal_likelihood(problem, points)
    model, printed = problem.resolved, problem.description().printed_chosen
    for member in model.evidence_names:
        name = model.printed_name(member)
        value, is_scale = printed[name], name in model.scales
        # Between several factors, the twin's cross-products cannot resolve an sd that is far too large.
        long_steps = _LONG_STEPS if suits_compression(problem.resolved) else _LONG_STEPS[_LONG_STEPS <= 16]
        if not is_scale:
            long_steps = _CORRELATION_STEPS if name in (*model.correlations, RHO) else _NOISE_STEPS
        steps = np.concatenate([[0, -_SMALL_STEP, _SMALL_STEP], long_steps])
        moved = points + steps[:, None, None, None] * _direction(problem, member)
        heights = log_marginal_likelihood(moved.reshape(-1, moved.shape[-1])).reshape(moved.shape[:-1])
        gains = heights[1:] - heights[0]

        unit = max(-gains[:2].sum(axis=0).mean() / _SMALL_STEP**2, 1) ** 0.5
        (score,), (noise,) = _mean_and_noise((gains[1] - gains[0])[None] / (2 * _SMALL_STEP) / unit, 10)
        yield Comparison(2, "evidence score", name, 0.0, score, abs(score), _SCORE_TOLERANCE + noise + rounding).judged(
            f"{name} = {value:.6g} is too {'small' if score > 0 else 'large'}: the evidence is still rising there."
        )

        gain, noise = _mean_and_noise(gains[2:], 10 * len(long_steps))
        allowed = _GAIN_TOLERANCE + noise + rounding
        best = int(np.argmax(gain - allowed))
        place = f"at {value * np.exp(long_steps[best]):.3g}" if is_scale else "elsewhere"
        yield Comparison(2, "evidence peak", name, 0.0, gain[best], max(gain[best], 0), allowed[best]).judged(
            f"{name} = {value:.6g} is too {'small' if long_steps[best] > 0 else 'large'}: the log evidence is at "
            f"least {gain[best]:.2g} higher {place}."
        )
