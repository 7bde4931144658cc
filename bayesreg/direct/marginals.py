"""One-dimensional distributions: mixtures of normals, Student's t, those of the scales, and weighted points."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

_ROOT_TWO_PI = math.sqrt(2 * math.pi)

# Given which quantities and a value for each: the CDF, the density and the density's slope.
type Curve = Callable[[Any, np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]


def invert_cdf(curve: Curve, prob: Any, guess: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Halley's iteration inside a bracket. Its error cubes at each step, so the last needs no check."""
    x, wanted = np.clip(guess, lower, upper), np.broadcast_to(prob, guess.shape)
    result = x.copy()
    active: Any = slice(None)
    for _ in range(300):
        cdf, density, slope = curve(active, x)
        excess = cdf - wanted
        with np.errstate(all="ignore"):
            newton = excess / density
            bend = newton * slope / density
            moved = x - newton / (1 - np.clip(bend, -1, 1) / 2)
        result[active] = moved
        near = (np.abs(bend) < 1e-3) & (np.abs(excess) < 1e-3 * np.minimum(wanted, 1 - wanted))
        if near.all():
            break
        far = np.flatnonzero(~near)
        active, x, moved, excess, wanted = (
            np.arange(len(result))[active][far],
            x[far],
            moved[far],
            excess[far],
            wanted[far],
        )
        lower, upper = np.where(excess < 0, x, lower[far]), np.where(excess > 0, x, upper[far])
        result[active] = x = np.where((lower <= moved) & (moved <= upper), moved, (lower + upper) / 2)
        if (upper - lower <= 1e-15 * np.abs(x)).all():
            break
    return result


def with_moments(mean: np.ndarray, sd: np.ndarray, order: Any) -> tuple[np.ndarray, np.ndarray]:
    """Mark the moments that do not exist, given that those below `order` do."""
    if np.ndim(order) == 0 and order > 2:
        return mean, sd
    return np.where(order > 1, mean, np.nan), np.where(order > 2, sd, np.where(order > 1, np.inf, np.nan))


@dataclass
class StudentT:
    """One Student's t for each quantity, or a normal if `df` is infinite."""

    centre: np.ndarray
    scale: np.ndarray
    df: float = math.inf

    def __len__(self) -> int:
        return len(self.centre)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return with_moments(self.centre, self.scale / math.sqrt(1 - 2 / self.df if self.df > 2 else 1), self.df)

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        standard = special.ndtri(probs) if self.df == math.inf else special.stdtrit(self.df, probs)
        return (np.multiply.outer(standard, self.scale) + self.centre).T

    def cdf(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            z = np.nan_to_num((values - self.centre[:, None]) / self.scale[:, None], nan=np.inf)
        return special.ndtr(z) if self.df == math.inf else special.stdtr(self.df, z)


@dataclass
class NormalMixture:
    """Quantity i is Normal(centre[i, k], variance[i, k]) with probability weights[k]."""

    centre: np.ndarray
    variance: np.ndarray
    weights: np.ndarray
    order: Any = math.inf

    def __len__(self) -> int:
        return len(self.centre)

    @cached_property
    def _mean_sd(self) -> tuple[np.ndarray, np.ndarray]:
        base = self.centre[:, self.weights.argmax()]
        mean = base + (self.centre - base[:, None]) @ self.weights
        return mean, np.sqrt((self.variance + (self.centre - mean[:, None]) ** 2) @ self.weights)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        return with_moments(*self._mean_sd, self.order)

    def _bulk(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Without the components that matter only to moments."""
        used = self.weights > 1e-11 / len(self.weights) ** 0.5
        chosen = slice(None) if used.all() else used
        return (
            self.centre[:, chosen],
            np.sqrt(np.maximum(self.variance[:, chosen], 1e-300)),
            self.weights[chosen],
        )

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        centre, sd, weights = self._bulk()
        centre, sd, steepness = centre.T, sd.T, 1 / sd.T
        result = np.empty((len(probs), len(self)))

        def curve(rows: Any, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            z = x - centre[:, rows]
            z *= steepness[:, rows]
            cdf = weights @ (terms := special.ndtr(z))
            np.exp(np.multiply(z, -0.5 * z, out=terms), out=terms)
            terms *= steepness[:, rows]
            z *= terms
            z *= steepness[:, rows]
            return cdf, weights / _ROOT_TWO_PI @ terms, -weights / _ROOT_TWO_PI @ z

        with np.errstate(all="ignore"):
            mean, spread = self._mean_sd
            gaps = centre - mean
            third = weights @ (gaps * (gaps * gaps + 3 * sd * sd))
            second = gaps * gaps + sd * sd
            excess = (3 * weights @ (second * second) - 2 * weights @ np.square(gaps * gaps)) / spread**4 - 3
            lowest, highest, narrowest, widest = (
                centre.min(axis=0),
                centre.max(axis=0),
                sd.min(axis=0),
                sd.max(axis=0),
            )
            for at, z in enumerate(special.ndtri(probs)):
                # Cornish and Fisher's guess is often near enough for one step to finish. Heavy tails spoil it.
                guess = mean + spread * (z + (z**3 - 3 * z) / 24 * excess) + (z * z - 1) / 6 * third / spread**2
                guess = np.where(np.abs(excess) < 1, guess, mean + z * (weights @ sd))
                reach = (z * narrowest, z * widest)[:: 1 if z > 0 else -1]
                result[at] = invert_cdf(curve, probs[at], guess, lowest + reach[0], highest + reach[1])
        return result.T

    def cdf(self, values: np.ndarray) -> np.ndarray:
        centre, sd, weights = self._bulk()
        return np.column_stack([special.ndtr((x[:, None] - centre) / sd) @ weights for x in values.T])


@dataclass
class ConjugateSigma:
    """σ, where σ² ~ InverseGamma(shape, rate)."""

    shape: float
    rate: float

    def __len__(self) -> int:
        return 1

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        x = self.shape - 1
        mean = math.sqrt(self.rate) / special.poch(self.shape - 0.5, 0.5) if x > -0.5 else math.inf
        if x > 300:  # The series avoids subtracting the squared mean from the mean square.
            variance = self.rate / x * float(np.polyval([5 / 2048, -1 / 128, -1 / 32, 1 / 4, 0], 1 / x))
        else:
            variance = self.rate / x - mean**2 if x > 0 else math.inf
        return np.array([mean]), np.sqrt([variance])

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        return np.sqrt(self.rate / special.gammainccinv(self.shape, probs))[None]

    def cdf(self, values: np.ndarray) -> np.ndarray:
        return special.gammaincc(self.shape, self.rate / np.maximum(values, 1e-150) ** 2)


@dataclass
class GriddedScale:
    """A scale whose log is known on a grid. Between the nodes its density is the sinc interpolant."""

    logs: np.ndarray
    weights: np.ndarray
    step: float
    order: float = math.inf

    def __len__(self) -> int:
        return 1

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        values = np.exp(self.logs)
        mean = self.weights @ values if self.order > 1 else math.inf
        variance = self.weights @ (values - mean) ** 2 if self.order > 2 else math.inf
        return np.array([mean]), np.sqrt([variance])

    def _curve(self, _: Any, log_x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        used = self.weights > 1e-13
        gaps, weights = (log_x[:, None] - self.logs[used]) / self.step, self.weights[used]
        cdf = 0.5 + special.sici(math.pi * gaps)[0] @ weights / math.pi
        sinc = np.sinc(gaps)
        slope = (np.cos(math.pi * gaps) - sinc) / np.where(gaps == 0, 1, gaps)
        return cdf, sinc @ weights / self.step, slope @ weights / self.step**2

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        guess = np.quantile(self.logs, probs, weights=self.weights, method="inverted_cdf")
        return np.exp(invert_cdf(self._curve, probs, guess, guess - 2 * self.step, guess + 2 * self.step))[None]

    def cdf(self, values: np.ndarray) -> np.ndarray:
        logs = np.log(np.maximum(values[0], 1e-300))
        return np.clip([[self._curve(None, logs[at : at + 1])[0][0] for at in range(len(logs))]], 0, 1)


@dataclass
class WeightedMarginals:
    """One row of `values` for each quantity.

    Moments exist below `order`. One that does not is infinite for a quantity that `is_positive`.
    """

    values: np.ndarray
    weights: np.ndarray
    order: Any = math.inf
    is_positive: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        with np.errstate(over="ignore", invalid="ignore"):
            mean = self.values @ self.weights
            sd = np.sqrt((self.values - mean[:, None]) ** 2 @ self.weights)
        mean, sd = with_moments(mean, sd, self.order)
        return (
            (np.nan_to_num(mean, nan=np.inf), np.nan_to_num(sd, nan=np.inf, posinf=np.inf))
            if self.is_positive
            else (mean, sd)
        )

    def _steps(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each draw's weight is spread evenly about it, halfway to its nearer neighbour, which keeps the moments."""
        for values in self.values:
            order = np.argsort(values)
            ordered, totals = values[order], np.append(0, np.cumsum(self.weights[order]))
            gaps = np.diff(ordered, prepend=ordered[0], append=ordered[-1]) / 2
            reaches = np.minimum(gaps[:-1], gaps[1:])
            yield np.column_stack([ordered - reaches, ordered + reaches]).ravel(), totals.repeat(2)[1:-1]

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        """Those of `_steps`, which are needed only at the draws that hold them."""
        order = np.argsort(self.values, axis=1)
        totals, last = np.cumsum(self.weights[order], axis=1), len(self.weights) - 1
        places = np.minimum([np.searchsorted(own, probs) for own in totals], last).reshape(len(self), len(probs))
        below, here, above = (
            np.take_along_axis(order, np.clip(places + step, 0, last).astype(int), axis=1) for step in (-1, 0, 1)
        )
        shares = (np.take_along_axis(totals, places.astype(int), axis=1) - probs) / (self.weights[here] + 1e-300)
        low, middle, high = (np.take_along_axis(self.values, own, axis=1) for own in (below, here, above))
        with np.errstate(invalid="ignore"):
            reaches = np.nan_to_num(np.minimum(middle - low, high - middle) / 2)
        return middle + reaches * (1 - 2 * np.clip(shares, 0, 1))

    def cdf(self, values: np.ndarray) -> np.ndarray:
        found = np.empty(values.shape)
        for row, (x, (knots, below)) in enumerate(zip(values, self._steps())):
            # Between two values that have all but underflowed, the slope overflows.
            found[row] = np.fmin(
                np.interp(x, knots, below, 0, 1), np.append(below, 1)[np.searchsorted(knots, x, "right")]
            )
        return found
