"""The twin's code for each family, by name."""

from typing import Any, Protocol

from bayesreg.twin.families import bernoulli, beta, binomial, gamma, negative_binomial, normal, poisson, student
from bayesreg.twin.families.given import Given


class TwinFamily(Protocol):
    def observe(self, given: Given, y: Any) -> None:
        """Declare the observed variable in the current PyMC model."""

    def distribution(self, given: Given) -> Any:
        """The same as one of SciPy's distributions, with no censoring."""

    def variance(self, given: Given) -> Any:
        """Of y. In a family with no σ it is plain arithmetic, so it takes tensors too."""


TWIN_FAMILIES: dict[str, TwinFamily] = {
    "normal": normal,
    "student": student,
    "bernoulli": bernoulli,
    "binomial": binomial,
    "poisson": poisson,
    "negative_binomial": negative_binomial,
    "gamma": gamma,
    "beta": beta,
}
