"""The observed variable y, from the predictor and the noise.

Under AR(1) errors, each row is normal given the row before it in its series.
"""

import numpy as np
import pytensor.tensor as pt

from bayesreg.model.families import IDENTITY
from bayesreg.twin.families.given import Given
from bayesreg.twin.families.table import TWIN_FAMILIES
from bayesreg.twin.links import LINKS
from bayesreg.twin.noise import Noise
from bayesreg.twin.writer import Tensor, Writer


def _held_on_edges(mean: Tensor, edges: tuple[float, ...]) -> Tensor:
    """The same values. A mean that lies on the edge of its range, as at a dose of 0, would have the gradient 0/0."""
    for edge in map(np.float64, edges):
        mean = pt.switch(pt.eq(mean, edge), edge, mean)
    return mean


def observe(writer: Writer, predictor: Tensor, noise: Noise, y: Tensor) -> None:
    model, rows = writer.description.model, writer.rows
    mean = LINKS[model.link].tensor_mean(predictor)
    if model.link == IDENTITY and model.likelihood.is_discrete:
        mean = _held_on_edges(mean, (0, 1) if model.likelihood.mean_is_a_probability else (0,))
    sd = noise.sd_at(mean) + pt.zeros_like(noise.sd) if noise.sd_at else noise.sd
    if serial := noise.serial:
        errors = (writer.per_row("y in the series", rows.y) - mean) / sd
        mean, sd = mean + sd * serial.carried * errors[serial.before], sd * serial.fresh_sd
    trials = None if rows.trials is None else writer.per_row("trials", rows.trials)
    limits = None
    if rows.limits:
        limits = writer.per_row("lower limit", rows.limits.lower), writer.per_row("upper limit", rows.limits.upper)
    TWIN_FAMILIES[model.family].observe(Given(mean, sd, noise.parameter, trials, limits), y)
