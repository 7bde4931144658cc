"""The rows to predict for a plot: one predictor varies, and the others are held at typical values."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from bayesreg.api.posterior import Posterior
from bayesreg.api.prediction import Groups, with_groups
from bayesreg.data.basis import FormulaBasis
from bayesreg.data.columns import DATE, TEXT, TRUTH, Labels, as_dates, as_labels, as_values, sorted_levels
from bayesreg.data.dataset import Basis
from bayesreg.errors import InputError, brief, require_among
from bayesreg.model.expression import names_in
from bayesreg.plot.observed import mean_name
from bayesreg.plot.styling import plain

_POINTS = 200
MAX_LEVELS, MAX_SPLITS = 40, 6


def require_posterior(posterior: Any) -> None:
    if not isinstance(posterior, Posterior):
        raise InputError(f"This plot needs a Posterior, such as br.fit returns, but got {brief(posterior, 60)}.")


def _offset_columns(basis: Basis) -> set[str]:
    """Those that are only in an offset, as an exposure is."""
    if not isinstance(basis, FormulaBasis):
        return set()
    formula = basis.formula
    others = {name for factor in formula.factors if factor not in formula.offsets for name in names_in(factor.node)}
    return {name for factor in formula.offsets for name in names_in(factor.node)} - others


class Sweep:
    """`observed` holds the data's own x, and `grid` the values to predict at. Categories are at 0, 1, …"""

    is_positive = spans_decades = False

    def __init__(
        self,
        posterior: Posterior,
        x: str | None,
        by: str | None,
        at: Mapping[str, Any] | None,
        within: Any,
        data: Any,
        groups: Groups = True,
    ) -> None:
        require_posterior(posterior)
        dataset, basis = posterior._origin.dataset(data, "A plot"), posterior._origin.basis
        self.rows, self.response, frame = dataset.rows, mean_name(posterior), dataset.frame
        self.offset_columns = _offset_columns(basis)
        self.kinds = getattr(basis, "kinds", {})
        self.columns = {
            name: as_values(frame[name], name, self.kinds.get(name, TEXT if self.kinds else None))[1]
            for name in basis.predictors
        }
        require_among((name for name in (x, by, *(at or {})) if name is not None), self.columns, "predictor")
        others = sorted((name for name in self.columns if name != by), key=self._unsuitability)
        if not others or (x is not None and x == by):
            raise InputError("The plot needs a predictor for its x axis, other than the one in `by`.")
        self.x, self.by = x or others[0], by
        needed = with_groups(basis, posterior._route.model, groups).predictors
        self.held = {name: self._typical(name) for name in needed if name not in (self.x, by)} | dict(at or {})
        # Whether the rows to predict have the columns that their weights or noise sds are made from.
        self.has_own_weights = isinstance(basis, FormulaBasis) and {*basis.weight_columns} <= {*self.held, self.x, by}
        self._set_grid(within)
        self.splits = self._levels(as_labels(frame[by], by), by, MAX_SPLITS) if by else {None: slice(None)}

    def _unsuitability(self, name: str) -> int:
        column = self.columns[name]
        if name in self.offset_columns:
            return 3
        return 2 if isinstance(column, Labels) else int(len(np.unique(column[:1000])) <= 2)

    @staticmethod
    def _levels(labels: Labels, name: str, most: int) -> dict[Any, Any]:
        labels = labels.in_use()
        if len(labels.levels) > most:
            raise InputError(
                f"{name!r} has {len(labels.levels):,} levels, and a plot can show {most}. Pick one with at=…."
            )
        order = labels.levels if labels.declared else sorted_levels(labels.levels)
        return {level: labels.codes == labels.levels.index(level) for level in order}

    def _in_own_units(self, name: str, values: Any) -> Any:
        return as_dates(values) if self.kinds.get(name) == DATE else values

    def _typical(self, name: str) -> Any:
        """The commonest level, or a median that occurs in the data."""
        column = self.columns[name]
        if isinstance(column, Labels):
            return column.levels[np.bincount(column.codes).argmax()]
        return self._in_own_units(name, np.quantile(column, 0.5, method="lower"))

    def _set_grid(self, within: Any) -> None:
        column = self.columns[self.x]
        self.is_category = isinstance(column, Labels)
        if self.is_category:
            self.grid: Any = list(self._levels(column, self.x, MAX_LEVELS))
            self.positions, self.observed = np.arange(len(self.grid)), column.codes_among(self.grid)
            return
        is_date = self.kinds.get(self.x) == DATE
        ends = (
            column
            if within is None
            else as_values(pd.Series(pd.to_datetime(within) if is_date else within), "within")[1]
        )
        low, high = ends.min(), ends.max()
        # The data's own values are added, so that a sharp feature near them is not stepped over.
        own = np.unique(column[(column >= low) & (column <= high)])
        own = own[np.linspace(0, len(own) - 1, min(len(own), 2 * _POINTS)).astype(int)]
        self.least_positive = float(low if low > 0 else own[own > 0].min(initial=high))
        self.is_positive = not is_date and low >= 0 < high
        if self.is_positive and high > 10 * self.least_positive:  # Such a range may be shown on a log axis.
            # Unlike even steps from zero, doses have most of their values in the lowest tenth of their range.
            self.spans_decades = high >= 100 * self.least_positive and np.median(own) < high / 8
            own = np.append(own, np.geomspace(self.least_positive / (1 if low else 30), high, _POINTS // 2)[:-1])
        between = np.linspace(low, high, 2 if self.kinds.get(self.x) == TRUTH else _POINTS)
        self.grid = self._in_own_units(self.x, np.union1d(between, own))
        self.positions, self.observed = np.asarray(self.grid), np.asarray(self._in_own_units(self.x, column))

    def set_scale(self, ax: Axes, log_x: bool | None) -> None:
        """A log axis has a short straight part if it must show zero, as for a blank."""
        if log_x and not self.is_positive:
            raise InputError(f"A log axis needs numbers that are not negative, and {self.x!r} has others.")
        if not (self.spans_decades if log_x is None else log_x):
            return
        if self.positions[0] > 0:
            ax.set_xscale("log")
        else:
            threshold = 10 ** math.floor(math.log10(self.least_positive))
            ax.set_xscale("symlog", linthresh=threshold, linscale=0.6)
            ax.set_xlim(-0.2 * threshold, 1.4 * self.positions[-1])
        ax.xaxis.set_major_formatter("{x:g}")

    def new(self, level: Any = None) -> pd.DataFrame:
        return pd.DataFrame(self.held | ({self.by: level} if self.by else {}) | {self.x: self.grid})

    def caption(self, extra: Mapping[str, Any] | None = None) -> str:
        held = self.held | dict(extra or {})
        shown = [
            f"{plain(name, 24)} = {f'{value:.4g}' if isinstance(value, float) else plain(value, 24)}"
            for name, value in held.items()
        ]
        if len(shown) > 4:
            shown[3:] = [f"{len(shown) - 3} more at their typical values"]
        return "at " + ", ".join(shown) if shown else ""
