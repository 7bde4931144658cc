"""y ~ Normal(mean, scale)."""

from typing import Any

from bayesreg.twin.families.given import Given


def observe(given: Given, y: Any) -> None:
    import pymc as pm

    if given.limits is None:
        pm.Normal("y", given.mean, given.scale, observed=y, dims="obs")
    else:
        pm.Censored("y", pm.Normal.dist(given.mean, given.scale), *given.limits, observed=y, dims="obs")


def distribution(given: Given) -> Any:
    from scipy import stats

    return stats.norm(given.mean, given.scale)


def variance(given: Given) -> Any:
    return given.scale**2
