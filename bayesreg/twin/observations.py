"""New observations in any family, under each of some draws of the parameters. Arrays have the shape (row, draw)."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from bayesreg.model.families import Family
from bayesreg.twin.families.given import Given
from bayesreg.twin.families.table import TWIN_FAMILIES

# Doubles cannot count much further, and nor can NumPy's generators.
_LARGEST_COUNT = 1e15


def within_range(family: Family, mean: np.ndarray) -> np.ndarray:
    """At a new row, a line or a curve may leave the family's range. The observation is then at the edge."""
    if family.has_sigma:
        return mean
    if family.is_discrete:
        return np.clip(mean, 0, 1 if family.mean_is_a_probability else _LARGEST_COUNT)
    return np.clip(mean, 1e-150, 1 - 2**-53 if family.mean_is_a_probability else 1e150)


@dataclass
class Observations:
    """Each row's new observation, as an even mixture of the family's distribution over the draws."""

    family: Family
    given: Given

    def __len__(self) -> int:
        return len(self.given.mean)

    def _distribution(self, rows: Any = slice(None)) -> Any:
        """With a stand-in for whatever is not known, since SciPy refuses to draw from that."""
        given = self.given._replace(mean=within_range(self.family, self.given.mean))
        parts = {
            name: np.broadcast_to(np.where(np.isnan(own), 0.5, own), given.mean.shape)[rows]
            for name, own in given._asdict().items()
            if own is not None
        }
        return TWIN_FAMILIES[self.family.name].distribution(given._replace(**parts))

    def _is_unknown(self) -> np.ndarray:
        others = (np.isnan(own) for own in (self.given.scale, self.given.trials) if own is not None)
        return reduce(np.logical_or, others, np.isnan(self.given.mean))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        given = self.given._replace(mean=within_range(self.family, self.given.mean))
        means = given.mean if given.trials is None else given.mean * given.trials
        within = TWIN_FAMILIES[self.family.name].variance(given)
        return means.mean(axis=1), np.sqrt(means.var(axis=1, ddof=1) + within.mean(axis=1))

    def simulate(self, rng: np.random.Generator) -> np.ndarray:
        """One observation for each draw. Counts are integers, unless some are not known."""
        values, is_unknown = self._distribution().rvs(self.given.mean.shape, rng), self._is_unknown()
        return np.where(is_unknown, np.nan, values) if is_unknown.any() else values

    def cdf(self, values: np.ndarray) -> np.ndarray:
        distribution = self._distribution()
        return np.column_stack([distribution.cdf(x[:, None]).mean(axis=1) for x in values.T])

    def _whole_quantile(self, prob: float, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """By bisection: the least count from `low` to `high` at which the CDF reaches `prob`."""
        while len(rows := np.flatnonzero(low < high)):
            middle = np.floor((low[rows] + high[rows]) / 2)
            is_enough = self._distribution(rows).cdf(middle[:, None]).mean(axis=1) >= prob
            high[rows[is_enough]], low[rows[~is_enough]] = middle[is_enough], middle[~is_enough] + 1
        return high

    def _polished_quantile(self, prob: float, low: np.ndarray, found: np.ndarray, high: np.ndarray) -> np.ndarray:
        distribution = self._distribution()
        for _ in range(2):
            excess = distribution.cdf(found[:, None]).mean(axis=1) - prob
            density = distribution.pdf(found[:, None]).mean(axis=1)
            found = np.clip(found - excess / np.maximum(density, 1e-300), low, high)
        return found

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        """Simulated observations bracket each quantile, and the mixture's CDF then takes out their error."""
        simulated, found = self.simulate(np.random.default_rng(0)).astype(float), []
        for prob in probs:
            low, middle, high = np.quantile(simulated, bracket(prob, simulated.shape[1]), axis=1, method="nearest")
            if self.family.is_discrete:
                found.append(self._whole_quantile(prob, low, np.minimum(high, 2.0**52)))
            else:
                found.append(self._polished_quantile(prob, low, middle, high))
        return np.column_stack(found)


def bracket(probs: Any, n: int) -> np.ndarray:
    """The levels of n simulated values whose quantiles lie surely below, near, and surely above the true ones."""
    margin = 5 * np.sqrt(probs * (1 - probs) / n) + 1 / n
    return np.clip([probs - margin, probs, probs + margin], 0, 1)
