"""What the integrator is given: a density of the coordinates that it adapts to, and the quantities at its points."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesreg.direct.generalised.density import Density
from bayesreg.direct.generalised.design import FEW
from bayesreg.direct.integrators.mixture import Part
from bayesreg.direct.integrators.peak import LogDensity, Peak
from bayesreg.direct.integrators.proposal import own_warps, warped
from bayesreg.direct.integrators.sobol import latin_points
from bayesreg.direct.terms.groups import theta_values

# How far the log density at two sds may be off a standard normal's, along an axis that is near normal or is not skewed.
_NEAR_NORMAL, _SKEWED = 0.1, 0.5


def _along_w(density: Density, peak: Peak, axes: np.ndarray) -> LogDensity:
    """The density of some members of z, with the rest at zero and θ at its peak."""

    def log_density(coordinates: Sequence[np.ndarray]) -> np.ndarray:
        z = np.zeros((density.frame.joint.design.size, len(coordinates[0])))
        z[axes] = coordinates
        return density(np.vstack([np.tile(peak.point[:, None], z.shape[1]), z]))

    return log_density


def _misfits(density: Density, peak: Peak) -> np.ndarray:
    """The log density two sds up and two down each axis of w, less a standard normal's."""
    size = density.frame.joint.design.size
    z = np.hstack([2 * np.eye(size), -2 * np.eye(size), np.zeros((size, 1))])
    heights = np.fmax(_along_w(density, peak, np.arange(size))(list(z)), -1e300)
    return heights[:-1].reshape(2, size) - heights[-1] + 2


class Sampler:
    """For a w with few members. The integrator adapts to all of the point."""

    def __init__(self, density: Density) -> None:
        self.density, self.joint, self.n_theta = density, density.frame.joint, density.frame.n_theta
        self.size = self.n_adapted = self.n_theta + self.joint.design.size

    def log_density(self, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        return self.density(np.array(coordinates))

    def _completed(self, adapted: np.ndarray, start: int, seed: int) -> tuple[np.ndarray, np.ndarray | float]:
        """Whole points, and what that adds to their log ratios."""
        return adapted, 0.0

    def with_quantities(self, adapted: np.ndarray, start: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The quantities are as printed, less the largest factor's effects; and then the point itself."""
        (points, extra), model = self._completed(adapted, start, seed), self.joint.design.model
        logs, w = self.density.with_w(points)
        theta = theta_values(model, self.joint.space.theta(list(points[: self.n_theta])), printed=True)
        printed = [own.T for own in self.joint.design.printed(w).values()]
        rows = np.vstack([*printed, *(theta[name] for name in model.printed_theta_names), points])
        return np.where(np.isfinite(rows).all(axis=0), logs + extra, -np.inf), rows


class WideSampler(Sampler):
    """For a w with many members, to which no proposal could be fitted. They are drawn from Student's t with `df`.

    The integrator has θ, and the normal score of that t's common scale. A coefficient that is `skewed`, as that of a
    category with no events is, gets the shape of its own profile.
    """

    def __init__(self, density: Density, peak: Peak) -> None:
        super().__init__(density)
        design, misfits = self.joint.design, _misfits(density, peak)
        self.df = (50.0 if np.abs(misfits).max() < _NEAR_NORMAL else 2.0) * design.size
        self.n_adapted, plain = self.n_theta + 1, design.plain
        self.skewed = plain[np.abs(misfits).max(axis=0)[plain] > _SKEWED]
        if len(self.skewed):
            is_better, self.warps = own_warps(_along_w(density, peak, self.skewed), len(self.skewed))
            self.skewed = self.skewed[is_better]

    def log_density(self, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        points = np.array(coordinates)
        return self.density.of_theta(points[:-1]) - points[-1] ** 2 / 2

    def _completed(self, adapted: np.ndarray, start: int, seed: int) -> tuple[np.ndarray, np.ndarray | float]:
        size, score = self.joint.design.size, adapted[-1]
        z = special.ndtri(latin_points(start, start + len(score), size, seed).T)
        z *= np.sqrt(self.df / special.chdtri(self.df, special.ndtr(np.clip(score, -8, 8))))
        of_z = Part(1.0, np.zeros(size), np.eye(size), self.df).log_density(z.T)
        if len(self.skewed):
            z[self.skewed], log_slopes = warped(self.warps, z[self.skewed])
            of_z -= log_slopes
        return np.vstack([adapted[:-1], z]), -(score**2 + math.log(2 * math.pi)) / 2 - of_z


def sampler_for(density: Density, peak: Peak, has_rivals: bool) -> Sampler:
    if density.frame.joint.design.size <= FEW or has_rivals:
        return Sampler(density)
    return WideSampler(density, peak)
