"""Opens a model's data, as the kind of problem that it is."""

from dataclasses import replace
from typing import Any

from bayesreg.api.curve_problem import CurveProblem, ProportionalProblem
from bayesreg.api.generalised_problem import GeneralisedProblem
from bayesreg.api.problem import LinearProblem, Problem
from bayesreg.data.dataset import Dataset, Model, OpenedTable, open_dataset, takes_arrays
from bayesreg.data.response import CensoredCell
from bayesreg.errors import InputError, brief
from bayesreg.model.linear import Linear
from bayesreg.model.nonlinear import Nonlinear


def _problem(model: Model, dataset: Dataset, starts: int | None) -> Problem:
    if isinstance(model, Nonlinear):
        return CurveProblem(model, dataset, starts)
    if not model.is_gaussian:
        return GeneralisedProblem(model, dataset)
    return ProportionalProblem(model, dataset) if model.is_proportional else LinearProblem(model, dataset)


def _censored_by_its_cells(model: Model, cell: CensoredCell) -> Model:
    if not model.likelihood.has_sigma:
        raise InputError(
            f"{cell.found}, and the {model.family} family cannot be censored. Use the normal or the student family, "
            "perhaps of the response's log, or put a number in the cell."
        ) from None
    try:
        return replace(model, censored=(None, None))
    except InputError as error:
        raise InputError(f"{cell.found}. {error} To keep this model, put a number in the cell.") from None


def pose(model: Any, data: Any, starts: int | None = None, in_memory: bool = False) -> Problem:
    """`in_memory` is for questions that need the rows themselves, and not only their summary.

    If a response is such as <0.05, the problem's model is the same one with censoring.
    """
    if not isinstance(model, Linear | Nonlinear):
        raise InputError(
            f'The model must be such as br.Linear("y ~ x") or br.Nonlinear(…), but got {brief(model, 60)}.'
        )
    if isinstance(model, Linear) and starts not in (None, 1):
        raise InputError("starts is for non-linear models. A linear model needs no start.")
    if takes_arrays(model):
        return _problem(model, open_dataset(model, data), starts)
    table = OpenedTable(model, data)
    try:
        return _problem(model, table.dataset(model, in_memory or isinstance(model, Nonlinear)), starts)
    except CensoredCell as cell:
        # Only the rows can show this, and the first may come late in a stream.
        model = _censored_by_its_cells(model, cell)
        if table.source.is_used_up:
            raise InputError(
                f"{cell.found}, and an iterator cannot be read again. Give the model censored=(None, None)."
            ) from None
    return _problem(model, table.dataset(model, in_memory=True), starts)
