"""What a fit expects of its own rows, or of a sample of them if they are many."""

from typing import Any

import numpy as np

from bayesreg.api.datatree import simulate
from bayesreg.api.posterior import Posterior
from bayesreg.data.rows import Rows
from bayesreg.results.route import summarise


def rows_shown(rows: Rows, most: int = 20_000) -> tuple[Any, Rows, str]:
    """Which rows, those rows, and a note if they are only a sample."""
    if len(rows) <= most:
        return slice(None), rows, ""
    chosen = np.random.default_rng(0).choice(len(rows), most, replace=False)
    return chosen, rows.take(chosen), f" ({most:,} random rows of {len(rows):,})"


def fitted_medians(posterior: Posterior, rows: Rows) -> np.ndarray:
    return summarise((mean for mean, _ in posterior._route.predictions(rows, None)), [0.5])[:, 2]


def fitted_means(posterior: Posterior, rows: Rows) -> np.ndarray:
    """From draws, which are fewer for long data, whose posterior is narrow."""
    draws = posterior.draws(int(np.clip(10**7 // len(rows), 10, 1000)), seed=0).to_numpy()
    return posterior._route.function_draws(rows, draws, np.random.default_rng(0)).mean(axis=0)


def simulated(posterior: Posterior, rows: Rows, n: int, seed: int | None) -> tuple[np.ndarray, np.ndarray]:
    """For each of `n` draws and each row: the mean, and an observation that is not censored."""
    draws = posterior.draws(n, seed).to_numpy()
    return simulate(posterior._route, rows, draws, np.random.default_rng(seed))
