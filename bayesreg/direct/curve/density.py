"""A non-linear model on its rows: residuals for the optimisers, and the true unnormalised posterior."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.tape import Curve, tape_for
from bayesreg.direct.integrators.lattice import highest_node
from bayesreg.direct.integrators.peak import climb
from bayesreg.direct.priors import density, scale_density
from bayesreg.model import priors
from bayesreg.model.layout import CurveLayout
from bayesreg.model.priors import ScalePrior
from bayesreg.optimise.least_squares import Residuals
from bayesreg.results.route import blocks


def curve_at(model: CurveLayout, X: np.ndarray) -> Curve:
    return Curve(tape_for(model.tree, model.parameters, model.inputs), X)


class CurveFit:
    def __init__(self, model: CurveLayout, rows: Rows) -> None:
        self.model, self.rows = model, rows
        self.curve = curve_at(model, rows.X)
        self.roots = None if rows.weights is None else np.sqrt(rows.weights)
        self.lower, self.upper = np.array(model.bounds).T
        self.is_bounded = any(bounds != (-math.inf, math.inf) for bounds in model.bounds)
        self.densities = [density(prior) for prior in model.priors]
        flat = priors.Flat | priors.Uniform | priors.HalfFlat
        self.penalised = [at for at, prior in enumerate(model.priors) if not isinstance(prior, flat)]

    @cached_property
    def start(self) -> np.ndarray:
        """As given; or typical of the prior; or 1."""
        guesses = [own.typical if x is None else x for x, own in zip(self.model.start, self.densities)]
        return np.array([1.0 if guess is None else guess for guess in guesses])

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.roots is None else values * self.roots

    def rss(self, theta: np.ndarray) -> Any:
        """At one θ, or at each row of a matrix of them."""
        with np.errstate(all="ignore"):
            if theta.ndim == 1:
                return float(np.sum(self.weighted(self.curve.values(theta) - self.rows.y) ** 2))
            gaps = (
                self.weighted(self.curve.values(theta[part]) - self.rows.y)
                for part in blocks(len(theta), len(self.rows), 1 << 15)
            )
            return np.concatenate([np.einsum("ij,ij->i", gap, gap) for gap in gaps])

    def prior_rows(self, theta: np.ndarray, sigma: float) -> tuple[np.ndarray, np.ndarray]:
        terms = sigma * np.array([self.densities[at].residual(theta[at]) for at in self.penalised]).reshape(-1, 2)
        return terms[:, 0], np.eye(len(theta))[:, self.penalised] * terms[:, 1]

    def residuals(self, sigma: float) -> Residuals:
        """The weighted errors, then the priors' residuals on the same scale."""

        def values(theta: np.ndarray) -> np.ndarray:
            errors = self.weighted(self.curve.values(theta) - self.rows.y)
            return np.concatenate([errors, self.prior_rows(theta, sigma)[0]]) if self.penalised else errors

        def slopes(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            fitted, jacobian = self.curve.slopes(theta)
            errors, jacobian = self.weighted(fitted - self.rows.y), self.weighted(jacobian)
            if not self.penalised:
                return errors, jacobian
            extra = self.prior_rows(theta, sigma)
            return np.concatenate([errors, extra[0]]), np.concatenate([jacobian, extra[1]], axis=1)

        return Residuals(values, slopes, self.lower, self.upper, self.rounding)

    def best_sigma(self, rss: float) -> float:
        """The mode of σ given the RSS."""
        prior, n = self.model.scales["sigma"], len(self.rows)
        if not isinstance(prior, ScalePrior):
            return float(prior)
        if conjugate := scale_density(prior).conjugate:
            return math.sqrt((rss + 2 * conjugate[1]) / (n + 2 * conjugate[0] + 1))
        marks = [math.log(max(rss, 1e-300) / n) / 2, math.log(scale_density(prior).typical or 1)]

        def log_density(at: Sequence[np.ndarray]) -> Any:
            return self.log_noise(rss, at[0])

        start = highest_node(log_density, [(min(marks) - 3, max(marks) + 3)])
        return math.exp(climb(log_density, start, rounding=1e-14 * n).point[0])

    def log_noise(self, rss: Any, log_sigma: Any) -> Any:
        """The log likelihood, plus the log prior of σ."""
        prior, weights = self.model.scales["sigma"], self.rows.weights
        total = -len(self.rows) * (log_sigma + math.log(2 * math.pi) / 2) - rss * np.exp(-2 * log_sigma) / 2
        total = total + (0 if weights is None else np.log(weights).sum() / 2)
        return total + scale_density(prior).log_density_from_log(log_sigma) if isinstance(prior, ScalePrior) else total

    def log_joint(self, theta: np.ndarray, sigma: Any, rss: Any = None) -> np.ndarray:
        """log p(y, θ, σ) at each row of θ: −∞ outside the bounds, or where the curve is undefined."""
        with np.errstate(all="ignore"):
            total = self.log_noise(self.rss(theta) if rss is None else rss, np.log(sigma))
            total += sum(own.log_density(column) for own, column in zip(self.densities, theta.T))
        inside = ((self.lower <= theta) & (theta <= self.upper)).all(axis=1)
        return np.where(inside & (total < np.inf), total, -np.inf)

    def height(self, theta: np.ndarray) -> float:
        """The log joint density at θ and the best σ for it."""
        rss = self.rss(theta)
        if not rss < math.inf:
            return -math.inf
        rss = max(rss, self.rounding)
        return float(self.log_joint(theta[None], self.best_sigma(rss), np.array([rss]))[0])

    @cached_property
    def rounding(self) -> float:
        """An RSS below this is a perfect fit."""
        y = self.weighted(self.rows.y)
        return 1e-30 * float(y @ y) + 1e-300
