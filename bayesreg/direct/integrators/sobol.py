"""Points that fill the unit cube evenly."""

import math
from functools import lru_cache

import numpy as np

# Scrambling takes longer than making so few numbers, so they are kept.
_MOST_KEPT = 1 << 16
_RUN = 64


def power_of_two(wanted: float, least: int, most: int) -> int:
    """A count of points, since they are most even in powers of two."""
    return 2 ** round(math.log2(min(max(wanted, least), most)))


def _scrambled(n: int, size: int, seed: int) -> np.ndarray:
    from scipy.stats import qmc

    points = qmc.Sobol(size, rng=seed).random(n) + 2.0**-31
    points.flags.writeable = False
    return points


_kept = lru_cache(maxsize=48)(_scrambled)


def sobol_points(n: int, size: int, seed: int) -> np.ndarray:
    """Scrambled Sobol points, which are repeatable and far more even than random ones. None is at 0."""
    return (_kept if n * size <= _MOST_KEPT else _scrambled)(n, size, seed)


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


def latin_points(start: int, stop: int, size: int, seed: int) -> np.ndarray:
    """Random points, of which each run of 64 is spread evenly along every axis.

    In many dimensions they do better than Sobol points, some pairs of whose axes are very uneven.
    """
    rng = np.random.default_rng([seed, start])
    strata = rng.permuted(np.tile(np.arange(_RUN, dtype=float), (size, (stop - start) // _RUN, 1)), axis=2)
    return ((strata + rng.uniform(1e-12, 1 - 1e-12, strata.shape)) / _RUN).reshape(size, -1).T
