"""The distribution of a new observation, as a weighted mixture of its family's."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from bayesreg.direct.families.base import Distribution, Given
from bayesreg.direct.families.table import DISTRIBUTIONS
from bayesreg.direct.marginals import invert_cdf
from bayesreg.model.families import Family, Outcome

# A variance is said not to exist if it is infinite in this much of the posterior. Less than that is left out.
_NEGLIGIBLE = 1e-4
_SKETCHED = 32
_FARTHEST = {Outcome.REAL: 1e300, Outcome.POSITIVE: 700.0, Outcome.SHARE: 700.0}


@dataclass
class FamilyMixture:
    """Quantity i has the distribution `given`[i, k] with the probability `weights`[k].

    The centres may have a tail that leaves it moments only below its entry in `orders`.
    """

    family: Family
    given: Given
    weights: np.ndarray
    orders: np.ndarray | float = np.inf

    def __len__(self) -> int:
        return len(self.given.centre)

    def take(self, rows: slice) -> "FamilyMixture":
        given = Given(*(own[rows] if np.shape(own)[0] > 1 else own for own in map(np.asarray, self.given)))
        return replace(self, given=given, orders=np.broadcast_to(self.orders, len(self))[rows])

    @property
    def distribution(self) -> Distribution:
        return DISTRIBUTIONS[self.family.name]

    @property
    def is_discrete(self) -> bool:
        return self.family.is_discrete

    @np.errstate(all="ignore")
    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        means, variances = np.broadcast_arrays(*self.distribution.moments(self.given))
        mean, is_infinite = means @ self.weights, np.isinf(variances)
        variance = (np.where(is_infinite, 0, variances) + (means - mean[:, None]) ** 2) @ self.weights
        has_sd = (is_infinite @ self.weights <= _NEGLIGIBLE) & (self.orders > 2)
        no_mean = np.nan if self.family.outcome is Outcome.REAL else np.inf
        return np.where(np.greater(self.orders, 1), mean, no_mean), np.where(has_sd, np.sqrt(variance), np.inf)

    def _cdf(self, which: np.ndarray | slice, y: np.ndarray) -> np.ndarray:
        return self.distribution.cdf(y[:, None], self.given.take(which)) @ self.weights

    @np.errstate(all="ignore")
    def cdf(self, values: np.ndarray) -> np.ndarray:
        values = np.floor(values) if self.is_discrete else values
        return np.column_stack([self._cdf(slice(None), y) for y in values.T])

    def _from_line(self, x: np.ndarray) -> np.ndarray:
        """Quantiles are sought along a line with no ends: in the log of a positive y, or the logit of a share."""
        if self.family.outcome is Outcome.POSITIVE:
            return np.exp(x)
        return special.expit(x) if self.family.outcome is Outcome.SHARE else x

    @cached_property
    def _bulk(self) -> tuple[np.ndarray, np.ndarray]:
        """A rough centre and spread on that line."""
        given, outcome = self.given, self.family.outcome
        means, variances = np.broadcast_arrays(*self.distribution.moments(given))
        if outcome is Outcome.REAL:
            variances = np.broadcast_to(given.sd**2, means.shape)
        elif not self.is_discrete:
            slopes = means if outcome is Outcome.POSITIVE else means * (1 - means)
            means, variances = given.centre, np.fmin(variances / slopes**2, 1e4)
        centre = means @ self.weights
        if self.is_discrete and np.any(np.less(self.orders, 2)):
            centre = np.exp(given.centre @ self.weights)
            return centre, centre + 1
        return centre, np.sqrt((variances + (means - centre[:, None]) ** 2) @ self.weights)

    def _bracket(self, prob: float, guess: np.ndarray, step: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points with CDFs below `prob` and at or above it, by steps that double outward from the `guess`."""
        lower, upper, x = np.full(len(self), -np.inf), np.full(len(self), np.inf), guess
        farthest, which = _FARTHEST.get(self.family.outcome, 2.0**53), np.arange(len(self))
        while len(which):
            is_below = (self._cdf(which, self._from_line(x)) < prob) & (x < farthest) | (x <= -farthest)
            lower[which[is_below]], upper[which[~is_below]] = x[is_below], x[~is_below]
            is_open = np.isinf(upper[which] - lower[which]) & np.isfinite(x)
            x = np.clip(np.where(is_below, x + step, x - step), -farthest, farthest)
            which, x, step = which[is_open], x[is_open], 2 * step[is_open]
        return lower, upper

    def _whole_quantile(self, prob: float, guess: np.ndarray, step: np.ndarray) -> np.ndarray:
        """The least whole number whose CDF reaches `prob`."""
        guess = np.rint(np.clip(np.nan_to_num(guess), 0, 2.0**52))
        lower, upper = self._bracket(prob, guess, np.ceil(np.fmin(step / 2, guess) + 0.1))
        while len(which := np.flatnonzero(upper - lower > 1)):
            middle = np.floor((lower[which] + upper[which]) / 2)
            is_below = self._cdf(which, middle) < prob
            lower[which[is_below]], upper[which[~is_below]] = middle[is_below], middle[~is_below]
        return upper

    def _quantile(self, prob: float, guess: np.ndarray, step: np.ndarray) -> np.ndarray:
        def curve(which: np.ndarray | slice, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            given, steps = self.given.take(which), 1e-3 * step[which]
            y = [self._from_line(own)[:, None] for own in (x - steps, x, x + steps)]
            logs = self.distribution.log_kernel(y[1], given) + self.distribution.log_constant(y[1], self.given.own, 1.0)
            density = np.exp(logs) @ self.weights * (y[2] - y[0])[:, 0] / (2 * steps)
            return self.distribution.cdf(y[1], given) @ self.weights, density, np.zeros(len(x))

        return invert_cdf(curve, prob, guess, *self._bracket(prob, guess, step + 1e-300))

    @cached_property
    def _sketch(self) -> "FamilyMixture":
        """A few components, for a first answer. They are spread evenly, by weight, over the first row's means."""
        order = np.argsort(np.broadcast_to(self.given.centre, (len(self), len(self.weights)))[0])
        chosen = order[np.searchsorted(np.cumsum(self.weights[order]), (np.arange(_SKETCHED) + 0.5) / _SKETCHED)]
        given = Given(*(own[:, chosen] if np.shape(own)[1] > 1 else own for own in map(np.asarray, self.given)))
        return replace(self, given=given, weights=np.full(_SKETCHED, 1 / _SKETCHED))

    def _on_line(self, prob: float) -> np.ndarray:
        """A quantile, on the line along which it is sought."""
        centre, spread = self._bulk
        guess, step = centre + special.ndtri(prob) * spread, spread / 2
        if len(self.weights) > 4 * _SKETCHED:
            guess, step = self._sketch._on_line(prob), spread / 16
        return self._whole_quantile(prob, guess, step) if self.is_discrete else self._quantile(prob, guess, step)

    @np.errstate(all="ignore")
    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        if self.family.outcome is Outcome.BINARY:
            return 1.0 * (self._cdf(slice(None), np.zeros(len(self)))[:, None] < probs)
        return self._from_line(np.column_stack([self._on_line(prob) for prob in probs]))
