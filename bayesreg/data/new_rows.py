"""Rows to predict, under the basis of a fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.arrays import ArrayBasis
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import NUMBER, Columns, read_columns, rows_in_use
from bayesreg.data.curves import inputs_of
from bayesreg.data.dataset import Basis
from bayesreg.data.evaluation import Evaluator
from bayesreg.data.outcomes import checked_trials
from bayesreg.data.row_noise import noise_tree, possible_columns
from bayesreg.data.rows import Rows, SeriesRows, one_for_each_row, precision_weights, row_labels
from bayesreg.data.sources import is_file, is_frame, open_source, require_columns
from bayesreg.model.expression import names_in
from bayesreg.reading.options import Purpose


def labels_with_series(basis: Basis, wanted: list[str], labels: list[str]) -> list[str]:
    """The columns that a file must leave as text: the `labels`, and those that only name series."""
    series = basis.series if isinstance(basis, FormulaBasis) and basis.series else []
    return labels + [name for name in series[1:] if name not in wanted]


def new_frame(basis: Basis, new: Any, optional: Sequence[str] = ()) -> pd.DataFrame:
    """New data as a frame with the predictors, and with those `optional` columns that it has."""
    if isinstance(basis, ArrayBasis):
        matrix, index = basis.matrix(new)
        return pd.DataFrame(matrix, index, basis.predictors, copy=False)
    wanted, labels = basis.columns_in_use(fitting=False)
    if len(wanted) == 1 and isinstance(new, pd.Series | np.ndarray) and new.ndim == 1:
        new = {wanted[0]: new}
    if basis.inputs is not None and not is_frame(new) and not is_file(new):
        by_input = isinstance(new, tuple) and len(basis.inputs) > 1
        new = pd.DataFrame(
            *inputs_of(np.transpose(new) if by_input else [new] if np.isscalar(new) else new, basis.inputs)
        )
    labels = labels_with_series(basis, wanted, labels)
    source = open_source(new, Purpose([*wanted, *optional], labels, keeps_empty_rows=True))
    typical = "To predict for a typical group, pass groups=False (--no-groups)."
    require_columns(wanted, source.names, (), lambda name: typical if name in basis.formula.group_columns else "")
    return source.whole(list(dict.fromkeys([*wanted, *(name for name in optional if name in source.names)])))


def optional_columns(basis: Basis, noise: tuple[str, Any] | None) -> list[str]:
    """Those that say more of new rows if they are there: their weights, noise sds or trials, and their series."""
    if isinstance(basis, ArrayBasis):
        return []
    of_noise = possible_columns(noise[1]) if noise and isinstance(noise[1], str) else []
    return [*of_noise, *(basis.series or [])]


def _spread_out(values: np.ndarray, columns: Columns, blank: float) -> np.ndarray:
    """From values for the complete rows of some columns, values for all the rows."""
    if columns.kept is None:
        return values
    every = np.full(len(columns.kept), blank, values.dtype)
    every[columns.kept] = values
    return every


def _noise_values(basis: FormulaBasis, text: str, frame: pd.DataFrame) -> np.ndarray | None:
    """NaN where a value is missing or undefined, and None if a column is."""
    is_the_models = basis.noise and text == basis.noise[1]
    tree = basis.noise_tree if is_the_models and basis.noise_tree else noise_tree(text, frame.columns)
    if not set(names_in(tree)) <= set(frame.columns):
        return None
    kinds = {name: NUMBER if tree.op == "name" else basis.kinds.get(name) for name in names_in(tree)}
    columns = rows_in_use(read_columns(frame, kinds, ()), drop_missing=True)
    values = Evaluator(columns, {}, must_be_finite=False).numbers(tree)
    if tree.op != "name":
        # An expression such as 1/x may fail outside the fitted range, where the mean still has its band.
        values = np.where((values > 0) & (values < np.inf), values, np.nan)
    return _spread_out(values, columns, np.nan)


def _series(basis: FormulaBasis, frame: pd.DataFrame) -> SeriesRows | None:
    """A row whose time or series is missing belongs to none."""
    if not basis.series or not set(basis.series) <= set(frame.columns):
        return None
    time, *by = basis.series
    columns = rows_in_use(read_columns(frame, {time: basis.kinds[time]}, by), drop_missing=True)
    times, labels = basis.series_rows(columns)
    return SeriesRows(
        _spread_out(times, columns, np.nan), labels._replace(codes=_spread_out(labels.codes, columns, -1))
    )


def new_rows(basis: Basis, new: Any, noise: tuple[str, Any] | None) -> tuple[Rows, pd.Index]:
    """The complete rows to predict, and the index of all.

    `noise` is "weights", "noise_sd" or "trials", with values or with text. A row with known trials has the weight 1.
    """
    role, values = noise or ("", None)
    if isinstance(basis, ArrayBasis):
        rows, index = basis.new_rows(new)
        values = None if isinstance(values, str) else values
    else:
        frame = new_frame(basis, new, optional_columns(basis, noise))
        rows, index = basis.rows(basis.read(frame, drop_missing=True, fitting=False), fitting=False), frame.index
        if series := _series(basis, frame):
            rows.series = series if rows.kept is None else series.take(rows.kept)
        if isinstance(values, str):
            values = _noise_values(basis, values, frame)
    if values is not None:
        values = one_for_each_row(role, values, len(index), row_labels(new))
        values = values if rows.kept is None else values[rows.kept]
        if role == "trials":
            rows.trials = checked_trials(values, rows.labels)
            values = np.where(np.isnan(values), np.nan, 1.0)
        # A weight of zero leaves an observation's variance infinite, so like a missing one it gets no band.
        known = ~np.isnan(values) & ((values != 0) | (role == "noise_sd"))
        rows.weights = np.full(len(values), np.nan)
        rows.weights[known] = precision_weights(role, values[known], rows.labels[known])
    return rows, pd.RangeIndex(len(index)) if is_file(new) else index
