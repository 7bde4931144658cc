"""What each kind of posterior puts in a saved file, and how it comes back."""

import os
from dataclasses import fields
from typing import Any

from bayesreg.api.problem import Origin
from bayesreg.data.transforms import Moments
from bayesreg.direct.curve.laplace import Laplace
from bayesreg.direct.curve.weighted import WeightedDraws
from bayesreg.direct.linear.form import Form, Refined
from bayesreg.direct.linear.kernels import triangular
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.linear.summary import Summary
from bayesreg.errors import InputError
from bayesreg.results.diagnostics import Diagnostics
from bayesreg.results.route import Route
from bayesreg.storage import models
from bayesreg.storage.archive import read_archive, write_archive
from bayesreg.twin.draws import Sampled


def _summary_to_json(summary: Summary) -> dict[str, Any]:
    content = {field.name: getattr(summary, field.name) for field in fields(summary)}
    # A wide factor is still close to the rows themselves, until it is rotated.
    is_rotated = not summary.factor[1:, 0].any()
    return content | {"factor": summary.factor if is_rotated else triangular(summary.factor)}


def _summary_from_json(content: dict[str, Any]) -> Summary:
    summary = Summary(**content)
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
    match content["type"]:
        case "linear":
            return LinearPosterior(Form(origin.summary, model, content["refined"] and Refined(*content["refined"])))
        case "laplace":
            route = Laplace(model, content["theta"], _summary_from_json(content["summary"]), content["widths"])
            route.error, route.log_normaliser, route.notes = (
                content[key] for key in ("error", "log_normaliser", "notes")
            )
            return route
        case "importance":
            return WeightedDraws(model, *(content[key] for key in ("values", "weights", "log_normaliser", "df")))
    return Sampled(model, content["values"], content["statistics"], Diagnostics(*content["diagnostics"]))


def write_fit(path: str | os.PathLike[str], origin: Origin, route: Route) -> None:
    content = {
        "model": models.model_to_json(origin.model, origin.basis),
        "basis": models.basis_to_json(origin.basis),
        "summary": _summary_to_json(origin.summary),
        "response_sd": origin.response_sd,
        "route": _route_to_json(route),
    }
    write_archive(path, content)


def read_fit(path: str | os.PathLike[str]) -> tuple[Origin, Route]:
    content = read_archive(path)
    try:
        model, basis = models.model_from_json(content["model"]), models.basis_from_json(content["basis"])
        origin = Origin(model, basis, _summary_from_json(content["summary"]), content["response_sd"])
        return origin, _route_from_json(content["route"], origin)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise InputError(f"{path} holds a posterior that cannot be used: {error}") from None
