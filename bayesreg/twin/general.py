"""Any linear model for NUTS: the readable model's own density, under a change of variables.

Each grouping factor's effects are measured as standard normal offsets from their posterior given all that comes
before them. The factor with the most effects comes last, so for it that is exact. The coefficients, θ and the smaller
factors are then whitened at the peak. This is only a change of variables, so an error in it costs speed and not truth.
Under another likelihood, those posteriors are of the working rows that stand in for it near the peak.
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

from bayesreg.errors import ConvergenceError
from bayesreg.model.layout import LinearLayout
from bayesreg.model.noise import CV, LOG_SIGMA, RHO
from bayesreg.results.route import Mode
from bayesreg.results.variables import variable_name
from bayesreg.twin.compiled import Gradient
from bayesreg.twin.description import Description
from bayesreg.twin.draws import fitted_function
from bayesreg.twin.links import LINKS
from bayesreg.twin.readable import write_model
from bayesreg.twin.rough import least_squares, robust_working, weighted_rows
from bayesreg.twin.stretches import CoefficientStretch, FactorStretch
from bayesreg.twin.target import CHEAP_CELLS, Target, maximise, whitened_at_peak
from bayesreg.twin.walls import Walls, drawn_in, repelled, walls_of
from bayesreg.twin.working import ROUGH_NU, Working, discounted, dispersion, first_working, working_at

_MOST_WHITENED = 400
_MOST_REWEIGHTINGS = 15


class _Peak(NamedTuple):
    """A point's first coordinates are centre + root·t, under the stretches that these `working` rows give."""

    centre: np.ndarray
    root: np.ndarray
    working: Working


def _count(variable: TensorVariable, built: pm.Model) -> int:
    """How many unbounded numbers make `coef`, fixed effects, one member of θ, or the root of some correlations."""
    if variable.ndim == 2:
        return math.comb(variable.type.shape[0], 2)
    return len(built.coords[built.named_vars_to_dims[variable.name][0]]) if variable.ndim else 1


class General:
    """The point is the coefficients and θ, as PyMC has them with no bounds, and then each factor's offsets."""

    def __init__(self, description: Description, model: LinearLayout) -> None:
        self.description, self.written, self.model = description, write_model(description), model
        rows, built, prior = description.rows, self.written.model, self.written.prior
        self.shaped = self.written.noise if model.noise_formula or model.serial or model.is_proportional else None
        pooled = [factor for factor in self.written.factors if factor.parts]
        self.stretches = sorted(
            (FactorStretch(description, own, self.shaped) for own in pooled), key=lambda own: own.size
        )
        self.own_weights = np.ones(len(rows)) if rows.weights is None or self.shaped else rows.weights
        self.weights, self.response = self.own_weights, pytensor.shared(rows.y)
        # With these, the coefficients' spread depends so much on θ that one whitening cannot serve.
        has_learned_sd = not model.is_gaussian and any(block.scale for block in model.blocks)
        is_stretched = model.smooths or self.shaped or has_learned_sd
        self.coef_stretch = CoefficientStretch(prior, self.shaped) if prior and is_stretched else None
        effects = [part.effects for factor in pooled for part in factor.parts]
        self.head = [variable for variable in built.free_RVs if variable not in effects]
        self.counts = [_count(variable, built) for variable in self.head]
        self.size = sum(self.counts) + sum(own.size for own in self.stretches)
        self.variances, self.counts_jacobians = np.zeros(len(self.stretches)), np.array(1.0)
        self.walls: Walls | None = None
        self.function = self._compile()

    def _first_guesses(self, working: Working) -> tuple[list[np.ndarray], np.ndarray]:
        """Centres for the head, and a root.

        Where a column is far from zero, the posterior may have two modes. So one centre gives the columns independent
        effects of the size of the residuals, and the other does that for the columns made orthogonal.
        """
        rows, centres = self.description.rows, []
        coef, coef_root, spread = least_squares(self.model, rows, working.y, self.weights)
        typical = np.log(np.median(np.abs(coef)) + 1e-100) if len(coef) else 0.0
        if self.coef_stretch:
            coef, coef_root = np.zeros(len(coef)), np.eye(len(coef))
        log_sigma = np.log(spread) + (
            np.log(rows.weights).mean() / 2 if self.shaped and rows.weights is not None else 0
        )
        of_shape = {variable_name(name, ()): 0.0 for name in self.model.noise_shape}
        if self.model.is_proportional:
            of_shape[CV] = np.log(spread / np.sqrt(np.mean(rows.y**2)))
        if parameter := self.model.family.parameter:
            of_shape[parameter] = np.log(ROUGH_NU if self.model.family.has_sigma else spread**-2)
        row_sd = spread / np.sqrt(working.weights.mean())
        of_smooths = {variable_name(own.sd_name, ()): np.log(10 * row_sd / own.unit) for own in self.model.smooths}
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
        if not self.model.family.has_sigma and self.model.family.parameter:
            sigma = pt.sqrt(dispersion(self.model, self.description.rows, self.written.noise.parameter))
        residuals, found = self.response - self.written.plain_mean, []
        residuals -= sum(factor.term for factor in self.written.factors if not factor.parts)
        for own in self.stretches:
            found.append(own.effects(point[start : start + own.size], residuals, sigma))
            residuals, start = residuals - found[-1].term, start + own.size
        coef, of_coef = pieces.get("coef", pt.zeros(0)), pt.zeros(())
        if self.coef_stretch:
            coef, of_coef = self.coef_stretch.coefficients(coef, sigma)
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

    def _set_working(self, working: Working) -> None:
        """Give the stretches these rows. Each factor counts the `variances` of the later ones as more noise."""
        self.weights = self.own_weights * working.weights
        self.response.set_value(working.y)
        if self.coef_stretch:
            self.coef_stretch.set_rows(*weighted_rows(self.model, self.description.rows, working.y, self.weights))
        for at, own in enumerate(self.stretches):
            later = zip(self.stretches[at + 1 :], self.variances[at + 1 :])
            own.set_weights(
                self.weights / (1 + sum(variance * own.totals_with(other, self.weights) for other, variance in later))
            )

    def _evaluate(self, centre: np.ndarray, root: np.ndarray, t: np.ndarray) -> list[np.ndarray]:
        point = np.array(t, dtype=float)
        point[: len(centre)] = centre + root @ t[: len(centre)]
        return self.function(point, self.counts_jacobians)

    def _at_centre(self, peak: _Peak) -> list[np.ndarray]:
        return self._evaluate(peak.centre, peak.root, np.zeros(self.size))

    def _bind(self, centre: np.ndarray, root: np.ndarray) -> Gradient:
        """The density of a point that may leave out the last offsets, which are then zero."""

        def density(t: np.ndarray) -> tuple[float, np.ndarray]:
            whole = t if len(t) == self.size else np.pad(t, (0, self.size - len(t)))
            logp, gradient, *_ = self._evaluate(centre, root, whole)
            gradient[: len(centre)] = gradient[: len(centre)] @ root
            return float(logp), gradient[: len(t)]

        return density

    def _bind_for_climbing(self, centre: np.ndarray, root: np.ndarray) -> Gradient:
        density = self._bind(centre, root)
        return repelled(density, self.walls.seen_from(centre, root)) if self.walls else density

    def _flat_walls(self) -> Walls | None:
        """A stretch would bend them."""
        if self.stretches or self.coef_stretch or not self.model.names:
            return None
        start = sum(self.counts[: [own.name for own in self.head].index("coef")])
        return walls_of(self.model, self.description.rows, start, self.size)

    def _starts(self, working: Working) -> list[_Peak]:
        """Those at which the density is finite. The offsets of the smaller factors are whitened with the head."""
        self.variances = np.full(len(self.stretches), 1 / np.mean(self.own_weights * working.weights))
        self._set_working(working)
        n_head, (centres, root) = sum(self.counts), self._first_guesses(working)
        ends = n_head + np.cumsum([0, *(own.size for own in self.stretches[:-1])])
        n_offsets = max(end for end in ends if end <= max(n_head, _MOST_WHITENED)) - n_head
        root = linalg.block_diag(root, np.eye(n_offsets))
        starts = [_Peak(np.pad(centre, (0, n_offsets)), root, working) for centre in centres]
        return [own for own in starts if self.model.family.has_sigma or np.isfinite(self._at_centre(own)[0])]

    def _first_starts(self) -> list[_Peak]:
        """From least squares; for a Student-t also from a robust fit, which may lie in another mode."""
        model, rows = self.model, self.description.rows
        for trust in 0.5 ** np.arange(20):
            if starts := self._starts(first_working(model, rows, trust)):
                is_student = model.family.has_sigma and model.family.parameter
                return starts + (self._starts(robust_working(model, rows)) if is_student else [])
        raise ConvergenceError(
            f"No start was found at which the {model.link} link keeps every row's mean within the range of the "
            f'{model.family.name} family. Use link="{model.family.links[0]}".'
        )

    def _climbed(self, peak: _Peak) -> _Peak:
        self._set_working(peak.working)
        is_log = np.repeat([own.ndim != 1 for own in self.head], self.counts).astype(bool)
        is_log = np.pad(is_log, (0, len(peak.centre) - len(is_log)))
        return _Peak(*whitened_at_peak(self._bind_for_climbing, peak.centre, peak.root, is_log, rounds=6), peak.working)

    def _reweighted(self, peak: _Peak) -> _Peak:
        """Take the working rows at the peak, and climb again, until the two agree."""
        if self.model.is_gaussian or not (self.stretches or self.coef_stretch):
            return peak
        height = np.array(-np.inf)
        for _ in range(_MOST_REWEIGHTINGS):
            before, (height, _, values, self.variances) = height, self._at_centre(peak)
            if abs(height - before) < 0.3:
                break
            working = working_at(self.model, self.description.rows, values)
            if self.stretches:
                working = discounted(working, self.model, self.description.rows, self.stretches[-1].codes)
            moved = peak._replace(working=working)
            self._set_working(moved.working)
            if not np.isfinite(self._at_centre(moved)[0]):
                break
            peak = self._climbed(moved)
        return peak

    def _log_mass(self, peak: _Peak) -> float:
        """By Laplace's rule; or without Jacobians, the height."""
        self._set_working(peak.working)
        return self._at_centre(peak)[0] + (np.linalg.slogdet(peak.root)[1] if self.counts_jacobians else 0)

    def target(self, for_sampling: bool) -> Target:
        """The posterior to sample; or, with no Jacobians, the density whose peak is the MAP."""
        self.counts_jacobians = np.array(float(for_sampling))
        self.walls = self._flat_walls() if for_sampling else None
        peaks = [self._reweighted(self._climbed(start)) for start in self._first_starts()]
        peak = peaks[int(np.argmax(np.nan_to_num([self._log_mass(own) for own in peaks], nan=-np.inf)))]
        self._set_working(peak.working)
        if len(self.stretches) > 1:
            self.variances = self._at_centre(peak)[3]
            peak = self._climbed(peak)
        centre, root, _ = peak

        def parameters(points: np.ndarray) -> np.ndarray:
            return np.array([self._evaluate(centre, root, t)[2] for t in points])

        is_simple = not self.stretches and (self.model.is_gaussian or not self.coef_stretch)
        is_cheap = not self.model.is_gaussian and len(self.description.rows) * self.size < CHEAP_CELLS
        found = Target(self._bind(centre, root), self.size, parameters, np.linalg.slogdet(root)[1], is_simple, is_cheap)
        return drawn_in(found, self.walls.seen_from(centre, root)) if self.walls else found


def general_mode(description: Description, model: LinearLayout) -> Mode:
    values, rows = maximise(General(description, model).target(for_sampling=False)), description.rows
    squares = (rows.observed_means - LINKS[model.link].mean(fitted_function(model, rows, values[None])[:, 0])) ** 2
    return Mode(model, values, float(np.sum(squares if rows.weights is None else squares * rows.weights)))
