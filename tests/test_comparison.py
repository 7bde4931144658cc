"""The evidence, exact leave-one-out and the comparison of models."""

import tracemalloc

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesreg as br


def log_score(fit, row):
    """A normal or Student-t predictive's log density, rebuilt from its interval and its sd."""
    band = fit.predict(row, 0.5).iloc[0]
    standard = stats.t(fit._route.df)
    scale = (band.obs_upper - band["mean"]) / standard.ppf(0.75)
    return standard.logpdf((row.y.item() - band["mean"]) / scale) - np.log(scale)


def test_evidence_is_the_t_density_and_the_sum_of_one_step_scores(frame):
    data, prior = frame[:8], br.Normal(0.5, 2, relative=True)
    model = br.Linear("y ~ x", coef=prior, intercept=prior, sigma=br.InvGammaVariance(3, 2))
    X = np.column_stack([np.ones(8), data.x])
    centre, shape = X @ [0.5, 0.5], 2 / 3 * (np.eye(8) + 4 * X @ X.T)
    first = stats.t(6, centre[0], shape[0, 0] ** 0.5).logpdf(data.y[0])
    scores = first + sum(log_score(br.fit(model, data[:i]), data[i : i + 1]) for i in range(1, 8))
    assert_allclose(
        br.fit(model, data).log_evidence,
        [stats.multivariate_t(centre, shape, 6).logpdf(data.y), scores],
        1e-12,
    )


@pytest.fixture
def outlier(frame):
    return pd.concat([frame[:20], frame[20:21].assign(x=40.0, y=-30.0)])


@pytest.mark.parametrize(
    "model",
    [br.Linear("y ~ x"), br.Linear("y ~ x", weights="w"), br.Linear("y ~ x", coef=br.Normal(0, 1), sigma=1)],
)
def test_loo_equals_refits(outlier, model):
    refits = [log_score(br.fit(model, outlier.drop(i)), outlier.loc[[i]]) for i in outlier.index]
    assert_allclose(br.fit(model, outlier).loo().elpd_i, refits, 0, 1e-8)


@pytest.mark.parametrize(
    "model",
    [
        br.Linear("y ~ x", coef=br.Normal(0, 5), sigma=br.HalfCauchy(1)),
        br.Linear("y ~ x + z", coef=br.Normal(0, br.HalfNormal(2))),
        br.Linear("y ~ x + (1|g)", coef=br.Normal(0, 5), group_sd=br.HalfNormal(1), weights="w"),
    ],
)
@pytest.mark.parametrize("has_outlier", [False, True])
def test_loo_over_unknown_scales_equals_refits(frame, outlier, model, has_outlier):
    data = outlier if has_outlier else frame[:21]
    fit = br.fit(model, data)
    refits = [fit.log_evidence - br.fit(model, data.drop(i)).log_evidence for i in data.index]
    assert_allclose(fit.loo().elpd_i, refits, 0, 1e-8)


def test_loo_names_a_row_that_cannot_be_predicted(frame):
    with pytest.raises(br.InputError, match="cannot predict row 7"):
        br.fit(br.Linear("y ~ c"), frame.assign(c=frame.c.mask(frame.index == 7, "lone"))).loo()


def test_loo_on_a_million_rows(rng):
    x = rng.normal(size=10**6)
    y = x + rng.normal(size=10**6)
    fit = br.fit(br.Linear(sigma=br.HalfNormal(1)), (x, y))
    tracemalloc.start()
    loo = fit.loo()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300e6
    assert loo.elpd / 1e6 == pytest.approx(-stats.norm.entropy(), abs=0.003) and loo.p == pytest.approx(3, abs=0.1)


def test_compare_exact_with_psis(frame):
    fits = {terms: br.fit(br.Linear(f"y ~ {terms}", coef=br.Normal(0, 3)), frame) for terms in ("z", "x")}
    fits["sampled"] = br.sample(fits["x"].model, frame, seed=0)
    table = br.compare(fits)
    assert table.index[-1] == "z" and table.loc["x", "log_evidence"] == fits["x"].log_evidence
    assert table.loc["sampled", "elpd"] == pytest.approx(table.loc["x", "elpd"], abs=0.3)
    assert np.isnan(table.loc["sampled", "log_evidence"])
    other = br.fit(br.Linear("y ~ x", coef=br.Normal(0, 3), sigma=1), frame)
    assert br.compare({"x": fits["x"], "other": other}).log_evidence.isna().all()


def test_compare_refuses_other_rows_and_responses(frame):
    base = br.fit(br.Linear("w ~ x"), frame)
    with pytest.raises(br.InputError, match=r"different responses, w and log\(w\)"):
        br.compare({"a": base, "b": br.fit(br.Linear("log(w) ~ x"), frame)})
    with pytest.raises(br.InputError, match="different rows"):
        br.compare({"a": base, "b": br.fit(base.model, frame[1:])})


def test_changed_rows_are_noticed(frame):
    fit, original = br.fit(br.Linear("y ~ x"), frame), frame.copy()
    expected = fit.loo().elpd
    frame.loc[3, "x"] += 1e-3
    with pytest.raises(br.InputError, match="rows have changed"):
        fit.loo()
    assert fit.loo(original).elpd == expected


def test_psis_with_a_row_that_every_draw_fits_alike(frame):
    model = br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 1, "k": 1}, sigma=0.2)
    fit = br.fit(model, frame)
    # At t = 0 the curve is zero, so the row's score is a plain normal density.
    assert fit.loo().elpd_i[0] == pytest.approx(stats.norm.logpdf(frame.rise[0], scale=0.2))
    fit = br.fit(model, frame[1:])
    assert_allclose(fit.loo().elpd_i, az.loo(fit.to_arviz(seed=0)).elpd_i, 1e-12)


def test_the_se_of_loo_is_arvizs(frame):
    fit = br.fit(br.Linear("y ~ x"), frame[:20])
    assert_allclose(fit.loo().se, az.loo(fit.to_arviz(draws=25_000, seed=0)).se, 0.01)


@pytest.mark.parametrize("distance", [10, 30, 100])
@pytest.mark.parametrize("seed", range(3))
def test_loo_of_a_row_that_moves_sigma_off_the_grid(distance, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=200)
    data = pd.DataFrame({"x": x, "y": 1 + 2 * x + rng.normal(size=200) + distance * (np.arange(200) == 7)})
    model = br.Linear("y ~ x", coef=br.Normal(0, 10))
    fit = br.fit(model, data)
    assert fit.loo().elpd_i[7] == pytest.approx(fit.log_evidence - br.fit(model, data.drop(7)).log_evidence, abs=1e-7)


def test_loo_of_a_row_that_hides_a_second_mode(rng):
    # With the outlier, σ is near 30 and the prior is believed. Without it, σ is near 1 and the data are.
    y = rng.normal(size=160) + 100 * (np.arange(160) == 7)
    model = br.Linear("y ~ 1", intercept=br.Normal(30, 1))

    def log_evidence(y):
        log_sigma = np.linspace(-3, 6, 20_000)
        n, variance = len(y), np.exp(2 * log_sigma)
        about_mean = -(n - 1) / 2 * np.log(2 * np.pi * variance) - n * y.var() / variance / 2 - np.log(n) / 2
        heights = about_mean + stats.norm.logpdf(y.mean(), 30, np.sqrt(1 + variance / n))
        return special.logsumexp(heights) + np.log(log_sigma[1] - log_sigma[0])

    fit = br.fit(model, {"y": y})
    assert fit.summary()["mean"]["sigma"] > 20 > 2 > br.fit(model, {"y": np.delete(y, 7)}).summary()["mean"]["sigma"]
    assert_allclose(fit.loo().elpd_i, [log_evidence(y) - log_evidence(np.delete(y, i)) for i in range(160)], 0, 1e-7)
