"""Coordinates in which a curve's posterior is nearly round, for importance sampling.

A bound that is felt is removed by a log or a logit, and σ is measured against √RSS. A parameter that enters
linearly is measured from its normal posterior given the rest, which straightens the usual banana.
"""

import math

import numpy as np
from scipy import special

from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.curve.modes import CurveMode
from bayesreg.model.priors import InvGammaVariance, LogNormal, Normal
from bayesreg.optimise.least_squares import levenberg_marquardt
from bayesreg.results.route import blocks

# Far out, where a term vanishes, a flat prior gives its coefficient endless volume at a negligible density.
_LOCAL_DROP = 40


class Coordinates:
    """`draws` come from Laplace's posterior."""

    def __init__(self, fit: CurveFit, mode: CurveMode, draws: np.ndarray) -> None:
        self.fit, self.mode, self.draws, self.size = fit, mode, draws, len(fit.lower)
        theta, priors = draws[:, : self.size], fit.model.priors
        felt = ((theta <= fit.lower) | (theta >= fit.upper)).any(axis=0)
        felt |= [isinstance(prior, LogNormal | InvGammaVariance) for prior in priors]
        self.logit, self.log = felt & np.isfinite(fit.upper), felt & np.isinf(fit.upper)
        self.lower, self.width = fit.lower[self.logit], (fit.upper - fit.lower)[self.logit]
        self.linear = fit.model.linear_parameters
        self.reach = np.ones(draws.shape[1])
        self.reach[[at for at, prior in enumerate(priors) if prior.proper and at not in self.linear]] = 8
        self.mirrors: list[np.ndarray] = []
        normals = [priors[at] if isinstance(priors[at], Normal) else None for at in self.linear]
        self.prior_precision = np.array([prior.sd**-2 if prior else 0 for prior in normals])  # type: ignore[attr-defined]
        self.prior_gap = np.array([getattr(prior, "mu", 0) for prior in normals]) - mode.theta[self.linear]

    def guesses(self) -> np.ndarray:
        """Laplace's draws, reflected into the bounds, in these coordinates."""
        points = self.draws.copy()
        theta = points[:, : self.size]
        theta[:, self.log] = np.log(np.abs(theta[:, self.log]))
        theta[:, self.logit] = special.logit(np.abs(((theta[:, self.logit] - self.lower) / self.width + 1) % 2 - 1))
        theta[:, self.linear] = np.random.default_rng(0).standard_normal((len(theta), len(self.linear)))
        points[:, self.size :] = np.log(points[:, self.size :] / math.sqrt(self.mode.rss + self.fit.rounding))
        return points

    def _cross_products(self, theta: np.ndarray) -> np.ndarray:
        """At each θ, those of the linear parameters' columns and of the residual."""
        fit, size = self.fit, len(self.linear) + 1
        steps = np.abs(self.mode.theta) + self.mode.sigma * self.mode.unit_sd
        products = np.empty((len(theta), size, size))
        for part in blocks(len(theta), size * len(fit.rows)):
            base = fit.curve.values(theta[part])
            columns = [
                (fit.curve.values(theta[part] + np.eye(self.size)[at] * steps) - base) / steps[at] for at in self.linear
            ]
            stack = fit.weighted(np.stack([*columns, fit.rows.y - base], axis=1))
            products[part] = stack @ stack.transpose(0, 2, 1)
        return products

    def _given_the_rest(self, products: np.ndarray, sigma: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The linear parameters' posterior: its mean's distance from the mode, and a root of its covariance."""
        scaled = np.nan_to_num(products / sigma[:, None, None] ** 2, posinf=0, neginf=0)
        precision = scaled[:, :-1, :-1] + np.diag(self.prior_precision)
        units = np.sqrt(precision.diagonal(axis1=1, axis2=2)) + 1e-150
        correlation = precision / units[:, :, None] / units[:, None, :] + 1e-12 * np.eye(len(self.linear))
        root = np.linalg.inv(np.linalg.cholesky(correlation)).transpose(0, 2, 1) / units[:, :, None]
        pull = scaled[:, :-1, -1] + self.prior_precision * self.prior_gap
        return np.matvec(root, np.vecmat(pull, root)), root

    def log_density(self, points: np.ndarray) -> np.ndarray:
        """The log posterior density of the points. Their parameters are left in `latest`."""
        fit, values = self.fit, points.copy()
        theta, logits = values[:, : self.size], points[:, : self.size][:, self.logit]
        with np.errstate(all="ignore"):
            jacobian = theta[:, self.log].sum(axis=1)
            jacobian += (np.log(self.width) + special.log_expit(logits) + special.log_expit(-logits)).sum(axis=1)
            theta[:, self.log] = np.exp(theta[:, self.log])
            theta[:, self.logit] = self.lower + self.width * special.expit(logits)
            theta[:, self.linear] = self.mode.theta[self.linear]
            products, sigma = self._cross_products(theta), np.full(len(theta), self.mode.sigma)
            if fit.model.unknown_scales:
                signed = np.column_stack([self._given_the_rest(products, sigma)[0], -np.ones(len(theta))])
                least = np.vecdot(signed, np.matvec(products, signed))
                sigma = values[:, -1] = np.exp(points[:, -1]) * np.sqrt(np.abs(least) + fit.rounding)
                jacobian += np.log(sigma)
            mean, root = self._given_the_rest(products, sigma)
            theta[:, self.linear] += mean + np.matvec(root, points[:, self.linear])
            height = np.nan_to_num(fit.log_joint(theta, sigma) + jacobian, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)
            density = height + np.log(root.diagonal(axis1=1, axis2=2)).sum(axis=1)
            is_local = height > height.max() - _LOCAL_DROP - 2 * self.size
            density = np.where(is_local & (density < np.inf), density, -np.inf)
            density[self._in_a_mirror(theta, density)] = -np.inf
        self.latest = values
        return density

    def _in_a_mirror(self, theta: np.ndarray, density: np.ndarray) -> np.ndarray:
        """Which points are nearer to another mode with the very same curve, such as one with a sign reversed."""
        mode, others = self.mode, np.delete(np.arange(self.size), self.linear)
        unit = (mode.sigma * mode.unit_sd)[others]
        gaps = (theta - mode.theta)[:, others] / unit

        def mirrored() -> np.ndarray:
            planes = (np.reshape(self.mirrors, (-1, self.size)) - mode.theta)[:, others] / unit
            return (gaps @ planes.T > (planes**2).sum(axis=1) / 2).any(axis=1)

        far = np.flatnonzero((np.abs(gaps) > 4).any(axis=1) & ~mirrored() & (density > density.max() - 15))
        for at in far[np.argsort(-density[far])[:4]]:
            end = levenberg_marquardt(self.fit.residuals(mode.sigma), theta[at], 40).x
            is_other = (np.abs(end - mode.theta)[others] > 2 * unit).any()
            if is_other and math.isclose(self.fit.rss(end), mode.rss, rel_tol=1e-7):
                self.mirrors.append(end)
        return mirrored()
