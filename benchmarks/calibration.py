"""The long simulations behind the tables in the docs, which it rewrites.

    python benchmarks/calibration.py [check] [reconcile] [loo] [groups] [bands] [curves] [families] [nuts]

`check` gets draws that are made here, from SciPy's distributions.
"""

import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import band_coverage
import curve_coverage
import family_checks
import numpy as np
import pandas as pd
import random_models
from harness import ROOT, arrays, rewrite
from scipy import signal, special, stats
from threadpoolctl import threadpool_limits

import bayesreg as br

sys.path.append(str(ROOT / "tests"))
import dense_groups

# Rows, predictors, the lag-one correlation of the draws, and the number of reports.
CORRECT = {
    "independent": (100, 3, 0, 8000),
    "autocorrelated, 0.5": (100, 3, 0.5, 8000),
    "autocorrelated, 0.75": (100, 3, 0.75, 8000),
    "antithetic, −0.4": (100, 3, -0.4, 8000),
    "heavy tails, 3 degrees of freedom": (7, 3, 0, 8000),
    "Cauchy tails, autocorrelated, 0.5": (5, 3, 0.5, 8000),
    "12 coefficients, autocorrelated, 0.5": (100, 11, 0.5, 2000),
}
VERDICTS = ("agree", "inconclusive", "disagree")
FAULTS = ("mean off by 0.15 sd", "sd 10% too large", "sd 10% too small", "a correlation lost")


def draws_for(X, y, correlation, rng, fault=None):
    """4 × 1,000 draws of the default model's posterior, through a Gaussian AR(1) copula."""
    design = np.column_stack([np.ones(len(y)), X])
    size, (centre, rss, *_) = design.shape[1], np.linalg.lstsq(design, y)
    white = signal.lfilter([(1 - correlation**2) ** 0.5], [1, -correlation], rng.normal(size=(size + 1, 4, 1100)))[
        ..., 100:
    ]
    sigma = np.sqrt(rss / stats.chi2.isf(special.ndtr(white[-1]), len(y) - size))
    cov = np.linalg.inv(design.T @ design)
    gaps = sigma * np.einsum(
        "ij,jcd->icd", np.linalg.cholesky(np.diag(cov.diagonal()) if fault == FAULTS[3] else cov), white[:-1]
    )
    gaps[1] = gaps[1] * {FAULTS[1]: 1.1, FAULTS[2]: 0.9}.get(fault, 1) + 0.15 * gaps[1].std() * (fault == FAULTS[0])
    return [*(centre[:, None, None] + gaps), sigma]


def tally(found):
    return [f"{count:,}" for count in (found.total(), *(found[verdict] for verdict in VERDICTS))]


def verdicts(n, p, correlation, reports, fault=None):
    found, rng = Counter(), np.random.default_rng([n, p, int(100 * abs(correlation))])
    for seed in range(reports):
        X, y = arrays(n, p, seed, correlation=0.3)
        fit = br.fit(br.Linear(), (X, y))
        draws = dict(zip([*fit.coef.index, "sigma"], draws_for(X, y, correlation, rng, fault)))
        found[br.check(fit, draws).verdict] += 1
    return tally(found)


def publish(marker, heading, rows, page="reconciliation.md"):
    print(*rows, sep="\n")
    rewrite(page, marker, [heading, *rows])


def calibrate_check(pool):
    correct = {name: pool.submit(verdicts, *case) for name, case in CORRECT.items()}
    faulty = {fault: pool.submit(verdicts, 100, 3, 0, 500, fault) for fault in FAULTS}
    for marker, heading, jobs in (("correct", "Correct draws", correct), ("faulty", "Fault", faulty)):
        publish(marker, [heading, "Reports", *VERDICTS], [[name, *job.result()] for name, job in jobs.items()])


def reconciled(seed):
    report = br.reconcile(*random_models.varied(seed), seed=seed)
    if report.verdict != "agree":
        print(f"model {seed}: {report.verdict}.", *report.reasons[:2], flush=True)
    return report.posterior.method, report.verdict


def calibrate_reconcile(pool):
    outcomes = list(pool.map(reconciled, range(300)))
    methods = sorted({method for method, _ in outcomes})
    rows = [[own, *tally(Counter(verdict for method, verdict in outcomes if method == own))] for own in methods]
    rows.append(["all", *tally(Counter(verdict for _, verdict in outcomes))])
    publish("models", ["Correct models, by `method`", "Reports", *VERDICTS], rows)


def loo_errors(seed):
    """How far `loo()` is from refits, on the outliers, the three worst rows and two others."""
    model, data, outliers = random_models.with_outliers(seed)
    fit = br.fit(model, data)
    scores = fit.loo().elpd_i.to_numpy()
    rows = sorted({*outliers, *np.argsort(scores)[:3], 0, 1})
    refits = [fit.log_evidence - br.fit(model, data.drop(index=row)).log_evidence for row in rows]
    return np.abs(scores[rows] - refits)


def calibrate_loo(pool):
    errors = list(pool.map(loo_errors, range(2000), chunksize=10))
    worst = np.array([own.max() for own in errors])
    row = [f"{len(errors):,}", f"{sum(map(len, errors)):,}", f"{(worst > 1e-6).sum()}", f"{worst.max():.1e}"]
    publish("loo", ["Models", "Rows refitted", "Models off by over 1e-6", "Largest error"], [row])


def against_dense(seed):
    """The kind of model, the stated error, and the errors found in a mean and in an sd."""
    rng = np.random.default_rng(seed)
    kind = list(dense_groups.CASES)[seed % len(dense_groups.CASES)]
    formula, _, terms = dense_groups.CASES[kind]
    n_levels = {term.by: int(rng.integers(5, 15)) for term in terms}
    sds = {(term.by, column): rng.choice([0, 0.3, 1, 3]) for term in terms for column in term.columns}
    data = dense_groups.simulated(seed, int(rng.choice([60, 150, 400])), n_levels, sds)
    fit = br.fit(br.Linear(formula), data)
    exact = dense_groups.DenseModel(data, "y", ["1", "x"], terms).posterior(20 if len(terms[0].pairs()) > 1 else 18)[0]
    return f"`{formula}`".replace("|", r"\|"), fit.error, *dense_groups.gaps(fit, exact)


def calibrate_groups(pool):
    found = pd.DataFrame(pool.map(against_dense, range(40)), columns=["formula", "stated", "mean", "sd"])
    rows = [
        [name, f"{len(own)}", f"{own['mean'].max():.3f}", f"{(own['mean'] > own.stated).sum()}", f"{own.sd.max():.1%}"]
        for name, own in found.groupby("formula", sort=False)
    ]
    heading = ["Model", "Data sets", "Largest error in a mean, in sds", "Times past `error`", "Largest error in an sd"]
    publish("accuracy", heading, rows, "groups.md")
    ranks = np.array(list(pool.map(dense_groups.calibration_ranks, range(1000), chunksize=10)))
    least, covered = (
        min(stats.kstest(own, "uniform").pvalue for own in ranks.T),
        (abs(ranks - 0.5) < 0.475).mean(axis=0),
    )
    row = [f"{len(ranks):,}", f"{len(ranks.T)}", f"{least:.2f}", f"{covered.min():.1%} to {covered.max():.1%}"]
    heading = ["Fits", "Parameters", "Least p-value of a test of uniform ranks", "Coverage of 95% intervals"]
    publish("ranks", heading, [row], "groups.md")


def calibrate_bands(pool, count=2000):
    rows = []
    for simulation in (band_coverage.growing_noise, band_coverage.serial_errors, band_coverage.along_a_smooth):
        found = list(pool.map(simulation, range(count), chunksize=20))
        for name in found[0]:
            rows.append([name, *(f"{share:.1%}" for share in np.mean([own[name] for own in found], axis=0))])
    publish("coverage", [f"In {count:,} simulations", "Covered", "By the plain model"], rows, "smooths-and-noise.md")


def calibrate_curves(pool, count=300):
    rows = []
    for name in curve_coverage.DESIGNS:
        found = pool.map(partial(curve_coverage.holds_the_truth, name), range(count), chunksize=10)
        covered = np.array([own for own in found if own is not None])
        rows.append(
            [name, f"{count - len(covered)}", f"{covered.mean(axis=0).min():.1%} to {covered.mean(axis=0).max():.1%}"]
        )
    publish("designs", [f"In {count} simulations", "Refused", "Covered, over the parameters"], rows, "curves.md")
    shares = np.mean(list(pool.map(curve_coverage.proportional_assay, range(count), chunksize=10)), axis=0)
    rows = [[name, *(f"{share:.1%}" for share in own)] for name, own in zip(("`Proportional()`", "One sigma"), shares)]
    publish("assay", ["Noise", "Covered at the lowest dose", "At the highest"], rows, "curves.md")


def calibrate_families(pool, count=2000):
    found, rows = list(pool.map(family_checks.outliers_and_limits, range(count), chunksize=10)), []
    for design_and_model in found[0]:
        covered, width = np.mean([own[design_and_model] for own in found], axis=0)
        rows.append([*design_and_model, f"{covered:.1%}", f"{width:.2f}"])
    publish("coverage", [f"In {count:,} simulations of 50 rows", "Model", "Covered", "Mean width"], rows, "families.md")


def calibrate_against_nuts(pool):
    rows, cases = [], family_checks.MULTILEVEL
    for name, (mean, sd, error, of_nuts) in zip(cases, pool.map(family_checks.against_nuts, cases)):
        model = f"`{cases[name][0]}`, {cases[name][1].get('family', 'censored')}".replace("|", r"\|")
        rows.append([name, model, f"{mean:.3f}", f"{sd:.1%}", f"{error:.3f}", f"{of_nuts:.3f}"])
    heading = ["Data", "Model", "Largest gap in a mean, in sds", "In an sd", "`error` of `fit`", "Of `sample`"]
    publish("nuts", heading, rows, "families.md")


if __name__ == "__main__":
    parts = {
        "check": calibrate_check,
        "reconcile": calibrate_reconcile,
        "loo": calibrate_loo,
        "groups": calibrate_groups,
        "bands": calibrate_bands,
        "curves": calibrate_curves,
        "families": calibrate_families,
        "nuts": calibrate_against_nuts,
    }
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        for name in sys.argv[1:] or parts:
            parts[name](pool)
