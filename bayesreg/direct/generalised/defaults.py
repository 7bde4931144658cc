"""The default priors of a family that has no σ. They do not depend on any column's units or origin.

Each column is centred: its least-squares fit by the intercept, and by the lower-order columns of its own predictors, is
taken from it. So x:g is centred on x and g, and x² on x. The centred column's coefficient is Normal(0, 2.5/its sd).
"""

import math
from collections.abc import Sequence

import numpy as np

from bayesreg.data.dataset import Basis
from bayesreg.data.rows import Rows
from bayesreg.direct.solvers.summary import Summary
from bayesreg.errors import InputError
from bayesreg.model.families import IDENTITY, LINK_SD
from bayesreg.model.layout import ScaledPrior
from bayesreg.model.linear import Linear
from bayesreg.model.resolution import Units

# A column whose centred length is under this share of its own is a combination of the others.
_ALIASED = 1e-11


def _level(model: Linear, rows: Rows) -> float:
    """The prior's centre for the predictor less any offset, in an average row."""
    offset = np.zeros(len(rows)) if rows.offset is None else rows.offset
    if model.link == IDENTITY:
        return float(np.mean(rows.observed_means - offset))
    if model.link != "log":
        return -float(offset.mean()) + 0.0
    exposure = np.exp(offset - offset.max()) * (1 if rows.trials is None else rows.trials)
    return math.log((rows.y.sum() or 0.5) / (exposure.sum() or 1)) - float(offset.max())


def _constant_columns(design: np.ndarray, ones: np.ndarray, terms: Sequence[str]) -> list[int]:
    """Where there is no intercept: those of the first term whose columns add up to 1 in every row."""
    for term in dict.fromkeys(terms):
        own = [at for at, name in enumerate(terms) if name == term]
        if np.linalg.norm(design[:, own].sum(axis=1) - ones) < 1e-8 * np.linalg.norm(ones):
            return own
    return []


def _scaled_prior(model: Linear, basis: Basis, summary: Summary, level: float, sd: float) -> ScaledPrior:
    pooled, first = summary.unshifted_rows()[:, :-1], int(model.intercept is not False)
    ones, design = pooled[:, 0], pooled[:, 1 - first :]
    size, lower_order = design.shape[1], basis.lower_order_columns
    constant = [0] if first else _constant_columns(design, ones, basis.terms[: len(lower_order)])
    lengths = np.linalg.norm(design, axis=0)
    lengths[lengths == 0] = 1

    # The centred columns are design @ centring, so their coefficients are centring⁻¹ @ φ.
    centring, spreads = np.eye(size), np.ones(size)
    alike: dict[tuple[int, ...], list[int]] = {}
    for at in sorted(set(range(size)) - set(constant)):
        others = lower_order[at - first] if at - first < len(lower_order) else ()
        alike.setdefault(tuple(sorted({*constant, *(first + own for own in others)})), []).append(at)
    for others, columns in alike.items():
        chosen = list(others)
        weights = np.linalg.lstsq(design[:, chosen] / lengths[chosen], design[:, columns], rcond=_ALIASED)[0]
        weights /= lengths[chosen, None]
        left = np.linalg.norm(design[:, columns] - design[:, chosen] @ weights, axis=0)
        is_aliased = left <= _ALIASED * lengths[columns]
        centring[np.ix_(chosen, columns)] = np.where(is_aliased, 0, -weights)
        spreads[columns] = np.where(is_aliased, lengths[columns], left) / math.sqrt(max(summary.n - 1, 1))
    mean = np.zeros(size)
    mean[constant] = level
    return ScaledPrior(np.arange(size), np.linalg.inv(centring), mean, sd / spreads)


def with_scaled_prior(units: Units, model: Linear, basis: Basis, rows: Rows, summary: Summary) -> Units:
    """Under a link the sd of y counts as 2.5. With the identity link, the priors are in y's own units."""
    response_sd = sd = LINK_SD
    if model.link == IDENTITY:
        response = rows.observed_means - (0 if rows.offset is None else rows.offset)
        response_sd = float(np.std(response, ddof=1)) if len(rows) > 1 else 0.0
        if not response_sd > 0:
            raise InputError("With the identity link the default priors scale with y, and y does not vary.")
        sd = LINK_SD * response_sd
    prior = _scaled_prior(model, basis, summary, _level(model, rows), sd)
    return units._replace(response_sd=response_sd, scaled_prior=prior)
