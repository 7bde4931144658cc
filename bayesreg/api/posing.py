"""Opens a model's data, as the kind of problem that it is."""

from typing import Any

from bayesreg.api.curve_problem import CurveProblem, ProportionalProblem
from bayesreg.api.generalised_problem import GeneralisedProblem
from bayesreg.api.problem import LinearProblem, Problem
from bayesreg.data.dataset import open_dataset
from bayesreg.errors import InputError, brief
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear


def pose(model: Any, data: Any, starts: int | None = None, in_memory: bool = False) -> Problem:
    """`in_memory` is for questions that need the rows themselves, and not only their summary."""
    if not isinstance(model, Linear | Nonlinear):
        raise InputError(
            f'The model must be such as br.Linear("y ~ x") or br.Nonlinear(…), but got {brief(model, 60)}.'
        )
    if isinstance(model, Nonlinear):
        return CurveProblem(model, open_dataset(model, data, in_memory=True), starts)
    if starts not in (None, 1):
        raise InputError("starts is for non-linear models. A linear model needs no start.")
    dataset = open_dataset(model, data, in_memory=in_memory)
    if not model.is_gaussian:
        return GeneralisedProblem(model, dataset)
    return ProportionalProblem(model, dataset) if model.is_proportional else LinearProblem(model, dataset)
