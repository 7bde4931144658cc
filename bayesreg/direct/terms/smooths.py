"""A smooth past its last knot, where its prior goes on alone: f″ is white noise, so f is an integrated Wiener process.

At a distance d, that adds the variance sd²·d³/3 to the straight line on which the spline continues.
"""

import numpy as np

from bayesreg.data.smooths import Beyond


def growth(beyond: Beyond) -> np.ndarray:
    """The variance that each row gains, over the square of the smooth's sd."""
    return beyond.multiplier**2 * np.abs(beyond.distance) ** 3 / 3


def growth_draws(beyond: Beyond, n: int, rng: np.random.Generator) -> np.ndarray:
    """n joint draws at all the rows, for an sd of 1. Each side of the knots has a path of its own."""
    draws = np.zeros((n, len(beyond.distance)))
    for side in (-1, 1):
        rows = np.flatnonzero(side * beyond.distance > 0)
        distances, positions = np.unique(side * beyond.distance[rows], return_inverse=True)
        gaps, white = np.diff(distances, prepend=0), rng.standard_normal((2, n, len(distances)))
        turns = np.sqrt(gaps) * white[0]
        # Across a gap the path rises by its mean slope, and by a part that the slopes at the two ends leave open.
        rises = gaps * (np.cumsum(turns, axis=1) - turns / 2) + np.sqrt(gaps**3 / 12) * white[1]
        draws[:, rows] = np.cumsum(rises, axis=1)[:, positions]
    return draws * beyond.multiplier
