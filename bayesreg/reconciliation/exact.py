"""Level 1, with no sampling: the two densities, and the two optima."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from bayesreg.api.problem import CurveProblem, LinearProblem
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.reconciliation.report import Comparison
from bayesreg.results.route import Route, summarise
from bayesreg.twin.readable import log_densities
from bayesreg.twin.target import Target

_EPS = np.finfo(float).eps
_POINTS = 6
# A quadrature's normalising constant is good to about 1e-9, and some of PyMC's constants are single precision.
_CONSTANT_TOLERANCE = 1e-6


class ExactChecks:
    def __init__(self, problem: LinearProblem | CurveProblem, route: Route, rng: np.random.Generator) -> None:
        self.problem, self.route, self.rng = problem, route, rng
        self.names = route.model.parameter_names
        self.free = [at for at, name in enumerate(self.names) if name not in problem.chosen_scales()]
        lower, self.median, upper = summarise(route.parameters(), [0.25, 0.5, 0.75]).T[2:]
        self.spread = upper - lower

    def _rounding(self, points: np.ndarray) -> np.ndarray:
        """For each point, the length of the rounding error in its residuals, in units of σ."""
        summary, model = self.problem.origin.summary, self.problem.resolved
        raw = summary.norms()[1]
        size = 10 * raw[-1]
        if isinstance(self.problem, LinearProblem):
            columns = np.concatenate([[summary.totals.sum() ** 0.5] * self.problem.resolved.intercept, raw[:-1]])
            size = raw[-1] + np.abs(points[:, : len(model.names)]) @ columns
        own = np.abs(points[:, self.free]) / self.spread[self.free]
        return _EPS * (size / self.route.scale_draws("sigma", points) + own.max(axis=1))

    def _tolerance(self, points: np.ndarray, logp: np.ndarray) -> float:
        degrees = math.sqrt(self.problem.origin.summary.n) + math.sqrt(points.shape[1])
        return float(1e-9 + np.max(1e-14 * np.abs(logp) + 8 * degrees * self._rounding(points)))

    def _scattered(self) -> np.ndarray:
        """Posterior draws; for a linear model, half of them with coefficients three times as far out."""
        points = self.route.draws(_POINTS, self.rng)
        if isinstance(self.route, LinearPosterior):
            size = len(self.names) - len(self.route.model.reported_scales)
            points[::2, :size] += 2 * (points[::2, :size] - self.median[:size])
        return points

    def densities(self, target: Target) -> Iterator[Comparison]:
        problem, route, points = self.problem, self.route, self._scattered()
        probes = self.rng.standard_normal((_POINTS // 2 if target.plain else 0, target.size))
        extra = np.tile(self.median, (len(probes), 1))
        extra[:, self.free] = target.parameters(probes)
        every = log_densities(problem.for_twin(), problem.dataset.rows, np.vstack([points, extra])[:, self.free])
        twin, by_row = every[:_POINTS], every[_POINTS:]
        if isinstance(route, LinearPosterior):
            direct, constant = route.log_density(points), route.log_normaliser
        else:
            fit = problem.curve_fit(priors=True)  # type: ignore[union-attr]
            direct, constant = (
                fit.log_joint(points[:, : len(route.model.names)], route.scale_draws("sigma", points)),
                0.0,
            )
            defined = np.isfinite(direct) | np.isfinite(twin)
            points, direct, twin = points[defined], direct[defined], twin[defined]
        allowed = self._tolerance(points, twin)
        yield _constant_gap("log density", direct, twin, allowed)
        found = float(np.mean(twin - direct))
        name = "log evidence" if isinstance(route, LinearPosterior) and not route.model.improper_priors else "constant"
        yield Comparison(1, name, "the model", constant, found, abs(found - constant), allowed + _CONSTANT_TOLERANCE)
        if target.plain:
            density = target.plain()
            compressed = np.array([density(probe)[0] for probe in probes])
            yield _constant_gap("compressed density", by_row, compressed, self._tolerance(extra, by_row))

    def optimum(self, label: str, priors: bool) -> Iterator[Comparison]:
        spread: dict[str, Any] = dict(zip(self.names, self.spread))
        try:
            direct = self.problem.direct_mode(priors)
            near = None
            if isinstance(self.problem, CurveProblem):
                # In the same basin, but far enough off that PyMC has to find the peak for itself.
                size = len(direct.model.names)
                near = direct.values[:size] + 0.2 * (self.route.draws(1, self.rng)[0, :size] - direct.values[:size])
            twin = self.problem.twin_mode(priors, near)
        except (InputError, ConvergenceError) as error:
            yield Comparison(1, label, "", note=str(error).split(". ")[0].rstrip(".") + ".")
            return
        rounding = 100 * float(self._rounding(self.median[None])[0])
        for name, one, other in zip(direct.model.parameter_names, direct.values, twin.values):
            # A scale that the evidence fixed, or a coefficient that it switched off, has no range to speak of.
            unit = spread[name] if spread[name] > 1e-4 * abs(one - self.median[self.names.index(name)]) else abs(one)
            yield Comparison(1, label, name, one, other, abs(one - other) / (unit or 1), 1e-6 + rounding)


def _constant_gap(label: str, one: np.ndarray, other: np.ndarray, allowed: float) -> Comparison:
    """The two should differ by a constant, so compare their rise between the two points that agree least."""
    low, high = np.argmin(other - one), np.argmax(other - one)
    rises = one[high] - one[low], other[high] - other[low]
    return Comparison(1, label, f"{len(one)} points", *rises, float(np.ptp(other - one)), allowed)
