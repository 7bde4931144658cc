"""A linear model given θ. The effects are integrated out first, and then the coefficients."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.families.normal import Misfit
from bayesreg.direct.solvers.crossed import Crossed, FixedCrossed
from bayesreg.direct.solvers.crossing import MAX_DENSE_EFFECTS, Crossing, by_size, count_dense, cross, with_columns
from bayesreg.direct.solvers.effects import Effects, Eliminated, FixedEffects, NoEffects, OneFactor
from bayesreg.direct.solvers.factors import Factors, factorise
from bayesreg.direct.solvers.form import Form, Refined, standard_form
from bayesreg.direct.solvers.products import FromRows, FromTable, ProductSource
from bayesreg.direct.solvers.reweighted import Reweighted
from bayesreg.direct.solvers.summary import Summary
from bayesreg.direct.terms.groups import relative_root
from bayesreg.direct.theta import Theta, Values
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.model.layout import LinearLayout
from bayesreg.results.route import blocks
from bayesreg.threads import map_in_threads

_BATCH_CELLS = 1 << 19
_MOST_ROUNDING = 1e-3


class Solved(NamedTuple):
    """The factorisations for several keys. Key k has entry `effects_at[k]` of `eliminated`, which keys may share."""

    eliminated: Eliminated
    effects_at: np.ndarray | slice
    factors: Factors


class Leftover(NamedTuple):
    """Some effects have this `rank`, and leave the `rows` of w and y.

    Those of several factors leave the cross-products rowsᵀ·`share`·rows, where the rows are of all the data.
    """

    rank: int
    rows: np.ndarray
    share: np.ndarray | None = None


def distinct(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and the position of each row among them."""
    if len(keys) == 1 or not keys.shape[1]:
        return keys[:1], np.zeros(len(keys), int)
    if np.diff(np.sort(keys[:, 0])).all():
        return keys, np.arange(len(keys))
    order = np.lexsort(keys.T)
    ordered = keys[order]
    is_new = np.append(True, (ordered[1:] != ordered[:-1]).any(axis=1))
    positions = np.empty(len(keys), int)
    positions[order] = np.cumsum(is_new) - 1
    return ordered[is_new], positions


class Solver:
    """A key is the part of θ that needs a factorisation of its own: each factor's Λ, the noise's shape, and each
    outer block's λ. Points that differ only in σ, or in the inner block's λ, have the same key.

    Where the noise has a shape, the summary settles only ranks and units. The rest needs the `rows`, or a table.
    """

    def __init__(
        self,
        summary: Summary,
        model: LinearLayout,
        refined: Refined | None = None,
        rows: Rows | FromTable | None = None,
    ) -> None:
        self.model = model
        self.form: Form = standard_form(summary, model, refined)
        self.factors = {grouping.name: OneFactor.of(self.form, grouping.name) for grouping in model.groupings}
        self.every_column = {grouping.name: tuple(range(grouping.n_columns)) for grouping in model.groupings}
        self.products: ProductSource | None = None
        if model.has_noise_shape:
            self.products = FromRows(self.form, rows) if isinstance(rows, Rows) else rows
        # A closed form asks for its one factorisation many times.
        self._latest: tuple[bytes, Solved] | None = None

    @cached_property
    def _whole_crossing(self) -> Crossing:
        return cross(self.form, self.factors, self.every_column)

    def left_by(self, columns: Mapping[str, Sequence[int]]) -> Leftover:
        """What these columns of some factors would leave if their effects were free."""
        if not columns:
            return Leftover(0, self.form.pooled)
        # Past the limit of a direct fit, the largest factor alone must serve.
        if len(columns) == 1 or count_dense(self.form.summary, columns) > MAX_DENSE_EFFECTS:
            name = by_size(self.form.summary, columns)[0]
            factor = with_columns(self.factors[name], columns[name])
            return Leftover(factor.rank, factor.within)
        crossing = self._whole_crossing if columns == self.every_column else cross(self.form, self.factors, columns)
        rank, share = crossing.remainder
        return Leftover(crossing.largest.rank + rank, crossing.back, share)

    @property
    def rank_of_effects(self) -> int:
        return self.left_by(self.every_column).rank

    @cached_property
    def rows_left(self) -> np.ndarray:
        """Rows in w, with the response last, for what all the effects would leave if they were free."""
        _, rows, share = self.left_by(self.every_column)
        if share is None:
            return rows
        values, vectors = np.linalg.eigh(share)
        return (vectors * np.sqrt(np.where(values > 1e-13, values, 0))).T @ rows

    @property
    def uses_cross_products(self) -> bool:
        """Whether the effects are taken out of cross-products, which resolve a narrower range of sds than rows do."""
        return len(self.factors) > 1 or (bool(self.factors) and self.model.has_noise_shape)

    def rounding(self, theta: Theta | None) -> float:
        """The error in a log likelihood near one point. With cross-products it grows with the sds over σ."""
        form, ratios = self.form, 0.0
        if theta is not None and self.uses_cross_products:
            for grouping in self.model.pooled:
                size = grouping.n_columns
                ratios += np.sum(
                    self.factors[grouping.name].loaded(relative_root(grouping, theta).reshape(1, size, size)) ** 2
                )
        error = float(np.finfo(float).eps * (30 * form.summary.n + 10 * ratios))
        if error > _MOST_ROUNDING:
            raise ConvergenceError(
                f"The effects are some {math.sqrt(ratios / form.summary.n):,.0f} times the noise, and with several "
                "grouping factors, or noise that changes or correlates, a direct fit then loses too many digits. Use "
                "br.sample, or write such a factor as C(g)."
            )
        return error

    @cached_property
    def effects(self) -> Effects[Any]:
        if self.model.has_noise_shape:
            if self.products is None:
                raise InputError("With noise that changes or correlates, this needs the rows.")
            return Reweighted(self.model, self.products)
        if not self.factors:
            return NoEffects(self.form.pooled[None])
        summary = self.form.summary
        largest = self.factors[by_size(summary, self.every_column)[0]]
        if len(self.factors) == 1:
            return FixedEffects(largest) if self.model.fixed_effects else largest
        if (n_dense := count_dense(summary, self.every_column)) > MAX_DENSE_EFFECTS:
            raise InputError(
                f"Besides those of {largest.name!r} the model has {n_dense:,} effects, and the limit of a direct fit "
                f"is {MAX_DENSE_EFFECTS:,}. Use br.sample."
            )
        return (FixedCrossed if self.model.fixed_effects else Crossed)(self._whole_crossing)

    @property
    def cells(self) -> int:
        """How many numbers the factorisation for one key holds."""
        return self.effects.cells + (len(self.form.pooled) + self.form.size) * (self.form.size + 1)

    @property
    def cost(self) -> float:
        """Roughly how many operations on single entries of arrays one key takes."""
        return self.effects.cost + 20 * self.form.size**2 + self.form.size**3 / 10

    def keys(self, theta: Theta) -> np.ndarray:
        """Along the last axis."""
        roots = [relative_root(grouping, theta) for grouping in self.model.pooled]
        parts = [root.reshape(*root.shape[:-2], -1) for root in roots]
        parts += [np.expand_dims(value, -1) for value in theta.noise_shape.values()]
        parts += [np.expand_dims(block.penalty(theta), -1) for block in self.form.outer]
        if len(parts) < 2:
            return parts[0] if parts else np.empty(0)
        shape = np.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return np.concatenate([np.broadcast_to(part, (*shape, part.shape[-1])) for part in parts], axis=-1)

    def solve(self, keys: np.ndarray) -> Solved:
        """For each row of `keys`."""
        latest = self._latest
        if latest and latest[0] == keys.tobytes():
            return latest[1]
        n_roots = keys.shape[1] - len(self.form.outer)
        entries, effects_at = distinct(keys[:, :n_roots]) if self.form.outer else (keys, slice(None))
        roots, start = {}, 0
        for grouping in self.model.pooled:
            size = grouping.n_columns
            roots[grouping.name] = entries[:, start : start + size * size].reshape(-1, size, size)
            start += size * size
        eliminated = self.effects.eliminate(roots, entries[:, start:])
        factors = factorise(self.form, eliminated.rows, effects_at, eliminated.log_det[effects_at], keys.T[n_roots:])
        solved = Solved(eliminated, effects_at, factors)
        if len(keys) == 1:
            self._latest = keys.tobytes(), solved
        return solved

    def batches(self, n_keys: int) -> Iterator[slice]:
        return blocks(n_keys, self.cells, _BATCH_CELLS)

    def _spectra(self, keys: np.ndarray) -> Sequence[np.ndarray]:
        """The residual, log determinant, singular values and signal of each key, along the keys' own leading axes."""

        def of_batch(batch: np.ndarray) -> tuple[np.ndarray, ...]:
            factors = self.solve(batch).factors
            return factors.residual, factors.log_det, factors.singular, factors.signal

        if keys.ndim == 1:
            return [part[0] for part in of_batch(keys[None])]
        different, positions = distinct(keys.reshape(-1, keys.shape[-1]))
        parts = zip(*map_in_threads(of_batch, [different[part] for part in self.batches(len(different))]))
        return [np.concatenate(own)[positions.reshape(keys.shape[:-1])] for own in parts]

    def misfit(self, theta: Theta) -> Misfit:
        form, (squares, log_det, singular, signal) = self.form, self._spectra(self.keys(theta))
        if form.inner:
            penalty = np.asarray(form.inner.penalty(theta))[..., None]
            for part in blocks(singular.shape[-1], np.broadcast(squares, penalty[..., 0]).size):
                gain = singular[..., part] ** 2 / penalty
                squares = squares + (signal[..., part] ** 2 / (1 + gain)).sum(axis=-1)
                log_det = log_det + np.log1p(gain).sum(axis=-1)
        return Misfit(squares, log_det - form.summary.log_weight_sum, form.free_rows)

    def noise_log_det(self, theta: Theta) -> Values:
        """log det of the errors' covariance over σ², apart from any weights."""
        return self.products.log_det(theta.noise_shape) if isinstance(self.products, FromRows) else 0.0

    def log_likelihood(self, theta: Theta) -> Values:
        """log p(y | θ), with the coefficients and effects integrated out and flat priors as density 1."""
        return self.misfit(theta).log_likelihood(theta.log_sigma)
