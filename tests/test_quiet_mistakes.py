"""Input that could be misread without a word, and advice that must work when it is followed."""

from functools import reduce

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracles import assert_same_fit

import bayesreg as br
from bayesreg.cli import run


@pytest.mark.parametrize("role", ["weights", "noise_sd"])
def test_a_series_of_noise_is_matched_by_its_index(frame, role):
    shuffled, by_name = frame.sort_values("x"), br.fit(br.Linear("y ~ x", **{role: "w"}), frame)
    fit = br.fit(br.Linear("y ~ x", **{role: frame.w}), shuffled)
    assert_same_fit(fit, by_name)
    assert_same_fit(br.fit(br.Linear("y ~ x", **{role: frame.w}), {"x": shuffled.x, "y": shuffled.y}), by_name)
    assert_same_fit(br.fit(br.Linear(**{role: frame.w}), (shuffled[["x"]], shuffled.y)), by_name)
    line = br.Nonlinear("y ~ a + b*x", start={"a": 0, "b": 0}, **{role: frame.w})
    assert_allclose(br.mle(line, (shuffled.x, shuffled.y)).coef, by_name.coef)
    assert_allclose(fit.predict(shuffled, **{role: frame.w}), by_name.predict(shuffled))
    first = br.fit(br.Linear("y ~ x", **{role: frame.w[:30]}), frame[:30])
    assert_same_fit(first.update(frame[30:][::-1], **{role: frame.w[30:]}), by_name)


def test_a_series_with_other_labels_is_refused(frame):
    some = frame[frame.x > 0]
    renumbered = some.w.reset_index(drop=True)
    with pytest.raises(br.InputError, match=r"index does not match.*to_numpy"):
        br.fit(br.Linear("y ~ x", weights=renumbered), some)
    expected = br.fit(br.Linear("y ~ x", weights="w"), some)
    assert_same_fit(br.fit(br.Linear("y ~ x", weights=renumbered.to_numpy()), some), expected)
    assert_same_fit(br.fit(br.Linear("y ~ x", weights=frame.w), some), expected)
    with pytest.raises(br.InputError, match="has 60 values"):
        br.fit(br.Linear("y ~ x", weights=frame.w), some.reset_index())
    # Arrays have no labels to match.
    assert_same_fit(br.fit(br.Linear("y ~ x", weights=some.w), {"x": some.x.values, "y": some.y.values}), expected)
    with pytest.raises(br.InputError, match="index does not match"):
        br.fit(br.Linear("y ~ x", weights=frame.w), frame.set_axis(frame.index % 30))


def test_a_labelled_prior_is_not_laid_out_of_step(frame):
    earlier = br.fit(br.Linear("y ~ 0 + z + x"), frame[:30])
    prior = br.Normal(earlier.coef, cov=earlier.cov)
    expected = br.fit(br.Linear("y ~ z + x", coef=prior), frame[30:])
    with pytest.raises(br.InputError, match=r"labelled 'z', 'x', but it covers 'x', 'z'.*coef=\{\('z', 'x'\): Normal"):
        br.fit(br.Linear("y ~ x + z", coef=prior), frame[30:])
    fit = br.fit(br.Linear("y ~ x + z", coef={("z", "x"): prior}), frame[30:])
    assert_allclose(fit.coef[expected.coef.index], expected.coef)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (br.Nonlinear("y ~ a*x + (1|k)", start={"a": 1}), r"1 \| k.*truth values.*linear model's formula"),
        (br.Nonlinear("y ~ x*(a & (x > 0))", start={"a": 1}), "'a' is a number"),
        (br.Nonlinear(lambda x, a: a * ~(x + 1), start={"a": 1}), "~ needs truth values"),
        (br.Linear("y ~ I(k & 1)"), "'1' is a number"),
        (br.Linear("y ~ I(~k)"), "column 'k' has 2 in row 2"),
        (br.Linear("y ~ I((x > 0) | (z > 0) | t)"), "column 't' has 0.169"),
        (br.Linear("I(y | k) ~ x"), "need truth values"),
    ],
)
def test_logic_on_numbers_is_refused(frame, model, message):
    with pytest.raises(br.InputError, match=message):
        br.fit(model, frame.assign(k=frame.index % 4))


def test_logic_on_truth_values(frame, tmp_path):
    data = frame.assign(flag=frame.z > 0, coded=(frame.t > 3) * 1)
    data.to_csv(tmp_path / "data.csv")
    expected = br.fit(br.Linear("y ~ both"), data.assign(both=(data.x > 0) & ~data.flag | (data.t > 3)))
    for source in (data, tmp_path / "data.csv"):
        fit = br.fit(br.Linear("y ~ I((x > 0) & ~flag | coded)"), source)
        assert_allclose(fit.summary(), expected.summary())
    br.plot.bands(fit, "coded")
    with pytest.raises(br.InputError, match="'coded' has 2"):
        fit.predict(data.assign(coded=2))
    with pytest.raises(br.InputError, match="needs truth values"):
        fit.derive("sigma & (Intercept > 0)")


@pytest.mark.parametrize("terms", [200, 2000])
def test_a_long_sum_is_not_deep(rng, terms):
    X = rng.normal(size=(30, terms))
    data = pd.DataFrame(X).add_prefix("x").assign(y=rng.normal(size=30))
    signs = rng.choice([1, -1], terms - 1)
    text = "x0" + "".join(f" {'+' if sign > 0 else '-'} x{at}" for at, sign in enumerate(signs, 1))
    slope = np.polyfit(X @ [1, *signs], data.y, 1)[0]
    assert br.mle(br.Linear(f"y ~ I({text})"), data).coef[f"I({text})"] == pytest.approx(slope)
    assert br.mle(br.Nonlinear(f"y ~ a + b*({text})", start={"a": 0, "b": 0}), data).coef["b"] == pytest.approx(slope)
    fit = br.fit(br.Linear("y ~ x0"), data)
    assert fit.derive(" + ".join(["x0"] * terms))["sd"] == pytest.approx(terms * fit.summary()["sd"]["x0"])


def test_long_runs_of_other_kinds(frame):
    def series(x, a):
        return a * reduce(lambda total, k: np.sin(k * x) / k + total, range(1, 201), 0)

    column = series(frame.x, 1)
    found = br.mle(br.Nonlinear(series, start={"a": 1}), (frame.x, frame.y)).coef["a"]
    assert found == pytest.approx(column @ frame.y / (column @ column))
    among = " | ".join(f"(k == {k})" for k in range(0, 400, 2))
    fit = br.fit(br.Linear(f"y ~ C({among}) + I(x{' * 2 / 2' * 100})"), frame.assign(k=frame.index))
    assert_allclose(fit.coef, br.fit(br.Linear("y ~ k + x"), frame.assign(k=1 - frame.index % 2)).coef)
    with pytest.raises(br.InputError, match="2,000 terms"):
        br.Linear(f"y ~ I(x{' + x' * 2000})")


def test_a_weight_of_zero_leaves_its_row_out(frame):
    is_out = (frame.c == "r") | (frame.g == "a")
    data = frame.assign(w=frame.w.mask(is_out, 0), y=frame.y.mask(is_out & (frame.x > 0)))
    for right in ("scale(x) + c", "x + (1|g)"):
        model = br.Linear(f"y ~ {right}", weights="w")
        for source in (data, [data[:25], data[25:]]):
            fit = br.fit(model, source)
            assert_same_fit(fit, br.fit(model, frame[~is_out]))
            assert f"({is_out.sum()} dropped for a weight of zero)" in repr(fit)
    assert (fit.predict(data).obs_sd.isna() == is_out).all() and fit.predict(data)["mean"].notna().all()
    arrays = br.fit(br.Linear(weights=data.w.to_numpy()), (data.x.to_numpy(), data.y.to_numpy()))
    assert arrays.dropped == is_out.sum() and len(arrays.loo().elpd_i) == arrays.n
    assert_allclose(arrays.summary(), br.fit(br.Linear("y ~ x", weights="w"), frame[~is_out]).summary())
    both = br.mle(br.Linear("y ~ x", weights="w", missing="drop"), data.assign(x=data.x.mask(data.index < 10)))
    assert both.n == (~is_out[10:]).sum() and "missing values or a weight of zero" in repr(both)
    assert_same_fit(updated := fit.update(data.assign(w=0)), fit)
    assert updated.dropped == fit.dropped + 60
    with pytest.raises(br.InputError, match="weight of zero"):
        br.fit(model, data.assign(w=0))
    with pytest.raises(br.InputError, match="noise_sd must be positive"):
        br.fit(br.Linear("x ~ z", noise_sd="w"), data)


@pytest.mark.parametrize(("typed", "meant"), [("ibm", "IBM"), ("GeneralMotors", "General Motors"), ("U S", "US")])
def test_a_group_that_differs_only_in_case_or_spaces(frame, typed, meant):
    data = frame.assign(g=frame.g.replace({"a": "IBM", "b": "General Motors", "c": "US"}))
    model, new = br.Linear("y ~ x + (1|g)", group_sd=1), data[:2].assign(g=["new", typed])
    fit = br.fit(model, data)
    for action in (fit.predict, fit.update, fit.to_arviz, br.find_map(model, data).predict):
        with pytest.raises(br.InputError, match=f"'{typed}'.*Did you mean '{meant}'"):
            action(new)


def test_case_may_set_groups_apart(frame):
    fit = br.fit(br.Linear("y ~ x + (1|g)"), frame.assign(g=frame.g.replace({"a": "ab", "b": "AB"})))
    assert_allclose(*fit.predict({"x": [0, 0], "g": ["Ab", "new"]}).to_numpy())
    with pytest.raises(br.InputError, match="Did you mean 'c'"):
        fit.predict({"x": [0], "g": ["C"]})


@pytest.mark.parametrize(
    ("right", "advice", "followed"),
    [
        ("cr(x, df=5)", 'constraints="center"', 'cr(x, df=5, constraints="center")'),
        ("c + cc(t, df=4)", 'constraints="center"', 'c + cc(t, df=4, constraints="center")'),
        ("x + cr(x, df=4, constraints='center')", "Remove one", "cr(x, df=4, constraints='center')"),
    ],
)
def test_advice_on_splines(frame, right, advice, followed):
    with pytest.raises(br.InputError, match=advice):
        br.fit(br.Linear(f"y ~ {right}"), frame)
    assert br.fit(br.Linear(f"y ~ {followed}"), frame).n == 60


def test_advice_on_a_negative_power():
    with pytest.raises(br.InputError, match=r"Write I\(x\*\*-1\)"):
        br.Linear("y ~ x**-1")


def test_advice_on_noise(frame):
    for arguments, advice in (
        ({"noise_sd": 5}, "sigma=5"),
        ({"noise_sd": br.HalfNormal(1)}, r"sigma=HalfNormal\(1\)"),
        ({"weights": 2.0}, "leave them out"),
        ({"sigma": frame.w}, "noise_sd="),
        ({"sigma": "w"}, "noise_sd="),
    ):
        with pytest.raises(br.InputError, match=advice):
            br.Linear("y ~ x", **arguments)


@pytest.mark.parametrize(
    ("mistake", "advice", "followed"),
    [
        (["rise ~ a*(1 - exp(-k*t))"], "--start", ["--start", "a=1,k=1"]),
        (["rise ~ a*t/(k + t)"], "--start", ["--start", "a=1,k=1"]),
        (["rise ~ a*t^k"], "--start", ["--start", "a=1,k=1"]),
        (["rise ~ a/(1 + (k/t)**h)"], "--start", ["--start", "a=5,k=1,h=1"]),
        (["rise ~ a*t/(k + t)", "--start", "a=1"], "--start k=1", ["--start", "a=1", "--start", "k=1"]),
        (["y ~ x", "--noise-sd", "5"], "--sigma 5", ["--sigma", "5"]),
    ],
)
def test_advice_on_the_command_line(frame, tmp_path, capsys, mistake, advice, followed):
    path = str(tmp_path / "data.csv")
    frame[1:].to_csv(path, index=False)
    assert run(["fit", path, *mistake]) == 2 and advice in capsys.readouterr().err
    assert run(["fit", path, mistake[0], *followed]) == 0


def test_a_misspelt_column_gets_no_advice_on_curves(frame):
    with pytest.raises(br.InputError) as raised:
        br.fit(br.Linear("y ~ x + log(ww)"), frame)
    assert "curve" not in str(raised.value)
