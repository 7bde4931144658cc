import arviz as az
import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import PolyCollection
from numpy.testing import assert_allclose

import bayesreg as br


@pytest.fixture(autouse=True)
def settings_are_left_alone():
    plt.close(plt.figure())
    before = dict(mpl.rcParams), dict(az.rcParams)
    yield
    plt.close("all")
    assert (dict(mpl.rcParams), dict(az.rcParams)) == before


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize("verb", [br.fit, lambda *args: br.sample(*args, seed=0)])
def test_the_drawn_edges_are_those_of_predict(rng, verb):
    x = rng.permutation(np.repeat(np.linspace(0, 10, 41), 2))
    data = {"x": x, "y": 5 * np.exp(-((x - 5) ** 2) * 500) + rng.normal(0, 0.1, 82)}
    fit = verb(br.Linear("y ~ exp(-(x - 5)**2 * 500)"), data)
    with az.rc_context({"stats.ci_prob": 0.3, "stats.ci_kind": "hdi", "stats.point_estimate": "mode"}):
        ax = br.plot.bands(fit, prob=0.9)
    drawn = [shape for shape in ax.collections if isinstance(shape, PolyCollection)]
    assert len(drawn) == 2 and legend(ax) == ["data", "new observation, 90%", "mean, 90%"]
    for shape, kind in zip(drawn, ("obs", "mean")):
        edges = pd.DataFrame(shape.get_paths()[0].vertices).groupby(0)[1].agg(["min", "max"])
        assert 5 in edges.index
        assert_allclose(edges, fit.predict({"x": edges.index}, 0.9)[[f"{kind}_lower", f"{kind}_upper"]], atol=1e-12)


def test_held_values_are_stated_and_splits_are_labelled(frame):
    fit = br.fit(br.Linear("y ~ x + t + c + (1|g)", weights="w"), frame)
    ax = br.plot.bands(fit, "x", by="c", at={"t": 2.0})
    assert "t = 2" in ax.get_xlabel() and "weights = " in ax.get_xlabel()
    assert legend(ax) == ["c = p", "c = q", "c = r", "new observation, 95%", "mean, 95%"]
    assert [label.get_text() for label in br.plot.bands(fit, "g").get_xticklabels()] == list("abcdef")


def test_the_forest_shows_the_summary(frame):
    fit, (_, ax) = br.fit(br.Linear("y ~ x + c"), frame), plt.subplots()
    assert br.plot.forest(fit, ax=ax, prob=(0.5, 0.9)) is ax
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["x", "c[T.q]", "c[T.r]"]
    for row, (name, line) in enumerate(zip(names, ax.lines)):
        assert_allclose(line.get_xydata(), [[end, row] for end in fit.summary(0.9).loc[name, ["lower", "upper"]]])


def test_every_plot_keeps_names_as_text(frame):
    names = {"x": r"$\nope$", "y": "<b>$y^$", "c": "_c"}
    data, prior = frame.rename(columns=names), br.Normal(0, 2)
    fit = br.fit(br.Linear(r"`<b>$y^$` ~ `$\nope$` + _c", coef=prior, intercept=prior), data)
    report = br.check(fit, fit.to_arviz(seed=0))
    drawn = [plot(fit) for plot in (br.plot.curves, br.plot.forest, br.plot.ppc, br.plot.residuals)]
    drawn += [br.plot.bands(fit, by="_c"), br.plot.curves(fit, prior=True), br.plot.residuals(fit, "_c")]
    drawn += [br.plot.reconciliation(report), br.plot.comparison(br.compare({"$a^$": fit, "b": fit}))]
    for each in drawn:
        each.get_figure(root=True).canvas.draw()
    assert drawn[0].get_xlabel().startswith(r"\$\nope\$") and len(drawn[2].lines) == 41
    assert len(drawn[4].get_legend().get_texts()) == 5


def test_descents(frame):
    estimate = br.mle(br.Linear("y ~ x"), frame, br.Momentum(0.005, 0.5))
    ax = br.plot.descent(estimate)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Intercept", "x")
    assert_allclose(ax.lines[0].get_xydata(), estimate.trace.path)
    assert_allclose(br.plot.loss(estimate).lines[0].get_ydata(), estimate.trace.loss)


def test_to_arviz_feeds_arviz(frame):
    fit = br.fit(br.Linear("y ~ x + (1|g)"), frame)
    tree = fit.to_arviz(pd.DataFrame({"x": [0, np.nan, 1], "g": ["a", "a", "new"]}), seed=0)
    assert set(tree.posterior.data_vars) == {"coef", "g", "sigma", "g_sd"}
    assert az.loo(tree).elpd == pytest.approx(fit.loo().elpd, abs=0.5)
    expected = fit.predict({"x": [0, np.nan, 1], "g": ["a", "a", "new"]})
    assert_allclose(tree.predictions["y"].values.std(axis=(0, 1)), expected.obs_sd, 0.05)
    assert_allclose(tree.predictions["mu"].values.std(axis=(0, 1)), expected.mean_sd, 0.08)


def test_bands_over_dates(frame):
    data = frame.assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(frame.index, "D"))
    ax = br.plot.bands(br.fit(br.Linear("y ~ day"), data))
    first, last = mpl.dates.date2num(data.day.iloc[[0, -1]])
    drawn = ax.collections[-1].get_paths()[0].vertices[:, 0]
    assert_allclose([drawn.min(), drawn.max(), *ax.dataLim.intervalx], [first, last] * 2)
