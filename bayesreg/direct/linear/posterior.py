"""The posterior of a linear model: one normal, one Student's t, or a mixture of normals over θ."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.linear import landmarks
from bayesreg.direct.linear.by_importance import ByImportance
from bayesreg.direct.linear.evidence import choose
from bayesreg.direct.linear.propriety import Tails, require_proper
from bayesreg.direct.linear.space import ThetaSpace, theta_at
from bayesreg.direct.linear.weighing import Conjugate, Given, OnGrid, Weighing, conjugate_sigma
from bayesreg.direct.marginals import NormalMixture, StudentT, with_moments
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.solvers.form import Query
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.terms import groups
from bayesreg.direct.theta import Values
from bayesreg.model.layout import LinearLayout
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


def _weigh(space: ThetaSpace, tails: Tails) -> Weighing:
    if not space.names:
        return Given(space)
    if prior := conjugate_sigma(space):
        return Conjugate(space, *prior)
    return OnGrid(space, tails) if space.suits_a_grid else ByImportance(space, tails)


class LinearPosterior(Route):
    """`chosen` holds the values of the "evidence" members of θ, on which all the rest is conditioned."""

    model: LinearLayout

    def __init__(self, solver: Solver) -> None:
        self.solver, self.form, self.model = solver, solver.form, solver.model
        self.tails = require_proper(solver)
        self.chosen, boundary_notes = choose(solver)
        self.space = ThetaSpace(solver, self.model.conditioned(self.chosen) if self.chosen else self.model)
        self.weighing = weighing = _weigh(self.space, self.tails)
        self.components, self.weights, self.df = weighing.components, weighing.weights, weighing.df
        self.heaviest_theta = self.components.theta.take(self.weights.argmax(keepdims=True))
        self.rounding = solver.rounding(self.heaviest_theta)
        self.method, self.error = "evidence" if self.chosen else weighing.method, weighing.error
        self.notes = [*self.tails.notes, *boundary_notes, *weighing.notes]

    @property
    def is_mixture(self) -> bool:
        return isinstance(self.weighing, OnGrid | ByImportance)

    @cached_property
    def _far_points(self) -> Components:
        """Two points far along each heavy ray, a factor e apart."""
        values = groups.theta_values(self.model, self.heaviest_theta, printed=False)
        for name, (low, high) in zip(self.space.names, landmarks.ranges(self.space, [0.0] * len(self.space.names))):
            # The cross-products of several factors resolve a narrower range.
            far = 7 if len(self.model.groupings) > 1 else 12 + min(high - low, 8) / 2
            steps = [ray.get(name, 0) for ray in self.tails.rays]
            values[name] = values[name] * np.exp(np.outer(steps, [far, far + 1]).ravel())
        unknown = {name: values[name] for name in self.space.names}
        return Components(self.solver, theta_at(self.space.model, unknown), 2 * len(self.tails.rays))

    def _orders(self, query: Query, noise: Values = 0.0) -> Values:
        """The order below which each function has moments, from how fast its sd grows along each ray."""
        if not self.tails.rays or not self.is_mixture:
            return self.df
        variance = self._far_points.moments(query)[1] + np.multiply.outer(noise, self._far_points.noise_variance)
        with np.errstate(all="ignore"):
            growth = np.rint(np.log(variance[:, 1::2] / variance[:, ::2]) / 2)
            return np.where(growth > 0, self.tails.orders / growth, np.inf).min(axis=1)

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
        for name in self.model.theta_names:
            if name in self.chosen:
                yield StudentT(np.array([self.printed_chosen[name]]), np.zeros(1))
            else:
                yield self.weighing.marginal(name)

    def predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        rows, components, shares = rows.coded_by(self.model.levels), self.components, self.weights
        if isinstance(self.weighing, OnGrid) and not self.tails.rays and len(rows) >= _MANY_ROWS:
            from bayesreg.direct.linear.thinning import thinned

            components, shares = thinned(components, self.weights, self.weighing.lattice.nodes(), rows, weights)
        for part in components.row_blocks(len(rows)):
            query = self.form.at_rows(rows.take(part))
            mean, variance = components.moments(query)
            observation = None
            if weights is not None:
                noise = np.multiply.outer(components.noise_variance, 1 / weights[part]).T
                order = self._orders(query, 1 / weights[part])
                observation = self._distribution(mean, variance + noise, order, shares)
            yield self._distribution(mean, variance, self._orders(query), shares), observation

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
        columns = [np.broadcast_to(printed[name], n) for name in self.model.theta_names]
        return np.column_stack([Components(self.solver, theta, n).draw(rng), *columns])

    def function_draws(self, rows: Rows, draws: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        values = linear_values(self.model, rows, draws)
        printed = {name: self.theta_draws(name, draws) for name in self.model.theta}
        for grouping in self.model.pooled:
            own = rows.groups.get(grouping.name)
            if own and (is_new := own.labels.codes_among(grouping.levels) < 0).any():
                new, codes = np.unique(own.labels.codes[is_new], return_inverse=True)
                white = rng.standard_normal((len(draws), grouping.n_columns, len(new)))
                effects = groups.printed_root(grouping, printed) @ white
                values[:, is_new] += np.einsum("dci,ic->di", effects[:, :, codes], own.Z[is_new])
        return values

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
        printed = {name: self.theta_draws(name, values) for name in self.model.theta}
        seen = groups.as_priors_see_them(self.model, printed)
        theta = theta_at(self.space.model, {name: seen[name] for name in self.space.names})
        of_theta = self.solver.log_likelihood(theta) + self.space.log_prior(theta) - self.log_normaliser
        return of_theta + Components(self.solver, theta, len(values)).log_density(values[:, : self.model.theta_start])
