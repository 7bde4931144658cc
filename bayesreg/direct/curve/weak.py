"""Weak proper priors, for a curve whose posterior would be improper under flat ones.

Each is centred on a good fit, and is five times as wide as the parameter's 95% profile interval reaches from there:
about ten standard errors. Where that interval has no end, the width comes from how far the parameter must move to carry
the curve across the range of y.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesreg.direct.curve.finder import Finder, are_firm
from bayesreg.direct.curve.modes import CurveMode
from bayesreg.direct.curve.profiles import Profiles, interval_drop
from bayesreg.model.priors import LogNormal, Normal, Prior, Uniform
from bayesreg.optimise.batch import descend_together, normal_equations, with_best_linear
from bayesreg.optimise.mirrors import half_cycles_of

_WIDTHS = 5.0
# The widths that the data's scales give: in ranges of y, and at most this in a log.
_RANGES_IF_LINEAR, _RANGES = 1.5, 1.0
_LOG_SD = 1.0
_MOST_LOG_SD = 2.0
_REDRAWN = 256


class WeakPriors(NamedTuple):
    """By printed name. `centre` is a fit in their bulk."""

    priors: dict[str, Prior]
    centre: np.ndarray
    note: str


def must_be_positive(mode: CurveMode) -> np.ndarray:
    """Which parameters are positive, and leave the curve undefined if they are not."""
    flipped = mode.theta * (1 - 2 * np.eye(len(mode.theta)))
    return (mode.theta > 0) & np.isnan(mode.fit.curve.values(flipped)).any(axis=1)


def suits_a_log(value: float, lower: float, upper: float) -> bool:
    """Whether an interval about the value is wide enough for it to matter, and more nearly symmetric in the log."""
    if not 0 < lower < value < upper or upper < 1.5 * lower:
        return False
    in_logs, as_it_is = math.log(upper / value) / math.log(value / lower), (upper - value) / (value - lower)
    return upper == math.inf or abs(math.log(in_logs)) < abs(math.log(as_it_is))


def _width(reaches: np.ndarray, standard_error: float, of_the_scales: float, rivals: np.ndarray) -> float:
    """`reaches` are the distances to the ends of the interval, and `rivals` those to other modes."""
    # A plateau can put both ends far away, and the peak's own width is then the better guide.
    near, far = min(reaches.min(), 2.5 * standard_error), reaches.max()
    least = max(of_the_scales, 1.5 * near if near < math.inf else 0, min(far, 5 * near) if far < math.inf else 0)
    return max(min(_WIDTHS * far, least), 3 * np.abs(rivals).max(initial=0))


def _rounded(centre: float, sd: float) -> tuple[float, float]:
    """To the third digit of the sd, so that what is printed is the prior itself."""
    places = 2 - math.floor(math.log10(sd))
    return round(centre, places), round(sd, places)


def _note(names: Sequence[str], limits: np.ndarray, is_positive: np.ndarray) -> str:
    sides = []
    for side, is_open in (
        ("lower", np.isinf(limits[:, 0]) | (is_positive & (limits[:, 0] <= 0))),
        ("upper", np.isinf(limits[:, 1])),
    ):
        if is_open.any():
            sides.append(f"no {side} limit on {', '.join(np.array(names)[is_open])}")
    if not sides:
        return (
            "Far from the best fit the likelihood levels off, so flat priors would be improper, and weak ones were "
            "chosen. The data set both 95% limits of every parameter."
        )
    return (
        f"The data set {', and '.join(sides)}, so weak priors were chosen. Those ends of the intervals come from the "
        "priors. Give your own if you know better."
    )


def _best_resolved(finder: Finder, profiles: Profiles) -> np.ndarray:
    """A good fit on the data's own scales: the one that Jeffreys' prior favours, since that vanishes on a plateau.

    The parameters of each level are drawn anew in turn, and then those that all the levels share.
    """
    problem, theta, rng = profiles.problem, profiles.first.values[0], np.random.default_rng(0)
    levels = np.array([own.level or "" for own in finder.fit.model.members])
    # For these the prior is taken in the log, or it would grow as they near zero.
    is_a_size = must_be_positive(profiles.mode)
    for level in sorted(set(levels[problem.nonlinear]), reverse=True):
        is_own = np.isin(range(len(theta)), problem.nonlinear) & (levels == level)
        is_new = is_own & (rng.random((_REDRAWN, len(theta))) < 0.6)
        guesses = np.where(is_new, finder.scatter.draws(_REDRAWN, rng), theta)
        guesses[:, problem.linear] = 0
        chosen = np.argsort(with_best_linear(problem, guesses).costs)[: _REDRAWN // 2 : 2]
        moved = descend_together(problem, guesses[chosen], 2, 0.1, ~is_new[chosen] & (levels == level))
        points = with_best_linear(problem, np.vstack([theta, moved.values]))
        judged = np.flatnonzero(np.isin(levels, [level, ""]))
        gram = normal_equations(problem, points.values)[0][:, judged][:, :, judged]
        scores = np.linalg.slogdet(gram)[1] / 2 + np.log(np.abs(points.values[:, is_a_size & is_own])).sum(axis=1)
        scores -= 2 * profiles.drops(points.costs)
        theta = points.values[np.argmax(np.nan_to_num(scores, nan=-np.inf, posinf=-np.inf))]
    return theta


def step_priors(finder: Finder, best: CurveMode) -> dict[str, Prior]:
    """For each parameter with no prior that only moves a step: a uniform one over the places where it moves any row."""
    fit, found = best.fit, dict[str, Prior]()
    for at in (at for at in fit.curve.tape.stepwise if fit.model.members[at].is_default):
        points = np.tile(best.theta, (_REDRAWN, 1))
        points[:, at] = np.sort(finder.scatter.draws(_REDRAWN, np.random.default_rng(0))[:, at])
        changes = np.flatnonzero(np.diff(finder.problem.residuals(points), axis=0).any(axis=1))
        if len(changes) > 2:
            ends = points[changes[0] + 1, at], points[changes[-1], at]
            found[fit.model.names[at]] = Uniform(min(ends[0], best.theta[at]), max(ends[1], best.theta[at]))
    return found


def weak_priors(finder: Finder, best: CurveMode, rivals: Sequence[CurveMode], profiles: Profiles) -> WeakPriors:
    """For every parameter that was given no prior. `profiles` are those of the `best` mode, for all of them."""
    fit, drop = best.fit, interval_drop(best, 0.95)
    positions = [at for at, own in enumerate(fit.model.members) if own.is_default and not own.prior.proper]
    if not (best.is_regular and are_firm(profiles.problem, profiles.first, best.sigma**2)[0]):
        centre = finder.preferred(_best_resolved(finder, profiles))
        if (centre != profiles.first.values[0]).any():
            profiles = Profiles(CurveMode(fit, centre, best.noise, best.rss), positions, drop)
    centre, is_positive = profiles.mode.theta, must_be_positive(profiles.mode)
    for _, plane in finder.images(centre):
        # Where the other sign only mirrors the curve, nothing is lost by leaving it out.
        if plane is not None and np.count_nonzero(plane) == 1:
            is_positive |= (plane != 0) & (centre > 0)
    limits = profiles.limits(drop)[np.isin(profiles.positions[::2], positions)]
    ranges = np.ptp(fit.targets) / np.abs(fit.curve.slopes(centre)[1]).max(axis=1)
    errors = profiles.mode.sds if profiles.mode.is_regular else np.full(len(centre), np.inf)
    half_cycles = half_cycles_of(finder.scatter, centre, finder.problem.nonlinear)
    priors: dict[str, Prior] = {}
    for at, (lower, upper) in zip(positions, limits):
        value, others, is_linear = (
            centre[at],
            np.array([own.theta[at] for own in rivals]),
            at in (profiles if fit.model.is_gaussian else finder).problem.linear,
        )
        if (
            (others > 0).all()
            and not is_linear
            and at not in half_cycles
            and (is_positive[at] or suits_a_log(value, lower, upper))
        ):
            reaches = np.abs(np.log(np.array([max(lower, 0), upper]) / value))
            sd = _width(
                reaches, errors[at] / value, np.fmin(_RANGES * ranges[at] / value, _LOG_SD), np.log(others / value)
            )
            priors[fit.model.names[at]] = LogNormal(*_rounded(math.log(value), min(sd, _MOST_LOG_SD)))
        else:
            of_the_scales = ranges[at] * (_RANGES_IF_LINEAR if is_linear else _RANGES)
            if not of_the_scales < math.inf:
                of_the_scales = abs(value) or 1.0
            sd = _width(np.abs(np.array([lower, upper]) - value), errors[at], of_the_scales, others - value)
            if at in half_cycles:
                # A phase has no more to cover than one cycle.
                sd = min(sd, max(half_cycles[at] / 2, 3 * errors[at]))
            priors[fit.model.names[at]] = Normal(*_rounded(value, sd))
    return WeakPriors(priors, centre, _note(list(priors), limits, is_positive[positions]))
