"""(y − μ)/sd follows Student's t with nu degrees of freedom."""

import numpy as np
from scipy import special

from bayesreg.direct.families.base import Given, Symmetric
from bayesreg.direct.theta import Values


class Student(Symmetric):
    def log_kernel(self, y: np.ndarray, given: Given) -> np.ndarray:
        squares = np.square((y - given.centre) * (1 / (given.sd * np.sqrt(given.own))))
        return -(given.own + 1) / 2 * np.log1p(squares) - np.log(given.sd)

    def log_constant(self, y: np.ndarray, own: Values, trials: Values) -> Values:
        return np.log(special.poch(own / 2, 0.5) / np.sqrt(own * np.pi))

    def log_below(self, z: np.ndarray, own: Values) -> np.ndarray:
        tail = special.stdtr(own, -np.abs(z))
        return np.where(z < 0, np.log(tail), np.log1p(-tail))

    def moments(self, given: Given) -> tuple[np.ndarray, Values]:
        return given.centre, np.where(given.own > 2, given.sd**2 * given.own / (given.own - 2), np.inf)

    def log_information(self, own: Values, typical_y: float) -> Values:
        return np.log((own + 1) / (own + 3))
