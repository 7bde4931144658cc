"""y successes in some trials, each with the chance μ. The Bernoulli has one trial."""

import numpy as np
from scipy import special

from bayesreg.direct.families.base import Distribution, Given
from bayesreg.direct.theta import Values


class Binomial(Distribution):
    natural_link = "logit"

    def log_kernel(self, y: np.ndarray, given: Given) -> np.ndarray:
        # In this form a row that is all but certain keeps the digits of its tiny loss.
        logit = given.centre
        unlikely = np.where(logit > 0, given.trials - y, y)
        size = np.abs(logit)
        return -(given.trials * np.log1p(np.exp(-size)) + unlikely * size)

    def log_constant(self, y: np.ndarray, own: Values, trials: Values) -> Values:
        return -special.betaln(y + 1, trials - y + 1) - np.log1p(trials)

    def cdf(self, y: np.ndarray, given: Given) -> np.ndarray:
        inside = special.betainc(given.trials - y, y + 1, special.expit(-given.centre))
        return np.where(y < 0, 0.0, np.where(y >= given.trials, 1.0, inside))

    def moments(self, given: Given) -> tuple[np.ndarray, Values]:
        mean = given.trials * special.expit(given.centre)
        return mean, mean * special.expit(-given.centre)


class Bernoulli(Binomial):
    def log_kernel(self, y: np.ndarray, given: Given) -> np.ndarray:
        losses = given.centre * (1 - 2 * y)
        np.log1p(np.exp(losses, out=losses), out=losses)
        return np.negative(losses, out=losses)

    def cdf(self, y: np.ndarray, given: Given) -> np.ndarray:
        return np.where(y < 0, 0.0, np.where(y >= 1, 1.0, special.expit(-given.centre)))
