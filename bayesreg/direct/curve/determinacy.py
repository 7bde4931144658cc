"""Point estimates of a curve, and whether the data determine them."""

import math
from collections.abc import Iterable

import numpy as np

from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.curve.finder import Finder, find_optima
from bayesreg.direct.curve.modes import (
    CurveMode,
    first_sigma,
    is_convincing,
    quickly,
    require_enough_rows,
    require_start,
    settle,
    sturdily,
)
from bayesreg.direct.curve.observed import observed_sds, sharpened
from bayesreg.direct.curve.profiles import Profiles, interval_drop, interval_score
from bayesreg.direct.families.likelihood import Likelihood
from bayesreg.direct.priors import scale_density
from bayesreg.errors import ConvergenceError, InputError, listing, locate
from bayesreg.optimise.least_squares import scaled_spectrum
from bayesreg.optimise.search import POLISHED


class NoOptimum(InputError):
    """The best fit is at infinity."""


def not_determined(fit: CurveFit, which: Iterable[int], cause: str) -> str:
    names = [fit.model.parameters[at] for at in which]
    return (
        f"{listing(names)} {'is' if len(names) == 1 else 'are'} not determined by the data: {cause}. Give a proper "
        f"prior, such as priors={{{names[0]!r}: Normal(…)}}, LogNormal(…) or Uniform(…), and use fit or find_map; or "
        "hold a value with fixed={…}."
    )


def require_noise(mode: CurveMode) -> None:
    """Refuse a perfect fit, unless the prior keeps σ away from zero."""
    fit, prior = mode.fit, mode.fit.model.unknown_scales.get("sigma")
    is_perfect = mode.rss <= 100 * (1e-30 * fit.rss(0 * fit.rows.y) + 1e-300)
    if prior and is_perfect and (fit.model.has_noise_shape or scale_density(prior).tail_slopes[0] > -np.inf):
        raise InputError(
            f"The curve can make a perfect fit to these {len(fit.rows)} rows, so under {prior!r} sigma collapses "
            "to zero. Give sigma as a number, or a prior such as InvGammaVariance(2, 1)."
        )


def _require_no_exact_zeros(mode: CurveMode) -> None:
    """Under noise in proportion to the mean, they would let the likelihood grow without limit."""
    fit, prior = mode.fit, mode.fit.model.unknown_scales.get("sigma")
    if fit.model.is_proportional and prior and not prior.proper:
        fitted = np.abs(fit.curve.values(mode.theta))
        if len(zeros := np.flatnonzero((fit.rows.y == 0) & (fitted <= 1e-12 * fitted.max()))):
            raise InputError(
                f"In {locate(fit.rows.labels, zeros)}, y and the curve are both exactly zero, so sigma collapses and "
                'there is no MLE. Leave those rows out, give priors={"sigma": a number}, or use br.fit.'
            )


def _idle(jacobian: np.ndarray) -> set[int]:
    """The parameters that take part in a direction along which the curve does not change."""
    axes, singular = scaled_spectrum(jacobian)
    null = axes[:, singular == 0] * np.maximum(np.linalg.norm(jacobian, axis=1), 1e-150)[:, None]
    return set(np.flatnonzero((np.abs(null) > 1e-4 * np.abs(null).max(axis=0)).any(axis=1)).tolist())


def require_identified(mode: CurveMode) -> None:
    """Refuse parameters that do nothing wherever they are, and not only far out, and that have no prior."""
    if mode.is_regular:
        return
    fit, finder, rng = mode.fit, Finder(mode.fit), np.random.default_rng(0)
    points, linear = finder.scatter.draws(48, rng), finder.problem.linear
    points[:, linear] = rng.lognormal(size=(len(points), len(linear)))
    found: list[set[int]] = []
    for point in np.clip(points, fit.lower, fit.upper):
        jacobian = CurveMode(fit, point, mode.noise, mode.rss).jacobian
        if np.isfinite(np.vdot(jacobian, jacobian)):
            found.append(_idle(jacobian))
            if not found[-1]:
                return
    if found:
        cause = "unidentified, since the curve is the same for other values"
        raise InputError(not_determined(fit, sorted(sorted(found, key=len)[0]), cause))


def _vague(mode: CurveMode) -> list[int]:
    """The parameters with no prior whose standard errors may mislead. A linear one's cannot, under normal noise."""
    fit, sds = mode.fit, mode.sds
    is_exact = np.logical_and(fit.curve.tape.is_linear, fit.model.is_gaussian)
    is_firm = mode.is_regular & (is_exact | (sds < 0.2 * np.abs(mode.theta)))
    return [at for at, prior in enumerate(fit.model.priors) if not prior.proper and not is_firm[at]]


def is_at_the_limit(mode: CurveMode) -> bool:
    """Whether the family's own parameter was on its way to infinity."""
    own, noise = mode.fit.model.family.parameter, mode.fit.noise
    return own in mode.fit.model.unknown_scales and mode.noise[own] > Likelihood(noise.model, noise.rows).own_limit


def require_optimum(mode: CurveMode) -> CurveMode:
    """Refuse it if the data leave a parameter free, or the search did not finish."""
    if not mode.fit.model.is_gaussian and mode.is_regular and not is_at_the_limit(mode):
        mode = sharpened(mode)
    fit = mode.fit
    if fit.penalised or fit.model.has_noise_shape:
        require_noise(mode)
        _require_no_exact_zeros(mode)
    if steps := [at for at in fit.curve.tape.stepwise if fit.model.members[at].is_default and not mode.is_regular]:
        raise NoOptimum(
            f"{listing(fit.model.parameters[at] for at in steps)} only moves a step, so any value between two rows "
            "fits as well, and it has no standard error. Use br.fit, which gives it an interval."
        )
    require_identified(mode)
    if vague := _vague(mode):
        profiles = Profiles(mode, vague, reach=0.1)
        is_settled = mode.converged and mode.is_regular
        levels = [(own.at, profiles.level(own)) for own in profiles.ladders]
        if runaway := dict.fromkeys(at for at, level in levels if level < (1e-3 if is_settled else 0.1)):
            cause = "the fit is as good or better as it grows without limit"
            raise NoOptimum(f"{not_determined(fit, runaway, cause)} Given none, br.fit chooses a weak one.")
    if not np.isfinite(mode.jacobian if mode.known_root is None else 0).all():
        raise ConvergenceError(f"The curve's derivatives are not finite at {mode.theta}. Give bounds, or use br.fit.")
    if not mode.is_regular:
        cause = "at the best fit, the curve is the same for other values"
        raise NoOptimum(
            f"{not_determined(fit, sorted(_idle(mode.jacobian)), cause)} Given none, br.fit chooses a weak one."
        )
    if not mode.converged:
        raise ConvergenceError(
            f"The fit did not converge, and ended at {dict(zip(fit.model.parameters, mode.theta.tolist()))}. "
            "Use br.fit, or give priors."
        )
    return mode


def exact_optimum(mode: CurveMode) -> CurveMode:
    """A mode that a search found, to the last digit."""
    try:
        return require_optimum(mode)
    except ConvergenceError:
        return require_optimum(settle(mode.fit, mode.theta, mode.sigma, sturdily))


def local_mode(fit: CurveFit) -> CurveMode:
    require_start(fit)
    return settle(fit, fit.start, first_sigma(fit), sturdily)


def find_modes(fit: CurveFit, starts: int | None) -> list[CurveMode]:
    """From the best. With no number of `starts`, there is no search if the user's own start convinces."""
    if starts == 1:
        if is_at_the_limit(mode := local_mode(fit)):
            mode = local_mode(CurveFit(fit.model.at_its_limit(), fit.rows))
        return [require_optimum(mode)]
    require_enough_rows(fit)
    if starts is None and fit.model.is_gaussian and any(own.start is not None for own in fit.model.members):
        try:
            mode = settle(fit, fit.start, first_sigma(fit), quickly)
            if is_convincing(mode):
                return [require_optimum(mode)]
        except (ConvergenceError, NoOptimum):
            pass  # The fault may be the start's.
    best, *others = find_optima(fit, max(starts or 0, POLISHED))[1].modes
    if is_at_the_limit(best):
        return find_modes(CurveFit(fit.model.at_its_limit(), fit.rows), starts)
    return [exact_optimum(best), *(own for own in others if own.converged and own.is_regular)]


def residual_sd(mode: CurveMode) -> float:
    """Of the whitened errors: σ if that is given, and otherwise its estimate on n − p degrees of freedom."""
    n, spare = len(mode.fit.rows), len(mode.fit.rows) - len(mode.theta)
    if not mode.fit.model.unknown_scales:
        return mode.sigma
    return mode.sigma * math.sqrt(n / spare) if spare else math.nan


def standard_errors(mode: CurveMode) -> np.ndarray:
    """s·√diag((JᵀJ)⁻¹), or by the observed information; but infinite where the 95% profile interval has no end."""
    errors = residual_sd(mode) / mode.sigma * mode.sds if mode.fit.model.is_gaussian else observed_sds(mode)
    if (vague := _vague(mode)) and np.isfinite(errors).all():
        drop = interval_drop(mode, 0.95)
        is_open = np.isinf(Profiles(mode, vague, drop).limits(drop)).any(axis=1)
        errors[vague] = np.where(is_open, np.inf, errors[vague])
    return errors


def profile_intervals(mode: CurveMode, prob: float) -> np.ndarray:
    """As R's `confint` gives for `nls`, with a row for each parameter. The noise's shape is held at its best."""
    if not residual_sd(mode) > 0:
        return np.full((len(mode.theta), 2), math.nan)
    profiles = Profiles(mode, range(len(mode.theta)), interval_drop(mode, prob))
    return profiles.exact_limits(profiles.lowest + (interval_score(mode, prob) * residual_sd(mode)) ** 2)
