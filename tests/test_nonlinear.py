import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit, digits
from scipy import optimize, stats

import bayesreg as br
from bayesreg.direct.curve.tape import Curve, Tape
from bayesreg.model.expression import evaluate, parse
from bayesreg.model.functions import FUNCTIONS, arity

RISE = br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 1, "k": 1})


def test_nist_nonlinear(reference):
    problems = reference("nist-nonlinear/certified.json")
    assert len(problems) == 27
    for name, certified in problems.items():
        for start in ("start1", "start2"):
            found = br.mle(
                br.Nonlinear(certified["model"], start=certified[start]),
                reference(f"nist-nonlinear/{name}.csv"),
            )
            assert digits(found.coef, list(certified["value"].values())) >= 9, (name, start)
            assert name == "Lanczos1" or digits(found.se, list(certified["sd"].values())) >= 6, (name, start)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_derivatives_and_the_twins_functions(name):
    import pytensor.tensor as pt

    from bayesreg.twin.expression import GUARDED_FUNCTIONS

    inner = {1: "a*x + 1" if name == "arccosh" else "a*x", 2: "a*x, a**2", 3: "x > 0.5, a*x, a**3"}[arity(name)]
    inner = {"voigt_profile": "3*a*x - 1, a**2, a/2", "clip": "a*x, a/3, a**2"}.get(name, inner)
    tree, x = parse(f"{name}({inner})"), np.array([0.2, 0.9])
    values, slopes = Curve(Tape(tree, ["a"], ["x"]), x[:, None]).slopes(np.array([0.7]))
    above, below = (evaluate(tree, {"a": 0.7 + step, "x": x}) for step in (1e-6, -1e-6))
    assert_allclose(slopes[0], (above - below) / 2e-6, 1e-7, 1e-9)
    twin = evaluate(tree, {"a": pt.constant(np.float64(0.7)), "x": pt.constant(x)}, GUARDED_FUNCTIONS)
    assert_allclose(twin.eval(mode="FAST_COMPILE"), values, 1e-13)


def test_a_function_is_the_same_model_as_its_expression(frame):
    def rise(x, a, k, one=1):
        return a * (one - np.exp(-k * np.asarray(x)))

    model, data = br.Nonlinear(rise, start=RISE.start), (frame.t.to_numpy(), frame.rise.to_numpy())
    coef, cov = optimize.curve_fit(rise, *data, p0=[1, 1], xtol=1e-14, ftol=1e-14)
    for via in (None, "pymc"):
        estimate = br.mle(model, data, via)
        assert_allclose([estimate.coef, estimate.se], [coef, np.sqrt(cov.diagonal())], 1e-6)
    assert_allclose(br.fit(model, data).predict([1, 2]), br.fit(RISE, frame).predict({"t": [1, 2]}))
    plane = br.Nonlinear(lambda x, a, b: a * x[0] + b * x[1], start={"a": 0, "b": 0})
    expected = np.linalg.lstsq(frame[["x", "z"]], frame.y)[0]
    for inputs in (frame[["x", "z"]], (frame.x, frame.z)):
        assert_allclose(br.mle(plane, (inputs, frame.y)).coef, expected)
    with pytest.raises(br.InputError, match="np.exp"):
        br.mle(br.Nonlinear(lambda x, a: math.exp(a) * x, start={"a": 1}), data)


def test_misspelt_names(frame):
    with pytest.raises(br.InputError, match="Did you mean 'rate'"):
        br.Nonlinear("y ~ exp(-rate*t)", start={"rat": 1})
    with pytest.raises(br.InputError, match="no column 'rat'. Did you mean 'rate'"):
        br.mle(br.Nonlinear("y ~ rate*exp(-rat*t)", start={"rate": 1}), frame)


@pytest.mark.parametrize(
    "noise", [{}, {"sigma": 0.7}, {"sigma": br.HalfNormal(1)}, {"weights": "w"}, {"noise_sd": "w"}]
)
@pytest.mark.parametrize("prior", [br.Flat(), br.Normal(1, 0.3)])
def test_a_curve_that_is_a_line(frame, noise, prior):
    curve = br.Nonlinear(
        "y ~ Intercept + slope*x", start={"Intercept": 0, "slope": 0}, priors={"slope": prior}, **noise
    )
    line, data = br.Linear("y ~ slope", coef=prior, **noise), frame[:9].assign(slope=frame.x)
    fit, exact = br.fit(curve, data), br.fit(line, data)
    assert fit.method == "laplace"
    assert_same_fit(fit, exact, 1e-8)
    assert_allclose(fit.predict(data), exact.predict(data), 1e-8)
    assert_allclose(br.find_map(curve, data).coef, br.find_map(line, data).coef, 1e-8)


@pytest.mark.parametrize(
    ("prior", "peer"),
    [
        (br.LogNormal(0, 1), stats.lognorm(1)),
        (br.HalfNormal(1), stats.halfnorm()),
        (br.HalfCauchy(0.3), stats.halfcauchy(scale=0.3)),
        (br.Exponential(3), stats.expon(scale=1 / 3)),
        (br.Uniform(0.55, 3), stats.uniform(0.55, 2.45)),
    ],
)
def test_importance_weights_recover_a_skewed_posterior(frame, prior, peer):
    data = frame[3::12]
    model = br.Nonlinear("rise ~ 5*(1 - exp(-k*t))", priors={"k": prior}, sigma=0.8)
    k = np.linspace(max(prior.support[0], 1e-6), min(prior.support[1], 60), 300_001)
    curves = 5 * (1 - np.exp(-k[:, None] * data.t.to_numpy()))
    density = stats.norm.pdf(data.rise, curves, 0.8).prod(axis=1) * peer.pdf(k)
    weights = density / density.sum()
    fit, quantiles = br.fit(model, data), np.interp([0.025, 0.5, 0.975], weights.cumsum(), k)
    assert fit.method == "importance" and fit.summary().equals(br.fit(model, data).summary())
    assert_allclose(fit.summary().iloc[0, 2:], quantiles, 0.005)
    assert fit.log_evidence == pytest.approx(np.log(np.trapezoid(density, k)), abs=0.005)
    assert_allclose(weights @ stats.norm.cdf(fit.predict(data).obs_upper, curves, 0.8), 0.975, atol=5e-4)
    assert br.find_map(model, data).coef["k"] == pytest.approx(k[density.argmax()], abs=3e-4)
    assert fit.draws(5000, 0).k.min() >= prior.support[0]


def test_several_starts_report_the_distinct_minima(rng):
    x = np.linspace(0, 6, 80)
    data = {"x": x, "y": np.sin(5 * x) + rng.normal(0, 0.1, 80)}
    model = br.Nonlinear("y ~ sin(f*x)", start={"f": 1}, priors={"f": br.Uniform(0.5, 8)})
    found = br.mle(model, data, starts=30)
    assert found.coef["f"] == pytest.approx(5, abs=0.02)
    assert len(found.minima) > 3 and found.minima.rss.is_monotonic_increasing
    assert np.diff(np.sort(found.minima.f)).min() > 0.1


@pytest.mark.parametrize("verb", [br.mle, br.fit, br.sample])
def test_parameters_that_the_data_do_not_determine(frame, rng, verb):
    with pytest.raises(br.InputError, match=r"^'c' is not determined.*unidentified"):
        verb(br.Nonlinear("y ~ a*x + b + 0*c", start={"a": 1, "b": 1, "c": 1}), frame)
    with pytest.raises(br.InputError, match="'a', 'b' are not determined"):
        verb(br.Nonlinear("y ~ a*b*x + c", start={"a": 1, "b": 1, "c": 1}), frame)


@pytest.mark.parametrize("share", ["(x/e)**h/(1 + (x/e)**h)", "1/(1 + (e/x)**h)", "1/(1 + exp(h*(log(e) - log(x))))"])
def test_dose_zero(rng, share):
    x = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30], 6)
    data = {"x": x, "y": 100 * x**0.8 / (1 + x**0.8) + rng.normal(0, 3, len(x))}
    model = br.Nonlinear(f"y ~ low + (top - low)*{share}", start={"top": 50, "e": 2, "h": 0.5}, fixed={"low": 0})
    peer = optimize.curve_fit(
        lambda x, top, e, h: top * x**h / (e**h + x**h), x, data["y"], [100, 1, 1], xtol=1e-14, ftol=1e-14
    )[0]
    for via in (None, "pymc"):
        assert_allclose(br.mle(model, data, via).coef, peer, 1e-6)
    assert np.isfinite(br.fit(model, data).predict({"x": [0, 1]})).all(axis=None)


def test_bands_bend_where_the_curve_does(rng):
    x = np.linspace(0, 1, 400)
    fit = br.fit(
        br.Nonlinear("y ~ exp(k*x)", start={"k": 1}, sigma=0.05),
        {"x": x, "y": np.exp(x) + rng.normal(0, 0.05, 400)},
    )
    new = np.array([0.5, 200])
    assert fit.method == "laplace"
    assert_allclose(fit.predict({"x": new}).mean_upper, np.exp(fit.summary().loc["k", "upper"] * new), 0.03)


@pytest.mark.parametrize("seed", range(8))
def test_a_sine_within_bounds_from_a_poor_start(seed):
    x = np.linspace(0, 20, 200)
    data = {"x": x, "y": 5 * np.sin(2 * x + 0.5) + np.random.default_rng(seed).normal(0, 0.5, 200)}
    priors = {"a": br.Uniform(0, 10), "w": br.Uniform(0.1, 5), "p": br.Uniform(-3.2, 3.2)}
    model = br.Nonlinear("y ~ a*sin(w*x + p)", start={"a": 4, "w": 1.6, "p": 0}, priors=priors)
    frequency = br.fit(model, data).summary().loc["w"]
    # The Cramér-Rao bound for a frequency is σ·√(24/n)/(a·range).
    assert frequency["sd"] == pytest.approx(0.5 * np.sqrt(24 / 200) / (5 * 20), rel=0.2)
    assert frequency["mean"] == pytest.approx(2, abs=0.006)


@pytest.mark.parametrize("noise", [0.2, 0.8])
@pytest.mark.parametrize("seed", range(5))
def test_a_banana_is_followed_to_its_end(noise, seed):
    x = np.linspace(0.2, 3, 12)
    y = 10 * x / (3 + x) + np.random.default_rng(seed).normal(0, noise, 12)
    # With a and σ integrated out by hand, p(log k | y) ∝ prior·|g|⁻¹·RSS^(−11/2).
    k = np.exp(np.linspace(-4, 9, 20_001))
    g = x / (k[:, None] + x)
    length = np.linalg.norm(g, axis=1)
    density = stats.norm.pdf(np.log(k), 1) / length * (y @ y - (g @ y / length) ** 2) ** -5.5
    fit = br.fit(br.Nonlinear("y ~ a*x/(k + x)", start={"a": 10}, priors={"k": br.LogNormal(1, 1)}), {"x": x, "y": y})
    assert_allclose(
        np.interp(fit.summary().loc["k"][2:], k, density.cumsum() / density.sum()),
        [0.025, 0.5, 0.975],
        atol=0.003,
    )


@pytest.mark.parametrize("seed", [2, 5, 6])
def test_a_mirror_image_of_the_mode_is_left_out(seed):
    """Reversing h, and swapping low with top, gives the same curve."""
    x = np.repeat(10 ** np.arange(-2, 2.1, 0.5), 2)
    y = 5 + 90 / (1 + x**-1.2) + np.random.default_rng(seed).normal(0, 5, len(x))
    model = br.Nonlinear("y ~ low + (top - low)/(1 + (e/x)**h)", start={"low": 0, "top": 80, "e": 2, "h": 1})
    assert br.fit(model, {"x": x, "y": y}).draws(20_000, 0).h.min() > 0
