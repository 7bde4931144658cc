"""A positive number with the mean μ and the variance μ²/shape."""

import numpy as np
from scipy import special

from bayesreg.direct.families.base import Distribution, Given
from bayesreg.direct.theta import Values


class Gamma(Distribution):
    natural_link = "log"

    def log_kernel(self, y: np.ndarray, given: Given) -> np.ndarray:
        log_ratio = np.log(y) - given.centre
        return given.own * (log_ratio - np.expm1(log_ratio))

    def log_constant(self, y: np.ndarray, own: Values, trials: Values) -> Values:
        # Stirling's series avoids the cancellation in a large shape.
        stirling = np.log(own / (2 * np.pi)) / 2 - 1 / (12 * own) + 1 / (360 * own**3)
        return np.where(own > 300, stirling, own * (np.log(own) - 1) - special.gammaln(own)) - np.log(y)

    def cdf(self, y: np.ndarray, given: Given) -> np.ndarray:
        return special.gammainc(given.own, given.own * np.maximum(y, 0) * np.exp(-given.centre))

    def moments(self, given: Given) -> tuple[np.ndarray, Values]:
        mean = np.exp(given.centre)
        return mean, mean**2 / given.own

    def log_information(self, own: Values, typical_y: float) -> Values:
        return np.log(own)
