"""A non-linear model on its rows: residuals for the optimisers, and the true unnormalised posterior."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.family_noise import Deviance, FamilyNoise
from bayesreg.direct.curve.noise import Noise, at_points
from bayesreg.direct.curve.tape import Curve, tape_for
from bayesreg.direct.priors import density
from bayesreg.direct.terms.noise import NoiseValues, with_sigma
from bayesreg.model import priors
from bayesreg.model.layout import CurveLayout
from bayesreg.optimise.batch import Separable
from bayesreg.optimise.least_squares import Residuals
from bayesreg.results.route import blocks

_FLAT = (priors.Flat, priors.Uniform, priors.HalfFlat)


# The last input of a linear model that is written as a curve. No column's name ends in a space.
OFFSET = "offset "


def input_columns(model: CurveLayout, rows: Rows) -> np.ndarray:
    if OFFSET not in model.inputs:
        return rows.X
    return np.column_stack([rows.X, np.zeros(len(rows)) if rows.offset is None else rows.offset])


def curve_at(model: CurveLayout, rows: Rows) -> Curve:
    return Curve(tape_for(model.tree, model.parameters, model.inputs), input_columns(model, rows))


class CurveFit:
    """Its least squares hold the noise's shape fixed, as `whitening` and `tilt`. At first that is only any weights.

    In another family they are of the `deviance`, once the noise has values. Until then they fit the `targets`.
    """

    def __init__(self, model: CurveLayout, rows: Rows) -> None:
        self.model, self.rows = model, rows
        self.curve, self.targets = curve_at(model, rows), rows.observed_means
        self.noise = Noise(model, rows) if model.is_gaussian else FamilyNoise(model, rows)
        self.deviance: Deviance | None = None
        self.whitening = self.noise.plain
        self.tilt: np.ndarray | None = None
        self.lower, self.upper = np.array(model.bounds).T
        self.is_bounded = any(bounds != (-math.inf, math.inf) for bounds in model.bounds)
        self.densities = [density(prior) for prior in model.priors]
        self.penalised = [at for at, prior in enumerate(model.priors) if not isinstance(prior, _FLAT)]

    def at(self, noise: NoiseValues, fitted: np.ndarray) -> "CurveFit":
        """The same, with the shape that these values of the noise have for this curve."""
        if not self.model.has_noise_shape:
            return self
        moved = copy.copy(self)
        vars(moved).pop("rounding", None)
        moved.whitening, moved.tilt = self.noise.whitening(noise, fitted), self.noise.tilt(noise, fitted)
        if isinstance(self.noise, FamilyNoise):
            moved.deviance = Deviance(self.noise, noise)
        return moved

    @property
    def weighted(self) -> "CurveFit":
        """With plain least squares in place of any deviance."""
        plain = copy.copy(self)
        plain.deviance = None
        return plain

    @cached_property
    def start(self) -> np.ndarray:
        """As given; or typical of the prior; or 1."""
        pairs = zip(self.model.members, self.densities)
        guesses = [density.typical if own.start is None else own.start for own, density in pairs]
        return np.array([1.0 if guess is None else guess for guess in guesses])

    @cached_property
    def rounding(self) -> float:
        """A sum of squares below this is a perfect fit."""
        y = self.whitening(self.targets)
        return 1e-30 * float(y @ y) + 1e-300

    def errors(self, fitted: np.ndarray) -> np.ndarray:
        errors = self.whitening(fitted - self.targets)
        return errors if self.tilt is None else errors - self.tilt

    def rss(self, fitted: np.ndarray) -> float:
        """With the weights, and with no regard to the noise's shape."""
        errors = self.noise.plain(fitted - self.targets)
        return float(errors @ errors)

    def prior_rows(self, theta: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        """The priors' residuals on the scale of the errors, and their slopes."""
        values = np.empty((*theta.shape[:-1], len(self.penalised)))
        slopes = np.zeros((*theta.shape, len(self.penalised)))
        for row, at in enumerate(self.penalised):
            values[..., row], slopes[..., at, row] = self.densities[at].residual(theta[..., at])
        return sigma * values, sigma * slopes

    def slopes(
        self, theta: np.ndarray, sigma: float, wanted: Sequence[int] | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The whitened errors and then the priors' residuals, and their Jacobian, at one θ or at each of some rows."""
        fitted, jacobian = self.curve.slopes(theta, wanted)
        if self.deviance:
            errors, changes = self.deviance(fitted)
            jacobian *= changes[..., None, :]
        else:
            errors, jacobian = self.errors(fitted), self.whitening(jacobian)
        if not self.penalised:
            return errors, jacobian
        values, slopes = self.prior_rows(theta, sigma)
        slopes = slopes if wanted is None else slopes[..., list(wanted), :]
        return np.concatenate([errors, values], axis=-1), np.concatenate([jacobian, slopes], axis=-1)

    def residuals(self, sigma: float) -> Residuals:
        return Residuals(
            lambda theta: self.slopes(theta, sigma, ())[0],
            lambda theta: self.slopes(theta, sigma),
            self.lower,
            self.upper,
            self.rounding,
        )

    def separable(self, sigma: float) -> Separable:
        kinds = (*_FLAT, priors.Normal, priors.HalfNormal)
        linear = self.model.linear_among(at for at, prior in enumerate(self.model.priors) if isinstance(prior, kinds))
        return Separable(
            lambda points, wanted: self.slopes(points, sigma, wanted),
            self.lower,
            self.upper,
            [] if self.deviance else linear,
            len(self.rows),
            self.rounding,
        )

    def log_prior(self, theta: np.ndarray) -> np.ndarray:
        """At each row of θ: −∞ outside the bounds."""
        total = sum(
            (self.densities[at].log_density(theta[:, at]) for at in range(len(self.lower))), np.zeros(len(theta))
        )
        return np.where(((self.lower <= theta) & (theta <= self.upper)).all(axis=1), total, -np.inf)

    def log_noise(self, theta: np.ndarray, noise: NoiseValues) -> np.ndarray:
        """log p(y, noise | θ), at each row of θ with its own values of the noise."""
        total = np.empty(len(theta))
        for part in blocks(len(theta), len(self.rows), 1 << 15):
            own = at_points(noise, part)
            total[part] = np.ravel(self.noise.log_density_at(own, self.curve.values(theta[part])[:, None]))
        return np.where(np.isnan(total), -np.inf, total)

    @np.errstate(all="ignore")
    def log_joint(self, values: np.ndarray) -> np.ndarray:
        """log p(y, parameters) at each row of printed parameters: −∞ where the curve is undefined."""
        theta = values[:, : len(self.lower)]
        total = self.log_noise(theta, with_sigma(self.model, self.model.printed_theta(values))) + self.log_prior(theta)
        return np.where(total < np.inf, total, -np.inf)
