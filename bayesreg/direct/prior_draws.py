"""Draws from the prior, for seeing what it says before the data speak."""

from collections.abc import Mapping

import numpy as np

from bayesreg.direct.linear.space import correlated, theta_at
from bayesreg.direct.priors import density
from bayesreg.direct.terms import correlations, groups, noise
from bayesreg.direct.theta import Values
from bayesreg.errors import InputError
from bayesreg.model.layout import CurveLayout, LinearLayout
from bayesreg.model.priors import LKJ, Flat, Prior


def _draw(name: str, prior: Prior, n: int, rng: np.random.Generator) -> np.ndarray:
    if (draws := density(prior).draw(n, rng)) is None:
        raise InputError(f"There is no drawing from the improper prior {prior!r} on {name!r}. Give it a proper one.")
    return draws


def _scales(
    model: LinearLayout | CurveLayout, needs_sigma: bool, n: int, rng: np.random.Generator
) -> dict[str, Values]:
    return {
        name: _draw(name, prior, n, rng) if name != "sigma" or needs_sigma or prior.proper else np.full(n, np.nan)
        for name, prior in model.unknown_scales.items()
    }


def _noise_shape(model: LinearLayout | CurveLayout, n: int, rng: np.random.Generator) -> dict[str, Values]:
    found: dict[str, Values] = {}
    for name, setting in model.noise_shape.items():
        if isinstance(setting, LKJ) and model.serial:
            found[name] = noise.rho_draws(model.serial, setting.eta, n, rng)
        elif isinstance(setting, Prior):
            found[name] = _draw(name, setting, n, rng)
    return found


def _linear_draws(model: LinearLayout, chosen: Mapping[str, float], n: int, rng: np.random.Generator) -> np.ndarray:
    flat = [model.names[column] for column in model.flat_columns] + [
        own.name for own in model.groupings if own.is_fixed
    ]
    unknown = _scales(model, any(block.relative for block in model.blocks), n, rng)
    for name in flat:
        _draw(name, Flat(), n, rng)
    for own in correlated(model):
        if isinstance(prior := model.correlations[own.pairs[0]], LKJ):
            size = len(own.sds)
            root = correlations.root_at(correlations.lkj_draws(prior.eta, size, n, rng), size)
            unknown |= {
                name: np.vecdot(root[:, i], root[:, j]) for name, (j, i) in zip(own.pairs, correlations.pairs_of(size))
            }
    unknown |= _noise_shape(model, n, rng)
    theta, coef = theta_at(model.conditioned(chosen), unknown), np.zeros((n, len(model.names)))
    printed = {name: np.broadcast_to(own, n) for name, own in groups.theta_values(model, theta, printed=True).items()}
    for block in model.blocks:
        white = rng.standard_normal((n, len(block.columns)))
        factor = (printed[block.scale] if block.scale else np.ones(n)) * (printed["sigma"] if block.relative else 1)
        coloured = white * block.sd if block.cov is None else white @ np.linalg.cholesky(block.cov).T
        coef[:, block.columns] = block.mean + factor[:, None] * coloured
    if scaled := model.scaled_prior:
        # Its loads involve the other coefficients too, so it is drawn given those.
        centred = scaled.mean + scaled.sd * rng.standard_normal((n, len(scaled.columns))) - coef @ scaled.loads.T
        coef[:, scaled.columns] = np.linalg.solve(scaled.loads[:, scaled.columns], centred.T).T
    effects = [groups.prior_effects(grouping, theta, n, rng).reshape(n, -1) for grouping in model.groupings]
    return np.column_stack([coef, *effects, *(printed[name] for name in model.printed_theta_names)])


def prior_draws(
    model: LinearLayout | CurveLayout, chosen: Mapping[str, float], n: int, rng: np.random.Generator
) -> np.ndarray:
    """One draw in each row. An improper σ that the regression function does not depend on is NaN."""
    if isinstance(model, LinearLayout):
        return _linear_draws(model, chosen, n, rng)
    printed = noise.with_log_sigma(model, _scales(model, False, n, rng) | _noise_shape(model, n, rng))
    values = [_draw(name, prior, n, rng) for name, prior in zip(model.names, model.priors)]
    return np.column_stack([*values, *(printed[name] for name in model.printed_theta_names)])
