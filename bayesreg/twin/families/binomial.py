"""y ~ Binomial(trials, mean)."""

from typing import Any

from bayesreg.twin.families.given import Given


def observe(given: Given, y: Any) -> None:
    import pymc as pm

    pm.Binomial("y", given.trials.astype("int64"), given.mean, observed=y, dims="obs")


def distribution(given: Given) -> Any:
    from scipy import stats

    return stats.binom(given.trials.astype("int64"), given.mean)


def variance(given: Given) -> Any:
    return given.trials * given.mean * (1 - given.mean)
