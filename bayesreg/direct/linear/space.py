"""Coordinates for the unknown members of θ, in which the integrators and the optimisers work.

They are log σ, the log of every other sd over σ, and the coordinates of `terms/correlations.py`. The factorisations
depend on those ratios and not on σ, so points that differ only in σ share one.

Where the noise has a shape, σ gives way in all this to the sd of what is new in a typical row, which the data fix
whatever the shape. A slope of log σ is measured per sd of its column, and rho as in `terms/noise.py`.
"""

import math
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from bayesreg.direct.priors import scale_density
from bayesreg.direct.solvers.form import may_suit_a_grid
from bayesreg.direct.solvers.kernels import triangles
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.terms import correlations, noise
from bayesreg.direct.terms.groups import covariance_root
from bayesreg.direct.theta import Theta, Values
from bayesreg.model.groups import Covariance
from bayesreg.model.layout import LinearLayout
from bayesreg.model.noise import RHO
from bayesreg.model.priors import LKJ, Prior


def correlated(model: LinearLayout) -> list[Covariance]:
    return [own for grouping in model.pooled for own in grouping.design.covariances if own.pairs]


def _relative_scales(model: LinearLayout) -> set[str | None]:
    """Those that are in units of σ already."""
    return {block.scale for block in model.blocks if block.relative}


def theta_at(model: LinearLayout, values: Mapping[str, Values]) -> Theta:
    """θ from its members' values as their priors see them. Those that the model gives as numbers may be left out."""
    every = {name: setting for name, setting in model.theta.items() if isinstance(setting, float)} | dict(values)
    log_sds, relative = {name: np.log(every[name]) for name in model.scales}, _relative_scales(model)
    log_ratios = {name: log if name in relative else log - log_sds["sigma"] for name, log in log_sds.items()}
    roots = {
        own.pairs[0]: correlations.root_of([every[name] for name in own.pairs], len(own.sds))
        for own in correlated(model)
    }
    return Theta(log_sds, log_ratios, roots, {name: every[name] for name in model.noise_shape})


class ThetaCoordinates:
    """The members of θ that `model` does not give as numbers are the `names` of the axes: σ comes first.

    The axis of a scale in `own_logs` is its own log. So is that of one that its prior pins down, which as a ratio would
    lie along a thin diagonal. For one whose prior has a floor, it is the log of its height above that.
    """

    def __init__(self, model: LinearLayout, own_logs: Collection[str] = ()) -> None:
        self.model, self.names = model, model.theta_names
        self.floors = {name: own.support[0] for name, own in model.unknown_scales.items() if own.support[0]}
        self.densities = {name: scale_density(prior) for name, prior in model.unknown_scales.items()}
        self.pinned = [name for name, own in self.densities.items() if own.is_narrow and name != "sigma"]
        self.relative = _relative_scales(model)
        self.own_logs = {"sigma", *self.pinned, *own_logs}
        self.is_sheared = model.has_noise_shape and "sigma" in self.names and "sigma" not in own_logs
        self.slope_units = dict(zip(model.noise_formula.slopes, model.noise_formula.sds)) if model.noise_formula else {}
        self.given_logs = {name: math.log(scale) for name, scale in model.scales.items() if isinstance(scale, float)}
        self.covariances = [own for own in correlated(model) if own.pairs[0] in self.names]
        self.given_roots = {
            own.pairs[0]: correlations.root_of([model.correlations[name] for name in own.pairs], len(own.sds))  # type: ignore[misc]
            for own in correlated(model)
            if own not in self.covariances
        }

    def _noise_shape(self, at: Mapping[str, Values]) -> dict[str, Values]:
        shape: dict[str, Values] = {}
        for name, setting in self.model.noise_shape.items():
            if isinstance(setting, float):
                shape[name] = setting
            elif name == RHO and self.model.serial:
                shape[name] = noise.rho_at(self.model.serial, at[name])
            else:
                shape[name] = at[name] / self.slope_units[name]
        return shape

    def shape_coordinates(self, shape: Mapping[str, float]) -> dict[str, float]:
        """By axis, near this shape of the noise."""
        found = {name: shape[name] * unit for name, unit in self.slope_units.items()}
        return found | ({RHO: noise.coordinate_of_rho(self.model.serial, shape[RHO])} if self.model.serial else {})

    def shear(self, shape: Mapping[str, Values]) -> Values:
        """What σ's axis has over log σ."""
        return noise.log_innovation_ratio(self.model, shape) if self.is_sheared else 0.0

    def at_log_sigma(self, log_sigma: Values) -> Theta:
        """Where σ is the only axis."""
        return self.theta([log_sigma + self.shear(self._noise_shape({}))])

    def theta(self, coordinates: Sequence[Values]) -> Theta:
        at = self.given_logs | dict(zip(self.names, coordinates))
        shape, log_sds, log_ratios = self._noise_shape(at), dict[str, Values](), dict[str, Values]()
        shear = self.shear(shape)
        log_sigma = at["sigma"] - shear
        for name in self.model.scales:
            if name == "sigma":
                log_sds[name], log_ratios[name] = log_sigma, 0.0
            elif name in self.relative:
                log_sds[name] = log_ratios[name] = at[name]
            elif name in self.floors:
                log_sds[name] = np.logaddexp(math.log(self.floors[name]), at[name])
            elif name in self.own_logs or name in self.given_logs:
                log_sds[name], log_ratios[name] = at[name], at[name] - log_sigma
            else:
                log_sds[name], log_ratios[name] = at[name] + at["sigma"], at[name] + shear
        roots = {
            own.pairs[0]: correlations.root_at([at[name] for name in own.pairs], len(own.sds))
            for own in self.covariances
        }
        return Theta(log_sds, log_ratios, self.given_roots | roots, shape)

    def coordinates_of(self, covariance: Covariance, root: np.ndarray) -> dict[str, float]:
        """By axis, where the covariance over σ² is root·rootᵀ."""
        lower = np.linalg.qr(root.T, mode="r").T
        values = [*np.log(np.linalg.norm(lower, axis=1)), *correlations.coordinates_of(lower)]
        return dict(zip((*covariance.sds, *covariance.pairs), map(float, values)))

    def log_prior(self, theta: Theta) -> Values:
        """As a density of the members themselves. Under a formula for the noise, the member is log σ and not σ."""
        total = noise.log_prior(self.model, theta.noise_shape)
        if self.model.noise_formula and "sigma" in self.densities:
            total = total + theta.log_sigma
        for name, density in self.densities.items():
            total = total + density.log_density_from_log(theta.log_sds[name])
        for own in self.covariances:
            if isinstance(prior := self.model.correlations[own.pairs[0]], LKJ):
                total = total + correlations.lkj_log_density(prior.eta, theta.correlation_roots[own.pairs[0]])
        return total

    def log_jacobian(self, coordinates: Sequence[Values], theta: Theta) -> Values:
        """Of the members that have priors."""
        at = dict(zip(self.names, coordinates))
        logs = {**theta.log_sds, **{name: at[name] for name in self.floors}}
        total: Values = sum(logs[name] for name in self.densities if self.model.printed_name(name) == name)
        for name, prior in self.model.noise_shape.items():
            if isinstance(prior, Prior) and name == RHO and self.model.serial:
                total = total + noise.log_jacobian_of_rho(self.model.serial, at[name])
            elif isinstance(prior, Prior):
                total = total - math.log(self.slope_units[name])
        for own in self.covariances:
            if isinstance(self.model.correlations[own.pairs[0]], LKJ):
                total = total + correlations.log_jacobian([at[name] for name in own.pairs], len(own.sds))
        return total


class ThetaSpace(ThetaCoordinates):
    """With the marginal likelihood that a solver gives them."""

    def __init__(self, solver: Solver, model: LinearLayout, own_logs: Collection[str] = ()) -> None:
        super().__init__(model, own_logs)
        self.solver = solver

    def log_density(self, coordinates: Sequence[Values]) -> Values:
        """log p(y, coordinates)."""
        theta = self.theta(coordinates)
        return self.solver.log_likelihood(theta) + (self.log_prior(theta) + self.log_jacobian(coordinates, theta))

    @property
    def suits_a_grid(self) -> bool:
        """A few scales, of which at most one makes the effects need a new factorisation, and that a quick one."""
        n_grouped = sum(name in self.names for own in self.model.pooled for name in own.design.theta_names)
        if not may_suit_a_grid(self.model) or n_grouped > 1:
            return False
        return len(self.model.groupings) < 2 or self.solver.effects.cost < 1e5


class OrthogonalSpace(ThetaSpace):
    """The same, but the axes of some covariances are the sds and correlations of effects of orthonormal columns.

    Those covariances are the ones that are wholly unknown, and whose columns are far from orthogonal. The effects of
    the columns as they are, are B times those, where B is the covariance's entry in `bases`.
    """

    def __init__(self, solver: Solver, model: LinearLayout) -> None:
        super().__init__(solver, model)
        self.bases: dict[tuple[str, ...], np.ndarray] = {}
        for grouping in model.pooled:
            for own in grouping.design.covariances:
                if own in self.covariances and all(
                    name in self.densities and name not in self.pinned for name in own.sds
                ):
                    basis = solver.factors[grouping.name].orthonormal_basis(own.span)
                    if np.linalg.cond(basis / np.linalg.norm(basis, axis=1, keepdims=True)) > 1.5:
                        self.bases[own.sds] = basis

    def theta(self, coordinates: Sequence[Values]) -> Theta:
        plain = super().theta(coordinates)
        log_sds, log_ratios, roots = dict(plain.log_sds), dict(plain.log_ratios), dict(plain.correlation_roots)
        for own in (own for own in self.covariances if own.sds in self.bases):
            root = self.bases[own.sds] @ covariance_root(own, plain.log_ratios, plain)
            lower = triangles(root.reshape(-1, *root.shape[-2:]).mT).mT.reshape(root.shape)
            lengths = np.linalg.norm(lower, axis=-1)
            roots[own.pairs[0]] = lower / lengths[..., None] * np.sign(lower.diagonal(axis1=-2, axis2=-1))[..., None, :]
            for name, log in zip(own.sds, np.moveaxis(np.log(lengths), -1, 0)):
                log_sds[name], log_ratios[name] = log + plain.log_sigma, log
        return Theta(log_sds, log_ratios, roots, plain.noise_shape)

    def coordinates_of(self, covariance: Covariance, root: np.ndarray) -> dict[str, float]:
        basis = self.bases.get(covariance.sds)
        return super().coordinates_of(covariance, root if basis is None else np.linalg.solve(basis, root))

    def log_jacobian(self, coordinates: Sequence[Values], theta: Theta) -> Values:
        """With q columns, |∂Σ/∂(log sds, correlations)| ∝ ∏ sd^(q + 1), and B scales volumes by |det B|^(q + 1)."""
        total, at = super().log_jacobian(coordinates, theta), dict(zip(self.names, coordinates))
        shear = self.shear(theta.noise_shape)
        for sds, basis in self.bases.items():
            change = np.linalg.slogdet(basis)[1] + sum(at[name] + shear - theta.log_ratios[name] for name in sds)
            total = total + (len(sds) + 1) * change
        return total
