"""The description of a model that is non-linear in its parameters."""

import copy
import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

from bayesreg.arguments import number
from bayesreg.errors import InputError, brief, listing, suggestion
from bayesreg.model import expression as trees
from bayesreg.model.formula import parse_response, split_sides
from bayesreg.model.linear import FLAT, NamedPriors
from bayesreg.model.noise import DEFAULT_SIGMA, NoiseModel
from bayesreg.model.priors import LKJ, HalfFlat, Jeffreys, Normal, Prior, ScalePrior, describe
from bayesreg.model.tracing import trace
from bayesreg.names import normal_text

MAX_PARAMETERS = 200


@lru_cache(maxsize=256)
def right_side(formula: str) -> trees.Node:
    """The tree after the tilde."""
    return trees.parse(split_sides(formula)[1])


def _by_name(values: Any, what: str, check: Callable[[Any, str], Any]) -> NamedPriors:
    if values is not None and not isinstance(values, Mapping):
        raise InputError(f"{what} must be a dict by name, but got {brief(values)}.")
    return NamedPriors({normal_text(k): check(v, f"{what}[{k!r}]") for k, v in (values or {}).items()})


def _parameter_prior(prior: Any, name: str) -> Prior:
    is_plain = not isinstance(prior, Normal) or (
        isinstance(prior.mu, float) and isinstance(prior.sd, float) and not prior.relative
    )
    if not isinstance(prior, Prior) or isinstance(prior, Jeffreys | LKJ) or not is_plain:
        raise InputError(
            f"{name} must be Flat(), Normal(mu, sd) with plain numbers, Uniform(lower, upper), or a positive "
            f"prior other than Jeffreys(), but got {brief(prior)}."
        )
    return prior


@dataclass(frozen=True, init=False, repr=False)
class Nonlinear(NoiseModel):
    """The model y = f(x; θ) + Normal(0, σ²).

    Parameters
    ----------
    expression : str or callable
        Such as ``"y ~ a*(1 - exp(-k*x))"``, or a function ``f(x, a, k)`` written with NumPy, whose
        data is ``(x, y)``.
    start : dict, optional
        Starting values. The names here or in `priors` are the parameters.
    priors : dict, optional
        Flat where none is given. ``Uniform`` and the positive priors also bound a parameter.
    fixed : dict, optional
        Named constants.
    sigma, weights, noise_sd, missing
        As for `Linear`.
    """

    expression: str | Callable[..., Any]
    start: NamedPriors
    priors: NamedPriors
    fixed: NamedPriors

    def __init__(
        self,
        expression: str | Callable[..., Any],
        *,
        start: Mapping[str, float] | None = None,
        priors: Mapping[str, Prior] | None = None,
        fixed: Mapping[str, float] | None = None,
        sigma: Any = DEFAULT_SIGMA,
        weights: Any = None,
        noise_sd: Any = None,
        missing: str = "raise",
    ) -> None:
        self._set_noise(sigma, weights, noise_sd, missing)
        if isinstance(self.sigma, str):
            raise InputError(
                f'sigma="{self.sigma}" is for linear models. Give a number or a prior, and weights if need be.'
            )
        self._set(
            expression=expression,
            start=_by_name(start, "start", number),
            priors=_by_name(priors, "priors", _parameter_prior),
            fixed=_by_name(fixed, "fixed", number),
        )
        if callable(expression):
            known = self._function_arguments(expression)
        else:
            left, known = split_sides(expression)[0], trees.names_in(right_side(expression))
            if clash := set(trees.names_in(parse_response(left).node)) & {*self.parameters, *self.fixed}:
                raise InputError(f"The left side holds {listing(clash)}, and may only hold columns.")
        self._check_parameters(known)

    def _function_arguments(self, function: Callable[..., Any]) -> list[str]:
        try:
            arguments = list(inspect.signature(function).parameters.values())[1:]
        except ValueError:
            arguments = []
        given = {*self.parameters, *self.fixed}
        if absent := [a.name for a in arguments if a.default is a.empty and a.name not in given]:
            raise InputError(f"The function's arguments {listing(absent)} need start, priors or fixed values.")
        return [argument.name for argument in arguments]

    def _check_parameters(self, known: list[str]) -> None:
        if not 0 < len(self.parameters) <= MAX_PARAMETERS:
            raise InputError(
                f"A non-linear model needs 1 to {MAX_PARAMETERS} parameters, and has {len(self.parameters)}. "
                "Name them in start or priors, as in start={'a': 1} or --start a=1."
            )
        for name in (*self.parameters, *self.fixed):
            if name not in known:
                raise InputError(f"{name!r} does not appear in the model. {suggestion(name, known)}")
        for name in self.parameters:
            lower, upper = self.prior(name).support
            if name in self.fixed:
                raise InputError(f"{name!r} is both fixed and a parameter. Keep one.")
            if not lower <= self.start.get(name, lower) <= upper:
                raise InputError(f"start[{name!r}] is {self.start[name]:g}, outside {self.prior(name)!r}.")

    @cached_property
    def inputs(self) -> list[str]:
        """The columns on the right side of an expression."""
        names = trees.names_in(right_side(str(self.expression)))
        return [name for name in names if name not in self.parameters and name not in self.fixed]

    @property
    def parameters(self) -> list[str]:
        return list({**self.start, **self.priors})

    def prior(self, name: str) -> Prior:
        return self.priors.get(name, FLAT)

    def likelihood_only(self) -> Self:
        """The same model with each prior flat within its bounds, so that its mode is the MLE."""
        flat: dict[str, Prior] = {}
        for name, prior in self.priors.items():
            lower, upper = prior.support
            flat[name] = prior if upper < math.inf else HalfFlat() if lower == 0 else FLAT
        changed = copy.copy(self)
        changed._set(priors=NamedPriors(flat), sigma=HalfFlat() if isinstance(self.sigma, ScalePrior) else self.sigma)
        return changed

    def formula_for(self, inputs: list[str]) -> str:
        """The model as text. A function's is found by tracing it on the named inputs."""
        if isinstance(self.expression, str):
            return self.expression
        return "y ~ " + trees.render(trace(self.expression, inputs, [*self.parameters, *self.fixed]))

    def describe(self) -> list[str]:
        """One line for each prior and constant."""
        lines = [f"{name} ~ {describe(self.prior(name))}" for name in self.parameters]
        return lines + [f"{name} = {value:g}" for name, value in self.fixed.items()] + self._noise_lines()

    @property
    def title(self) -> str:
        if isinstance(self.expression, str):
            return self.expression
        return f"y ~ {getattr(self.expression, '__name__', 'f')}(x, {', '.join(self.parameters)})"

    def __repr__(self) -> str:
        return "\n  ".join([f"Nonlinear: {self.title}", *self.describe()])
