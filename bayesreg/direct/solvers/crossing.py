"""The cross-products of several grouping factors, once the one with the most effects has been taken out of them.

That factor stays in blocks, one for each level. The effects of the others are few enough to be dense, and b stands for
all of them together (Bates, Alday and Kokandakar, arXiv 2505.11674).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack

from bayesreg.direct.solvers.effects import OneFactor
from bayesreg.direct.solvers.form import Form
from bayesreg.direct.solvers.group_summary import Cells, split_by_level
from bayesreg.direct.solvers.kernels import orthonormal_basis, solve_lower
from bayesreg.direct.solvers.summary import Summary

MAX_DENSE_EFFECTS = 5_000


def with_columns(factor: OneFactor, columns: Sequence[int]) -> OneFactor:
    """The same factor, if only some of its columns had effects."""
    size, n_levels = factor.R.shape[1:]
    if len(columns) == size:
        return factor
    stacked = np.hstack(list(np.concatenate([factor.R[:, columns], factor.T], axis=1)))
    rows, rest = split_by_level(list(stacked), np.tile(np.arange(n_levels), size), n_levels, len(columns))
    return OneFactor(factor.name, rows[:, : len(columns)], rows[:, len(columns) :], np.vstack([factor.within, rest]))


def by_size(summary: Summary, columns: Mapping[str, Sequence[int]]) -> list[str]:
    """The factors, from the one with the most effects to the one with the fewest."""
    return sorted(columns, key=lambda name: -len(columns[name]) * len(summary.groups[name].levels))


def count_dense(summary: Summary, columns: Mapping[str, Sequence[int]]) -> int:
    return sum(len(columns[name]) * len(summary.groups[name].levels) for name in by_size(summary, columns)[1:])


def cells_of(summary: Summary, one: str, other: str) -> Cells:
    if (one, other) in summary.cells:
        return summary.cells[one, other]
    levels, products = summary.cells[other, one]
    return Cells(levels[::-1], products.swapaxes(0, 1))


def _entries(cells: Cells, starts: Sequence[int], n_levels: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The products with their rows and columns, where each factor's effects run level by level from its start."""
    rows = starts[0] + n_levels[0] * np.arange(cells.products.shape[0])[:, None, None] + cells.levels[0]
    columns = starts[1] + n_levels[1] * np.arange(cells.products.shape[1])[:, None] + cells.levels[1]
    rows, columns = np.broadcast_arrays(rows, columns)
    return cells.products.ravel(), rows.ravel(), columns.ravel()


@dataclass(frozen=True)
class Crossing:
    """Cross-products square a condition number, so the columns of w and y are orthonormal here; `back` restores them.

    `largest` is the factor in blocks. `links` extends its rows to b, with row a of level j at a·levels + j. `within`
    holds the cross-products of [b, w, y] in the rows that it leaves. `spans` says where each other factor lies in b,
    and `lengths` are the squared lengths of b's columns.
    """

    largest: OneFactor
    back: np.ndarray
    spans: dict[str, slice]
    links: sparse.csr_array
    within: np.ndarray
    lengths: np.ndarray

    @property
    def n_dense(self) -> int:
        return len(self.lengths)

    @cached_property
    def remainder(self) -> tuple[int, np.ndarray]:
        """How many directions b adds to the largest factor's; and the cross-products of w and y that all leave."""
        size, units = self.n_dense, np.sqrt(np.where(self.lengths > 0, self.lengths, np.inf))
        scaled = self.within[:size, :size] / units / units[:, None]
        rest = self.within[size:, size:]
        if scaled.diagonal().max() < 1e-10:
            return 0, rest
        upper, order, rank, _ = lapack.dpstrf(scaled, tol=1e-10)
        cross = (self.within[:size, size:] / units[:, None])[order[:rank] - 1]
        explained = lapack.dtrtrs(upper[:rank, :rank], cross, trans=1)[0]
        # What rounding leaves of a direction that b explains is the greater, the nearer b's columns are to repeating.
        values, vectors = np.linalg.eigh(rest - explained.T @ explained)
        values[values < 1e-14 / min(upper.diagonal()[:rank].min() ** 2, 0.01)] = 0
        return rank, (vectors * values) @ vectors.T


def cross(form: Form, factors: Mapping[str, OneFactor], columns: Mapping[str, Sequence[int]]) -> Crossing:
    """For these `columns` of two or more factors."""
    summary, (forth, back) = form.summary, orthonormal_basis(form.pooled)
    first, *others = by_size(summary, columns)
    own = {name: with_columns(factors[name], columns[name]) for name in columns}
    own = {name: replace(factor, T=forth.T @ factor.T, within=factor.within @ forth) for name, factor in own.items()}
    n_levels = {name: factor.R.shape[2] for name, factor in own.items()}
    ends = np.cumsum([0, *(len(columns[name]) * n_levels[name] for name in others)]).tolist()
    spans, size = {name: slice(ends[at], ends[at + 1]) for at, name in enumerate(others)}, ends[-1]

    def cells(one: str, other: str) -> Cells:
        levels, products = cells_of(summary, one, other)
        return Cells(levels, products[np.ix_(columns[one], columns[other])])

    within, largest, entries = np.zeros((size + len(back), size + len(back))), own[first], []
    for name, span in spans.items():
        R, every = own[name].R, np.tile(np.arange(n_levels[name]), (2, 1))
        for other in others:
            pairs = Cells(every, np.einsum("abj,acj->bcj", R, R)) if other == name else cells(name, other)
            values, *place = _entries(pairs, (span.start, spans[other].start), (n_levels[name], n_levels[other]))
            within[place[0], place[1]] = values
        within[span, size:] = np.einsum("abj,acj->bjc", R, own[name].T).reshape(-1, len(back))
        # The rows of the largest factor are Rᵀ \ (its cross-products), and zero where R's own row is.
        levels, products = cells(first, name)
        lower = largest.R[:, :, levels[0]].swapaxes(0, 1)
        for at in range(len(lower)):
            lower[at, at, lower[at, at] == 0] = np.inf
        rows = Cells(levels, solve_lower(lower[:, :, None], products))
        entries.append(_entries(rows, (0, span.start), (n_levels[first], n_levels[name])))
    values, *place = map(np.concatenate, zip(*entries))
    links = sparse.csr_array((values, tuple(place)), (len(largest.R) * n_levels[first], size))
    lengths = within.diagonal()[:size].copy()
    within[:size, :size] -= (links.T @ links).toarray()
    within[:size, size:] -= links.T @ largest.T.mT.reshape(-1, len(back))
    within[size:, :size] = within[:size, size:].T
    within[size:, size:] = largest.within.T @ largest.within
    return Crossing(largest, back, spans, links, within, lengths)
