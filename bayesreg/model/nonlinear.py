"""The description of a model that is non-linear in its parameters."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from bayesreg.arguments import number
from bayesreg.errors import InputError, brief, listing, suggestion
from bayesreg.model import expression as trees
from bayesreg.model.families import IDENTITY
from bayesreg.model.formula import parse_response, right_side, split_sides, text_tests
from bayesreg.model.noise import AR1, DEFAULT_SIGMA, NoiseModel, scale_line
from bayesreg.model.priors import (
    EVIDENCE,
    LKJ,
    Flat,
    HalfFlat,
    Jeffreys,
    NamedPriors,
    Normal,
    Prior,
    ScalePrior,
    as_scale,
)
from bayesreg.model.tracing import trace
from bayesreg.names import normal_text

MAX_PARAMETERS = 200


def require_few_parameters(count: int) -> None:
    if count > MAX_PARAMETERS:
        raise InputError(f"A non-linear model may have {MAX_PARAMETERS} parameters, and this has {count:,}.")


def _by_name(values: Any, what: str, check: Callable[[Any, str], Any]) -> NamedPriors:
    if values is not None and not isinstance(values, Mapping):
        raise InputError(f"{what} must be a dict by name, but got {brief(values)}.")
    return NamedPriors({normal_text(k): check(v, f"{what}[{k!r}]") for k, v in (values or {}).items()})


def _column_name(value: Any, what: str) -> str:
    if not isinstance(value, str):
        raise InputError(f"{what} must be the name of one column, but got {brief(value, 40)}.")
    return normal_text(value)


def _listed(names: Any) -> list[str]:
    if names is None:
        return []
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise InputError(f'parameters must be a list of names, such as ["a", "k"], but got {brief(names, 40)}.')
    return list(map(normal_text, names))


def _setting(value: Any, name: str) -> Prior | float:
    if isinstance(value, str) and value == EVIDENCE:
        raise InputError(f'{name} is "evidence", which is for linear models. Give a number or a prior.')
    return value if isinstance(value, Prior) else number(value, name)


def _require_parameter_prior(prior: Prior | float, name: str) -> None:
    is_plain = not isinstance(prior, Normal) or (
        isinstance(prior.mu, float) and isinstance(prior.sd, float) and not prior.relative
    )
    if isinstance(prior, ScalePrior):
        as_scale(prior, f"priors[{name!r}]")
    if not isinstance(prior, Prior) or isinstance(prior, Jeffreys | LKJ) or not is_plain:
        cure = " To hold it at a value, use fixed={…}." if isinstance(prior, float) else ""
        raise InputError(
            f"priors[{name!r}] must be Flat(), Normal(mu, sd) with plain numbers, Uniform(lower, upper), or a positive "
            f"prior other than Jeffreys(), but got {brief(prior)}.{cure}"
        )


def _arguments_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Those after x."""
    try:
        return list(inspect.signature(function).parameters.values())[1:]
    except ValueError:
        return []


@dataclass(frozen=True, init=False, repr=False)
class Nonlinear(NoiseModel):
    """The model y = f(x; θ) + Normal(0, σ²).

    Parameters
    ----------
    expression : str or callable
        Such as ``"y ~ a*(1 - exp(-k*x))"``, or a function ``f(x, a, k)`` written with NumPy, whose
        data is ``(x, y)``.
    parameters : list of str, optional
        The names in the expression that are to be fitted, besides any in `start`, `priors` or `per`. For a function,
        every argument with no default is one.
    start : dict, optional
        Starting values. None is needed, since a fit searches. They choose among mirror images that give the same curve.
    priors : dict, optional
        By name, for the parameters and for those of the noise. ``Uniform`` and the positive priors also bound a
        parameter. One that has no prior gets a flat one or, if the posterior would then be improper, a weak one.
    fixed : dict, optional
        Named constants.
    per : dict, optional
        For a parameter, the column for each level of which it has a value of its own. With ``{"ec50": "compound"}``
        those are ``ec50[A]``, ``ec50[B]`` and so on, and `start` and `priors` may name them all or one.
    family, trials, censored, sigma, correlation, weights, noise_sd, missing
        As for `Linear`. The expression is the mean itself, or for the binomial family the probability, with no link.
    """

    expression: str | Callable[..., Any]
    parameters: tuple[str, ...]
    start: NamedPriors
    priors: NamedPriors
    fixed: NamedPriors
    per: NamedPriors

    def __init__(
        self,
        expression: str | Callable[..., Any],
        *,
        parameters: Sequence[str] | None = None,
        start: Mapping[str, float] | None = None,
        priors: Mapping[str, Prior | float] | None = None,
        fixed: Mapping[str, float] | None = None,
        per: Mapping[str, str] | None = None,
        family: str = "normal",
        link: str | None = None,
        trials: Any = None,
        censored: Any = None,
        sigma: Any = DEFAULT_SIGMA,
        correlation: AR1 | None = None,
        weights: Any = None,
        noise_sd: Any = None,
        missing: str = "raise",
    ) -> None:
        if link not in (None, IDENTITY):
            raise InputError(
                "A Nonlinear expression is the mean itself, so it takes no link. Write the inverse link in the "
                "expression, as exp(…) or expit(…)."
            )
        self._set_family(family, IDENTITY, trials, censored)
        self._set_noise(sigma, correlation, weights, noise_sd, missing)
        if self.sigma == EVIDENCE:
            raise InputError('sigma="evidence" is for linear models. Give a number or a prior.')
        self._set(
            expression=expression,
            start=_by_name(start, "start", number),
            priors=_by_name(priors, "priors", _setting),
            fixed=_by_name(fixed, "fixed", number),
            per=_by_name(per, "per", _column_name),
        )
        of_curve = [name for name in self.priors if name not in self.named_theta]
        for name in of_curve:
            _require_parameter_prior(self.priors[name], name)
        names = [*_listed(parameters), *map(self._shared_name, [*self.start, *of_curve])]
        if callable(expression):
            needed = (own.name for own in _arguments_of(expression) if own.default is own.empty)
            names += [name for name in needed if name not in self.fixed]
        self._set(parameters=tuple(dict.fromkeys([*names, *self.per])))
        if isinstance(expression, str):
            self._check_columns(expression)
        self._check_parameters()
        if self.likelihood.parameter:
            _ = self.family_setting

    def _shared_name(self, name: str) -> str:
        """ec50, for ec50[A]."""
        shared = name.partition("[")[0]
        return shared if shared in self.per else name

    @cached_property
    def _known_names(self) -> list[str]:
        if isinstance(self.expression, str) or not callable(self.expression):
            return trees.names_in(right_side(self.expression))
        return [argument.name for argument in _arguments_of(self.expression)]

    def _check_parameters(self) -> None:
        if not self.parameters:
            raise InputError(
                "A non-linear model needs 1 or more parameters. Say which names are those, as in parameters=['a', 'k'] "
                f"or --parameters a,k. The expression has {listing(self._known_names)}."
            )
        require_few_parameters(len(self.parameters))
        for name in (*self.parameters, *self.fixed):
            if name not in self._known_names:
                raise InputError(f"{name!r} does not appear in the model. {suggestion(name, self._known_names)}")
        for name in self.parameters:
            lower, upper = (prior := self.priors.get(name, Flat())).support
            if name in self.fixed:
                raise InputError(f"{name!r} is both fixed and a parameter. Keep one.")
            if not lower <= self.start.get(name, lower) <= upper:
                raise InputError(f"start[{name!r}] is {self.start[name]:g}, outside {prior!r}.")

    def _check_columns(self, formula: str) -> None:
        response, others = parse_response(split_sides(formula)[0]), {*self.parameters, *self.fixed}
        if clash := set(trees.names_in(response.node)) & others:
            raise InputError(f"The left side holds {listing(clash)}, and may only hold columns.")
        for test in text_tests(formula):
            if others & set(trees.names_in(test.node)):
                raise InputError(f"In {test.label}, only a column can be compared with text.")
        self._require_no_response_in_sigma(response, self.inputs)

    @cached_property
    def inputs(self) -> list[str]:
        """The columns of numbers on the right side of an expression."""
        others = {*self.parameters, *self.fixed, *(test.label for test in text_tests(str(self.expression)))}
        return [name for name in self._known_names if name not in others]

    @property
    def named_theta(self) -> dict[str, Prior | float | str]:
        """A parameter of the curve keeps its name, even if one of the noise has it too."""
        of_noise = (name for name in self.priors if self._is_of_the_noise(name) and name not in self._known_names)
        return {name: self.priors[name] for name in of_noise}

    def given_prior(self, name: str, level: str | None = None) -> Prior | None:
        return self.priors.get(f"{name}[{level}]", self.priors.get(name))

    def given_start(self, name: str, level: str | None = None) -> float | None:
        return self.start.get(f"{name}[{level}]", self.start.get(name))

    def likelihood_only(self, noise_columns: Sequence[str]) -> Self:
        """The same model with each prior flat within its bounds, so that its mode is the MLE."""
        flat: dict[str, Prior] = {}
        for name in self.priors.keys() - self.named_theta.keys():
            lower, upper = self.priors[name].support
            flat[name] = self.priors[name] if upper < math.inf else HalfFlat() if lower == 0 else Flat()
        return self._with_flat_noise(noise_columns, flat)

    def formula_for(self, inputs: list[str]) -> str:
        """The model as text. A function's is found by tracing it on the named inputs."""
        if isinstance(self.expression, str):
            return self.expression
        return "y ~ " + trees.render(trace(self.expression, inputs, [*self.parameters, *self.fixed]))

    def describe(self, prior_lines: Sequence[str] | None = None) -> list[str]:
        """One line for each prior and constant. A fit gives the `prior_lines`, with the defaults resolved."""
        if prior_lines is None:
            settings = dict.fromkeys(self.parameters, Flat()) | self.priors
            prior_lines = [*(scale_line(*item) for item in settings.items()), *self._default_noise_lines()]
        lines = [*prior_lines, *(f"{name} = {value:g}" for name, value in self.fixed.items())]
        lines += [f"{name} has a value for each {column}" for name, column in self.per.items()]
        return lines + self._noise_lines()

    @property
    def title(self) -> str:
        if isinstance(self.expression, str):
            return self.expression
        return f"y ~ {getattr(self.expression, '__name__', 'f')}(x, {', '.join(self.parameters)})"

    def __repr__(self) -> str:
        return "\n  ".join([f"Nonlinear: {self.title}", *self.describe()])
