"""Data given as (X, y), which is used where it lies."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.columns import NUMBER, TEXT, Columns, as_values, rows_in_use
from bayesreg.data.outcomes import success_note, two_labels, zeros_and_ones
from bayesreg.data.rows import Rows, one_for_each_row, precision_weights, row_labels
from bayesreg.data.sources import as_frame, is_file, is_frame, open_source, require_columns
from bayesreg.errors import InputError, brief
from bayesreg.model.groups import Level
from bayesreg.reading.options import Purpose

MAX_ARRAY_RANK = 20_000


@lru_cache(maxsize=16)
def unnamed(width: int) -> tuple[str, ...]:
    return tuple(f"x{at}" for at in range(width))


def as_floats(values: Any, name: str) -> np.ndarray:
    if type(values) is np.ndarray and values.dtype.kind in "fiub":
        return values.astype(float, copy=False)
    if hasattr(values, "toarray"):
        raise InputError(f"{name} is a sparse matrix. Pass {name}.toarray().")
    if isinstance(values, np.ma.MaskedArray):
        return np.ma.filled(values.astype(float), np.nan)
    try:
        array = np.asarray(values)
    except ValueError:
        raise InputError(f"The rows of {name} differ in length.") from None
    if array.dtype.kind in "fiub":
        return array.astype(float, copy=False)
    return as_values(pd.Series(array.ravel()), name, NUMBER)[1].reshape(array.shape)


def as_matrix(X: Any) -> tuple[np.ndarray, tuple[str, ...], pd.Index | None]:
    """X's floats, with its names and its index if it has them."""
    if isinstance(X, pd.Series):
        X = X.to_frame(X.name or 0)
    if type(X) is not np.ndarray and is_frame(X):
        frame = as_frame(X)
        names = tuple(frame.columns.tolist())
        require_columns(names, list(names))
        if all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in frame.dtypes):
            matrix = frame.to_numpy(float)
        else:
            matrix = np.column_stack([as_values(frame[name], name, NUMBER)[1] for name in names])
        numbered = names == tuple(map(str, range(len(names))))
        return matrix, unnamed(len(names)) if numbered else names, frame.index
    matrix = as_floats(X, "X")
    if matrix.ndim not in (1, 2):
        raise InputError(f"X must be a vector or a matrix of rows, but its shape is {matrix.shape}.")
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    return matrix, unnamed(matrix.shape[1]), None


def _as_labels(y: Any) -> pd.Series | None:
    """y, if it is one column of labels. They keep any order that is declared for them."""
    if isinstance(y, pd.DataFrame) and y.shape[1] == 1:
        y = y.iloc[:, 0]
    if not isinstance(y, pd.Series | pd.Categorical):
        y = np.asarray(y, object if isinstance(y, list | tuple) else None)
        if y.shape not in ((y.size,), (y.size, 1)):
            return None
        y = y.ravel()
    column = pd.Series(y).reset_index(drop=True)
    return column if as_values(column, "y")[0] == TEXT else None


def split_pair(data: Any, may_be_labels: bool = False) -> tuple[Any, Any]:
    """X as it is, and y as floats; or as a Series if it `may_be_labels`, and is."""
    if not isinstance(data, tuple | list) or len(data) != 2:
        raise InputError(f"Without a formula, data must be the pair (X, y), but got {brief(data, 60)}.")
    X, y = data
    is_labelled = isinstance(y, pd.Series) and isinstance(X, pd.DataFrame | pd.Series) and len(X) == len(y)
    if is_labelled and not X.index.equals(y.index) and X.index.isin(y.index).all():
        raise InputError("X and y have the same row labels in different orders. Align them, or pass arrays.")
    if may_be_labels and (labels := _as_labels(y)) is not None:
        return X, labels
    y = as_floats(y, "y")
    if y.ndim != 1 and y.shape[1:] != (1,):
        raise InputError(f"y must have one number for each row, but its shape is {y.shape}.")
    return X, y.reshape(-1)


def _checked(rows: Rows, names: tuple[str, ...], drop_missing: bool, noise_role: str | None = None) -> Rows:
    """The rows in use. At this point `rows.weights` are the user's values, in the given role."""
    with np.errstate(all="ignore"):
        total = rows.X.sum() + rows.y.sum()
    if np.isfinite(total) and (rows.weights is None or (np.isfinite(rows.weights).all() and rows.weights.all())):
        return rows
    values = dict(zip(names, rows.X.T)) | {"y " if "y" in names else "y": rows.y}
    noise_name = f"{noise_role} " if noise_role in names else str(noise_role)
    values |= {} if rows.weights is None else {noise_name: rows.weights}
    weights_name = noise_name if noise_role == "weights" else None
    columns = rows_in_use(Columns(values, {}, {}, rows.labels), drop_missing, weights_name)
    if columns.kept is None:
        return rows
    complete = rows.take(columns.kept)
    complete.index, complete.kept = columns.index, columns.kept
    return complete


@dataclass
class ArrayBasis:
    """The basis of a model without a formula: X's own columns. A binary y has `outcomes`: failure, then success."""

    names: Any
    response: str = "y"
    outcomes: list[Level] | None = None
    groups = ()
    smooths = ()
    straight_columns = ()
    noise_columns = ()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.names)

    @property
    def notes(self) -> list[str]:
        return [success_note(self.response, self.outcomes)] if self.outcomes else []

    lower_order_columns = property(lambda self: ((),) * len(self.names))
    terms = property(lambda self: self.columns)
    predictors = property(lambda self: list(self.names))

    def columns_in_use(self, fitting: bool) -> tuple[list[str], list[str]]:
        return self.predictors, []

    def matrix(self, X: Any) -> tuple[np.ndarray, pd.Index | None]:
        """New rows, matched by name where both they and the fit have names."""
        if is_file(X):
            X = open_source(X, Purpose(self.columns, keeps_empty_rows=True)).whole(self.predictors)
        if is_frame(X):
            X = as_frame(X)
            if self.columns != unnamed(len(self.columns)) or set(self.columns) <= set(X.columns):
                require_columns(self.columns, X.columns.tolist())
                X = X[self.predictors]
        matrix, _, index = as_matrix(X)
        if matrix.shape[1] != len(self.columns) and matrix.size:
            raise InputError(
                f"The fit has {len(self.columns)} column(s), and the new X has {matrix.shape[1]}. "
                "Write one row as [[a, b, …]]."
            )
        return matrix.reshape(len(matrix), len(self.columns)), index

    def new_rows(self, X: Any) -> tuple[Rows, pd.Index]:
        matrix, index = self.matrix(X)
        rows = Rows(matrix, np.broadcast_to(0.0, len(matrix)), index=index)
        return _checked(rows, self.columns, drop_missing=True), rows.labels


def _binary(y: np.ndarray | pd.Series, basis: ArrayBasis) -> np.ndarray:
    """As numbers, with NaN for a missing label. A basis that has no outcomes yet learns them."""
    if isinstance(y, np.ndarray):
        basis.outcomes = basis.outcomes or [0, 1]
        return y
    labels = as_values(y, "y", TEXT)[1]
    basis.outcomes = basis.outcomes or two_labels(None, labels)
    return zeros_and_ones("y", labels, basis.outcomes, y.index)


def array_rows(
    data: Any, basis: ArrayBasis | None, noise: tuple[str, Any] | None, drop_missing: bool, is_binary: bool
) -> tuple[ArrayBasis, Rows]:
    X, y = split_pair(data, may_be_labels=is_binary)
    if basis is None:
        matrix, names, index = as_matrix(X)
        basis = ArrayBasis(names)
    else:
        matrix, index = basis.matrix(X)
    if is_binary:
        y = _binary(y, basis)
    if len(matrix) != len(y):
        raise InputError(f"X has {len(matrix)} rows, and y has {len(y)}.")
    if min(matrix.shape) > MAX_ARRAY_RANK:
        raise InputError(f"X's shape is {matrix.shape}, and the smaller side's limit is {MAX_ARRAY_RANK:,}.")
    rows = Rows(matrix, y, index=index)
    if noise:
        if isinstance(noise[1], str):
            raise InputError(f"Without a formula there are no named columns, so {noise[0]} must be an array.")
        rows.weights = one_for_each_row(noise[0], noise[1], len(y), row_labels(data))
    if drop_missing or noise:
        rows = _checked(rows, basis.columns, drop_missing, noise[0] if noise else None)
    else:
        rows.check_finite = partial(_checked, Rows(matrix, y, index=index), basis.columns, False)
    if noise and rows.weights is not None:
        rows.given_noise, rows.weights = rows.weights, precision_weights(noise[0], rows.weights, rows.labels)
    return basis, rows
