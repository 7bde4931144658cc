"""A count with the mean μ and the variance μ + μ²/shape."""

import numpy as np
from scipy import special

from bayesreg.direct.families.base import Distribution, Given
from bayesreg.direct.theta import Values


class NegativeBinomial(Distribution):
    natural_link = "log"

    def log_kernel(self, y: np.ndarray, given: Given) -> np.ndarray:
        # The binomial's, for y failures and `shape` successes, with no large terms that cancel.
        logit = given.centre - np.log(given.own)
        size = np.abs(logit)
        return -((y + given.own) * np.log1p(np.exp(-size)) + np.where(logit > 0, given.own, y) * size)

    def log_constant(self, y: np.ndarray, own: Values, trials: Values) -> Values:
        return -special.betaln(own, y + 1) - np.log(y + own)

    def cdf(self, y: np.ndarray, given: Given) -> np.ndarray:
        return np.where(y < 0, 0.0, special.betainc(given.own, y + 1, special.expit(np.log(given.own) - given.centre)))

    def moments(self, given: Given) -> tuple[np.ndarray, Values]:
        mean = np.exp(given.centre)
        return mean, mean + mean**2 / given.own

    def log_information(self, own: Values, typical_y: float) -> Values:
        return -np.log1p(typical_y / own)
