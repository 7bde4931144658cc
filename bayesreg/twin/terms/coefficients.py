"""The coefficients of a linear model's plain terms and smooths, as the one vector `coef`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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
from bayesreg.twin.terms.defaults import centred_prior, response_sd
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


def _priors(model: Linear, basis: Basis) -> list[tuple[Key, object, np.ndarray]]:
    """Each prior of the plain columns, with its key and the positions in `coef` that it covers. None is the default."""
    first = 0 if model.intercept is False else 1
    given: list[tuple[Key, object, Sequence[int]]] = []
    if first:
        given.append(("Intercept", None if model.intercept is True else model.intercept, [-1]))
    given += [(key, prior, _columns_named(basis, key)) for key, prior in model.named_coefficients]
    curved = [range(own.span.start, own.span.stop) for own in basis.smooths]
    unnamed = set(range(len(basis.columns))).difference(*curved, *(columns for *_, columns in given))
    given.append(("coef", model.other_coefficients, sorted(unnamed.difference(basis.straight_columns))))
    if not model.likelihood.has_sigma:
        given.append(("straight parts", None, sorted(unnamed.intersection(basis.straight_columns))))
    return [(key, prior, first + np.array(columns)) for key, prior, columns in given if columns]


class CoefficientPrior(NamedTuple):
    """The positions in `coef` that have normal priors; and for all, the mean and 1/sd², which is zero if flat.

    Where some priors are for centred columns, all this describes `loads` @ coef, and `to_printed` undoes that map.
    """

    covered: np.ndarray
    mean: np.ndarray
    precisions: TensorVariable
    loads: np.ndarray | None = None

    @property
    def to_printed(self) -> np.ndarray:
        return np.eye(len(self.mean)) if self.loads is None else np.linalg.inv(self.loads)


def _smooth_sd(writer: Writer, model: Linear, smooth: SmoothDesign) -> Tensor:
    default = HalfStudentT(3, WIGGLINESS * response_sd(model, writer.rows) / smooth.unit)
    return writer.scale(smooth.sd_name, model.sd_setting(smooth.sd_name, default))


def _normal(mean: Any, spread: TensorVariable) -> TensorVariable:
    """`spread` holds sds, or is the Cholesky factor of a covariance."""
    return pm.Normal.dist(mean, spread) if spread.ndim == 1 else pm.MvNormal.dist(mean, chol=spread)


def _declare(prior: CoefficientPrior, spread: TensorVariable) -> TensorVariable:
    """The `spread` is that of the covered positions. The loads have a determinant of 1, so there is no Jacobian."""

    def logp(coef: TensorVariable, mean: Any, spread: TensorVariable) -> TensorVariable:
        seen = coef if prior.loads is None else pt.dot(prior.loads, coef)
        return pm.logp(_normal(mean, spread), seen[prior.covered]).sum()

    def draw(mean: Any, spread: TensorVariable, _: Any) -> TensorVariable:
        return pt.dot(prior.to_printed, _normal(mean, spread))

    if len(prior.covered) < len(prior.mean):
        coef = pm.Flat("coef", dims="term")
        pm.Potential("coef prior", logp(coef, prior.mean[prior.covered], spread))
        return coef
    if prior.loads is not None:
        signature = "(n),(n)->(n)" if spread.ndim == 1 else "(n),(n,n)->(n)"
        return pm.CustomDist("coef", prior.mean, spread, dist=draw, logp=logp, signature=signature, dims="term")
    return pm.modelcontext(None).register_rv(_normal(prior.mean, spread), "coef", dims=("term",))


def declare_coefficients(writer: Writer, model: Linear, sigma: Tensor) -> tuple[TensorVariable, CoefficientPrior]:
    priors = _priors(model, writer.basis)
    normals = [(key, prior, positions) for key, prior, positions in priors if isinstance(prior, Normal)]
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
    covered, loads = [at for _, _, positions in normals for at in positions], None
    if by_default := [at for _, prior, positions in priors if prior is None for at in positions]:
        centred, loads = centred_prior(model, writer.basis, writer.rows), np.eye(size)
        loads[by_default], mean[by_default] = centred.loads[by_default], centred.mean[by_default]
        sd, covered = sd[np.array(by_default)].set(centred.sd[by_default]), covered + by_default
    for smooth in writer.basis.smooths:
        positions = np.arange(smooth.span.start, smooth.span.stop) + size - len(writer.basis.columns)
        sd, covered = sd[positions].set(_smooth_sd(writer, model, smooth)), [*covered, *positions]
    if not covered:
        return pm.Flat("coef", dims="term"), CoefficientPrior(np.empty(0, int), mean, sd)
    own = np.sort(covered)
    described = CoefficientPrior(own, mean, pt.zeros(size)[own].set(sd[own] ** -2), loads)
    spread = sd[own, None] * np.linalg.cholesky(correlation[np.ix_(own, own)]) if is_correlated else sd[own]
    return _declare(described, spread), described
