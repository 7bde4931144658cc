"""Priors, as frozen values. Each side has its own code for their densities."""

import math
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Final, Literal

import numpy as np
import pandas as pd

from bayesreg.arguments import number, positive
from bayesreg.errors import InputError, brief

EVIDENCE: Final = "evidence"


def _shown(value: object) -> str:
    if isinstance(value, tuple):
        return "[" + ", ".join(map(_shown, value)) + "]"
    return repr(value).removesuffix(".0")


@dataclass(frozen=True, repr=False)
class Prior:
    """What every prior has: a support, and a repr that reads back as the same value."""

    proper: ClassVar[bool] = True

    @property
    def support(self) -> tuple[float, float]:
        return -math.inf, math.inf

    @property
    def arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(_shown, self.arguments.values()))})"


@dataclass(frozen=True, repr=False)
class Flat(Prior):
    """The improper prior p(φ) = 1."""

    proper = False


@dataclass(frozen=True, repr=False)
class Uniform(Prior):
    """p(θ) = 1/(upper − lower) between two bounds, for a parameter of a non-linear model."""

    lower: float
    upper: float

    def __post_init__(self) -> None:
        for name, value in self.arguments.items():
            object.__setattr__(self, name, number(value, f"Uniform's {name}"))
        if self.lower >= self.upper:
            raise InputError(f"Uniform needs lower < upper, but got {self!r}.")

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, self.upper


@dataclass(frozen=True, repr=False)
class ScalePrior(Prior):
    """A prior on a positive quantity s."""

    def __post_init__(self) -> None:
        for name, value in self.arguments.items():
            check = number if name == "mu" else positive
            object.__setattr__(self, name, check(value, f"{type(self).__name__}'s {name}"))

    @property
    def support(self) -> tuple[float, float]:
        return 0.0, math.inf


@dataclass(frozen=True, repr=False)
class HalfNormal(ScalePrior):
    """p(s) ∝ exp(−s²/(2·scale²)) for s > 0."""

    scale: float


@dataclass(frozen=True, repr=False)
class HalfCauchy(ScalePrior):
    """p(s) ∝ 1/(1 + s²/scale²) for s > 0."""

    scale: float


@dataclass(frozen=True, repr=False)
class HalfStudentT(ScalePrior):
    """p(s) ∝ (1 + s²/(nu·scale²))^(−(nu + 1)/2) for s > 0."""

    nu: float
    scale: float


@dataclass(frozen=True, repr=False)
class Exponential(ScalePrior):
    """p(s) = rate·exp(−rate·s) for s > 0."""

    rate: float


@dataclass(frozen=True, repr=False)
class LogNormal(ScalePrior):
    """log s ~ Normal(mu, sd²)."""

    mu: float
    sd: float


@dataclass(frozen=True, repr=False)
class Gamma(ScalePrior):
    """p(s) ∝ s^(shape − 1)·exp(−rate·s) for s > lower. A `lower` above zero is only for the Student-t's nu."""

    shape: float
    rate: float
    lower: float = 0.0

    def __post_init__(self) -> None:
        for name, check in (("shape", positive), ("rate", positive), ("lower", number)):
            object.__setattr__(self, name, check(getattr(self, name), f"Gamma's {name}"))
        if self.lower < 0:
            raise InputError(f"Gamma's lower must be 0 or more, but got {self.lower:g}.")

    @property
    def support(self) -> tuple[float, float]:
        return self.lower, math.inf

    def __repr__(self) -> str:
        lower = f", lower={_shown(self.lower)}" if self.lower else ""
        return f"Gamma({_shown(self.shape)}, {_shown(self.rate)}{lower})"


@dataclass(frozen=True, repr=False)
class HalfFlat(ScalePrior):
    """The improper prior p(s) = 1 for s > 0."""

    proper = False


@dataclass(frozen=True, repr=False)
class Jeffreys(ScalePrior):
    """The improper prior p(s) = 1/s. On σ it gives the classical t intervals."""

    proper = False


@dataclass(frozen=True, repr=False)
class InvGammaVariance(ScalePrior):
    """s² ~ InverseGamma(a, b), so that p(s) ∝ s^(−2a−1)·exp(−b/s²)."""

    a: float
    b: float


@dataclass(frozen=True, repr=False)
class LKJ(Prior):
    """p(R) ∝ det(R)^(eta − 1), for a matrix R of correlations. eta = 1 is uniform, and more favours weak ones."""

    eta: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "eta", positive(self.eta, "LKJ's eta"))


type Correlation = float | LKJ | Literal["evidence"]
type Scale = float | ScalePrior | Literal["evidence"]


def as_scale(value: Any, name: str) -> Scale:
    """The value as a scale: a positive number, a prior on one, or "evidence"."""
    if isinstance(value, ScalePrior) and value.support[0] > 0:
        raise InputError(f"{name} cannot have the prior {value!r}: only nu takes a lower limit.")
    if isinstance(value, ScalePrior) or (isinstance(value, str) and value == EVIDENCE):
        return value  # type: ignore[return-value]
    if isinstance(value, Prior | str | type) or value is None:
        raise InputError(
            f'{name} must be a positive number, "evidence" or a prior on a positive quantity, '
            f"such as HalfNormal(1), but got {brief(value)}."
        )
    return positive(value, name)


def as_correlation(value: Any, name: str, size: int) -> Correlation:
    """The value as the setting of a size × size matrix of correlations. A number is that of every pair."""
    if isinstance(value, LKJ) or (isinstance(value, str) and value == EVIDENCE):
        return value  # type: ignore[return-value]
    least = -1 / (size - 1)
    if not isinstance(value, float) or not least < value < 1:
        raise InputError(
            f'{name} must be LKJ(eta), "evidence" or a number between {least:.3g} and 1, but got {brief(value)}.'
        )
    return value


def _finite_array(value: Any, name: str, dimensions: int) -> np.ndarray:
    try:
        array = np.asarray(value, dtype=float)
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != dimensions or not array.size or not np.isfinite(array).all():
        shape = "a number or a vector" if dimensions == 1 else "a square matrix"
        raise InputError(f"Normal's {name} must be {shape} of finite numbers, but got {brief(value)}.")
    return array


def _positive_vector(value: Any, name: str) -> tuple[float, ...]:
    vector = _finite_array(value, name, 1)
    for extreme in (vector.min(), vector.max()):
        positive(extreme, f"Normal's {name}")
    return tuple(vector.tolist())


def _covariance(value: Any) -> tuple[tuple[float, ...], ...]:
    cov = _finite_array(value, "cov", 2)
    if cov.shape[0] != cov.shape[1]:
        raise InputError(f"Normal's cov must be square, but its shape is {cov.shape}.")
    sd = np.sqrt(np.abs(np.diag(cov)))
    if (np.abs(cov - cov.T) > 1e-8 * np.outer(sd, sd)).any():
        raise InputError("Normal's cov must be symmetric, and is not.")
    try:
        np.linalg.cholesky(cov)
    except np.linalg.LinAlgError:
        raise InputError("Normal's cov must be positive definite, and is not.") from None
    return tuple(map(tuple, ((cov + cov.T) / 2).tolist()))


def is_vector(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


@dataclass(frozen=True, repr=False)
class Normal(Prior):
    """φ ~ Normal(mu, sd²), or Normal(mu, cov).

    Parameters
    ----------
    mu : float or vector
    sd : float, vector, prior or "evidence"
        An unknown sd is one quantity, shared by the coefficients that this prior covers.
    cov : matrix, optional
        A covariance, in place of `sd`.
    relative : bool
        Measure the sd in units of σ: φ | σ ~ Normal(mu, σ²·sd²), which is conjugate.
    unit : vector, optional
        With an unknown `sd`, coefficient j has the sd `sd·unit[j]`. For columns in different units.
    """

    mu: Any = 0.0
    sd: Any = None
    cov: Any = None
    relative: bool = False
    unit: Any = None

    # The index of each argument that was a Series or a frame, so that a fit can check its order.
    labels: ClassVar[dict[str, list[str]]] = {}

    def __post_init__(self) -> None:
        labelled = {
            part: value for part, value in self.arguments.items() if isinstance(value, pd.Series | pd.DataFrame)
        }
        object.__setattr__(self, "labels", {part: list(map(str, value.index)) for part, value in labelled.items()})
        if (self.sd is None) == (self.cov is None):
            raise InputError("Normal needs either sd or cov, as in Normal(0, 2) or Normal(mu, cov=matrix).")
        if not isinstance(self.relative, bool):
            raise InputError(f"Normal's relative must be True or False, but got {brief(self.relative)}.")
        if is_vector(self.mu):
            object.__setattr__(self, "mu", tuple(_finite_array(self.mu, "mu", 1).tolist()))
        else:
            object.__setattr__(self, "mu", number(self.mu, "Normal's mu"))
        if self.cov is not None:
            object.__setattr__(self, "cov", _covariance(self.cov))
        elif is_vector(self.sd):
            object.__setattr__(self, "sd", _positive_vector(self.sd, "sd"))
        else:
            object.__setattr__(self, "sd", as_scale(self.sd, "Normal's sd"))
        if self.unit is not None:
            if not self.has_unknown_sd:
                raise InputError("Normal's unit goes with an unknown sd. Give known sds as a vector.")
            object.__setattr__(self, "unit", _positive_vector(self.unit, "unit"))

    @property
    def has_unknown_sd(self) -> bool:
        return isinstance(self.sd, ScalePrior | str)

    def __repr__(self) -> str:
        spread = _shown(self.sd) if self.cov is None else f"cov={_shown(self.cov)}"
        extras = ", relative=True" * self.relative + (f", unit={_shown(self.unit)}" if self.unit else "")
        return f"Normal({_shown(self.mu)}, {spread}{extras})"


class NamedPriors(dict):
    """A dict of priors that cannot change, and so can be hashed."""

    def _refuse(self, *args: Any, **keywords: Any) -> Any:
        raise TypeError("A model is a frozen value. Make a new one with the other priors.")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (dict(self),)


PRIORS: dict[str, type[Prior]] = {
    kind.__name__: kind for kind in (Flat, Normal, Uniform, LKJ, *ScalePrior.__subclasses__())
}


def describe(prior: object) -> str:
    """A prior or a scale for people to read, with six digits."""
    if isinstance(prior, float):
        return f"{prior:.6g}"
    if isinstance(prior, Normal) and isinstance(prior.mu, float) and isinstance(prior.sd, float) and not prior.relative:
        return f"Normal({describe(prior.mu)}, {describe(prior.sd)})"
    if isinstance(prior, ScalePrior) and not isinstance(prior, Gamma):
        return f"{type(prior).__name__}({', '.join(map(describe, prior.arguments.values()))})"
    return brief(prior, 100)
