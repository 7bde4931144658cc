"""The one loop that every descent method runs in."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesreg.arguments import count
from bayesreg.errors import ConvergenceError, InputError, brief
from bayesreg.optimise.methods import Method
from bayesreg.optimise.objective import Metric, Objective
from bayesreg.optimise.rules import FullBatch, State, rule_for
from bayesreg.results.trace import Trace

_DEFAULT_STEPS = 100_000
_ADVICE = {
    "diverged": "The step overshoots. Use a smaller one, or leave it out and the problem is scaled for you",
    "out of steps": "Raise max_steps, or leave the step out and the problem is scaled for you",
    "stalled": "The loss will not fall from here, and this is no minimum. Check the gradient, or try another start",
}


def _has_arrived(rule: FullBatch, state: State, metric: Metric, reach: np.ndarray) -> bool:
    noise_sd = rule.objective.noise_sd and rule.objective.noise_sd(state.loss)
    if np.linalg.norm(metric.whitened(state.gradient)) <= rule.tolerance(noise_sd):
        return True
    digits = 1e-14 if noise_sd else 1e-8
    return bool((np.abs(metric.scaled(state.gradient)) <= digits * (np.abs(state.x) + np.minimum(reach, 1))).all())


def _run(rule: FullBatch, path: list[np.ndarray], losses: dict[int, float], max_steps: int) -> str:
    """Extend the path, and say why it ended."""
    objective = rule.objective

    def state_at(x: np.ndarray) -> State:
        return State(x, objective.loss(x), objective.gradient(x, None))

    state = state_at(path[0])
    if not (math.isfinite(state.loss) and np.isfinite(state.gradient).all()):
        raise InputError(f"The loss or its gradient is not finite at the start, {brief(state.x.tolist())}.")
    losses[0], metric, reach = state.loss, Metric(objective, state.x, state.gradient), np.zeros(len(state.x))
    ceiling = state.loss + 1e8 * (abs(state.loss) + np.sum(metric.whitened(state.gradient) ** 2))
    taken = rounds = undone = 0
    while True:
        # The curvature is measured now and then, and always before it is trusted to end the descent.
        is_due = rounds & (rounds - 1) == 0 or (rule.scales and (rounds % 4 == 0 or undone))
        is_due = is_due or bool(objective.bounds and (objective.free(state.x, state.gradient) != metric.free).any())
        if is_due or _has_arrived(rule, state, metric, reach):
            metric = Metric(objective, state.x, state.gradient) if rounds else metric
            if _has_arrived(rule, state, metric, reach):
                return "stalled" if metric.is_saddle else "converged"
        if taken >= max_steps:
            return "out of steps"
        points = rule.propose(state, metric, taken, max_steps - taken)
        taken, rounds, new = taken + len(points), rounds + 1, state_at(points[-1])
        if not rule.keeps(state, new, metric):
            undone += 1
            # No step can be seen to help once the fall that remains is below the loss's rounding.
            if np.sum(metric.whitened(state.gradient) ** 2) <= 1e-14 * abs(state.loss):
                return "converged"
            if undone > 200 or (new.x == state.x).all():
                return "stalled"
            continue
        path += points
        state, undone, losses[len(path) - 1] = new, 0, new.loss
        reach = np.maximum(reach, np.abs(state.x - path[0]))
        if not (-math.inf < state.loss <= ceiling and np.isfinite(state.gradient).all()):
            return "diverged"


def minimise(
    objective: Objective,
    start: np.ndarray,
    method: Method,
    max_steps: int | None,
    names: list[str] | None = None,
) -> Trace:
    """Descend from `start`, which may have any shape, and raise unless that converges."""
    if not isinstance(method, Method):
        raise InputError(
            f"Expected a method such as br.GradientDescent(), br.Momentum() or br.SGD(), but got {brief(method)}."
        )
    rule = rule_for(method, objective)
    if max_steps is None:
        max_steps = max(_DEFAULT_STEPS, 200 * rule.steps_per_round)
    path = [start.ravel()]
    losses: dict[int, float] = {}
    with np.errstate(all="ignore"):
        reason = _run(rule, path, losses, count(max_steps, "max_steps"))
    trace = Trace(np.reshape(path, (-1, *start.shape)), reason, lambda x: objective.loss(np.ravel(x)), names, losses)
    if reason != "converged":
        ending = "ran out of steps" if reason == "out of steps" else reason
        raise ConvergenceError(
            f"{type(method).__name__} {ending} after {trace.steps:,} steps: the loss went from {losses[0]:.6g} "
            f"to {losses[trace.steps]:.6g}. {_ADVICE[reason]}.",
            trace,
        )
    return trace


def descend(
    loss: Callable[..., Any],
    grad: Callable[..., Any],
    start: Any,
    method: Method,
    n_rows: int | None = None,
    max_steps: int | None = None,
) -> Trace:
    """Minimise any function by steps x ← x − γ∇L, or by one of their variants.

    Parameters
    ----------
    loss, grad : callable
        ``loss(x)`` and ``grad(x)``. With `n_rows`, the loss is a sum over rows, and ``grad(x, rows)`` sums
        over an array of row numbers.
    start : float or array
    method : GradientDescent, AdaptiveStep, Momentum or SGD
    n_rows : int, optional
    max_steps : int, optional
        By default 100,000, or 200 passes of SGD if that is more.

    Returns
    -------
    Trace

    Raises
    ------
    ConvergenceError
        On divergence, or when the steps run out. Its `trace` holds the path so far.
    """
    try:
        origin = np.array(start, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"start must be a number or an array of numbers, but got {brief(start)}.") from None
    every = None if n_rows is None else np.arange(count(n_rows, "n_rows"))

    def value(x: np.ndarray) -> float:
        result = np.asarray(loss(x.reshape(origin.shape).copy()[()]), dtype=float)
        if result.size != 1:
            raise InputError(f"loss must return one number, but returned the shape {result.shape}.")
        return result.item()

    def gradient(x: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        batch = () if every is None else (every if rows is None else rows,)
        result = np.array(grad(x.reshape(origin.shape).copy()[()], *batch), dtype=float).ravel()
        if result.size != x.size:
            raise InputError(f"grad must return {x.size} number(s), like start, but returned {result.size}.")
        return result

    return minimise(Objective(value, gradient, n_rows), origin, method, max_steps)
