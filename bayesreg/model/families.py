"""The likelihoods that a model can have, and the arguments that go with them. Each side has its own code for each."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

from bayesreg.arguments import count, number
from bayesreg.errors import InputError, brief, listing, suggestion
from bayesreg.model.priors import Gamma, LogNormal, ScalePrior
from bayesreg.names import normal_text

IDENTITY = "identity"
# Under a link, default priors count this as the sd of y. It is also the prior sd of a scaled predictor's coefficient.
LINK_SD = 2.5

# A limit of detection: a number, a column's name, or none on that side.
type Limit = float | str | None


class Outcome(Enum):
    """The values that y can take, in words."""

    REAL = "a number"
    BINARY = "0 or 1"
    SUCCESSES = "a whole number from 0 to its trials"
    COUNT = "a whole number, 0 or more"
    POSITIVE = "above 0"
    SHARE = "above 0 and below 1"


@dataclass(frozen=True)
class Family:
    """The first of the `links` is the default. `description` completes "y is …".

    A family may have one positive `parameter` of its own, with a `default_prior`. If it becomes another family as that
    grows without limit, `limit` names the other.
    """

    name: str
    outcome: Outcome
    links: tuple[str, ...]
    description: str
    parameter: str | None = None
    default_prior: ScalePrior | None = None
    limit: str | None = None

    @property
    def has_sigma(self) -> bool:
        return self.outcome is Outcome.REAL

    @property
    def is_discrete(self) -> bool:
        return self.outcome in (Outcome.BINARY, Outcome.SUCCESSES, Outcome.COUNT)

    @property
    def mean_is_a_probability(self) -> bool:
        return self.outcome in (Outcome.BINARY, Outcome.SUCCESSES, Outcome.SHARE)


_OF_PROBABILITIES = ("logit", "probit", "cloglog", "log", IDENTITY)
_OF_RATES = ("log", IDENTITY)
# Its middle 95% runs from 0.02 to 2,600, and its tail leaves room for precise measurements.
_WIDE = LogNormal(2, 3)

NORMAL = Family("normal", Outcome.REAL, (IDENTITY,), "normal")
FAMILIES = {
    family.name: family
    for family in (
        NORMAL,
        Family(
            "student",
            Outcome.REAL,
            (IDENTITY,),
            "Student-t, with the scale sigma and nu degrees of freedom",
            "nu",
            Gamma(2, 0.1, lower=1),
            limit="normal",
        ),
        Family("bernoulli", Outcome.BINARY, _OF_PROBABILITIES, "Bernoulli"),
        Family("binomial", Outcome.SUCCESSES, _OF_PROBABILITIES, "binomial"),
        Family("poisson", Outcome.COUNT, _OF_RATES, "Poisson"),
        Family(
            "negative_binomial",
            Outcome.COUNT,
            _OF_RATES,
            "negative binomial, with the variance mean + mean²/shape",
            "shape",
            # No data rule out a large shape, so a longer tail would leave its mean to the prior's far end.
            LogNormal(1.5, 2),
            limit="poisson",
        ),
        Family("gamma", Outcome.POSITIVE, _OF_RATES, "gamma, with the variance mean²/shape", "shape", _WIDE),
        Family(
            "beta",
            Outcome.SHARE,
            _OF_PROBABILITIES,
            "beta, with the variance mean × (1 − mean)/(1 + precision)",
            "precision",
            _WIDE,
        ),
    )
}


def family_named(name: Any) -> Family:
    spelling = "normal" if name == "gaussian" else name
    if not isinstance(spelling, str) or spelling not in FAMILIES:
        raise InputError(f"{brief(name, 40)} is not a family. {suggestion(name, FAMILIES)}")
    return FAMILIES[spelling]


def link_named(name: Any, family: Family) -> str:
    if name is None:
        return family.links[0]
    if not isinstance(name, str) or name not in family.links:
        cure = " For a log scale, write log(y) ~ …, or use a Nonlinear model." if family.has_sigma else ""
        raise InputError(
            f"The {family.name} family takes the link {listing(family.links)}, but got {brief(name)}.{cure}"
        )
    return name


def as_trials(trials: Any, family: Family) -> int | str | None:
    if family.outcome is not Outcome.SUCCESSES:
        if trials is not None:
            raise InputError(f'trials is for family="binomial", and this model\'s family is {family.name}.')
        return None
    if trials is None:
        raise InputError(
            "The binomial family needs trials: a column's name, an expression of columns or a whole number. For one "
            'yes or no in each row, use family="bernoulli".'
        )
    if isinstance(trials, str):
        return normal_text(trials)
    if hasattr(trials, "__len__"):
        raise InputError("trials must be a column's name, an expression of columns or one number. Make it a column.")
    return count(trials, "trials")


def _limit(value: Any, side: str) -> Limit:
    if value is None or (isinstance(value, float) and value == {"lower": -1, "upper": 1}[side] * float("inf")):
        return None
    return normal_text(value) if isinstance(value, str) else number(value, f"The {side} limit in censored")


def as_limits(censored: Any, family: Family) -> tuple[Limit, Limit] | None:
    if censored is None:
        return None
    if not isinstance(censored, tuple | list) or len(censored) != 2:
        raise InputError(
            "censored must be (lower, upper), where each is a number, a column's name or None, as in "
            f"censored=(0.05, None), but got {brief(censored, 40)}."
        )
    if not family.has_sigma:
        raise InputError(f"censored needs the normal or the student family, and this model's is {family.name}.")
    lower, upper = _limit(censored[0], "lower"), _limit(censored[1], "upper")
    if isinstance(lower, float) and isinstance(upper, float) and lower >= upper:
        raise InputError(f"censored needs lower < upper, but got ({lower:g}, {upper:g}).")
    return lower, upper
