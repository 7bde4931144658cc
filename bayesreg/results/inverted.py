"""What `invert` returns: a Series or a frame that prints its digits.

Pandas rounds the numbers in mixed columns to six decimals, so that a concentration of 1e-8 would print as 0.0.
"""

import math
from typing import Any

import pandas as pd


def _digits(row: Any) -> int:
    """Six, or as many as show three of the interval's width."""
    lower, upper = row.get("lower"), row.get("upper")
    if not (isinstance(lower, float) and isinstance(upper, float) and 0 < upper - lower < math.inf):
        return 6
    return min(max(6, 3 + math.ceil(math.log10(max(abs(lower), abs(upper)) / (upper - lower)))), 17)


def _shown(value: object, digits: int) -> object:
    if isinstance(value, list | tuple):
        items = ", ".join(str(_shown(item, digits)) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if not isinstance(value, float):
        return value
    # Such a number as a timestamp keeps its whole part, and two decimals.
    return f"{value:.2f}" if 10 ** (digits - 2) <= abs(value) < 1e15 else f"{value:.{digits}g}"


class InvertedSeries(pd.Series):
    _constructor = property(lambda _: InvertedSeries)
    _constructor_expanddim = property(lambda _: InvertedFrame)

    def _as_text(self) -> pd.Series:
        digits = _digits(self)
        return pd.Series([_shown(value, digits) for value in self], self.index, object, self.name)

    def to_string(self, *args: Any, **options: Any) -> Any:
        return self._as_text().to_string(*args, **options)

    def __repr__(self) -> str:
        return repr(self._as_text()).removesuffix("object") + str(self.dtype)


class InvertedFrame(pd.DataFrame):
    _constructor = property(lambda _: InvertedFrame)
    _constructor_sliced = property(lambda _: InvertedSeries)

    def _as_text(self) -> pd.DataFrame:
        rows = [(row, _digits(dict(zip(self.columns, row)))) for row in self.to_numpy(object)]
        cells = [[_shown(value, digits) for value in row] for row, digits in rows]
        return pd.DataFrame(cells, self.index, self.columns, dtype=object)

    def to_string(self, *args: Any, **options: Any) -> Any:
        return self._as_text().to_string(*args, **options)

    def __repr__(self) -> str:
        # Left to itself, pandas would hide the middle columns, which hold the answer.
        options = {name: pd.get_option(f"display.{name}") for name in ("max_rows", "min_rows")}
        return self.to_string(**options)

    def _repr_html_(self) -> str | None:
        return self._as_text()._repr_html_()
