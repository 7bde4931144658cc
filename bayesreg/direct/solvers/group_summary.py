"""What a linear model needs of the rows in order to give one grouping factor effects, and two such factors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from bayesreg.data.columns import Labels, level_order, sorted_levels
from bayesreg.data.rows import GroupRows
from bayesreg.data.transforms import Moments
from bayesreg.direct.solvers.kernels import tall_triangular, triangles
from bayesreg.model.groups import Level
from bayesreg.model.resolution import ColumnUnits
from bayesreg.results.route import blocks

# A column that keeps less than this share of its squared length within a level is only rounding there.
_LEAST_SHARE = 1e-27


def split_by_level(
    columns: Sequence[np.ndarray], codes: np.ndarray, n_levels: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """Within each level, take out of some `columns` the first `size` of them, by modified Gram-Schmidt.

    The results are the first `size` rows of each level's R factor, with the levels on the last axis, and one R factor
    for all that is left of the other columns.
    """
    rest, rows = np.array(columns), np.zeros((size, len(columns), n_levels))
    pointers, codes = np.arange(len(codes) + 1, dtype=np.int32), codes.astype(np.int32)
    for at in range(size):
        by_row = sparse.csr_array((rest[at], codes, pointers), (len(codes), n_levels))
        by_level = by_row.T
        squares = by_level @ rest[at]
        squares[squares <= _LEAST_SHARE * (squares + (rows[:at, at] ** 2).sum(axis=0))] = 0
        rows[at, at], divisor = np.sqrt(squares), np.where(squares > 0, squares, np.inf)
        for later in range(at + 1, len(rest)):
            slopes = by_level @ rest[later] / divisor
            rows[at, later] = slopes * rows[at, at]
            if slopes.any():
                rest[later] -= by_row @ slopes
    pieces = (rest[size:, part] for part in blocks(len(codes), 1, max(8192, 8 * len(rest))))
    return rows, tall_triangular(triangles(piece.T[None])[0] for piece in pieces)


@dataclass(frozen=True)
class GroupSummary:
    """One grouping factor's view of the weighted rows [Z 1 X y], where Z holds its q columns.

    `rows[:, :, j]` is the first q rows of the R factor of level j's rows. With only an intercept, it is that level's
    means times the root of its total weight. `within` is an R factor of what Z leaves of [1 X y] in all the levels.
    Z is measured from `shift`, which is zero without an intercept. X and y are measured from the whole summary's shift.
    `moments` are those of Z's columns, unweighted.
    """

    levels: list[Level]
    shift: np.ndarray
    rows: np.ndarray
    within: np.ndarray
    moments: tuple[Moments, ...]

    @property
    def size(self) -> int:
        return len(self.shift)

    @property
    def units(self) -> ColumnUnits:
        means, squares = np.array([(own.mean, own.squares) for own in self.moments]).T
        sds = np.sqrt(squares / max(self.moments[0].n - 1, 1))
        return ColumnUnits(means, np.where(sds > 1e-14 * np.abs(means), sds, np.where(means != 0, np.abs(means), 1)))

    def shifted(self, shift: np.ndarray, data_change: np.ndarray | None = None) -> "GroupSummary":
        """With Z measured from `shift`, and with `data_change` added to X and y."""
        size, rows, within = self.size, self.rows.copy(), self.within.copy()
        rows[0, 1:size] += (self.shift - shift)[1:, None] * rows[0, 0]
        if data_change is not None:
            rows[:, size + 1 :] += data_change[:, None] * rows[:, size, None]
            within[:, 1:] += data_change * within[:, :1]
        return replace(self, shift=shift, rows=rows, within=within)

    def relabelled(self, labels: Sequence[Level]) -> tuple["GroupSummary", np.ndarray]:
        """With these distinct labels as its levels, sorted; and each old level's new position."""
        order = level_order(labels)
        return replace(self, levels=[labels[at] for at in order], rows=self.rows[:, :, order]), np.argsort(order)

    def cross_products(self, probes: np.ndarray) -> np.ndarray:
        """Zᵀ[Z 1 X y] in each level, which does not depend on the order of the rows, times `probes`."""
        return np.einsum("aij,aj->ij", self.rows[:, : self.size], np.einsum("acj,c->aj", self.rows, probes))


class Cells(NamedTuple):
    """For two factors a and b: each pair of `levels` that has rows, and ZₐᵀWZ_b in those rows, on the last axis."""

    levels: np.ndarray
    products: np.ndarray

    @classmethod
    def gathered(cls, levels: np.ndarray, products: np.ndarray) -> "Cells":
        """With the entries of each pair of levels added up."""
        width = int(levels[1].max()) + 1
        codes, pairs = pd.factorize(levels[0].astype(np.int64) * width + levels[1])
        sums = [[np.bincount(codes, entries) for entries in row] for row in products]
        return cls(np.array(np.divmod(pairs, width)), np.array(sums))

    def joined(self, other: "Cells") -> "Cells":
        return self.gathered(np.hstack([self.levels, other.levels]), np.dstack([self.products, other.products]))

    def moved(self, places: Sequence[np.ndarray], changes: Sequence[np.ndarray]) -> "Cells":
        """With each factor's levels at new `places`, and with its `changes` added to its columns."""
        products = self.products + changes[0][:, None, None] * self.products[:1]
        products += changes[1][:, None] * products[:, :1]
        return Cells(np.array([own[levels] for own, levels in zip(places, self.levels)]), products)


class CodedColumns(NamedTuple):
    """One factor in some rows: its sorted levels, each row's code, and its weighted columns less `shift`, as rows."""

    levels: list[Level]
    codes: np.ndarray
    shift: np.ndarray
    columns: np.ndarray
    moments: tuple[Moments, ...]

    @classmethod
    def of(cls, group: GroupRows, root_weights: np.ndarray | None) -> "CodedColumns":
        labels = group.labels.in_use()
        order = level_order(labels.levels)
        moments = tuple(map(Moments.of, group.Z.T))
        shift = np.zeros(len(moments))
        if group.has_intercept:
            shift[1:] = [own.mean for own in moments[1:]]
        columns = group.Z.T - shift[:, None]
        if root_weights is not None:
            columns *= root_weights
        return cls([labels.levels[at] for at in order], np.argsort(order)[labels.codes], shift, columns, moments)

    def summary(self, data: np.ndarray) -> GroupSummary:
        """`data` has the weighted, shifted columns of [1 X y] as its rows."""
        rows, within = split_by_level([*self.columns, *data], self.codes, len(self.levels), len(self.shift))
        return GroupSummary(self.levels, self.shift, rows, within, self.moments)

    def cells(self, other: "CodedColumns") -> Cells:
        return Cells.gathered(np.array([self.codes, other.codes]), self.columns[:, None] * other.columns)


def merge_groups(first: GroupSummary, second: GroupSummary) -> tuple[GroupSummary, np.ndarray, np.ndarray]:
    """For two summaries with the same shifts: that of all their rows, and where the levels of each lie in it."""
    levels, size = sorted_levels([*second.levels, *first.levels]), first.size
    places = [Labels(np.arange(len(own.levels)), own.levels).codes_among(levels) for own in (first, second)]
    columns = list(np.hstack([*first.rows, *second.rows]))
    codes = np.concatenate([np.tile(own, size) for own in places])
    rows, between = split_by_level(columns, codes, len(levels), size)
    within = tall_triangular([np.vstack([first.within, second.within, between])])
    moments = tuple(one.merge(other) for one, other in zip(first.moments, second.moments))
    return GroupSummary(levels, first.shift, rows, within, moments), places[0], places[1]
