"""A curve's noise in any family but the plain normal.

Least squares is given deviance residuals, r² = 2·(the row's best log density − its log density). Their sum of squares
is then the true loss, so the search, the profiles and the weak priors all work on the likelihood itself.
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.noise import Noise, Whitening
from bayesreg.direct.families.likelihood import Likelihood
from bayesreg.direct.terms.noise import NoiseValues
from bayesreg.direct.theta import Values
from bayesreg.model.layout import Layout
from bayesreg.model.noise import CV

# A mean is kept this share of its typical size inside its range. Past that its residual goes on in a straight line.
_MARGIN = 1e-9
# Below this, the square root would lose a residual's digits.
_SMALL = 1e-3


class Deviance:
    """The residuals at some values of the noise."""

    def __init__(self, noise: "FamilyNoise", values: NoiseValues) -> None:
        self.noise, self.values, likelihood = noise, values, noise.likelihood
        best = noise.inside(likelihood.rows.observed_means)
        self.has_peak = (likelihood.sides == 0) & (best == likelihood.rows.observed_means)
        # In most families the best mean is y itself, and these steps go nowhere.
        for _ in range(6):
            _, slopes, weights = likelihood.working(best, values)
            reach = likelihood.units(best, values) / 2
            best = best + np.where(self.has_peak & (weights > 0), np.clip(slopes / weights, -reach, reach), 0)
        self.highest = np.where(likelihood.sides == 0, likelihood.log_kernels(best, values), 0)

    def __call__(self, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The residuals, and their slopes in the mean."""
        inside = self.noise.inside(fitted)
        heights, scores, weights = self.noise.likelihood.working(inside, self.values)
        sizes = np.sqrt(2 * np.maximum(self.highest - heights, 0))
        is_small = self.has_peak & (sizes < _SMALL) & (weights > 0)
        slopes = np.where(is_small, np.sqrt(np.abs(weights)), np.abs(scores) / np.maximum(sizes, 1e-150))
        residuals = np.where(is_small, -scores / slopes, -np.sign(scores) * sizes)
        steepest = self.noise.steepest
        return residuals + steepest * (fitted - inside), np.where(inside == fitted, slopes, steepest)


class FamilyNoise(Noise):
    def __init__(self, model: Layout, rows: Rows) -> None:
        super().__init__(model, rows)
        self.likelihood, family = Likelihood(model, rows), model.family
        self.lowest, self.highest, self.steepest = -math.inf, math.inf, 0.0
        if not family.has_sigma:
            margin = _MARGIN * min(self.likelihood.typical_mean, rows.observed_means[rows.y > 0].min(initial=1))
            self.lowest, self.steepest = margin, 1e-3 / margin
        if family.mean_is_a_probability:
            self.highest = 1 - _MARGIN
        if rows.trials is not None:
            self.plain = Whitening(np.sqrt(rows.trials))

    def inside(self, fitted: np.ndarray) -> np.ndarray:
        return np.clip(fitted, self.lowest, self.highest)

    def scale(self, values: NoiseValues) -> Values:
        return 1.0

    def whitening(self, values: NoiseValues, fitted: np.ndarray) -> Whitening:
        """The weights with which plain least squares comes nearest. One at the edge of the range is kept finite."""
        deviance = Deviance(self, values)
        slopes = np.minimum(deviance(self.inside(fitted))[1], 3 * deviance(self.likelihood.first_means)[1])
        return Whitening(np.maximum(slopes, 1e-3 * np.median(slopes)) + 1e-100)

    def tilt(self, values: NoiseValues, fitted: np.ndarray) -> None:
        return None

    def log_density_at(self, values: NoiseValues, fitted: np.ndarray) -> Values:
        return self.likelihood.total(fitted, values) + self.log_prior(values)

    def best(self, fitted: np.ndarray, squares: float) -> dict[str, float]:
        model, fitted = self.model, self.inside(fitted)
        if not model.theta_names:
            return self.given
        own, most = model.family.parameter or "", math.log(self.likelihood.own_limit)

        def log_density(coordinates: Sequence[np.ndarray]) -> Values:
            heights = np.ravel(self.log_density_at(self.at([axis[:, None] for axis in coordinates])[0], fitted))
            # This wall ends a climb to infinity.
            beyond = np.maximum(coordinates[model.theta_names.index(own)] - most, 0) if own in model.theta_names else 0
            return heights - beyond**3

        errors, size = np.abs(self.plain(fitted - self.rows.y)), math.sqrt(np.mean(self.plain(fitted) ** 2)) or 1.0
        spreads = [
            math.sqrt(np.mean(errors**2)),
            *([1.5 * np.median(errors)] if model.family.name == "student" else []),
        ]
        guesses = [{"sigma": sd, CV: sd / size / 3, own: 4.0} for sd in spreads]
        rounding = 1e-15 * (len(errors) + abs(np.ravel(self.likelihood.log_constant(self.given | guesses[0]))[0]))
        return self._highest(log_density, guesses, rounding=10 * rounding)
