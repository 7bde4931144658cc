"""Each comparison of `reconcile` has a bug that it alone catches, so none can be switched off unnoticed."""

import re
from dataclasses import replace

import numpy as np
import pytest

import bayesreg as br
from bayesreg.api import comparison, problem
from bayesreg.api import posterior as face
from bayesreg.data import basis
from bayesreg.direct import marginals
from bayesreg.direct.linear import posterior as direct
from bayesreg.direct.solvers import solver, summary
from bayesreg.model import resolution
from bayesreg.twin import draws, linear, readable

N = br.Normal
RIDGE = br.Linear("y ~ x + z", coef=N(0, 0.5), sigma=0.8)
LINE = br.Linear("y ~ x + t")
MIXTURE = br.Linear("y ~ x + t", coef=N(0, 2))
GROUPS = br.Linear("y ~ x + (1|g)")
SLOPE = br.Linear("y ~ 0 + x")
EVIDENCE = br.Linear("y ~ x + z", coef=N(0, "evidence"), sigma="evidence")
EVIDENCE_BESIDE_A_PRIOR = br.Linear("y ~ x + z", coef=N(0, "evidence"))
CURVE = br.Nonlinear("rise ~ a*(1 - exp(-k*t))", start={"a": 1, "k": 1})


def after(owner, name, change):
    """A bug that passes the result of a function or a property through `change(result, *arguments)`."""

    def plant(monkeypatch):
        original = vars(owner)[name]
        call = getattr(original, "fget", None) or getattr(original, "func", original)

        def changed(*args, **keywords):
            return change(call(*args, **keywords), *args)

        monkeypatch.setattr(owner, name, changed if call is original else property(changed))

    return plant


def before(owner, name, change):
    """A bug that passes a function's arguments through `change`."""

    def plant(monkeypatch):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **keywords: original(*change(*args), **keywords))

    return plant


def direct_prior_sd(change):
    def changed(self, summary, model, *rest):
        blocks = tuple(block._replace(sd=change(block.sd)) for block in model.blocks)
        return self, summary, replace(model, blocks=blocks), *rest

    return before(solver.Solver, "__init__", changed)


def twin_prior_sd(sd):
    model = br.Linear(RIDGE.formula, coef=N(0, sd), sigma=0.8)
    return before(readable, "write_model", lambda described: [described._replace(model=model)])


def column(verb, name, change):
    return after(br.Posterior, verb, lambda table, *_: table.assign(**{name: change(table)}))


def optimum_moved(of_map):
    def moved(mode, _, priors):
        return mode._replace(values=mode.values + 1e-4 * (priors == of_map))

    return after(problem.LinearProblem, "direct_mode", moved)


def chosen(name, factor):
    def changed(found, _):
        return found._replace(values={key: own * factor if key == name else own for key, own in found.values.items()})

    return after(direct, "choose", changed)


def loo_member(name, factor):
    return after(br.Posterior, "loo", lambda loo, *_: replace(loo, **{name: getattr(loo, name) * factor}))


def one_row_of_loo(scores, *_):
    within, without = scores
    return within, without - 0.05 * (np.arange(len(without)) == 41)


def uncorrelated(cov, *_):
    return cov * np.eye(len(cov))


def sums_without_correlation(monkeypatch):
    def combinations(self, weights, offsets):
        yield marginals.StudentT(weights @ self.coef_mean(), np.sqrt(weights**2 @ self.coef_cov().diagonal()))

    after(direct.LinearPosterior, "coef_cov", uncorrelated)(monkeypatch)
    monkeypatch.setattr(direct.LinearPosterior, "combinations", combinations)


def without_noise(route):
    return after(route, "predictions", lambda pairs, *_: ((mean, mean) for mean, _ in pairs))


def wider_mean(pairs, *_):
    return ((replace(mean, scale=1.15 * mean.scale), observation) for mean, observation in pairs)


def normal_quantiles(_, self, probs):
    return self.centre[:, None] + self.scale[:, None] * marginals.special.ndtri(probs)


def swapped(table, *_):
    return table.rename({"x": "z", "z": "x"})


def bump(rows):
    return replace(rows, y=rows.y + 1e-6 * (np.arange(len(rows)) == 0))


# The model, the bug, what every failure must match as "comparison: quantity", and a phrase of the reasons.
ALONE = {
    "prior sd off in its 8th digit": (RIDGE, direct_prior_sd(lambda sd: sd * (1 + 2e-8)), "log density", "rises by"),
    "a constant": (
        RIDGE,
        after(solver.Solver, "log_likelihood", lambda value, *_: value + 1e-4),
        "constant",
        "too high",
    ),
    "compression": (
        RIDGE,
        before(problem, "compress", lambda model, rows: (model, bump(rows))),
        "compressed density",
        "NUTS runs on",
    ),
    "MLE": (RIDGE, optimum_moved(of_map=False), "MLE", "0.0001 too high"),
    "MAP": (RIDGE, optimum_moved(of_map=True), "MAP", "0.0001 too high"),
    "sigma's mean": (
        LINE,
        after(marginals.ConjugateSigma, "moments", lambda pair, _: (0.999 * pair[0], pair[1])),
        "summary: mean of sigma",
        "sd too low",
    ),
    "a scale's sd": (
        MIXTURE,
        after(marginals.GriddedScale, "moments", lambda pair, _: (pair[0], 0.99 * pair[1])),
        "summary: sd of sigma",
        "1.00% too small|1% too small",
    ),
    "a 94% interval": (
        LINE,
        after(face, "interval_ends", lambda ends, _: (ends[0], min(ends[1], 0.97))),
        "summary: 97.5% quantile",
        "too low: 97.000%",
    ),
    "an evidence value misprinted": (
        EVIDENCE,
        column("summary", "median", lambda table: table["median"] * (1 + 0.01 * (table["sd"] == 0))),
        "summary: 50% quantile of (sigma|coef_sd)",
        "PyMC has",
    ),
    "cov without correlations": (LINE, after(br.Posterior, "cov", uncorrelated), "cov: sd of sum", "for its CDF"),
    "cov's diagonal": (SLOPE, after(br.Posterior, "cov", lambda cov, _: 1.01 * cov), "cov: sd of x", "too high"),
    "coef": (SLOPE, after(br.Posterior, "coef", lambda coef, _: coef - 1e-4), "cov: mean of x", "too low"),
    "sums without correlations": (
        br.Linear("y ~ x + t", sigma=1),
        sums_without_correlation,
        "combinations",
        "of the coefficients are",
    ),
    "the mean's sd": (LINE, column("predict", "mean_sd", lambda t: t.obs_sd), "predict: sd of the mean", "too large"),
    "an observation's band": (
        LINE,
        column("predict", "obs_upper", lambda table: table.obs_upper - 0.01),
        "predict: 9[07.5]+% quantile of an observation",
        "too low",
    ),
    "a new group's sd": (
        GROUPS,
        column("predict", "mean_sd", lambda table: table.mean_sd * (0.8 if len(table) == 1 else 1)),
        "predict: sd of the mean at a new group",
        "too small",
    ),
    "a wide band for the mean": (
        RIDGE,
        after(direct.LinearPosterior, "predictions", wider_mean),
        "predictions: the mean",
        r"1\d% too narrow",
    ),
    "no noise, direct": (RIDGE, without_noise(direct.LinearPosterior), "predictions: an observation", "too wide"),
    "no noise, twin": (RIDGE, without_noise(draws.Sampled), "predictions: an observation", "too narrow"),
    "log normaliser off by 100": (
        LINE,
        after(direct.LinearPosterior, "log_normaliser", lambda value, _: value + 100),
        "log evidence",
        "100 too high",
    ),
    "log evidence off by 0.1": (
        MIXTURE,
        after(br.Posterior, "log_evidence", lambda value, _: value - 0.1),
        "log evidence",
        "too low",
    ),
    "an evidence sd 2% too large": (EVIDENCE, chosen("coef_sd", 1.02), "evidence score: coef_sd", "too large"),
    "an evidence sigma 2% too small": (EVIDENCE, chosen("sigma", 0.98), "evidence score", "sigma = .* too small"),
    "an evidence sd beside a prior": (EVIDENCE_BESIDE_A_PRIOR, chosen("coef_sd", 0.95), "evidence score", "too small"),
    "wrongly held at zero": (EVIDENCE_BESIDE_A_PRIOR, chosen("coef_sd", 1e-7), "evidence peak: coef_sd", "higher at"),
    "one row of loo": (
        LINE,
        after(comparison, "leave_one_out", one_row_of_loo),
        "loo: row 41",
        "too low: PSIS",
    ),
    "elpd": (LINE, loo_member("elpd", 1 + 1e-4), "loo: elpd", "too low"),
    "the se of elpd": (LINE, loo_member("se", 1.01), "loo: se", "too high"),
    "loo's effective parameters": (LINE, loo_member("p", 2), "loo: p", "too high"),
}

DROP_A_ROW = slice(1, None)
# These may be caught several times over, and the first of the reasons must have the phrase.
OTHERS = {
    "inverted λ, direct": (RIDGE, direct_prior_sd(lambda sd: 0.8**2 / sd), "different models"),
    "inverted λ, twin": (RIDGE, twin_prior_sd(0.8**2 / 0.5), "different models"),
    "variance as sd, direct": (RIDGE, direct_prior_sd(np.square), "different models"),
    "variance as sd, twin": (RIDGE, twin_prior_sd(0.25), "different models"),
    "prior sd off by 1%, direct": (RIDGE, direct_prior_sd(lambda sd: 1.01 * sd), "different models"),
    "prior sd off by 1%, twin": (RIDGE, twin_prior_sd(0.505), "different models"),
    "dropped row, direct": (
        RIDGE,
        before(problem, "reduce_rows", lambda rows: [rows.take(DROP_A_ROW)]),
        "different models",
    ),
    "dropped row, twin": (
        RIDGE,
        before(readable, "write_model", lambda own: [own._replace(rows=own.rows.take(DROP_A_ROW))]),
        "different models",
    ),
    "dropped row, compressed": (
        RIDGE,
        before(problem, "compress", lambda model, rows: (model, rows.take(DROP_A_ROW))),
        "different models",
    ),
    "noise_sd to the wrong power": (
        br.Linear("y ~ x", noise_sd="w"),
        after(basis, "precision_weights", lambda weights, *_: np.sqrt(weights)),
        "different models",
    ),
    "a curve's weights squared": (
        br.Nonlinear(CURVE.expression, start=CURVE.start, weights="w"),
        after(basis, "precision_weights", lambda weights, *_: weights**2),
        "different models",
    ),
    "a tuple key on the wrong columns": (
        br.Linear("y ~ x + z", coef={("z", "x"): N([0, 2], [0.5, 1])}, sigma=0.8),
        after(resolution, "_columns_by_key", lambda columns, *_: sorted(columns)),
        "different models",
    ),
    "the default group prior from another sd": (
        GROUPS,
        after(summary.Summary, "units", lambda units, _: units._replace(response_sd=units.response_sd * 0.99)),
        "different models",
    ),
    "a mixture's variance doubled": (
        MIXTURE,
        after(marginals.NormalMixture, "moments", lambda pair, _: (pair[0], 2**0.5 * pair[1])),
        "printed result",
    ),
    "normal quantiles for t": (LINE, after(marginals.StudentT, "quantiles", normal_quantiles), "printed result"),
    "summary's labels swapped": (RIDGE, after(br.Posterior, "summary", swapped), "printed result"),
    "coef's labels swapped": (RIDGE, after(br.Posterior, "coef", swapped), "printed result"),
    "cov's labels swapped": (LINE, after(br.Posterior, "cov", lambda cov, _: cov[::-1].set_axis(cov.index)), "printed"),
    "summary ignores prob": (RIDGE, before(br.Posterior, "summary", lambda self, *_: [self]), "printed result"),
    "predict ignores prob": (RIDGE, before(br.Posterior, "predict", lambda self, new, *_: [self, new]), "printed"),
    "predict ignores the weights' column": (
        br.Linear("y ~ x", weights="w"),
        before(br.Posterior, "predict", lambda self, new, *rest: [self, new.assign(w=1), *rest]),
        "printed result",
    ),
    "a curve's sd": (CURVE, column("summary", "sd", lambda table: 1.05 * table["sd"]), "printed result"),
    "an evidence sd doubled": (EVIDENCE, chosen("coef_sd", 2), "do not maximise"),
}


@pytest.fixture
def reconcile_with(frame, monkeypatch):
    def run(model, plant, data=frame):
        # A planted layout must be neither hidden by the cache nor left in it.
        monkeypatch.setattr(resolution, "_lay_out", resolution._lay_out.__wrapped__)
        plant(monkeypatch)
        return br.reconcile(model, data, seed=0)

    return run


@pytest.mark.parametrize("bug", ALONE)
def test_one_comparison_alone_catches(reconcile_with, bug):
    model, plant, catcher, phrase = ALONE[bug]
    report = reconcile_with(model, plant)
    failed = report.table[report.table.status == "failed"]
    assert report.verdict == "disagree"
    assert (failed.comparison + ": " + failed.quantity).str.match(catcher).all(), failed
    assert re.search(phrase, " ".join(report.reasons))


@pytest.mark.parametrize("bug", OTHERS)
def test_planted_bugs_are_rejected(reconcile_with, bug):
    model, plant, phrase = OTHERS[bug]
    report = reconcile_with(model, plant)
    assert report.verdict == "disagree" and phrase in report.reasons[0]
    with pytest.raises(AssertionError, match="disagree"):
        report.assert_agrees()


def test_sigma_wrongly_held_at_zero(reconcile_with, rng):
    X = rng.normal(size=(30, 35))
    model = br.Linear(coef=N(0, "evidence"), sigma="evidence")
    report = reconcile_with(model, chosen("sigma", 1e-6), (X, X @ rng.normal(size=35) + 4 * rng.normal(size=30)))
    assert "evidence peak" in set(report.table.comparison[report.table.status == "failed"])


def test_short_chains_still_show_a_gross_error_in_the_evidence(frame, monkeypatch):
    assert br.reconcile(LINE, frame, draws=80, seed=0).verdict == "inconclusive"
    after(direct.LinearPosterior, "log_normaliser", lambda value, _: value + 100)(monkeypatch)
    assert br.reconcile(LINE, frame, draws=80, seed=0).verdict == "disagree"


def give_up(*_):
    raise br.ConvergenceError("It gave up. Try again.")


@pytest.mark.parametrize(
    ("plant", "reason"),
    [
        (before(linear, "maximise", give_up), "PyMC could not find the MLE. It gave up."),
        (before(problem, "find_mode", give_up), "The direct side could not find the MLE"),
        (
            after(marginals.ConjugateSigma, "moments", lambda pair, _: (pair[0], np.array([np.inf]))),
            "The sd of sigma is said not to exist",
        ),
    ],
    ids=["twin's optimiser", "direct optimiser", "a false infinity"],
)
def test_a_comparison_that_could_not_be_made_is_inconclusive(reconcile_with, plant, reason):
    report = reconcile_with(LINE, plant)
    assert report.verdict == "inconclusive" and report.reasons[0].startswith(reason)
    assert "unresolved" in repr(report)


def test_rounding_does_not_excuse_a_wrong_prior(reconcile_with, frame):
    far = frame.assign(y=frame.y + 1e12)
    report = reconcile_with(RIDGE, direct_prior_sd(lambda sd: 1.001 * sd), far)
    assert report.verdict == "inconclusive" and "Subtract a round number" in report.reasons[0]
    assert br.reconcile(RIDGE, far.assign(y=far.y - 1e12), seed=0).verdict == "disagree"
