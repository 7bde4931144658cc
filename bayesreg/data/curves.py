"""The data of a non-linear model, which may be a table or the pair (x, y)."""

from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.arrays import as_matrix, split_pair
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.sources import is_frame
from bayesreg.errors import InputError
from bayesreg.model import expression
from bayesreg.model.families import Outcome
from bayesreg.model.nonlinear import Nonlinear


def inputs_of(x: Any, names: list[str] | None, n: int | None = None) -> tuple[dict[str, np.ndarray], pd.Index | None]:
    """The inputs by name, and their index, from an array with a column or, as for `curve_fit`, a row for each."""
    matrix, own, index = as_matrix(x)
    if index is None and n is not None and len(matrix) != n and matrix.shape[1] == n:
        matrix, own, _ = as_matrix(matrix.T)
    if n is not None and len(matrix) != n:
        raise InputError(f"x has {len(matrix)} rows, and y has {n}.")
    if names is None or (index is not None and set(names) <= set(own)):
        names = ["x"] if len(own) == 1 and names is None else list(own)
    if len(names) != matrix.shape[1]:
        raise InputError(f"The model has the inputs {names}, and x has {matrix.shape[1]} column(s).")
    return dict(zip(names, matrix.T)), index


def _new_basis(model: Nonlinear, inputs: list[str]) -> FormulaBasis:
    per = list(dict.fromkeys(model.per.values()))
    text, series = model.formula_for(inputs), model.series_columns
    return FormulaBasis(text, False, inputs=inputs, sigma_formula=model.sigma_formula, series=series, per=per)


def curve_basis(model: Nonlinear, data: Any, known: FormulaBasis | None) -> tuple[FormulaBasis, Any]:
    """The model's basis, and its data as a table."""
    basis = known
    if basis is None and isinstance(model.expression, str):
        basis = _new_basis(model, list(model.inputs))
    if isinstance(data, tuple | list) and len(data) == 2 and not is_frame(data[1]):
        x, y = split_pair(data, may_be_labels=model.likelihood.outcome is Outcome.BINARY)
        inputs, index = inputs_of(x, None if basis is None else basis.inputs, len(y))
        basis = basis or _new_basis(model, list(inputs))
        response = expression.names_in(basis.formula.response.node)[0]
        if response in inputs:
            raise InputError(f"The input {response!r} has the response's name. Rename it.")
        data = inputs | {response: getattr(y, "array", y)}
        data = data if index is None else pd.DataFrame(data, index)
    return basis or _new_basis(model, ["x"]), data
