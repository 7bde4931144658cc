"""The normal rows that stand in for another likelihood near a rough fit, as in iteratively reweighted least squares.

They only guide a search or a change of variables, so an error here costs speed and not truth.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.model.layout import Layout
from bayesreg.twin.draws import fitted_function
from bayesreg.twin.families.given import Given
from bayesreg.twin.families.table import TWIN_FAMILIES
from bayesreg.twin.links import LINKS
from bayesreg.twin.noise_draws import noise_sds

ROUGH_NU = 4.0


class Working(NamedTuple):
    """A response on the scale of the predictor, with weights that multiply any of the rows' own."""

    y: np.ndarray
    weights: np.ndarray


def _typical_mean(model: Layout, rows: Rows) -> float:
    """Inside the family's range, even if every y is on its edge."""
    if not model.family.is_discrete:
        return float(rows.y.mean())
    return float((rows.y.sum() + 0.5) / ((len(rows) if rows.trials is None else rows.trials.sum()) + 1))


def _variance(model: Layout, mean: Any, parameter: Any) -> Any:
    """Of one trial."""
    return TWIN_FAMILIES[model.family.name].variance(Given(mean, parameter=parameter, trials=1.0))


def dispersion(model: Layout, rows: Rows, parameter: Any) -> Any:
    """What plays the part of σ² in a family that has none: how its `parameter` scales the variance of a typical row."""
    typical = np.float64(_typical_mean(model, rows))
    return _variance(model, typical, parameter) / _variance(model, typical, 1.0)


def _information(model: Layout, rows: Rows, mean: np.ndarray, parameter: float) -> np.ndarray:
    """Fisher's, about each row's predictor, times the dispersion."""
    link, trials = LINKS[model.link], 1 if rows.trials is None else np.maximum(rows.trials, 1e-6)
    per_trial = link.slope(link.predictor(mean)) ** 2 / _variance(model, mean, parameter)
    return trials * per_trial * dispersion(model, rows, parameter)


def first_working(model: Layout, rows: Rows, trust: float = 1.0) -> Working:
    """From y alone. With less `trust`, each y is drawn towards the typical one, which keeps a fit within range."""
    if model.family.has_sigma:
        return Working(rows.y, np.ones(len(rows)))
    typical, mean = _typical_mean(model, rows), rows.y
    if model.family.is_discrete and model.family.mean_is_a_probability:
        mean = (rows.y + typical) / ((1 if rows.trials is None else rows.trials) + 1)
    elif model.family.is_discrete:
        mean = rows.y + min(typical, 1) / 2
    mean = trust * mean + (1 - trust) * typical
    return Working(LINKS[model.link].predictor(mean), _information(model, rows, mean, 1.0))


def robust_weights(errors: np.ndarray, nu: float = ROUGH_NU) -> np.ndarray:
    """A Student-t's, for errors in units of its scale."""
    return (nu + 1) / (nu + errors**2)


def robust_spread(errors: np.ndarray) -> float:
    return float(np.median(np.abs(errors)) / special.ndtri(0.75) or np.abs(errors).mean() or 1.0)


def _with_sigma(model: Layout, rows: Rows, predictor: np.ndarray, sds: np.ndarray, nu: float | None) -> Working:
    y, weights, errors = rows.y, np.ones(len(rows)), (rows.y - predictor) / sds
    if rows.limits:
        side = 1.0 * (y == rows.limits.upper) - (y == rows.limits.lower)
        # A Newton step on log Φ(depth), where depth is how far the predictor lies within the censored range.
        depth = np.clip(-side * errors, -30, 6)
        hazard = np.sqrt(2 / np.pi) / special.erfcx(-depth / np.sqrt(2))
        y = y + side * sds * (depth + 1 / (hazard + depth))
        weights = np.where(side == 0, 1, hazard * (hazard + depth))
        errors = np.where(side * errors < 0, 0, errors)
    return Working(y, weights if nu is None else weights * robust_weights(errors, nu))


@np.errstate(all="ignore")
def working_at(model: Layout, rows: Rows, values: np.ndarray) -> Working:
    """At one row of all the parameters."""
    predictor, name = fitted_function(model, rows, values[None]), model.family.parameter
    parameter = float(model.printed_theta(values[None])[name][0]) if name else None
    if model.family.has_sigma:
        sds = noise_sds(model, rows, values[None], rows.weights, predictor)
        return _with_sigma(model, rows, predictor[:, 0], sds[:, 0], parameter)
    link, highest = LINKS[model.link], 1 - 1e-9 if model.family.mean_is_a_probability else np.inf
    mean = np.clip(link.mean(predictor[:, 0]), 1e-9 * _typical_mean(model, rows), highest)
    inside = link.predictor(mean)
    y = inside + (rows.observed_means - mean) / link.slope(inside)
    return Working(y, _information(model, rows, mean, parameter or 1.0))


def discounted(working: Working, model: Layout, rows: Rows, codes: np.ndarray) -> Working:
    """A group with no successes, or no failures, has a likelihood that is flat on one side of its effect.

    The curvature at the mode then holds for only half of the effect's posterior, so its rows count for half.
    """
    if not model.family.is_discrete:
        return working
    is_one_sided = np.bincount(codes, rows.y > 0) == 0
    if model.family.mean_is_a_probability:
        is_one_sided |= np.bincount(codes, rows.observed_means < 1) == 0
    return working._replace(weights=np.where(is_one_sided[codes], 0.5, 1) * working.weights)
