"""The arguments that every model has for its family, its noise and its missing values."""

import copy
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from bayesreg.arguments import positive
from bayesreg.errors import InputError, brief
from bayesreg.model.expression import names_in
from bayesreg.model.factors import Factor
from bayesreg.model.families import (
    FAMILIES,
    IDENTITY,
    NORMAL,
    Family,
    Limit,
    as_limits,
    as_trials,
    family_named,
    link_named,
)
from bayesreg.model.formula import parse_noise_terms
from bayesreg.model.priors import (
    EVIDENCE,
    LKJ,
    Flat,
    HalfFlat,
    Jeffreys,
    LogNormal,
    NamedPriors,
    Normal,
    Prior,
    Scale,
    ScalePrior,
    Uniform,
    as_scale,
    describe,
    is_vector,
)
from bayesreg.names import normal_text, plain_spelling

DEFAULT_SIGMA = Jeffreys()
LOG_SIGMA = "log_sigma[Intercept]"
# The default prior sd of the change in log σ across the range of a column of a formula for sigma.
NOISE_CHANGE_SD = 5.0
RHO = "rho"
# ∝ 1 − rho². Under a uniform prior, the intercept of a single series would have an infinite sd.
DEFAULT_RHO = LKJ(2)
CV = "cv"
# Under `Proportional`, either part of the noise may be next to nothing, so both priors are on a log scale. That of
# sigma is centred on this share of the geometric mean of |y|.
DEFAULT_CV = LogNormal(-3.5, 2)
FLOOR_SHARE, FLOOR_LOG_SD = 0.003, 3.0

type NoiseSlope = float | Flat | Normal | Literal["evidence"]
type Rho = float | LKJ | Uniform | Literal["evidence"]


@dataclass(frozen=True, init=False, repr=False)
class AR1:
    """Errors that correlate within a series as rho^(gap/step), where the step is the median gap between its times.

    σ stays the sd of the errors themselves. rho can be negative only if every gap is a whole number of steps.

    Parameters
    ----------
    time : str
        A column of numbers or dates. The rows may be in any order, but a time cannot repeat within a series.
    by : str or sequence of str, optional
        The columns that say which series a row belongs to. Different series are independent.
    """

    time: str
    by: tuple[str, ...]

    def __init__(self, time: str, by: str | Sequence[str] | None = None) -> None:
        names = [time, *(by if isinstance(by, list | tuple) else [] if by is None else [by])]
        for name in names:
            if not isinstance(name, str):
                raise InputError(
                    f'AR1 takes names of columns, as in AR1("year", by="lake"), but got {brief(name, 40)}.'
                )
        self.__dict__.update(time=normal_text(time), by=tuple(map(normal_text, names[1:])))
        if self.time in self.by:
            raise InputError(f"AR1 has {time!r} both as its time and in by, so every series would have one time.")

    def __repr__(self) -> str:
        by = "" if not self.by else f", by={self.by[0] if len(self.by) == 1 else list(self.by)!r}"
        return f"AR1({self.time!r}{by})"


@dataclass(frozen=True)
class Proportional:
    """Noise that grows with the mean μ: a row's variance is sigma² + (cv·μ)², over any weight.

    Both are learned. `priors` gives either one a prior or a number, as in ``priors={"cv": 0.05}``.
    """


def slope_name(column: str) -> str:
    return "log_sigma[`Intercept`]" if column == "Intercept" else f"log_sigma[{column}]"


def as_noise_slope(value: Any, name: str) -> NoiseSlope:
    """The value as the setting of a coefficient of log σ."""
    is_plain = isinstance(value, Normal) and isinstance(value.mu, float) and isinstance(value.sd, float)
    if not (isinstance(value, float | str | Flat) or (is_plain and not value.relative)):
        raise InputError(
            f'{name} must be a number, "evidence", Flat() or Normal(mu, sd) with plain numbers, but got {brief(value)}.'
        )
    return value


def sigma_from_log(setting: NoiseSlope) -> Scale:
    """The setting of σ that this setting of its log amounts to."""
    if isinstance(setting, Normal):
        return LogNormal(setting.mu, setting.sd)
    if isinstance(setting, Flat):
        return Jeffreys()
    if isinstance(setting, float):
        return as_scale(math.exp(min(setting, 700)), f"exp({LOG_SIGMA})")
    return setting


def as_rho(value: Any) -> Rho:
    is_inside = isinstance(value, float) and -1 < value < 1
    if not (
        is_inside or isinstance(value, str | LKJ) or (isinstance(value, Uniform) and max(map(abs, value.support)) <= 1)
    ):
        raise InputError(
            'rho must be a number between −1 and 1, "evidence", Uniform(lower, upper) within those limits, or '
            f"LKJ(eta), which is ∝ (1 − rho²)^(eta − 1); but got {brief(value)}."
        )
    return value


def one_number_for_all(role: str, number: str) -> str:
    """What to write in place of one number as `weights` or `noise_sd`."""
    if role == "noise_sd":
        return f"For one sd for all the rows, write sigma={number} (--sigma {number})."
    return "Equal weights change nothing but the unit of sigma, so leave them out."


class RowValues:
    """A frozen array of weights or sds, one for each row, with its `index` if it was a Series."""

    def __init__(self, values: Any, name: str) -> None:
        self.index: pd.Index | None = values.index if isinstance(values, pd.Series | RowValues) else None
        try:
            self.values = np.array(values, dtype=float)
        except (TypeError, ValueError):
            self.values = np.empty((0, 0))
        if self.values.ndim != 1:
            cure = one_number_for_all(name, f"{self.values:g}") if self.values.ndim == 0 and self.values > 0 else ""
            if isinstance(values, ScalePrior):
                cure = one_number_for_all(name, repr(values))
            raise InputError(
                f"{name} must be a column's name, an expression of columns or one number a row, "
                f"but got {brief(values)}. {cure}".strip()
            )
        self.values.flags.writeable = False

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RowValues) or not np.array_equal(self.values, other.values, equal_nan=True):
            return False
        return other.index is None if self.index is None else self.index.equals(other.index)

    def __hash__(self) -> int:
        return hash(len(self.values))

    def __repr__(self) -> str:
        return "an array"


@dataclass(frozen=True, init=False, repr=False)
class NoiseModel:
    """A row's variance is σ²/weight, or noise_sd². `sigma` is a setting, or says how σ changes."""

    sigma: Scale | str | Proportional | None
    correlation: AR1 | None
    weights: str | RowValues | None
    noise_sd: str | RowValues | None
    missing: str
    family: str
    link: str
    trials: int | str | None
    censored: tuple[Limit, Limit] | None

    def _set(self, **values: Any) -> None:
        self.__dict__.update(values)

    def _set_family(self, family: Any, link: Any, trials: Any, censored: Any) -> None:
        own = family_named(family)
        self._set(family=own.name, link=link_named(link, own))
        self._set(trials=as_trials(trials, own), censored=as_limits(censored, own))

    def _require_noise_to_suit_the_family(self, sigma: Any, correlation: Any, weights: Any, noise_sd: Any) -> None:
        if correlation is not None and not self.is_gaussian:
            raise InputError("AR1 errors need the normal family, with no censoring.")
        given = {"sigma": None if sigma is DEFAULT_SIGMA else sigma, "weights": weights, "noise_sd": noise_sd}
        for name, value in given.items():
            if value is not None and not self.likelihood.has_sigma:
                raise InputError(
                    f"{name} is for the normal and student families. In the {self.family} family the spread follows "
                    "from the mean. For rows of unlike size, give trials or add offset(log(exposure))."
                )

    def _set_noise(self, sigma: Any, correlation: Any, weights: Any, noise_sd: Any, missing: str) -> None:
        self._require_noise_to_suit_the_family(sigma, correlation, weights, noise_sd)
        if not isinstance(correlation, AR1 | None):
            raise InputError(f'correlation must be such as br.AR1("year"), but got {brief(correlation)}.')
        if not isinstance(missing, str) or missing not in ("raise", "drop"):
            raise InputError(f'missing must be "raise" or "drop", but got {brief(missing)}.')
        if noise_sd is not None and (weights is not None or sigma not in (DEFAULT_SIGMA, None)):
            raise InputError(
                "noise_sd gives each row's noise in full, so the model takes neither sigma nor weights. "
                "For noise known up to a factor, use weights = 1/sd² alone."
            )
        is_formula = isinstance(sigma, str) and "~" in sigma
        if is_formula:
            parse_noise_terms(sigma)
        elif (isinstance(sigma, str) and sigma != EVIDENCE) or is_vector(sigma):
            raise InputError(
                f'sigma must be a positive number, a prior, "evidence", Proportional() or a formula such as "~ x", but '
                f"got {brief(sigma, 40)}. Give a known sd for each row as noise_sd=…."
            )
        elif sigma is Proportional:
            raise InputError("Write sigma=Proportional(), with its brackets.")
        elif not isinstance(sigma, Proportional):
            sigma = as_scale(sigma, "sigma") if noise_sd is None and self.likelihood.has_sigma else None
        self._set(sigma=sigma, correlation=correlation, missing=missing)
        for name, value in (("weights", weights), ("noise_sd", noise_sd)):
            if value is not None:
                value = normal_text(value) if isinstance(value, str) else RowValues(value, name)
            self._set(**{name: value})

    @property
    def likelihood(self) -> Family:
        return FAMILIES[self.family]

    @property
    def is_gaussian(self) -> bool:
        """Whether the likelihood is normal, with no censoring."""
        return self.likelihood is NORMAL and self.censored is None

    @property
    def family_setting(self) -> float | ScalePrior:
        """Of the family's own parameter, if it has one."""
        family = self.likelihood
        assert family.parameter and family.default_prior
        named = self._named(family.parameter)
        if named is None:
            return family.default_prior
        if isinstance(named, ScalePrior):
            return named
        if not isinstance(named, float):
            raise InputError(
                f"priors[{family.parameter!r}] must be a positive number or a prior on one, such as Gamma(2, 0.1), but "
                f"got {brief(named)}."
            )
        return positive(named, f"priors[{family.parameter!r}]")

    @property
    def sigma_formula(self) -> str | None:
        return self.sigma if isinstance(self.sigma, str) and self.sigma != EVIDENCE else None

    @property
    def series_columns(self) -> list[str] | None:
        """That of the times, and then those that tell the series apart."""
        return [self.correlation.time, *self.correlation.by] if self.correlation else None

    @property
    def is_proportional(self) -> bool:
        return isinstance(self.sigma, Proportional)

    @property
    def has_noise_shape(self) -> bool:
        """Whether there is more to the noise than a normal's size. No one summary of the rows then serves."""
        return bool(self.sigma_formula or self.correlation or self.is_proportional or not self.is_gaussian)

    @property
    def named_theta(self) -> dict[str, Prior | float | str]:
        """The settings that `priors` gives to sds, to correlations and to the noise."""
        raise NotImplementedError

    @property
    def is_by_evidence(self) -> bool:
        """Whether the evidence chooses each member of θ that has no setting of its own."""
        return False

    def _is_of_the_noise(self, name: object) -> bool:
        """Whether this is the printed name of a parameter that only a noise with a shape has."""
        if name == self.likelihood.parameter:
            return True
        if self.sigma_formula and isinstance(name, str) and plain_spelling(name).startswith("log_sigma["):
            return True
        return (self.correlation is not None and name == RHO) or (self.is_proportional and name in ("sigma", CV))

    def _named(self, *names: str) -> Prior | float | str | None:
        spellings = set(map(plain_spelling, names))
        found = [value for key, value in self.named_theta.items() if plain_spelling(key) in spellings]
        if len(found) > 1:
            raise InputError(f"priors sets {names[0]} twice.")
        return found[0] if found else None

    def scale_setting(self, name: str, otherwise: Scale) -> Scale:
        """The setting that `priors` gives to an sd."""
        named = self._named(name)
        return otherwise if named is None else as_scale(named, f"priors[{name!r}]")

    def noise_slope_setting(self, name: str, default: NoiseSlope) -> NoiseSlope:
        """Of a coefficient of log σ."""
        if (named := self._named(name)) is not None:
            return as_noise_slope(named, f"priors[{name!r}]")
        return EVIDENCE if self.is_by_evidence else default

    @property
    def sigma_setting(self) -> Scale:
        """Under `noise_sd`, σ is 1. Under `Proportional`, its default depends on the data."""
        if self.sigma_formula:
            return sigma_from_log(self.noise_slope_setting(LOG_SIGMA, Flat()))
        return self.sigma or 1.0  # type: ignore[return-value]

    @property
    def centres_noise(self) -> bool:
        """Whether σ may be taken at the means of its formula's columns, since no setting says where it is taken."""
        return self._named(LOG_SIGMA) in (None, Flat())

    @property
    def rho_setting(self) -> Rho:
        if (named := self._named(RHO)) is not None:
            return as_rho(named)
        return EVIDENCE if self.is_by_evidence else DEFAULT_RHO

    def _with_flat_noise(self, noise_columns: Sequence[str], other_priors: Mapping[str, Prior]) -> Self:
        """A copy in which all that is unknown of the noise has a flat prior, and `priors` holds only those others."""
        settings: dict[str, Any] = {}
        for name in (LOG_SIGMA, *map(slope_name, noise_columns)) if self.sigma_formula else ():
            settings[name] = own if isinstance(own := self._named(name), float) else Flat()
        for name in ("sigma", CV) if self.is_proportional else ():
            settings[name] = own if isinstance(own := self._named(name), float) else HalfFlat()
        if self.likelihood.parameter:
            own = self.family_setting
            settings[self.likelihood.parameter] = own if isinstance(own, float) else HalfFlat()
        if self.correlation:
            settings[RHO] = self.rho_setting if isinstance(self.rho_setting, float | Uniform) else LKJ(1)
        changed, is_unknown = copy.copy(self), isinstance(self.sigma, ScalePrior) or self.sigma == EVIDENCE
        changed._set(priors=NamedPriors(settings | dict(other_priors)), sigma=HalfFlat() if is_unknown else self.sigma)
        return changed

    def _require_no_response_in_sigma(self, response: Factor, predictors: Collection[str]) -> None:
        """A column that the left side shares with the right, as x in y/x ~ x, is known beforehand."""
        terms = parse_noise_terms(self.sigma_formula) if self.sigma_formula else ()
        unknown = set(names_in(response.node)) - set(predictors)
        if unknown and unknown <= {name for term in terms for factor in term for name in names_in(factor.node)}:
            raise InputError(
                "A formula for sigma cannot hold the response, which is what the noise makes. Use its predictors, or "
                "sigma=Proportional()."
            )

    @property
    def row_noise(self) -> tuple[str, str | RowValues] | None:
        """Which of `weights` and `noise_sd` is in use, and its value."""
        if self.noise_sd is not None:
            return "noise_sd", self.noise_sd
        return None if self.weights is None else ("weights", self.weights)

    @property
    def reason_for_dropping(self) -> str:
        if self.weights is None and self.trials is None:
            return "missing values"
        empty = "a weight of zero" if self.trials is None else "no trials"
        return f"missing values or {empty}" if self.missing == "drop" else empty

    def without_row_values(self) -> Self:
        """The same model with its array of weights or sds emptied, once that no longer covers the rows."""
        emptied = copy.copy(self)
        emptied._set(
            **{name: RowValues([], name) for name, value in vars(self).items() if isinstance(value, RowValues)}
        )
        return emptied

    def _default_noise_lines(self) -> Iterator[str]:
        """The priors whose names or scales depend on the data."""
        if self.sigma_formula:
            default = f"log_sigma[…] ~ Normal(0, {NOISE_CHANGE_SD:g} / range of the column), with a flat intercept"
            yield scale_line("log_sigma[…]", EVIDENCE) if self.is_by_evidence else default
        if self.is_proportional and self._named("sigma") is None:
            yield f"sigma ~ LogNormal(log({FLOOR_SHARE:g} × typical size of y), {FLOOR_LOG_SD:g})"
        if self.is_proportional and self._named(CV) is None:
            yield scale_line(CV, DEFAULT_CV)
        if (own := self.likelihood.parameter) and self._named(own) is None:
            yield scale_line(own, self.family_setting)
        if self.correlation and self._named(RHO) is None:
            yield scale_line(RHO, self.rho_setting)

    def family_lines(self) -> list[str]:
        lines = []
        if self.likelihood is not NORMAL:
            trials = "" if self.trials is None else f", out of {self.trials!r} trials"
            link = "" if self.link == IDENTITY else f"; the link is {self.link}"
            lines.append(f"the response is {self.likelihood.description}{trials}{link}")
        for side, limit in zip(("below", "above"), self.censored or ()):
            if limit is not None:
                lines.append(f"the response is censored at or {side} {describe(limit)}")
        return lines

    def _noise_lines(self) -> list[str]:
        lines = []
        if self.sigma_formula:
            lines.append(f"log sigma is linear in {self.sigma_formula.partition('~')[2].strip()}")
        elif self.is_proportional:
            lines.append(
                f"the noise's {'variance' if self.likelihood is NORMAL else 'squared scale'} is sigma² + (cv × mean)²"
            )
        elif self.sigma is not None:
            lines.append(scale_line("sigma", self.sigma))
        lines += self.family_lines()
        if self.correlation:
            lines.append(f"errors follow {self.correlation!r}")
        if self.row_noise:
            lines.append(f"{self.row_noise[0]} from {self.row_noise[1]!r}")
        return lines + (["rows with missing values are dropped"] if self.missing == "drop" else [])


def scale_line(name: str, scale: object) -> str:
    if isinstance(scale, str):
        return f"{name} maximises the evidence"
    return f"{name} {'=' if isinstance(scale, float) else '~'} {describe(scale)}"
