"""A count with the mean μ, and the same variance."""

import numpy as np
from scipy import special

from bayesreg.direct.families.base import Distribution, Given
from bayesreg.direct.theta import Values


class Poisson(Distribution):
    natural_link = "log"

    def log_kernel(self, y: np.ndarray, given: Given) -> np.ndarray:
        return y * given.centre - np.exp(given.centre)

    def log_constant(self, y: np.ndarray, own: Values, trials: Values) -> Values:
        return -special.gammaln(y + 1)

    def cdf(self, y: np.ndarray, given: Given) -> np.ndarray:
        return np.where(y < 0, 0.0, special.gammaincc(y + 1, np.exp(given.centre)))

    def moments(self, given: Given) -> tuple[np.ndarray, Values]:
        mean = np.exp(given.centre)
        return mean, mean
