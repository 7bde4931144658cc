"""The values of the "evidence" members of θ: those that maximise the marginal likelihood."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from bayesreg.direct.integrators.lattice import Range, highest_node, integrate
from bayesreg.direct.integrators.peak import LogDensity, climb_from_each, heights
from bayesreg.direct.linear import landmarks
from bayesreg.direct.linear.by_importance import rough_points
from bayesreg.direct.linear.space import ThetaSpace
from bayesreg.direct.linear.starts import starts_of
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.terms import correlations
from bayesreg.direct.terms.groups import theta_values
from bayesreg.direct.theta import Values
from bayesreg.model.groups import Covariance

# A scale at the boundary is held this many e-folds past where it has any effect: a factor of 1.2 million.
_MARGIN = 14.0


class Chosen(NamedTuple):
    """The `values` are as the layout's priors would see them. The `notes` name any that lie on the boundary."""

    values: dict[str, float]
    notes: list[str]


class _SignedAxes:
    """Coordinates in which an optimum at an sd of zero, or at a correlation of one, is an ordinary smooth peak.

    A chosen sd is |unit·sinh x|. A covariance that is chosen whole has a Cholesky factor with the entries unit·sinh x,
    as in lme4 but with no bounds. Any other axis is as it is in the space.
    """

    def __init__(self, space: ThetaSpace, names: Sequence[str], limits: Sequence[Range]) -> None:
        chosen = space.model.evidence_names
        self.signed = [at for at, name in enumerate(names) if name in chosen and name in space.model.scales]
        self.signed = [at for at in self.signed if names[at] != "sigma"]
        self.highest = [high for _, high in limits]
        self.units = {at: math.exp(limits[at][0] + _MARGIN) for at in self.signed}
        whole = [own for own in space.covariances if {*own.sds, *own.pairs} <= set(chosen)]
        self.factors = [([names.index(n) for n in own.sds], [names.index(n) for n in own.pairs]) for own in whole]

    def in_space(self, x: Sequence[np.ndarray]) -> list[np.ndarray]:
        point, sds = list(x), {at: np.sinh(x[at]) for at in self.signed}
        for diagonal, below in self.factors:
            size = len(diagonal)
            root = np.zeros((*np.shape(x[0]), size, size))
            for i, at in enumerate(diagonal):
                root[..., i, i] = sds[at]
            for (j, i), at in zip(correlations.pairs_of(size), below):
                root[..., i, j] = np.sinh(x[at])
            sds |= dict(zip(diagonal, np.moveaxis(np.linalg.norm(root, axis=-1), -1, 0)))
            for at, coordinate in zip(below, correlations.coordinates_of(root)):
                point[at] = coordinate
        for at, sd in sds.items():
            point[at] = np.minimum(np.log(self.units[at] * np.hypot(sd, math.exp(-_MARGIN))), self.highest[at])
        return point

    def from_space(self, point: np.ndarray) -> np.ndarray:
        x, sds = point.copy(), {at: math.exp(point[at]) / self.units[at] for at in self.signed}
        x[self.signed] = np.arcsinh(list(sds.values()))
        for diagonal, below in self.factors:
            root = np.array([[sds[at]] for at in diagonal]) * correlations.root_at(point[below].tolist(), len(diagonal))
            x[diagonal] = np.arcsinh(root.diagonal())
            x[below] = [np.arcsinh(root[i, j]) for j, i in correlations.pairs_of(len(diagonal))]
        return x


def _optimum(
    log_density: LogDensity, space: ThetaSpace, limits: dict[str, Range], starts: list[np.ndarray], rounding: float
) -> dict[str, float]:
    """The highest point over the axes in `limits`. A chosen sd that may as well be at a limit is put there."""
    names, bounds = list(limits), list(limits.values())
    is_chosen = np.array([name in space.model.evidence_names for name in names])
    if space.suits_a_grid:
        starts = [highest_node(log_density, bounds, is_chosen.tolist())]
    axes = _SignedAxes(space, names, bounds)
    best = climb_from_each(lambda x: log_density(axes.in_space(x)), list(map(axes.from_space, starts)), rounding)[0]
    lows, highs = np.array(bounds).T
    point = np.array(axes.in_space(list(best.point)))
    point = np.where(is_chosen, np.clip(point, lows, highs), point)
    ends = np.where(point > highs - _MARGIN + 2, highs, lows)
    trials = heights(log_density, np.where(np.eye(len(point), dtype=bool), ends, point[:, None]))
    is_sd = np.array([name in space.model.scales for name in names])
    return dict(zip(names, np.where(is_chosen & is_sd & (trials >= best.height - 1e-10 - 4 * rounding), ends, point)))


def _scales_with_sigma(space: ThetaSpace) -> bool:
    """Whether σ is chosen and every sd keeps its ratio to σ, so that the best σ has a closed form."""
    model, blocks = space.model, space.solver.form.blocks
    if "sigma" not in model.evidence_names or space.names != model.evidence_names:
        return False
    return all(block.relative or block.scale for block in blocks) and space.given_logs.keys() <= space.relative


def _joint_optimum(space: ThetaSpace, limits: dict[str, Range]) -> dict[str, float]:
    starts = [] if space.suits_a_grid else starts_of(space)
    rounding = space.solver.rounding(space.theta(list(starts[0])) if starts else None)
    if not _scales_with_sigma(space):
        return _optimum(space.log_density, space, limits, starts, rounding)

    def at_best_sigma(ratios: Sequence[Values]) -> Values:
        misfit = space.solver.misfit(space.theta([0.0, *ratios]))
        return misfit.log_likelihood(misfit.best_log_sigma)

    others = {name: limit for name, limit in limits.items() if name != "sigma"}
    point = _optimum(at_best_sigma, space, others, [start[1:] for start in starts], rounding) if others else {}
    theta = space.theta([0.0, *point.values()])
    return {"sigma": float(space.solver.misfit(theta).best_log_sigma - theta.log_sigma), **point}


def _values(space: ThetaSpace, point: dict[str, float]) -> dict[str, float]:
    values = theta_values(space.model, space.theta([point[name] for name in space.names]), printed=False)
    return {name: float(values[name]) for name in space.model.evidence_names}


def _rough_integral(space: ThetaSpace) -> tuple[dict[str, np.ndarray], Values]:
    """Nodes by axis, and the log of the volume that each stands for, up to a constant."""
    if space.suits_a_grid:
        return dict(zip(space.names, integrate(space.log_density, landmarks.ranges(space)).nodes())), 0.0
    sample = rough_points(space)
    return dict(zip(space.names, sample.points)), -sample.log_proposal


def _marginal_optimum(joint: ThetaSpace, point: dict[str, float], limits: dict[str, Range]) -> ThetaSpace:
    """Move the point to the optimum with the rest of θ integrated out, and its limits to the space that is returned.

    In that space a chosen sd's axis is its own log, since it must stay the same as σ is integrated out.
    """
    solver, model, chosen = joint.solver, joint.model, joint.model.evidence_names
    space, theta = ThetaSpace(solver, model, chosen), joint.theta(list(point.values()))
    for name in model.scales.keys() & chosen:
        change = float(theta.log_sds[name]) - point[name]
        point[name], limits[name] = point[name] + change, (limits[name][0] + change, limits[name][1] + change)
    for _ in range(12):
        rest = ThetaSpace(solver, model.conditioned(_values(space, point)))
        nodes, log_volumes = _rough_integral(rest)

        def log_evidence(
            trial: Sequence[np.ndarray], nodes: dict[str, np.ndarray] = nodes, log_volumes: Values = log_volumes
        ) -> np.ndarray:
            at = nodes | {name: np.expand_dims(values, -1) for name, values in zip(chosen, trial)}
            values = space.log_density([at[name] for name in space.names]) + log_volumes
            return logsumexp(np.nan_to_num(values, nan=-np.inf), axis=-1)

        old = np.array([point[name] for name in chosen])
        point |= _optimum(log_evidence, space, {name: limits[name] for name in chosen}, [old], solver.rounding(theta))
        if np.abs(old - [point[name] for name in chosen]).max() < 0.01:
            break
    return space


def _notes(space: ThetaSpace, point: dict[str, float], limits: dict[str, Range]) -> list[str]:
    owners: dict[str, Covariance] = {name: own for own in space.covariances for name in (*own.sds, *own.pairs)}
    found = []
    for name in space.model.evidence_names:
        if any(name == smooth.sd_name for smooth in space.model.smooths) and point[name] < limits[name][0] + 5:
            continue  # A smooth that is straight has a note of its own.
        (low, high), near = limits[name], 5 if name in space.model.scales else 0.1 if name in owners else 3
        if low + near < point[name] < high - near:
            continue
        if name in space.model.noise_shape:
            found.append(f"as {name} goes to its {'lower' if point[name] < low + near else 'upper'} limit")
        elif name in owners and (name in space.model.correlations or point[name] < low + near):
            found.append(f"as {', '.join(owners[name].sds)} and their correlations lose a dimension")
        else:
            # A ratio to σ that has no limit means that σ has gone to zero.
            found.append(f"as {name if point[name] < low + near else 'sigma'} goes to zero")
    return [
        f"The evidence is greatest at the boundary, {place}. The fit is held a negligible way inside, so the "
        "intervals leave out the doubt about it; a prior would keep that doubt."
        for place in dict.fromkeys(found)
    ]


def _limits(space: ThetaSpace) -> dict[str, Range]:
    inner, chosen = space.solver.form.inner, space.model.evidence_names
    if inner and space.names == ["sigma", inner.scale] and _scales_with_sigma(space) and not space.is_sheared:
        return {"sigma": (-math.inf, math.inf), space.names[1]: landmarks.spectral_range(space, _MARGIN)}
    margins = [(_MARGIN if name in chosen else 7.0) + (10 if name == "sigma" else 0) for name in space.names]
    return dict(zip(space.names, landmarks.ranges(space, margins)))


def choose(solver: Solver) -> Chosen:
    model = solver.model
    if not model.evidence_names:
        return Chosen({}, [])
    space = ThetaSpace(solver, model)
    limits = _limits(space)
    point = _joint_optimum(space, limits)
    if space.names != model.evidence_names:
        space = _marginal_optimum(space, point, limits)
    return Chosen(_values(space, point), _notes(space, point, limits))
