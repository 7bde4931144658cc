"""Curves: an estimate beside lmfit, a posterior beside PyMC, and a plate of unknowns beside one."""

import lmfit
import numpy as np
from curve_coverage import DESIGNS
from harness import Result, race, seconds, typical_seconds

import bayesreg as br

ASSAY = DESIGNS["logistic, 8 doses × 2, noise 10%"]


def curve_race(n, target):
    x = np.linspace(0, 10, n)
    y = 5 * np.exp(-0.6 * x) + 1 + np.random.default_rng(0).normal(0, 0.1, n)
    start = {"a": 1.0, "k": 1.0, "c": 0.0}
    model, peer = (
        br.Nonlinear("y ~ a*exp(-k*x) + c", start=start),
        lmfit.Model(lambda x, a, k, c: a * np.exp(-k * x) + c),
    )

    def ours():
        estimate = br.mle(model, {"x": x, "y": y})
        return estimate.coef.values, estimate.se.values

    def theirs():
        found = peer.fit(y, x=x, **start).params.values()
        return [p.value for p in found], [p.stderr for p in found]

    return race(f"curve with standard errors, {n:,} rows", "lmfit", ours, theirs, target, 1e-5)


def against_lmfit():
    yield curve_race(50, 1)
    yield curve_race(100_000, 2)


def by_pymc(data):
    import pymc as pm

    with pm.Model():
        lo, hi = pm.Normal("lo", 0, 50), pm.Normal("hi", 100, 50)
        ec50, h = pm.LogNormal("ec50", 0, 1), pm.LogNormal("h", 0, 1)
        x, y = pm.Data("x", data.x.to_numpy()), pm.Data("observed", data.y.to_numpy())
        pm.Normal("y", lo + (hi - lo) / (1 + (ec50 / x) ** h), pm.HalfNormal("sigma", 20), observed=y)
        return pm.sample(chains=4, quiet=True, random_seed=0)


def against_pymc():
    """The median over nine data sets, once each side has run on another, so that PyMC's cache is warm."""
    first, *others = map(ASSAY.simulated, range(10))
    by_pymc(first), br.fit(ASSAY.model(), first)
    theirs = np.median([seconds(lambda data=data: by_pymc(data)) for data in others])
    ours = np.median([typical_seconds(lambda data=data: br.fit(ASSAY.model(), data), 0) for data in others])
    yield Result("posterior of a 16-row logistic, with no start", "PyMC, cache warm", ours, theirs, 20)


def unknowns():
    fit, readings = br.fit(ASSAY.model(), ASSAY.simulated(0)), np.linspace(30, 80, 30)
    thirty, one = (typical_seconds(lambda own=own: fit.invert(own)) for own in (readings, readings[15]))
    yield Result("`invert`, 30 unknowns", "one unknown", thirty, one, 1 / 3)
