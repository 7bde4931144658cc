"""Changes of variables for NUTS: normal parameters as standard offsets from their posterior given all before them.

An error here costs speed and not truth, so each may leave out what is awkward.
"""

from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable
from scipy import linalg

from bayesreg.twin.description import Description
from bayesreg.twin.noise import Noise
from bayesreg.twin.offsets import from_offsets
from bayesreg.twin.series import adjacent
from bayesreg.twin.terms.coefficients import CoefficientPrior
from bayesreg.twin.terms.groups import Factor


class Stretched(NamedTuple):
    """One factor's effects from its offsets: the free variables' values, what they add to each row, and the rest."""

    values: dict[TensorVariable, TensorVariable]
    term: TensorVariable
    log_jacobian: TensorVariable
    row_variance: TensorVariable


class FactorStretch:
    """One factor's rows. In the `weights` of the rows, a factor that comes later counts as more noise.

    Where the noise has a shape, `shaped` is what whitens the rows, and the weights hold only that effect of later ones.
    """

    def __init__(self, description: Description, factor: Factor, shaped: Noise | None) -> None:
        rows, name = description.rows, factor.design.name
        levels, (labels, Z, _) = description.levels[name], rows.groups[name]
        self.factor, self.codes, self.n_levels = factor, labels.codes_among(levels), len(levels)
        self.columns = (Z - np.concatenate([part.centres for part in factor.parts])).T.copy()
        self.size = len(self.columns) * self.n_levels
        self.weights, self.information = pytensor.shared(np.zeros(0)), pytensor.shared(np.zeros((0, 0, 0)))
        is_crossed = rows.series and (self.codes[adjacent(rows.series).positions] != self.codes).any()
        self.shaped = shaped._replace(serial=None) if shaped and is_crossed else shaped

    def set_weights(self, weights: np.ndarray) -> None:
        self.weights.set_value(weights)
        sums = [[np.bincount(self.codes, weights * one * other) for other in self.columns] for one in self.columns]
        self.information.set_value(np.array(sums))

    def totals_with(self, other: "FactorStretch", weights: np.ndarray) -> np.ndarray:
        """For each row, the weight of the rows that share both its levels."""
        cells = np.unique(self.codes * other.n_levels + other.codes, return_inverse=True)[1]
        return np.bincount(cells, weights)[cells]

    def effects(self, offsets: TensorVariable, residuals: TensorVariable, sigma: TensorVariable) -> Stretched:
        """With u = Λv for the prior's root Λ, v has the precision I + ΛᵀZᵀWZΛ/σ² and the pull ΛᵀZᵀWr/σ²."""
        codes, columns, every = pytensor.shared(self.codes), pytensor.shared(self.columns), range(len(self.columns))
        root: dict[tuple[int, int], TensorVariable] = {}
        for part in self.factor.parts:
            start = part.covariance.span.start
            root |= {(start + i, start + j): part.root[i, j] for i, j in zip(*np.tril_indices(len(part.sds)))}

        def by_root(values: list[TensorVariable], j: int) -> TensorVariable:
            return sum(root[i, j] / sigma * values[i] for i in every if (i, j) in root)

        def by_level(one: TensorVariable, other: TensorVariable) -> TensorVariable:
            return pt.zeros(self.n_levels)[codes].inc(self.weights * one * other)

        white, information = [columns[i] for i in every], [[self.information[i, k] for i in every] for k in every]
        if self.shaped:
            residuals, *white = (sigma * self.shaped.whitened(own) for own in (residuals, *white))
            information = [[by_level(one, other) for one in white] for other in white]
        sums = [by_level(own, residuals) / sigma for own in white]
        half = [[by_root(information[k], j) for k in every] for j in every]
        precision = {(i, j): by_root(half[i], j) + float(i == j) for i in every for j in range(i + 1)}
        by_column = [offsets[i * self.n_levels : (i + 1) * self.n_levels] for i in every]
        v, log_jacobian = from_offsets(pt, precision, [by_root(sums, j) for j in every], by_column)
        u = [pt.add(*(root[i, j] * v[j] for j in every if (i, j) in root)) for i in every]
        values = {}
        for part in self.factor.parts:
            own = u[part.covariance.span]
            values[part.effects] = pt.stack(own, axis=1) if part.covariance.pairs else own[0]
        squares = (self.columns**2).mean(axis=1)
        return Stretched(
            values,
            sum(u[i][codes] * columns[i] for i in every),
            log_jacobian.sum() + self.n_levels * sum(pt.log(root[i, i]) for i in every),
            sum(pytensor.shared(squares[i]) * (entry / sigma) ** 2 for (i, _), entry in root.items()),
        )


class CoefficientStretch:
    """`coef` from its offsets, as if there were no groups. Noise that is `shaped` adds its own weights to the rows."""

    def __init__(self, prior: CoefficientPrior, shaped: Noise | None) -> None:
        self.prior, self.shaped = prior, shaped
        self.axes, self.columns, self.products = (pytensor.shared(np.zeros((0, 0))) for _ in range(3))
        self.centre, self.log_constant = pytensor.shared(np.zeros(0)), pytensor.shared(np.float64(0))

    def set_rows(self, design: np.ndarray, y: np.ndarray) -> None:
        """Both come weighted."""
        to_printed = self.prior.to_printed
        design, flat = design @ to_printed, np.setdiff1d(np.arange(design.shape[1]), self.prior.covered)
        # The flat columns are made orthonormal and taken out of the rest, which leaves the priors' precision diagonal.
        basis, upper = np.linalg.qr(design[:, flat])
        axes, centre = np.eye(design.shape[1]), np.zeros(design.shape[1])
        axes[flat] = -linalg.solve_triangular(upper, basis.T @ design)
        axes[np.ix_(flat, flat)], centre[flat] = np.linalg.inv(upper), linalg.solve_triangular(upper, y @ basis)
        columns = np.vstack([(design @ axes).T, y - design @ centre])
        if self.shaped:
            self.columns.set_value(columns)
        else:
            self.products.set_value(columns @ columns.T)
        self.axes.set_value(to_printed @ axes)
        self.centre.set_value(to_printed @ centre)
        self.log_constant.set_value(-np.log(np.abs(upper.diagonal())).sum())

    def coefficients(self, offsets: TensorVariable, sigma: TensorVariable) -> tuple[TensorVariable, TensorVariable]:
        """With the log of the Jacobian."""
        if self.shaped:
            white = self.shaped.whitened(self.columns)
            products = white @ white.T
        else:
            products = self.products / sigma**2
        of_prior = self.prior.precisions
        lower = pt.linalg.cholesky(products[:-1, :-1] + pt.diag(of_prior))
        pulled = pt.linalg.solve_triangular(lower, products[:-1, -1] + of_prior * self.prior.mean, lower=True)
        v = pt.linalg.solve_triangular(lower.T, pulled + offsets, lower=False)
        return self.centre + self.axes @ v, self.log_constant - pt.log(pt.diag(lower)).sum()
