"""Any linear model for NUTS: the readable model's own density, under a change of variables.

Each grouping factor's effects are measured as standard normal offsets from their posterior given all that comes
before them. The factor with the most effects comes last, so for it that is exact. The coefficients, θ and the smaller
factors are then whitened at the peak. This is only a change of variables, so an error in it costs speed and not truth.
"""

import math
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.tensor import TensorVariable
from scipy import linalg

from bayesreg.model.layout import LinearLayout
from bayesreg.results.route import Mode
from bayesreg.twin.compiled import Gradient
from bayesreg.twin.description import Description
from bayesreg.twin.draws import fitted_function
from bayesreg.twin.offsets import from_offsets
from bayesreg.twin.readable import write_model
from bayesreg.twin.target import Target, maximise, whitened_at_peak
from bayesreg.twin.terms.groups import Factor

_MOST_WHITENED = 400


class _Stretched(NamedTuple):
    """One factor's effects from its offsets: the free variables' values, what they add to each row, and the rest."""

    values: dict[TensorVariable, TensorVariable]
    term: TensorVariable
    log_jacobian: TensorVariable
    row_variance: TensorVariable


class _Stretch:
    """One factor's rows. In the `weights` of the rows, a factor that comes later counts as more noise."""

    def __init__(self, description: Description, factor: Factor) -> None:
        levels, (labels, Z, _) = description.levels[factor.design.name], description.rows.groups[factor.design.name]
        self.factor, self.codes, self.n_levels = factor, labels.codes_among(levels), len(levels)
        self.columns = (Z - np.concatenate([part.centres for part in factor.parts])).T.copy()
        self.size = len(self.columns) * self.n_levels
        self.weights, self.information = pytensor.shared(np.zeros(0)), pytensor.shared(np.zeros((0, 0, 0)))

    def set_weights(self, weights: np.ndarray) -> None:
        self.weights.set_value(weights)
        sums = [[np.bincount(self.codes, weights * one * other) for other in self.columns] for one in self.columns]
        self.information.set_value(np.array(sums))

    def totals_with(self, other: "_Stretch", weights: np.ndarray) -> np.ndarray:
        """For each row, the weight of the rows that share both its levels."""
        cells = np.unique(self.codes * other.n_levels + other.codes, return_inverse=True)[1]
        return np.bincount(cells, weights)[cells]

    def effects(self, offsets: TensorVariable, residuals: TensorVariable, sigma: TensorVariable) -> _Stretched:
        """With u = Λv for the prior's root Λ, v has the precision I + ΛᵀZᵀWZΛ/σ² and the pull ΛᵀZᵀWr/σ²."""
        codes, columns, every = pytensor.shared(self.codes), pytensor.shared(self.columns), range(len(self.columns))
        root: dict[tuple[int, int], TensorVariable] = {}
        for part in self.factor.parts:
            start = part.covariance.span.start
            root |= {(start + i, start + j): part.root[i, j] for i, j in zip(*np.tril_indices(len(part.sds)))}

        def by_root(values: list[TensorVariable], j: int) -> TensorVariable:
            return sum(root[i, j] / sigma * values[i] for i in every if (i, j) in root)

        sums = [pt.zeros(self.n_levels)[codes].inc(self.weights * columns[i] * residuals) / sigma for i in every]
        half = [[by_root([self.information[i, k] for i in every], j) for k in every] for j in every]
        precision = {(i, j): by_root(half[i], j) + float(i == j) for i in every for j in range(i + 1)}
        by_column = [offsets[i * self.n_levels : (i + 1) * self.n_levels] for i in every]
        white, log_jacobian = from_offsets(pt, precision, [by_root(sums, j) for j in every], by_column)
        u = [pt.add(*(root[i, j] * white[j] for j in every if (i, j) in root)) for i in every]
        values = {}
        for part in self.factor.parts:
            own = u[part.covariance.span]
            values[part.effects] = pt.stack(own, axis=1) if part.covariance.pairs else own[0]
        squares = (self.columns**2).mean(axis=1)
        return _Stretched(
            values,
            sum(u[i][codes] * columns[i] for i in every),
            log_jacobian.sum() + self.n_levels * sum(pt.log(root[i, i]) for i in every),
            sum(pytensor.shared(squares[i]) * (entry / sigma) ** 2 for (i, _), entry in root.items()),
        )


def _count(variable: TensorVariable, built: pm.Model) -> int:
    """How many unbounded numbers make `coef`, an sd, or the root of some correlations."""
    if variable.ndim == 2:
        return math.comb(variable.type.shape[0], 2)
    return len(built.coords["term"]) if variable.ndim else 1


class General:
    """The point is the coefficients and θ, as PyMC has them with no bounds, and then each factor's offsets."""

    def __init__(self, description: Description) -> None:
        self.description, self.written = description, write_model(description)
        self.stretches = sorted((_Stretch(description, own) for own in self.written.factors), key=lambda own: own.size)
        rows, built = description.rows, self.written.model
        self.weights = np.ones(len(rows)) if rows.weights is None else rows.weights
        effects = [part.effects for factor in self.written.factors for part in factor.parts]
        self.head = [variable for variable in built.free_RVs if variable not in effects]
        self.counts = [_count(variable, built) for variable in self.head]
        self.size = sum(self.counts) + sum(own.size for own in self.stretches)
        self.function = self._compile()

    def _least_squares(self) -> tuple[np.ndarray, np.ndarray, float]:
        """With no groups: the coefficients, a root of their covariance, and the spread of the residuals."""
        rows, roots = self.description.rows, np.sqrt(self.weights)
        y = roots * (rows.y if rows.offset is None else rows.y - rows.offset)
        size = len(self.written.model.coords.get("term") or ())
        X = np.column_stack([np.ones(len(rows)), rows.X])[:, rows.X.shape[1] + 1 - size :] * roots[:, None]
        ridge = np.diag(np.append(1e-11 * np.linalg.norm(X, axis=0) + 1e-150, 0))
        upper = np.linalg.qr(np.vstack([np.column_stack([X, y]), ridge]), mode="r")
        axes = linalg.solve_triangular(upper[:-1, :-1], np.eye(size))
        spread = max(abs(upper[-1, -1]), 1e-3 * np.linalg.norm(y - y.mean())) / len(y) ** 0.5 or 1.0
        return axes @ upper[:-1, -1], axes * spread, spread

    def _first_guesses(self) -> tuple[list[np.ndarray], np.ndarray]:
        """Centres for the head, and a root.

        Where a column is far from zero, the posterior may have two modes. So one centre gives the columns independent
        effects of the size of the residuals, and the other does that for the columns made orthogonal.
        """
        (coef, coef_root, spread), centres = self._least_squares(), []
        for is_orthogonal in (False, True):
            guesses = {"coef": coef, "sigma": np.log(spread)}
            for own in self.stretches:
                gram = (own.columns * self.weights) @ own.columns.T / len(self.weights)
                gram = gram * (1 + 1e-12 * np.eye(len(gram))) + 1e-200 * np.eye(len(gram))
                cov = (spread / 2) ** 2 * np.linalg.inv(gram if is_orthogonal else np.diag(gram.diagonal()))
                for part in own.factor.parts:
                    root = np.linalg.cholesky(cov[part.covariance.span, part.covariance.span])
                    for sd, row in zip(part.sds, root):
                        guesses[getattr(sd, "name", "")] = np.log(np.linalg.norm(row))
                    if isinstance(part.correlation_root, TensorVariable):
                        unbounded = self.written.model.rvs_to_transforms[part.correlation_root].forward(root)
                        guesses[part.correlation_root.name] = np.arcsinh(unbounded.eval(mode="FAST_COMPILE"))
            typical = np.log(np.median(np.abs(coef)) + 1e-100) if len(coef) else 0.0
            centres.append(np.hstack([[], *(guesses.get(variable.name, typical) for variable in self.head)]))
        roots = [coef_root if own.name == "coef" else 0.1 * np.eye(count) for own, count in zip(self.head, self.counts)]
        is_alike = np.allclose(centres[0], centres[1], rtol=0, atol=0.5)
        return centres[:1] if is_alike else centres, linalg.block_diag(np.empty((0, 0)), *roots)

    def _compile(self) -> pytensor.compile.Function:
        """From a point and whether to count Jacobians: the density, its gradient, the parameters, and each factor's
        variance in a typical row over σ²."""
        built, point, counts_jacobians = self.written.model, pt.dvector("point"), pt.dscalar("counts_jacobians")
        pieces, start, of_sinh = {}, 0, 0
        for variable, count in zip(self.head, self.counts):
            piece, start = point[start : start + count] if variable.ndim else point[start], start + count
            # PyMC's unbounded correlations have tails as heavy as a Cauchy's, so the point holds their asinh.
            if variable.ndim == 2:
                piece, of_sinh = pt.sinh(piece), of_sinh + pt.log(pt.cosh(piece)).sum()
            pieces[built.rvs_to_values[variable]] = piece
        residuals, found = pytensor.shared(self.description.rows.y) - self.written.plain_mean, []
        for own in self.stretches:
            found.append(own.effects(point[start : start + own.size], residuals, pt.as_tensor(self.written.sigma)))
            residuals, start = residuals - found[-1].term, start + own.size
        effects = {variable: value for own in found for variable, value in own.values.items()}
        parameters = pt.concatenate([pt.atleast_1d(built[variable.name]) for variable in self.description.variables])
        extras = [sum(own.log_jacobian for own in found), pt.stack([own.row_variance for own in found]), parameters]
        log_jacobian, variances, parameters, *values = built.replace_rvs_by_values([*extras, *effects.values()])
        plain = built.logp(jacobian=False)
        for variable in self.head:
            if transform := built.rvs_to_transforms[variable]:
                log_jacobian += transform.log_jac_det(built.rvs_to_values[variable], *variable.owner.inputs).sum()
        replaced = {built.rvs_to_values[variable]: value for variable, value in zip(effects, values)}
        graphs = clone_replace([plain + counts_jacobians * (log_jacobian + of_sinh), parameters, variances], replaced)
        logp, parameters, variances = clone_replace(graphs, pieces)
        logp = pm.pytensorf.rewrite_pregrad(logp)
        outputs = [logp, pytensor.grad(logp, point), parameters, variances]
        return pm.compile([point, counts_jacobians], outputs, mode="NUMBA", trust_input=True)

    def _set_weights(self, variances: np.ndarray) -> None:
        for at, own in enumerate(self.stretches):
            later = zip(self.stretches[at + 1 :], variances[at + 1 :])
            own.set_weights(
                self.weights / (1 + sum(variance * own.totals_with(other, self.weights) for other, variance in later))
            )

    def target(self, for_sampling: bool) -> Target:
        """The posterior to sample; or, with no Jacobians, the density whose peak is the MAP."""
        counts_jacobians = np.array(float(for_sampling))

        def evaluate(centre: np.ndarray, root: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
            point = np.array(t, dtype=float)
            point[: len(centre)] = centre + root @ t[: len(centre)]
            return self.function(point, counts_jacobians)

        def bind(centre: np.ndarray, root: np.ndarray) -> Gradient:
            """The density of a point that may leave out the last offsets, which are then zero."""

            def density(t: np.ndarray) -> tuple[float, np.ndarray]:
                whole = t if len(t) == self.size else np.pad(t, (0, self.size - len(t)))
                logp, gradient, *_ = evaluate(centre, root, whole)
                gradient[: len(centre)] = gradient[: len(centre)] @ root
                return float(logp), gradient[: len(t)]

            return density

        n_head, (centres, first_root) = sum(self.counts), self._first_guesses()
        ends = n_head + np.cumsum([0, *(own.size for own in self.stretches[:-1])])
        n_offsets = max(end for end in ends if end <= max(n_head, _MOST_WHITENED)) - n_head
        is_log = np.pad(np.repeat([own.name != "coef" for own in self.head], self.counts), (0, n_offsets)).astype(bool)
        self._set_weights(np.full(len(self.stretches), 1 / self.weights.mean()))
        first_root = linalg.block_diag(first_root, np.eye(n_offsets))
        peaks = [whitened_at_peak(bind, np.pad(own, (0, n_offsets)), first_root, is_log, rounds=6) for own in centres]
        masses = [evaluate(*peak, np.zeros(self.size))[0] + np.linalg.slogdet(peak[1])[1] for peak in peaks]
        centre, root = peaks[int(np.argmax(np.nan_to_num(masses, nan=-np.inf)))]
        if len(self.stretches) > 1:
            self._set_weights(evaluate(centre, root, np.zeros(self.size))[3])
            centre, root = whitened_at_peak(bind, centre, root, is_log, rounds=6)

        def parameters(points: np.ndarray) -> np.ndarray:
            return np.array([evaluate(centre, root, t)[2] for t in points])

        return Target(bind(centre, root), self.size, parameters, np.linalg.slogdet(root)[1])


def general_mode(description: Description, model: LinearLayout) -> Mode:
    values, rows = maximise(General(description).target(for_sampling=False)), description.rows
    squares = (rows.y - fitted_function(model, rows, values[None])[:, 0]) ** 2
    return Mode(model, values, float(np.sum(squares if rows.weights is None else squares * rows.weights)))
