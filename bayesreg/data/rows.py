"""The design matrix of some rows, which is all that the two sides are given of the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.columns import Labels
from bayesreg.errors import InputError, locate
from bayesreg.model.noise import RowValues


@dataclass(slots=True)
class Rows:
    """`X` has no intercept column. `kept` marks these rows among the input's, if some were left out.

    `weights` are precisions. `given_noise` holds the user's own weights or noise sds, from which they were made.
    """

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: Labels | None = None
    index: pd.Index | None = None
    kept: np.ndarray | None = None
    given_noise: np.ndarray | None = None
    # Arrays are checked for NaN only if their cross-products are not finite, which saves a pass.
    check_finite: Callable[[], Any] | None = None

    def __len__(self) -> int:
        return len(self.X)

    @property
    def dropped(self) -> int:
        return 0 if self.kept is None else len(self.kept) - len(self.X)

    @property
    def labels(self) -> pd.Index:
        return pd.RangeIndex(len(self.X)) if self.index is None else self.index

    def coded_by(self, levels: Any) -> "Rows":
        """With the groups looked up once among a fit's levels, so that each block of rows need not be."""
        return self if self.groups is None else replace(self, groups=Labels(self.groups.codes_among(levels), levels))

    def take(self, rows: Any) -> "Rows":
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups=None if self.groups is None else self.groups.take(rows),
            index=None if self.index is None else self.index[rows],
            kept=None,
            given_noise=None if self.given_noise is None else self.given_noise[rows],
        )


def precision_weights(role: str, values: np.ndarray, index: pd.Index) -> np.ndarray:
    """Weights from the values of `weights` or of `noise_sd`."""
    if not ((values > 1e-150) & (values < 1e150)).all():
        bad = np.flatnonzero(~((values > 1e-150) & (values < 1e150)))
        raise InputError(f"{role} must be positive and finite, but is {values[bad[0]]:g} in {locate(index, bad)}.")
    return values if role == "weights" else values**-2.0


def row_labels(data: object) -> pd.Index | None:
    """The index that the user gave the rows, in a frame, a dict of columns or the pair (X, y)."""
    parts = data.values() if isinstance(data, Mapping) else data if isinstance(data, tuple | list) else [data]
    return next((part.index for part in parts if isinstance(part, pd.DataFrame | pd.Series)), None)


def in_order_of(index: pd.Index | None, name: str, values: object, array: np.ndarray) -> np.ndarray:
    """The `array` made from `values`, matched to the rows by label where both have labels."""
    own = values.index if isinstance(values, pd.Series | RowValues) else None
    if own is None or index is None or own.equals(index):
        return array
    if not (own.is_unique and index.is_unique and index.isin(own).all()):
        raise InputError(
            f"{name} is a Series whose index does not match the rows' one for one. Give it their index or, if it is "
            "already in their order, pass .to_numpy()."
        )
    return array[own.get_indexer(index)]


def one_for_each_row(role: str, values: Any, n: int, index: pd.Index | None = None) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{role} must be a number, or one number for each row.") from None
    # A filtered frame takes its own rows of a longer Series, unless its labels may be a fresh numbering.
    is_filtered = index is not None and array.size > n and not index.equals(pd.RangeIndex(n))
    if array.size == n or is_filtered:
        array = in_order_of(index, role, values, array)
    if array.shape not in ((), (n,)):
        raise InputError(f"{role} has {array.size} values, but the data has {n} rows.")
    return np.broadcast_to(array, (n,))
