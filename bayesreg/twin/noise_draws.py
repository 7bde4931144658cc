"""The errors of some rows under each of some draws of the parameters. Every result has the shape (row, draw)."""

from collections.abc import Callable

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.model.layout import Layout
from bayesreg.model.noise import CV, LOG_SIGMA, RHO
from bayesreg.twin.families.given import Given
from bayesreg.twin.families.table import TWIN_FAMILIES
from bayesreg.twin.links import LINKS
from bayesreg.twin.series import adjacent, correlation, steps_between

# The predictor at some rows, under each draw.
type Function = Callable[[Rows], np.ndarray]


def noise_sds(model: Layout, rows: Rows, draws: np.ndarray, weights: np.ndarray | None, mu: np.ndarray) -> np.ndarray:
    """`mu` is the regression function at those rows."""
    theta = model.printed_theta(draws)
    if model.is_proportional:
        sds = np.hypot(theta["sigma"], theta[CV] * mu)
    elif model.noise_formula and rows.noise_columns is not None:
        slopes = np.reshape([theta[name] for name in model.noise_formula.slopes], (-1, len(draws)))
        sds = np.exp(theta[LOG_SIGMA] + rows.noise_columns @ slopes)
    else:
        sds = np.broadcast_to(theta["sigma"], (len(rows), len(draws)))
    return sds if weights is None else sds / np.sqrt(weights)[:, None]


def given_by_row(model: Layout, rows: Rows, draws: np.ndarray, weights: np.ndarray | None, mean: np.ndarray) -> Given:
    """What the family's distribution depends on. The `mean` is on the scale of the response."""
    name = model.family.parameter
    return Given(
        mean,
        noise_sds(model, rows, draws, weights, mean) if model.family.has_sigma else None,
        model.printed_theta(draws)[name] if name else None,
        None if rows.trials is None else rows.trials[:, None],
    )


def _standard_errors(model: Layout, rows: Rows, draws: np.ndarray, function: Function) -> tuple[np.ndarray, np.ndarray]:
    """The errors over their sds, and those sds."""
    mu = function(rows)
    sds = noise_sds(model, rows, draws, rows.weights, mu)
    return (rows.y[:, None] - mu) / sds, sds


def carried_over(model: Layout, rows: Rows, draws: np.ndarray, function: Function) -> tuple[np.ndarray, np.ndarray]:
    """For new rows: what is left of the last residual of their series, and the share of their sd that is still open."""
    if not rows.preceding:
        return np.zeros((len(rows), 1)), np.ones((len(rows), 1))
    last, shares = rows.preceding.rows, correlation(model.printed_theta(draws)[RHO], rows.preceding.steps)
    sds = noise_sds(model, rows, draws, rows.weights_or(last.weights), function(rows))
    return shares * sds * _standard_errors(model, last, draws, function)[0], np.sqrt(1 - shares**2)


@np.errstate(all="ignore")
def _family_log_likelihood(model: Layout, rows: Rows, draws: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    link, family, y = LINKS[model.link], TWIN_FAMILIES[model.family.name], rows.y[:, None]
    given = given_by_row(model, rows, draws, rows.weights, link.mean(predictor))
    if model.family.is_discrete:
        if model.family.mean_is_a_probability:
            # A probability near 1 has lost its digits, so there the failures are counted.
            is_high = given.mean > 0.5
            y = np.where(is_high, (1 if given.trials is None else given.trials) - y, y)
            given = given._replace(mean=np.where(is_high, link.complement(predictor), given.mean))
        return family.distribution(given).logpmf(y)
    found = family.distribution(given).logpdf(y)
    for side, limit in zip((1, -1), rows.limits or ()):
        # Both families that can be censored are symmetric, so an upper tail is the mirror image of a lower one.
        at = rows.y == limit
        mirrored = given._replace(mean=side * given.mean[at], scale=given.scale[at])
        found[at] = family.distribution(mirrored).logcdf(side * y[at])
    return found


def log_likelihood(
    model: Layout, rows: Rows, chosen: np.ndarray | slice, draws: np.ndarray, function: Function
) -> np.ndarray:
    """log p(yᵢ | the draw, the other rows), for the `chosen` ones of the fitted rows."""
    own = rows.take(chosen)
    if not model.is_gaussian:
        return _family_log_likelihood(model, own, draws, function(own))
    errors, sds = _standard_errors(model, own, draws, function)
    if model.serial and rows.series:
        rho, sides = model.printed_theta(draws)[RHO], [adjacent(rows.series, side) for side in (-1, 1)]
        a, b = (correlation(rho, steps_between(side.gaps[chosen], model.serial.step)) for side in sides)
        before, after = (
            _standard_errors(model, rows.take(side.positions[chosen]), draws, function)[0] for side in sides
        )
        # The bridge of an Ornstein-Uhlenbeck process between its two neighbours.
        across = 1 - (a * b) ** 2
        spread = np.sqrt((1 - a**2) * (1 - b**2) / across)
        errors, sds = (errors - (a * (1 - b**2) * before + b * (1 - a**2) * after) / across) / spread, sds * spread
    return -(errors**2) / 2 - np.log(np.sqrt(2 * np.pi) * sds)


def new_errors(model: Layout, rows: Rows, draws: np.ndarray, mu: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Joint draws of normal errors. For a forecast, they are of the part that the last residual leaves open."""
    errors = rng.standard_normal((len(draws), len(rows))).T
    if model.serial and rows.series:
        rho, (times, labels) = model.printed_theta(draws)[RHO], rows.series
        ahead = rows.preceding.steps if rows.preceding else np.full(len(rows), np.inf)
        paths = labels._replace(codes=2 * labels.codes + (ahead < np.inf))
        positions, gaps = adjacent(rows.series._replace(labels=paths))
        shares = correlation(rho, np.where(gaps < np.inf, steps_between(gaps, model.serial.step), ahead))
        errors *= np.sqrt(1 - shares**2)
        for row in np.argsort(times, kind="stable"):
            if gaps[row] < np.inf:
                errors[row] += shares[row] * errors[positions[row]]
    return errors * noise_sds(model, rows, draws, rows.weights, mu)
