"""Real draws: the sides agree where they should, and planted bugs are caught."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats

import bayesreg as br
from bayesreg.api import problem
from bayesreg.direct.linear import form
from bayesreg.twin import compression, draws, readable

N = br.Normal
RIDGE = br.Linear("y ~ x + z", coef=N(0, 0.5), sigma=0.8)
MODELS = {
    "default": br.Linear("y ~ x + c"),
    "raw polynomial in a year": br.Linear("y ~ poly(year, 3, raw=True)", weights="w"),
    "timestamp and offset": br.Linear("I(y + 1e9) ~ I(t + 1.7e9)"),
    "correlated prior": br.Linear("y ~ x + z + t", coef={("x", "z"): N([1, 0], cov=[[1, 0.5], [0.5, 2]])}, sigma=0.9),
    "prior on an uncentred intercept": br.Linear("y ~ year", coef=N(0, 2), intercept=N(0, 1), sigma=br.HalfNormal(1)),
    "conjugate": br.Linear("y ~ x", coef=N(0, 5, relative=True), sigma=br.InvGammaVariance(2, 1)),
    "learned penalty": br.Linear("y ~ x + z + t", coef=N(0, br.HalfCauchy(1), unit=[1, 1, 0.3])),
    "evidence": br.Linear("y ~ x + z", coef=N(0, "evidence"), sigma="evidence"),
    "groups": br.Linear("y ~ x + (1|g)"),
    "funnel": br.Linear("z ~ 1 + (1|g)", intercept=N(0, 5), group_sd=br.HalfCauchy(5), noise_sd="w"),
    "fixed effects": br.Linear("y ~ x + (1|g)", group_sd=br.Flat()),
    "three scales": br.Linear(
        "y ~ x + z + (1|g)",
        coef=N(0, br.LogNormal(0, 1)),
        sigma=br.Exponential(1),
        group_sd=br.InvGammaVariance(2, 1),
    ),
    "curve": br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 1, "k": 1}),
    "curve at dose zero": br.Nonlinear(
        "rise ~ a/(1 + (e/t)**h)",
        start={"a": 5},
        priors={"e": br.LogNormal(0, 1), "h": br.Uniform(0.5, 4)},
        weights="w",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_two_sides_agree(frame, name):
    report = br.reconcile(MODELS[name], frame.assign(year=1960 + frame.index), seed=0)
    report.assert_agrees()
    assert set(report.table.comparison[report.table.status == "skipped"]) <= {"MAP"}
    assert report.sampled.method == "nuts" and list(report.sampled.summary().index) == list(
        report.posterior.summary().index
    )
    assert ("conditioned" in repr(report)) == (name == "evidence")


def test_wide_data_skips_the_mle(rng):
    report = br.reconcile(br.Linear(coef=N(0, 1), sigma=1), (rng.normal(size=(8, 20)), rng.normal(size=8)), seed=0)
    assert report.verdict == "agree" and "MLE is skipped" in repr(report)


def test_long_data_takes_the_quick_compression(rng):
    X = rng.normal(size=(50_000, 3))
    br.reconcile(br.Linear(), (X, X @ [1, 2, 3] + rng.normal(size=50_000)), seed=0).assert_agrees()


def with_prior_sd(model, change):
    return replace(model, blocks=tuple(block._replace(sd=change(block.sd)) for block in model.blocks))


def plant(monkeypatch, side, change_model=lambda m: m, change_rows=lambda r: r):
    if side == "direct":
        build, reduce = form.Form.__init__, problem.reduce_rows
        monkeypatch.setattr(
            form.Form,
            "__init__",
            lambda self, summary, model, *rest: build(self, summary, change_model(model), *rest),
        )
        monkeypatch.setattr(problem, "reduce_rows", lambda rows: reduce(change_rows(rows)))
    elif side == "twin":
        build = readable.readable_model
        monkeypatch.setattr(
            readable,
            "readable_model",
            lambda model, rows, **more: build(change_model(model), change_rows(rows), **more),
        )
    else:
        compress = compression.compress
        monkeypatch.setattr(compression, "compress", lambda model, rows: compress(model, change_rows(rows)))


BUGS = {
    "inverted λ": {"change_model": lambda m: with_prior_sd(m, lambda sd: 0.8**2 / sd)},
    "variance as sd": {"change_model": lambda m: with_prior_sd(m, np.square)},
    "prior sd off by 1%": {"change_model": lambda m: with_prior_sd(m, lambda sd: 1.01 * sd)},
    "dropped row": {"change_rows": lambda rows: rows.take(slice(1, None))},
}


@pytest.mark.parametrize(
    ("side", "bug"),
    [*((side, bug) for side in ("direct", "twin") for bug in BUGS), ("compressed", "dropped row")],
)
def test_planted_bugs_are_rejected(frame, monkeypatch, side, bug):
    plant(monkeypatch, side, **BUGS[bug])
    report = br.reconcile(RIDGE, frame, seed=0)
    assert report.verdict == "disagree" and "different models" in report.reasons[0]
    with pytest.raises(AssertionError, match="disagree"):
        report.assert_agrees()


@pytest.mark.parametrize("route", [problem.LinearPosterior, draws.Sampled])
def test_a_predictive_without_its_noise_is_rejected(frame, monkeypatch, route):
    predictions = route.predictions
    monkeypatch.setattr(route, "predictions", lambda *args: ((mean, mean) for mean, _ in predictions(*args)))
    report = br.reconcile(RIDGE, frame, seed=0)
    assert report.verdict == "disagree" and set(report.table.comparison[report.table.status == "failed"]) == {
        "predictions"
    }


def test_a_banana_rejects_plain_laplace(rng):
    x = np.linspace(0.2, 3, 12)
    data = {"x": x, "y": 10 * x / (3 + x) + rng.normal(0, 0.4, 12)}
    model = br.Nonlinear("y ~ a*x/(k + x)", start={"a": 10}, priors={"k": br.LogNormal(1, 1)})
    report, plain = br.reconcile(model, data, seed=0), br.fit(model, data, correct=False)
    assert (report.verdict, report.posterior.method, plain.method) == ("agree", "importance", "laplace")
    rejected = br.check(plain, report.sampled)
    assert rejected.verdict == "disagree" and "approximation is poor" in rejected.reasons[0]
    assert "not reliable" in repr(plain)


def test_a_poor_approximation_is_told_from_a_different_model(frame, monkeypatch):
    from bayesreg.direct.curve import importance

    monkeypatch.setattr(importance, "_MIN_EFFECTIVE_DRAWS", 10**9)
    model = br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 5}, priors={"k": br.LogNormal(0, 1)}, sigma=2)
    with pytest.raises(br.ConvergenceError, match=r"br\.sample"):
        br.fit(model, frame[::6])
    report = br.reconcile(model, frame[::6], seed=0)
    assert report.verdict == "disagree" and "same model, but the approximation is poor" in report.reasons[0]


@pytest.fixture
def gaussian(frame):
    return br.fit(br.Linear("y ~ x + t", sigma=1), frame)


def exact_draws(fit, rng, correlation=0.0, cov=None):
    white = signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=(3, 4, 1100)))[..., 100:]
    values = np.einsum("ij,jcd->icd", np.linalg.cholesky(fit.cov if cov is None else cov), white)
    return {name: fit.coef[name] + column for name, column in zip(fit.coef.index, values)}


@pytest.mark.parametrize("fault", ["mean", "larger sd", "smaller sd", "correlation"])
def test_check_catches_small_faults(gaussian, rng, fault):
    mean, sd = gaussian.summary().loc["x", ["mean", "sd"]]
    caught = 0
    for _ in range(100):
        sample = exact_draws(gaussian, rng, cov=np.diag(np.diag(gaussian.cov)) if fault == "correlation" else None)
        sample["x"] = (
            mean
            + (sample["x"] - mean) * {"larger sd": 1.1, "smaller sd": 0.9}.get(fault, 1)
            + 0.15 * sd * (fault == "mean")
        )
        caught += br.check(gaussian, sample).verdict == "disagree"
    assert caught >= 99


def test_check_does_not_cry_wolf(gaussian, rng):
    verdicts = [
        br.check(gaussian, exact_draws(gaussian, rng, correlation)).verdict for correlation in (0, 0.6, -0.3) * 50
    ]
    assert set(verdicts) == {"agree"}


def test_poor_draws_are_inconclusive(gaussian, rng):
    good = exact_draws(gaussian, rng)
    apart = good | {"x": good["x"] + np.c_[[0, 0, 0, 0.3]]}
    diverged = gaussian.to_arviz(seed=0)
    diverged["sample_stats"] = diverged.posterior.dataset.assign(diverging=diverged.posterior.draw == 3)[["diverging"]]
    for sample, reason in (
        (exact_draws(gaussian, rng, 0.97), "effective"),
        (apart, "chains differ"),
        (diverged, "diverged"),
        ({k: v[:, :3] for k, v in good.items()}, "effective"),
    ):
        report = br.check(gaussian, sample)
        assert report.verdict == "inconclusive" and reason in " ".join(report.reasons)
    with pytest.raises(br.InputError, match="lack 't'"):
        br.check(gaussian, {"Intercept": good["x"], "x": good["x"]})


def test_an_unconverged_sample_shows_it(frame):
    with pytest.warns(br.ConvergenceWarning):
        short = br.sample(br.Linear("y ~ x"), frame, draws=100, chains=2, seed=0)
    assert not short.converged and "NOT CONVERGED" in repr(short)
    cliff = br.Nonlinear("y ~ a*x + 0.001*sqrt(2.5 - a)", start={"a": 1}, sigma=5)
    with pytest.raises(br.ConvergenceError, match="not converged") as raised:
        br.sample(cliff, frame, draws=100, seed=0)
    assert raised.value.trace.posterior["a"].shape == (4, 100)


def test_sampled_summaries(frame):
    model, new = br.Linear("y ~ x + (1|g)"), pd.DataFrame({"x": [0, 1], "g": ["a", "new"]})
    sampled, exact = br.sample(model, frame, seed=1), br.fit(model, frame)
    assert_allclose(sampled.predict(new), exact.predict(new), atol=0.2)
    assert_allclose(sampled.summary(), br.sample(model, frame, seed=1).summary(), 1e-6)
    assert np.isinf(br.sample(br.Linear("y ~ x"), frame[:4], seed=0).summary()["sd"]).all()
    for action in (lambda: sampled.log_evidence, lambda: sampled.update(frame)):
        with pytest.raises(br.InputError, match="nuts"):
            action()


def test_to_pymc_is_a_plain_model_to_extend(frame):
    model = br.Linear("y ~ x", coef=N(1, 2), intercept=N(0, 3), sigma=br.HalfNormal(2))
    built = br.to_pymc(model, frame)
    expected = (
        stats.norm.logpdf(frame.y, 0.5 + 2 * frame.x, 1.5).sum() + stats.norm.logpdf([0.5, 2], [0, 1], [3, 2]).sum()
    )
    logp = built.compile_logp(jacobian=False, mode="FAST_COMPILE")({"coef": [0.5, 2], "sigma_log__": np.log(1.5)})
    assert logp == pytest.approx(expected + stats.halfnorm.logpdf(1.5, scale=2), abs=1e-7)
    with built:
        pm.Deterministic("twice", 2 * built["coef"], dims="term")
        tree = pm.sample(chains=4, cores=1, random_seed=0, quiet=True)
        pm.sample_posterior_predictive(tree, extend_inferencedata=True, random_seed=0, progressbar=False)
    report = br.check(br.fit(model, frame), tree)
    assert report.verdict == "agree" and "predictions" in set(report.table.comparison)
