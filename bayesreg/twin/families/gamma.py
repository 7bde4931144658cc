"""y is positive, with the variance mean²/shape."""

from typing import Any

from bayesreg.twin.families.given import Given


def observe(given: Given, y: Any) -> None:
    import pymc as pm

    pm.Gamma("y", alpha=given.parameter, beta=given.parameter / given.mean, observed=y, dims="obs")


def distribution(given: Given) -> Any:
    from scipy import stats

    return stats.gamma(given.parameter, scale=given.mean / given.parameter)


def variance(given: Given) -> Any:
    return given.mean**2 / given.parameter
