"""Integrates a smooth log density of any number of variables by weighted Sobol points, and measures its own error."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bayesreg.direct.integrators.interpolation import can_interpolate, interpolated
from bayesreg.direct.integrators.peak import LogDensity, Peak
from bayesreg.direct.integrators.points import Error, Terms, Watched, WeightedPoints, tempered_weights
from bayesreg.direct.integrators.proposal import Proposal

PROMISED_ERROR = 0.02
# This leaves a little of the promise for whatever is then made of the points.
WANTED_ERROR = 0.018
_FIRST_COUNT = 512
# Weights are uneven if they leave less than this share of the points effective.
_UNEVEN = 0.5
_FAIRLY_EVEN = 0.7
# The proposal's heavier tails alone leave about this share, so a refit could only add noise.
_EVEN = 0.87
_INTERPOLATED = 8192
# In more dimensions, a mixture of t's cannot follow each one's own skew.
MOST_FOR_A_MIXTURE = 16

# From columns of points, the place of the first in its Sobol sequence and that sequence's seed, to the log density and
# some rows of quantities, which may be drawn at random given each point.
type WithQuantities = Callable[[np.ndarray, int, int], tuple[np.ndarray, np.ndarray]]


def _target_of_refit(sample: WeightedPoints, terms: Terms) -> np.ndarray:
    """Weights that favour the points that matter most to the error."""
    return tempered_weights(sample.log_ratios + np.log1p((np.vstack(terms) ** 2).mean(axis=0)) / 2)


class Integration:
    """The points so far. There may be up to `most`, which is a power of two.

    A density that `is_costly` is interpolated, if it can be. `with_quantities` stands in for the density at each point.
    """

    def __init__(
        self,
        log_density: LogDensity,
        peaks: Sequence[Peak],
        is_costly: bool,
        most: int,
        with_quantities: WithQuantities | None = None,
    ) -> None:
        self.with_quantities = with_quantities
        self.log_density, self.most, is_costly = log_density, most, is_costly and len(peaks) == 1
        self.proposal, self.n_refits = Proposal.around(log_density, peaks), 0
        self.sample = self._points(0, 128 if is_costly else _FIRST_COUNT)
        self.to_interpolate = self.proposal.points(0, _INTERPOLATED) if is_costly else None

    def _points(self, start: int, stop: int, seed: int | None = None) -> WeightedPoints:
        seed = self.n_refits if seed is None else seed
        proposed = self.proposal.points(start, stop, seed)
        if self.with_quantities is None:
            return WeightedPoints.of(self.log_density, proposed)
        log_density, quantities = self.with_quantities(proposed.points, start, seed)
        return replace(WeightedPoints.with_ratios(proposed, log_density - proposed.log_density), quantities=quantities)

    def _extend(self, count: int) -> None:
        self.sample = self.sample.joined(self._points(len(self.sample), count))

    @property
    def suits_a_mixture(self) -> bool:
        return len(self.sample.points) <= MOST_FOR_A_MIXTURE

    def extended(self, count: int) -> WeightedPoints:
        if count > len(self.sample):
            self._extend(count)
        return self.sample

    def repeat(self, count: int, seed: int) -> WeightedPoints:
        """From the same proposal, and independent of the points so far."""
        return self._points(0, count, seed)

    def refit(self, sample: WeightedPoints, terms: Terms, as_mixture: bool, count: int) -> None:
        self.proposal = self.proposal.refitted(
            sample.points, sample.scores, _target_of_refit(sample, terms), as_mixture
        )
        self.n_refits += 1
        self.sample = self._points(0, count)

    def learn_from(self, sample: WeightedPoints, watched: Watched) -> None:
        """Refit the proposal to a larger `sample` from it, which has shown that the points so far were not enough."""
        self.refit(sample, sample.terms(watched(sample)), self.suits_a_mixture, min(len(sample), self.most))

    def _by_interpolation(self, watched: Watched) -> tuple[WeightedPoints, Error] | None:
        while self.to_interpolate:
            sample = self.sample
            if can_interpolate(len(sample.points), len(sample)) and np.isfinite(sample.log_ratios).all():
                found, error = interpolated(sample, self.to_interpolate, watched)
                if max(error) <= WANTED_ERROR:
                    return found, error
            if len(sample) < 2 * _FIRST_COUNT:
                self._extend(2 * len(sample))
            else:
                self.to_interpolate = None
        return None

    def _by_more_points(self, watched: Watched, most_for_sds: int, wanted: float) -> tuple[WeightedPoints, Error]:
        """For as long as it pays, the proposal is refitted to the points before there are more."""
        last_share, last_error = 0.0, math.inf
        while True:
            sample, count = self.sample, len(self.sample)
            terms = sample.terms(watched(sample))
            error, share = sample.error(terms), sample.effective / count
            are_sds_done = error.of_sds <= wanted or count >= most_for_sds
            if (error.of_means <= wanted and are_sds_done) or count >= self.most:
                return sample, error
            # The error falls a little more slowly than 1/count, so a large one skips a doubling.
            is_far_off = max(error) > 2 * wanted
            # An error that grows with more points comes from a place that the proposal seldom reaches.
            is_uneven, last_error = share < _UNEVEN or max(error) > 1.1 * last_error, max(error)
            more = min(count * (4 if is_far_off and not is_uneven else 2), self.most)
            # After a few refits, such weights show a shape that one smooth map cannot follow.
            is_misshapen = (is_uneven or share < _FAIRLY_EVEN) and self.n_refits > 1 + len(sample.points) // 8
            as_mixture = is_misshapen and self.suits_a_mixture
            is_changing = as_mixture and not self.proposal.is_mixture
            if is_uneven or is_changing or (is_far_off and last_share < share < _EVEN):
                self.refit(sample, terms, as_mixture, more)
                last_share = share
            else:
                self._extend(more)

    def until_accurate(
        self, watched: Watched, most_for_sds: int, wanted: float = WANTED_ERROR
    ) -> tuple[WeightedPoints, Error]:
        """Enough points for all that is `watched`, if there can be, and a bound on its error.

        The sd of something with a long tail converges slowly, so no more than `most_for_sds` are spent on that.
        """
        return self._by_interpolation(watched) or self._by_more_points(watched, most_for_sds, wanted)
