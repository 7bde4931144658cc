"""y ~ Normal(μ, σ²/w), for rows with the precision weights w."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.families.base import Given, Symmetric
from bayesreg.direct.theta import Values


class Misfit(NamedTuple):
    """All that the marginal likelihood takes from a solver, besides σ.

    `squares` is Q, the least of the weighted RSS plus the priors' penalties. `log_det` is log det(XᵀWX + Λ) less
    log det Λ, which leaves out the flat coefficients, and less Σ log w. Each flat coefficient takes one from the rows,
    and `free_rows` are left.
    """

    squares: Values
    log_det: Values
    free_rows: float

    def log_likelihood(self, log_sigma: Values) -> Values:
        """log p(y | θ) = −½·(free_rows·log 2πσ² + log_det + Q/σ²), which counts a flat prior as the density 1."""
        spread = self.free_rows * (math.log(2 * math.pi) + 2 * log_sigma)
        return -(spread + self.log_det + self.squares * np.exp(-2 * log_sigma)) / 2

    @property
    def best_log_sigma(self) -> Values:
        """Where the likelihood is greatest, if every other sd keeps its ratio to σ."""
        return np.log(self.squares / self.free_rows) / 2


def log_predictive_density(squared_error: np.ndarray, variance: np.ndarray, df: float = math.inf) -> np.ndarray:
    """Of a normal with this variance or, where σ has been integrated out, a Student's t with this squared scale."""
    if df == math.inf:
        return -(squared_error / variance + np.log(2 * math.pi * variance)) / 2
    constant = math.log(special.poch(df / 2, 0.5)) - np.log(df * math.pi * variance) / 2
    return constant - (df + 1) / 2 * np.log1p(squared_error / variance / df)


class Normal(Symmetric):
    """Row by row, for when some are censored."""

    def log_kernel(self, y: np.ndarray, given: Given) -> np.ndarray:
        return -np.square((y - given.centre) * (math.sqrt(0.5) / given.sd)) - np.log(given.sd)

    def log_constant(self, y: np.ndarray, own: Values, trials: Values) -> Values:
        return -math.log(2 * math.pi) / 2

    def log_below(self, z: np.ndarray, own: Values) -> np.ndarray:
        return special.log_ndtr(z)

    def moments(self, given: Given) -> tuple[np.ndarray, Values]:
        return given.centre, given.sd**2
