"""A mixture of Student's t's as a proposal, for a posterior that branches or has several modes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.integrators.sobol import sobol_points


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


def _fitted(points: np.ndarray, weights: np.ndarray, df: float) -> Part:
    share = weights.sum()
    mean = weights @ points / share
    gaps = (points - mean) * np.sqrt(weights / share)[:, None]
    upper = np.linalg.qr(np.vstack([gaps, np.diag(1e-9 * np.linalg.norm(gaps, axis=0) + 1e-150)]), mode="r")
    return Part(share, mean, upper.T * np.sign(upper.diagonal()), df)


def fitted_mixture(points: np.ndarray, weights: np.ndarray, n_parts: int, reach: np.ndarray) -> list[Part]:
    """Parts fitted by EM, starting from slices along the most skewed direction, and two wide safety nets.

    The points are rows. One net goes `reach` times as far in each coordinate.
    """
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


def mixture_points(parts: Sequence[Part], start: int, stop: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The images of a run of one Sobol sequence, as rows, and the mixture's log density at each."""
    uniform = sobol_points(stop, len(parts[0].mean) + 2, seed)[start:]
    chosen = np.searchsorted(np.cumsum([part.share for part in parts[:-1]]), uniform[:, 0])
    # One coordinate alone sets the radius, so the tails are covered evenly.
    points = special.ndtri(uniform[:, 2:])
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    for at, part in enumerate(parts):
        own = chosen == at
        radius = np.sqrt(part.df * (1 / special.betaincinv(part.df / 2, len(part.mean) / 2, uniform[own, 1]) - 1))
        points[own] = part.mean + radius[:, None] * points[own] @ part.root.T
    return points, special.logsumexp([part.log_density(points) for part in parts], axis=0)
