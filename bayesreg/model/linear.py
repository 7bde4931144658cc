"""The description of a linear model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from bayesreg.arguments import number
from bayesreg.errors import InputError, brief
from bayesreg.model.expression import check_length
from bayesreg.model.families import IDENTITY, LINK_SD
from bayesreg.model.formula import Formula, advice_for_a_curve, parse_formula
from bayesreg.model.groups import INTERCEPT, Covariance, GroupDesign, group_designs
from bayesreg.model.noise import (
    AR1,
    DEFAULT_SIGMA,
    NoiseModel,
    Proportional,
    scale_line,
)
from bayesreg.model.priors import (
    EVIDENCE,
    LKJ,
    Correlation,
    Flat,
    NamedPriors,
    Normal,
    Prior,
    Scale,
    as_correlation,
    as_scale,
    describe,
)
from bayesreg.model.smooths import WIGGLINESS

FLAT = Flat()


def _coefficient_prior(prior: Any, name: str) -> Flat | Normal:
    if not isinstance(prior, Flat | Normal):
        raise InputError(
            f"{name} must be Flat() or Normal(mu, sd), but got {brief(prior)}. "
            "Nonlinear takes bounds and other priors on its parameters."
        )
    return prior


def _parsed(formula: str) -> Formula:
    try:
        return parse_formula(formula)
    except InputError as error:
        raise InputError(f"{error} {advice_for_a_curve(formula)}".strip()) from None


def _named_priors(priors: Any) -> dict[str, Any]:
    """Which name takes which kind of setting is checked once the design's columns are known."""
    if not isinstance(priors, Mapping):
        raise InputError(
            f'priors must be "evidence" or a dict by name, such as {{"g_sd": HalfNormal(1)}}, but got {brief(priors)}.'
        )
    named = {}
    for name, value in priors.items():
        if not isinstance(name, str):
            raise InputError(f"priors goes by name, but has the key {brief(name)}. Shared priors go in coef.")
        if isinstance(value, str) and value != EVIDENCE:
            raise InputError(f'priors[{name!r}] must be a prior, a number or "evidence", but got {brief(value)}.')
        named[name] = value if isinstance(value, Prior | str) else number(value, f"priors[{name!r}]")
    return named


def _given_once(named: dict[str, Any], name: str, argument: Any, default: Any) -> Any:
    """The setting of a parameter that has an argument of its own, and may be named in `priors` instead."""
    if name in named and argument is not default:
        raise InputError(f"{name} is set twice: in priors, and as {name.lower()}={brief(argument)}.")
    return named.pop(name, argument)


def _written_designs(formula: Formula | None) -> tuple[GroupDesign, ...]:
    """With each term as one column, since the real columns depend on the data."""
    if formula is None:
        return ()
    return group_designs(formula.groups, lambda group: [":".join(f.label for f in term) for term in group.terms])


def _group_sd(value: Any, designs: Sequence[GroupDesign]) -> Scale | Flat | None:
    if value is None:
        return None
    if not designs:
        raise InputError("group_sd is the sd of a grouped term such as (1|g), and the formula has none.")
    if not isinstance(value, Flat):
        return as_scale(value, "group_sd")
    if len(designs) > 1 or not designs[0].is_intercept_only:
        raise InputError(
            "group_sd=Flat() gives fixed effects for a single (1|g) term. For any others, write C(g) or x:C(g)."
        )
    return value


@dataclass(frozen=True, init=False, repr=False)
class Linear(NoiseModel):
    """The model y = Xφ + Zu + offset + Normal(0, σ²).

    X holds the columns of the formula's plain terms, and φ their coefficients. Z holds the columns of its grouped
    terms. The effects u of each level of a grouping factor are Normal(0, Σ), where Σ is made of that factor's sds and
    correlations. A smooth s(x) adds a cubic spline f with the prior p(f) ∝ exp(−∫f″²/(2·sd²)), for x scaled to a range
    of 1.

    Parameters
    ----------
    formula : str, optional
        Such as ``"log(y) ~ x + s(t) + (x|subject) + (1|item)"``. Without one, data is ``(X, y)``.
    family : str
        "normal", "student", "bernoulli", "binomial", "poisson", "negative_binomial", "gamma" or "beta". With a link g,
        the mean μ of y has g(μ) = Xφ + Zu + offset. `priors` can set a family's own "nu", "shape" or "precision".
    link : str, optional
        By default "logit" for probabilities and "log" for counts and gamma. Also "probit", "cloglog" and "identity".
    trials : str or int, optional
        For the binomial family: a column's name, an expression of columns, or one number for all the rows.
    censored : (lower, upper), optional
        For the normal and student families. A y at or beyond a limit is known only to be so. Each limit is a number, a
        column's name or None, in the units of the response's own column, even if the left side is such as ``log(y)``.
    coef : Flat, Normal or dict, optional
        The prior of every coefficient but the intercept. A dict gives priors by term or column name, or by a tuple of
        names that share one prior, and leaves the rest at the default. That is flat in the normal and student families.
        In the others it is ``Normal(0, 2.5)`` for the predictors centred and scaled.
    intercept : Flat, Normal, True or False
    sigma : float, prior, "evidence", formula or Proportional
        The noise sd. The default, p(σ) = 1/σ, gives the classical t intervals. With a formula such as ``"~ x + g"``,
        log σ is linear in its terms. With ``Proportional()``, the variance is sigma² + (cv·mean)².
    correlation : AR1, optional
        Errors that correlate over time, such as ``AR1("year", by="lake")``.
    group_sd : float, prior, "evidence" or Flat, optional
        The setting of every sd of a grouped term that `priors` does not name. By default each has the prior
        ``HalfStudentT(3, sd of y)``, for its column centred and scaled. For a single ``(1|g)``, ``Flat()`` gives fixed
        effects, which absorb the intercept.
    priors : dict or "evidence", optional
        Settings by printed name, with ``"g_cor"`` for the correlations of g. A coefficient takes a `Flat` or a
        `Normal`. An sd or a correlation takes a prior, a number or "evidence". Plain "evidence" chooses every sd and
        correlation that has no setting of its own, which with flat coefficients is REML.
    weights : str or array, optional
        Precision weights: a row's variance is σ²/w. Text is a column's name, or an expression of columns such as
        ``"1/x**2"``. A row of weight zero is left out, and counted.
    noise_sd : str or array, optional
        Known noise sds, in place of `sigma`. A Series of either is matched to the rows by its index.
    missing : "raise" or "drop"
    """

    formula: str | None
    # None and True stand for the default priors of a family that has no sigma, which depend on the data.
    coef: Flat | Normal | NamedPriors | None
    intercept: Flat | Normal | bool
    group_sd: Scale | Flat | None
    priors: NamedPriors | Literal["evidence"] | None

    def __init__(
        self,
        formula: str | None = None,
        *,
        family: str = "normal",
        link: str | None = None,
        trials: Any = None,
        censored: Any = None,
        coef: Any = None,
        intercept: Any = True,
        sigma: Any = DEFAULT_SIGMA,
        correlation: AR1 | None = None,
        group_sd: Any = None,
        priors: Any = None,
        weights: Any = None,
        noise_sd: Any = None,
        missing: str = "raise",
    ) -> None:
        parsed = None if formula is None else _parsed(check_length(formula, "formula"))
        self._set_family(family, link, trials, censored)
        if isinstance(priors, str) and priors == EVIDENCE:
            if sigma is DEFAULT_SIGMA and noise_sd is None and self.is_gaussian:
                sigma = EVIDENCE
        elif priors is not None:
            named = _named_priors(priors)
            if not isinstance(sigma, Proportional):
                sigma = _given_once(named, "sigma", sigma, DEFAULT_SIGMA)
            intercept = _given_once(named, INTERCEPT, intercept, True)
            priors = NamedPriors(named) or None
        self._set_noise(sigma, correlation, weights, noise_sd, missing)
        if formula is None and (correlation or self.sigma_formula):
            raise InputError('Without a formula there are no named columns for the noise. Give one, such as "y ~ x".')
        if parsed:
            self._require_no_response_in_sigma(parsed.response, parsed.predictors)
        if isinstance(coef, Mapping):
            coef = NamedPriors({key: _coefficient_prior(coef[key], f"coef[{key!r}]") for key in coef})
        elif coef is not None:
            _coefficient_prior(coef, "coef")
        if not isinstance(intercept, bool):
            _coefficient_prior(intercept, "intercept")
        if self.likelihood.has_sigma:
            coef, intercept = FLAT if coef is None else coef, FLAT if intercept is True else intercept
        if formula is None and any(isinstance(own, str) for own in (self.trials, *(self.censored or ()))):
            raise InputError("Without a formula there are no named columns, so trials and limits must be numbers.")
        group_sd = _group_sd(group_sd, _written_designs(parsed))
        if group_sd == FLAT and not self.is_gaussian:
            raise InputError("group_sd=Flat() is for the normal family, uncensored. For fixed effects, write C(g).")
        if (parsed and not parsed.intercept) or group_sd == FLAT:
            if isinstance(intercept, Normal):
                cause = "group_sd=Flat() absorbs it" if group_sd == FLAT else "the formula removes it"
                raise InputError(f"The intercept has the prior {intercept!r}, but {cause}.")
            intercept = False
        self._set(formula=formula, coef=coef, intercept=intercept, group_sd=group_sd, priors=priors)
        every = [intercept, self.other_coefficients, *(prior for _, prior in self.named_coefficients)]
        if any(isinstance(prior, Normal) and prior.relative for prior in every):
            if self.sigma is None:
                raise InputError("relative=True measures an sd in units of sigma, and this model has none.")
            if self.sigma_formula or self.is_proportional:
                raise InputError("relative=True measures an sd in units of sigma, and here that has no one value.")
        settings = [priors, group_sd, *self.named_theta.values(), *(getattr(prior, "sd", None) for prior in every)]
        if self.is_proportional and EVIDENCE in settings:
            raise InputError('"evidence" needs a closed form, and noise that follows the mean has none. Give a prior.')
        if not self.is_gaussian and EVIDENCE in [*settings, self.sigma]:
            raise InputError(
                '"evidence" needs a closed form, which only the normal family has, uncensored. Leave it out, and '
                "br.fit integrates over the sds."
            )
        if self.likelihood.parameter:
            _ = self.family_setting

    def _is_for_a_coefficient(self, key: object, prior: object) -> bool:
        return isinstance(prior, Flat | Normal) and not self._is_of_the_noise(key)

    @property
    def named_coefficients(self) -> tuple[tuple[str | tuple[str, ...], Flat | Normal], ...]:
        """The priors that `coef` and `priors` give to coefficients by name, each with its key."""
        named = [item for own in (self.coef, self.priors) if isinstance(own, dict) for item in own.items()]
        return tuple((key, prior) for key, prior in named if self._is_for_a_coefficient(key, prior))

    @property
    def other_coefficients(self) -> Flat | Normal | None:
        """None if they have the default prior that is scaled to their columns."""
        if not isinstance(self.coef, dict):
            return self.coef
        return FLAT if self.likelihood.has_sigma else None

    @property
    def response_unit(self) -> str:
        """What default priors scale with, in words."""
        return "sd of y" if self.link == IDENTITY else f"{LINK_SD:g}"

    @property
    def named_theta(self) -> dict[str, Prior | float | str]:
        named = self.priors if isinstance(self.priors, dict) else {}
        return {name: value for name, value in named.items() if not self._is_for_a_coefficient(name, value)}

    @property
    def is_by_evidence(self) -> bool:
        return self.priors == EVIDENCE

    def group_sd_setting(self, name: str, default: Scale) -> Scale:
        if self.group_sd is not None and not isinstance(self.group_sd, Flat):
            return self.scale_setting(name, self.group_sd)
        return self.sd_setting(name, default)

    def sd_setting(self, name: str, default: Scale) -> Scale:
        """Of an sd that has no argument of its own, such as a smooth's."""
        return self.scale_setting(name, EVIDENCE if self.priors == EVIDENCE else default)

    @property
    def has_smooths(self) -> bool:
        return bool(self.formula and parse_formula(self.formula).smooths)

    def likelihood_only(self, noise_columns: Sequence[str]) -> Self:
        """For a model with no groups or smooths: the same with every prior flat, so that its mode is the MLE."""
        changed = self._with_flat_noise(noise_columns, {})
        changed._set(coef=FLAT, intercept=self.intercept is not False and FLAT)
        return changed

    def correlation_setting(self, design: GroupDesign, covariance: Covariance) -> Correlation:
        named = self._named(*design.correlation_keys(covariance))
        if named is not None:
            return as_correlation(named, f"priors[{design.correlation_name!r}]", len(covariance.sds))
        return EVIDENCE if self.priors == EVIDENCE else LKJ()

    def is_centred(self, design: GroupDesign, covariance: Covariance) -> bool:
        """Whether its priors are for the slopes' columns centred, as they are unless the user has set any."""
        if not covariance.pairs or not design.has_intercept or covariance.span.start > 0 or self.group_sd is not None:
            return False
        return all(self._named(name) is None for name in (*covariance.sds, *design.correlation_keys(covariance)))

    @property
    def ridge_penalty(self) -> float | None:
        """λ = σ²/α², where the model has one."""
        if not self.is_gaussian:
            return None
        if not isinstance(self.coef, Normal) or not isinstance(self.coef.sd, float) or self.named_coefficients:
            return None
        if self.coef.relative:
            return self.coef.sd**-2
        return (self.sigma / self.coef.sd) ** 2 if isinstance(self.sigma, float) and not self.correlation else None

    def _default_group_lines(self) -> Iterator[str]:
        for design in _written_designs(parse_formula(self.formula) if self.formula else None):
            if isinstance(self.group_sd, Flat):
                yield f"{design.name} effects ~ Flat(), absorbing the intercept"
                continue
            for covariance in design.covariances:
                centred = ", with the columns centred" if self.is_centred(design, covariance) else ""
                for name, column in zip(covariance.sds, design.columns[covariance.span]):
                    unit = self.response_unit if column == INTERCEPT else f"{self.response_unit} / sd of {column}"
                    if self._named(name) is None and (self.group_sd is not None or self.priors == EVIDENCE):
                        yield scale_line(name, self.group_sd or EVIDENCE)
                    elif self._named(name) is None:
                        yield f"{name} ~ HalfStudentT(3, {unit}){centred if column == INTERCEPT else ''}"
                if covariance.pairs and self._named(*design.correlation_keys(covariance)) is None:
                    yield scale_line(design.correlation_name, self.correlation_setting(design, covariance))

    def _default_lines(self) -> Iterator[str]:
        """Of smooths and of the noise, whose names and scales depend on the data."""
        by_evidence = self.priors == EVIDENCE
        for smooth in parse_formula(self.formula).smooths if self.formula else ():
            if self._named(name := f"{smooth.name}_sd") is None:
                yield (
                    scale_line(name, EVIDENCE)
                    if by_evidence
                    else f"{name} ~ HalfStudentT(3, {WIGGLINESS:g} × {self.response_unit})"
                )
        yield from self._default_noise_lines()

    def _coefficient_lines(self, scaled_lines: Sequence[str] | None) -> list[str]:
        lines = [] if isinstance(self.intercept, bool) else [f"Intercept ~ {describe(self.intercept)}"]
        lines += [f"{key} ~ {describe(prior)}" for key, prior in self.named_coefficients]
        others = "other coefficients" if self.named_coefficients else "coefficients"
        if self.other_coefficients is not None:
            lines.append(f"{others} ~ {describe(self.other_coefficients)}")
        if scaled_lines is not None:
            return [*scaled_lines, *lines]
        sd = f"{LINK_SD:g} × sd of y" if self.link == IDENTITY else f"{LINK_SD:g}"
        if self.intercept is True:
            mean = {"log": "log of the mean of y", IDENTITY: "mean of y"}.get(self.link, "0")
            if mean != "0" and self.formula and _parsed(self.formula).offsets:
                mean += " net of the offset"
            lines.insert(0, f"Intercept ~ Normal({mean}, {sd}), with the predictors at their means")
        if self.other_coefficients is None:
            lines.append(f"{others} ~ Normal(0, {sd}), for the predictors centred and scaled")
        return lines

    def describe(
        self, theta_lines: Sequence[str] | None = None, scaled_lines: Sequence[str] | None = None
    ) -> list[str]:
        """One line for each prior in force. A fit gives the lines in which it has resolved the defaults."""
        lines = self._coefficient_lines(scaled_lines)
        if theta_lines is None:
            theta_lines = [*(scale_line(*item) for item in self.named_theta.items()), *self._default_group_lines()]
            theta_lines += self._default_lines()
        lines += [*theta_lines, *self._noise_lines()]
        if self.ridge_penalty is not None:
            lines.append(f"λ = σ²/α² = {self.ridge_penalty:.6g}")
        return lines

    @property
    def title(self) -> str:
        return self.formula or "y ~ X"

    def __repr__(self) -> str:
        return "\n  ".join([f"Linear: {self.title}", *self.describe()])
