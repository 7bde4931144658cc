"""Models and bases as JSON."""

from dataclasses import fields
from typing import Any

from bayesreg.data.arrays import ArrayBasis
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.dataset import Basis, Model
from bayesreg.model.linear import Linear
from bayesreg.model.noise import AR1, Proportional, RowValues
from bayesreg.model.nonlinear import Nonlinear
from bayesreg.model.priors import PRIORS, Prior


def prior_to_json(prior: Prior) -> dict[str, Any]:
    return {"prior": type(prior).__name__, **{key: _encode(item) for key, item in prior.arguments.items()}}


def prior_from_json(content: dict[str, Any]) -> Prior:
    return PRIORS[content["prior"]](**{key: _decode(item) for key, item in content.items() if key != "prior"})


def _encode(value: Any) -> Any:
    if isinstance(value, Prior):
        return prior_to_json(value)
    if isinstance(value, Proportional):
        return {"Proportional": []}
    if isinstance(value, AR1):
        return {"AR1": [value.time, value.by]}
    if isinstance(value, dict):
        return {"items": [[key, _encode(item)] for key, item in value.items()]}
    # An array of weights belongs to the training rows, so only the fact that there was one is kept.
    return [] if isinstance(value, RowValues) else value


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "AR1" in value:
        return AR1(*value["AR1"])
    if "prior" in value:
        return prior_from_json(value)
    if "Proportional" in value:
        return Proportional()
    return {tuple(key) if isinstance(key, list) else key: _decode(item) for key, item in value["items"]}


def model_to_json(model: Model, basis: Basis) -> dict[str, Any]:
    arguments = {field.name: _encode(getattr(model, field.name)) for field in fields(model)}
    if isinstance(model, Nonlinear) and isinstance(basis, FormulaBasis):
        arguments["expression"] = basis.text
    return {"type": type(model).__name__, **arguments}


def model_from_json(content: dict[str, Any]) -> Model:
    kind = {"Linear": Linear, "Nonlinear": Nonlinear}[content["type"]]
    return kind(**{key: _decode(value) for key, value in content.items() if key != "type"})


def basis_to_json(basis: Basis) -> dict[str, Any]:
    content = {field.name: getattr(basis, field.name) for field in fields(basis)}
    return {"type": "formula" if isinstance(basis, FormulaBasis) else "arrays", **content}


def basis_from_json(content: dict[str, Any]) -> Basis:
    kind = {"formula": FormulaBasis, "arrays": ArrayBasis}[content["type"]]
    return kind(**{key: value for key, value in content.items() if key != "type"})
