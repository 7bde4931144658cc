"""The model as one would write it in PyMC by hand, row by row.

It is built from the user's own description and the columns' names. It matches priors to columns, and turns weights
into sds, for itself, so that a mistake in `model/resolved.py` or `data/rows.py` shows as a disagreement.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesreg.data.dataset import Basis, Model
from bayesreg.data.rows import Rows
from bayesreg.model.expression import Node, evaluate, walk
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear, right_side
from bayesreg.model.priors import Flat, HalfStudentT, Normal, Scale, ScalePrior
from bayesreg.model.resolved import coef_sd_name, group_sd_name, plain_spelling
from bayesreg.results.variables import Variable, variable_name
from bayesreg.twin.distributions import random_variable
from bayesreg.twin.expression import FUNCTIONS, GUARDED_FUNCTIONS


class Description(NamedTuple):
    """What the readable model is built from.

    `variables` and `levels` supply only names, and `chosen` holds the value of each "evidence" scale.
    """

    model: Model
    basis: Basis
    rows: Rows
    variables: list[Variable]
    levels: Sequence[Any]
    chosen: Mapping[str, float]


class _Writer:
    """Declares the variables of one description in the current PyMC model. `options` go to each scalar."""

    def __init__(self, description: Description, options: dict[str, Any]) -> None:
        self.description, self.options = description, options
        self.basis, self.rows = description.basis, description.rows
        self.taken = [variable.name for variable in description.variables]

    def scale(self, name: str, scale: Scale) -> TensorVariable | np.float64:
        if isinstance(scale, ScalePrior):
            return random_variable(variable_name(name, ()), scale, **self.options)
        if scale == "evidence":
            return np.float64(self.description.chosen[name])
        return np.float64(scale)

    def per_row(self, name: str, values: np.ndarray | None) -> TensorVariable:
        name = variable_name(name, (*self.taken, "y", "obs", "chain", "draw", "column", "mu", "mu_y"))
        self.taken.append(name)
        return pm.Data(name, values, dims="obs")

    def noise_sd(self, sigma: TensorVariable | np.float64) -> TensorVariable | np.float64:
        model = self.description.model
        if model.noise_sd is not None:
            return self.per_row("noise_sd", self.rows.given_noise)
        if model.weights is not None:
            return sigma / pt.sqrt(self.per_row("weights", self.rows.given_noise))
        return sigma

    def _columns_named(self, key: object) -> list[int]:
        """The design's columns that a key of `coef` names, in the order in which it names them."""
        if isinstance(key, tuple):
            return [column for name in key for column in self._columns_named(name)]
        columns, terms = np.array(self.basis.columns, dtype=object), np.array(self.basis.terms, dtype=object)
        is_named = (columns == key) | (terms == key)
        if not is_named.any():
            respell, wanted = np.vectorize(plain_spelling), plain_spelling(str(key))
            is_named = (respell(columns) == wanted) | (respell(terms) == wanted)
        return np.flatnonzero(is_named).tolist()

    def _normal_priors(self, model: Linear) -> list[tuple[object, Normal, np.ndarray]]:
        """Each normal prior, with its key and the positions in `coef` that it covers."""
        first = 0 if model.intercept is False else 1
        given: list[tuple[object, object, Sequence[int]]] = [("Intercept", model.intercept, [-1])]
        if isinstance(model.coef, dict):
            given += [(key, prior, self._columns_named(key)) for key, prior in model.coef.items()]
        elif self.basis.columns:
            given.append(("coef", model.coef, range(len(self.basis.columns))))
        return [(key, prior, first + np.array(columns)) for key, prior, columns in given if isinstance(prior, Normal)]

    def _coefficients(self, model: Linear, sigma: TensorVariable | np.float64) -> TensorVariable:
        normals = self._normal_priors(model)
        if not normals:
            return pm.Flat("coef", dims="term")
        size = len(self.description.variables[0].labels)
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
                own_sd = self.scale(coef_sd_name(key, n_unknown), prior.sd) * np.array(prior.unit or 1.0)
            else:
                own_sd = np.array(prior.sd)
            sd = sd[positions].set(own_sd * sigma if prior.relative else own_sd)
        covered = np.sort(np.concatenate([positions for _, _, positions in normals]))
        if is_correlated:
            root = np.linalg.cholesky(correlation[np.ix_(covered, covered)])
            kind, spread = pm.MvNormal, {"chol": sd[covered, None] * root}
        else:
            kind, spread = pm.Normal, {"sigma": sd[covered]}
        if len(covered) == size:
            return kind("coef", mean, **spread, dims="term")
        coef = pm.Flat("coef", dims="term")
        pm.Potential("coef prior", pm.logp(kind.dist(mean[covered], **spread), coef[covered]).sum())
        return coef

    def _effects(self, model: Linear, group: str, variable: Variable) -> TensorVariable:
        if isinstance(model.group_sd, Flat):
            return pm.Flat(variable.name, dims=variable.dim)
        group_sd = model.group_sd or HalfStudentT(3, self.rows.y.std(ddof=1))
        return pm.Normal(variable.name, 0, self.scale(group_sd_name(group), group_sd), dims=variable.dim)

    def linear_mean(self, model: Linear, sigma: TensorVariable | np.float64) -> TensorVariable:
        mu, has_coefficients = pt.zeros(()), model.intercept is not False or bool(self.basis.columns)
        if has_coefficients:
            coef = self._coefficients(model, sigma)
            # This is pm.Data, without its copy of the design.
            X = pytensor.shared(self.rows.X, "X", borrow=True)
            pm.modelcontext(None).register_data_var(X, dims=("obs", "column"))
            mu = X @ coef if model.intercept is False else coef[0] + X @ coef[1:]
        if self.basis.group is not None and self.rows.groups is not None:
            effects = self._effects(model, self.basis.group, self.description.variables[1 if has_coefficients else 0])
            mu = mu + effects[pm.Data("group", self.rows.groups.codes_among(self.description.levels), dims="obs")]
        return mu

    def curve(self, model: Nonlinear) -> TensorVariable:
        values: dict[str, Any] = dict(model.fixed)
        for name, column in zip(self.basis.columns, self.rows.X.T):
            values[name] = self.per_row(name, column)
        for name, variable in zip(model.parameters, self.description.variables):
            values[name] = random_variable(variable.name, model.prior(name), **self.options)
        tree = right_side(model.formula_for(list(self.basis.columns)))
        return evaluate(tree, values, curve_functions(tree, self.rows))


def curve_functions(tree: Node, rows: Rows) -> dict[str, Any]:
    """Guards slow the gradient, so they are used only where a zero or an unused branch can poison it."""
    at_risk = not rows.X.all() or any(node.op in ("where", "maximum", "minimum") for node in walk(tree))
    return GUARDED_FUNCTIONS if at_risk else FUNCTIONS


def must_be_compiled(tree: Node) -> bool:
    """PyTensor gathers a sum or a product into one operation, and uncompiled that takes at most 32 operands."""
    return sum(node.is_leaf for node in walk(tree)) >= 30


def readable_model(description: Description, **options: Any) -> pm.Model:
    """y ~ Normal(mu, sd) over the rows. `options` go to each scalar variable."""
    model, rows, writer = description.model, description.rows, _Writer(description, options)
    coords = {variable.dim: variable.labels for variable in description.variables if variable.dim}
    with pm.Model(coords=coords, model=None) as built:
        built.add_coord("obs", length=len(rows))
        built.add_coord("column", length=rows.X.shape[1])
        sigma = writer.scale("sigma", model.sigma or 1.0)
        mu = writer.linear_mean(model, sigma) if isinstance(model, Linear) else writer.curve(model)
        sd = writer.noise_sd(sigma)
        # As data, and not a constant, y lets a compiled curve be reused.
        y = rows.y if isinstance(model, Linear) else pm.Data("y observed", rows.y)
        pm.Normal("y", mu, sd, observed=y, dims="obs")
    return built


def log_densities(description: Description, points: np.ndarray) -> np.ndarray:
    """The readable model's joint log density, with no Jacobian, at each row of parameters."""
    built = readable_model(description, default_transform=None)
    model, basis = description.model, description.basis
    is_compiled = isinstance(model, Nonlinear) and must_be_compiled(right_side(model.formula_for(list(basis.columns))))
    # Otherwise, a few evaluations do not repay compiling.
    logp = built.compile_logp(jacobian=False, mode="NUMBA" if is_compiled else "FAST_COMPILE")
    with np.errstate(all="ignore"):
        return np.array([logp({v.name: point[v.at] for v in description.variables}) for point in points], dtype=float)
