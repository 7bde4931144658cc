"""A non-linear model on its rows: residuals for the optimisers, and the true unnormalised posterior."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.curve.tape import Curve, tape_for
from bayesreg.direct.densities import conjugate_shape_rate, log_density, log_scale_density, typical_value
from bayesreg.direct.lattice import maximise
from bayesreg.model import priors
from bayesreg.model.priors import Prior, ScalePrior
from bayesreg.model.resolved import ResolvedCurve
from bayesreg.optimise.least_squares import Residuals
from bayesreg.results.route import blocks


def curve_at(model: ResolvedCurve, X: np.ndarray) -> Curve:
    return Curve(tape_for(model.tree, model.parameters, model.inputs), X)


def prior_residual(prior: Prior, x: float) -> tuple[float, float]:
    """r and its slope, where −log p(x) = r²/2 + a constant. A prior is then one more residual."""
    match prior:
        case priors.Normal(mu, sd):
            return (x - mu) / sd, 1 / sd
        case priors.HalfNormal(scale):
            return x / scale, 1 / scale
        case priors.LogNormal(mu, sd):
            return (np.log(x) - mu) / sd + sd, 1 / (sd * x)
        case priors.Exponential(rate):
            root = np.sqrt(2 * rate * x + 1)
            return root, rate / root
        case priors.HalfCauchy(scale):
            return prior_residual(priors.HalfStudentT(1, scale), x)
        case priors.HalfStudentT(nu, scale):
            root = np.sign(x) * np.sqrt((nu + 1) * np.log1p((x / scale) ** 2 / nu))
            return root, (nu + 1) * x / (nu * scale**2 + x * x) / root if root else (1 + 1 / nu) ** 0.5 / scale
        case priors.InvGammaVariance(a, b):
            excess = b / (a + 0.5) / (x * x) - 1
            half = (excess - np.log1p(excess)) / excess**2 if abs(excess) > 1e-5 else 0.5 - excess / 3
            return -excess * np.sqrt((2 * a + 1) * half), np.sqrt((2 * a + 1) / half) / x
    return 0.0, 0.0


class CurveFit:
    def __init__(self, model: ResolvedCurve, rows: Rows) -> None:
        self.model, self.rows = model, rows
        self.curve = curve_at(model, rows.X)
        self.roots = None if rows.weights is None else np.sqrt(rows.weights)
        self.lower, self.upper = np.array(model.bounds).T
        self.is_bounded = any(bounds != (-math.inf, math.inf) for bounds in model.bounds)
        flat = priors.Flat | priors.Uniform | priors.HalfFlat
        self.penalised = [at for at, prior in enumerate(model.priors) if not isinstance(prior, flat)]

    @cached_property
    def start(self) -> np.ndarray:
        """As given; or typical of the prior; or 1."""
        guesses = [typical_value(p) if x is None else x for x, p in zip(self.model.start, self.model.priors)]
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
        terms = sigma * np.array([prior_residual(self.model.priors[at], theta[at]) for at in self.penalised]).reshape(
            -1, 2
        )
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
        if conjugate := conjugate_shape_rate(prior):
            return math.sqrt((rss + 2 * conjugate[1]) / (n + 2 * conjugate[0] + 1))
        marks = [math.log(max(rss, 1e-300) / n) / 2, math.log(typical_value(prior) or 1)]
        best, _ = maximise(lambda at: self.log_noise(rss, at[0]), [(min(marks) - 3, max(marks) + 3)], [False])
        return math.exp(best[0])

    def log_noise(self, rss: Any, log_sigma: Any) -> Any:
        """The log likelihood, plus the log prior of σ."""
        prior, weights = self.model.scales["sigma"], self.rows.weights
        total = -len(self.rows) * (log_sigma + math.log(2 * math.pi) / 2) - rss * np.exp(-2 * log_sigma) / 2
        total = total + (0 if weights is None else np.log(weights).sum() / 2)
        return total + log_scale_density(prior, log_sigma) if isinstance(prior, ScalePrior) else total

    def log_joint(self, theta: np.ndarray, sigma: Any, rss: Any = None) -> np.ndarray:
        """log p(y, θ, σ) at each row of θ: −∞ outside the bounds, or where the curve is undefined."""
        with np.errstate(all="ignore"):
            total = self.log_noise(self.rss(theta) if rss is None else rss, np.log(sigma))
            total += sum(log_density(prior, column) for prior, column in zip(self.model.priors, theta.T))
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
