"""y is a count with the variance mean + mean²/shape."""

from typing import Any

from bayesreg.twin.families.given import Given


def observe(given: Given, y: Any) -> None:
    import pymc as pm

    # At a mean of zero the shape has no effect, and PyMC's gradient in it is 0/0.
    shape = pm.math.switch(pm.math.eq(given.mean, 0), 1.0, given.parameter)
    pm.NegativeBinomial("y", mu=given.mean, alpha=shape, observed=y, dims="obs")


def distribution(given: Given) -> Any:
    from scipy import stats

    return stats.nbinom(given.parameter, given.parameter / (given.parameter + given.mean))


def variance(given: Given) -> Any:
    return given.mean + given.mean**2 / given.parameter
