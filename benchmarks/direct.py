"""Fits and predictions that need no sampler."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from harness import Result, arrays, race, table, typical_seconds
from sklearn.linear_model import BayesianRidge, Ridge

import bayesreg as br
from bayesreg.sklearn import BayesianRegressor

EVIDENCE = br.Linear(coef=br.Normal(0, "evidence"), sigma="evidence")


def evidence_race(n, p, target, label="", **conditioning):
    X, y = arrays(n, p, **conditioning)
    # The peer has weak hyperpriors and counts the intercept's row, so its λ differs slightly.
    fit = br.fit(EVIDENCE, (X, y))
    sigma, alpha = fit.summary()["mean"][-2:]
    exact = Ridge((sigma / alpha) ** 2).fit(X, y).coef_
    np.testing.assert_allclose(fit.coef[1:], exact, rtol=0, atol=1e-6 * np.abs(exact).max())
    ours, theirs = lambda: br.fit(EVIDENCE, (X, y)).coef.values[1:], lambda: BayesianRidge().fit(X, y).coef_
    return race(f"evidence, arrays, {n:,}×{p:,}{label}", "`BayesianRidge`", ours, theirs, target, 0.02)


def evidence():
    for n, p, target in (
        (100, 5, 1),
        (1000, 10, 1),
        (100_000, 20, 10),
        (10**6, 50, 10),
        (20_000, 1000, 4),
        (200, 5000, 50),
    ):
        yield evidence_race(n, p, target)
    yield evidence_race(100_000, 20, None, ", badly conditioned", correlation=0.99999, offset=100)


def blas_limit():
    X, y = arrays(10**6, 50)
    ours = lambda: br.fit(br.Linear(), (X, y)).coef  # noqa: E731
    design = sm.add_constant(X)
    np.testing.assert_allclose(ours(), np.linalg.solve(design.T @ design, design.T @ y), atol=1e-10)
    del design
    yield race(
        "default, arrays, 1,000,000×50",
        "`eigh(X.T @ X)`",
        ours,
        lambda: np.linalg.eigh(X.T @ X)[0],
        1 / 2,
        None,
    )


def formula_race(label, frame, formula, target=None, tolerance=1e-7):
    def ours():
        return np.sort(br.fit(br.Linear(formula), frame).summary().values[:-1, 2])

    return race(
        f"formula to `summary()`, {label}",
        "statsmodels",
        ours,
        lambda: np.sort(smf.ols(formula, frame).fit().conf_int()[0]),
        target,
        tolerance,
    )


def formulas():
    for n, p, target in ((1000, 10, 2), (100_000, 20, 3)):
        yield formula_race(f"{n:,}×{p}", *table(n, p), target)
    frame = table(50_000, 3)[0].assign(c=np.random.default_rng(1).choice(list("abcdefghijkl"), 50_000))
    yield formula_race("50,000 rows, spline and categories", frame, "y ~ bs(x0, df=8) + c * x1")
    powers = " + ".join(f"I((x0 + 10)**{k})" for k in range(1, 6))
    yield formula_race("50,000 rows, raw quintic", frame, f"y ~ {powers}", tolerance=1e-5)


def predictions():
    (X, y), new = arrays(1000, 20), arrays(10**6, 20, seed=1)[0]
    fit, peer, design = br.fit(br.Linear(), (X, y)), sm.OLS(y, sm.add_constant(X)).fit(), sm.add_constant(new)
    closed = race(
        "`predict`, 1,000,000×20",
        "statsmodels",
        lambda: fit.predict(new).obs_upper,
        lambda: peer.get_prediction(design).summary_frame().obs_ci_upper,
        2,
    )
    yield closed
    for label, model in (
        ("σ", br.Linear(coef=br.Normal(0, 2), sigma=br.HalfNormal(1))),
        ("σ and the penalty", br.Linear(coef=br.Normal(0, br.HalfNormal(1)), sigma=br.HalfNormal(1))),
    ):
        mixture = br.fit(model, (X, y))
        np.testing.assert_allclose(mixture.predict(new)[:200], mixture.predict(new[:200]), rtol=0, atol=1e-7)
        ours = typical_seconds(lambda mixture=mixture: mixture.predict(new))
        yield Result(f"the same, quadrature over {label}", "our closed form", ours, closed.ours, 1 / 10)


def estimator():
    for n, p in ((1000, 10), (100_000, 20)):
        X, y = arrays(n, p)
        runs = [lambda kind=kind, X=X, y=y: kind().fit(X, y).coef_ for kind in (BayesianRegressor, BayesianRidge)]
        yield race(f"`BayesianRegressor`, {n:,}×{p}", "`BayesianRidge`", *runs, tolerance=0.01)


def file_race(path, formula, read):
    ours, theirs = (
        lambda: br.fit(br.Linear(formula), path).coef,
        lambda: smf.ols(formula, read(path)).fit().params,
    )
    return race(f"{path.suffix[1:]} file, 500,000×20", "pandas and statsmodels", ours, theirs)


def files():
    frame, formula = table(500_000, 20)
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(Path(folder, "a.csv"), index=False, float_format="%.8g")
        frame.to_parquet(Path(folder, "a.parquet"))
        yield file_race(Path(folder, "a.csv"), formula, pd.read_csv)
        yield file_race(Path(folder, "a.parquet"), formula, pd.read_parquet)


def command_line():
    path, formula = Path(__file__).parent.parent / "analyses/data/engel.csv", "log(foodexp) ~ log(income)"
    command = [Path(sys.executable).with_name("bayesreg"), "fit", path, formula, "--json"]
    slope = json.loads(subprocess.check_output(command))["summary"]["log(income)"]["mean"]
    np.testing.assert_allclose(slope, np.polyfit(*np.log(pd.read_csv(path)).values.T, 1)[0])
    imports = [sys.executable, "-c", "import pandas, formulaic, scipy.linalg"]
    times = [typical_seconds(lambda words=words: subprocess.check_output(words), 5) for words in (command, imports)]
    yield Result("`bayesreg fit`, whole process", "importing the libraries", *times, 1 / 1.5)
