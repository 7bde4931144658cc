"""Finds the closed form that is nearest to the posterior, and how exactly the likelihood has to be worked out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.generalised.density import Density, Frame, Station
from bayesreg.direct.generalised.newton import Local, climb_to_mode
from bayesreg.direct.generalised.propagation import parabolas_at, propagated
from bayesreg.direct.generalised.quadrature import hermite_rule
from bayesreg.direct.generalised.subsample import Subsample
from bayesreg.direct.integrators.peak import Peak, climb
from bayesreg.direct.integrators.sobol import sobol_points
from bayesreg.errors import ConvergenceError
from bayesreg.threads import map_in_threads

_NODES = (3, 5, 7, 11, 17, 27, 45, 75)
_MOST_NODES = 1500
_LEAST_SAMPLE = 2000
# Over the posterior, an error in the log density may have this sd, which bounds what it does to a mean, and this mean.
WANTED_SPREAD, _WANTED_BIAS = 0.004, 0.02
_PROBES = 32
# Of the log density, for the differences that climb it. The adaptation of the nodes leaves it a little rough.
ROUNDING = 1e-6


def no_direct_route(cause: str) -> ConvergenceError:
    return ConvergenceError(f"No direct route is sound for this model: {cause}. Use br.sample (--sample).")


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
    return climb(density.of_theta, frame.reference.point.theta, ROUNDING, 1e-2)


def _has_settled(frame: Frame, peak: Peak) -> bool:
    gap = peak.point - frame.reference.point.theta
    return bool(gap @ peak.curvature @ gap < 0.5)


def _station(local: Local) -> Station:
    return Station(local, propagated(local, parabolas_at(local)))


def _station_at(frame: Frame, theta: np.ndarray) -> Station:
    joint, start = frame.joint, frame.local_at(theta)
    if start.height == -np.inf:
        start = joint.at(frame.reference.point._replace(theta=theta))
    return _station(joint.at(climb_to_mode(replace(joint, moving=()).at(start.point), 0.1).local.point))


def centred(mode: Local, nodes: int) -> tuple[Frame, Peak]:
    """From a joint mode, the parabolas and θ are each fitted to the other, until θ stays where it is."""
    station = _station(mode)
    for count in range(25):
        frame = Frame([station])
        if not frame.form.is_proper or frame.centre.height == -np.inf:
            link = frame.joint.design.model.link
            edge = f", as when the {link} link leaves a mean at the edge of its range" if frame.form.is_proper else ""
            raise no_direct_route(f"its posterior has no peak that can be found{edge}")
        peak = _theta_peak(Density(frame, nodes))
        if _has_settled(frame, peak) or (frame.is_static and count):
            break
        station = _station_at(frame, peak.point)
    return frame, peak


def with_outposts(frame: Frame, peak: Peak) -> Frame:
    """With more stations, since a larger sd lets the predictors wander to where the rows' weights are different."""
    sds, size = np.sqrt(peak.cov.diagonal()), frame.n_theta
    moves = [distance * unit for unit in np.eye(size) for distance in (-2, 1.5, 3)]
    moves += [np.full(size, distance / np.sqrt(size)) for distance in (2, 3.5) if size > 1]
    outposts = map_in_threads(lambda move: _station_at(frame, peak.point + sds * move), moves)
    return Frame([*frame.stations, *(own for own in outposts if np.isfinite(own.parabolas).all())], sds)
