"""The posterior of θ by weighted points, for any number of members."""

import math
from collections.abc import Sequence

import numpy as np

from bayesreg.direct.integrators.importance import WANTED_ERROR, Integration
from bayesreg.direct.integrators.peak import Peak, climb
from bayesreg.direct.integrators.points import Error, WeightedPoints, resampled
from bayesreg.direct.integrators.proposal import Proposal
from bayesreg.direct.linear import landmarks
from bayesreg.direct.linear.propriety import Tails
from bayesreg.direct.linear.space import ThetaSpace
from bayesreg.direct.linear.weighing import Weighing
from bayesreg.direct.marginals import WeightedMarginals
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.solvers.form import Query
from bayesreg.direct.terms.groups import theta_values
from bayesreg.errors import ConvergenceError
from bayesreg.results.route import Marginals

# In the units of a solver's cost: about 50 µs a point.
_COSTLY = 5e4
_PROBED_LEVELS = 48
_MIXTURE_ERROR = 0.008
_LEAST_WEIGHT = 1e-100


def _power_of_two(wanted: float, least: int, most: int) -> int:
    return 2 ** round(math.log2(min(max(wanted, least), most)))


def _log_mass(peak: Peak) -> float:
    return peak.height - np.linalg.slogdet(peak.curvature + 0.05 * np.eye(len(peak.point)))[1] / 2


def _main_peak(space: ThetaSpace) -> Peak:
    starts = landmarks.starts(space)
    rounding = space.solver.rounding(space.theta(list(starts[0])))
    best, *others = sorted((climb(space.log_density, x, rounding, 1e-2) for x in starts), key=_log_mass, reverse=True)
    for other in others:
        gap = other.point - best.point
        if (
            min(gap @ best.curvature @ gap, gap @ other.curvature @ gap) > 25
            and _log_mass(other) > _log_mass(best) - 12
        ):
            raise ConvergenceError(
                "The posterior has two separate modes: one follows the data, and one follows the coefficients' priors, "
                "which conflict with the data. Check those priors' means, or widen them."
            )
    return best


class ByImportance(Weighing):
    """θ has many weighted points, since each takes only the marginal likelihood. The mixture has just enough."""

    method = "importance"

    def __init__(self, space: ThetaSpace, tails: Tails) -> None:
        self.space, self.tails, cost = space, tails, space.solver.cost
        integration = Integration(
            space.log_density, _main_peak(space), cost > _COSTLY, _power_of_two(1e11 / cost, 4096, 1 << 18)
        )
        # The mixture owes nothing to how θ is printed, so that shifting a column changes no prediction.
        self.sample, error = integration.until_accurate(lambda own: self._with_sds(self._values(own, printed=False)))
        self.log_normaliser, self.values = self.sample.log_integral, self._values(self.sample, printed=False)
        self.components, self.weights, mixture_error = self._mixture(_power_of_two(1e7 / cost, 64, 256))
        self.for_printing, self.printed = self.sample, self.values
        if any(grouping.centres.any() for grouping in space.model.pooled):
            self.for_printing, more = integration.until_accurate(
                lambda own: self._with_sds(self._values(own, printed=True))
            )
            self.printed, error = self._values(self.for_printing, printed=True), Error(*map(max, error, more))
        self.error = math.hypot(max(error.of_means, min(error.of_sds, WANTED_ERROR)), mixture_error)
        self.notes = [
            f"The sds and correlations are integrated out over {len(self.sample):,} weighted points, which leaves an "
            f"error of up to {self.error:.2g} sd in a mean."
        ]
        if error.of_sds > WANTED_ERROR:
            self.notes.append(f"Some have long tails, so their own sds may be off by up to {error.of_sds:.0%}.")

    def _values(self, sample: WeightedPoints, printed: bool) -> dict[str, np.ndarray]:
        """A point with no weight may be so far out that its values overflow, so it stands at the heaviest."""
        points = np.where(sample.weights > _LEAST_WEIGHT, sample.points, sample.points[:, [sample.weights.argmax()]])
        values = theta_values(self.space.model, self.space.theta(list(points)), printed)
        return {name: np.asarray(values[name]) for name in self.space.names}

    def _with_sds(self, by_name: dict[str, np.ndarray]) -> np.ndarray:
        """A row for each member whose sd exists."""
        rows = [values for name, values in by_name.items() if self.tails.order(name) > 2]
        return np.reshape(rows, (len(rows), len(by_name[self.space.names[0]])))

    def _probes(self) -> list[Query]:
        """The coefficients, and for each factor the effects of a few levels and of a new one."""
        form = self.space.solver.form
        queries = [form.coefficients]
        for grouping in form.model.groupings:
            codes = np.unique(np.linspace(0, len(grouping.levels) - 1, _PROBED_LEVELS).astype(int))
            queries.append(form.effects(grouping, codes if grouping.is_fixed else np.append(codes, -1)))
        return queries

    def _balanced(self, points: slice) -> np.ndarray:
        """Weights with which these points alone have the moments of θ: as many as their number can bear."""
        scores, with_sds = self.sample.scores, self._with_sds(self.values)
        first, second = np.triu_indices(len(scores))
        features = [scores, scores**2, with_sds**2]
        if points.stop - points.start >= 4 * (len(first) + 3 * len(scores)):
            features = [scores, scores[first] * scores[second], with_sds, with_sds**2]
        return self.sample.balanced(points, np.vstack(features))

    def _mixture(self, count: int) -> tuple[Components, np.ndarray, float]:
        """The first points, in two halves that each have θ's own moments. They double until the halves agree."""
        probes = Query.joined(self._probes())
        while count < len(self.sample):
            first, second = self._balanced(slice(0, count // 2)), self._balanced(slice(count // 2, count))
            components, weights = self.components_at(np.append(first, second) / 2)
            error = _disagreement(*components.moments(probes), weights, int(np.sum(first / 2 > _LEAST_WEIGHT)))
            if error < _MIXTURE_ERROR:
                return components, weights, error
            count *= 2
        return *self.components_at(self.sample.weights), 0.0

    def components_at(self, weights: np.ndarray) -> tuple[Components, np.ndarray]:
        """For weights of the first points, less those that have none."""
        used = np.flatnonzero(weights > _LEAST_WEIGHT)
        return Components(self.space.solver, self.space.theta(list(self.sample.points[:, used])), len(used)), weights[
            used
        ]

    def marginal(self, name: str) -> Marginals:
        order = self.tails.order(name)
        return WeightedMarginals(
            self.printed[name][None], self.for_printing.weights, order, is_positive=order < math.inf
        )

    def draw(self, n: int, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """Each distinct point needs a factorisation, so where those are costly the draws share fewer points."""
        count = _power_of_two(5e9 / self.space.solver.cost, 256, len(self.sample))
        weights = self._balanced(slice(0, count)) if count < len(self.sample) else self.sample.weights
        return list(self.sample.points[:, resampled(weights, n, rng)])


def _disagreement(mean: np.ndarray, variance: np.ndarray, weights: np.ndarray, split: int) -> float:
    """Half the largest gap between two halves of a mixture: in a mean, in sds, or relatively in an sd."""
    gaps = mean - (mean @ weights)[:, None]
    squares, signed = variance + gaps**2, np.where(np.arange(len(weights)) < split, weights, -weights)
    spread = squares @ weights + 1e-300
    return float(max(np.abs(gaps @ signed / np.sqrt(spread)).max(), np.abs(squares @ signed / spread).max() / 2))


def rough_points(space: ThetaSpace) -> WeightedPoints:
    """A few, with no promise on their error."""
    proposal = Proposal.around(space.log_density, _main_peak(space))
    return WeightedPoints.of(space.log_density, proposal.points(0, _power_of_two(1e7 / space.solver.cost, 64, 1024)))
