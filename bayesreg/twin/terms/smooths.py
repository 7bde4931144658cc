"""How the prior of a smooth goes on past its last knot."""

import numpy as np

from bayesreg.data.smooths import Beyond


def covariance_beyond(beyond: Beyond) -> np.ndarray:
    """Between rows, for an sd of 1: ∫(a − u)(b − u) du from 0 to the nearer distance, on one side of the knots."""
    distances = np.abs(beyond.distance)
    near, far = np.minimum.outer(distances, distances), np.maximum.outer(distances, distances)
    same_side = np.multiply.outer(beyond.distance, beyond.distance) > 0
    return same_side * near**2 * (3 * far - near) / 6 * np.multiply.outer(beyond.multiplier, beyond.multiplier)


def sds_beyond(beyond: Beyond) -> np.ndarray:
    """Of each row on its own."""
    return np.abs(beyond.multiplier) * np.sqrt(np.abs(beyond.distance) ** 3 / 3)


def draws_beyond(beyond: Beyond, n: int, rng: np.random.Generator) -> np.ndarray:
    """Rows by draws."""
    distances, positions = np.unique(beyond.distance, return_inverse=True)
    variances, axes = np.linalg.eigh(covariance_beyond(Beyond(distances, np.ones(len(distances)))))
    draws = axes * np.sqrt(np.maximum(variances, 0)) @ rng.standard_normal((len(distances), n))
    return draws[positions] * beyond.multiplier[:, None]
