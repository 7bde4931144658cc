"""The design matrix of some rows, which is all that the two sides are given of the data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesreg.data.cells import locate
from bayesreg.data.columns import Labels
from bayesreg.errors import InputError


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
        raise InputError(
            f"{role} must be positive and finite, but is {values[bad[0]]:g} in {locate(index, bad)}. "
            "To leave a row out, remove it."
        )
    return values if role == "weights" else values**-2.0


def one_for_each_row(role: str, values: Any, n: int) -> np.ndarray:
    try:
        array = np.asarray(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(f"{role} must be a number, or one number for each row.") from None
    if array.shape not in ((), (n,)):
        raise InputError(f"{role} has {array.size} values, but the data has {n} rows.")
    return np.broadcast_to(array, (n,))
