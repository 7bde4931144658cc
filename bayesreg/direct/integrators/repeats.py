"""Weighted points that an independent repeat bears out, by tempering if weights alone fail."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.integrators.importance import PROMISED_ERROR, WANTED_ERROR, Integration
from bayesreg.direct.integrators.peak import LogDensity, Peak
from bayesreg.direct.integrators.points import WeightedPoints
from bayesreg.direct.integrators.tempering import tempered
from bayesreg.errors import ConvergenceError

# From columns of points and a seed, to a row of the quantities of interest for each. They may be drawn at random.
type Quantities = Callable[[np.ndarray, int], np.ndarray]

_REPEATS = 3
_MOST_TEMPERED = 1 << 17


class Checked(NamedTuple):
    """Weighted rows of quantities. `error` bounds that of a mean, in sds."""

    values: np.ndarray
    weights: np.ndarray
    log_integral: float
    error: float


def _values(quantities: Quantities, sample: WeightedPoints, seed: int) -> np.ndarray:
    """A point with no weight may be so far out that its values overflow, so it stands at the heaviest."""
    values = quantities(sample.points, seed)
    return np.where((sample.weights > 1e-100)[:, None], values, values[sample.weights.argmax()])


def _pooled(samples: Sequence[WeightedPoints], quantities: Quantities, is_watched: np.ndarray) -> Checked:
    """Of one sample, or of two independent ones, whose gap then counts as an error too."""
    values = [_values(quantities, sample, seed) for seed, sample in enumerate(samples)]
    errors = [own.error(own.terms(rows.T[is_watched])).of_means for own, rows in zip(samples, values)]
    every, log_ratios = np.vstack(values), np.concatenate([sample.log_ratios for sample in samples])
    weights, error = special.softmax(log_ratios), math.hypot(*errors) / len(samples)
    if len(samples) > 1:
        sds = np.sqrt(weights @ (every - weights @ every) ** 2)
        gaps = (samples[0].weights @ values[0] - samples[1].weights @ values[1]) / sds
        gap = max(np.abs(gaps[is_watched]).max(initial=0), abs(samples[0].log_integral - samples[1].log_integral))
        error = max(error, gap / 2)
    return Checked(every, weights, float(special.logsumexp(log_ratios) - math.log(len(weights))), error)


def _by_weights(integration: Integration, quantities: Quantities, is_watched: np.ndarray, least: int) -> Checked:
    """Each half is adapted until it is nearly accurate alone. Any failure shows the proposal where it is too thin."""
    for attempt in range(_REPEATS):
        # The coordinates alone are watched here, since the quantities cost another pass.
        sample = integration.until_accurate(lambda own: own.points[:0], 0, math.sqrt(2) * WANTED_ERROR)[0]
        count = max(len(sample), least)
        halves = [integration.extended(count), integration.repeat(count, seed=1000 + attempt)]
        found = _pooled(halves, quantities, is_watched)
        if found.error <= WANTED_ERROR or count >= integration.most:
            break
        integration.learn_from(halves[0].joined(halves[1]), 2 * count)
    return found


def integrate_checked(
    log_density: LogDensity,
    peaks: Sequence[Peak],
    quantities: Quantities,
    is_watched: np.ndarray,
    least: int,
    most: int,
) -> Checked:
    """The best result, whose error may still be too large. Each half of it has `least` to `most` points."""
    found, seen = [], None
    with contextlib.suppress(ConvergenceError, np.linalg.LinAlgError):
        integration = Integration(log_density, peaks, False, most)
        seen = integration.sample
        found.append(_by_weights(integration, quantities, is_watched, least))
        seen = integration.sample
    count = min(most // 2, 1 << 15)
    while not (found and found[-1].error <= PROMISED_ERROR) and count <= min(2 * most, _MOST_TEMPERED):
        found.append(_pooled([tempered(log_density, peaks, seen, count)], quantities, is_watched))
        count *= 4
    return min(found, key=lambda own: np.nan_to_num(own.error, nan=np.inf))
