"""Quadrature, evidence and groups, against dense integration and outside references."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from oracles import assert_matches_mixture, dense_conditional, dense_mixture
from scipy import integrate, optimize, stats
from sklearn.linear_model import BayesianRidge

import bayesreg as br


def prior_from(spec):
    kinds = {
        "flat": br.Flat,
        "halfflat": br.HalfFlat,
        "normal": br.Normal,
        "halfcauchy": br.HalfCauchy,
        "halfnormal": br.HalfNormal,
    }
    return kinds[spec["dist"]](*(spec[key] for key in ("mu", "sigma", "scale") if key in spec))


def test_posteriordb(reference):
    exact, posteriors = reference("posteriordb/quadrature.json"), reference("posteriordb/reference.json")
    assert len(posteriors) == 34
    for name, spec in posteriors.items():
        priors = spec["coef_prior"] if isinstance(spec["coef_prior"], list) else [spec["coef_prior"]] * 2
        intercept, coef = map(prior_from, priors)
        path = reference(f"posteriordb/{spec['data']}")
        if spec["kind"] == "linear":
            intercept = "Intercept" in spec["design_columns"] and intercept
            summary = br.fit(
                br.Linear(spec["formula"], coef=coef, intercept=intercept, sigma=prior_from(spec["sigma_prior"])),
                path,
            ).summary()
            found = {
                stan: summary.loc[ours]
                for stan, ours in zip([*spec["coef_names"], "sigma"], [*spec["design_columns"], "sigma"])
            }
        else:
            fit = br.fit(
                br.Linear("y ~ 1 + (1|school)", intercept=intercept, group_sd=br.HalfCauchy(5), noise_sd="sigma"),
                path,
            )
            found = {f"theta[{j}]": fit.derive(f"Intercept + school[{j}]") for j in range(1, 9)}
            found |= {"mu": fit.derive("Intercept"), "tau": fit.derive("school_sd")}
        for key, draws in spec["parameters"].items():
            assert abs(found[key]["mean"] - draws["mean"]) < 4 * draws["mcse_mean"], (name, key)
            assert_allclose(
                found[key][["mean", "sd"]],
                [exact[name][key]["mean"], exact[name][key]["sd"]],
                0,
                1e-6 * draws["sd"],
            )


class OfSquare:
    def pdf(self, s):
        return 2 * s * stats.invgamma(3, scale=2).pdf(s**2)


class HalfT:
    def pdf(self, s):
        return 2 * stats.t(4, scale=0.7).pdf(s)


@pytest.mark.parametrize(
    ("prior", "peer"),
    [
        (br.HalfNormal(1), stats.halfnorm()),
        (br.HalfCauchy(2), stats.halfcauchy(scale=2)),
        (br.HalfStudentT(4, 0.7), HalfT()),
        (br.Exponential(2), stats.expon(scale=0.5)),
        (br.LogNormal(0.2, 0.5), stats.lognorm(0.5, scale=np.exp(0.2))),
        (br.InvGammaVariance(3, 2), OfSquare()),
    ],
)
def test_each_prior_on_sigma(frame, prior, peer):
    data = frame[:12]
    design = np.column_stack([np.ones(12), data.x])

    def conditional(sigma):
        return dense_conditional(design, data.y.to_numpy(), np.array([3, 1]), np.diag([4.0, 0.25]), sigma**2 / data.w)

    fit = br.fit(br.Linear("y ~ x", coef=br.Normal(1, 0.5), intercept=br.Normal(3, 2), sigma=prior, weights="w"), data)
    assert fit.method == "quadrature"
    assert_matches_mixture(fit, dense_mixture(conditional, [peer], [(0.1, 100)], 200), 1e-8)
    for column, prob in (("lower", 0.025), ("upper", 0.975)):
        below = integrate.quad(
            lambda s: np.exp(conditional(s)[0] - fit.log_evidence) * peer.pdf(s),
            0.1,
            fit.summary().loc["sigma", column],
        )
        assert below[0] == pytest.approx(prob, abs=1e-6)


def test_three_scales(frame):
    data = frame[:24]
    design = np.column_stack([np.ones(24), data.x, data.z, pd.get_dummies(data.g)])

    def conditional(sigma, alpha, tau):
        cov = np.diag([4, alpha**2, alpha**2, *[tau**2] * (design.shape[1] - 3)])
        return dense_conditional(design, data.y.to_numpy(), np.eye(len(cov))[0], cov, np.full(24, sigma**2))

    prior, peer = br.LogNormal(0, 0.5), stats.lognorm(0.5)
    fit = br.fit(
        br.Linear(
            "y ~ x + z + (1|g)",
            coef=br.Normal(0, prior),
            intercept=br.Normal(1, 2),
            sigma=prior,
            group_sd=prior,
        ),
        data,
    )
    assert_matches_mixture(fit, dense_mixture(conditional, [peer] * 3, [(0.3, 4), (0.15, 25), (0.04, 20)], 32))
    assert_allclose(np.sqrt(np.diag(fit.cov)), fit.summary()["sd"][:3], 1e-10)


def test_mass_near_zero_on_wide_data(rng):
    X = rng.normal(size=(6, 9))
    y = rng.normal(size=6)

    def conditional(sigma, alpha):
        return dense_conditional(X, y, np.zeros(9), alpha**2 * np.eye(9), np.full(6, sigma**2))

    fit = br.fit(br.Linear(coef=br.Normal(0, br.HalfNormal(1)), intercept=False, sigma=br.HalfNormal(1)), (X, y))
    assert_matches_mixture(fit, dense_mixture(conditional, [stats.halfnorm()] * 2, [(1e-8, 7)] * 2, 130))


def test_two_modes():
    """The data are either precise and far from the prior, or noisy and consistent with it."""
    y = 10 + np.array([-0.01, 0.012, 0.004, -0.006, 0.0])

    def conditional(sigma):
        return dense_conditional(np.ones((5, 1)), y, np.zeros(1), np.array([[1.35**2]]), np.full(5, sigma**2))

    mixture = dense_mixture(conditional, [stats.halfcauchy()], [(5e-4, 1e5)], 400)
    assert 0.1 < mixture[1] @ (mixture[2][:, 0] < 0.3) < 0.9
    assert_matches_mixture(
        br.fit(br.Linear("y ~ 1", intercept=br.Normal(0, 1.35), sigma=br.HalfCauchy(1)), {"y": y}), mixture
    )


def test_tails_decide_propriety_and_moments(frame):
    with pytest.raises(br.InputError, match="g_sd is improper.*near zero"):
        br.fit(br.Linear("y ~ x + (1|g)", group_sd=br.Jeffreys()), frame)
    two, three = (frame[frame.g <= last] for last in "bc")
    with pytest.raises(br.InputError, match="g_sd is improper.*infinity"):
        br.sample(br.Linear("y ~ x + (1|g)", group_sd=br.HalfFlat()), two)
    # With a flat intercept and two groups, p(τ | y) falls as τ⁻³: a mean, but no variance.
    summary = br.fit(br.Linear("y ~ x + (1|g)", group_sd=br.HalfCauchy(1)), two).summary()
    assert np.isfinite(summary["mean"]).all()
    assert list(summary.index[np.isinf(summary["sd"])]) == ["Intercept", "g[a]", "g[b]", "g_sd"]
    assert np.isfinite(br.fit(br.Linear("y ~ x + (1|g)", group_sd=br.HalfCauchy(1)), three).summary()).all(axis=None)


def test_simulation_based_calibration(rng):
    model = br.Linear(
        coef=br.Normal(0, br.HalfNormal(1)), intercept=br.Normal(0, 1, relative=True), sigma=br.HalfNormal(1)
    )
    X, ranks = rng.normal(size=(12, 3)), []
    for seed in range(2000):
        sigma, alpha = np.abs(rng.normal(size=2))
        coef = rng.normal(size=4) * [sigma, alpha, alpha, alpha]
        fit = br.fit(model, (X, coef[0] + X @ coef[1:] + rng.normal(0, sigma, 12)))
        ranks.append((fit.draws(19, seed).to_numpy() < [*coef, sigma, alpha]).sum(axis=0))
    assert min(stats.chisquare(np.bincount(column, minlength=20)).pvalue for column in np.transpose(ranks)) > 1e-3


EVIDENCE = br.Linear(coef=br.Normal(0, "evidence"), sigma="evidence")


def test_evidence_equals_scikit_learn(rng):
    X = rng.normal(size=(40, 6))
    y = X @ rng.normal(size=6) + rng.normal(size=40)
    peer = BayesianRidge(fit_intercept=False, alpha_1=0, alpha_2=0, lambda_1=0, lambda_2=0, tol=1e-14).fit(X, y)
    fit = br.fit(br.Linear(coef=br.Normal(0, "evidence"), intercept=False, sigma="evidence"), (X, y))
    assert_allclose(fit.summary()["mean"], [*peer.coef_, peer.alpha_**-0.5, peer.lambda_**-0.5], 1e-9)
    assert fit.method == "evidence" and "at its maximum" in repr(fit)


@pytest.mark.parametrize("shape", [(30, 4), (30, 45)])
def test_evidence_integrates_out_a_flat_intercept(rng, shape):
    X = rng.normal(3, 1, shape) * 0.9 ** np.arange(shape[1])
    y = 50 + X @ rng.normal(size=shape[1]) + rng.normal(size=30)
    contrasts = np.linalg.svd(np.ones((1, 30)))[2][1:]

    def negative(logs):
        cov = np.exp(2 * logs[0]) * np.eye(30) + np.exp(2 * logs[1]) * X @ X.T
        return np.log(30) / 2 - stats.multivariate_normal(cov=contrasts @ cov @ contrasts.T).logpdf(contrasts @ y)

    best = optimize.minimize(negative, [0, 0], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13})
    fit = br.fit(EVIDENCE, (X, y))
    assert_allclose(fit.summary()["mean"][-2:], np.exp(best.x), 1e-6)
    assert fit.log_evidence == pytest.approx(-best.fun, abs=1e-9)


@pytest.mark.parametrize("sigma", [1.5, br.Jeffreys(), br.HalfNormal(1)])
def test_evidence_beside_a_number_or_a_prior(frame, sigma):
    def evidence(sd):
        return br.fit(br.Linear("y ~ x + z", coef=br.Normal(0, sd), sigma=sigma), frame)

    best = optimize.minimize_scalar(lambda sd: -evidence(sd).log_evidence, bounds=(0.1, 10), options={"xatol": 1e-8})
    assert evidence("evidence").summary().loc["coef_sd", "mean"] == pytest.approx(best.x, rel=1e-5)


@pytest.mark.parametrize("sigma", ["evidence", 1.0, br.Jeffreys()])
def test_evidence_says_when_it_is_at_the_boundary(frame, sigma):
    y = frame.y - np.polyval(np.polyfit(frame.z, frame.y, 1), frame.z)
    fit = br.fit(br.Linear(coef=br.Normal(0, "evidence"), sigma=sigma), (frame.z, y))
    assert "boundary, as coef_sd goes to zero" in repr(fit)
    assert fit.summary().loc["coef_sd", "mean"] < 1e-5


def test_evidence_for_groups_is_reml(frame):
    peer = smf.mixedlm("y ~ x", frame, groups="g").fit(reml=True, method="bfgs", gtol=1e-9)
    summary = br.fit(br.Linear("y ~ x + (1|g)", sigma="evidence", group_sd="evidence"), frame).summary()["mean"]
    effects = [effect.item() for effect in peer.random_effects.values()]
    assert_allclose(summary, [*peer.fe_params, *effects, peer.scale**0.5, peer.cov_re.iloc[0, 0] ** 0.5], atol=1e-5)


def test_fixed_effects_equal_dummies(frame):
    panel, dummies = (
        br.fit(br.Linear("y ~ x + (1|g)", group_sd=br.Flat()), frame),
        smf.ols("y ~ 0 + g + x", frame).fit(),
    )
    assert_allclose(panel.summary().loc[dummies.params.index, ["lower", "upper"]], dummies.conf_int(), 1e-10)
    assert_allclose(panel.predict(frame).obs_upper, dummies.get_prediction(frame).summary_frame().obs_ci_upper, 1e-10)
    assert_allclose(panel.derive("g[a] - g[b]")[["lower", "upper"]], dummies.t_test("g[a] - g[b]").conf_int()[0], 1e-10)
    assert_allclose(br.mle(br.Linear("y ~ x + (1|g)"), frame).se[dummies.params.index], dummies.bse, 1e-10)
    with pytest.raises(br.InputError, match="level 'new'"):
        panel.predict({"x": [0], "g": ["new"]})
    with pytest.raises(br.InputError, match="'k' cannot be told apart"):
        br.fit(br.Linear("y ~ x + k + (1|g)", group_sd=br.Flat()), frame.assign(k=frame.g.map(ord) / 7))


def test_a_new_group_is_wider_by_the_group_sd(frame):
    fit = br.fit(br.Linear("y ~ x + (1|g)"), frame[frame.g < "e"])
    summary, bands = fit.summary(), fit.predict({"x": [0, 0], "g": ["e", "a"]})
    variance = summary.loc["Intercept", "sd"] ** 2 + (summary.loc["g_sd", ["mean", "sd"]] ** 2).sum()
    assert_allclose(bands.loc[0, ["mean", "mean_sd"]], [fit.coef["Intercept"], variance**0.5], 1e-8)
    assert bands.obs_upper[0] - bands.obs_lower[0] > bands.obs_upper[1] - bands.obs_lower[1]
    assert f"HalfStudentT(3, {frame.y[frame.g < 'e'].std():.6g})" in repr(fit)


def test_many_groups_need_no_array_of_rows_by_groups(rng):
    groups, x = np.arange(183_000) % 30_000, rng.normal(size=183_000)
    data = {"g": groups, "x": x, "y": 2 * x + rng.normal(0, 0.7, 30_000)[groups] + rng.normal(size=183_000)}
    tracemalloc.start()
    summary = br.fit(br.Linear("y ~ x + (1|g)"), data).summary()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400e6 and len(summary) == 30_004
    assert_allclose(summary.loc[["x", "sigma", "g_sd"], "mean"], [2, 1, 0.7], atol=0.015)


def test_a_degenerate_joint_mode_points_to_evidence(frame):
    for model in (br.Linear("y ~ x + (1|g)"), br.Linear("y ~ x", coef=br.Normal(0, br.HalfNormal(1)))):
        with pytest.raises(br.InputError, match=r'degenerate.*"evidence"'):
            br.find_map(model, frame)


def test_many_predictions_equal_few(frame, rng):
    fit = br.fit(br.Linear("y ~ x + z + t", coef=br.Normal(0, br.HalfNormal(1))), frame)
    new = pd.DataFrame(rng.standard_t(2, (30_000, 3)), columns=["x", "z", "t"])
    chosen = [*range(100), *new.abs().idxmax()]
    few = fit.predict(new.loc[chosen])
    assert_allclose((fit.predict(new).loc[chosen] - few).div(few.mean_sd, axis=0), 0, atol=1e-6)


@pytest.mark.parametrize("formula", ["y ~ x + z", "y ~ x + (1|c)"])
def test_draws_are_continuous_and_follow_the_marginals(frame, formula):
    fit = br.fit(br.Linear(formula, coef=br.Normal(0, br.HalfNormal(1))), frame[:15])
    draws = fit.draws(40_000, seed=0)
    assert draws.nunique().min() == 40_000
    for prob in (0.3, 0.9):
        summary = fit.summary(prob)
        assert_allclose([(draws < summary.lower).mean(), (draws > summary.upper).mean()], (1 - prob) / 2, atol=0.01)


def test_a_scale_that_its_prior_pins_down(frame):
    pinned, fixed = (
        br.fit(br.Linear("y ~ x + (1|g)", group_sd=sd), frame).summary() for sd in (br.LogNormal(0, 1e-4), 1.0)
    )
    assert_allclose(pinned[:-1], fixed, atol=1e-6)
    assert_allclose(pinned.loc["g_sd"][2:], stats.lognorm(1e-4).ppf([0.025, 0.5, 0.975]), atol=1e-6)


def test_a_tail_too_long_is_told_from_a_prior_in_conflict(frame, rng):
    vague = br.Linear("y ~ (1|g)", group_sd=br.InvGammaVariance(1e-3, 1e-3))
    with pytest.raises(br.ConvergenceError, match="tail too long"):
        br.fit(vague, frame.assign(g=1))
    data = pd.DataFrame({"x": rng.normal(size=200), "g": np.arange(200) % 5})
    data["y"] = 30 * np.array([-1, 0, 2, 1, -2])[data.g] + rng.normal(size=200)
    model = br.Linear(
        "y ~ x + (1|g)",
        coef=br.Normal(0, br.Exponential(3)),
        group_sd=br.HalfNormal(0.05),
        sigma=br.InvGammaVariance(2, 1000),
    )
    # The prior forbids the effects, so σ takes up the groups' spread.
    assert br.fit(model, data).summary()["mean"]["sigma"] == pytest.approx(data.y.std(), rel=0.05)


def test_precise_data_overrule_a_prior_that_they_conflict_with(rng):
    # σ near 100 would let the prior stand, but σ near 1e-4 is far more probable.
    x = rng.normal(size=200)
    y = 100 * x + rng.normal(0, 1e-4, 200)
    summary = br.fit(br.Linear("y ~ x", coef=br.Normal(0, 1.6)), {"x": x, "y": y}).summary()
    assert_allclose(summary["median"][1:], [100, 1e-4], 0.1)
