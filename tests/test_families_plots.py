"""Plots of outcomes that are not normal, against counts and CDFs that are worked out here."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection, PolyCollection
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import bayesreg as br

DOSES = pd.DataFrame({"dose": [1.0, 2, 3, 4] * 2, "dead": [1, 4, 9, 18, 0, 3, 6, 8], "n": [20] * 4 + [10] * 4})


@pytest.fixture(autouse=True)
def figures_are_closed():
    yield
    plt.close("all")


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def drawn(ax, kind):
    return [own for own in ax.collections if isinstance(own, kind)]


def points(ax, at=0):
    return np.asarray(drawn(ax, PathCollection)[at].get_offsets()).T


@pytest.fixture
def counts(rng):
    x, years = rng.uniform(0, 2, 300), rng.uniform(1, 3, 300)
    return pd.DataFrame({"years": years, "x": x, "y": rng.poisson(years * np.exp(x - 1))})


@pytest.mark.parametrize("plot", [br.plot.bands, br.plot.curves])
def test_shares_pool_the_trials_at_each_dose(plot):
    ax = plot(br.fit(br.Linear("dead ~ dose", family="binomial", trials="n"), DOSES))
    dead = np.array([1, 7, 15, 26])
    assert_allclose(points(ax), [[1, 2, 3, 4], dead / 30])
    ends = [segment[:, 1] for segment in drawn(ax, LineCollection)[0].get_segments()]
    assert_allclose(ends, np.transpose(stats.beta(dead + 0.5, 30.5 - dead).interval(0.95)))
    assert ax.get_ylabel() == "dead as a share of n" and not any("new observation" in text for text in legend(ax))


def test_bins_of_a_yes_or_no_keep_every_row_and_say_what_the_fit_expects_of_them(rng):
    x, z = rng.normal(size=(2, 400))
    frame = pd.DataFrame({"x": x, "z": z, "y": np.where(rng.random(400) < special.expit(x + 2 * z), "$yes$", "$no$")})
    fit = br.fit(br.Linear("y ~ x + z", family="bernoulli"), frame)
    ax, in_order = br.plot.bands(fit), frame.sort_values("x")
    assert_allclose(points(ax)[1], (in_order.y == "$yes$").to_numpy().reshape(10, 40).mean(axis=1))
    (crosses,) = [line for line in ax.lines if line.get_marker() == "x"]
    assert_allclose(crosses.get_ydata(), fit.predict(in_order)["mean"].to_numpy().reshape(10, 40).mean(1), atol=0.005)
    assert ax.get_ylabel() == r"P(y = \$yes\$)"


def test_counts_have_stepped_bands_and_are_scaled_to_one_exposure(counts):
    fit = br.fit(br.Linear("y ~ offset(log(years)) + x", family="poisson"), counts)
    ax, held = br.plot.bands(fit, prob=0.9), counts.years.quantile(0.5, interpolation="lower")
    assert_allclose(points(ax), [counts.x, counts.y * held / counts.years])
    moves = np.diff(drawn(ax, PolyCollection)[0].get_paths()[0].vertices, axis=0)
    assert (moves.prod(axis=1) == 0).all() and set(np.abs(moves[1:-1, 1])) >= {0, 1}
    assert_allclose(points(br.plot.bands(fit, "years", prob=0.9)), [counts.years, counts.y])


def test_a_rootogram_shows_too_many_zeros(counts):
    counts.loc[::3, "y"] = 0
    fit = br.fit(br.Linear("y ~ x + offset(log(years))", family="poisson"), counts)
    ax = br.plot.ppc(fit)
    heights = [bar.get_height() for bar in ax.patches]
    assert_array_equal(heights, np.bincount(np.minimum(counts.y, len(heights) - 1)))
    expected = stats.poisson.pmf(np.arange(5)[:, None], fit.predict(counts)["mean"]).sum(axis=1)
    assert_allclose(ax.lines[0].get_ydata()[:5], expected, rtol=0.04)
    assert heights[0] > drawn(ax, LineCollection)[0].get_segments()[0][1, 1]


@pytest.mark.parametrize("level", [3, 5000])
def test_a_rootogram_of_wide_counts_loses_no_row(rng, level):
    y = rng.negative_binomial(level / 10, 0.003 if level < 10 else 0.1, 200)
    ax = br.plot.rootogram(br.fit(br.Linear("y ~ 1", family="negative_binomial"), {"y": y}))
    assert sum(bar.get_height() for bar in ax.patches) == 200 and 10 < len(ax.patches) <= 32
    assert ax.patches[0].get_height() == np.sum(y == 0) or level > 10


def test_calibration_sets_observed_shares_against_predicted_ones():
    fit = br.fit(br.Linear("dead ~ dose", family="binomial", trials="n"), DOSES)
    predicted, observed = points(br.plot.ppc(fit))
    assert_allclose(observed, np.array([1, 7, 15, 26]) / 30)
    assert_allclose(predicted, fit.predict(DOSES[:4])["mean"], atol=0.01)


@pytest.mark.parametrize("plot", [br.plot.rootogram, br.plot.calibration])
def test_plots_of_discrete_outcomes_refuse_others(frame, plot):
    with pytest.raises(br.InputError, match="Use ppc"):
        plot(br.fit(br.Linear("y ~ x"), frame))


def test_quantile_residuals_fill_the_steps_of_the_cdf(counts):
    fit = br.fit(br.Linear("y ~ x + offset(log(years))", family="poisson"), counts)
    fitted, residuals = points(br.plot.residuals(fit))
    below, up_to = stats.poisson.cdf([counts.y - 1, counts.y], fitted)
    places = special.ndtr(residuals)
    assert (places > below - 0.01).all() and (places < up_to + 0.01).all()
    assert stats.kstest(residuals, "norm").pvalue > 0.01
    # These data were simulated from the plot's own default seed.
    assert abs(np.corrcoef(residuals, counts.x)[0, 1]) < 0.1


def test_censored_rows_are_marked_and_their_residuals_lie_beyond_the_limit(rng):
    x = rng.uniform(-1, 1, 300)
    y = x + rng.normal(size=300)
    fit = br.fit(br.Linear("y ~ x", censored=(-0.5, 1.5)), {"x": x, "y": y})
    ax, is_low = br.plot.bands(fit, prob=0.9), y <= -0.5
    assert_allclose(points(ax, 1), [x[is_low], np.full(is_low.sum(), -0.5)])
    assert_allclose(points(ax, 2)[0], x[y >= 1.5])
    assert legend(ax)[1:3] == ["at or below its limit", "at or above its limit"]
    ax = br.plot.residuals(fit)
    fitted, residuals = points(ax, 1)
    assert (residuals < (-0.5 - fitted) / fit.summary().loc["sigma", "mean"] + 0.03).all()
    assert stats.kstest(np.concatenate([points(ax, at)[1] for at in range(3)]), "norm").pvalue > 0.01
    (completed,) = [line for line in br.plot.ppc(fit, n=5).lines if line.get_linewidth() == 2]
    assert_allclose(
        np.interp([-1.5, -1, 0, 2], *completed.get_data()), stats.ecdf(y).cdf.evaluate([-1.5, -1, 0, 2]), atol=0.05
    )


def test_smooths_are_on_the_scale_of_the_link(rng):
    x = rng.uniform(0, 6, 400)
    fit = br.fit(br.Linear("y ~ s(x, k=8)", family="poisson"), {"x": x, "y": rng.poisson(np.exp(3 + np.sin(x)))})
    (ax,) = br.plot.smooths(fit)
    grid, middle = ax.lines[0].get_data()
    assert_allclose(middle, np.sin(grid) - np.sin(x).mean(), atol=0.15)
    assert ax.get_ylabel() == "change in log y" and not drawn(ax, PathCollection)
