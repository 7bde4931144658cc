"""A linear model in standard form: coordinates w in which each prior is flat or isotropic.

The coefficients are `origin` plus a linear map of w. Where the intercept is flat, its coordinate is the
function's value at the summary's shift, which keeps the algebra centred.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg

from bayesreg.data.rows import Rows
from bayesreg.direct.linear.kernels import cholesky, inverse_triangle
from bayesreg.direct.linear.summary import Summary
from bayesreg.model.resolved import NormalBlock, ResolvedLinear

# log σ under "sigma"; for every other scale, the log of the sd that it sets, in units of σ.
type Point = Mapping[str, Any]


class Refined(NamedTuple):
    """The least-squares solution to the last digit, with the fitted value at the summary's shift."""

    coef: np.ndarray
    level: float
    rss: float


class Query(NamedTuple):
    """Linear functions offset + loadings·w + Σ loads·(effects at `codes`, with −1 for a new group).

    `hidden` is, by block, the squared length of the part that no row of data has a bearing on.
    """

    offset: np.ndarray
    loadings: np.ndarray
    hidden: dict[int, np.ndarray]
    codes: np.ndarray | None = None
    loads: np.ndarray | None = None

    def take(self, rows: Any) -> "Query":
        hidden = {at: squares[rows] for at, squares in self.hidden.items()}
        groups = () if self.codes is None or self.loads is None else (self.codes[rows], self.loads[rows])
        return Query(self.offset[rows], self.loadings[rows], hidden, *groups)


@dataclass
class Block:
    """Coefficients whose prior is `root`·(isotropic normal); a vector `root` stands for a diagonal.

    A block with more columns than the data has rows keeps in w only its part along `basis`.
    """

    relative: bool
    scale: str | None
    columns: np.ndarray
    root: np.ndarray
    basis: np.ndarray | None = None
    span: slice = None  # type: ignore[assignment]

    def penalty(self, point: Point) -> Any:
        """λ: the noise variance over this block's prior variance."""
        if self.scale:
            return np.exp(-2 * point[self.scale])
        return 1.0 if self.relative else np.exp(2 * point["sigma"])

    def whitened(self, matrix: np.ndarray) -> np.ndarray:
        return matrix * self.root if self.root.ndim == 1 else matrix @ self.root

    def coloured(self, white: np.ndarray) -> np.ndarray:
        return white * self.root if self.root.ndim == 1 else white @ self.root.T

    def unseen(self, white: np.ndarray) -> np.ndarray:
        """The part outside `basis`."""
        return white - (white @ self.basis) @ self.basis.T  # type: ignore[union-attr]


def _joined(parts: list[NormalBlock]) -> Block:
    first = parts[0]
    if len(parts) == 1 and first.cov is None:
        return Block(first.relative, first.scale, first.columns, first.sd)
    if all(part.cov is None for part in parts):
        root = np.concatenate([part.sd for part in parts])
    else:
        root = linalg.block_diag(*(np.diag(p.sd) if p.cov is None else np.linalg.cholesky(p.cov) for p in parts))
    return Block(first.relative, first.scale, np.concatenate([part.columns for part in parts]), root)


class Form:
    """`within` and `between` hold the data in w, with the response last: scatter rows, and group means.

    The `inner` block, the largest whose λ varies, comes last: one SVD then serves every value of that λ.
    """

    def __init__(self, summary: Summary, model: ResolvedLinear, refined: Refined | None = None) -> None:
        self.summary, self.model, self.refined = summary, model, refined
        self.flat = model.flat_columns
        self.lead = int(model.intercept)
        self.is_centred = model.has_flat_level
        self.centre = summary.shift[:-1] if self.is_centred else np.zeros(len(summary.shift) - 1)
        self._arrange_blocks()
        self._set_origin()
        self._set_data()
        self.cache: dict[Any, Any] = {}

    def _arrange_blocks(self) -> None:
        alike: dict[tuple[bool, str | None], list[NormalBlock]] = {}
        for part in self.model.blocks:
            alike.setdefault((part.relative, part.scale), []).append(part)
        unknown = self.model.reported_scales

        def variation(block: Block) -> tuple[bool, int]:
            return block.scale in unknown or ("sigma" in unknown and not block.relative), len(block.columns)

        self.blocks = sorted(map(_joined, alike.values()), key=variation)
        self.inner = self.blocks[-1] if self.blocks and variation(self.blocks[-1])[0] else None
        self.outer = self.blocks[:-1] if self.inner else self.blocks

    def _set_origin(self) -> None:
        """The origin is the prior mean, as the function `level + (x − centre)·slopes`."""
        self.origin = np.zeros(len(self.model.names))
        for part in self.model.blocks:
            self.origin[part.columns] = part.mean
        self.level = self.summary.shift[-1] if self.is_centred else self.origin[0] if self.lead else 0.0
        if self.refined:
            self.origin, self.level = self.refined.coef, self.refined.level
        elif self.is_centred and self.lead:
            self.origin[0] = self.level - self.centre @ self.origin[1:]
        self.slopes = self.origin[self.lead :]

    def _set_data(self) -> None:
        summary, n_within = self.summary, len(self.summary.factor)
        data = np.zeros((n_within + len(summary.totals), len(self.origin)))
        data[:n_within, self.lead :] = summary.factor[:, :-1]
        data[n_within:, : self.lead] = 1
        data[n_within:, self.lead :] = (summary.shift[:-1] - self.centre) + summary.means[:, :-1]
        y = np.concatenate([summary.factor[:, -1], (summary.shift[-1] - self.level) + summary.means[:, -1]])
        y -= data[:, self.lead :] @ self.slopes
        parts, self.size = [data[:, self.flat]], len(self.flat)
        for block in self.blocks:
            white = block.whitened(data[:, block.columns])
            if white.shape[1] > len(white):
                block.basis, white = _row_space(white)
            parts.append(white)
            block.span = slice(self.size, self.size + white.shape[1])
            self.size = block.span.stop
        data = np.concatenate([*parts, y[:, None]], axis=1)
        self.within, self.between = data[:n_within], data[n_within:]
        if self.refined:
            data[:, -1] = 0
            self.within = np.concatenate([self.within, np.eye(1, self.size + 1, self.size) * self.refined.rss**0.5])

    @cached_property
    def free_rows(self) -> int:
        """The rows that are left once each flat coefficient has taken one."""
        return self.summary.n - len(self.flat) - self.model.fixed_effects * len(self.between)

    def displacement(self, w: np.ndarray, noise: Mapping[int, np.ndarray] | None = None) -> np.ndarray:
        """Coefficients minus `origin`, for each row of w. `noise` supplies, by block, the hidden part."""
        result = np.empty((*w.shape[:-1], len(self.origin)))
        result[..., self.flat] = w[..., : len(self.flat)]
        for at, block in enumerate(self.blocks):
            white = w[..., block.span] if block.basis is None else w[..., block.span] @ block.basis.T
            if noise and at in noise:
                white = white + block.unseen(noise[at])
            result[..., block.columns] = block.coloured(white)
        if self.lead and self.is_centred:
            result[..., 0] -= result[..., 1:] @ self.centre
        return result

    def query(self, X: np.ndarray, level: Any = 1.0, codes: Any = None, loads: Any = None) -> Query:
        """The functions level·(intercept or fixed effect) + X·slopes + random effects."""
        full = np.empty((len(X), len(self.origin)), order="F")
        full[:, : self.lead] = np.reshape(level, (-1, 1))
        centred = full[:, self.lead :]
        centred[:] = X
        centred -= np.multiply.outer(level, self.centre)
        offset = level * self.level + (centred @ self.slopes if self.slopes.any() else np.zeros(len(X)))
        if not self.blocks:
            return Query(offset, full, {}, codes, loads)
        parts, hidden = [full[:, self.flat]], {}
        for at, block in enumerate(self.blocks):
            white = block.whitened(full[:, block.columns])
            if block.basis is not None:
                hidden[at] = (block.unseen(white) ** 2).sum(axis=1)
                white = white @ block.basis
            parts.append(white)
        return Query(offset, np.concatenate(parts, axis=1), hidden, codes, loads)

    def at_rows(self, rows: Rows) -> Query:
        """The regression function at each row."""
        if rows.groups is None:
            return self.query(rows.X)
        codes = rows.groups.codes_among(self.model.levels)
        return self.query(rows.X, 1.0, codes[:, None], np.ones((len(codes), 1)))

    @cached_property
    def coefficients(self) -> Query:
        """Each coefficient as a query, without forming a p×p identity for wide data."""
        loadings, hidden = self.displacement(np.eye(self.size)).T, {}
        doubtful = np.zeros(len(self.origin), bool)
        for at, block in enumerate(self.blocks):
            if block.basis is not None:
                prior = block.root**2 if block.root.ndim == 1 else (block.root**2).sum(axis=1)
                hidden[at] = np.zeros(len(self.origin))
                hidden[at][block.columns] = prior - (loadings[block.columns, block.span] ** 2).sum(axis=1)
                doubtful[block.columns] = hidden[at][block.columns] < 1e-3 * prior
                doubtful[: self.lead] = True
        if doubtful.any():
            units = 1.0 * (np.flatnonzero(doubtful)[:, None] == np.arange(len(doubtful)))
            exact = self.query(units[:, self.lead :], units[:, 0] * self.lead)
            for at in hidden:
                hidden[at][doubtful] = exact.hidden[at]
        return Query(self.origin, loadings, hidden)

    def effects(self) -> Query:
        n_groups = len(self.between)
        one = self.query(np.zeros((1, len(self.centre))), float(self.model.fixed_effects))
        return one.take(np.zeros(n_groups, int))._replace(
            codes=np.arange(n_groups)[:, None], loads=np.ones((n_groups, 1))
        )


def _row_space(wide: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis that holds the rows, and the rows in that basis."""
    lengths = np.sqrt(np.einsum("ij,ij->i", wide, wide))
    rows = wide if lengths.all() else wide[lengths > 0]
    units = lengths[lengths > 0]
    factor = cholesky(rows @ rows.T / np.outer(units, units))
    if factor is not None and ((inverse := inverse_triangle(factor)) ** 2).sum() < 1e3 * len(rows) ** 0.5:
        reduced = np.zeros((len(wide), len(rows)))
        reduced[lengths > 0] = factor.T * units[:, None]
        return ((inverse.T / units) @ rows).T, reduced
    # Householder QR keeps small columns' digits only if the large ones come first.
    order = np.argsort(-np.einsum("ij,ij->j", wide, wide))
    basis = np.empty(wide.shape[::-1])
    basis[order], upper = np.linalg.qr(wide[:, order].T)
    return basis, upper.T
