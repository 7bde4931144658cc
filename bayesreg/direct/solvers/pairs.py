"""Each row beside the one before it in its series: all that it takes to make the errors independent and alike."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.rows import Rows
from bayesreg.data.series import Order, in_steps
from bayesreg.direct.solvers.form import Form
from bayesreg.direct.solvers.kernels import tall_triangular
from bayesreg.direct.terms import groups, noise
from bayesreg.direct.theta import Values
from bayesreg.errors import InputError
from bayesreg.model.layout import LinearLayout
from bayesreg.model.noise import RHO
from bayesreg.results.route import blocks

_ROUGH_ROUNDS = 10
# Between the log sds of the noisiest and the quietest row. Past this, the quiet ones have no noise but rounding.
_WIDEST_SPREAD = 25.0
# A row whose log sd falls this far below its rough estimate is as good as exact. Any further, and its cross-products
# would drown those of the other rows in rounding.
_DEEPEST_FALL = 12.0


class Side(NamedTuple):
    """Some rows, on the last axis of each array, times the roots of their weights.

    `data` has the columns of w and then y. A row loads `loads` on the effects whose positions are `effects`.
    `noise_columns` are those of a formula for σ, centred.
    """

    data: np.ndarray
    loads: np.ndarray
    effects: np.ndarray
    noise_columns: np.ndarray

    @classmethod
    def of(cls, form: Form, rows: Rows) -> "Side":
        model, shift = form.model, form.summary.shift
        y = rows.y if rows.offset is None else rows.y - rows.offset
        data = form.in_form(np.column_stack([np.ones(len(rows)), rows.X - shift[:-1], y - shift[-1]])).T
        loads, effects = [np.empty((0, len(rows)))], [np.empty((0, len(rows)), int)]
        for grouping in model.groupings:
            own, start = rows.groups[grouping.name], model.effect_spans[grouping.name].start - len(model.names)
            firsts = start + len(grouping.levels) * np.arange(grouping.n_columns)
            loads.append(groups.centred_columns(grouping, own.Z).T)
            effects.append(firsts[:, None] + own.labels.codes_among(grouping.levels))
        roots = 1.0 if rows.weights is None else np.sqrt(rows.weights)
        return cls(data * roots, np.vstack(loads) * roots, np.vstack(effects), noise.centred_columns(model, rows).T)

    def take(self, rows: np.ndarray | slice) -> "Side":
        return Side(*(np.ascontiguousarray(part[:, rows]) for part in self))


@dataclass(frozen=True)
class Pairs:
    """`sides` holds the rows and, under serial errors, the rows before them, which lie `steps` back.

    Given the noise's shape, Σ multiplier·side has independent errors with the sd σ. No row's log sd falls far
    below what the `rough_slopes` give it, once there are any.
    """

    model: LinearLayout
    sides: tuple[Side, ...]
    steps: np.ndarray
    rough_slopes: np.ndarray | None = None

    @classmethod
    def of(cls, form: Form, rows: Rows) -> "Pairs":
        model, side = form.model, Side.of(form, rows)
        if not model.serial or not rows.series:
            return cls(model, (side.take(slice(None)),), np.full(len(rows), np.inf))
        order = Order.of(rows.series)
        # A first row is paired with itself. Nothing carries over, and no two levels seem to be linked.
        before = np.where(np.isinf(order.gaps), order.rows, np.roll(order.rows, 1))
        return cls(model, (side.take(order.rows), side.take(before)), in_steps(order.gaps, model.serial.step))

    def __len__(self) -> int:
        return len(self.steps)

    def take(self, rows: np.ndarray | slice) -> "Pairs":
        return replace(self, sides=tuple(side.take(rows) for side in self.sides), steps=self.steps[rows])

    @cached_property
    def distinct_steps(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's position among them, and the values."""
        return pd.factorize(self.steps)

    def _log_sds(self, slopes: np.ndarray, side: Side) -> np.ndarray:
        logs = slopes @ side.noise_columns
        if self.rough_slopes is None:
            return logs
        return np.maximum(logs, self.rough_slopes @ side.noise_columns - _DEEPEST_FALL, out=logs)

    def raised_log_sds(self, slopes: np.ndarray) -> np.ndarray:
        """The sum over the rows of what their floor adds to their log sds."""
        columns = self.sides[0].noise_columns
        return (self._log_sds(slopes, self.sides[0]) - slopes @ columns).sum(axis=-1)

    def multipliers(self, shape: Mapping[str, Values]) -> list[np.ndarray]:
        """For each side, with the rows on the last axis."""
        slopes = noise.slopes_of(self.model, shape)
        factors = [np.exp(-self._log_sds(slopes, side)) if slopes.size else np.ones(len(self)) for side in self.sides]
        if len(factors) == 1:
            return factors
        positions, steps = self.distinct_steps
        carried, fresh = noise.carried(shape[RHO], steps)
        root = 1 / np.sqrt(fresh)
        return [factors[0] * root[..., positions], factors[1] * (-carried * root)[..., positions]]

    def whitened(self, multipliers: list[np.ndarray]) -> np.ndarray:
        """The columns of w and y, on the last axis but one."""
        data = multipliers[0][..., None, :] * self.sides[0].data
        if len(multipliers) > 1:
            data += multipliers[1][..., None, :] * self.sides[1].data
        return data

    def _kinds(self, least: int) -> Iterator[np.ndarray]:
        """Each set of at least so many rows that have the same multipliers and the same levels."""
        kinds = self.distinct_steps[0]
        for column in (own for side in self.sides for own in (*side.noise_columns, *side.effects)):
            if np.bincount(kinds).max() < least:
                return
            codes, values = pd.factorize(column)
            kinds = pd.factorize(kinds * len(values) + codes)[0]
        order, counts = np.argsort(kinds, kind="stable"), np.bincount(kinds)
        ends = np.cumsum(counts)
        yield from (order[ends[at] - counts[at] : ends[at]] for at in np.flatnonzero(counts >= least))

    def compressed(self) -> "Pairs":
        """Fewer rows with the same cross-products at every shape. Those of one kind give way to their R factor."""
        columns = np.vstack([part for side in self.sides for part in (side.data, side.loads)])
        width, is_kept = len(columns), np.ones(len(self), bool)
        for rows in self._kinds(least=2 * width):
            pieces = (columns[:, rows[part]].T for part in blocks(len(rows), 1, max(4096, 8 * width)))
            columns[:, rows[:width]], is_kept[rows[width:]] = tall_triangular(pieces).T, False
        kept = self.take(np.flatnonzero(is_kept))
        for side, own in zip(kept.sides, np.split(columns[:, is_kept], len(self.sides))):
            side.data[:], side.loads[:] = np.split(own, [len(side.data)])
        return kept

    def n_constant(self, n_columns: int) -> int:
        """How many combinations of the first columns of w never change within a series."""
        now, before = (side.data[:n_columns] for side in self.sides)
        changes = (now - before) / (np.linalg.norm(now, axis=1, keepdims=True) + 1e-300)
        return n_columns - int((np.linalg.svd(changes, compute_uv=False) > 1e-12).sum())

    def rough_shape(self, n_columns: int) -> dict[str, float]:
        """From the residuals of least squares on the first columns of w, reweighted until they settle."""
        model, own = self.model, self.sides[0]
        shape = {name: value if isinstance(value, float) else 0.0 for name, value in model.noise_shape.items()}
        free = [at for at, name in enumerate(shape) if name in model.theta_names and name != RHO]
        causes = np.column_stack([np.ones(len(self)), own.noise_columns[free].T])
        for _ in range(_ROUGH_ROUNDS):
            white = self.whitened(self.multipliers(shape))
            w, room = _least_squares(white[:n_columns].T, white[-1])
            errors, used = white[-1] - w @ white[:n_columns], room > 1e-3
            squares, moves = errors[used] ** 2 / room[used], np.zeros(len(self))
            if not squares.any():
                break
            if free:
                logs = np.log(squares / squares.mean() + 1e-3) / 2
                change = _least_squares(causes[used], logs)[0]
                moves = causes[:, 1:] @ change[1:]
                for at, slope in zip(free, change[1:]):
                    shape[list(shape)[at]] += slope
            if RHO in model.theta_names:
                shape[RHO] = self._rough_rho(shape, w)
            if np.ptp(moves) < 0.5:
                break
        if np.ptp(noise.slopes_of(model, shape) @ own.noise_columns) > _WIDEST_SPREAD:
            raise InputError(
                "The model can fit some rows perfectly, and the formula for sigma singles them out, so their noise "
                "collapses to zero. Leave out rows such as blanks that all read the same, or simplify that formula."
            )
        return shape

    def _rough_rho(self, shape: Mapping[str, float], w: np.ndarray) -> float:
        """The correlation of the residuals across the shorter gaps."""
        slopes, is_near = noise.slopes_of(self.model, shape), self.steps < 1.5
        now, before = (
            ((side.data[-1] - w @ side.data[: len(w)]) * np.exp(-slopes @ side.noise_columns))[is_near]
            for side in self.sides
        )
        lower, upper = self.model.serial.bounds if self.model.serial else (0, 0)
        rho = 2 * (now @ before) / (now @ now + before @ before + 1e-300)
        return float(np.clip(rho, lower + 0.01 * (upper - lower), upper - 1e-3 * (upper - lower)))


def _least_squares(X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients, and 1 − each row's leverage."""
    lengths = np.linalg.norm(X, axis=0) + 1e-300
    left, singular, right = np.linalg.svd(X / lengths, full_matrices=False)
    kept = singular > 1e-13
    return (y @ left[:, kept] / singular[kept]) @ right[kept] / lengths, 1 - (left[:, kept] ** 2).sum(axis=1)
