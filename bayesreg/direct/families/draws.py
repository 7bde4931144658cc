"""A posterior in any family but the plain normal, of a line or of a curve, held as weighted draws."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.weighted import WeightedDraws
from bayesreg.direct.families.base import Given
from bayesreg.direct.families.likelihood import Likelihood, given_at
from bayesreg.direct.families.links import LINKS
from bayesreg.direct.families.predictive import FamilyMixture
from bayesreg.direct.integrators.sobol import run_of
from bayesreg.direct.linear.posterior import linear_values
from bayesreg.direct.marginals import StudentT, WeightedMarginals
from bayesreg.direct.terms.groups import printed_root
from bayesreg.direct.terms.noise import NoiseValues, with_sigma
from bayesreg.direct.terms.smooths import growth, growth_draws
from bayesreg.model.families import IDENTITY
from bayesreg.model.layout import Layout, LinearLayout
from bayesreg.results.route import Marginals, Mode, blocks

# A family's CDF is costly, so the mixture for a new observation has only about so many components.
_COMPONENTS = 1024
# A moment is hardly set by draws unless the tail's order is this far above its own. Below the next, a tail is long.
_ORDER_MARGIN, _LONG_TAIL = 0.3, 3.0


def unseen_variances(model: Layout, rows: Rows, theta: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Points of the printed θ by rows: what new groups, and smooths past their knots, add to the predictor, if any."""
    parts = []
    for grouping in model.pooled:
        own = rows.groups.get(grouping.name)
        if own and (is_new := own.labels.codes_among(grouping.levels) < 0).any():
            parts.append(np.square((own.Z * is_new[:, None]) @ printed_root(grouping, theta)).sum(axis=-1))
    parts += [np.outer(theta[name] ** 2, growth(beyond)) for name, beyond in rows.smooths.items() if beyond]
    return np.sum(parts, axis=0) if parts else None


def possible(model: Layout, predictors: np.ndarray) -> np.ndarray:
    """Beyond the fitted rows, some links can give a mean that cannot be. It then stands at the edge of its range."""
    if model.family.has_sigma:
        return predictors
    if model.link == IDENTITY:
        return np.clip(predictors, 0, 1 if model.family.mean_is_a_probability else np.inf)
    return np.minimum(predictors, 0) if model.link == "log" and model.family.mean_is_a_probability else predictors


@np.errstate(all="ignore")
def observations(
    model: Layout, rows: Rows, predictors: np.ndarray, noise: NoiseValues, weights: np.ndarray
) -> FamilyMixture:
    """From `predictors` with a row for each component. A row whose trials are unknown is given one."""
    rows = rows if rows.trials is None else replace(rows, trials=np.nan_to_num(rows.trials, nan=1))
    given = given_at(model, rows, possible(model, predictors), noise)
    return FamilyMixture(model.family, Given(*(np.atleast_2d(own).T for own in given)), weights)


@np.errstate(over="ignore")
def means_of(model: Layout, predictors: np.ndarray) -> np.ndarray:
    return LINKS[model.link].mean(possible(model, predictors))


def predictions_at_a_mode(
    mode: Mode, rows: Rows, predictor: StudentT, weights: np.ndarray | None
) -> Iterator[tuple[Marginals, Marginals | None]]:
    """A `predictor` that is uncertain is taken at evenly spread quantiles."""
    model, count = mode.model, _COMPONENTS if predictor.scale.any() else 1
    scores, shares = special.ndtri((np.arange(count) + 0.5) / count), np.full(count, 1 / count)
    noise = with_sigma(model, model.printed_theta(np.tile(mode.values, (count, 1))))
    for part in blocks(len(rows), count):
        predictors, observation = predictor.centre[part] + np.outer(scores, predictor.scale[part]), None
        if weights is not None:
            observation = observations(
                model, replace(rows.take(part), weights=weights[part]), predictors, noise, shares
            )
        means = means_of(model, predictors)
        yield (
            StudentT(means[0], predictor.scale[part]) if count == 1 else WeightedMarginals(means.T, shares),
            observation,
        )


class _Predictors(NamedTuple):
    """The `values` have a row for each draw. A row `is_unseen` if it is in a new group, or past a smooth's knots."""

    part: slice
    rows: Rows
    values: np.ndarray
    is_unseen: np.ndarray


class FamilyDraws(WeightedDraws):
    """Under a link, a prediction's mean is on the scale of y. For a binomial it is the probability."""

    @cached_property
    def orders(self) -> np.ndarray:
        if not isinstance(self.model, LinearLayout):
            return super().orders
        orders = np.full(self.model.theta_start, np.inf)
        orders[self.model.flat_columns] = self.df
        return orders

    def _known_predictors(self, rows: Rows, draws: np.ndarray) -> np.ndarray:
        if isinstance(self.model, LinearLayout):
            return linear_values(self.model, rows, draws)
        return super().function_draws(rows, draws)

    def function_draws(self, rows: Rows, draws: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        model, predictors, rng = self.model, self._known_predictors(rows, draws), rng or np.random.default_rng(0)
        theta = model.printed_theta(draws)
        for grouping in model.pooled:
            own = rows.groups.get(grouping.name)
            if own and (is_new := own.labels.codes_among(grouping.levels) < 0).any():
                white = rng.standard_normal((len(draws), grouping.n_columns, len(own.labels.levels)))
                effects = (printed_root(grouping, theta) @ white)[:, :, own.labels.codes[is_new]]
                predictors[:, is_new] += (effects * own.Z[is_new].T).sum(axis=1)
        for name, beyond in rows.smooths.items():
            if beyond:
                predictors += theta[name][:, None] * growth_draws(beyond, len(draws), rng)
        return means_of(self.model, predictors)

    @cached_property
    def _scores(self) -> np.ndarray:
        """One standard normal for each draw. They are spread evenly by weight, and over the order of the draws."""
        order = np.argsort(np.arange(len(self.weights)) * (np.sqrt(5) - 1) / 2 % 1)
        scores = np.empty(len(order))
        scores[order] = special.ndtri(np.clip(np.cumsum(self.weights[order]) - self.weights[order] / 2, 1e-9, 1 - 1e-9))
        return scores

    def _predictors(self, rows: Rows) -> Iterator[_Predictors]:
        """For a few rows at a time."""
        rows, theta = rows.coded_by(self.model.levels), self.model.printed_theta(self.values)
        for part in blocks(len(rows), len(self.weights), 1 << 18):
            piece, is_unseen = rows.take(part), np.zeros(part.stop - part.start, bool)
            values = self._defined(piece, self._known_predictors(piece, self.values))
            if (variances := unseen_variances(self.model, piece, theta)) is not None:
                values, is_unseen = values + np.sqrt(variances) * self._scores[:, None], variances.any(axis=0)
            yield _Predictors(part, piece, values, is_unseen)

    def _marginals(self, values: np.ndarray, orders: np.ndarray | float = np.inf) -> WeightedMarginals:
        orders = np.minimum(orders, self.orders.min())
        is_positive = self.model.link != IDENTITY
        return WeightedMarginals(np.ascontiguousarray(values.T), self.weights, orders, is_positive)

    def predictors(self, rows: Rows) -> Iterator[Marginals]:
        return (replace(self._marginals(own.values), is_positive=False) for own in self._predictors(rows))

    def _orders(self, predictors: _Predictors) -> np.ndarray:
        """Below which each row's mean has moments, as far as the draws can show them.

        Under the log link, a normal effect whose own sd has a long tail gives the mean a longer one.
        """
        orders = np.full(len(predictors.rows), np.inf)
        if self.model.link == "log" and not self.model.family.mean_is_a_probability and predictors.is_unseen.any():
            near, far = self._marginals(predictors.values[:, predictors.is_unseen]).quantiles([0.99, 0.999]).T
            orders[predictors.is_unseen] = np.log(10) / (far - near) - _ORDER_MARGIN
        return orders

    @cached_property
    def _components(self) -> tuple[np.ndarray, np.ndarray]:
        return run_of(self.weights, slice(0, _COMPONENTS))

    @np.errstate(all="ignore")
    def _observations(self, rows: Rows, predictors: np.ndarray, orders: np.ndarray) -> FamilyMixture:
        """From some of the draws, moved to have the spread and the mean of all. A long tail needs them all."""
        (chosen, weights), model = self._components, self.model
        if (orders < _LONG_TAIL).any():
            return replace(observations(model, rows, predictors, self._noise, self.weights), orders=orders)
        centre, gaps = self.weights @ predictors, predictors[chosen] - weights @ predictors[chosen]
        stretch = np.sqrt((self.weights @ np.square(predictors - centre)) / (weights @ np.square(gaps) + 1e-300))
        some = centre + np.minimum(stretch, 2) * gaps
        if model.link != IDENTITY:
            here, above = (weights @ means_of(model, some + step) for step in (0, 1e-4))
            shift = 1e-4 * (self.weights @ means_of(model, predictors) - here) / (above - here)
            some += np.clip(np.nan_to_num(shift), -0.5, 0.5)
        return observations(
            model, rows, some, {name: np.take(own, chosen) for name, own in self._noise.items()}, weights
        )

    def predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        for own in self._predictors(rows):
            observation, orders = None, self._orders(own)
            if weights is not None:
                observation = self._observations(replace(own.rows, weights=weights[own.part]), own.values, orders)
            yield self._marginals(means_of(self.model, own.values), orders), observation

    @np.errstate(all="ignore")
    def log_likelihood(self, rows: Rows, draws: np.ndarray) -> np.ndarray:
        """Of each of some fitted rows, with a column for each draw."""
        noise = with_sigma(self.model, self.model.printed_theta(draws))
        return Likelihood(self.model, rows).log_densities(self._known_predictors(rows, draws), noise).T
