"""The coefficients of a linear model's plain terms and smooths, as the one vector `coef`."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesreg.data.dataset import Basis
from bayesreg.model.linear import Linear
from bayesreg.model.priors import HalfStudentT, Normal
from bayesreg.model.resolution import Key, coef_sd_name
from bayesreg.model.smooths import WIGGLINESS, SmoothDesign
from bayesreg.names import plain_spelling
from bayesreg.twin.writer import Tensor, Writer


def _columns_named(basis: Basis, key: Key) -> list[int]:
    """The design's columns that a key names, in the order in which it names them."""
    if isinstance(key, tuple):
        return [column for name in key for column in _columns_named(basis, name)]
    columns, terms = np.array(basis.columns, dtype=object), np.array(basis.terms, dtype=object)
    is_named = (columns == key) | (terms == key)
    if not is_named.any():
        respell, wanted = np.vectorize(plain_spelling), plain_spelling(str(key))
        is_named = (respell(columns) == wanted) | (respell(terms) == wanted)
    return np.flatnonzero(is_named).tolist()


def _normal_priors(model: Linear, basis: Basis) -> list[tuple[Key, Normal, np.ndarray]]:
    """Each normal prior, with its key and the positions in `coef` that it covers."""
    first = 0 if model.intercept is False else 1
    given: list[tuple[Key, object, Sequence[int]]] = [("Intercept", model.intercept, [-1])]
    given += [(key, prior, _columns_named(basis, key)) for key, prior in model.named_coefficients]
    of_smooths = [basis.straight_columns, *(range(own.span.start, own.span.stop) for own in basis.smooths)]
    if others := sorted(set(range(len(basis.columns))).difference(*of_smooths, *(columns for *_, columns in given))):
        given.append(("coef", model.other_coefficients, others))
    return [(key, prior, first + np.array(columns)) for key, prior, columns in given if isinstance(prior, Normal)]


class CoefficientPrior(NamedTuple):
    """The positions in `coef` that have normal priors; and for all, the mean and 1/sd², which is zero if flat."""

    covered: np.ndarray
    mean: np.ndarray
    precisions: TensorVariable


def _smooth_sd(writer: Writer, model: Linear, smooth: SmoothDesign) -> Tensor:
    rows = writer.rows
    response_sd = np.std(rows.y if rows.offset is None else rows.y - rows.offset, ddof=1) or 1.0
    default = HalfStudentT(3, WIGGLINESS * response_sd / smooth.unit)
    return writer.scale(smooth.sd_name, model.sd_setting(smooth.sd_name, default))


def declare_coefficients(writer: Writer, model: Linear, sigma: Tensor) -> tuple[TensorVariable, CoefficientPrior]:
    normals = _normal_priors(model, writer.basis)
    size = len(writer.description.variables[0].labels)
    is_correlated = any(prior.cov for _, prior, _ in normals)
    n_unknown = sum(prior.has_unknown_sd for _, prior, _ in normals)
    mean, sd = np.zeros(size), pt.zeros(size)
    correlation = np.eye(size if is_correlated else 0)
    for key, prior, positions in normals:
        mean[positions] = prior.mu
        if prior.cov:
            own_sd = np.sqrt(np.diag(prior.cov))
            correlation[np.ix_(positions, positions)] = prior.cov / np.outer(own_sd, own_sd)
        elif prior.has_unknown_sd:
            name = coef_sd_name(key, n_unknown)
            own_sd = writer.scale(name, model.scale_setting(name, prior.sd)) * np.array(prior.unit or 1.0)
        else:
            own_sd = np.array(prior.sd)
        sd = sd[positions].set(own_sd * sigma if prior.relative else own_sd)
    covered = np.sort(np.concatenate([np.empty(0, int), *(positions for _, _, positions in normals)]))
    for smooth in writer.basis.smooths:
        positions = np.arange(smooth.span.start, smooth.span.stop) + size - len(writer.basis.columns)
        sd, covered = sd[positions].set(_smooth_sd(writer, model, smooth)), np.append(covered, positions)
    if not len(covered):
        return pm.Flat("coef", dims="term"), CoefficientPrior(covered, mean, sd)
    described = CoefficientPrior(covered, mean, pt.zeros(size)[covered].set(sd[covered] ** -2))
    if is_correlated:
        root = np.linalg.cholesky(correlation[np.ix_(covered, covered)])
        kind, spread = pm.MvNormal, {"chol": sd[covered, None] * root}
    else:
        kind, spread = pm.Normal, {"sigma": sd[covered]}
    if len(covered) == size:
        return kind("coef", mean, **spread, dims="term"), described
    coef = pm.Flat("coef", dims="term")
    pm.Potential("coef prior", pm.logp(kind.dist(mean[covered], **spread), coef[covered]).sum())
    return coef, described
