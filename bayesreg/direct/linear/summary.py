"""Rows reduced to a small summary that merges. Chunks, Dask and `update` are all that one merge."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesreg.data.columns import Labels, sorted_levels
from bayesreg.data.rows import Rows
from bayesreg.data.transforms import Moments
from bayesreg.direct.linear.kernels import cholesky, inverse_triangle, triangular
from bayesreg.errors import InputError
from bayesreg.results.route import blocks

# Cross-products lose log10(inflation) digits, so past these limits the rows go through QR.
_MAX_INFLATION = 1e4
_MAX_RESPONSE_INFLATION = 1e5
_BLOCK_CELLS = 1 << 16


@dataclass(slots=True)
class Summary:
    """All that a linear model needs of Z = [X y]. Data without groups is one group.

    `factor` is a matrix R whose RᵀR is Z's weighted scatter about its group means. Those `means` are
    measured from `shift`, so that a timestamp loses no digits.
    """

    n: int
    dropped: int
    log_weight_sum: float
    shift: np.ndarray
    factor: np.ndarray
    totals: np.ndarray
    means: np.ndarray
    levels: list[Any] | None = None
    response: Moments | None = None
    from_cross_products: bool = False

    @property
    def response_sd(self) -> float:
        """The unweighted sd of y, which sets the default prior of a group sd."""
        return math.sqrt(self.response[2] / (self.n - 1)) if self.response and self.n > 1 else math.nan

    def norms(self) -> tuple[np.ndarray, np.ndarray]:
        """The weighted length of each column of Z, measured from `shift` and from zero."""
        within = np.einsum("ij,ij->j", self.factor, self.factor)
        shifted = within + self.totals @ self.means**2
        return np.sqrt(shifted), np.sqrt(within + self.totals @ (self.means + self.shift) ** 2)

    def relabelled(self, labels: Sequence[Any]) -> "Summary":
        """With these distinct labels in place of its `levels`, and the groups in their order."""
        levels = sorted_levels(labels)
        order = Labels(np.arange(len(levels)), levels).codes_among(list(labels))
        return replace(self, levels=levels, totals=self.totals[order], means=self.means[order])

    def matches(self, other: "Summary") -> bool:
        """Whether both come from the same rows, in any order, as far as rounding lets one tell."""
        if (self.n, self.means.shape) != (other.n, other.means.shape):
            return False
        shifted, raw = self.norms()
        unit = shifted + 1e-5 * raw + 1e-300
        probes = np.random.default_rng(0).standard_normal((len(unit), 4)) / unit[:, None]
        mine, theirs = (part.factor.T @ (part.factor @ probes) / unit[:, None] for part in (self, other))
        gaps = (other.shift - self.shift + other.means - self.means) * np.sqrt(self.totals)[:, None] / unit
        same_weights = np.allclose(self.totals, other.totals, rtol=1e-10, atol=0)
        return bool(same_weights and max(np.abs(mine - theirs).max(), np.abs(gaps).max()) < 1e-9)


def _shifted_blocks(rows: Rows, shift: np.ndarray, least: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Z − shift, a piece at a time in one buffer."""
    width = len(shift)
    size = min(len(rows), max(least, _BLOCK_CELLS // width))
    buffer = np.empty((size, width), order="F" if rows.X.flags.f_contiguous else "C")
    for part in blocks(len(rows), 1, size):
        block = buffer[: part.stop - part.start]
        np.subtract(rows.X[part], shift[:-1], out=block[:, :-1])
        np.subtract(rows.y[part], shift[-1], out=block[:, -1])
        yield part, block


def _scatter_blocks(
    rows: Rows, shift: np.ndarray, means: np.ndarray, codes: np.ndarray | None, least: int
) -> Iterator[np.ndarray]:
    for part, block in _shifted_blocks(rows, shift, least):
        block -= means[0] if codes is None else means[codes[part]]
        if rows.weights is not None:
            block *= np.sqrt(rows.weights[part])[:, None]
        yield block


def _group_means(rows: Rows, shift: np.ndarray, codes: np.ndarray | None, totals: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(totals), len(shift)))
    for part, block in _shifted_blocks(rows, shift, len(totals)):
        if rows.weights is not None:
            block *= rows.weights[part, None]
        if codes is None:
            sums += np.ones(len(block)) @ block
        else:
            sums += np.array([np.bincount(codes[part], column, len(totals)) for column in block.T]).T
    return sums / totals[:, None]


def _cross_products(rows: Rows, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weighted cross-products and sums of Z − shift, in one pass."""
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
    if rows.weights is None and X.size <= _BLOCK_CELLS:
        block = np.concatenate([X, rows.y[:, None]], axis=1)
        block -= shift
        return block.T @ block, np.ones(len(X)) @ block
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


def _factor_by_qr(rows: Rows, shift: np.ndarray, means: np.ndarray, codes: np.ndarray | None) -> np.ndarray:
    pieces = _scatter_blocks(rows, shift, means, codes, 8 * len(shift))
    if len(rows) <= len(shift) and codes is None:
        return _wide_factor(next(pieces), rows.weights)
    factors: list[np.ndarray] = []
    for piece in pieces:
        factors.append(triangular(piece))
        if len(factors) == 16:
            factors = [triangular(np.concatenate(factors))]
    return factors[0] if len(factors) == 1 else triangular(np.concatenate(factors))


def _require_finite(rows: Rows, values: np.ndarray) -> None:
    if not values.max() < 1e300:
        if rows.check_finite:
            rows.check_finite()
        raise InputError("The squares of the data overflow. Change the units, so that values stay below 1e140.")


def reduce_rows(rows: Rows) -> Summary:
    """Summarise rows: by cross-products where they prove accurate, and otherwise by QR."""
    n, weights, width = len(rows), rows.weights, rows.X.shape[1] + 1
    levels, codes, factor = None, None, None
    if rows.groups is not None:
        levels = sorted_levels(rows.groups.levels)
        codes = rows.groups.codes_among(levels)
    if not n:
        return Summary(0, rows.dropped, 0.0, np.zeros(width), np.zeros((0, width)), np.zeros(0), np.zeros((0, width)))
    if codes is None:
        totals = np.array([n if weights is None else weights.sum()], dtype=float)
    else:
        totals = np.bincount(codes, weights).astype(float)
    with np.errstate(all="ignore"):
        shift = _shift(rows)
        if codes is None and n > width:
            gram, sums = _cross_products(rows, shift)
            _require_finite(rows, gram.diagonal())
            means = sums[None] / totals[0]
            factor = _proven_cholesky(gram - sums[:, None] * means, gram.diagonal())
        proven = factor is not None
        if factor is None:
            means = _group_means(rows, shift, codes, totals)
            if codes is None and n <= width:  # The group's own row of a wide form is then only rounding error.
                shift, means = shift + means[0], (shift - (shift + means[0])) + means
            factor = _factor_by_qr(rows, shift, means, codes)
            _require_finite(rows, np.einsum("ij,ij->j", factor, factor) + totals @ means**2)
    if not proven and (np.abs(factor).max(axis=0, initial=0) < 1e-140)[factor.any(axis=0)].any():
        raise InputError("The squares of the data underflow. Change the units, so that values stay above 1e-140.")
    log_weight_sum = 0.0 if weights is None else float(np.log(weights).sum())
    response = None if codes is None else Moments.of(rows.y)
    return Summary(n, rows.dropped, log_weight_sum, shift, factor, totals, means, levels, response, proven)


def merge(first: Summary, second: Summary) -> Summary:
    """The summary of both sets of rows."""
    dropped = first.dropped + second.dropped
    if not first.n or not second.n:
        return replace(first if first.n else second, dropped=dropped)
    levels, size, places = None, 1, [np.zeros(1, int)] * 2
    if first.levels is not None and second.levels is not None:
        levels = sorted_levels([*second.levels, *first.levels])
        size = len(levels)
        places = [Labels(np.arange(len(own)), own).codes_among(levels) for own in (first.levels, second.levels)]
    totals, means = np.zeros((2, size)), np.zeros((2, size, len(first.shift)))
    for k, part in enumerate((first, second)):
        totals[k, places[k]], means[k, places[k]] = part.totals, (part.shift - first.shift) + part.means
    total, gap = totals.sum(axis=0), means[1] - means[0]
    both = totals.all(axis=0)
    between = np.sqrt(totals[0] * totals[1] / total)[both, None] * gap[both]
    factor = np.concatenate([first.factor, second.factor, between])
    return Summary(
        first.n + second.n,
        dropped,
        first.log_weight_sum + second.log_weight_sum,
        first.shift,
        triangular(factor) if len(factor) > factor.shape[1] else factor,
        total,
        means[0] + gap * (totals[1] / total)[:, None],
        levels,
        first.response and second.response and first.response.merge(second.response),
    )
