"""The posterior's density, with the largest factor integrated out, in coordinates where it is near standard normal.

A point is the coordinates of θ, and then z: the offset of w from the closed form's mean given θ, in its sds.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.generalised.closed_form import ClosedForm, Information, Pair, Parabolas, summed
from bayesreg.direct.generalised.design import Prior
from bayesreg.direct.generalised.newton import Local, Point, noise_values
from bayesreg.direct.generalised.quadrature import Integrand, hermite_rule
from bayesreg.direct.generalised.subsample import Subsample
from bayesreg.direct.terms.noise import NoiseValues
from bayesreg.direct.theta import Theta
from bayesreg.results.route import blocks
from bayesreg.threads import map_in_threads

_ROW_CELLS, _CLOSED_CELLS = 1 << 17, 1 << 19
_MOST_AT_ONCE = 256
_BLENDED_SDS = 0.8
_TRUSTED = 1.0


class Placed(NamedTuple):
    """Some points, as θ, w and the mean of v given those. `log_det` is that of the map from w to z."""

    theta: Theta
    prior: Prior
    w: np.ndarray
    v: np.ndarray
    level_lower: np.ndarray
    log_det: np.ndarray


def _some(noise: NoiseValues, part: slice) -> NoiseValues:
    return {name: own[part] if isinstance(own, np.ndarray) and own.ndim else own for name, own in noise.items()}


class Station(NamedTuple):
    """Parabolas that were made at the θ of a `local`."""

    local: Local
    parabolas: Parabolas

    def sums(self) -> tuple[Information, Pair]:
        design, parabolas = self.local.joint.design, self.parabolas
        return Information.of(design, parabolas.weights), summed(design, parabolas.slopes_at(design.offset)[None])


class Frame:
    """The closed form at any θ, from a blend of the parabolas of the nearest `stations`. The first is at the centre.

    Distances in θ are measured in its `sds`.
    """

    def __init__(self, stations: Sequence[Station], sds: np.ndarray | float = 1.0) -> None:
        self.stations, self.sds, self.reference = stations, sds, stations[0].local
        self.joint, self.n_theta = self.reference.joint, len(self.reference.point.theta)
        informations, pulls = zip(*(own.sums() for own in stations))
        self.information = Information.joined(informations)
        self.pulls = Pair(np.vstack([own.w for own in pulls]), np.hstack([own.v for own in pulls]))
        self.form = ClosedForm(informations[0], self.reference.prior)
        self.mean = self.form.peak(pulls[0])
        self.log_informations = np.hstack([self.joint.likelihood.log_information(own.local.noise) for own in stations])
        # Where θ is only the noise's, one factorisation serves every point.
        model = self.joint.design.model
        self.is_static = not model.groupings and not any(own.scale in model.unknown_scales for own in model.blocks)

    def _shares(self, coordinates: np.ndarray) -> np.ndarray:
        places = np.array([own.local.point.theta for own in self.stations])
        distances = np.square((coordinates.T[:, None] - places) / self.sds).sum(axis=2)
        return special.softmax(-distances / 2 / _BLENDED_SDS**2, axis=1)

    def place(self, points: np.ndarray) -> Placed:
        coordinates, z, count = points[: self.n_theta], points[self.n_theta :].T, points.shape[1]
        theta = self.joint.space.theta(list(coordinates))
        prior = Prior(self.joint.design, theta, count)
        # The weights follow the noise's parameters, as they follow 1/σ² in the normal family.
        log_information = self.joint.likelihood.log_information(noise_values(theta)) + np.zeros(count)
        log_strengths = log_information[:, None] - self.log_informations
        if self.is_static:
            # The mean follows the noise's parameters in a straight line, but only as far as that can be trusted.
            moves = _TRUSTED * np.tanh((coordinates.T - self.reference.point.theta) / _TRUSTED)
            w = self.mean.w + moves @ self.reference.follows + self.form.coloured(z) * np.exp(-log_strengths / 2)
            log_det = self.form.log_det + z.shape[1] * log_strengths[:, 0] / 2
            return Placed(theta, prior, w, self.mean.v, self.form.level_lower, log_det)
        shares = self._shares(coordinates) * np.exp(log_strengths)
        form = ClosedForm(self.information.blended(shares), prior)
        w, v = form.peak(Pair(shares @ self.pulls.w, shares @ self.pulls.v), z)
        return Placed(theta, prior, w, v, form.level_lower, form.log_det)

    def point_of(self, other: Point) -> np.ndarray:
        """The inverse of `place`."""
        size = self.joint.design.size
        w = self.place(np.vstack([np.tile(other.theta[:, None], size + 1), np.eye(size, size + 1)])).w
        return np.append(other.theta, np.linalg.solve((w[:-1] - w[-1]).T, other.w[0] - w[-1]))

    def local_at(self, theta: np.ndarray) -> Local:
        """At the closed form's mean for this θ."""
        placed = self.place(np.append(theta, np.zeros(self.joint.design.size))[:, None])
        return self.joint.at(Point(placed.w, placed.v, theta))

    @cached_property
    def centre(self) -> Local:
        return self.joint.at(Point(*self.mean, self.reference.point.theta))

    @cached_property
    def predictor_variances(self) -> np.ndarray:
        return self.form.predictor_variances()[0]

    def parts(self, count: int) -> list[slice]:
        """Of so many points, sized so that each one's closed forms stay small."""
        design = self.joint.design
        size, n_effects = design.size + 1, design.levels.grouping.n_effects if design.levels else 0
        cells = size if self.is_static else size * (size + n_effects)
        most = _MOST_AT_ONCE * (1 if design.levels else 8)
        return list(blocks(count, 1, int(np.clip(_CLOSED_CELLS // cells, 4, most))))


@dataclass(frozen=True)
class Density:
    """Each level has `nodes` along each axis of its effects. A `subsample` stands in for the rows."""

    frame: Frame
    nodes: int = 1
    subsample: Subsample | None = None

    @property
    def cost(self) -> float:
        """Roughly the nanoseconds that a point takes."""
        frame, design = self.frame, (self.subsample or self.frame.joint).design
        per_row = frame.joint.likelihood.distribution.cost
        if levels := design.levels:
            per_row *= len(hermite_rule(self.nodes, len(levels.Z)).nodes) + (12 if self.nodes > 5 else 1)
        factorising = 0 if frame.is_static else design.size**2 * (design.size / 20 + design.model.n_effects / 10 + 5)
        return len(design.rows) * (per_row + design.size / 15) + factorising + 1000

    def integrands(self, placed: Placed) -> Iterator[Integrand]:
        """For a few points at a time."""
        joint, noise = self.frame.joint, noise_values(placed.theta)
        assert joint.design.levels
        for part in blocks(len(placed.w), len(joint.design.rows), _ROW_CELLS):
            known, root = joint.design.predictor(placed.w[part]), placed.prior.root[..., part]
            centre, lower = placed.v[:, part], placed.level_lower[:, :, part]
            yield Integrand(joint.likelihood, joint.design.levels, _some(noise, part), known, root, centre, lower)

    def _log_likelihood(self, placed: Placed, points: np.ndarray) -> np.ndarray:
        source, noise = self.subsample or self.frame.joint, noise_values(placed.theta)
        design, likelihood, found = source.design, source.likelihood, []
        if design.levels:
            for own in self.integrands(placed):
                found.append(own.log_integral(self.nodes) + likelihood.log_constant(own.noise))
        else:
            for part in blocks(len(placed.w), len(design.rows), _ROW_CELLS):
                found.append(likelihood.total(design.predictor(placed.w[part]), _some(noise, part)))
        total = np.hstack(found)
        return total + self.subsample.correction(placed.w, points[: self.frame.n_theta]) if self.subsample else total

    def _evaluated(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        joint, placed = self.frame.joint, self.frame.place(points)
        total = self._log_likelihood(placed, points) + placed.prior.log_density(placed.w)[0]
        total += joint.design.log_jacobian - placed.log_det + joint.space.log_prior(placed.theta)
        total += joint.space.log_jacobian(list(points[: self.frame.n_theta]), placed.theta)
        return np.where(total > -1e299, total, -np.inf), placed.w

    @np.errstate(all="ignore")
    def with_w(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """log p(y, point) at each column of `points`, and w in rows."""
        parts = [points[:, part] for part in self.frame.parts(points.shape[1])]
        found = map_in_threads(self._evaluated, parts) if self.cost > 5000 else map(self._evaluated, parts)
        logs, w = map(np.concatenate, zip(*found))
        return np.where(logs < np.inf, logs, -np.inf), w

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.with_w(points)[0]

    def of_theta(self, coordinates: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
        """With w at its mean. The coordinates are rows of one length."""
        return self(np.pad(np.asarray(coordinates), ((0, self.frame.joint.design.size), (0, 0))))
