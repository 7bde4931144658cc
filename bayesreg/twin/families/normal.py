"""y ~ Normal(mu, sd), where a row's sd is σ/√weight, or is given."""

import pymc as pm
import pytensor.tensor as pt

from bayesreg.twin.writer import Tensor, Writer


def observe(writer: Writer, mu: Tensor, sigma: Tensor, y: Tensor) -> None:
    model, sd = writer.description.model, sigma
    if model.noise_sd is not None:
        sd = writer.per_row("noise_sd", writer.rows.given_noise)
    elif model.weights is not None:
        sd = sigma / pt.sqrt(writer.per_row("weights", writer.rows.given_noise))
    pm.Normal("y", mu, sd, observed=y, dims="obs")
