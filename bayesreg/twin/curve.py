"""A non-linear model's PyMC density, whitened at its mode."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesreg.data.rows import Rows
from bayesreg.model.expression import evaluate
from bayesreg.model.functions import NUMPY
from bayesreg.model.layout import CurveLayout
from bayesreg.model.noise import RHO
from bayesreg.results.regions import Region
from bayesreg.results.route import Mode, blocks
from bayesreg.results.variables import variables
from bayesreg.twin.compiled import Compiled
from bayesreg.twin.description import Description
from bayesreg.twin.readable import Written, curve_functions, must_be_compiled, write_model
from bayesreg.twin.separable import MOST_SEPARATED, separated
from bayesreg.twin.target import CHEAP_CELLS, Target, maximise, whitened_at_peak

# Up to here, optimising through NumPy is quicker than compiling first.
_FEW_ROWS = 2000


def _is_compiled(model: CurveLayout, rows: Rows) -> bool:
    return len(rows) > _FEW_ROWS or must_be_compiled(model.tree)


def _rss(model: CurveLayout, rows: Rows, theta: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        mean = evaluate(model.tree, dict(zip(model.inputs, rows.X.T)) | dict(zip(model.parameters, theta)))
    return float(np.sum((mean - rows.observed_means) ** 2 * (1 if rows.weights is None else rows.weights)))


def _change_of_variables(model: CurveLayout, rows: Rows, written: Written) -> tuple[dict[Any, Any], Any]:
    built = written.model
    own = {name: built[variable.name] for name, variable in zip(model.parameters, variables(model))}
    inputs, y = written.inputs, built["y observed"]
    precision = pt.ones_like(y) / written.noise.sd**2
    found, log_jacobian = separated(pt, curve_functions(model.tree, rows), model, own | inputs, y, precision)
    *values, log_jacobian = built.replace_rvs_by_values([*found.values(), log_jacobian])
    return {built.rvs_to_values[own[name]]: value for name, value in zip(found, values)}, log_jacobian


def _from_offsets(model: CurveLayout, rows: Rows, draws: np.ndarray) -> None:
    """Put the linear parameters in place of their offsets."""
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    for part in blocks(len(draws), len(rows)):
        values = dict(zip(model.parameters, draws[part].T)) | dict(zip(model.inputs, rows.X.T[:, :, None]))
        sigma: Any = draws[part, -1] if model.unknown_scales else model.scales["sigma"]
        found, _ = separated(np, NUMPY, model, values, rows.y[:, None], weights[:, None] / sigma**2)
        for name, value in found.items():
            draws[part, model.parameters.index(name)] = value


def _add_walls(model: CurveLayout, built: pm.Model, region: Region) -> None:
    theta = pt.stack([built[variable.name] for variable in variables(model)[: len(model.names)]])
    with built:
        logits = (pm.Data("normals of walls", region.normals) * theta).sum(axis=1) + pm.Data("walls", region.offsets)
        pm.Potential("share in the region", -pt.softplus(pt.logsumexp(-logits)))


def _bounds(model: CurveLayout) -> np.ndarray:
    """A row for each parameter, with those of the noise."""
    of_noise = {name: prior.support for name, prior in model.unknown_scales.items()}
    of_noise |= {RHO: model.serial.bounds} if model.serial else {}
    return np.array([*model.bounds, *(of_noise.get(name, (-np.inf, np.inf)) for name in model.printed_theta_names)])


def curve_target(
    description: Description, model: CurveLayout, region: Region, for_sampling: bool, is_bent: bool = False
) -> Target:
    """The density of one mode's region. `is_bent` says that it is far from normal."""
    written, rows = write_model(description), description.rows
    built = written.model
    if len(region.offsets):
        _add_walls(model, built, region)
    offsets = model.linear_parameters[:MOST_SEPARATED] if is_bent and not model.has_noise_shape else []
    change = _change_of_variables(model, rows, written) if offsets else None
    compiled = Compiled(built, for_sampling, for_sampling or _is_compiled(model, rows), change)
    data = {variable.name: variable.get_value() for variable in built.data_vars}
    # The readable model declares the noise first, and a fit lists it last.
    names = [variable.name for variable in variables(model)]
    order = [names.index(variable.name) for variable in built.free_RVs]
    lower, upper = _bounds(model)[order].T
    with np.errstate(all="ignore"):
        natural = region.mode.copy()
        natural[offsets] = 0
        natural = natural[order]
        width, boxed, positive = upper - lower, np.isfinite(upper), np.isfinite(lower) & np.isinf(upper)
        share = np.clip((natural - lower) / width, 1e-9, 1 - 1e-9)
        centre = np.where(
            boxed,
            np.log(share / (1 - share)),
            np.where(positive, np.log(np.where(natural > lower, natural - lower, 1e-12)), natural),
        )
        root = np.diag(np.where(boxed | positive | (centre == 0), 1e-2, 1e-2 * np.abs(centre)))
        centre, root = whitened_at_peak(partial(compiled.bind, data), centre, root, boxed | positive, rounds=3)

    def parameters(t: np.ndarray) -> np.ndarray:
        free = centre + t @ root.T
        with np.errstate(all="ignore"):
            above = np.where(boxed, width / (1 + np.exp(-free)), np.exp(free))
            values = np.where(boxed | positive, lower + above, free)
            values = values[:, np.argsort(order)]
            if offsets:
                _from_offsets(model, rows, values)
        return values

    density, is_cheap = compiled.bind(data, centre, root), len(rows) * len(centre) < CHEAP_CELLS
    return Target(density, len(centre), parameters, np.linalg.slogdet(root)[1], is_cheap=is_cheap)


def curve_mode(description: Description, model: CurveLayout, near: np.ndarray) -> Mode:
    """`near` holds every parameter."""
    region = Region(near, np.empty((0, len(model.names))), np.empty(0))
    values = maximise(curve_target(description, model, region, for_sampling=False))
    return Mode(model, values, _rss(model, description.rows, values))
