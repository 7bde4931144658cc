"""Rows reduced to a small summary that merges. Chunks, Dask and `update` are all that one merge."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.data.transforms import Moments
from bayesreg.direct.solvers.group_summary import Cells, CodedColumns, GroupSummary, merge_groups
from bayesreg.direct.solvers.kernels import cholesky, inverse_triangle, tall_triangular, triangular
from bayesreg.errors import InputError
from bayesreg.model.groups import Level
from bayesreg.model.resolution import Units
from bayesreg.results.route import blocks

# Cross-products lose log10(inflation) digits, so past these limits the rows go through QR.
_MAX_INFLATION = 1e4
_MAX_RESPONSE_INFLATION = 1e5
_BLOCK_CELLS = 1 << 16
_GROUPED_CELLS = 1 << 23


@dataclass(frozen=True, slots=True)
class Summary:
    """All that a linear model needs of D = [X y], where y has had any offset taken from it.

    `factor` is a matrix R whose RᵀR is D's weighted scatter about its `mean`. That is measured from `shift`, so that a
    timestamp loses no digits, and `total` is the sum of the weights. `groups` has a summary for each grouping factor,
    and `cells` one for each pair of them. With groups or smooths, `response` holds y's unweighted moments.
    """

    n: int
    dropped: int
    log_weight_sum: float
    shift: np.ndarray
    factor: np.ndarray
    total: float
    mean: np.ndarray
    from_cross_products: bool = False
    response: Moments | None = None
    groups: dict[str, GroupSummary] = field(default_factory=dict)
    cells: dict[tuple[str, str], Cells] = field(default_factory=dict)

    @property
    def levels(self) -> dict[str, list[Level]]:
        return {name: group.levels for name, group in self.groups.items()}

    @property
    def units(self) -> Units:
        response_sd = math.sqrt(self.response.squares / (self.n - 1)) if self.response and self.n > 1 else math.nan
        return Units(response_sd, {name: group.units for name, group in self.groups.items()})

    def pooled_rows(self) -> np.ndarray:
        """A few rows of [1 X y], less the shift, with the same weighted cross-products as all of them."""
        rows = np.zeros((1 + len(self.factor), 1 + len(self.shift)))
        rows[0, 0], rows[0, 1:], rows[1:, 1:] = 1, self.mean, self.factor
        rows[0] *= math.sqrt(self.total)
        return rows

    def unshifted_rows(self) -> np.ndarray:
        """The same, measured from zero."""
        rows = self.pooled_rows()
        rows[0, 1:] += rows[0, 0] * self.shift
        return rows

    def norms(self) -> tuple[np.ndarray, np.ndarray]:
        """The weighted length of each column of D, measured from `shift` and from zero."""
        scatter = np.einsum("ij,ij->j", self.factor, self.factor)
        return np.sqrt(scatter + self.total * self.mean**2), np.sqrt(
            scatter + self.total * (self.mean + self.shift) ** 2
        )

    def relabelled(self, labels: Mapping[str, Sequence[Level]]) -> "Summary":
        """With these distinct labels in place of each factor's levels, and the groups in their order."""
        groups, places = {}, {}
        for name, group in self.groups.items():
            groups[name], places[name] = group.relabelled(labels[name])
        return replace(self, groups=groups, cells=self._moved_cells(places, groups))

    def shifted(self, shift: np.ndarray, group_shifts: Mapping[str, np.ndarray]) -> "Summary":
        """The same rows, measured from other shifts."""
        change = self.shift - shift
        groups = {name: group.shifted(group_shifts[name], change) for name, group in self.groups.items()}
        places = {name: np.arange(len(group.levels)) for name, group in groups.items()}
        return replace(
            self, shift=shift, mean=change + self.mean, groups=groups, cells=self._moved_cells(places, groups)
        )

    def _moved_cells(
        self, places: Mapping[str, np.ndarray], groups: Mapping[str, GroupSummary]
    ) -> dict[tuple[str, str], Cells]:
        """For the levels at new `places`, and the shifts of `groups`."""
        return {
            pair: cells.moved([places[name] for name in pair], [self.groups[n].shift - groups[n].shift for n in pair])
            for pair, cells in self.cells.items()
        }

    def _measured_like(self, other: "Summary") -> "Summary":
        return self.shifted(other.shift, {name: group.shift for name, group in other.groups.items()})

    def _fingerprint(self, like: "Summary") -> np.ndarray:
        """Random sums of the cross-products, each of order one for rows `like` those of another summary."""
        rng, (shifted, raw) = np.random.default_rng(0), like.norms()
        unit = shifted + 1e-5 * raw + 1e-300
        probes = rng.standard_normal((len(unit), 4)) / unit[:, None]
        parts = [self.factor.T @ (self.factor @ probes) / unit[:, None], self.mean * math.sqrt(self.total) / unit]
        parts.append(np.array([self.total / like.total]))
        weights = {}
        for name, group in self.groups.items():
            own = like.groups[name]
            column_unit = np.linalg.norm(own.rows[:, : own.size], axis=(0, 2)) + 1e-300
            column_unit += 1e-5 * math.sqrt(like.total) * np.abs(own.shift)
            every_unit = np.concatenate([column_unit, [math.sqrt(like.total)], unit])
            parts.append(group.cross_products(rng.standard_normal(len(every_unit)) / every_unit) / column_unit[:, None])
            weights[name] = rng.standard_normal((own.size, len(own.levels))) / column_unit[:, None]
        for (one, other), (levels, products) in self.cells.items():
            parts.append(np.einsum("ac,abc,bc", weights[one][:, levels[0]], products, weights[other][:, levels[1]]))
        return np.concatenate([np.ravel(part) for part in parts])

    def matches(self, other: "Summary") -> bool:
        """Whether both come from the same rows, in any order, as far as rounding lets one tell."""
        mine, theirs = ([own.n, len(own.shift), *(g.rows.shape for g in own.groups.values())] for own in (self, other))
        if mine != theirs:
            return False
        return bool(np.abs(self._fingerprint(self) - other._measured_like(self)._fingerprint(self)).max() < 1e-9)


def _shifted_blocks(rows: Rows, shift: np.ndarray, least: int) -> Iterator[tuple[slice, np.ndarray]]:
    """D − shift, a piece at a time in one buffer."""
    width = len(shift)
    size = min(len(rows), max(least, _BLOCK_CELLS // width))
    buffer = np.empty((size, width), order="F" if rows.X.flags.f_contiguous else "C")
    for part in blocks(len(rows), 1, size):
        block = buffer[: part.stop - part.start]
        np.subtract(rows.X[part], shift[:-1], out=block[:, :-1])
        np.subtract(rows.y[part], shift[-1], out=block[:, -1])
        yield part, block


def _scatter_blocks(rows: Rows, shift: np.ndarray, mean: np.ndarray) -> Iterator[np.ndarray]:
    for part, block in _shifted_blocks(rows, shift, 8 * len(shift)):
        block -= mean
        if rows.weights is not None:
            block *= np.sqrt(rows.weights[part])[:, None]
        yield block


def _sums(rows: Rows, shift: np.ndarray) -> np.ndarray:
    sums = np.zeros(len(shift))
    for part, block in _shifted_blocks(rows, shift, 1):
        sums += (np.ones(len(block)) if rows.weights is None else rows.weights[part]) @ block
    return sums


def _cross_products(rows: Rows, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted cross-products and sums of D − shift, in one pass."""
    X, width = rows.X, len(shift)
    if rows.weights is None and X.size > _BLOCK_CELLS and not shift[:-1].any() and X.flags.forc:
        gram, sums = np.zeros((width, width)), np.zeros(width)
        # Pieces that stay in the cache between the two products.
        for part in blocks(len(X), 1, max(_BLOCK_CELLS * 4 // width, 8 * width)):
            block, extra = X[part], np.ones((2, part.stop - part.start))
            np.subtract(rows.y[part], shift[-1], out=extra[0])
            gram[:-1, :-1] += block.T @ block
            gram[:-1, -1] += extra[0] @ block
            gram[-1, -1] += np.einsum("i,i", extra[0], extra[0])
            sums[:-1] += extra[1] @ block
            sums[-1] += extra[0].sum()
        return gram, sums
    gram, sums = np.zeros((width, width)), np.zeros(width)
    for part, block in _shifted_blocks(rows, shift, 4 * width):
        roots = np.ones(len(block)) if rows.weights is None else np.sqrt(rows.weights[part])
        if rows.weights is not None:
            block *= roots[:, None]
        gram, sums = gram + block.T @ block, sums + roots @ block
    return gram, sums


def _proven_cholesky(scatter: np.ndarray, uncentred: np.ndarray) -> np.ndarray | None:
    """The scatter's factor, if conditioning and cancellation leave it accurate."""
    factor = cholesky(scatter)
    if factor is None:
        return None
    squares = inverse_triangle(factor) ** 2
    inflation = squares[:-1, :-1].sum(axis=1) @ uncentred[:-1] / max(1, len(scatter) - 1) ** 0.5
    return factor if inflation < _MAX_INFLATION and uncentred @ squares[:, -1] < _MAX_RESPONSE_INFLATION else None


def _shift(rows: Rows) -> np.ndarray:
    """Roughly the column means; but zero for a large X that is near the origin, which saves a copy."""
    step = len(rows) // 256 + 1
    sample, y = rows.X[::step], rows.y[::step]
    shift = np.empty(sample.shape[1] + 1)
    shift[:-1], shift[-1] = sample.sum(axis=0) / len(y), y.sum() / len(y)
    if step > 1 and rows.X.size > _BLOCK_CELLS and (np.abs(shift[:-1]) <= 2 * sample.std(axis=0)).all():
        shift[:-1] = 0
    return shift


def _wide_factor(centred: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Reflect away the one row's worth that centring removed, so that the factor has full rank."""
    roots = np.ones(len(centred)) if weights is None else np.sqrt(weights)
    unit = roots / np.linalg.norm(roots)
    centred[1:] -= (unit[1] if weights is None and len(unit) > 1 else unit[1:, None]) * (centred[0] / (1 + unit[0]))
    return centred[1:]


def _require_finite(rows: Rows, values: np.ndarray) -> None:
    if not values.max() < 1e300:
        if rows.check_finite:
            rows.check_finite()
        raise InputError("The squares of the data overflow. Change the units, so that values stay below 1e140.")


def _pooled_summary(rows: Rows) -> Summary:
    """By cross-products where they prove accurate, and otherwise by QR."""
    n, weights, width, factor = len(rows), rows.weights, rows.X.shape[1] + 1, None
    total = float(n if weights is None else weights.sum())
    with np.errstate(all="ignore"):
        shift = _shift(rows)
        if n > width:
            gram, sums = _cross_products(rows, shift)
            _require_finite(rows, gram.diagonal())
            mean = sums / total
            factor = _proven_cholesky(gram - sums[:, None] * mean, gram.diagonal())
        proven = factor is not None
        if factor is None:
            mean = _sums(rows, shift) / total
            if n <= width:  # The mean's own row of a wide form is then only rounding error.
                shift, mean = shift + mean, (shift - (shift + mean)) + mean
            pieces = _scatter_blocks(rows, shift, mean)
            factor = _wide_factor(next(pieces), weights) if n <= width else tall_triangular(pieces)
            _require_finite(rows, np.einsum("ij,ij->j", factor, factor) + total * mean**2)
    if not proven and (np.abs(factor).max(axis=0, initial=0) < 1e-140)[factor.any(axis=0)].any():
        raise InputError("The squares of the data underflow. Change the units, so that values stay above 1e-140.")
    log_weight_sum = 0.0 if weights is None else float(np.log(weights).sum())
    return Summary(n, rows.dropped, log_weight_sum, shift, factor, total, mean, proven)


def _grouped_summary(rows: Rows) -> Summary:
    pooled = _pooled_summary(rows)
    root_weights = None if rows.weights is None else np.sqrt(rows.weights)
    data = np.ones((1 + len(pooled.shift), len(rows)))
    np.subtract(rows.X.T, pooled.shift[:-1, None], out=data[1:-1])
    np.subtract(rows.y, pooled.shift[-1], out=data[-1])
    if root_weights is not None:
        data *= root_weights
    with np.errstate(all="ignore"):
        coded = {name: CodedColumns.of(group, root_weights) for name, group in rows.groups.items()}
    _require_finite(
        rows, np.array([own.squares + own.n * own.mean * own.mean for c in coded.values() for own in c.moments])
    )
    return replace(
        pooled,
        response=Moments.of(rows.y),
        groups={name: own.summary(data) for name, own in coded.items()},
        cells={(one, other): coded[one].cells(coded[other]) for one, other in itertools.combinations(coded, 2)},
    )


def reduce_rows(rows: Rows) -> Summary:
    """The summary of some rows."""
    width = rows.X.shape[1] + 1
    if not len(rows):
        return Summary(0, rows.dropped, 0.0, np.zeros(width), np.zeros((0, width)), 0.0, np.zeros(width))
    if rows.offset is not None:
        rows = replace(rows, y=rows.y - rows.offset, offset=None)
    if not rows.groups:
        return replace(_pooled_summary(rows), response=Moments.of(rows.y)) if rows.smooths else _pooled_summary(rows)
    # Grouped rows are copied, so many of them go in pieces, each large enough to repay a merge of all the levels.
    n_effects = sum(len(group.labels.levels) * group.Z.shape[1] for group in rows.groups.values())
    parts = blocks(len(rows), 1, max(_GROUPED_CELLS // (width + 3), 16 * n_effects))
    return replace(reduce(merge, (_grouped_summary(rows.take(part)) for part in parts)), dropped=rows.dropped)


def merge(first: Summary, second: Summary) -> Summary:
    """The summary of both sets of rows."""
    dropped = first.dropped + second.dropped
    if not first.n or not second.n:
        return replace(first if first.n else second, dropped=dropped)
    second = second._measured_like(first)
    total, gap = first.total + second.total, second.mean - first.mean
    factor = np.vstack([first.factor, second.factor, math.sqrt(first.total * second.total / total) * gap])
    groups, first_places, second_places = {}, {}, {}
    for name, group in first.groups.items():
        groups[name], first_places[name], second_places[name] = merge_groups(group, second.groups[name])
    early, late = first._moved_cells(first_places, groups), second._moved_cells(second_places, groups)
    return Summary(
        first.n + second.n,
        dropped,
        first.log_weight_sum + second.log_weight_sum,
        first.shift,
        triangular(factor) if len(factor) > factor.shape[1] else factor,
        total,
        first.mean + gap * (second.total / total),
        response=first.response and second.response and first.response.merge(second.response),
        groups=groups,
        cells={pair: early[pair].joined(late[pair]) for pair in early},
    )
