"""Posteriors of small models in any family, by a dense grid over SciPy's own densities."""

import numpy as np
from scipy import optimize, special, stats

INVERSE_LINKS = {
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
    "log": np.exp,
    "identity": lambda eta: eta,
}
DISTRIBUTIONS = {
    "normal": lambda mean, sigma: stats.norm(mean, sigma),
    "student": lambda mean, sigma, nu: stats.t(nu, mean, sigma),
    "bernoulli": stats.bernoulli,
    "binomial": lambda mean: stats.binom(7, mean),
    "poisson": stats.poisson,
    "negative_binomial": lambda mean, shape: stats.nbinom(shape, shape / (shape + mean)),
    "gamma": lambda mean, shape: stats.gamma(shape, scale=mean / shape),
    "beta": lambda mean, precision: stats.beta(mean * precision, (1 - mean) * precision),
}


def log_densities(distribution, y, lower=-np.inf, upper=np.inf):
    if y <= lower:
        return distribution.logcdf(lower)
    if y >= upper:
        return distribution.logsf(upper)
    return distribution.logpmf(y) if hasattr(distribution.dist, "pmf") else distribution.logpdf(y)


class Grid:
    """`log_density` takes one array for each unbounded coordinate. The nodes spread out as a sinh from its peak."""

    def __init__(self, log_density, start, count, reach=60):
        with np.errstate(all="ignore"):
            found = optimize.minimize(lambda x: -np.nan_to_num(log_density(*x), nan=-1e10), start, method="BFGS")
            steps = np.linspace(-1, 1, count) * np.arcsinh(reach / 1.5)
            sds = 1.5 * np.minimum(np.sqrt(found.hess_inv.diagonal()), 3)
            self.steps, self.axes = steps, [centre + sd * np.sinh(steps) for centre, sd in zip(found.x, sds)]
            self.points = np.meshgrid(*self.axes, indexing="ij", sparse=True)
            widths = np.meshgrid(
                *(sd * np.cosh(steps) * (steps[1] - steps[0]) for sd in sds), indexing="ij", sparse=True
            )
            logs = np.nan_to_num(log_density(*self.points), nan=-np.inf) + sum(map(np.log, widths))
        self.log_integral, self.weights = special.logsumexp(logs), special.softmax(logs)

    def mean(self, values):
        return np.sum(self.weights * np.where(self.weights > 0, values, 0))

    def moments(self, values):
        return self.mean(values), np.sqrt(self.mean((values - self.mean(values)) ** 2))

    def quantiles(self, axis, probs):
        from scipy.interpolate import CubicSpline

        masses = self.weights.sum(axis=tuple(at for at in range(len(self.axes)) if at != axis))
        fine = np.linspace(self.steps[0], self.steps[-1], 4001)
        cdf = CubicSpline(self.steps, masses).antiderivative()(fine)
        return CubicSpline(self.steps, self.axes[axis])(np.interp(probs, np.maximum.accumulate(cdf / cdf[-1]), fine))
