"""The direct posterior of a non-linear model: Laplace's if it passes its test, and otherwise corrected."""

import math

import numpy as np
from scipy import special

from bayesreg.direct.curve.coordinates import Coordinates
from bayesreg.direct.curve.density import CurveFit
from bayesreg.direct.curve.determinacy import levels_off, require_noise, undetermined
from bayesreg.direct.curve.importance import sample_by_importance
from bayesreg.direct.curve.laplace import Laplace, linearise
from bayesreg.direct.curve.modes import CurveMode
from bayesreg.direct.curve.weighted import CurveRoute, WeightedDraws
from bayesreg.errors import ConvergenceError

# The weights' coefficient of variation bounds the error of any mean, in posterior sds.
_MAX_VARIATION = 0.02
# A plateau counts if its density is above a ten-thousandth of the peak's.
_PLATEAU_DROP = math.log(1e4)
_FEW_ROWS = 2000


def plain_laplace(fit: CurveFit, mode: CurveMode) -> Laplace:
    """Laplace's posterior, with the `error` that importance weights find in it."""
    require_noise(fit, mode.rss)
    widths = fit.upper - fit.lower
    widths[mode.sigma * mode.unit_sd < 0.1 * widths] = np.inf
    laplace = Laplace(fit.model, mode.theta, linearise(fit, mode.theta), widths)
    draws = laplace.linear.draws(2048 if len(fit.rows) < _FEW_ROWS else 256, np.random.default_rng(0))
    log_ratios = fit.log_joint(draws[:, : len(mode.theta)], laplace.theta_draws("sigma", draws))
    log_ratios -= laplace.linear.log_density(draws)
    variation = math.inf
    if np.isfinite(log_ratios).all():
        variation = float(np.std(special.softmax(log_ratios)) * len(draws))
    with np.errstate(all="ignore"):
        laplace.log_normaliser = float(special.logsumexp(log_ratios) - math.log(len(draws)))
    if variation <= _MAX_VARIATION:
        laplace.error, laplace.is_confirmed = variation, True
        laplace.notes = [
            f"Approximate: Laplace's posterior, which importance weights confirm to {max(variation, 1e-4):.1g} sd."
        ]
    else:
        laplace.notes = ["Uncorrected: Laplace's approximation is poor here, so these intervals are not reliable."]
    return laplace


def require_no_plateau(fit: CurveFit, mode: CurveMode, laplace: Laplace) -> None:
    if laplace.is_confirmed:
        return
    flat = [at for at, prior in enumerate(fit.model.priors) if not prior.proper]
    sds = mode.sigma * mode.unit_sd
    if free := [at for at in flat if levels_off(fit, mode.theta, mode.sigma, at, sds[at], _PLATEAU_DROP)]:
        raise undetermined(
            fit,
            free,
            "far from the best value the likelihood has a plateau, so under a flat prior the posterior is improper",
        )


def corrected(fit: CurveFit, mode: CurveMode, laplace: Laplace) -> CurveRoute:
    """Laplace's posterior where it is accurate, and otherwise weighted draws if their weights are sound."""
    if laplace.is_confirmed:
        return laplace
    draws = laplace.linear.draws(2048, np.random.default_rng(0))
    space = Coordinates(fit, mode, draws)
    size = 1 << 14 if len(fit.rows) < _FEW_ROWS else 1 << 12
    sample = sample_by_importance(space.log_density, space.guesses(), space.reach, size)
    if not sample.is_sound:
        raise ConvergenceError(
            "Laplace's approximation is poor here, and importance sampling cannot correct it "
            f"({sample.effective():,.0f} effective draws of {len(sample.points):,}, with a few too heavy). "
            "Use br.sample, or give firmer priors to the parameters that the data say little about."
        )
    weights = sample.weights()
    used = weights > 1e-12
    log_normaliser = float(special.logsumexp(sample.log_ratios) - math.log(len(weights)))
    flat = sum(not prior.proper for prior in fit.model.priors)
    df = laplace.linear.df + len(mode.theta) - flat - len(laplace.linear.model.blocks)
    return WeightedDraws(fit.model, space.latest[used], weights[used] / weights[used].sum(), log_normaliser, df)
