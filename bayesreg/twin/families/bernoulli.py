"""y ~ Bernoulli(mean)."""

from typing import Any

from bayesreg.twin.families.given import Given


def observe(given: Given, y: Any) -> None:
    import pymc as pm

    pm.Bernoulli("y", given.mean, observed=y, dims="obs")


def distribution(given: Given) -> Any:
    from scipy import stats

    return stats.bernoulli(given.mean)


def variance(given: Given) -> Any:
    return given.mean * (1 - given.mean)
