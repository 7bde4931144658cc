"""Integrates the effects, if there are any, out of rows whose weights depend on θ.

Each shape of the noise has cross-products of its own. The largest factor whose levels no pair of rows links goes level
by level. With Aⱼ = ZⱼᵀWZⱼ and I + ΛᵀAⱼΛ = LLᵀ, level j has the `half` L⁻¹Λᵀ and the `links` half·ZⱼᵀW[b, w, y], so

    uⱼ | b, w ~ Normal(halfᵀ·links·(−b, −w, 1), σ²·halfᵀ·half).

The other factors' effects, b, are dense.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from bayesreg.direct.solvers.dense_effects import DenseEffects
from bayesreg.direct.solvers.effects import EffectMoments, log_determinant
from bayesreg.direct.solvers.form import Loads
from bayesreg.direct.solvers.kernels import root_of_identity_plus, solve_lower
from bayesreg.direct.solvers.products import Products, ProductSource
from bayesreg.errors import InputError
from bayesreg.model.layout import LinearLayout

MAX_DENSE_EFFECTS = 1_000
# Fixed effects are the limit of vast sds.
_VAST = 1e40


class Reweighted:
    """`largest` names the factor that goes level by level. Without one, it has one column and no levels."""

    def __init__(self, model: LinearLayout, source: ProductSource) -> None:
        self.model, self.source, first = model, source, len(model.names)
        spans = {name: np.arange(own.start, own.stop) - first for name, own in model.effect_spans.items()}
        self.largest = next((name for name in self._by_size() if self._is_in_blocks(name, spans[name])), "")
        self.in_blocks = spans.pop(self.largest, np.empty(0, int)).reshape(self._shape_of(self.largest))
        self.in_dense = np.concatenate([np.empty(0, int), *spans.values()])
        ends = np.cumsum([0, *map(len, spans.values())]).tolist()
        self.spans = {name: slice(ends[at], ends[at + 1]) for at, name in enumerate(spans)}
        if len(self.in_dense) > MAX_DENSE_EFFECTS:
            raise InputError(
                f"With noise that changes or correlates, a direct fit takes {MAX_DENSE_EFFECTS:,} effects besides "
                f"those of one factor that no series crosses, and the model has {len(self.in_dense):,}. Use br.sample."
            )
        # Each effect's position in [the largest factor's, b].
        self.order = np.argsort(np.concatenate([self.in_blocks.ravel(), self.in_dense]))
        width = len(self.in_dense) + len(source.back)
        self.cells = (2 * self.in_blocks.size + 3 * width) * width + source.places.shape[1]
        self.cost = source.cost + self.cells * (2 + width / 30)

    def _by_size(self) -> list[str]:
        by_size = sorted(self.model.groupings, key=lambda own: -own.n_effects)
        return [own.name for own in by_size if self.model.absorbing in (None, own.name)]

    def _shape_of(self, name: str) -> tuple[int, int]:
        return next(((own.n_columns, len(own.levels)) for own in self.model.groupings if own.name == name), (1, 0))

    def _is_in_blocks(self, name: str, effects: np.ndarray) -> bool:
        own = self.source.places[:, np.isin(self.source.places, effects).all(axis=0)]
        return not ((own[0] - own[1]) % len(self.model.levels[name])).any()

    def _gathered(self, products: Products) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The Aⱼ with the shape (q, q, value, level); ZⱼᵀW[b, w, y] as (q, value, level, column); and G."""
        count, (size, n_levels), n_dense = len(products.data), self.in_blocks.shape, len(self.in_dense)
        one, other = self.order[self.source.places] - self.in_blocks.size
        width = n_dense + len(self.source.back)
        A, C = np.zeros((size, size, count, n_levels)), np.zeros((size, count, n_levels, width))
        G, entries = np.zeros((count, width, width)), products.effects
        (rows, levels), (columns, _) = (np.divmod(own + self.in_blocks.size, max(n_levels, 1)) for own in (one, other))
        own = (one < 0) & (other < 0)
        A[rows[own], columns[own], :, levels[own]] = entries[:, own].T
        own = (one < 0) & (other >= 0)
        C[rows[own], :, levels[own], other[own]] = entries[:, own].T
        C[..., n_dense:] = products.mixed[:, self.in_blocks].swapaxes(0, 1)
        own = (one >= 0) & (other >= 0)
        G[:, one[own], other[own]] = entries[:, own]
        G[:, :n_dense, n_dense:], G[:, n_dense:, n_dense:] = products.mixed[:, self.in_dense], products.data
        G[:, n_dense:, :n_dense] = G[:, :n_dense, n_dense:].mT
        return A, C, G

    def eliminate(self, roots: Mapping[str, np.ndarray], shapes: np.ndarray) -> "ReweightedGiven":
        model, products, precisions = self.model, self.source.at(shapes), np.ones(len(self.in_dense))
        (A, C, G), log_det = self._gathered(products), products.log_det
        if model.fixed_effects:
            roots = {name: np.full((len(shapes), 1, 1), _VAST) for name in model.levels}
            precisions[self.order[np.array(model.held_at_zero, int) - len(model.names)] - self.in_blocks.size] = 1e200
            log_det = log_det - 2 * math.log(_VAST) * model.n_effects - math.log(1e120) * len(model.held_at_zero)
        root = roots[self.largest] if self.largest else np.ones((len(shapes), 1, 1))
        lower = root_of_identity_plus(np.einsum("via,ijvl,vjb->abvl", root, A, root))
        half = solve_lower(lower[:, :, None], root.transpose(2, 1, 0)[..., None])
        links = np.einsum("aivl,ivlc->valc", half, C)
        if self.largest:
            stacked = links.reshape(len(shapes), -1, links.shape[-1])
            G -= stacked.mT @ stacked
        dense = DenseEffects.of(G, self.spans, roots, precisions)
        log_det = log_det + log_determinant(lower) + dense.log_det
        return ReweightedGiven(self, products, half, links, dense, dense.rows_left @ self.source.back, log_det)

    def moments(self, loads: Mapping[str, Loads]) -> Callable[["ReweightedGiven"], EffectMoments]:
        n_functions, n_dense = len(next(iter(loads.values())).codes), len(self.in_dense)
        on_dense = np.zeros((n_functions, n_dense))
        for name in loads.keys() & self.spans.keys():
            (codes, values), (size, n_levels) = loads[name], self._shape_of(name)
            places = self.spans[name].start + codes[:, :, None] + n_levels * np.arange(size)
            np.add.at(on_dense, (np.arange(n_functions)[:, None, None], places), values)

        def at(given: ReweightedGiven) -> EffectMoments:
            pull = np.zeros((len(given.log_det), n_functions, given.links.shape[-1]))
            variance = np.zeros(pull.shape[:2])
            if self.largest in loads:
                codes, values = loads[self.largest]
                gains = np.einsum("aivfk,fki->vafk", given.half[..., codes], values)
                pull, variance = np.einsum("vafk,vafkc->vfc", gains, given.links[:, :, codes]), (gains**2).sum((1, 3))
            if n_dense:
                amounts = on_dense - pull[..., :n_dense]
                pull = pull[..., n_dense:] + amounts @ given.dense.pull
                variance += np.vecdot(amounts @ given.dense.covariance, amounts)
            return EffectMoments((pull @ self.source.back).mT, variance)

        return at


@dataclass(frozen=True)
class ReweightedGiven:
    """`half` has the shape (q, q, value, level), and `links` (value, q, level, column)."""

    effects: Reweighted
    products: Products
    half: np.ndarray
    links: np.ndarray
    dense: DenseEffects
    rows: np.ndarray
    log_det: np.ndarray

    def draw(self, which: np.ndarray, signed: np.ndarray, noise: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        effects, white = self.effects, signed @ self.effects.source.back.T
        dense = self.dense.draw(which, white, noise)
        found = {name: dense[:, span].reshape(noise[name].shape) for name, span in effects.spans.items()}
        if effects.largest:
            pulled, given = noise[effects.largest].copy(), np.hstack([-dense, white])
            for at in np.unique(which):
                pulled[which == at] += np.tensordot(given[which == at], self.links[at], (1, 2))
            found[effects.largest] = np.einsum("aidl,dal->dil", self.half[:, :, which], pulled)
        return found

    def squares(self, which: np.ndarray, signed: np.ndarray, effects: Mapping[str, np.ndarray]) -> np.ndarray:
        source, products, white = self.effects.source, self.products, signed @ self.effects.source.back.T
        flat = np.hstack([white[:, :0], *(effects[name].reshape(len(white), -1) for name in self.effects.model.levels)])
        total = np.einsum("di,dij,dj->d", white, products.data[which], white)
        total -= 2 * np.einsum("de,dej,dj->d", flat, products.mixed[which], white)
        return total + np.vecdot(flat[:, source.places].prod(axis=1), products.effects[which])
