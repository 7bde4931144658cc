"""Adaptive importance sampling from a mixture of Student-t's, with a verdict on its own weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.integrators.proposal import sobol_points

_MIN_EFFECTIVE_DRAWS = 1000
_MAX_TAIL_SHAPE = 0.7
_PARTS = 8


class Part(NamedTuple):
    share: float
    mean: np.ndarray
    root: np.ndarray
    df: float

    def log_density(self, x: np.ndarray) -> np.ndarray:
        size, df = len(self.mean), self.df
        distance = (((x - self.mean) @ np.linalg.inv(self.root).T) ** 2).sum(axis=1)
        constant = math.lgamma((df + size) / 2) - math.lgamma(df / 2) - size / 2 * math.log(df * math.pi)
        return (
            constant
            + math.log(self.share)
            - np.log(self.root.diagonal()).sum()
            - (df + size) / 2 * np.log1p(distance / df)
        )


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


def _fitted(points: np.ndarray, weights: np.ndarray, df: float) -> Part:
    share = weights.sum()
    mean = weights @ points / share
    gaps = (points - mean) * np.sqrt(weights / share)[:, None]
    upper = np.linalg.qr(np.vstack([gaps, np.diag(1e-9 * np.linalg.norm(gaps, axis=0) + 1e-150)]), mode="r")
    return Part(share, mean, upper.T * np.sign(upper.diagonal()), df)


def _proposal(points: np.ndarray, weights: np.ndarray, n_parts: int, reach: np.ndarray) -> list[Part]:
    """Parts fitted by EM, starting from slices along the most skewed direction, and two wide safety nets."""
    whole = _fitted(points, weights, 6.0)
    parts = [whole]
    if n_parts > 1:
        white = (points - whole.mean) @ np.linalg.inv(whole.root).T
        skew = (weights * (white**2).sum(axis=1)) @ white
        bend = np.linalg.eigh((white * (weights * (white @ skew))[:, None]).T @ white)
        order = np.argsort(white @ bend[1][:, -1])
        slices = np.empty(len(points), int)
        slices[order] = np.minimum(np.cumsum(weights[order]) * n_parts, n_parts - 1)
        shares = 1.0 * (slices == np.arange(n_parts)[:, None])
        for _ in range(12):
            held = [own for own in shares * weights if own.sum() ** 2 > 3 * points.shape[1] * (own @ own)]
            parts = [_fitted(points, own, 6.0) for own in held] or [whole]
            shares = special.softmax([part.log_density(points) for part in parts], axis=0)
    total = sum(part.share for part in parts)
    nets = [
        Part(0.08, whole.mean, 1.5 * whole.root, 2.0),
        Part(0.07, whole.mean, reach[:, None] * whole.root, 4.0),
    ]
    return [part._replace(share=0.85 * part.share / total) for part in parts] + nets


def _draw(parts: list[Part], log_target: Callable[[np.ndarray], np.ndarray], n: int, seed: int) -> Sample:
    uniform = sobol_points(n, len(parts[0].mean) + 2, seed)
    chosen = np.searchsorted(np.cumsum([part.share for part in parts[:-1]]), uniform[:, 0])
    # One coordinate alone sets the radius, so the tails are covered evenly.
    points = special.ndtri(uniform[:, 2:])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    for at, part in enumerate(parts):
        own = chosen == at
        radius = np.sqrt(part.df * (1 / special.betaincinv(part.df / 2, len(part.mean) / 2, uniform[own, 1]) - 1))
        points[own] = part.mean + radius[:, None] * points[own] @ part.root.T
    return Sample(points, log_target(points) - special.logsumexp([part.log_density(points) for part in parts], axis=0))


def sample_by_importance(
    log_target: Callable[[np.ndarray], np.ndarray], guesses: np.ndarray, reach: np.ndarray, size: int
) -> Sample:
    """About `size` weighted draws, from a proposal that starts at the spread of `guesses` and learns.

    A few go `reach` times as far in each coordinate, where a long, thin tail could lie.
    """
    parts = best = _proposal(guesses, np.full(len(guesses), 1 / len(guesses)), 1, reach)
    trial, highest = size // 4, 0.0
    for attempt in range(10):
        sample = _draw(parts, log_target, trial, attempt)
        if sample.effective() > highest:
            best, highest = parts, sample.effective()
        if not highest or (attempt and highest > 0.65 * trial):
            break
        # Flatter weights keep the fit from collapsing on to a few lucky draws.
        power = next((0.7**k for k in range(60) if sample.effective(0.7**k) > 0.05 * trial), 1e-9)
        parts = _proposal(sample.points, sample.weights(power), _PARTS if attempt else 1, reach)
    sample = _draw(best, log_target, size if highest > 0.25 * trial else 4 * size, 10)
    for seed in (11, 12):
        if sample.is_sound or sample.effective() < _MIN_EFFECTIVE_DRAWS / 10:
            break
        # The heavy weights show where the proposal is too thin, so add parts there and keep the old ones.
        heavy = np.argsort(sample.log_ratios)[-len(sample.points) // 100 :]
        extra = _proposal(sample.points[heavy], special.softmax(sample.log_ratios[heavy]), _PARTS // 2, reach)
        best = [part._replace(share=share * part.share) for share, own in ((0.75, best), (0.25, extra)) for part in own]
        sample = _draw(best, log_target, 2 * size if sample.effective() > size / 4 else 4 * size, seed)
    return sample
