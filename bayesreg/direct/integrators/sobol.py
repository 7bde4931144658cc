"""Points that fill the unit cube evenly."""

import numpy as np


def sobol_points(n: int, size: int, seed: int) -> np.ndarray:
    """Scrambled Sobol points, which are repeatable and far more even than random ones. None is at 0."""
    from scipy.stats import qmc

    return qmc.Sobol(size, rng=seed).random(n) + 2.0**-31


def run_of(weights: np.ndarray, run: slice) -> tuple[np.ndarray, np.ndarray]:
    """The positions and weights of a few weighted Sobol points that stand for all.

    Any run of the sequence is as even as the whole. The points too heavy to be left to chance are all kept as well.
    """
    is_heavy = weights > 1 / (run.stop - run.start)
    light = np.zeros(len(weights))
    light[run] = np.where(is_heavy, 0, weights)[run]
    shares = np.where(is_heavy, weights, light * weights[~is_heavy].sum() / (light.sum() or 1))
    positions = np.flatnonzero(shares > 1e-100)
    return positions, shares[positions] / shares.sum()
