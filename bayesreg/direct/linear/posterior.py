"""The exact posterior of a linear model: one normal, one Student's t, or a mixture over the scales."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.densities import conjugate_shape_rate, log_scale_density
from bayesreg.direct.lattice import Lattice, integrate
from bayesreg.direct.linear.components import Components
from bayesreg.direct.linear.evidence import choose_scales
from bayesreg.direct.linear.factors import log_likelihood, misfit
from bayesreg.direct.linear.form import Form, Query
from bayesreg.direct.linear.propriety import heavy_rays
from bayesreg.direct.linear.scales import ScaleSpace
from bayesreg.direct.marginals import ConjugateSigma, GriddedScale, NormalMixture, StudentT, with_moments
from bayesreg.model.resolved import ResolvedLinear
from bayesreg.results.route import Marginals, Route, mask_covariance

# A moment this near to diverging is decided by scales past 1e70, and is reported as not existing.
_MOMENT_MARGIN = 0.2
_MANY_ROWS = 5000


def conjugate_sigma(space: ScaleSpace) -> tuple[float, float] | None:
    """The prior's a and b, if σ is the only unknown scale and every other sd is proportional to it."""
    form = space.form
    if space.names != ["sigma"] or form.model.group_scale or not all(block.relative for block in form.blocks):
        return None
    return conjugate_shape_rate(space.scales["sigma"])


class LinearPosterior(Route):
    """`chosen` holds the values of the "evidence" scales, on which all the rest is conditioned."""

    model: ResolvedLinear

    def __init__(self, form: Form) -> None:
        self.form, self.model = form, form.model
        self.rays = heavy_rays(form)
        self.chosen, self.at_zero = choose_scales(form)
        self.space = space = ScaleSpace(form, self.model.scales | self.chosen)
        self.df, self.weights = math.inf, np.ones(1)
        self.lattice: Lattice | None = None
        coordinates: Sequence[Any] = []
        if prior := conjugate_sigma(space):
            self.df = form.free_rows + 2 * prior[0]
            self.sigma = ConjugateSigma(self.df / 2, float(misfit(form, space.point([0.0]))[0]) / 2 + prior[1])
            coordinates = [math.log(self.sigma.rate / self.sigma.shape) / 2]
        elif space.names:
            self.lattice = integrate(space.log_density, space.ranges(), list(map(self._tilt, space.names)))
            coordinates, self.weights = self.lattice.nodes(), self.lattice.weights[self.lattice.kept]
        self.components = Components(form, space.point(coordinates), len(self.weights))
        self.method = "evidence" if self.chosen else "quadrature" if self.lattice else "closed form"
        self.notes = [
            f"The evidence is greatest at the boundary, as {name} goes to zero. It is held at a negligible "
            "value, so the intervals leave out the doubt about it; a prior on it would keep that doubt."
            for name in self.at_zero
        ]

    def _scale_order(self, name: str) -> float:
        return min((rate - _MOMENT_MARGIN for ray, rate in self.rays if ray[name] > 0), default=math.inf)

    def _tilt(self, name: str) -> Any:
        power = sum(self._scale_order(name) > order for order in (1, 2))
        return lambda coordinates: power * self.space.log_scale(name, self.space.point(coordinates))

    @cached_property
    def _far_points(self) -> Components:
        """Two points far along each heavy ray, a factor e apart."""
        peak = int(self.weights.argmax())
        ranges = dict(zip(self.space.names, self.space.ranges([0.0] * len(self.space.names))))
        logs = {}
        for name in self.space.names:
            start = np.broadcast_to(self.space.log_scale(name, self.components.point), len(self.weights))[peak]
            far = 12 + min(ranges[name][1] - ranges[name][0], 8) / 2
            logs[name] = start + np.outer([ray[name] for ray, _ in self.rays], [far, far + 1]).ravel()
        return Components(self.form, self.space.point_at(logs), 2 * len(self.rays))

    def _orders(self, query: Query, noise: Any = 0.0) -> Any:
        """The order below which each function has moments, from how fast its sd grows along each ray."""
        if not self.rays or not self.lattice:
            return self.df
        variance = self._far_points.moments(query)[1] + np.multiply.outer(noise, self._far_points.noise_variance)
        with np.errstate(all="ignore"):
            growth = np.rint(np.log(variance[:, 1::2] / variance[:, ::2]) / 2)
            rates = np.array([rate - _MOMENT_MARGIN for _, rate in self.rays])
            return np.where(growth > 0, rates / growth, np.inf).min(axis=1)

    def _distribution(self, mean: np.ndarray, variance: np.ndarray, order: Any, weights: np.ndarray) -> Marginals:
        if self.lattice:
            return NormalMixture(mean, variance, weights, order)
        return StudentT(mean[:, 0], np.sqrt(variance[:, 0]), self.df)

    def _marginals(self, query: Query) -> Iterator[Marginals]:
        for part in self.components.row_blocks(len(query.offset)):
            piece = query.take(part)
            yield self._distribution(*self.components.moments(piece), self._orders(piece), self.weights)

    def _scale_marginal(self, name: str) -> Marginals:
        if name in self.chosen:
            return StudentT(np.array([self.chosen[name]]), np.zeros(1))
        if self.lattice is None:
            return self.sigma
        lattice = self.lattice
        logs = self.space.log_scale(name, self.space.point(np.ix_(*lattice.axes)))
        weights = lattice.weights.sum(axis=tuple(at for at, size in enumerate(logs.shape) if size == 1), keepdims=True)
        step = max(step for step, size in zip(lattice.steps, logs.shape) if size > 1)
        return GriddedScale(logs[weights > 0], weights[weights > 0], step, self._scale_order(name))

    def parameters(self) -> Iterator[Marginals]:
        yield from self._marginals(self.form.coefficients)
        if self.model.group is not None:
            yield from self._marginals(self.form.effects())
        yield from map(self._scale_marginal, self.model.reported_scales)

    def predictions(
        self, rows: Rows, weights: np.ndarray | None, offsets: np.ndarray | None = None
    ) -> Iterator[tuple[Marginals, Marginals | None]]:
        rows, components, shares = rows.coded_by(self.model.levels), self.components, self.weights
        if self.lattice and not self.rays and len(rows) >= _MANY_ROWS:
            from bayesreg.direct.linear.thinning import thinned

            components, shares = thinned(components, self.weights, self.lattice.nodes(), rows, weights)
        for part in components.row_blocks(len(rows)):
            query = self.form.at_rows(rows.take(part))
            if offsets is not None:
                query = query._replace(offset=query.offset + offsets[part])
            mean, variance = components.moments(query)
            observation = None
            if weights is not None:
                noise = np.multiply.outer(components.noise_variance, 1 / weights[part]).T
                order = self._orders(query, 1 / weights[part])
                observation = self._distribution(mean, variance + noise, order, shares)
            yield self._distribution(mean, variance, self._orders(query), shares), observation

    def combinations(self, weights: np.ndarray, offsets: np.ndarray) -> Iterator[Marginals]:
        form, size = self.form, len(self.form.origin)
        level = weights[:, size:].sum(axis=1) if self.model.fixed_effects else weights[:, : form.lead].sum(axis=1)
        used = np.flatnonzero(weights[:, size:].any(axis=0))
        groups = (np.tile(used, (len(weights), 1)), weights[:, size + used]) if len(used) else ()
        query = form.query(weights[:, form.lead : size], level, *groups)
        return self._marginals(query._replace(offset=query.offset + offsets))

    def coef_centre(self) -> np.ndarray:
        """The coefficients' mean, or where that does not exist the centre of the mixture."""
        return self.form.origin + self.form.displacement(self.weights @ self.components.means)

    def coef_mean(self) -> np.ndarray:
        centre = self.coef_centre()
        return with_moments(centre, centre, self._orders(self.form.coefficients))[0] if self.rays else centre

    def coef_cov(self) -> np.ndarray:
        cov = self.components.covariance(self.weights) / (1 - 2 / self.df if self.df > 2 else 1)
        sd = with_moments(cov.diagonal(), np.ones(len(cov)), self._orders(self.form.coefficients))[1]
        return mask_covariance(cov, sd)

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        coordinates = []
        if self.lattice:
            coordinates = self.lattice.draw(self.space.log_density, n, rng)
        elif self.df < math.inf:
            coordinates = [np.log(self.sigma.rate / rng.gamma(self.sigma.shape, size=n)) / 2]
        point = self.space.point(coordinates)
        scales = [
            np.full(n, self.chosen.get(name) or np.exp(self.space.log_scale(name, point)))
            for name in self.model.reported_scales
        ]
        return np.column_stack([Components(self.form, point, n).draw(rng), *scales])

    def function_draws(self, rows: Rows, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        lead, size = self.form.lead, len(self.form.origin)
        values = draws[:, :lead].sum(axis=1, keepdims=True) + draws[:, lead:size] @ rows.X.T
        if rows.groups is not None:
            codes = rows.groups.codes_among(self.model.levels)
            effects = draws[:, size + np.maximum(codes, 0)]
            if (codes < 0).any() and self.model.group_scale:
                fresh = rng.standard_normal((len(draws), len(rows.groups.levels)))[:, rows.groups.codes[codes < 0]]
                effects[:, codes < 0] = fresh * self.scale_draws(self.model.group_scale, draws)[:, None]
            values += effects
        return values

    @cached_property
    def log_normaliser(self) -> float:  # type: ignore[override]
        if self.lattice:
            return self.lattice.log_integral
        point = self.components.point
        value = float(log_likelihood(self.form, point))
        if self.df < math.inf:
            # The joint density at any σ, over the posterior density there.
            value += log_scale_density(self.space.scales["sigma"], point["sigma"])  # type: ignore[arg-type]
            value -= math.log(2) + self.df / 2 * (math.log(self.df / 2) - 1) - math.lgamma(self.df / 2) - point["sigma"]
        return value

    def log_evidence(self) -> float:
        self.require_proper_priors()
        return float(self.log_normaliser)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The normalised log posterior at each row of parameters, as p(scales | y)·p(the rest | scales, y)."""
        point = self.space.point_at({name: np.log(self.scale_draws(name, values)) for name in self.space.names})
        scales = log_likelihood(self.form, point) + self.space.log_prior(point, of_logs=False) - self.log_normaliser
        rest = values[:, : values.shape[1] - len(self.model.reported_scales)]
        return scales + Components(self.form, point, len(values)).log_density(rest)
