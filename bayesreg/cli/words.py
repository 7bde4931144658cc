"""A fitted model and its priors, in sentences."""

from typing import Any

from bayesreg.api.posterior import Posterior
from bayesreg.errors import listing
from bayesreg.model import priors
from bayesreg.model.linear import Linear


def _prior(prior: Any) -> str:
    """What follows the name of the quantity."""
    match prior:
        case float():
            return f"is fixed at {prior:.4g}"
        case str():
            return "is set to the value that makes the data most probable"
        case priors.Flat():
            return "has a flat prior, so the data alone decide"
        case priors.Jeffreys():
            return "has the prior 1/σ, which favours no unit of measurement"
        case priors.HalfFlat():
            return "has a flat prior on the positive numbers"
        case priors.Uniform(lower, upper):
            return f"is equally likely, before the data, anywhere from {lower:g} to {upper:g}"
        case priors.Normal(mu, sd):
            centre = f"{mu:g}" if isinstance(mu, float) else "the given means"
            if prior.has_unknown_sd:
                return f"has a normal prior around {centre}, whose sd {_prior(sd)}"
            spread = f"sd {sd:g}" if isinstance(sd, float) else "the given spread"
            return f"has a normal prior around {centre}, with {spread}{' times the noise sd' * prior.relative}"
    return f"is positive, with the prior {priors.describe(prior)}"


def model_in_words(posterior: Posterior) -> list[str]:
    model, basis = posterior.model, posterior._origin.basis
    resolved: Any = posterior._route.model
    if isinstance(model, Linear):
        terms = listing(dict.fromkeys(basis.terms), 12)
        lines = [f"{basis.response} is {f'linear in {terms}' if terms else 'a constant'}, plus normal noise."]
        lines += [f"The intercept {_prior(model.intercept)}."] * (model.intercept is not False)
        if isinstance(model.coef, dict):
            lines += [f"Each coefficient of {key} {_prior(prior)}." for key, prior in model.coef.items()]
            lines.append("Any other coefficient has a flat prior.")
        elif terms:
            lines.append(f"Each coefficient {_prior(model.coef)}.")
        if basis.group:
            pooling = (
                f"These are normal, with an sd that {_prior(resolved.scales[resolved.group_scale])}."
                if resolved.group_scale
                else "They are not pooled."
            )
            lines.append(
                f"Each of the {len(resolved.levels):,} levels of {basis.group} has its own intercept. {pooling}"
            )
    else:
        lines = [f"{basis.response} follows the curve above, plus normal noise."]
        lines += [f"{name} {_prior(model.prior(name))}." for name in model.parameters]
        lines += [f"{name} {_prior(value)}." for name, value in model.fixed.items()]
    if model.sigma is None:
        return [*lines, f"Each row's noise sd is known, from {model.noise_sd!r}."]
    weighted = [f"A row's noise variance is divided by its weight, from {model.weights!r}."] * (
        model.weights is not None
    )
    return [*lines, f"The noise sd, sigma, {_prior(model.sigma)}.", *weighted]
