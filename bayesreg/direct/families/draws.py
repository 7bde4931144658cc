"""A posterior in any family but the plain normal, of a line or of a curve, held as weighted draws."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise, starmap

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.weighted import WeightedDraws
from bayesreg.direct.families.base import Given
from bayesreg.direct.families.likelihood import Likelihood, given_at, possible
from bayesreg.direct.families.links import LINKS
from bayesreg.direct.families.predictive import FamilyMixture
from bayesreg.direct.integrators.sobol import run_of
from bayesreg.direct.linear.posterior import linear_draws, linear_values
from bayesreg.direct.marginals import StudentT, WeightedMarginals
from bayesreg.direct.terms.groups import printed_root
from bayesreg.direct.terms.noise import NoiseValues, with_sigma
from bayesreg.direct.terms.smooths import growth
from bayesreg.model.families import IDENTITY
from bayesreg.model.layout import Layout, LinearLayout
from bayesreg.results.route import Marginals, Mode, blocks

# A family's CDF is costly, so the mixture for a new observation has only about so many components.
_COMPONENTS = 1024
# The largest relative error in a mean, and in a variance, at which it is still given.
_MOST_NOISE = {1: 0.2, 2: 0.6}
# A tail is long if it leaves moments only below this order.
_LONG_TAIL = 4.0
# The components stand for all the draws only if they come this near to their sds.
_MOST_CHANGE = 0.05


def unseen_variances(model: Layout, rows: Rows, theta: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """Points of the printed θ by rows: what new groups, and smooths past their knots, add to the predictor, if any."""
    parts = []
    for grouping in model.pooled:
        own = rows.groups.get(grouping.name)
        if own and (is_new := own.labels.codes_among(grouping.levels) < 0).any():
            parts.append(np.square((own.Z * is_new[:, None]) @ printed_root(grouping, theta)).sum(axis=-1))
    parts += [np.outer(theta[name] ** 2, growth(beyond)) for name, beyond in rows.smooths.items() if beyond]
    return np.sum(parts, axis=0) if parts else None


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


class FamilyDraws(WeightedDraws):
    """Under a link, a prediction's mean is on the scale of y. For a binomial it is the probability."""

    rows_for_a_thread = 50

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
        if isinstance(self.model, LinearLayout):
            return means_of(self.model, linear_draws(self.model, rows, draws, rng or np.random.default_rng(0)))
        return means_of(self.model, super().function_draws(rows, draws))

    @cached_property
    def _scores(self) -> np.ndarray:
        """One standard normal for each draw. They are spread evenly by weight, and over the order of the draws."""
        order = np.argsort(np.arange(len(self.weights)) * (np.sqrt(5) - 1) / 2 % 1)
        scores = np.empty(len(order))
        scores[order] = special.ndtri(np.clip(np.cumsum(self.weights[order]) - self.weights[order] / 2, 1e-9, 1 - 1e-9))
        return scores

    def _predictors(self, rows: Rows) -> Iterator[tuple[slice, Rows, np.ndarray]]:
        """For a few rows at a time, with a row for each draw."""
        rows, theta = rows.coded_by(self.model.levels), self.model.printed_theta(self.values)
        for part in blocks(len(rows), len(self.weights), 1 << 18):
            piece = rows.take(part)
            values = self._defined(piece, self._known_predictors(piece, self.values))
            if (variances := unseen_variances(self.model, piece, theta)) is not None:
                values = values + np.sqrt(variances) * self._scores[:, None]
            yield part, piece, values

    def _marginals(
        self, values: np.ndarray, orders: np.ndarray | float, is_positive: bool = False
    ) -> WeightedMarginals:
        return WeightedMarginals(np.ascontiguousarray(values.T), self.weights, orders, is_positive)

    def predictors(self, rows: Rows) -> Iterator[Marginals]:
        return (self._marginals(values, self.orders.min()) for _, _, values in self._predictors(rows))

    @np.errstate(all="ignore")
    def _orders(self, means: np.ndarray) -> np.ndarray:
        """Below which each row's mean has moments, as far as the draws can show them.

        Under the log link, a very uncertain predictor gives the mean a tail so long that a few draws set its moments.
        """
        orders = np.full(means.shape[1], self.orders.min())
        if self.model.link == "log":
            for order, terms in ((2, np.square(means - self.weights @ means)), (1, means)):
                shares = terms * self.weights[:, None]
                orders[~(np.linalg.norm(shares, axis=0) <= _MOST_NOISE[order] * shares.sum(axis=0))] = order
        return orders

    @cached_property
    def _components(self) -> tuple[np.ndarray, np.ndarray]:
        return run_of(self.weights, slice(0, _COMPONENTS))

    @np.errstate(all="ignore")
    def _from_fewer_draws(
        self, rows: Rows, predictors: np.ndarray, means: np.ndarray
    ) -> tuple[FamilyMixture, np.ndarray]:
        """Observations from some draws, moved to have the spread and the mean of all; and each row's stretch."""
        (chosen, weights), model = self._components, self.model
        centre, own_centre = self.weights @ predictors, weights @ predictors[chosen]
        gaps = predictors[chosen] - own_centre
        stretch = np.sqrt(
            (self.weights @ np.square(predictors - centre) + 1e-300) / (weights @ np.square(gaps) + 1e-300)
        )
        some = centre + stretch * gaps
        if model.link != IDENTITY:
            here, above = (weights @ means_of(model, some + step) for step in (0, 1e-4))
            shift = 1e-4 * (self.weights @ means - here) / (above - here)
            some += np.clip(np.nan_to_num(shift), -0.5, 0.5)
        noise = {name: np.take(own, chosen) for name, own in self._noise.items()}
        return observations(model, rows, some, noise, weights), stretch

    @np.errstate(all="ignore")
    def _observations(
        self, rows: Rows, predictors: np.ndarray, means: np.ndarray, orders: np.ndarray
    ) -> list[tuple[slice, FamilyMixture]]:
        """For runs of rows. A row is given all the draws if it has a long tail, or if fewer will not do."""
        whole = replace(observations(self.model, rows, predictors, self._noise, self.weights), orders=orders)
        fewer, stretch = self._from_fewer_draws(rows, predictors, means)
        changes = np.nan_to_num([stretch - 1, fewer.moments()[1] / whole.moments()[1] - 1])
        needs_all = (orders < _LONG_TAIL) | (np.abs(changes) > _MOST_CHANGE).any(axis=0)
        runs = starmap(slice, pairwise([0, *np.flatnonzero(np.diff(needs_all)) + 1, len(rows)]))
        return [(run, (whole if needs_all[run.start] else fewer).take(run)) for run in runs]

    def predictions(self, rows: Rows, weights: np.ndarray | None) -> Iterator[tuple[Marginals, Marginals | None]]:
        for part, piece, predictors in self._predictors(rows):
            means = means_of(self.model, predictors)
            orders = self._orders(means)
            runs: Sequence[tuple[slice, FamilyMixture | None]] = [(slice(None), None)]
            if weights is not None:
                piece = replace(piece, weights=weights[part])
                runs = self._observations(piece, predictors, means, np.minimum(orders, self.df))
            for run, observation in runs:
                yield self._marginals(means[:, run], orders[run], self.model.link != IDENTITY), observation

    @np.errstate(all="ignore")
    def log_likelihood(self, rows: Rows, draws: np.ndarray) -> np.ndarray:
        """Of each of some fitted rows, with a column for each draw."""
        noise = with_sigma(self.model, self.model.printed_theta(draws))
        return Likelihood(self.model, rows).log_densities(self._known_predictors(rows, draws), noise).T
