"""Adaptive importance sampling from a mixture of Student-t's, with a verdict on its own weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.direct.integrators.mixture import Part, fitted_mixture, mixture_points

_MIN_EFFECTIVE_DRAWS = 1000
_MAX_TAIL_SHAPE = 0.7
_PARTS = 8


@dataclass(frozen=True)
class Sample:
    points: np.ndarray
    log_ratios: np.ndarray

    @cached_property
    def has_collapsed(self) -> bool:
        """Whether the proposal was narrower than rounding. Its draws then repeat, with deceptively even weights."""
        return any(len(np.unique(column)) < len(column) / 2 for column in self.points.T)

    def weights(self, power: float = 1.0) -> np.ndarray:
        return special.softmax(power * self.log_ratios)

    def effective(self, power: float = 1.0) -> float:
        if self.has_collapsed or not self.log_ratios.max() > -np.inf:
            return 0.0
        return float(1 / np.sum(self.weights(power) ** 2))

    def tail_shape(self) -> float:
        """The Pareto shape of the largest weights, by Zhang and Stephens' (2009) estimator, as in PSIS."""
        top = np.sort(self.weights())[-int(3 * len(self.points) ** 0.5) - 1 :]
        excess = top[1:] - top[0]
        if not excess[len(excess) // 4] > 0:
            return math.inf
        grid = 1 / excess[-1] + (1 - np.sqrt(50 / (np.arange(50) + 0.5))) / (3 * excess[len(excess) // 4])
        shapes = np.log1p(-grid[:, None] * excess).mean(axis=1)
        best = special.softmax(len(excess) * (np.log(-grid / shapes) - shapes - 1)) @ grid
        return float(np.log1p(-best * excess).mean())

    @property
    def is_sound(self) -> bool:
        """Enough effective draws, and no sign of mass that the proposal has missed."""
        if self.effective() < _MIN_EFFECTIVE_DRAWS:
            return False
        return bool(self.weights().max() < 1e-3 or self.tail_shape() < _MAX_TAIL_SHAPE)


def _draw(parts: list[Part], log_target: Callable[[np.ndarray], np.ndarray], n: int, seed: int) -> Sample:
    points, log_proposal = mixture_points(parts, 0, n, seed)
    return Sample(points, log_target(points) - log_proposal)


def sample_by_importance(
    log_target: Callable[[np.ndarray], np.ndarray], guesses: np.ndarray, reach: np.ndarray, size: int
) -> Sample:
    """About `size` weighted draws, from a proposal that starts at the spread of `guesses` and learns.

    A few go `reach` times as far in each coordinate, where a long, thin tail could lie.
    """
    parts = best = fitted_mixture(guesses, np.full(len(guesses), 1 / len(guesses)), 1, reach)
    trial, highest = size // 4, 0.0
    for attempt in range(10):
        sample = _draw(parts, log_target, trial, attempt)
        if sample.effective() > highest:
            best, highest = parts, sample.effective()
        if not highest or (attempt and highest > 0.65 * trial):
            break
        # Flatter weights keep the fit from collapsing on to a few lucky draws.
        power = next((0.7**k for k in range(60) if sample.effective(0.7**k) > 0.05 * trial), 1e-9)
        parts = fitted_mixture(sample.points, sample.weights(power), _PARTS if attempt else 1, reach)
    sample = _draw(best, log_target, size if highest > 0.25 * trial else 4 * size, 10)
    for seed in (11, 12):
        if sample.is_sound or sample.effective() < _MIN_EFFECTIVE_DRAWS / 10:
            break
        # The heavy weights show where the proposal is too thin, so add parts there and keep the old ones.
        heavy = np.argsort(sample.log_ratios)[-len(sample.points) // 100 :]
        extra = fitted_mixture(sample.points[heavy], special.softmax(sample.log_ratios[heavy]), _PARTS // 2, reach)
        best = [part._replace(share=share * part.share) for share, own in ((0.75, best), (0.25, extra)) for part in own]
        sample = _draw(best, log_target, 2 * size if sample.effective() > size / 4 else 4 * size, seed)
    return sample
