"""y is a count with the variance mean + mean²/shape."""

from typing import Any

from bayesreg.twin.families.given import Given


def _logp(y: Any, mean: Any, shape: Any) -> Any:
    """PyMC's own loses digits as the shape grows, and past 1e10 is the Poisson's, which is wrong for huge counts."""
    import pytensor.tensor as pt
    from pymc.distributions.dist_math import logpow

    def stirling(x: Any) -> Any:
        return 1 / (12 * x) - 1 / (360 * x**3)

    # This is log(Γ(shape + y)/Γ(shape)/shape^y).
    rising = pt.switch(
        shape > 200,
        (shape + y - 0.5) * pt.log1p(y / shape) - y + stirling(shape + y) - stirling(shape),
        pt.gammaln(shape + y) - pt.gammaln(shape) - y * pt.log(shape),
    )
    logp = rising - pt.gammaln(y + 1) + logpow(mean, y) - (shape + y) * pt.log1p(mean / shape)
    return pt.switch((mean >= 0) & (y >= 0), logp, -float("inf"))


def observe(given: Given, y: Any) -> None:
    import pymc as pm

    def counts(mean: Any, shape: Any, size: Any) -> Any:
        return pm.NegativeBinomial.dist(mu=mean, alpha=shape, size=size)

    pm.CustomDist("y", given.mean, given.parameter, dist=counts, logp=_logp, observed=y, dims="obs")


def distribution(given: Given) -> Any:
    from scipy import stats

    return stats.nbinom(given.parameter, given.parameter / (given.parameter + given.mean))


def variance(given: Given) -> Any:
    return given.mean + given.mean**2 / given.parameter
