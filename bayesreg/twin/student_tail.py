"""A censored Student-t variable. PyMC's own loses its digits in both tails, and integrates for every row."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

# The double-exponential rule for ∫ f(x) dx from 0 to ∞, where f falls off at a rate near 1.
_STEP = 1 / 8
_GRID = np.arange(-29, 33) * _STEP
_NODES = np.exp(_GRID - np.exp(-_GRID))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_GRID))


def _log_tail(t: TensorVariable, nu: TensorVariable) -> TensorVariable:
    """log P(T > t) for a vector of t ≥ 0. With T = √nu·sinh(w), the density of w is proportional to cosh(w)^−nu."""
    tanh = t / pt.sqrt(nu + t**2)
    width = 1 / (nu * tanh + nu / (1 + pt.sqrt(nu)))
    past = width[:, None] * _NODES
    rise_in_log_cosh = past + pt.log1p((1 - tanh[:, None]) / 2 * pt.expm1(-2 * past))
    integral = width * (pt.exp(-nu * rise_in_log_cosh) * _WEIGHTS).sum(axis=1)
    constant = pt.gammaln((nu + 1) / 2) - pt.gammaln(nu / 2) - np.log(np.pi) / 2
    return constant - nu / 2 * pt.log1p(t**2 / nu) + pt.log(integral)


def _logp(y: Any, nu: Any, mean: Any, scale: Any, lower: Any, upper: Any) -> TensorVariable:
    (censored,) = pt.nonzero(pt.eq(y, lower) | pt.eq(y, upper))
    # How far the censored range begins beyond the mean, which is negative if the range holds the mean.
    t = (pt.switch(pt.eq(y, lower), mean - y, y - mean) / scale)[censored]
    tail = _log_tail(pt.switch(t < 0, -t, t), nu)
    densities = pm.logp(pm.StudentT.dist(nu=nu, mu=mean, sigma=scale), y)
    return densities[censored].set(pt.switch(t < 0, pt.log1mexp(tail), tail))


def _clipped(nu: Any, mean: Any, scale: Any, lower: Any, upper: Any, size: Any) -> TensorVariable:
    return pt.clip(pm.StudentT.dist(nu=nu, mu=mean, sigma=scale, size=size), lower, upper)


def censored_student(name: str, nu: Any, mean: Any, scale: Any, lower: Any, upper: Any, **options: Any) -> None:
    pm.CustomDist(name, nu, mean, scale, lower, upper, dist=_clipped, logp=_logp, **options)
