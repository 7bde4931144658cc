"""The noise's variables. A row's sd is σ/√weight or is given, σ may follow some columns or the mean, and the errors
may be AR(1). A family may have a parameter of its own."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesreg.data.rows import SeriesRows
from bayesreg.model.noise import (
    CV,
    DEFAULT_CV,
    FLOOR_LOG_SD,
    FLOOR_SHARE,
    LOG_SIGMA,
    NOISE_CHANGE_SD,
    RHO,
    NoiseModel,
    slope_name,
)
from bayesreg.model.priors import LKJ, Flat, LogNormal, Normal, Uniform
from bayesreg.twin.series import adjacent, steps_between
from bayesreg.twin.writer import Tensor, Writer


class Serial(NamedTuple):
    """Each row's error, over its sd, is `carried` times that of the row `before` it, plus something new."""

    rho: Tensor
    before: TensorVariable
    carried: TensorVariable

    @property
    def fresh_sd(self) -> TensorVariable:
        return pt.sqrt(1 - self.carried**2)


class Noise(NamedTuple):
    """`sigma` is one number, or under a formula one for each row. `sd` is after any weights.

    Noise that follows the mean has its `sd_at` a mean. Its `sigma` and `sd` are those at y, for a change of variables.
    `parameter` is the family's own.
    """

    sigma: Tensor
    sd: Tensor
    serial: Serial | None
    sd_at: Callable[[Tensor], Tensor] | None = None
    parameter: Tensor | None = None

    def whitened(self, values: TensorVariable) -> TensorVariable:
        """The map, along the last axis, that makes the errors independent standard normals."""
        if self.serial is None:
            return values * (1 / self.sd)
        # The factors are worked out by row first, since `values` may be a whole design.
        before, fresh_sd, sd = self.serial.before, self.serial.fresh_sd, self.sd + pt.zeros_like(self.serial.carried)
        return values * (1 / sd / fresh_sd) - values[..., before] * (self.serial.carried / sd[before] / fresh_sd)


def _sigma_by_row(writer: Writer, model: NoiseModel, columns: np.ndarray) -> TensorVariable:
    log_sigma = writer.member(LOG_SIGMA, model.noise_slope_setting(LOG_SIGMA, Flat())) + pt.zeros(len(columns))
    for label, column in zip(writer.basis.noise_columns, columns.T):
        name, default = slope_name(label), Normal(0, NOISE_CHANGE_SD / (column.max() - column.min()))
        slope = writer.member(name, model.noise_slope_setting(name, default))
        log_sigma += slope * writer.per_row(f"{label} in sigma", column)
    return pt.exp(log_sigma)


def _serial(writer: Writer, model: NoiseModel, series: SeriesRows) -> Serial:
    before, gaps = adjacent(series)
    steps, setting = steps_between(gaps), model.rho_setting
    follows, is_regular = steps < np.inf, bool((steps == steps.round()).all())
    if isinstance(setting, LKJ):
        rho = writer.member(RHO, Uniform(-1 if is_regular else 0, 1))
        eta = np.float64(setting.eta)
        pm.Potential("rho prior", pm.logp(pm.Beta.dist(eta, eta), (1 + rho) / 2))
    else:
        rho = writer.member(RHO, setting)
    powers = writer.per_row("steps", np.where(follows, steps, 1))
    return Serial(
        rho,
        writer.per_row("row before", 1.0 * before).astype("int64"),
        writer.per_row("follows", 1.0 * follows) * rho**powers,
    )


def _following_the_mean(writer: Writer, model: NoiseModel) -> Callable[[Tensor], Tensor]:
    y = writer.rows.y
    default = LogNormal(np.log(FLOOR_SHARE) + np.log(np.abs(y[y != 0])).mean(), FLOOR_LOG_SD)
    floor, cv = (
        writer.scale("sigma", model.scale_setting("sigma", default)),
        writer.scale(CV, model.scale_setting(CV, DEFAULT_CV)),
    )
    return lambda mu: pt.sqrt(floor**2 + (cv * mu) ** 2)


def declare_noise(writer: Writer) -> Noise:
    model, rows, sigma_at = writer.description.model, writer.rows, None
    if model.is_proportional:
        sigma_at = _following_the_mean(writer, model)
        sigma = sigma_at(writer.per_row("y for the noise", rows.y))
    elif rows.noise_columns is not None:
        sigma = _sigma_by_row(writer, model, rows.noise_columns)
    else:
        sigma = writer.scale("sigma", model.sigma_setting)
    roots = None if model.weights is None else pt.sqrt(writer.per_row("weights", rows.given_noise))

    def weighted(sd: Tensor) -> Tensor:
        return sd if roots is None else sd / roots

    sd = weighted(sigma) if model.noise_sd is None else writer.per_row("noise_sd", rows.given_noise)
    serial = _serial(writer, model, rows.series) if rows.series else None
    own = model.likelihood.parameter
    parameter = writer.scale(own, model.family_setting) if own else None
    return Noise(sigma, sd, serial, sigma_at and (lambda mu: weighted(sigma_at(mu))), parameter)
