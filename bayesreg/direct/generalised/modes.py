"""Where Newton's method starts, and which of its modes stand. A Student-t can have one for each set of outliers."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.families.likelihood import Likelihood
from bayesreg.direct.generalised.closed_form import Parabolas
from bayesreg.direct.generalised.design import Design
from bayesreg.direct.generalised.newton import Climbed, Joint, Local, Point, climb_to_mode, noise_values
from bayesreg.direct.generalised.propagation import around_each_y
from bayesreg.direct.linear.space import ThetaCoordinates
from bayesreg.direct.priors import scale_density
from bayesreg.direct.solvers.summary import Summary
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.model.families import IDENTITY
from bayesreg.model.layout import LinearLayout
from bayesreg.model.noise import CV

_FIRST_OWN = 4.0
# A robust start is the best of so many exact fits to a few rows each, judged on a sample of the rows.
_SUBSETS, _JUDGED_ROWS, _ROBUST_STARTS = 300, 400, 3
_MOST_COLUMNS_FOR_SUBSETS = 25


class Runaway(Exception):
    """The likelihood only rises as the coefficients go to infinity along `direction`, and the `rows` go with them."""

    def __init__(self, direction: np.ndarray, rows: np.ndarray) -> None:
        self.direction, self.rows = direction, rows


class Scales(NamedTuple):
    """Rough sizes: the sd of y times the root of its weight, or 1 under a link; and the sd of the predictor."""

    noise: float
    predictor: float


def _rough_scales(model: LinearLayout, rows: Rows) -> Scales:
    if model.link != IDENTITY:
        return Scales(1.0, 1.0)
    y = rows.observed_means - (0 if rows.offset is None else rows.offset)
    sd = float(np.std(y)) or abs(float(y[0])) or 1.0
    return Scales(sd * (1 if rows.weights is None else math.sqrt(np.median(rows.weights))), sd)


def joint_density(model: LinearLayout, rows: Rows, summary: Summary, for_integration: bool) -> Joint:
    """For integration, the noise is held still beside groups, whose joint mode with it would be far from the bulk."""
    design = Design(model, rows, summary, _rough_scales(model, rows).noise)
    space = ThetaCoordinates(model, own_logs=model.scales)
    moving = [at for at, name in enumerate(space.names) if name in (*model.noise_scales, *model.noise_shape)]
    if for_integration and model.groupings:
        moving = []
    return Joint(design, Likelihood(model, design.rows), space, moving, for_integration)


def _first_theta(joint: Joint) -> np.ndarray:
    design, model = joint.design, joint.design.model
    noise, spread = _rough_scales(model, design.rows)
    sds = {"sigma": noise, CV: 0.1 * noise / (np.sqrt(np.mean(design.rows.y**2)) or 1)}
    sds[model.family.parameter or ""] = _FIRST_OWN
    for grouping in model.groupings:
        Z = design.rows.groups[grouping.name].Z - grouping.centres
        sds |= dict(zip(grouping.design.sd_names, spread / 2 / (np.sqrt(np.mean(Z**2, axis=0)) + 1e-100)))
    for block in model.blocks:
        size = np.linalg.norm(design.columns[block.columns] * block.sd[:, None]) / math.sqrt(len(design.rows))
        sds.setdefault(block.scale or "", spread / (size or 1) / (noise if block.relative else 1))
    for name, prior in model.unknown_scales.items():
        if (density := scale_density(prior)).is_narrow and density.typical:
            sds[name] = density.typical
    return np.array([math.log(sds[name]) if name in model.scales else 0.0 for name in joint.space.names])


def _with_sigma_from(joint: Joint, point: Point, size: float) -> Point:
    """`size` is that of the residuals, each times the root of its weight."""
    theta, names = point.theta.copy(), joint.space.names
    if "sigma" in names and size > 0:
        theta[[name in ("sigma", CV) for name in names]] += math.log(size) - theta[names.index("sigma")]
    return point._replace(theta=theta)


def _weighted_residuals(joint: Joint, predictor: np.ndarray) -> np.ndarray:
    rows = joint.design.rows
    return (rows.y - predictor) * (1 if rows.weights is None else np.sqrt(rows.weights))


def _least_squares_start(joint: Joint, theta: np.ndarray) -> Local:
    """A fit to each row's own y on the link's scale, drawn toward their average if it gives a mean that cannot be."""
    likelihood, noise = joint.likelihood, noise_values(joint.space.theta(list(theta)))
    parabolas = around_each_y(likelihood, noise)
    point, (anchors, _, weights) = joint.fitted_to(parabolas, theta), parabolas
    start = joint.at(point)
    if likelihood.model.family.has_sigma:
        start = joint.at(
            _with_sigma_from(joint, point, math.sqrt(np.mean(_weighted_residuals(joint, start.predictor) ** 2)))
        )
    if start.height > -np.inf:
        return start
    average = np.full(len(anchors), likelihood.link.of_mean(np.array(likelihood.typical_mean)))
    level = joint.fitted_to(
        Parabolas(average, np.zeros(len(anchors)), np.full(len(anchors), 1e4 * weights.mean())), theta
    )
    start = joint.at(level)
    if start.height == -np.inf:
        raise ConvergenceError(
            f"No start was found at which the {likelihood.model.link} link gives every row a possible mean. Use the "
            f"link {likelihood.model.family.links[0]!r}, or add an intercept."
        )
    return start


def _robust_starts(joint: Joint, plain: Local) -> list[Point]:
    """Rousseeuw's (1984) least median of squares, in the coefficients that have no learned sd."""
    design, rng = joint.design, np.random.default_rng(0)
    free = design.plain
    if not 0 < len(free) <= min(_MOST_COLUMNS_FOR_SUBSETS, len(design.rows) / 2):
        return []
    judged = rng.permutation(len(design.rows))[:_JUDGED_ROWS]
    roots = 1 if design.rows.weights is None else np.sqrt(design.rows.weights[judged])
    X, residuals = (design.columns[free][:, judged] * roots).T, _weighted_residuals(joint, plain.predictor)[judged]
    subsets = rng.integers(len(judged), size=(_SUBSETS, len(free)))
    # The ridge leaves at the plain fit whatever the few rows say nothing of, such as a rare level.
    gram = X[subsets].mT @ X[subsets] + 1e-6 * np.diag(np.mean(X**2, axis=0) + 1e-300)
    moves = np.linalg.solve(gram, X[subsets].mT @ residuals[subsets][..., None])[..., 0]
    # A little under half, so that each of two equal lines is found.
    middle = max(int(0.4 * (len(judged) + len(free))), len(free) + 1)
    middle = min(middle, len(judged) - 1)
    sizes = np.partition(np.abs(residuals - moves @ X.T), middle, axis=1)[:, middle]
    heavy_tailed = np.where([name == "nu" for name in joint.space.names], 0.0, plain.point.theta)
    starts: list[Point] = []
    for _ in range(_ROBUST_STARTS):
        if (size := sizes[best := sizes.argmin()]) == np.inf:
            break
        w = plain.point.w.copy()
        w[0, free] += moves[best]
        starts.append(_with_sigma_from(joint, plain.point._replace(w=w, theta=heavy_tailed), size))
        # The next must be another fit, and not much worse.
        is_alike = np.sqrt(np.mean(np.square((moves - moves[best]) @ X.T), axis=1)) < 3 * size
        sizes = np.where(is_alike | (sizes > 4 * size), np.inf, sizes)
    return starts


def _limits(joint: Joint, theta: np.ndarray) -> np.ndarray:
    """A σ below them is a perfect fit. Above them, a family's own parameter under a flat prior is infinite."""
    model, names = joint.design.model, joint.space.names
    limits = np.outer([-np.inf, np.inf], np.ones(len(names)))
    if "sigma" in names:
        least = 1e-13 * np.abs(_weighted_residuals(joint, np.zeros(1))).max()
        limits[0, names.index("sigma")] = max(math.log(least + 1e-150), theta[names.index("sigma")] - 25)
    if (own := model.family.parameter) in names and not (model.family.limit and model.unknown_scales[own].proper):
        limits[1, names.index(own)] = math.log(joint.likelihood.own_limit)
    return limits


def is_at_the_limit(climbed: Climbed) -> bool:
    """Whether the family's own parameter was on its way to infinity."""
    theta = climbed.local.point.theta
    return bool((theta > _limits(climbed.local.joint, theta)[1]).any())


def _raise_runaway(here: Local, step: Point) -> None:
    design = here.joint.design
    changes = np.abs(step.w[0] @ design.columns)
    raise Runaway(design.printed(step.w)[""][0], np.sort(design.positions[changes > 1e-3 * changes.max()]))


def _is_apart(one: Local, other: Local) -> bool:
    return bool(np.sum(np.square((one.point.w - other.point.w) @ one.form.lower[0])) > 0.5)


@np.errstate(all="ignore")
def find_modes(joint: Joint, tolerance: float) -> list[Climbed]:
    """The distinct ones, from the highest."""
    theta, model = _first_theta(joint), joint.design.model
    starts, limits = [_least_squares_start(joint, theta)], _limits(joint, theta)
    if model.family.name == "student":
        starts += map(joint.at, _robust_starts(joint, starts[0]))
    found: list[Climbed] = []
    for start in starts:
        if model.family.has_sigma and joint.moving:
            # With the noise held still at first, a robust start is not lost to a wide one.
            start = joint.at(climb_to_mode(replace(joint, moving=()).at(start.point), 1.0).local.point)
        climbed = climb_to_mode(start, tolerance, limits)
        if climbed.runaway:
            _raise_runaway(climbed.local, climbed.runaway)
        if not model.family.limit and is_at_the_limit(climbed):
            raise InputError(
                f"The model fits these rows all but perfectly, so {model.family.parameter} grows without limit. Give "
                f"priors={{{model.family.parameter!r}: a number}}."
            )
        # Under `Proportional`, σ may well be zero.
        if (climbed.local.point.theta >= limits[0]).all() or model.is_proportional:
            found.append(climbed)
    if not found and "nu" in model.unknown_scales and not model.unknown_scales["nu"].proper:
        raise InputError(
            "The likelihood has no maximum: it rises without limit as nu and sigma fall toward zero, around a perfect "
            "fit to a few rows. Fix nu, as in priors={'nu': 4}, or use br.fit."
        )
    if not found:
        raise InputError(
            "The model can make a perfect fit to so many rows that sigma collapses to zero, and the posterior is "
            "improper. Give sigma as a number, or a prior such as InvGammaVariance(2, 1)."
        )
    distinct: list[Climbed] = []
    for own in sorted(found, key=lambda own: -own.local.height):
        if all(_is_apart(other.local, own.local) for other in distinct):
            distinct.append(own)
    return distinct
