"""`check` on draws that are made here, right and wrong."""

import re

import arviz as az
import numpy as np
import pytest
from scipy import signal, special, stats

import bayesreg as br


@pytest.fixture
def gaussian(frame):
    return br.fit(br.Linear("y ~ x + t", sigma=1), frame)


def autocorrelated(rng, correlation, shape):
    noise = rng.normal(size=(*shape[:-1], shape[-1] + 400))
    return signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], noise)[..., 400:]


def exact_draws(fit, rng, correlation=0.0, cov=None, shape=(4, 1000)):
    white = autocorrelated(rng, correlation, (len(fit.coef), *shape))
    values = np.einsum("ij,jcd->icd", np.linalg.cholesky(fit.cov if cov is None else cov), white)
    return {name: fit.coef[name] + column for name, column in zip(fit.coef.index, values)}


def failures(report):
    failed = report.table[report.table.status == "failed"]
    return failed.comparison + ": " + failed.quantity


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
    reports = [br.check(gaussian, exact_draws(gaussian, rng, correlation)) for correlation in (0, 0.6, -0.3) * 50]
    assert {report.verdict for report in reports} == {"agree"}
    assert not any("layout" in repr(report) for report in reports)


def pulled_in(z, side):
    """A third of one 5% tail moved to just inside it."""
    return np.where((side * z > 1.64) & (side * z < 1.9), side * 1.64, z)


@pytest.mark.parametrize(
    ("distort", "catcher", "reason"),
    [
        (lambda z: z + 0.11, "location", "The draws of x are 0.11 sd too high."),
        (lambda z: np.where(abs(z) < 1.6, z, np.sign(z) * (1.6 + 1.7 * (abs(z) - 1.6))), "spread", r"\d+% too wide"),
        (lambda z: np.where(abs(z) < 1.6, 0.78 * z, z), "spread", "are 1[12]% too narrow."),
        (lambda z: pulled_in(z, 1), "tails: x, upper", "2.9% of the draws of x lie above its 95% quantile"),
        (lambda z: pulled_in(z, -1), "tails: x, lower", "2.9% of the draws of x lie below its 5% quantile"),
    ],
    ids=["location", "wide", "narrow", "upper tail", "lower tail"],
)
def test_one_marginal_comparison_alone_catches(frame, rng, distort, catcher, reason):
    fit = br.fit(br.Linear("y ~ 0 + x", sigma=1), frame)
    even = rng.permutation(special.ndtri((np.arange(4000) + 0.5) / 4000)).reshape(4, 1000)
    report = br.check(fit, {"x": fit.coef["x"] + fit.summary()["sd"]["x"] * distort(even)})
    assert report.verdict == "disagree" and failures(report).str.match(catcher).all()
    assert re.search(reason, report.reasons[1])


def test_a_lost_correlation_alone(frame, rng):
    fit = br.fit(br.Linear("y ~ 0 + x + z", sigma=1), frame.assign(z=frame.z + frame.x / 2))
    report = br.check(fit, exact_draws(fit, rng, cov=np.diag(np.diag(fit.cov))))
    assert list(failures(report)) == ["dependence: x with z"] and "too high: it should be -0." in report.reasons[1]


def test_a_ridge_too_wide_alone(frame, rng):
    fit = br.fit(br.Linear("y ~ t", sigma=1), frame.assign(t=frame.t + 100))
    cov = fit.cov.to_numpy() * [[1, 0.999], [0.999, 1]]
    report = br.check(fit, exact_draws(fit, rng, cov=cov))
    assert list(failures(report)) == ["dependence: narrow direction 1"] and "too wide" in report.reasons[1]


def test_a_sigma_that_ignores_the_spread_alone(frame, rng):
    x, y = frame.x[:6], frame.y[:6]
    slope = x @ y / (x @ x)
    sigma = np.sqrt(((y - slope * x) ** 2).sum() / stats.chi2.rvs(5, size=(4, 1000), random_state=rng))
    draws = {"x": slope + sigma * rng.normal(size=(4, 1000)) / np.sqrt(x @ x), "sigma": sigma}
    fit = br.fit(br.Linear("y ~ 0 + x"), frame[:6])
    assert br.check(fit, draws).verdict == "agree"
    report = br.check(fit, draws | {"sigma": sigma[::-1]})
    assert list(failures(report)) == ["dependence: sigma with the others' spread"]


def test_a_wrong_posterior_predictive_alone(gaussian):
    tree = gaussian.to_arviz(seed=0)
    tree["posterior_predictive"]["y"] = tree["posterior_predictive"]["y"] + 0.3
    report = br.check(gaussian, tree)
    assert report.verdict == "disagree" and failures(report).str.match("predictions").all()


def test_poor_draws_are_inconclusive(gaussian, rng):
    good = exact_draws(gaussian, rng)
    diverged = gaussian.to_arviz(seed=0)
    diverged["sample_stats"] = diverged.posterior.dataset.assign(diverging=diverged.posterior.draw == 3)[["diverging"]]
    for sample, reason in (
        (exact_draws(gaussian, rng, 0.97), "effective"),
        (good | {"x": good["x"] + np.c_[[0, 0, 0, 0.3]]}, "chains differ"),
        (good | {"x": good["x"] + np.c_[[0, 30, 30, 30]]}, "chains differ"),
        (good | {"x": good["x"] + 30 * (np.arange(1000) < 400)}, "chains differ"),
        ({name: values[:, :1].repeat(50, axis=1) for name, values in good.items()}, "effective"),
        (diverged, "diverged"),
        ({name: values[:, :3] for name, values in good.items()}, "effective"),
        ({name: values[:1, :1] for name, values in good.items()}, "effective"),
    ):
        report = br.check(gaussian, sample)
        assert report.verdict == "inconclusive" and reason in " ".join(report.reasons)
    with pytest.raises(br.InputError, match="lack 't'"):
        br.check(gaussian, {"Intercept": good["x"], "x": good["x"]})


@pytest.mark.parametrize("correlation", [0, 0.9, 0.99])
@pytest.mark.parametrize("chains", [1, 4])
def test_short_chains_show_only_gross_errors(gaussian, rng, correlation, chains):
    sd = gaussian.summary()["sd"]["x"]
    for _ in range(20):
        short = exact_draws(gaussian, rng, correlation, shape=(chains, 80))
        assert br.check(gaussian, short).verdict == "inconclusive"
        report = br.check(gaussian, short | {"x": short["x"] - 16 * sd})
        assert report.verdict == "disagree" and report.reasons[1] == "The draws of x are over 4 sd too low."


@pytest.mark.parametrize("factor", [0.1, 10])
def test_a_gross_error_of_spread_in_short_chains(gaussian, rng, factor):
    short, mean = exact_draws(gaussian, rng, shape=(4, 80)), gaussian.coef["x"]
    assert br.check(gaussian, short | {"x": mean + factor * (short["x"] - mean)}).verdict == "disagree"


@pytest.mark.parametrize(
    ("lay_out", "seems"),
    [
        (lambda walkers: walkers.T, "(draw, chain)"),
        (lambda walkers: walkers.T.ravel(), "flattened"),
        (lambda walkers: walkers.T.ravel()[5:], "flattened"),
        (lambda walkers: walkers.T.reshape(4, -1), "flattened"),
    ],
    ids=["step by walker", "flattened", "flattened and cut", "flattened into four"],
)
def test_walkers_in_another_layout(gaussian, rng, lay_out, seems):
    walkers = exact_draws(gaussian, rng, 0.9, shape=(16, 2000))
    given = {name: lay_out(values) for name, values in walkers.items()}
    report = br.check(gaussian, given)
    assert report.verdict == "agree" and f"seems to be {seems}" in repr(report) and "16 chains" in repr(report)
    assert br.check(gaussian, given | {"x": given["x"] + 0.05}).verdict == "disagree"


def test_other_layouts(gaussian, rng):
    independent = {name: values.T for name, values in exact_draws(gaussian, rng).items()}
    for draws in (independent, az.from_dict({"posterior": independent})):
        report = br.check(gaussian, draws)
        assert report.verdict == "agree" and "4 chains of 1,000 draws" in repr(report)
    many_short = exact_draws(gaussian, rng, 0.3, shape=(200, 100))
    assert "layout" not in repr(br.check(gaussian, many_short))


def test_a_shuffled_chain_is_not_judged(gaussian, rng):
    kept = np.maximum.accumulate(np.arange(20_000) * (rng.random(20_000) < 0.5))
    chain = {name: values[0, kept] for name, values in exact_draws(gaussian, rng, 0.8, shape=(1, 20_000)).items()}
    assert br.check(gaussian, chain).verdict == "agree"
    order = rng.permutation(20_000)
    report = br.check(gaussian, {name: values[order] for name, values in chain.items()})
    assert report.verdict == "inconclusive" and "shuffled" in report.reasons[0]
    assert br.check(gaussian, {name: values.round(3) for name, values in chain.items()}).verdict == "agree"
