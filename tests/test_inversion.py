"""Reading x off a fitted curve."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import bayesreg as br

RISE = br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 1, "k": 1})
ENDS = ["lower", "median", "upper"]


@pytest.mark.parametrize(("is_curve", "trials"), [(False, 1000), (True, 200)])
def test_invert_covers(rng, is_curve, trials):
    x = np.linspace(0.3, 8, 10)
    model = br.Nonlinear("y ~ a*x/(k + x)", start={"a": 5, "k": 2}) if is_curve else br.Linear("y ~ x")
    truth, hits = (lambda x: 5 * x / (2 + x)) if is_curve else (lambda x: 1 + x / 2), 0
    for _ in range(trials):
        fit, unknown = br.fit(model, {"x": x, "y": truth(x) + rng.normal(0, 0.1, 10)}), rng.uniform(1, 4)
        read = fit.invert(truth(unknown) + rng.normal(0, 0.1, 2).mean(), x="x", within=(0, 20), replicates=2)
        hits += read["lower"] < unknown < read["upper"]
    assert stats.binomtest(hits, trials, 0.95).pvalue > 1e-3


def test_invert_flags_trouble(frame):
    parabola = br.fit(br.Linear("y ~ I(x**2)"), frame.assign(y=frame.x**2 + frame.z / 50)).invert(1, within=(-3, 3))
    assert parabola["flag"] == "several solutions" and len(parabola["intervals"]) == 2
    assert_allclose(parabola["solutions"], [-1, 1], atol=0.01)
    saturated = br.fit(RISE, frame).invert(4.9)
    assert "unbounded" in saturated["flag"] and saturated["upper"] == np.inf
    assert pd.isna(br.fit(RISE, frame).invert(50)["median"])


def fieller(data, reading, replicates):
    """The roots of (y − a − bx)² = t²s²(1/m + 1/n + (x − x̄)²/Sxx), and the estimate between them."""
    n, centre = len(data), data.x.mean()
    (slope, level), (rss,), *_ = np.polyfit(data.x - centre, data.y, 1, full=True)
    width, gap = stats.t.ppf(0.975, n - 2) ** 2 * rss / (n - 2), reading - level
    quadratic = [
        slope**2 - width / (n * data.x.var(ddof=0)),
        -2 * slope * gap,
        gap**2 - width * (1 / replicates + 1 / n),
    ]
    return centre + np.sort([*np.roots(quadratic), gap / slope])


def test_several_readings_are_several_unknowns(frame):
    fit, readings = br.fit(br.Linear("y ~ x"), frame), [0.2, 0.8, 1.5]
    for given in (readings, np.array(readings), pd.Series(readings, list("abc"))):
        table = fit.invert(given, within=(-9, 9), replicates=2)
        assert_allclose(table[ENDS], [fieller(frame, reading, 2) for reading in readings], 1e-8)
    assert list(table.index) == list("abc") and list(table.reading) == readings
    assert len(fit.invert([0.2])) == 1 and fit.invert([]).empty
    assert list(fit.invert([0.2, np.nan]).flag) == ["", "no reading"]


def test_samples_label_the_replicates(frame):
    fit = br.fit(br.Linear("y ~ x"), frame)
    plate = pd.DataFrame({"od": [1.5, 0.2, 1.7, 0.8, np.nan, 1.9], "well": list("cacbbc")})
    expected = [fieller(frame, *pair) for pair in ((1.7, 3), (0.2, 1), (0.8, 1))]
    for samples in (plate.well, plate.well[::-1], list(plate.well)):
        table = fit.invert(plate.od, within=(-9, 9), samples=samples)
        assert list(table.index) == list("cab") and list(table.replicates) == [3, 1, 1]
        assert_allclose(table[ENDS], expected, 1e-8)
    with pytest.raises(br.InputError, match="a label for each of the 6"):
        fit.invert(plate.od, samples=["a"])


@pytest.mark.parametrize("is_curve", [False, True])
@pytest.mark.parametrize("within", [None, (0, 1e3), (-1e7, 1e7)])
def test_a_root_between_the_points_of_the_grid(rng, is_curve, within):
    def truth(x):
        return 0.01 * x + 8 * np.exp(-((x - 301) ** 2) / 2)

    x = np.append(np.linspace(0, 1000, 41), np.linspace(297, 305, 33))
    model = br.Linear("y ~ 0 + x + exp(-(x - 301)**2/2)")
    if is_curve:
        model = br.Nonlinear("y ~ b*x + a*exp(-(x - c)**2/2)", start={"b": 0.01, "a": 8, "c": 301})
    fit = br.fit(model, {"x": x, "y": truth(x) + rng.normal(0, 0.002, len(x))})
    roots = [optimize.brentq(lambda x: truth(x) - 7, *ends) for ends in ((295, 301), (301, 310), (310, 1000))]
    found = fit.invert(7, within=within)
    assert found["flag"] == "several solutions" and len(found["intervals"]) == 3
    assert_allclose(found["solutions"], roots, 1e-3)
    # Just above the peak, only the band reaches the reading.
    grazing = fit.invert(truth(301) + 0.003, within=(0, 1000))
    assert grazing["lower"] < 301 < grazing["upper"] < 301.1 and not grazing["solutions"]


def test_every_root_of_a_quick_wave(rng):
    x = rng.uniform(0, 100, 400)
    fit = br.fit(br.Linear("y ~ 0 + sin(20*x)"), {"x": x, "y": np.sin(20 * x) + rng.normal(0, 0.001, 400)})
    expected = np.sort([(phase + 2 * np.pi * k) / 20 for k in range(320) for phase in (np.pi / 6, 5 * np.pi / 6)])
    assert_allclose(fit.invert(0.5, within=(0, 100))["solutions"], expected[expected < 100], atol=1e-4)


@pytest.mark.parametrize(("unit", "origin"), [(1e-8, 0), (1e-5, 0), (1, 1.7e9)])
def test_the_digits_are_printed(frame, unit, origin):
    data = frame.assign(x=origin + unit * (frame.x + 5))
    fit, expected = br.fit(br.Linear("y ~ x"), data), fieller(data, 1, 1)
    one, several = fit.invert(1), fit.invert([1, 2])
    printed = {line.split()[0]: line.split()[-1] for line in repr(one).splitlines()}
    assert_allclose([float(printed[name]) for name in ENDS], expected, rtol=0, atol=0.01 * unit)
    for text in (repr(one[["solutions"]]), repr(several[ENDS]), several._repr_html_(), one.to_string()):
        assert printed["median"][:4] in text


def test_a_step_and_a_pole(rng):
    x = np.linspace(0.3, 10, 40)
    step = br.fit(br.Linear("y ~ I(x > 5)"), {"x": x, "y": 10 * (x > 5) + rng.normal(0, 0.1, 40)}).invert(5)
    assert step["flag"] == "no solution within the range" and not step["intervals"]
    model = br.Nonlinear("y ~ a/(x - c)", start={"a": 1, "c": 5.1})
    pole = br.fit(model, {"x": x, "y": 1 / (x - 5.1) + rng.normal(0, 1e-4, 40)}).invert(2)
    # Where the pole may lie, the band holds every reading.
    assert pole["flag"] == "several solutions" and pole["solutions"][-1] == pytest.approx(5.6, abs=0.01)
