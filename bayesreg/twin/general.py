"""Any linear model for NUTS: the readable model's own density, under a change of variables.

Each grouping factor's effects are measured as standard normal offsets from their posterior given all that comes
before them. The factor with the most effects comes last, so for it that is exact. The coefficients, θ and the smaller
factors are then whitened at the peak. This is only a change of variables, so an error in it costs speed and not truth.
"""

import math

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import clone_replace
from pytensor.tensor import TensorVariable
from scipy import linalg

from bayesreg.model.layout import LinearLayout
from bayesreg.model.noise import CV, LOG_SIGMA, RHO
from bayesreg.results.route import Mode
from bayesreg.results.variables import variable_name
from bayesreg.twin.compiled import Gradient
from bayesreg.twin.description import Description
from bayesreg.twin.draws import fitted_function
from bayesreg.twin.readable import write_model
from bayesreg.twin.stretches import FactorStretch, stretched_coefficients
from bayesreg.twin.target import Target, maximise, whitened_at_peak

_MOST_WHITENED = 400


def _count(variable: TensorVariable, built: pm.Model) -> int:
    """How many unbounded numbers make `coef`, fixed effects, one member of θ, or the root of some correlations."""
    if variable.ndim == 2:
        return math.comb(variable.type.shape[0], 2)
    return len(built.coords[built.named_vars_to_dims[variable.name][0]]) if variable.ndim else 1


class General:
    """The point is the coefficients and θ, as PyMC has them with no bounds, and then each factor's offsets."""

    def __init__(self, description: Description, model: LinearLayout) -> None:
        self.description, self.written, self.model = description, write_model(description), model
        rows, built, self.shaped = (
            description.rows,
            self.written.model,
            self.written.noise if model.has_noise_shape else None,
        )
        pooled = [factor for factor in self.written.factors if factor.parts]
        self.stretches = sorted(
            (FactorStretch(description, own, self.shaped) for own in pooled), key=lambda own: own.size
        )
        self.weights = np.ones(len(rows)) if rows.weights is None or self.shaped else rows.weights
        # With these, the coefficients' spread depends so much on θ that one whitening cannot serve.
        self.stretches_coef = bool(model.names) and bool(model.smooths or self.shaped)
        effects = [part.effects for factor in pooled for part in factor.parts]
        self.head = [variable for variable in built.free_RVs if variable not in effects]
        self.counts = [_count(variable, built) for variable in self.head]
        self.size = sum(self.counts) + sum(own.size for own in self.stretches)
        self.function = self._compile()

    def _weighted_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """A column for each coefficient, and y."""
        rows, roots = self.description.rows, np.sqrt(self.weights)
        X = np.column_stack([np.ones(len(rows)), rows.X])[:, rows.X.shape[1] + 1 - len(self.model.names) :]
        return X * roots[:, None], roots * (rows.y if rows.offset is None else rows.y - rows.offset)

    def _least_squares(self) -> tuple[np.ndarray, np.ndarray, float]:
        """With no groups: the coefficients, a root of their covariance, and the spread of the residuals."""
        (X, y), size = self._weighted_rows(), len(self.model.names)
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
        typical, rows = np.log(np.median(np.abs(coef)) + 1e-100) if len(coef) else 0.0, self.description.rows
        if self.stretches_coef:
            coef, coef_root = np.zeros(len(coef)), np.eye(len(coef))
        log_sigma = np.log(spread) + (
            np.log(rows.weights).mean() / 2 if self.shaped and rows.weights is not None else 0
        )
        of_shape = {variable_name(name, ()): 0.0 for name in self.model.noise_shape}
        of_shape[CV] = np.log(spread / np.sqrt(np.mean(rows.y**2)))
        of_smooths = {variable_name(own.sd_name, ()): np.log(10 * spread / own.unit) for own in self.model.smooths}
        for is_orthogonal in (False, True):
            guesses = {"coef": coef, "sigma": log_sigma, LOG_SIGMA: log_sigma, **of_shape, **of_smooths}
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
            for own, count in zip(self.head, self.counts):
                guesses.setdefault(own.name, np.full(count, rows.y.mean()) if own.ndim else typical)
            centres.append(np.hstack([[], *(guesses[variable.name] for variable in self.head)]))
        roots = [
            coef_root if own.name == "coef" else np.eye(count) * (spread if own.ndim == 1 else 0.1)
            for own, count in zip(self.head, self.counts)
        ]
        if self.model.is_proportional:
            # Either part of the noise may be nearly all of it.
            is_floor, is_cv = (
                np.repeat([own.name == name for own in self.head], self.counts) for name in ("sigma", CV)
            )
            return [centres[0] - 3 * is_floor, centres[0] - 3 * is_cv], linalg.block_diag(*roots)
        is_alike = np.allclose(centres[0], centres[1], rtol=0, atol=0.5)
        return centres[:1] if is_alike else centres, linalg.block_diag(np.empty((0, 0)), *roots)

    def _straightened(self, pieces: dict[str, TensorVariable]) -> tuple[dict[str, TensorVariable], float]:
        """PyMC's values from the point's, and the log of the Jacobian.

        The point has each slope of log σ per sd of its column, and the sd of what is new in a typical row for σ.
        """
        built, formula, values, rise, log_jacobian = self.written.model, self.model.noise_formula, {}, 0.0, 0.0
        for (name, setting), mean, sd in zip(formula.slopes.items(), formula.means, formula.sds) if formula else ():
            if (own := variable_name(name, ())) in pieces:
                values[own], log_jacobian = pieces[own] / pytensor.shared(sd), log_jacobian - math.log(sd)
            rise += values.get(own, setting) * pytensor.shared(mean)
        if RHO in pieces and self.model.serial:
            rho = built.rvs_to_transforms[built[RHO]].backward(pieces[RHO], *built[RHO].owner.inputs)
            rise += pt.log1p(-(rho**2)) / 2
        return pieces | values | {
            name: pieces[name] - rise for name in pieces.keys() & {"sigma", LOG_SIGMA, CV}
        }, log_jacobian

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
            pieces[variable.name] = piece
        of_noise = 0.0
        if self.shaped:
            pieces, of_noise = self._straightened(pieces)
        sigma = pt.as_tensor(self.written.noise.sigma).mean()
        residuals, found = pytensor.shared(self.description.rows.y) - self.written.plain_mean, []
        residuals -= sum(factor.term for factor in self.written.factors if not factor.parts)
        for own in self.stretches:
            found.append(own.effects(point[start : start + own.size], residuals, sigma))
            residuals, start = residuals - found[-1].term, start + own.size
        coef, of_coef = pieces.get("coef", pt.zeros(0)), pt.zeros(())
        if self.stretches_coef:
            coef, of_coef = stretched_coefficients(self.written, *self._weighted_rows(), self.shaped, coef)
        effects = {variable: value for own in found for variable, value in own.values.items()}
        parameters = pt.concatenate([pt.atleast_1d(built[variable.name]) for variable in self.description.variables])
        variances = pt.stack([pt.zeros(()), *(own.row_variance for own in found)])[1:]
        extras = [
            sum((own.log_jacobian for own in found), of_coef + pytensor.shared(of_noise)),
            variances,
            parameters,
            coef,
        ]
        log_jacobian, variances, parameters, coef, *values = built.replace_rvs_by_values([*extras, *effects.values()])
        plain = built.logp(jacobian=False)
        for variable in self.head:
            if transform := built.rvs_to_transforms[variable]:
                log_jacobian += transform.log_jac_det(built.rvs_to_values[variable], *variable.owner.inputs).sum()
        replaced = {built.rvs_to_values[variable]: value for variable, value in zip(effects, values)}
        graphs = clone_replace([plain + counts_jacobians * (log_jacobian + of_sinh), parameters, variances], replaced)
        if "coef" in pieces:
            graphs = clone_replace(graphs, {built.rvs_to_values[built["coef"]]: coef})
        others = {built.rvs_to_values[built[name]]: piece for name, piece in pieces.items() if name != "coef"}
        logp, parameters, variances = clone_replace(graphs, others)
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
        is_log = np.pad(np.repeat([own.ndim != 1 for own in self.head], self.counts), (0, n_offsets)).astype(bool)
        self._set_weights(np.full(len(self.stretches), 1 / self.weights.mean()))
        first_root = linalg.block_diag(first_root, np.eye(n_offsets))
        peaks = [whitened_at_peak(bind, np.pad(own, (0, n_offsets)), first_root, is_log, rounds=6) for own in centres]
        masses = [evaluate(*peak, np.zeros(self.size))[0] for peak in peaks]
        if for_sampling:
            masses = [height + np.linalg.slogdet(root)[1] for height, (_, root) in zip(masses, peaks)]
        centre, root = peaks[int(np.argmax(np.nan_to_num(masses, nan=-np.inf)))]
        if len(self.stretches) > 1:
            self._set_weights(evaluate(centre, root, np.zeros(self.size))[3])
            centre, root = whitened_at_peak(bind, centre, root, is_log, rounds=6)

        def parameters(points: np.ndarray) -> np.ndarray:
            return np.array([evaluate(centre, root, t)[2] for t in points])

        return Target(
            bind(centre, root), self.size, parameters, np.linalg.slogdet(root)[1], is_simple=not self.stretches
        )


def general_mode(description: Description, model: LinearLayout) -> Mode:
    values, rows = maximise(General(description, model).target(for_sampling=False)), description.rows
    squares = (rows.y - fitted_function(model, rows, values[None])[:, 0]) ** 2
    return Mode(model, values, float(np.sum(squares if rows.weights is None else squares * rows.weights)))
