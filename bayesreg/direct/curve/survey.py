"""What both sides are told of a curve before they integrate it: the priors in force, and the regions that hold mass."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.curve.determinacy import (
    local_mode,
    not_determined,
    require_identified,
    require_noise,
)
from bayesreg.direct.curve.finder import Finder, Optima, find_optima
from bayesreg.direct.curve.laplace import Laplace, plain_laplace
from bayesreg.direct.curve.modes import CurveMode, require_enough_rows
from bayesreg.direct.curve.profiles import Profiles, interval_drop
from bayesreg.direct.curve.weak import must_be_positive, step_priors, suits_a_log, weak_priors
from bayesreg.direct.families.tails import degrees_of_freedom
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.model.priors import Prior
from bayesreg.optimise.batch import with_best_linear
from bayesreg.optimise.mirrors import Image
from bayesreg.optimise.search import POLISHED
from bayesreg.results.regions import STEEPNESS, Region

# In logs below the peak. A plateau above the first calls for weak priors. One above the second, a ten-thousandth,
# refuses a flat prior that the user chose.
_PLATEAU, _REFUSED_PLATEAU = 15.0, math.log(1e4)
_LEAST_MASS = math.log(1e-3)
_VALLEY = 4.0
# No mass reaches a wall that is this many sds away.
_FAR_WALL = 40.0


class Basin(NamedTuple):
    """Peaks with no deep valley between them, from the highest, and their region.

    Under flat priors, the posterior is cut at the `limits` of each parameter, where its density has become negligible.
    `is_skewed` marks those whose logs are nearer to normal.
    """

    peaks: list[CurveMode]
    region: Region
    limits: np.ndarray
    is_skewed: np.ndarray


def _are_apart(high: CurveMode, low: CurveMode) -> bool:
    problem = high.fit.separable(high.sigma)
    costs = with_best_linear(problem, np.linspace(high.theta, low.theta, 33)).costs
    return bool(costs.max() - costs[-1] > 2 * _VALLEY * high.sigma**2)


def _wall_between(mode: CurveMode, other: np.ndarray, root: np.ndarray, nonlinear: list[int]) -> np.ndarray:
    """A normal and then an offset: Fisher's discriminant between two points whose covariance has this root."""
    gap, normal = (mode.theta - other)[nonlinear], np.zeros(len(other))
    units = np.linalg.norm(root[nonlinear], axis=1)
    scaled = root[nonlinear] / units[:, None]
    normal[nonlinear] = np.linalg.solve(scaled @ scaled.T + 1e-12 * np.eye(len(gap)), gap / units) / units
    normal *= 2 * STEEPNESS / (normal[nonlinear] @ gap)
    return np.append(normal, STEEPNESS - normal @ mode.theta)


def _region(mode: CurveMode, images: Sequence[Image], others: Sequence[CurveMode], nonlinear: list[int]) -> Region:
    root, walls = mode.sigma * mode.root, []
    for point, plane in images:
        if plane is None:
            walls.append(_wall_between(mode, point, root, nonlinear))
        else:
            distance = math.copysign(
                max(abs(plane @ mode.theta), float(np.linalg.norm(plane @ root))), plane @ mode.theta
            )
            walls.append(np.append(STEEPNESS * plane / distance, 0))
    walls = [wall for wall in walls if np.linalg.norm(wall[:-1] @ root) * _FAR_WALL > STEEPNESS]
    walls += [_wall_between(mode, own.theta, np.hstack([root, own.sigma * own.root]), nonlinear) for own in others]
    matrix = np.reshape(walls, (-1, len(mode.theta) + 1))
    return Region(mode.values, matrix[:, :-1], matrix[:, -1])


def mirror_notes(mode: CurveMode, images: Sequence[Image]) -> list[str]:
    """Of the first image that swaps two parameters, since that can change what they mean."""
    for point, plane in images:
        if plane is not None and np.count_nonzero(plane) > 1:
            changed = np.flatnonzero(~np.isclose(point, mode.theta, rtol=1e-4, atol=0))
            values = ", ".join(f"{mode.fit.model.names[at]} = {point[at]:.4g}" for at in changed[:8])
            return [f"The same curve has a mirror image, with {values}. To report that one instead, start near it."]
    return []


class Survey:
    """`fit` has any weak priors. `best` is its highest mode, and `as_given` that under the user's own priors."""

    def __init__(self, fit: CurveFit, starts: int | None) -> None:
        require_enough_rows(fit)
        degrees_of_freedom(
            fit.model, fit.rows, sum(not own.is_default and not own.prior.proper for own in fit.model.members)
        )
        self.fit, self.is_local, self.notes = fit, starts == 1, list[str]()
        if self.is_local:
            mode = local_mode(fit)
            self.finder, self.optima = Finder(mode.fit), Optima([mode], mode.theta[None])
        else:
            self.finder, self.optima = find_optima(fit, max(starts or 0, POLISHED))
        self.as_given, self._profiles = self.best, dict[int, Profiles]()
        require_noise(self.best)
        if steps := step_priors(self.finder, self.best):
            self._take(steps, self.best.theta, f"A step has no derivative, so {', '.join(steps)} has a uniform prior.")
        require_identified(self.best)
        self.confirmed = self._confirmed()
        has_no_prior = any(own.is_default and not own.prior.proper for own in self.fit.model.members)
        if not self.confirmed and has_no_prior and self._has_a_plateau():
            self._take(*weak_priors(self.finder, self.best, self._rivals, self.profiles(self.best)))
        if not self.confirmed:
            self._require_proper()

    @property
    def best(self) -> CurveMode:
        return self.optima.modes[0]

    @property
    def _rivals(self) -> list[CurveMode]:
        """The other modes that fit nearly as well, and that the data hem in on every side."""
        best, *others = self.optima.modes
        near = [own for own in others if own.is_regular and own.converged and own.height > best.height + _LEAST_MASS]
        return [own for own in near if np.isfinite(self.profiles(own).limits(best.height - own.height + 1)).all()]

    def _confirmed(self) -> Laplace | None:
        """Laplace's posterior, if it is accurate."""
        best = self.best
        if self.fit.model.has_noise_shape or not (best.converged and best.is_regular) or len(self._peaks()) > 1:
            return None
        laplace = plain_laplace(best)
        return laplace if laplace.is_confirmed else None

    def profiles(self, mode: CurveMode) -> Profiles:
        """Of the parameters whose priors are improper."""
        if id(mode) not in self._profiles:
            positions = [at for at, prior in enumerate(self.fit.model.priors) if not prior.proper]
            self._profiles[id(mode)] = Profiles(mode, positions, _PLATEAU)
        return self._profiles[id(mode)]

    def _open(self, mode: CurveMode, drop: float) -> list[int]:
        profiles = self.profiles(mode)
        return list(dict.fromkeys(own.at for own in profiles.ladders if profiles.level(own) < drop))

    def _has_a_plateau(self) -> bool:
        if not (self.best.is_regular and self.best.converged):
            return True
        return any(self._open(mode, _PLATEAU) for mode in self._peaks())

    def _take(self, priors: dict[str, Prior], centre: np.ndarray, note: str) -> None:
        self.fit = CurveFit(self.fit.model.with_weak_priors(priors), self.fit.rows)
        rough, starts = CurveMode.at(self.fit, centre), np.vstack([centre, self.optima.points])
        self.finder, self._profiles = Finder(rough.fit), {}
        self.optima = self.finder.polished(rough, starts)
        self.notes.append(note)

    def _require_proper(self) -> None:
        if free := self._open(self.best, _REFUSED_PLATEAU):
            cause = (
                "far from the best value the likelihood has a plateau, so under a flat prior the posterior is improper"
            )
            raise InputError(f"{not_determined(self.fit, free, cause)} Or give it no prior, and it gets a weak one.")
        if not self.best.is_regular:
            raise ConvergenceError(
                f"At the best fit, {dict(zip(self.fit.model.parameters, self.best.theta.tolist()))}, the curve's "
                "derivatives are not finite, or do not tell the parameters apart. Give them proper priors."
            )

    def _peaks(self) -> list[CurveMode]:
        """Those that may hold real mass, from the highest."""
        regular = [own for own in self.optima.modes if own.is_regular]
        most = max(own.log_mass for own in regular)
        return [own for own in regular if own is self.best or own.log_mass > most + _LEAST_MASS]

    def _cuts(self, mode: CurveMode) -> tuple[np.ndarray, np.ndarray]:
        limits, is_skewed = np.array(self.fit.model.bounds), must_be_positive(mode)
        if self.confirmed:
            return limits, is_skewed
        profiles = self.profiles(mode)
        for ladder in profiles.ladders:
            drop = _PLATEAU if profiles.level(ladder) >= _PLATEAU else _REFUSED_PLATEAU
            limits[ladder.at, int(ladder.side > 0)] = profiles.limit(ladder, drop)
        for at, ends in zip(profiles.positions[::2], profiles.limits(interval_drop(mode, 0.95))):
            is_skewed[at] |= limits[at, 0] >= 0 and suits_a_log(mode.theta[at], *ends)
        return limits, is_skewed

    @cached_property
    def basins(self) -> list[Basin]:
        groups: list[list[CurveMode]] = []
        for peak in self._peaks():
            near = next((group for group in groups if not _are_apart(group[0], peak)), None)
            if near is None:
                groups.append([peak])
            else:
                near.append(peak)
        found = []
        for group in groups:
            mode, others = group[0], [own[0] for own in groups if own is not group]
            images = self.finder.images(mode.theta)
            nonlinear = self.finder.problem.nonlinear or list(range(len(mode.theta)))
            found.append(Basin(group, _region(mode, images, others, nonlinear), *self._cuts(mode)))
        return found

    @property
    def all_notes(self) -> list[str]:
        """Those that hold for either side's posterior."""
        return [*self.notes, *mirror_notes(self.best, self.finder.images(self.best.theta))]
