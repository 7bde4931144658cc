"""The direct side's own account of each prior: its log density, its tails and a typical value."""

import math
from typing import Any

import numpy as np

from bayesreg.model import priors
from bayesreg.model.priors import Prior, ScalePrior

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def log_scale_density(prior: ScalePrior, log_s: Any) -> Any:
    """log p(s), from log s so that the far tails do not overflow."""
    match prior:
        case priors.HalfNormal(scale):
            return math.log(2 / scale) - _LOG_ROOT_TWO_PI - np.exp(2 * (log_s - math.log(scale))) / 2
        case priors.HalfCauchy(scale):
            return log_scale_density(priors.HalfStudentT(1, scale), log_s)
        case priors.HalfStudentT(nu, scale):
            peak = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) + math.log(2 / scale / math.sqrt(nu * math.pi))
            return peak - (nu + 1) / 2 * np.logaddexp(0, 2 * (log_s - math.log(scale)) - math.log(nu))
        case priors.Exponential(rate):
            return math.log(rate) - rate * np.exp(log_s)
        case priors.LogNormal(mu, sd):
            return -(((log_s - mu) / sd) ** 2) / 2 - log_s - math.log(sd) - _LOG_ROOT_TWO_PI
        case priors.InvGammaVariance(a, b):
            constant = math.log(2) + a * math.log(b) - math.lgamma(a)
            return constant - (2 * a + 1) * log_s - b * np.exp(-2 * log_s)
        case priors.Jeffreys():
            return -log_s
    return 0 * log_s


def log_density(prior: Prior, x: np.ndarray) -> np.ndarray:
    """log p(x) for a parameter of a non-linear model, inside its support."""
    match prior:
        case priors.Normal(mu, sd):
            return -(((x - mu) / sd) ** 2) / 2 - math.log(sd) - _LOG_ROOT_TWO_PI
        case priors.Uniform(lower, upper):
            return np.full(np.shape(x), -math.log(upper - lower))
        case ScalePrior():
            return log_scale_density(prior, np.log(np.maximum(x, 1e-300)))
    return np.zeros(np.shape(x))


def tail_slope(prior: ScalePrior, direction: int) -> float:
    """How the log density of log s changes, per unit, as log s goes far up (+1) or far down (−1)."""
    if direction == 0:
        return 0.0
    match prior:
        case priors.Jeffreys():
            return 0.0
        case priors.HalfFlat():
            return direction
        case priors.LogNormal():
            return -math.inf
        case priors.InvGammaVariance(a):
            return -2 * a if direction > 0 else -math.inf
        case priors.HalfCauchy():
            return -1.0
        case priors.HalfStudentT(nu) if direction > 0:
            return -nu
    return -math.inf if direction > 0 else -1.0


def typical_value(prior: Prior) -> float | None:
    """A value in the bulk of a proper prior."""
    match prior:
        case priors.HalfNormal(scale) | priors.HalfCauchy(scale) | priors.HalfStudentT(_, scale):
            return 0.75 * scale
        case priors.Exponential(rate):
            return 0.7 / rate
        case priors.LogNormal(mu):
            return math.exp(min(max(mu, -300), 300))
        case priors.InvGammaVariance(a, b):
            return math.sqrt(b / a)
        case priors.Normal(mu):
            return mu
        case priors.Uniform(lower, upper):
            return (lower + upper) / 2
    return None


def is_narrow(prior: Any) -> bool:
    """Whether the sd of log s is below 0.1."""
    match prior:
        case priors.LogNormal(_, sd):
            return sd < 0.1
        case priors.InvGammaVariance(a):
            return a > 25
    return False


def conjugate_shape_rate(prior: Any) -> tuple[float, float] | None:
    """The a and b with p(σ) ∝ σ^(−2a−1)·exp(−b/σ²), for the priors of that form."""
    match prior:
        case priors.InvGammaVariance(a, b):
            return a, b
        case priors.Jeffreys():
            return 0.0, 0.0
        case priors.HalfFlat():
            return -0.5, 0.0
    return None
