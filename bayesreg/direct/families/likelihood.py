"""The likelihood of some rows, as a function of their predictors and of the noise's parameters.

Predictors have the rows on their last axis. The values of the noise go by name, and have the shape of the other axes.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.families.base import Given, Symmetric
from bayesreg.direct.families.links import LINKS, relinked, room
from bayesreg.direct.families.table import DISTRIBUTIONS
from bayesreg.direct.terms.noise import NoiseValues, relative_sds, scale_of
from bayesreg.direct.theta import Values
from bayesreg.model.families import IDENTITY
from bayesreg.model.layout import Layout

# Differences of the fourth order across this share of the room lose about as much to truncation as to rounding: 1e-12.
DIFFERENCE = 2e-3
# Past this many times the typical y, a family's own parameter makes it all but the family of its limit.
_NEAR_THE_LIMIT = 1e4
# In a family with no such limit, it leaves y a relative sd of 3e-6 here, and the log density few digits.
_PERFECT_FIT = 1e11


class Working(NamedTuple):
    """Each row's log kernel, its slope in the predictor, and minus its curvature, which is the working weight."""

    heights: np.ndarray
    slopes: np.ndarray
    weights: np.ndarray


def _beside_rows(values: Values) -> Values:
    return values[..., None] if isinstance(values, np.ndarray) and values.ndim else values


def _own_parameter(model: Layout, values: NoiseValues) -> Values:
    return _beside_rows(values[model.family.parameter]) if model.family.parameter else np.nan


def possible(model: Layout, predictors: np.ndarray) -> np.ndarray:
    """Some links can give a mean that cannot be. This moves it to the edge of its range."""
    if model.family.has_sigma:
        return predictors
    if model.link == IDENTITY:
        return np.clip(predictors, 0, 1 if model.family.mean_is_a_probability else np.inf)
    return np.minimum(predictors, 0) if model.link == "log" and model.family.mean_is_a_probability else predictors


def given_at(model: Layout, rows: Rows, predictor: np.ndarray, values: NoiseValues) -> Given:
    """The distribution of each row."""
    sd: Values = 1.0
    if model.family.has_sigma:
        sd, relative = _beside_rows(scale_of(model, values)), relative_sds(model, values, rows, predictor)
        sd = sd if relative is None else sd * relative
        sd = sd if rows.weights is None else sd / np.sqrt(rows.weights)
    centre = relinked(predictor, model.link, DISTRIBUTIONS[model.family.name].natural_link)
    return Given(centre, sd, _own_parameter(model, values), 1.0 if rows.trials is None else rows.trials)


class Likelihood:
    """Where the rows are a sample, each stands for so many `counts` in the kernels and their derivatives."""

    def __init__(self, model: Layout, rows: Rows, counts: np.ndarray | None = None) -> None:
        self.model, self.rows, self.counts = model, rows, counts
        self.distribution, self.link = DISTRIBUTIONS[model.family.name], LINKS[model.link]
        self.sides = rows.censored_sides
        self.censored = np.flatnonzero(self.sides)

    def _given(self, predictor: np.ndarray, values: NoiseValues) -> Given:
        return given_at(self.model, self.rows, predictor, values)

    def log_kernels(self, predictor: np.ndarray, values: NoiseValues) -> np.ndarray:
        """Of each row. They are NaN or −∞ where the density is zero."""
        given, y = self._given(predictor, values), self.rows.y
        kernels = self.distribution.log_kernel(y, given)
        if len(self.censored):
            assert isinstance(self.distribution, Symmetric)
            z = ((given.centre - y) / given.sd)[..., self.censored] * self.sides[self.censored]
            kernels[..., self.censored] = self.distribution.log_below(z, given.own)
        return kernels if self.counts is None else kernels * self.counts

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, Values, np.ndarray]:
        """The uncensored values of y, their trials, and how many rows each stands for."""
        y, trials, counts = (
            self.rows.y,
            self.rows.trials,
            (self.sides == 0) * (1.0 if self.counts is None else self.counts),
        )
        if self.model.family.has_sigma:
            return y[:1], 1.0, counts.sum(keepdims=True)
        if trials is not None or not self.model.family.is_discrete or y.max() > len(y):
            return y, 1.0 if trials is None else trials, counts
        tally = np.bincount(y.astype(np.intp), counts)
        return np.flatnonzero(tally).astype(float), 1.0, tally[tally > 0]

    @cached_property
    def _fixed_constant(self) -> Values:
        y, trials, counts = self._distinct
        return (self.distribution.log_constant(y, np.nan, trials) * counts).sum(axis=-1)

    def log_constant(self, values: NoiseValues) -> Values:
        """What the sum of the kernels lacks."""
        if not self.model.family.parameter:
            return self._fixed_constant
        y, trials, counts = self._distinct
        return (self.distribution.log_constant(y, _own_parameter(self.model, values), trials) * counts).sum(axis=-1)

    def total(self, predictor: np.ndarray, values: NoiseValues) -> Values:
        return self.log_kernels(predictor, values).sum(axis=-1) + self.log_constant(values)

    def log_densities(self, predictor: np.ndarray, values: NoiseValues) -> np.ndarray:
        """Of each row."""
        trials = 1.0 if self.rows.trials is None else self.rows.trials
        constants = self.distribution.log_constant(self.rows.y, _own_parameter(self.model, values), trials)
        return self.log_kernels(predictor, values) + np.where(self.sides == 0, constants, 0)

    def units(self, predictor: np.ndarray, values: NoiseValues) -> Values:
        """For each row, a change in its predictor that is large enough to matter."""
        if self.model.family.has_sigma:
            return self._given(predictor, values).sd
        return room(predictor, self.model.link, self.distribution.natural_link)

    def working(self, predictor: np.ndarray, values: NoiseValues, is_rough: bool = False) -> Working:
        """A rough answer has about six digits. A mean on the edge of its range has no slope and no weight."""
        step = DIFFERENCE * self.units(predictor, values)
        if self.model.family.has_sigma:
            step = (predictor + step) - predictor  # So that it is exact, even where y is far from zero.
        here, up, down = (self.log_kernels(own, values) for own in (predictor, predictor + step, predictor - step))
        rise, bend = (up - down) / 2, up + down - 2 * here
        if not is_rough:
            up, down = (self.log_kernels(own, values) for own in (predictor + 2 * step, predictor - 2 * step))
            rise, bend = (4 * rise - (up - down) / 4) / 3, (4 * bend - (up + down - 2 * here) / 4) / 3
        inverse = np.where(step > 1e-150, 1 / step, 0)
        return Working(here, rise * inverse, bend * -(inverse**2))

    def scoring_weights(self, predictor: np.ndarray, values: NoiseValues) -> np.ndarray:
        """Positive weights that are near the working ones at a good fit. Far from one, they do not vanish."""
        weights = self.working(predictor, values, is_rough=True).weights
        at_y = np.abs(self.working(self.link.of_mean(self.first_means), values, is_rough=True).weights)
        return np.fmax(np.abs(weights), 0.1 * at_y if self.model.family.has_sigma else 1e-3 * at_y)

    @cached_property
    def typical_mean(self) -> float:
        """The mean of y, moved a little inside its range."""
        rows, family = self.rows, self.model.family
        if not family.is_discrete:
            return float(rows.y.mean())
        return float((rows.y.sum() + 0.5) / ((len(rows) if rows.trials is None else rows.trials.sum()) + 1))

    @property
    def own_limit(self) -> float:
        """Past this, the family's own parameter counts as infinite."""
        family = self.model.family
        if not family.limit:
            return _PERFECT_FIT
        return _NEAR_THE_LIMIT * (max(self.typical_mean, 1) if family.is_discrete else 1)

    @cached_property
    def first_means(self) -> np.ndarray:
        """Each y as a mean, moved inside the range, for a start."""
        rows, family = self.rows, self.model.family
        if not family.is_discrete:
            return rows.y
        if family.mean_is_a_probability:
            return (rows.y + self.typical_mean) / ((1.0 if rows.trials is None else rows.trials) + 1)
        return rows.y + min(self.typical_mean, 0.5)

    def log_information(self, values: NoiseValues) -> Values:
        """Roughly the log of a typical working weight, up to a constant."""
        model = self.model
        own = values[model.family.parameter] if model.family.parameter else np.nan
        total = self.distribution.log_information(own, self.typical_mean)
        if not model.family.has_sigma:
            return total
        some = self._few_rows
        return total - 2 * np.log(np.atleast_1d(given_at(model, some, some.y, values).sd)).mean(axis=-1)

    @cached_property
    def _few_rows(self) -> Rows:
        return self.rows.take(slice(None, None, len(self.rows) // 32 + 1))
