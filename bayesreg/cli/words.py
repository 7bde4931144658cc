"""A fitted model and its priors, in sentences."""

from collections.abc import Iterator
from typing import Any

from bayesreg.api.posterior import Posterior
from bayesreg.arguments import percent
from bayesreg.data.basis import FormulaBasis
from bayesreg.errors import listing
from bayesreg.model import priors
from bayesreg.model.families import IDENTITY, Outcome
from bayesreg.model.groups import INTERCEPT
from bayesreg.model.layout import CurveLayout, Grouping, Layout
from bayesreg.model.linear import Linear

_LINKS = {"logit": "log odds", "log": "log", "probit": "probit", "cloglog": "complementary log-log"}
_SCALED = "has a weak normal prior, which is listed below and does not depend on any column's units or origin"
_PARAMETERS = {
    "nu": "The smaller the degrees of freedom nu, the less an outlier counts",
    "shape": "The smaller the shape, the wider the scatter about the mean",
    "precision": "The smaller the precision, the wider the scatter about the mean",
}


def _prior(prior: Any) -> str:
    """What follows the name of the quantity."""
    match prior:
        case None | True:
            return _SCALED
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
    if not model.likelihood.has_sigma:
        return
    # A Student-t's sigma is not its sd.
    sd = "sd" if model.likelihood.parameter is None else "scale"
    if model.sigma is None:
        yield f"Each row's noise {sd} is known, from {model.noise_sd!r}."
    elif layout.noise_formula:
        yield f"The noise {sd} changes from row to row. Its log is linear, with the coefficients named log_sigma."
        yield from (f"{name} {_prior(prior)}." for name, prior in layout.noise_formula.slopes.items())
    elif layout.is_proportional:
        yield f"The noise grows with the mean. Its {sd} is sigma where the mean is zero, and nears cv times the mean."
        yield from (f"{name} {_prior(prior)}." for name, prior in layout.noise_scales.items() if name != "nu")
    else:
        yield f"The noise {sd}, sigma, {_prior(model.sigma)}."
    if model.weights is not None:
        yield f"A row's noise variance is divided by its weight, from {model.weights!r}."
    if layout.serial and model.correlation:
        within = f" within each {' and '.join(model.correlation.by)}" if model.correlation.by else ""
        yield (
            f"Errors that are close in {model.correlation.time} are alike{within}. Their correlation across a gap of "
            f"{layout.serial.step:.4g} is rho, which {_prior(layout.serial.rho)}."
        )


def _mean(posterior: Posterior) -> str:
    """What the regression function is, in a family that is not a mean plus noise."""
    basis, outcome = posterior._origin.basis, posterior.model.likelihood.outcome
    if outcome is Outcome.BINARY:
        return "the chance of success"
    return "the chance of success in one trial" if outcome is Outcome.SUCCESSES else f"the mean of {basis.response}"


def _success(posterior: Posterior) -> list[str]:
    """Which of two outcomes is the success."""
    basis = posterior._origin.basis
    return basis.left_side.notes if isinstance(basis, FormulaBasis) else basis.notes


def _on_the_links_scale(posterior: Posterior) -> str:
    link = posterior.model.link
    if link == IDENTITY:
        return _mean(posterior)
    words = f"the {_LINKS[link]} of {_mean(posterior)}"
    return words.replace("odds of the chance", "odds", 1)


def _likelihood(posterior: Posterior, function: str) -> Iterator[str]:
    """`function` completes a sentence on the regression function, as "is linear in x" does."""
    model, basis = posterior.model, posterior._origin.basis
    family = model.likelihood
    if family.has_sigma:
        yield f"{basis.response} {function}, plus {'Student-t' if family.parameter else 'normal'} noise."
        return
    if family.outcome is Outcome.BINARY:
        yield "Each row is a success or a failure."
        yield from _success(posterior)
    elif family.outcome is Outcome.SUCCESSES:
        yield f"{basis.response} is binomial: the number of successes in {model.trials!r} independent trials."
    else:
        yield f"{basis.response} is {family.description}."
    subject = _on_the_links_scale(posterior)
    yield f"{subject[0].upper()}{subject[1:]} {function}."


def _family_parameter(posterior: Posterior) -> Iterator[str]:
    if name := posterior.model.likelihood.parameter:
        yield f"{_PARAMETERS[name]}; {name} {_prior(posterior.model.family_setting)}."


def _censoring(posterior: Posterior) -> Iterator[str]:
    limits = posterior.model.censored
    for side, limit in zip(("below", "above"), limits or ()):
        if limit is not None:
            where = f"its row's {limit!r}" if isinstance(limit, str) else f"{limit:g}"
            yield f"A reading at or {side} {where} is censored: it counts only as lying there or {side}."
    if limits == (None, None):
        yield "A reading that is marked with < or > is censored: it counts only as lying beyond that limit."


def bands_in_words(posterior: Posterior, prob: float, scale: str | None) -> list[str]:
    """What the columns of a prediction are of."""
    model, response = posterior.model, posterior._origin.basis.response
    start = f"The bands are {percent(prob)} intervals for"
    if model.likelihood.has_sigma:
        return [f"{start} {response}{', before any censoring' if model.censored else ''}."]
    success = _success(posterior)
    if scale == "link":
        return [*success, f"{start} {_on_the_links_scale(posterior)}."]
    if model.trials is None:
        return [*success, f"{start} {_mean(posterior)} (mean_) and for a new observation (obs_)."]
    return [f"{start} {_mean(posterior)} (mean_) and, where its trials are known, for a new count (obs_)."]


def captions(posterior: Posterior) -> dict[str, str]:
    """Of the report's figures, by name."""
    model = posterior.model
    found = {
        "forest": "The coefficients, each in its own units.",
        "bands": "The narrow bands say where the mean lies. The wide ones say where a new observation will fall.",
        "smooths": "Each smooth on its own. The points should scatter evenly about its curve.",
        "ppc": "The data should look like the data sets that the fit simulates.",
        "residuals": "Residuals should show no curve, and no change in spread.",
    }
    if not model.is_gaussian:
        found["residuals"] = (
            "These residuals should show no pattern, and about 95% should lie between the dotted lines."
        )
    if model.link != IDENTITY:
        found["forest"] = f"The coefficients, as changes in {_on_the_links_scale(posterior)}."
        found["smooths"] = f"Each smooth on its own, as a change in {_on_the_links_scale(posterior)}."
    if model.censored:
        found["bands"] += " Both are for values before censoring. Triangles are censored readings, at their limits."
    if model.likelihood.outcome is Outcome.COUNT:
        found["ppc"] = "How often each count occurs. Nearly every bar should end within its interval."
    if model.likelihood.outcome in (Outcome.BINARY, Outcome.SUCCESSES):
        found["bands"] = (
            "The bands say where the chance of success lies. The points are the shares observed in groups of rows. "
            "If those rows differ in other predictors, a cross shows the share that the fit expects of them."
        )
        found["ppc"] = "Rows with like predictions are grouped. Nearly every observed share should lie within its bar."
    return found


def model_in_words(posterior: Posterior) -> list[str]:
    model, basis = posterior.model, posterior._origin.basis
    layout = posterior._route.model
    if isinstance(model, Linear):
        plain = [term for term, column in zip(basis.terms, basis.columns) if column not in layout.basis_names]
        terms, curves = listing(dict.fromkeys(plain), 12), " and some smooth curves" if layout.smooths else ""
        lines = list(_likelihood(posterior, f"is {f'linear in {terms}' if terms else 'a constant'}{curves}"))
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
        lines = list(_likelihood(posterior, "follows the curve above"))
        assert isinstance(layout, CurveLayout)
        lines += [f"{name} has a value of its own for each {column}." for name, column in model.per.items()]
        lines += [f"{own.name} {_prior(own.prior)}." for own in layout.members]
        lines += [f"{name} {_prior(value)}." for name, value in model.fixed.items()]
    return [*lines, *_noise(posterior), *_family_parameter(posterior), *_censoring(posterior)]
