"""Finds the closed form that is nearest to the posterior, and how exactly the likelihood has to be worked out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.generalised.density import Density, Frame
from bayesreg.direct.generalised.newton import Local, climb_to_mode
from bayesreg.direct.generalised.propagation import parabolas_at, propagated
from bayesreg.direct.generalised.quadrature import hermite_rule
from bayesreg.direct.generalised.subsample import Subsample
from bayesreg.direct.integrators.peak import Peak, climb
from bayesreg.direct.integrators.sobol import sobol_points
from bayesreg.errors import ConvergenceError

_NODES = (3, 5, 7, 11, 17, 27, 45, 75)
_MOST_NODES = 1500
_LEAST_SAMPLE = 2000
# Over the posterior, an error in the log density may have this sd, which bounds what it does to a mean, and this mean.
WANTED_SPREAD, _WANTED_BIAS = 0.004, 0.02
_PROBES = 32
# Of the log density, for the differences that climb it. The adaptation of the nodes leaves it a little rough.
ROUNDING = 1e-6


class Approximation(NamedTuple):
    """A `density`, and one that is more exact, by which to measure it. None means that it is exact itself."""

    density: Density
    finer: Density | None

    def error(self, points: np.ndarray, log_proposal: np.ndarray | None = None) -> tuple[float, float]:
        """The sd and the mean of its error, over points from the posterior or from a proposal."""
        if self.finer is None:
            return 0.0, 0.0
        exact, weights = self.finer(points), np.full(points.shape[1], 1 / points.shape[1])
        if log_proposal is not None:
            # Flattened, since there are so few.
            weights = special.softmax((exact - log_proposal) / 2)
        with np.errstate(invalid="ignore"):
            errors = np.where(weights > 1e-9, self.density(points) - exact, 0)
            bias = weights @ errors
            spread = np.sqrt(weights @ np.square(errors - bias))
        return float(np.nan_to_num(spread, nan=np.inf)), float(np.nan_to_num(abs(bias), nan=np.inf))


def _densities(frame: Frame) -> Iterator[Density]:
    """From the quickest to the most exact."""
    design = frame.joint.design
    if levels := design.levels:
        for count in _NODES:
            if count ** len(levels.Z) > 20 * _MOST_NODES or len(hermite_rule(count, len(levels.Z)).nodes) > _MOST_NODES:
                return
            yield Density(frame, count)
        return
    count = _LEAST_SAMPLE
    while 4 * count < len(design.rows):
        yield Density(frame, subsample=Subsample.of(frame.centre, frame.predictor_variances, count))
        count *= 4
    yield Density(frame)


def approximations(frame: Frame) -> Iterator[Approximation]:
    densities = _densities(frame)
    density = next(densities, None)
    for finer in densities:
        assert density
        yield Approximation(density, finer)
        density = finer
    if density and not frame.joint.design.levels:
        yield Approximation(density, None)


def accurate_enough(frame: Frame, peak: Peak) -> Iterator[Approximation]:
    """Those that pass at a few points around the `peak` of θ."""
    size = frame.n_theta + frame.joint.design.size
    points = special.ndtri(sobol_points(_PROBES, size, seed=7)).T
    log_proposal = -np.square(points).sum(axis=0) / 2
    points[: frame.n_theta] = peak.point[:, None] + 1.2 * np.linalg.cholesky(peak.cov) @ points[: frame.n_theta]
    for own in approximations(frame):
        spread, bias = own.error(points, log_proposal)
        if spread <= WANTED_SPREAD and bias <= _WANTED_BIAS:
            yield own


def _theta_peak(density: Density) -> Peak:
    frame = density.frame
    if not frame.n_theta:
        return Peak(np.empty(0), 0.0, np.empty((0, 0)))
    return climb(density.along(range(frame.n_theta)), frame.reference.point.theta, ROUNDING, 1e-2)


def _has_settled(frame: Frame, peak: Peak) -> bool:
    gap = peak.point - frame.reference.point.theta
    return bool(gap @ peak.curvature @ gap < 0.5)


def centred(mode: Local, nodes: int) -> tuple[Frame, Peak]:
    """From a joint mode, the parabolas and θ are each fitted to the other, until θ stays where it is."""
    local = mode
    for _ in range(25):
        frame = Frame(local, propagated(local, parabolas_at(local)))
        if not frame.form.is_proper:
            raise ConvergenceError("The posterior has no peak that can be found. Give firmer priors, or use br.sample.")
        peak = _theta_peak(Density(frame, nodes))
        if _has_settled(frame, peak) or (frame.is_static and local is not mode):
            break
        start = frame.local_at(peak.point)
        if start.height == -np.inf:
            start = mode.joint.at(local.point._replace(theta=peak.point))
        local = mode.joint.at(climb_to_mode(replace(mode.joint, moving=()).at(start.point), 1e-2).local.point)
    return frame, peak
