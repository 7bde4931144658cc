"""How often `check` calls a correct sampler wrong, and how often it catches a small fault.

The draws are made here, from SciPy's distributions. Rewrites the tables in docs/reconciliation.md.
"""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from harness import arrays, rewrite
from scipy import signal, special, stats
from threadpoolctl import threadpool_limits

import bayesreg as br

# Rows, predictors, the lag-one correlation of the draws, and the number of reports.
CORRECT = {
    "independent": (100, 3, 0, 2000),
    "autocorrelated, 0.5": (100, 3, 0.5, 2000),
    "autocorrelated, 0.75": (100, 3, 0.75, 2000),
    "antithetic, −0.4": (100, 3, -0.4, 2000),
    "heavy tails, 3 degrees of freedom": (7, 3, 0, 2000),
    "Cauchy tails, autocorrelated, 0.5": (5, 3, 0.5, 2000),
    "12 coefficients, autocorrelated, 0.5": (100, 11, 0.5, 1000),
}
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


def verdicts(n, p, correlation, reports, fault=None):
    found, rng = Counter(), np.random.default_rng([n, p, int(100 * abs(correlation))])
    with threadpool_limits(1):
        for seed in range(reports):
            X, y = arrays(n, p, seed, correlation=0.3)
            fit = br.fit(br.Linear(), (X, y))
            found[
                br.check(fit, dict(zip([*fit.coef.index, "sigma"], draws_for(X, y, correlation, rng, fault)))).verdict
            ] += 1
    return [f"{count:,}" for count in (reports, found["agree"], found["inconclusive"], found["disagree"])]


if __name__ == "__main__":
    with ProcessPoolExecutor() as pool:
        correct = {name: pool.submit(verdicts, *case) for name, case in CORRECT.items()}
        faulty = {fault: pool.submit(verdicts, 100, 3, 0, 500, fault) for fault in FAULTS}
        for marker, heading, jobs in (("correct", "Correct draws", correct), ("faulty", "Fault", faulty)):
            rows = [[name, *job.result()] for name, job in jobs.items()]
            print(*rows, sep="\n")
            rewrite(
                "reconciliation.md",
                marker,
                [[heading, "Reports", "agree", "inconclusive", "disagree"], *rows],
            )
