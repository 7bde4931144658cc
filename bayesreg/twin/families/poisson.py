"""y ~ Poisson(mean)."""

from typing import Any

from bayesreg.twin.families.given import Given


def observe(given: Given, y: Any) -> None:
    import pymc as pm

    pm.Poisson("y", given.mean, observed=y, dims="obs")


def distribution(given: Given) -> Any:
    from scipy import stats

    return stats.poisson(given.mean)


def variance(given: Given) -> Any:
    return given.mean
