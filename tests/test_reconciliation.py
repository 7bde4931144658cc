"""Real draws: the sides agree where they should."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br

N = br.Normal
MODELS = {
    "default": br.Linear("y ~ x + c"),
    "raw polynomial in a year": br.Linear("y ~ poly(year, 3, raw=True)", weights="w"),
    "timestamp and offset": br.Linear("I(y + 1e9) ~ I(t + 1.7e9)"),
    "correlated prior": br.Linear("y ~ x + z + t", coef={("x", "z"): N([1, 0], cov=[[1, 0.5], [0.5, 2]])}, sigma=0.9),
    "prior on an uncentred intercept": br.Linear("y ~ year", coef=N(0, 2), intercept=N(0, 1), sigma=br.HalfNormal(1)),
    "conjugate": br.Linear("y ~ x", coef=N(0, 5, relative=True), sigma=br.InvGammaVariance(2, 1)),
    "learned penalty": br.Linear("y ~ x + z + t", coef=N(0, br.HalfCauchy(1), unit=[1, 1, 0.3])),
    "evidence": br.Linear("y ~ x + z", coef=N(0, "evidence"), sigma="evidence"),
    "evidence beside a prior": br.Linear("y ~ x + z + (1|g)", coef=N(0, "evidence"), group_sd="evidence"),
    "evidence at zero": br.Linear("x ~ w", coef=N(0, "evidence", relative=True), sigma="evidence"),
    "keys in another order": br.Linear("y ~ x + I(z**2) + c", coef={("c", "I(z ** 2)"): N([1, 2, 3], [1, 2, 0.5])}),
    "through the origin": br.Linear("y ~ 0 + t"),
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
    assert set(report.table.comparison[report.table.status == "skipped"]) <= {"MAP", "loo"}
    assert (report.table.status[report.table.comparison == "loo"] == "ok").sum() > 5
    assert report.sampled.method == "nuts" and list(report.sampled.summary().index) == list(
        report.posterior.summary().index
    )
    assert ("conditioned" in repr(report)) == name.startswith("evidence")


@pytest.mark.parametrize("n", [3, 4, 5])
def test_moments_that_do_not_exist_are_no_obstacle(frame, n):
    report = br.reconcile(br.Linear("y ~ x"), frame[:n], seed=0)
    report.assert_agrees()
    assert np.isfinite(report.posterior.summary()["sd"]).all() == (n == 5)


def test_a_moment_set_by_an_unseen_tail_is_unresolved(frame):
    def report(scale):
        model = br.Linear("y ~ x + (1|g)", group_sd=br.HalfStudentT(30, scale))
        return br.reconcile(model, frame.assign(g=frame.index % 4, y=frame.y + frame.index % 4), seed=0)

    vague = report(1e5)
    assert vague.verdict == "inconclusive" and "firmer prior" in vague.reasons[0]
    report(5).assert_agrees()


@pytest.mark.parametrize(("draws", "chains"), [(1, 1), (2, 1), (9, 2), (50, 1)])
def test_very_few_draws_are_inconclusive(frame, draws, chains):
    assert br.reconcile(MODELS["evidence"], frame, draws, chains, seed=0).verdict == "inconclusive"


def test_a_row_that_psis_cannot_vouch_for_is_named(frame):
    report = br.reconcile(br.Linear("y ~ x"), frame.assign(y=frame.y + 100 * (frame.index == 7)), seed=0)
    assert report.verdict == "agree" and "loo is skipped in row 7. PSIS is not reliable there." in report.reasons


def test_a_curve_with_many_terms(frame):
    right = " + ".join(f"a*sin({k}*x)/{k}" for k in range(1, 41))
    br.reconcile(br.Nonlinear(f"y ~ {right}", start={"a": 1}), frame, seed=0).assert_agrees()


def test_wide_data_skips_the_mle(rng):
    report = br.reconcile(br.Linear(coef=N(0, 1), sigma=1), (rng.normal(size=(8, 20)), rng.normal(size=8)), seed=0)
    assert report.verdict == "agree" and "MLE is skipped" in repr(report)


def test_long_data_takes_the_quick_compression(rng):
    X = rng.normal(size=(50_000, 3))
    report = br.reconcile(br.Linear(), (X, X @ [1, 2, 3] + rng.normal(size=50_000)), seed=0)
    assert report.verdict == "agree" and "loo is skipped. With 50,000 rows" in repr(report)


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
    from bayesreg.direct.curve import posterior

    monkeypatch.setattr(posterior, "PROMISED_ERROR", 0)
    model = br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 5}, priors={"k": br.LogNormal(0, 1)}, sigma=2)
    with pytest.raises(br.ConvergenceError, match="firmer priors"):
        br.fit(model, frame[::6])
    report = br.reconcile(model, frame[::6], seed=0)
    assert report.verdict == "disagree" and "same model, but the approximation is poor" in report.reasons[0]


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
