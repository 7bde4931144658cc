"""What the direct side needs of a family. Derivatives are not among that, since they are taken by differences."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from bayesreg.direct.theta import Values


class Given(NamedTuple):
    """All that sets the distribution of y, in arrays that broadcast together.

    `centre` is the mean on the scale of the family's `natural_link`. `sd` is a row's scale in a family that has σ, and
    `own` is the family's own parameter, such as nu.
    """

    centre: np.ndarray
    sd: Values = 1.0
    own: Values = np.nan
    trials: Values = 1.0

    def take(self, index: np.ndarray | slice) -> "Given":
        """Part of each array, once they have one shape."""
        shape = np.broadcast_shapes(*map(np.shape, self))
        return Given(*(np.broadcast_to(own, shape)[index] for own in self))


class Distribution(ABC):
    """log p(y) is the sum of a kernel, and a constant that depends on neither the centre nor the sd."""

    natural_link: ClassVar[str]
    # Roughly the nanoseconds that the kernel takes for a row.
    cost: ClassVar[float] = 4.0

    @abstractmethod
    def log_kernel(self, y: np.ndarray, given: Given) -> np.ndarray:
        """This is evaluated for every row at every point, so it should be quick."""

    @abstractmethod
    def log_constant(self, y: np.ndarray, own: Values, trials: Values) -> Values: ...

    @abstractmethod
    def cdf(self, y: np.ndarray, given: Given) -> np.ndarray: ...

    @abstractmethod
    def moments(self, given: Given) -> tuple[np.ndarray, Values]:
        """The mean and the variance of y."""

    def log_information(self, own: Values, typical_y: float) -> Values:
        """Roughly how the log of a row's weight depends on the family's own parameter. An error costs only speed."""
        return 0.0


class Symmetric(Distribution):
    """A family with a location and a scale, which can be censored."""

    natural_link = "identity"

    @abstractmethod
    def log_below(self, z: np.ndarray, own: Values) -> np.ndarray:
        """The log of the standard distribution's CDF."""

    def cdf(self, y: np.ndarray, given: Given) -> np.ndarray:
        return np.exp(self.log_below((y - given.centre) / given.sd, given.own))
