"""The posterior of a linear model: one normal, one Student's t, or a mixture of normals over θ."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from typing import Any, NamedTuple, SupportsIndex

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.linear import landmarks
from bayesreg.direct.linear.by_importance import ByImportance
from bayesreg.direct.linear.evidence import Chosen, choose
from bayesreg.direct.linear.observations import forecast
from bayesreg.direct.linear.propriety import NEAR_ONE, Tails, require_proper
from bayesreg.direct.linear.space import ThetaSpace, theta_at
from bayesreg.direct.linear.weighing import (
    Conjugate,
    Given,
    KeptPoints,
    OnGrid,
    OnPoints,
    Restored,
    Weighing,
    conjugate_sigma,
)
from bayesreg.direct.linear.wiggles import smooth_notes
from bayesreg.direct.marginals import NormalMixture, StudentT, with_moments
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.solvers.form import Query
from bayesreg.direct.solvers.products import FromTable
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.solvers.summary import Summary
from bayesreg.direct.terms import groups
from bayesreg.direct.terms.smooths import growth_draws
from bayesreg.direct.theta import Values
from bayesreg.model.layout import LinearLayout
from bayesreg.model.noise import RHO
from bayesreg.results.route import Marginals, Route, mask_covariance

_MANY_ROWS = 5000


def linear_values(model: LinearLayout, rows: Rows, values: np.ndarray) -> np.ndarray:
    """The regression function at each of `rows` under each row of parameters, with a new level's effects at zero."""
    first, size = int(model.intercept), len(model.names)
    function = values[:, :first].sum(axis=1, keepdims=True) + values[:, first:size] @ rows.X.T
    for grouping in model.groupings:
        if own := rows.groups.get(grouping.name):
            codes = own.labels.codes_among(grouping.levels)
            effects = values[:, model.effect_spans[grouping.name]].reshape(len(values), grouping.n_columns, -1)
            for at, column in enumerate(own.Z.T):
                function += effects[:, at, codes] * np.where(codes < 0, 0, column)
    return function if rows.offset is None else function + rows.offset


def linear_draws(model: LinearLayout, rows: Rows, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The same, with a draw of each new level's effects, and of each smooth's growth past its knots."""
    values = linear_values(model, rows, draws)
    printed = model.printed_theta(draws)
    for name, beyond in rows.smooths.items():
        if beyond:
            values += printed[name][:, None] * growth_draws(beyond, len(draws), rng)
    for grouping in model.pooled:
        own = rows.groups.get(grouping.name)
        if own and (is_new := own.labels.codes_among(grouping.levels) < 0).any():
            new, codes = np.unique(own.labels.codes[is_new], return_inverse=True)
            white = rng.standard_normal((len(draws), grouping.n_columns, len(new)))
            effects = groups.printed_root(grouping, printed) @ white
            values[:, is_new] += np.einsum("dci,ic->di", effects[:, :, codes], own.Z[is_new])
    return values


def _weigh(space: ThetaSpace, tails: Tails, kept: KeptPoints | None) -> Weighing:
    if kept:
        return Restored(space, tails, kept)
    if not space.names:
        return Given(space)
    if prior := conjugate_sigma(space):
        return Conjugate(space, *prior)
    return OnGrid(space, tails) if space.suits_a_grid else ByImportance(space, tails)


class Finished(NamedTuple):
    """What a posterior found from rows that no summary can stand for, with the cross-products that it still needs."""

    table: FromTable
    chosen: Chosen
    points: KeptPoints | None


class LinearPosterior(Route):
    """`chosen` holds the values of the "evidence" members of θ, on which all the rest is conditioned."""

    model: LinearLayout

    def __init__(self, solver: Solver, finished: Finished | None = None) -> None:
        self.solver, self.form, self.model = solver, solver.form, solver.model
        self.tails = require_proper(solver)
        self.chosen, self._boundary_notes = finished.chosen if finished else choose(solver)
        self.space = ThetaSpace(solver, self.model.conditioned(self.chosen) if self.chosen else self.model)
        self.weighing = weighing = _weigh(self.space, self.tails, finished.points if finished else None)
        self.components, self.weights, self.df = weighing.components, weighing.weights, weighing.df
        self.heaviest_theta = self.components.theta.take(self.weights.argmax(keepdims=True))
        self.rounding = solver.rounding(self.heaviest_theta)
        self.method, self.error = "evidence" if self.chosen else weighing.method, weighing.error

    @classmethod
    def restored(cls, summary: Summary, model: LinearLayout, finished: Finished) -> "LinearPosterior":
        return cls(Solver(summary, model, rows=finished.table), finished)

    def finished(self) -> Finished | None:
        """None where the summary is enough."""
        if self.solver.products is None:
            return None
        every = [self.components, self._far_points] if self.tails.rays and self.is_mixture else [self.components]
        shapes = np.unique(np.vstack([own.noise_shapes for own in every]), axis=0)
        points = KeptPoints.of(self.weighing) if isinstance(self.weighing, OnPoints) else None
        return Finished(FromTable.of(self.solver.products, shapes), Chosen(self.chosen, self._boundary_notes), points)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        """A pickled fit must not carry the training rows away."""
        if finished := self.finished():
            return self.restored, (self.form.summary, self.model, finished)
        return super().__reduce_ex__(protocol)

    @cached_property
    def notes(self) -> list[str]:  # type: ignore[override]
        of_smooths = smooth_notes(self.components, self.weights)
        return [*of_smooths, *self.tails.notes, *self._boundary_notes, *self.weighing.notes]

    @property
    def is_mixture(self) -> bool:
        return isinstance(self.weighing, OnGrid | OnPoints)

    @cached_property
    def _far_points(self) -> Components:
        """Two points far along each heavy ray, a factor e apart."""
        values = groups.theta_values(self.model, self.heaviest_theta, printed=False)
        for name, (low, high) in zip(self.space.names, landmarks.ranges(self.space, [0.0] * len(self.space.names))):
            # Cross-products resolve a narrower range.
            far = 7 if self.solver.uses_cross_products or self.model.serial else 12 + min(high - low, 8) / 2
            steps = [ray.get(NEAR_ONE if name == RHO else name, 0) for ray in self.tails.rays]
            factors = np.exp(np.outer(steps, [far, far + 1]).ravel())
            values[name] = 1 - (1 - values[name]) / factors**2 if name == RHO else values[name] * factors
        unknown = {name: values[name] for name in self.space.names}
        return Components(self.solver, theta_at(self.space.model, unknown), 2 * len(self.tails.rays))

    def _orders_of(self, variances: Callable[[Components], np.ndarray]) -> Values:
        """The order below which each of some quantities has moments, from how fast its sd grows along each ray."""
        if not self.tails.rays or not self.is_mixture:
            return self.df
        with np.errstate(all="ignore"):
            variance = variances(self._far_points)
            growth = np.rint(np.log(variance[:, 1::2] / variance[:, ::2]) / 2)
            return np.where(growth > 0, self.tails.orders / growth, np.inf).min(axis=1)

    def _orders(self, query: Query) -> Values:
        return self._orders_of(lambda far: far.moments(query)[1])

    def _distribution(self, mean: np.ndarray, variance: np.ndarray, order: Values, weights: np.ndarray) -> Marginals:
        if self.is_mixture:
            return NormalMixture(mean, variance, weights, order)
        return StudentT(mean[:, 0], np.sqrt(variance[:, 0]), self.df)

    def _marginals(self, query: Query) -> Iterator[Marginals]:
        for part in self.components.row_blocks(len(query.offset)):
            piece = query.take(part)
            yield self._distribution(*self.components.moments(piece), self._orders(piece), self.weights)

    @cached_property
    def printed_chosen(self) -> dict[str, float]:
        return {name: float(value) for name, value in groups.as_printed(self.model, self.chosen).items()}

    def parameters(self, with_effects: bool = True) -> Iterator[Marginals]:
        effects = [self.form.effects(grouping) for grouping in self.model.groupings] if with_effects else []
        # Where the factorisations are too large to keep, each query makes them anew.
        queries = [self.form.coefficients, *effects]
        for query in queries if self.components.is_cached else [Query.joined(queries)]:
            yield from self._marginals(query)
        for name in self.model.printed_theta_names:
            if name in self.printed_chosen:
                yield StudentT(np.array([self.printed_chosen[name]]), np.zeros(1))
            else:
                yield self.weighing.marginal(name)

    def predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        rows, components, shares = rows.coded_by(self.model.levels), self.components, self.weights
        is_plain = not self.tails.rays and not self.model.has_noise_shape
        if isinstance(self.weighing, OnGrid) and is_plain and len(rows) >= _MANY_ROWS:
            from bayesreg.direct.linear.thinning import thinned

            components, shares = thinned(components, self.weights, self.weighing.lattice.nodes(), rows, weights)
        for part in components.row_blocks(len(rows)):
            at = partial(forecast, rows=rows.take(part), weights=None if weights is None else weights[part])
            mean, variance, noise = at(components)
            observation = None
            if weights is not None:
                order = self._orders_of(lambda far, at=at: np.add(*at(far)[1:]))  # type: ignore[misc]
                observation = self._distribution(mean, variance + noise, order, shares)
            order = self._orders_of(lambda far, at=at: at(far).variance)  # type: ignore[misc]
            yield self._distribution(mean, variance, order, shares), observation

    def combinations(self, weights: np.ndarray, offsets: np.ndarray) -> Iterator[Marginals]:
        query = self.form.combinations(weights)
        return self._marginals(query._replace(offset=query.offset + offsets))

    def coef_centre(self) -> np.ndarray:
        """The coefficients' mean, or where that does not exist the centre of the mixture."""
        return self.form.baseline.coef + self.form.displacement(self.weights @ self.components.means)

    def coef_mean(self) -> np.ndarray:
        centre = self.coef_centre()
        return with_moments(centre, centre, self._orders(self.form.coefficients))[0] if self.tails.rays else centre

    def coef_cov(self) -> np.ndarray:
        cov = self.components.covariance(self.weights) / (1 - 2 / self.df if self.df > 2 else 1)
        sd = with_moments(cov.diagonal(), np.ones(len(cov)), self._orders(self.form.coefficients))[1]
        return mask_covariance(cov, sd)

    def draws(self, n: int, rng: np.random.Generator) -> np.ndarray:
        theta = self.weighing.draw(n, rng)
        printed = groups.theta_values(self.model, theta, printed=True) | self.printed_chosen
        columns = [np.broadcast_to(printed[name], n) for name in self.model.printed_theta_names]
        return np.column_stack([Components(self.solver, theta, n).draw(rng), *columns])

    def function_draws(self, rows: Rows, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return linear_draws(self.model, rows, draws, rng)

    @property
    def log_normaliser(self) -> float:  # type: ignore[override]
        return self.weighing.log_normaliser

    def log_evidence(self) -> float:
        self.require_proper_priors()
        return self.log_normaliser

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The normalised log posterior at each row of parameters, as p(θ | y)·p(the rest | θ, y).

        It is a density of the sds and correlations that the priors are on, even where others are printed.
        """
        seen = groups.as_priors_see_them(self.model, self.model.printed_theta(values))
        theta = theta_at(self.space.model, {name: seen[name] for name in self.space.names})
        of_theta = self.solver.log_likelihood(theta) + self.space.log_prior(theta) - self.log_normaliser
        return of_theta + Components(self.solver, theta, len(values)).log_density(values[:, : self.model.theta_start])
