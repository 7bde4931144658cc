"""Level 2: draws against the direct posterior, in units of Monte Carlo error.

Draws are first turned into normal scores, Φ⁻¹(F(draw)), which are standard normal if they are right, whatever
the posterior's shape. Dependence is compared with that of independent draws from the direct posterior.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.direct.marginals import ConjugateSigma, StudentT
from bayesreg.reconciliation.comparison import Comparison, high_or_low
from bayesreg.results.diagnostics import Diagnostics, effective_draws
from bayesreg.results.route import Marginals, Route

# The chance of a false alarm in a report, if every statistic had its nominal distribution.
_FALSE_ALARMS = 1e-5
_TAIL = 0.05
_TAIL_VARIANCE = _TAIL * (1 - _TAIL)
_EDGE = -special.ndtri(_TAIL)
_KNOTS = special.ndtr(np.linspace(-4, 4, 65))


class Statistic(NamedTuple):
    """The mean of `series` (chain, draw) should be `expected`. `reference` is that value's error, in sds.

    `finding` says in words how the draws are off, and is called only if they are.
    """

    comparison: str
    quantity: str
    series: np.ndarray
    expected: float
    variance: float
    reference: float
    finding: Callable[[], str]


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


def _randomised_scores(
    parts: Iterable[Marginals], above: np.ndarray, up_to: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """For draws known only to lie `above` one value and `up_to` another, as counts and censored readings are.

    Each takes a uniform place between the CDF's values at its two ends, which makes it standard normal if it is right.
    """
    ends, start = np.stack([above, up_to], axis=1).reshape(len(above), 2, -1), 0
    shares = np.empty(ends.shape)
    for part in parts:
        rows = slice(start, start + len(part))
        finite = np.where(np.isfinite(ends[rows]), ends[rows], ends[rows, ::-1])
        # Both ends of any range that holds many draws are among the knots, so there nothing is interpolated.
        knots = np.sort(np.concatenate(np.quantile(finite, _KNOTS, axis=2, method="nearest"), axis=1), axis=1)
        lines = zip(finite, knots, _to_scores(part.cdf(knots)))
        shares[rows], start = special.ndtr([np.interp(*line) for line in lines]), rows.stop
    shares = np.where(np.isfinite(ends), shares, ends > 0)
    places = shares[:, 0] + (shares[:, 1] - shares[:, 0]) * rng.random(shares[:, 0].shape)
    return _to_scores(places).reshape(above.shape)


def count_scores(parts: Iterable[Marginals], values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return _randomised_scores(parts, values - 1.0, values, rng)


def censored_scores(
    parts: Iterable[Marginals], values: np.ndarray, lower: Any, upper: Any, rng: np.random.Generator
) -> np.ndarray:
    """A draw at or beyond a limit says only that it is so, whether or not it has been clipped."""
    inside = np.clip(values, lower, upper)
    above, up_to = np.where(values <= lower, -np.inf, inside), np.where(values >= upper, np.inf, inside)
    return _randomised_scores(parts, above, up_to, rng)


def _wide_or_narrow(sd: float) -> str:
    return f"{abs(sd - 1):.0%} too {'wide' if sd > 1 else 'narrow'}"


def _how_far_off(name: str, z: np.ndarray) -> str:
    """The largest departure of some normal scores. A shift upsets the spread and the tails too, and is named alone."""
    mean, sd, below, above = z.mean(), z.std(), np.mean(z < -_EDGE), np.mean(z > _EDGE)
    # The scores are clipped, so those of distant draws understate the distance.
    shift = "over 4" if abs(mean) > 4 else f"{abs(mean):.2g}"
    width = "over twice too wide" if sd > 2 else _wide_or_narrow(sd)
    departures = {
        f"The draws of {name} are {shift} sd {high_or_low(mean)}.": abs(mean),
        f"The draws of {name} are {width}.": abs(sd - 1) * 2**0.5,
    }
    if max(departures.values()) < 0.5:
        for share, side in ((below, "below its 5%"), (above, "above its 95%")):
            sentence = f"{share:.1%} of the draws of {name} lie {side} quantile, where 5% should."
            departures[sentence] = abs(share - _TAIL) / _TAIL_VARIANCE**0.5 / 2
    return max(departures, key=departures.__getitem__)


def marginal_statistics(names: Iterable[str], scores: np.ndarray, error: float) -> Iterator[Statistic]:
    for name, z in zip(names, scores):
        finding = partial(_how_far_off, name, z)
        yield Statistic("location", name, z, 0.0, 1.0, error, finding)
        yield Statistic("spread", name, z**2, 1.0, 2.0, error, finding)
        for side, beyond in (("lower", z < -_EDGE), ("upper", z > _EDGE)):
            yield Statistic("tails", f"{name}, {side}", 1.0 * beyond, _TAIL, _TAIL_VARIANCE, error, finding)


def statistics_of(comparison: str, names: Iterable[str], scores: np.ndarray, error: float) -> Iterator[Statistic]:
    """The marginal statistics of quantities other than the parameters, listed under one `comparison`."""
    for statistic in marginal_statistics(names, scores, error):
        yield statistic._replace(comparison=comparison, quantity=f"{statistic.quantity} ({statistic.comparison})")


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
        finding = partial(_how_far_off, "the narrow direction across the posterior's ridge", z)
        yield Statistic("dependence", f"narrow direction {rank}", z**2, 1.0, 2.0, error, finding)


def dependence_statistics(route: Route, used: list[int], values: np.ndarray, scores: np.ndarray) -> Iterator[Statistic]:
    """`used` are the positions, among the route's parameters, of the rows of `values`."""
    every, scales = route.model.parameter_names, [at for at in used if at >= route.model.theta_start]
    chosen = sorted({*range(min(len(used), 500)), *range(len(used) - len(scales), len(used))})
    if len(chosen) < 2:
        return
    names, reference = (
        [every[used[at]] for at in chosen],
        route.many_draws(20_000).T[np.array(used)[chosen]],
    )
    values, scores, exact = values[chosen], scores[chosen], _rank_scores(reference)
    error = float(np.hypot(reference.shape[1] ** -0.5, route.error))

    def against_reference(one: str, other: str, observed: np.ndarray, expected: np.ndarray) -> Statistic:
        def finding() -> str:
            return (
                f"The association of {one} with {other} is {observed.mean():z.2f} in the draws, which is "
                f"{high_or_low(observed.mean() - expected.mean())}: it should be {expected.mean():z.2f}."
            )

        variance = max(expected.var(), observed.var())
        return Statistic("dependence", f"{one} with {other}", observed, expected.mean(), variance, error, finding)

    first, second = np.triu_indices(len(names), 1)
    strongest = np.argsort(-np.abs(exact @ exact.T)[first, second])[:60]
    pairs = {
        *zip(first[strongest], second[strongest]),
        *itertools.combinations(range(min(len(names), 12)), 2),
    }
    for one, other in sorted(pairs):
        yield against_reference(names[one], names[other], scores[one] * scores[other], exact[one] * exact[other])
    size = len(names) - len(scales)
    for at in range(size, len(names)):
        observed, expected = ((z[:size] ** 2 - 1).mean(axis=0) * z[at] for z in (scores, exact))
        yield against_reference(names[at], "the others' spread", observed, expected)
    yield from _thin_directions(values[: min(size, 50)], reference[: min(size, 50)], error)


def _distance(statistic: Statistic, found: float, effective: float) -> float:
    """In standard errors, on a scale where the statistic is near normal even if it is a skewed average."""
    expected = statistic.expected
    gap = found - expected
    if statistic.series.min() >= 0 and expected > 0:
        # Wilson and Hilferty's cube root suits a mean square; the power 2/3 suits a count.
        power = 2 / 3 if expected == _TAIL else 1 / 3
        gap = expected * ((found / expected) ** power - 1) / power
    return abs(gap) / (statistic.variance * (1 / effective + statistic.reference**2)) ** 0.5


def allowed_errors(effective: np.ndarray | float, count: int) -> np.ndarray:
    """The Monte Carlo errors allowed to each of `count` comparisons, given the doubt in its effective draws."""
    return -special.stdtrit(np.maximum(effective / 8, 3), _FALSE_ALARMS / 2 / count)


def _comparison(statistic: Statistic, found: float, effective: float, allowed: float) -> Comparison:
    distance = _distance(statistic, found, effective)
    row = Comparison(2, statistic.comparison, statistic.quantity, statistic.expected, found, distance, allowed)
    return row if distance <= allowed else row.judged(statistic.finding())


def _judge(statistics: list[Statistic]) -> list[Comparison]:
    """For sound draws: allow for autocorrelation, for the doubt in its estimate, and for the number of comparisons."""
    effective = effective_draws(np.array([statistic.series for statistic in statistics]))
    allowed = allowed_errors(effective, len(statistics))
    found = [
        _comparison(statistic, float(statistic.series.mean()), own, limit)
        for statistic, own, limit in zip(statistics, effective, allowed)
    ]
    if any(row.status == "failed" and row.comparison != "dependence" for row in found):
        # Wrong marginals upset the measures of dependence, whose findings would then mislead.
        return [row._replace(note="") if row.comparison == "dependence" else row for row in found]
    return found


def _judge_gross_errors(statistics: list[Statistic], least_effective: float) -> list[Comparison]:
    """For draws too few or too poorly mixed to trust: fail only what no lack of mixing could explain.

    Each statistic is taken from the half chain that is least off. The draws count for a tenth of their
    `least_effective` number, and for no fewer than one for each of up to four chains.
    """
    chains, draws = statistics[0].series.shape
    effective, allowed = max(min(chains, 4), least_effective / 10), float(allowed_errors(np.inf, len(statistics)))
    found = []
    for statistic in statistics:
        means = np.array([half.mean(axis=1) for half in np.array_split(statistic.series, min(draws, 2), axis=1)])
        least_off = float(np.clip(statistic.expected, means.min(), means.max()))
        found.append(_comparison(statistic, least_off, effective, allowed))
    return found


def compare_draws(
    route: Route, draws: dict[str, np.ndarray], diagnostics: Diagnostics, others: Iterable[Statistic]
) -> list[Comparison]:
    """Test the draws of every parameter that is not fixed, together with the statistics of `others`."""
    names = route.model.parameter_names
    used = [at for at, name in enumerate(names) if name in draws]
    every = np.array([draws.get(name, next(iter(draws.values()))) for name in names], dtype=float)
    scores = normal_scores(route.parameters(), every)[used]
    statistics = list(marginal_statistics(draws, scores, route.error))
    if diagnostics.problems:
        return _judge_gross_errors([*statistics, *others], diagnostics.ess)
    return _judge([*statistics, *dependence_statistics(route, used, every[used], scores), *others])
