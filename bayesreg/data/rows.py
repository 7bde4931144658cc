"""The design matrix of some rows, which is all that the two sides are given of the data."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesreg.data.columns import Labels
from bayesreg.data.smooths import Beyond
from bayesreg.errors import InputError, locate
from bayesreg.model.noise import RowValues


class GroupRows(NamedTuple):
    """One grouping factor: each row's level, and its values of the columns whose effects vary between levels.

    An intercept is a first column of ones.
    """

    labels: Labels
    Z: np.ndarray
    has_intercept: bool

    def take(self, rows: Any) -> "GroupRows":
        return GroupRows(self.labels.take(rows), self.Z[rows], self.has_intercept)


class SeriesRows(NamedTuple):
    """Each row's time, and the series that it belongs to."""

    times: np.ndarray
    labels: Labels

    def take(self, rows: Any) -> "SeriesRows":
        return SeriesRows(self.times[rows], self.labels.take(rows))


class Limits(NamedTuple):
    """Each row's limits of detection, which are infinite where it has none. A y that equals one is censored there."""

    lower: np.ndarray
    upper: np.ndarray

    def take(self, rows: Any) -> "Limits":
        return Limits(self.lower[rows], self.upper[rows])


class Preceding(NamedTuple):
    """New row i comes `steps[i]` after row `positions[i]` of `last`, or infinitely many if it follows no fitted row."""

    last: "Rows"
    positions: np.ndarray
    steps: np.ndarray

    @property
    def rows(self) -> "Rows":
        return self.last.take(self.positions)

    def take(self, rows: Any) -> "Preceding":
        return Preceding(self.last, self.positions[rows], self.steps[rows])


@dataclass(slots=True)
class Rows:
    """`X` has no intercept column. `kept` marks these rows among the input's, if some were left out.

    `weights` are precisions. `given_noise` holds the user's own weights or noise sds, from which they were made.
    In rows to predict, a factor that is absent from `groups` has its effects at zero. `noise_columns` is the design
    of a formula for σ, without its intercept. `smooths` has an entry under each smooth's sd, which is None if no row
    lies beyond its knots. `trials` are those of a binomial, and `limits` are on the scale of `y`.
    """

    X: np.ndarray
    y: np.ndarray
    weights: np.ndarray | None = None
    groups: dict[str, GroupRows] = field(default_factory=dict)
    index: pd.Index | None = None
    kept: np.ndarray | None = None
    given_noise: np.ndarray | None = None
    offset: np.ndarray | None = None
    smooths: Mapping[str, Beyond | None] = field(default_factory=dict)
    noise_columns: np.ndarray | None = None
    series: SeriesRows | None = None
    preceding: Preceding | None = None
    trials: np.ndarray | None = None
    limits: Limits | None = None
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

    @property
    def observed_means(self) -> np.ndarray:
        """y on the scale of the mean, which for a binomial is the share of successes."""
        return self.y if self.trials is None else self.y / np.maximum(self.trials, 1)

    @property
    def censored_sides(self) -> np.ndarray:
        """−1 for a row that is known only to be at or below its y, 1 for at or above, and otherwise 0."""
        if self.limits is None:
            return np.zeros(len(self), np.int8)
        return (self.y >= self.limits.upper).astype(np.int8) - (self.y <= self.limits.lower)

    def weights_or(self, others: np.ndarray | None) -> np.ndarray | None:
        """The weights, with `others` in place of any that are unknown."""
        if self.weights is None:
            return others
        return np.where(np.isnan(self.weights), 1.0 if others is None else others, self.weights)

    def coded_by(self, levels: Mapping[str, Any]) -> "Rows":
        """With each row's groups as positions among a fit's levels, or −1, so that blocks need not look them up."""
        groups = {
            name: own._replace(labels=Labels(own.labels.codes_among(levels[name]), levels[name]))
            for name, own in self.groups.items()
        }
        preceding = self.preceding and self.preceding._replace(last=self.preceding.last.coded_by(levels))
        return replace(self, groups=groups, preceding=preceding) if groups else self

    def take(self, rows: Any) -> "Rows":
        return replace(
            self,
            X=self.X[rows],
            y=self.y[rows],
            weights=None if self.weights is None else self.weights[rows],
            groups={name: own.take(rows) for name, own in self.groups.items()},
            index=None if self.index is None else self.index[rows],
            kept=None,
            given_noise=None if self.given_noise is None else self.given_noise[rows],
            offset=None if self.offset is None else self.offset[rows],
            smooths={name: own and own.take(rows) for name, own in self.smooths.items()},
            noise_columns=None if self.noise_columns is None else self.noise_columns[rows],
            series=self.series and self.series.take(rows),
            preceding=self.preceding and self.preceding.take(rows),
            trials=None if self.trials is None else self.trials[rows],
            limits=self.limits and self.limits.take(rows),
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
