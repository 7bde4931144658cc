"""Draws from the prior, for seeing what it says before the data speak."""

from typing import Any

import numpy as np

from bayesreg.errors import InputError
from bayesreg.model import priors
from bayesreg.model.resolved import Resolved, ResolvedCurve, ResolvedLinear


def _draw(name: str, prior: Any, n: int, rng: np.random.Generator) -> np.ndarray:
    match prior:
        case float():
            return np.full(n, prior)
        case priors.Normal(mu, sd):
            return rng.normal(mu, sd, n)
        case priors.Uniform(lower, upper):
            return rng.uniform(lower, upper, n)
        case priors.HalfNormal(scale):
            return scale * np.abs(rng.standard_normal(n))
        case priors.HalfCauchy(scale) | priors.HalfStudentT(_, scale):
            return scale * np.abs(rng.standard_t(getattr(prior, "nu", 1), n))
        case priors.Exponential(rate):
            return rng.exponential(1 / rate, n)
        case priors.LogNormal(mu, sd):
            return rng.lognormal(mu, sd, n)
        case priors.InvGammaVariance(a, b):
            return np.sqrt(b / rng.gamma(a, size=n))
    raise InputError(f"There is no drawing from the improper prior {prior!r} on {name!r}. Give it a proper one.")


def prior_draws(model: Resolved, chosen: dict[str, float], n: int, rng: np.random.Generator) -> np.ndarray:
    """One draw in each row. An improper σ that the regression function does not depend on is NaN."""
    needs_sigma = any(block.relative for block in getattr(model, "blocks", ()))
    scales = {
        name: _draw(name, scale, n, rng)
        if name != "sigma" or needs_sigma or getattr(scale, "proper", True)
        else np.full(n, np.nan)
        for name, scale in (model.scales | chosen).items()
    }
    if isinstance(model, ResolvedCurve):
        values = [_draw(name, prior, n, rng) for name, prior in zip(model.names, model.priors)]
    else:
        assert isinstance(model, ResolvedLinear)
        for name in [model.names[column] for column in model.flat_columns] + [str(model.group)] * model.fixed_effects:
            _draw(name, priors.Flat(), n, rng)
        values = [np.empty((n, len(model.names)))]
        for block in model.blocks:
            white = rng.standard_normal((n, len(block.columns)))
            factor = scales.get(block.scale or "", np.ones(n)) * (scales["sigma"] if block.relative else 1)
            coloured = white * block.sd if block.cov is None else white @ np.linalg.cholesky(block.cov).T
            values[0][:, block.columns] = block.mean + factor[:, None] * coloured
        if model.group_scale:
            values.append(scales[model.group_scale][:, None] * rng.standard_normal((n, len(model.levels))))
    return np.column_stack([*values, *(scales[name] for name in model.reported_scales)])
