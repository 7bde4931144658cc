"""Integrates the effects of several crossed or nested factors out of the rows.

The largest factor goes level by level, as in `effects.py`. With Mⱼ = I + AAᵀ for its level j, and with Tⱼ extended to
the other effects b, that leaves the cross-products G = within + Σ TⱼᵀMⱼ⁻¹Tⱼ of [b, w, y], from which
`dense_effects.py` takes out b.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from bayesreg.direct.solvers.crossing import Crossing
from bayesreg.direct.solvers.dense_effects import DenseEffects
from bayesreg.direct.solvers.effects import EffectMoments, log_determinant
from bayesreg.direct.solvers.form import Loads
from bayesreg.direct.solvers.kernels import root_of_identity_plus_gram, solve_lower, solve_transposed
from bayesreg.direct.solvers.sparse_forms import QuadraticForms
from bayesreg.errors import InputError

MAX_LINKED_PAIRS = 100_000_000


class _Table(NamedTuple):
    """b's part of Σ TⱼᵀMⱼ⁻¹Tⱼ is linear in the entries of the Mⱼ⁻¹, and `products` is that linear map.

    It gives the entries of G at the flat `places`. Levels with the same Rⱼ have the same Mⱼ, so their products are
    added up beforehand, and `levels` has one level of each such kind.
    """

    levels: np.ndarray
    places: np.ndarray
    products: sparse.csr_array


def _table(crossing: Crossing) -> _Table:
    R, n_dense, width = crossing.largest.R, crossing.n_dense, len(crossing.within)
    size, n_levels = R.shape[1:]
    _, levels, kinds = np.unique(R.reshape(-1, n_levels), return_index=True, return_inverse=True, axis=1)
    links = [crossing.links[at * n_levels : (at + 1) * n_levels] for at in range(size)]
    n_pairs = size**2 * np.minimum(np.bincount(kinds, np.diff(links[0].indptr) ** 2.0), n_dense**2).sum()
    if n_pairs > MAX_LINKED_PAIRS:
        raise InputError(
            f"The levels of {crossing.largest.name!r} link {n_pairs:,.0f} pairs of other effects, and the limit of a "
            f"direct fit is {MAX_LINKED_PAIRS:,}. Use br.sample."
        )
    values, places, terms = [], [], []
    for a, left in enumerate(links):
        keys, columns = np.unique(np.repeat(kinds, np.diff(left.indptr)) * n_dense + left.indices, return_inverse=True)
        by_kind = sparse.csr_array((left.data, columns, left.indptr), (n_levels, len(keys))).T.tocsr()
        key_kinds, key_columns = np.divmod(keys, n_dense)
        for b, right in enumerate(links):
            sums = by_kind @ right
            counts = np.diff(sums.indptr)
            values.append(sums.data)
            places.append(np.repeat(key_columns * width, counts) + sums.indices)
            terms.append(np.repeat((a * size + b) * len(levels) + key_kinds, counts))
    every, is_used = np.concatenate(places), np.zeros(width * width, bool)
    is_used[every] = True
    rows = np.cumsum(is_used, dtype=np.int32)[every] - 1
    shape = (int(is_used.sum()), size * size * len(levels))
    products = sparse.csr_array((np.concatenate(values), (rows, np.concatenate(terms).astype(np.int32))), shape)
    return _Table(levels, np.flatnonzero(is_used), products)


class Crossed:
    """The effects of two or more factors."""

    def __init__(self, crossing: Crossing) -> None:
        self.crossing, self.largest, self.n_dense = crossing, crossing.largest, crossing.n_dense
        self.table, self.prior_precisions = _table(crossing), np.ones(crossing.n_dense)
        self.cells = self.largest.cells + 2 * crossing.within.size
        # A factorisation runs some thirty times as fast as an operation on each entry of an array.
        dense_cost = 4 * crossing.within.size + len(crossing.within) ** 3 / 100
        self.cost = self.largest.cost + self.table.products.nnz + dense_cost

    def _cross_products(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """G at each Λ of the largest factor, and that factor's log determinant."""
        largest, table, n_dense, count = self.largest, self.table, self.n_dense, len(root)
        size, width, _ = largest.T.shape
        lower = root_of_identity_plus_gram(largest.loaded(root))
        G = np.empty((count, *self.crossing.within.shape))
        G[:] = self.crossing.within
        of_kinds = lower[:, :, None][..., table.levels]
        inverses = solve_transposed(of_kinds, solve_lower(of_kinds, np.eye(size)[:, :, None, None]))
        G.reshape(count, -1)[:, table.places] += (table.products @ inverses.mT.reshape(-1, count)).T
        half = solve_lower(lower[:, :, :, None], largest.T[:, None])
        G[:, n_dense:, n_dense:] += (half @ half.mT).sum(axis=0)
        weighted = solve_transposed(lower[:, :, :, None], half).transpose(0, 3, 1, 2).reshape(-1, count * width)
        G[:, :n_dense, n_dense:] += (self._links_by_effect @ weighted).reshape(n_dense, count, width).swapaxes(0, 1)
        G[:, n_dense:, :n_dense] = G[:, :n_dense, n_dense:].mT
        return G, log_determinant(lower)

    @cached_property
    def _links_by_effect(self) -> sparse.csr_array:
        return self.crossing.links.T.tocsr()

    def eliminate(self, roots: Mapping[str, np.ndarray], shapes: np.ndarray) -> "CrossedGiven":
        G, log_det = self._cross_products(roots[self.largest.name])
        dense = DenseEffects.of(G, self.crossing.spans, roots, self.prior_precisions)
        return CrossedGiven(self, dense, dense.rows_left @ self.crossing.back, log_det + dense.log_det)

    @cached_property
    def _directions(self) -> sparse.csr_array:
        """How each row of the largest factor, and then each effect in b, moves a function along b."""
        return sparse.vstack([-self.crossing.links, sparse.eye_array(self.n_dense)], format="csr")

    def moments(self, loads: Mapping[str, Loads]) -> Callable[["CrossedGiven"], EffectMoments]:
        """Given b, a function of the largest factor's effects is linear in b, so it adds to any direct load on b."""
        largest, starts = self.largest, {self.largest.name: 0}
        starts |= {name: self.crossing.links.shape[0] + span.start for name, span in self.crossing.spans.items()}
        ends = dict(zip(starts, [*list(starts.values())[1:], self._directions.shape[0]]))
        directions = []
        for name, (codes, values) in loads.items():
            firsts = np.linspace(starts[name], ends[name], values.shape[2], endpoint=False).round().astype(int)
            directions.append((codes[:, :, None] + firsts).reshape(len(codes), -1))
        forms = QuadraticForms(self._directions, np.hstack(directions))

        def at(given: CrossedGiven) -> EffectMoments:
            count, n_functions = len(given.log_det), len(directions[0])
            pull, variance = np.zeros((count, len(self.crossing.back), n_functions)), np.zeros((count, n_functions))
            amounts = []
            for name, own in loads.items():
                if name == largest.name:
                    gains, variance = largest.gains(given.dense.roots[name], own)
                    pull = largest.pull(gains, own.codes)
                    values = np.moveaxis(gains, 0, -1)
                else:
                    values = np.broadcast_to(own.values, (count, *own.values.shape))
                amounts.append(values.reshape(count, n_functions, -1))
            every = np.concatenate(amounts, axis=2)
            pull += forms.linear(every, given.dense.pull)
            return EffectMoments(self.crossing.back.T @ pull, variance + forms.quadratic(every, given.dense.covariance))

        return at

    def targets(self, white: np.ndarray, dense: np.ndarray) -> np.ndarray:
        """What is left for the largest factor's effects to explain, for rows of (−w, 1) made orthonormal, and of b."""
        explained = (self.crossing.links @ dense.T).reshape(len(self.largest.R), -1, len(dense))
        return self.largest.targets(white) - explained.mT

    def squares(self, signed: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        white = signed @ self.crossing.back.T
        dense = np.hstack([effects[name].reshape(len(signed), -1) for name in self.crossing.spans])
        joined = np.hstack([-dense, white])
        in_levels = self.largest.level_squares(self.targets(white, dense), effects[self.largest.name])
        return in_levels + np.vecdot(joined @ self.crossing.within, joined)


class FixedCrossed(Crossed):
    """Flat intercepts, as the limit of vast sds. The first level of each smaller factor is held at zero."""

    def __init__(self, crossing: Crossing) -> None:
        super().__init__(crossing)
        self.prior_precisions[[span.start for span in crossing.spans.values()]] = 1e200

    def eliminate(self, roots: Mapping[str, np.ndarray], shapes: np.ndarray) -> "CrossedGiven":
        vast = {name: np.full((1, 1, 1), 1e40) for name in (self.largest.name, *self.crossing.spans)}
        return super().eliminate(vast, shapes)


@dataclass(frozen=True)
class CrossedGiven:
    crossed: Crossed
    dense: DenseEffects
    rows: np.ndarray
    log_det: np.ndarray

    def draw(self, which: np.ndarray, signed: np.ndarray, noise: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        crossed, largest = self.crossed, self.crossed.largest
        white = signed @ crossed.crossing.back.T
        dense = self.dense.draw(which, white, noise)
        effects = {name: dense[:, span].reshape(noise[name].shape) for name, span in crossed.crossing.spans.items()}
        root, targets = self.dense.roots[largest.name][which], crossed.targets(white, dense)
        return effects | {largest.name: largest.effects_given(root, targets, noise[largest.name])}

    def squares(self, which: np.ndarray, signed: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.crossed.squares(signed, effects)
