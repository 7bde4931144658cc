"""Level 1, with no sampling: the two densities, and the two optima."""

import math
from collections.abc import Iterator

import numpy as np

from bayesreg.api.curve_problem import CurveProblem
from bayesreg.api.problem import Problem
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.model.layout import LinearLayout
from bayesreg.model.noise import RHO
from bayesreg.reconciliation.comparison import Comparison, first_sentence, high_or_low
from bayesreg.results.route import Route, summarise
from bayesreg.twin.description import covariance_matrix
from bayesreg.twin.noise_draws import noise_sds
from bayesreg.twin.readable import log_densities
from bayesreg.twin.searching import own_minima
from bayesreg.twin.target import Target
from bayesreg.twin.working import dispersion, working_at

_EPS = np.finfo(float).eps
_POINTS = 6
# Some of PyMC's constants are single precision.
_CONSTANT_TOLERANCE = 1e-6
# Rounding may excuse a larger gap, but it would then hide a prior that is off by 0.1%.
_MEANINGFUL_LOG_GAP = 2e-4
_MEANINGFUL_SHIFT = 0.01
# Two searches may stop at different places on one plateau.
_HIGHER_MODE = 2.0
_TOO_MUCH_ROUNDING = (
    "Rounding is too large here to tell whether the two sides are the same model. Subtract a round number from a "
    "response or a predictor that is far from zero, and use poly(x, 3) in place of raw powers."
)
_HUGE_TERMS = "The counts, or the family's own parameter, are so large that rounding hides whether the densities agree."


class ExactChecks:
    def __init__(self, problem: Problem, route: Route, rng: np.random.Generator) -> None:
        self.problem, self.route, self.rng = problem, route, rng
        self.names = route.model.parameter_names
        self.free = [at for at, name in enumerate(self.names) if name not in route.model.printed_evidence_names]
        lower, self.median, upper = summarise(route.parameters(), [0.25, 0.5, 0.75]).T[2:]
        self.spread = upper - lower

    def _size_of_predictor(self, points: np.ndarray) -> np.ndarray:
        """In a family with no σ: the length of the predictor's terms, each row in units of its working sd."""
        model, rows, name = self.route.model, self.problem.dataset.rows, self.route.model.family.parameter
        working = working_at(model, rows, self.median)
        variance = dispersion(model, rows, model.printed_theta(points)[name]) if name else 1.0
        terms = 10 * np.abs(working.y)[:, None]
        if isinstance(model, LinearLayout):
            design = np.column_stack([np.ones((len(rows), int(model.intercept))), rows.X])
            terms = np.abs(working.y)[:, None] + np.abs(design) @ np.abs(points[:, : len(model.names)]).T
        return np.sqrt(working.weights @ terms**2 / variance)

    def _rounding_in_log_gammas(self, points: np.ndarray) -> np.ndarray:
        """A large count, or a large parameter of a continuous family, makes large terms that all but cancel."""
        model, rows = self.route.model, self.problem.dataset.rows
        sizes = np.zeros((len(points), len(rows)))
        if model.family.is_discrete:
            sizes += rows.y if rows.trials is None else rows.trials
        elif model.family.parameter:
            sizes += model.printed_theta(points)[model.family.parameter][:, None]
        return 4 * _EPS * (sizes * np.log1p(sizes)).sum(axis=1)

    def _rounding(self, points: np.ndarray) -> np.ndarray:
        """For each point, the length of the rounding error in its residuals, in units of σ."""
        summary, model = self.problem.origin.summary, self.problem.resolved
        own = np.abs(points[:, self.free]) / self.spread[self.free]
        if not model.family.has_sigma:
            return _EPS * (self._size_of_predictor(points) + own.max(axis=1))
        raw = summary.norms()[1]
        size = 10 * raw[-1]
        if isinstance(model, LinearLayout):
            columns = np.concatenate([[summary.total**0.5] * model.intercept, raw[:-1]])
            size = raw[-1] + np.abs(points[:, : len(model.names)]) @ columns
        theta, rows = model.printed_theta(points), self.problem.dataset.rows
        is_changing = model.noise_formula or model.is_proportional
        sigma = noise_sds(model, rows, points, None, rows.y[:, None]).min(axis=0) if is_changing else theta["sigma"]
        # A correlation near 1 magnifies the errors, and loses digits of its own.
        fresh = 1 - theta[RHO] ** 2 if model.serial else 1.0
        return _EPS * (size / sigma / np.sqrt(fresh) + own.max(axis=1) + (1 - fresh) / fresh)

    def _rounding_in_groups(self, points: np.ndarray) -> np.ndarray:
        """What a log density loses to a correlation near 1, and to the cross-products of several factors."""
        model, error = self.route.model, np.zeros(len(points))
        theta = model.printed_theta(points)
        for grouping in model.pooled:
            for covariance in grouping.design.covariances:
                correlations = covariance_matrix(covariance, theta | dict.fromkeys(covariance.sds, 1.0))
                error += 4 * _EPS * grouping.n_effects / np.maximum(np.linalg.eigvalsh(correlations)[..., 0], _EPS)
        if isinstance(self.route, LinearPosterior) and self.route.solver.uses_cross_products:
            error += 10 * self.route.rounding
        return error

    def _tolerance(self, points: np.ndarray, logp: np.ndarray) -> float:
        degrees = math.sqrt(self.problem.origin.summary.n) + math.sqrt(points.shape[1])
        rounding = 1e-14 * np.abs(logp) + 8 * degrees * self._rounding(points) + self._rounding_in_groups(points)
        return float(1e-9 + np.max(rounding + self._rounding_in_log_gammas(points)))

    def _scattered(self) -> np.ndarray:
        """Posterior draws; for a linear model, half of them with coefficients three times as far out."""
        points = self.route.draws(_POINTS, self.rng)
        if isinstance(self.route, LinearPosterior):
            size = self.route.model.theta_start
            points[::2, :size] += 2 * (points[::2, :size] - self.median[:size])
        return points

    @property
    def log_rounding(self) -> float:
        """What rounding can do to a log density near the peak."""
        return self._tolerance(self.median[None], np.zeros(1))

    def densities(self, target: Target) -> Iterator[Comparison]:
        points = self._scattered()
        probes = self.rng.standard_normal((_POINTS // 2 if target.plain else 0, target.size))
        extra = np.tile(self.median, (len(probes), 1))
        if target.plain:
            extra[:, self.free] = target.parameters(probes)
        every = log_densities(self.problem.description(), np.vstack([points, extra])[:, self.free])
        direct, twin, by_row = self.problem.log_joint(points), every[:_POINTS], every[_POINTS:]
        # Laplace's draws may fall where the curve is undefined.
        defined = np.isfinite(direct) | np.isfinite(twin)
        points, direct, twin = points[defined], direct[defined], twin[defined]
        allowed = self._tolerance(points, twin)
        has_huge_terms = (self._rounding_in_log_gammas(points) > _MEANINGFUL_LOG_GAP).any()
        doubt = _HUGE_TERMS if has_huge_terms else _TOO_MUCH_ROUNDING
        same = _same_shape("log density", "the direct log density", direct, twin, allowed)
        yield same.doubted_past(_MEANINGFUL_LOG_GAP, doubt)
        gap = float(np.mean(direct - twin))
        yield (
            Comparison(
                1, "constant", "the log density", direct.mean(), twin.mean(), abs(gap), allowed + _CONSTANT_TOLERANCE
            )
            .judged(f"Beside PyMC's, the direct log density is {abs(gap):.3g} {high_or_low(gap)}.")
            .doubted_past(_MEANINGFUL_LOG_GAP, doubt)
        )
        if target.plain:
            density = target.plain()
            compressed = np.array([density(probe)[0] for probe in probes])
            allowed = self._tolerance(extra, by_row)
            same = _same_shape("compressed density", "the log density that NUTS runs on", compressed, by_row, allowed)
            yield same.doubted_past(_MEANINGFUL_LOG_GAP, doubt)

    def best_mode(self) -> Iterator[Comparison]:
        """The twin searches for itself, under the user's own priors. The noise is held at the direct side's."""
        if not isinstance(problem := self.problem, CurveProblem):
            return
        direct, size = problem.survey.as_given.values, len(problem.resolved.names)
        found = own_minima(problem.as_given, problem.dataset.rows, np.empty((0, size)))
        points = np.vstack([direct, np.column_stack([found, np.tile(direct[size:], (len(found), 1))])])
        heights = np.nan_to_num(log_densities(problem.description_as_given(), points), nan=-np.inf)
        best = int(heights.argmax())
        gap, where = heights[best] - heights[0], zip(problem.resolved.names[:8], points[best])
        yield Comparison(1, "best mode", "the log density", heights[0], heights[best], gap, _HIGHER_MODE).judged(
            f"The direct side is in a poorer mode. PyMC's log density is {gap:.3g} higher at "
            f"{', '.join(f'{name} = {value:.4g}' for name, value in where)}. Give that as the start."
        )

    def optimum(self, label: str, priors: bool) -> Iterator[Comparison]:
        """Skipped only if the optimum does not exist. One that a side fails to find is unresolved."""
        blank = Comparison(1, label, "")
        try:
            direct = self.problem.direct_mode(priors)
            self.problem.require_twin_mode(priors)
        except InputError as error:
            yield blank.skipped(first_sentence(error))
            return
        except ConvergenceError as error:
            yield blank.unresolved(f"The direct side could not find the {label}. {first_sentence(error)}")
            return
        near = None
        if isinstance(self.problem, CurveProblem):
            # In the same basin, but far enough off that PyMC has to find the peak for itself.
            size, near = len(direct.model.names), direct.values.copy()
            reach = 0.1 * np.minimum(self.spread, np.abs(near) / 10)[:size]
            near[:size] += np.clip(self.median[:size] - near[:size] + reach / 2, -reach, reach)
            near[:size] = np.clip(near[:size], *np.array(self.problem.resolved.bounds).T)
        try:
            twin = self.problem.twin_mode(priors, near)
        except (InputError, ConvergenceError) as error:
            yield blank.unresolved(f"PyMC could not find the {label}. {first_sentence(error)}")
            return
        allowed = 1e-6 + 100 * float(self._rounding(self.median[None])[0])
        position = {name: at for at, name in enumerate(self.names)}
        for name, one, other in zip(direct.model.parameter_names, direct.values, twin.values):
            spread, median = self.spread[position[name]], self.median[position[name]]
            if name in direct.model.noise_scales and direct.model.is_proportional:
                # Either may be zero at the optimum, where only its square is well determined.
                spread = max(spread, spread**2 / (one + other + 1e-300))
            # A scale that the evidence fixed, or a coefficient that it switched off, has no range to speak of.
            unit = spread if spread > 1e-4 * abs(one - median) else abs(one)
            yield (
                Comparison(1, label, name, one, other, abs(one - other) / (unit or 1), allowed)
                .judged(
                    f"Beside PyMC's, the direct {label} of {name} is {abs(one - other):.3g} {high_or_low(one - other)}."
                )
                .doubted_past(_MEANINGFUL_SHIFT, _TOO_MUCH_ROUNDING)
            )


def _same_shape(label: str, subject: str, own: np.ndarray, by_row: np.ndarray, allowed: float) -> Comparison:
    """Two log densities should differ by a constant, so compare their rise between the points that agree least."""
    ends = np.argmin(by_row - own), np.argmax(by_row - own)
    low, high = sorted(ends, key=lambda at: by_row[at])
    rise, expected = own[high] - own[low], by_row[high] - by_row[low]
    gap = float(np.ptp(by_row - own))
    finding = (
        f"Between two points, {subject} rises by {gap:.3g} {'more' if rise > expected else 'less'} than that of "
        f"the PyMC model, where {allowed:.2g} is allowed."
    )
    return Comparison(1, label, f"{len(own)} points", rise, expected, gap, allowed).judged(finding)
