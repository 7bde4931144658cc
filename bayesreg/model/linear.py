"""The description of a linear model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from bayesreg.errors import InputError, brief
from bayesreg.model.expression import check_length
from bayesreg.model.formula import Formula, advice_for_a_curve, parse_formula
from bayesreg.model.noise import DEFAULT_SIGMA, NoiseModel, scale_line
from bayesreg.model.priors import Flat, Normal, Scale, as_scale, describe

FLAT = Flat()


class NamedPriors(dict):
    """A dict of priors that cannot change, and so can be hashed."""

    def _refuse(self, *args: Any, **keywords: Any) -> Any:
        raise TypeError("A model is a frozen value. Make a new one with the other priors.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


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


@dataclass(frozen=True, init=False, repr=False)
class Linear(NoiseModel):
    """The model y = Xφ + Normal(0, σ²), with an optional intercept for each group.

    Parameters
    ----------
    formula : str, optional
        Such as ``"log(y) ~ x + bs(t, df=5) + (1|g)"``. Without one, data is ``(X, y)``.
    coef : Flat, Normal or dict
        The prior of every coefficient but the intercept. A dict gives priors by term or column name,
        or by a tuple of names that share one prior, and leaves the rest flat.
    intercept : Flat, Normal or False
    sigma : float, prior or "evidence"
        The noise sd. The default, p(σ) = 1/σ, gives the classical t intervals.
    group_sd : float, prior, "evidence" or Flat, optional
        The sd of the ``(1|g)`` effects; by default ``HalfStudentT(3, sd of y)``. ``Flat()`` gives
        fixed effects, which absorb the intercept.
    weights : str or array, optional
        Precision weights: a row's variance is σ²/w. A row of weight zero is left out, and counted.
    noise_sd : str or array, optional
        Known noise sds, in place of `sigma`. A Series of either is matched to the rows by its index.
    missing : "raise" or "drop"
    """

    formula: str | None
    coef: Flat | Normal | NamedPriors
    intercept: Flat | Normal | bool
    group_sd: Scale | Flat | None

    def __init__(
        self,
        formula: str | None = None,
        *,
        coef: Any = FLAT,
        intercept: Any = FLAT,
        sigma: Any = DEFAULT_SIGMA,
        group_sd: Any = None,
        weights: Any = None,
        noise_sd: Any = None,
        missing: str = "raise",
    ) -> None:
        self._set_noise(sigma, weights, noise_sd, missing)
        parsed = None if formula is None else _parsed(check_length(formula, "formula"))
        if isinstance(coef, Mapping):
            coef = NamedPriors({key: _coefficient_prior(coef[key], f"coef[{key!r}]") for key in coef})
        else:
            _coefficient_prior(coef, "coef")
        if intercept is not False:
            intercept = FLAT if intercept is True else _coefficient_prior(intercept, "intercept")
        if group_sd is not None and (parsed is None or parsed.group is None):
            raise InputError("group_sd is the sd of a (1|g) term, and the formula has none.")
        if group_sd is not None and not isinstance(group_sd, Flat):
            group_sd = as_scale(group_sd, "group_sd")
        if (parsed and not parsed.intercept) or group_sd == FLAT:
            if isinstance(intercept, Normal):
                cause = "group_sd=Flat() absorbs it" if group_sd == FLAT else "the formula removes it"
                raise InputError(f"The intercept has the prior {intercept!r}, but {cause}.")
            intercept = False
        self._set(formula=formula, coef=coef, intercept=intercept, group_sd=group_sd)
        priors = [intercept, *(coef.values() if isinstance(coef, dict) else [coef])]
        if self.sigma is None and any(getattr(prior, "relative", False) for prior in priors):
            raise InputError("relative=True measures an sd in units of sigma, and with noise_sd there is none.")

    @property
    def ridge_penalty(self) -> float | None:
        """λ = σ²/α², where the model has one."""
        if not isinstance(self.coef, Normal) or not isinstance(self.coef.sd, float):
            return None
        if self.coef.relative:
            return self.coef.sd**-2
        return (self.sigma / self.coef.sd) ** 2 if isinstance(self.sigma, float) else None

    def describe(self, group_sd: Scale | None = None) -> list[str]:
        """One line for each prior in force, given the default `group_sd` if a fit has resolved it."""
        lines = [] if self.intercept is False else [f"Intercept ~ {describe(self.intercept)}"]
        if isinstance(self.coef, dict):
            lines += [f"{key} ~ {describe(prior)}" for key, prior in self.coef.items()]
            lines.append("other coefficients ~ Flat()")
        else:
            lines.append(f"coefficients ~ {describe(self.coef)}")
        if self.formula and (group := parse_formula(self.formula).group):
            scale = self.group_sd or group_sd
            if isinstance(scale, Flat):
                lines.append(f"{group.label} effects ~ Flat(), absorbing the intercept")
            elif scale is None:
                lines.append(f"{group.label}_sd ~ HalfStudentT(3, sd of y)")
            else:
                lines.append(scale_line(f"{group.label}_sd", scale))
        lines += self._noise_lines()
        if self.ridge_penalty is not None:
            lines.append(f"λ = σ²/α² = {self.ridge_penalty:.6g}")
        return lines

    @property
    def title(self) -> str:
        return self.formula or "y ~ X"

    def __repr__(self) -> str:
        return "\n  ".join([f"Linear: {self.title}", *self.describe()])
