"""The model as one would write it in PyMC by hand, row by row."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from scipy.linalg import block_diag

from bayesreg.data.rows import Rows
from bayesreg.model.expression import evaluate, walk
from bayesreg.model.priors import ScalePrior
from bayesreg.model.resolved import ResolvedCurve, ResolvedLinear
from bayesreg.results.variables import curve_name, variable_name, variables
from bayesreg.twin.distributions import random_variable
from bayesreg.twin.expression import FUNCTIONS, GUARDED_FUNCTIONS


def _coefficients(model: ResolvedLinear, scales: dict[str, Any]) -> Any:
    if not model.blocks:
        return pm.Flat("coef", dims="term")
    columns = np.concatenate([block.columns for block in model.blocks])
    order = np.argsort(columns)
    mean = np.concatenate([block.mean for block in model.blocks])[order]
    factors = [scales.get(block.scale or "", 1) * (scales["sigma"] if block.relative else 1) for block in model.blocks]
    factor = pt.concatenate([each * np.ones(len(block.columns)) for each, block in zip(factors, model.blocks)])[order]
    if all(block.cov is None for block in model.blocks):
        kind, spread = (
            pm.Normal,
            {"sigma": factor * np.concatenate([block.sd for block in model.blocks])[order]},
        )
    else:
        cov = block_diag(*(np.diag(block.sd**2) if block.cov is None else block.cov for block in model.blocks))
        kind, spread = pm.MvNormal, {"chol": factor[:, None] * np.linalg.cholesky(cov[np.ix_(order, order)])}
    if len(columns) == len(model.names):
        return kind("coef", mean, **spread, dims="term")
    coef = pm.Flat("coef", dims="term")
    pm.Potential("coef prior", pm.logp(kind.dist(mean, **spread), coef[columns[order]]).sum())
    return coef


def _linear_mean(model: ResolvedLinear, rows: Rows, scales: dict[str, Any]) -> Any:
    mu = 0.0
    if model.names:
        coef = _coefficients(model, scales)
        # This is pm.Data, without its copy of the design.
        X = pytensor.shared(rows.X, "X", borrow=True)
        pm.modelcontext(None).register_data_var(X, dims=("obs", "column"))
        mu = coef[0] + X @ coef[1:] if model.intercept else X @ coef
    if rows.groups is not None:
        group = variables(model)[bool(model.names)]
        if model.group_scale:
            effects = pm.Normal(group.name, 0, scales[model.group_scale], dims=group.dim)
        else:
            effects = pm.Flat(group.name, dims=group.dim)
        mu = mu + effects[pm.Data("group", rows.groups.codes_among(model.levels), dims="obs")]
    return mu


def curve_inputs(model: ResolvedCurve, rows: Rows) -> dict[str, Any]:
    taken = (
        *(variable.name for variable in variables(model)),
        "y",
        "obs",
        "chain",
        "draw",
        "weights",
        "column",
        curve_name(model),
    )
    return {
        name: pm.Data(variable_name(name, taken), column, dims="obs") for name, column in zip(model.inputs, rows.X.T)
    }


def curve_functions(model: ResolvedCurve, rows: Rows) -> dict[str, Any]:
    """Guards slow the gradient, so they are used only where a zero or an unused branch can poison it."""
    at_risk = not rows.X.all() or any(node.op in ("where", "maximum", "minimum") for node in walk(model.tree))
    return GUARDED_FUNCTIONS if at_risk else FUNCTIONS


def _curve_mean(model: ResolvedCurve, rows: Rows, options: dict[str, Any]) -> Any:
    values = curve_inputs(model, rows)
    for name, variable, prior in zip(model.parameters, variables(model), model.priors):
        values[name] = random_variable(variable.name, prior, **options)
    return evaluate(model.tree, values, curve_functions(model, rows))


def readable_model(model: ResolvedLinear | ResolvedCurve, rows: Rows, **options: Any) -> pm.Model:
    """`options` go to each scalar variable."""
    coords = {variable.dim: variable.labels for variable in variables(model) if variable.dim}
    with pm.Model(coords=coords, model=None) as built:
        built.add_coord("obs", length=len(rows))
        built.add_coord("column", length=rows.X.shape[1])
        scales = {
            name: random_variable(variable_name(name, ()), scale, **options)
            if isinstance(scale, ScalePrior)
            else np.float64(scale)
            for name, scale in model.scales.items()
        }
        mu = (
            _linear_mean(model, rows, scales)
            if isinstance(model, ResolvedLinear)
            else _curve_mean(model, rows, options)
        )
        sd = scales["sigma"]
        if rows.weights is not None:
            sd = sd / pt.sqrt(pm.Data(variable_name("weights", model.names), rows.weights, dims="obs"))
        # As data, and not a constant, y lets a compiled curve be reused.
        y = pm.Data("y observed", rows.y) if isinstance(model, ResolvedCurve) else rows.y
        pm.Normal("y", mu, sd, observed=y, dims="obs")
    return built


def log_densities(model: ResolvedLinear | ResolvedCurve, rows: Rows, points: np.ndarray) -> np.ndarray:
    """The readable model's joint log density, with no Jacobian, at each row of parameters."""
    built = readable_model(model, rows, default_transform=None)
    # A few evaluations do not repay compiling.
    logp = built.compile_logp(jacobian=False, mode="FAST_COMPILE")
    with np.errstate(all="ignore"):
        return np.array([logp({v.name: point[v.at] for v in variables(model)}) for point in points], dtype=float)
