"""Step rules. Each proposes a round of moves, then decides from the outcome whether to keep it."""

import math
from typing import NamedTuple

import numpy as np

from bayesreg.errors import InputError
from bayesreg.optimise.methods import SGD, AdaptiveStep, Method, Momentum
from bayesreg.optimise.objective import Metric, Objective

_EPS = np.finfo(float).eps


class State(NamedTuple):
    x: np.ndarray
    loss: float
    gradient: np.ndarray


class FullBatch:
    """A round is one step."""

    steps_per_round = 1

    def __init__(self, method: Method, objective: Objective) -> None:
        self.method, self.objective, self.scales = method, objective, method.step is None
        self.step, self.momentum = method.step or 0.5, getattr(method, "momentum", 0.0)
        if isinstance(method, Momentum) and method.momentum is None:
            self.momentum = 0.1 if self.scales else 0.9
        self.move: np.ndarray | float = 0.0

    def _advance(self, x: np.ndarray, gradient: np.ndarray, metric: Metric, step: float) -> np.ndarray:
        direction = metric.scaled(gradient) if self.scales else gradient
        moved = self.objective.inside(x - step * direction + self.momentum * self.move)
        self.move = moved - x
        return moved

    def propose(self, state: State, metric: Metric, taken: int, most: int) -> list[np.ndarray]:
        return [self._advance(state.x, state.gradient, metric, self.step)]

    def keeps(self, old: State, new: State, metric: Metric) -> bool:
        is_adaptive = isinstance(self.method, AdaptiveStep)
        if not (self.scales or is_adaptive):
            return True
        # On the scaled problem a step must also earn part of what its slope promised, or it may leap a basin.
        owed = 0.1 * min(0, old.gradient @ (new.x - old.x)) if self.scales else 0
        fell = new.loss <= old.loss + owed + 4 * _EPS * abs(old.loss)
        if not fell and self.scales and not np.isnan(new.loss):
            # Near the minimum, rounding hides a fall in the loss but not in the gradient.
            before, after = (np.linalg.norm(metric.whitened(state.gradient)) for state in (old, new))
            fell = after < before and before**2 < 1e-8 * abs(old.loss)
        if isinstance(self.method, AdaptiveStep):
            self.step *= self.method.grow if fell else self.method.shrink
        else:
            self.step = min(self.step * 1.5, 0.5) if fell else self.step / 2
        self.move = self.move if fell else 0.0
        return bool(fell)

    def tolerance(self, noise_sd: float | None) -> float:
        """How near the minimum is near enough, as the length of the whitened gradient."""
        return 1e-6 * (noise_sd or 0)


class MiniBatch(FullBatch):
    """A round is one pass over the rows."""

    method: SGD

    def __init__(self, method: SGD, objective: Objective) -> None:
        if objective.n_rows is None:
            raise InputError("SGD needs n_rows, and a gradient grad(x, rows) that sums over the rows given.")
        super().__init__(method, objective)
        self.n_rows, self.rng = objective.n_rows, np.random.default_rng(method.seed)
        self.steps_per_round = math.ceil(self.n_rows / (method.batch_size or max(32, self.n_rows / 64)))
        self.largest = min(0.5, 4 / self.steps_per_round) * max(1 - self.momentum, 0.01)
        self.step, self.row_noise = method.step or self.largest, 0.0

    def propose(self, state: State, metric: Metric, taken: int, most: int) -> list[np.ndarray]:
        path, gradients = [state.x], []
        for batch in np.array_split(self.rng.permutation(self.n_rows), self.steps_per_round)[:most]:
            gradients.append(self.objective.gradient(path[-1], batch) * (self.n_rows / len(batch)))
            step = self.step * (self.method.schedule(taken + len(path) - 1) if self.method.schedule else 1)
            if self.scales:  # Every row then has the same pull, so that their noise cancels over a pass.
                step *= len(batch) * self.steps_per_round / self.n_rows
            path.append(self._advance(path[-1], gradients[-1], metric, step))
        if self.objective.noise_sd is None and len(gradients) > 1:
            spread = np.var([metric.whitened(gradient) for gradient in gradients], axis=0, ddof=1).mean()
            self.row_noise = math.sqrt(spread / self.steps_per_round) if spread < math.inf else 0.0
        return path[1:]

    def keeps(self, old: State, new: State, metric: Metric) -> bool:
        if not self.scales:
            return True
        before, after = (np.linalg.norm(metric.whitened(state.gradient)) for state in (old, new))
        if not (new.loss <= old.loss or after < 2 * before):
            self.step, self.move = self.step / 2, 0.0
            return False
        # Once the noise of the batches outweighs the pull of the minimum, only a smaller step helps.
        self.step *= 1.1 if new.loss < old.loss or self.step < self.largest / 500 else 0.6
        self.step = min(self.step, self.largest)
        return True

    def tolerance(self, noise_sd: float | None) -> float:
        if self.steps_per_round == 1:
            return super().tolerance(noise_sd)
        return 0.05 * noise_sd if noise_sd else 0.02 * self.row_noise


def rule_for(method: Method, objective: Objective) -> FullBatch:
    return MiniBatch(method, objective) if isinstance(method, SGD) else FullBatch(method, objective)
