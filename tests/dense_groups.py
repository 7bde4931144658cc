"""Multilevel posteriors from whole matrices and plain importance sampling. They share no algebra with bayesreg."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import linalg, special, stats

import bayesreg as br


@dataclass
class Term:
    """The effects of `columns` ("1" is the intercept) by the levels of `by`, under the package's default priors."""

    by: str
    columns: tuple = ("1",)
    correlated: bool = True

    def pairs(self):
        return list(combinations(range(len(self.columns)), 2)) if self.correlated else []

    def names(self):
        shown = ["Intercept" if column == "1" else column for column in self.columns]
        sds = [f"{self.by}_sd" + ("" if column == "1" else f"[{column}]") for column in self.columns]
        return sds, [f"{self.by}_cor[{shown[i]}, {shown[j]}]" for i, j in self.pairs()]


def values_of(data, columns):
    return np.column_stack([np.ones(len(data)) if column == "1" else data[column] for column in columns])


def indicator_design(data, term, levels):
    """Z, with every level's first column, then every level's second."""
    members = np.asarray(data[term.by])[:, None] == np.asarray(levels)
    return np.hstack([members * column[:, None] for column in values_of(data, term.columns).T])


def given_covariances(data, y, X, terms, covariances, noise_variance):
    """By generalised least squares: log p(y) with flat coefficients, and the mean and covariance of (β, u)."""
    levels = [np.unique(data[term.by]) for term in terms]
    Z = np.hstack([indicator_design(data, term, own) for term, own in zip(terms, levels)])
    G = linalg.block_diag(*(np.kron(cov, np.eye(len(own))) for cov, own in zip(covariances, levels)))
    V = Z @ G @ Z.T + np.diag(noise_variance)
    inverse = np.linalg.inv(V)
    coef_cov = np.linalg.inv(X.T @ inverse @ X)
    coef = coef_cov @ X.T @ inverse @ y
    gain, residual = G @ Z.T @ inverse, y - X @ coef
    log_density = np.linalg.slogdet(2 * np.pi * coef_cov)[1] - np.linalg.slogdet(2 * np.pi * V)[1]
    link = np.vstack([np.eye(len(coef)), -gain @ X])
    cov = link @ coef_cov @ link.T + linalg.block_diag(0 * coef_cov, G - gain @ Z @ G)
    return (log_density - residual @ inverse @ residual) / 2, np.append(coef, gain @ residual), cov


class DenseModel:
    """Flat coefficients and p(σ) = 1/σ. A point is √σ, then each term's √sds and arcsines of correlations."""

    def __init__(self, data, response, plain, terms):
        self.data, self.terms, self.y = data, terms, data[response].to_numpy()
        self.levels = [np.unique(data[term.by]) for term in terms]
        Z = [indicator_design(data, term, own) for term, own in zip(terms, self.levels)]
        self.n_coef, design = len(plain), np.hstack([values_of(data, plain), *Z])
        self.gram, self.pull = design.T @ design, design.T @ (self.y - self.y.mean())
        self.names = ["Intercept", *plain[1:]]
        for term, own in zip(terms, self.levels):
            ends = ["]" if column == "1" else f", {column}]" for column in term.columns]
            self.names += [f"{term.by}[{level}{end}" for end in ends for level in own]
        self.names += ["sigma", *(name for term in terms for part in term.names() for name in part)]

    def _priors(self, points):
        """The log prior of the points, each term's printed covariance, and the printed θ."""
        log_prior, covariances, printed, at = np.log(2 / points[:, 0]), [], [points[:, 0] ** 2], 1
        for term in self.terms:
            size, values = len(term.columns), values_of(self.data, term.columns)
            roots, angles = points[:, at : at + size], points[:, at + size : at + size + len(term.pairs())]
            at += size + len(term.pairs())
            units = [1 if column == "1" else self.data[column].std() for column in term.columns]
            log_prior += np.log(4 * roots * stats.t.pdf(roots**2, 3, scale=self.y.std(ddof=1) / np.array(units))).sum(1)
            correlation = np.tile(np.eye(size), (len(points), 1, 1))
            for (i, j), angle in zip(term.pairs(), angles.T):
                correlation[:, i, j] = correlation[:, j, i] = np.sin(angle)
                log_prior += np.where(abs(angle) < np.pi / 2, np.log(abs(np.cos(angle))), -np.inf)
            if term.pairs():
                # The volumes of the sets of 2 × 2 and of 3 × 3 correlation matrices.
                log_prior += np.where(
                    np.linalg.det(correlation) > 1e-12, -np.log({2: 2, 3: np.pi**2 / 2}[size]), -np.inf
                )
            back = np.eye(size)
            if term.pairs() and term.columns[0] == "1":
                back[0, 1:] = -values[:, 1:].mean(axis=0)
            cov = back @ (correlation * roots[:, :, None] ** 2 * roots[:, None, :] ** 2) @ back.T
            sds = np.sqrt(cov.diagonal(axis1=1, axis2=2))
            printed += [*sds.T, *(cov[:, i, j] / sds[:, i] / sds[:, j] for i, j in term.pairs())]
            covariances.append(cov)
        return log_prior, covariances, np.array(printed).T

    def evaluate(self, points):
        """log p(y, point), and the means and variances of all the parameters given it."""
        with np.errstate(all="ignore"):
            log_prior, covariances, printed = self._priors(points)
        # At a tiny σ, where there is no mass, the sums below are only rounding.
        ok, size = np.isfinite(log_prior) & (points[:, 0] ** 2 > 1e-3 * self.y.std()), len(self.gram)
        variance, root, at = points[ok, 0] ** 4, np.zeros((ok.sum(), size, size)), self.n_coef
        root[:, range(at), range(at)] = 1
        for cov, own in zip(covariances, self.levels):
            values, vectors = np.linalg.eigh(cov[ok])
            block = np.kron(vectors * np.sqrt(abs(values))[:, None], np.eye(len(own)))
            root[:, at : at + block.shape[1], at : at + block.shape[1]], at = block, at + block.shape[1]
        precision = root.mT @ self.gram @ root / variance[:, None, None] + np.diag(np.arange(size) >= self.n_coef)
        cov = root @ np.linalg.inv(precision) @ root.mT
        mean = cov @ self.pull / variance[:, None]
        squares = (len(self.y) * self.y.var() - mean @ self.pull) / variance
        log_det = np.linalg.slogdet(precision)[1] + len(self.y) * np.log(2 * np.pi * variance)
        logs, (means, variances) = np.full(len(points), -np.inf), np.zeros((2, len(points), len(self.names)))
        logs[ok] = log_prior[ok] - (squares + log_det - self.n_coef * np.log(2 * np.pi)) / 2
        mean[:, 0] += self.y.mean()
        means[ok], variances[ok, :size] = np.hstack([mean, printed[ok]]), cov.diagonal(axis1=1, axis2=2)
        return logs, means, variances

    def posterior(self, log2_points):
        """The means and sds by name, the log of the integral, and the number of effective points."""
        start = [self.y.std() ** 0.5 / 1.5]
        spread = [start[0] / 3]
        for term in self.terms:
            roots = [start[0] / (1 if column == "1" else self.data[column].std()) ** 0.5 for column in term.columns]
            start += roots + [0] * len(term.pairs())
            spread += [root / 3 for root in roots] + [0.5] * len(term.pairs())
        centre, shape = np.array(start), np.diag(spread) ** 2
        for seed, power in enumerate([11] * 9 + [13, log2_points]):
            cube = stats.qmc.Sobol(len(centre) + 1, rng=seed).random_base2(power) + 2.0**-31
            white = special.ndtri(cube[:, 1:]) / np.sqrt(stats.chi2.ppf(cube[:, :1], 7) / 7)
            points = centre + white @ np.linalg.cholesky(shape).T
            parts = [self.evaluate(part) for part in np.array_split(points, len(points) // 512)]
            logs, means, variances = map(np.concatenate, zip(*parts))
            logs -= stats.multivariate_t.logpdf(points, centre, shape, 7)
            weights = special.softmax(logs)
            flatter = next(w for k in range(60) if 1 / np.sum((w := special.softmax(0.7**k * logs)) ** 2) > 150)
            centre, shape = flatter @ points, np.cov(points.T, aweights=flatter)
        mean = weights @ means
        table = pd.DataFrame({"mean": mean, "sd": np.sqrt(weights @ (variances + (means - mean) ** 2))}, self.names)
        return table, special.logsumexp(logs) - np.log(len(logs)), 1 / (weights @ weights)


def simulated(seed, n, n_levels, sds):
    """Rows with x and z, a factor for each of `n_levels`, and effects whose sds go by (factor, column)."""
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.normal(2, 1, n), "z": rng.normal(size=n), "w": rng.uniform(0.5, 2, n)})
    for name, count in n_levels.items():
        data[name] = rng.permutation(np.append(np.arange(count), rng.integers(count, size=n - count)))
    data["y"] = 1 + data.x + rng.normal(size=n)
    for (name, column), sd in sds.items():
        data["y"] += sd * rng.normal(size=n_levels[name])[data[name]] * values_of(data, [column])[:, 0]
    return data


# The formula, the data, and the terms.
CASES = {
    "a correlated slope": (
        "y ~ x + (x|a)",
        simulated(1, 90, {"a": 10}, {("a", "1"): 1, ("a", "x"): 0.7}),
        [Term("a", ("1", "x"))],
    ),
    "a correlation near 1": (
        "y ~ x + (x|a)",
        simulated(2, 200, {"a": 12}, {("a", "x"): 2}),
        [Term("a", ("1", "x"))],
    ),
    "crossed, with a variance at zero": (
        "y ~ x + (1|a) + (1|b)",
        simulated(3, 100, {"a": 12, "b": 6}, {("a", "1"): 1}),
        [Term("a"), Term("b")],
    ),
    "independent slopes": (
        "y ~ x + (x + z||a)",
        simulated(4, 100, {"a": 8}, {("a", "1"): 1, ("a", "x"): 0.5}),
        [Term("a", ("1", "x", "z"), correlated=False)],
    ),
    "ten members of θ": (
        "y ~ x + (x + z|a) + (z|b)",
        simulated(5, 240, {"a": 10, "b": 7}, {("a", "1"): 1.5, ("a", "x"): 0.7, ("b", "1"): 1, ("b", "z"): 0.6}),
        [Term("a", ("1", "x", "z")), Term("b", ("1", "z"))],
    ),
}


def gaps(posterior, exact):
    """The largest error in a mean, in sds, and the largest relative error in an sd."""
    summary = posterior.summary().loc[exact.index]
    return abs((summary["mean"] - exact["mean"]) / exact["sd"]).max(), abs(summary["sd"] / exact["sd"] - 1).max()


def calibration_ranks(seed):
    """Draw θ, the effects and y from the prior. Where each true value lies in its posterior should be uniform."""
    rng, data = np.random.default_rng([1, seed]), simulated(seed, 40, {"a": 6, "b": 4}, {})
    sds, correlation = np.abs(rng.normal(size=3)), 2 * rng.beta(2, 2) - 1
    sigma, coef = np.exp(0.3 * rng.normal()), rng.normal(0, 2, 2)
    of_a = rng.multivariate_normal(
        [0, 0], np.array([[1, correlation], [correlation, 1]]) * np.outer(sds[:2], sds[:2]), 6
    )
    of_b = sds[2] * rng.normal(size=4)
    lines = coef + of_a[data.a]
    data["y"] = lines[:, 0] + lines[:, 1] * data.z + of_b[data.b] + sigma * rng.normal(size=40)
    model = br.Linear(
        "y ~ z + (z|a) + (1|b)",
        coef=br.Normal(0, 2),
        intercept=br.Normal(0, 2),
        sigma=br.LogNormal(0, 0.3),
        group_sd=br.HalfNormal(1),
        priors={"a_cor": br.LKJ(2)},
    )
    names = ["Intercept", "z", "a[0]", "a[0, z]", "b[0]", "sigma", "a_sd", "a_sd[z]", "b_sd", "a_cor[Intercept, z]"]
    fit, truths = br.fit(model, data), [*coef, *of_a[0], of_b[0], sigma, *sds, correlation]
    return [1 - fit.derive(f"{name} - ({truth})")["P(> 0)"] for name, truth in zip(names, truths)]
