"""What default priors take from the raw rows: the size of the response, and the columns centred and scaled."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from bayesreg.data.dataset import Basis
from bayesreg.data.rows import Rows
from bayesreg.model.families import IDENTITY, LINK_SD
from bayesreg.model.linear import Linear

# A column with less than this share of its length left after centring is a copy of others.
_LEAST_LEFT = 1e-11


class CentredPrior(NamedTuple):
    """For every entry of `coef`: `loads` @ coef are the coefficients of the centred columns, each Normal(mean, sd)."""

    loads: np.ndarray
    mean: np.ndarray
    sd: np.ndarray


def column_sd(column: np.ndarray) -> float:
    sd = column.std(ddof=1) if len(column) > 1 else 0.0
    return sd if sd > 1e-14 * abs(column[0]) else abs(column[0]) or 1.0


def _offset(rows: Rows) -> np.ndarray:
    return np.zeros(len(rows)) if rows.offset is None else rows.offset


def response_sd(model: Linear, rows: Rows) -> float:
    """On the scale of the predictor."""
    return column_sd(rows.observed_means - _offset(rows)) if model.link == IDENTITY else LINK_SD


def _level(model: Linear, rows: Rows) -> float:
    """The prior mean of the predictor, less its offset, where the columns are at their centres."""
    offset = _offset(rows)
    if model.link == IDENTITY:
        return float(np.mean(rows.observed_means - offset))
    if model.link == "log":
        exposure = np.exp(offset - offset.max()) * (1 if rows.trials is None else rows.trials)
        return float(np.log((rows.y.sum() or 0.5) / exposure.sum()) - offset.max())
    return float(-offset.mean())


def _constant_columns(model: Linear, basis: Basis, X: np.ndarray) -> list[int]:
    """The positions in `coef` of the intercept, or else of the first plain term whose columns add up to 1."""
    if model.intercept is not False:
        return [0]
    for _, positions in groupby(range(len(basis.lower_order_columns)), basis.terms.__getitem__):
        columns = list(positions)
        if np.allclose(X[:, columns].sum(axis=1), 1, rtol=0, atol=1e-12):
            return columns
    return []


def _fit_and_rest(regressors: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Least squares, and again on what is left, since the first pass leaves the rounding of a large mean in that."""
    lengths = np.linalg.norm(regressors, axis=0)
    lengths[lengths == 0] = 1
    inverse = np.linalg.pinv(regressors / lengths, rtol=_LEAST_LEFT) / lengths[:, None]
    fit = inverse @ columns
    rest = columns - regressors @ fit
    correction = inverse @ rest
    return fit + correction, rest - regressors @ correction


def centred_prior(model: Linear, basis: Basis, rows: Rows) -> CentredPrior:
    """Each column is fitted on lower-order ones that are centred already, which span the same space as the raw ones."""
    first = int(model.intercept is not False)
    centred = np.column_stack([np.ones((len(rows), first)), rows.X])
    size, constant = centred.shape[1], _constant_columns(model, basis, rows.X)

    def regressors_of(column: int) -> list[int]:
        is_plain = column - first < len(basis.lower_order_columns)
        lower = basis.lower_order_columns[column - first] if is_plain else ()
        return sorted({*constant, *(first + at for at in lower)})

    loads = np.eye(size)
    for regressors, positions in groupby((at for at in range(size) if at not in constant), regressors_of):
        columns = np.array(list(positions))
        fit, rest = _fit_and_rest(centred[:, regressors], centred[:, columns])
        is_new = np.linalg.norm(rest, axis=0) > _LEAST_LEFT * np.linalg.norm(centred[:, columns], axis=0)
        centred[:, columns[is_new]] = rest[:, is_new]
        loads[np.ix_(regressors, columns[is_new])] = fit[:, is_new]
    lengths = np.linalg.norm(centred, axis=0)
    spreads = np.where(lengths > 0, lengths, 1) / np.sqrt(max(len(rows) - 1, 1))
    mean, unit = np.zeros(size), LINK_SD * (response_sd(model, rows) if model.link == IDENTITY else 1)
    mean[constant], spreads[constant] = _level(model, rows), 1
    return CentredPrior(loads, mean, unit / spreads)
