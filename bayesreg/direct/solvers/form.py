"""A linear model in standard form: coordinates w in which each coefficient's prior is flat or isotropic.

The coefficients are a baseline plus a linear map of w. The flat ones come first, and then each block of normal ones.
Where the intercept is flat, its coordinate is the function's value at the summary's shift, which keeps the algebra
centred.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.solvers.kernels import cholesky, inverse_triangle
from bayesreg.direct.solvers.summary import Summary
from bayesreg.direct.terms.coefficients import Block
from bayesreg.direct.terms.groups import centred_columns
from bayesreg.direct.terms.smooths import growth
from bayesreg.direct.theta import Values
from bayesreg.model.layout import Grouping, LinearLayout, NormalBlock


class Refined(NamedTuple):
    """The least-squares solution to the last digit, with the fitted value at the summary's shift."""

    coef: np.ndarray
    level: float
    rss: float


class Loads(NamedTuple):
    """Function i takes `values[i, k]`·(the effects of level `codes[i, k]`), summed over k. A new level's code is −1."""

    codes: np.ndarray
    values: np.ndarray


class Query(NamedTuple):
    """Linear functions offset + loadings·w + the `effects` of some grouping factors.

    `unseen` is, by block, the squared length of the part that no row of data has a bearing on, such as a smooth's
    course past its last knot.
    """

    offset: np.ndarray
    loadings: np.ndarray
    unseen: dict[int, np.ndarray]
    effects: Mapping[str, Loads] = {}

    @classmethod
    def joined(cls, queries: Sequence["Query"]) -> "Query":
        """All their functions in turn. Each may load on one level of a factor at most."""
        ends = np.cumsum([0, *(len(query.offset) for query in queries)])
        effects: dict[str, Loads] = {}
        for query, start, stop in zip(queries, ends, ends[1:]):
            for name, (codes, values) in query.effects.items():
                blank = Loads(np.zeros((ends[-1], 1), int), np.zeros((ends[-1], *values.shape[1:])))
                own = effects.setdefault(name, blank)
                own.codes[start:stop], own.values[start:stop] = codes, values
        unseen = {at: np.concatenate([query.unseen[at] for query in queries]) for at in queries[0].unseen}
        offsets, loadings = (np.concatenate(parts) for parts in zip(*(query[:2] for query in queries)))
        return cls(offsets, loadings, unseen, effects)

    def take(self, rows: slice | np.ndarray) -> "Query":
        unseen = {at: squares[rows] for at, squares in self.unseen.items()}
        effects = {name: Loads(codes[rows], values[rows]) for name, (codes, values) in self.effects.items()}
        return Query(self.offset[rows], self.loadings[rows], unseen, effects)


class Baseline(NamedTuple):
    """The coefficients at w = 0: the function level + (x − centre)·slopes. `coef` has them as they are printed."""

    coef: np.ndarray
    level: float
    centre: np.ndarray

    @property
    def slopes(self) -> np.ndarray:
        return self.coef[len(self.coef) - len(self.centre) :]

    def residual_rows(self, rows: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """From rows of [1 X y] less the `shift`: a column for each coefficient, and y less this function."""
        ones = rows[:, 0]
        design = rows[:, :-1].copy()
        design[:, 1:] += np.multiply.outer(ones, shift[:-1] - self.centre)
        y = rows[:, -1] + ones * (shift[-1] - self.level) - design[:, 1:] @ self.slopes
        return design[:, design.shape[1] - len(self.coef) :], y


def _baseline(summary: Summary, model: LinearLayout, refined: Refined | None) -> Baseline:
    """The prior's mean, with a flat level put at y's shift; or the refined solution."""
    centre = summary.shift[:-1] if model.has_flat_level else np.zeros(len(summary.shift) - 1)
    if refined:
        return Baseline(refined.coef, refined.level, centre)
    coef = np.zeros(len(model.names))
    for part in model.blocks:
        coef[part.columns] = part.mean
    if not model.has_flat_level:
        return Baseline(coef, coef[0] if model.intercept else 0.0, centre)
    if model.intercept:
        coef[0] = summary.shift[-1] - centre @ coef[1:]
    return Baseline(coef, summary.shift[-1], centre)


def may_suit_a_grid(model: LinearLayout) -> bool:
    """Whether θ is only a few scales. The sd of a smooth may be near zero, and such a long tail takes many nodes."""
    names = model.theta_names
    if any(name not in model.scales for name in names) or (model.noise_formula and "sigma" in names):
        return False
    return len(names) <= (2 if model.smooths else 3)


def _penalty_varies(block: Block, model: LinearLayout) -> bool:
    return block.scale in model.theta_names or ("sigma" in model.theta_names and not block.relative)


@dataclass(frozen=True)
class Form:
    """`pooled` holds rows in w, with the response last, that have the cross-products of all the data.

    The last of the `blocks` is the largest whose λ varies, if any does. Where points of θ may differ in that λ
    alone, it is `inner`, and one SVD serves them all. The others are `outer`. Make a form with `standard_form`.
    """

    summary: Summary
    model: LinearLayout
    refined: Refined | None
    baseline: Baseline
    blocks: list[Block]
    pooled: np.ndarray

    @property
    def size(self) -> int:
        return self.pooled.shape[1] - 1

    @property
    def flat(self) -> np.ndarray:
        return self.model.flat_columns

    @property
    def first_slope(self) -> int:
        return int(self.model.intercept)

    @cached_property
    def inner(self) -> Block | None:
        if not self.blocks or not _penalty_varies(self.blocks[-1], self.model):
            return None
        return self.blocks[-1] if self.blocks[-1].basis is not None or may_suit_a_grid(self.model) else None

    @cached_property
    def outer(self) -> list[Block]:
        return self.blocks[:-1] if self.inner else self.blocks

    @cached_property
    def free_rows(self) -> int:
        """The rows that are left once each flat coefficient and fixed effect has taken one."""
        n_fixed = self.model.n_effects - len(self.model.held_at_zero) if self.model.fixed_effects else 0
        return self.summary.n - len(self.flat) - n_fixed

    def in_form(self, rows: np.ndarray) -> np.ndarray:
        """Rows of [1 X y] less the summary's shift, as rows in w with the response last."""
        design, y = self.baseline.residual_rows(rows, self.summary.shift)
        parts = [block.seen(block.whitened(design[:, block.columns])) for block in self.blocks]
        return np.column_stack([design[:, self.flat], *parts, y])

    def displacement(self, w: np.ndarray, unseen: Mapping[int, np.ndarray] | None = None) -> np.ndarray:
        """Coefficients minus the baseline's, for each row of w. `unseen` supplies, by block, the part that w lacks."""
        result = np.empty((*w.shape[:-1], len(self.baseline.coef)))
        result[..., self.flat] = w[..., : len(self.flat)]
        for at, block in enumerate(self.blocks):
            white = w[..., block.span] if block.basis is None else w[..., block.span] @ block.basis.T
            if unseen and at in unseen:
                white = white + block.unseen(unseen[at])
            result[..., block.columns] = block.coloured(white)
        if self.model.intercept and self.model.has_flat_level:
            result[..., 0] -= result[..., 1:] @ self.baseline.centre
        return result

    def query(self, X: np.ndarray, level: Values = 1.0) -> Query:
        """The functions level·(the intercept, or the fixed effects' common part) + X·slopes."""
        baseline, first = self.baseline, self.first_slope
        full = np.empty((len(X), len(baseline.coef)), order="F")
        full[:, :first] = np.reshape(level, (-1, 1))
        centred = full[:, first:]
        centred[:] = X
        centred -= np.multiply.outer(level, baseline.centre)
        offset = level * baseline.level + (centred @ baseline.slopes if baseline.slopes.any() else np.zeros(len(X)))
        if not self.blocks:
            return Query(offset, full, {})
        parts, unseen = [full[:, self.flat]], {}
        for at, block in enumerate(self.blocks):
            white = block.whitened(full[:, block.columns])
            if block.basis is not None:
                unseen[at] = (block.unseen(white) ** 2).sum(axis=1)
            parts.append(block.seen(white))
        return Query(offset, np.concatenate(parts, axis=1), unseen)

    def _loads(self, rows: Rows) -> dict[str, Loads]:
        effects = {}
        for grouping in self.model.groupings:
            if own := rows.groups.get(grouping.name):
                codes = own.labels.codes_among(grouping.levels)
                effects[grouping.name] = Loads(codes[:, None], centred_columns(grouping, own.Z)[:, None])
        return effects

    def between(self, rows: Rows, fitted: Rows) -> Query:
        """The regression function at each row, less its value at the matching `fitted` row, without their offsets."""
        query, effects = self.at_rows(replace(rows, X=rows.X - fitted.X, offset=None), level=0.0), {}
        for name, (codes, values) in query.effects.items():
            other = self._loads(fitted)[name]
            # The levels in one function must differ, since their variances are added.
            shared = np.where((codes == other.codes)[:, :, None], other.values, 0)
            effects[name] = Loads(np.hstack([codes, other.codes]), np.hstack([values - shared, shared - other.values]))
        return query._replace(effects=effects)

    def at_rows(self, rows: Rows, level: float = 1.0) -> Query:
        """The regression function at each row."""
        query, effects = self.query(rows.X, level), self._loads(rows)
        for at, block in enumerate(self.blocks):
            if beyond := rows.smooths.get(block.scale or ""):
                query.unseen[at] = query.unseen.get(at, 0) + growth(beyond)
        return query._replace(
            offset=query.offset if rows.offset is None else query.offset + rows.offset, effects=effects
        )

    def combinations(self, weights: np.ndarray) -> Query:
        """The functions weights·(the coefficients, then the effects)."""
        model, first, effects = self.model, self.first_slope, {}
        for grouping in model.groupings:
            own = weights[:, model.effect_spans[grouping.name]].reshape(len(weights), grouping.n_columns, -1)
            if len(used := np.flatnonzero(own.any(axis=(0, 1)))):
                values = centred_columns(grouping, own[:, :, used].mT)
                effects[grouping.name] = Loads(np.tile(used, (len(weights), 1)), values)
        level = weights[:, len(model.names) :] if model.fixed_effects else weights[:, :first]
        return self.query(weights[:, first : len(model.names)], level.sum(axis=1))._replace(effects=effects)

    @cached_property
    def coefficients(self) -> Query:
        """Each coefficient as a query, without forming a p×p identity for wide data."""
        loadings, unseen, first = self.displacement(np.eye(self.size)).T, {}, self.first_slope
        doubtful = np.zeros(len(loadings), bool)
        for at, block in enumerate(self.blocks):
            if block.basis is not None:
                prior = block.root**2 if block.root.ndim == 1 else (block.root**2).sum(axis=1)
                unseen[at] = np.zeros(len(loadings))
                unseen[at][block.columns] = prior - (loadings[block.columns, block.span] ** 2).sum(axis=1)
                doubtful[block.columns] = unseen[at][block.columns] < 1e-3 * prior
                doubtful[:first] = True
        if doubtful.any():
            units = 1.0 * (np.flatnonzero(doubtful)[:, None] == np.arange(len(doubtful)))
            exact = self.query(units[:, first:], units[:, :first].sum(axis=1))
            for at in unseen:
                unseen[at][doubtful] = exact.unseen[at]
        return Query(self.baseline.coef, loadings, unseen)

    def effects(self, grouping: Grouping, codes: np.ndarray | None = None) -> Query:
        """Each printed effect of these levels as a query; by default, of all."""
        codes = np.arange(len(grouping.levels)) if codes is None else codes
        size = grouping.n_columns
        common = self.query(np.zeros((1, len(self.baseline.centre))), float(grouping.name == self.model.absorbing))
        values = np.repeat(centred_columns(grouping, np.eye(size)), len(codes), axis=0)
        loads = Loads(np.tile(codes, size)[:, None], values[:, None])
        count = len(values)
        return Query(
            np.broadcast_to(common.offset, count),
            np.broadcast_to(common.loadings, (count, self.size)),
            {at: np.broadcast_to(squares, count) for at, squares in common.unseen.items()},
            {grouping.name: loads},
        )


def standard_form(summary: Summary, model: LinearLayout, refined: Refined | None = None) -> Form:
    alike: dict[tuple[bool, str | None], list[NormalBlock]] = {}
    for part in model.blocks:
        alike.setdefault((part.relative, part.scale), []).append(part)
    joined = sorted(map(Block.joining, alike.values()), key=lambda own: (_penalty_varies(own, model), len(own.columns)))
    baseline = _baseline(summary, model, refined)
    design, y = baseline.residual_rows(summary.pooled_rows(), summary.shift)
    parts, blocks, start = [design[:, model.flat_columns]], [], len(model.flat_columns)
    for block in joined:
        basis, white = None, block.whitened(design[:, block.columns])
        if white.shape[1] > len(white):
            basis, white = _row_space(white)
        parts.append(white)
        blocks.append(replace(block, basis=basis, span=slice(start, start + white.shape[1])))
        start += white.shape[1]
    pooled = np.column_stack([*parts, y])
    if refined:
        pooled[:, -1] = 0
        pooled = np.vstack([pooled, np.eye(1, start + 1, start) * refined.rss**0.5])
    if model.groupings:
        summary = summary.shifted(summary.shift, {grouping.name: grouping.centres for grouping in model.groupings})
    return Form(summary, model, refined, baseline, blocks, pooled)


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
