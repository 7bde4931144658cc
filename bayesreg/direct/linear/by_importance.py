"""The posterior of θ by weighted points, for any number of members."""

import math
from functools import partial

import numpy as np

from bayesreg.direct.integrators.importance import PROMISED_ERROR, WANTED_ERROR, Integration
from bayesreg.direct.integrators.peak import Peak, climb_from_each
from bayesreg.direct.integrators.points import Error, WeightedPoints, resampled
from bayesreg.direct.integrators.proposal import Proposal
from bayesreg.direct.integrators.sobol import power_of_two
from bayesreg.direct.linear.propriety import Tails
from bayesreg.direct.linear.space import OrthogonalSpace, ThetaSpace
from bayesreg.direct.linear.starts import starts_of
from bayesreg.direct.linear.weighing import OnPoints
from bayesreg.direct.solvers.components import Components
from bayesreg.direct.solvers.form import Query
from bayesreg.direct.terms.groups import theta_values
from bayesreg.direct.theta import Theta
from bayesreg.errors import ConvergenceError
from bayesreg.model.layout import LinearLayout

# In the units of a solver's cost: about 50 µs a point.
_COSTLY = 5e4
_PROBED_LEVELS = 48
_MIXTURE_ERROR = 0.008
# From here on, a mixture may use all of the promised error that the points leave.
_MANY_COMPONENTS = 2048
_MOST_ERROR_IN_AN_SD = 0.15
_LEAST_WEIGHT = 1e-100


def _peaks(space: ThetaSpace) -> list[Peak]:
    """Those that may hold any mass, from the one that holds most."""
    starts = starts_of(space)
    rounding = space.solver.rounding(space.theta(list(starts[0])))
    best, *others = sorted(climb_from_each(space.log_density, starts, rounding, 1e-2), key=lambda own: -own.log_mass)
    found = [best]
    for peak in others:
        if peak.log_mass > best.log_mass - 12 and all(map(peak.is_apart_from, found)):
            found.append(peak)
    return found


def _integrations(space: ThetaSpace, most: int) -> list[tuple[ThetaSpace, Integration]]:
    """In each system of coordinates, from the most promising.

    Where the columns of a covariance are correlated, its likelihood is simplest for columns made orthogonal, and its
    prior for the columns as they are. Which matters more depends on the data.
    """
    spaces = [space, orthogonal] if (orthogonal := OrthogonalSpace(space.solver, space.model)).bases else [space]
    found = [(own, Integration(own.log_density, _peaks(own), space.solver.cost > _COSTLY, most)) for own in spaces]
    return sorted(found, key=lambda pair: -pair[1].sample.effective)


def _subject(model: LinearLayout) -> str:
    return "the sds and the noise's shape" if model.has_noise_shape else "the sds and correlations"


def _require_accurate(model: LinearLayout, error: Error, sample: WeightedPoints, most_in_an_sd: float) -> None:
    if not (error.of_means <= WANTED_ERROR and error.of_sds <= most_in_an_sd):
        cure = "Give firmer priors,"
        if model.correlations:
            cure = (
                "Centre any column whose slope varies, and write poly(x, 2) for its powers; or give firmer priors, "
                "such as LKJ(2);"
            )
        raise ConvergenceError(
            f"With {len(sample):,} weighted points, the posterior of {_subject(model)} still has an error of "
            f'{max(error):.2g} sd. {cure} or use priors="evidence" or br.sample.'
        )


class ByImportance(OnPoints):
    """θ has many weighted points, since each takes only the marginal likelihood. The mixture has just enough."""

    def __init__(self, space: ThetaSpace, tails: Tails) -> None:
        self.tails, cost = tails, space.solver.cost
        most = power_of_two(1e11 / cost, 4096, 1 << 18)
        for self.space, integration in _integrations(space, most):
            # The mixture owes nothing to how θ is printed, so that shifting a column changes no prediction.
            self.sample, error = integration.until_accurate(partial(self._watched, printed=False), most)
            if error.of_means <= WANTED_ERROR and error.of_sds <= _MOST_ERROR_IN_AN_SD:
                break
        _require_accurate(space.model, error, self.sample, _MOST_ERROR_IN_AN_SD)
        self.log_normaliser, self.values = self.sample.log_integral, self._values(self.sample, printed=False)
        self.components, self.weights, of_mixture = self._mixture(power_of_two(1e7 / cost, 64, 256), error)
        for_printing, of_printed = self.sample, error
        if any(grouping.centres.any() for grouping in space.model.pooled):
            # Far from its centre, a correlation is all but ±1, and its tiny sd comes from rare values.
            for_printing, of_printed = integration.until_accurate(partial(self._watched, printed=True), most // 4)
            _require_accurate(space.model, of_printed, for_printing, math.inf)
        self.printed, self.printed_weights = self._values(for_printing, printed=True), for_printing.weights
        of_means = max(math.hypot(error.of_means, of_mixture.of_means), of_printed.of_means)
        of_sds = max(math.hypot(error.of_sds, of_mixture.of_sds), of_printed.of_sds)
        self.error = max(of_means, min(of_sds, PROMISED_ERROR))
        self.notes = [
            f"{_subject(space.model).capitalize()} are integrated out over {len(self.sample):,} weighted points, which "
            f"leaves an error of up to {self.error:.2g} sd in a mean."
        ]
        if of_sds > PROMISED_ERROR:
            self.notes.append(f"Some parameters have long tails, so their sds may be off by up to {of_sds:.1%}.")

    def _watched(self, sample: WeightedPoints, printed: bool) -> np.ndarray:
        return self._with_sds(self._values(sample, printed))

    def _values(self, sample: WeightedPoints, printed: bool) -> dict[str, np.ndarray]:
        """A point with no weight may be so far out that its values overflow, so it stands at the heaviest."""
        points = np.where(sample.weights > _LEAST_WEIGHT, sample.points, sample.points[:, [sample.weights.argmax()]])
        values = theta_values(self.space.model, self.space.theta(list(points)), printed)
        names = self.space.model.printed_theta_names if printed else self.space.names
        return {name: np.asarray(values[name]) for name in names}

    def _with_sds(self, by_name: dict[str, np.ndarray]) -> np.ndarray:
        """A row for each member whose sd exists."""
        rows = [values for name, values in by_name.items() if self.tails.order(name) > 2]
        return np.reshape(rows, (len(rows), len(next(iter(by_name.values())))))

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
            tame = np.clip(scores, -2.5, 2.5)
            features = [
                scores,
                scores[first] * scores[second],
                tame * tame * tame,
                np.square(tame * tame),
                with_sds,
                with_sds**2,
            ]
        return self.sample.balanced(points, np.vstack(features))

    def _mixture(self, count: int, of_sample: Error) -> tuple[Components, np.ndarray, Error]:
        """The first points, in two halves that each have θ's own moments. They double until the halves agree."""
        probes, room = Query.joined(self._probes()), math.sqrt(PROMISED_ERROR**2 - of_sample.of_means**2)
        while count < len(self.sample):
            first, second = self._balanced(slice(0, count // 2)), self._balanced(slice(count // 2, count))
            components, weights = self.components_at((first + second) / 2)
            gap = ((first - second) / 2)[(first + second) / 2 > _LEAST_WEIGHT]
            error = _disagreement(*components.moments(probes), weights, gap)
            if max(error) < _MIXTURE_ERROR or (count >= _MANY_COMPONENTS and error.of_means < room):
                return components, weights, error
            count *= 2
        return *self.components_at(self.sample.weights), Error(0.0, 0.0)

    def components_at(self, weights: np.ndarray) -> tuple[Components, np.ndarray]:
        """Less the points that have no weight."""
        used = np.flatnonzero(weights > _LEAST_WEIGHT)
        return Components(self.space.solver, self.space.theta(list(self.sample.points[:, used])), len(used)), weights[
            used
        ]

    def draw(self, n: int, rng: np.random.Generator) -> Theta:
        """Each distinct point needs a factorisation, so where those are costly the draws share fewer points."""
        count = power_of_two(5e9 / self.space.solver.cost, 256, len(self.sample))
        weights = self._balanced(slice(0, count)) if count < len(self.sample) else self.sample.weights
        return self.space.theta(list(self.sample.points[:, resampled(weights, n, rng)]))


def _disagreement(mean: np.ndarray, variance: np.ndarray, weights: np.ndarray, signed: np.ndarray) -> Error:
    """Half the largest gaps between the two halves of a mixture, whose weights are `weights` ± `signed`."""
    gaps = mean - (mean @ weights)[:, None]
    squares = variance + gaps**2
    spread = squares @ weights + 1e-300
    return Error(np.abs(gaps @ signed / np.sqrt(spread)).max(), np.abs(squares @ signed / spread).max() / 2)


def rough_points(space: ThetaSpace) -> WeightedPoints:
    """A few, with no promise on their error."""
    proposal = Proposal.around(space.log_density, _peaks(space))
    return WeightedPoints.of(space.log_density, proposal.points(0, power_of_two(1e7 / space.solver.cost, 64, 1024)))
