"""Which parameters the data leave free: at the mode, or far from it, where the likelihood levels off."""

from collections.abc import Iterable

import numpy as np

from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.priors import scale_density
from bayesreg.errors import InputError, listing
from bayesreg.optimise.least_squares import Residuals, levenberg_marquardt, scaled_spectrum


def undetermined(fit: CurveFit, which: Iterable[int], cause: str) -> InputError:
    chosen = list(which)
    example = f"priors={{{fit.model.parameters[chosen[0]]!r}: Normal(…)}}"
    return InputError(
        f"{listing(fit.model.parameters[at] for at in chosen)} {'is' if len(chosen) == 1 else 'are'} not "
        f"determined by the data: {cause}. Give a proper prior, such as {example}, LogNormal(…) or "
        "Uniform(…), and use fit or find_map; or hold a value with fixed={…}."
    )


def require_noise(fit: CurveFit, rss: float) -> None:
    """Refuse a perfect fit, unless the prior keeps σ away from zero."""
    prior = fit.model.unknown_scales.get("sigma")
    if prior and rss <= 100 * fit.rounding and scale_density(prior).tail_slopes[0] > -np.inf:
        raise InputError(
            f"The curve can make a perfect fit to these {len(fit.rows)} rows, so under {prior!r} sigma collapses "
            "to zero. Give sigma as a number, or a prior such as InvGammaVariance(2, 1)."
        )


def unidentified(fit: CurveFit, jacobian: np.ndarray) -> np.ndarray:
    """The parameters that take part in a direction along which the curve does not change."""
    axes, singular = scaled_spectrum(jacobian)
    null = axes[:, singular == 0] * np.maximum(np.linalg.norm(jacobian, axis=1), 1e-150)[:, None]
    return np.flatnonzero((np.abs(null) > 1e-4 * np.abs(null).max(axis=0)).any(axis=1))


def levels_off(fit: CurveFit, theta: np.ndarray, sigma: float, at: int, sd: float, drop: float) -> bool:
    """Whether the density stays within `drop` of its peak as one parameter goes to infinity, the rest following."""
    floor, problem = fit.height(theta) - drop, fit.residuals(sigma)
    for direction, bound in ((1, fit.upper[at]), (-1, fit.lower[at])):
        if np.isfinite(bound):
            continue
        x, previous = theta, theta
        for distance in min(sd, 10 * abs(theta[at]) or sd) * 2.0 ** np.arange(1, 13):
            lower, upper = fit.lower.copy(), fit.upper.copy()
            lower[at] = upper[at] = theta[at] + direction * distance
            pinned = Residuals(problem.values, problem.slopes, lower, upper)
            with np.errstate(all="ignore"):
                guesses = [pinned.inside(guess) for guess in (x, x + 2 * (x - previous), x * x / previous)]
                previous, x = x, levenberg_marquardt(pinned, max(guesses, key=fit.height), 30).x
            if not fit.height(x) >= floor:
                break
        else:
            return True
    return False


def runaways(fit: CurveFit, theta: np.ndarray, sigma: float, is_settled: bool) -> list[int]:
    """The parameters that have grown far from their start, and would fit no worse if they grew on."""
    grown = np.abs(theta) > 2 * np.abs(fit.start)
    suspects = [at for at, is_linear in enumerate(fit.curve.tape.is_linear) if grown[at] and not is_linear]
    doubled, floor = theta * (1 + np.eye(len(theta))), fit.height(theta) - 1e-3
    return [
        at
        for at in suspects
        if at not in fit.penalised
        and (
            fit.height(doubled[at]) >= floor
            or (not is_settled and levels_off(fit, theta, sigma, at, abs(theta[at]) / 2, 0.1))
        )
    ]
