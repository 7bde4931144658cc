"""The twin's families against SciPy and mpmath, its sampler on hard posteriors, and the verdict on both sides."""

import subprocess
import sys
from dataclasses import replace

import mpmath
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesreg as br
from bayesreg.api.posing import pose
from bayesreg.model.families import FAMILIES
from bayesreg.twin import noise_draws
from bayesreg.twin.draws import fitted_function
from bayesreg.twin.families.table import TWIN_FAMILIES
from bayesreg.twin.readable import log_densities

N, FLAT = br.Normal, br.Flat()
MEANS = {
    "logit": special.expit,
    "probit": stats.norm.cdf,
    "cloglog": stats.gumbel_l.cdf,
    "log": np.exp,
    "identity": lambda x: x,
}
# By the mean, the family's own parameter and the trials.
DISTRIBUTIONS = {
    "bernoulli": lambda mean, own, n: stats.bernoulli(mean),
    "binomial": lambda mean, own, n: stats.binom(n, mean),
    "poisson": lambda mean, own, n: stats.poisson(mean),
    "negative_binomial": lambda mean, own, n: stats.nbinom(own, 1 / (1 + mean / own)),
    "gamma": lambda mean, own, n: stats.gamma(own, scale=mean / own),
    "beta": lambda mean, own, n: stats.beta(mean * own, own - mean * own),
}
PAIRS = [(name, link) for name in DISTRIBUTIONS for link in FAMILIES[name].links]


def log_density(distribution, y):
    return distribution.logpmf(y) if hasattr(distribution.dist, "pmf") else distribution.logpdf(y)


def twin_density(model, data, *points):
    return log_densities(pose(model, data, in_memory=True).description(), np.array(points, float))


def twin_log_likelihood(model, data, point):
    problem, draws = pose(model, data, in_memory=True), np.array([point], float)
    layout, rows = problem.resolved, problem.dataset.rows
    return noise_draws.log_likelihood(layout, rows, slice(None), draws, lambda own: fitted_function(layout, own, draws))


def simulated(family, link, n=40):
    """Data, the coefficients that made them, and their distribution."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.uniform(-1, 1, n), "o": rng.uniform(0, 0.1, n), "n": rng.integers(1, 20, n)})
    coef = [0.4, 0.15] if link == "identity" else [-1.0, 0.5]
    distribution = DISTRIBUTIONS[family](MEANS[link](coef[0] + coef[1] * data.x + data.o).__array__(), 6.0, data.n)
    return data.assign(y=distribution.rvs(random_state=rng)), coef, distribution


def test_every_family_has_a_twin():
    assert TWIN_FAMILIES.keys() == FAMILIES.keys()


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_each_density_with_its_default_priors_is_scipys(family, link):
    data, coef, distribution = simulated(family, link)
    trials = data.n if family == "binomial" else 1
    model = br.Linear("y ~ x + offset(o)", family=family, link=link, trials="n" if family == "binomial" else None)
    unit, level = 2.5, -data.o.mean()
    if link == "log":
        level = np.log(data.y.sum() / (trials * np.exp(data.o)).sum())
    if link == "identity":
        unit, level = 2.5 * (data.y / trials - data.o).std(), (data.y / trials - data.o).mean()
    own = [6.0] if FAMILIES[family].parameter else []
    prior = stats.norm(level, unit).logpdf(coef[0] + coef[1] * data.x.mean())
    prior += stats.norm(0, unit / data.x.std()).logpdf(coef[1]) + stats.lognorm(3, scale=np.exp(2)).logpdf(own).sum()
    by_row = log_density(distribution, data.y)
    assert twin_density(model, data, coef + own) == pytest.approx(by_row.sum() + prior, abs=1e-9)
    assert twin_log_likelihood(model, data, coef + own)[:, 0] == pytest.approx(by_row, abs=1e-11)


def test_default_priors_centre_an_interaction_with_a_timestamp_and_leave_given_priors_as_printed():
    rng, origin = np.random.default_rng(0), 1.7e9
    data = pd.DataFrame({"t": origin + np.arange(30.0) * 60, "g": ["a", "b"] * 15, "z": rng.normal(3, 1, 30)})
    data["y"] = rng.integers(0, 2, 30)
    model = br.Linear("y ~ t*g + z", family="bernoulli", coef={"z": N(1, 2)})
    since, is_b = data.t - origin, 1.0 * (data.g == "b")
    lower_order = np.column_stack([np.ones(30), since, is_b])
    product = since * is_b - lower_order @ np.linalg.lstsq(lower_order, since * is_b)[0]
    centred = np.column_stack([np.ones(30), since - since.mean(), is_b - 0.5, data.z - data.z.mean(), product])
    # Powers of two keep the printed coefficients exact.
    slope, extra = 2.0**-10, -(2.0**-11)
    predictor = -1 + slope * since + 0.5 * is_b + 0.25 * data.z + extra * since * is_b
    gamma = np.linalg.lstsq(centred, predictor)[0]
    sds = 2.5 / np.append(1, centred[:, 1:].std(axis=0, ddof=1))
    prior = np.delete(stats.norm(0, sds).logpdf(gamma), 3).sum() + stats.norm(1, 2).logpdf(0.25)
    expected = prior + stats.bernoulli(special.expit(predictor)).logpmf(data.y).sum()
    printed = [-1 - slope * origin, slope, 0.5 - extra * origin, 0.25, extra]
    assert twin_density(model, data, printed) == pytest.approx(expected, abs=1e-7)


def test_with_no_intercept_the_levels_of_a_factor_take_its_prior():
    data = pd.DataFrame({"x": [1.0, 2, 4, 7, 9, 13], "g": list("aaabbb"), "y": [0, 2, 1, 5, 3, 8]})
    means, coef = data.groupby("g").x.mean(), {"x": 0.1, "g[a]": -0.2, "g[b]": 0.4}
    levels = np.array([coef["g[a]"], coef["g[b]"]])
    expected = stats.poisson(np.exp(0.1 * data.x + levels.repeat(3))).logpmf(data.y).sum()
    expected += stats.norm(np.log(data.y.mean()), 2.5).logpdf(levels + 0.1 * means).sum()
    expected += stats.norm(0, 2.5 / (data.x - data.g.map(means)).std()).logpdf(0.1)
    model = br.Linear("y ~ 0 + x + g", family="poisson")
    assert twin_density(model, data, list(coef.values())) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("family", ["bernoulli", "binomial"])
@pytest.mark.parametrize(
    ("link", "chance"),
    [
        ("logit", lambda x: 1 / (1 + mpmath.exp(-x))),
        ("probit", mpmath.ncdf),
        ("cloglog", lambda x: -mpmath.expm1(-mpmath.exp(x))),
    ],
)
def test_probabilities_keep_their_digits_in_both_tails(family, link, chance):
    trials = 1 if family == "binomial" else None
    model = br.Linear("y ~ 1", family=family, link=link, trials=trials, intercept=FLAT)
    points = [-60, -9, 4, 7 if link == "cloglog" else 60]
    with mpmath.workdps(1000):
        expected = [float(mpmath.log(chance(mpmath.mpf(x)) * (1 - chance(mpmath.mpf(x))))) for x in points]
    assert twin_density(model, {"y": [0, 1]}, *np.c_[points]) == pytest.approx(expected, rel=1e-13)
    assert twin_log_likelihood(model, {"y": [0, 1]}, [4]).sum() == pytest.approx(expected[2], rel=1e-13)


@pytest.mark.parametrize("family", ["normal", "student"])
def test_censored_rows_count_their_tails(frame, family):
    data = frame.assign(top=np.where(frame.z > 0, 2.0, 3.0))
    model = br.Linear("y ~ x", family=family, censored=(-1, "top"), weights="w")
    nu = [3.5] if family == "student" else []
    distribution = (stats.t if nu else stats.norm)(*nu, 0.5 + 2 * data.x, 1.3 / np.sqrt(data.w))
    by_row = np.select(
        [data.y <= -1, data.y >= data.top],
        [distribution.logcdf(-1), distribution.logsf(data.top)],
        distribution.logpdf(data.y),
    )
    of_nu = stats.gamma(2, scale=10)
    prior = -np.log(1.3) + (of_nu.logpdf(nu) - of_nu.logsf(1)).sum()
    assert twin_density(model, data, [0.5, 2, 1.3, *nu]) == pytest.approx(by_row.sum() + prior, abs=1e-9)
    assert twin_log_likelihood(model, data, [0.5, 2, 1.3, *nu])[:, 0] == pytest.approx(by_row, abs=1e-11)


def test_a_censored_student_keeps_its_digits_for_any_nu_and_any_distance():
    model = br.Linear("y ~ 1", family="student", censored=(0, None), sigma=1.0, priors={"nu": br.HalfFlat()})
    points = [(mean, nu) for mean in (-1e3, -3, 0, 1e-6, 0.7, 5, 60, 1e7) for nu in (0.3, 1, 2.5, 30, 1000)]

    def exact(mean, nu):
        mean, nu = mpmath.mpf(mean), mpmath.mpf(nu)
        tail = mpmath.betainc(nu / 2, 0.5, 0, nu / (nu + mean**2), regularized=True) / 2
        return float(mpmath.log(tail if mean > 0 else 1 - tail))

    with mpmath.workdps(40):
        expected = [exact(*point) + stats.t(point[1], point[0]).logpdf(1) for point in points]
    assert twin_density(model, {"y": [0.0, 1.0]}, *points) == pytest.approx(expected, rel=1e-12, abs=1e-11)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
def test_a_mean_on_the_edge_of_its_range_is_allowed_and_one_outside_is_not(family):
    data = pd.DataFrame({"dose": [0.0, 0.5, 1], "y": [0, 2, 5]})
    priors, trials = {"shape": 3} if family == "negative_binomial" else {}, 5 if family == "binomial" else None
    model = br.Nonlinear("y ~ a*dose", start={"a": 0.5}, family=family, trials=trials, priors=priors)
    expected = DISTRIBUTIONS[family](data.dose[1:], 3, 5).logpmf(data.y[1:]).sum()
    assert twin_density(model, data, [1.0], [-0.1]) == pytest.approx([expected, -np.inf], abs=1e-12)


def test_draws_are_read_without_pymc_or_scipys_distributions():
    code = "import sys, bayesreg.twin.draws; print([own for own in ('pymc', 'scipy.stats') if own in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
