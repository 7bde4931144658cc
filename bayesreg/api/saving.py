"""What each kind of posterior puts in a saved file, and how it comes back."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from bayesreg.api.origin import Origin
from bayesreg.api.saving_noise import finished_from_json, finished_to_json, last_rows_from_json, last_rows_to_json
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import TEXT
from bayesreg.data.dataset import Model
from bayesreg.data.new_rows import new_rows
from bayesreg.data.transforms import Moments
from bayesreg.direct.curve.laplace import Laplace
from bayesreg.direct.curve.weighted import WeightedDraws
from bayesreg.direct.families.draws import FamilyDraws
from bayesreg.direct.linear.posterior import LinearPosterior
from bayesreg.direct.solvers.form import Refined
from bayesreg.direct.solvers.group_summary import Cells, GroupSummary
from bayesreg.direct.solvers.kernels import triangular
from bayesreg.direct.solvers.solver import Solver
from bayesreg.direct.solvers.summary import Summary
from bayesreg.errors import ConvergenceError, InputError
from bayesreg.model.groups import GroupDesign
from bayesreg.model.layout import ScaledPrior
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.model.resolution import ColumnUnits, NoiseUnits, TimeUnits, Units
from bayesreg.results.diagnostics import Diagnostics
from bayesreg.results.route import Route
from bayesreg.storage import models
from bayesreg.storage.archive import read_archive, write_archive
from bayesreg.storage.migration import migrated
from bayesreg.storage.schema import require_shapes, require_types
from bayesreg.twin.draws import Sampled

_OF_WEIGHTED_DRAWS = ("values", "weights", "log_normaliser", "df", "error", "notes")


def _summary_to_json(summary: Summary) -> dict[str, Any]:
    content = {field.name: getattr(summary, field.name) for field in fields(summary)}
    # A wide factor is still close to the rows themselves, until it is rotated.
    is_rotated = not summary.factor[1:, 0].any()
    return content | {
        "factor": summary.factor if is_rotated else triangular(summary.factor),
        "groups": [vars(group) for group in summary.groups.values()],
        "cells": [cells._asdict() for cells in summary.cells.values()],
    }


def _group_from_json(content: dict[str, Any], design: GroupDesign, width: int) -> GroupSummary:
    levels = [tuple(level) if isinstance(level, list) else level for level in content["levels"]]
    moments = tuple(Moments(*own) for own in content["moments"])
    group = GroupSummary(levels, content["shift"], content["rows"], content["within"], moments)
    size, n_parts = len(design.columns), {len(level) if isinstance(level, tuple) else 1 for level in levels}
    require_shapes(
        shift=(group.shift, (size,)),
        rows=(group.rows, (size, size + 1 + width, len(levels))),
        within=(group.within, (len(group.within), 1 + width)),
    )
    if len(group.moments) != size or n_parts != {len(design.by)}:
        raise ValueError(f"its levels or moments of {design.name!r} do not suit its formula")
    return group


def _cells_from_json(content: dict[str, Any], one: GroupSummary, other: GroupSummary) -> Cells:
    levels, products = cells = Cells(**content)
    require_shapes(
        levels=(levels, (2, levels.shape[-1])), products=(products, (one.size, other.size, levels.shape[-1]))
    )
    if (
        levels.dtype.kind != "i"
        or levels.min() < 0
        or (levels.max(axis=1) >= [len(one.levels), len(other.levels)]).any()
    ):
        raise ValueError("its cells name levels that it does not have")
    return cells


def _summary_from_json(content: dict[str, Any], n_columns: int, designs: Sequence[GroupDesign] = ()) -> Summary:
    width, pairs = n_columns + 1, list(itertools.combinations([design.name for design in designs], 2))
    if (len(content["groups"]), len(content["cells"])) != (len(designs), len(pairs)):
        raise ValueError("its formula and its summary disagree on the groups")
    groups = {design.name: _group_from_json(own, design, width) for own, design in zip(content["groups"], designs)}
    cells = {(a, b): _cells_from_json(own, groups[a], groups[b]) for own, (a, b) in zip(content["cells"], pairs)}
    response = content["response"] and Moments(*content["response"])
    summary = replace(Summary(**content), groups=groups, cells=cells, response=response)
    require_shapes(
        shift=(summary.shift, (width,)),
        factor=(summary.factor, (len(summary.factor), width)),
        mean=(summary.mean, (width,)),
    )
    return summary


def _units_from_json(content: dict[str, Any], designs: Sequence[GroupDesign]) -> Units:
    columns = {}
    for design, own in zip(designs, content["column_units"], strict=True):
        require_shapes(**{key: (array, (len(design.columns),)) for key, array in own.items()})
        columns[design.name] = ColumnUnits(**own)
    noise, time = content.get("noise_units"), content.get("time_units")
    return Units(
        content["response_sd"],
        columns,
        noise and NoiseUnits(**noise),
        time and TimeUnits(**time),
        content.get("response_size", math.nan),
        {name: models.prior_from_json(own) for name, own in content.get("weak_priors", {}).items()},
        ScaledPrior(**own) if (own := content.get("scaled_prior")) else None,
    )


def _route_to_json(route: Route) -> dict[str, Any]:
    match route:
        case LinearPosterior():
            finished = route.finished()
            return {
                "type": "linear",
                "refined": route.form.refined,
                "finished": finished and finished_to_json(finished),
            }
        case Laplace():
            kept = {name: getattr(route, name) for name in ("theta", "widths", "error", "log_normaliser", "notes")}
            return {"type": "laplace", "summary": _summary_to_json(route.linear.form.summary), **kept}
        case WeightedDraws():
            return {
                "type": "importance",
                **{name: getattr(route, name) for name in _OF_WEIGHTED_DRAWS},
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
        case "linear" if model.has_noise_shape:
            return LinearPosterior.restored(origin.summary, model, finished_from_json(content["finished"], model))
        case "linear":
            refined = content["refined"] and Refined(*content["refined"])
            if refined:
                require_shapes(refined=(refined.coef, (size,)))
            return LinearPosterior(Solver(origin.summary, model, refined))
        case "laplace":
            require_shapes(theta=(content["theta"], (size,)), widths=(content["widths"], (size,)))
            route = Laplace(model, content["theta"], _summary_from_json(content["summary"], size), content["widths"])
            route.error, route.log_normaliser, route.notes = (
                content[key] for key in ("error", "log_normaliser", "notes")
            )
            return route
        case "importance":
            require_shapes(values=(content["values"], (*content["weights"].shape, n_parameters)))
            kind = WeightedDraws if model.is_gaussian else FamilyDraws
            return kind(model, *(content[key] for key in _OF_WEIGHTED_DRAWS))
    values, statistics = content["values"], content["statistics"]
    require_shapes(values=(values, (*values.shape[:2], n_parameters)))
    require_shapes(**{name: (array, values.shape[:2]) for name, array in statistics.items()})
    return Sampled(model, values, statistics, Diagnostics(*content["diagnostics"]))


def _require_same_noise(model: Model, basis: FormulaBasis, units: Units) -> None:
    has_series = {bool(own) for own in (model.correlation, basis.series, units.time)}
    if (
        model.sigma_formula != basis.sigma_formula
        or bool(model.sigma_formula) != bool(units.noise)
        or len(has_series) > 1
    ):
        raise ValueError("its parts disagree on the shape of the noise")
    if units.noise:
        require_shapes(**{key: (own, (len(basis.noise_columns),)) for key, own in units.noise._asdict().items()})


def _require_consistent(origin: Origin) -> None:
    """The parts of a file must describe one model, and its basis must have all that a prediction needs."""
    model, basis = origin.model, origin.basis
    text = basis.text if isinstance(basis, FormulaBasis) else None
    if text != (model.formula if isinstance(model, Linear) else model.expression):
        raise ValueError("its model and its basis have different formulas")
    if isinstance(model, Linear) and not model.likelihood.has_sigma:
        size, prior = len(basis.columns) + (model.intercept is not False), origin.units.scaled_prior
        if prior is None or prior.columns.tolist() != list(range(size)):
            raise ValueError("its default priors do not suit its columns")
        require_shapes(loads=(prior.loads, (size, size)), mean=(prior.mean, (size,)), sd=(prior.sd, (size,)))
    if isinstance(basis, FormulaBasis):
        if (basis.noise and basis.noise[0]) != (model.row_noise and model.row_noise[0]):
            raise ValueError("its model and its basis disagree on the weights")
        if basis.noise and not basis.noise_is_expression and basis.kinds[basis.noise[1]] == TEXT:
            raise ValueError("its weights are said to be text")
        if (basis.family, basis.trials, tuple(basis.censored or ())) != (
            model.family,
            model.trials,
            model.censored or (),
        ):
            raise ValueError("its model and its basis disagree on the family")
        _require_same_noise(model, basis, origin.units)
        if isinstance(model, Nonlinear) and set(model.inputs) - set(basis.columns):
            raise ValueError("its curve has a name that is not a parameter, a constant or an input")
        new_rows(basis, {name: np.empty(0) for name in basis.predictors or [basis.response]}, None)


def write_fit(path: str | os.PathLike[str], origin: Origin, route: Route) -> None:
    content = {
        "model": models.model_to_json(origin.model, origin.basis),
        "basis": models.basis_to_json(origin.basis),
        "summary": _summary_to_json(origin.summary),
        "response_sd": origin.units.response_sd,
        "column_units": [own._asdict() for own in origin.units.columns.values()],
        "noise_units": origin.units.noise and origin.units.noise._asdict(),
        "time_units": origin.units.time and origin.units.time._asdict(),
        "response_size": origin.units.response_size,
        "weak_priors": {name: models.prior_to_json(own) for name, own in origin.units.weak_priors.items()},
        "scaled_prior": origin.units.scaled_prior and origin.units.scaled_prior._asdict(),
        "notes": origin.notes,
        "ranges": origin.ranges(),
        "last_rows": None if origin.last is None else last_rows_to_json(origin.last),
        "digest": origin.digest,
        "set_aside": origin.set_aside,
        "route": _route_to_json(route),
    }
    write_archive(path, content)


def read_fit(path: str | os.PathLike[str]) -> tuple[Origin, Route]:
    content = read_archive(path)
    try:
        content = migrated(content)
        require_types(content)
        model, basis = models.model_from_json(content["model"]), models.basis_from_json(content["basis"])
        summary = _summary_from_json(content["summary"], len(basis.columns), basis.groups)
        origin = Origin(
            model, basis, summary, _units_from_json(content, basis.groups), set_aside=content.get("set_aside", ())
        )
        _require_consistent(origin)
        origin.digest, origin.notes = content.get("digest", ()), content.get("notes", ())
        origin.saved_ranges = content.get("ranges", {})
        if origin.units.time:
            assert isinstance(basis, FormulaBasis)
            origin.last = last_rows_from_json(content["last_rows"], origin.resolve(), basis)
        return origin, _route_from_json(content["route"], origin)
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, ConvergenceError) as error:
        raise InputError(f"{path} is damaged, and holds a posterior that cannot be used: {error}") from None
