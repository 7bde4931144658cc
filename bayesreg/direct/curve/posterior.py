"""The direct posterior of a curve: Laplace's if it passes its test, and otherwise weighted draws from each basin."""

import contextlib
import math

import numpy as np
from scipy import special

from bayesreg.direct.curve.coordinates import Coordinates
from bayesreg.direct.curve.survey import Basin, Survey
from bayesreg.direct.curve.weighted import LEAST_WEIGHT, WeightedDraws, held_as_draws
from bayesreg.direct.families.draws import FamilyDraws
from bayesreg.direct.families.tails import degrees_of_freedom
from bayesreg.direct.integrators.importance import PROMISED_ERROR
from bayesreg.direct.integrators.peak import Peak, climb
from bayesreg.direct.integrators.repeats import Checked, integrate_checked
from bayesreg.direct.integrators.sobol import power_of_two
from bayesreg.errors import ConvergenceError
from bayesreg.model.layout import Layout
from bayesreg.results.regions import shares_note

# Points times rows: as many as are quick, and as many as are worth waiting for.
_QUICK_CELLS, _MOST_CELLS = 2e6, 3e8


def _peaks(space: Coordinates) -> list[Peak]:
    """From the one with the most mass."""
    found: list[Peak] = []
    rounding = 1e-13 * len(space.fit.rows) + math.sqrt(space.fit.rounding * len(space.fit.rows)) / space.mode.sigma
    for mode in space.basin.peaks:
        with contextlib.suppress(ConvergenceError):
            peak = climb(space.log_density, space.of(mode), rounding, 1e-2)
            found += [peak] if all(map(peak.is_apart_from, found)) else []
    # At a kink or a step there may be no peak to climb to, but the integrator needs only a place to begin.
    start = space.of(space.mode)
    fallback = Peak(start, float(space.log_density(list(start[:, None]))[0]), np.eye(len(start)))
    if not found and not math.isfinite(fallback.height):
        raise ConvergenceError("The posterior's density is not finite beside its mode. Give firmer priors or bounds.")
    return sorted(found, key=lambda peak: -peak.log_mass) or [fallback]


def _integrate(basin: Basin, has_moments: np.ndarray, is_main: bool) -> Checked:
    space, n = Coordinates(basin), len(basin.peaks[0].fit.rows)
    # In other families no parameter is integrated out in closed form, so as even a result takes more points.
    least = power_of_two(_QUICK_CELLS / n, 512, 4096 if space.fit.model.is_gaussian else 8192) if is_main else 512
    return integrate_checked(
        space.log_density,
        _peaks(space),
        space.with_parameters,
        has_moments,
        least,
        power_of_two(_MOST_CELLS / n, 2048, 1 << 16),
    )


def by_weights(survey: Survey, printed: Layout) -> WeightedDraws:
    """`printed` is the layout that the user sees, which is not the curve's if a linear model was written as one."""
    model, basins = survey.fit.model, survey.basins
    df = degrees_of_freedom(model, survey.fit.rows, sum(not prior.proper for prior in model.priors))
    has_moments = np.array([prior.proper or df > 4 for prior in model.priors] + [df > 4] * len(model.theta_names))
    guessed = special.softmax([basin.peaks[0].log_mass for basin in basins])
    pieces = [_integrate(basin, has_moments, share > 0.1) for basin, share in zip(basins, guessed)]
    logs = np.array([piece.log_integral for piece in pieces])
    shares = special.softmax(logs)
    error = math.sqrt(shares @ np.array([piece.error for piece in pieces]) ** 2)
    if not error <= PROMISED_ERROR:
        raise ConvergenceError(
            f"The posterior is so irregular that weighted draws still have an error of {error:.2g} sd. Use br.sample, "
            "or give firmer priors to the parameters that the data say little about."
        )
    weights = np.concatenate([share * piece.weights for share, piece in zip(shares, pieces)])
    values, used = np.concatenate([piece.values for piece in pieces]), weights > LEAST_WEIGHT
    notes = [*shares_note(model, [basin.region for basin in basins], shares), held_as_draws(weights[used], error)]
    weights = weights[used] / weights[used].sum()
    kind = WeightedDraws if model.is_gaussian else FamilyDraws
    return kind(printed, values[used], weights, float(special.logsumexp(logs)), df, error, notes)
