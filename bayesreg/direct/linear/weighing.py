"""The posterior of θ, by each way of weighing its points. Given θ, the rest is normal."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayesreg.direct.integrators import lattice
from bayesreg.direct.integrators.points import resampled
from bayesreg.direct.linear import landmarks
from bayesreg.direct.linear.propriety import Tails
from bayesreg.direct.linear.space import ThetaSpace
from bayesreg.direct.marginals import ConjugateSigma, GriddedScale, WeightedMarginals
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.theta import Theta, Values
from bayesreg.results.route import Marginals


class Weighing(ABC):
    """The coefficients and effects are the mixture of the `components` with the `weights`.

    With a finite `df`, σ has been integrated out exactly, and the one component stands for a Student's t.
    `log_normaliser` is the log of the integral of likelihood times prior.
    """

    method: str
    components: Components
    weights: np.ndarray
    log_normaliser: float
    df = math.inf
    error = 0.0
    notes: Sequence[str] = ()

    @abstractmethod
    def marginal(self, name: str) -> Marginals:
        """Of a member of θ that has a prior, as it is printed."""

    @abstractmethod
    def draw(self, n: int, rng: np.random.Generator) -> Theta:
        """n points."""


def conjugate_sigma(space: ThetaSpace) -> tuple[float, float] | None:
    """The prior's a and b, if σ is the only unknown and every other sd is proportional to it."""
    if space.names != ["sigma"] or space.model.pooled or not all(block.relative for block in space.model.blocks):
        return None
    return None if space.model.noise_formula else space.densities["sigma"].conjugate


class Given(Weighing):
    method = "closed form"

    def __init__(self, space: ThetaSpace) -> None:
        self.components, self.weights = Components(space.solver, space.theta([])), np.ones(1)

    @cached_property
    def log_normaliser(self) -> float:  # type: ignore[override]
        return float(self.components.solver.log_likelihood(self.components.theta))

    def marginal(self, name: str) -> Marginals:
        raise LookupError(f"{name} has no prior.")

    def draw(self, n: int, rng: np.random.Generator) -> Theta:
        return self.components.theta


class Conjugate(Weighing):
    """σ² | y ~ InverseGamma(a + free rows/2, b + Q/2)."""

    method = "closed form"

    def __init__(self, space: ThetaSpace, a: float, b: float) -> None:
        self.space, misfit = space, space.solver.misfit(space.at_log_sigma(0.0))
        self.df = misfit.free_rows + 2 * a
        self.sigma = ConjugateSigma(self.df / 2, float(misfit.squares) / 2 + b)
        log_sigma, half = math.log(self.sigma.rate / self.sigma.shape) / 2, self.df / 2
        theta = space.at_log_sigma(log_sigma)
        self.components, self.weights = Components(space.solver, theta), np.ones(1)
        # The joint density at any σ, over the posterior density there.
        log_posterior = math.log(2) + half * (math.log(half) - 1) - math.lgamma(half) - log_sigma
        self.log_normaliser = float(misfit.log_likelihood(log_sigma) + space.log_prior(theta) - log_posterior)

    def marginal(self, name: str) -> Marginals:
        return self.sigma

    def draw(self, n: int, rng: np.random.Generator) -> Theta:
        return self.space.at_log_sigma(np.log(self.sigma.rate / rng.gamma(self.sigma.shape, size=n)) / 2)


class OnPoints(Weighing):
    """Weighted points. The members of θ have their `printed` values at more of them than the mixture has."""

    method = "importance"
    tails: Tails
    printed: Mapping[str, np.ndarray]
    printed_weights: np.ndarray

    def marginal(self, name: str) -> Marginals:
        order = self.tails.order(name)
        return WeightedMarginals(self.printed[name][None], self.printed_weights, order, is_positive=order < math.inf)


class KeptPoints(NamedTuple):
    """What a weighing on points found, for a posterior whose rows are gone. `theta` and `weights` are the mixture's."""

    theta: Theta
    weights: np.ndarray
    printed: Mapping[str, np.ndarray]
    printed_weights: np.ndarray
    log_normaliser: float
    error: float
    notes: Sequence[str]

    @classmethod
    def of(cls, weighing: OnPoints) -> "KeptPoints":
        return cls(weighing.components.theta, *(getattr(weighing, name) for name in cls._fields[1:]))


class Restored(OnPoints):
    def __init__(self, space: ThetaSpace, tails: Tails, kept: KeptPoints) -> None:
        theta, self.weights, self.printed, self.printed_weights, self.log_normaliser, self.error, self.notes = kept
        self.tails, self.components = tails, Components(space.solver, theta, len(self.weights))

    def draw(self, n: int, rng: np.random.Generator) -> Theta:
        return self.components.theta.take(resampled(self.weights, n, rng))


class OnGrid(Weighing):
    method = "quadrature"

    def __init__(self, space: ThetaSpace, tails: Tails) -> None:
        self.space, self.tails = space, tails
        tilts = [partial(self._log_moment, name) for name in space.names]
        self.lattice = lattice.integrate(space.log_density, landmarks.ranges(space), tilts)
        self.weights, self.log_normaliser = self.lattice.weights[self.lattice.kept], self.lattice.log_integral
        self.components = Components(space.solver, space.theta(self.lattice.nodes()), len(self.weights))

    def _log_moment(self, name: str, coordinates: Sequence[np.ndarray]) -> Values:
        """The log of the highest power of a scale whose mean exists and is wanted."""
        power = sum(self.tails.order(name) > order for order in (1, 2))
        return power * self.space.theta(coordinates).log_sds[name]

    def marginal(self, name: str) -> Marginals:
        grid = self.lattice
        logs = np.asarray(self.space.theta(np.ix_(*grid.axes)).log_sds[name])
        weights = grid.weights.sum(axis=tuple(at for at, size in enumerate(logs.shape) if size == 1), keepdims=True)
        step = max(step for step, size in zip(grid.steps, logs.shape) if size > 1)
        return GriddedScale(logs[weights > 0], weights[weights > 0], step, self.tails.order(name))

    def draw(self, n: int, rng: np.random.Generator) -> Theta:
        return self.space.theta(self.lattice.draw(self.space.log_density, n, rng))
