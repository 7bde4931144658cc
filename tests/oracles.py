"""Slow, dense and obvious answers, which share nothing with the package."""

import numpy as np
from numpy.testing import assert_allclose
from scipy import stats


def digits(found, certified):
    return -np.log10(np.max(np.abs(np.asarray(found) - certified) / np.abs(certified)) + 1e-17)


def dense_conditional(design, y, prior_mean, prior_cov, noise_variance):
    """log p(y), and the posterior mean and covariance, by the n×n formulas of a Gaussian process."""
    marginal = design @ prior_cov @ design.T + np.diag(noise_variance)
    gap = y - design @ prior_mean
    solved = np.linalg.solve(marginal, np.column_stack([gap, design @ prior_cov]))
    log_density = -(gap @ solved[:, 0] + np.linalg.slogdet(2 * np.pi * marginal)[1]) / 2
    return (
        log_density,
        prior_mean + prior_cov @ design.T @ solved[:, 0],
        prior_cov - prior_cov @ design.T @ solved[:, 1:],
    )


def dense_mixture(conditional, priors, ranges, nodes=60):
    """Gauss-Legendre over the logs of the scales: log p(y), weights, scales, and conditional means and sds."""
    points, weights = np.polynomial.legendre.leggauss(nodes)
    axes = [np.exp(np.log(low) + (points + 1) / 2 * np.log(high / low)) for low, high in ranges]
    masses = [
        weights / 2 * np.log(high / low) * s * prior.pdf(s) for s, prior, (low, high) in zip(axes, priors, ranges)
    ]
    scales = np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))
    mass = np.prod(np.meshgrid(*masses, indexing="ij"), axis=0).ravel()
    logs, means, covs = zip(*(conditional(*point) for point in scales))
    mass = mass * np.exp(np.array(logs) - max(logs))
    sds = np.sqrt(np.array([cov.diagonal() for cov in covs]))
    return max(logs) + np.log(mass.sum()), mass / mass.sum(), scales, np.array(means), sds


def assert_matches_mixture(posterior, mixture, tolerance=1e-6):
    log_evidence, weights, scales, means, sds = mixture
    summary = posterior.summary()
    centres, spreads = np.hstack([means, scales]), np.hstack([sds, 0 * scales])
    mean = weights @ centres
    sd = np.sqrt(weights @ (spreads**2 + (centres - mean) ** 2))
    assert_allclose((summary["mean"] - mean) / sd, 0, atol=tolerance)
    assert_allclose(summary["sd"], sd, rtol=tolerance)
    for column, prob in (("lower", 0.025), ("median", 0.5), ("upper", 0.975)):
        at = summary[column].to_numpy()[: means.shape[1]]
        assert_allclose(weights @ stats.norm.cdf(at, means, sds), prob, atol=tolerance)
    assert_allclose(posterior.log_evidence, log_evidence, atol=tolerance)


def assert_same_fit(one, other, tolerance=1e-9):
    first, second = one.summary(), other.summary()
    assert list(first.index) == list(second.index)
    assert one.n == other.n
    width = (first["upper"] - first["lower"]).to_numpy()[:, None]
    assert_allclose((first - second).to_numpy() / np.where(width > 0, width, 1), 0, atol=tolerance)
