"""y ~ Beta(mean·precision, (1 − mean)·precision)."""

from typing import Any

from bayesreg.twin.families.given import Given


def observe(given: Given, y: Any) -> None:
    import pymc as pm

    pm.Beta("y", mu=given.mean, nu=given.parameter, observed=y, dims="obs")


def distribution(given: Given) -> Any:
    from scipy import stats

    return stats.beta(given.mean * given.parameter, (1 - given.mean) * given.parameter)


def variance(given: Given) -> Any:
    return given.mean * (1 - given.mean) / (1 + given.parameter)
