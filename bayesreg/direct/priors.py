"""The direct side's own account of each prior. A new prior needs one class here, and its case at the end."""

import math
from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from bayesreg.direct.theta import Values
from bayesreg.model import priors

_LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


def _log1p_shortfall(x: Values) -> Values:
    """(x − log(1 + x))/x², which is ½ at zero."""
    return np.where(np.abs(x) > 1e-5, (x - np.log1p(x)) / (x**2 + 1e-300), 0.5 - x / 3)


class Density(ABC):
    """The prior of one number. `typical` is a value in its bulk, if it is proper."""

    typical: float | None = None

    @abstractmethod
    def log_density(self, x: np.ndarray) -> Values:
        """log p(x), inside the support."""

    @abstractmethod
    def residual(self, x: Values) -> tuple[Values, Values]:
        """r and its slope, where −log p(x) = r²/2 + a constant. To least squares, a prior is one more residual."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray | None:
        """None if the prior is improper."""


class Flat(Density):
    def log_density(self, x: np.ndarray) -> Values:
        return np.zeros(np.shape(x))

    def residual(self, x: Values) -> tuple[Values, Values]:
        return 0.0, 0.0

    def draw(self, n: int, rng: np.random.Generator) -> None:
        return None


class Uniform(Density):
    def __init__(self, prior: priors.Uniform) -> None:
        self.lower, self.upper, self.typical = prior.lower, prior.upper, (prior.lower + prior.upper) / 2

    def log_density(self, x: np.ndarray) -> Values:
        return np.full(np.shape(x), -math.log(self.upper - self.lower))

    def residual(self, x: Values) -> tuple[Values, Values]:
        return 0.0, 0.0

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(self.lower, self.upper, n)


class Normal(Density):
    def __init__(self, prior: priors.Normal) -> None:
        self.mu, self.sd, self.typical = prior.mu, prior.sd, prior.mu

    def log_density(self, x: np.ndarray) -> Values:
        return -(((x - self.mu) / self.sd) ** 2) / 2 - math.log(self.sd) - _LOG_ROOT_TWO_PI

    def residual(self, x: Values) -> tuple[Values, Values]:
        return (x - self.mu) / self.sd, 1 / self.sd

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.mu, self.sd, n)


class ScaleDensity(Density):
    """The prior of a positive number s.

    `tail_slopes` says how the log density of log s changes, per unit, as log s goes far down and far up.
    `is_narrow` means that the sd of log s is below 0.1. Where p(s) ∝ s^(−2a−1)·exp(−b/s²), `conjugate` is (a, b).
    """

    tail_slopes: tuple[float, float]
    is_narrow = False
    conjugate: tuple[float, float] | None = None

    @abstractmethod
    def log_density_from_log(self, log_s: Values) -> Values:
        """log p(s), from log s so that the far tails do not overflow."""

    def log_density(self, x: np.ndarray) -> Values:
        return self.log_density_from_log(np.log(np.maximum(x, 1e-300)))


class HalfNormal(ScaleDensity):
    tail_slopes = (-1.0, -math.inf)

    def __init__(self, prior: priors.HalfNormal) -> None:
        self.scale, self.typical = prior.scale, 0.75 * prior.scale

    def log_density_from_log(self, log_s: Values) -> Values:
        return math.log(2 / self.scale) - _LOG_ROOT_TWO_PI - np.exp(2 * (log_s - math.log(self.scale))) / 2

    def residual(self, x: Values) -> tuple[Values, Values]:
        return x / self.scale, 1 / self.scale

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.scale * np.abs(rng.standard_normal(n))


class HalfStudentT(ScaleDensity):
    def __init__(self, nu: float, scale: float) -> None:
        self.nu, self.scale, self.typical, self.tail_slopes = nu, scale, 0.75 * scale, (-1.0, -nu)

    def log_density_from_log(self, log_s: Values) -> Values:
        nu, scale = self.nu, self.scale
        peak = math.lgamma((nu + 1) / 2) - math.lgamma(nu / 2) + math.log(2 / scale / math.sqrt(nu * math.pi))
        return peak - (nu + 1) / 2 * np.logaddexp(0, 2 * (log_s - math.log(scale)) - math.log(nu))

    def residual(self, x: Values) -> tuple[Values, Values]:
        nu, scale = self.nu, self.scale
        root = np.sign(x) * np.sqrt((nu + 1) * np.log1p((x / scale) ** 2 / nu))
        slope = (nu + 1) * x / (nu * scale**2 + x * x) / np.where(root, root, 1)
        return root, np.where(root, slope, (1 + 1 / nu) ** 0.5 / scale)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.scale * np.abs(rng.standard_t(self.nu, n))


class Exponential(ScaleDensity):
    tail_slopes = (-1.0, -math.inf)

    def __init__(self, prior: priors.Exponential) -> None:
        self.rate, self.typical = prior.rate, 0.7 / prior.rate

    def log_density_from_log(self, log_s: Values) -> Values:
        return math.log(self.rate) - self.rate * np.exp(log_s)

    def residual(self, x: Values) -> tuple[Values, Values]:
        root = np.sqrt(2 * self.rate * x + 1)
        return root, self.rate / root

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.exponential(1 / self.rate, n)


class Gamma(ScaleDensity):
    def __init__(self, prior: priors.Gamma) -> None:
        self.shape, self.rate, self.lower = prior.shape, prior.rate, prior.lower
        self.mass = float(special.gammaincc(self.shape, self.rate * self.lower))
        self.typical = float(special.gammainccinv(self.shape, self.mass / 2)) / self.rate
        self.tail_slopes, self.is_narrow = (-math.inf if self.lower else -self.shape, -math.inf), self.shape > 100

    def log_density_from_log(self, log_s: Values) -> Values:
        constant = self.shape * math.log(self.rate) - math.lgamma(self.shape) - math.log(self.mass)
        return constant + (self.shape - 1) * log_s - self.rate * np.exp(log_s)

    def residual(self, x: Values) -> tuple[Values, Values]:
        if self.shape <= 1:
            # The density has no peak above zero, so the constant only keeps the square positive down to 1e-300.
            root = np.sqrt(2 * self.rate * x + 2 * (1 - self.shape) * (np.log(x) + 691) + 1)
            return root, (self.rate + (1 - self.shape) / x) / root
        excess = self.rate * x / (self.shape - 1) - 1
        half = _log1p_shortfall(excess)
        return excess * np.sqrt(2 * (self.shape - 1) * half), np.sqrt((self.shape - 1) / half / 2) / x

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return special.gammainccinv(self.shape, self.mass * (1 - rng.random(n))) / self.rate


class LogNormal(ScaleDensity):
    tail_slopes = (-math.inf, -math.inf)

    def __init__(self, prior: priors.LogNormal) -> None:
        self.mu, self.sd, self.is_narrow = prior.mu, prior.sd, prior.sd < 0.1
        self.typical = math.exp(min(max(prior.mu, -300), 300))

    def log_density_from_log(self, log_s: Values) -> Values:
        return -(((log_s - self.mu) / self.sd) ** 2) / 2 - log_s - math.log(self.sd) - _LOG_ROOT_TWO_PI

    def residual(self, x: Values) -> tuple[Values, Values]:
        return (np.log(x) - self.mu) / self.sd + self.sd, 1 / (self.sd * x)

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return rng.lognormal(self.mu, self.sd, n)


class InvGammaVariance(ScaleDensity):
    def __init__(self, prior: priors.InvGammaVariance) -> None:
        self.a, self.b = self.conjugate = prior.a, prior.b
        self.typical, self.is_narrow = math.sqrt(prior.b / prior.a), prior.a > 25
        self.tail_slopes = (-math.inf, -2 * prior.a)

    def log_density_from_log(self, log_s: Values) -> Values:
        constant = math.log(2) + self.a * math.log(self.b) - math.lgamma(self.a)
        return constant - (2 * self.a + 1) * log_s - self.b * np.exp(-2 * log_s)

    def residual(self, x: Values) -> tuple[Values, Values]:
        excess = self.b / (self.a + 0.5) / (x * x) - 1
        half = _log1p_shortfall(excess)
        return -excess * np.sqrt((2 * self.a + 1) * half), np.sqrt((2 * self.a + 1) / half) / x

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return np.sqrt(self.b / rng.gamma(self.a, size=n))


class PowerLaw(ScaleDensity):
    """The improper p(s) = s^power. Only the flat one can be the prior of a curve's parameter."""

    def __init__(self, power: float) -> None:
        self.power, self.tail_slopes, self.conjugate = power, (-1 - power, 1 + power), (-(1 + power) / 2, 0.0)

    def log_density_from_log(self, log_s: Values) -> Values:
        return self.power * log_s

    def residual(self, x: Values) -> tuple[Values, Values]:
        return 0.0, 0.0

    def draw(self, n: int, rng: np.random.Generator) -> None:
        return None


def scale_density(prior: priors.ScalePrior) -> ScaleDensity:
    match prior:
        case priors.HalfNormal():
            return HalfNormal(prior)
        case priors.HalfStudentT():
            return HalfStudentT(prior.nu, prior.scale)
        case priors.HalfCauchy():
            return HalfStudentT(1, prior.scale)
        case priors.Exponential():
            return Exponential(prior)
        case priors.Gamma():
            return Gamma(prior)
        case priors.LogNormal():
            return LogNormal(prior)
        case priors.InvGammaVariance():
            return InvGammaVariance(prior)
        case priors.HalfFlat():
            return PowerLaw(0.0)
        case priors.Jeffreys():
            return PowerLaw(-1.0)
    raise NotImplementedError(f"The direct side has no density for {prior!r}.")


def density(prior: priors.Prior) -> Density:
    match prior:
        case priors.Flat():
            return Flat()
        case priors.Uniform():
            return Uniform(prior)
        case priors.Normal():
            return Normal(prior)
        case priors.ScalePrior():
            return scale_density(prior)
    raise NotImplementedError(f"The direct side has no density for {prior!r}.")
