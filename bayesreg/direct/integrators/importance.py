"""Integrates a smooth log density of any number of variables by weighted Sobol points, and measures its own error."""

import numpy as np
from scipy import special

from bayesreg.direct.integrators.interpolation import can_interpolate, interpolated
from bayesreg.direct.integrators.peak import LogDensity, Peak
from bayesreg.direct.integrators.points import Error, Terms, Watched, WeightedPoints
from bayesreg.direct.integrators.proposal import Proposal
from bayesreg.errors import ConvergenceError

# This leaves a little of the promised 0.02 for whatever is then made of the points.
WANTED_ERROR = 0.018
# The sd of something with a heavy tail converges slowly. Up to here, its error is reported and is no failure.
_MOST_ERROR_IN_AN_SD = 0.1
_FIRST_COUNT = 512
_MOST_REFITS = 6
_INTERPOLATED = 8192


def _target_of_refit(sample: WeightedPoints, terms: Terms) -> np.ndarray:
    """Weights that favour the points that matter most to the error, but do not collapse on to a few lucky ones."""
    log_weights = sample.log_ratios + np.log1p((np.vstack(terms) ** 2).mean(axis=0)) / 2
    weights, power = special.softmax(log_weights), 1.0
    while 1 / (weights @ weights) < 0.1 * len(sample) and power > 1e-6:
        power *= 0.7
        weights = special.softmax(power * log_weights)
    return weights


class Integration:
    """The points so far. There may be up to `most`, which is a power of two.

    A density that `is_costly` is interpolated, if it can be.
    """

    def __init__(self, log_density: LogDensity, peak: Peak, is_costly: bool, most: int) -> None:
        self.log_density, self.most = log_density, most
        self.proposal, self.n_refits = Proposal.around(log_density, peak), 0
        self.sample = self._points(0, 128 if is_costly else _FIRST_COUNT)
        self.to_interpolate = self.proposal.points(0, _INTERPOLATED) if is_costly else None

    def _points(self, start: int, stop: int) -> WeightedPoints:
        return WeightedPoints.of(self.log_density, self.proposal.points(start, stop, seed=self.n_refits))

    def _extend(self, count: int) -> None:
        self.sample = self.sample.joined(self._points(len(self.sample), count))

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

    def _by_more_points(self, watched: Watched) -> tuple[WeightedPoints, Error]:
        """For as long as it pays, the proposal is refitted to the points before there are more."""
        last_share = 0.0
        while True:
            sample, count = self.sample, len(self.sample)
            terms = sample.terms(watched(sample))
            error, share = sample.error(terms), sample.effective / count
            if max(error) <= WANTED_ERROR or count >= self.most:
                return sample, error
            # The error falls a little more slowly than 1/count, so a large one skips a doubling.
            is_far_off = max(error) > 2 * WANTED_ERROR
            more = min(count * (4 if is_far_off and share > 0.5 else 2), self.most)
            if is_far_off and (share > last_share or share < 0.5) and self.n_refits < _MOST_REFITS:
                self.proposal = self.proposal.refitted(sample.scores, _target_of_refit(sample, terms))
                self.n_refits, last_share = self.n_refits + 1, share
                self.sample = self._points(0, more)
            else:
                self._extend(more)

    def until_accurate(self, watched: Watched) -> tuple[WeightedPoints, Error]:
        """Enough points for all that is `watched`, and a bound on its error."""
        sample, error = self._by_interpolation(watched) or self._by_more_points(watched)
        if not (error.of_means <= WANTED_ERROR and error.of_sds <= _MOST_ERROR_IN_AN_SD):
            raise ConvergenceError(
                f"With {len(sample):,} weighted points, the posterior of the sds and correlations still has an error "
                f"of {max(error):.2g} sd, and the limit is {WANTED_ERROR}. Use br.sample, or give them firmer priors."
            )
        return sample, error
