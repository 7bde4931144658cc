"""A fitted model and its priors, in sentences."""

from collections.abc import Iterator
from typing import Any

from bayesreg.api.posterior import Posterior
from bayesreg.data.basis import FormulaBasis
from bayesreg.errors import listing
from bayesreg.model import priors
from bayesreg.model.groups import INTERCEPT
from bayesreg.model.layout import CurveLayout, Grouping, Layout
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
        case priors.LKJ():
            return f"has the prior {prior!r}"
        case priors.Uniform(lower, upper):
            return f"is equally likely, before the data, anywhere from {lower:g} to {upper:g}"
        case priors.Normal(mu, sd):
            centre = f"{mu:g}" if isinstance(mu, float) else "the given means"
            if prior.has_unknown_sd:
                return f"has a normal prior around {centre}, whose sd {_prior(sd)}"
            spread = f"sd {sd:g}" if isinstance(sd, float) else "the given spread"
            return f"has a normal prior around {centre}, with {spread}{' times the noise sd' * prior.relative}"
    return f"is positive, with the prior {priors.describe(prior)}"


def _grouping(layout: Layout, grouping: Grouping) -> Iterator[str]:
    design = grouping.design
    effects = ["intercept" if column == INTERCEPT else f"slope in {column}" for column in design.columns]
    yield f"Each of the {len(grouping.levels):,} levels of {design.name} has its own {' and '.join(effects)}."
    if grouping.is_fixed:
        yield "They are not pooled."
        return
    if grouping.centres.any():
        yield "In the priors, a level's intercept is its value with those predictors at their means."
    for name, effect in zip(design.sd_names, effects):
        yield f"Between levels the {effect} is normal, with an sd that {_prior(layout.scales[name])}."
    for covariance in design.covariances:
        if covariance.pairs:
            among = " and ".join(effects[covariance.span])
            yield f"The correlation of the {among} {_prior(layout.correlations[covariance.pairs[0]])}."


def _noise(posterior: Posterior) -> Iterator[str]:
    model, layout = posterior.model, posterior._route.model
    if model.sigma is None:
        yield f"Each row's noise sd is known, from {model.noise_sd!r}."
    elif layout.noise_formula:
        yield "The noise sd changes from row to row. Its log is linear, with the coefficients named log_sigma."
        yield from (f"{name} {_prior(prior)}." for name, prior in layout.noise_formula.slopes.items())
    elif layout.is_proportional:
        yield "The noise grows with the mean. Its sd is sigma where the mean is zero, and nears cv times the mean."
        yield from (f"{name} {_prior(prior)}." for name, prior in layout.noise_scales.items())
    else:
        yield f"The noise sd, sigma, {_prior(model.sigma)}."
    if model.weights is not None:
        yield f"A row's noise variance is divided by its weight, from {model.weights!r}."
    if layout.serial and model.correlation:
        within = f" within each {' and '.join(model.correlation.by)}" if model.correlation.by else ""
        yield (
            f"Errors that are close in {model.correlation.time} are alike{within}. Their correlation across a gap of "
            f"{layout.serial.step:.4g} is rho, which {_prior(layout.serial.rho)}."
        )


def model_in_words(posterior: Posterior) -> list[str]:
    model, basis = posterior.model, posterior._origin.basis
    layout = posterior._route.model
    if isinstance(model, Linear):
        plain = [term for term, column in zip(basis.terms, basis.columns) if column not in layout.basis_names]
        terms, curves = listing(dict.fromkeys(plain), 12), " and some smooth curves" if layout.smooths else ""
        lines = [f"{basis.response} is {f'linear in {terms}' if terms else 'a constant'}{curves}, plus normal noise."]
        if isinstance(basis, FormulaBasis):
            lines += [f"{offset.label} is added, with no coefficient." for offset in basis.formula.offsets]
        lines += [f"The intercept {_prior(model.intercept)}."] * (model.intercept is not False)
        lines += [f"Each coefficient of {key} {_prior(prior)}." for key, prior in model.named_coefficients]
        if terms:
            lines.append(
                f"{'Any other' if model.named_coefficients else 'Each'} coefficient {_prior(model.other_coefficients)}."
            )
        lines += [line for grouping in layout.groupings for line in _grouping(layout, grouping)]
        lines += [
            f"{own.title} is a smooth curve, whose bends have an sd that {_prior(layout.scales[own.sd_name])}."
            for own in layout.smooths
        ]
    else:
        lines = [f"{basis.response} follows the curve above, plus normal noise."]
        assert isinstance(layout, CurveLayout)
        lines += [f"{name} has a value of its own for each {column}." for name, column in model.per.items()]
        lines += [f"{own.name} {_prior(own.prior)}." for own in layout.members]
        lines += [f"{name} {_prior(value)}." for name, value in model.fixed.items()]
    return [*lines, *_noise(posterior)]
