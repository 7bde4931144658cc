"""The mode of w, u and the noise's parameters, by Newton's method: each step is one weighted closed form."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.direct.families.likelihood import DIFFERENCE, Likelihood, Working
from bayesreg.direct.generalised.closed_form import ClosedForm, Information, Pair, Parabolas, summed
from bayesreg.direct.generalised.design import Design, Prior
from bayesreg.direct.linear.space import ThetaCoordinates
from bayesreg.direct.terms.noise import NoiseValues
from bayesreg.direct.theta import Theta
from bayesreg.optimise.objective import inverse_root

_MOST_STEPS = 200
_LONGEST_IN_A_LOG = 2.0
# A step that gains nothing, and still moves a predictor by this share of its unit, is on its way to infinity.
_STILL_MOVING = 5e-3


def noise_values(theta: Theta) -> NoiseValues:
    return {name: np.exp(own) for name, own in theta.log_sds.items()} | dict(theta.noise_shape)


class Point(NamedTuple):
    """One value of w and v, each with an axis of points, and the coordinates of θ."""

    w: np.ndarray
    v: np.ndarray
    theta: np.ndarray

    def moved(self, step: "Point", length: float) -> "Point":
        return Point(*(own + length * change for own, change in zip(self, step)))


@dataclass(frozen=True)
class Joint:
    """The log density of w, v and θ. Of θ, only the `moving` coordinates are climbed, which are the noise's.

    It is a density of θ's coordinates if it `counts_jacobian`, and otherwise of its members.
    """

    design: Design
    likelihood: Likelihood
    space: ThetaCoordinates
    moving: Sequence[int]
    counts_jacobian: bool

    def at(self, point: Point) -> "Local":
        return Local(self, point)

    def fitted_to(self, parabolas: Parabolas, theta: np.ndarray) -> Point:
        """The closed form's mean."""
        design, prior = self.design, Prior(self.design, self.space.theta(list(theta)), 1)
        form = ClosedForm(Information.of(design, parabolas.weights), prior)
        return Point(*form.peak(summed(design, parabolas.slopes_at(design.offset)[None])), theta)


class NoiseTerms(NamedTuple):
    """The gradient and minus the Hessian in the moving coordinates, and how each changes the gradient in w and v."""

    gradient: np.ndarray
    curvature: np.ndarray
    cross: Pair


class Local:
    """The density and its derivatives at one point. A `predictor` that is known already may be given."""

    def __init__(self, joint: Joint, point: Point, predictor: np.ndarray | None = None) -> None:
        self.joint, self.point, self.theta = joint, point, joint.space.theta(list(point.theta))
        self.prior, self.noise = Prior(joint.design, self.theta, 1), noise_values(self.theta)
        if predictor is None:
            predictor = joint.design.predictor(point.w, self.prior.effects(point.v))[0]
        self.predictor = predictor

    @cached_property
    def _of_prior(self) -> tuple[np.ndarray, np.ndarray]:
        return self.prior.log_density(self.point.w)

    @cached_property
    def height(self) -> float:
        """−∞ where the density is zero."""
        joint, space, point = self.joint, self.joint.space, self.point
        total = joint.likelihood.total(self.predictor, self.noise) + self._of_prior[0][0] - np.square(point.v).sum() / 2
        total += space.log_prior(self.theta)
        if joint.counts_jacobian:
            total += space.log_jacobian(list(point.theta), self.theta)
        return float(total) if np.isfinite(total) else -np.inf

    @cached_property
    def working(self) -> Working:
        return self.joint.likelihood.working(self.predictor, self.noise)

    def _gradient(self, slopes: np.ndarray) -> Pair:
        of_rows = summed(self.joint.design, slopes[None])
        return Pair(of_rows.w + self._of_prior[1], self.prior.on_white(of_rows.v) - self.point.v)

    @cached_property
    def gradient(self) -> Pair:
        return self._gradient(self.working.slopes)

    @cached_property
    def information(self) -> Information:
        return Information.of(self.joint.design, self.working.weights)

    @cached_property
    def form(self) -> ClosedForm:
        """Outliers have negative weights. Away from the mode those may outweigh the rest; their sizes then serve."""
        weights = self.working.weights
        if not self.joint.design.levels and (form := ClosedForm(self.information, self.prior)).is_proper:
            return form
        return ClosedForm(Information.of(self.joint.design, np.abs(weights) + 1e-12 * weights.max()), self.prior)

    def _shifted(self, *changes: tuple[int, float]) -> "Local":
        theta = self.point.theta.copy()
        for at, steps in changes:
            theta[at] += steps * DIFFERENCE
        return Local(self.joint, self.point._replace(theta=theta), self.predictor)

    def _rough_gradient(self) -> Pair:
        return self._gradient(self.joint.likelihood.working(self.predictor, self.noise, is_rough=True).slopes)

    @cached_property
    def noise_terms(self) -> NoiseTerms:
        moving, point = self.joint.moving, self.point
        gradient, curvature = np.empty(len(moving)), np.empty((len(moving), len(moving)))
        cross = Pair(np.empty((len(moving), point.w.shape[1])), np.empty((len(point.v), len(moving), point.v.shape[2])))
        for k, at in enumerate(moving):
            up, down, far_up, far_down = (self._shifted((at, steps)) for steps in (1, -1, 2, -2))
            gradient[k] = (8 * (up.height - down.height) - (far_up.height - far_down.height)) / 12 / DIFFERENCE
            curvature[k, k] = (2 * self.height - far_up.height - far_down.height) / (2 * DIFFERENCE) ** 2
            above, below = up._rough_gradient(), down._rough_gradient()
            cross.w[k], cross.v[:, k] = (above.w - below.w)[0], (above.v - below.v)[:, 0]
        for j, k in itertools.combinations(range(len(moving)), 2):
            together = sum(self._shifted((moving[j], steps), (moving[k], steps)).height for steps in (2, -2))
            both = (2 * self.height - together) / (2 * DIFFERENCE) ** 2
            curvature[j, k] = curvature[k, j] = (both - curvature[j, j] - curvature[k, k]) / 2
        return NoiseTerms(gradient, curvature, Pair(*(own / (2 * DIFFERENCE) for own in cross)))

    @cached_property
    def _noise_eliminated(self) -> tuple[Pair, np.ndarray]:
        """How the best w and v follow the moving coordinates, and a root of those coordinates' covariance."""
        _, curvature, cross = self.noise_terms
        follows = self.form.solve(cross)
        left = curvature - cross.w @ follows.w.T - np.einsum("akj,alj->kl", cross.v, follows.v)
        return follows, inverse_root(np.nan_to_num(left))[0]

    @property
    def follows(self) -> np.ndarray:
        """A row for each moving coordinate: the change in the best w, per unit of it."""
        return np.nan_to_num(self._noise_eliminated[0].w) if self.joint.moving else self.point.w[:0]

    def newton_step(self) -> tuple[Point, float]:
        """With the squared length of the gradient in posterior sds, which is twice the gain that the step promises."""
        gradient, change = self.gradient, np.zeros(len(self.point.theta))
        w, v = self.form.solve(gradient)
        decrement = np.vdot(gradient.w, w) + np.vdot(gradient.v, v)
        if moving := list(self.joint.moving):
            (slopes, _, cross), (follows, root) = self.noise_terms, self._noise_eliminated
            white = (slopes + cross.w @ w[0] + np.einsum("akj,aj->k", cross.v, v[:, 0])) @ root
            step, decrement = root @ white, decrement + white @ white
            change[moving] = step = step / max(np.abs(step).max() / _LONGEST_IN_A_LOG, 1)
            w, v = w + step @ follows.w, v + (step @ follows.v)[:, None]
        return Point(w, v, change), float(decrement)

    def covariance_root(self) -> np.ndarray:
        """S, where SSᵀ is w's covariance by the observed information, with the noise's parameters unknown."""
        root = self.form.coloured(np.eye(self.joint.design.size)).T
        if not self.joint.moving:
            return root
        follows, of_noise = self._noise_eliminated
        return np.hstack([root, follows.w.T @ of_noise])


class Climbed(NamedTuple):
    """If there is no mode, `runaway` is a step toward infinity that still raises the density."""

    local: Local
    converged: bool
    runaway: Point | None = None


def _along(here: Local, step: Point, decrement: float) -> Local | None:
    """The step, halved until the density does not fall. Near the mode, rounding hides its gain."""
    for halvings in range(50):
        there = here.joint.at(here.point.moved(step, 0.5**halvings))
        if there.height > here.height or (there.height > here.height - 1e-4 and decrement < 1e-4):
            return there
    return None


def _is_moving(here: Local, there: Local) -> bool:
    units = here.joint.likelihood.units(here.predictor, here.noise)
    return bool(np.max(np.abs(there.predictor - here.predictor) / units) > _STILL_MOVING)


@np.errstate(all="ignore")
def climb_to_mode(here: Local, tolerance: float = 1e-13, limits: np.ndarray | None = None) -> Climbed:
    """It ends once the gradient's squared length in sds is below the `tolerance`.

    It also ends, unfinished, if a coordinate of θ passes its `limits`, which have a row of lower and of upper ones.
    """
    least, n_level, n_stalled = np.inf, 0, 0
    for _ in range(_MOST_STEPS):
        step, decrement = here.newton_step()
        if not np.isfinite(decrement) or (there := _along(here, step, decrement)) is None:
            return Climbed(here, decrement < 1e-3)
        if limits is not None and ((there.point.theta < limits[0]) | (there.point.theta > limits[1])).any():
            return Climbed(there, False)
        is_moving = decrement < max(tolerance, 1e-8) and _is_moving(here, there)
        if decrement < tolerance and not is_moving:
            return Climbed(there, True)
        n_level = n_level + 1 if is_moving and decrement < 1e-8 else 0
        if n_level > 3 and len(here.joint.design.model.flat_columns):
            return Climbed(there, False, step)
        # Rounding in the gradient can keep it from the tolerance.
        n_stalled, least = n_stalled + 1 if 0.9 * least < decrement < 1e-4 else 0, min(least, decrement)
        if n_stalled > 3:
            return Climbed(there, True)
        here = there
    return Climbed(here, False)
