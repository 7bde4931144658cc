"""y ~ Normal(mu, sd), where a row's sd is σ/√weight or is given, and log σ may be linear in some columns.

Under AR(1) errors, each row is normal given the row before it in its series.
"""

from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesreg.data.rows import SeriesRows
from bayesreg.model.linear import Linear
from bayesreg.model.noise import LOG_SIGMA, NOISE_CHANGE_SD, RHO, slope_name
from bayesreg.model.priors import LKJ, Flat, Normal, Uniform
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
    """`sigma` is one number, or under a formula one for each row. `sd` is after any weights."""

    sigma: Tensor
    sd: Tensor
    serial: Serial | None

    def whitened(self, values: TensorVariable) -> TensorVariable:
        """The map, along the last axis, that makes the errors independent standard normals."""
        if self.serial is None:
            return values * (1 / self.sd)
        # The factors are worked out by row first, since `values` may be a whole design.
        before, fresh_sd, sd = self.serial.before, self.serial.fresh_sd, self.sd + pt.zeros_like(self.serial.carried)
        return values * (1 / sd / fresh_sd) - values[..., before] * (self.serial.carried / sd[before] / fresh_sd)


def _sigma_by_row(writer: Writer, model: Linear, columns: np.ndarray) -> TensorVariable:
    log_sigma = writer.member(LOG_SIGMA, model.noise_slope_setting(LOG_SIGMA, Flat())) + pt.zeros(len(columns))
    for label, column in zip(writer.basis.noise_columns, columns.T):
        name, default = slope_name(label), Normal(0, NOISE_CHANGE_SD / (column.max() - column.min()))
        slope = writer.member(name, model.noise_slope_setting(name, default))
        log_sigma += slope * writer.per_row(f"{label} in sigma", column)
    return pt.exp(log_sigma)


def _serial(writer: Writer, model: Linear, series: SeriesRows) -> Serial:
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
    return Serial(rho, writer.per_row("row before", before), writer.per_row("follows", 1.0 * follows) * rho**powers)


def declare_noise(writer: Writer) -> Noise:
    model, rows, serial = writer.description.model, writer.rows, None
    if isinstance(model, Linear) and rows.noise_columns is not None:
        sd = sigma = _sigma_by_row(writer, model, rows.noise_columns)
    else:
        sd = sigma = writer.scale("sigma", model.sigma_setting)
    if model.noise_sd is not None:
        sd = writer.per_row("noise_sd", rows.given_noise)
    elif model.weights is not None:
        sd = sigma / pt.sqrt(writer.per_row("weights", rows.given_noise))
    if isinstance(model, Linear) and rows.series:
        serial = _serial(writer, model, rows.series)
    return Noise(sigma, sd, serial)


def observe(writer: Writer, mu: Tensor, noise: Noise, y: Tensor) -> None:
    sd = noise.sd
    if serial := noise.serial:
        errors = (writer.per_row("y observed", writer.rows.y) - mu) / sd
        mu, sd = mu + sd * serial.carried * errors[serial.before], sd * serial.fresh_sd
    pm.Normal("y", mu, sd, observed=y, dims="obs")
