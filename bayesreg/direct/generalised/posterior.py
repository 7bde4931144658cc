"""The direct posterior: points from the closed form, weighed against the true density.

The integrator adapts to θ, and to the few coordinates of w that are least normal. The rest are drawn as they are.
"""

import contextlib
import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from bayesreg.direct.curve.weighted import held_as_draws
from bayesreg.direct.families.draws import FamilyDraws
from bayesreg.direct.generalised.centring import ROUNDING, WANTED_SPREAD, Approximation, accurate_enough, centred
from bayesreg.direct.generalised.density import Density, Frame
from bayesreg.direct.generalised.design import largest_factor
from bayesreg.direct.generalised.effects import drawn_effects
from bayesreg.direct.generalised.modes import find_modes
from bayesreg.direct.generalised.newton import Joint, Point
from bayesreg.direct.integrators.importance import PROMISED_ERROR
from bayesreg.direct.integrators.peak import Peak, climb
from bayesreg.direct.integrators.points import resampled
from bayesreg.direct.integrators.repeats import Checked, integrate_checked
from bayesreg.direct.integrators.sobol import sobol_points
from bayesreg.direct.terms.groups import theta_values
from bayesreg.errors import ConvergenceError, listing
from bayesreg.model.layout import LinearLayout

# Of the coordinates of w, the integrator takes all if there are so few, and otherwise at most so many.
_FEW, _MOST_ADAPTED = 8, 6
# A coordinate is worth adapting to if the log density at two sds is off a standard normal's by this much.
_ODD = 0.4
MOST_IN_LESSER_FACTORS, MOST_EFFECTS, MOST_COLUMNS_THAT_VARY = 400, 50_000, 4
# In nanoseconds, for one half of the points: as long as is quick, as is worth spending, and as can be waited for.
_QUICK, _WORTHWHILE, _LONGEST = 1e7, 4e9, 4e10
_LEAST_POINTS = 1024
# In logs below the highest mode.
_RIVAL = 10.0
_LEAST_WEIGHT = 1e-12


def no_direct_route(cause: str) -> ConvergenceError:
    return ConvergenceError(f"No direct route is sound for this model: {cause}. Use br.sample (--sample).")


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


def _power_of_two(wanted: float, least: int, most: int) -> int:
    return 2 ** round(math.log2(min(max(wanted, least), most)))


def _adapted_axes(density: Density, peak: Peak, has_rivals: bool) -> list[int]:
    """All of θ's, and those of w that are skewed or that move with θ."""
    n_theta, size = density.frame.n_theta, density.frame.joint.design.size
    if size <= _FEW or has_rivals:
        return list(range(n_theta + size))
    thetas = peak.point[:, None] + np.sqrt(peak.cov.diagonal())[:, None] * np.eye(n_theta, n_theta + 1)
    z = np.hstack([2 * np.eye(size), -2 * np.eye(size), np.zeros((size, 1))])
    heights = density(np.vstack([thetas.repeat(z.shape[1], axis=1), np.tile(z, n_theta + 1)])).reshape(n_theta + 1, -1)
    with np.errstate(invalid="ignore"):
        misfits = np.nan_to_num(np.abs(heights[:, :-1] - heights[:, -1:] + 2), nan=np.inf)
    oddness = misfits.reshape(-1, size).max(axis=0)
    count = np.clip(np.count_nonzero(oddness > _ODD), int(not n_theta), _MOST_ADAPTED)
    return [*range(n_theta), *(n_theta + np.sort(np.argsort(-oddness)[:count])).tolist()]


class _Sampler:
    """Completes the integrator's points with standard normals. Its quantities are as printed, and then the point."""

    def __init__(self, density: Density, axes: list[int]) -> None:
        self.density, self.restricted, self.joint = density, density.along(axes), density.frame.joint
        self.size = density.frame.n_theta + self.joint.design.size
        self.others = np.setdiff1d(np.arange(self.size), axes)

    def with_quantities(self, adapted: np.ndarray, start: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        points, first, model = self.restricted.embedded(list(adapted)), len(adapted) + 2, self.joint.design.model
        if len(self.others):
            # These axes of the Sobol sequence come after any that the integrator may have used.
            uniforms = sobol_points(start + points.shape[1], first + len(self.others), seed)[start:, first:]
            points[self.others] = special.ndtri(uniforms.T)
        logs, w = self.density.with_w(points)
        logs += (np.square(points[self.others]).sum(axis=0) + len(self.others) * math.log(2 * math.pi)) / 2
        with np.errstate(all="ignore"):
            theta = theta_values(model, self.joint.space.theta(list(points[: len(model.theta_names)])), printed=True)
            printed = [own.T for own in self.joint.design.printed(w).values()]
            rows = np.vstack([*printed, *(theta[name] for name in model.printed_theta_names), points])
        return np.where(np.isfinite(rows).all(axis=0), logs, -np.inf), rows


def _peaks(sampler: _Sampler, of_theta: Peak, rivals: Sequence[Point]) -> list[Peak]:
    """From the one with the most mass."""
    frame, density = sampler.density.frame, sampler.restricted
    size, n_theta = len(density.axes), frame.n_theta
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
    sampler = _Sampler(density, _adapted_axes(density, of_theta, bool(rivals)))
    if density.cost * _LEAST_POINTS > _LONGEST:
        raise no_direct_route("its rows and effects are so many that weighing them would take minutes")
    most = _power_of_two(_WORTHWHILE / density.cost, 2 * _LEAST_POINTS, 1 << 16)
    most = min(most, _power_of_two(3e7 / len(sampler.joint.design.model.parameter_names), 2 * _LEAST_POINTS, 1 << 16))
    return integrate_checked(
        sampler.restricted,
        _peaks(sampler, of_theta, rivals),
        sampler.with_quantities,
        np.pad(is_watched, (0, sampler.size)),
        _power_of_two(_QUICK / density.cost, _LEAST_POINTS, 2048),
        most,
        can_temper=not len(sampler.others) and density.cost < 2e4,
    )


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
    return frame, peak, [own.point for own in others if own.height > best.height - _RIVAL - joint.design.size]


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

    used = found.weights > _LEAST_WEIGHT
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
    return FamilyDraws(
        model, parameters, weights, found.log_integral, df, error, [*notes, held_as_draws(weights, error)]
    )
