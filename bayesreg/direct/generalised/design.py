"""The predictor of each row as offset + columns @ w + Z @ u, and the normal prior of w and u.

u holds the effects of the factor that has the most, which are independent between its levels given all else. w holds
the coefficients, and the effects of any other factors. The coefficients with no learned sd are whitened in w, so that
columns such as x and x² lose no digits.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.solvers.kernels import inverse_triangle, triangular
from bayesreg.direct.solvers.summary import Summary
from bayesreg.direct.terms.groups import (
    absolute_root,
    centred_columns,
    inverse_root,
    log_density_of_effects,
    printed_effects,
)
from bayesreg.direct.theta import Theta
from bayesreg.model.layout import Grouping, LinearLayout, NormalBlock

# The integrator can fit its proposal to so many members of w.
FEW = 8


class PriorRows(NamedTuple):
    """rows @ w − targets is standard normal, times the product of the named `scales`."""

    rows: np.ndarray
    targets: np.ndarray
    log_det: float
    scales: tuple[str, ...]

    def log_sd(self, theta: Theta) -> np.ndarray:
        """With an axis of points, which may have the length 1."""
        return np.atleast_1d(sum(theta.log_sds[name] for name in self.scales))

    def log_density(self, w: np.ndarray, theta: Theta) -> tuple[np.ndarray, np.ndarray]:
        """Of each row of w, and its gradient."""
        log_sd = self.log_sd(theta)
        white = (w @ self.rows.T - self.targets) * np.exp(-log_sd)[:, None]
        constant = self.log_det - len(self.rows) * (log_sd + math.log(2 * math.pi) / 2)
        return constant - np.vecdot(white, white) / 2, -white * np.exp(-log_sd)[:, None] @ self.rows


def _block_rows(block: NormalBlock, size: int) -> PriorRows:
    inverse = np.diag(1 / block.sd) if block.cov is None else np.linalg.inv(np.linalg.cholesky(block.cov))
    rows = np.zeros((len(inverse), size))
    rows[:, block.columns] = inverse
    scales = [*([block.scale] if block.scale else []), *(["sigma"] if block.relative else [])]
    return PriorRows(rows, inverse @ block.mean, float(np.log(inverse.diagonal()).sum()), tuple(scales))


def coefficient_priors(model: LinearLayout) -> list[PriorRows]:
    """With a column for each coefficient as it is printed."""
    found = [_block_rows(block, len(model.names)) for block in model.blocks]
    if own := model.scaled_prior:
        found.append(PriorRows(own.loads / own.sd[:, None], own.mean / own.sd, -float(np.log(own.sd).sum()), ()))
    return found


def largest_factor(model: LinearLayout) -> Grouping | None:
    return max(model.groupings, key=lambda own: own.n_effects, default=None)


def _whitening(
    model: LinearLayout, plain: np.ndarray, summary: Summary, priors: Sequence[PriorRows], sd: float
) -> np.ndarray:
    """The triangle that turns w into the coefficients. `sd` is roughly that of the noise, on the predictor's scale."""
    size = len(model.names)
    if not len(plain):
        return np.eye(size)
    data = summary.unshifted_rows()[:, :-1]
    rows = np.vstack([data[:, data.shape[1] - size :] / sd, *(own.rows for own in priors)])[:, plain]
    upper = triangular(np.vstack([rows, np.diag(1e-14 * np.linalg.norm(rows, axis=0) + 1e-150)]))
    whitening = np.eye(size)
    whitening[np.ix_(plain, plain)] = inverse_triangle(upper * np.sign(upper.diagonal())[:, None])
    return whitening


class Levels(NamedTuple):
    """The largest factor. The rows are in the order of its levels, and `Z` has a row for each of its columns."""

    grouping: Grouping
    sizes: np.ndarray
    starts: np.ndarray
    Z: np.ndarray

    def sums(self, by_row: np.ndarray) -> np.ndarray:
        """Over each level's rows, along the last axis."""
        return np.add.reduceat(by_row, self.starts, axis=-1)

    def by_row(self, by_level: np.ndarray) -> np.ndarray:
        return np.repeat(by_level, self.sizes, axis=-1)

    def term(self, effects: np.ndarray) -> np.ndarray:
        """What some effects, of the shape (column, …, level), add to each row."""
        total = self.by_row(effects[0])
        if not self.grouping.design.has_intercept:
            total *= self.Z[0]
        for column, own in zip(self.Z[1:], effects[1:]):
            total += column * self.by_row(own)
        return total


class Design:
    """`columns` has a row for each member of w. `positions` says where its `rows` lie among those given."""

    def __init__(self, model: LinearLayout, rows: Rows, summary: Summary, sd: float) -> None:
        self.model, self.positions, self.levels = model, np.arange(len(rows)), None
        rows, largest = rows.coded_by(model.levels), largest_factor(model)
        if largest:
            self.positions = np.argsort(rows.groups[largest.name].labels.codes, kind="stable")
            rows = rows.take(self.positions)
            labels, Z, _ = rows.groups[largest.name]
            sizes = np.bincount(labels.codes)
            self.levels = Levels(largest, sizes, np.cumsum(sizes) - sizes, centred_columns(largest, Z).T.copy())
        self.rows = rows
        self.minor = [own for own in model.groupings if own is not largest]
        self.n_coef = len(model.names)
        self.size = self.n_coef + sum(own.n_effects for own in self.minor)

        priors = coefficient_priors(model)
        learned = [column for block in model.blocks if block.scale in model.unknown_scales for column in block.columns]
        # The coefficients that have no learned sd.
        self.plain = np.setdiff1d(np.arange(self.n_coef), learned)
        self.whitening = _whitening(model, self.plain, summary, priors, sd)
        self.log_jacobian = float(np.log(self.whitening.diagonal()).sum())
        self.priors = [own._replace(rows=own.rows @ self.whitening) for own in priors]
        self.prior_grams = [own.rows.T @ own.rows for own in self.priors]
        self.columns = self._columns(rows)

    @property
    def offset(self) -> np.ndarray | float:
        return 0.0 if self.rows.offset is None else self.rows.offset

    def minor_spans(self) -> list[tuple[Grouping, slice]]:
        ends = self.n_coef + np.cumsum([0, *(own.n_effects for own in self.minor)])
        return [(own, slice(start, stop)) for own, start, stop in zip(self.minor, ends, ends[1:])]

    def _columns(self, rows: Rows) -> np.ndarray:
        columns, first = np.zeros((self.size, len(rows))), int(self.model.intercept)
        np.matmul(self.whitening[first:].T, rows.X.T, out=columns[: self.n_coef])
        if first:
            columns[: self.n_coef] += self.whitening[0][:, None]
        for grouping, span in self.minor_spans():
            labels, Z, _ = rows.groups[grouping.name]
            for at, column in enumerate(centred_columns(grouping, Z).T):
                columns[span.start + at * len(grouping.levels) + labels.codes, np.arange(len(rows))] = column
        return columns

    def predictor(self, w: np.ndarray, effects: np.ndarray | None = None) -> np.ndarray:
        """For one w, or for each of some rows of them. The `effects` have the shape (column, …, level)."""
        predictor = w @ self.columns
        if self.rows.offset is not None:
            predictor += self.rows.offset
        if self.levels and effects is not None:
            predictor += self.levels.term(effects)
        return predictor

    def printed(self, w: np.ndarray) -> dict[str, np.ndarray]:
        """From rows of w: the coefficients under "", and the effects of each lesser factor under its name."""
        found = {"": w[:, : self.n_coef] @ self.whitening.T}
        for own, span in self.minor_spans():
            found[own.name] = printed_effects(own, w[:, span].reshape(len(w), own.n_columns, -1)).reshape(len(w), -1)
        return found


class Prior:
    """That of w and u at some points of θ. u is `root`, of the shape (column, column, point), times normals."""

    def __init__(self, design: Design, theta: Theta, count: int) -> None:
        self.design, self.theta, self.count = design, theta, count
        self.root = np.empty((0, 0, count))
        if design.levels:
            size, root = len(design.levels.Z), absolute_root(design.levels.grouping, theta)
            self.root = np.moveaxis(np.broadcast_to(root, (count, size, size)), 0, -1)

    def add_precision(self, matrices: np.ndarray) -> None:
        """To a matrix for each point."""
        design, size = self.design, self.design.n_coef
        for own, gram in zip(design.priors, design.prior_grams):
            matrices[:, :size, :size] += np.exp(-2 * own.log_sd(self.theta))[:, None, None] * gram
        for grouping, span in design.minor_spans():
            inverse = inverse_root(grouping, self.theta)
            places = np.arange(span.start, span.stop).reshape(grouping.n_columns, -1)
            matrices[:, places[:, None], places] += (inverse.mT @ inverse)[..., None]

    def log_density(self, w: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of a row of w for each point, as a density of what is printed; and its gradient."""
        design, size = self.design, self.design.n_coef
        total, gradient = np.zeros(len(w)), np.zeros(w.shape)
        for own in design.priors:
            height, slopes = own.log_density(w[:, :size], self.theta)
            total, gradient[:, :size] = total + height, gradient[:, :size] + slopes
        for grouping, span in design.minor_spans():
            effects = w[:, span].reshape(len(w), grouping.n_columns, -1)
            height, slopes = log_density_of_effects(grouping, self.theta, effects)
            total, gradient[:, span] = total + height, slopes.reshape(len(w), -1)
        return total, gradient

    def effects(self, white: np.ndarray) -> np.ndarray:
        """u, from standard normals of the shape (column, point, level)."""
        return np.einsum("abp,bpj->apj", self.root, white)

    def on_white(self, on_effects: np.ndarray) -> np.ndarray:
        """A gradient in u, of the shape (column, point, …), as one in those standard normals."""
        return np.einsum("abp,ap...->bp...", self.root, on_effects)
