"""The direct posterior: points from the closed form, weighed against the true density."""

import contextlib
import math
from collections.abc import Sequence

import numpy as np

from bayesreg.direct.curve.weighted import LEAST_WEIGHT, held_as_draws
from bayesreg.direct.families.draws import FamilyDraws
from bayesreg.direct.generalised.centring import (
    ROUNDING,
    WANTED_SPREAD,
    Approximation,
    accurate_enough,
    centred,
    no_direct_route,
    with_outposts,
)
from bayesreg.direct.generalised.density import Density, Frame
from bayesreg.direct.generalised.design import FEW, largest_factor
from bayesreg.direct.generalised.effects import drawn_effects
from bayesreg.direct.generalised.modes import find_modes
from bayesreg.direct.generalised.newton import Joint, Point
from bayesreg.direct.generalised.samplers import Sampler, WideSampler, sampler_for
from bayesreg.direct.integrators.importance import PROMISED_ERROR
from bayesreg.direct.integrators.peak import Peak, climb
from bayesreg.direct.integrators.points import resampled
from bayesreg.direct.integrators.repeats import Checked, integrate_checked, integrate_estimated
from bayesreg.direct.integrators.sobol import power_of_two
from bayesreg.errors import ConvergenceError, listing
from bayesreg.model.layout import LinearLayout

MOST_IN_LESSER_FACTORS, MOST_EFFECTS, MOST_COLUMNS_THAT_VARY = 400, 50_000, 4
# In nanoseconds, for all the points: as long as is quick, as is worth spending, and as can be waited for.
_QUICK, _WORTHWHILE, _LONGEST = 2e7, 4e10, 1.2e11
# A density that takes longer at a point is given no second and third proposal.
_COSTLY = 2e5
_LEAST_POINTS, _MOST_CELLS = 4096, 1.5e7
# In logs below the highest mode.
_RIVAL = 10.0
_FAR_IN_THE_PRIOR = 3.0


def require_within_reach(model: LinearLayout) -> None:
    if not (largest := largest_factor(model)):
        return
    if (lesser := model.n_effects - largest.n_effects) > MOST_IN_LESSER_FACTORS:
        others = listing(own.name for own in model.groupings if own is not largest)
        raise no_direct_route(
            f"beside {largest.name!r} it has {lesser:,} effects of {others}, and the limit is {MOST_IN_LESSER_FACTORS}"
        )
    if largest.n_effects > MOST_EFFECTS:
        raise no_direct_route(f"{largest.name!r} has {largest.n_effects:,} effects, and the limit is {MOST_EFFECTS:,}")
    if largest.n_columns > MOST_COLUMNS_THAT_VARY:
        raise no_direct_route(
            f"each level of {largest.name!r} has {largest.n_columns} effects, and the limit is {MOST_COLUMNS_THAT_VARY}"
        )


def _peaks(sampler: Sampler, of_theta: Peak, rivals: Sequence[Point]) -> list[Peak]:
    """From the one with the most mass."""
    frame, density, size, n_theta = sampler.density.frame, sampler.log_density, sampler.n_adapted, sampler.n_theta
    start, curvature = np.pad(of_theta.point, (0, size - n_theta)), np.eye(size)
    curvature[:n_theta, :n_theta] = of_theta.curvature
    found = [Peak(start, float(density(list(start[:, None]))[0]), curvature)]
    # On the edge of a mean's range there is no peak, but the integrator needs only a place to begin.
    with contextlib.suppress(ConvergenceError):
        found = [climb(density, start, ROUNDING, 2e-2)]
    for rival in rivals:
        with contextlib.suppress(ConvergenceError):
            peak = climb(density, frame.point_of(rival), ROUNDING, 2e-2)
            found += [peak] if all(map(peak.is_apart_from, found)) else []
    return sorted(found, key=lambda own: -own.log_mass)


def _integrated(density: Density, of_theta: Peak, rivals: Sequence[Point], is_watched: np.ndarray) -> Checked:
    if density.cost * _LEAST_POINTS > _LONGEST:
        raise no_direct_route("its rows and effects are so many that weighing them would take minutes")
    sampler = sampler_for(density, of_theta, bool(rivals))
    problem = (
        sampler.log_density,
        _peaks(sampler, of_theta, rivals),
        sampler.with_quantities,
        np.pad(is_watched, (0, sampler.size)),
    )
    least = power_of_two(_QUICK / density.cost, _LEAST_POINTS, 1 << 14)
    most = power_of_two(min(_WORTHWHILE / density.cost, _MOST_CELLS / sampler.size), 2 * least, 1 << 19)
    if isinstance(sampler, WideSampler) or density.cost > _COSTLY:
        return integrate_estimated(*problem, least, most)
    return integrate_checked(*problem, least // 2, min(most // 8, 1 << 16))


def _approximation_error(approximation: Approximation, found: Checked, size: int) -> float:
    chosen = resampled(found.weights, 32, np.random.default_rng(0))
    return approximation.error(found.values[chosen, -size:].T)[0]


def _centre(joint: Joint) -> tuple[Frame, Peak, list[Point]]:
    """With any other modes that may hold mass."""
    best, *others = (own.local for own in find_modes(joint, tolerance=1e-2))
    frame, peak = centred(best, nodes=3)
    first = next(accurate_enough(frame, peak), None) if joint.design.levels else None
    if first and first.density.nodes > 5:
        frame, peak = centred(frame.reference, first.density.nodes)
    if not frame.is_static and joint.design.size > FEW:
        frame = with_outposts(frame, peak)
    return frame, peak, [own.point for own in others if own.height > best.height - _RIVAL - joint.design.size]


def _conflict_notes(model: LinearLayout, coef: np.ndarray) -> list[str]:
    """Where the data pull a coefficient far out in its default prior, that prior is no longer weak."""
    if not (prior := model.scaled_prior):
        return []
    distances = np.abs(prior.loads @ coef - prior.mean) / prior.sd
    if not (far := [model.names[at] for at in prior.columns[distances > _FAR_IN_THE_PRIOR]]):
        return []
    return [
        f"The default prior is holding back {listing(far)}, by a pull of up to {distances.max():.2g} prior sds. If "
        f"such an effect is plausible, give a wider one, as in priors={{{far[0]!r}: Normal(0, …)}}."
    ]


@np.errstate(all="ignore")
def by_weights(joint: Joint, df: float, notes: Sequence[str]) -> FamilyDraws:
    """Moments of σ, and of the coefficients that are flat, exist below the order `df`."""
    design, model = joint.design, joint.design.model
    frame, peak, rivals = _centre(joint)
    is_watched, size = np.ones(design.size + frame.n_theta, bool), design.size + frame.n_theta
    is_watched[model.flat_columns] = df > 4
    is_watched[design.size :] = [df > 4 or name != "sigma" for name in model.printed_theta_names]
    for approximation in accurate_enough(frame, peak):
        found = _integrated(approximation.density, peak, rivals, is_watched)
        if not found.error <= PROMISED_ERROR:
            raise no_direct_route(
                f"its posterior is so far from normal that weights leave an error of {found.error:.2g} sd"
            )
        inexactness = _approximation_error(approximation, found, size)
        if inexactness <= 2 * WANTED_SPREAD:
            break
    else:
        raise no_direct_route("the effects of some groups are too far from normal to integrate one by one")

    used = found.weights > LEAST_WEIGHT
    values, weights = found.values[used], found.weights[used] / found.weights[used].sum()
    parameters = np.empty((len(values), len(model.parameter_names)))
    spans = [
        slice(0, design.n_coef),
        *(model.effect_spans[own.name] for own in design.minor),
        slice(model.theta_start, None),
    ]
    parameters[:, np.concatenate([np.arange(parameters.shape[1])[span] for span in spans])] = values[:, :size]
    if design.levels:
        effects = drawn_effects(approximation.density, values[:, size:].T, weights)
        parameters[:, model.effect_spans[design.levels.grouping.name]] = effects
    error = min(math.hypot(found.error, inexactness), PROMISED_ERROR)
    notes = [*notes, *_conflict_notes(model, weights @ parameters[:, : design.n_coef]), held_as_draws(weights, error)]
    return FamilyDraws(model, parameters, weights, found.log_integral, df, error, notes)
