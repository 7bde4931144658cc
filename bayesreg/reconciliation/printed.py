"""Level 1: the means, sds and quantiles that a user reads must follow from the CDFs that the draws vouch for.

Heavy tails make a test of moments against draws unsound, and leave this one valid.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy import special

from bayesreg.arguments import percent
from bayesreg.reconciliation.comparison import SEVERITY, Comparison, high_or_low
from bayesreg.reconciliation.moments import CdfMoments, moments_from_cdf, moments_from_steps
from bayesreg.reconciliation.quantities import AS_ZERO, LEAST_SD_OF_A_COUNT, Quantities
from bayesreg.results.route import Marginals

_EPS = np.finfo(float).eps
# These are all in sds of the quantity.
_QUANTILE_TOLERANCE = 1e-5
_MOMENT_TOLERANCE = 1e-4
_MEANINGFUL_GAP = 0.01


def _most_serious(found: list[Comparison]) -> Comparison:
    return max(found, key=lambda row: (SEVERITY.index(row.status), np.nan_to_num(row.distance / row.allowed)))


class _Block:
    """The printed numbers of some consecutive quantities, beside their marginals."""

    def __init__(self, quantities: Quantities, part: Marginals, start: int, route_error: float) -> None:
        self.quantities, self.part, self.route_error = quantities, part, route_error
        self.rows = slice(start, start + len(part))
        self.names = quantities.names[self.rows]
        self.varies = np.flatnonzero(quantities.varies[self.rows]).tolist()
        moments = moments_from_steps if quantities.is_discrete else moments_from_cdf
        self.cdf: CdfMoments = moments(part, quantities.least_tail[self.rows].max())
        # A value cannot be placed more finely than this.
        self.rounding = 4 * _EPS * np.abs(self.cdf.median)

    def _row(self, column: str, at: int, printed: float, found: float, gap: float, allowed: float) -> Comparison:
        return Comparison(1, self.quantities.result, f"{column} of {self.names[at]}", printed, found, gap, allowed)

    def quantiles(self, prob: float) -> Iterator[Comparison]:
        """The printed quantile's normal score must be that of `prob`. For a count, the step there must span it."""
        printed, wanted = self.quantities.quantiles[prob][self.rows], special.ndtri(prob)
        margin = self.rounding + 4 * _EPS * np.abs(printed)
        sides = [printed - margin, printed + margin]
        if self.quantities.is_discrete:
            sides = [np.ceil(printed) - 1, np.floor(printed)]
        around = self.part.cdf(np.column_stack(sides))
        gaps = np.clip(wanted, *special.ndtri(np.clip(around, 0, 1)).T) - wanted
        column, allowed = f"{percent(prob)} quantile", _QUANTILE_TOLERANCE + self.route_error
        for at in self.varies:
            yield self._row(column, at, prob, around[at].mean(), abs(gaps[at]), allowed).judged(
                f"In {self.quantities.result}, the {column} of {self.names[at]} is {high_or_low(gaps[at])}: "
                f"{around[at].mean():.3%} of the posterior lies below it."
            )

    def _moment(self, power: int, at: int, printed: float, found: float, gap: float, error: float) -> Comparison:
        """`gap` is printed minus found, and it and its `error` are in sds."""
        column, name = "mean" if power == 1 else "sd", self.names[at]
        too_heavy = f"The tail of {name} runs too far out for its {column} to be checked. Give it a firmer prior."
        if not math.isfinite(printed):
            row = self._row(column, at, printed, math.nan, 0.0, _MOMENT_TOLERANCE)
            if self.quantities.least_order <= power or self.cdf.tail_order[at] < power + 0.6:
                return row
            return row.unresolved(f"The {column} of {name} is said not to exist, but its CDF shows no heavy tail.")
        allowed = _MOMENT_TOLERANCE + self.route_error + self.rounding[at] / self.cdf.unit[at] + error
        size = f"{abs(gap):.2g} sd {high_or_low(gap)}"
        if power == 2:
            size = f"{100 * abs(gap):,.{2 if abs(gap) < 0.01 else 0}f}% too {'large' if gap > 0 else 'small'}"
        return (
            self._row(column, at, printed, found, abs(gap), allowed)
            .judged(f"In {self.quantities.result}, the {column} of {name} is {size} for its CDF.")
            .doubted_past(_MEANINGFUL_GAP + self.route_error, too_heavy)
        )

    def means(self) -> Iterator[Comparison]:
        cdf, printed = self.cdf, self.quantities.mean[self.rows]
        sd = np.sqrt(np.maximum(cdf.variance.value, 1e-300))
        found, gaps = cdf.median + cdf.unit * cdf.mean.value, (printed - cdf.median) / cdf.unit - cdf.mean.value
        for at in self.varies:
            yield self._moment(1, at, printed[at], found[at], gaps[at] / sd[at], cdf.mean.error[at] / sd[at])

    def sds(self) -> Iterator[Comparison]:
        variance, printed = self.cdf.variance, self.quantities.sd[self.rows]
        found = self.cdf.unit * np.sqrt(np.maximum(variance.value, 1e-300))
        gaps, relative_error = printed / found - 1, variance.error / variance.value
        # A tail that cannot be bounded was left out. It could add to the variance, but could not take from it.
        shortfall = np.where(np.isinf(relative_error), _MEANINGFUL_GAP, 1 - np.sqrt(np.maximum(1 - relative_error, 0)))
        errors = np.where(gaps < 0, shortfall, np.sqrt(1 + relative_error) - 1)
        for at in self.varies:
            yield self._moment(2, at, printed[at], found[at], gaps[at], errors[at])


def _same(result: str, name: str, printed: float, other: float, allowed: float, source: str) -> Comparison:
    is_same = printed == other or (math.isnan(printed) and math.isnan(other))
    gap = 0.0 if is_same else printed - other
    return Comparison(1, result, name, printed, other, abs(gap), max(allowed, 1e-300)).judged(
        f"In {result}, the {name} is {printed:.6g}, which is {high_or_low(gap)}: {source} {other:.6g}."
    )


def _constants(quantities: Quantities) -> Iterator[Comparison]:
    """A quantity that is the same in every draw, such as an "evidence" scale, must be printed as that value."""
    for at in np.flatnonzero(~quantities.varies):
        name, value = quantities.names[at], quantities.draws[at, 0, 0]
        columns = {f"{percent(prob)} quantile": values[at] for prob, values in quantities.quantiles.items()}
        # Under a heavy-tailed σ even a constant's moments are printed as not existing.
        if math.isfinite(quantities.sd[at]):
            columns |= {"mean": quantities.mean[at], "mean plus sd": quantities.mean[at] + quantities.sd[at]}
        allowed = 1e-9 * abs(value) + (2 * LEAST_SD_OF_A_COUNT if quantities.is_discrete else AS_ZERO)
        for column, printed in columns.items():
            yield _same(quantities.result, f"{column} of {name}", printed, value, allowed, "PyMC has")


def printed_numbers(quantities: Quantities, route_error: float) -> Iterator[Comparison]:
    """For each printed column, the comparison that is most serious."""
    columns: dict[object, list[Comparison]] = {"constant": list(_constants(quantities))}
    start = 0
    with np.errstate(all="ignore"):
        for part in quantities.marginals():
            block = _Block(quantities, part, start, route_error)
            columns.setdefault("mean", []).extend(block.means())
            columns.setdefault("sd", []).extend(block.sds())
            for prob in quantities.quantiles:
                columns.setdefault(prob, []).extend(block.quantiles(prob))
            start += len(part)
    return (_most_serious(found) for found in columns.values() if found)


def coefficient_moments(coef: np.ndarray, cov: np.ndarray, parameters: Quantities) -> Iterator[Comparison]:
    """`coef` and the diagonal of `cov` must repeat the summary, down to which moments exist."""
    with np.errstate(invalid="ignore"):
        own = {"mean": coef, "sd": np.sqrt(cov.diagonal())}
    width = parameters.quantiles[max(parameters.quantiles)] - parameters.quantiles[min(parameters.quantiles)]
    allowed = 1e-6 * width + 1e-9 * np.nan_to_num(parameters.sd, posinf=0) + 1e-14 * np.abs(parameters.quantiles[0.5])
    for column, summary in (("mean", parameters.mean), ("sd", parameters.sd)):
        found = [
            _same("cov", f"{column} of {name}", printed, expected, limit, "summary has")
            for name, printed, expected, limit in zip(parameters.names, own[column], summary, allowed)
        ]
        if found:
            yield _most_serious(found)
