"""The shape of the noise. Row i has the sd σ·exp(slopes·zᵢ)/√wᵢ, for the centred columns z of a formula.

Divided by those sds, the errors of a series follow eᵢ = φ·eᵢ₋₁ + √(1 − φ²)·Normal(0, 1), where φ = rho^steps.
"""

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from bayesreg.data.rows import Rows
from bayesreg.direct.priors import density
from bayesreg.direct.theta import Values
from bayesreg.model.layout import Layout, Serial
from bayesreg.model.noise import CV, LOG_SIGMA, RHO
from bayesreg.model.priors import LKJ, Prior

# Values of the noise go by name, as their priors see them.
type NoiseValues = Mapping[str, Values]


def centred_columns(layout: Layout, rows: Rows) -> np.ndarray:
    if layout.noise_formula is None or rows.noise_columns is None:
        return np.empty((len(rows), 0))
    return rows.noise_columns - layout.noise_formula.centres


def slopes_of(layout: Layout, values: Mapping[str, Values]) -> np.ndarray:
    """Along the last axis."""
    names = layout.noise_formula.slopes if layout.noise_formula else ()
    return np.stack(np.broadcast_arrays(*(values[name] for name in names)), axis=-1) if names else np.empty(0)


def log_relative_sds(layout: Layout, values: Mapping[str, Values], rows: Rows) -> np.ndarray:
    """The log of each row's sd over σ, before any weight. The rows are on the last axis."""
    return slopes_of(layout, values) @ centred_columns(layout, rows).T


def scale_of(model: Layout, values: NoiseValues) -> Values:
    """The sd of a whitened error."""
    return 1.0 if model.is_proportional else values["sigma"]


def relative_sds(model: Layout, values: NoiseValues, rows: Rows, fitted: np.ndarray) -> np.ndarray | None:
    """Each row's sd over that scale, before any weight, with the rows on a new last axis. None if they are all 1."""
    if model.is_proportional:
        return np.sqrt(np.expand_dims(values["sigma"], -1) ** 2 + (np.expand_dims(values[CV], -1) * fitted) ** 2)
    return np.exp(log_relative_sds(model, values, rows)) if model.noise_formula else None


def carried(rho: Values, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """φ and 1 − φ², with the steps on a new last axis. Between whole steps, a negative rho swings as a cosine."""
    rho, finite = np.expand_dims(rho, -1), np.where(np.isfinite(steps), steps, 0)
    with np.errstate(divide="ignore"):
        log_size = np.log(np.abs(rho)) * steps
    swing = np.where(rho < 0, np.cos(math.pi * finite), 1) if (rho < 0).any() else 1
    size = np.exp(log_size)
    return size * swing, size * size * (1 - swing * swing) - np.expm1(2 * log_size)


def rho_at(serial: Serial, coordinate: Values) -> Values:
    """Between −1 and 1, this is tanh."""
    lower, upper = serial.bounds
    return lower + (upper - lower) * special.expit(2 * coordinate)


def coordinate_of_rho(serial: Serial, rho: float) -> float:
    """For a start, so it keeps away from the bounds."""
    lower, upper = serial.bounds
    return float(special.logit(np.clip((rho - lower) / (upper - lower), 0.02, 0.999))) / 2


def log_jacobian_of_rho(serial: Serial, coordinate: Values) -> Values:
    lower, upper = serial.bounds
    return math.log(2 * (upper - lower)) + special.log_expit(2 * coordinate) + special.log_expit(-2 * coordinate)


def log_prior(layout: Layout, values: Mapping[str, Values]) -> Values:
    """LKJ on rho is (1 − rho²)^(eta − 1)/B(½, eta), and twice that where rho cannot be negative."""
    total: Values = 0.0
    for name, prior in layout.noise_shape.items():
        if isinstance(prior, LKJ) and layout.serial:
            lower, upper = layout.serial.bounds
            constant = math.log(2 / (upper - lower)) - special.betaln(0.5, prior.eta)
            total = total + constant + special.xlogy(prior.eta - 1, (1 - values[name]) * (1 + values[name]))
        elif isinstance(prior, Prior):
            total = total + density(prior).log_density(np.asarray(values[name]))
    return total


def rho_draws(serial: Serial, eta: float, n: int, rng: np.random.Generator) -> np.ndarray:
    """From an LKJ prior."""
    rho = 2 * rng.beta(eta, eta, n) - 1
    return rho if serial.bounds[0] < 0 else np.abs(rho)


def log_innovation_ratio(layout: Layout, values: Mapping[str, Values]) -> Values:
    """The log, over σ, of the sd that the data fix best: that of what is new in a typical row's error."""
    total: Values = 0.0
    if formula := layout.noise_formula:
        total = slopes_of(layout, values) @ (formula.means - formula.centres)
    if layout.serial:
        total = total + np.log((1 - values[RHO]) * (1 + values[RHO])) / 2
    return total


def _at_centres(layout: Layout, values: Mapping[str, Values]) -> Values:
    """What the slopes add to log σ between zero and the centres."""
    if not layout.noise_formula or not layout.noise_formula.centres.any():
        return 0.0
    return slopes_of(layout, layout.given_theta | dict(values)) @ layout.noise_formula.centres


def with_log_sigma(layout: Layout, values: Mapping[str, Values]) -> dict[str, Values]:
    """Under a formula, with its printed intercept in place of σ."""
    moved = dict(values)
    if layout.noise_formula and "sigma" in moved:
        moved[LOG_SIGMA] = np.log(moved.pop("sigma")) - _at_centres(layout, values)
    return moved


def with_sigma(layout: Layout, printed: Mapping[str, Values]) -> dict[str, Values]:
    """The inverse of `with_log_sigma`."""
    moved = dict(printed)
    if LOG_SIGMA in moved:
        moved["sigma"] = np.exp(moved.pop(LOG_SIGMA) + _at_centres(layout, printed))
    return moved
