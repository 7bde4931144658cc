"""A share with the mean μ and the variance μ(1 − μ)/(1 + precision)."""

import numpy as np
from scipy import special

from bayesreg.direct.families.base import Distribution, Given
from bayesreg.direct.theta import Values


def _shapes(given: Given) -> tuple[np.ndarray, np.ndarray]:
    odds = np.exp(given.centre)
    return given.own / (1 + 1 / odds), given.own / (1 + odds)


class Beta(Distribution):
    natural_link = "logit"
    cost = 50.0

    def log_kernel(self, y: np.ndarray, given: Given) -> np.ndarray:
        a, b = _shapes(given)
        return a * np.log(y) + b * np.log1p(-y) - special.gammaln(a) - special.gammaln(b)

    def log_constant(self, y: np.ndarray, own: Values, trials: Values) -> Values:
        return special.gammaln(own) - np.log(y * (1 - y))

    def cdf(self, y: np.ndarray, given: Given) -> np.ndarray:
        return special.betainc(*_shapes(given), np.clip(y, 0, 1))

    def moments(self, given: Given) -> tuple[np.ndarray, Values]:
        mean = special.expit(given.centre)
        return mean, mean * special.expit(-given.centre) / (1 + given.own)

    def log_information(self, own: Values, typical_y: float) -> Values:
        return np.log(3 + own)
