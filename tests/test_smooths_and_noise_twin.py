"""Smooths and shaped noise on the PyMC side, and the bugs in them that `reconcile` must catch."""

import json

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from dense_noise import errors_of, simulated
from numpy.testing import assert_allclose
from scipy import stats

import bayesreg as br
from bayesreg.cli import run
from bayesreg.direct.linear import evidence, observations, posterior
from bayesreg.direct.solvers import form, products
from bayesreg.direct.terms import noise
from bayesreg.model import resolution

DATA = simulated(5, n=96, n_series=8)
SERIES = br.AR1("t", by="s")
MODELS = {
    "smooth": br.Linear("y ~ s(x, k=8)"),
    "smooth with groups": br.Linear("y ~ s(x, k=8) + (1|s)", weights="sqrt(w)"),
    "sigma": br.Linear("y ~ x", sigma="~ x"),
    "serial": br.Linear("y ~ x", correlation=SERIES),
    "all with groups": br.Linear("y ~ s(x, k=8) + (1|s)", sigma="~ x", correlation=SERIES),
    "all by evidence": br.Linear("y ~ s(x, k=8) + (1|h)", sigma="~ x", correlation=SERIES, priors="evidence"),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_two_sides_agree(name):
    br.reconcile(MODELS[name], DATA, seed=0).assert_agrees()


def narrow_default_prior(monkeypatch):
    monkeypatch.setattr(resolution, "WIGGLINESS", 90.0)


def growth_without_its_third(monkeypatch):
    growth = form.growth
    monkeypatch.setattr(form, "growth", lambda beyond: 3 * growth(beyond))


def slopes_taken_for_the_precision(monkeypatch):
    logs = noise.log_relative_sds
    monkeypatch.setattr(noise, "log_relative_sds", lambda *args: -2 * logs(*args))


def uncentred_intercept(monkeypatch):
    monkeypatch.setattr(noise, "_at_centres", lambda *_: 0.0)


def gaps_ignored(monkeypatch):
    carried = noise.carried
    monkeypatch.setattr(noise, "carried", lambda rho, steps: carried(rho, np.where(steps < np.inf, 1.0, steps)))


def determinant_left_out(monkeypatch):
    monkeypatch.setattr(products.FromRows, "log_det", lambda *_: 0.0)


def forecast_forgets_the_series(monkeypatch):
    monkeypatch.setattr(posterior, "forecast", observations.predicted)


def rho_not_at_the_optimum(monkeypatch):
    values = evidence._values
    monkeypatch.setattr(evidence, "_values", lambda *args: (own := values(*args)) | {"rho": own["rho"] - 0.01})


@pytest.mark.parametrize(
    ("name", "plant", "comparison"),
    [
        ("smooth", narrow_default_prior, "constant"),
        ("smooth", growth_without_its_third, "predictions"),
        ("sigma", slopes_taken_for_the_precision, "predictions"),
        ("sigma", uncentred_intercept, "log density"),
        ("serial", gaps_ignored, "log density"),
        ("serial", determinant_left_out, "log density"),
        ("serial", forecast_forgets_the_series, "predictions"),
        ("all by evidence", rho_not_at_the_optimum, "evidence score"),
    ],
)
def test_planted_bugs_are_caught(monkeypatch, name, plant, comparison):
    plant(monkeypatch)
    report = br.reconcile(MODELS[name], DATA, draws=500, seed=0)
    assert report.verdict == "disagree" and comparison in set(report.table.comparison[report.table.status == "failed"])


def test_arviz_gets_each_row_given_its_neighbours_and_series_that_hang_together():
    model = br.Linear("y ~ x", correlation=SERIES, sigma=0.7, priors={"rho": 0.6})
    tree = br.fit(model, DATA).to_arviz(draws=2000, seed=0)
    errors, coef = errors_of(DATA, DATA[:0], np.full(len(DATA), 0.7), 0.6), tree["posterior"]["coef"].to_numpy()
    precision, residuals = np.linalg.inv(errors), DATA.y - coef[0, 0, 0] - coef[0, 0, 1] * DATA.x
    sds = precision.diagonal() ** -0.5
    assert_allclose(tree["log_likelihood"]["y"][0, 0], stats.norm.logpdf(precision @ residuals * sds**2, 0, sds))
    simulations = tree["posterior_predictive"]["y"].to_numpy() - coef[..., :1] - coef[..., 1:] * DATA.x.to_numpy()
    assert_allclose(np.cov(simulations.reshape(-1, len(DATA)).T), errors, atol=0.04)


def test_the_command_line(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    DATA.to_csv("rows.csv", index=False)
    new = DATA[:3].assign(t=DATA.t.max() + 1, s=7)
    new.to_csv("new.csv", index=False)
    options = ["--sigma", "~ x", "--correlation", "AR1(t, by=s)", "--weights", "1/w", "--prior", "rho=0.5"]
    assert run(["fit", "rows.csv", "y ~ s(x, k=8)", *options, "--save", "fit", "--plot", "bands.png", "--json"]) == 0
    expected = br.fit(
        br.Linear("y ~ s(x, k=8)", sigma="~ x", correlation=SERIES, weights="1/w", priors={"rho": 0.5}), DATA
    )
    found = json.loads(capsys.readouterr().out)["summary"]["log_sigma[x]"]["mean"]
    assert_allclose(found, expected.summary()["mean"]["log_sigma[x]"], rtol=1e-6)
    assert run(["predict", "fit", "new.csv", "-o", "out.csv"]) == 0
    assert_allclose(pd.read_csv("out.csv").obs_upper, expected.predict(new).obs_upper, rtol=1e-6)
    assert run(["report", "rows.csv", "y ~ s(x, k=8)", "--seed", "0"]) == 0
    assert 'id="smooths"' in (page := (tmp_path / "report.html").read_text("utf-8")) and "s(x)[1]" not in page
    assert run(["fit", "rows.csv", "y ~ x", "--correlation", "t"]) == 2


def test_the_plot_of_smooths_has_each_curve_its_band_and_the_partial_residuals():
    fit = br.fit(br.Linear("y ~ z + s(x, k=8, by=c)"), DATA)
    axes = br.plot.smooths(fit)
    assert [ax.get_title("left") for ax in axes] == ["s(x)[p]", "s(x)[q]"]
    own = DATA[DATA.c == "q"]
    x, curve = axes[1].lines[0].get_data()
    level = fit.predict(own.assign(z=0))["mean"].mean()
    assert_allclose(curve, fit.predict({"x": x, "z": 0 * x, "c": ["q"] * len(x)})["mean"] - level, atol=0.02)
    assert_allclose(axes[1].collections[0].get_offsets()[:, 1], own.y - fit.coef["z"] * own.z - level, atol=0.03)
    assert len(br.plot.smooths(fit, "s(x)[p]", plt.subplots()[1])) == 1
    for call, message in (
        (lambda: br.plot.smooths(fit, "z"), "smooth"),
        (lambda: br.plot.smooths(br.fit(br.Linear("y ~ x"), DATA)), "no smooth"),
    ):
        with pytest.raises(br.InputError, match=message):
            call()
    plt.close("all")


def test_bands_follow_the_noise():
    for changing in ({"weights": "1/x**2"}, {"sigma": "~ log(x)", "priors": {"log_sigma[log(x)]": 1}}):
        ax = br.plot.bands(br.fit(br.Linear("y ~ x", **changing), DATA), prob=0.95)
        edge = pd.DataFrame(ax.collections[1].get_paths()[0].vertices).groupby(0)[1].agg(np.ptp)
        assert_allclose(edge.iloc[-1] / edge.iloc[0], DATA.x.max() / DATA.x.min(), rtol=0.1)
    plt.close("all")
