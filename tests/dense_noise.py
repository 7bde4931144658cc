"""Smooths, changing noise and serial errors as one dense covariance matrix, which shares nothing with the package."""

import itertools

import numpy as np
import pandas as pd
from scipy import special, stats
from scipy.interpolate import CubicSpline


def simulated(seed, n=48, n_series=3, regular=True):
    """Rows in no order. `s` is the series, `g` nests the series, and `h` crosses them."""
    rng = np.random.default_rng(seed)
    gaps = rng.choice([1.0, 1, 1, 2, 3], n) if regular else rng.exponential(size=n) + 0.05
    data = pd.DataFrame({"t": gaps.cumsum(), "s": np.arange(n) * n_series // n, "x": rng.uniform(1, 5, n)})
    data["g"], data["h"], data["c"] = data.s % 4, rng.integers(5, size=n), rng.choice(list("pq"), n)
    data["w"], data["z"] = rng.uniform(0.5, 2, n), rng.normal(size=n)
    errors = np.linalg.cholesky(serial_correlation(data, data, 0.6, 1.0)) @ rng.normal(size=n)
    data["y"] = np.sin(2 * data.x) + data.x / 2 + rng.normal(size=4)[data.g] + 0.2 * np.exp(data.x / 4) * errors
    return data.sample(frac=1, random_state=seed).reset_index(drop=True)


def median_gap(data):
    return np.median(np.concatenate([np.diff(np.sort(own.t)) for _, own in data.groupby("s")]))


def serial_correlation(one, other, rho, step):
    lags = np.abs(np.subtract.outer(one.t.to_numpy(), other.t.to_numpy())) / step
    return np.equal.outer(one.s.to_numpy(), other.s.to_numpy()) * rho ** (lags if rho >= 0 else lags.round())


def spline_kernel(fitted, x, k, period=None):
    """The covariance of a smooth of sd 1 at x, up to its flat part, from SciPy's splines through each knot."""
    if period:
        fitted, x = np.append(fitted % period, [0, period]), x % period
    knots = np.quantile(np.unique(fitted), np.linspace(0, 1, k))
    knots, t = ((own - knots[0]) / (knots[-1] - knots[0]) for own in (knots, x))
    units = np.eye(k - 1)[np.arange(k) % (k - 1)] if period else np.eye(k)
    spline = CubicSpline(knots, units, bc_type="periodic" if period else "natural")
    nodes, weights = special.roots_legendre(2)
    halves = np.diff(knots)[:, None] / 2
    bends = spline((knots[:-1, None] + halves * (1 + nodes)).ravel(), 2) * np.sqrt(halves * weights).reshape(-1, 1)
    inside = np.clip(t, 0, 1)
    root = (spline(inside) + (t - inside)[:, None] * spline(inside, 1)) @ np.linalg.pinv(bends, rcond=1e-11)
    # Past a knot, the curve gains the double integral of white noise, here in small steps.
    u = (np.arange(20_000) + 0.5) / 10_000
    past = np.hstack([np.maximum((side * (t - inside))[:, None] - u, 0) / 100 for side in (-1, 1)])
    return root @ root.T + past @ past.T


def same(values):
    return 1.0 * np.equal.outer(np.asarray(values), np.asarray(values))


def kriged(X, y, function, noise):
    """The log marginal likelihood with flat coefficients, and the mean and variance of the rows after those of y.

    `function` and `noise` are covariances over all the rows. The second variance leaves out the noise.
    """
    n, every = len(y), function + noise
    inverse = np.linalg.inv(every[:n, :n])
    information = X[:n].T @ inverse @ X[:n]
    coef = np.linalg.solve(information, X[:n].T @ inverse @ y)
    residuals, gains = y - X[:n] @ coef, every[n:, :n] @ inverse
    log_dets = np.linalg.slogdet(every[:n, :n])[1] + np.linalg.slogdet(information)[1]
    log_density = -(residuals @ inverse @ residuals + log_dets + (n - X.shape[1]) * np.log(2 * np.pi)) / 2
    left = X[n:] - gains @ X[:n]
    variance = every[n:, n:] - gains @ every[:n, n:] + left @ np.linalg.solve(information, left.T)
    return log_density, X[n:] @ coef + gains @ residuals, variance.diagonal()


def errors_of(data, new, sds, rho):
    """Over both sets of rows. A new row's error is tied to its series only if it comes after all of that."""
    rows, n = pd.concat([data, new]), len(data)
    correlation = serial_correlation(rows, rows, rho, median_gap(data)) if rho else np.eye(len(rows))
    is_free = n + np.flatnonzero(~(new.t > new.s.map(data.groupby("s").t.max())))
    correlation[is_free, :n] = correlation[:n, is_free] = 0
    return correlation * np.outer(sds, sds)


def log_half_t(sd, scale):
    return np.log(2) + stats.t.logpdf(sd, 3, scale=scale)


def by_quadrature(axes, at):
    """`at(*point)` gives a log density, and the means and variances of some quantities. These are theirs over all."""
    logs, means, variances = map(np.array, zip(*itertools.starmap(at, itertools.product(*axes))))
    weights = special.softmax(logs)
    edges = weights.reshape([len(axis) for axis in axes])
    assert max(edges.take([0, -1], axis).sum() for axis in range(len(axes))) < 3e-4
    mean = weights @ means
    log_integral = special.logsumexp(logs) + sum(np.log(axis[1] - axis[0]) for axis in axes)
    return log_integral, mean, np.sqrt(weights @ (variances + (means - mean) ** 2))
