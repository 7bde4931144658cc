"""Weighted points that an independent repeat bears out, by tempering if weights alone fail."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.integrators.importance import (
    MOST_FOR_A_MIXTURE,
    PROMISED_ERROR,
    WANTED_ERROR,
    Integration,
    WithQuantities,
)
from bayesreg.direct.integrators.peak import LogDensity, Peak
from bayesreg.direct.integrators.points import WeightedPoints
from bayesreg.direct.integrators.tempering import tempered
from bayesreg.errors import ConvergenceError

_REPEATS = 3
# Past this, the points only serve to find the moments, which fewer are then made to keep.
_MOST_KEPT = 1 << 14
_TEMPERED = 1 << 13
_EVEN_ENOUGH = 0.8
# The first estimate of the points that are needed is seldom too high by more than this factor.
_HOPELESS = 4


class Checked(NamedTuple):
    """Weighted rows of quantities. `error` bounds that of a mean, in sds."""

    values: np.ndarray
    weights: np.ndarray
    log_integral: float
    error: float


def _watched(is_watched: np.ndarray, sample: WeightedPoints) -> np.ndarray:
    """A point with no weight may be so far out that its values overflow, so it stands at the heaviest."""
    values = sample.quantities[is_watched]
    return np.where(sample.weights > 1e-100, values, values[:, [sample.weights.argmax()]])


def _pooled(samples: Sequence[WeightedPoints], is_watched: np.ndarray) -> Checked:
    """Of one sample, or of independent ones, where the gap between their two halves then counts as an error too."""
    errors = [own.error(own.terms(_watched(is_watched, own))).of_means for own in samples]
    pooled = reduce(WeightedPoints.joined, samples)
    standard, weights = pooled.standardised(_watched(is_watched, pooled)), pooled.weights
    error = math.hypot(*errors) / len(samples)
    if len(samples) > 1:
        first, second = np.split(pooled.log_ratios, 2)
        gaps = standard @ np.append(special.softmax(first), -special.softmax(second))
        error = max(error, np.abs([*gaps, special.logsumexp(first) - special.logsumexp(second)]).max() / 2)
    if len(pooled) > _MOST_KEPT and error <= PROMISED_ERROR:
        weights = pooled.balanced(slice(0, _MOST_KEPT), np.vstack([standard, standard**2]))
    return Checked(pooled.quantities.T, weights, pooled.log_integral, float(np.nan_to_num(error, nan=np.inf)))


def _by_weights(integration: Integration, is_watched: np.ndarray, least: int) -> Checked:
    """Each half is adapted until it is nearly accurate alone. Any failure shows the proposal where it is too thin."""
    watched = partial(_watched, is_watched)
    for attempt in range(_REPEATS):
        count = max(len(integration.until_accurate(watched, 0, math.sqrt(2) * WANTED_ERROR)[0]), least)
        halves = [integration.extended(count), integration.repeat(count, seed=1000 + integration.n_refits)]
        found = _pooled(halves, is_watched)
        if count >= integration.most and WANTED_ERROR < found.error < 1.5 * PROMISED_ERROR:
            found = _pooled([*halves, *(integration.repeat(count, seed) for seed in (2000, 2001))], is_watched)
        if found.error <= (PROMISED_ERROR if count >= integration.most else WANTED_ERROR) or attempt == _REPEATS - 1:
            break
        integration.learn_from(halves[0].joined(halves[1]), watched)
    return found


def integrate_checked(
    log_density: LogDensity,
    peaks: Sequence[Peak],
    with_quantities: WithQuantities,
    is_watched: np.ndarray,
    least: int,
    most: int,
) -> Checked:
    """The best result, whose error may still be too large. Each half of it has `least` to `most` points."""
    found, seen = [], None
    with contextlib.suppress(ConvergenceError, np.linalg.LinAlgError):
        integration = Integration(log_density, peaks, False, most, with_quantities)
        found.append(_by_weights(integration, is_watched, least))
        seen = integration.sample
    for count in (min(_TEMPERED, most), 2 * most):
        if found and (found[-1].error <= PROMISED_ERROR or len(peaks[0].point) > MOST_FOR_A_MIXTURE):
            break
        particles = tempered(log_density, peaks, seen, count)
        particles = replace(particles, quantities=with_quantities(particles.points, 0, 0)[1])
        found.append(_pooled([particles], is_watched))
        # Weights need far fewer evaluations than tempering does, once they know where the mass is.
        if seen is not None and count <= most:
            integration.learn_from(particles, partial(_watched, is_watched))
            found.append(_by_weights(integration, is_watched, least))
    return min(found, key=lambda own: own.error)


def integrate_estimated(
    log_density: LogDensity,
    peaks: Sequence[Peak],
    with_quantities: WithQuantities,
    is_watched: np.ndarray,
    least: int,
    most: int,
) -> Checked:
    """For when `with_quantities` only estimates the density, at random, and so adds noise that no proposal can remove.

    The proposal is refitted once, and after that only more points help. It gives up as soon as `most` would be too few.
    """
    integration, watched = Integration(log_density, peaks, False, most, with_quantities), partial(_watched, is_watched)
    if integration.sample.effective < _EVEN_ENOUGH * len(integration.sample):
        pilot = integration.extended(least // 2)
        integration.refit(pilot, pilot.terms(watched(pilot)), as_mixture=len(peaks) > 1, count=least)
    count = least
    while True:
        sample = integration.extended(count)
        error = sample.error(sample.terms(watched(sample))).of_means
        needed = count * (error / WANTED_ERROR) ** 2
        if error <= WANTED_ERROR or count >= most or not needed < _HOPELESS * most:
            return _pooled([sample], is_watched)
        count = min(count * (4 if needed > 6 * count else 2), most)
