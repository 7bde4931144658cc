"""What the noise's own priors and rows say of whether a posterior is proper, for lines and curves alike."""

import math

import numpy as np

from bayesreg.data.rows import Rows
from bayesreg.direct.priors import scale_density
from bayesreg.errors import InputError
from bayesreg.model.layout import Layout


def degrees_of_freedom(model: Layout, rows: Rows, n_flat: int) -> float:
    """The order below which σ has moments. As σ grows, a censored row's likelihood levels off, so it does not count."""
    prior = model.unknown_scales.get(model.family.parameter or "")
    if prior and not prior.proper and model.family.limit:
        raise InputError(
            f"The posterior of {model.family.parameter} is improper: {prior!r} puts infinite mass near infinity, where "
            "no data can rule it out. Leave that prior out, or give a proper one."
        )
    if "sigma" not in model.unknown_scales or model.is_proportional:
        return math.inf
    n_known = len(rows) - np.count_nonzero(rows.censored_sides)
    df = n_known - n_flat - scale_density(model.unknown_scales["sigma"]).tail_slopes[1]
    if df <= 0 and n_known < len(rows):
        raise InputError(
            f"Of the {len(rows):,} rows, {n_known:,} are uncensored. That is too few to learn sigma beside "
            f"{n_flat} flat coefficient{'s' * (n_flat != 1)}, so the posterior is improper. Give sigma as a number or "
            "with a prior such as HalfNormal(1), and give the coefficients normal priors."
        )
    return df
