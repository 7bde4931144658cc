"""A Gibbs sampler with one wrong line, caught by br.check."""

import numpy as np
import pandas as pd
from common import DATA, reconciled, save

import bayesreg as br

households = pd.read_csv(DATA / "engel.csv")[:20]
posterior = reconciled(br.Linear("log(foodexp) ~ log(income)"), households).posterior
X, y = np.column_stack([np.ones(20), np.log(households.income)]), np.log(households.foodexp).to_numpy()


def gibbs(degrees_of_freedom, rng):
    centre, root = np.linalg.lstsq(X, y)[0], np.linalg.cholesky(np.linalg.inv(X.T @ X))
    draws, sigma = np.empty((3, 4, 2100)), np.ones(4)
    for step in range(2100):
        coef = centre[:, None] + sigma * (root @ rng.standard_normal((2, 4)))
        sigma = np.sqrt(((y[:, None] - X @ coef) ** 2).sum(axis=0) / rng.chisquare(degrees_of_freedom, 4))
        draws[:, :, step] = [*coef, sigma]
    return dict(zip(posterior.summary().index, draws[:, :, 100:]))


# Given the coefficients, σ has n degrees of freedom. The familiar n − 2 is the bug.
right, wrong = (br.check(posterior, gibbs(df, np.random.default_rng(10))) for df in (20, 18))
print(f"with n: {right.verdict}\nwith n − 2:\n{wrong}")
excess = wrong.draws["sigma"].mean() / posterior.summary().loc["sigma", "mean"] - 1

with br.plot.style():
    figure = br.plot.reconciliation(wrong)
    figure.suptitle(
        f"n − 2 in place of n makes σ {excess:.0%} too large: {wrong.verdict} (the mended sampler: {right.verdict})"
    )
    save(figure, "planted_bug")
