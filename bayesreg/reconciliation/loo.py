"""`loo()` against Pareto-smoothed importance sampling of the twin's draws."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import special

from bayesreg.api.comparison import smoothed_weights
from bayesreg.api.posterior import Posterior
from bayesreg.data.rows import Rows
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.errors import InputError, locate
from bayesreg.reconciliation.comparison import Comparison, first_sentence, high_or_low
from bayesreg.reconciliation.statistical import allowed_errors
from bayesreg.results.diagnostics import effective_draws
from bayesreg.results.route import blocks
from bayesreg.threads import no_warnings
from bayesreg.twin.draws import Sampled

# Rows times the larger of the draws and the components of a mixture.
_MOST_CELLS = 20_000_000
_ROWS_SMOOTHED, _LOWEST_ROWS = 20, 4
# Below this Pareto shape the weights have a variance, and so the estimate has a standard error.
_RELIABLE_SHAPE = 0.5
# A curve's own loo() is PSIS on this many draws.
_DIRECT_DRAWS = 4000
_TOLERANCE = 1e-5


def _log_mean_and_variation(logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row, the log of the mean of its exps, and those exps over their mean."""
    peak = logs.max(axis=1, keepdims=True)
    values = np.exp(logs - peak)
    mean = values.mean(axis=1, keepdims=True)
    return (peak + np.log(mean))[:, 0], values / mean


class _Check:
    """`own_variance` is the direct estimate's variance, as a multiple of that of one draw."""

    def __init__(self, loo: Any, sampled: Sampled, rows: Rows, own_variance: float, rounding: float) -> None:
        self.loo, self.sampled, self.rows = loo, sampled, rows
        self.own_variance, self.tolerance = own_variance, _TOLERANCE + rounding
        self.direct = np.asarray(loo.elpd_i, dtype=float)
        # One pass over all the rows, by plain importance sampling, finds those that look worst.
        self.suspicion, self.fitted = np.empty((2, len(rows)))
        self.fitted_variation, self.widest = np.zeros(len(sampled.flat)), 0.0
        for part in blocks(len(rows), len(sampled.flat)):
            log_likelihood = sampled.log_likelihood(rows, part)
            negated, ratios = _log_mean_and_variation(-log_likelihood)
            self.suspicion[part] = np.abs(self.direct[part] + negated) / (ratios.std(axis=1) + self.tolerance)
            self.fitted[part], ratios = _log_mean_and_variation(log_likelihood)
            self.fitted_variation += ratios.sum(axis=0)
            self.widest = max(self.widest, ratios.std(axis=1).max())

    def _allowed(self, ratios: np.ndarray, count: int) -> np.ndarray:
        """For the log of the mean of each row of ratios, which is near 1."""
        effective = effective_draws(ratios.reshape(len(ratios), *self.sampled.values.shape[:2]))
        standard_error = ratios.std(axis=1) * np.sqrt(1 / effective + self.own_variance)
        return allowed_errors(effective, count) * standard_error + self.tolerance

    def by_row(self) -> Iterator[Comparison]:
        # The rows that score lowest are tried too, so that the report can name those that it cannot vouch for.
        suspects = np.argsort(-np.nan_to_num(self.suspicion, nan=np.inf))[:_ROWS_SMOOTHED]
        chosen = np.union1d(suspects, np.argsort(self.direct)[:_LOWEST_ROWS])
        log_likelihood = self.sampled.log_likelihood(self.rows, chosen)
        log_weights, shape = smoothed_weights(log_likelihood)
        if getattr(self.loo, "pareto_k", None) is not None:
            shape = np.maximum(shape, np.asarray(self.loo.pareto_k)[chosen])
        reliable = shape < _RELIABLE_SHAPE
        if not reliable.all():
            where = locate(self.rows.labels, chosen[~reliable])
            yield Comparison(2, "loo", where).skipped("PSIS is not reliable there.")
        if not reliable.any():
            return
        twin = special.logsumexp(log_weights + log_likelihood, axis=1)[reliable]
        # Skewed weights make the standard error doubtful, the more so as the shape nears its limit.
        allowed = self._allowed(_log_mean_and_variation(-log_likelihood[reliable])[1], 10 * len(self.rows))
        allowed *= 1 + 2 * np.maximum(shape[reliable], 0) / _RELIABLE_SHAPE
        for row, own, limit in zip(chosen[reliable], twin, allowed):
            gap = self.direct[row] - own
            yield Comparison(2, "loo", f"row {row}", self.direct[row], own, abs(gap), limit).judged(
                f"The leave-one-out score of row {row} is {abs(gap):.2g} {high_or_low(gap)}: PSIS gives {own:.3f}."
            )

    def totals(self) -> Iterator[Comparison]:
        """elpd and its se follow from the rows' scores, and p = Σ log p(yᵢ | all the rows) − elpd."""
        n, elpd = len(self.direct), self.direct.sum()
        se = math.sqrt(n * np.sum((self.direct - elpd / n) ** 2) / max(n - 1, 1))
        expected = {"elpd": (elpd, 1e-9 * np.abs(self.direct).sum()), "se": (se, 1e-6 * se + 1e-12)}
        if self.widest < 3:  # Otherwise the draws seldom reach the values that explain some outlier.
            expected["p"] = (self.fitted.sum() - elpd, 1.5 * self._allowed(self.fitted_variation[None], 10)[0])
        for name, (value, allowed) in expected.items():
            printed = float(getattr(self.loo, name))
            yield Comparison(2, "loo", name, printed, value, abs(printed - value), allowed).judged(
                f"In loo(), {name} is {printed:.6g}, which is {high_or_low(printed - value)}: it should be {value:.6g}."
            )


def leave_one_out(posterior: Posterior, sampled: Sampled, rows: Rows, rounding: float) -> list[Comparison]:
    route, blank = posterior._route, Comparison(2, "loo", "")
    is_exact = isinstance(route, LinearPosterior)
    components = len(route.weights) if isinstance(route, LinearPosterior) else 4 * _DIRECT_DRAWS
    if len(rows) * max(components, len(sampled.flat)) > _MOST_CELLS:
        return [
            blank.skipped(f"With {len(rows):,} rows, the comparison would take longer than the rest of the report.")
        ]
    try:
        # ArviZ warns of rows on which PSIS is unreliable, and those are left out here.
        with no_warnings():
            loo = posterior.loo()
    except InputError as error:
        return [blank.skipped(first_sentence(error))]
    check = _Check(loo, sampled, rows, route.error**2 if is_exact else 1 / _DIRECT_DRAWS + route.error**2, rounding)
    return [*check.by_row(), *check.totals()]
