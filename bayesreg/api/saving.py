"""What each kind of posterior puts in a saved file, and how it comes back."""

import os
from dataclasses import fields
from typing import Any

import numpy as np

from bayesreg.api.problem import Origin
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import TEXT
from bayesreg.data.dataset import new_rows
from bayesreg.data.transforms import Moments
from bayesreg.direct.curve.laplace import Laplace
from bayesreg.direct.curve.weighted import WeightedDraws
from bayesreg.direct.linear.form import Form, Refined
from bayesreg.direct.linear.kernels import triangular
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.linear.summary import Summary
from bayesreg.errors import InputError
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.results.diagnostics import Diagnostics
from bayesreg.results.route import Route
from bayesreg.storage import models
from bayesreg.storage.archive import read_archive, write_archive
from bayesreg.storage.schema import require_shapes, require_types
from bayesreg.twin.draws import Sampled


def _summary_to_json(summary: Summary) -> dict[str, Any]:
    content = {field.name: getattr(summary, field.name) for field in fields(summary)}
    # A wide factor is still close to the rows themselves, until it is rotated.
    is_rotated = not summary.factor[1:, 0].any()
    return content | {"factor": summary.factor if is_rotated else triangular(summary.factor)}


def _summary_from_json(content: dict[str, Any], n_columns: int) -> Summary:
    summary = Summary(**content)
    width, n_groups = n_columns + 1, len(summary.levels or [None])
    require_shapes(
        shift=(summary.shift, (width,)),
        factor=(summary.factor, (len(summary.factor), width)),
        totals=(summary.totals, (n_groups,)),
        means=(summary.means, (n_groups, width)),
    )
    summary.response = summary.response and Moments(*summary.response)
    return summary


def _route_to_json(route: Route) -> dict[str, Any]:
    match route:
        case LinearPosterior():
            return {"type": "linear", "refined": route.form.refined}
        case Laplace():
            kept = {name: getattr(route, name) for name in ("theta", "widths", "error", "log_normaliser", "notes")}
            return {"type": "laplace", "summary": _summary_to_json(route.linear.form.summary), **kept}
        case WeightedDraws():
            return {
                "type": "importance",
                **{name: getattr(route, name) for name in ("values", "weights", "log_normaliser", "df")},
            }
    assert isinstance(route, Sampled)
    return {
        "type": "nuts",
        "values": route.values,
        "statistics": route.statistics,
        "diagnostics": route.diagnostics,
    }


def _route_from_json(content: dict[str, Any], origin: Origin) -> Route:
    model = origin.resolve()
    size, n_parameters = len(model.names), len(model.parameter_names)
    match content["type"]:
        case "linear":
            refined = content["refined"] and Refined(*content["refined"])
            if refined:
                require_shapes(refined=(refined.coef, (size,)))
            return LinearPosterior(Form(origin.summary, model, refined))
        case "laplace":
            require_shapes(theta=(content["theta"], (size,)), widths=(content["widths"], (size,)))
            route = Laplace(model, content["theta"], _summary_from_json(content["summary"], size), content["widths"])
            route.error, route.log_normaliser, route.notes = (
                content[key] for key in ("error", "log_normaliser", "notes")
            )
            return route
        case "importance":
            require_shapes(values=(content["values"], (*content["weights"].shape, n_parameters)))
            return WeightedDraws(model, *(content[key] for key in ("values", "weights", "log_normaliser", "df")))
    values, statistics = content["values"], content["statistics"]
    require_shapes(values=(values, (*values.shape[:2], n_parameters)))
    require_shapes(**{name: (array, values.shape[:2]) for name, array in statistics.items()})
    return Sampled(model, values, statistics, Diagnostics(*content["diagnostics"]))


def _require_consistent(origin: Origin) -> None:
    """The parts of a file must describe one model, and its basis must have all that a prediction needs."""
    model, basis = origin.model, origin.basis
    text = basis.text if isinstance(basis, FormulaBasis) else None
    if text != (model.formula if isinstance(model, Linear) else model.expression):
        raise ValueError("its model and its basis have different formulas")
    if (basis.group is None) != (origin.summary.levels is None):
        raise ValueError("its formula and its summary disagree on whether there are groups")
    if isinstance(basis, FormulaBasis):
        if (basis.noise and basis.noise[0]) != (model.row_noise and model.row_noise[0]):
            raise ValueError("its model and its basis disagree on the weights")
        if basis.noise and basis.kinds[basis.noise[1]] == TEXT:
            raise ValueError("its weights are said to be text")
        if isinstance(model, Nonlinear) and set(model.inputs) - set(basis.columns):
            raise ValueError("its curve has a name that is not a parameter, a constant or an input")
        new_rows(basis, {name: np.empty(0) for name in basis.predictors or [basis.response]}, None)


def write_fit(path: str | os.PathLike[str], origin: Origin, route: Route) -> None:
    content = {
        "model": models.model_to_json(origin.model, origin.basis),
        "basis": models.basis_to_json(origin.basis),
        "summary": _summary_to_json(origin.summary),
        "response_sd": origin.response_sd,
        "set_aside": origin.set_aside,
        "route": _route_to_json(route),
    }
    write_archive(path, content)


def read_fit(path: str | os.PathLike[str]) -> tuple[Origin, Route]:
    content = read_archive(path)
    try:
        require_types(content)
        model, basis = models.model_from_json(content["model"]), models.basis_from_json(content["basis"])
        summary = _summary_from_json(content["summary"], len(basis.columns))
        origin = Origin(model, basis, summary, content["response_sd"], set_aside=content.get("set_aside", ()))
        _require_consistent(origin)
        return origin, _route_from_json(content["route"], origin)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path} is damaged, and holds a posterior that cannot be used: {error}") from None
