"""Whether a posterior is proper, and which moments it has, from ranks and the priors' tails.

Far out along a ray in the logs of the scales, the log posterior falls or rises at a constant slope, which
depends only on the ranks of the column sets whose priors are widening fastest.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesreg.direct.linear.ranks import Ranks, Source, identified_ranks
from bayesreg.direct.priors import scale_density
from bayesreg.direct.solvers.solver import Solver
from bayesreg.errors import InputError
from bayesreg.model.layout import Grouping
from bayesreg.model.priors import EVIDENCE, LKJ, Uniform, describe

# The step, −1 or 1, of the log of each scale that moves.
type Ray = dict[str, int]

_SIGMA_CURE = "Give sigma as a number, or a prior such as InvGammaVariance(2, 1)"
# A moment this near to diverging is decided by scales past 1e70, and is reported as not existing.
_MOMENT_MARGIN = 0.2
_FAST_DECAY = 5
# In a ray: rho nears 1 as σ grows, so that what is new in each error keeps its size.
NEAR_ONE = "1/sqrt(1 - rho)"


class Tails(NamedTuple):
    """The `rays` outwards on which the posterior decays slowly, and the order below which moments exist along each.

    `notes` name the sds that the data cannot tell apart.
    """

    rays: list[Ray]
    orders: list[float]
    notes: list[str]

    def order(self, name: str) -> float:
        return min((order for ray, order in zip(self.rays, self.orders) if ray.get(name, 0) > 0), default=math.inf)


def _growth(ranks: Ranks, ray: Ray) -> dict[Source, int]:
    """The step in the log of each source's prior sd."""
    growth: dict[Source, int] = {}
    for at, block in enumerate(ranks.form.blocks):
        growth[at] = ray.get(block.scale or "", 0) + (ray.get("sigma", 0) if block.relative else 0)
    for grouping in ranks.form.model.pooled:
        growth |= {(grouping.name, at): ray.get(name, 0) for at, name in enumerate(grouping.design.sd_names)}
    return growth


def _likelihood_slope(ranks: Ranks, ray: Ray) -> float:
    n, noise, growth = ranks.form.summary.n, ray.get("sigma", 0), _growth(ranks, ray)
    if noise < 0:
        staying = frozenset(source for source, rate in growth.items() if rate >= 0)
        # Usually all the columns together leave a residual, and then no fewer need be tried.
        if not ranks.holds_response(frozenset(growth)) or not ranks.holds_response(staying):
            return -math.inf
    slope, rank = 0.0, n - ranks.form.free_rows
    for rate in sorted({rate for rate in growth.values() if rate > noise}, reverse=True):
        wider = ranks.rank(frozenset(source for source in growth if growth[source] >= rate))
        slope, rank = slope - rate * (wider - rank), wider
    return slope - noise * (n - rank)


def _mimics_noise(ranks: Ranks, grouping: Grouping) -> bool:
    """Whether some change in the factor's covariance is the same as a change in σ².

    That is so if the identity is a sum of the matrices Z·E·Zᵀ, where E runs over the free entries of the covariance.
    """
    n, R = ranks.form.summary.n, ranks.solver.factors[grouping.name].R
    if not _fills_the_rows(ranks, grouping):
        return False
    spans = [range(own.span.start, own.span.stop) for own in grouping.design.covariances]
    entries = [pair for span in spans for pair in itertools.combinations_with_replacement(span, 2)]
    products = [R[:, None, i] * R[:, j] + R[:, None, j] * R[:, i] for i, j in entries]
    columns = np.array([product.ravel() / (np.linalg.norm(product) or 1) for product in products]).T
    identity = (np.eye(len(R))[:, :, None] * (R.diagonal().T != 0)).ravel()
    return bool(np.sum((identity - columns @ np.linalg.lstsq(columns, identity)[0]) ** 2) < 1e-12 * n)


def _like_noise(grouping: Grouping, n: int) -> str:
    few = "one row" if len(grouping.levels) == n else "no more rows than effects"
    return f"{grouping.name!r} has {few} for each level, so its effects cannot be told from the noise"


def _fills_the_rows(ranks: Ranks, grouping: Grouping) -> bool:
    n, columns = ranks.form.summary.n, {grouping.name: ranks.solver.every_column[grouping.name]}
    return grouping.n_effects >= n and ranks.solver.left_by(columns).rank == n


def _refuse(ranks: Ranks, ray: Ray) -> InputError:
    form, (name, step) = ranks.form, next(iter(ray.items()))
    prior = form.model.scales[name]
    if name != "sigma":
        cause = f"{describe(prior)} puts infinite mass near {'infinity' if step > 0 else 'zero'}"
        return InputError(
            f"The posterior of {name} is improper: {cause}, where these data cannot rule it out. "
            "Give it a proper prior, such as HalfNormal(1)."
        )
    if step > 0 or not form.free_rows:
        return InputError(
            f"Too few rows: {form.summary.n}, less the flat coefficients, leave {form.free_rows} to learn sigma "
            f"from, so under {describe(prior)} its posterior is improper. {_SIGMA_CURE}; or add rows."
        )
    for grouping in form.model.pooled:
        if _fills_the_rows(ranks, grouping) and not _mimics_noise(ranks, grouping):
            return InputError(
                f"{grouping.name!r} has no more rows than effects for each level, so the model can make a perfect fit, "
                f"and under {describe(prior)} the posterior is improper. Give sigma a proper prior, such as "
                'HalfNormal(1), or use priors="evidence".'
            )
        if _fills_the_rows(ranks, grouping):
            return InputError(
                f"{_like_noise(grouping, form.summary.n)}, and the model can make a perfect fit. Remove that term, or "
                "give the noise as sigma=… or noise_sd=…."
            )
    or_fewer_knots = "; or give a smooth a smaller k" if form.model.smooths else ""
    return InputError(
        f"The model can make a perfect fit to these {form.summary.n} rows, so sigma collapses to zero, and "
        f"under {describe(prior)} the posterior is improper. {_SIGMA_CURE}{or_fewer_knots}."
    )


def _confounded(ranks: Ranks) -> Iterator[tuple[str, list[str]]]:
    """Each reason that the data cannot tell some sds apart, or say nothing of one, with those sds."""
    form, model = ranks.form, ranks.form.model
    for grouping in model.pooled:
        first = grouping.design.sd_names[0]
        if _mimics_noise(ranks, grouping):
            yield _like_noise(grouping, form.summary.n), ["sigma", first]
        for at, name in enumerate(grouping.design.sd_names):
            is_small = len(grouping.levels) <= len(form.flat) or not ranks.solver.factors[grouping.name].R[:, at].any()
            if is_small and ranks.rank(frozenset([(grouping.name, at)])) == ranks.rank():
                yield (
                    f"The columns whose effects have the sd {name} are zero, or repeat those of the flat coefficients",
                    [name],
                )
    for one, other in itertools.combinations([own for own in model.pooled if own.design.has_intercept], 2):
        if len(one.levels) == len(other.levels) == form.summary.cells[one.name, other.name].levels.shape[1]:
            reason = f"{one.name!r} and {other.name!r} group the rows alike, so their effects cannot be told apart"
            yield reason, [one.design.sd_names[0], other.design.sd_names[0]]


def _notes(ranks: Ranks) -> list[str]:
    model, notes = ranks.form.model, []
    for reason, names in _confounded(ranks):
        if all(name in model.evidence_names for name in names) and len(names) > 1:
            raise InputError(f"{reason}. Remove that term, or give {names[0]} as a number.")
        if all(name in model.theta_names for name in names):
            subject = f"How the spread is split between {' and '.join(names)}" if len(names) > 1 else f"So {names[0]}"
            notes.append(f"{reason}. {subject} does not come from the data.")
    return notes


def _rays(names: list[str]) -> Iterator[Ray]:
    """Those that move up to three scales, or two if there are many; and the one on which all rise."""
    for size in range(1, 4 if len(names) <= 6 else 3):
        for moving in itertools.combinations(names, size):
            yield from (dict(zip(moving, steps)) for steps in itertools.product((1, -1), repeat=size))
    if len(names) > 3:
        yield dict.fromkeys(names, 1)


def _order_near_one(solver: Solver) -> float:
    """Each series then gains a level of its own, which costs a power of σ unless the flat columns hold it."""
    model = solver.model
    if not model.serial or model.serial.bounds[1] < 1 or "sigma" not in model.unknown_scales or not solver.products:
        return math.inf
    if not isinstance(rho := model.serial.rho, LKJ | Uniform):
        return math.inf
    of_rho = 2 * rho.eta if isinstance(rho, LKJ) else 2
    return of_rho - scale_density(model.unknown_scales["sigma"]).tail_slopes[1] + solver.products.n_free_series


def require_proper(solver: Solver) -> Tails:
    """Refuse an improper posterior."""
    ranks, form = identified_ranks(solver), solver.form
    if form.model.scales["sigma"] == EVIDENCE:
        # Where the residuals can vanish with rows to spare, the evidence grows without limit.
        for ray in ({"sigma": -1}, {"sigma": -1} | {b.scale: 1 for b in form.blocks if b.relative and b.scale}):
            can_vanish = form.model.groupings or not ranks.is_generic
            if not form.free_rows or (can_vanish and _likelihood_slope(ranks, ray) > 0):
                raise _refuse(ranks, ray)
    slopes = {name: scale_density(prior).tail_slopes for name, prior in form.model.unknown_scales.items()}
    rays, orders = [], []
    for ray in _rays(list(slopes)):
        slope = sum(slopes[name][1 if step > 0 else 0] for name, step in ray.items())
        # Unless σ shrinks, the likelihood cannot rise; and unless something grows, a proper prior is enough.
        is_safe = slope <= -_FAST_DECAY or (slope < 0 and max(ray.values()) < 0)
        if slope == -math.inf or (is_safe and ray.get("sigma", 0) >= 0):
            continue
        slope += _likelihood_slope(ranks, ray)
        if slope >= 0:
            raise _refuse(ranks, ray)
        if slope > -_FAST_DECAY and max(ray.values()) > 0:
            rays.append(ray)
            orders.append(-slope - _MOMENT_MARGIN)
    if (order := _order_near_one(solver)) <= 0:
        raise InputError(
            "The posterior is improper: it has infinite mass as rho nears 1. Leave out the prior on sigma."
        )
    if order <= 2 + _MOMENT_MARGIN:
        rays.append({"sigma": 1, NEAR_ONE: 1})
        orders.append(order - _MOMENT_MARGIN)
    return Tails(rays, orders, _notes(ranks))


def require_mode(solver: Solver, noise_may_vanish: bool = True) -> None:
    """Refuse a joint density that grows without limit as a scale shrinks, unless σ = 0 is itself the answer."""
    ranks, model = identified_ranks(solver), solver.model
    for name, prior in model.unknown_scales.items():
        if scale_density(prior).tail_slopes[0] == -math.inf:
            continue
        if name != "sigma":
            raise InputError(
                f"The joint mode is degenerate: under {describe(prior)} the density grows without limit as {name} and "
                f'the effects that it governs shrink to zero together. Set that sd to "evidence", or use br.fit.'
            )
        staying = frozenset(source for source, rate in _growth(ranks, {"sigma": -1}).items() if rate >= 0)
        if (staying or not noise_may_vanish or prior.proper) and ranks.holds_response(staying):
            raise InputError(
                "The joint mode is degenerate: the model can make a perfect fit, so the density grows without "
                f'limit as sigma shrinks. {_SIGMA_CURE}, or sigma="evidence".'
            )
    if unknown := [name for name, setting in model.correlations.items() if isinstance(setting, LKJ)]:
        raise InputError(
            f"The joint mode is degenerate: the density grows without limit as {unknown[0]} nears 1 and the effects "
            'fall on a line. Set the correlations to "evidence", or use br.fit.'
        )
