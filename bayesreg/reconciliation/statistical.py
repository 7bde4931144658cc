"""Level 2: draws against the direct posterior, in units of Monte Carlo error.

Draws are first turned into normal scores, Φ⁻¹(F(draw)), which are standard normal if they are right, whatever
the posterior's shape. Dependence is compared with that of independent draws from the direct posterior.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy import special

from bayesreg.direct.marginals import ConjugateSigma, StudentT
from bayesreg.reconciliation.report import Comparison
from bayesreg.results.route import Marginals, Route

# The chance of a false alarm if every statistic had its nominal distribution. The promise is 1e-3.
_FALSE_ALARMS = 1e-4
_TAIL = 0.05
_KNOTS = special.ndtr(np.linspace(-4, 4, 65))


class Statistic(NamedTuple):
    """The mean of `series` (chain, draw) should be `expected`. `reference` is that value's error, in sds."""

    comparison: str
    quantity: str
    series: np.ndarray
    expected: float
    variance: float
    reference: float


def _to_scores(cdf: np.ndarray) -> np.ndarray:
    return special.ndtri(np.clip(cdf, 1e-8, 1 - 1e-8))


def normal_scores(parts: Iterable[Marginals], values: np.ndarray) -> np.ndarray:
    """For `values` of shape (quantity, chain, draw). A mixture's CDF is costly, and is interpolated."""
    flat, start = values.reshape(len(values), -1), 0
    scores = np.empty(flat.shape)
    for part in parts:
        rows = slice(start, start + len(part))
        if isinstance(part, StudentT | ConjugateSigma):
            scores[rows] = _to_scores(part.cdf(flat[rows]))
        else:
            knots = np.quantile(flat[rows], _KNOTS, axis=1, method="nearest").T
            scores[rows] = [np.interp(*line) for line in zip(flat[rows], knots, _to_scores(part.cdf(knots)))]
        start = rows.stop
    return scores.reshape(values.shape)


def marginal_statistics(names: Iterable[str], scores: np.ndarray, error: float) -> Iterator[Statistic]:
    edge = special.ndtri(_TAIL)
    for name, z in zip(names, scores):
        yield Statistic("location", name, z, 0.0, 1.0, error)
        yield Statistic("spread", name, z**2, 1.0, 2.0, error)
        for side, beyond in (("lower", z < edge), ("upper", z > -edge)):
            yield Statistic("tails", f"{name}, {side}", 1.0 * beyond, _TAIL, _TAIL * (1 - _TAIL), error)


def _rank_scores(reference: np.ndarray) -> np.ndarray:
    scores, grid = (
        np.empty(reference.shape),
        special.ndtri((np.arange(reference.shape[1]) + 0.5) / reference.shape[1]),
    )
    np.put_along_axis(scores, reference.argsort(axis=1), grid, axis=1)
    return scores


def _thin_directions(values: np.ndarray, reference: np.ndarray, error: float) -> Iterator[Statistic]:
    """Correlations of 0.99 and 0.999 look alike pair by pair, and differ threefold across the ridge."""
    lower, centre, upper = np.quantile(reference, [0.25, 0.5, 0.75], axis=1)[:, :, None]
    standard = (reference - centre) / (upper - lower)
    _, singular, axes = np.linalg.svd(np.linalg.qr((standard / np.sqrt(1 + (standard**2).mean(axis=0))).T, mode="r"))
    for rank, axis in enumerate(axes[(singular < 0.3 * singular[0]) & (singular > 1e-12 * singular[0])][::-1][:3], 1):
        along = np.sort(axis @ standard)
        observed = axis @ ((values.reshape(len(values), -1) - centre) / (upper - lower))
        z = special.ndtri((np.searchsorted(along, observed) + 0.5) / (len(along) + 1)).reshape(values.shape[1:])
        yield Statistic("dependence", f"narrow direction {rank}", z**2, 1.0, 2.0, error)


def dependence_statistics(route: Route, used: list[int], values: np.ndarray, scores: np.ndarray) -> Iterator[Statistic]:
    """`used` are the positions, among the route's parameters, of the rows of `values`."""
    every, scales = route.model.parameter_names, route.model.unknown_scales
    chosen = sorted({*range(min(len(used), 500)), *range(len(used) - len(scales), len(used))})
    if len(chosen) < 2:
        return
    names, reference = (
        [every[used[at]] for at in chosen],
        route.many_draws(20_000).T[np.array(used)[chosen]],
    )
    values, scores, exact = values[chosen], scores[chosen], _rank_scores(reference)
    error = float(np.hypot(reference.shape[1] ** -0.5, route.error))

    def against_reference(quantity: str, observed: np.ndarray, expected: np.ndarray) -> Statistic:
        return Statistic("dependence", quantity, observed, expected.mean(), max(expected.var(), observed.var()), error)

    first, second = np.triu_indices(len(names), 1)
    strongest = np.argsort(-np.abs(exact @ exact.T)[first, second])[:60]
    pairs = {
        *zip(first[strongest], second[strongest]),
        *itertools.combinations(range(min(len(names), 12)), 2),
    }
    for one, other in sorted(pairs):
        yield against_reference(
            f"{names[one]} with {names[other]}", scores[one] * scores[other], exact[one] * exact[other]
        )
    size = len(names) - len(scales)
    for at in range(size, len(names)):
        observed, expected = ((z[:size] ** 2 - 1).mean(axis=0) * z[at] for z in (scores, exact))
        yield against_reference(f"{names[at]} with the others' spread", observed, expected)
    yield from _thin_directions(values[: min(size, 50)], reference[: min(size, 50)], error)


def _distance(statistic: Statistic, effective: float) -> float:
    """In standard errors, on a scale where the statistic is near normal even if it is a skewed average."""
    found, expected = float(statistic.series.mean()), statistic.expected
    gap = found - expected
    if statistic.series.min() >= 0 and expected > 0:
        # Wilson and Hilferty's cube root suits a mean square; the power 2/3 suits a count.
        power = 2 / 3 if expected == _TAIL else 1 / 3
        gap = expected * ((found / expected) ** power - 1) / power
    return abs(gap) / (statistic.variance * (1 / effective + statistic.reference**2)) ** 0.5


def judge(statistics: list[Statistic]) -> list[Comparison]:
    """Allow for autocorrelation, for the doubt in its estimate, and for the number of comparisons."""
    series = np.array([statistic.series for statistic in statistics])
    with np.errstate(all="ignore"):
        effective = np.clip(np.nan_to_num(array_stats.ess(series, method="mean"), nan=np.inf), 1, series[0].size)
    allowed = -special.stdtrit(np.maximum(effective / 8, 3), _FALSE_ALARMS / 2 / len(statistics))
    return [
        Comparison(2, s.comparison, s.quantity, s.expected, float(s.series.mean()), _distance(s, own), limit)
        for s, own, limit in zip(statistics, effective, allowed)
    ]
