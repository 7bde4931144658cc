"""Kinds of fault that users meet in regression tools."""

import arviz as az
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesreg as br

LINE = br.Linear("y ~ x")


@pytest.mark.parametrize("shift", [0, 2.0**31])
def test_band_is_narrowest_at_the_centre_wherever_that_is(rng, shift):
    x, y = np.round(np.linspace(80, 100, 50) * 1024) / 1024, rng.normal(size=50)
    grid = np.arange(80.0, 101)
    bands = br.fit(br.Linear("y ~ x", sigma=2), {"x": x + shift, "y": y}).predict({"x": grid + shift})
    assert grid[bands.obs_sd.argmin()] == 90
    assert_allclose(bands.obs_sd.min() ** 2, 4 * (1 + 1 / 50), 1e-12)
    assert_allclose(bands["mean"], np.polyval(np.polyfit(x, y, 1), grid), atol=1e-12)


@pytest.mark.parametrize("ridge", [False, True])
def test_each_band_covers_what_it_claims_with_five_rows(rng, ridge):
    prior = br.Normal(0, 1)
    model = br.Linear(coef=prior, intercept=prior, sigma=0.5) if ridge else br.Linear()
    hits = []
    for _ in range(2000):
        x = rng.normal(size=6)
        mean = rng.normal() + rng.normal() * x
        y = mean + rng.normal(0, 0.5, 6)
        band = br.fit(model, (x[:5], y[:5])).predict(x[5:]).iloc[0]
        hits.append([band.mean_lower < mean[5] < band.mean_upper, band.obs_lower < y[5] < band.obs_upper])
    assert_allclose(np.mean(hits, axis=0), 0.95, atol=0.017)


@pytest.mark.parametrize("factor", [1e-9, 1e9])
@pytest.mark.parametrize(
    "model",
    [
        LINE,
        br.Linear("y ~ x + (1|g)"),
        br.Linear("y ~ x + z", coef=br.Normal(0, "evidence"), sigma="evidence"),
        br.Linear("y ~ x + z", coef=br.Normal(0, "evidence")),
    ],
)
def test_units_of_y_change_nothing(frame, model, factor):
    plain, scaled = br.fit(model, frame), br.fit(model, frame.assign(y=frame.y * factor))
    assert_allclose(scaled.summary() / factor, plain.summary(), 1e-6, 1e-8)
    assert_allclose(scaled.predict(frame) / factor, plain.predict(frame), 1e-6, 1e-8)


@pytest.mark.parametrize("relative", [True, False])
def test_a_large_offset_leaves_sigma_alone(frame, relative):
    def sigma(offset):
        model = br.Linear(
            "y ~ x",
            coef=br.Normal(0, 3, relative=relative),
            intercept=br.Normal(offset, 5, relative=relative),
            sigma=br.InvGammaVariance(2, 1),
        )
        return br.fit(model, frame.assign(y=np.round(frame.y * 1024) / 1024 + offset)).summary().loc["sigma"]

    assert_allclose(sigma(1e9), sigma(0), 1e-9)


def test_aliased_columns(frame):
    data = frame.assign(twin=frame.x)
    for verb in (br.mle, br.fit, br.sample):
        with pytest.raises(br.InputError, match=r"columns 'x', 'twin' are aliased.*Normal"):
            verb(br.Linear("y ~ x + twin + z"), data)
    fit = br.fit(br.Linear("y ~ x + twin", coef=br.Normal(0, 3), sigma=1), data)
    assert_allclose(fit.derive("x - twin")["sd"], 3 * np.sqrt(2), 1e-12)
    with pytest.raises(br.InputError, match="'Intercept', 'k' are aliased"):
        br.fit(br.Linear("y ~ x + k"), frame.assign(k=0.1))


def test_improper_posteriors_name_a_cure():
    x = np.arange(6.0)
    for model in (LINE, br.Linear("y ~ x", sigma=br.HalfNormal(1)), br.Linear("y ~ x", sigma="evidence")):
        with pytest.raises(br.InputError, match=r"perfect fit.*InvGammaVariance"):
            br.fit(model, {"x": x, "y": 0.1 + 0.3 * x})
    assert_allclose(br.mle(LINE, {"x": x, "y": 0.1 + 0.3 * x}).coef, [0.1, 0.3])
    assert br.fit(br.Linear("y ~ x", sigma=br.InvGammaVariance(2, 1)), {"x": x, "y": x}).coef["x"] == pytest.approx(1)
    for n in (1, 2):
        with pytest.raises(br.InputError, match="Too few rows"):
            br.fit(LINE, {"x": x[:n], "y": x[:n]})


def test_the_intercept_is_not_shrunk(rng):
    x = rng.normal(5, 1, 100)
    fit = br.fit(br.Linear("y ~ x", coef=br.Normal(0, 2), sigma=1), {"x": x, "y": 100 + 2 * x + rng.normal(size=100)})
    assert fit.coef["x"] == pytest.approx(2, abs=0.35)


def test_an_intercept_prior_is_on_the_printed_intercept(frame):
    data, model = frame.assign(x=frame.x + 100), br.Linear("y ~ x", intercept=br.Normal(0, 1), sigma=1)
    X = np.column_stack([np.ones(60), data.x])
    expected = np.linalg.solve(X.T @ X + np.diag([1, 0]), X.T @ data.y)
    for via in (None, "pymc"):
        assert_allclose(br.find_map(model, data, via).coef, expected, 1e-8)


def test_the_map_of_sigma_has_no_jacobian(frame):
    rss = np.polyfit(frame.x, frame.y, 1, full=True)[1][0]
    # Under HalfNormal(2), the mode solves σ⁴/4 + 60σ² = RSS.
    for prior, variance in ((br.Jeffreys(), rss / 61), (br.HalfNormal(2), np.roots([1 / 4, 60, -rss]).max())):
        for via in (None, "pymc"):
            assert_allclose(br.find_map(br.Linear("y ~ x", sigma=prior), frame, via).sigma ** 2, variance, 1e-9)


@pytest.mark.parametrize("verb", [br.fit, br.mle, lambda *args: br.sample(*args, seed=0)])
def test_predicting_any_number_of_rows(frame, verb):
    fit = verb(br.Linear("y ~ scale(x) + bs(w, df=4, extrapolation='extend') + c"), frame[:16])
    before, every = repr(fit), fit.predict(frame.drop(columns="y"))
    for n in (0, 1, 16, 18):
        new = frame[["x", "w", "c"]][5 : 5 + n]
        pd.testing.assert_frame_equal(fit.predict(new), every[5 : 5 + n])
    assert repr(fit) == before


def test_arviz_settings_change_nothing(frame):
    def results():
        fit = br.fit(LINE, frame)
        return fit.summary(), br.check(fit, fit.to_arviz(seed=0)).table, pd.Series(fit.loo().elpd)

    plain = results()
    with az.rc_context(
        {"stats.ci_prob": 0.5, "stats.ci_kind": "hdi", "stats.point_estimate": "mode", "data.index_origin": 1}
    ):
        assert all(one.equals(other) for one, other in zip(plain, results()))


@pytest.mark.parametrize("formula", ["y ~ x + x**2", "y ~ x + x^2", "y ~ (x) ** 2"])
def test_a_power_that_is_not_one(formula):
    with pytest.raises(br.InputError, match=r"I\(x\*\*2\)"):
        br.Linear(formula)


@pytest.mark.parametrize("name", ["sigma", "coef", "Intercept"])
def test_a_predictor_with_a_name_of_ours(frame, name):
    fit = br.fit(br.Linear(f"y ~ {name}"), frame.rename(columns={"x": name}))
    label = name if name == "coef" else f"`{name}`"
    assert list(fit.summary().index) == ["Intercept", label, "sigma"]
    assert_allclose(fit.summary(), br.fit(LINE, frame).summary())
    assert_allclose([fit.derive(label)["mean"], fit.derive("sigma")["mean"]], fit.summary()["mean"][1:])
    assert br.check(fit, fit.to_arviz(seed=0)).verdict == "agree"


def test_an_unseen_category(frame):
    with pytest.raises(br.InputError, match="'c' has the level 'z'"):
        br.fit(br.Linear("y ~ c"), frame).predict({"c": ["p", "z"]})


def test_missing_values():
    data = pd.DataFrame({"y": [1, 2, 3, 4, np.nan], "x": [np.nan, np.nan, 1, 2, 3]}, index=list("abcde"))
    with pytest.raises(br.InputError, match="'y' in row e; 'x' in rows a, b"):
        br.fit(LINE, data)
    fit = br.fit(br.Linear("y ~ x", sigma=1, missing="drop"), data)
    assert "2 rows (3 dropped" in repr(fit)
    pd.testing.assert_series_equal(fit.predict(data)["mean"], (data.x + 2).rename("mean"))
    arrays = br.fit(br.Linear(sigma=1, missing="drop"), (data.x.to_numpy(), data.y.to_numpy()))
    assert_allclose(arrays.predict(data.x.to_numpy())["mean"], data.x + 2)


@pytest.mark.parametrize(
    "term",
    [
        "open('f', 'w')",
        "I(__import__('os').mkdir('f'))",
        "np.save('f', x)",
        "{x.tofile('f')}",
        "I([open('f','w') for _ in x])",
        "bs(x, df=open('f','w'))",
    ],
)
def test_formulas_run_no_code(term, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for build in (br.Linear, lambda text: br.Nonlinear(text + "*a", start={"a": 1})):
        with pytest.raises(br.InputError):
            build(f"y ~ {term}")
    assert not list(tmp_path.iterdir())
