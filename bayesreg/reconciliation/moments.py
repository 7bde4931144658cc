"""Means and variances worked out from a CDF alone, each with a bound on its error.

With m the median and S(d) the chance of lying more than d past it on one side, that side's share of
E|X − m|ᵏ is ∫ k·dᵏ⁻¹·S(d) dd. Past the last point at which the CDF can be read, S is continued as a power of d.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesreg.direct.marginals import WeightedMarginals
from bayesreg.results.route import Marginals

_NODES = (33, 129, 513)
_WANTED_ERROR = 1e-3
_MOST_COUNTS_SUMMED = 400


class Estimate(NamedTuple):
    """Where a tail is too heavy to bound, `error` is infinite and `value` leaves the tails out."""

    value: np.ndarray
    error: np.ndarray


class CdfMoments(NamedTuple):
    """In each quantity's `unit`, measured from its `median`. Moments below `tail_order` seem to exist."""

    median: np.ndarray
    unit: np.ndarray
    mean: Estimate
    variance: Estimate
    tail_order: np.ndarray


class _Side(NamedTuple):
    first: Estimate
    second: Estimate
    tail_order: np.ndarray
    rule_error: np.ndarray
    second_tail: np.ndarray


def _simpson(values: np.ndarray) -> Estimate:
    """The integral of each row over [0, 1]. The error adds up what halving the step changed in each panel."""
    a, b, c, d, e = values[:, :-1:4], values[:, 1::4], values[:, 2::4], values[:, 3::4], values[:, 4::4]
    step = 1 / (values.shape[1] - 1)
    fine, coarse = (a + 4 * b + 2 * c + 4 * d + e) * step / 3, (a + 4 * c + e) * 2 * step / 3
    return Estimate(fine.sum(axis=1), np.abs(fine - coarse).sum(axis=1))


def _one_side(part: Marginals, median: np.ndarray, unit: np.ndarray, end: np.ndarray, sign: int, nodes: int) -> _Side:
    # Steps that are even in arcsinh(d) resolve both the bulk and a long tail.
    reach = np.arcsinh(np.maximum(sign * (end - median) / unit, 1e-9))[:, None]
    steps = reach * np.linspace(0, 1, nodes)
    distance = np.sinh(steps)
    cdf = part.cdf(median[:, None] + sign * unit[:, None] * distance)
    beyond = np.maximum(1 - cdf if sign > 0 else cdf, 1e-300)
    near_end = -1 - (nodes - 1) // 16
    order = np.log(beyond[:, near_end] / beyond[:, -1]) / np.log(distance[:, -1] / distance[:, near_end])
    order = np.where(beyond[:, -1] > 1e-15, order, np.inf)
    estimates, rule_error = [], np.zeros(len(median))
    for power in (1, 2):
        integrand = power * distance ** (power - 1) * beyond * np.cosh(steps) * reach
        body, body_error = _simpson(integrand)
        is_bounded = order > power
        tail = power * distance[:, -1] ** power * beyond[:, -1] / np.where(is_bounded, order - power, np.inf)
        estimates.append(Estimate(body + tail, np.where(is_bounded, body_error + tail, np.inf)))
        rule_error = np.maximum(rule_error, np.where(is_bounded, body_error / np.maximum(body, 1), 0))
    return _Side(estimates[0], estimates[1], order, rule_error, tail)


def _of_draws(part: WeightedMarginals, median: np.ndarray, unit: np.ndarray) -> tuple[Estimate, Estimate]:
    """No smooth rule can follow the steps in the tail of some draws, but the CDF can be read between each two."""
    values = np.sort(part.values, axis=1)
    masses = np.diff(part.cdf((values[:, 1:] + values[:, :-1]) / 2), prepend=0, append=1)
    distances, no_error = (values - median[:, None]) / unit[:, None], np.zeros(len(values))
    mean = np.vecdot(masses, distances)
    return Estimate(mean, no_error), Estimate(np.vecdot(masses, (distances - mean[:, None]) ** 2), no_error)


def moments_from_cdf(part: Marginals, least_tail: float) -> CdfMoments:
    """Read the CDF out to the tail probability `least_tail`. The quantiles only say where to read it."""
    lowest, lower, median, upper, highest = part.quantiles([least_tail, 0.16, 0.5, 0.84, 1 - least_tail]).T
    unit = np.maximum((upper - lower) / 2, 1e-150)
    for nodes in _NODES:
        below = _one_side(part, median, unit, lowest, -1, nodes)
        above = _one_side(part, median, unit, highest, 1, nodes)
        if (below.rule_error + above.rule_error < _WANTED_ERROR).all():
            break
    mean = Estimate(above.first.value - below.first.value, above.first.error + below.first.error)
    is_unbounded = np.isinf(above.second.error + below.second.error)
    guessed = np.where(is_unbounded, above.second_tail + below.second_tail, 0)
    variance = Estimate(
        above.second.value + below.second.value - guessed - mean.value**2,
        above.second.error + below.second.error + (2 * np.abs(mean.value) + 1e-300) * mean.error,
    )
    if isinstance(part, WeightedMarginals):
        mean, variance = _of_draws(part, median, unit)
    return CdfMoments(median, unit, mean, variance, np.minimum(below.tail_order, above.tail_order))


@dataclass
class _Smeared:
    """Counts, each plus a uniform number between ±½. That keeps the mean, and adds 1/12 to the variance."""

    counts: Marginals

    def __len__(self) -> int:
        return len(self.counts)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        mean, sd = self.counts.moments()
        return mean, np.sqrt(sd**2 + 1 / 12)

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        """Only to within a count, which is enough to say where the CDF is to be read."""
        return self.counts.quantiles(probs) + np.array(probs) - 0.5

    def cdf(self, values: np.ndarray) -> np.ndarray:
        below = np.floor(values - 0.5)
        share = values - 0.5 - below
        return (1 - share) * self.counts.cdf(below) + share * self.counts.cdf(below + 1)


def moments_from_steps(part: Marginals, least_tail: float) -> CdfMoments:
    """For counts: a sum over their masses if they are few, and otherwise the integrals of the steps made into ramps."""
    lowest, median, highest = part.quantiles([least_tail, 0.5, 1 - least_tail]).T
    if not (width := (highest - lowest).max() + 1) <= _MOST_COUNTS_SUMMED:
        found = moments_from_cdf(_Smeared(part), least_tail)
        return found._replace(variance=Estimate(found.variance.value - found.unit**-2 / 12, found.variance.error))
    counts = lowest[:, None] + np.arange(-1, width + 1)
    masses, distances = np.diff(part.cdf(counts[:, :-1]), prepend=0, append=1), counts - median[:, None]
    mean, no_error = np.vecdot(masses, distances), np.zeros(len(median))
    variance = np.vecdot(masses, (distances - mean[:, None]) ** 2)
    return CdfMoments(median, no_error + 1, Estimate(mean, no_error), Estimate(variance, no_error), no_error + np.inf)
