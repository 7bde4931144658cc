"""The cross-products of [Z, w, y] as functions of the noise's shape: from the rows, or from a saved table."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from bayesreg.data.rows import Rows
from bayesreg.direct.solvers.form import Form
from bayesreg.direct.solvers.kernels import orthonormal_basis, tall_triangular
from bayesreg.direct.solvers.pairs import Pairs, Side
from bayesreg.direct.terms import noise
from bayesreg.direct.theta import Values
from bayesreg.errors import InputError
from bayesreg.model.noise import RHO
from bayesreg.results.route import blocks

_ROUGH_ROWS = 2000


class Products(NamedTuple):
    """With the shapes on the first axis of each. The columns of w and y are orthonormal at a rough estimate of it.

    `data` is for w and y, `mixed` for each effect with those, and `effects` for the pairs of effects that share a row.
    `log_det` is that of the errors' covariance over σ², apart from any weights.
    """

    data: np.ndarray
    mixed: np.ndarray
    effects: np.ndarray
    log_det: np.ndarray


class ProductSource(Protocol):
    """`back` restores the columns of w and y, and `places` lists the pairs of effects. One shape takes about `cost`.

    `n_free_series` counts the series whose level the flat coefficients could not take up.
    """

    @property
    def n_free_series(self) -> int: ...

    @property
    def back(self) -> np.ndarray: ...

    @property
    def places(self) -> np.ndarray: ...

    @property
    def cost(self) -> float: ...

    def at(self, shapes: np.ndarray) -> Products:
        """Each row of `shapes` holds the members of the layout's `noise_shape`."""


def _by_row(positions: np.ndarray, values: np.ndarray, size: int) -> sparse.csr_array:
    """A matrix with a column for each row of data, which has that row's `values` at its `positions`."""
    rows = np.broadcast_to(np.arange(positions.shape[-1]), positions.shape)
    return sparse.csr_array((values.ravel(), (positions.ravel(), rows.ravel())), (size, positions.shape[-1]))


class FromRows:
    """`rough_shapes` are estimates by name: with every column fitted and, if some have priors, with those left out."""

    def __init__(self, form: Form, rows: Rows) -> None:
        self.model, pairs = form.model, Pairs.of(form, rows)
        self.column_sums = pairs.sides[0].noise_columns.sum(axis=1)
        self.steps, self.counts = pairs.distinct_steps[1], np.bincount(pairs.distinct_steps[0])
        n_rough = min(len(pairs), max(_ROUGH_ROWS, 10 * form.size))
        sample = pairs.take(np.sort(np.random.default_rng(0).choice(len(pairs), n_rough, replace=False)))
        sizes = [form.size] if 1.5 * form.size < n_rough else []
        self.rough_shapes = [sample.rough_shape(size) for size in dict.fromkeys([*sizes, len(form.flat)])]
        pairs = replace(pairs.compressed(), rough_slopes=noise.slopes_of(self.model, self.rough_shapes[0]))
        self.n_free_series = 0
        if self.model.serial:
            n_series = int(self.counts[np.isinf(self.steps)].sum())
            n_fixed = self.model.n_effects if self.model.fixed_effects else 0
            self.n_free_series = max(n_series - n_fixed - pairs.n_constant(len(form.flat)), 0)
        white = pairs.whitened(pairs.multipliers(self.rough_shapes[0])).T
        forth, self.back = orthonormal_basis(tall_triangular(white[part] for part in blocks(len(white), 1, 8192)))
        self.pairs = replace(pairs, sides=tuple(side._replace(data=forth.T @ side.data) for side in pairs.sides))
        self.places, self._tables = self._effect_tables(self.pairs.sides)
        self._loads = [_by_row(side.effects, side.loads, self.model.n_effects) for side in self.pairs.sides]
        width = len(self.back) + 3 * len(pairs.sides[0].loads)
        self.cost = len(pairs) * len(pairs.sides) * (10 + width + width**2 / 15)

    def _effect_tables(self, sides: tuple[Side, ...]) -> tuple[np.ndarray, dict[tuple[int, int], sparse.csr_array]]:
        """The pairs of effects; and for each two sides, the map from their multipliers' product to those entries."""
        size, both = self.model.n_effects, [(i, j) for i in range(len(sides)) for j in range(len(sides))]
        flat = np.array([sides[i].effects[:, None] * size + sides[j].effects for i, j in both])
        places, positions = np.unique(flat, return_inverse=True)
        tables = {
            (i, j): _by_row(own, sides[i].loads[:, None] * sides[j].loads, len(places))
            for (i, j), own in zip(both, positions)
        }
        return np.array(np.divmod(places, max(size, 1))), tables

    def at(self, shapes: np.ndarray) -> Products:
        count, width, n = len(shapes), len(self.back), len(self.pairs)
        data, mixed = np.empty((count, width, width)), np.zeros((count, self.model.n_effects, width))
        effects, log_det = np.zeros((count, self.places.shape[1])), np.empty(count)
        for part in blocks(count, n * width):
            shape = dict(zip(self.model.noise_shape, shapes[part].T))
            multipliers, log_det[part] = (
                [own.reshape(-1, n) for own in self.pairs.multipliers(shape)],
                self.log_det(shape),
            )
            white = self.pairs.whitened(multipliers)
            data[part] = white @ white.mT
            if self.model.groupings:
                for loads, own in zip(self._loads, multipliers):
                    sums = loads @ (white * own[:, None]).reshape(-1, n).T
                    mixed[part] += sums.reshape(len(sums), -1, width).swapaxes(0, 1)
                for (i, j), table in self._tables.items():
                    effects[part] += (table @ (multipliers[i] * multipliers[j]).T).T
        return Products(data, mixed, effects, log_det)

    def log_det(self, shape: Mapping[str, Values]) -> np.ndarray:
        slopes = noise.slopes_of(self.model, shape)
        total = 2 * (slopes @ self.column_sums + (self.pairs.raised_log_sds(slopes) if slopes.size else 0))
        return total + np.log(noise.carried(shape[RHO], self.steps)[1]) @ self.counts if RHO in shape else total


@dataclass(frozen=True)
class FromTable:
    """The `products` at some `shapes`, which are all that a finished posterior needs."""

    back: np.ndarray
    places: np.ndarray
    shapes: np.ndarray
    products: Products
    cost: float
    n_free_series: int

    @classmethod
    def of(cls, source: ProductSource, shapes: np.ndarray) -> "FromTable":
        return cls(source.back, source.places, shapes, source.at(shapes), source.cost, source.n_free_series)

    def at(self, shapes: np.ndarray) -> Products:
        from scipy.spatial import KDTree

        # The extra column serves a noise whose shape has no members.
        units = np.append(np.abs(self.shapes).max(axis=0) + 1e-300, 1)
        known, wanted = (np.pad(own, ((0, 0), (0, 1))) / units for own in (self.shapes, shapes))
        distances, nearest = KDTree(known).query(wanted)
        if distances.max() > 1e-12:
            raise InputError("This needs the rows, which a saved fit does not hold. Fit them again.")
        return Products(*(part[nearest] for part in self.products))
