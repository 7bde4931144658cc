"""The model as one would write it in PyMC by hand, row by row.

It is built from the user's own description and the columns' names. It matches priors to columns, works out default
priors, and turns weights into sds, for itself, so that a mistake in `model/resolution.py` or `data/rows.py` shows as
a disagreement.
"""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from bayesreg.data.basis import FormulaBasis
from bayesreg.data.rows import Rows
from bayesreg.model.expression import Node, evaluate, walk
from bayesreg.model.formula import level_factor, right_side
from bayesreg.model.groups import per_level_text
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.model.priors import Flat
from bayesreg.results.variables import effect_variables, variable_name
from bayesreg.twin.description import Description
from bayesreg.twin.expression import FUNCTIONS, GUARDED_FUNCTIONS
from bayesreg.twin.noise import Noise, declare_noise
from bayesreg.twin.observed import observe
from bayesreg.twin.priors import random_variable
from bayesreg.twin.terms.coefficients import CoefficientPrior, declare_coefficients
from bayesreg.twin.terms.groups import Factor, declare_factor
from bayesreg.twin.writer import Tensor, Writer


class Written(NamedTuple):
    """A PyMC model, with the pieces that a sampler's change of variables needs. `plain_mean` leaves out the groups.

    `inputs` holds a curve's columns by name.
    """

    model: pm.Model
    noise: Noise
    plain_mean: TensorVariable
    prior: CoefficientPrior | None
    factors: list[Factor]
    inputs: dict[str, TensorVariable]


def _linear_mean(writer: Writer, model: Linear, sigma: Tensor) -> tuple[TensorVariable, CoefficientPrior | None]:
    mu, prior = pt.zeros(()), None
    if model.intercept is not False or writer.basis.columns:
        coef, prior = declare_coefficients(writer, model, sigma)
        # This is pm.Data, without its copy of the design.
        X = pytensor.shared(writer.rows.X, "X", borrow=True)
        pm.modelcontext(None).register_data_var(X, dims=("obs", "column"))
        mu = X @ coef if model.intercept is False else coef[0] + X @ coef[1:]
    return mu if writer.rows.offset is None else mu + writer.per_row("offset", writer.rows.offset), prior


def _curve(writer: Writer, model: Nonlinear, inputs: dict[str, TensorVariable]) -> TensorVariable:
    basis, named = writer.basis, iter(writer.description.variables)
    assert isinstance(basis, FormulaBasis)
    weak_priors = {key.strip("`"): prior for key, prior in writer.description.weak_priors.items()}

    def declared(name: str, level: str | None = None) -> TensorVariable:
        printed = name if level is None else f"{name}[{level}]"
        if weak := weak_priors.get(printed):
            # As data, its numbers let a compiled curve be reused.
            return random_variable(next(named).name, weak, pm.Data, **writer.options)
        return random_variable(next(named).name, model.given_prior(name, level) or Flat(), **writer.options)

    values: dict[str, Any] = {**model.fixed, **inputs}
    for name in model.parameters:
        if name in model.per:
            codes = level_factor(model.per[name]).label
            each = pt.stack([declared(name, per_level_text(level)) for level in basis.levels[codes]])
            values[name] = each[inputs[codes].astype("int64")]
        else:
            values[name] = declared(name)
    tree = right_side(basis.text)
    return evaluate(tree, values, curve_functions(tree, writer.rows))


def curve_functions(tree: Node, rows: Rows) -> dict[str, Any]:
    """Guards slow the gradient, so they are used only where a zero or an unused branch can poison it."""
    at_risk = not rows.X.all() or any(node.op in ("where", "maximum", "minimum", "clip") for node in walk(tree))
    return GUARDED_FUNCTIONS if at_risk else FUNCTIONS


def must_be_compiled(tree: Node) -> bool:
    """PyTensor gathers a sum or a product into one operation, and uncompiled that takes at most 32 operands."""
    return sum(node.is_leaf for node in walk(tree)) >= 30


def write_model(description: Description, **options: Any) -> Written:
    """`options` go to each variable that has bounds."""
    model, rows, writer = description.model, description.rows, Writer(description, options)
    coords = {variable.dim: variable.labels for variable in description.variables if variable.dim}
    with pm.Model(coords=coords, model=None) as built:
        built.add_coord("obs", length=len(rows))
        built.add_coord("column", length=rows.X.shape[1])
        noise, prior, inputs = declare_noise(writer), None, {}
        if isinstance(model, Linear):
            (mu, prior), y = _linear_mean(writer, model, noise.sigma), rows.y
            factors = [declare_factor(writer, model, design) for design in description.basis.groups]
        else:
            inputs = {name: writer.per_row(name, column) for name, column in zip(writer.basis.columns, rows.X.T)}
            # As data, and not a constant, y lets a compiled curve be reused.
            mu, factors, y = _curve(writer, model, inputs), [], pm.Data("y observed", rows.y)
        observe(writer, sum((factor.term for factor in factors), mu), noise, y)
    return Written(built, noise, mu, prior, factors, inputs)


def _free_values(description: Description, written: Written, point: np.ndarray) -> dict[str, np.ndarray]:
    """PyMC's free variables, from a row of parameters as they are printed."""
    values = {variable.name: point[variable.at] for variable in description.variables}
    names = [name for factor in written.factors for name in factor.design.theta_names]
    theta = description.at_centres({name: values[own] for name in names if (own := variable_name(name, ())) in values})
    for factor in written.factors:
        effects = np.column_stack([values[name] for name in effect_variables(factor.design)])
        for part in factor.parts:
            values |= part.free_values(theta, effects[:, part.covariance.span])
    return {variable.name: values[variable.name] for variable in written.model.free_RVs}


def log_densities(description: Description, points: np.ndarray) -> np.ndarray:
    """The joint log density at each row of parameters: of the sds and correlations themselves, with no Jacobian."""
    written, model, basis = write_model(description, default_transform=None), description.model, description.basis
    is_compiled = isinstance(model, Nonlinear) and must_be_compiled(right_side(model.formula_for(list(basis.columns))))
    # Otherwise, a few evaluations do not repay compiling.
    mode = "NUMBA" if is_compiled or len(written.model.free_RVs) > 25 else "FAST_COMPILE"
    # The quick mode leaves out the rewrites that keep the digits of such as log(1 − sigmoid(x)).
    density = written.model.logp(jacobian=False)
    density = density if model.is_gaussian else pm.pytensorf.rewrite_pregrad(density)
    logp, found = written.model.compile_fn(density, inputs=written.model.value_vars, mode=mode), []
    roots = [part.correlation_root for factor in written.factors for part in factor.parts]
    for point in points:
        with np.errstate(all="ignore"):
            values = _free_values(description, written, point)
            # PyMC's LKJ is a density of the Cholesky factor L, which is that of the correlations times ∏ Lᵢᵢⁿ⁻ⁱ.
            diagonals = [values[root.name].diagonal() for root in roots if isinstance(root, TensorVariable)]
            found.append(logp(values) - sum(np.arange(len(own))[::-1] @ np.log(own) for own in diagonals))
    return np.array(found, dtype=float)
