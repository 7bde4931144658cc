"""Posteriors in the other families, against dense quadrature of SciPy's densities."""

import numpy as np
import pandas as pd
import pytest
from dense_families import DISTRIBUTIONS, INVERSE_LINKS, Grid, log_densities
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br

X = np.linspace(-1.5, 1.5, 12)
YES_NO = [0, 0, 1, 0, 0, 1, 0, 1, 1, 1, 0, 1]
COUNTS = [1, 0, 4, 2, 1, 9, 3, 14, 5, 4, 21, 11]
READINGS = [-1.9, -0.4, -1.2, 0.3, -0.6, 4.5, 0.4, 0.2, 1.3, 0.7, 2.1, 1.6]
CASES = {
    "logit": ("bernoulli", "logit", YES_NO),
    "probit": ("bernoulli", "probit", YES_NO),
    "cloglog": ("bernoulli", "cloglog", YES_NO),
    "separated": ("bernoulli", "logit", [0] * 6 + [1] * 6),
    "no events": ("poisson", "log", [0] * 12),
    "binomial": ("binomial", "logit", [0, 1, 1, 3, 2, 2, 5, 4, 6, 5, 7, 7]),
    "risk ratio": ("binomial", "log", [0, 1, 1, 0, 2, 1, 2, 1, 3, 2, 2, 4]),
    "poisson": ("poisson", "log", COUNTS),
    "additive": ("poisson", "identity", [9, 7, 12, 10, 15, 11, 18, 14, 19, 22, 17, 25]),
    "negative binomial": ("negative_binomial", "log", COUNTS),
    "gamma": ("gamma", "log", [0.4, 1.1, 0.7, 0.5, 2.0, 1.2, 2.9, 1.4, 4.4, 2.6, 3.1, 8.0]),
    "beta": ("beta", "logit", [0.12, 0.31, 0.18, 0.42, 0.35, 0.55, 0.44, 0.71, 0.6, 0.83, 0.69, 0.93]),
    "student": ("student", "identity", READINGS),
    "censored": ("normal", "identity", READINGS),
    "censored student": ("student", "identity", READINGS),
}
LIMITS = (-0.5, 2.0)


def model_and_grid(case, is_curve=False):
    """The default priors, as the docs give them. A curve is given the same ones."""
    family, link, y = CASES[case]
    y, trials, limits = np.array(y, float), 7 if family == "binomial" else None, LIMITS if "censored" in case else None
    level = {"log": np.log((y.sum() or 0.5) / 12 / (trials or 1)), "identity": y.mean()}.get(link, 0)
    unit, has_sigma = 2.5 * (y.std(ddof=1) if link == "identity" else 1), family in ("normal", "student")
    sds = [unit, unit / X.std(ddof=1)]

    def distribution(x, a, b, *logs):
        noise = [np.exp(own) for own in logs]
        noise[1:] = [1 + own for own in noise[1:]]
        return DISTRIBUTIONS[family](INVERSE_LINKS[link](a + b * x), *noise)

    def log_density(a, b, *logs):
        total = sum(log_densities(distribution(x, a, b, *logs), own, *limits or ()) for x, own in zip(X, y))
        if family == "student":
            return (
                total
                + stats.gamma.logpdf(1 + np.exp(logs[1]), 2, scale=10)
                + logs[1]
                - stats.gamma.logsf(1, 2, scale=10)
            )
        if has_sigma:
            return total
        return (
            total
            + stats.norm.logpdf(a, level, sds[0])
            + stats.norm.logpdf(b, 0, sds[1])
            + sum(stats.norm.logpdf(own, *((1.5, 2) if family == "negative_binomial" else (2, 3))) for own in logs)
        )

    options = {"family": family, "trials": trials, "censored": limits}
    model = br.Linear("y ~ x", link=link, **options)
    if is_curve:
        mean = {"logit": "expit(a + b*x)", "log": "exp(a + b*x)", "identity": "a + b*x"}[link]
        priors = {} if has_sigma else {"a": br.Normal(level, sds[0]), "b": br.Normal(0, sds[1])}
        model = br.Nonlinear(f"y ~ {mean}", parameters=["a", "b"], priors=priors, **options)
    size = 2 + has_sigma + (family in ("student", "negative_binomial", "gamma", "beta"))
    grid = Grid(log_density, [level, 0, 0, 2][:size], {2: 301, 3: 91, 4: 35}[size])
    return model, pd.DataFrame({"x": X, "y": y}), grid, distribution


@pytest.mark.parametrize(
    ("case", "is_curve"),
    [
        *((case, False) for case in CASES),
        *((case, True) for case in ("logit", "poisson", "gamma", "beta", "student", "censored")),
    ],
)
def test_twelve_rows_match_dense_quadrature(case, is_curve):
    model, data, grid, distribution = model_and_grid(case, is_curve)
    posterior = br.fit(model, data)
    assert posterior.error <= 0.02
    for axis, (name, row) in enumerate(posterior.summary().iterrows()):
        printed = (lambda own: own) if axis < 2 else (lambda own, floor=axis - 2: floor + np.exp(own))
        mean, sd = grid.moments(printed(grid.points[axis]))
        assert abs(row["mean"] - mean) < 0.02 * sd, name
        # The wide prior of a shape gives it a tail that leaves its sd to a few far points.
        if case != "negative binomial" or axis < 2:
            assert row["sd"] == pytest.approx(sd, rel=0.02), name
        wanted = printed(grid.quantiles(axis, [0.025, 0.5, 0.975]))
        assert_allclose(row[["lower", "median", "upper"]], wanted, atol=0.04 * sd, rtol=0, err_msg=name)
    if not model.likelihood.has_sigma:
        assert posterior.log_evidence == pytest.approx(grid.log_integral, abs=0.01)

    predicted = posterior.predict({"x": [0.8]}, prob=0.9).iloc[0]
    with np.errstate(all="ignore"):
        new = distribution(0.8, *grid.points)
        mean, sd = grid.moments(INVERSE_LINKS[CASES[case][1]](grid.points[0] + 0.8 * grid.points[1]))
        assert abs(predicted["mean"] - mean) < 0.02 * sd
        for end, prob in ((predicted.obs_lower, 0.05), (predicted.obs_upper, 0.95)):
            if model.likelihood.is_discrete:
                assert end == round(end)
                assert grid.mean(new.cdf(end - 1)) - 0.002 < prob <= grid.mean(new.cdf(end)) + 0.002
            else:
                assert grid.mean(new.cdf(end)) == pytest.approx(prob, abs=0.002)
