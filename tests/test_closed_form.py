"""The conjugate posteriors against mpmath, statsmodels and scikit-learn."""

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracles import dense_conditional, digits
from scipy import stats
from sklearn.linear_model import Ridge

import bayesreg as br

mp.mp.dps = 60


def floats(matrix):
    return np.array(matrix.tolist(), dtype=float).squeeze()


def textbook(X, y, mean, cov, new):
    """With unit noise: the posterior mean and covariance, predictions, the quadratic form and log|V|."""
    X, y, mean, cov, new = (mp.matrix(a.tolist()) for a in (X, y, mean, cov, new))
    posterior_cov = (X.T * X + cov**-1) ** -1
    centre = posterior_cov * (X.T * y + cov**-1 * mean)
    marginal, gap = mp.eye(X.rows) + X * cov * X.T, y - X * mean
    results = centre, posterior_cov, new * centre, new * posterior_cov * new.T, gap.T * marginal**-1 * gap
    return *map(floats, results), float(mp.log(mp.det(marginal)))


@given(st.integers(0, 10**6), st.integers(3, 14), st.integers(2, 9), st.booleans())
def test_dense_priors_match_the_textbook(seed, n, p, conjugate):
    rng = np.random.default_rng(seed)
    X, new, root = rng.normal(1, 2, (n, p)), rng.normal(size=(3, p)), rng.normal(size=(p, p))
    y, mean, cov = rng.normal(3, 2, n), rng.normal(size=p), root @ root.T + 0.1 * np.eye(p)
    sigma, a, b = rng.uniform(0.3, 3, 3)
    prior = br.Normal(mean, cov=cov, relative=conjugate)
    model = br.Linear(coef=prior, intercept=False, sigma=br.InvGammaVariance(a, b) if conjugate else sigma)
    fit = br.fit(model, (X, y))
    centre, unit_cov, predicted, spread, quadratic, log_det = textbook(
        X, y, mean, cov if conjugate else cov / sigma**2, new
    )
    if conjugate:
        shape, rate = a + n / 2, b + quadratic / 2
        variance, standard = rate / shape, stats.t(2 * shape)
        evidence = float(mp.loggamma(shape) - mp.loggamma(a)) + a * np.log(b) - shape * np.log(rate)
        assert_allclose(fit.summary().loc["sigma", "upper"], stats.invgamma(shape, scale=rate).ppf(0.975) ** 0.5, 1e-9)
    else:
        variance, standard = sigma**2, stats.norm()
        evidence = -n * np.log(sigma) - quadratic / sigma**2 / 2
    bands = fit.predict(new, 0.9)
    assert_allclose(fit.coef, centre, 1e-9, 1e-11)
    assert_allclose(fit.cov, unit_cov * variance * standard.var(), 1e-9, 1e-12)
    assert_allclose(fit.summary()["sd"][:p], np.sqrt(unit_cov.diagonal() * variance * standard.var()), 1e-9)
    assert_allclose(
        bands["mean_upper"],
        predicted + standard.ppf(0.95) * np.sqrt(variance * spread.diagonal()),
        1e-9,
        1e-11,
    )
    assert_allclose(
        bands["obs_lower"],
        predicted + standard.ppf(0.05) * np.sqrt(variance * (1 + spread.diagonal())),
        1e-9,
        1e-11,
    )
    assert_allclose(fit.log_evidence, evidence - log_det / 2 - n / 2 * np.log(2 * np.pi), 1e-9)


@pytest.mark.parametrize("weighted", [False, True])
def test_default_model_equals_statsmodels(frame, weighted):
    formula = "y ~ x * z + c"
    peer = smf.wls(formula, frame, weights=frame.w if weighted else 1.0).fit()
    model = br.Linear(formula, weights="w" if weighted else None)
    fit, estimate = br.fit(model, frame), br.mle(model, frame)
    assert_allclose(fit.summary(0.9).loc[peer.params.index, ["lower", "upper"]], peer.conf_int(0.1), 1e-10)
    theirs = peer.get_prediction(frame, weights=frame.w if weighted else None).summary_frame()
    assert_allclose(fit.predict(frame).drop(columns=["mean_sd", "obs_sd"]), theirs.drop(columns="mean_se"), 1e-9)
    assert_allclose(estimate.se[peer.params.index], peer.bse, 1e-10)
    assert_allclose([estimate.rss, estimate.sigma**2], [peer.ssr, peer.ssr / len(frame)], 1e-10)
    assert_allclose(estimate.predict(frame)["mean"], peer.fittedvalues, 1e-10)
    contrast = peer.t_test("x - 2*c[T.q] = 1")
    derived = fit.derive("x - 2*c[T.q] - 1")
    assert_allclose(derived[["lower", "upper"]], contrast.conf_int()[0] - 1, 1e-10)
    assert_allclose(derived["P(> 0)"], stats.t.cdf(contrast.tvalue.item(), peer.df_resid), 1e-10)


@pytest.mark.parametrize("shape", [(50, 4), (10, 40)])
def test_ridge_map_equals_scikit_learn(rng, shape):
    X, y = rng.normal(5, 1, shape), rng.normal(100, 1, shape[0])
    model = br.Linear(coef=br.Normal(0, 2), sigma=0.3)
    peer = Ridge(alpha=0.3**2 / 2**2, solver="svd").fit(X, y)
    assert_allclose(br.find_map(model, (X, y)).coef, [peer.intercept_, *peer.coef_], 1e-8)
    assert "λ = σ²/α² = 0.0225" in repr(model)


def test_ridge_on_wild_columns_keeps_its_digits(rng):
    x = np.linspace(0, 1000, 30)
    X, y = np.vander(x, 6, increasing=True), np.sin(x / 200) + rng.normal(0, 0.1, 30)
    centre, cov, *_ = textbook(X, y, np.zeros(6), np.eye(6), X[:2])
    data, prior = {"x": x, "y": y}, br.Normal(0, 1)
    for sigma in (1, br.LogNormal(0, 1e-6)):
        fit = br.fit(br.Linear("y ~ poly(x, 5, raw=True)", coef=prior, intercept=prior, sigma=sigma), data)
        assert_allclose((fit.coef - centre) / np.sqrt(cov.diagonal()), 0, atol=1e-8)


def test_known_noise_and_priors_by_name(frame):
    model = br.Linear(
        "y ~ x + z",
        coef={"z": br.Normal(1, 0.5), "x": br.Normal(0, 3)},
        intercept=br.Normal(2, 4),
        noise_sd="w",
    )
    design = np.column_stack([np.ones(60), frame.x, frame.z])
    evidence, mean, cov = dense_conditional(design, frame.y, np.array([2, 0, 1]), np.diag([16, 9, 0.25]), frame.w**2)
    fit = br.fit(model, frame)
    assert_allclose([*fit.coef, fit.log_evidence], [*mean, evidence], 1e-10)
    assert_allclose(fit.predict(frame).obs_sd ** 2, np.diag(design @ cov @ design.T) + frame.w**2, 1e-10)
    assert "sigma" not in fit.summary().index
    assert list(fit.predict(frame[["x", "z"]]).columns) == ["mean", "mean_sd", "mean_lower", "mean_upper"]
    assert_allclose(fit.predict(frame[["x", "z"]], noise_sd=frame.w), fit.predict(frame))


def test_nist_linear(reference):
    for name, certified in reference("nist-linear/certified.json").items():
        terms = "." if name == "Longley" else f"poly(x, {certified['degree']}, raw=True)"
        model, path = (
            br.Linear(f"y ~ {terms}", intercept=certified["intercept"]),
            reference(f"nist-linear/{name}.csv"),
        )
        estimate, least = br.mle(model, path), 7 if name == "Filip" else 12
        assert digits(estimate.coef, certified["coef"]) >= least, name
        if certified["residual_sd"]:
            assert digits(br.fit(model, path).coef, certified["coef"]) >= least, name
            assert digits(estimate.se, certified["coef_sd"]) >= least, name
            data = pd.read_csv(path)
            assert digits(br.mle(model, [data[:2], data[2:]]).coef, certified["coef"]) >= least, name


def test_refinement_reaches_an_exact_solve(rng):
    X, y = np.vander(np.linspace(1, 3, 300), 9, increasing=True)[:, 1:], rng.normal(size=300)
    exact = mp.qr_solve(mp.matrix(np.column_stack([np.ones(300), X]).tolist()), mp.matrix(y.tolist()))[0]
    assert digits(br.mle(br.Linear(), (np.tile(X, (40, 1)), np.tile(y, 40))).coef, floats(exact)) > 13


def test_moments_that_do_not_exist():
    three, four = (br.fit(br.Linear(), (np.arange(n), np.arange(n) ** 2)).summary() for n in (3, 4))
    assert np.isnan(three.loc["x0", "mean"]) and np.isinf(three.loc["sigma", "mean"])
    assert four.loc["x0", "mean"] == pytest.approx(3) and np.isinf(four.loc["x0", "sd"])
    assert np.isfinite(three[["lower", "median", "upper"]]).all(axis=None)


def test_derive_from_draws(frame):
    fit = br.fit(br.Linear("y ~ x + z", sigma=1), frame)
    mean, sd = fit.summary().loc["x", ["mean", "sd"]]
    exact = stats.lognorm(sd, scale=np.exp(mean))
    assert_allclose(fit.derive("exp(x)")[:5], [exact.mean(), exact.std(), *exact.ppf([0.025, 0.5, 0.975])], 0.01)
    assert np.isnan(fit.derive(f"1 / (x - {mean})")["mean"])
    with pytest.raises(br.InputError, match="Did you mean 'Intercept'"):
        fit.derive("intercept + 1")


def test_printing(frame):
    fit = br.fit(br.Linear("y ~ `<b>`"), frame.rename(columns={"x": "<b>"}))
    assert all(part in repr(fit) for part in ("closed form", "60 rows", "95% lower", "sigma ~ Jeffreys()"))
    assert "&lt;b&gt;" in fit._repr_html_() and "<b>" not in fit._repr_html_()
    assert "80% interval" in repr(fit.summary(0.8))
