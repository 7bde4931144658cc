"""What a `Posterior` asks of whichever route made it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.errors import InputError, listing
from bayesreg.model.layout import Layout


class Marginals(Protocol):
    """The distributions of m quantities, each on its own."""

    def __len__(self) -> int: ...

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Means and sds, each of shape (m,)."""

    def quantiles(self, probs: Sequence[float]) -> np.ndarray:
        """Shape (m, len(probs))."""

    def cdf(self, values: np.ndarray) -> np.ndarray:
        """P(quantity i ≤ values[i, j])."""


class Route:
    """A posterior over `model.parameter_names`.

    `error` is the route's own error in a mean, in posterior sds: zero where it is exact. A direct route's
    `log_normaliser` is the log of the integral of likelihood times prior, where an improper prior has no constant.
    """

    method: str
    model: Layout
    notes: Sequence[str] = ()
    error = 0.0
    # Predicting so many repays the starting of a thread.
    rows_for_a_thread = 50_000
    log_normaliser: float

    def parameters(self, with_effects: bool = True) -> Iterator[Marginals]:
        """The marginals of the parameters, in order, a few at a time. Each member of θ is a part of its own."""
        raise NotImplementedError

    def predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        """For a few rows at a time: the regression function, and a new observation if `weights` are known."""
        raise NotImplementedError

    def predictors(self, rows: Rows) -> Iterator[Marginals]:
        """The regression function on the scale of the link, for a few rows at a time."""
        return (mean for mean, _ in self.predictions(rows, None))

    def combinations(self, weights: np.ndarray, offsets: np.ndarray) -> Iterator[Marginals] | None:
        """The marginals of offsets + weights @ (coefficients, effects), if they are known without draws."""
        return None

    def coef_mean(self) -> np.ndarray:
        raise NotImplementedError

    def coef_cov(self) -> np.ndarray:
        raise NotImplementedError

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """Joint draws, one in each row."""
        raise NotImplementedError

    def many_draws(self, most: int = 100_000) -> np.ndarray:
        """As many draws as are useful and quick to make, and the same ones each time."""
        n = 20_000 if self.model.groupings or len(self.model.theta) > 2 else most
        return self.draws(max(4000, min(n, 10_000_000 // len(self.model.parameter_names))), np.random.default_rng(0))

    def function_draws(self, rows: Rows, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The regression function at each of `rows` under each of `draws`. With a link, it is the mean of y."""
        raise NotImplementedError

    def log_evidence(self) -> float:
        raise InputError(f"A posterior from {self.method} has no log evidence. Use br.fit, or compare by loo().")

    def require_proper_priors(self) -> None:
        if self.model.weak_priors:
            raise InputError(
                f"The priors of {listing(self.model.weak_priors)} were chosen from the data, so a log evidence would "
                "count the data twice. Give your own proper priors, or compare by loo()."
            )
        if improper := self.model.improper_priors:
            raise InputError(
                f"The log evidence is not defined under an improper prior: {'; '.join(improper)}. "
                "Give proper priors, as in priors={name: Normal(0, 10)}, or compare by loo()."
            )

    def theta_draws(self, name: str, draws: np.ndarray) -> np.ndarray:
        """One printed member of θ under each draw, whether it is a parameter or a number."""
        return self.model.printed_theta(draws)[name]


class Mode(NamedTuple):
    """An optimum: the model that it is for, every parameter in order, and the weighted RSS there."""

    model: Layout
    values: np.ndarray
    rss: float

    @property
    def sigma(self) -> float:
        return float(self.model.printed_theta(self.values[None])["sigma"][0])


def summarise(parts: Iterable[Marginals], probs: Sequence[float]) -> np.ndarray:
    """Columns of means, sds and the quantiles at `probs`."""
    blocks = [np.column_stack([*part.moments(), part.quantiles(probs)]) for part in parts]
    return np.concatenate(blocks) if blocks else np.empty((0, 2 + len(probs)))


def cdf_of(parts: Iterable[Marginals], values: np.ndarray) -> np.ndarray:
    """The CDFs of consecutive marginals, each at its own row of `values`."""
    result, start = np.empty(values.shape), 0
    for part in parts:
        stop = start + len(part)
        result[start:stop], start = part.cdf(values[start:stop]), stop
    return result


def blocks(n: int, cells_per_row: int, cells: int = 1 << 17) -> Iterator[slice]:
    """Slices of n rows, sized so that the work on each stays in the processor's cache."""
    step = max(1, cells // max(1, cells_per_row))
    return (slice(start, min(start + step, n)) for start in range(0, n, step))


def mask_covariance(cov: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """Blank the rows and columns whose sd does not exist."""
    cov[~np.isfinite(sd)] = cov[:, ~np.isfinite(sd)] = np.nan
    cov[np.isinf(sd), np.isinf(sd)] = np.inf
    return cov
