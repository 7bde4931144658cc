"""Sequential Monte Carlo, for a density that no proposal follows well enough for weights alone.

Points from a wide proposal q are carried to the density p through q^(1 − t)·p^t. At each t they are weighted,
resampled, and moved by Metropolis steps along the gaps between other points, which suits any scale or ridge (ter Braak,
2006). They live on separate islands, so the islands' spread measures the error.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesreg.direct.integrators.mixture import Part, fitted_mixture, mixture_points
from bayesreg.direct.integrators.peak import LogDensity, Peak, heights
from bayesreg.direct.integrators.points import PARTS, WeightedPoints, resampled, tempered_weights
from bayesreg.errors import ConvergenceError

_KEPT_EFFECTIVE = 0.7
_MOST_STAGES = 60


def _first_proposal(peaks: Sequence[Peak], seen: WeightedPoints | None) -> list[Part]:
    parts = [Part(1 / len(peaks), own.point, 2 * np.linalg.cholesky(own.cov), 3.0) for own in peaks]
    if seen is None or not seen.effective > 1:
        return parts
    learned = fitted_mixture(seen.points.T, tempered_weights(seen.log_ratios), 8, np.full(len(seen.points), 2.0))
    return [part._replace(share=share * part.share) for share, own in ((0.2, parts), (0.8, learned)) for part in own]


def _next_rise(log_ratios: np.ndarray, most: float) -> float:
    """The rise in t that leaves a set share of the points effective."""
    from scipy.optimize import brentq

    finite = log_ratios[np.isfinite(log_ratios)]

    def excess(rise: float) -> float:
        weights = special.softmax(rise * finite)
        return 1 / (weights @ weights) / len(finite) - _KEPT_EFFECTIVE

    return most if excess(most) >= 0 else brentq(excess, 0, most, xtol=1e-300, rtol=1e-2, disp=False)


def tempered(log_density: LogDensity, peaks: Sequence[Peak], seen: WeightedPoints | None, count: int) -> WeightedPoints:
    """`seen` are any points that were tried before. Each point's weight is its island's estimate of the integral."""
    parts, rng, size = _first_proposal(peaks, seen), np.random.default_rng(count), count // PARTS

    def logs_at(points: np.ndarray) -> np.ndarray:
        """log q and log p, as columns."""
        log_q = special.logsumexp([part.log_density(points) for part in parts], axis=0)
        return np.column_stack([log_q, heights(log_density, points.T)])

    points = mixture_points(parts, 0, count, seed=0)[0]
    logs, first_of_island = logs_at(points), np.repeat(size * np.arange(PARTS), size)
    log_integrals, left, width = np.zeros(PARTS), 1.0, points.shape[1]
    for _ in range(_MOST_STAGES):
        log_ratios = (logs[:, 1] - logs[:, 0]).reshape(PARTS, size)
        if not np.isfinite(log_ratios).any(axis=1).all():
            break
        rise = _next_rise(log_ratios, left)
        left, log_integrals = left - rise, log_integrals + special.logsumexp(rise * log_ratios, axis=1) - math.log(size)
        chosen = first_of_island + np.concatenate(
            [resampled(special.softmax(rise * own), size, rng) for own in log_ratios]
        )
        points, logs = points[chosen], logs[chosen]
        for _ in range((6 + width) * (1 if left else 3)):
            one, other = first_of_island + rng.integers(size, size=(2, count))
            # A whole gap can jump between modes, and a short share of one can follow a thin ridge.
            trial = points + np.minimum(10 ** rng.uniform(-1.5, 0.2, (count, 1)), 1) * (points[one] - points[other])
            new = logs_at(trial)
            is_taken = np.log(rng.random(count)) < (new - logs) @ [left, 1 - left]
            points[is_taken], logs[is_taken] = trial[is_taken], new[is_taken]
        if not left:
            blank = np.zeros(count)
            return WeightedPoints(
                points.T, points.T, blank, np.repeat(log_integrals, size), blank, points.T[:0], points.T[:0]
            )
    raise ConvergenceError("The posterior could not be reached from its modes. Give firmer priors.")
