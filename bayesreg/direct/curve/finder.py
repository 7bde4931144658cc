"""The modes of a curve, by a search of all that its data's scales allow."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.direct.curve.density import CurveFit, input_columns
from bayesreg.direct.curve.modes import CurveMode, from_nearby, on_rows, settle
from bayesreg.direct.curve.noise import Whitening
from bayesreg.errors import InputError, locate
from bayesreg.optimise.batch import Points, Separable, descend_together, normal_equations, with_best_linear
from bayesreg.optimise.least_squares import inverse_gram_root
from bayesreg.optimise.mirrors import Image, Mirrors
from bayesreg.optimise.scatter import Scatter
from bayesreg.optimise.search import POLISHED, distinct, sample_of_rows, search

# A mode that is this far below the best, in log density, holds no mass to speak of.
RIVAL_DROP = 12.0
_PRIOR_DRAWS = 32
_MOST_ON_LONG_DATA = 6


def are_firm(problem: Separable, points: Points, variance: float) -> np.ndarray:
    """Whether each point is a peak that falls away in every direction, much as its tangent says that it should."""
    gram, nonlinear = normal_equations(problem, points.values)[0], problem.nonlinear
    if not nonlinear:
        return np.ones(len(gram), bool)
    units = np.nan_to_num(gram.diagonal(axis1=1, axis2=2) ** -0.5, posinf=0)
    scaled = np.nan_to_num(gram * units[:, :, None] * units[:, None], posinf=0, neginf=0)
    cov = np.linalg.inv(scaled + 1e-13 * np.eye(gram.shape[1]))
    moves = (cov / np.sqrt(cov.diagonal(axis1=1, axis2=2))[:, :, None] * units[:, None])[:, nonlinear]
    probes = points.values[:, None] + np.sqrt(variance) * np.hstack([moves, -moves])
    costs = with_best_linear(problem, probes.reshape(-1, gram.shape[1])).costs.reshape(len(gram), -1)
    rises = (costs - points.costs[:, None]) / variance
    is_outside = ((probes < problem.lower) | (probes > problem.upper)).any(axis=2)
    return (is_outside | ((rises > 0.25) & (rises < 6))).all(axis=1)


class Optima(NamedTuple):
    """`modes` holds the best and then the other firm ones. `points` holds every optimum, roughly."""

    modes: list[CurveMode]
    points: np.ndarray

    def joined(self, other: "Optima") -> "Optima":
        return Optima(_without_repeats(self.modes + other.modes), np.vstack([self.points, other.points]))


class Finder:
    """It searches the likelihood of a sample of the rows, with the weights that the `fit` has."""

    def __init__(self, fit: CurveFit) -> None:
        self.fit, chosen = fit, sample_of_rows(fit.targets, len(fit.lower))
        self.is_sampled, self.problem = not isinstance(chosen, slice), on_rows(fit, chosen).separable(1.0)

    @cached_property
    def scatter(self) -> Scatter:
        model, rows = self.fit.model, self.fit.rows
        return Scatter(model, input_columns(model, rows), self.fit.targets, self.problem.linear)

    @cached_property
    def mirrors(self) -> Mirrors:
        return Mirrors(self.problem, self.scatter)

    def _has_images(self, theta: np.ndarray) -> bool:
        """Where the curve is the same along a whole ridge, no two points on it are images of each other."""
        jacobian = self.problem.slopes(theta[None], range(len(theta)))[1][0]
        return bool(self.problem.nonlinear) and np.isfinite(jacobian).all() and inverse_gram_root(jacobian)[1]

    def images(self, theta: np.ndarray) -> list[Image]:
        return self.mirrors.of(theta) if self._has_images(theta) else []

    def preferred(self, theta: np.ndarray) -> np.ndarray:
        """The mirror image to report."""
        return self.mirrors.preferred(theta, self.fit.log_prior) if self._has_images(theta) else theta

    def _undefined(self) -> InputError:
        fit = self.fit
        values = fit.curve.values(np.clip(self.scatter.draws(64, np.random.default_rng(0)) + 1, fit.lower, fit.upper))
        is_bad = ~np.isfinite(values)
        where = locate(fit.rows.labels, np.flatnonzero(is_bad[is_bad.sum(axis=1).argmin()]))
        return InputError(
            f"The curve is undefined or infinite in {where}, for every value of the parameters that was tried. Correct "
            "or remove those rows, or give a start where it is finite."
        )

    def _at_the_priors(self, best: np.ndarray) -> np.ndarray:
        """The best fits with the parameters that have priors held at draws from those, which the data may dispute."""
        fit, rng = self.fit, np.random.default_rng(0)
        guesses = np.where(rng.random((_PRIOR_DRAWS, 1)) < 0.5, best, self.scatter.draws(_PRIOR_DRAWS, rng))
        for at in fit.penalised:
            guesses[:, at] = fit.densities[at].draw(_PRIOR_DRAWS, rng)
        is_free = np.tile(~np.isin(range(len(best)), fit.penalised), (_PRIOR_DRAWS, 1))
        return self._defined(descend_together(self.problem, guesses, 30, 0.01, is_free).ranked()).values

    def _defined(self, points: Points) -> Points:
        """Those whose curve is finite in all the rows, and not only in the sample."""
        points = points.take(slice(_MOST_ON_LONG_DATA)) if self.is_sampled else points
        return points.take(np.isfinite(self.fit.curve.values(points.values)).all(axis=1))

    def optima(self, starts: np.ndarray, count: int = POLISHED) -> Optima:
        """`starts` are rows of guesses besides the search's own."""
        fit, found = self.fit, self._defined(search(self.problem, self.scatter, starts, count)).values
        if not len(found):
            raise self._undefined()
        if not fit.penalised:
            return self.polished(CurveMode.at(fit, found[0]), found)
        # The priors may favour another image, or a place where the likelihood has no peak and the noise is larger.
        images, held = [own.point for own in self.images(found[0])], self._at_the_priors(found[0])
        optima = self.polished(CurveMode.at(fit, found[0]), np.vstack([found, fit.start, *images, held]))
        return optima.joined(self.polished(CurveMode.at(fit, held[0]), held)) if len(held) else optima

    def polished(self, rough: CurveMode, starts: np.ndarray) -> Optima:
        """Under the priors and the noise of a `rough` mode, and on all the rows."""
        fit, problem = rough.fit, rough.fit.separable(rough.sigma)
        if self.is_sampled:
            starts = with_best_linear(problem, starts).ranked().values[:_MOST_ON_LONG_DATA]
        points = distinct(problem, descend_together(problem, starts, 25, 1e-3))
        if not len(points.costs):
            return Optima([], points.values)
        is_firm = are_firm(problem, points, rough.sigma**2)
        is_firm[0] = True
        modes = [settle(fit, own, rough.sigma, from_nearby) for own in points.values[is_firm]]
        highest = max(mode.height for mode in modes)
        for at, mode in enumerate(modes):
            if mode.height > highest - RIVAL_DROP and (image := self.preferred(mode.theta)) is not mode.theta:
                modes[at] = settle(mode.fit, image, mode.sigma, from_nearby)
        return Optima(_without_repeats(modes), points.values)


def _without_repeats(modes: list[CurveMode]) -> list[CurveMode]:
    kept: list[CurveMode] = []
    for mode in sorted(modes, key=lambda own: -round(own.height, 6)):
        near = 0.05 * mode.sds + 1e-7 * np.abs(mode.theta)
        if not any((np.abs(mode.theta - other.theta) <= near).all() for other in kept):
            kept.append(mode)
    return kept


def _in_proportion(fit: CurveFit) -> CurveFit:
    """With the weights that y itself suggests if the noise is nearly all in proportion to the mean."""
    floor = float(np.quantile(np.abs(fit.rows.y[fit.rows.y != 0]), 0.1))
    weighted = CurveFit(fit.model, fit.rows)
    weighted.whitening = Whitening(fit.noise.plain(1 / np.hypot(floor, fit.rows.y)))
    return weighted


def find_optima(fit: CurveFit, count: int = POLISHED) -> tuple[Finder, Optima]:
    """Where the noise changes from row to row, the search is repeated with weights, which may lead elsewhere."""
    finder = Finder(fit)
    first = finder.optima(fit.start[None], count)
    if not (fit.model.is_reweighted or fit.model.noise_formula):
        return finder, first
    finder = Finder(_in_proportion(fit) if fit.model.is_proportional else first.modes[0].fit)
    second = finder.optima(np.vstack([first.modes[0].theta, first.points]), count)
    return finder, first.joined(second)
