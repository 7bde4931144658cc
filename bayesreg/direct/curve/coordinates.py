"""Coordinates in which one basin of a curve's posterior is nearly round.

The parameters that enter linearly have none: given the rest they are normal, and the closed form integrates them out.
A bound is removed by a log or a logit, and σ is measured against the spread of the residuals.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.curve.modes import CurveMode
from bayesreg.direct.curve.noise import at_points
from bayesreg.direct.curve.survey import Basin
from bayesreg.direct.integrators.sobol import sobol_points
from bayesreg.direct.solvers.kernels import solve_lower, solve_transposed
from bayesreg.direct.terms.noise import NoiseValues
from bayesreg.model.priors import Normal
from bayesreg.results.route import blocks

# No sd of a log or a logit is taken to be larger than this, at first.
_WIDEST_LOG = 1.5
_FEW = 6


class _Closed(NamedTuple):
    """The linear parameters' normal posterior given the rest, with the points on the last axis.

    Its precision is lower·lowerᵀ, and its mean is the mode's value plus lower⁻ᵀ·pull.
    """

    lower: np.ndarray
    pull: np.ndarray


class _Evaluated(NamedTuple):
    """`theta` has the mode's linear parameters."""

    theta: np.ndarray
    noise: NoiseValues
    linear: _Closed
    log_density: np.ndarray


def _cholesky(matrices: np.ndarray) -> np.ndarray:
    """On the first two axes, with NaN for one that is not positive definite."""
    lower = np.zeros(matrices.shape)
    for at in range(len(matrices)):
        column = matrices[at:, at] - np.einsum("ikn,kn->in", lower[at:, :at], lower[at, :at])
        lower[at:, at] = column / np.sqrt(column[0])
    return lower


class Coordinates:
    """The non-linear parameters, whitened at the basin's highest peak, and then the unknown members of the noise."""

    def __init__(self, basin: Basin) -> None:
        self.basin, self.mode, self.fit = basin, basin.peaks[0], basin.peaks[0].fit
        model, mode = self.fit.model, self.mode
        self.linear = model.linear_parameters
        self.free = [at for at in range(len(mode.theta)) if at not in self.linear]
        lower, self.upper = self.fit.lower[self.free], self.fit.upper[self.free]
        self.lower = np.where(basin.is_skewed[self.free] & np.isinf(lower), 0, lower)
        self.is_logit = np.isfinite(self.upper)
        self.is_log = np.isfinite(self.lower) & ~self.is_logit
        normals = [prior if isinstance(prior := model.priors[at], Normal) else None for at in self.linear]
        self.prior_precision = np.array([own.sd**-2 if own else 0.0 for own in normals])
        self.prior_gap = np.array([own.mu if own else 0.0 for own in normals]) - mode.theta[self.linear]
        has_sigma = "sigma" in model.theta_names and not model.is_proportional
        # Many parameters all widen with σ, which no proposal would learn, so they are measured in its units instead.
        # So are those of another family, where the closed form takes none of them out.
        self.is_stretched = has_sigma and (len(self.free) > _FEW or not model.is_gaussian)
        self.is_sheared = has_sigma and not self.is_stretched
        self.centre, self.root = self._unbounded(mode), np.eye(len(self.free))
        scaled = mode.sigma * mode.root[self.free] / np.exp(self._bounded(self.centre[:, None])[1])
        if self.free:
            # The covariance SSᵀ, shrunk as if each log had a normal prior.
            wide = scaled[self.is_log | self.is_logit] / _WIDEST_LOG
            shrunk = np.linalg.solve(np.linalg.cholesky(np.eye(len(mode.theta)) + wide.T @ wide), scaled.T)
            upper = np.linalg.qr(shrunk, mode="r")
            self.root = upper.T * np.sign(upper.diagonal())

    def _unbounded(self, mode: CurveMode) -> np.ndarray:
        """A peak on a bound is moved inside."""
        margin = np.minimum(mode.sds[self.free], self.upper - self.lower) / 4
        theta = mode.theta[self.free]
        theta = np.where(
            theta <= self.lower, self.lower + margin, np.where(theta >= self.upper, self.upper - margin, theta)
        )
        share = (theta - self.lower) / (self.upper - self.lower)
        return np.where(self.is_logit, special.logit(share), np.where(self.is_log, np.log(theta - self.lower), theta))

    def _bounded(self, unbounded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Columns of the non-linear parameters, and the log of the slope of each."""
        theta, log_slopes = unbounded.copy(), np.zeros(unbounded.shape)
        logs, logits = unbounded[self.is_log], unbounded[self.is_logit]
        widths = (self.upper - self.lower)[self.is_logit, None]
        theta[self.is_log], log_slopes[self.is_log] = self.lower[self.is_log, None] + np.exp(logs), logs
        theta[self.is_logit] = self.lower[self.is_logit, None] + widths * special.expit(logits)
        log_slopes[self.is_logit] = np.log(widths) + special.log_expit(logits) + special.log_expit(-logits)
        return theta, log_slopes

    def of(self, mode: CurveMode) -> np.ndarray:
        noise = self.fit.noise.coordinates_of(mode.noise)
        if self.is_sheared:
            noise[0] = 0.0
        return np.append(np.linalg.solve(self.root, self._unbounded(mode) - self.centre), noise)

    def _cross_products(self, theta: np.ndarray, noise: NoiseValues) -> tuple[np.ndarray, np.ndarray]:
        """Those of the linear parameters' whitened columns and of the residual, and the whitening's log determinant."""
        fit, size = self.fit, len(self.linear) + 1
        products, log_det = np.empty((len(theta), size, size)), np.empty(len(theta))
        for part in blocks(len(theta), size * len(fit.rows), 1 << 15):
            fitted, columns = fit.curve.slopes(theta[part], self.linear)
            own = at_points(noise, part)
            whitening = fit.noise.whitening(own, fitted[:, None])
            white = whitening(np.concatenate([columns, fit.rows.y - fitted[:, None]], axis=1))
            products[part], log_det[part] = white @ white.mT, np.ravel(whitening.log_det)
        return np.ascontiguousarray(products.transpose(1, 2, 0)), log_det

    def _closed_form(self, products: np.ndarray, variance: np.ndarray | float) -> tuple[_Closed, np.ndarray]:
        """With the least sum of squares over the variance, less the priors' at the mode's values."""
        precision, each = products[:-1, :-1] / variance, np.arange(len(self.linear))
        precision[each, each] = precision[each, each] * (1 + 1e-14) + self.prior_precision[:, None]
        lower = _cholesky(precision)
        pull = solve_lower(lower, products[:-1, -1] / variance + (self.prior_precision * self.prior_gap)[:, None])
        return _Closed(lower, pull), products[-1, -1] / variance - (pull * pull).sum(axis=0)

    def _evaluate(self, points: np.ndarray) -> _Evaluated:
        fit, size, mode = self.fit, len(self.free), self.mode
        stretch = np.exp(points[size]) / mode.noise["sigma"] if self.is_stretched else 1.0
        own, log_slopes = self._bounded(self.centre[:, None] + self.root @ points[:size] * stretch)
        theta = np.tile(mode.theta, (points.shape[1], 1))
        theta[:, self.free] = own.T
        noise, log_jacobian = fit.noise.at(list(points[size:]))
        if fit.model.is_gaussian:
            products, log_det = self._cross_products(theta, noise)
            if self.is_sheared:
                least = self._closed_form(products, mode.sigma**2)[1] + self.prior_precision @ self.prior_gap**2
                spread = mode.sigma * np.sqrt(np.abs(least) / len(fit.rows) + 1e-2)
                noise, log_jacobian = fit.noise.at([points[size] + np.log(spread), *points[size + 1 :]])
            variance = np.square(fit.noise.scale(noise))
            linear, squares = self._closed_form(products, variance)
            total = fit.noise.log_density(noise, squares * variance, log_det)
            total += len(self.linear) * np.log(2 * np.pi) / 2 - np.log(linear.lower.diagonal()).sum(axis=1)
        else:
            linear, total = (
                _Closed(np.empty((0, 0, len(theta))), np.empty((0, len(theta)))),
                fit.log_noise(theta, noise),
            )
        total += fit.log_prior(theta)
        total += log_jacobian + log_slopes.sum(axis=0) + size * np.log(stretch) + np.log(self.root.diagonal()).sum()
        total += self.basin.region.log_share(theta)
        return _Evaluated(theta, noise, linear, np.where(self._is_within_limits(theta, linear), total, -np.inf))

    def _is_within_limits(self, theta: np.ndarray, linear: _Closed) -> np.ndarray:
        """Where a term vanishes, a flat prior would give its coefficient endless volume at a negligible density."""
        lower, upper = self.basin.limits.T
        is_within = ((lower <= theta) & (theta <= upper))[:, self.free].all(axis=1)
        widths = (upper - lower)[self.linear]
        if np.isfinite(widths).any():
            gaps = solve_transposed(linear.lower, linear.pull).T
            is_within &= ((np.abs(gaps) < widths) & (linear.lower.diagonal() * widths > 1)).all(axis=1)
        return is_within

    def log_density(self, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """log p(y, coordinates), times their share in the basin."""
        points = np.array(coordinates)
        parts = blocks(points.shape[1], (len(self.linear) + 1) ** 2, 1 << 20)
        return np.concatenate([self._evaluate(points[:, part]).log_density for part in parts])

    def with_parameters(self, points: np.ndarray, start: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The log density, and a row for each printed parameter, with the linear ones drawn given the rest."""
        # These axes of the Sobol sequence come after any that the points themselves may have used.
        first, logs, rows = len(points) + 2, [], []
        normals = special.ndtri(sobol_points(start + points.shape[1], first + len(self.linear), seed)[start:, first:].T)
        for part in blocks(points.shape[1], (len(self.linear) + 1) ** 2, 1 << 20):
            theta, noise, linear, log_density = self._evaluate(points[:, part])
            theta[:, self.linear] += solve_transposed(linear.lower, linear.pull + normals[:, part]).T
            rows.append(np.vstack([theta.T, *self.fit.noise.printed(noise)]))
            logs.append(np.where(np.isfinite(log_density) & np.isfinite(rows[-1]).all(axis=0), log_density, -np.inf))
        return np.concatenate(logs), np.hstack(rows)
